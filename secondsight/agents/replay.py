"""Experience replay: repeats F's online update on remembered fixations that it now mispredicts.

Each online update forgets a little of the earlier ones. With replay, a polytope belief becomes as
accurate as a batch fit to the same fixations.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from secondsight.core.fixations import Fixations, is_same_point
from secondsight.core.pytrees import pytree_dataclass, tree_take
from secondsight.forward_models.family import (
    Belief,
    Family,
    Scalar,
    compute_surprisal,
    update_online,
)

BUFFER_SIZE = 384
REPLAYS_PER_STEP = 2

_PRIORITY_DECAY = 0.2  # for each earlier replay


class ReplayBuffer(NamedTuple):
    """The last `BUFFER_SIZE` fixations, latest first, and how often each has been replayed."""

    fixations: Fixations
    replay_counts: Int[Array, "*batch rows"]

    @classmethod
    def init_empty(cls) -> "ReplayBuffer":
        """Create the buffer before any fixation."""
        return cls(Fixations.init_empty(BUFFER_SIZE), jnp.zeros(BUFFER_SIZE, int))

    def push_fixation(self, point: Float[Array, "2"], sensation: Int[Array, ""]) -> "ReplayBuffer":
        """Add a fixation, which supersedes any at the same point, and drop the oldest."""
        counts = jnp.append(0, self.replay_counts[:-1])
        others = self.fixations.apply_mask(~is_same_point(self.fixations.points, point[None]))
        return ReplayBuffer(others.push_front(point, sensation), counts)

    def forget_fixations(
        self, is_changed: Bool[Array, "rows"], window_length: Int[Array, ""]
    ) -> "ReplayBuffer":
        """Drop the fixations where the scene has changed, except the latest `window_length`."""
        is_outdated = is_changed & (jnp.arange(BUFFER_SIZE) >= window_length)
        return self._replace(fixations=self.fixations.apply_mask(~is_outdated))


@pytree_dataclass
class ReplayPolicy:
    """Selects the fixations to replay and to forget.

    Attributes:
        max_probability: A fixation is replayed if the belief gives its sensation less than this.
        min_probability: One with less than this is taken for noise, or for outdated.
        max_replay_count: The most replays of one fixation.
        forgetting_radius: Around evidence of a change, the fixations before it are dropped.
    """

    max_probability: Scalar = 0.6
    min_probability: Scalar = 0.015
    max_replay_count: Scalar = 8.0
    forgetting_radius: Scalar = 0.35

    def forget_near_latest(
        self, buffer: ReplayBuffer, *, is_changed: Bool[Array, ""], window_length: Int[Array, ""]
    ) -> ReplayBuffer:
        """If the latest fixation `is_changed`, drop those near it that precede its window."""
        points = buffer.fixations.points
        is_near = jnp.linalg.norm(points - points[:1], axis=1) < self.forgetting_radius
        return buffer.forget_fixations(is_changed & is_near, window_length)

    def replay_fixations(
        self, family: Family, belief: Belief, buffer: ReplayBuffer
    ) -> tuple[Belief, ReplayBuffer]:
        """Update `belief` from the `REPLAYS_PER_STEP` fixations that it predicts worst."""
        probabilities = jnp.exp(-compute_surprisal(family, belief, buffer.fixations))
        is_eligible = (
            (probabilities < self.max_probability)
            & (probabilities > self.min_probability)
            & (buffer.replay_counts < self.max_replay_count)
            & buffer.fixations.valid
        )
        priorities = (
            is_eligible * (1 - probabilities) / (1 + _PRIORITY_DECAY * buffer.replay_counts)
        )
        _, rows = jax.lax.top_k(priorities, REPLAYS_PER_STEP)

        def replay_row(index: Int[Array, ""], belief: Belief) -> Belief:
            return update_online(family, belief, tree_take(buffer.fixations, rows[index, None]))

        belief = jax.lax.fori_loop(0, is_eligible[rows].sum(), replay_row, belief)
        counts = buffer.replay_counts.at[rows].add(1 * is_eligible[rows])
        return belief, buffer._replace(replay_counts=counts)
