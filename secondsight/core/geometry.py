"""Points and polygons in the field [-1, 1]^2, with x to the right and y up.

A polygon may be padded to a fixed length by repeating a vertex: edges of zero length change no
result.
"""

from types import ModuleType
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from secondsight.core.backend import AnyArray, get_namespace
from secondsight.core.schema import stored_as

FIELD_AREA = 4.0
_EPSILON = 1e-12  # keeps zero-length edges, and gradients at distance 0, finite


def build_mesh_points(coordinates: Float[AnyArray, "size"]) -> Float[AnyArray, "points 2"]:
    """Return every (x, y) pair of `coordinates`, with x varying fastest."""
    xp = get_namespace(coordinates)
    return xp.stack(xp.meshgrid(coordinates, coordinates), axis=-1).reshape(-1, 2)


def lattice(size: int, xp: ModuleType = jnp) -> Float[AnyArray, "cells 2"]:
    """Return the centers of the cells of a square lattice that covers the field.

    Args:
        size: The number of cells along each side.
        xp: The array library of the result: `jax.numpy` or `numpy`.

    Returns:
        `size * size` points, row by row from the bottom left.
    """
    coordinates = (np.arange(size, dtype=np.float32) + 0.5) * 2 / size - 1
    return xp.asarray(build_mesh_points(coordinates))


def sample_uniform_points(key: PRNGKeyArray, count: int) -> Float[Array, "count 2"]:
    """Sample `count` points uniformly from the field."""
    return jax.random.uniform(key, (count, 2), np.float32, minval=-1.0, maxval=1.0)


def compute_squared_distances(
    points: Float[Array, "n 2"], other_points: Float[Array, "m 2"]
) -> Float[Array, "n m"]:
    """Return the squared Euclidean distance from each of `points` to each of `other_points`."""
    dx = points[:, None, 0] - other_points[None, :, 0]
    dy = points[:, None, 1] - other_points[None, :, 1]
    return dx**2 + dy**2


def interpolate_bilinear(
    planes: Float[Array, "channels size size"], points: Float[Array, "n 2"]
) -> Float[Array, "channels n"]:
    """Interpolate grids of values at arbitrary points.

    Args:
        planes: Values indexed by [channel, y, x]. The outermost nodes lie on the field's boundary,
            unlike the points of a `lattice`.
        points: Where to interpolate. Points outside the field are clipped to it.

    Returns:
        The value of each channel at each point.
    """
    channel_count, size, _ = planes.shape
    grid_coordinates = (jnp.clip(points, -1, 1) + 1) * (size - 1) / 2
    lower_left = jnp.minimum(grid_coordinates.astype(int), size - 2)
    x_fraction, y_fraction = jnp.split(grid_coordinates - lower_left, 2, axis=1)
    node_values = planes.reshape(channel_count, -1).T
    lower_left_nodes = lower_left[:, 1] * size + lower_left[:, 0]

    def interpolate_along_x(left_nodes: Int[Array, "n"]) -> Float[Array, "n channels"]:
        return node_values[left_nodes] * (1 - x_fraction) + node_values[left_nodes + 1] * x_fraction

    lower_term = interpolate_along_x(lower_left_nodes) * (1 - y_fraction)
    upper_term = interpolate_along_x(lower_left_nodes + size) * y_fraction
    return (lower_term + upper_term).T


@stored_as(start_x="x", start_y="y", end_y="end_y", delta_x="run", delta_y="rise")
class PolygonEdges(NamedTuple):
    """The edges of polygons, precomputed for point-in-polygon tests in NumPy or JAX.

    The first axis indexes the edges, and any second axis the polygons.

    Attributes:
        start_x: The x coordinate of each edge's first vertex.
        start_y: The y coordinate of that vertex.
        end_y: The y coordinate of its second vertex.
        delta_x: The edge's signed extent along x.
        delta_y: Its signed extent along y.
    """

    start_x: Float[AnyArray, "v *batch"]
    start_y: Float[AnyArray, "v *batch"]
    end_y: Float[AnyArray, "v *batch"]
    delta_x: Float[AnyArray, "v *batch"]
    delta_y: Float[AnyArray, "v *batch"]

    @classmethod
    def from_vertices(cls, vertices: Float[AnyArray, "... v 2"]) -> "PolygonEdges":
        """Compute the edges of one polygon [v, 2] or of several [polygons, v, 2]."""
        xp = get_namespace(vertices)
        starts = vertices.T.copy()
        start_x, start_y = starts
        end_x, end_y = xp.concatenate([starts[:, 1:], starts[:, :1]], axis=1)
        return cls(start_x, start_y, end_y, end_x - start_x, end_y - start_y)

    def contains_point(
        self, x: Float[AnyArray, "..."], y: Float[AnyArray, "..."]
    ) -> Bool[AnyArray, "..."]:
        """Return whether each polygon contains the point (x, y).

        It does if a ray from the point to the right crosses an odd number of its edges.
        """
        ends_above = self.end_y > y
        is_left_of_edge = self.delta_x * (y - self.start_y) > self.delta_y * (x - self.start_x)
        is_crossed = ((self.start_y > y) ^ ends_above) & (is_left_of_edge == ends_above)
        return get_namespace(is_crossed).logical_xor.reduce(is_crossed, axis=0)

    def contains_points(self, points: Float[AnyArray, "n 2"]) -> Bool[AnyArray, "... n"]:
        """Return whether each polygon contains each of `points`."""
        unit_axes = (1,) * self.start_x.ndim
        x, y = points.T.copy().reshape(2, *unit_axes, -1)
        edges_with_point_axis = PolygonEdges(*(values[..., None] for values in self))
        return edges_with_point_axis.contains_point(x, y)


def is_inside_polygon(
    vertices: Float[Array, "v 2"], points: Float[Array, "n 2"]
) -> Bool[Array, "n"]:
    """Return whether each of `points` is inside the polygon, by the even-odd rule."""
    return PolygonEdges.from_vertices(vertices).contains_points(points)


def compute_signed_distance(
    vertices: Float[Array, "v 2"], points: Float[Array, "n 2"]
) -> Float[Array, "n"]:
    """Return the distance from each point to the polygon's outline: positive inside it."""
    edge_x, edge_y = (jnp.roll(vertices, -1, axis=0) - vertices).T[:, :, None]
    offset_x, offset_y = points.T[:, None, :] - vertices.T[:, :, None]
    projection = (offset_x * edge_x + offset_y * edge_y) / (edge_x**2 + edge_y**2 + _EPSILON)
    fraction = jnp.clip(projection, 0.0, 1.0)  # of each edge, to its nearest point
    squared_distances = (offset_x - fraction * edge_x) ** 2 + (offset_y - fraction * edge_y) ** 2
    distance = jnp.sqrt(squared_distances.min(axis=0) + _EPSILON)
    return jnp.where(is_inside_polygon(vertices, points), distance, -distance)
