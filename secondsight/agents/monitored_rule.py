"""`MonitoredRule`: what the metacognitive update rules of all families share.

In an evidence window, M revises the belief (System 2). Outside one, or when an optional gate saves
that cost, F takes a gradient step (System 1).
"""

from abc import abstractmethod
from dataclasses import KW_ONLY

import jax
from jaxtyping import Array, Bool, PRNGKeyArray

from secondsight.agents.gaze import Points, Probabilities
from secondsight.agents.introspection import (
    IntrospectionState,
    compute_state_vector,
    init_monitor,
    update_monitor,
)
from secondsight.agents.state import AgentState
from secondsight.agents.update_rule import UpdateRule
from secondsight.core.fixations import Fixations
from secondsight.core.pytrees import pytree_dataclass
from secondsight.forward_models.family import Belief
from secondsight.metacog.monitoring.calibrator import Calibrator
from secondsight.metacog.monitoring.gate import Gate


@pytree_dataclass
class MonitoredRule(UpdateRule):
    """An update rule with a state vector. Its `rule_state` is an `IntrospectionState`.

    Attributes:
        calibrator: Calibrates F's probabilities.
        gate: Selects the fixations in a window that lead to a revision. None selects all.
    """

    calibrator: Calibrator
    _: KW_ONLY
    gate: Gate | None = None

    @abstractmethod
    def revise_from_evidence(self, belief: Belief, evidence: Fixations) -> Belief:
        """Revise `belief` in one call, from the fixations since a surprise, latest first."""

    @abstractmethod
    def apply_best_operator(self, belief: Belief, evidence: Fixations, key: PRNGKeyArray) -> Belief:
        """Apply only the discovered operator, or none, that best explains such evidence."""

    def init_rule_state(self, belief: Belief) -> IntrospectionState:
        """Return the monitor before any fixation."""
        return init_monitor(self.family, belief)

    def update_belief(self, state: AgentState) -> AgentState:
        """Process the latest fixation by a revision or by a gradient step."""
        state = self.monitor_fixation(state)
        return jax.lax.cond(
            self.should_revise(state), self.revise_belief, self.apply_gradient_step, state
        )

    def monitor_fixation(self, state: AgentState) -> AgentState:
        """Advance the monitor by the latest fixation, which the belief must not include yet."""
        return state._replace(rule_state=update_monitor(self.calibrator, state.rule_state, state))

    def should_revise(self, state: AgentState) -> Bool[Array, ""]:
        """Return whether a window and the gate are open."""
        if self.gate is None:
            return state.detector.is_window_open
        features = compute_state_vector(self.family, state.rule_state, state)
        return self.gate.is_open(features) & state.detector.is_window_open

    def apply_gradient_step(self, state: AgentState) -> AgentState:
        """Update the belief by F's online step on the latest fixation."""
        return state.fit_latest_fixation(self.family)

    def predict_calibrated(self, state: AgentState, points: Points) -> Probabilities:
        """Return the calibrator's probabilities."""
        return self.calibrator(state.belief, points)
