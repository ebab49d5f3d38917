"""The weakest baseline: uniformly random fixations, and no change detector."""

from jaxtyping import Array, Float, Int, PRNGKeyArray

from secondsight.agents.gaze import Points, Probabilities
from secondsight.agents.state import AgentState, Target
from secondsight.core.geometry import sample_uniform_points
from secondsight.core.precision import use_32_bit_methods
from secondsight.core.pytrees import pytree_dataclass
from secondsight.forward_models.family import Belief, Family, expect


@pytree_dataclass
@use_32_bit_methods
class RandomAgent:
    """An `Agent` that ignores its target, and takes a gradient step on each fixation.

    Attributes:
        family: F, whose weights the beliefs are.
    """

    family: Family

    def init(self, belief: Belief) -> AgentState:
        """Return the state of an agent that holds `belief` and has made no fixation."""
        return AgentState.from_belief(belief)

    def act(
        self, state: AgentState, key: PRNGKeyArray, target: Target
    ) -> tuple[AgentState, Float[Array, "2"]]:
        """Sample a point uniformly from the field."""
        return state, sample_uniform_points(key, 1)[0]

    def observe(
        self, state: AgentState, point: Float[Array, "2"], sensation: Int[Array, ""]
    ) -> AgentState:
        """Take a gradient step on the fixation."""
        return state.push_fixation(point, sensation).fit_latest_fixation(self.family)

    def expect(self, state: AgentState, points: Points) -> Probabilities:
        """Return F's uncalibrated color probabilities."""
        return expect(self.family, state.belief, points)
