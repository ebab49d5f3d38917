"""The expected costs of responding to a question about the color at a point.

The robot can answer, decline, look at the point first, or wait for fixations that are due anyway.
"""

from enum import IntEnum
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from secondsight.core.fixations import Fixations
from secondsight.core.precision import use_float32_matmul
from secondsight.core.pytrees import tree_take
from secondsight.forward_models.family import Belief, Scalar, update_online
from secondsight.metacog.monitoring.calibrator import Calibrator


class DecisionKind(IntEnum):
    """The index of each decision in `DecisionCosts.costs`."""

    ANSWER = 0
    DECLINE = 1
    LOOK = 2
    WAIT = 3


DECISION_NAMES = tuple(kind.name.lower() for kind in DecisionKind)

# A fixation of the queried point overrides the belief, if it is among this many latest ones.
RECENT_FIXATION_COUNT = 8
_SAME_POINT_TOLERANCE = 1e-3
# Older fixations count as noisier, so that the latest one wins if the scene has changed.
_NOISE_PER_STEP = 1e-4
_MIN_RELATIVE_SAVING = 1e-4


class Costs(NamedTuple):
    """The parameters of a decision. All costs are in the same unit.

    Attributes:
        error: The cost of a wrong answer.
        look: The cost of one fixation of the point.
        decline: The cost of not answering.
        delay: The cost of waiting for one fixation.
        noise: The probability that a fixation senses a wrong color.
    """

    error: Scalar = 1.0
    look: Scalar = 0.1
    decline: Scalar = 0.3
    delay: Scalar = 0.005
    noise: Scalar = 0.0

    def compute_expected_costs(self, probabilities: Float[Array, "colors"]) -> Float[Array, "3"]:
        """Compute the expected costs of the decisions that involve no waiting.

        Args:
            probabilities: The probability of each color at the point.

        Returns:
            The costs of answering, of declining, and of looking before choosing between those.
        """
        color_count = len(probabilities)
        is_true_color = jnp.eye(color_count, dtype=bool)
        likelihoods = jnp.where(is_true_color, 1 - self.noise, self.noise / (color_count - 1))
        joint = probabilities[None] * likelihoods  # indexed by [sensed color, true color]
        sensation_probabilities = joint.sum(axis=1)
        error_costs = self.error * (sensation_probabilities - joint.max(axis=1))
        cost_after_look = jnp.minimum(error_costs, self.decline * sensation_probabilities).sum()
        answer_cost = self.error * (1 - probabilities.max())
        return jnp.stack([answer_cost, self.decline, self.look + cost_after_look])


class DecisionCosts(NamedTuple):
    """The result of `evaluate_decisions`.

    Attributes:
        probabilities: The probability of each color at the point.
        costs: The expected cost of each `DecisionKind`. That of a useless wait is infinite.
        wait_steps: The best number of fixations to wait for.
    """

    probabilities: Float[Array, "*batch colors"]
    costs: Float[Array, "*batch decisions"]
    wait_steps: Int[Array, "*batch"]


@use_float32_matmul
def evaluate_decisions(
    calibrator: Calibrator,
    belief: Belief,
    memory: Fixations,
    point: Float[Array, "2"],
    costs: Costs,
    *,
    upcoming_points: Float[Array, "upcoming 2"],
    is_upcoming: Bool[Array, "upcoming"],
) -> DecisionCosts:
    """Compute the expected cost of each response to a question about the color at `point`.

    The cost of waiting uses the value of information of each upcoming fixation by itself.

    Args:
        calibrator: Gives the probabilities of `belief`.
        belief: The current belief.
        memory: The latest fixations, newest first.
        point: The point in question.
        costs: The parameters of the decision.
        upcoming_points: The fixations that will be made anyway, in order.
        is_upcoming: False for the rows of `upcoming_points` that are padding.
    """
    family = calibrator.family
    believed = calibrator(belief, point[None])[0]
    recent_fixations = tree_take(memory, slice(RECENT_FIXATION_COUNT))
    probabilities = _override_with_fixations(believed, recent_fixations, point, costs.noise)

    def predict_after(upcoming_point: Array, sensation: Array) -> Float[Array, "colors"]:
        fixation = Fixations.from_arrays(upcoming_point[None], sensation[None])
        return calibrator(update_online(family, belief, fixation), point[None])[0]

    def compute_saving(upcoming_point: Array, sensation_probabilities: Array) -> Float[Array, ""]:
        """Compare deciding after the sensation with deciding on the mean of the outcomes."""
        outcomes = jax.vmap(predict_after, (None, 0))(upcoming_point, jnp.arange(family.colors))
        outcome_costs = jax.vmap(costs.compute_expected_costs)(outcomes).min(axis=1)
        informed_cost = sensation_probabilities @ outcome_costs
        uninformed_cost = costs.compute_expected_costs(sensation_probabilities @ outcomes).min()
        return uninformed_cost - informed_cost

    immediate_costs = costs.compute_expected_costs(probabilities)
    best_cost = immediate_costs.min()
    savings = jax.vmap(compute_saving)(upcoming_points, calibrator(belief, upcoming_points))
    delay_costs = costs.delay * jnp.arange(1, len(is_upcoming) + 1)
    is_useful = is_upcoming & (savings > _MIN_RELATIVE_SAVING * best_cost)
    wait_costs = jnp.where(is_useful, jnp.maximum(best_cost - savings, 0) + delay_costs, jnp.inf)
    return DecisionCosts(
        probabilities=probabilities,
        costs=jnp.append(immediate_costs, wait_costs.min()),
        wait_steps=wait_costs.argmin() + 1,
    )


def _override_with_fixations(
    probabilities: Float[Array, "colors"],
    fixations: Fixations,
    point: Float[Array, "2"],
    noise: Scalar,
) -> Float[Array, "colors"]:
    """Return the posterior given the fixations at `point`, or `probabilities` if there are none.

    A belief blurs a fixation over its surroundings, so by itself it would stay uncertain.
    """
    color_count = len(probabilities)
    offsets = abs(fixations.points - point[None]).max(axis=1)
    is_at_point = fixations.valid & (offsets < _SAME_POINT_TOLERANCE)
    ages = jnp.arange(len(is_at_point))
    error_rates = jnp.maximum(noise + _NOISE_PER_STEP * ages, 1e-36)[:, None]
    is_sensed = fixations.sensations[:, None] == jnp.arange(color_count)[None]
    likelihoods = jnp.where(is_sensed, 1 - error_rates, error_rates / (color_count - 1))
    posterior = jax.nn.softmax(is_at_point @ jnp.log(likelihoods.clip(1e-37)))
    return jnp.where(is_at_point.any(), posterior, probabilities)
