"""The default agent of the polytope family, which revises its belief by M's inverse.

1. While sensations match the belief, each updates it by F's online step, and M is not called.
2. A sensation that F's own uncertainty does not account for opens an evidence window, and with it a
   posterior over operators (`metacog.revision`). "No change" is one of its hypotheses.
3. In the window, the agent predicts with the posterior mean, and fixates where that reduces the
   error most. Its belief is the leading change, applied to the belief before it.
4. A sensation that may be noise is fixated again, and replaced if the two differ.
5. The window closes when one change or "no change" has won. A sensation that no hypothesis explains
   is a second change: the agent commits to the first, and opens a new window.

Each commitment adapts the prior over operators, so the agent anticipates a change that recurs.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from secondsight.agents.agent import ChangeDetectingAgent
from secondsight.agents.coverage import NODES, CoveragePolicy, compute_local_mean
from secondsight.agents.detector import DetectorParams
from secondsight.agents.gaze import GazePolicy, Points, Scores
from secondsight.agents.posterior_rule import PosteriorRule
from secondsight.agents.posterior_state import (
    compute_change_probability,
    record_commitment,
    record_retest,
)
from secondsight.agents.replay import BUFFER_SIZE, ReplayPolicy
from secondsight.agents.state import AgentState, Target
from secondsight.core.constants import DEFAULT_CHANGE_RATE
from secondsight.core.precision import use_32_bit_methods
from secondsight.core.pytrees import pytree_dataclass, tree_select
from secondsight.forward_models.family import Belief, Scalar, compute_surprisal, expect
from secondsight.metacog.discovery.polytope.operators import PolytopeOperators
from secondsight.metacog.model import Model
from secondsight.metacog.monitoring.gate import Gate
from secondsight.metacog.revision.hypotheses import build_hypothesis_table
from secondsight.metacog.revision.residual import find_isolated_errors
from secondsight.metacog.revision.sources import predict_anticipated_changes


@pytree_dataclass
@use_32_bit_methods
class PosteriorAgent(ChangeDetectingAgent[PosteriorRule]):
    """The agent that this module's docstring describes.

    `detector.timeout_steps` limits the length of a window, and no surprise extends it.

    Attributes:
        min_change_weight: The least weight of the search for changes, relative to that at the
            standard change rate, however long the scene has been static.
        max_remembered_change: Where a larger fraction of its surroundings has changed, an earlier
            fixation is dropped from the replay buffer.
    """

    min_change_weight: Scalar = 0.85
    max_remembered_change: Scalar = 0.1

    def init(self, belief: Belief) -> AgentState:
        """Return the state of an agent that holds `belief` and has made no fixation."""
        state = ChangeDetectingAgent.init(self, belief)
        return state._replace(inference=self.update_rule.init_inference(belief))

    def act(
        self, state: AgentState, key: PRNGKeyArray, target: Target
    ) -> tuple[AgentState, Float[Array, "2"]]:
        """Retest a sensation that may be noise, or else let the gaze policy select a point."""
        state, point = ChangeDetectingAgent.act(self, state, key, target)
        inference = state.inference
        suspect = jnp.where(
            inference.is_suspect, state.memory.points[0], inference.posterior.anchor
        )
        return state, jnp.where(inference.needs_retest, suspect, point)

    def record_observation(
        self, state: AgentState, point: Float[Array, "2"], sensation: Int[Array, ""]
    ) -> AgentState:
        """Add a fixation to the memory and the window, which it opens if it is a surprise."""
        probability = expect(self.family, state.belief, point[None])[0, sensation]
        is_surprise = probability < self.detector.detection_threshold
        was_open = state.detector.is_window_open
        detector = state.detector._replace(
            steps_since_detection=state.detector.steps_since_detection + (was_open | is_surprise),
            steps_since_surprise=(state.detector.steps_since_surprise + 1) * ~is_surprise,
        )
        state = record_retest(state, point, sensation)
        inference = state.inference._replace(
            history=state.inference.history.count_fixation(),
            is_latest_included=jnp.array(False),
        )
        state = state._replace(
            detector=detector,
            prior_belief=tree_select(was_open, state.prior_belief, state.belief),
            coverage=state.coverage.record_fixation(point, sensation),
            inference=inference,
        )
        return state.push_fixation(point, sensation)

    def is_latest_changed(self, state: AgentState) -> Bool[Array, ""]:
        """Return whether the latest fixation is a surprise that the posterior calls a change."""
        is_surprise = ChangeDetectingAgent.is_latest_changed(self, state)
        return is_surprise & (compute_change_probability(state) > 0.5)

    def close_expired_window(self, state: AgentState) -> AgentState:
        """Close the window if its posterior is resolved, or if it has reached its timeout."""
        detector = state.detector
        is_expired = (
            detector.steps_since_detection >= self.detector.timeout_steps
        ) | detector.is_window_full
        should_close = is_expired | self.update_rule.is_resolved(state)
        return jax.lax.cond(should_close, self._close_window, lambda state: state, state)

    def score_candidates(self, state: AgentState, points: Points) -> Scores:
        """Score points by coverage and by the posterior's acquisition score."""
        assert self.coverage is not None
        probabilities, acquisition = self.update_rule.predict_and_score(state, points)
        change_weight = jnp.maximum(
            state.inference.history.change_rate / DEFAULT_CHANGE_RATE, self.min_change_weight
        )
        coverage = self.coverage.score_points(
            state.coverage, probabilities, points, change_weight=change_weight
        )
        return coverage + acquisition

    def _close_window(self, state: AgentState) -> AgentState:
        """Keep the belief, and direct the gaze to its untested parts and to a recurrence."""
        inference = record_commitment(state.inference)
        nodes = jnp.asarray(NODES)
        after, before = jax.lax.map(
            lambda belief: expect(self.family, belief, nodes),
            jnp.stack([state.belief, state.prior_belief]),
        )
        unverified = self.update_rule.compute_unverified_change(state, nodes, before, after)
        coverage = state.coverage._replace(
            anticipation=predict_anticipated_changes(state.belief, inference.history, nodes),
            unverified=jnp.maximum(unverified, state.coverage.unverified),
        )
        buffer = state.replay_buffer
        changed = compute_change_probability(state) * abs(after - before).sum(axis=1) / 2
        nearby_change = compute_local_mean(changed, nodes, buffer.fixations.points)
        buffer = buffer.forget_fixations(
            nearby_change > self.max_remembered_change, state.detector.steps_since_detection
        )
        # Noise that was not retested must not be replayed. The buffer's rows start as the memory's.
        evidence = state.evidence
        explained = jnp.exp(-compute_surprisal(self.family, state.belief, evidence))
        is_noise = evidence.valid & find_isolated_errors(evidence, explained, self.family.colors)
        is_noise = jnp.pad(is_noise, (0, BUFFER_SIZE - len(is_noise)))
        buffer = buffer._replace(fixations=buffer.fixations.apply_mask(~is_noise))
        return state._replace(
            detector=state.detector.close_window(),
            coverage=coverage,
            replay_buffer=buffer,
            inference=inference,
        )


def build_posterior_agent(model: Model, *, gate: Gate | None = None) -> PosteriorAgent:
    """Compose the agent from the prior in `model.operators`. It uses no supervised network of M."""
    assert isinstance(model.operators, PolytopeOperators)
    return PosteriorAgent(
        detector=DetectorParams(detection_threshold=0.25, timeout_steps=28.0),
        gaze=GazePolicy(),
        update_rule=PosteriorRule(
            family=model.family,
            calibrator=model.monitor,
            gate=gate,
            table=build_hypothesis_table(model.operators.change_prior),
        ),
        coverage=CoveragePolicy(edge_weight=120.0, edge_floor=0.18),
        # Retests and `_close_window` keep noise out of the replay buffer.
        replay=ReplayPolicy(min_probability=0.0),
    )
