"""Study `ambiguity`: whether several hypotheses beat one, and ambiguous examples train M best.

The first part scores abduction's predictions after a change. The second part builds a data map of
a pool of edits, and trains a small editor on each region of that map.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float, Integer, PRNGKeyArray
from pydantic import Field

from secondsight.core.backend import AnyArray
from secondsight.core.geometry import lattice
from secondsight.core.parallel import map_batched
from secondsight.core.pytrees import tree_take
from secondsight.envs.polygons import sense
from secondsight.envs.worlds import SceneChange, World, sample_edit
from secondsight.experiments.results import Comparison, CurvePlot
from secondsight.experiments.studies.base import SeedSettings, Study
from secondsight.experiments.studies.context import StudyContext
from secondsight.forward_models.family import Family, expect
from secondsight.forward_models.grid import GridFamily
from secondsight.metacog.abduction import posterior
from secondsight.metacog.abduction.explanations import WeightedHypotheses
from secondsight.metacog.model import Model
from secondsight.metacog.model_file import SHIPPED_DIRECTORY
from secondsight.metacog.networks.editor import GridEditor
from secondsight.metacog.reasoning.cartography import DataMap, DatasetSampler
from secondsight.metacog.settings import TrainingSettings
from secondsight.metacog.training import Example, train
from secondsight.sim.cases import RECOVERY_RESOLUTION, Case, draw_case
from secondsight.sim.metrics.abduction import ABDUCTION_FIXATION_COUNT, run_abduction_trial
from secondsight.sim.metrics.editing import CHANGED, CellCounts, count_correct_cells
from secondsight.sim.teachers import EditTeacher

REPORTED_FIXATION_COUNTS = (1, 3, ABDUCTION_FIXATION_COUNT)
BRIER_RESOLUTION = RECOVERY_RESOLUTION // 2
EDITOR_WIDTH = 8
EDITOR_DEPTH = 1
EDITOR_BATCH_SIZE = 16
EDITOR_LEARNING_RATE = 0.02


class AmbiguitySettings(SeedSettings):
    """Settings of `ambiguity`. Each seed has its own pool of examples and its own editors."""

    example_count: Annotated[int, Field(alias="examples", ge=3, le=100_000)] = 768
    """Edits in each seed's pool."""
    steps: Annotated[int, Field(ge=50)] = 200
    """Gradient steps for each editor."""


class HypothesisScores(NamedTuple):
    """The outcome of one abduction trial. Step i is after i + 1 fixations.

    Attributes:
        posterior_brier: The Brier score of the posterior predictive over all hypotheses.
        most_probable_brier: The Brier score of the most probable hypothesis alone.
        is_held: Whether each kind of change is still plausible.
        is_true_kind: The true kind of change, one-hot.
    """

    posterior_brier: Float[AnyArray, "*batch steps"]
    most_probable_brier: Float[AnyArray, "*batch steps"]
    is_held: Bool[AnyArray, "*batch steps kinds"]
    is_true_kind: Bool[AnyArray, "*batch kinds"]


class HeldOutEdit(NamedTuple):
    """A scene with its belief, and a change to it that editors are scored on."""

    case: Case
    change: SceneChange


class CartographyResult(NamedTuple):
    """One seed's data map, and its editors' scores by the subset that they trained on."""

    data_map: DataMap
    changed_accuracies: dict[str, float]
    error_rates: dict[str, float]


def compare_ambiguity(
    context: StudyContext, settings: AmbiguitySettings
) -> Iterator[Comparison | CurvePlot]:
    """Score hypotheses in the abduction metric's trials, and editors by the edit metric."""
    world = context.world
    family = GridFamily(world.color_count)
    keys = settings.derive_scene_keys()
    held_out = map_batched(_sample_held_out_edit, constants=(family, world), batched=(keys,))
    jobs: dict[str | int, Callable[[], Any]] = {
        "hypotheses": lambda: map_batched(
            _score_hypotheses, constants=(context.model, world), batched=(keys,), sequential=True
        )
    }
    for seed, key in enumerate(settings.derive_seed_keys("train")):
        jobs[seed] = partial(_train_on_subsets, family, world, settings, held_out, key)
    results = context.run_jobs(jobs)
    yield from _compare_hypotheses(results.pop("hypotheses"), settings)
    yield from _compare_subsets(list(results.values()), settings)


def _score_hypotheses(model: Model, world: World, key: PRNGKeyArray) -> HypothesisScores:
    family = model.family
    case_key, trial_key = jax.random.split(key)
    case = draw_case(case_key, family, world)
    trial = run_abduction_trial(model.operators, world, trial_key, case)
    points = lattice(BRIER_RESOLUTION)
    true_probabilities = jax.nn.one_hot(sense(trial.scene, points), family.colors)

    def compute_brier_score(probabilities: Float[Array, "cells colors"]) -> Float[Array, ""]:
        return ((probabilities - true_probabilities) ** 2).sum(axis=1).mean()

    def score_step(hypotheses: WeightedHypotheses) -> tuple[Float[Array, ""], Float[Array, ""]]:
        mixture = hypotheses.predict(family, points)
        belief = tree_take(hypotheses.beliefs, hypotheses.most_probable_index)
        return compute_brier_score(mixture), compute_brier_score(expect(family, belief, points))

    posterior_brier, most_probable_brier = jax.lax.map(score_step, trial.hypotheses)
    is_held = trial.kind_probabilities >= posterior.MIN_HELD_PROBABILITY
    is_true_kind = jnp.arange(is_held.shape[1]) == trial.true_kind
    return HypothesisScores(posterior_brier, most_probable_brier, is_held, is_true_kind)


def _compare_hypotheses(scores: HypothesisScores, settings: SeedSettings) -> Iterator[Comparison]:
    for fixation_count in REPORTED_FIXATION_COUNTS:
        step = fixation_count - 1
        condition = f"after {fixation_count} fixation{'s' if fixation_count > 1 else ''}"
        brier_scores = {
            "several": settings.estimate_mean(scores.posterior_brier[:, step]),
            "the likeliest": settings.estimate_mean(scores.most_probable_brier[:, step]),
            # This baseline commits to the hypothesis that is most probable after one fixation.
            "the first": settings.estimate_mean(scores.most_probable_brier[:, 0]),
        }
        yield Comparison("Brier score", condition, brier_scores, lower_is_better=True)
        is_held = scores.is_held[:, step]
        held_count = settings.estimate_mean(is_held.sum(axis=1))
        yield Comparison("kinds held", condition, {"several": held_count})
        recall = settings.estimate_mean(is_held, where=scores.is_true_kind)
        yield Comparison("the true kind is held", condition, {"several": recall})
    is_retracted = scores.is_held[:, :-1] & ~scores.is_held[:, 1:]
    precision = settings.estimate_mean(~scores.is_true_kind[:, None], where=is_retracted)
    yield Comparison("retractions that are right", "all", {"several": precision})


def _train_on_subsets(
    family: GridFamily,
    world: World,
    settings: AmbiguitySettings,
    held_out: HeldOutEdit,
    key: PRNGKeyArray,
) -> CartographyResult:
    """Map a pool of examples by training on all of it, then train anew on each of its thirds."""
    pool_key, network_key, training_key = jax.random.split(key, 3)
    pool_size = settings.example_count
    example_keys = jax.random.split(pool_key, pool_size)
    examples = jax.device_put(
        map_batched(_sample_example, constants=(family, world), batched=(example_keys,))
    )
    initial_editor = GridEditor(
        family, nnx.Rngs(network_key), width=EDITOR_WIDTH, depth=EDITOR_DEPTH
    )
    training_settings = TrainingSettings(
        steps=settings.steps, batch_size=EDITOR_BATCH_SIZE, learning_rate=EDITOR_LEARNING_RATE
    )

    def train_snapshots(indexes: Integer[np.ndarray, "subset"]) -> list[GridEditor]:
        # Repeating the indexes gives every subset one shape, so training compiles only once.
        sampler = DatasetSampler(examples, jnp.resize(jnp.asarray(indexes), (pool_size,)))
        reports = train(family, initial_editor, sampler, training_settings, training_key)
        return [report.network for report in reports]

    full_snapshots = train_snapshots(np.arange(pool_size))
    data_map = DataMap.from_snapshots(family, examples, full_snapshots)
    subset_size = pool_size // 3
    subsets = data_map.select_regions(subset_size) | {"random": np.arange(subset_size)}
    editors = {name: train_snapshots(indexes)[-1] for name, indexes in subsets.items()}
    editors["all three thirds"] = full_snapshots[-1]

    changed_accuracies = {}
    error_rates = {}
    for name, editor in editors.items():
        counts = map_batched(_score_editor, constants=(family, editor), batched=(held_out,))
        changed_accuracy = counts.correct[:, CHANGED].sum() / counts.total[:, CHANGED].sum()
        changed_accuracies[name] = float(changed_accuracy)
        error_rates[name] = float(counts.compute_error_rate().mean())
    return CartographyResult(data_map, changed_accuracies, error_rates)


def _compare_subsets(
    seed_results: list[CartographyResult], settings: SeedSettings
) -> Iterator[Comparison | CurvePlot]:
    first_result = seed_results[0]
    accuracies = {}
    error_rates = {}
    for name in first_result.error_rates:
        seed_accuracies = [result.changed_accuracies[name] for result in seed_results]
        accuracies[name] = settings.estimate_mean(seed_accuracies)
        seed_error_rates = [result.error_rates[name] for result in seed_results]
        error_rates[name] = settings.estimate_mean(seed_error_rates)
    yield Comparison("changed", "trained on a third", accuracies)
    yield Comparison("wrong", "trained on a third", error_rates, lower_is_better=True)

    data_map = first_result.data_map
    coordinates = np.stack([data_map.variability, data_map.confidence], axis=1)
    regions = data_map.select_regions(len(coordinates) // 3)
    points_by_region = {name: coordinates[indexes] for name, indexes in regions.items()}
    yield CurvePlot(
        "map",
        x_label="Variability",
        y_label="Confidence",
        panels={"The first seed's examples": points_by_region},
        connect_points=False,
    )


def _sample_example(family: Family, world: World, key: PRNGKeyArray) -> Example:
    case_key, edit_key = jax.random.split(key)
    case = draw_case(case_key, family, world)
    generator = EditTeacher(case, world, random_edit_fraction=0.0)
    _, example = generator.sample_edit_example(edit_key, case)
    return example


def _sample_held_out_edit(family: Family, world: World, key: PRNGKeyArray) -> HeldOutEdit:
    case_key, edit_key = jax.random.split(key)
    case = draw_case(case_key, family, world)
    return HeldOutEdit(case, sample_edit(edit_key, case.scene, world))


def _score_editor(family: Family, editor: GridEditor, held_out: HeldOutEdit) -> CellCounts:
    case = held_out.case
    change = held_out.change
    belief = editor(case.belief, change.edit)
    return count_correct_cells(family, case.scene, change.edit, change.edited_scene, belief)


STUDY = Study(
    settings_type=AmbiguitySettings,
    compare=compare_ambiguity,
    baseline_names=("the likeliest", "the first", "random"),
    default_subject=SHIPPED_DIRECTORY,
    training_mode="supervised",
)
