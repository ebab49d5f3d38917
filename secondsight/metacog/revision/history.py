"""What the changes so far say about the next one: Dirichlet counts, and the latest change."""

from enum import IntEnum
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from secondsight.core.constants import DEFAULT_CHANGE_RATE
from secondsight.forward_models.polytope.units import Weights

MAX_MEMBER_COUNT = 8  # of the units that one change applies to
MAX_CODE_COUNT = 32

_COUNT_DECAY_PER_CHANGE = 0.95
_COUNT_DECAY_PER_FIXATION = 0.999
_CODE_CONCENTRATION = 12.0
_RELATION_PSEUDOCOUNTS = (1.8, 0.08, 0.06, 0.06)
_PRIOR_FIXATION_COUNT = 100.0  # the weight of the prior change rate and noise rate
_PRIOR_NOISE_RATE = 0.001


class Relation(IntEnum):
    """How a change is related to the scene and to the previous change.

    `INDEPENDENT` selects an object by its area, and `SHARED_COLOR` all objects of that one's color.
    `REPEATED` applies the previous change to its result, and `REVERSED` undoes it.
    """

    INDEPENDENT = 0
    SHARED_COLOR = 1
    REPEATED = 2
    REVERSED = 3


class LatestChange(NamedTuple):
    """The latest change that the robot committed to.

    Attributes:
        cleared: The rows that it cleared, padded with unused ones.
        is_written: Which rows of the belief it wrote.
        linear: Its linear map.
        code: Its discovered operator.
    """

    cleared: Float[Array, "members row"]
    is_written: Bool[Array, "units"]
    linear: Float[Array, "2 2"]
    code: Int[Array, ""]


class ChangeHistory(NamedTuple):
    """Exponentially decayed counts of what the robot inferred. Its size is constant.

    Attributes:
        latest: The latest change.
        code_counts: The changes of each discovered operator.
        relation_counts: The changes of each `Relation`.
        change_count: All changes.
        noise_count: The sensations that were attributed to sensor noise.
        fixation_count: The fixations among which those two were counted.
    """

    latest: LatestChange
    code_counts: Float[Array, "codes"]
    relation_counts: Float[Array, "relations"]
    change_count: Float[Array, ""]
    noise_count: Float[Array, ""]
    fixation_count: Float[Array, ""]

    @classmethod
    def init_empty(cls, belief: Weights) -> "ChangeHistory":
        """Create the history before any fixation. Only the shape of `belief` is used."""
        unit_count, row_size = belief.shape
        latest = LatestChange(
            cleared=jnp.zeros((MAX_MEMBER_COUNT, row_size)),
            is_written=jnp.zeros(unit_count, bool),
            linear=jnp.eye(2),
            code=jnp.zeros((), int),
        )
        return cls(
            latest=latest,
            code_counts=jnp.zeros(MAX_CODE_COUNT),
            relation_counts=jnp.zeros(len(Relation)),
            change_count=jnp.zeros(()),
            noise_count=jnp.zeros(()),
            fixation_count=jnp.zeros(()),
        )

    @property
    def change_rate(self) -> Float[Array, ""]:
        """The probability of a change after a fixation."""
        return self._estimate_rate(self.change_count, DEFAULT_CHANGE_RATE)

    @property
    def noise_rate(self) -> Float[Array, ""]:
        """The probability that a sensation is wrong."""
        return self._estimate_rate(self.noise_count, _PRIOR_NOISE_RATE)

    @property
    def relation_probabilities(self) -> Float[Array, "relations"]:
        """The probability that the next change has each `Relation`."""
        counts = self.relation_counts + jnp.array(_RELATION_PSEUDOCOUNTS)
        return counts / counts.sum()

    def compute_code_factors(self, frequencies: Float[Array, "codes"]) -> Float[Array, "codes"]:
        """Return each code's adapted probability, divided by its frequency in the log."""
        counts = _CODE_CONCENTRATION + self.code_counts / (frequencies + 1e-6)
        return counts / (_CODE_CONCENTRATION + self.code_counts.sum())

    def count_fixation(self) -> "ChangeHistory":
        """Advance by one fixation."""
        return self._replace(
            change_count=_COUNT_DECAY_PER_FIXATION * self.change_count,
            noise_count=_COUNT_DECAY_PER_FIXATION * self.noise_count,
            fixation_count=_COUNT_DECAY_PER_FIXATION * self.fixation_count + 1,
        )

    def count_change(
        self, code_shares: Float[Array, "codes"], relation_shares: Float[Array, "relations"]
    ) -> "ChangeHistory":
        """Add one inferred change. Each argument sums to the probability that it occurred."""
        probability = relation_shares.sum()
        decay = _COUNT_DECAY_PER_CHANGE**probability
        return self._replace(
            code_counts=decay * self.code_counts + code_shares,
            relation_counts=decay * self.relation_counts + relation_shares,
            change_count=self.change_count + probability,
        )

    def _estimate_rate(self, count: Float[Array, ""], prior_rate: float) -> Float[Array, ""]:
        prior_count = prior_rate * _PRIOR_FIXATION_COUNT
        return (count + prior_count) / (self.fixation_count + _PRIOR_FIXATION_COUNT)
