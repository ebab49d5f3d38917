"""Estimators of the probability that F's most probable color is correct.

They follow Aaron Benjamin's survey of confidence measures.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from secondsight.core.fixations import Fixations
from secondsight.forward_models.family import Belief, Family, expect, predict_colors
from secondsight.measures.agreement import DEFAULT_NOISE_SCALE, DEFAULT_SAMPLE_COUNT
from secondsight.metacog.monitoring.calibrator import Calibrator

NEIGHBOR_COUNT = 5
DROPOUT_RATE = 0.3
_MISSING_DISTANCE = 1e3  # the distance to an invalid or excluded fixation

Points = Float[Array, "n 2"]
Confidence = Float[Array, "n"]


class EstimatorInputs(NamedTuple):
    """What an estimator may use.

    Attributes:
        calibrator: The model's calibrator.
        belief: The belief whose predictions are rated.
        fixations: The fixations that it was fitted to.
    """

    calibrator: Calibrator
    belief: Belief
    fixations: Fixations

    @property
    def family(self) -> Family:
        """The family of `belief`."""
        return self.calibrator.family


@runtime_checkable
class Estimator(Protocol):
    """A pure function that gives each point a confidence from 0 to 1. It may ignore `key`."""

    def __call__(
        self, inputs: EstimatorInputs, key: PRNGKeyArray, points: Points
    ) -> Confidence: ...


def estimate_by_calibrator(
    inputs: EstimatorInputs, key: PRNGKeyArray, points: Points
) -> Confidence:
    """Return the largest calibrated probability, as in `Mind.expect`."""
    return inputs.calibrator(inputs.belief, points).max(axis=1)


def estimate_by_softmax(inputs: EstimatorInputs, key: PRNGKeyArray, points: Points) -> Confidence:
    """Return F's largest uncalibrated probability."""
    return expect(inputs.family, inputs.belief, points).max(axis=1)


def estimate_by_entropy(inputs: EstimatorInputs, key: PRNGKeyArray, points: Points) -> Confidence:
    """Return 1 minus F's entropy as a fraction of the uniform distribution's."""
    entropy = jax.scipy.special.entr(expect(inputs.family, inputs.belief, points)).sum(axis=1)
    return jnp.maximum(1 - entropy / jnp.log(inputs.family.colors), 0)


def estimate_by_temperature(
    inputs: EstimatorInputs, key: PRNGKeyArray, points: Points
) -> Confidence:
    """Return the largest probability after temperature scaling (Guo et al., 2017)."""
    logits = inputs.family.logits(inputs.belief, points)
    inverse_temperature = jnp.exp(inputs.calibrator.log_inverse_temperature[...])
    return jax.nn.softmax(logits * inverse_temperature, axis=0).max(axis=0)


def estimate_by_distance(inputs: EstimatorInputs, key: PRNGKeyArray, points: Points) -> Confidence:
    """Compare the hidden-layer distances to the nearest fixations of the same and another color."""
    distances, is_same_color = _compare_with_fixations(inputs, points)
    same_distance = jnp.where(is_same_color, distances, _MISSING_DISTANCE).min(axis=1)
    other_distance = jnp.where(~is_same_color, distances, _MISSING_DISTANCE).min(axis=1)
    return (other_distance + 1e-6) / (same_distance + other_distance + 2e-6)


def estimate_by_neighbors(inputs: EstimatorInputs, key: PRNGKeyArray, points: Points) -> Confidence:
    """Return the fraction of the nearest fixations in the hidden layer that agree with F."""
    distances, is_same_color = _compare_with_fixations(inputs, points)
    _, neighbors = jax.lax.top_k(-distances, NEIGHBOR_COUNT)
    neighbor_count = inputs.fixations.valid.sum().clip(1, NEIGHBOR_COUNT)
    return jnp.take_along_axis(is_same_color, neighbors, axis=1).sum(axis=1) / neighbor_count


def estimate_by_noise(inputs: EstimatorInputs, key: PRNGKeyArray, points: Points) -> Confidence:
    """Return how often F's prediction survives input noise. This treats F as a black box."""

    def predict_perturbed(key: PRNGKeyArray) -> Int[Array, "n"]:
        noisy_points = points + DEFAULT_NOISE_SCALE * jax.random.normal(key, (1, 2))
        return predict_colors(inputs.family, inputs.belief, noisy_points.clip(-1, 1))

    return _compute_agreement(inputs, key, points, predict_perturbed)


def estimate_by_dropout(inputs: EstimatorInputs, key: PRNGKeyArray, points: Points) -> Confidence:
    """Return how often F's prediction survives dropout (Gal and Ghahramani, 2016)."""

    def predict_perturbed(key: PRNGKeyArray) -> Int[Array, "n"]:
        belief = inputs.family.apply_dropout(inputs.belief, key, rate=DROPOUT_RATE)
        return predict_colors(inputs.family, belief, points)

    return _compute_agreement(inputs, key, points, predict_perturbed)


ESTIMATORS: dict[str, Estimator] = {
    "learned": estimate_by_calibrator,
    "softmax": estimate_by_softmax,
    "entropy": estimate_by_entropy,
    "temperature": estimate_by_temperature,
    "distance": estimate_by_distance,
    "neighbours": estimate_by_neighbors,
    "noise": estimate_by_noise,
    "dropout": estimate_by_dropout,
}
"""The estimators, by their names in `Mind.confidence(by=...)`."""

ESTIMATORS_NEEDING_FIXATIONS = ("distance", "neighbours")


def _compute_agreement(
    inputs: EstimatorInputs,
    key: PRNGKeyArray,
    points: Points,
    predict_perturbed: Callable[[PRNGKeyArray], Array],
) -> Confidence:
    samples = jax.lax.map(predict_perturbed, jax.random.split(key, DEFAULT_SAMPLE_COUNT))
    return (samples == predict_colors(inputs.family, inputs.belief, points)[None]).mean(axis=0)


def _compare_with_fixations(
    inputs: EstimatorInputs, points: Points
) -> tuple[Float[Array, "n m"], Bool[Array, "n m"]]:
    """Return each point's distance to each fixation, and whether that has the predicted color."""
    family = inputs.family
    fixations = inputs.fixations
    squared_distances = _compute_squared_distances(
        family.compute_activations(inputs.belief, points),
        family.compute_activations(inputs.belief, fixations.points),
    )
    distances = jnp.where(fixations.valid[None], jnp.sqrt(squared_distances), _MISSING_DISTANCE)
    predicted_colors = predict_colors(family, inputs.belief, points)
    is_same_color = predicted_colors[:, None] == fixations.sensations[None]
    return distances, is_same_color & fixations.valid[None]


def _compute_squared_distances(
    first: Float[Array, "units n"], second: Float[Array, "units m"]
) -> Float[Array, "n m"]:
    """Sum squared differences one unit at a time, which needs no [units, n, m] array.

    The expansion |a|^2 + |b|^2 - 2ab cancels for nearby columns, severely so in TF32.
    """

    def add_unit(total: Array, unit: tuple[Array, Array]) -> tuple[Array, None]:
        first_row, second_row = unit
        return total + (first_row[:, None] - second_row[None]) ** 2, None

    zeros = jnp.zeros((first.shape[1], second.shape[1]), first.dtype)
    total, _ = jax.lax.scan(add_unit, zeros, (first, second), unroll=8)
    return total
