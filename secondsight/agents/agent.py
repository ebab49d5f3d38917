"""The `Agent` protocol, one agent step, and the composition that our agents share.

A `ChangeDetectingAgent` is a change detector, a gaze policy and an update rule. It reacts to a
surprise as follows.

1. While sensations match the belief, the gaze policy covers the field, and each fixation updates
   the belief by one gradient step.
2. A sensation with a low predicted probability is a *surprise*. `record_observation` then saves the
   current belief as the *prior belief*, and the detector opens an *evidence window*.
3. While the window is open, the update rule revises the belief from all fixations in it. The
   grid's rule, `ReviserRule`, calls M's reviser on the prior belief and that evidence. The
   rule's acquisition score also draws the gaze to the points that would reveal most of the change.
4. After a run of unsurprising fixations, or when the memory is full, `close_expired_window` ends
   the window, and step 1 applies again. An extreme surprise starts a new window at once.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from secondsight.agents.coverage import NODES, CoveragePolicy, CoverageState
from secondsight.agents.detector import DetectorParams, update_detector
from secondsight.agents.gaze import GazePolicy, Points, Probabilities, Scores
from secondsight.agents.replay import ReplayBuffer, ReplayPolicy
from secondsight.agents.state import NO_TARGET, AgentState, Target
from secondsight.agents.update_rule import UpdateRule
from secondsight.core.backend import AnyArray
from secondsight.core.precision import use_32_bit_methods
from secondsight.core.pytrees import pytree_dataclass, tree_select, tree_take
from secondsight.forward_models.family import Belief, Family, compute_surprisal, expect


@runtime_checkable
class Agent(Protocol):
    """A pytree with four pure functions, so that whole episodes can be batched and compiled."""

    def init(self, belief: Belief) -> PyTree:
        """Return the state of an agent that holds `belief`. The state has a field `belief`."""

    def act(
        self, state: PyTree, key: PRNGKeyArray, target: Target
    ) -> tuple[PyTree, Float[AnyArray, "2"]]:
        """Select a point at which to find the color `target` or, given `NO_TARGET`, to learn.

        Returns:
            The state, which may record the request but has the same belief, and the point.
        """

    def observe(self, state: PyTree, point: Float[Array, "2"], sensation: Int[Array, ""]) -> PyTree:
        """Return the state after sensing the color index `sensation` at `point`."""

    def expect(self, state: PyTree, points: Points) -> Float[AnyArray, "n colors"]:
        """Return the probability of each color at each point. Evaluations score this."""


@runtime_checkable
class UncalibratedPredictor(Protocol):
    """An optional method of an `Agent`."""

    def predict_uncalibrated(self, state: PyTree, points: Points) -> Probabilities:
        """Return probabilities that are cheaper than `expect`, with the same argmax."""


class FixationResult(NamedTuple):
    """The environment's response to a requested fixation.

    Attributes:
        point: The point that was fixated.
        sensation: The color index sensed there.
        extra: Any pytree for the caller, such as the next environment state. The agent does not
            see it.
    """

    point: Float[AnyArray, "*batch 2"]
    sensation: Int[AnyArray, "*batch"]
    extra: PyTree = None


def step_agent(
    agent: Agent,
    state: PyTree,
    key: PRNGKeyArray,
    fixate: Callable[[AnyArray], FixationResult],
    *,
    target: Target | AnyArray = NO_TARGET,
) -> tuple[PyTree, FixationResult]:
    """Run one step: the agent selects a point, the environment senses it, and the agent observes.

    Args:
        agent: Any agent. One that runs in plain Python works too, outside `jit`.
        state: Its state.
        key: The key for `agent.act`.
        fixate: The environment, as a function of the requested point.
        target: The color to find, or `NO_TARGET`.

    Returns:
        The agent's next state, and the result of `fixate`.
    """
    state, point = agent.act(state, key, target)
    result = fixate(point)
    return agent.observe(state, result.point, result.sensation), result


def predict_agent_colors(
    agent: Agent, state: PyTree, points: Float[AnyArray, "n 2"]
) -> Int[AnyArray, "n"]:
    """Return the most probable color at each point, skipping calibration if the agent can."""
    if isinstance(agent, UncalibratedPredictor):
        return agent.predict_uncalibrated(state, points).argmax(axis=1)
    return agent.expect(state, points).argmax(axis=1)


@pytree_dataclass
@use_32_bit_methods
class ChangeDetectingAgent[Rule: UpdateRule]:
    """An `Agent` that is composed of three parts, as the module's docstring describes.

    Attributes:
        detector: Decides when an evidence window opens and closes.
        gaze: Selects the fixations.
        update_rule: Updates the belief and predicts from it.
        coverage: Scores the candidates outside a window. With None, `gaze` scores them from the
            memory, as the agent of the grid and MLP families was trained to.
        replay: Replays remembered fixations outside a window. With None, each is learned once.
    """

    detector: DetectorParams
    gaze: GazePolicy
    update_rule: Rule
    coverage: CoveragePolicy | None = None
    replay: ReplayPolicy | None = None

    @property
    def family(self) -> Family:
        """F, whose weights the beliefs are."""
        return self.update_rule.family

    def init(self, belief: Belief) -> AgentState:
        """Return the state of an agent that holds `belief` and has made no fixation."""
        rule_state = self.update_rule.init_rule_state(belief)
        coverage = None
        if self.coverage is not None:
            coverage = CoverageState.init_stale(expect(self.family, belief, jnp.asarray(NODES)))
        return AgentState.from_belief(belief)._replace(
            rule_state=rule_state,
            coverage=coverage,
            replay_buffer=None if self.replay is None else ReplayBuffer.init_empty(),
        )

    def act(
        self, state: AgentState, key: PRNGKeyArray, target: Target
    ) -> tuple[AgentState, Float[Array, "2"]]:
        """Record the request for `target`, and let the gaze policy select a point."""
        search = state.target_search.record_request(target, state.belief, state.memory)
        state = state._replace(target_search=search)
        return state, self.gaze.select_fixation(self, state, key, target)

    def observe(
        self, state: AgentState, point: Float[Array, "2"], sensation: Int[Array, ""]
    ) -> AgentState:
        """Test a fixation for a change, and update the belief from it."""
        state = self.record_observation(state, point, sensation)
        state = self.update_rule.update_belief(state)
        return self.close_expired_window(self.replay_memory(state))

    def expect(self, state: AgentState, points: Points) -> Probabilities:
        """Return the update rule's calibrated color probabilities."""
        return self.update_rule.predict_calibrated(state, points)

    def record_observation(
        self, state: AgentState, point: Float[Array, "2"], sensation: Int[Array, ""]
    ) -> AgentState:
        """Add a fixation to the memory and advance the detector, without learning from it."""
        probability = self.predict_uncalibrated(state, point[None])[0, sensation]
        detector, info = update_detector(self.detector, state.detector, probability)
        state = jax.lax.cond(info.is_restart, self._close_window, lambda state: state, state)
        prior_belief = tree_select(info.is_detection, state.belief, state.prior_belief)
        state = state._replace(detector=detector, prior_belief=prior_belief)
        if self.coverage is not None:
            state = state._replace(coverage=state.coverage.record_fixation(point, sensation))
        return state.push_fixation(point, sensation)

    def replay_memory(self, state: AgentState) -> AgentState:
        """Add the latest fixation to the replay buffer and, outside a window, replay from that."""
        replay = self.replay
        if replay is None:
            return state
        latest = tree_take(state.memory, 0)
        buffer = replay.forget_near_latest(
            state.replay_buffer.push_fixation(latest.points, latest.sensations),
            is_changed=self.is_latest_changed(state),
            window_length=state.detector.steps_since_detection,
        )
        belief, buffer = jax.lax.cond(
            state.detector.is_window_open,
            lambda: (state.belief, buffer),
            lambda: replay.replay_fixations(self.family, state.belief, buffer),
        )
        return state._replace(belief=belief, replay_buffer=buffer)

    def is_latest_changed(self, state: AgentState) -> Bool[Array, ""]:
        """Return whether the latest fixation is in a window, and surprises its prior belief."""
        surprisal = compute_surprisal(
            self.family, state.prior_belief, tree_take(state.memory, slice(1))
        )
        is_surprise = jnp.exp(-surprisal[0]) < self.detector.detection_threshold
        return state.detector.is_window_open & is_surprise

    def close_expired_window(self, state: AgentState) -> AgentState:
        """Close the evidence window if it has timed out or is full."""
        is_expired = state.detector.is_timed_out(self.detector) | state.detector.is_window_full
        return jax.lax.cond(is_expired, self._close_window, lambda state: state, state)

    def score_candidates(self, state: AgentState, points: Points) -> Scores:
        """Score points by coverage and, in an open window, by the rule's acquisition score too."""
        growth = self.gaze.coverage_weight_growth * state.detector.steps_since_detection
        coverage_weight = self.gaze.coverage_weight + growth**2
        probabilities = self.predict_uncalibrated(state, points)
        if self.coverage is None:
            coverage = self.gaze.compute_coverage_score(probabilities, points, state.memory)
        else:
            coverage = self.coverage.score_points(state.coverage, probabilities, points)
        scores = coverage_weight * coverage
        return jax.lax.cond(
            state.detector.is_window_open,
            lambda: scores + self.update_rule.compute_acquisition(state, points),
            lambda: scores,
        )

    def predict_uncalibrated(self, state: AgentState, points: Points) -> Probabilities:
        """Return the update rule's color probabilities before calibration."""
        return self.update_rule.predict_uncalibrated(state, points)

    def predict_target_location(
        self, state: AgentState, key: PRNGKeyArray, points: Points
    ) -> Scores:
        """Return the update rule's bonus for the points where a missed target may be."""
        return self.update_rule.predict_target_location(state, key, points)

    def _close_window(self, state: AgentState) -> AgentState:
        return state._replace(
            belief=self.update_rule.finalize_belief(state), detector=state.detector.close_window()
        )
