"""Compares polytope beliefs by F's predictions on a lattice, ignoring the noise of refitting."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from secondsight.core.geometry import lattice
from secondsight.core.raster import gaussian_blur
from secondsight.forward_models.polytope.units import (
    Units,
    Weights,
    compute_probabilities,
    compute_region_distances,
)

RESOLUTION = 48
CELL_AREA = (2 / RESOLUTION) ** 2
EDGE_BANDWIDTH = 0.03  # of the blur that hides the disagreement of two fits along an edge

_EDGE_NOISE = 0.35  # a blurred difference below this is attributed to refitting
_MAX_SHARPENING = 1.5

CellValues = Float[Array, "cells"]
ColorMaps = Float[Array, "colors cells"]


def compute_color_maps(belief: Weights) -> ColorMaps:
    """Return F's probabilities on the lattice of side `RESOLUTION`."""
    return compute_probabilities(belief, lattice(RESOLUTION))


def compute_gains(before: ColorMaps, after: ColorMaps) -> ColorMaps:
    """Return the rise in each color's probability, without the thin strips along edges."""
    blurred = jax.vmap(lambda rise: gaussian_blur(rise, EDGE_BANDWIDTH))(after - before)
    return jnp.maximum(blurred - _EDGE_NOISE, 0) / (1 - _EDGE_NOISE)


def compute_differences(before: ColorMaps, after: ColorMaps) -> CellValues:
    """Return the area by which each cell differs, from the squares of `compute_gains`."""
    return CELL_AREA * (compute_gains(before, after) ** 2).sum(axis=0)


def compute_sharpening(before: ColorMaps, after: ColorMaps) -> Float[Array, ""]:
    """Return the rise in every log slope that would account for the fall in mean uncertainty."""
    old_uncertainty, new_uncertainty = 1 - jnp.stack([before, after]).max(axis=1).mean(axis=1)
    log_ratio = jnp.log((old_uncertainty + 1e-3) / (new_uncertainty + 1e-3))
    return jnp.clip(log_ratio, -_MAX_SHARPENING, _MAX_SHARPENING)


def compute_visible_cells(units: Units) -> Float[Array, "units cells"]:
    """Return 1 where a cell is inside a unit, and shows that unit's color."""
    points = lattice(RESOLUTION)

    def find_interior(unit: Units) -> Array:
        return jax.lax.cond(
            unit.is_object & (unit.existence > 0.5),
            lambda: compute_region_distances(unit.compute_plane_distances(points)) < 0,
            lambda: jnp.zeros(len(points), bool),
        )

    is_inside = jax.lax.map(find_interior, units)
    front_units = jnp.where(is_inside, units.depth[:, None], -jnp.inf).argmax(axis=0)
    colors = units.color.argmax(axis=1)
    return 1.0 * (is_inside & (colors[:, None] == colors[front_units][None]))


def dilate_map(values: CellValues) -> CellValues:
    """Extend a region by about `EDGE_BANDWIDTH`."""
    return jnp.clip(4 * gaussian_blur(values, EDGE_BANDWIDTH), 0, 1)


def compute_hidden_fraction(region: CellValues, is_known: CellValues) -> Float[Array, ""]:
    """Return the fraction of the cells around `region` that are unknown or outside the field."""

    def pad_map(values: CellValues) -> Float[Array, "padded"]:
        return jnp.pad(values.reshape(RESOLUTION, RESOLUTION), 2).ravel()

    border = dilate_map(pad_map(region)) * (1 - pad_map(region))
    return 1 - border @ pad_map(is_known) / (border.sum() + 1e-6)
