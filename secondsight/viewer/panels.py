"""The square panels that show the true scene, the agent's belief, and M's predictions."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import pygame
from PIL import Image
from pygame import Rect, Surface

from secondsight.core.belief_image import BeliefImage
from secondsight.core.palette import Palette
from secondsight.envs.polygons import Polygons
from secondsight.envs.rendering import Mark, draw_marks, render_scene
from secondsight.sim.episode import EpisodeStep, PredictedEdit
from secondsight.sim.episode_schema import NO_INDEX
from secondsight.viewer.drawing import (
    BORDER_COLOR,
    CHANGE_COLOR,
    MARGIN,
    MUTED_COLOR,
    SMALL_FONT_SIZE,
    TEXT_COLOR,
    WINDOW_WIDTH,
    draw_cross,
    draw_ring,
    draw_text,
    to_screen,
    to_surface,
)

TRAIL_LENGTH = 10  # the number of recent fixations that are drawn
TITLE_HEIGHT = 24
NO_EDIT_MESSAGE = "No change to name"
_TITLE_FONT_SIZE = 15
_CAPTION_GAP = 6
_NEWEST_TRAIL_ALPHA = 150
_TRAIL_ALPHA_STEP = 15

_PREVIEW_GAP = 10
_PREVIEW_CAPTION_HEIGHT = 34
_PREVIEW_HEADER_HEIGHT = 46


class PanelRects(NamedTuple):
    """The screen rectangles of one agent's three panels."""

    scene: Rect
    belief: Rect
    prediction: Rect

    @classmethod
    def from_row(cls, *, top: int) -> "PanelRects":
        """Arrange the panels across the window, with their titles starting at `top`."""
        size = (WINDOW_WIDTH - 4 * MARGIN) // 3
        lefts = (MARGIN + column * (size + MARGIN) for column in range(3))
        return cls(*(Rect(left, top + TITLE_HEIGHT, size, size) for left in lefts))


class _CachedImage(NamedTuple):
    source: Polygons | BeliefImage
    surface: Surface


class Panels:
    """Draws one agent's panels. It caches each rectangle's image, which most frames repeat.

    Attributes:
        palette: Gives the RGB value and name of each color index.
        rects: Where the panels are.
    """

    def __init__(self, palette: Palette, rects: PanelRects) -> None:
        self.palette = palette
        self.rects = rects
        self._images_by_rect: dict[tuple[int, ...], _CachedImage] = {}

    def draw_scene(
        self,
        surface: Surface,
        scene: Polygons,
        steps: Sequence[EpisodeStep],
        *,
        has_recent_change: bool = False,
        marks: Sequence[Mark] = (),
    ) -> None:
        """Draw the ground truth, with the latest fixations.

        Args:
            surface: The surface to draw on.
            scene: The true scene.
            steps: The steps so far, of which the last `TRAIL_LENGTH` are drawn. It may be empty.
            has_recent_change: Whether to point out that the scene has just changed.
            marks: The latest question and answer.
        """
        rect = self.rects.scene
        _draw_title(surface, rect, "The world")
        self._draw_content(surface, rect, scene)
        if not steps:
            return
        _draw_trail(surface, rect, steps[-TRAIL_LENGTH:])
        _draw_marks(surface, rect, marks)
        step = steps[-1]
        draw_ring(surface, rect, step.point)
        caption_rect = _draw_caption(surface, rect, f"Senses {self.palette.names[step.sensation]}")
        if step.target != NO_INDEX:
            draw_text(
                surface,
                f"seeks {self.palette.names[step.target]}",
                (rect.right, rect.top - _CAPTION_GAP),
                anchor="bottomright",
                color=MUTED_COLOR,
                font_size=13,
                max_width=rect.width - 80,
            )
        if has_recent_change:
            position = (caption_rect.left, caption_rect.bottom + 2)
            draw_text(surface, "Changed, unannounced", position, color=CHANGE_COLOR, is_bold=True)

    def draw_belief(
        self, surface: Surface, step: EpisodeStep | None, *, title: str, placeholder: str
    ) -> None:
        """Draw the belief after `step`, or the text `placeholder` if none was recorded."""
        rect = self.rects.belief
        _draw_title(surface, rect, title)
        if step is None or step.snapshot is None:
            self._draw_content(surface, rect, placeholder)
            return
        self._draw_content(surface, rect, step.snapshot.belief_image)
        draw_ring(surface, rect, step.point)
        _draw_caption(surface, rect, f"Wrong on {step.error_rate:.1%}. Gray is doubt.", max_lines=2)

    def draw_prediction(
        self,
        surface: Surface,
        edit: PredictedEdit | None,
        *,
        placeholder: str = NO_EDIT_MESSAGE,
        description_rect: Rect | None = None,
    ) -> None:
        """Draw the belief that M predicts after an edit.

        Args:
            surface: The surface to draw on.
            edit: The edit and its predicted result.
            placeholder: The text to draw if `edit` is None.
            description_rect: Where to describe the edit. The default is below the panel.
        """
        rect = self.rects.prediction
        _draw_title(surface, rect, "It imagines")
        if edit is None:
            self._draw_content(surface, rect, placeholder)
            return
        self._draw_content(surface, rect, edit.belief_image)
        draw_cross(surface, rect, edit.point)
        text_rect = description_rect or rect.move(0, rect.height + _CAPTION_GAP)
        draw_text(
            surface,
            edit.description,
            text_rect.topleft,
            is_bold=True,
            max_width=text_rect.width,
            max_lines=4 if description_rect else 3,
        )

    def draw_operator_previews(
        self, surface: Surface, area: Rect, previews: Sequence[PredictedEdit]
    ) -> None:
        """Fill `area` with a grid of the largest tiles that fit, one for each of `previews`."""
        title = "What the robot expects each operator, used at the cross, to make of its belief"
        draw_text(surface, title, area.topleft, font_size=_TITLE_FONT_SIZE)
        note = "The named operators come first. The numbered ones it discovered for itself."
        note_position = (area.left, area.top + 22)
        draw_text(surface, note, note_position, color=MUTED_COLOR, font_size=SMALL_FONT_SIZE)

        def compute_tile_size(column_count: int) -> int:
            row_count = math.ceil(len(previews) / column_count)
            max_width = (area.width + _PREVIEW_GAP) // column_count - _PREVIEW_GAP
            row_height = (area.height - _PREVIEW_HEADER_HEIGHT) // row_count
            return min(max_width, row_height - _PREVIEW_CAPTION_HEIGHT)

        column_count = max(range(1, len(previews) + 1), key=compute_tile_size)
        size = compute_tile_size(column_count)
        for index, preview in enumerate(previews):
            row, column = divmod(index, column_count)
            left = area.left + column * (size + _PREVIEW_GAP)
            top = area.top + _PREVIEW_HEADER_HEIGHT + row * (size + _PREVIEW_CAPTION_HEIGHT)
            tile = Rect(left, top, size, size)
            self._draw_content(surface, tile, preview.belief_image)
            draw_cross(surface, tile, preview.point)
            position = (left, tile.bottom + 2)
            draw_text(
                surface, preview.description, position, font_size=11, max_width=size, max_lines=2
            )

    def _draw_content(
        self, surface: Surface, rect: Rect, content: Polygons | BeliefImage | str
    ) -> None:
        """Draw a scene, a belief or a placeholder text, inside a border."""
        if isinstance(content, str):
            draw_text(
                surface,
                content,
                rect.center,
                anchor="center",
                color=MUTED_COLOR,
                max_width=rect.width - 20,
                max_lines=3,
            )
        else:
            surface.blit(self._render_cached(rect, content), rect)
        pygame.draw.rect(surface, BORDER_COLOR, rect, width=1)

    def _render_cached(self, rect: Rect, source: Polygons | BeliefImage) -> Surface:
        cached = self._images_by_rect.get(tuple(rect))
        if cached is None or cached.source is not source:
            if isinstance(source, BeliefImage):
                image = source.to_image(self.palette, rect.width)
            else:
                image = render_scene(source, self.palette, rect.width)
            cached = _CachedImage(source, to_surface(image))
            self._images_by_rect[tuple(rect)] = cached
        return cached.surface


def _draw_title(surface: Surface, rect: Rect, title: str) -> None:
    draw_text(
        surface,
        title,
        (rect.left, rect.top - 5),
        anchor="bottomleft",
        font_size=_TITLE_FONT_SIZE,
        max_width=rect.width,
    )


def _draw_caption(surface: Surface, rect: Rect, caption: str, *, max_lines: int = 1) -> Rect:
    position = (rect.left, rect.bottom + _CAPTION_GAP)
    return draw_text(
        surface, caption, position, color=MUTED_COLOR, max_width=rect.width, max_lines=max_lines
    )


def _draw_marks(surface: Surface, rect: Rect, marks: Sequence[Mark]) -> None:
    if marks:
        overlay = Image.new("RGBA", rect.size)
        draw_marks(overlay, marks)
        surface.blit(pygame.image.frombytes(overlay.tobytes(), overlay.size, "RGBA"), rect)


def _draw_trail(surface: Surface, rect: Rect, steps: Sequence[EpisodeStep]) -> None:
    """Connect consecutive fixations with lines that fade with age."""
    if len(steps) < 2:
        return
    positions = [to_screen(step.point, rect) for step in reversed(steps)]
    overlay = Surface(surface.get_size(), pygame.SRCALPHA)
    for age, (end, start) in enumerate(pairwise(positions)):
        color = pygame.Color(TEXT_COLOR)
        color.a = _NEWEST_TRAIL_ALPHA - _TRAIL_ALPHA_STEP * age
        pygame.draw.line(overlay, color, start, end)
        pygame.draw.circle(overlay, color, start, radius=3)
    surface.blit(overlay, rect, area=rect)
