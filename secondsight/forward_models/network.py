"""`NetworkFamily`: the learning rules that make a `Family` of any differentiable network.

In such a network every weight affects every point. A local change is therefore made by fitting the
network to its own predictions over the whole field, plus the change.
"""

from collections.abc import Callable
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, PRNGKeyArray

from secondsight.core.errors import InputError
from secondsight.core.fixations import Fixations
from secondsight.core.geometry import interpolate_bilinear
from secondsight.core.precision import cast_to_32_bit, use_32_bit_methods
from secondsight.forward_models.family import (
    Belief,
    Penalty,
    Scalar,
    clip_logits,
    compute_prior_logits,
    minimize,
    zero_penalty,
)
from secondsight.forward_models.grid import GridFamily

BATCH_SIZE = 256
# These points of each batch have the prior as their target, and together weigh as one fixation.
_PRIOR_POINT_COUNT = 32
# With fewer fixations than this, the learning rate is reduced to avoid overfitting.
_FULL_RATE_FIXATION_COUNT = 1024
# A logit change that alters a smaller fraction of the field also reduces the learning rate.
_FULL_RATE_CHANGED_FRACTION = 0.02
_MIN_CHANGED_FRACTION = 1e-5
_REHEARSAL_BATCH_COUNT = 6
_ADAM_EPSILON = 2e-4


class _Batch(NamedTuple):
    """Points, and target probabilities multiplied by each point's weight in the loss."""

    points: Float[Array, "n 2"]
    weighted_targets: Float[Array, "colors n"]


@use_32_bit_methods
class NetworkFamily:
    """The base class of families that learn by minibatch Adam.

    A subclass implements `blank` and `logits`, and inherits the rest of the `Family` protocol.
    Compiled code is cached per instance, so an instance must not change once it has been used.

    Attributes:
        colors: The size of the palette.
        rate: Adam's initial learning rate, which decays linearly to 0.
        steps: The number of batches in `learn`. `fit_logit_change` uses half as many, and
            `apply_local_update` a quarter.
    """

    colors: int = 7
    rate: ClassVar[float] = 0.07
    steps: ClassVar[int] = 48

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_static(cls)

    def blank(self) -> Belief:
        """Return the initial weights, as any pytree of floating-point arrays."""
        raise NotImplementedError

    def logits(self, belief: Belief, points: Float[Array, "n 2"]) -> Float[Array, "colors n"]:
        """Evaluate the network whose weights are `belief` at `points`."""
        raise NotImplementedError

    def compute_activations(
        self, belief: Belief, points: Float[Array, "n 2"]
    ) -> Float[Array, "units n"]:
        """Return the logits. A subclass may return its last hidden layer instead."""
        return self.logits(belief, points)

    def validate(self) -> None:
        """Check a subclass eagerly, because the cause of a compilation error is hard to read.

        Raises:
            InputError: If `blank` or `logits` is missing, a weight is not floating-point, or the
                logits have the wrong shape.
        """
        if NetworkFamily.blank is type(self).blank or NetworkFamily.logits is type(self).logits:
            raise InputError("a family needs the methods blank and logits")
        blank = cast_to_32_bit(self.blank())
        if not all(jnp.issubdtype(leaf.dtype, jnp.floating) for leaf in jax.tree.leaves(blank)):
            raise InputError("a belief must hold only floating-point weights, with no random state")
        point_count = self.colors + 1  # so that transposed logits have a different shape
        expected_shape = [self.colors, point_count]
        actual_shape = list(self.logits(blank, jnp.zeros((point_count, 2))).shape)
        if actual_shape != expected_shape:
            raise InputError(
                f"logits must be [colors, n], here {expected_shape}, got {actual_shape}"
            )

    def apply_dropout(self, belief: Belief, key: PRNGKeyArray, *, rate: Scalar) -> Belief:
        """Set each weight to 0 with probability `rate`. A subclass may drop neurons instead."""
        weights, unflatten = ravel_pytree(belief)
        return unflatten(weights * jax.random.bernoulli(key, 1 - rate, weights.shape))

    def learn(
        self,
        fixations: Fixations,
        *,
        initial_belief: Belief | None = None,
        penalty: Penalty = zero_penalty,
    ) -> Belief:
        """Fit the fixations, keeping unobserved areas near the prior. See `Family.learn`."""
        fixation_count = fixations.valid.sum()
        fixations_per_batch = BATCH_SIZE - _PRIOR_POINT_COUNT
        valid_rows = jnp.flatnonzero(fixations.valid, size=len(fixations.valid))
        # Golden-ratio increments mix any order of fixations, and visit all of them evenly.
        sample_indexes = np.arange(self.steps * fixations_per_batch).reshape(self.steps, -1)
        row_quantiles = sample_indexes * (5**0.5 - 1) / 2 % 1
        prior_points = _get_quasirandom_points(self.steps, _PRIOR_POINT_COUNT)
        prior = jax.nn.softmax(compute_prior_logits(self.colors))
        prior_targets = prior[:, None] * jnp.ones((1, _PRIOR_POINT_COUNT))
        prior_weight = 1 / (1 + fixation_count)

        def get_batch(step: Array) -> _Batch:
            ranks = (jnp.asarray(row_quantiles, float)[step] * fixation_count).astype(int)
            rows = valid_rows[jnp.minimum(ranks, fixation_count - 1)]
            labels = jax.nn.one_hot(fixations.sensations[rows], self.colors, axis=0)
            weighted_targets = [
                labels * (1 - prior_weight) / fixations_per_batch,
                prior_targets * prior_weight / _PRIOR_POINT_COUNT,
            ]
            return _Batch(
                points=jnp.concatenate([fixations.points[rows], prior_points[step]]),
                weighted_targets=jnp.concatenate(weighted_targets, axis=1),
            )

        if initial_belief is None:
            initial_belief = cast_to_32_bit(self.blank())
        rate_scale = jnp.sqrt(jnp.minimum(fixation_count / _FULL_RATE_FIXATION_COUNT, 1))
        return self._fit_batches(
            initial_belief, get_batch, step_count=self.steps, rate_scale=rate_scale, penalty=penalty
        )

    def apply_local_update(
        self, belief: Belief, fixations: Fixations, *, step_size: Scalar, bandwidth: Scalar
    ) -> Belief:
        """Fit the logit change that a grid would make. See `Family.apply_local_update`."""
        probabilities = jax.nn.softmax(self.logits(belief, fixations.points), axis=0)
        errors = GridFamily(self.colors).splat_errors(probabilities, fixations, bandwidth)
        return self.fit_logit_change(belief, step_size * errors, step_count=self.steps // 4)

    def fit_logit_change(
        self,
        belief: Belief,
        logit_change: Float[Array, "colors size size"],
        *,
        step_count: int | None = None,
    ) -> Belief:
        """Fit weights whose logits are those of `belief` plus a change.

        The targets cover the whole field, which preserves predictions where the change is zero.

        Args:
            belief: The weights to start from.
            logit_change: A grid, which is interpolated bilinearly.
            step_count: The number of Adam steps. The default is half of `steps`.

        Returns:
            The fitted weights. If the change is negligible, they equal `belief`.
        """
        batch_points = _get_quasirandom_points(_REHEARSAL_BATCH_COUNT, BATCH_SIZE)
        points = batch_points.reshape(-1, 2)
        # Clipping lets a change of the usual size overturn any prediction, however confident.
        logits = clip_logits(self.logits(belief, points))
        targets = jax.nn.softmax(logits + interpolate_bilinear(logit_change, points), axis=0)
        # Adam's step length does not shrink with the gradient, so at the full learning rate a
        # small change would add noise to the belief.
        changed_fraction = jax.lax.stop_gradient(
            abs(targets - jax.nn.softmax(logits, axis=0)).sum(axis=0).mean() / 2
        )
        rate_scale = jnp.sqrt(jnp.minimum(changed_fraction / _FULL_RATE_CHANGED_FRACTION, 1))
        rate_scale *= changed_fraction > _MIN_CHANGED_FRACTION
        targets = targets.reshape(self.colors, _REHEARSAL_BATCH_COUNT, BATCH_SIZE)
        batch_targets = targets.swapaxes(0, 1) / BATCH_SIZE

        def get_batch(step: Array) -> _Batch:
            index = step % _REHEARSAL_BATCH_COUNT
            return _Batch(batch_points[index], batch_targets[index])

        return self._fit_batches(
            belief, get_batch, step_count=step_count or self.steps // 2, rate_scale=rate_scale / 2
        )

    def _fit_batches(
        self,
        initial_belief: Belief,
        get_batch: Callable[[Array], _Batch],
        *,
        step_count: int,
        rate_scale: Array,
        penalty: Penalty = zero_penalty,
    ) -> Belief:
        """Minimize the cross-entropy on `get_batch(step)`, starting at `rate * rate_scale`."""

        def compute_loss(belief: Belief, step: Array) -> Float[Array, ""]:
            batch = get_batch(step)
            log_probabilities = jax.nn.log_softmax(self.logits(belief, batch.points), axis=0)
            return penalty(belief) - (log_probabilities * batch.weighted_targets).sum()

        def get_learning_rate(step: Array) -> Array:
            return self.rate * rate_scale * (1 - step / step_count)

        optimizer = optax.adam(
            get_learning_rate, b1=0.77, b2=0.97, eps=0.0, eps_root=_ADAM_EPSILON**2
        )
        return minimize(compute_loss, initial_belief, optimizer, step_count=step_count)


def _get_quasirandom_points(batch_count: int, batch_size: int) -> Float[Array, "batches size 2"]:
    """Return Roberts' R2 sequence, any consecutive points of which cover the field evenly."""
    increments = np.array([0.7548776662, 0.5698402910])
    sequence = np.arange(batch_count * batch_size)[:, None] * increments + 0.5
    return jnp.asarray(2 * (sequence % 1) - 1, float).reshape(batch_count, batch_size, 2)
