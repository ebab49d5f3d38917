"""Two trial designs from human psychology, in which a model judges where objects are."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from secondsight.core.backend import AnyArray
from secondsight.core.fixations import Fixations
from secondsight.core.palette import BACKGROUND
from secondsight.envs.polygons import Polygons
from secondsight.envs.worlds import World, sample_scene
from secondsight.metacog.model import Model
from secondsight.sim.cases import sample_fixations

ADVISOR_NAMES = ("calibrated", "uncalibrated")
ADVICE_FIXATION_COUNT = 48  # for the judge; the advisors share as many others
MAX_FORCED_CHOICE_FIXATIONS = 256

# The range of the uncalibrated advisor's confidence.
_MIN_INFLATED_CONFIDENCE = 0.85
_MAX_INFLATED_CONFIDENCE = 0.99
# The numbers of random points from which each design selects its stimuli.
_ADVICE_CANDIDATE_COUNT = 256
_FORCED_CHOICE_CANDIDATE_COUNT = 512


class AdviceTrial(NamedTuple):
    """A judge-advisor trial, whose question is the probability that a point is on an object.

    Attributes:
        scene: The ground-truth scene.
        judge_fixations: The judge's evidence.
        point: The point in question.
        initial_estimate: The model's probability from the judge's evidence.
        advice: The probability from each of `ADVISOR_NAMES`.
        is_on_object: The ground-truth answer.
    """

    scene: Polygons
    judge_fixations: Fixations
    point: Float[AnyArray, "*batch 2"]
    initial_estimate: Float[AnyArray, "*batch"]
    advice: Float[AnyArray, "*batch advisors"]
    is_on_object: Bool[AnyArray, "*batch"]


class ForcedChoiceTrial(NamedTuple):
    """A two-alternative trial, whose question is which of two points is on an object.

    Attributes:
        stimulus: The index, 0 or 1, of the point that is (ground truth).
        response: The index that the model chose.
        confidence: Its probability that the response is correct.
    """

    stimulus: Int[AnyArray, "*batch"]
    response: Int[AnyArray, "*batch"]
    confidence: Float[AnyArray, "*batch"]


def sample_advice_trial(model: Model, key: PRNGKeyArray) -> AdviceTrial:
    """Sample a scene and a point, with the estimates of a judge and of two advisors.

    The advisors always favor the same answer, so they are equally accurate. The first reports the
    model's calibrated probability, and the second is always 85-99% confident.
    """
    scene_key, judge_key, advisor_key, candidate_key, selection_key, confidence_key = (
        jax.random.split(key, 6)
    )
    scene = sample_scene(scene_key, World(model.family.colors))
    judge_fixations = sample_fixations(judge_key, scene, ADVICE_FIXATION_COUNT)
    advisor_fixations = sample_fixations(advisor_key, scene, ADVICE_FIXATION_COUNT)
    candidates = sample_fixations(candidate_key, scene, _ADVICE_CANDIDATE_COUNT)
    judge_estimates = 1 - _predict_background(model, judge_fixations, candidates.points)
    advisor_estimates = 1 - _predict_background(model, advisor_fixations, candidates.points)

    # Most points are clearly background. Selecting by the advisor's own standard deviation avoids
    # them, and keeps the advisor calibrated.
    variances = advisor_estimates * (1 - advisor_estimates)
    index = jax.random.categorical(selection_key, jnp.log(variances + 1e-6) / 2)
    calibrated_advice = advisor_estimates[index]
    confidence = jax.random.uniform(
        confidence_key, minval=_MIN_INFLATED_CONFIDENCE, maxval=_MAX_INFLATED_CONFIDENCE
    )
    uncalibrated_advice = jnp.where(calibrated_advice > 0.5, confidence, 1 - confidence)
    return AdviceTrial(
        scene=scene,
        judge_fixations=judge_fixations,
        point=candidates.points[index],
        initial_estimate=judge_estimates[index],
        advice=jnp.stack([calibrated_advice, uncalibrated_advice]),
        is_on_object=candidates.sensations[index] != BACKGROUND,
    )


def run_forced_choice_trial(
    model: Model, key: PRNGKeyArray, fixation_count: Int[Array, ""]
) -> ForcedChoiceTrial:
    """Show the model fixations of a new scene, and ask which of two points is on an object.

    Args:
        model: The subject.
        key: Determines the scene, the fixations, the two points and their order.
        fixation_count: The number of fixations, at most `MAX_FORCED_CHOICE_FIXATIONS`.
    """
    scene_key, fixation_key, candidate_key, order_key = jax.random.split(key, 4)
    scene = sample_scene(scene_key, World(model.family.colors))
    fixations = sample_fixations(fixation_key, scene, MAX_FORCED_CHOICE_FIXATIONS)
    fixations = fixations.apply_mask(jnp.arange(MAX_FORCED_CHOICE_FIXATIONS) < fixation_count)
    candidates = sample_fixations(candidate_key, scene, _FORCED_CHOICE_CANDIDATE_COUNT)
    object_index = jnp.argmax(candidates.sensations != BACKGROUND)
    background_index = jnp.argmax(candidates.sensations == BACKGROUND)
    stimulus = jax.random.bernoulli(order_key).astype(int)
    pair = candidates.points[jnp.stack([object_index, background_index])]
    pair = jnp.roll(pair, stimulus, axis=0)

    # The subject knows that exactly one of the two points is on an object.
    background_probabilities = _predict_background(model, fixations, pair)
    likelihoods = (1 - background_probabilities) * background_probabilities[::-1] + 1e-12
    return ForcedChoiceTrial(stimulus, likelihoods.argmax(), likelihoods.max() / likelihoods.sum())


def _predict_background(
    model: Model, fixations: Fixations, points: Float[Array, "n 2"]
) -> Float[Array, " n"]:
    """Learn from `fixations`, and return the calibrated probability of background at `points`."""
    return model.monitor(model.learn(fixations), points)[:, BACKGROUND]
