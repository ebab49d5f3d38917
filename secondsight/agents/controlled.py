"""The agent of Think-v0: the metacognitive agent, with its updates chosen by a policy."""

from enum import IntEnum

import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from secondsight.agents.gaze import Points, Probabilities, compute_uncertainty
from secondsight.agents.introspection import MAX_SURPRISAL
from secondsight.agents.metacognitive import (
    MetacognitiveAgent,
    build_metacognitive_agent,
)
from secondsight.agents.monitored_rule import MonitoredRule
from secondsight.agents.state import MEMORY_SIZE, AgentState, Target
from secondsight.core.backend import sparse_cond
from secondsight.core.fixations import Fixations
from secondsight.core.precision import use_32_bit_methods
from secondsight.core.pytrees import pytree_dataclass, tree_select, tree_take
from secondsight.forward_models.family import Belief, Family, predict_colors
from secondsight.metacog.model import Model

MAX_UNEXPLAINED_COUNT = 8  # the signal `unexplained` saturates here
SIGNAL_NAMES = ("surprise", "doubt", "inquiry", "unexplained")  # observation keys of Think


class UpdateAction(IntEnum):
    """The actions of Think: what to do with the latest fixation.

    `LOOK` leaves the belief unchanged, `LEARN` takes a gradient step, `REVISE` revises through M,
    and `APPLY` applies the discovered operator that best explains the evidence.
    """

    LOOK = 0
    LEARN = 1
    REVISE = 2
    APPLY = 3


UPDATE_ACTIONS = tuple(action.name.lower() for action in UpdateAction)


@pytree_dataclass
@use_32_bit_methods
class ControlledAgent:
    """An `Agent` whose `observe` runs only the detector. `apply_update` changes the belief.

    It has no monitor: its policy reads `compute_signals` in place of the state vector.

    Attributes:
        agent: Supplies the detector, the gaze policy and M.
    """

    agent: MetacognitiveAgent

    @classmethod
    def from_model(cls, model: Model) -> "ControlledAgent":
        """Wrap the default agent of `model`."""
        return cls(build_metacognitive_agent(model))

    @property
    def family(self) -> Family:
        """F, whose weights the beliefs are."""
        return self.agent.family

    def init(self, belief: Belief) -> AgentState:
        """Return the state of an agent that holds `belief` and has made no fixation."""
        return self.agent.init(belief)._replace(rule_state=None)

    def act(
        self, state: AgentState, key: PRNGKeyArray, target: Target
    ) -> tuple[AgentState, Float[Array, "2"]]:
        """Select a point with the wrapped agent's gaze policy."""
        return self.agent.act(state, key, target)

    def observe(
        self, state: AgentState, point: Float[Array, "2"], sensation: Int[Array, ""]
    ) -> AgentState:
        """Record a fixation, which may open or close an evidence window."""
        state = self.agent.record_observation(state, point, sensation)
        return self.agent.close_expired_window(state)

    def expect(self, state: AgentState, points: Points) -> Probabilities:
        """Return the calibrated probability of each color at each point."""
        return self.agent.expect(state, points)

    def apply_update(
        self, state: AgentState, key: PRNGKeyArray, action: Int[Array, ""]
    ) -> AgentState:
        """Update the belief by one `UpdateAction`.

        In an open window, M receives the prior belief and the window's fixations. Otherwise it
        receives the current belief and the latest fixation.

        Args:
            state: The state after `observe`.
            key: Samples the operators that `APPLY` compares.
            action: The value of an `UpdateAction`.

        Returns:
            The state with the updated belief.
        """
        fitted_belief = state.fit_latest_fixation(self.family).belief
        belief = tree_select(action == UpdateAction.LEARN, fitted_belief, state.belief)
        prior_belief = tree_select(state.detector.is_window_open, state.prior_belief, state.belief)
        operands = (self.agent.update_rule, prior_belief, _get_evidence_or_latest(state))
        belief = sparse_cond(action == UpdateAction.REVISE, _apply_reviser, belief, *operands)
        belief = sparse_cond(action == UpdateAction.APPLY, _apply_operator, belief, *operands, key)
        return state._replace(belief=belief)

    def compute_signals(self, state: AgentState) -> dict[str, Float[Array, "1"]]:
        """Compute the policy's observations of the agent.

        Returns:
            A value from 0 to 1 for each of `SIGNAL_NAMES`: the surprisal of the latest sensation,
            the uncertainty at its point, the length of the evidence window, and the number of its
            fixations that the belief mispredicts.
        """
        latest = tree_take(state.memory, 0)
        probabilities = self._predict_before_update(state, latest.points[None])
        evidence = self._get_counted_fixations(state)
        predicted_colors = predict_colors(self.family, state.belief, evidence.points)
        mispredicted = evidence.apply_mask(evidence.sensations != predicted_colors)
        signals = {
            "surprise": -jnp.log(probabilities[0, latest.sensations]) / MAX_SURPRISAL,
            "doubt": compute_uncertainty(probabilities)[0],
            "inquiry": state.detector.steps_since_detection / MEMORY_SIZE,
            "unexplained": mispredicted.valid.sum() / MAX_UNEXPLAINED_COUNT,
        }
        return {name: jnp.clip(signals[name], 0, 1)[None] for name in SIGNAL_NAMES}

    def _predict_before_update(self, state: AgentState, points: Points) -> Probabilities:
        return self.agent.predict_uncalibrated(state, points)

    def _get_counted_fixations(self, state: AgentState) -> Fixations:
        return _get_evidence_or_latest(state)


def _get_evidence_or_latest(state: AgentState) -> Fixations:
    return state.get_recent_fixations(jnp.maximum(state.detector.steps_since_detection, 1))


def _apply_reviser(
    _: Belief, rule: MonitoredRule, prior_belief: Belief, evidence: Fixations
) -> Belief:
    return rule.revise_from_evidence(prior_belief, evidence)


def _apply_operator(
    _: Belief, rule: MonitoredRule, prior_belief: Belief, evidence: Fixations, key: PRNGKeyArray
) -> Belief:
    return rule.apply_best_operator(prior_belief, evidence, key)
