"""Draws the network of a polytope belief: its object units, their half-planes and their depths."""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float
from PIL import Image, ImageDraw, ImageFont

from secondsight.core.errors import InputError
from secondsight.core.palette import Palette
from secondsight.core.pytrees import tree_take
from secondsight.forward_models.family import Belief, Family
from secondsight.forward_models.polytope.edges import Edges, compute_edges
from secondsight.forward_models.polytope.family import PolytopeFamily
from secondsight.forward_models.polytope.units import Units

MIN_SOLID_SLOPE = 25.0  # in logits per field unit; a half-plane with a lower slope is dashed

# Pillow does not antialias lines, so a small diagram is drawn larger and then reduced.
_MIN_CANVAS_SIDE = 1024
_OUTLINE_RGB = (24, 24, 28)
_HALO_RGB = (255, 255, 255)
_PLANE_OPACITY = 0.55
_PLANE_BRIGHTNESS = 0.7  # relative to the unit's color

# Lengths, in field units.
_OUTLINE_WIDTH = 0.008
_PLANE_WIDTH = 0.004
_PLANE_EXTENSION = 0.25  # beyond each end of an edge
_DASH_LENGTH = 0.025
_FONT_SIZE = 0.08
_HALO_WIDTH = 0.008
_LABEL_LIMIT = 0.95  # of a label's coordinates
_MIN_EDGE_LENGTH = 1e-3
_MIN_STEP = 1e-9  # replaces a zero component of an edge's direction

type _Rgba = tuple[int, ...]


class DiagramEdge(NamedTuple):
    """The part of a half-plane's boundary that bounds its unit inside the field."""

    start: Float[np.ndarray, "2"]
    end: Float[np.ndarray, "2"]
    slope: float

    @property
    def length(self) -> float:
        """The distance from `start` to `end`."""
        return float(np.linalg.norm(self.end - self.start))


class DiagramUnit(NamedTuple):
    """An object unit, with its color index and the probability that it exists."""

    edges: list[DiagramEdge]
    color: int
    existence: float


def has_units(family: Family) -> bool:
    """Return whether the beliefs of `family` consist of units that can be drawn."""
    return isinstance(family, PolytopeFamily)


def list_object_units(family: Family, belief: Belief) -> list[DiagramUnit]:
    """List the object units that have an edge inside the field, from front to back.

    Raises:
        InputError: Unless `has_units(family)`.
    """
    if not has_units(family):
        raise InputError(
            f"network=True draws the units of a polytope belief, but a {type(family).__name__} "
            "belief has none"
        )
    units, edges, is_object = jax.device_get(_compute_geometry(belief))
    rows = [row for row in np.argsort(-units.depth, kind="stable") if is_object[row]]
    diagram_units = [
        DiagramUnit(
            edges=_clip_edges_to_field(tree_take(edges, row), np.exp(units.log_slopes[row])),
            color=int(units.color[row].argmax()),
            existence=min(float(units.existence[row]), 1.0),
        )
        for row in rows
    ]
    return [unit for unit in diagram_units if unit.edges]


def draw_network(units: list[DiagramUnit], palette: Palette, side: int) -> Image.Image:
    """Draw the outline, the half-planes and the depth rank of each unit.

    Args:
        units: The result of `list_object_units`. The first has rank 1.
        palette: Gives the color of each unit's half-planes.
        side: The image's width and height in pixels.

    Returns:
        An RGBA image of the field, which is transparent elsewhere.
    """
    canvas = _Canvas(max(side, _MIN_CANVAS_SIDE))
    plane_rgb_values = (_PLANE_BRIGHTNESS * palette.get_rgb()).astype(int).tolist()
    for unit in reversed(units):
        rgba = (*plane_rgb_values[unit.color], round(255 * _PLANE_OPACITY * unit.existence))
        for edge in unit.edges:
            extension = _PLANE_EXTENSION * (edge.end - edge.start) / edge.length
            line = edge._replace(start=edge.start - extension, end=edge.end + extension)
            canvas.draw_edge(line, rgba, width=_PLANE_WIDTH)
    for unit in reversed(units):
        rgba = (*_OUTLINE_RGB, round(255 * unit.existence))
        for edge in unit.edges:
            canvas.draw_edge(edge, rgba, width=_OUTLINE_WIDTH)
    for rank, unit in enumerate(units, start=1):
        canvas.draw_label(str(rank), _compute_label_position(unit))
    return canvas.image.resize((side, side), Image.Resampling.BOX)


def _compute_label_position(unit: DiagramUnit) -> Float[np.ndarray, "2"]:
    """Return the middle of the longest edge, or a point outside it if the unit is small.

    Labels at the centers of nested units would coincide.
    """
    edge = max(unit.edges, key=lambda edge: edge.length)
    direction_x, direction_y = (edge.end - edge.start) / edge.length
    outward_distance = max(_FONT_SIZE - edge.length / 4, 0.0)
    return (edge.start + edge.end) / 2 + outward_distance * np.array([direction_y, -direction_x])


class _Canvas:
    """A transparent image, on which positions and lengths are in field units."""

    def __init__(self, side: int) -> None:
        self.image = Image.new("RGBA", (side, side))
        self._drawing = ImageDraw.Draw(self.image)
        self._pixels_per_unit = side / 2
        self._font = ImageFont.load_default(_FONT_SIZE * self._pixels_per_unit)

    def draw_edge(self, edge: DiagramEdge, rgba: _Rgba, *, width: float) -> None:
        dash_count = 1
        if edge.slope < MIN_SOLID_SLOPE:
            dash_count += int(edge.length / (2 * _DASH_LENGTH))
        dashes = np.linspace(edge.start, edge.end, 2 * dash_count).reshape(dash_count, 2, 2)
        pixel_width = round(width * self._pixels_per_unit)
        for start, end in dashes:
            self._drawing.line([self._to_pixels(start), self._to_pixels(end)], rgba, pixel_width)

    def draw_label(self, text: str, point: Float[np.ndarray, "2"]) -> None:
        self._drawing.text(
            self._to_pixels(point.clip(-_LABEL_LIMIT, _LABEL_LIMIT)),
            text,
            _OUTLINE_RGB,
            self._font,
            anchor="mm",
            stroke_width=round(_HALO_WIDTH * self._pixels_per_unit),
            stroke_fill=_HALO_RGB,
        )

    def _to_pixels(self, point: Float[np.ndarray, "2"]) -> tuple[float, float]:
        x, y = point.tolist()
        return (1 + x) * self._pixels_per_unit, (1 - y) * self._pixels_per_unit


@jax.jit
def _compute_geometry(belief: Belief) -> tuple[Units, Edges, Bool[Array, "units"]]:
    units = Units.from_weights(belief)
    return units, compute_edges(units), units.is_object


def _clip_edges_to_field(edges: Edges, slopes: Float[np.ndarray, "planes"]) -> list[DiagramEdge]:
    """Return the part of each edge of one unit that is inside the field, if there is any."""
    clipped_edges = []
    for start, end, length, slope in zip(*map(np.asarray, edges), slopes, strict=True):
        step = np.where(start == end, _MIN_STEP, end - start)
        entries, exits = np.sort([(-1 - start) / step, (1 - start) / step], axis=0)
        first = max(0, *entries)
        last = min(1, *exits)
        if (last - first) * length > _MIN_EDGE_LENGTH:
            edge = DiagramEdge(start + first * step, start + last * step, float(slope))
            clipped_edges.append(edge)
    return clipped_edges
