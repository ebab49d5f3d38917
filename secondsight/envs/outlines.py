"""Builds the outlines of random polygons from uniform draws, in NumPy or JAX.

An outline has its vertices at jittered angles around a circle, each dented inward at random. It is
then rotated, scaled and placed. An *irregular* outline has wider ranges, and may also be squashed
and bent. The constants define the standard world, so every seeded result depends on them.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from secondsight.core.backend import AnyArray, get_namespace
from secondsight.core.validation import MIN_VERTICES

_SHAPE_DRAWS_PER_ROW = 5
_ANGLE_JITTER = 0.2  # as a fraction of the angle between vertices
_MAX_CENTER_COORDINATE = 0.7

_VERTEX_COUNT_CHOICES = 6
_MAX_DENT = 0.3
_MIN_SCALE = 0.28
_SCALE_RANGE = 0.24

_IRREGULAR_VERTEX_COUNT_CHOICES = 10
_IRREGULAR_VERTEX_COUNT_EXPONENT = 1.5  # favors few vertices
_IRREGULAR_MAX_DENT = 0.8
_IRREGULAR_MIN_SCALE = 0.2
_MAX_SQUASH = 0.88  # the fraction of its width that the thinnest outline loses
_SQUASH_RANGE = 1.3  # above `_MAX_SQUASH`, so that some outlines keep their whole width
_MAX_CURVATURE = 0.9
_BEND_OFFSET = 0.3  # keeps a bent outline near its center

MAX_VERTEX_COUNT = MIN_VERTICES + _VERTEX_COUNT_CHOICES - 1
MAX_IRREGULAR_VERTEX_COUNT = MIN_VERTICES + _IRREGULAR_VERTEX_COUNT_CHOICES - 1


class _ShapeDraws(NamedTuple):
    """The uniform draws that apply to a whole outline. Each has shape [n, 1]."""

    irregularity: AnyArray
    vertex_count: AnyArray
    scale: AnyArray
    phase: AnyArray
    roughness: AnyArray
    width: AnyArray
    rotation: AnyArray
    center_x: AnyArray
    center_y: AnyArray
    bend: AnyArray


def get_draw_shape(padded_vertex_count: int) -> tuple[int, int]:
    """Return the shape of the draws for one outline: two for each vertex, and ten more."""
    return 2, padded_vertex_count + _SHAPE_DRAWS_PER_ROW


def build_outlines(
    draws: Float[AnyArray, "n 2 draws"], irregular_fraction: float, *, size: float = 1.0
) -> Float[AnyArray, "n v 2"]:
    """Convert uniform draws to polygon outlines.

    Args:
        draws: Values in [0, 1), with `get_draw_shape(v)` for each outline.
        irregular_fraction: The probability that an outline is irregular. It must be static.
        size: The factor on each outline's radius.

    Returns:
        The outlines, each padded to `v` vertices by repeating its last one.
    """
    xp = get_namespace(draws)
    padded_count = draws.shape[2] - _SHAPE_DRAWS_PER_ROW
    first_row, second_row = draws[:, :, padded_count:, None].transpose(1, 2, 0, 3)
    shape = _ShapeDraws(*first_row, *second_row)

    extra_vertices = _VERTEX_COUNT_CHOICES * shape.vertex_count
    max_dent = _MAX_DENT
    scale = _MIN_SCALE + _SCALE_RANGE * shape.scale
    if irregular_fraction:
        is_irregular = shape.irregularity < irregular_fraction
        skewed_draw = shape.vertex_count**_IRREGULAR_VERTEX_COUNT_EXPONENT
        irregular_extra_vertices = _IRREGULAR_VERTEX_COUNT_CHOICES * skewed_draw
        extra_vertices = xp.where(is_irregular, irregular_extra_vertices, extra_vertices)
        max_dent = xp.where(is_irregular, _IRREGULAR_MAX_DENT * shape.roughness, max_dent)
        scale = xp.where(is_irregular, _IRREGULAR_MIN_SCALE + shape.scale, scale)

    vertex_count = MIN_VERTICES + xp.floor(extra_vertices)
    vertex_index = xp.minimum(np.arange(padded_count, dtype=np.float32)[None], vertex_count - 1)
    vertex_draws = xp.take_along_axis(draws, vertex_index.astype(int)[:, None], 2)
    jitter_draw, dent_draw = vertex_draws.transpose(1, 0, 2)
    radius = 1 - max_dent * dent_draw
    jittered_index = vertex_index + _ANGLE_JITTER * (2 * jitter_draw - 1)
    angle = 2 * np.pi * (shape.phase + jittered_index / vertex_count)
    rotation = 2 * np.pi * shape.rotation

    def compute_coordinate(project: Callable[[AnyArray], AnyArray], center: AnyArray) -> AnyArray:
        lateral_term = 0
        if irregular_fraction:
            lateral_offset = _compute_lateral_offset(radius, angle, shape)
            lateral_term = xp.where(is_irregular, lateral_offset * project(rotation + np.pi / 2), 0)
        unscaled = radius * project(rotation + angle) + lateral_term
        return size * scale * unscaled + _MAX_CENTER_COORDINATE * (2 * center - 1)

    x = compute_coordinate(xp.cos, shape.center_x)
    y = compute_coordinate(xp.sin, shape.center_y)
    return xp.stack([x, y], axis=-1)


def _compute_lateral_offset(
    radius: Float[AnyArray, "n v"], angle: Float[AnyArray, "n v"], shape: _ShapeDraws
) -> Float[AnyArray, "n v"]:
    """Return each vertex's displacement across the outline's axis, which squashes and bends it."""
    xp = get_namespace(radius)
    along_axis = radius * xp.cos(angle)
    across_axis = radius * xp.sin(angle)
    squash_term = across_axis * xp.minimum(_SQUASH_RANGE * shape.width**2 - _MAX_SQUASH, 0)
    bend_term = _MAX_CURVATURE * shape.bend**3 * (along_axis**2 - _BEND_OFFSET)
    return squash_term + bend_term
