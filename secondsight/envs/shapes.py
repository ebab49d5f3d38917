"""Concave shapes that no `World` samples: some for training, and others held out for testing.

Without concave training shapes, M treats one limb of an object as a second object. Points are
represented as complex numbers here, so that rotation is a product.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float, PRNGKeyArray

from secondsight.core.validation import pad_rows
from secondsight.envs.polygons import Polygons
from secondsight.envs.worlds import World, sample_scene

# The units make every limb 2 wide.
HELD_OUT_SHAPES: dict[str, list[tuple[float, float]]] = {
    "bar": [(-4.5, -1), (4.5, -1), (4.5, 1), (-4.5, 1)],
    "L": [(-3, -3), (3, -3), (3, -1), (-1, -1), (-1, 3), (-3, 3)],
    "T": [(-1, -3), (1, -3), (1, 1), (3, 1), (3, 3), (-3, 3), (-3, 1), (-1, 1)],
    "U": [(-3, -3), (3, -3), (3, 3), (1, 3), (1, -1), (-1, -1), (-1, 3), (-3, 3)],
    "cross": [
        (-1, -3), (1, -3), (1, -1), (3, -1), (3, 1), (1, 1),
        (1, 3), (-1, 3), (-1, 1), (-3, 1), (-3, -1), (-1, -1),
    ],
}  # fmt: skip
HELD_OUT_LIMB_WIDTH_RANGE = (0.18, 0.34)  # in field units
_HELD_OUT_MAX_CENTER_COORDINATE = 0.6

_VERTEX_COUNT = 12
_HELD_OUT_OUTLINES = np.stack(
    [pad_rows(np.array(outline, np.float32), _VERTEX_COUNT) for outline in HELD_OUT_SHAPES.values()]
)

_POSE_DRAW_COUNT = 5
_SHAPE_DRAW_COUNT = 12
_CENTER_RANGE = 1.3  # the side of the square in which training shapes are centered

_BAND_FRACTION = 0.6  # the other training shapes are stars
_BAND_MIN_LENGTH = 0.8
_BAND_LENGTH_RANGE = 1.6
_BAND_MIN_WIDTH = 0.14
_BAND_WIDTH_RANGE = 0.24
_BAND_MAX_CURVATURE = 5
_BAND_INFLECTION_RANGE = 7
_BAND_SEGMENT_POSITIONS = np.linspace(-0.5, 0.5, 5, dtype=np.float32)

_STAR_MIN_TIP_COUNT = 3
_STAR_TIP_COUNT_CHOICES = 4
_STAR_MIN_RADIUS = 0.5
_STAR_RADIUS_RANGE = 0.4
_STAR_MIN_TIP_FRACTION = 0.6  # of the star's radius
_STAR_TIP_FRACTION_RANGE = 0.4
_STAR_MIN_INNER_RADIUS = 0.14
_STAR_INNER_RADIUS_RANGE = 0.14


def sample_concave_outlines(key: PRNGKeyArray, scene: Polygons, *, fraction: float) -> Polygons:
    """Replace some outlines of a training scene with curved bands and stars.

    Args:
        key: Determines which outlines are replaced, and their new shapes and poses.
        scene: One unbatched scene, whose slots have 12 vertices.
        fraction: The probability that each outline is replaced.
    """

    def resample_outline(slot_key: PRNGKeyArray, outline: Float[Array, "12 2"]) -> Array:
        draws = jax.random.uniform(slot_key, (_POSE_DRAW_COUNT + _SHAPE_DRAW_COUNT,), np.float32)
        replace_draw, kind_draw, rotation_draw, x_draw, y_draw = draws[:_POSE_DRAW_COUNT]
        shape_draws = draws[_POSE_DRAW_COUNT:]
        is_band = kind_draw < _BAND_FRACTION
        shape = jnp.where(is_band, _build_band(shape_draws), _build_star(shape_draws))
        rotated = shape * jnp.exp(2j * jnp.pi * rotation_draw)
        placed = rotated + _CENTER_RANGE * (x_draw + 1j * y_draw - 0.5 - 0.5j)
        return jnp.where(replace_draw < fraction, _to_points(placed), outline)

    slot_keys = jax.random.split(key, len(scene.colors))
    return scene._replace(vertices=jax.vmap(resample_outline)(slot_keys, scene.vertices))


def sample_held_out_scene(
    key: PRNGKeyArray, world: World, *, concave_only: bool = False
) -> Polygons:
    """Sample a scene of `HELD_OUT_SHAPES` in random poses, with the count and colors of `world`.

    With `concave_only` it has no bar, which is convex and also occurs in drawn scenes.
    """
    scene_key, shape_key, pose_key = jax.random.split(key, 3)
    first_index = 1 if concave_only else 0  # the bar is first
    shape_indexes = jax.random.randint(
        shape_key, (world.slot_count,), first_index, len(_HELD_OUT_OUTLINES), np.int32
    )
    x, y = jnp.asarray(_HELD_OUT_OUTLINES)[shape_indexes].transpose(2, 0, 1)
    rotation_draw, size_draw, x_draw, y_draw = jax.random.uniform(
        pose_key, (4, world.slot_count, 1), np.float32
    )
    min_width, max_width = HELD_OUT_LIMB_WIDTH_RANGE
    scale = (min_width + size_draw * (max_width - min_width)) / 2
    rotated = (x + 1j * y) * scale * jnp.exp(2j * jnp.pi * rotation_draw)
    limit = _HELD_OUT_MAX_CENTER_COORDINATE
    placed = rotated + 2 * limit * (x_draw + 1j * y_draw) - limit - limit * 1j
    return sample_scene(scene_key, world)._replace(vertices=_to_points(placed))


def _build_band(draws: Float[Array, "12"]) -> Complex[Array, "12"]:
    """Build the outline of an arc or an S-curve, from five straight segments."""
    length_draw, width_draw, curvature_draw, inflection_draw = draws[:4]
    length = _BAND_MIN_LENGTH + _BAND_LENGTH_RANGE * length_draw
    width = _BAND_MIN_WIDTH + _BAND_WIDTH_RANGE * width_draw
    positions = _BAND_SEGMENT_POSITIONS
    arc_angles = _BAND_MAX_CURVATURE * curvature_draw * positions
    inflection_angles = _BAND_INFLECTION_RANGE * (inflection_draw - 0.5) * positions**2
    headings = jnp.exp(1j * (arc_angles + inflection_angles))
    centerline = jnp.cumsum(jnp.append(0, headings)) * length / len(positions)
    tangents = jnp.append(headings, headings[-1]) + jnp.append(headings[0], headings)
    edge_offsets = 0.5j * width * tangents / abs(tangents)
    outline = jnp.concatenate([centerline + edge_offsets, (centerline - edge_offsets)[::-1]])
    return outline - centerline.mean()


def _build_star(draws: Float[Array, "12"]) -> Complex[Array, "12"]:
    """Build the outline of a star with three to six tips of unequal length."""
    count_draw, radius_draw, inner_radius_draw = draws[:3]
    tip_draws = draws[6:]
    tip_count = _STAR_MIN_TIP_COUNT + jnp.floor(_STAR_TIP_COUNT_CHOICES * count_draw**2)
    vertex_count = 2 * tip_count
    vertex_index = jnp.minimum(jnp.arange(_VERTEX_COUNT), vertex_count - 1)
    radius = _STAR_MIN_RADIUS + _STAR_RADIUS_RANGE * radius_draw
    vertex_tip_draws = tip_draws[vertex_index.astype(int) // 2]
    tip_radii = radius * (_STAR_MIN_TIP_FRACTION + _STAR_TIP_FRACTION_RANGE * vertex_tip_draws)
    inner_radius = _STAR_MIN_INNER_RADIUS + _STAR_INNER_RADIUS_RANGE * inner_radius_draw
    radii = jnp.where(vertex_index % 2, inner_radius, tip_radii)
    return radii * jnp.exp(2j * jnp.pi * vertex_index / vertex_count)


def _to_points(values: Complex[Array, "*shape"]) -> Float[Array, "*shape 2"]:
    return jnp.stack([values.real, values.imag], axis=-1)
