"""The discovery strategies, each of which maps a transition to a signature for clustering."""

from typing import Protocol, runtime_checkable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from secondsight.core.geometry import lattice
from secondsight.core.palette import BACKGROUND
from secondsight.forward_models.family import Belief, Family, expect
from secondsight.metacog.discovery.difference import (
    DIFFERENCE_RESOLUTION,
    compute_belief_difference,
    compute_weighted_mean,
)
from secondsight.metacog.discovery.transitions import CONFIDENT_ERROR_EXPONENT, TransitionDetails

Signature = Float[Array, "features"]

_LOST_COLOR_WEIGHT = 1.3  # ranks a lost color above one that is gained as often


@runtime_checkable
class Strategy(Protocol):
    """A pure function that gives similar transitions nearby signatures."""

    def __call__(self, family: Family, transition: TransitionDetails) -> Signature: ...


def compute_weight_signature(family: Family, transition: TransitionDetails) -> Signature:
    """Describe how the logits changed, wherever that was. For a grid, they are the weights.

    Returns:
        How much of the changed region each of three color roles lost and gained, and the rise in
        confidence in that region and overall.
    """
    difference = compute_belief_difference(family, transition.before, transition.after)

    def compute_dominance(belief: Belief) -> Float[Array, "cells 3"]:
        """Return 1 where a role has the largest logit, falling to 0 where it is 1 behind."""
        logits = family.logits(belief, lattice(DIFFERENCE_RESOLUTION)).T
        dominance = jnp.maximum(1 + logits - logits.max(axis=1, keepdims=True), 0)
        return dominance @ difference.color_roles[:3].T

    rise = compute_dominance(transition.after) - compute_dominance(transition.before)
    losses_and_gains = jnp.maximum(jnp.concatenate([-rise, rise], axis=1), 0)
    role_changes = compute_weighted_mean(losses_and_gains, difference.region)
    confidence_rise = (difference.after**2 - difference.before**2).sum(axis=1, keepdims=True)
    return jnp.concatenate(
        [
            # This saturates, because the size of a change depends on what lay beneath the object.
            jnp.tanh(5 * role_changes),
            3 * compute_weighted_mean(confidence_rise, difference.region),
            4 * confidence_rise.mean(axis=0),
        ]
    )


def compute_sensation_signature(family: Family, transition: TransitionDetails) -> Signature:
    """Describe which sensations replaced which predictions.

    Returns:
        The confusion matrix of the earlier belief's confident errors on the later fixations, over
        three color roles: the background, the color most involved, and all others.
    """
    fixations = transition.fixations
    predicted = expect(family, transition.before, fixations.points)
    sensed = jax.nn.one_hot(fixations.sensations, family.colors)
    errors = (1 - (predicted * sensed).sum(axis=1)) ** CONFIDENT_ERROR_EXPONENT * fixations.valid
    confusion = (predicted * errors[:, None]).T @ sensed
    involvement = _LOST_COLOR_WEIGHT * confusion.sum(axis=1) + confusion.sum(axis=0)
    main_color = involvement.at[BACKGROUND].set(-1).argmax()
    background, main = jax.nn.one_hot(jnp.array([BACKGROUND, main_color]), family.colors)
    color_roles = jnp.stack([background, main, 1 - background - main])
    role_confusion = color_roles @ confusion @ color_roles.T / (confusion.sum() + 1)
    return jnp.tanh(5 * role_confusion.ravel())


def compute_inflection_signature(family: Family, transition: TransitionDetails) -> Signature:
    """Describe the step in the earlier belief's error history.

    Returns:
        The fraction of the step that is due to each type of error, and the log of its height.
    """
    bin_count = len(transition.error_history)
    bins_before = jnp.arange(1, bin_count)[:, None]
    bins_after = bin_count - bins_before
    totals = transition.error_history.cumsum(axis=0)
    steps = (totals[-1:] - totals[:-1]) / bins_after - totals[:-1] / bins_before
    # This selects the split at which a step function has the least squared error.
    split_scores = steps.sum(axis=1) * jnp.sqrt(bins_before * bins_after)[:, 0]
    step = jnp.maximum(steps[split_scores.argmax()], 0)
    height = step.sum(keepdims=True) + 0.001
    return jnp.concatenate([jnp.tanh(3 * step / height), jnp.log(height) / 8])


STRATEGIES: dict[str, Strategy] = {
    "weights": compute_weight_signature,
    "sensations": compute_sensation_signature,
    "inflections": compute_inflection_signature,
}
"""The strategies, by their names in `--strategy`."""
