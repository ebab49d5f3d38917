"""Converts a polygon, convex or not, to units whose half-planes are its own edges.

Probe points are placed on both sides of every edge, and throughout the bounding box. Each unit
starts at a probe inside the polygon that no unit covers yet, and greedily takes the edges that
exclude the most probes outside the polygon, until no edge crosses it.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from secondsight.core.geometry import compute_signed_distance, lattice
from secondsight.forward_models.polytope.edges import compute_normals
from secondsight.forward_models.polytope.units import PLANE_COUNT, REGULAR_ANGLES, Units

MAX_OUTLINE_UNIT_COUNT = 32
EXACT_LOG_SLOPE = 6.5

_NO_EDGE = -1
_EDGE_PROBE_FRACTIONS = np.array([0.1, 0.5, 0.9], np.float32)[:, None, None]
_EDGE_PROBE_DISTANCE = 0.003
_BOX_PROBE_RESOLUTION = 14
_BOX_PROBE_SCALE = 1.3
_SPARE_OFFSET = 4.0  # beyond the polygon
_MIN_SQUARED_LENGTH = 1e-12


def convert_outline(
    vertices: Float[Array, "v 2"],
    color: Float[Array, "colors"],
    depth: Float[Array, ""],
    *,
    is_enabled: bool | Bool[Array, ""] = True,
) -> Units:
    """Cover a polygon with at most `MAX_OUTLINE_UNIT_COUNT` units, differentiably in its vertices.

    Args:
        vertices: The outline, in either winding. It is filled by the even-odd rule.
        color: The color probabilities of all units.
        depth: The depth of all units.
        is_enabled: If false, no time is spent, and every unit is unused.

    Returns:
        `MAX_OUTLINE_UNIT_COUNT` units. Those that are not needed have an existence of 0.
    """
    center = (vertices.min(axis=0) + vertices.max(axis=0)) / 2
    starts = vertices - center[None]
    directions = jnp.roll(starts, -1, axis=0) - starts
    has_length = (directions**2).sum(axis=1) > _MIN_SQUARED_LENGTH
    dx, dy = jnp.where(has_length[:, None], directions, 1).T
    angles = jnp.arctan2(-dx, dy)
    normals = compute_normals(angles)
    offsets = (normals * starts).sum(axis=1)

    geometry = jax.lax.stop_gradient((starts, directions, normals, offsets))
    edges, is_flipped = _select_edges(*geometry, has_length, is_enabled=is_enabled)
    is_used = edges != _NO_EDGE
    spare_offset = _SPARE_OFFSET + abs(starts).max()
    return Units(
        center=jnp.tile(center, (MAX_OUTLINE_UNIT_COUNT, 1)),
        angles=jnp.where(is_used, angles[edges] + jnp.pi * is_flipped, REGULAR_ANGLES[None]),
        offsets=jnp.where(is_used, offsets[edges] * (1 - 2 * is_flipped), spare_offset),
        log_slopes=jnp.full(edges.shape, EXACT_LOG_SLOPE),
        existence=1.0 * is_used.any(axis=1),
        depth=jnp.full(MAX_OUTLINE_UNIT_COUNT, depth),
        color=jnp.tile(color, (MAX_OUTLINE_UNIT_COUNT, 1)),
    )


def _select_edges(
    starts: Float[Array, "v 2"],
    directions: Float[Array, "v 2"],
    normals: Float[Array, "v 2"],
    offsets: Float[Array, "v"],
    has_length: Bool[Array, "v"],
    *,
    is_enabled: bool | Bool[Array, ""],
) -> tuple[Int[Array, "units planes"], Bool[Array, "units planes"]]:
    """Return the edge of each half-plane or `_NO_EDGE`, and whether its normal is reversed."""
    on_edges = starts[None] + _EDGE_PROBE_FRACTIONS * directions[None]
    steps = _EDGE_PROBE_DISTANCE * (normals * has_length[:, None])[None]
    box = _BOX_PROBE_SCALE * lattice(_BOX_PROBE_RESOLUTION) * abs(starts).max(axis=0)[None]
    probes = jnp.concatenate([*(on_edges + steps), *(on_edges - steps), box])
    depths = compute_signed_distance(starts, probes)
    is_inside = depths > _EDGE_PROBE_DISTANCE / 2
    is_outside = depths < -_EDGE_PROBE_DISTANCE / 2
    endpoints = jnp.stack([starts, starts + directions])
    x, y = probes.T[:, None]
    is_beyond = normals[:, :1] * x + normals[:, 1:] * y > offsets[:, None]

    def add_unit(carry: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        unit, is_uncovered, edges, is_flipped = carry
        seed = (depths * is_uncovered).argmax()
        is_excluded = (is_beyond != is_beyond[:, seed, None]) & has_length[:, None]

        def add_plane(carry: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Array]:
            is_enclosed, intervals = carry
            weights = jnp.stack([is_outside, is_uncovered]) & is_enclosed[None]
            gains, losses = weights.astype(float) @ is_excluded.T.astype(float)
            # An edge that crosses the unit between the probes must also be added.
            gains += has_length & (intervals[0] < intervals[1])
            edge = (gains / (1 + losses)).argmax()
            is_needed = gains[edge] > 0
            is_enclosed &= ~(is_excluded[edge] & is_needed)
            heights = (endpoints * normals[edge][None, None]).sum(axis=2) - offsets[edge]
            intervals = _clip_intervals(intervals, heights * (1 - 2 * is_beyond[edge, seed]))
            return (is_enclosed, intervals), jnp.where(is_needed, edge, _NO_EDGE)

        whole_edges = jnp.stack([jnp.zeros_like(offsets), jnp.ones_like(offsets)])
        initial = (jnp.ones_like(is_inside), whole_edges)
        (is_enclosed, _), row = jax.lax.scan(add_plane, initial, length=PLANE_COUNT)
        return (
            unit + 1,
            is_uncovered & ~is_enclosed,
            edges.at[unit].set(row),
            is_flipped.at[unit].set(is_beyond[row, seed]),
        )

    def should_continue(carry: tuple[Array, Array, Array, Array]) -> Array:
        unit, is_uncovered, _, _ = carry
        return is_uncovered.any() & (unit < MAX_OUTLINE_UNIT_COUNT)

    no_edges = jnp.full((MAX_OUTLINE_UNIT_COUNT, PLANE_COUNT), _NO_EDGE, int)
    initial = (jnp.zeros((), int), is_inside & is_enabled, no_edges, no_edges == 0)
    _, _, edges, is_flipped = jax.lax.while_loop(should_continue, add_unit, initial)
    return edges, is_flipped


def _clip_intervals(
    intervals: Float[Array, "2 v"], heights: Float[Array, "2 v"]
) -> Float[Array, "2 v"]:
    """Restrict a range of fractions along each edge to the part well inside a half-plane.

    Args:
        intervals: The lowest and highest fraction. A range is empty unless the first is lower.
        heights: The signed distance of each edge's start and end from the half-plane.
    """
    start_heights, end_heights = heights + _EDGE_PROBE_DISTANCE / 2
    is_start_outside = start_heights > 0
    is_end_outside = end_heights > 0
    is_crossing = is_start_outside != is_end_outside
    crossings = start_heights / jnp.where(is_crossing, start_heights - end_heights, 1)
    low = jnp.maximum(intervals[0], jnp.where(is_start_outside, crossings, 0))
    high = jnp.minimum(intervals[1], jnp.where(is_end_outside, crossings, 1))
    return jnp.stack([low, high])
