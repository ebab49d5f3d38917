"""Dovetailing: tunes F's learning rule so that it produces weights that M edits well.

It has two forms. The `objective` form adds regularizers to F's loss, and the `start` form rescales
F's initial weights. `evolve_dovetail` searches the parameters of either.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float
from scipy.optimize import differential_evolution

from secondsight.core.errors import InputError
from secondsight.core.fixations import Fixations
from secondsight.core.geometry import interpolate_bilinear, lattice
from secondsight.core.precision import use_32_bit, use_32_bit_methods
from secondsight.forward_models.family import Belief, Family
from secondsight.forward_models.grid import GridFamily
from secondsight.forward_models.polytope.family import PolytopeFamily
from secondsight.metacog.networks.adapter import sample_logit_grid

DOVETAIL_FORMS = ("objective", "start")
"""The fields of `Dovetail` that can be evolved."""

_SAMPLING_RESOLUTION = 16
_REGULARIZER_SCALES = np.array([0.6, 0.004, 0.02, 0.4], np.float32)
_FIT_ERROR_WEIGHT = 4.0  # of a rise in the error after a fit, relative to the error after an edit
_POPULATION_SIZE = 8
_INITIAL_STANDARD_DEVIATION = 0.3


class ErrorRates(NamedTuple):
    """The error rates of beliefs after M has edited them, and directly after F's fit."""

    after_edit: float
    after_fit: float


@use_32_bit_methods
class Dovetail(NamedTuple):
    """The parameters of a learning rule. If all are 0, it is the family's own rule.

    Attributes:
        objective: The weight in F's loss of each term of `compute_regularizers`.
        start: The log of a gain on each array of the initial weights.
    """

    objective: Float[Array, "4"]
    start: Float[Array, "leaves"]

    @classmethod
    def init_neutral(cls, family: Family) -> "Dovetail":
        """Create parameters that leave `family.learn` unchanged."""
        leaf_count = len(jax.tree.leaves(family.blank()))
        return cls(objective=jnp.zeros(len(_REGULARIZER_SCALES)), start=jnp.zeros(leaf_count))

    def learn(self, family: Family, fixations: Fixations) -> Belief:
        """Fit a belief of `family` to `fixations`, with these regularizers and initial weights.

        Raises:
            InputError: If `family` is a `PolytopeFamily`, whose fit has no initial weights.
        """
        if isinstance(family, PolytopeFamily):
            raise InputError("family: a PolytopeFamily dovetails by its unit_cost, not by Dovetail")
        leaves, structure = jax.tree.flatten(family.blank())
        scaled_leaves = map(jnp.multiply, leaves, jnp.exp(self.start), strict=True)
        return family.learn(
            fixations,
            initial_belief=jax.tree.unflatten(structure, scaled_leaves),
            penalty=lambda belief: self.objective @ compute_regularizers(family, belief),
        )


def compute_regularizers(family: Family, belief: Belief) -> Float[Array, "4"]:
    """Measure four properties that may make a belief hard for M to edit.

    Returns:
        The squared distance of the weights from the blank belief; and, of the logits that a
        `GridAdapter` samples, their magnitude, their roughness and their interpolation error.
    """
    weights, _ = ravel_pytree(belief)
    blank_weights, _ = ravel_pytree(family.blank())
    weight_offsets = weights - blank_weights
    sampled = sample_logit_grid(family, belief, GridFamily(family.colors, _SAMPLING_RESOLUTION))
    roughness = sum((jnp.diff(sampled, 2, axis) ** 2).mean() for axis in (1, 2))
    midpoints = lattice(_SAMPLING_RESOLUTION - 1)
    residuals = family.logits(belief, midpoints) - interpolate_bilinear(sampled, midpoints)
    interpolation_error = residuals.var(axis=0).mean()
    terms = [(weight_offsets**2).mean(), (sampled**2).mean(), roughness, interpolation_error]
    return jnp.stack(terms) * _REGULARIZER_SCALES


@use_32_bit
def evolve_dovetail(
    neutral: Dovetail,
    form: str,
    compute_errors: Callable[[Dovetail], ErrorRates],
    *,
    generation_count: int,
) -> Dovetail:
    """Minimize the error after an edit by differential evolution, penalizing any loss of fit.

    Learned weights are never inherited, so the `start` form is an instance of the Baldwin effect.

    Args:
        neutral: The result of `Dovetail.init_neutral`. It is in the first population.
        form: The field to evolve, one of `DOVETAIL_FORMS`.
        compute_errors: Evaluates a candidate.
        generation_count: The maximum number of generations.

    Returns:
        The best candidate.
    """
    neutral_fit_error = compute_errors(neutral).after_fit
    # A regularizer's best weight is known only to within orders of magnitude, which cubes span.
    exponent = 3 if form == "objective" else 1

    def decode_parameters(parameters: np.ndarray) -> Dovetail:
        return neutral._replace(**{form: jnp.asarray(parameters**exponent, float)})

    def compute_objective(parameters: np.ndarray) -> float:
        errors = compute_errors(decode_parameters(parameters))
        return errors.after_edit + _FIT_ERROR_WEIGHT * max(errors.after_fit - neutral_fit_error, 0)

    parameter_count = len(neutral._asdict()[form])
    rng = np.random.default_rng(0)
    population = rng.normal(0, _INITIAL_STANDARD_DEVIATION, (_POPULATION_SIZE, parameter_count))
    population[0] = 0
    result = differential_evolution(
        compute_objective,
        bounds=[(-1, 1)] * parameter_count,
        maxiter=generation_count,
        init=population,
        polish=False,
        tol=0,
        rng=0,
    )
    return decode_parameters(result.x)
