"""Study `families`: how the polytope, grid and MLP families compare, and how to edit an MLP.

It has three parts. The first tabulates each family's error rates, sizes and times. The second
trains M and other weight-space editors on the same sine MLPs. The third scores discovery, recovery
and planning with a whole model of each family.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Annotated, NamedTuple

import jax
from pydantic import Field

from secondsight.agents.metacognitive import build_metacognitive_agent
from secondsight.core.constants import Split
from secondsight.core.devices import time_call
from secondsight.core.progress import Progress
from secondsight.core.pytrees import count_rows
from secondsight.envs.worlds import World
from secondsight.experiments.evaluation import derive_metric_key, sample_evaluation_cases
from secondsight.experiments.results import Comparison, JsonAttachment
from secondsight.experiments.studies.base import (
    FamilySettings,
    Study,
    StudyResult,
    compare_in_each_world,
)
from secondsight.experiments.studies.context import StudyContext
from secondsight.experiments.studies.family_table import compare_family_columns
from secondsight.experiments.studies.mlp_editors import (
    EditorDefinition,
    EditorTraining,
    Hyperparameters,
    TrainedEditor,
    encode_hyperparameters,
    get_editor_definitions,
    tune_hyperparameters,
)
from secondsight.experiments.weight_records import WeightRecord, generate_records, score_weights
from secondsight.forward_models.siren import MlpFamily, apply_random_symmetry
from secondsight.measures.bootstrap import Estimate
from secondsight.metacog.model import Model
from secondsight.metacog.model_file import SHIPPED_DIRECTORY
from secondsight.sim.cases import Case
from secondsight.sim.metrics.operators import measure_operators
from secondsight.sim.metrics.planning import run_solve_trials, summarize_plans
from secondsight.sim.metrics.recovery import measure_recovery
from secondsight.sim.metrics.schema import EditMetrics
from secondsight.sim.teachers import SingleEditTeacher

SHARED_START = "shared start"
INDEPENDENT_STARTS = "independent starts"
RETRY_LEARNING_RATE_SCALE = 1 / 3
EDITOR_MEASURES = (
    "excess",
    "changed",
    "thousands of parameters",
    "seconds to train",
    "ms for an edit",
)

# By measure and condition, and then by editor.
EditorTable = dict[tuple[str, str], dict[str, Estimate]]


class FamilyStudySettings(FamilySettings):
    """Settings of `families`. Every editor trains on the same examples."""

    scene_count: Annotated[int, Field(alias="scenes", ge=1, le=100_000)] = 512
    """Scenes to score on."""
    network_count: Annotated[int, Field(alias="networks", ge=1, le=250_000)] = 8192
    """MLPs to train on, for each kind of initialization. Every example has a new edit."""
    steps: Annotated[int, Field(ge=1)] = 1500
    """Training steps, of 32 examples each."""
    trial_steps: Annotated[int, Field(ge=0)] = 250
    """Training steps per trial when tuning the baselines on validation scenes. 0 skips tuning."""
    trains_editors: Annotated[bool, Field(alias="editors")] = True
    """Also train and compare the editors of sine MLPs."""
    scores_tasks: Annotated[bool, Field(alias="tasks")] = True
    """Also score each family's discovery, recovery and planning, on the standard world."""


class EditorData(NamedTuple):
    """The data for one kind of MLP initialization.

    Attributes:
        training: The examples, the number of steps and the key to train with.
        validation: Records for choosing hyperparameters.
        held_out: Records to report scores on.
    """

    training: EditorTraining
    validation: WeightRecord
    held_out: WeightRecord


def compare_families(context: StudyContext, settings: FamilyStudySettings) -> Iterator[StudyResult]:
    """Compare the families' beliefs, then the editors of MLP weights, and then whole models."""
    models = context.build_family_models(settings.mlp_run)
    mlp_name, _ = models
    polytope_model = context.load_model_of_family("polytope")
    if polytope_model is not None:
        models = {"polytope": polytope_model, **models}
    yield from compare_in_each_world(
        context, settings, partial(compare_family_columns, models, settings)
    )
    if settings.trains_editors:
        mlp_family = models[mlp_name].family
        assert isinstance(mlp_family, MlpFamily)
        yield from _compare_editors(context, mlp_family, settings)
    if not settings.scores_tasks:
        return

    results = context.run_jobs(
        {name: partial(_measure_model, model, settings) for name, model in models.items()}
    )
    for measure in results[mlp_name]:
        estimates = {name: result[measure] for name, result in results.items()}
        lower_is_better = measure == "fixations to recover"
        yield Comparison(measure, "whole minds", estimates, lower_is_better=lower_is_better)


def _compare_editors(
    context: StudyContext, family: MlpFamily, settings: FamilyStudySettings
) -> Iterator[Comparison | JsonAttachment]:
    definitions = get_editor_definitions()
    data_by_start = {
        SHARED_START: _generate_data(context, family, settings, independent_starts=False),
        INDEPENDENT_STARTS: _generate_data(context, family, settings, independent_starts=True),
    }
    tuned = _tune_editors(
        definitions, data_by_start[SHARED_START], settings.trial_steps, context.progress
    )
    yield JsonAttachment("tuning", {name: encode_hyperparameters(tuned[name]) for name in tuned})

    table: EditorTable = {}
    for start, data in data_by_start.items():
        test_sets = {start: data.held_out}
        if start == SHARED_START:
            test_sets |= {
                "neurons permuted": _apply_symmetry(data.held_out, permute=True, flip_signs=False),
                "signs flipped": _apply_symmetry(data.held_out, permute=False, flip_signs=True),
            }
        stage_name = f"Training the editors, {start}"
        stage = context.progress.start_stage(stage_name, total=len(definitions))
        for name, definition in definitions.items():
            editor, training_seconds = _train_with_retry(definition, tuned[name], data)
            for condition, records in test_sets.items():
                accuracy = _score_editor(family, editor, records).overall
                assert accuracy.excess_error_rate is not None
                table.setdefault(("excess", condition), {})[name] = accuracy.excess_error_rate
                table.setdefault(("changed", condition), {})[name] = accuracy.changed_accuracy
            for measure, cost in _measure_costs(editor, training_seconds, data.held_out).items():
                table.setdefault((measure, start), {})[name] = Estimate.from_constant(cost)
            stage.advance()

    for measure, condition in sorted(table, key=lambda cell: EDITOR_MEASURES.index(cell[0])):
        estimates = table[measure, condition]
        yield Comparison(measure, condition, estimates, lower_is_better=measure != "changed")


def _generate_data(
    context: StudyContext,
    family: MlpFamily,
    settings: FamilyStudySettings,
    *,
    independent_starts: bool,
) -> EditorData:
    def generate_split(split: Split, count: int) -> WeightRecord:
        return generate_records(
            family, split, count, independent_starts=independent_starts, progress=context.progress
        )

    records = generate_split("train", settings.network_count)
    cases = jax.device_put(Case(records.scene, records.before))
    generator = SingleEditTeacher(cases, World(family.colors))
    return EditorData(
        training=EditorTraining(family, generator, settings.steps, context.training_keys.editor),
        validation=generate_split("validation", settings.scene_count),
        held_out=generate_split(settings.split, settings.scene_count),
    )


def _tune_editors(
    definitions: dict[str, EditorDefinition], data: EditorData, trial_steps: int, progress: Progress
) -> dict[str, Hyperparameters]:
    trial_training = replace(data.training, step_count=trial_steps)

    def compute_error(editor: TrainedEditor) -> float:
        return _score_editor(data.training.family, editor, data.validation).overall.error_rate.value

    stage = progress.start_stage("Tuning the editors", total=len(definitions))
    tuned = {}
    for name, definition in definitions.items():
        tuned[name] = tune_hyperparameters(definition, trial_training, compute_error)
        stage.advance()
    return tuned


def _train_with_retry(
    definition: EditorDefinition, hyperparameters: Hyperparameters, data: EditorData
) -> tuple[TrainedEditor, float]:
    """Train an editor, and return it with the seconds that the first attempt took.

    A learning rate that won a short trial can diverge in a long run. If the editor is worse than
    no edit on validation scenes, it is trained again at a lower rate, and the better one is kept.
    """
    family = data.training.family
    editor, seconds = time_call(partial(definition.train, data.training, **hyperparameters))
    metrics = _score_editor(family, editor, data.validation)
    error_rate = metrics.overall.error_rate.value
    if error_rate > metrics.unedited.error_rate.value:
        slower_training = replace(data.training, learning_rate_scale=RETRY_LEARNING_RATE_SCALE)
        retrained = definition.train(slower_training, **hyperparameters)
        if _score_editor(family, retrained, data.validation).overall.error_rate.value < error_rate:
            editor = retrained
    return editor, seconds


def _score_editor(family: MlpFamily, editor: TrainedEditor, records: WeightRecord) -> EditMetrics:
    return score_weights(family, records, editor.predict(records.before, records.operator))


def _measure_costs(
    editor: TrainedEditor, training_seconds: float, records: WeightRecord
) -> dict[str, float]:
    _, prediction_seconds = time_call(partial(editor.predict, records.before, records.operator))
    return {
        "thousands of parameters": editor.parameter_count / 1e3,
        "seconds to train": training_seconds,
        "ms for an edit": 1e3 * prediction_seconds / count_rows(records),
    }


def _apply_symmetry(records: WeightRecord, *, permute: bool, flip_signs: bool) -> WeightRecord:
    """Replace each input MLP with different weights that compute the same function."""
    keys = jax.random.split(jax.random.key(0), count_rows(records))
    transform = partial(apply_random_symmetry, permute=permute, flip_signs=flip_signs)
    return records._replace(before=jax.jit(jax.vmap(transform))(records.before, keys))


def _measure_model(model: Model, settings: FamilyStudySettings) -> dict[str, Estimate]:
    split = settings.split
    world = World(model.family.colors)
    cases = sample_evaluation_cases(model.family, split, settings.scene_count)
    operators = measure_operators(model.operators, world, cases, derive_metric_key(split, "edit"))
    agents = {"M": build_metacognitive_agent(model)}
    recovery = measure_recovery(agents, world, cases, derive_metric_key(split, "recovery"))
    plans = summarize_plans(run_solve_trials(model, cases, derive_metric_key(split, "solve")))
    return {
        "purity": operators.purity,
        "removal transferred": operators.transfer_by_kind["remove"].changed_accuracy,
        "fixations to recover": recovery["M"].fixation_count,
        "plan works": plans.success_rate,
    }


STUDY = Study(
    settings_type=FamilyStudySettings,
    compare=compare_families,
    baseline_names=("nfn", "flat MLP", "scripted", "grid"),
    default_subject=SHIPPED_DIRECTORY,
    training_mode="supervised",
)
