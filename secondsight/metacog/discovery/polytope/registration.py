"""Fits affine maps of an object's half-planes to a region of another belief, by Gauss-Newton.

A nearly regular polygon fits under several maps, and an occluded one under a continuum. The fit
therefore runs from many starts, and returns the curvature of the residual at each result.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.signal import fftconvolve
from jaxtyping import Array, Bool, Float

from secondsight.core.geometry import lattice
from secondsight.core.precision import use_float32_matmul
from secondsight.core.pytrees import tree_take
from secondsight.core.raster import gaussian_blur, sample_stratified
from secondsight.forward_models.polytope.units import Units, compute_region_distances
from secondsight.metacog.discovery.polytope.changes import (
    COORDINATE_COUNT,
    ISOTROPIC_COORDINATE,
    LINEAR_COORDINATES,
    TRANSLATION_COORDINATES,
    compute_linear_map,
)
from secondsight.metacog.discovery.polytope.comparison import (
    CELL_AREA,
    EDGE_BANDWIDTH,
    RESOLUTION,
    CellValues,
)

_ANGLES = np.linspace(-np.pi, np.pi, 13, dtype=np.float32)
# The last two starts are the identity, and the shift with the highest correlation.
_START_ANGLES = np.concatenate([_ANGLES, _ANGLES, [0, 0]], dtype=np.float32)
START_FLIPS = np.arange(len(_START_ANGLES)) // len(_ANGLES) == 1

_PADDING = 12  # cells on each side of the field, in which the source may continue
_TABLE_RESOLUTION = RESOLUTION + 2 * _PADDING
_TABLE_EXTENT = _TABLE_RESOLUTION / RESOLUTION
_SAMPLE_COUNT = 384
_SAMPLING_BANDWIDTH = 0.1
# The width of the source's soft edge in each iteration. The last matches `EDGE_BANDWIDTH`.
_EDGE_WIDTHS = np.array([0.05, 0.04, 0.03, 0.025, 0.02, 0.02, 0.02, 0.02], np.float32)
_DAMPING = np.array([4, 4, 2, 8, 8, 8], np.float32) * 2e-3  # towards the start, as an area
_MAX_COORDINATES = np.array([3, 3, 4, 1.2, 1.2, 1.2], np.float32)
# Within this distance of the source, a point that was not visible may be part of it.
_HIDDEN_DISTANCE = 0.4
_HIDDEN_WEIGHT = 0.03


class Source(NamedTuple):
    """An object of the earlier belief. Its maps are on the lattice of side `RESOLUTION`.

    Attributes:
        units: That belief.
        is_selected: The rows of the object.
        pivot: Its centroid.
        visible: Where it is seen.
        is_known: How certain it is that nothing could have hidden it there.
    """

    units: Units
    is_selected: Bool[Array, "units"]
    pivot: Float[Array, "2"]
    visible: CellValues
    is_known: CellValues


class Target(NamedTuple):
    """The evidence in the later belief that each cell is `inside` or `outside` the copy."""

    inside: CellValues
    outside: CellValues

    def compute_labels(self) -> tuple[CellValues, CellValues]:
        """Return the blurred coverage of each cell, and the area by which its error counts."""
        inside = gaussian_blur(self.inside, EDGE_BANDWIDTH)
        evidence = inside + gaussian_blur(self.outside, EDGE_BANDWIDTH)
        return inside / (evidence + 1e-3), CELL_AREA * evidence**2


class Registration(NamedTuple):
    """The result from each start.

    Attributes:
        coordinates: The fitted map.
        residual: The squared error of the copy's coverage, integrated over the field.
        curvature: Half of the Gauss-Newton Hessian of `residual`.
        matched_area: The area in which the copy agrees with `Target.inside`.
    """

    coordinates: Float[Array, "*batch 6"]
    residual: Float[Array, "*batch"]
    curvature: Float[Array, "*batch 6 6"]
    matched_area: Float[Array, "*batch"]


@use_float32_matmul
def register_source(source: Source, target: Target) -> Registration:
    """Fit a map of `source` onto `target` from each start, whose flips are `START_FLIPS`."""
    table = _build_table(source)
    labels, weights = target.compute_labels()
    nearby = gaussian_blur(target.inside, _SAMPLING_BANDWIDTH)
    nearby /= nearby.max() + 1e-6
    densities = jnp.sqrt(nearby) * (1.15 - nearby) + 0.01
    cells = sample_stratified(densities, _SAMPLE_COUNT)
    weights = (weights * densities.sum() / densities / _SAMPLE_COUNT)[cells]
    labels = labels[cells]
    points = jnp.vstack([lattice(RESOLUTION)[cells].T, jnp.ones(_SAMPLE_COUNT)])

    def fit_from_start(start: Float[Array, "6"], flips: Bool[Array, ""]) -> Registration:
        def compute_inverse_map(coordinates: Array) -> Float[Array, "2 3"]:
            signs = jnp.array([[1 - 2 * flips], [1]])
            inverse = signs * compute_linear_map(-coordinates, False)
            shift = source.pivot - inverse @ (source.pivot + coordinates[TRANSLATION_COORDINATES])
            return jnp.column_stack([inverse, shift])

        def run_iteration(coordinates: Array, edge_width: Array) -> tuple[Array, Registration]:
            # Without the barrier, XLA would recompute the matrix exponential for every point.
            inverse_map, map_jacobian, edge_width = jax.lax.optimization_barrier(
                (
                    compute_inverse_map(coordinates),
                    jax.jacfwd(compute_inverse_map)(coordinates).reshape(6, -1),
                    edge_width * jnp.exp(-coordinates[ISOTROPIC_COORDINATE]),
                )
            )
            distances, normals, certainties = _look_up(table, inverse_map @ points)
            coverage = jax.nn.sigmoid(-distances / edge_width)
            slopes = -coverage * (1 - coverage) / edge_width
            jacobian = map_jacobian.T @ (normals[:, None] * points[None]).reshape(6, -1)
            point_weights = weights * certainties
            errors = coverage - labels
            curvature = (jacobian * (point_weights * slopes**2)[None]) @ jacobian.T
            anchor = start.at[ISOTROPIC_COORDINATE:].set(0)
            gradient = jacobian @ (point_weights * slopes * errors)
            gradient += _DAMPING * (coordinates - anchor)
            step = jnp.linalg.solve(curvature + np.diag(_DAMPING), gradient)
            result = Registration(
                coordinates, point_weights @ errors**2, curvature, weights @ (coverage * labels)
            )
            return jnp.clip(coordinates - step, -_MAX_COORDINATES, _MAX_COORDINATES), result

        _, results = jax.lax.scan(run_iteration, start, jnp.asarray(_EDGE_WIDTHS))
        return tree_take(results, -1)

    return jax.vmap(fit_from_start)(_build_starts(source, target), jnp.asarray(START_FLIPS))


def _build_starts(source: Source, target: Target) -> Float[Array, "starts 6"]:
    """Return maps at `_START_ANGLES` that match the centroids and areas of the visible parts."""
    points = lattice(RESOLUTION)
    inside = target.inside * gaussian_blur(target.inside, _SAMPLING_BANDWIDTH).clip(max=0.3) / 0.3
    source_center = source.visible @ points / (source.visible.sum() + 1e-6)
    target_center = inside @ points / (inside.sum() + 1e-6)
    log_ratio = jnp.log((inside.sum() + 1) / (source.visible.sum() + 1)) / 2

    def build_start(angle: Array, flips: Array) -> Array:
        linear = jnp.array([angle, jnp.clip(log_ratio, -1, 1), 0, 0])
        start = jnp.zeros(COORDINATE_COUNT).at[LINEAR_COORDINATES].set(linear)
        arm = compute_linear_map(start, flips) @ (source_center - source.pivot)
        return start.at[TRANSLATION_COORDINATES].set(target_center - source.pivot - arm)

    shape = (RESOLUTION, RESOLUTION)
    scores = fftconvolve(
        (target.inside - target.outside).reshape(shape), source.visible[::-1].reshape(shape)
    )
    shift_count = 2 * RESOLUTION - 1
    best_shift = lattice(shift_count)[scores.argmax()] * shift_count / RESOLUTION
    starts = jax.vmap(build_start)(jnp.asarray(_START_ANGLES), jnp.asarray(START_FLIPS))
    return starts.at[-2:].set(0).at[-1, TRANSLATION_COORDINATES].set(best_shift)


def _build_table(source: Source) -> Float[Array, "nodes 4"]:
    """Tabulate the source's signed distance, its gradient, and the weight of an error there."""
    nodes = _TABLE_EXTENT * lattice(_TABLE_RESOLUTION)
    rows = jnp.argsort(~source.is_selected)

    def add_unit(index: Array, distances: Array) -> Array:
        unit = tree_take(source.units, rows[index])
        return jnp.minimum(distances, compute_region_distances(unit.compute_plane_distances(nodes)))

    distances = jax.lax.fori_loop(0, source.is_selected.sum(), add_unit, jnp.ones(len(nodes)))
    distances = distances.reshape(_TABLE_RESOLUTION, _TABLE_RESOLUTION)
    y_slopes, x_slopes = jnp.gradient(distances, 2 / RESOLUTION)
    is_known = jnp.pad(source.is_known.reshape(RESOLUTION, RESOLUTION), _PADDING)
    certainties = gaussian_blur(is_known.ravel(), EDGE_BANDWIDTH / _TABLE_EXTENT) ** 3
    floors = jnp.clip((distances.ravel() / _HIDDEN_DISTANCE).clip(0) ** 4, _HIDDEN_WEIGHT, 1)
    columns = [distances, x_slopes, y_slopes, jnp.maximum(certainties, floors)]
    return jnp.stack([column.ravel() for column in columns], axis=1)


def _look_up(
    table: Float[Array, "nodes 4"], points: Float[Array, "2 n"]
) -> tuple[Float[Array, "n"], Float[Array, "2 n"], Float[Array, "n"]]:
    """Return the columns of `table` at `points`, extrapolating distances from the nearest node."""
    positions = (points + _TABLE_EXTENT) * RESOLUTION / 2 - 0.5
    nearest = jnp.clip(jnp.round(positions), 0, _TABLE_RESOLUTION - 1)
    column, row = nearest.astype(int)
    distances, x_slopes, y_slopes, certainties = table[row * _TABLE_RESOLUTION + column].T
    normals = jnp.stack([x_slopes, y_slopes])
    offsets = jnp.clip(positions - nearest, -1, 1) * 2 / RESOLUTION
    return distances + (normals * offsets).sum(axis=0), normals, certainties
