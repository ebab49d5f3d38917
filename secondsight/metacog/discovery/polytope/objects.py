"""Groups units into objects, and measures an object's centroid and outline."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from secondsight.core.discovered_operators import SPOKE_COUNT, compute_unit_vectors
from secondsight.core.precision import use_float32_matmul
from secondsight.core.pytrees import tree_take
from secondsight.forward_models.polytope.edges import (
    compute_areas,
    compute_centroids,
    compute_edges,
    compute_normals,
)
from secondsight.forward_models.polytope.units import Units
from secondsight.metacog.networks.polytope.editor import select_nearby_rows
from secondsight.metacog.networks.polytope.features import compute_geometry, link_touching_units
from secondsight.metacog.networks.polytope.operations import (
    MIN_OBJECT_PROBABILITY,
    compute_pointer_shares,
)

_RAYS_PER_SPOKE = 5
_MAX_RADIUS = 2.0
_MIN_RADIUS = 0.01


def select_object(units: Units, point: Float[Array, "2"]) -> Bool[Array, "units"]:
    """Return the rows of the object that is seen at `point`, or none on the background."""
    rows = select_nearby_rows(units, point)
    nearby = tree_take(units, rows)
    shares = compute_pointer_shares(nearby, point)
    is_linked = link_touching_units(compute_geometry(nearby))[shares.argmax()]
    is_selected = is_linked & (shares.sum() > MIN_OBJECT_PROBABILITY)
    return jnp.zeros(len(units.depth), bool).at[rows].set(is_selected)


@use_float32_matmul
def compute_centroid(units: Units, is_selected: Bool[Array, "units"]) -> Float[Array, "2"]:
    """Return the area-weighted mean of the selected units' centroids. It has no gradient."""
    units = jax.lax.stop_gradient(units)
    edges = compute_edges(units)
    areas = jnp.where(is_selected, compute_areas(units, edges), 0)
    return areas @ compute_centroids(units, edges) / jnp.maximum(areas.sum(), 1e-6)


@use_float32_matmul
def compute_radii(
    units: Units, is_selected: Bool[Array, "units"], center: Float[Array, "2"]
) -> Float[Array, "spokes"]:
    """Describe the selected units by a radius along each spoke from `center`, keeping the area."""
    ray_count = SPOKE_COUNT * _RAYS_PER_SPOKE
    rays = compute_unit_vectors(jnp.arange(ray_count) - _RAYS_PER_SPOKE // 2, ray_count)
    speeds = compute_normals(units.angles) @ rays.T
    crossings = -units.compute_plane_distances(center[None]) / jnp.where(speeds == 0, 1e-9, speeds)
    exits = jnp.where(speeds >= 0, crossings, _MAX_RADIUS).min(axis=1)
    entries = jnp.where(speeds < 0, crossings, 0).max(axis=1)
    lengths = jnp.where(is_selected[:, None] & (entries < exits), exits, _MIN_RADIUS).max(axis=0)
    spoke_angle = 2 * np.pi / SPOKE_COUNT
    mean_squares = (lengths.reshape(SPOKE_COUNT, _RAYS_PER_SPOKE) ** 2).mean(axis=1)
    return jnp.sqrt(mean_squares * spoke_angle / np.sin(spoke_angle))
