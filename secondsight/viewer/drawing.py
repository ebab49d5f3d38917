"""The colors, text, markers and coordinates that all windows and videos share.

Sizes are in pixels. A *point* is in field coordinates, and a *position* is in screen coordinates.
"""

from collections.abc import Mapping
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

import numpy as np
import pygame
from PIL import Image
from pygame import Rect, Surface, Vector2

from secondsight.core.edits import Point
from secondsight.envs.rendering import MARKER_COLOR

BACKGROUND_COLOR = "#ffffff"
TEXT_COLOR = MARKER_COLOR
MUTED_COLOR = "#5f5f66"
BORDER_COLOR = "#c9c9cf"
CHANGE_COLOR = "#0072b2"
SURPRISE_COLOR = "#d55e00"

WINDOW_WIDTH = 960
MARGIN = 18
LINE_HEIGHT = 19
SMALL_FONT_SIZE = 12
_MAX_TEXT_LENGTH = 300

type Position = tuple[int | float, int | float]
type Anchor = Literal[
    "topleft", "topright", "midleft", "center", "midright", "bottomleft", "midbottom", "bottomright"
]
"""The attribute of a `Rect` that is placed at a position."""


def draw_text(
    surface: Surface,
    text: str,
    position: Position | Vector2,
    *,
    anchor: Anchor = "topleft",
    color: str = TEXT_COLOR,
    font_size: int = 14,
    is_bold: bool = False,
    max_width: int = WINDOW_WIDTH,
    max_lines: int = 1,
) -> Rect:
    """Draw text on an opaque background.

    Args:
        surface: The surface to draw on.
        text: Any string. Unprintable characters become spaces.
        position: Where the text's `anchor` is placed.
        anchor: A corner, an edge's midpoint, or the center of the text's rectangle.
        color: The text's color, in hexadecimal.
        font_size: The font's height.
        is_bold: Whether to use the bold font.
        max_width: The width at which lines wrap.
        max_lines: Text that needs more lines is truncated, with an ellipsis.

    Returns:
        The rectangle that was drawn.
    """
    font = _load_font(font_size, is_bold=is_bold)
    rendered = _render_text(text, font, color, max_width, max_lines)
    return surface.blit(rendered, rendered.get_rect(**{anchor: position}))


def draw_key_help(surface: Surface, descriptions_by_key: Mapping[str, str], *, top: int) -> None:
    """Draw one line that lists keys, each followed by its description."""
    left = MARGIN
    for key, description in descriptions_by_key.items():
        key_rect = draw_text(surface, key, (left, top), font_size=SMALL_FONT_SIZE, is_bold=True)
        position = (key_rect.right + 5, top)
        description_rect = draw_text(
            surface, description, position, color=MUTED_COLOR, font_size=SMALL_FONT_SIZE
        )
        left = description_rect.right + 16


def draw_ring(surface: Surface, panel: Rect, point: Point | np.ndarray) -> None:
    """Mark a fixation with a dark ring on a white halo, which is visible on any color."""
    center = to_screen(point, panel)
    surface.set_clip(panel)
    pygame.draw.aacircle(surface, BACKGROUND_COLOR, center, radius=9, width=5)
    pygame.draw.aacircle(surface, TEXT_COLOR, center, radius=8, width=3)
    surface.set_clip(None)


def draw_cross(surface: Surface, panel: Rect, point: Point | np.ndarray) -> None:
    """Mark the point that an operator selects with a dark cross on a white halo."""
    x, y = map(round, to_screen(point, panel))
    surface.set_clip(panel)
    for color, half_length, half_width in (BACKGROUND_COLOR, 7, 2), (TEXT_COLOR, 6, 1):
        surface.fill(color, (x - half_length, y - half_width, 2 * half_length, 2 * half_width))
        surface.fill(color, (x - half_width, y - half_length, 2 * half_width, 2 * half_length))
    surface.set_clip(None)


def to_surface(image: Image.Image) -> Surface:
    """Convert a Pillow RGB image to a pygame surface."""
    return pygame.image.frombytes(image.tobytes(), image.size, "RGB")


def to_image(surface: Surface) -> Image.Image:
    """Convert a pygame surface to a Pillow RGB image."""
    return Image.frombytes("RGB", surface.get_size(), pygame.image.tobytes(surface, "RGB"))


def to_screen(point: Point | np.ndarray, panel: Rect) -> tuple[float, float]:
    """Convert a point to its position in a `panel` that shows the whole field."""
    x, y = map(float, point)
    return panel.centerx + x * panel.width / 2, panel.centery - y * panel.height / 2


def to_field(position: Position, panel: Rect) -> Point:
    """Convert a position to the nearest point of the field that `panel` shows."""
    screen_x, screen_y = position
    x = 2 * (screen_x - panel.centerx) / panel.width
    y = 2 * (panel.centery - screen_y) / panel.height
    return min(max(x, -1.0), 1.0), min(max(y, -1.0), 1.0)


@cache
def _load_font(size: int, *, is_bold: bool) -> pygame.font.Font:
    """Load the font that Matplotlib bundles, which every installation therefore has."""
    pygame.font.init()
    spec = find_spec("matplotlib")
    assert spec is not None and spec.origin is not None
    font_directory = Path(spec.origin).parent / "mpl-data" / "fonts" / "ttf"
    file_name = "DejaVuSans-Bold.ttf" if is_bold else "DejaVuSans.ttf"
    return pygame.font.Font(font_directory / file_name, size)


@lru_cache(maxsize=512)
def _render_text(
    text: str, font: pygame.font.Font, color: str, max_width: int, max_lines: int
) -> Surface:
    text = "".join(char if char.isprintable() else " " for char in text[:_MAX_TEXT_LENGTH])
    while True:
        rendered = font.render(text, True, color, BACKGROUND_COLOR, wraplength=max_width)
        if rendered.get_height() <= (max_lines + 0.5) * font.get_linesize():
            return rendered
        text = text[:-2] + "…"
