"""`UpdateRule`: the part of an agent that updates its belief once a change is detected.

To add a rule, write a module like `gradient`: a subclass with the two abstract methods, and a
function that composes it with a detector and a gaze policy. List that function in `roster.AGENTS`.
"""

from abc import ABC, abstractmethod

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray, PyTree

from secondsight.agents.gaze import Points, Probabilities, Scores
from secondsight.agents.state import AgentState
from secondsight.core.pytrees import pytree_dataclass
from secondsight.forward_models.family import Belief, Family, expect


@pytree_dataclass
class UpdateRule(ABC):
    """How to explain the fixations in an evidence window, and where to collect the next one.

    Subclasses are pytree dataclasses too. Their `float` fields are tunable hyperparameters.

    Attributes:
        family: F, whose weights the beliefs are.
    """

    family: Family

    @abstractmethod
    def revise_belief(self, state: AgentState) -> AgentState:
        """Update the belief from `state.evidence`, which includes the latest fixation."""

    @abstractmethod
    def compute_acquisition(self, state: AgentState, points: Points) -> Scores:
        """Score how much a fixation at each point would reveal about the detected change."""

    def init_rule_state(self, belief: Belief) -> PyTree:
        """Return the initial value of `AgentState.rule_state`."""
        return None

    def update_belief(self, state: AgentState) -> AgentState:
        """Process the latest fixation: revise if a window is open, else take a gradient step."""
        return jax.lax.cond(
            state.detector.is_window_open,
            self.revise_belief,
            lambda state: state.fit_latest_fixation(self.family),
            state,
        )

    def finalize_belief(self, state: AgentState) -> Belief:
        """Return the belief to keep when the evidence window closes."""
        return state.belief

    def predict_uncalibrated(self, state: AgentState, points: Points) -> Probabilities:
        """Return the color probabilities that the detector and the gaze policy use."""
        return expect(self.family, state.belief, points)

    def predict_calibrated(self, state: AgentState, points: Points) -> Probabilities:
        """Return the probabilities that the agent reports, with the same most probable colors."""
        return self.predict_uncalibrated(state, points)

    def predict_target_location(
        self, state: AgentState, key: PRNGKeyArray, points: Points
    ) -> Scores:
        """Return a bonus for the points where a missed target may be, contrary to the belief."""
        return jnp.zeros(len(points))
