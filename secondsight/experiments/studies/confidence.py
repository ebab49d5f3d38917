"""Study `confidence`: how each confidence estimator scales with the size of F and the palette."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Annotated

import jax
from flax import nnx
from jaxtyping import Array, Bool, Float, PRNGKeyArray
from pydantic import Field

from secondsight.core.geometry import lattice
from secondsight.core.parallel import map_batched
from secondsight.core.rng import Stream, derive_split_key
from secondsight.envs.polygons import sense
from secondsight.envs.worlds import World
from secondsight.experiments.results import Comparison, CurvePlot
from secondsight.experiments.studies.base import SceneSettings, Study
from secondsight.experiments.studies.context import StudyContext
from secondsight.forward_models.family import Family, predict_colors
from secondsight.forward_models.polytope.ground import GROUND_UNIT_COUNT
from secondsight.measures.bootstrap import Estimate
from secondsight.measures.calibration import Calibration
from secondsight.metacog.families import DEFAULT_FAMILY, FamilyName
from secondsight.metacog.model import build_family
from secondsight.metacog.model_file import SHIPPED_DIRECTORY
from secondsight.metacog.monitoring.calibrator import (
    CALIBRATION_POINT_COUNT,
    CalibrationExamples,
    Calibrator,
    fit_calibrator,
    sample_calibration_examples,
)
from secondsight.metacog.monitoring.estimators import ESTIMATORS, EstimatorInputs
from secondsight.metacog.settings import ModelSettings
from secondsight.sim.cases import sample_fixations, sample_observed_scene
from secondsight.sim.metrics.calibration import Predictions

CONFIDENCE_RESOLUTION = 32
CALIBRATOR_STEPS_PER_SCENE = 4
STATISTICS: dict[str, Callable[[Calibration], Estimate]] = {
    "calibration error": lambda result: result.error,
    "Brier score": lambda result: result.brier,
    "type-2 AUROC": lambda result: result.auroc2,
    "area under risk-coverage": lambda result: result.risk,
}

FamilySize = Annotated[int, Field(ge=4, le=128)]
ColorCount = Annotated[int, Field(ge=2, le=32)]


class ConfidenceSettings(SceneSettings):
    """Settings of `confidence`. Every size is combined with every number of colors."""

    family: FamilyName = DEFAULT_FAMILY
    """The family of F."""
    sizes: Annotated[tuple[FamilySize, ...], Field(min_length=1)] = (8, 32)
    """Polytope units for objects, nodes along a side of the grid, or units in an MLP's layer."""
    color_counts: Annotated[tuple[ColorCount, ...], Field(alias="colors", min_length=1)] = (3, 24)
    """Palette sizes."""
    fixation_count: Annotated[int, Field(alias="fixations", ge=8, le=2048)] = 128
    """Fixations that each belief is fitted to."""
    scene_count: Annotated[int, Field(alias="scenes", ge=1, le=10_000)] = 256
    """Scenes to score on. The calibrator is fitted on as many training scenes."""


def compare_estimators(
    context: StudyContext, settings: ConfidenceSettings
) -> Iterator[Comparison | CurvePlot]:
    """Score every estimator for each F. Each F gets its own calibrator and temperature."""
    jobs = {}
    for size, color_count in product(settings.sizes, settings.color_counts):
        # Skip validation: only M needs a grid size that is a multiple of 4.
        model_settings = ModelSettings.model_construct(
            family=settings.family,
            colors=color_count,
            grid_size=size,
            neuron_count=size,
            unit_count=size + GROUND_UNIT_COUNT,
        )
        condition = f"size {size}, {color_count} colors"
        jobs[condition] = partial(_score_estimators, build_family(model_settings), settings)
    results = context.run_jobs(jobs)

    for statistic, get_estimate in STATISTICS.items():
        for condition, by_estimator in results.items():
            estimates = {name: get_estimate(result) for name, result in by_estimator.items()}
            lower_is_better = statistic != "type-2 AUROC"
            yield Comparison(statistic, condition, estimates, lower_is_better=lower_is_better)

    reliability_panels = {}
    risk_panels = {}
    for condition, by_estimator in results.items():
        reliability_panels[condition] = {
            name: result.reliability for name, result in by_estimator.items()
        }
        risk_panels[condition] = {
            name: result.risk_coverage for name, result in by_estimator.items()
        }
    yield CurvePlot(
        "reliability",
        x_label="Confidence",
        y_label="Accuracy",
        panels=reliability_panels,
        show_diagonal=True,
    )
    yield CurvePlot(
        "risk-coverage",
        x_label="Share answered",
        y_label="Share of answers wrong",
        panels=risk_panels,
    )


def _score_estimators(family: Family, settings: ConfidenceSettings) -> dict[str, Calibration]:
    """Fit a calibrator on training scenes, and score every estimator on held-out scenes."""
    training_key = derive_split_key("train", Stream.CONFIDENCE_STUDY)
    training_keys = jax.random.split(training_key, settings.scene_count)
    examples = map_batched(
        partial(_sample_training_examples, fixation_count=settings.fixation_count),
        constants=(family,),
        batched=(training_keys,),
    )
    calibrator = fit_calibrator(
        Calibrator(family, nnx.Rngs(0)),
        examples,
        training_keys[0],
        step_count=CALIBRATOR_STEPS_PER_SCENE * settings.scene_count,
    )

    held_out_key = derive_split_key(settings.split, Stream.CONFIDENCE_STUDY)
    confidences, is_correct = map_batched(
        partial(_apply_estimators, fixation_count=settings.fixation_count),
        constants=(calibrator,),
        batched=(jax.random.split(held_out_key, settings.scene_count),),
    )
    # `is_foreground` is unused, because the calibration is over all cells.
    return {
        name: Predictions(confidences[name], is_correct, is_correct).compute_calibration()
        for name in ESTIMATORS
    }


def _sample_training_examples(
    family: Family, key: PRNGKeyArray, *, fixation_count: int
) -> CalibrationExamples:
    scene_key, example_key, target_key = jax.random.split(key, 3)
    observed = sample_observed_scene(scene_key, World(family.colors), fixation_count=fixation_count)
    belief = family.learn(observed.fixations)
    targets = sample_fixations(target_key, observed.scene, CALIBRATION_POINT_COUNT)
    return sample_calibration_examples(family, example_key, belief, targets)


def _apply_estimators(
    calibrator: Calibrator, key: PRNGKeyArray, *, fixation_count: int
) -> tuple[dict[str, Float[Array, "cells"]], Bool[Array, "cells"]]:
    """Return each estimator's confidence on a lattice, and whether F is correct there."""
    family = calibrator.family
    scene_key, estimator_key = jax.random.split(key)
    observed = sample_observed_scene(scene_key, World(family.colors), fixation_count=fixation_count)
    inputs = EstimatorInputs(calibrator, family.learn(observed.fixations), observed.fixations)
    points = lattice(CONFIDENCE_RESOLUTION)
    is_correct = predict_colors(family, inputs.belief, points) == sense(observed.scene, points)
    confidences = {
        name: estimator(inputs, estimator_key, points) for name, estimator in ESTIMATORS.items()
    }
    return confidences, is_correct


STUDY = Study(
    settings_type=ConfidenceSettings,
    compare=compare_estimators,
    baseline_names=tuple(name for name in ESTIMATORS if name != "learned"),
    default_subject=SHIPPED_DIRECTORY,
)
