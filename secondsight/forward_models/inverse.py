"""F's inverse: from a color to a point at which F predicts it."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from secondsight.core.geometry import lattice
from secondsight.core.precision import use_32_bit
from secondsight.core.raster import gaussian_blur
from secondsight.forward_models.family import Belief, Family, expect

LOCATE_RESOLUTION = 64
_SPECK_BANDWIDTH = 0.03
_INTERIOR_BANDWIDTH = 0.1


class Location(NamedTuple):
    """The result of `locate`.

    Attributes:
        point: Where to fixate.
        confidence: The probability of the color at `point`.
        is_found: False if F predicts the color nowhere. `point` is then arbitrary.
    """

    point: Float[Array, "*batch 2"]
    confidence: Float[Array, "*batch"]
    is_found: Bool[Array, "*batch"]


@use_32_bit
def locate(family: Family, belief: Belief, color: Int[Array, ""]) -> Location:
    """Find the lattice point that lies deepest inside a region where F predicts `color`.

    Args:
        family: Evaluates `belief`.
        belief: The weights of F.
        color: An index into the palette.

    Returns:
        The point, with F's uncalibrated probability as its confidence.
    """
    points = lattice(LOCATE_RESOLUTION)
    probabilities = expect(family, belief, points)
    color_probabilities = probabilities[:, color]
    is_predicted = probabilities.argmax(axis=1) == color
    # A speck of one or two cells is the residue of an edit, not an object.
    is_object = is_predicted & (gaussian_blur(color_probabilities, _SPECK_BANDWIDTH) > 0.5)
    scores = is_object * color_probabilities
    best_cell = jnp.argmax(scores * gaussian_blur(color_probabilities, _INTERIOR_BANDWIDTH))
    return Location(
        point=points[best_cell], confidence=color_probabilities[best_cell], is_found=is_object.any()
    )
