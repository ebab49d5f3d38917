"""Builds scenes like those that users draw from uniform draws, in NumPy or JAX.

A scene arranges the objects of `drawn_objects` in one of six layouts: scattered objects, a walled
room, a grid, stacks, occluded bars or parallel bars. The constants of both modules define the
distribution, so every seeded result on drawn scenes depends on them.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from secondsight.core.backend import AnyArray, get_namespace
from secondsight.envs.drawn_objects import (
    BAR_WIDTH_RANGE,
    MAX_EXTENT,
    OBJECT_DRAW_COUNT,
    RECTANGLE_VERTEX_COUNT,
    ROTATED_FRACTION,
    VERTEX_COUNTS,
    ObjectDraws,
    Shapes,
    build_compact_shapes,
    build_objects,
    choose_option,
    position_shapes,
    select_shapes,
    to_integer,
    to_outlines,
    to_rotation,
    to_size,
)

MAX_DRAWN_OBJECT_COUNT = 24

# Sizes are half-lengths in field units, and log-uniform in their ranges.
_SCATTER_COUNT_EXPONENT = 1.5  # favors few objects

_WALL_COUNT = 4
_WALL_DISTANCE_RANGE = (0.75, 0.95)
_WALL_WIDTH_RANGE = (0.02, 0.06)
_RUG_RADIUS_RANGE = (0.25, 0.6)
_MAX_FURNITURE_COUNT = 10
_FURNITURE_SCALE = 0.8

_GRID_ROW_RANGE = (2, 4)
_GRID_COLUMN_RANGE = (2, 6)
_GRID_FILL_RANGE = (0.4, 0.95)  # an object's diameter, as a fraction of its cell
_GRID_SIZE_JITTER = 0.3
_GRID_ONE_COLOR_FRACTION = 0.25

_MAX_STACK_COUNT = 4
_STACK_RADIUS_RANGE = (0.45, 0.85)  # of the base of a single stack
_STACK_SHRINK_RANGE = (0.3, 0.65)
_STACK_OFFSET = 0.35  # as a fraction of the base's free margin

_MAX_CROSSING_COUNT = 3
_CROSSED_LENGTH_RANGE = (0.5, 0.9)
_CROSSED_WIDTH_RANGE = (0.04, 0.22)
_OCCLUDER_WIDTH_RANGE = (0.12, 0.35)  # as a fraction of the crossed bar's length
_OCCLUDER_OVERHANG_RANGE = (0.12, 0.4)
_OCCLUDER_MAX_SHIFT = 0.25  # along the bar, as a fraction of its length
_OCCLUDER_MAX_TILT = 0.4  # in radians

_PARALLEL_BAR_COUNT_RANGE = (2, 7)
_PARALLEL_LENGTH_RANGE = (0.5, 0.92)

# Indexes into the layouts of `build_drawn_scene`, repeated in proportion to their frequency.
_LAYOUT_INDEXES = np.array([0, 0, 0, 1, 1, 2, 2, 3, 4, 5], np.int32)
_SLOTS = np.arange(MAX_DRAWN_OBJECT_COUNT, dtype=np.int32)


class _Layout(NamedTuple):
    """The shapes of all slots, each slot's color draw, and the number of slots in use."""

    shapes: Shapes
    color_draws: AnyArray
    object_count: AnyArray


class DrawnScene(NamedTuple):
    """Objects from back to front, of which the first `object_count` are in the scene."""

    vertices: Float[AnyArray, "objects 12 2"]
    colors: Int[AnyArray, "objects"]
    object_count: Int[AnyArray, ""]


SCENE_DRAW_SHAPE = (OBJECT_DRAW_COUNT, MAX_DRAWN_OBJECT_COUNT + 2)


def build_drawn_scene(draws: Float[AnyArray, "fields columns"], color_count: int) -> DrawnScene:
    """Convert uniform draws of `SCENE_DRAW_SHAPE` to a scene with a random layout."""
    xp = get_namespace(draws)
    slot_draws = ObjectDraws(*draws[:, :MAX_DRAWN_OBJECT_COUNT])
    shared = ObjectDraws(*draws[:, -2])
    layouts = [
        _build_scatter(slot_draws, shared),
        _build_room(slot_draws, shared),
        _build_grid(slot_draws, shared),
        _build_stacks(slot_draws, shared, color_count),
        _build_crossings(slot_draws, shared, color_count),
        _build_parallel_bars(slot_draws, shared),
    ]
    tables = [
        xp.stack(xp.broadcast_arrays(*layout.shapes, layout.color_draws, layout.object_count))
        for layout in layouts
    ]
    *shapes, color_draws, counts = xp.stack(tables)[choose_option(_LAYOUT_INDEXES, draws[0, -1])]
    return _to_scene(_Layout(Shapes(*shapes), color_draws, counts[0]), color_count)


def build_occluded_bar(draws: Float[AnyArray, "fields columns"], color_count: int) -> DrawnScene:
    """Convert uniform draws of `SCENE_DRAW_SHAPE` to a bar, and an object that hides its middle."""
    slot_draws = ObjectDraws(*draws[:, :MAX_DRAWN_OBJECT_COUNT])
    shared = ObjectDraws(*draws[:, -2])
    single_crossing = shared._replace(count=0 * shared.count)
    return _to_scene(_build_crossings(slot_draws, single_crossing, color_count), color_count)


def _build_scatter(draws: ObjectDraws, shared: ObjectDraws) -> _Layout:
    count = to_integer(shared.count**_SCATTER_COUNT_EXPONENT, (1, MAX_DRAWN_OBJECT_COUNT))
    return _Layout(build_objects(draws, object_count=count), draws.color, count)


def _build_room(draws: ObjectDraws, shared: ObjectDraws) -> _Layout:
    """Build four walls of one color, and a rug under scattered furniture."""
    xp = get_namespace(draws.x)
    count = to_integer(shared.count, (1, _MAX_FURNITURE_COUNT))
    objects = build_objects(draws, object_count=count)
    furniture = Shapes(
        objects.vertex_count,
        _FURNITURE_SCALE * objects.length,
        _FURNITURE_SCALE * objects.width,
        objects.rotation,
        _FURNITURE_SCALE * objects.x,
        _FURNITURE_SCALE * objects.y,
    )
    rug = build_compact_shapes(draws, to_size(draws.size, _RUG_RADIUS_RANGE))
    rug = rug._replace(x=_FURNITURE_SCALE * rug.x, y=_FURNITURE_SCALE * rug.y)
    half_width = to_size(shared.x, _WALL_DISTANCE_RANGE)
    half_height = to_size(shared.y, _WALL_DISTANCE_RANGE)
    thickness = to_size(shared.size, _WALL_WIDTH_RANGE)
    is_vertical = _SLOTS % 2 == 1
    side = np.where(_SLOTS < 2, -1, 1).astype(np.float32)
    walls = Shapes(
        RECTANGLE_VERTEX_COUNT,
        xp.where(is_vertical, thickness, half_width + thickness),
        xp.where(is_vertical, half_height + thickness, thickness),
        0,
        side * half_width * is_vertical,
        side * half_height * ~is_vertical,
    )
    is_wall = _SLOTS < _WALL_COUNT
    shapes = select_shapes(is_wall, walls, select_shapes(_SLOTS == _WALL_COUNT, rug, furniture))
    return _Layout(shapes, xp.where(is_wall, shared.color, draws.color), _WALL_COUNT + 1 + count)


def _build_grid(draws: ObjectDraws, shared: ObjectDraws) -> _Layout:
    """Build rows and columns of one shape, whose size may vary."""
    xp = get_namespace(draws.x)
    row_count = to_integer(shared.y, _GRID_ROW_RANGE)
    column_count = to_integer(shared.x, _GRID_COLUMN_RANGE)
    cell_radius = MAX_EXTENT / xp.maximum(row_count, column_count)
    jitter = 1 - _GRID_SIZE_JITTER * shared.count * draws.size
    radius = cell_radius * to_size(shared.size, _GRID_FILL_RANGE) * jitter
    row, column = xp.divmod(_SLOTS.astype(np.float32), column_count)
    shapes = build_compact_shapes(shared, radius)._replace(
        x=MAX_EXTENT * ((2 * column + 1) / column_count - 1),
        y=MAX_EXTENT * ((2 * row + 1) / row_count - 1),
    )
    colors = xp.where(shared.variant < _GRID_ONE_COLOR_FRACTION, shared.color, draws.color)
    return _Layout(shapes, colors, row_count * column_count)


def _build_stacks(draws: ObjectDraws, shared: ObjectDraws, color_count: int) -> _Layout:
    """Build stacks of two or three objects, each smaller than the one below it."""
    xp = get_namespace(draws.x)
    stack_count = to_integer(shared.count**2, (1, _MAX_STACK_COUNT))
    stack_height = to_integer(shared.variant**2, (2, 3))
    level = _SLOTS % stack_height.astype(np.int32)
    base_draws = draws.take(_SLOTS - level)
    base_radius = to_size(base_draws.size, _STACK_RADIUS_RANGE) / xp.sqrt(stack_count)
    base = build_compact_shapes(base_draws, base_radius)
    shrink_factor = to_size(base_draws.variant, _STACK_SHRINK_RANGE) ** level.astype(np.float32)
    radius = base.width * shrink_factor
    max_offset = _STACK_OFFSET * (base.width - radius)
    upper = build_compact_shapes(draws, radius)._replace(
        x=base.x + max_offset * (2 * draws.x - 1), y=base.y + max_offset * (2 * draws.y - 1)
    )
    colors = _separate_colors(draws.color, color_count)
    return _Layout(select_shapes(level == 0, base, upper), colors, stack_count * stack_height)


def _build_crossings(draws: ObjectDraws, shared: ObjectDraws, color_count: int) -> _Layout:
    """Build pairs of a bar and an object in front of it, which leaves both of its ends visible."""
    xp = get_namespace(draws.x)
    bar_draws = draws.take(_SLOTS - _SLOTS % 2)
    bar = position_shapes(
        bar_draws,
        RECTANGLE_VERTEX_COUNT,
        to_size(bar_draws.size, _CROSSED_LENGTH_RANGE),
        to_size(bar_draws.aspect, _CROSSED_WIDTH_RANGE),
    )
    shift = _OCCLUDER_MAX_SHIFT * bar.length * (2 * draws.x - 1)
    tilt = _OCCLUDER_MAX_TILT * (2 * draws.rotation - 1) * (draws.is_rotated < ROTATED_FRACTION)
    occluder = Shapes(
        # A triangle would not reach across the bar.
        xp.maximum(choose_option(VERTEX_COUNTS, draws.kind), RECTANGLE_VERTEX_COUNT),
        bar.width + to_size(draws.size, _OCCLUDER_OVERHANG_RANGE),
        bar.length * to_size(draws.aspect, _OCCLUDER_WIDTH_RANGE),
        bar.rotation + np.pi / 2 + tilt,
        bar.x + shift * xp.cos(bar.rotation),
        bar.y + shift * xp.sin(bar.rotation),
    )
    pair_count = to_integer(shared.count**2, (1, _MAX_CROSSING_COUNT))
    colors = _separate_colors(draws.color, color_count)
    return _Layout(select_shapes(_SLOTS % 2 == 0, bar, occluder), colors, 2 * pair_count)


def _build_parallel_bars(draws: ObjectDraws, shared: ObjectDraws) -> _Layout:
    xp = get_namespace(draws.x)
    count = to_integer(shared.count, _PARALLEL_BAR_COUNT_RANGE)
    rotation = to_rotation(shared)
    offset = MAX_EXTENT * ((2 * _SLOTS.astype(np.float32) + 1) / count - 1)
    shapes = Shapes(
        RECTANGLE_VERTEX_COUNT,
        to_size(shared.size, _PARALLEL_LENGTH_RANGE),
        to_size(draws.aspect, BAR_WIDTH_RANGE),
        rotation,
        -offset * xp.sin(rotation),
        offset * xp.cos(rotation),
    )
    return _Layout(shapes, draws.color, count)


def _separate_colors(color_draws: AnyArray, color_count: int) -> AnyArray:
    """Return color draws in which consecutive slots differ, given two foreground colors."""
    xp = get_namespace(color_draws)
    foreground_count = color_count - 1
    steps = 1 + xp.floor(color_draws * (foreground_count - 1))
    steps = xp.where(_SLOTS == 0, xp.floor(color_draws * foreground_count), steps)
    return (xp.cumsum(steps) % foreground_count + 0.5) / foreground_count


def _to_scene(layout: _Layout, color_count: int) -> DrawnScene:
    colors = to_integer(layout.color_draws, (1, color_count - 1)).astype(np.int32)
    return DrawnScene(to_outlines(layout.shapes), colors, layout.object_count.astype(np.int32))
