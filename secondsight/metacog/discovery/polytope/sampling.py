"""Builds the `ChangePrior`: evenly spread samples of a smooth density of each code's arguments."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from scipy.special import ndtr, softmax
from scipy.stats import qmc

from secondsight.core.pytrees import tree_concatenate, tree_take
from secondsight.forward_models.polytope.edges import compute_centroids, compute_edges
from secondsight.forward_models.polytope.units import PLANE_COUNT, REGULAR_ANGLES, Units
from secondsight.metacog.discovery.change_prior import (
    NEW_SHAPE_COUNT,
    OBJECT_CHANGE_COUNT,
    ChangePrior,
    NewShapes,
    ObjectChanges,
)
from secondsight.metacog.discovery.polytope.changes import (
    STRUCTURES,
    TRANSLATION_COORDINATES,
    compute_linear_map,
)
from secondsight.metacog.discovery.polytope.mixture import Component

_BANDWIDTH_FACTOR = 0.6  # of Scott's rule, which oversmooths a density that has edges
_MAX_KERNEL_COUNT = 1024
_QUANTILE_NODES = np.linspace(-5, 5, 401)  # in standard deviations
# A code's share of the rows grows by this factor with each argument, up to two.
_ROWS_PER_ARGUMENT = 24
_PLACEHOLDER_RADIUS = 0.3


class CodeMembers(NamedTuple):
    """What the log says about one scene-change code.

    Attributes:
        code: Its index.
        frequency: Its share of the scene changes.
        component: Its structure and subspace, without padding.
        coordinates: Those of its members.
        new_rows: For a code without a source, the rows of units that its members wrote.
    """

    code: int
    frequency: float
    component: Component
    coordinates: Float[np.ndarray, "members 6"]
    new_rows: Float[np.ndarray, "shapes row"]


def init_change_prior() -> ChangePrior:
    """Create a placeholder, in which half of the changes clear an object and half write a unit."""
    is_set = jnp.zeros(OBJECT_CHANGE_COUNT, bool)
    return ChangePrior(
        ObjectChanges(
            code=jnp.zeros(OBJECT_CHANGE_COUNT, int),
            weight=jnp.zeros(OBJECT_CHANGE_COUNT).at[0].set(0.5),
            keeps_source=is_set,
            writes_copy=is_set,
            sets_color=is_set,
            linear=jnp.tile(jnp.eye(2), (OBJECT_CHANGE_COUNT, 1, 1)),
            translation=jnp.zeros((OBJECT_CHANGE_COUNT, 2)),
        ),
        NewShapes(
            code=jnp.zeros(NEW_SHAPE_COUNT, int),
            weight=jnp.zeros(NEW_SHAPE_COUNT).at[0].set(0.5),
            angles=jnp.tile(REGULAR_ANGLES, (NEW_SHAPE_COUNT, 1)),
            offsets=jnp.full((NEW_SHAPE_COUNT, PLANE_COUNT), _PLACEHOLDER_RADIUS),
        ),
    )


def build_change_prior(codes: list[CodeMembers]) -> ChangePrior:
    """Sample the changes of `codes`, whose frequencies must sum to 1."""
    with_source = [code for code in codes if STRUCTURES[code.component.structure].has_source]
    without_source = [code for code in codes if not STRUCTURES[code.component.structure].has_source]
    ranks = np.array([code.component.rank for code in with_source])
    shares = (ranks > 0) * float(_ROWS_PER_ARGUMENT) ** np.minimum(ranks, 2)
    spare_count = OBJECT_CHANGE_COUNT - len(with_source)
    row_counts = 1 + (spare_count * shares / max(shares.sum(), 1)).astype(int)
    placeholder = init_change_prior()
    object_changes = [
        _sample_object_changes(code, row_count)
        for code, row_count in zip(with_source, row_counts.tolist(), strict=True)
    ]
    new_shapes = [
        _select_new_shapes(code, NEW_SHAPE_COUNT // len(without_source)) for code in without_source
    ]
    return ChangePrior(
        _pad_samples(object_changes, placeholder.object_changes),
        _pad_samples(new_shapes, placeholder.new_shapes),
    )


def sample_kernel_density(
    points: Float[np.ndarray, "n d"], count: int
) -> Float[np.ndarray, "count d"]:
    """Map a Halton sequence to a Gaussian kernel density, by inverting each conditional CDF.

    Args:
        points: The centers of the kernels, whose columns have a standard deviation of about 1.
        count: The number of samples.
    """
    point_count, dimension_count = points.shape
    bandwidth = _BANDWIDTH_FACTOR * point_count ** (-1 / (dimension_count + 4))
    quantiles = qmc.Halton(dimension_count, rng=0).random(count)
    samples = np.empty_like(quantiles)
    log_weights = np.zeros((count, point_count))
    for axis, centers in enumerate(points.T):
        kernel_cdfs = ndtr((_QUANTILE_NODES - centers[:, None]) / bandwidth)
        cdfs = softmax(log_weights, axis=1) @ kernel_cdfs
        samples[:, axis] = [
            np.interp(quantile, cdf, _QUANTILE_NODES)
            for quantile, cdf in zip(quantiles[:, axis], cdfs, strict=True)
        ]
        log_weights -= ((samples[:, axis, None] - centers) / bandwidth) ** 2 / 2
    return samples


def _sample_object_changes(members: CodeMembers, count: int) -> ObjectChanges:
    structure_index, mean, loadings = members.component
    structure = STRUCTURES[structure_index]
    coordinates = np.tile(mean, (count, 1))
    if members.component.rank:
        latents = (members.coordinates[:_MAX_KERNEL_COUNT] - mean) @ np.linalg.pinv(loadings).T
        coordinates += sample_kernel_density(latents, count) @ loadings.T
    coordinates = coordinates.astype(np.float32)
    # One size for every code, so that this compiles once.
    padded = np.resize(coordinates, (OBJECT_CHANGE_COUNT, len(mean)))
    return ObjectChanges(
        code=jnp.full(count, members.code, np.int32),
        weight=jnp.full(count, members.frequency / count, np.float32),
        keeps_source=jnp.full(count, structure.keeps_source),
        writes_copy=jnp.full(count, structure.writes_copy),
        sets_color=jnp.full(count, structure.sets_color),
        linear=_compute_linear_maps(padded, structure.flips_orientation)[:count],
        translation=jnp.asarray(coordinates[:, TRANSLATION_COORDINATES]),
    )


def _select_new_shapes(members: CodeMembers, max_count: int) -> NewShapes:
    count = min(len(members.new_rows), max_count)
    angles, offsets = _center_planes(members.new_rows[:count])
    return NewShapes(
        code=jnp.full(count, members.code, np.int32),
        weight=jnp.full(count, members.frequency / count, np.float32),
        angles=angles,
        offsets=offsets,
    )


def _pad_samples[Samples: (ObjectChanges, NewShapes)](
    parts: list[Samples], placeholder: Samples
) -> Samples:
    padding = jax.device_get(placeholder._replace(weight=0 * placeholder.weight))
    joined = tree_concatenate([*parts, padding], xp=np)
    return jax.device_put(tree_take(joined, slice(len(padding.weight))))


_compute_linear_maps = jax.jit(jax.vmap(compute_linear_map, in_axes=(0, None)))


@jax.jit
def _center_planes(rows: Float[jax.Array, "shapes row"]) -> tuple[jax.Array, jax.Array]:
    """Return the angles of each unit's half-planes, and their offsets from its centroid."""
    units = Units.from_weights(rows)
    centroids = compute_centroids(units, compute_edges(units))
    distances = jax.vmap(Units.compute_plane_distances)(units, centroids[:, None])
    return units.angles, -distances[..., 0]
