"""The plan calibrator: the probability that a plan succeeds in the true scene.

The search selects the plan with the highest score, so that score is biased upward. The calibrator
starts from the calibrated predictions of F, and adds a learned correction to their logit.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax.scipy.special import logit
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from secondsight.core.constants import EditKind
from secondsight.core.edits import Edit
from secondsight.core.palette import BACKGROUND
from secondsight.core.pytrees import tree_take
from secondsight.forward_models.family import Belief
from secondsight.metacog.monitoring.calibrator import Calibrator
from secondsight.metacog.networks.heads import MlpHead, fit_binary_classifier
from secondsight.metacog.planning.proposals import (
    compute_occlusion_penalty,
    get_obstacle_probabilities,
)

_INPUT_SIZE = 10
_MIN_PROBABILITY = 1e-4  # keeps the logits finite
_BATCH_SIZE = 256
_WEIGHT_DECAY = 0.3


class PlanFeatures(NamedTuple):
    """The description of a plan from which its success is predicted.

    Attributes:
        base_logit: The logit of success according to F's calibrator alone.
        inputs: The inputs of the network that corrects it.
    """

    base_logit: Float[Array, "*batch"]
    inputs: Float[Array, "*batch inputs"]


def build_plan_calibrator(rngs: nnx.Rngs) -> MlpHead:
    """Build an untrained plan calibrator, whose correction is 0."""
    return MlpHead(_INPUT_SIZE, 1, rngs, width=16)


def predict_plan_success(calibrator: MlpHead, features: PlanFeatures) -> Float[Array, "*batch"]:
    """Compute the corrected probability that a plan succeeds."""
    return jax.nn.sigmoid(features.base_logit + calibrator(features.inputs)[..., 0])


def compute_plan_features(
    belief_calibrator: Calibrator,
    *,
    initial_belief: Belief,
    final_belief: Belief,
    edits: Edit,
    length: Int[Array, ""],
    color: Int[Array, ""],
    point: Float[Array, "2"],
    overlap_probability: Float[Array, ""],
) -> PlanFeatures:
    """Describe a plan by calibrated probabilities at the points that it depends on.

    Args:
        belief_calibrator: Computes F's calibrated probabilities.
        initial_belief: The belief before the plan.
        final_belief: The belief that M predicts after it.
        edits: The plan's steps, padded.
        length: The number of steps.
        color: The requested color.
        point: The point to fixate after the plan.
        overlap_probability: The probability that the last step moves an object onto another.

    Returns:
        The features of one plan.
    """
    last_edit = tree_take(edits, jnp.maximum(length - 1, 0))
    source = point - last_edit.by  # the point that the last step brings to the goal
    query_points = jnp.concatenate([jnp.stack([point, source]), edits.at]).clip(-1, 1)
    before = belief_calibrator(initial_belief, query_points)
    before_at_goal = before[0]
    before_at_source = before[1]
    before_at_edits = before[2:]
    before_at_last_edit = before[1 + length]  # the source, if the plan is empty
    color_probability = belief_calibrator(final_belief, point[None])[0, color]

    points_at_object = (jnp.arange(len(edits.kind)) < length) & (edits.kind != EditKind.ADD)
    hit_probability = jnp.where(points_at_object, 1 - before_at_edits[:, BACKGROUND], 1).prod()
    visibility = 1 - compute_occlusion_penalty(overlap_probability)
    probabilities = [
        hit_probability * color_probability * visibility,
        color_probability,
        hit_probability,
        overlap_probability,
        get_obstacle_probabilities(before_at_goal, color).sum(),
        before_at_source[color],
        before_at_last_edit[color],
        before_at_goal[color],
    ]
    logits = logit(jnp.stack(probabilities).clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY))
    source_distance = jnp.linalg.norm(source - last_edit.at + 1e-6)
    # The factors bring all inputs to about unit scale.
    inputs = jnp.concatenate([logits / 4, jnp.stack([length - 1.0, 3 * source_distance])])
    return PlanFeatures(base_logit=logits[0], inputs=inputs)


@partial(jax.jit, static_argnames="step_count")
def fit_plan_calibrator(
    calibrator: MlpHead,
    features: PlanFeatures,
    succeeded: Bool[Array, "n"],
    key: PRNGKeyArray,
    *,
    step_count: int,
) -> MlpHead:
    """Train the correction on plans that were executed in the true scene.

    Args:
        calibrator: The initial network.
        features: The features of each plan.
        succeeded: Whether each plan brought its color to its point. This is ground truth.
        key: Selects the minibatches.
        step_count: The number of gradient steps.

    Returns:
        The trained network.
    """
    return fit_binary_classifier(
        calibrator,
        features.inputs,
        succeeded,
        key,
        step_count=step_count,
        batch_size=_BATCH_SIZE,
        weight_decay=_WEIGHT_DECAY,
        logit_offsets=features.base_logit,
    )
