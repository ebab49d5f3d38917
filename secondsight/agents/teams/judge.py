"""A judge that learns from outcomes how much weight to give to an advisor."""

import jax
import jax.numpy as jnp
import optax
from jax.scipy.special import logit
from jaxtyping import Array, Bool, Float

from secondsight.core.precision import use_32_bit

LEARNING_RATE = 0.3
MIN_PROBABILITY = 0.01
MAX_PROBABILITY = 0.99


@use_32_bit
def take_advice(
    own: Float[Array, "trials"], advice: Float[Array, "trials"], outcomes: Bool[Array, "trials"]
) -> Float[Array, "trials"]:
    """Combine two sequences of forecasts by online logistic regression on their log odds.

    The two weights start equal, and take one AdaGrad step after each trial.

    Args:
        own: The judge's initial probability of each trial's outcome.
        advice: The advisor's probability.
        outcomes: Whether the event occurred.

    Returns:
        The judge's final probability in each trial, before that trial's outcome is revealed.
    """
    optimizer = optax.adagrad(LEARNING_RATE)

    def compute_loss(weights: Array, logits: Array, outcome: Array) -> Array:
        return optax.sigmoid_binary_cross_entropy(weights @ logits, outcome)

    def run_trial(
        carry: tuple[Array, optax.OptState], trial: tuple[Array, Array]
    ) -> tuple[tuple[Array, optax.OptState], Array]:
        weights, optimizer_state = carry
        logits, outcome = trial
        gradient = jax.grad(compute_loss)(weights, logits, outcome)
        updates, optimizer_state = optimizer.update(gradient, optimizer_state)
        return (weights + updates, optimizer_state), jax.nn.sigmoid(weights @ logits)

    logits = logit(jnp.stack([own, advice], axis=1).clip(MIN_PROBABILITY, MAX_PROBABILITY))
    initial_weights = jnp.full(2, 0.5)
    initial_carry = (initial_weights, optimizer.init(initial_weights))
    _, probabilities = jax.lax.scan(run_trial, initial_carry, (logits, outcomes))
    return probabilities
