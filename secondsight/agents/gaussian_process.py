"""A first-order baseline that models where the scene has changed by a Gaussian process."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from secondsight.agents.agent import ChangeDetectingAgent
from secondsight.agents.detector import DetectorParams
from secondsight.agents.gaze import GazePolicy, Points, Probabilities, Scores
from secondsight.agents.state import AgentState
from secondsight.agents.update_rule import UpdateRule
from secondsight.core.fixations import Fixations
from secondsight.core.geometry import compute_squared_distances, lattice
from secondsight.core.precision import use_float32_matmul
from secondsight.core.pytrees import pytree_dataclass
from secondsight.forward_models.family import Belief, Family, Scalar, expect

REFIT_RESOLUTION = 48
# In the changed area, the prediction mixes the voted color with the belief.
VOTED_COLOR_WEIGHT = 0.9
BELIEF_WEIGHT = 0.1


class _ChangePosterior(NamedTuple):
    """The process at some points, and the nearby contradictions' votes for each color."""

    mean: Float[Array, "n"]
    standard_deviation: Float[Array, "n"]
    color_votes: Float[Array, "n colors"]


@pytree_dataclass
class GaussianProcessRule(UpdateRule):
    """Regresses on +1 for changed and -1 for unchanged, and fixates along the zero contour.

    That is the straddle rule of Bryan et al. (2005). Where the mean is positive, the rule predicts
    the color of the nearby contradictions. The belief changes only when the window closes.

    Attributes:
        length_scale: The length scale of the squared exponential kernel.
        prior_mean: The mean far from all evidence.
        noise_variance: The variance of the labels' noise.
        exploration_weight: The weight of the standard deviation in the acquisition score.
    """

    length_scale: Scalar = 0.18
    prior_mean: Scalar = -0.74
    noise_variance: Scalar = 0.23
    exploration_weight: Scalar = 0.44

    def revise_belief(self, state: AgentState) -> AgentState:
        """Return `state` unchanged: the predictions read the evidence directly."""
        return state

    def compute_acquisition(self, state: AgentState, points: Points) -> Scores:
        """Score points by the straddle rule."""
        posterior = self._compute_posterior(state, points)
        return self.exploration_weight * posterior.standard_deviation - abs(posterior.mean)

    def predict_uncalibrated(self, state: AgentState, points: Points) -> Probabilities:
        """Return F's probabilities, overridden where the process infers a change."""
        unchanged = expect(self.family, state.belief, points)
        posterior = self._compute_posterior(state, points)
        voted_colors = jax.nn.one_hot(posterior.color_votes.argmax(axis=1), self.family.colors)
        changed = VOTED_COLOR_WEIGHT * voted_colors + BELIEF_WEIGHT * unchanged
        is_changed = (posterior.mean > 0) & state.detector.is_window_open
        return jnp.where(is_changed[:, None], changed, unchanged)

    def finalize_belief(self, state: AgentState) -> Belief:
        """Fit a new belief to the predicted colors on a lattice."""
        points = lattice(REFIT_RESOLUTION)
        colors = self.predict_uncalibrated(state, points).argmax(axis=1)
        return self.family.learn(Fixations.from_arrays(points, colors))

    @use_float32_matmul
    def _compute_posterior(self, state: AgentState, points: Points) -> _ChangePosterior:
        evidence = state.evidence
        is_valid = evidence.valid

        def compute_kernel(other_points: Array) -> Array:
            squared_distances = compute_squared_distances(evidence.points, other_points)
            return jnp.exp(-0.5 * squared_distances / self.length_scale**2) * is_valid[:, None]

        is_changed = state.find_contradictions(self.family).valid
        noise = self.noise_variance * jnp.eye(len(is_valid))
        covariance = compute_kernel(evidence.points) * is_valid[None] + noise
        precision = _invert_leading_block(covariance, state.detector.steps_since_detection)
        cross_covariance = compute_kernel(points)

        residuals = (2 * is_changed - 1 - self.prior_mean) * is_valid
        mean = self.prior_mean + precision @ residuals @ cross_covariance
        variance = 1 - (cross_covariance * (precision @ cross_covariance)).sum(axis=0)
        votes = jax.nn.one_hot(evidence.sensations, self.family.colors) * is_changed[:, None]
        return _ChangePosterior(
            mean=mean,
            standard_deviation=jnp.sqrt(jnp.maximum(variance, 0)),
            color_votes=(cross_covariance**2).T @ votes,
        )


def build_gaussian_process_agent(family: Family) -> ChangeDetectingAgent[GaussianProcessRule]:
    """Compose the Gaussian process baseline, with hyperparameters that are tuned for recovery.

    They are the grid family's. `apply_tuned_hyperparameters` gives those of the polytope family.
    """
    return ChangeDetectingAgent(
        detector=DetectorParams(timeout_steps=12.0),
        gaze=GazePolicy(),
        update_rule=GaussianProcessRule(family),
    )


def _invert_leading_block(matrix: Float[Array, "m m"], size: Int[Array, ""]) -> Float[Array, "m m"]:
    """Invert the leading `size` rows and columns of a positive definite matrix by Gauss-Jordan.

    The cost is proportional to `size`, while `cho_solve` must factor the whole padded matrix. On a
    CPU that makes this faster for windows of up to about 40 fixations, and when none is open.
    """

    def sweep_row(row: Int[Array, ""], matrix: Array) -> Array:
        pivot = matrix[row, row]
        column = matrix[row].at[row].set(-1)
        remainder = matrix.at[row].set(0).at[:, row].set(0)
        return remainder - jnp.outer(column, column) / pivot

    return -jax.lax.fori_loop(0, size, sweep_row, matrix)
