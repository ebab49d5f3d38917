"""The agent of Think-v1: the posterior agent, with its updates chosen by a policy.

An evidence window stays open only while the policy revises at every step. A surprise that it lets
pass therefore directs neither the gaze nor a later revision, and only `APPLY` can still use it.
"""

from collections.abc import Callable
from dataclasses import replace

import jax
import jax.numpy as jnp
from jax.custom_batching import sequential_vmap
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from secondsight.agents.controlled import ControlledAgent, UpdateAction
from secondsight.agents.coverage import NODES, CoveragePolicy, CoverageState
from secondsight.agents.gaze import Points, Probabilities
from secondsight.agents.introspection import IntrospectionState, PredictionSnapshot
from secondsight.agents.metacognitive import build_metacognitive_agent
from secondsight.agents.posterior_agent import PosteriorAgent
from secondsight.agents.posterior_state import Inference
from secondsight.agents.replay import ReplayBuffer
from secondsight.agents.state import MEMORY_SIZE, NO_TARGET, AgentState, Target
from secondsight.core.fixations import Fixations
from secondsight.core.precision import use_32_bit_methods
from secondsight.core.pytrees import pytree_dataclass, tree_select
from secondsight.core.schema import stored_as
from secondsight.forward_models.family import Belief, compute_surprisal, expect
from secondsight.metacog.model import Model
from secondsight.metacog.monitoring.change_rate import ChangeRateEstimator
from secondsight.metacog.revision.commitment import Commitment
from secondsight.metacog.revision.history import ChangeHistory, LatestChange
from secondsight.metacog.revision.particles import Particles
from secondsight.metacog.revision.posterior import ChangePosterior, HypothesisValues
from secondsight.metacog.revision.sources import Sources

RECENT_FIXATION_COUNT = 16  # that `APPLY` can use, and that the signal `unexplained` counts
# Sharp edges weigh less than in the default agent, because `LOOK` does not refine them. The costs
# of Think-v1 were chosen with these values.
_COVERAGE_POLICY = CoveragePolicy(edge_weight=200.0, edge_floor=0.05)
_VISITED_RADIUS = 0.17
_VISITED_SLOPE = 30.0

# The parts of this agent's state are stored only in checkpoints of PPO, under their Python names.
_CHECKPOINTED_TYPES = (
    ChangeHistory,
    ChangePosterior,
    ChangeRateEstimator,
    Commitment,
    CoverageState,
    HypothesisValues,
    Inference,
    IntrospectionState,
    LatestChange,
    Particles,
    PredictionSnapshot,
    ReplayBuffer,
    Sources,
)
for _state_type in _CHECKPOINTED_TYPES:
    stored_as(**{name: name for name in _state_type._fields})(_state_type)


@pytree_dataclass
@use_32_bit_methods
class ControlledPosteriorAgent(ControlledAgent):
    """A `ControlledAgent` that keeps its posterior over operators between steps.

    Under `vmap`, `act` and `apply_update` process one row at a time. Both have nested conditions
    with expensive branches, all of which a batch would run for every row.
    """

    agent: PosteriorAgent

    def init(self, belief: Belief) -> AgentState:
        """Return the state of an agent that holds `belief` and has made no fixation."""
        return self.agent.init(belief)

    def act(
        self, state: AgentState, key: PRNGKeyArray, target: Target
    ) -> tuple[AgentState, Float[Array, "2"]]:
        """Select the point at which there is most to learn. Think has no `target`."""
        return state, sequential_vmap(_select_fixation)(self.agent, state, key)

    def observe(
        self, state: AgentState, point: Float[Array, "2"], sensation: Int[Array, ""]
    ) -> AgentState:
        """Record a fixation, which opens an evidence window if it is a surprise."""
        state = self.agent.record_observation(state, point, sensation)
        # Any sensation counts as a visit to the believed objects nearby. Otherwise the gaze would
        # stay on a changed object until the belief is updated, and a blind update would find it.
        distances = jnp.linalg.norm(NODES - point[None], axis=1)
        is_unvisited = jax.nn.sigmoid(_VISITED_SLOPE * (distances - _VISITED_RADIUS))
        color_ages = 1 + (state.coverage.color_ages - 1) * is_unvisited[None]
        return state._replace(coverage=state.coverage._replace(color_ages=color_ages))

    def apply_update(
        self, state: AgentState, key: PRNGKeyArray, action: Int[Array, ""]
    ) -> AgentState:
        """Update the belief by one `UpdateAction`. All but `REVISE` close an open window.

        Args:
            state: The state after `observe`.
            key: Unused, because the posterior is deterministic.
            action: `LEARN` takes F's online step on the latest fixation. `REVISE` adds it to the
                open window's posterior, and writes the leading change into the belief. `APPLY`
                does the same for all recent fixations since the earliest that is still a surprise.

        Returns:
            The state with the updated belief.
        """
        return sequential_vmap(_apply_update)(self.agent, state, action)

    def _predict_before_update(self, state: AgentState, points: Points) -> Probabilities:
        return expect(self.family, state.belief, points)

    def _get_counted_fixations(self, state: AgentState) -> Fixations:
        return state.get_recent_fixations(jnp.array(RECENT_FIXATION_COUNT))


def build_controlled_agent(model: Model) -> ControlledAgent:
    """Wrap the default agent of `model`. One without a posterior is controlled as in Think-v0."""
    agent = build_metacognitive_agent(model)
    if isinstance(agent, PosteriorAgent):
        return ControlledPosteriorAgent(replace(agent, coverage=_COVERAGE_POLICY))
    return ControlledAgent(agent)


def _select_fixation(
    agent: PosteriorAgent, state: AgentState, key: PRNGKeyArray
) -> Float[Array, "2"]:
    _, point = agent.act(state, key, NO_TARGET)
    return point


def _apply_update(agent: PosteriorAgent, state: AgentState, action: Int[Array, ""]) -> AgentState:
    rule = agent.update_rule
    is_revise = action == UpdateAction.REVISE
    is_apply = action == UpdateAction.APPLY

    def revise_belief(state: AgentState) -> AgentState:
        pending_count = state.detector.steps_since_detection - state.inference.processed_count
        monitor = state.rule_state._replace(steps_since_revision=pending_count)
        return rule.revise_belief(state._replace(rule_state=monitor))

    state = _update_state_if(action == UpdateAction.LEARN, rule.apply_gradient_step, state)
    state = _update_state_if(
        is_apply & (state.inference.processed_count == 0),
        lambda state: _open_window_at_earliest_surprise(agent, state),
        state,
    )
    state = _update_state_if(
        (is_revise | is_apply) & state.detector.is_window_open, revise_belief, state
    )
    detector = tree_select(is_revise, agent.detector, replace(agent.detector, timeout_steps=1.0))
    return replace(agent, detector=detector).close_expired_window(state)


def _open_window_at_earliest_surprise(agent: PosteriorAgent, state: AgentState) -> AgentState:
    """Start the window at the earliest recent fixation that surprises the belief, if any does."""
    recent = state.get_recent_fixations(jnp.array(RECENT_FIXATION_COUNT))
    probabilities = jnp.exp(-compute_surprisal(agent.family, state.belief, recent))
    is_surprise = recent.valid & (probabilities < agent.detector.detection_threshold)
    window_length = (is_surprise * (jnp.arange(MEMORY_SIZE) + 1)).max()
    return state._replace(detector=state.detector._replace(steps_since_detection=window_length))


def _update_state_if(
    condition: Bool[Array, ""], update: Callable[[AgentState], AgentState], state: AgentState
) -> AgentState:
    return jax.lax.cond(condition, update, lambda state: state, state)
