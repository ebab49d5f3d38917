"""Image operations on values at the cells of a square `lattice`, flattened to one axis.

The functions of JAX arrays can be compiled. Those of NumPy arrays return lists of varying length.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Shaped
from scipy import ndimage

from secondsight.core.geometry import lattice
from secondsight.core.palette import BACKGROUND
from secondsight.core.precision import use_float32_matmul

REGION_RESOLUTION = 64
"""Cells per side of the lattice on which uncertain regions are found."""

UNCERTAIN_REGION_RADIUS = 0.25

MIN_OBJECT_FRACTION = 0.005
"""A component that covers less of the field is the residue of an edit, not an object."""


class UncertaintyPeak(NamedTuple):
    """A disc of radius `UNCERTAIN_REGION_RADIUS`.

    Attributes:
        center: The disc's center.
        mean_uncertainty: The mean over the cells inside it.
    """

    center: Float[np.ndarray, "2"]
    mean_uncertainty: float


def get_foreground_probabilities(
    probabilities: Float[Array, "*batch colors"],
) -> Float[Array, "*batch colors"]:
    """Set the background's entry on the last axis to 0, without renormalizing."""
    return probabilities.at[..., BACKGROUND].set(0)


@use_float32_matmul
def gaussian_blur(values: Float[Array, "cells"], bandwidth: float) -> Float[Array, "cells"]:
    """Compute a Gaussian-weighted local mean.

    Args:
        values: A value for each cell.
        bandwidth: The kernel's standard deviation, in field coordinates. It must not be traced.

    Returns:
        The blurred values. The kernel is renormalized at the boundary, so constants are preserved.
    """
    resolution = math.isqrt(len(values))
    coordinates = np.arange(resolution) * 2 / resolution
    kernel = np.exp(-0.5 * ((coordinates[:, None] - coordinates) / bandwidth) ** 2)
    blur_matrix = jnp.asarray(kernel / kernel.sum(axis=1, keepdims=True), jnp.float32)
    return (blur_matrix @ values.reshape(resolution, resolution) @ blur_matrix.T).ravel()


def compute_interior_score(
    probabilities: Float[Array, "cells"], bandwidth: float
) -> Float[Array, "cells"]:
    """Multiply `probabilities` by their `gaussian_blur`, which peaks deep inside an object."""
    return probabilities * gaussian_blur(probabilities, bandwidth)


def sample_stratified(weights: Float[Array, "cells"], count: int) -> Int[Array, "count"]:
    """Select cells in proportion to their weights, deterministically.

    Args:
        weights: A non-negative weight for each cell. They need not be normalized.
        count: The number of cells to select.

    Returns:
        The cell at the midpoint of each of `count` equal strata of the cumulative weight.
    """
    cumulative_weights = jnp.cumsum(weights)
    midpoints = cumulative_weights[-1] * (jnp.arange(count) + 0.5) / count
    return jnp.searchsorted(cumulative_weights, midpoints)


def label_components(colors: Int[Array, "cells"]) -> Int[Array, "cells"]:
    """Label the 4-connected components of equal color.

    Each cell starts with its own index as its label. It then repeatedly takes the label of the
    cell that the lowest label among its same-colored neighbors points to, until nothing changes.

    Returns:
        For each cell, the lowest cell index in its component.
    """
    is_same_color = _get_neighbors(colors, fill_value=-1) == colors[None]

    def propagate_labels(labels: Array) -> Array:
        neighbor_labels = _get_neighbors(labels, fill_value=0)
        lowest_labels = jnp.where(is_same_color, neighbor_labels, labels[None]).min(axis=0)
        return labels[jnp.minimum(labels, lowest_labels)]

    def has_changed(carry: tuple[Array, Array]) -> Array:
        previous_labels, labels = carry
        return (previous_labels != labels).any()

    def run_iteration(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        _, labels = carry
        return labels, propagate_labels(labels)

    initial_labels = jnp.arange(len(colors))
    initial_carry = (initial_labels, propagate_labels(initial_labels))
    _, labels = jax.lax.while_loop(has_changed, run_iteration, initial_carry)
    return labels


def dilate(mask: Bool[Array, "cells"]) -> Bool[Array, "cells"]:
    """Extend `mask` to the four neighbors of each of its cells."""
    return mask | _get_neighbors(mask, fill_value=False).any(axis=0)


def find_object_centers(mask: Bool[np.ndarray, "cells"]) -> list[int]:
    """Find the 8-connected components of `mask` that cover at least `MIN_OBJECT_FRACTION`.

    Returns:
        The index of each one's innermost cell, largest component first.
    """
    resolution = math.isqrt(len(mask))
    labels, label_count = ndimage.label(mask.reshape(resolution, resolution), np.ones((3, 3)))
    # The padding makes the field's boundary count as an edge.
    depths = ndimage.distance_transform_edt(np.pad(labels > 0, 1))[1:-1, 1:-1].ravel()
    components = [labels.ravel() == label for label in range(1, label_count + 1)]
    objects = [component for component in components if component.mean() >= MIN_OBJECT_FRACTION]
    objects.sort(key=np.sum, reverse=True)
    return [int((depths * component).argmax()) for component in objects]


def get_region_mask(center: Float[np.ndarray, "2"]) -> Bool[np.ndarray, "cells"]:
    """Return the cells, at `REGION_RESOLUTION`, within `UNCERTAIN_REGION_RADIUS` of `center`."""
    distances = np.linalg.norm(lattice(REGION_RESOLUTION, np) - center, axis=1)
    return distances <= UNCERTAIN_REGION_RADIUS


def find_uncertain_regions(
    uncertainty: Float[np.ndarray, "cells"], max_count: int
) -> list[UncertaintyPeak]:
    """Greedily select non-overlapping discs that contain the most expected errors.

    Args:
        uncertainty: The probability of an error in each cell, at `REGION_RESOLUTION`.
        max_count: The maximum number of discs.

    Returns:
        The discs in order of selection. There are fewer if no expected errors remain.
    """
    grid_shape = (REGION_RESOLUTION, REGION_RESOLUTION)
    central_cell_center = np.full(2, 1 / REGION_RESOLUTION)
    disc = get_region_mask(central_cell_center).reshape(grid_shape)
    (bounding_box,) = ndimage.find_objects(disc.astype(int))
    expected_errors = ndimage.convolve(
        uncertainty.reshape(grid_shape), disc[bounding_box], mode="constant"
    ).ravel()
    points = lattice(REGION_RESOLUTION, np)
    peaks: list[UncertaintyPeak] = []
    while len(peaks) < max_count and expected_errors.max() > 0:
        center = points[expected_errors.argmax()]
        peaks.append(UncertaintyPeak(center, float(uncertainty[get_region_mask(center)].mean())))
        would_overlap = np.linalg.norm(points - center, axis=1) < 2 * UNCERTAIN_REGION_RADIUS
        expected_errors[would_overlap] = 0
    return peaks


def _get_neighbors(values: Shaped[Array, "cells"], *, fill_value: int) -> Shaped[Array, "4 cells"]:
    """Return the values above, below, right and left of each cell, or `fill_value` outside."""
    resolution = math.isqrt(len(values))
    grid = jnp.pad(values.reshape(resolution, resolution), 1, constant_values=fill_value)
    shifted_grids = [grid[2:, 1:-1], grid[:-2, 1:-1], grid[1:-1, 2:], grid[1:-1, :-2]]
    return jnp.stack(shifted_grids).reshape(4, -1)
