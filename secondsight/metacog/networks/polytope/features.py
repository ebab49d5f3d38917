"""Fixed measurements of units, their edges and their pairs, which are the inputs of M.

None depends on the order of the rows or on the index of a color. Apart from distances to the
field's boundary, none depends on position or orientation either.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from secondsight.core.precision import use_float32_matmul
from secondsight.forward_models.polytope.edges import (
    Edges,
    compute_areas,
    compute_edges,
    compute_normals,
)
from secondsight.forward_models.polytope.units import Units

PLANE_FEATURE_COUNT = 19
PAIR_FEATURE_COUNT = 12

_MAX_DISTANCE = 0.5  # larger distances are all the same to M
_CONTACT_WIDTH = 0.03
_TYPICAL_LOG_SLOPE = 4.0
_CONTACT_DISTANCE = 0.02
_SQUARING_COUNT = 3  # an object may be a chain of 2**3 contacts


class Geometry(NamedTuple):
    """What the weights of a belief imply about shapes and contacts.

    Attributes:
        units: The belief.
        edges: The edges of its units.
        normals: The outward normal of each half-plane.
        centroids: The mean point of each unit's boundary.
        areas: The area of each unit.
        midpoint_distances: [i, j, k] is the signed distance from unit i to edge k of unit j.
        gaps: The signed distance between two units, negative if they overlap. It is symmetric.
        color_similarity: The probability that two units are objects of one color.
        has_equal_depth: Whether two units have one depth, as those that were added together do.
    """

    units: Units
    edges: Edges
    normals: Float[Array, "units planes 2"]
    centroids: Float[Array, "units 2"]
    areas: Float[Array, "units"]
    midpoint_distances: Float[Array, "units units planes"]
    gaps: Float[Array, "units units"]
    color_similarity: Float[Array, "units units"]
    has_equal_depth: Bool[Array, "units units"]

    @property
    def midpoint_coverage(self) -> Float[Array, "units units planes"]:
        """[i, j, k] is near 1 if object i covers edge k of another unit j, and otherwise near 0."""
        is_other = ~jnp.eye(len(self.areas), dtype=bool)
        opacity = (self.units.existence * self.units.is_object)[:, None] * is_other
        return opacity[..., None] * jnp.clip(0.5 - self.midpoint_distances / _CONTACT_WIDTH, 0, 1)

    @property
    def overlaps(self) -> Float[Array, "units units"]:
        """[i, j] is the fraction of the boundary of unit j that lies inside object i."""
        lengths = self.edges.lengths
        shares = lengths / (lengths.sum(axis=1, keepdims=True) + 1e-6)
        return (self.midpoint_coverage * shares[None]).sum(axis=2)

    @property
    def is_in_front(self) -> Bool[Array, "units units"]:
        """[i, j] is whether unit i occludes unit j."""
        return self.units.depth[:, None] > self.units.depth[None]


@use_float32_matmul
def compute_geometry(units: Units) -> Geometry:
    """Measure a belief. No gradient passes through the result."""
    units = jax.lax.stop_gradient(units)
    unit_count, plane_count = units.angles.shape
    edges = compute_edges(units)
    perimeters = edges.lengths.sum(axis=1, keepdims=True)
    mean_points = (edges.lengths[..., None] * edges.midpoints).sum(axis=1) / (perimeters + 1e-9)
    centroids = jnp.where(perimeters > 0, mean_points, units.center)

    has_length = edges.lengths > 0
    vertices = jnp.where(has_length[..., None], edges.starts, centroids[:, None])
    normals = compute_normals(units.angles)
    intercepts = units.offsets + (normals * units.center[:, None]).sum(axis=2)
    # XLA stores the result of a matrix product, whereas it would repeat elementwise code per use.
    planes = (
        jnp.concatenate([normals, -intercepts[..., None]], axis=2).swapaxes(0, 1).reshape(-1, 3)
    )
    points = jnp.pad(
        jnp.stack([edges.midpoints, vertices]).reshape(-1, 2), ((0, 0), (0, 1)), constant_values=1
    )
    distances = (planes @ points.T).reshape(plane_count, -1).max(axis=0)
    midpoint_distances, vertex_distances = jnp.unstack(
        distances.reshape(unit_count, 2, unit_count, plane_count), axis=1
    )
    edge_distances = jnp.where(has_length[None], midpoint_distances, jnp.inf)
    gaps = jnp.minimum(edge_distances, vertex_distances).min(axis=2)
    object_colors = units.color * units.is_object[:, None]
    return Geometry(
        units=units,
        edges=edges,
        normals=normals,
        centroids=centroids,
        areas=compute_areas(units, edges),
        midpoint_distances=midpoint_distances,
        gaps=jnp.minimum(gaps, gaps.T),
        color_similarity=object_colors @ object_colors.T,
        has_equal_depth=units.depth[:, None] == units.depth[None],
    )


def link_touching_units(geometry: Geometry) -> Bool[Array, "units units"]:
    """Return whether a chain of touching objects of one color connects each two units."""
    is_touching = (geometry.gaps < _CONTACT_DISTANCE) | geometry.has_equal_depth
    links = 1.0 * (is_touching & (geometry.color_similarity > 0.5))
    for _ in range(_SQUARING_COUNT):
        links = jnp.minimum(links @ links, 1)
    return links > 0


def compute_plane_features(geometry: Geometry) -> Float[Array, "units planes features"]:
    """Describe each half-plane's edge, what covers that edge, and the unit that it belongs to."""
    units = geometry.units
    edges = geometry.edges
    normals = geometry.normals
    radial = edges.midpoints - geometry.centroids[:, None]
    radii = (radial * normals).sum(axis=2)
    laterals = radial[..., 1] * normals[..., 0] - radial[..., 0] * normals[..., 1]
    own_distances = jnp.diagonal(geometry.midpoint_distances).T
    boundary_distances = abs(edges.midpoints).max(axis=2) - 1

    coverage = geometry.midpoint_coverage
    is_same_color = geometry.color_similarity[..., None]
    is_in_front = geometry.is_in_front[..., None]
    occlusion = coverage * is_in_front * (1 - is_same_color)
    plane_features = [
        jnp.minimum(edges.lengths, 1),
        _scale_log(edges.lengths),
        _scale_log(own_distances),
        2 * jnp.clip(radii, 0, 1),
        _scale_log(radii),
        jnp.tanh(3 * laterals),
        (units.log_slopes - _TYPICAL_LOG_SLOPE) / 2,
        (units.log_slopes - units.log_slopes.max(axis=1, keepdims=True)) / 2,
        units.log_slopes - units.log_slopes.min(axis=1, keepdims=True) < 0.1,
        _scale_distance(boundary_distances),
        boundary_distances > 0,
        occlusion.max(axis=0),
        _scale_distance((-geometry.midpoint_distances * occlusion).max(axis=0)),
        (coverage * is_same_color).max(axis=0),
        (coverage * ~is_in_front).max(axis=0),
    ]
    unit_features = [
        _scale_log(jnp.sqrt(geometry.areas)),
        jnp.minimum(4 * geometry.areas, 3),
        units.existence,
        units.is_object,
    ]
    features = plane_features + [feature[:, None] for feature in unit_features]
    return jnp.stack(jnp.broadcast_arrays(*features), axis=-1)


def compute_pair_features(geometry: Geometry) -> Float[Array, "units units features"]:
    """Describe how each two units touch, and their relative size."""
    overlaps = geometry.overlaps
    log_sizes = _scale_log(jnp.sqrt(geometry.areas))
    displacements = geometry.centroids[:, None] - geometry.centroids[None]
    sharpness = (geometry.units.log_slopes.max(axis=1) - _TYPICAL_LOG_SLOPE) / 2
    features = [
        _scale_distance(geometry.gaps),
        jnp.tanh(geometry.gaps / _CONTACT_WIDTH),
        2 * overlaps,
        2 * overlaps.T,
        2 * jnp.minimum(overlaps, overlaps.T),
        abs(log_sizes[:, None] - log_sizes[None]),
        jnp.minimum(log_sizes[:, None], log_sizes[None]),
        2 * jnp.minimum(jnp.sqrt((displacements**2).sum(axis=2)), 1),
        abs(sharpness[:, None] - sharpness[None]),
        jnp.maximum(sharpness[:, None], sharpness[None]),
        geometry.has_equal_depth,
        geometry.color_similarity,
    ]
    return jnp.stack(features, axis=-1)


def _scale_distance(distances: Float[Array, "*batch"]) -> Float[Array, "*batch"]:
    return 4 * jnp.clip(distances, -_MAX_DISTANCE, _MAX_DISTANCE)


def _scale_log(lengths: Float[Array, "*batch"]) -> Float[Array, "*batch"]:
    return jnp.log(jnp.clip(lengths, 0, 2) + 0.02) / 2 + 1
