"""Study `calibration`: whether the confidence of `expect`, `locate` and `solve` is calibrated.

The baseline is F's own softmax and, for a plan, the score that the search computes from it.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from secondsight.core.pytrees import tree_concatenate, tree_take
from secondsight.envs.worlds import World
from secondsight.experiments.evaluation import derive_metric_key, sample_evaluation_cases
from secondsight.experiments.results import Comparison, CurvePlot
from secondsight.experiments.studies.base import (
    Study,
    StudyResult,
    WorldSettings,
    compare_in_each_world,
)
from secondsight.experiments.studies.context import StudyContext
from secondsight.measures.bootstrap import Estimate
from secondsight.measures.calibration import Calibration
from secondsight.metacog.model_file import SHIPPED_DIRECTORY
from secondsight.metacog.monitoring.calibrator import Calibrator
from secondsight.sim.cases import Case
from secondsight.sim.metrics.calibration import (
    FITTED_CONDITIONS,
    Predictions,
    collect_agent_beliefs,
    collect_predictions,
    fit_beliefs_by_condition,
)
from secondsight.sim.metrics.planning import SolveOutcome, run_solve_trials, summarize_plans

METHODS = ("default", "softmax")
SOLVE_CONDITIONS = FITTED_CONDITIONS[1::2]
SCENES_PER_AGENT_EPISODE = 4  # episodes are slow, so an agent runs in only some of the scenes
STATISTICS: dict[str, Callable[[Calibration], Estimate]] = {
    "calibration error": lambda result: result.error,
    "type-2 AUROC": lambda result: result.auroc2,
    "Brier skill": lambda result: result.skill,
}

# By belief condition, and then by method.
PredictionTable = dict[str, dict[str, Predictions]]
CalibrationTable = dict[str, dict[str, Calibration]]


class CalibrationSettings(WorldSettings):
    """Settings of `calibration`."""

    scores_agents: Annotated[bool, Field(alias="agents")] = True
    """Also score the beliefs that an agent holds as it explores."""
    scores_plans: Annotated[bool, Field(alias="plans")] = True
    """Also score `solve`: its confidence, and how often its plans work."""


def compare_calibration(
    context: StudyContext, settings: CalibrationSettings
) -> Iterator[StudyResult]:
    """Score each query on beliefs that were fitted to few or many fixations, or held by agents."""
    calibrators = {
        "default": context.model.monitor,
        "softmax": context.build_untrained_model().monitor,
    }
    compare = partial(_compare_in_world, context, settings, calibrators)
    return compare_in_each_world(context, settings, compare)


def _compare_in_world(
    context: StudyContext,
    settings: CalibrationSettings,
    calibrators: dict[str, Calibrator],
    world: World,
) -> Iterator[Comparison | CurvePlot]:
    model = context.model
    split = settings.split
    key = derive_metric_key(split, "calibration")
    cases = sample_evaluation_cases(model.family, split, settings.scene_count, world=world)
    fitted_cases = fit_beliefs_by_condition(model, world, cases, key)
    episode_count = math.ceil(settings.scene_count / SCENES_PER_AGENT_EPISODE)
    episode_cases = tree_take(cases, slice(episode_count))

    solve_key = derive_metric_key(split, "solve")
    jobs: dict[str, Callable[[], Any]] = {
        condition: partial(run_solve_trials, model, fitted_cases[condition], solve_key)
        for condition in SOLVE_CONDITIONS
        if settings.scores_plans
    }
    if settings.scores_agents:
        jobs["agents"] = partial(collect_agent_beliefs, model, episode_cases, key)
    results = context.run_jobs(jobs) if jobs else {}
    agent_cases: dict[str, Case] = results.pop("agents", {})
    solve_outcomes: dict[str, SolveOutcome] = results

    expect_predictions: PredictionTable = {}
    locate_predictions: PredictionTable = {}
    for condition, condition_cases in (fitted_cases | agent_cases).items():
        queries = {
            method: collect_predictions(calibrators[method], condition_cases) for method in METHODS
        }
        expect_predictions[condition] = {method: queries[method].expect for method in METHODS}
        if condition in fitted_cases:
            locate_predictions[condition] = {method: queries[method].locate for method in METHODS}

    all_cells = _compute_calibrations(context, expect_predictions, foreground_only=False)
    yield from _compare_query("expect", all_cells, "type-2 AUROC")
    foreground = _compute_calibrations(context, expect_predictions, foreground_only=True)
    yield from _compare_query("expect on things", foreground, "type-2 AUROC")
    yield _plot_reliability(foreground)
    yield from _compare_pooled_query(context, "locate", locate_predictions)
    if solve_outcomes:
        predictions = {name: _predict_plan_success(row) for name, row in solve_outcomes.items()}
        yield from _compare_pooled_query(context, "solve", predictions)
    for condition, outcomes in solve_outcomes.items():
        success_rate = summarize_plans(outcomes).success_rate
        yield Comparison("solve: plan works", condition, {"default": success_rate})


def _compare_pooled_query(
    context: StudyContext, query: str, predictions: PredictionTable
) -> Iterator[Comparison]:
    """Compare a query that has few answers per scene: in each condition, and in all of them."""
    pooled = predictions | {"all of these": _pool_conditions(predictions)}
    calibrations = _compute_calibrations(context, pooled, foreground_only=True)
    return _compare_query(query, calibrations, "Brier skill")


def _predict_plan_success(outcomes: SolveOutcome) -> dict[str, Predictions]:
    """Return each method's confidence. Only the plans that were found count as foreground."""
    return {
        "default": Predictions(outcomes.confidence, outcomes.is_successful, outcomes.is_found),
        "softmax": Predictions(outcomes.score, outcomes.is_successful, outcomes.is_found),
    }


def _pool_conditions(predictions: PredictionTable) -> dict[str, Predictions]:
    return {
        method: tree_concatenate([by_method[method] for by_method in predictions.values()], xp=np)
        for method in METHODS
    }


def _compute_calibrations(
    context: StudyContext, predictions: PredictionTable, *, foreground_only: bool
) -> CalibrationTable:
    jobs = {
        (condition, method): partial(
            by_method[method].compute_calibration, foreground_only=foreground_only
        )
        for condition, by_method in predictions.items()
        for method in METHODS
    }
    results = context.run_jobs(jobs)
    return {
        condition: {method: results[condition, method] for method in METHODS}
        for condition in predictions
    }


def _compare_query(
    query: str, calibrations: CalibrationTable, resolution_statistic: str
) -> Iterator[Comparison]:
    """Compare the calibration error, and one statistic of how informative the confidence is."""
    for statistic in ("calibration error", resolution_statistic):
        for condition, by_method in calibrations.items():
            yield Comparison(
                f"{query}: {statistic}",
                condition,
                {method: STATISTICS[statistic](result) for method, result in by_method.items()},
                lower_is_better=statistic == "calibration error",
            )


def _plot_reliability(calibrations: CalibrationTable) -> CurvePlot:
    panels = {
        condition: {method: result.reliability for method, result in by_method.items()}
        for condition, by_method in calibrations.items()
    }
    return CurvePlot(
        "reliability",
        x_label="Confidence on things",
        y_label="Accuracy",
        panels=panels,
        show_diagonal=True,
    )


STUDY = Study(
    settings_type=CalibrationSettings,
    compare=compare_calibration,
    baseline_names=("softmax",),
    default_subject=SHIPPED_DIRECTORY,
)
