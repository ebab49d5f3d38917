"""Builds the objects of drawn scenes from uniform draws, in NumPy or JAX.

Every object is a stretched regular polygon: a disc, a rectangle, a bar or an n-gon.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from secondsight.core.backend import AnyArray, get_namespace

DRAWN_VERTEX_COUNT = 12  # also the number of vertices of a disc

RECTANGLE_VERTEX_COUNT = 4
# The vertex counts of discs, rectangles and n-gons, repeated in proportion to their frequency.
VERTEX_COUNTS = np.array([12, 12, 12, 12, 4, 4, 4, 4, 4, 4, 3, 3, 5, 6, 8], np.float32)
ROTATED_FRACTION = 0.5  # the other objects are axis-aligned
MAX_EXTENT = 0.97  # of the coordinates in which objects are positioned

# Sizes are half-lengths in field units, and log-uniform in their ranges.
_RADIUS_RANGE = (0.05, 0.6)
_CROWDING_EXPONENT = 0.2  # the largest radius falls with this power of the object count
_RECTANGLE_ASPECT_RANGE = (0.35, 1.0)
_BAR_FRACTION = 0.15  # of scattered objects
_BAR_LENGTH_RANGE = (0.3, 0.9)
BAR_WIDTH_RANGE = (0.015, 0.1)


class ObjectDraws(NamedTuple):
    """Uniform draws: each field has one per slot, or is a scalar that the slots share."""

    kind: AnyArray
    size: AnyArray
    aspect: AnyArray
    is_rotated: AnyArray
    rotation: AnyArray
    x: AnyArray
    y: AnyArray
    color: AnyArray
    variant: AnyArray
    count: AnyArray

    def take(self, slots: AnyArray) -> "ObjectDraws":
        """Return the draws of `slots`."""
        return ObjectDraws(*(values[slots] for values in self))


class Shapes(NamedTuple):
    """Stretched regular polygons, whose `length` and `width` are measured from their centers."""

    vertex_count: AnyArray
    length: AnyArray
    width: AnyArray
    rotation: AnyArray
    x: AnyArray
    y: AnyArray


OBJECT_DRAW_COUNT = len(ObjectDraws._fields)


def build_drawn_outline(draws: Float[AnyArray, "fields"]) -> Float[AnyArray, "12 2"]:
    """Convert `OBJECT_DRAW_COUNT` uniform draws to the outline of one object."""
    return to_outlines(build_objects(ObjectDraws(*draws[:, None]), object_count=1))[0]


def build_objects(draws: ObjectDraws, *, object_count: AnyArray) -> Shapes:
    """Build independent objects and bars, which are smaller in a scene with more of them."""
    min_radius, max_radius = _RADIUS_RANGE
    radius = to_size(draws.size, (min_radius, max_radius / object_count**_CROWDING_EXPONENT))
    bars = position_shapes(
        draws,
        RECTANGLE_VERTEX_COUNT,
        to_size(draws.size, _BAR_LENGTH_RANGE),
        to_size(draws.aspect, BAR_WIDTH_RANGE),
    )
    return select_shapes(draws.variant < _BAR_FRACTION, bars, build_compact_shapes(draws, radius))


def build_compact_shapes(draws: ObjectDraws, radius: AnyArray) -> Shapes:
    """Build discs, regular polygons and rectangles of `radius` in random poses."""
    vertex_count = choose_option(VERTEX_COUNTS, draws.kind)
    is_rectangle = vertex_count == RECTANGLE_VERTEX_COUNT
    aspect = to_size(draws.aspect, _RECTANGLE_ASPECT_RANGE)
    width = radius * get_namespace(radius).where(is_rectangle, aspect, 1)
    return position_shapes(draws, vertex_count, radius, width)


def position_shapes(
    draws: ObjectDraws, vertex_count: AnyArray, length: AnyArray, width: AnyArray
) -> Shapes:
    """Give shapes random poses in which they are almost wholly inside the field."""
    xp = get_namespace(length)
    rotation = to_rotation(draws)
    cosine = xp.cos(rotation)
    sine = xp.sin(rotation)
    x_range = MAX_EXTENT - xp.hypot(length * cosine, width * sine)
    y_range = MAX_EXTENT - xp.hypot(length * sine, width * cosine)
    x = x_range * (2 * draws.x - 1)
    y = y_range * (2 * draws.y - 1)
    return Shapes(vertex_count, length, width, rotation, x, y)


def to_outlines(shapes: Shapes) -> Float[AnyArray, "n 12 2"]:
    """Return counterclockwise outlines, each padded by repeating its last vertex."""
    xp = get_namespace(shapes.x)
    vertex_count, length, width, rotation, x, y = (values[:, None] for values in shapes)
    vertex_index = np.arange(DRAWN_VERTEX_COUNT, dtype=np.float32)[None]
    angle = 2 * np.pi * (xp.minimum(vertex_index, vertex_count - 1) + 0.5) / vertex_count
    # A rectangle's size is measured to its sides, and any other shape's to its vertices.
    scale = xp.where(vertex_count == RECTANGLE_VERTEX_COUNT, np.float32(2**0.5), np.float32(1))
    along = scale * length * xp.cos(angle)
    across = scale * width * xp.sin(angle)
    cosine = xp.cos(rotation)
    sine = xp.sin(rotation)
    coordinates = [x + along * cosine - across * sine, y + along * sine + across * cosine]
    return xp.stack(coordinates, axis=-1).astype(np.float32)


def to_rotation(draws: ObjectDraws) -> AnyArray:
    """Convert draws to an angle, which is arbitrary or a multiple of a right angle."""
    xp = get_namespace(draws.rotation)
    is_rotated = draws.is_rotated < ROTATED_FRACTION
    return np.pi / 2 * xp.where(is_rotated, 4 * draws.rotation, xp.floor(4 * draws.rotation))


def to_size(draw: AnyArray, size_range: tuple[float, AnyArray]) -> AnyArray:
    """Convert a draw to a log-uniform value in `size_range`."""
    low, high = size_range
    return low * (high / low) ** draw


def to_integer(draw: AnyArray, inclusive_range: tuple[int, int]) -> AnyArray:
    """Convert a draw to a whole number in `inclusive_range`, of the same dtype."""
    low, high = inclusive_range
    return low + get_namespace(draw).floor(draw * (high - low + 1))


def choose_option(options: np.ndarray, draw: AnyArray) -> AnyArray:
    """Convert a draw to one of `options`."""
    return get_namespace(draw).asarray(options)[(draw * len(options)).astype(np.int32)]


def select_shapes(condition: AnyArray, if_true: Shapes, if_false: Shapes) -> Shapes:
    """Select each slot's shape by `condition`."""
    xp = get_namespace(if_false.x)
    return Shapes(*(xp.where(condition, a, b) for a, b in zip(if_true, if_false, strict=True)))
