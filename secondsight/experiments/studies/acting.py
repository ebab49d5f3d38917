"""Study `acting`: whether decisions based on calibrated confidence cost less than fixed rules.

It also checks two other uses of that confidence: asking which object is meant, and reporting the
region where the belief is most likely to be wrong.
"""

from collections.abc import Iterator
from itertools import product
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray
from pydantic import Field

from secondsight.core import raster
from secondsight.core.backend import AnyArray
from secondsight.core.fixations import Fixations
from secondsight.core.geometry import lattice, sample_uniform_points
from secondsight.core.parallel import map_batched
from secondsight.core.rng import Stream
from secondsight.envs.polygons import find_top_slots, sense
from secondsight.experiments.evaluation import derive_metric_key, sample_evaluation_cases
from secondsight.experiments.results import Comparison
from secondsight.experiments.studies.base import SceneSettings, Study
from secondsight.experiments.studies.context import StudyContext
from secondsight.forward_models.family import update_online
from secondsight.measures.bootstrap import estimate_mean
from secondsight.metacog.model_file import SHIPPED_DIRECTORY
from secondsight.metacog.monitoring.calibrator import Calibrator
from secondsight.metacog.monitoring.decisions import Costs, DecisionKind, evaluate_decisions
from secondsight.sim.cases import Case
from secondsight.sim.metrics.calibration import FITTED_CONDITIONS, fit_beliefs_by_condition

SPARSE_CONDITION = FITTED_CONDITIONS[1]  # beliefs that are fitted to 64 fixations
QUESTIONS_PER_SCENE = 8
# The fixations that a question may wait for. One of them falls near the point in question.
UPCOMING_FIXATION_COUNT = 4
NEARBY_STANDARD_DEVIATION = 0.06

PositiveCost = Annotated[float, Field(gt=0)]


class DecisionSettings(SceneSettings):
    """Settings of `acting`. Declining costs 0.3, and waiting costs 0.005 per fixation."""

    scene_count: Annotated[int, Field(alias="scenes", ge=1, le=100_000)] = 128
    """Scenes, with eight questions in each."""
    error_costs: Annotated[tuple[PositiveCost, ...], Field(alias="errors", min_length=1)] = (
        1.0,
        4.0,
    )
    """Costs of a wrong answer."""
    look_costs: Annotated[tuple[PositiveCost, ...], Field(alias="looks", min_length=1)] = (0.1, 0.5)
    """Costs of a noise-free look."""


class QuestionCosts(NamedTuple):
    """The cost that a question incurs under three decision rules.

    Attributes:
        with_waiting: Choosing the lowest expected cost among all four decisions.
        without_waiting: Choosing among answering, declining and looking.
        always_answering: Answering at once.
    """

    with_waiting: Float[AnyArray, "*batch"]
    without_waiting: Float[AnyArray, "*batch"]
    always_answering: Float[AnyArray, "*batch"]


class LatticePrediction(NamedTuple):
    """A belief's calibrated predictions on the region lattice, and the ground truth there."""

    uncertainty: Float[AnyArray, "*batch cells"]
    predicted_colors: Int[AnyArray, "*batch cells"]
    true_colors: Int[AnyArray, "*batch cells"]


def compare_decision_rules(
    context: StudyContext, settings: DecisionSettings
) -> Iterator[Comparison]:
    """Compare the costs of questions, then clarification, then the reported uncertain regions."""
    model = context.model
    key = derive_metric_key(settings.split, "acting")
    cases = sample_evaluation_cases(model.family, settings.split, settings.scene_count)
    sparse_cases = fit_beliefs_by_condition(model, context.world, cases, key)[SPARSE_CONDITION]
    question_key = jax.random.fold_in(key, Stream.DECISIONS_STUDY)
    yield from _compare_question_costs(context, settings, sparse_cases, question_key)
    yield from _compare_clarification(model.monitor, cases)
    yield _compare_uncertain_regions(model.monitor, sparse_cases)


def _compare_question_costs(
    context: StudyContext, settings: DecisionSettings, cases: Case, key: PRNGKeyArray
) -> Iterator[Comparison]:
    keys = jax.random.split(key, settings.scene_count)
    softmax_calibrator = context.build_untrained_model().monitor

    def score_calibrator(calibrator: Calibrator, costs: Costs) -> QuestionCosts:
        return map_batched(_score_questions, constants=(calibrator, costs), batched=(keys, cases))

    for error_cost, look_cost in product(settings.error_costs, settings.look_costs):
        costs = Costs(error=error_cost, look=look_cost)
        calibrated = score_calibrator(context.model.monitor, costs)
        uncalibrated = score_calibrator(softmax_calibrator, costs)
        costs_by_rule = {
            "by confidence": calibrated.with_waiting,
            "by softmax": uncalibrated.with_waiting,
            "never waits": calibrated.without_waiting,
            "always answers": calibrated.always_answering,
            "always looks": np.full(settings.scene_count, costs.look),
            "always declines": np.full(settings.scene_count, costs.decline),
        }
        estimates = {rule: estimate_mean(values) for rule, values in costs_by_rule.items()}
        condition = f"error {error_cost:g}, look {look_cost:g}"
        yield Comparison("cost of a question", condition, estimates, lower_is_better=True)


def _score_questions(
    calibrator: Calibrator, costs: Costs, key: PRNGKeyArray, case: Case
) -> QuestionCosts:
    """Return the mean costs of `QUESTIONS_PER_SCENE` questions about one scene."""
    question_costs = jax.lax.map(
        lambda question_key: _score_question(calibrator, costs, question_key, case),
        jax.random.split(key, QUESTIONS_PER_SCENE),
    )
    return jax.tree.map(jnp.mean, question_costs)


def _score_question(
    calibrator: Calibrator, costs: Costs, key: PRNGKeyArray, case: Case
) -> QuestionCosts:
    """Ask for the color at a random point, and return the cost that each rule really incurs."""
    point_key, offset_key, index_key = jax.random.split(key, 3)
    points = sample_uniform_points(point_key, 1 + UPCOMING_FIXATION_COUNT)
    point = points[0]
    offset = NEARBY_STANDARD_DEVIATION * jax.random.normal(offset_key, (2,))
    nearby_index = jax.random.randint(index_key, (), 0, UPCOMING_FIXATION_COUNT)
    upcoming_points = points[1:].at[nearby_index].set((point + offset).clip(-1, 1))
    true_color = sense(case.scene, point[None])[0]

    def compute_answer_cost(probabilities: Float[Array, "colors"]) -> Float[Array, ""]:
        return costs.error * (probabilities.argmax() != true_color)

    def compute_decision_cost(probabilities: Float[Array, "colors"]) -> Float[Array, ""]:
        actual_costs = jnp.stack([compute_answer_cost(probabilities), costs.decline, costs.look])
        return actual_costs[costs.compute_expected_costs(probabilities).argmin()]

    decision = evaluate_decisions(
        calibrator,
        case.belief,
        Fixations.init_empty(1),
        point,
        costs,
        upcoming_points=upcoming_points,
        is_upcoming=jnp.ones(UPCOMING_FIXATION_COUNT, bool),
    )
    awaited_fixations = Fixations(
        points=upcoming_points,
        sensations=sense(case.scene, upcoming_points),
        valid=jnp.arange(UPCOMING_FIXATION_COUNT) < decision.wait_steps,
    )
    later_belief = update_online(calibrator.family, case.belief, awaited_fixations)
    later_probabilities = calibrator(later_belief, point[None])[0]
    immediate_cost = compute_decision_cost(decision.probabilities)
    delayed_cost = costs.delay * decision.wait_steps + compute_decision_cost(later_probabilities)
    is_waiting = decision.costs.argmin() == DecisionKind.WAIT
    return QuestionCosts(
        with_waiting=jnp.where(is_waiting, delayed_cost, immediate_cost),
        without_waiting=immediate_cost,
        always_answering=compute_answer_cost(decision.probabilities),
    )


def _compare_clarification(calibrator: Calibrator, cases: Case) -> Iterator[Comparison]:
    """Score asking "which?" about a color, which is correct if several objects show that color."""
    predicted_colors, true_counts = map_batched(
        _count_visible_objects, constants=(calibrator,), batched=(cases,)
    )
    asks_which = []
    has_several = []
    for scene_colors, counts_by_color in zip(predicted_colors, true_counts, strict=True):
        for color, true_count in enumerate(counts_by_color):
            if true_count:
                asks_which.append(len(raster.find_object_centers(scene_colors == color)) > 1)
                has_several.append(true_count > 1)
    is_ambiguous = np.array(has_several)
    is_correct = np.array(asks_which) == is_ambiguous
    for condition, mask in {"one such thing": ~is_ambiguous, "several": is_ambiguous}.items():
        estimates = {
            "by confidence": estimate_mean(is_correct[mask]),
            "never asks": estimate_mean(~is_ambiguous[mask]),
        }
        yield Comparison('right to ask "which?" or not', condition, estimates)


def _count_visible_objects(
    calibrator: Calibrator, case: Case
) -> tuple[Int[Array, "cells"], Int[Array, "colors"]]:
    """Return the predicted color of each cell, and the true number of visible objects by color."""
    slots = jnp.arange(len(case.scene.colors))
    top_slots = find_top_slots(case.scene, lattice(raster.REGION_RESOLUTION))
    visible_fractions = (top_slots[None] == slots[:, None]).mean(axis=1)
    is_visible = visible_fractions >= raster.MIN_OBJECT_FRACTION
    counts = jnp.bincount(case.scene.colors, 1 * is_visible, length=calibrator.family.colors)
    return _predict_on_lattice(calibrator, case).predicted_colors, counts


def _compare_uncertain_regions(calibrator: Calibrator, cases: Case) -> Comparison:
    """Compare the error rate in the most uncertain region with its forecast and with the mean."""
    predictions = map_batched(_predict_on_lattice, constants=(calibrator,), batched=(cases,))
    errors = predictions.predicted_colors != predictions.true_colors
    region_error_rates = []
    predicted_error_rates = []
    for uncertainty, is_error in zip(predictions.uncertainty, errors, strict=True):
        (peak,) = raster.find_uncertain_regions(uncertainty, 1)
        region_error_rates.append(is_error[raster.get_region_mask(peak.center)].mean())
        predicted_error_rates.append(peak.mean_uncertainty)
    estimates = {
        "in its neediest region": estimate_mean(np.array(region_error_rates)),
        "as it expects there": estimate_mean(np.array(predicted_error_rates, float)),
        "anywhere": estimate_mean(errors.mean(axis=1)),
    }
    return Comparison("wrong", SPARSE_CONDITION, estimates)


def _predict_on_lattice(calibrator: Calibrator, case: Case) -> LatticePrediction:
    points = lattice(raster.REGION_RESOLUTION)
    probabilities = calibrator(case.belief, points)
    return LatticePrediction(
        uncertainty=1 - probabilities.max(axis=1),
        predicted_colors=probabilities.argmax(axis=1),
        true_colors=sense(case.scene, points),
    )


STUDY = Study(
    settings_type=DecisionSettings,
    compare=compare_decision_rules,
    baseline_names=(
        "by softmax",
        "never waits",
        "always answers",
        "always looks",
        "always declines",
        "never asks",
        "anywhere",
    ),
    default_subject=SHIPPED_DIRECTORY,
)
