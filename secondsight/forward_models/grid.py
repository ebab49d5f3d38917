"""The grid family of F: a grid of logits for each color, interpolated bilinearly."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from secondsight.core.fixations import Fixations
from secondsight.core.geometry import interpolate_bilinear
from secondsight.core.precision import use_32_bit_methods
from secondsight.forward_models.family import (
    Belief,
    Penalty,
    Scalar,
    compute_prior_logits,
    compute_surprisal,
    minimize,
    zero_penalty,
)

Grid = Float[Array, "colors size size"]
"""A value for each color at each node, indexed by [color, y, x]."""

_PRIOR_DISTANCE_WEIGHT = 0.05  # relative to the roughness penalty


@jax.tree_util.register_static
@dataclass(frozen=True)
@use_32_bit_methods
class GridFamily:
    """The `Family` whose belief is a `Grid` of logits.

    An edge can lie between nodes: it is where the interpolated logits of two colors cross.

    Attributes:
        colors: The size of the palette.
        size: The number of nodes along each axis. The outermost lie on the field's boundary.
        step_count: The number of Adam steps in `learn`.
        learning_rate: Adam's initial learning rate.
        smoothness: The weight of the smoothness prior, which straightens edges and propagates
            evidence to nodes that have none.
    """

    colors: int = 7
    size: int = 16
    step_count: int = 24
    learning_rate: float = 2.0
    smoothness: float = 0.003

    @property
    def node_coordinates(self) -> Float[Array, "size"]:
        """The coordinates of the nodes, which are the same on both axes."""
        return jnp.asarray(np.linspace(-1, 1, self.size, dtype=np.float32))

    def blank(self) -> Grid:
        """Return the prior logits at every node."""
        prior_logits = compute_prior_logits(self.colors)
        return jnp.tile(prior_logits[:, None, None], (1, self.size, self.size))

    def logits(self, belief: Grid, points: Float[Array, "n 2"]) -> Float[Array, "colors n"]:
        """Interpolate the grid at `points`."""
        return interpolate_bilinear(belief, points)

    def compute_activations(
        self, belief: Grid, points: Float[Array, "n 2"]
    ) -> Float[Array, "colors n"]:
        """Return the logits, since there is no hidden layer."""
        return self.logits(belief, points)

    def apply_dropout(self, belief: Grid, key: PRNGKeyArray, *, rate: Scalar) -> Grid:
        """Set all logits of a node to 0, with probability `rate` per node."""
        return jnp.where(jax.random.bernoulli(key, rate, (1, self.size, self.size)), 0, belief)

    def permute_colors(self, belief: Belief, order: Int[np.ndarray, "colors"]) -> Belief:
        """Implement `SupportsColorPermutation`."""
        return belief[order]

    def learn(
        self,
        fixations: Fixations,
        *,
        initial_belief: Grid | None = None,
        penalty: Penalty = zero_penalty,
    ) -> Grid:
        """Minimize the log loss plus a smoothness prior by full-batch Adam. See `Family.learn`."""
        blank = self.blank()

        def compute_loss(belief: Grid, _: Array) -> Float[Array, ""]:
            roughness = sum(
                (jnp.diff(belief, order, axis) ** 2).sum() for order in (1, 2) for axis in (1, 2)
            )
            # Without this term, one fixation would color the whole field.
            prior_distance = ((belief - blank) ** 2).sum() * _PRIOR_DISTANCE_WEIGHT
            regularizer = self.smoothness * (roughness + prior_distance)
            regularizer += fixations.valid.sum() * penalty(belief)
            return compute_surprisal(self, belief, fixations).sum() + regularizer

        # The loss is convex and there are few steps, so Adam does best with fast-decaying moments.
        schedule = optax.cosine_decay_schedule(self.learning_rate, self.step_count, alpha=0.1)
        optimizer = optax.adam(schedule, b1=0.7, b2=0.8, eps=1e-3)
        if initial_belief is None:
            initial_belief = blank
        return minimize(compute_loss, initial_belief, optimizer, step_count=self.step_count)

    def apply_local_update(
        self, belief: Grid, fixations: Fixations, *, step_size: Scalar, bandwidth: Scalar
    ) -> Grid:
        """Add the prediction errors to the nearby nodes. See `Family.apply_local_update`."""
        probabilities = jax.nn.softmax(self.logits(belief, fixations.points), axis=0)
        return belief + step_size * self.splat_errors(probabilities, fixations, bandwidth)

    def splat_errors(
        self, probabilities: Float[Array, "colors n"], fixations: Fixations, bandwidth: Scalar
    ) -> Grid:
        """Distribute prediction errors over the nodes.

        Args:
            probabilities: The predictions at `fixations.points`.
            fixations: Their sensations are the targets.
            bandwidth: See `splat_values`.

        Returns:
            The kernel-weighted sum of (one-hot sensation - probabilities) at each node. Where the
            weights total more than 1 it is their mean, because the sum would overshoot.
        """
        errors = jax.nn.one_hot(fixations.sensations, self.colors, axis=0) - probabilities
        errors_and_ones = jnp.concatenate([errors, jnp.ones_like(errors[:1])])
        sums = self.splat_values(errors_and_ones, fixations, bandwidth)
        error_sums = sums[:-1]
        weight_sums = sums[-1:]
        return error_sums / jnp.maximum(weight_sums, 1)

    def splat_values(
        self, values: Float[Array, "channels n"], fixations: Fixations, bandwidth: Scalar
    ) -> Float[Array, "channels size size"]:
        """Distribute per-fixation values over the nodes with a Gaussian kernel whose peak is 1.

        Args:
            values: A column for each fixation.
            fixations: Gives the positions. Invalid rows are ignored.
            bandwidth: The kernel's standard deviation, in field coordinates.

        Returns:
            The kernel-weighted sum of each channel at each node.
        """
        offsets = fixations.points.T[:, :, None] - self.node_coordinates[None, None]
        weights = jnp.exp(-0.5 * (offsets / bandwidth) ** 2) * fixations.valid[None, :, None]
        x_weights, y_weights = weights
        return (values[:, None] * y_weights.T[None]) @ x_weights
