"""`PolytopeFamily`: the default family of F."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from secondsight.core.fixations import Fixations
from secondsight.core.precision import use_32_bit_methods
from secondsight.forward_models.family import Belief, Penalty, Scalar, zero_penalty
from secondsight.forward_models.polytope.fitting import fit_weights, refine_weights
from secondsight.forward_models.polytope.online import update_units
from secondsight.forward_models.polytope.units import (
    Units,
    Weights,
    compute_probabilities,
    init_weights,
)


@jax.tree_util.register_static
@dataclass(frozen=True)
@use_32_bit_methods
class PolytopeFamily:
    """The `Family` whose belief is the `Weights` of a polytope network.

    Attributes:
        colors: The size of the palette.
        unit_count: The number of rows in a belief.
        unit_cost: The dovetailing term of `learn`'s objective: how many misclassified fixations
            in 2,048 it accepts to save one unit. With 0, it merges only units that one
            convex region fits within the expected errors.
    """

    colors: int = 7
    unit_count: int = 40
    unit_cost: float = 3.0

    def blank(self) -> Weights:
        """Return weights with no unit in use, which predict the prior everywhere."""
        return init_weights(self.unit_count, self.colors)

    def logits(self, belief: Weights, points: Float[Array, "n 2"]) -> Float[Array, "colors n"]:
        """Return the log of the composited probabilities."""
        return jnp.log(compute_probabilities(belief, points))

    def compute_activations(
        self, belief: Weights, points: Float[Array, "n 2"]
    ) -> Float[Array, "units n"]:
        """Return the opacity of each unit."""
        units = Units.from_weights(belief)
        return units.existence[:, None] * units.compute_coverage(points)

    def apply_dropout(self, belief: Weights, key: PRNGKeyArray, *, rate: Scalar) -> Weights:
        """Clear each row with probability `rate`."""
        return jnp.where(jax.random.bernoulli(key, rate, (len(belief), 1)), 0, belief)

    def permute_colors(self, belief: Belief, order: Int[np.ndarray, "colors"]) -> Belief:
        """Implement `SupportsColorPermutation`."""
        units = Units.from_weights(jnp.asarray(belief))
        return units._replace(color=units.color[:, order]).to_weights()

    def count_used_units(self, belief: Weights) -> Int[Array, ""]:
        """Implement `SupportsUnitCounting`."""
        return (Units.from_weights(belief).existence > 0).sum()

    def learn(
        self,
        fixations: Fixations,
        *,
        initial_belief: Weights | None = None,
        penalty: Penalty = zero_penalty,
    ) -> Weights:
        """Add and merge units, as `fitting` describes. See `Family.learn`.

        With an `initial_belief` or a `penalty`, the half-planes of that belief or of the fit are
        adjusted by gradient descent, and no further unit is added.
        """
        if initial_belief is None:
            initial_belief = fit_weights(fixations, self.blank(), unit_cost=self.unit_cost)
            if penalty is zero_penalty:
                return initial_belief
        return refine_weights(initial_belief, fixations, penalty)

    def apply_local_update(
        self, belief: Weights, fixations: Fixations, *, step_size: Scalar, bandwidth: Scalar
    ) -> Weights:
        """Adjust the units near the fixations, or add one. See `Family.apply_local_update`."""
        return update_units(belief, fixations, step_size=step_size, bandwidth=bandwidth)
