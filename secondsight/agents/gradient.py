"""A first-order baseline that detects a change and then refits F by gradient descent."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from secondsight.agents.agent import ChangeDetectingAgent
from secondsight.agents.detector import DetectorParams
from secondsight.agents.gaze import GazePolicy, Points, Scores, compute_novelty, compute_uncertainty
from secondsight.agents.state import AgentState
from secondsight.agents.update_rule import UpdateRule
from secondsight.core.pytrees import pytree_dataclass, tree_select
from secondsight.forward_models.family import Belief, Family, Scalar

MAX_PROXIMITY = 1.001  # above 1, so that points far from all contradictions are still ranked


@pytree_dataclass
class GradientRule(UpdateRule):
    """Refits the prior belief to the evidence, and fixates near the contradictions of that belief.

    Attributes:
        step_count: The number of passes over the evidence. It is rounded, and at least 1.
        refit_interval: The number of fixations between refits, likewise. Each other fixation gets
            one step by itself, which is faster if a step's time grows with the evidence.
        step_size: The size of each gradient step.
        initial_bandwidth: How far the first step's effect spreads from a fixation.
        bandwidth_ratio: The last step's bandwidth over the first's: the fit is coarse to fine.
        search_radius: How far from a contradiction the agent fixates.
        spacing: The distance to keep between the fixations of a window.
        uncertainty_gain: The acquisition score's preference for uncertain points.
    """

    step_count: Scalar = 12.0
    refit_interval: Scalar = 1.0
    step_size: Scalar = 3.0
    initial_bandwidth: Scalar = 0.17
    bandwidth_ratio: Scalar = 0.49
    search_radius: Scalar = 0.18
    spacing: Scalar = 0.094
    uncertainty_gain: Scalar = 2.5

    def revise_belief(self, state: AgentState) -> AgentState:
        """If a refit is due, take `step_count` steps on the evidence, from the prior belief."""
        window_length = state.detector.steps_since_detection
        is_refit = window_length % _round_to_count(self.refit_interval) == 0
        initial_belief = tree_select(is_refit, state.prior_belief, state.belief)
        evidence = state.get_recent_fixations(jnp.where(is_refit, window_length, 1))
        step_count = jnp.where(is_refit, _round_to_count(self.step_count), 1)
        progress_per_step = 1 / jnp.maximum(step_count - 1, 1)

        def apply_step(step: Int[Array, ""], belief: Belief) -> Belief:
            progress = step * progress_per_step
            bandwidth = self.initial_bandwidth * self.bandwidth_ratio**progress
            return self.family.apply_local_update(
                belief, evidence, step_size=self.step_size, bandwidth=bandwidth
            )

        belief = jax.lax.fori_loop(0, step_count, apply_step, initial_belief)
        return state._replace(belief=belief)

    def compute_acquisition(self, state: AgentState, points: Points) -> Scores:
        """Score uncertain points that are near a contradiction and away from the evidence."""
        contradictions = state.find_contradictions(self.family)
        proximity = MAX_PROXIMITY - compute_novelty(
            points, contradictions, bandwidth=self.search_radius
        )
        uncertainty = compute_uncertainty(self.predict_uncalibrated(state, points))
        novelty = compute_novelty(points, state.evidence, bandwidth=self.spacing)
        return proximity * jnp.exp(self.uncertainty_gain * uncertainty) * novelty


def build_gradient_agent(family: Family) -> ChangeDetectingAgent[GradientRule]:
    """Compose the gradient baseline, with hyperparameters that are tuned for recovery.

    They are the grid family's. `apply_tuned_hyperparameters` gives those of the polytope family.
    """
    return ChangeDetectingAgent(
        detector=DetectorParams(detection_threshold=0.68, timeout_steps=64.0),
        gaze=GazePolicy(coverage_weight=0.3),
        update_rule=GradientRule(family),
    )


def _round_to_count(value: Scalar) -> Int[Array, ""]:
    return jnp.maximum(jnp.round(value), 1).astype(int)
