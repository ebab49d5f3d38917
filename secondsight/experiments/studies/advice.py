"""Study `advice`: whether a calibrated advisor is worth more than an equally accurate one."""

from collections.abc import Iterator
from typing import Annotated

import jax
import numpy as np
from pydantic import Field

from secondsight.agents.teams.judge import take_advice
from secondsight.core.parallel import map_batched
from secondsight.experiments.results import Comparison, JsonAttachment
from secondsight.experiments.studies.base import SeedSettings, Study
from secondsight.experiments.studies.context import StudyContext
from secondsight.measures.advice import AdviceTaking, advice_taking
from secondsight.measures.calibration import Calibration, calibration
from secondsight.metacog.model_file import SHIPPED_DIRECTORY
from secondsight.sim.judgment_trials import ADVISOR_NAMES, sample_advice_trial


class AdviceSettings(SeedSettings):
    """Settings of `advice`. Each seed is one judge, which starts anew with each advisor."""

    scene_count: Annotated[int, Field(alias="scenes", ge=1, le=10_000)] = 200
    """Trials per judge."""


def compare_advisors(
    context: StudyContext, settings: AdviceSettings
) -> Iterator[Comparison | JsonAttachment]:
    """Give every judge each advisor's advice in the same trials. The error is the Brier score."""
    trials = map_batched(
        sample_advice_trial, constants=(context.model,), batched=(settings.derive_scene_keys(),)
    )
    shape = (settings.seed_count, settings.scene_count)
    initial_estimates = trials.initial_estimate.reshape(shape)
    is_on_object = trials.is_on_object.reshape(shape)
    judge_indexes, _ = np.indices(shape)

    errors = {}
    usage: dict[str, AdviceTaking] = {}
    calibrations: dict[str, Calibration] = {}
    for advisor_index, name in enumerate(ADVISOR_NAMES):
        advice = trials.advice[:, advisor_index].reshape(shape)
        final_estimates = np.asarray(jax.vmap(take_advice)(initial_estimates, advice, is_on_object))
        errors[name] = settings.estimate_mean((final_estimates - is_on_object) ** 2)
        usage[name] = advice_taking(initial_estimates, advice, final_estimates, judge_indexes)
        confidence = np.maximum(advice, 1 - advice)
        calibrations[name] = calibration(confidence, (advice > 0.5) == is_on_object, judge_indexes)
    errors["no advice"] = settings.estimate_mean((initial_estimates - is_on_object) ** 2)

    yield Comparison("final error", "robot judge", errors, lower_is_better=True)
    yield from _compare_usage(usage)
    accuracies = {name: result.accuracy for name, result in calibrations.items()}
    yield Comparison("the advisor", "accuracy", accuracies)
    calibration_errors = {name: result.error for name, result in calibrations.items()}
    yield Comparison("the advisor", "calibration error", calibration_errors, lower_is_better=True)
    betas = {name: result.beta for name, result in usage.items()}
    yield JsonAttachment("compromises", {"beta": betas})


def _compare_usage(usage: dict[str, AdviceTaking]) -> Iterator[Comparison]:
    weights = {name: result.weight for name, result in usage.items()}
    yield Comparison("weight of advice", "robot judge", weights)
    fractions_by_response = {
        "decline": {name: result.decline for name, result in usage.items()},
        "compromise": {name: result.compromise for name, result in usage.items()},
        "adopt": {name: result.adopt for name, result in usage.items()},
    }
    for response, fractions in fractions_by_response.items():
        yield Comparison("share of trials", response, fractions)


STUDY = Study(
    settings_type=AdviceSettings,
    compare=compare_advisors,
    baseline_names=("uncalibrated", "no advice"),
    default_subject=SHIPPED_DIRECTORY,
)
