"""Measures the area of objects that a plan moves out of the field, from F's predictions alone.

The difference between two beliefs covers only the field. By that measure alone, a move that pushes
an object across the boundary would be half as large a change as a move that keeps it in view.

Two quantities bound the discarded area of a color from above, and their minimum is the estimate:
the area that the color loses, which includes what becomes occluded, and the area of that color
which the displacement maps outside the field, which includes objects that stay where they are.
"""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from secondsight.core.constants import EditKind
from secondsight.core.edits import Edit
from secondsight.core.geometry import lattice
from secondsight.core.raster import get_foreground_probabilities
from secondsight.forward_models.levels import ColorProbabilities

DISCARDED_AREA_WEIGHT = 3
"""The cost of discarded area, relative to that of the same area changing its color."""


def compute_exiting_fractions(
    probabilities: ColorProbabilities, pointed_probabilities: Float[Array, "colors"], edit: Edit
) -> Float[Array, "colors"]:
    """Compute the area that would leave the field if `edit` moved every object of its color.

    Args:
        probabilities: F's predictions before the edit, on a lattice of any resolution.
        pointed_probabilities: Its predictions at `edit.at`.
        edit: One edit. Unless it is a move, the result is 0.

    Returns:
        A fraction of the field for each color, which is differentiable in `edit.by`.
    """
    resolution = math.isqrt(len(probabilities))
    destinations = lattice(resolution) + edit.by[None]
    inside_fractions = jnp.clip((1 - abs(destinations)) * resolution / 2 + 0.5, 0, 1).prod(axis=1)
    exiting_fractions = (1 - inside_fractions) @ probabilities / len(probabilities)
    is_move = edit.kind == EditKind.MOVE
    return is_move * get_foreground_probabilities(pointed_probabilities) * exiting_fractions


def compute_discarded_fraction(
    before: ColorProbabilities, after: ColorProbabilities, exiting_fractions: Float[Array, "colors"]
) -> Float[Array, ""]:
    """Estimate the area that a plan moves out of the field, as a fraction of the field.

    Args:
        before: F's predictions before the plan.
        after: Its predictions after the plan.
        exiting_fractions: The sum of `compute_exiting_fractions` over the plan's steps.
    """
    lost_fractions = jax.nn.relu((before - after).mean(axis=0))
    return jnp.minimum(lost_fractions, exiting_fractions).sum()
