"""`Fixations`: a fixed-capacity buffer of observations, the robot's only evidence about a scene."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from secondsight.core.schema import stored_as

_SAME_POINT_DISTANCE = 1e-3


@stored_as(points="points", sensations="sensations", valid="valid")
class Fixations(NamedTuple):
    """Fixated points and the colors sensed at them.

    Attributes:
        points: The (x, y) coordinates of each fixation.
        sensations: The color index sensed at each point.
        valid: False for rows that are padding.
    """

    points: Float[Array, "*batch n 2"]
    sensations: Int[Array, "*batch n"]
    valid: Bool[Array, "*batch n"]

    @classmethod
    def from_arrays(cls, points: Float[Array, "n 2"], sensations: Int[Array, "n"]) -> "Fixations":
        """Create a buffer in which every row is valid."""
        return cls(points, sensations, jnp.ones(len(points), bool))

    @classmethod
    def init_empty(cls, capacity: int) -> "Fixations":
        """Create a buffer of `capacity` rows, none of which is valid."""
        return cls(
            points=jnp.zeros((capacity, 2)),
            sensations=jnp.zeros(capacity, int),
            valid=jnp.zeros(capacity, bool),
        )

    def push_front(self, point: Float[Array, "2"], sensation: Int[Array, ""]) -> "Fixations":
        """Insert a fixation at index 0 and drop the last row, so that a row's index is its age."""
        return Fixations(
            points=jnp.concatenate([point[None], self.points[:-1]]),
            sensations=jnp.concatenate([sensation[None], self.sensations[:-1]]),
            valid=jnp.concatenate([jnp.ones(1, bool), self.valid[:-1]]),
        )

    def apply_mask(self, mask: Bool[Array, "..."]) -> "Fixations":
        """Invalidate the rows where `mask`, which broadcasts against `valid`, is false."""
        return self._replace(valid=self.valid & mask)


def is_same_point(
    points: Float[Array, "*batch 2"], others: Float[Array, "..."]
) -> Bool[Array, "*batch"]:
    """Return whether two fixations are close enough for one to be a retest of the other."""
    return abs(points - others).max(axis=-1) < _SAME_POINT_DISTANCE
