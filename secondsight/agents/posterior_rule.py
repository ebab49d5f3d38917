"""The update rule of `posterior_agent`: keeps a posterior over operators in an evidence window."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from secondsight.agents.gaze import Points, Probabilities, Scores, compute_novelty
from secondsight.agents.monitored_rule import MonitoredRule
from secondsight.agents.posterior_state import Inference, is_posterior_current, record_commitment
from secondsight.agents.state import MEMORY_SIZE, AgentState
from secondsight.core.fixations import Fixations, is_same_point
from secondsight.core.pytrees import pytree_dataclass, tree_select, tree_take
from secondsight.forward_models.family import (
    Belief,
    Scalar,
    compute_surprisal,
    expect,
)
from secondsight.forward_models.polytope.online import FULL_STEP_SIZE, update_units
from secondsight.metacog.revision.commitment import Commitment, commit_change
from secondsight.metacog.revision.history import ChangeHistory
from secondsight.metacog.revision.hypotheses import HypothesisTable
from secondsight.metacog.revision.inference import RESIDUAL_BANDWIDTH, add_fixation, infer_change
from secondsight.metacog.revision.layers import UNCHANGED
from secondsight.metacog.revision.particles import (
    Particles,
    Prediction,
    compute_variance_reduction,
    predict_with_posterior,
    sample_particles,
)
from secondsight.metacog.revision.posterior import ChangePosterior, init_posterior
from secondsight.metacog.revision.residual import correct_prediction, find_isolated_errors

_MIN_COMMITTED_PROBABILITY = 0.95
EARLIER_FIXATION_COUNT = 12  # before a surprise, that tell when and where the change can have been


@pytree_dataclass
class PosteriorRule(MonitoredRule):
    """Keeps a posterior over operators. `AgentState.prior_belief` is the belief they apply to.

    Attributes:
        table: The hypotheses, from the prior that discovery learned.
        acquisition_weight: The weight of the posterior's variance reduction in the gaze's score.
        no_change_threshold: The probability of no change at which the window closes.
        resolved_concentration: The sum of squared probabilities at which it closes on a change.
        max_trusted_noise_count: Above this decayed count of wrong sensations, the sensor is noisy.
        anchor_trust_steps: If it is not, the window's length before its anchor can be retested.
        min_trusted_probability: If it is, a less probable sensation in a window is retested.
        max_trusted_noise_share: The probability of noise above which an anchor is retested.
        remainder_threshold: F learns the sensations to which the posterior gives less than this.
        second_change_distance: An outlier that is closer to the evidence of the change is taken
            for a part of it that no operator explains.
        verification_weight: The gaze's weight of the changed points that no fixation has tested.
        verification_spacing: The distance within which a fixation tests a point.
    """

    table: HypothesisTable
    acquisition_weight: Scalar = 30000.0
    no_change_threshold: Scalar = 0.98
    resolved_concentration: Scalar = 0.4
    max_trusted_noise_count: Scalar = 0.6
    anchor_trust_steps: Scalar = 4.0
    min_trusted_probability: Scalar = 0.05
    max_trusted_noise_share: Scalar = 0.04
    remainder_threshold: Scalar = 0.3
    second_change_distance: Scalar = 0.4
    verification_weight: Scalar = 30.0
    verification_spacing: Scalar = 0.15

    def init_inference(self, belief: Belief) -> Inference:
        """Return the state before any fixation."""
        history = ChangeHistory.init_empty(belief)

        def build_window() -> tuple[ChangePosterior, Particles, Commitment]:
            point = jnp.zeros(2)
            earlier = Fixations.init_empty(1)
            posterior = init_posterior(self.table, history, belief, point, jnp.int32(0), earlier)
            particles = sample_particles(self.table, posterior)
            commitment = commit_change(self.table, posterior, particles, belief, history.latest)
            return posterior, particles, commitment

        shapes = jax.eval_shape(build_window)
        posterior, particles, commitment = jax.tree.map(jnp.zeros_like, shapes)
        return Inference(
            history=history,
            posterior=posterior,
            particles=particles,
            commitment=commitment,
            explained=jnp.ones(MEMORY_SIZE),
            processed_count=jnp.zeros((), int),
            is_suspect=jnp.array(False),
            is_anchor_suspect=jnp.array(False),
            is_latest_included=jnp.array(False),
        )

    def revise_belief(self, state: AgentState) -> AgentState:
        """Add the window's new fixations to the posterior, and write its leading change."""

        def has_pending(state: AgentState) -> Bool[Array, ""]:
            return state.inference.processed_count < state.detector.steps_since_detection

        def process_next(state: AgentState) -> AgentState:
            is_first = state.inference.processed_count == 0
            return jax.lax.cond(is_first, self._open_posterior, self._advance_posterior, state)

        state = jax.lax.while_loop(has_pending, process_next, state)
        inference = state.inference
        particles = sample_particles(self.table, inference.posterior)
        commitment = commit_change(
            self.table, inference.posterior, particles, state.prior_belief, inference.history.latest
        )
        evidence = state.evidence
        prediction = predict_with_posterior(
            self.table, inference.posterior, particles, state.prior_belief, evidence.points
        )
        explained = prediction.probabilities[evidence.sensations, jnp.arange(MEMORY_SIZE)]
        may_be_noise = self._is_sensor_noisy(inference) | (
            inference.posterior.probabilities.no_change > 0.5
        )
        explained = jnp.where(
            may_be_noise & find_isolated_errors(evidence, explained, self.family.colors),
            1,
            explained,
        )
        belief = self._learn_remainder(commitment.belief, evidence, explained)
        return state._replace(
            belief=tree_select(state.detector.is_window_open, belief, state.belief),
            inference=inference._replace(
                particles=particles,
                commitment=commitment,
                explained=explained,
                is_anchor_suspect=self._is_anchor_suspect(inference),
                is_latest_included=state.detector.is_window_open,
            ),
            rule_state=state.rule_state.record_revision(),
        )

    def revise_from_evidence(self, belief: Belief, evidence: Fixations) -> Belief:
        """Apply the leading change, and learn the sensations that it leaves unexplained."""
        changed = self._apply_leading_change(belief, evidence)
        explained = jnp.exp(-compute_surprisal(self.family, changed, evidence))
        return self._learn_remainder(changed, evidence, explained)

    def apply_best_operator(self, belief: Belief, evidence: Fixations, key: PRNGKeyArray) -> Belief:
        """Apply the leading change."""
        return self._apply_leading_change(belief, evidence)

    def _apply_leading_change(self, belief: Belief, evidence: Fixations) -> Belief:
        history = ChangeHistory.init_empty(belief)
        posterior, backdrop = infer_change(
            self.table, history, belief, evidence, evidence.valid.sum() - 1
        )
        particles = sample_particles(self.table, posterior)
        return commit_change(self.table, posterior, particles, backdrop, history.latest).belief

    def _learn_remainder(
        self, belief: Belief, evidence: Fixations, explained: Float[Array, "n"]
    ) -> Belief:
        return update_units(
            belief,
            evidence.apply_mask(explained < self.remainder_threshold),
            step_size=FULL_STEP_SIZE,
            bandwidth=RESIDUAL_BANDWIDTH,
        )

    def predict_uncalibrated(self, state: AgentState, points: Points) -> Probabilities:
        """Return the posterior mean if the posterior is current, and otherwise F's prediction."""
        return jax.lax.cond(
            is_posterior_current(state),
            lambda: self._compute_prediction(state, points).probabilities.T,
            lambda: expect(self.family, state.belief, points),
        )

    def predict_calibrated(self, state: AgentState, points: Points) -> Probabilities:
        """Return the posterior mean if the posterior is current, and otherwise the calibrator's."""
        return jax.lax.cond(
            is_posterior_current(state),
            lambda: self._compute_prediction(state, points).probabilities.T,
            lambda: self.calibrator(state.belief, points),
        )

    def compute_acquisition(self, state: AgentState, points: Points) -> Scores:
        """Score points by the expected reduction of the posterior's squared error."""
        return self.predict_and_score(state, points)[1]

    def predict_and_score(self, state: AgentState, points: Points) -> tuple[Probabilities, Scores]:
        """Return `predict_uncalibrated` and `compute_acquisition`, which share their work."""

        def use_posterior() -> tuple[Probabilities, Scores]:
            inference = state.inference
            prediction = self._compute_prediction(state, points)
            gains = compute_variance_reduction(inference.posterior, inference.particles, prediction)
            probabilities = prediction.probabilities.T
            unchanged = prediction.layers.absent[UNCHANGED].T
            unverified = self.compute_unverified_change(state, points, unchanged, probabilities)
            scores = self.acquisition_weight * gains + self.verification_weight * unverified
            return probabilities, scores

        def score_surroundings() -> Scores:
            """Without a current posterior, fixate around the contradictions of the belief."""
            contradictions = state.find_contradictions(self.family)
            spacing = self.verification_spacing
            proximity = 1 - compute_novelty(points, contradictions, bandwidth=2 * spacing)
            novelty = compute_novelty(points, state.evidence, bandwidth=spacing)
            return self.verification_weight * proximity * novelty

        return jax.lax.cond(
            is_posterior_current(state),
            use_posterior,
            lambda: (
                expect(self.family, state.belief, points),
                jax.lax.cond(
                    state.detector.is_window_open,
                    score_surroundings,
                    lambda: jnp.zeros(len(points)),
                ),
            ),
        )

    def compute_unverified_change(
        self, state: AgentState, points: Points, before: Probabilities, after: Probabilities
    ) -> Scores:
        """Score the points whose prediction has changed, and that the window has not tested."""
        novelty = compute_novelty(points, state.evidence, bandwidth=self.verification_spacing)
        return abs(after - before).sum(axis=1) / 2 * novelty**2

    def is_resolved(self, state: AgentState) -> Bool[Array, ""]:
        """Return whether no change has won, or one change is as precise as the table allows."""
        inference = state.inference
        probabilities = inference.posterior.probabilities
        changes = probabilities._replace(no_change=jnp.zeros(()))
        is_committed = (changes.multiply(changes).compute_total() > self.resolved_concentration) & (
            inference.commitment.probability > _MIN_COMMITTED_PROBABILITY
        )
        is_dismissed = probabilities.no_change > self.no_change_threshold
        return is_posterior_current(state) & (is_committed | is_dismissed) & ~inference.is_suspect

    def _is_sensor_noisy(self, inference: Inference) -> Bool[Array, ""]:
        return inference.history.noise_count > self.max_trusted_noise_count

    def _is_anchor_suspect(self, inference: Inference) -> Bool[Array, ""]:
        is_due = self._is_sensor_noisy(inference) | (
            inference.processed_count >= self.anchor_trust_steps
        )
        return is_due & (inference.posterior.noise_probability > self.max_trusted_noise_share)

    def _compute_prediction(self, state: AgentState, points: Points) -> Prediction:
        inference = state.inference
        prediction = predict_with_posterior(
            self.table, inference.posterior, inference.particles, state.prior_belief, points
        )
        return prediction._replace(
            probabilities=correct_prediction(
                prediction.probabilities, points, state.evidence, inference.explained
            )
        )

    def _open_posterior(self, state: AgentState) -> AgentState:
        anchor_age = state.detector.steps_since_detection - 1
        anchor = tree_take(state.memory, anchor_age)
        ages = anchor_age + 1 + jnp.arange(EARLIER_FIXATION_COUNT)
        earlier = tree_take(state.memory, ages).apply_mask(ages < len(state.memory.valid))
        inference = state.inference
        posterior = init_posterior(
            self.table,
            inference.history,
            state.prior_belief,
            anchor.points,
            anchor.sensations,
            earlier,
        )
        return state._replace(
            inference=inference._replace(
                posterior=posterior, processed_count=jnp.ones((), int), is_suspect=jnp.array(False)
            )
        )

    def _advance_posterior(self, state: AgentState) -> AgentState:
        """Add the oldest pending fixation, or restart the window there if it is a second change."""
        inference = state.inference
        pending_count = state.detector.steps_since_detection - inference.processed_count
        fixation = tree_take(state.memory, pending_count[None] - 1)
        previous_point = state.memory.points[pending_count]
        is_retest = inference.is_suspect & is_same_point(previous_point, fixation.points[0])
        is_trusted = ~self._is_sensor_noisy(inference) | is_retest
        outcome = add_fixation(
            self.table,
            inference.posterior,
            state.prior_belief,
            fixation,
            min_trusted_probability=jnp.where(is_trusted, 0, self.min_trusted_probability),
        )
        contradictions = state.find_contradictions(self.family).apply_mask(
            jnp.arange(MEMORY_SIZE) >= pending_count + is_retest
        )
        distances = jnp.linalg.norm(contradictions.points - fixation.points, axis=1)
        is_apart = (
            jnp.where(contradictions.valid, distances, jnp.inf).min() > self.second_change_distance
        )
        is_second_change = outcome.is_outlier & is_trusted & is_apart
        # After a gate has skipped a revision, `inference.commitment` is out of date.
        is_second_change &= state.rule_state.steps_since_revision == 1
        advanced = inference._replace(
            posterior=outcome.posterior,
            processed_count=inference.processed_count + 1,
            is_suspect=outcome.is_improbable & ~is_trusted,
        )
        restarted = state._replace(
            prior_belief=state.belief,
            detector=state.detector._replace(steps_since_detection=pending_count + is_retest),
            inference=record_commitment(inference),
        )
        continued = state._replace(prior_belief=outcome.backdrop, inference=advanced)
        return tree_select(is_second_change, restarted, continued)
