"""The judge-advisor task for a person: give an estimate, see an advisor's, and estimate again."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pygame
from pygame import Event, Rect, Surface

from secondsight.core.palette import BACKGROUND, Palette
from secondsight.core.pytrees import count_rows, tree_take
from secondsight.envs.rendering import render_scene
from secondsight.sim.judgment_trials import ADVISOR_NAMES, AdviceTrial
from secondsight.viewer.drawing import (
    BACKGROUND_COLOR,
    BORDER_COLOR,
    CHANGE_COLOR,
    MARGIN,
    MUTED_COLOR,
    SMALL_FONT_SIZE,
    SURPRISE_COLOR,
    TEXT_COLOR,
    Position,
    draw_key_help,
    draw_text,
    to_screen,
    to_surface,
)
from secondsight.viewer.window import request_quit

JUDGMENT_CSV_HEADER = ("advisor", "initial", "advice", "final", "on_a_thing")
"""The stored column name of each field of `Judgment`."""

_ADVISOR_LABELS = ("Advisor A", "Advisor B")
_PROBABILITY_DECIMALS = 2
_WINDOW_SIZE = (520, 680)
_CONTENT_LEFT = 40
_CONTENT_WIDTH = 440
_SCALE_CLICK_PADDING = (40, 16)


class Judgment(NamedTuple):
    """One completed trial. The estimates are probabilities that the point is on an object.

    Attributes:
        advisor: The advisor's entry in `ADVISOR_NAMES`.
        initial: The person's estimate before the advice.
        advice: The advisor's estimate.
        final: The person's estimate after the advice.
        is_on_object: The ground truth, as 0 or 1.
    """

    advisor: str
    initial: float
    advice: float
    final: float
    is_on_object: int


class AdviceWindow:
    """A `WindowApp` in which advisors alternate, under labels that hide which one is calibrated.

    Attributes:
        judgments: The trials completed so far.
        scale_rect: The bar that a person clicks to give a probability.
    """

    title = "secondsight play --advice"
    size = _WINDOW_SIZE

    def __init__(
        self,
        trials: AdviceTrial,
        palette: Palette,
        *,
        save_judgments: Callable[[list[Judgment]], None],
        first_advisor_index: int,
    ) -> None:
        """Start at the first trial.

        Args:
            trials: A batch of trials, as NumPy arrays.
            palette: The colors of their scenes.
            save_judgments: Receives all of `judgments` after each trial.
            first_advisor_index: The index in `ADVISOR_NAMES` of the first trial's advisor.
        """
        self.judgments: list[Judgment] = []
        self.scale_rect = Rect(_CONTENT_LEFT, 572, _CONTENT_WIDTH, 28)
        self._field_rect = Rect(_CONTENT_LEFT, 76, _CONTENT_WIDTH, _CONTENT_WIDTH)
        self._trials = trials
        self._trial_count = count_rows(trials)
        self._palette = palette
        self._save_judgments = save_judgments
        self._first_advisor_index = first_advisor_index
        self._trial_index = 0
        self._estimates: list[float] = []  # of this trial: the initial one, and then the final one
        self._error_message = ""

    def handle_event(self, event: Event) -> None:
        """Apply a click, or quit on Escape."""
        if event.type == pygame.KEYDOWN and event.key == pygame.K_ESCAPE:
            request_quit()
        elif event.type == pygame.MOUSEBUTTONDOWN and event.button == pygame.BUTTON_LEFT:
            self._handle_click(event.pos)

    def advance_time(self, seconds: float) -> None:
        """Do nothing, because only clicks advance this window."""

    def draw(self, surface: Surface) -> None:
        """Draw the current trial."""
        trial = tree_take(self._trials, self._trial_index)
        surface.fill(BACKGROUND_COLOR)
        progress = f"Trial {self._trial_index + 1} of {self._trial_count}"
        draw_text(surface, progress, (_CONTENT_LEFT, 10), color=MUTED_COLOR)
        draw_text(
            surface,
            self._error_message or self._get_prompt(trial),
            (_CONTENT_LEFT, 32),
            is_bold=True,
            max_width=_CONTENT_WIDTH,
            max_lines=2,
        )
        self._draw_field(surface, trial)
        self._draw_scale(surface)
        _, height = self.size
        key_help = {"Click the bar": "to answer", "Esc": "quit"}
        draw_key_help(surface, key_help, top=height - 2 * MARGIN)

    @property
    def _is_trial_complete(self) -> bool:
        return len(self._estimates) == 2

    @property
    def _advisor_index(self) -> int:
        return (self._trial_index + self._first_advisor_index) % len(ADVISOR_NAMES)

    @property
    def _advisor_label(self) -> str:
        return _ADVISOR_LABELS[self._trial_index % len(_ADVISOR_LABELS)]

    @property
    def _advised_probability(self) -> float:
        advice = self._trials.advice[self._trial_index, self._advisor_index]
        return round(float(advice), _PROBABILITY_DECIMALS)

    def _get_prompt(self, trial: AdviceTrial) -> str:
        if not self._estimates:
            return (
                "The dots are all that you have seen. How likely is it that the ring is on a thing?"
            )
        if not self._is_trial_complete:
            return (
                f"{self._advisor_label} saw other dots, and says {self._advised_probability:.0%}. "
                "What do you say now?"
            )
        return f"It is {'on a thing' if trial.is_on_object else 'on bare ground'}. Click to go on."

    def _draw_field(self, surface: Surface, trial: AdviceTrial) -> None:
        """Draw the judge's fixations and the queried point, over the true scene once answered."""
        rect = self._field_rect
        surface.fill(BORDER_COLOR, rect)
        if self._is_trial_complete:
            surface.blit(to_surface(render_scene(trial.scene, self._palette, rect.width)), rect)
        rgb_values = self._palette.get_rgb().tolist()
        fixations = trial.judge_fixations
        points = np.asarray(fixations.points)
        for point, color in zip(points, fixations.sensations, strict=True):
            center = to_screen(point, rect)
            radius = 5 if color == BACKGROUND else 7
            pygame.draw.circle(surface, rgb_values[color], center, radius)
            pygame.draw.circle(surface, MUTED_COLOR, center, radius, width=1)
        pygame.draw.circle(surface, TEXT_COLOR, to_screen(trial.point, rect), radius=11, width=3)

    def _draw_scale(self, surface: Surface) -> None:
        """Draw the probability bar and, after the first estimate, the advice and the estimate."""
        rect = self.scale_rect
        surface.fill(BORDER_COLOR, rect)
        draw_label = partial(draw_text, surface, font_size=SMALL_FONT_SIZE, color=MUTED_COLOR)
        draw_label("0%: bare", (rect.left, rect.bottom + 4))
        draw_label("100%: on a thing", (rect.right, rect.bottom + 4), anchor="topright")
        if not self._estimates:
            return

        def draw_marker(label: str, probability: float, *, color: str, height: int) -> None:
            x = rect.left + probability * rect.width
            pygame.draw.line(surface, color, (x, rect.top - height), (x, rect.bottom), width=3)
            draw_label(label, (x, rect.top - height), anchor="midbottom", color=color)

        draw_marker(self._advisor_label, self._advised_probability, color=SURPRISE_COLOR, height=22)
        draw_marker("You", self._estimates[-1], color=CHANGE_COLOR, height=4)

    def _handle_click(self, position: Position) -> None:
        if self._is_trial_complete:
            self._start_next_trial()
        elif self.scale_rect.inflate(_SCALE_CLICK_PADDING).collidepoint(position):
            x, _ = position
            fraction = (x - self.scale_rect.left) / self.scale_rect.width
            self._estimates.append(round(min(max(fraction, 0.0), 1.0), _PROBABILITY_DECIMALS))
            if self._is_trial_complete:
                self._record_judgment()

    def _start_next_trial(self) -> None:
        if self._trial_index + 1 == self._trial_count:
            request_quit()
        else:
            self._trial_index += 1
            self._estimates = []

    def _record_judgment(self) -> None:
        initial, final = self._estimates
        judgment = Judgment(
            advisor=ADVISOR_NAMES[self._advisor_index],
            initial=initial,
            advice=self._advised_probability,
            final=final,
            is_on_object=int(self._trials.is_on_object[self._trial_index]),
        )
        self.judgments.append(judgment)
        try:
            self._save_judgments(self.judgments)
            self._error_message = ""
        except OSError as error:  # the judgments are kept, and saved again after the next trial
            self._error_message = f"Not saved: {error}"
