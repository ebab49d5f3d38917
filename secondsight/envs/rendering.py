"""Pillow images of scenes, with markers. None of them needs a display."""

import textwrap
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image, ImageDraw

from secondsight.core.backend import AnyArray
from secondsight.core.edits import Point
from secondsight.core.palette import BACKGROUND, Palette
from secondsight.envs.polygons import Polygons

DEFAULT_IMAGE_SIZE = 256
MARKER_COLOR = "#222222"
_SUPERSAMPLING_FACTOR = 3

# Sizes in pixels.
_MARKER_RADIUS = 6
_MARKER_LINE_WIDTH = 2
_HALO_LINE_WIDTH = 4
_TARGET_BORDER_WIDTH = 4
_POINTER_HALF_SIDE = 3
_CAPTION_MARGIN = 7
_CAPTION_LINE_LENGTH = 46  # in characters


class MarkKind(IntEnum):
    """What a `Mark` shows. The values are stored in episode files."""

    PROBE = 0  # a cross
    ANSWER = 1  # a circle, whose radius is the length of the vector
    OPERATOR = 2  # a hypothetical one: a square, with an arrow for a move
    OPERATION = 3  # one that the agent applied, drawn likewise


class Mark(NamedTuple):
    """A part of a question or of an answer, at a `point` of the field."""

    kind: MarkKind
    point: Point
    vector: Point = (0.0, 0.0)

    @classmethod
    def from_arrays(cls, kind: MarkKind, point: AnyArray, vector: AnyArray | None = None) -> "Mark":
        """Convert arrays of shape [2] to a mark."""
        dx, dy = (0, 0) if vector is None else vector
        return cls(kind, (float(point[0]), float(point[1])), (float(dx), float(dy)))


def to_pixels(points: Float[np.ndarray, "n 2"], size: int) -> list[tuple[float, float]]:
    """Convert field coordinates to pixels of a square image of width `size`, whose y runs down."""
    pixels = (points * (1, -1) + 1) * size / 2
    return [(x, y) for x, y in pixels.tolist()]


def render_scene(scene: Polygons, palette: Palette, size: int = DEFAULT_IMAGE_SIZE) -> Image.Image:
    """Draw the true scene with antialiased edges, as an RGB image of `size` by `size` pixels."""
    rgb_values = [tuple(rgb) for rgb in palette.get_rgb().tolist()]
    scene = jax.device_get(scene)
    supersampled_size = size * _SUPERSAMPLING_FACTOR
    image = Image.new("RGB", (supersampled_size, supersampled_size), rgb_values[BACKGROUND])
    draw = ImageDraw.Draw(image)
    for slot in np.flatnonzero(scene.present):
        outline = to_pixels(scene.vertices[slot], supersampled_size)
        draw.polygon(outline, fill=rgb_values[scene.colors[slot]])
    return image.reduce(_SUPERSAMPLING_FACTOR)


def render_task_frame(
    scene: Polygons,
    palette: Palette,
    *,
    fixation: Float[np.ndarray, "2"],
    patch_points: Float[np.ndarray, "points 2"],
    target: AnyArray | None,
    probe: AnyArray | None,
) -> UInt8[np.ndarray, "size size 3"]:
    """Draw the frame that a Gymnasium environment renders.

    Args:
        scene: The true scene.
        palette: Gives the RGB value of each color index.
        fixation: The point to mark with a ring.
        patch_points: The sensed points, from the top left. If there are several, they are outlined.
        target: A color index to draw as the image's border, or None.
        probe: A point to mark with a cross, or None.

    Returns:
        RGB pixels, `DEFAULT_IMAGE_SIZE` on each side.
    """
    size = DEFAULT_IMAGE_SIZE
    radius = _MARKER_RADIUS
    image = render_scene(scene, palette, size)
    draw = ImageDraw.Draw(image)
    if target is not None:
        target_rgb = tuple(palette.get_rgb()[int(target)].tolist())
        draw.rectangle((0, 0, size - 1, size - 1), outline=target_rgb, width=_TARGET_BORDER_WIDTH)
    if probe is not None:
        draw_marks(image, [Mark.from_arrays(MarkKind.PROBE, probe)])
    if len(patch_points) > 1:
        draw.rectangle(to_pixels(patch_points[[0, -1]], size), outline=MARKER_COLOR)
    [center] = to_pixels(fixation[None], size)
    draw.circle(center, radius, outline=MARKER_COLOR, width=_MARKER_LINE_WIDTH)
    return np.array(image)


def annotate_frame(
    frame: UInt8[np.ndarray, "size size 3"], marks: Sequence[Mark], *, caption: str = ""
) -> UInt8[np.ndarray, "size size 3"]:
    """Return a copy of `frame` with `marks`, and with any `caption` along its bottom edge."""
    image = Image.fromarray(frame)
    draw_marks(image, marks)
    ImageDraw.Draw(image).multiline_text(
        (_CAPTION_MARGIN, image.height - _CAPTION_MARGIN),
        textwrap.fill(caption, _CAPTION_LINE_LENGTH),
        fill=MARKER_COLOR,
        anchor="ld",
        spacing=0,
        stroke_width=2,
        stroke_fill="white",
    )
    return np.array(image)


def draw_marks(image: Image.Image, marks: Sequence[Mark]) -> None:
    """Draw `marks` in place on a square image of the field, in dark lines on a white halo."""
    draw = ImageDraw.Draw(image)
    polylines = [line for mark in marks for line in _build_polylines(mark, image.width)]
    for color, width in ("white", _HALO_LINE_WIDTH), (MARKER_COLOR, _MARKER_LINE_WIDTH):
        for polyline in polylines:
            vertices = [(vertex.real, vertex.imag) for vertex in polyline.tolist()]
            draw.line(vertices, fill=color, width=width, joint="curve")


def _build_polylines(mark: Mark, size: int) -> list[np.ndarray]:
    """Return the lines that draw `mark`, as pixels in the complex plane."""
    points = np.array([mark.point, np.add(mark.point, mark.vector)])
    start, end = (complex(*pixel) for pixel in to_pixels(points, size))
    corners = np.array([1 + 1j, 1 - 1j, -1 - 1j, -1 + 1j, 1 + 1j])
    if mark.kind == MarkKind.PROBE:
        return [start + _MARKER_RADIUS * corners[diagonal] for diagonal in ([0, 2], [1, 3])]
    if mark.kind == MarkKind.ANSWER:
        radius = max(abs(end - start), 2 * _MARKER_RADIUS)  # so that a point is visible
        return [start + radius * np.exp(2j * np.pi * np.linspace(0, 1, 33))]
    polylines = [start + _POINTER_HALF_SIDE * corners]
    if end != start:
        barb = _MARKER_RADIUS * (start - end) / abs(start - end)
        polylines += [np.array([start, end]), end + barb * np.array([1.5 + 1j, 0, 1.5 - 1j])]
    return polylines


def draw_rings(
    image: Image.Image, points: Sequence[Point | np.ndarray], *, radius: int = _MARKER_RADIUS
) -> Image.Image:
    """Mark points with dark rings on a white halo, which are visible on any color.

    Args:
        image: A square image of the field. It is modified in place.
        points: The centers, in field coordinates.
        radius: The rings' radius, in pixels.

    Returns:
        `image`.
    """
    draw = ImageDraw.Draw(image)
    halo_radius = radius + 1
    for center in to_pixels(np.array(points, float).reshape(-1, 2), image.width):
        draw.circle(center, halo_radius, outline="white", width=min(_HALO_LINE_WIDTH, halo_radius))
        draw.circle(center, radius, outline=MARKER_COLOR, width=_MARKER_LINE_WIDTH)
    return image
