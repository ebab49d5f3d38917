"""Estimates the density of fixations and the sensor's noise, in time linear in their number."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from secondsight.core.fixations import Fixations

_FIXATIONS_PER_DENSITY_CELL = 6  # a neighborhood has nine cells
_MIN_EXTENT = 0.5  # of the box that is divided into cells
_MIN_OUTLIER_NEIGHBOR_COUNT = 5
_MAX_OUTLIER_AGREEMENT = 0.26
# A clean scene has a few isolated sensations: small objects, and the tips of corners.
_CLEAN_ISOLATED_COUNT = 6
_NEIGHBOR_OFFSETS = np.stack(np.meshgrid([-1, 0, 1], [-1, 0, 1])).reshape(2, 9, 1)


class Evidence(NamedTuple):
    """Fixations, with statistics of each one's neighborhood.

    Attributes:
        points: The fixated points.
        colors: The sensations.
        valid: False for padding.
        is_trusted: Whether a row is valid, and not a probable error of the sensor.
        agreement_counts: The number of neighbors with the same sensation, including the row itself.
        spacings: The side of the square that holds one fixation, at the local density.
        noise_count: The estimated number of wrong sensations.
    """

    points: Float[Array, "n 2"]
    colors: Int[Array, "n"]
    valid: Bool[Array, "n"]
    is_trusted: Bool[Array, "n"]
    agreement_counts: Float[Array, "n"]
    spacings: Float[Array, "n"]
    noise_count: Float[Array, ""]

    @property
    def noise_rate(self) -> Float[Array, ""]:
        """The estimated fraction of wrong sensations."""
        return self.noise_count / jnp.maximum(self.valid.sum(), 1)


def summarize_evidence(fixations: Fixations, color_count: int) -> Evidence:
    """Count each fixation's neighbors, on a fine grid for noise and a coarse one for density."""
    valid = fixations.valid
    points = jnp.where(valid[:, None], fixations.points, 0)
    low = jnp.where(valid[:, None], points, 1).min(axis=0, keepdims=True)
    extent = jnp.maximum(jnp.where(valid[:, None], points - low, 0).max(), _MIN_EXTENT)
    positions = jnp.clip((points - low) / extent, 0, 1 - 1e-6)
    count = jnp.maximum(valid.sum(), 1)

    side = jnp.ceil(jnp.sqrt(count))
    no_labels = jnp.zeros_like(fixations.sensations)
    agreement_counts = _count_neighbors(positions * side, valid, fixations.sensations, color_count)
    neighbor_counts = _count_neighbors(positions * side, valid, no_labels, 1)
    has_neighbors = valid & (neighbor_counts > _MIN_OUTLIER_NEIGHBOR_COUNT)
    isolated_count = (has_neighbors & (agreement_counts == 1)).sum()
    noise_count = jnp.maximum(isolated_count - _CLEAN_ISOLATED_COUNT, 0.0)
    is_outlier = (noise_count > 0) & (agreement_counts < _MAX_OUTLIER_AGREEMENT * neighbor_counts)

    coarse_side = jnp.ceil(jnp.sqrt(count / _FIXATIONS_PER_DENSITY_CELL))
    coarse_positions = positions * coarse_side
    cells = jnp.floor(coarse_positions)
    cell_counts = (jnp.minimum(cells + 2, coarse_side) - jnp.maximum(cells - 1, 0)).prod(axis=1)
    densities = _count_neighbors(coarse_positions, valid, no_labels, 1) / cell_counts
    return Evidence(
        points=points,
        colors=fixations.sensations,
        valid=valid,
        is_trusted=valid & ~is_outlier,
        agreement_counts=agreement_counts,
        spacings=extent / coarse_side / jnp.sqrt(jnp.maximum(densities, 0.1)),
        noise_count=noise_count,
    )


def _count_neighbors(
    positions: Float[Array, "n 2"],
    valid: Bool[Array, "n"],
    labels: Int[Array, "n"],
    label_count: int,
) -> Float[Array, "n"]:
    """Count the rows with the same label in the 3 x 3 unit cells around each position."""
    side = math.ceil(math.sqrt(len(positions))) + 2
    x, y = positions.T.astype(int) + 1
    cells = (labels * side + y) * side + x
    table = jnp.zeros(label_count * side * side).at[cells].add(valid * 1.0)
    x_offsets, y_offsets = _NEIGHBOR_OFFSETS
    return table[cells[None] + y_offsets * side + x_offsets].sum(axis=0)
