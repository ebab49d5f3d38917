"""`AgentState`: the belief, the bounded memory and the counters that an agent's parts share."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PyTree

from secondsight.agents.detector import MAX_WINDOW_LENGTH, DetectorState
from secondsight.core.fixations import Fixations
from secondsight.core.pytrees import tree_select, tree_take
from secondsight.core.schema import INLINE, stored_as
from secondsight.forward_models.family import Belief, Family, predict_colors, update_online

MEMORY_SIZE = MAX_WINDOW_LENGTH  # the memory holds exactly one full evidence window
NO_TARGET = -1

type Target = int | Int[Array, ""]
"""The index of a color to find, or `NO_TARGET`."""


def is_statically_untargeted(target: Target) -> bool:
    """Return whether `target` is the constant `NO_TARGET`, so that no search need be compiled."""
    return isinstance(target, int) and target == NO_TARGET


@stored_as(target="target", step_count="looks", initial_belief="held")
class TargetSearchState(NamedTuple):
    """The progress of a search for a color.

    Attributes:
        target: The latest requested color, or `NO_TARGET`.
        step_count: The number of fixations that have missed it.
        initial_belief: The belief before those fixations.
    """

    target: Int[Array, "*batch"]
    step_count: Int[Array, "*batch"]
    initial_belief: Belief

    @classmethod
    def init_idle(cls, belief: Belief) -> "TargetSearchState":
        """Create the state of an agent that has no target."""
        return cls(jnp.full((), NO_TARGET, int), jnp.zeros((), int), belief)

    def record_request(
        self, target: Target, belief: Belief, memory: Fixations
    ) -> "TargetSearchState":
        """Continue the search, or start anew if `target` is another color or was just found.

        Args:
            target: The requested color.
            belief: The agent's current belief.
            memory: The agent's fixations, latest first.
        """
        idle = TargetSearchState.init_idle(belief)
        if is_statically_untargeted(target):
            return idle
        continued = self._replace(step_count=self.step_count + 1)
        restarted = idle._replace(target=jnp.asarray(target))
        is_found = memory.sensations[0] == target
        return tree_select((target == self.target) & ~is_found, continued, restarted)

    def select_fixations(self, memory: Fixations) -> Fixations:
        """Mask `memory`, which is ordered latest first, to the fixations of this search."""
        return memory.apply_mask(jnp.arange(len(memory.valid)) < self.step_count)


@stored_as(
    belief="belief",
    prior_belief="prior",
    memory="memory",
    detector=INLINE,
    target_search="hunt",
    rule_state="mood",
    coverage="coverage",
    replay_buffer="replay_buffer",
    inference="inference",
)
class AgentState(NamedTuple):
    """The state of an agent between fixations. Its size is constant.

    Attributes:
        belief: The current weights of F.
        prior_belief: The belief about the scene before the latest evidence window opened.
        memory: The last `MEMORY_SIZE` fixations, latest first.
        detector: The change detector's counters.
        target_search: The gaze policy's progress toward a requested color.
        rule_state: The update rule's own state, or None if it has none.
        coverage: How long ago each region was seen, or None if the gaze policy uses the memory.
        replay_buffer: The fixations for experience replay, or None if the agent does none.
        inference: The posterior over operators and its prior, or None if the agent has none.
    """

    belief: Belief
    prior_belief: Belief
    memory: Fixations
    detector: DetectorState
    target_search: TargetSearchState
    rule_state: PyTree = None
    coverage: PyTree = None
    replay_buffer: PyTree = None
    inference: PyTree = None

    @classmethod
    def from_belief(cls, belief: Belief) -> "AgentState":
        """Create a state with an empty memory, no open window and no target."""
        return cls(
            belief=belief,
            prior_belief=belief,
            memory=Fixations.init_empty(MEMORY_SIZE),
            detector=DetectorState.init_closed(),
            target_search=TargetSearchState.init_idle(belief),
        )

    @property
    def evidence(self) -> Fixations:
        """The memory, masked to the fixations in the open evidence window."""
        return self.get_recent_fixations(self.detector.steps_since_detection)

    def get_recent_fixations(self, count: Int[Array, ""]) -> Fixations:
        """Mask the memory to its latest `count` fixations."""
        return self.memory.apply_mask(jnp.arange(MEMORY_SIZE) < count)

    def find_contradictions(self, family: Family) -> Fixations:
        """Mask the evidence to the sensations that differ from the prior belief's prediction."""
        evidence = self.evidence
        predicted_colors = predict_colors(family, self.prior_belief, evidence.points)
        return evidence.apply_mask(evidence.sensations != predicted_colors)

    def push_fixation(self, point: Float[Array, "2"], sensation: Int[Array, ""]) -> "AgentState":
        """Add a fixation to the memory, without changing the belief."""
        return self._replace(memory=self.memory.push_front(point, sensation))

    def fit_latest_fixation(self, family: Family) -> "AgentState":
        """Update the belief by one gradient step on the latest fixation in the memory."""
        latest = tree_take(self.memory, slice(1))
        return self._replace(belief=update_online(family, self.belief, latest))
