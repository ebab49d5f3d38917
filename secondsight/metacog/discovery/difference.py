"""Locates the difference between two beliefs, by comparing their predictions on a lattice."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from secondsight.core.geometry import lattice
from secondsight.core.palette import BACKGROUND
from secondsight.core.precision import use_float32_matmul
from secondsight.core.raster import gaussian_blur
from secondsight.forward_models.family import Belief, Family, expect

DIFFERENCE_RESOLUTION = 32
REGION_BANDWIDTH = 0.08
# Where one color replaces another, both change equally. This bonus ranks the lost one first.
_LOST_COLOR_BONUS = 0.3

CellValues = Float[Array, "cells"]


class BeliefDifference(NamedTuple):
    """How two beliefs differ, on the lattice of side `DIFFERENCE_RESOLUTION`.

    Attributes:
        before: The earlier belief's probabilities.
        after: The later belief's probabilities.
        region: How far each cell belongs to the changed region, from 0 to 1.
        border: The same for the cells just outside that region.
        color_roles: Indicator vectors of the background, the color that changed most, the one that
            changed second most, and all others. They make features invariant to color identity.
        peak_change: Near 1 if some area changed color completely, and near 0 if only edges moved.
    """

    before: Float[Array, "cells colors"]
    after: Float[Array, "cells colors"]
    region: CellValues
    border: CellValues
    color_roles: Float[Array, "4 colors"]
    peak_change: Float[Array, ""]

    @property
    def main_color(self) -> Float[Array, "colors"]:
        """The one-hot foreground color that changed most."""
        return self.color_roles[1]

    @property
    def lost(self) -> Float[Array, "cells colors"]:
        """The decrease in each color's probability, within the region."""
        return jnp.maximum(self.before - self.after, 0) * self.region[:, None]

    @property
    def gained(self) -> Float[Array, "cells colors"]:
        """The increase in each color's probability, within the region."""
        return jnp.maximum(self.after - self.before, 0) * self.region[:, None]


def compute_belief_difference(family: Family, before: Belief, after: Belief) -> BeliefDifference:
    """Find the region in which two beliefs of `family` differ, and the colors involved."""
    points = lattice(DIFFERENCE_RESOLUTION)
    old = expect(family, before, points)
    new = expect(family, after, points)
    distance = abs(new - old).sum(axis=1) / 2  # total variation
    # Any two fits differ along every edge. A real change has an interior, so it survives a blur.
    blurred = gaussian_blur(distance**2, REGION_BANDWIDTH)
    core = jnp.clip(4 * blurred / (blurred.max() + 1e-9) - 1.2, 0, 1)
    near_core = jnp.clip(4 * gaussian_blur(core, REGION_BANDWIDTH) - 0.2, 0, 1)
    region = near_core * distance / (distance.max() + 1e-9)
    near_region = jnp.clip(4 * gaussian_blur(region, REGION_BANDWIDTH), 0, 1)
    border = near_region * (1 - distance) * (1 - region)

    background = jax.nn.one_hot(BACKGROUND, family.colors)
    cell_changes = abs(new - old) + _LOST_COLOR_BONUS * jnp.maximum(old - new, 0)
    color_changes = region @ cell_changes - background
    ranking = jnp.argsort(jnp.where(background > 0, jnp.inf, -color_changes))
    main, second = jax.nn.one_hot(ranking[:2], family.colors) * (1 - background[None])
    color_roles = jnp.stack([background, main, second, 1 - background - main - second])
    return BeliefDifference(old, new, region, border, color_roles, peak_change=blurred.max())


@use_float32_matmul
def compute_weighted_mean(
    values: Float[Array, "cells channels"], weights: CellValues
) -> Float[Array, "channels"]:
    """Average `values` over cells. The result is 0 if all weights are."""
    return weights @ values / (weights.sum() + 1e-6)
