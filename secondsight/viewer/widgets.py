"""Charts for windows and videos: an episode's timeline, and the radar chart of a state vector."""

import math
from functools import partial

import numpy as np
import pygame
from pygame import Rect, Surface, Vector2

from secondsight.core.state_vector import StateVector
from secondsight.sim.episode import Episode
from secondsight.viewer.drawing import (
    BACKGROUND_COLOR,
    BORDER_COLOR,
    CHANGE_COLOR,
    MUTED_COLOR,
    SMALL_FONT_SIZE,
    SURPRISE_COLOR,
    TEXT_COLOR,
    Anchor,
    draw_text,
)

TIMELINE_HEIGHT = 112
_LABEL_WIDTH = 68
_MARKER_HEIGHT = 16  # above the plot, for the triangles that mark changes
_SURPRISAL_HEIGHT = 26
_STATUS_HEIGHT = 18
_LEGEND_WIDTH = 110
_MAX_SURPRISAL_NATS = 8
_MIN_ERROR_AXIS_LIMIT = 0.01
_ERROR_AXIS_STEPS = 20  # the axis limit is rounded up to a multiple of 1/20

RADAR_WIDTH = 226
_RADAR_TEXT_HEIGHT = 44
_PENTAGON_HEIGHT_PER_RADIUS = 1.81
_LOOKUP_FILL_COLOR = "#dcdce0"
_THINKING_FILL_COLOR = "#f6d5bd"

_draw_small_text = partial(draw_text, font_size=SMALL_FONT_SIZE)


class Timeline:
    """A plot of error rate and surprisal by step, with the true changes marked.

    The plot is rendered once, on construction. `draw` adds the cursor.

    Attributes:
        rect: The timeline's rectangle on the screen.
    """

    def __init__(
        self, episode: Episode, rect: Rect, *, step_count: int, min_error_limit: float = 0.0
    ) -> None:
        """Render the plot.

        Args:
            episode: The steps to plot.
            rect: The timeline's rectangle on the screen.
            step_count: The length of the horizontal axis, which may exceed the episode's.
            min_error_limit: An error rate that the vertical axis must reach, so that two timelines
                can share a scale.
        """
        self.rect = rect
        self._last_step = max(step_count - 1, 1)
        self._plot = Surface(rect.size)
        # The plotting area, relative to `rect`: the error curve, and below it the surprisal bars.
        area = Rect(
            _LABEL_WIDTH,
            _MARKER_HEIGHT,
            rect.width - _LABEL_WIDTH - 4,
            rect.height - _MARKER_HEIGHT - _STATUS_HEIGHT,
        )
        self._area = area
        self._error_area = Rect(area.topleft, (area.width, area.height - _SURPRISAL_HEIGHT - 4))
        self._surprisal_area = Rect(
            area.left, area.bottom - _SURPRISAL_HEIGHT, area.width, _SURPRISAL_HEIGHT
        )
        self._plot_axes()
        self._plot_changes(episode.change_steps)
        surprisals = [step.snapshot.surprisal for step in episode.steps if step.snapshot]
        error_rates = [step.error_rate for step in episode.steps if step.snapshot]
        if len(error_rates) > 1:
            self._plot_surprisals(surprisals)
            self._plot_error_rates(error_rates, min_error_limit)

    def draw(self, surface: Surface, step_index: int, status: str) -> None:
        """Draw the plot, with a cursor at `step_index` and the text `status` below it."""
        surface.blit(self._plot, self.rect)
        area = self._area.move(self.rect.topleft)
        x = self.rect.left + self._get_plot_x(step_index)
        pygame.draw.line(surface, MUTED_COLOR, (x, area.top), (x, area.bottom))
        pygame.draw.aacircle(surface, TEXT_COLOR, (x, area.bottom), radius=4)
        _draw_small_text(
            surface,
            status,
            (area.left, self.rect.bottom),
            anchor="bottomleft",
            color=MUTED_COLOR,
            max_width=area.width - _LEGEND_WIDTH,
        )

    def get_step_at(self, screen_x: int | float) -> int:
        """Return the index of the step that is nearest to `screen_x`."""
        fraction = (screen_x - self.rect.left - self._area.left) / self._area.width
        return round(min(max(fraction, 0), 1) * self._last_step)

    def _get_plot_x(self, step_index: int) -> float:
        return self._area.left + self._area.width * step_index / self._last_step

    def _plot_axes(self) -> None:
        self._plot.fill(BACKGROUND_COLOR)
        for area, label, color in (
            (self._error_area, "wrong", TEXT_COLOR),
            (self._surprisal_area, "surprise", SURPRISE_COLOR),
        ):
            pygame.draw.line(self._plot, BORDER_COLOR, area.bottomleft, area.bottomright)
            position = (0, area.centery + 2)
            _draw_small_text(self._plot, label, position, anchor="midleft", color=color)
        position = (self._area.right, self.rect.height)
        _draw_small_text(
            self._plot, "▼ a true change", position, anchor="bottomright", color=CHANGE_COLOR
        )

    def _plot_changes(self, change_steps: list[int]) -> None:
        top = self._area.top
        for step_index in change_steps:
            x = self._get_plot_x(step_index)
            pygame.draw.line(self._plot, CHANGE_COLOR, (x, top), (x, self._area.bottom))
            triangle = [(x - 4, top - 8), (x + 4, top - 8), (x, top)]
            pygame.draw.polygon(self._plot, CHANGE_COLOR, triangle)

    def _plot_surprisals(self, surprisals: list[float]) -> None:
        fractions = (np.array(surprisals) / _MAX_SURPRISAL_NATS).clip(0, 1)
        for step_index, fraction in enumerate(fractions):
            height = round(_SURPRISAL_HEIGHT * fraction)
            left = self._get_plot_x(step_index) - 1
            bar = (left, self._surprisal_area.bottom - height, 2, height)
            self._plot.fill(SURPRISE_COLOR, bar)

    def _plot_error_rates(self, error_rates: list[float], min_limit: float) -> None:
        area = self._error_area
        max_error_rate = max(*error_rates, min_limit, _MIN_ERROR_AXIS_LIMIT)
        limit = math.ceil(max_error_rate * _ERROR_AXIS_STEPS) / _ERROR_AXIS_STEPS
        position = (area.left - 8, area.top + 3)
        _draw_small_text(self._plot, f"{limit:.0%}", position, anchor="midright", color=MUTED_COLOR)
        curve = [
            (self._get_plot_x(step_index), area.bottom - area.height * error_rate / limit)
            for step_index, error_rate in enumerate(error_rates)
        ]
        pygame.draw.lines(self._plot, TEXT_COLOR, closed=False, points=curve, width=2)


def draw_radar(surface: Surface, rect: Rect, state_vector: StateVector) -> None:
    """Draw the dimensions of `state_vector`, from 0 at the center to 1 at the outline.

    The caption and the color show whether the agent used M in this step.
    """
    dimensions = state_vector.dimensions
    radius = (rect.height - _RADAR_TEXT_HEIGHT) / _PENTAGON_HEIGHT_PER_RADIUS
    center = Vector2(rect.centerx, rect.top + 15 + radius)
    spokes = {
        name: Vector2(0, -radius).rotate(360 * index / len(dimensions))
        for index, name in enumerate(dimensions)
    }
    value_outline = [center + spokes[name] * value for name, value in dimensions.items()]
    axis_outline = [center + spoke for spoke in spokes.values()]
    if state_vector.thinking:
        line_color = SURPRISE_COLOR
        fill_color = _THINKING_FILL_COLOR
        caption = "System 2: thinks through M"
    else:
        line_color = TEXT_COLOR
        fill_color = _LOOKUP_FILL_COLOR
        caption = "System 1: looks up F"

    pygame.draw.polygon(surface, fill_color, value_outline)
    pygame.draw.aalines(surface, BORDER_COLOR, closed=True, points=axis_outline)
    for name, spoke in spokes.items():
        pygame.draw.aaline(surface, BORDER_COLOR, center, center + spoke)
        position = center + spoke + Vector2(spoke.x / radius * 6, -1)
        anchor = _get_label_anchor(spoke)
        draw_text(surface, name, position, anchor=anchor, color=MUTED_COLOR, font_size=11)
    pygame.draw.aalines(surface, line_color, closed=True, points=value_outline)
    _draw_small_text(surface, caption, rect.midbottom, anchor="midbottom", color=line_color)


def _get_label_anchor(spoke: Vector2) -> Anchor:
    """Return the anchor that puts a spoke's label outside the chart."""
    if math.isclose(spoke.x, 0, abs_tol=1):
        return "midbottom"
    return "midleft" if spoke.x > 0 else "midright"
