"""Corrects a prediction near the fixations that no hypothesis explains, by kernel regression."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from secondsight.core.fixations import Fixations
from secondsight.core.geometry import compute_squared_distances
from secondsight.metacog.revision.posterior import scale_threshold

KERNEL_BANDWIDTH = 0.1
PREDICTION_WEIGHT = 0.25  # relative to one fixation at the point
RESIDUAL_THRESHOLD = 0.4  # a sensation with a lower probability is at least partly unexplained

_MAX_NOISE_PROBABILITY = 0.03  # that a prediction gives to a sensation that is taken for noise
_SUPPORT_DISTANCE = 0.2


def find_isolated_errors(
    evidence: Fixations, explained: Float[Array, "m"], color_count: int
) -> Bool[Array, "m"]:
    """Mark the improbable sensations that no unexplained one of the same color nearby supports."""
    is_near = compute_squared_distances(evidence.points, evidence.points) < _SUPPORT_DISTANCE**2
    is_alike = evidence.sensations[:, None] == evidence.sensations[None]
    is_unexplained = evidence.valid & (explained < RESIDUAL_THRESHOLD)
    support_counts = (is_near & is_alike & is_unexplained[None]).sum(axis=1)
    return (explained < scale_threshold(_MAX_NOISE_PROBABILITY, color_count)) & (
        support_counts <= 1
    )


def correct_prediction(
    probabilities: Float[Array, "colors n"],
    points: Float[Array, "n 2"],
    evidence: Fixations,
    explained: Float[Array, "m"],
) -> Float[Array, "colors n"]:
    """Let each fixation vote for its own color if it is unexplained, and otherwise for no change.

    Args:
        probabilities: The prediction at `points`.
        points: Where to correct it.
        evidence: The fixations of the window.
        explained: The probability that the same prediction gives to each of their sensations.
    """
    errors = jnp.clip(2 - 2 * explained / RESIDUAL_THRESHOLD, 0, 1) * evidence.valid

    def apply_votes() -> Array:
        squared_distances = compute_squared_distances(evidence.points, points)
        kernels = jnp.exp(-0.5 * squared_distances / KERNEL_BANDWIDTH**2) * evidence.valid[:, None]
        colors = jax.nn.one_hot(evidence.sensations, len(probabilities), axis=0)
        votes = (colors * errors[None]) @ kernels / (kernels.sum(axis=0) + PREDICTION_WEIGHT)[None]
        return probabilities * (1 - votes.sum(axis=0, keepdims=True)) + votes

    return jax.lax.cond((errors > 0).any(), apply_votes, lambda: probabilities)
