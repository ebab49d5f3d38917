"""Study `learning`: whether F has a lower error rate than a lookup of the nearest fixation."""

from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import Annotated

import jax
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray
from pydantic import Field

from secondsight.core.fixations import Fixations
from secondsight.core.geometry import compute_squared_distances, lattice
from secondsight.core.parallel import map_batched
from secondsight.core.rng import Stream, derive_split_key
from secondsight.envs.polygons import add_sensor_noise, sense
from secondsight.envs.worlds import World
from secondsight.experiments.results import Comparison
from secondsight.experiments.studies.base import (
    Study,
    StudyResult,
    WorldSettings,
    compare_in_each_world,
)
from secondsight.experiments.studies.context import StudyContext
from secondsight.forward_models.family import Belief, Family, predict_colors
from secondsight.measures.bootstrap import estimate_mean
from secondsight.metacog.model import Model
from secondsight.metacog.model_file import SHIPPED_DIRECTORY
from secondsight.sim.cases import SCORING_RESOLUTION, fit_beliefs, sample_observed_scene

FIXATION_COUNTS = (64, 256, 2048)
COMPLETED = "learn"  # F's fit and then the completer, as in `Mind.learn`
FIT_ALONE = "F's fit alone"
SHIPPED_GRID = "shipped grid"
LOOKUP = "nearest neighbour"

NoiseRate = Annotated[float, Field(gt=0, le=1)]


class LearningSettings(WorldSettings):
    """Settings of `learning`."""

    scene_count: Annotated[int, Field(alias="scenes", ge=1, le=10_000)] = 1024
    """Scenes to score on, in each world."""
    noise_rates: Annotated[tuple[NoiseRate, ...], Field(alias="noises")] = (0.05,)
    """Probabilities of a wrong sensation to score with, besides 0."""


def compare_learning(context: StudyContext, settings: LearningSettings) -> Iterator[StudyResult]:
    """Compare error rates after each number of uniform fixations, with and without noise."""
    is_grid = context.run_settings.model.family == "grid"
    grid_model = None if is_grid else context.load_model_of_family("grid")
    compare = partial(_compare_in_world, context.model, grid_model, settings)
    return compare_in_each_world(context, settings, compare)


def _compare_in_world(
    model: Model, grid_model: Model | None, settings: LearningSettings, world: World
) -> Iterator[Comparison]:
    root_key = derive_split_key(settings.split, Stream.LEARNING_STUDY)
    keys = jax.random.split(root_key, settings.scene_count)
    samplers = {count: partial(_sample_trial, fixation_count=count) for count in FIXATION_COUNTS}
    for noise, fixation_count in product((0.0, *settings.noise_rates), FIXATION_COUNTS):
        fixations, true_colors = map_batched(
            samplers[fixation_count], constants=(world, noise), batched=(keys,)
        )
        predictions = _predict_with_model(model, fixations)
        if grid_model is not None:
            predictions[SHIPPED_GRID] = _predict_with_model(grid_model, fixations)[COMPLETED]
        predictions[LOOKUP] = map_batched(_look_up_lattice, batched=(fixations,), sequential=True)
        errors = {
            name: estimate_mean((colors != true_colors).mean(axis=1))
            for name, colors in predictions.items()
        }
        ratios = {name: errors[name] / errors[LOOKUP] for name in errors if name != LOOKUP}
        condition = f"{fixation_count:,} fixations"
        measure = f"wrong with noise {noise:g}" if noise else "wrong"
        yield Comparison(measure, condition, errors, lower_is_better=True)
        yield Comparison(f"{measure}, over the lookup's", condition, ratios, lower_is_better=True)


def _sample_trial(
    world: World, noise: Float[Array, ""], key: PRNGKeyArray, *, fixation_count: int
) -> tuple[Fixations, Int[Array, " cells"]]:
    """Return noisy fixations of a new scene, and its true colors on the scoring lattice."""
    scene, fixations = sample_observed_scene(key, world, fixation_count=fixation_count)
    *_, noise_key = jax.random.split(key, 3)  # `sample_observed_scene` has used the first two
    sensations = add_sensor_noise(noise_key, fixations.sensations, noise, world.color_count)
    return fixations._replace(sensations=sensations), sense(scene, lattice(SCORING_RESOLUTION))


def _predict_with_model(
    model: Model, fixations: Fixations
) -> dict[str, Int[np.ndarray, "scenes cells"]]:
    fitted = fit_beliefs(model.family, fixations)
    completed = fitted
    if model.uses_completer(fixations.valid.shape[1]):
        completed = map_batched(
            Model.complete_belief, constants=(model,), batched=(fitted, fixations)
        )
    return {
        name: map_batched(_predict_lattice, constants=(model.family,), batched=(beliefs,))
        for name, beliefs in {COMPLETED: completed, FIT_ALONE: fitted}.items()
    }


def _predict_lattice(family: Family, belief: Belief) -> Int[Array, " cells"]:
    return predict_colors(family, belief, lattice(SCORING_RESOLUTION))


def _look_up_lattice(fixations: Fixations) -> Int[Array, " cells"]:
    squared_distances = compute_squared_distances(lattice(SCORING_RESOLUTION), fixations.points)
    return fixations.sensations[squared_distances.argmin(axis=1)]


STUDY = Study(
    settings_type=LearningSettings,
    compare=compare_learning,
    baseline_names=(FIT_ALONE, SHIPPED_GRID, LOOKUP),
    default_subject=SHIPPED_DIRECTORY,
)
