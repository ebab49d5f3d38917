"""The `Family` protocol, and the predictions, losses and updates that are built on it alone."""

import math
from collections.abc import Callable
from typing import Any, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from secondsight.core.fixations import Fixations
from secondsight.core.palette import BACKGROUND
from secondsight.core.precision import use_32_bit
from secondsight.core.pytrees import tree_select, tree_take

MAX_LOGIT_GAP = 20.0  # a color that is further behind has a negligible probability
PRIOR_BACKGROUND_ODDS = 3

_ONLINE_BASE_STEP_SIZE = 2.5
_ONLINE_STEP_SIZE_PER_NAT = 0.7
_ONLINE_BANDWIDTH = 0.11

Belief = Any  # not a `type` statement, on which beartype fails in `Belief | None`
"""w, the weights of F: a pytree of floating-point arrays whose layout only its family knows.

Training penalizes the squared magnitude of the leaves.
"""

type Scalar = float | Float[Array, ""]

type Penalty = Callable[[Belief], Scalar]
"""An additional term in F's objective, in nats per fixation."""


def zero_penalty(_: Belief) -> float:
    """Return 0. This is the default `Penalty`."""
    return 0.0


@runtime_checkable
class Family(Protocol):
    """An architecture of F, with its learning rules.

    A family holds no belief. It must be a pytree, so that it can pass through `jit` and `vmap`.
    """

    @property
    def colors(self) -> int:
        """The size of the palette, including the background."""

    def blank(self) -> Belief:
        """Return the belief before any fixation."""

    def logits(self, belief: Belief, points: Float[Array, "n 2"]) -> Float[Array, "colors n"]:
        """Evaluate F before the softmax. The point axis is last, because that vectorizes best."""

    def compute_activations(
        self, belief: Belief, points: Float[Array, "n 2"]
    ) -> Float[Array, "units n"]:
        """Evaluate F's last hidden layer, or its logits if it has none."""

    def apply_dropout(self, belief: Belief, key: PRNGKeyArray, *, rate: Scalar) -> Belief:
        """Return `belief` with each unit disabled with probability `rate`."""

    def learn(
        self,
        fixations: Fixations,
        *,
        initial_belief: Belief | None = None,
        penalty: Penalty = zero_penalty,
    ) -> Belief:
        """Fit a belief to a set of fixations.

        Args:
            fixations: All of the evidence. Invalid rows are ignored.
            initial_belief: Where the optimizer starts. The default is `blank()`.
            penalty: A regularizer that is added to the family's own objective.

        Returns:
            The fitted weights.
        """

    def apply_local_update(
        self, belief: Belief, fixations: Fixations, *, step_size: Scalar, bandwidth: Scalar
    ) -> Belief:
        """Take one step on the log loss, changing only the predictions or units near the fixations.

        Args:
            belief: The weights to update.
            fixations: The new evidence. Invalid rows are ignored.
            step_size: The change in logits per unit of prediction error.
            bandwidth: The standard deviation of each fixation's influence, in field coordinates.

        Returns:
            The updated weights.
        """


@runtime_checkable
class SupportsColorPermutation(Protocol):
    """A family whose beliefs can be converted between palettes that order colors differently."""

    def permute_colors(self, belief: Belief, order: Int[np.ndarray, "colors"]) -> Belief:
        """Return a belief whose logit `i` is logit `order[i]` of `belief`."""


@runtime_checkable
class SupportsUnitCounting(Protocol):
    """A family whose time per prediction grows with the number of units that a belief uses."""

    def count_used_units(self, belief: Belief) -> Int[Array, ""]:
        """Return how many units of `belief` are in use."""


@use_32_bit
def expect(family: Family, belief: Belief, points: Float[Array, "n 2"]) -> Float[Array, "n colors"]:
    """Return F's uncalibrated probability of each color at each point."""
    return jax.nn.softmax(family.logits(belief, points), axis=0).T


@use_32_bit
def predict_colors(family: Family, belief: Belief, points: Float[Array, "n 2"]) -> Int[Array, "n"]:
    """Return the index of F's most probable color at each point."""
    return family.logits(belief, points).argmax(axis=0)


@use_32_bit
def compute_surprisal(family: Family, belief: Belief, fixations: Fixations) -> Float[Array, "n"]:
    """Return the negative log probability of each sensation in nats, or 0 for an invalid row."""
    return compute_log_loss(family.logits(belief, fixations.points), fixations)


def compute_log_loss(logits: Float[Array, "colors n"], fixations: Fixations) -> Float[Array, "n"]:
    """Compute the cross-entropy of each fixation.

    Args:
        logits: The predictions at `fixations.points`.
        fixations: Their sensations are the labels.

    Returns:
        The loss in nats, or 0 for an invalid row.
    """
    labels = jax.nn.one_hot(fixations.sensations, len(logits), axis=0)
    return -(jax.nn.log_softmax(logits, axis=0) * labels).sum(axis=0) * fixations.valid


@use_32_bit
def update_online(family: Family, belief: Belief, fixations: Fixations) -> Belief:
    """Apply one local update per fixation, in row order.

    Args:
        family: Supplies the update rule.
        belief: The weights to update. Their predictions far from the fixations are preserved.
        fixations: The new evidence. Invalid rows are skipped.

    Returns:
        The weights after the last fixation.
    """

    def apply_fixation(belief: Belief, row: Fixations) -> tuple[Belief, None]:
        fixation = tree_take(row, None)
        # The gradient is bounded, so only a step that grows with the surprisal can overturn a
        # confident belief.
        surprisal = compute_surprisal(family, belief, fixation)[0]
        step_size = _ONLINE_BASE_STEP_SIZE + _ONLINE_STEP_SIZE_PER_NAT * surprisal
        updated = family.apply_local_update(
            belief, fixation, step_size=step_size, bandwidth=_ONLINE_BANDWIDTH
        )
        return tree_select(row.valid, updated, belief), None

    final_belief, _ = jax.lax.scan(apply_fixation, belief, fixations)
    return final_belief


def clip_logits(logits: Float[Array, "colors *points"]) -> Float[Array, "colors *points"]:
    """Shift the largest logit at each point to 0, and clip the others at `-MAX_LOGIT_GAP`."""
    return jnp.maximum(logits - logits.max(axis=0, keepdims=True), -MAX_LOGIT_GAP)


def compute_prior_logits(color_count: int) -> Float[Array, "colors"]:
    """Return the logits for an unobserved point: 3/4 background, and the other colors equal."""
    background_logit = math.log(PRIOR_BACKGROUND_ODDS * (color_count - 1))
    return jnp.zeros(color_count).at[BACKGROUND].set(background_logit)


def minimize[Params](
    loss: Callable[[Params, Array], Float[Array, ""]],
    initial_params: Params,
    optimizer: optax.GradientTransformation,
    *,
    step_count: int,
) -> Params:
    """Run a gradient optimizer in a compiled loop.

    Args:
        loss: Called as `loss(params, step)`. It can select a minibatch by the step index.
        initial_params: A pytree of floating-point arrays.
        optimizer: Converts gradients to updates.
        step_count: The number of updates.

    Returns:
        The parameters after the last update.
    """

    def run_step(step: Array, carry: tuple[Params, PyTree]) -> tuple[Params, PyTree]:
        params, optimizer_state = carry
        gradient = jax.grad(loss)(params, step)
        updates, optimizer_state = optimizer.update(gradient, optimizer_state, params)
        return optax.apply_updates(params, updates), optimizer_state

    initial_carry = (initial_params, optimizer.init(initial_params))
    final_params, _ = jax.lax.fori_loop(0, step_count, run_step, initial_carry)
    return final_params
