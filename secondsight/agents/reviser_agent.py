"""The default agent of the grid and MLP families, which revises its belief by a trained network."""

import jax
import jax.numpy as jnp
import optax
from jaxtyping import PRNGKeyArray

from secondsight.agents.agent import ChangeDetectingAgent
from secondsight.agents.detector import DetectorParams
from secondsight.agents.gaze import (
    GazePolicy,
    Points,
    Scores,
    compute_novelty,
    compute_uncertainty,
)
from secondsight.agents.monitored_rule import MonitoredRule
from secondsight.agents.state import AgentState
from secondsight.core.fixations import Fixations
from secondsight.core.palette import BACKGROUND
from secondsight.core.pytrees import pytree_dataclass, tree_take
from secondsight.forward_models.family import Belief, Scalar, expect, predict_colors
from secondsight.metacog.abduction.posterior import (
    apply_hypotheses,
    compute_posterior,
    predict_per_hypothesis,
    select_most_probable_belief,
)
from secondsight.metacog.abduction.proposals import propose_at_point, propose_recolorings
from secondsight.metacog.discovery.operators import DiscoveredOperators
from secondsight.metacog.model import Model, Reviser
from secondsight.metacog.monitoring.gate import Gate

APPLY_HYPOTHESIS_COUNT = 6
SEARCH_HYPOTHESIS_COUNT = 16
# For how many fixations of a search the agent hypothesizes where a missed target has moved, or
# which object has taken a color that the belief lacked.
MAX_MOVE_SEARCH_STEPS = 32
MAX_RECOLOR_SEARCH_STEPS = 8
MIN_NO_CHANGE_WEIGHT = 0.05


@pytree_dataclass
class ReviserRule(MonitoredRule):
    """Revises the belief through M, and fixates where the revision added most uncertainty.

    Attributes:
        reviser: M as a function of a belief and the evidence.
        operators: The discovered operators, for hypotheses about a missed target.
        prior_uncertainty_discount: The multiple of the prior belief's uncertainty that the
            acquisition score subtracts: it marks edges, and not the change.
        spacing: The distance to keep between the fixations of a window.
        interim_step_scale: The fraction of a gradient step that is taken between revisions.
        hypothesis_weight: In a search, the weight of the hypotheses about the target's location.
    """

    reviser: Reviser
    operators: DiscoveredOperators
    prior_uncertainty_discount: Scalar = 1.5
    spacing: Scalar = 0.09
    interim_step_scale: Scalar = 0.5
    hypothesis_weight: Scalar = 0.15

    def revise_belief(self, state: AgentState) -> AgentState:
        """Apply the reviser, always to the prior belief, so that errors do not accumulate."""
        belief = self.reviser(state.prior_belief, state.evidence)
        return state._replace(belief=belief, rule_state=state.rule_state.record_revision())

    def apply_gradient_step(self, state: AgentState) -> AgentState:
        """Take a gradient step, which is shorter if M has revised the belief in this window."""
        is_revised = state.rule_state.steps_since_revision < state.detector.steps_since_detection
        step_scale = jnp.where(is_revised, self.interim_step_scale, 1.0)
        fitted_belief = state.fit_latest_fixation(self.family).belief
        belief = optax.incremental_update(fitted_belief, state.belief, step_scale)
        return state._replace(belief=belief)

    def compute_acquisition(self, state: AgentState, points: Points) -> Scores:
        """Score the uncertainty and the change that the revision added, away from the evidence."""
        probabilities = self.predict_uncalibrated(state, points)
        prior_probabilities = expect(self.family, state.prior_belief, points)
        uncertainty = compute_uncertainty(probabilities)
        prior_uncertainty = compute_uncertainty(prior_probabilities)
        increase = jnp.maximum(uncertainty - self.prior_uncertainty_discount * prior_uncertainty, 0)
        return increase * compute_novelty(points, state.evidence, bandwidth=self.spacing)

    def revise_from_evidence(self, belief: Belief, evidence: Fixations) -> Belief:
        """Apply the reviser."""
        return self.reviser(belief, evidence)

    def apply_best_operator(self, belief: Belief, evidence: Fixations, key: PRNGKeyArray) -> Belief:
        """Apply the most probable of some operators at the first fixation of `evidence`."""
        first = tree_take(evidence, evidence.valid.sum() - 1)
        proposal = propose_at_point(
            self.operators,
            belief,
            key,
            first.points,
            first.sensations,
            count=APPLY_HYPOTHESIS_COUNT,
        )
        hypotheses = apply_hypotheses(self.operators, belief, proposal)
        return select_most_probable_belief(self.family, hypotheses, evidence)

    def predict_target_location(
        self, state: AgentState, key: PRNGKeyArray, points: Points
    ) -> Scores:
        """Abduce the changes that would explain a missed target, and predict it under them.

        If the target was absent where the belief predicted it, the hypotheses are operators at
        that point. Otherwise they recolor an object to the target. The hypothetical beliefs affect
        only the gaze: what the agent then senses is evidence like any other.
        """
        search = state.target_search
        target = search.target
        belief = search.initial_belief
        fixations = tree_take(search.select_fixations(state.memory), slice(MAX_MOVE_SEARCH_STEPS))
        was_predicted = predict_colors(self.family, belief, fixations.points) == target
        is_miss = fixations.valid & was_predicted & (fixations.sensations != target)
        has_miss = is_miss.any()
        ages = jnp.arange(1, MAX_MOVE_SEARCH_STEPS + 1)
        first_miss = tree_take(fixations, jnp.argmax(is_miss * ages))

        def score_hypotheses() -> Scores:
            count = SEARCH_HYPOTHESIS_COUNT
            proposal = jax.lax.cond(
                has_miss,
                lambda: propose_at_point(
                    self.operators,
                    belief,
                    key,
                    first_miss.points,
                    first_miss.sensations,
                    count=count,
                ),
                lambda: propose_recolorings(self.operators, belief, target, count=count),
            )
            hypotheses = apply_hypotheses(self.operators, belief, proposal)
            probabilities = predict_per_hypothesis(self.family, hypotheses, points)[..., target]
            # A color is requested only if the scene has it, so weight each hypothesis by that. The
            # last one, "no change", stands for a new object that no operator accounts for.
            presence = probabilities.max(axis=1).at[-1].set(~has_miss + MIN_NO_CHANGE_WEIGHT)
            weights = compute_posterior(self.family, hypotheses, fixations) * presence
            scores = self.hypothesis_weight * weights[:-1] @ probabilities[:-1]
            return scores / (weights.sum() + 1e-9)

        max_steps = jnp.where(has_miss, MAX_MOVE_SEARCH_STEPS, MAX_RECOLOR_SEARCH_STEPS)
        is_enabled = (target != BACKGROUND) & (self.hypothesis_weight > 0)
        return jax.lax.cond(
            (search.step_count < max_steps) & is_enabled,
            score_hypotheses,
            lambda: jnp.zeros(len(points)),
        )


def build_reviser_agent(
    model: Model, *, gate: Gate | None = None
) -> ChangeDetectingAgent[ReviserRule]:
    """Compose the agent from `model.revise` and `model.operators`."""
    assert model.revise is not None
    return ChangeDetectingAgent(
        detector=DetectorParams(timeout_steps=20.0, restart_threshold=0.004),
        gaze=GazePolicy(
            uncertainty_weight=2.0,
            object_weight=3.0,
            coverage_weight=0.015,
            coverage_weight_growth=0.01,
        ),
        update_rule=ReviserRule(
            family=model.family,
            reviser=model.revise,
            operators=model.operators,
            calibrator=model.monitor,
            gate=gate,
        ),
    )
