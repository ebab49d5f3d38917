"""The gaze policy: scores a lattice of candidate points, and fixates the best one.

Without a target, the agent supplies the scores, usually from `compute_coverage_score`. With a
target color, the policy goes to where the belief predicts it. If no such point is left, it searches
by a sum of the belief, the agent's hypotheses about the target, and a sweep of unvisited space.
"""

from typing import Protocol, runtime_checkable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from secondsight.agents.state import NO_TARGET, Target, TargetSearchState, is_statically_untargeted
from secondsight.core.fixations import Fixations
from secondsight.core.geometry import compute_squared_distances, lattice
from secondsight.core.palette import BACKGROUND
from secondsight.core.pytrees import pytree_dataclass
from secondsight.forward_models.family import Scalar

CANDIDATE_RESOLUTION = 24
CANDIDATE_COUNT = CANDIDATE_RESOLUTION**2

# Bandwidths, clearances and age rates (per fixation) are distances in field coordinates.
BASE_COVERAGE_VALUE = 0.4  # of confidently predicted background
COVERAGE_BANDWIDTH = 0.35
COVERAGE_AGE_RATE = 0.006
BOUNDARY_DISCOUNT = 0.6
UNCERTAINTY_BANDWIDTH = 0.1
MISS_BANDWIDTH = 0.08
MISS_AGE_RATE = 0.01
MAX_CLEARANCE = 0.6
BOUNDARY_CLEARANCE = 0.1
DIVERSITY_PRECISION = 12  # per squared distance

Points = Float[Array, "n 2"]
Probabilities = Float[Array, "n colors"]
Scores = Float[Array, "n"]


@runtime_checkable
class GazeState(Protocol):
    """The fields of an agent's state that the gaze policy reads."""

    @property
    def memory(self) -> Fixations: ...

    @property
    def target_search(self) -> TargetSearchState: ...


@runtime_checkable
class CandidateScorer[State](Protocol):
    """The estimates that an agent supplies to its gaze policy."""

    def predict_uncalibrated(self, state: State, points: Points) -> Probabilities:
        """Return the probability of each color, from the cheapest estimate available."""

    def score_candidates(self, state: State, points: Points) -> Scores:
        """Return how much the agent would learn from a fixation at each point."""

    def predict_target_location(self, state: State, key: PRNGKeyArray, points: Points) -> Scores:
        """Return a bonus for the points where a missed target may be, contrary to the belief."""


@pytree_dataclass
class GazePolicy:
    """The weights with which an agent selects its fixations.

    Attributes:
        exploit_threshold: The agent goes directly to a point where the target has a higher
            probability, and otherwise searches.
        sweep_weight: In a search, the weight of unvisited space, relative to the belief.
        boundary_slope: How fast the sweep's score grows with the distance from the boundary.
        stale_miss_distance: The distance added to a miss from before the search, so that it rules
            out less.
        object_prior_weight: The sweep's preference for objects, since one may have changed color.
        stale_after_steps: The length of a search after which the target is assumed to predate it.
        information_weight: In a search, the weight of what the agent would learn.
        uncertainty_weight: In the coverage score, the weight of uncertain points such as edges,
            even close to recent fixations.
        object_weight: The coverage score's preference for objects, where most changes happen.
        coverage_weight: The weight of the coverage score, which dominates once the update rule's
            acquisition score is exhausted.
        coverage_weight_growth: How fast that weight grows with the length of an evidence window,
            so that other changes are not missed.
    """

    exploit_threshold: Scalar = 0.5
    sweep_weight: Scalar = 0.04
    boundary_slope: Scalar = 3.0
    stale_miss_distance: Scalar = 0.05
    object_prior_weight: Scalar = 1.0
    stale_after_steps: Scalar = 14.0
    information_weight: Scalar = 0.01
    uncertainty_weight: Scalar = 0.05
    object_weight: Scalar = 1.5
    coverage_weight: Scalar = 0.1
    coverage_weight_growth: Scalar = 0.0

    def select_fixation[State: GazeState](
        self, scorer: CandidateScorer[State], state: State, key: PRNGKeyArray, target: Target
    ) -> Float[Array, "2"]:
        """Select the next point to fixate.

        Args:
            scorer: The agent.
            state: Its state, in which `target_search` has recorded the request for `target`.
            key: Shifts the candidates and samples the hypotheses about a missed target.
            target: The color to find, or `NO_TARGET` to fixate where there is most to learn.

        Returns:
            The candidate with the highest score.
        """
        candidate_key, hypothesis_key = jax.random.split(key)
        points = sample_candidates(candidate_key)
        if is_statically_untargeted(target):
            return points[scorer.score_candidates(state, points).argmax()]

        misses = state.memory.apply_mask(state.memory.sensations != target)
        probabilities = scorer.predict_uncalibrated(state, points)
        belief_scores = _discount_near_misses(probabilities[:, target], points, misses)

        def score_search() -> Scores:
            search = state.target_search
            hypothesis_scores = _discount_near_misses(
                scorer.predict_target_location(state, hypothesis_key, points),
                points,
                search.select_fixations(misses),
            )
            sweep = self._compute_sweep_score(probabilities, points, misses, search)
            return belief_scores + hypothesis_scores + self.sweep_weight * sweep / sweep.max()

        def score_exploration() -> Scores:
            information = scorer.score_candidates(state, points)
            normalized = (information - information.min()) / (jnp.ptp(information) + 1e-9)
            return jax.lax.cond(
                target == NO_TARGET,
                lambda: information,
                lambda: score_search() + self.information_weight * normalized,
            )

        is_located = (target != NO_TARGET) & (belief_scores.max() > self.exploit_threshold)
        scores = jax.lax.cond(is_located, lambda: belief_scores, score_exploration)
        return points[scores.argmax()]

    def compute_coverage_score(
        self, probabilities: Probabilities, points: Points, memory: Fixations
    ) -> Scores:
        """Score points by the time since they were visited, favoring objects and uncertainty.

        Args:
            probabilities: The predicted colors at `points`.
            points: The candidates.
            memory: The agent's fixations, latest first.
        """
        uncertainty = compute_uncertainty(probabilities)
        object_factor = 1 + self.object_weight * (1 - probabilities[:, BACKGROUND])
        value = BASE_COVERAGE_VALUE * object_factor + uncertainty
        interior_factor = 1 - BOUNDARY_DISCOUNT * abs(points).max(axis=1) ** 6
        staleness = compute_novelty(
            points, memory, bandwidth=COVERAGE_BANDWIDTH, age_rate=COVERAGE_AGE_RATE
        )
        unresolved = uncertainty * compute_novelty(points, memory, bandwidth=UNCERTAINTY_BANDWIDTH)
        return value * interior_factor * staleness + self.uncertainty_weight * unresolved

    def _compute_sweep_score(
        self,
        probabilities: Probabilities,
        points: Points,
        misses: Fixations,
        search: TargetSearchState,
    ) -> Scores:
        # A miss from before the search may predate the target, unless the search has been long.
        recency = jnp.maximum(1 - search.step_count / self.stale_after_steps, 0)
        is_before_search = ~search.select_fixations(misses).valid
        added_distances = is_before_search * (self.stale_miss_distance + recency / 2)
        clearance = _compute_clearance(points, misses, added_distances, self.boundary_slope)
        object_bonus = self.object_prior_weight * recency * (1 - probabilities[:, BACKGROUND])
        return clearance * (1 + object_bonus)


def sample_candidates(key: PRNGKeyArray) -> Points:
    """Sample a lattice of `CANDIDATE_COUNT` points, shifted so that any point can occur."""
    max_shift = 1 / CANDIDATE_RESOLUTION
    shift = jax.random.uniform(key, (1, 2), minval=-max_shift, maxval=max_shift)
    return lattice(CANDIDATE_RESOLUTION) + shift


def compute_uncertainty(probabilities: Probabilities) -> Scores:
    """Return the probability that the most probable color is wrong."""
    return 1 - probabilities.max(axis=1)


def compute_novelty(
    points: Points, fixations: Fixations, *, bandwidth: Scalar, age_rate: Scalar = 0.0
) -> Scores:
    """Score each point from 0 at a fixation to 1 far from all of them.

    Args:
        points: The points to score.
        fixations: Earlier fixations, latest first.
        bandwidth: The standard deviation of the Gaussian around the nearest fixation.
        age_rate: The distance that a fixation recedes with each later one.
    """
    ages = jnp.arange(len(fixations.valid))
    age_penalties = jnp.where(fixations.valid, (age_rate * ages) ** 2, jnp.inf)
    squared_distances = compute_squared_distances(fixations.points, points)
    nearest = (squared_distances + age_penalties[:, None]).min(axis=0)
    return 1 - jnp.exp(-0.5 * nearest / bandwidth**2)


def select_diverse_top_k(scores: Scores, points: Points, *, count: int) -> Int[Array, "count"]:
    """Return the indexes of `count` points, greedily: each suppresses the scores around it."""

    def select_next(scores: Scores, _: None) -> tuple[Scores, Int[Array, ""]]:
        best_index = scores.argmax()
        squared_distances = compute_squared_distances(points, points[best_index][None])[:, 0]
        return scores * -jnp.expm1(-DIVERSITY_PRECISION * squared_distances), best_index

    _, indexes = jax.lax.scan(select_next, scores, length=count)
    return indexes


def _discount_near_misses(scores: Scores, points: Points, misses: Fixations) -> Scores:
    return scores * compute_novelty(
        points, misses, bandwidth=MISS_BANDWIDTH, age_rate=MISS_AGE_RATE
    )


def _compute_clearance(
    points: Points, misses: Fixations, added_distances: Float[Array, "m"], boundary_slope: Scalar
) -> Scores:
    """Return the radius of the largest object at each point that all `misses` could have missed."""
    distances = jnp.sqrt(compute_squared_distances(misses.points, points))
    distances = distances + added_distances[:, None]
    nearest = jnp.where(misses.valid[:, None], distances, jnp.inf).min(axis=0)
    boundary_limit = BOUNDARY_CLEARANCE + boundary_slope * (1 - abs(points).max(axis=1))
    return jnp.minimum(jnp.minimum(nearest, MAX_CLEARANCE), boundary_limit)
