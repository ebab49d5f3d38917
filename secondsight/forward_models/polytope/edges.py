"""The edges of convex units: the part of each half-plane's boundary that lies inside the others."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from secondsight.forward_models.polytope.units import Units

_MAX_EXTENT = 3.0  # at which an unbounded edge is cut, on each side of the unit's center
_MIN_DOUBLED_AREA = 1e-6
_MIN_SINE = 1e-4  # half-planes that are more nearly parallel count as meeting at this angle


class Edges(NamedTuple):
    """One edge for each half-plane of each unit, in counterclockwise direction.

    A half-plane that does not touch its unit has an edge of length 0, near the closest vertex.
    """

    starts: Float[Array, "*batch planes 2"]
    ends: Float[Array, "*batch planes 2"]
    lengths: Float[Array, "*batch planes"]

    @property
    def midpoints(self) -> Float[Array, "*batch planes 2"]:
        """The middle of each edge."""
        return (self.starts + self.ends) / 2


def compute_normals(angles: Float[Array, "*batch"]) -> Float[Array, "*batch 2"]:
    """Return the unit vector at each angle."""
    # Without the barrier, XLA would recompute the sines and cosines wherever they are broadcast.
    return jax.lax.optimization_barrier(jnp.stack([jnp.cos(angles), jnp.sin(angles)], axis=-1))


def compute_edges(units: Units) -> Edges:
    """Clip the boundary of each half-plane by the other half-planes of its unit."""
    normals = compute_normals(units.angles)
    x = normals[..., 0]
    y = normals[..., 1]
    # Indexed by [..., clipping plane, edge].
    cosines = x[..., :, None] * x[..., None, :] + y[..., :, None] * y[..., None, :]
    sines = y[..., :, None] * x[..., None, :] - x[..., :, None] * y[..., None, :]
    slack = units.offsets[..., :, None] - cosines * units.offsets[..., None, :]
    is_parallel = abs(sines) < _MIN_SINE
    limits = slack / jnp.where(is_parallel, 1, sines)
    low = jnp.where(sines <= -_MIN_SINE, limits, -_MAX_EXTENT).max(axis=-2)
    high = jnp.where(sines >= _MIN_SINE, limits, _MAX_EXTENT).min(axis=-2)
    is_cut_off = (is_parallel & (slack < -_MIN_SINE)).any(axis=-2)
    lengths = jnp.maximum(high - low, 0) * ~is_cut_off

    # The limits of a half-plane that misses its unit can be far away, so the vertices bound them.
    ends_along_edges = cosines * high[..., :, None] + sines * units.offsets[..., :, None]
    heights = cosines * units.offsets[..., :, None] - sines * high[..., :, None]
    closest = jnp.where(lengths[..., :, None] > 0, heights, -jnp.inf)
    is_closest = closest == closest.max(axis=-2, keepdims=True)
    closest_positions = (is_closest * ends_along_edges).sum(axis=-2) / is_closest.sum(axis=-2)
    positions = jnp.where(lengths > 0, low, jnp.clip(closest_positions, -_MAX_EXTENT, _MAX_EXTENT))

    tangents = jnp.stack([-y, x], axis=-1)
    feet = units.center[..., None, :] + units.offsets[..., None] * normals
    starts = feet + positions[..., None] * tangents
    return Edges(starts, starts + lengths[..., None] * tangents, lengths)


def compute_areas(units: Units, edges: Edges) -> Float[Array, "*batch"]:
    """Return the area of each unit, as the sum of the triangles from its center to its edges."""
    return jnp.maximum((edges.lengths * units.offsets).sum(axis=-1) / 2, 0)


def compute_centroids(units: Units, edges: Edges) -> Float[Array, "*batch 2"]:
    """Return the centroid of each unit, or its center if it has no area."""
    doubled_areas = edges.lengths * units.offsets
    arms = 2 / 3 * (edges.midpoints - units.center[..., None, :])
    total = jnp.maximum(doubled_areas.sum(axis=-1, keepdims=True), _MIN_DOUBLED_AREA)
    return units.center + (doubled_areas[..., None] * arms).sum(axis=-2) / total
