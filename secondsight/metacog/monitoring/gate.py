"""The gate: a linear rule that decides after each fixation whether to run M (System 2).

It reads the metacognitive state vector, which follows Ricky Sethi's.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from secondsight.core.backend import AnyArray
from secondsight.core.schema import stored_as
from secondsight.core.state_vector import (
    PARTS_BY_DIMENSION,
    STATE_VECTOR_PARTS,
    compute_part_weights,
)
from secondsight.metacog.networks.heads import fit_minibatch

GATE_FEATURES = (*STATE_VECTOR_PARTS, "entropy", "chance")
"""The gate's inputs. The last two are for baseline gates; `chance` is a uniform random number."""

TARGET_OPEN_RATE = 0.225  # of a learned gate, at the default rate of scene changes

_RATE_CALIBRATION_ROUNDS = 3
_RATE_CORRECTION_EXPONENT = 1.3
_MAX_OPEN_RATE = 0.99


@stored_as(weights="weights", threshold="threshold")
class Gate(NamedTuple):
    """Opens when the weighted sum of `GATE_FEATURES` exceeds a threshold."""

    weights: Float[Array, "*batch features"]
    threshold: Float[Array, "*batch"]

    @classmethod
    def from_feature_weights(cls, weights: Mapping[str, float], threshold: float) -> "Gate":
        """Create a gate from weights by name in `GATE_FEATURES`. A missing name has weight 0."""
        weight_vector = jnp.array([weights.get(name, 0.0) for name in GATE_FEATURES], float)
        return cls(weight_vector, jnp.float32(threshold))

    @classmethod
    def from_open_probability(cls, probability: float) -> "Gate":
        """Create a gate that opens at random: never if `probability` is 0, always if it is 1."""
        return cls.from_feature_weights({"chance": -1.0}, -probability)

    @classmethod
    def from_dimension_weights(cls, weights: Mapping[str, float], threshold: float) -> "Gate":
        """Create a gate on a weighted mean of the state vector's dimensions.

        Args:
            weights: A weight by dimension name. See `compute_part_weights`.
            threshold: The gate opens if the mean, which is from 0 to 1, is higher.
        """
        part_weights, offset = compute_part_weights(weights)
        return cls.from_feature_weights(part_weights, threshold - offset)

    def compute_score(self, features: Float[AnyArray, "*batch features"]) -> Float[Array, "*batch"]:
        """Return the weighted sum of `features`."""
        return jnp.matmul(features, self.weights)

    def is_open(self, features: Float[Array, "features"]) -> Bool[Array, ""]:
        """Return whether to run M in the state that has these features."""
        return self.compute_score(features) > self.threshold

    def with_quantile_threshold(
        self, open_rate: float, features: Float[AnyArray, "n features"]
    ) -> "Gate":
        """Return a copy that opens for the fraction `open_rate` of the rows of `features`."""
        return self._replace(threshold=jnp.quantile(self.compute_score(features), 1 - open_rate))

    def calibrate_open_rate(
        self,
        target_rate: float,
        features: Float[AnyArray, "n features"],
        measure_open_rate: Callable[["Gate"], float],
    ) -> "Gate":
        """Set the threshold so that the gate opens at a given rate in actual episodes.

        Opening the gate lowers later scores, so the quantile is found by fixed-point iteration.

        Args:
            target_rate: The fraction of fixations after which the gate should open.
            features: Sample states, from whose scores the threshold is chosen.
            measure_open_rate: Runs episodes with a gate, and returns how often it opened.

        Returns:
            A copy with the new threshold.
        """
        nominal_rate = target_rate
        for _ in range(_RATE_CALIBRATION_ROUNDS):
            actual_rate = measure_open_rate(self.with_quantile_threshold(nominal_rate, features))
            correction = (target_rate / max(actual_rate, 1e-3)) ** _RATE_CORRECTION_EXPONENT
            nominal_rate = min(nominal_rate * correction, _MAX_OPEN_RATE)
        return self.with_quantile_threshold(nominal_rate, features)


def get_feature_mask(
    dimensions: Iterable[str] = PARTS_BY_DIMENSION,
) -> Bool[np.ndarray, "features"]:
    """Return which of `GATE_FEATURES` are parts of these dimensions. The default is all of them."""
    parts = [part for dimension in dimensions for part in PARTS_BY_DIMENSION[dimension]]
    return np.isin(GATE_FEATURES, parts)


@jax.jit
def fit_gate(
    features: Float[Array, "n features"],
    gains: Float[Array, "n"],
    feature_mask: Bool[Array, "features"],
    key: PRNGKeyArray,
) -> Gate:
    """Fit a gate that opens in the states where running M gains most.

    This is logistic regression on whether a gain exceeds the cutoff for `TARGET_OPEN_RATE`, with
    each state weighted by its distance from that cutoff.

    Args:
        features: Sample states.
        gains: How much running M improved the belief in each state.
        feature_mask: The features that may have a nonzero weight.
        key: Selects the minibatches.

    Returns:
        A gate that opens for `TARGET_OPEN_RATE` of the states.
    """
    net_gains = gains - jnp.quantile(gains, 1 - TARGET_OPEN_RATE)
    feature_scales = feature_mask / (features.std(axis=0) + 1e-3)
    standardized = (features - features.mean(axis=0, keepdims=True)) * feature_scales[None]
    normalized_gains = net_gains / (abs(net_gains).mean() + 1e-9)

    def compute_loss(gate: Gate, batch: tuple[Array, Array]) -> Float[Array, ""]:
        batch_features, batch_gains = batch
        logits = gate.compute_score(batch_features) - gate.threshold
        return abs(batch_gains) @ optax.sigmoid_binary_cross_entropy(logits, batch_gains > 0)

    gate = fit_minibatch(
        compute_loss,
        Gate.from_feature_weights({}, 0.0),
        (standardized, normalized_gains),
        key,
        step_count=600,
        batch_size=1024,
        learning_rate=0.03,
    )
    gate = gate._replace(weights=gate.weights * feature_scales)
    return gate.with_quantile_threshold(TARGET_OPEN_RATE, features)
