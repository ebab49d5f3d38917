"""Study `hierarchy`: virtual versus explicit abstract models, and whether they help planning.

A virtual model abstracts the output of the level-0 F and M. An explicit model has its own table
of regions and its own editor. Level 1 classifies each region's pattern, and level 2 its object.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Annotated, Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Integer
from pydantic import Field

from secondsight.core.devices import time_call
from secondsight.core.discovered_operators import compute_unit_vectors
from secondsight.core.edits import Edit
from secondsight.core.geometry import sample_uniform_points
from secondsight.core.parallel import map_batched
from secondsight.core.pytrees import count_elements, count_rows
from secondsight.experiments.evaluation import derive_metric_key, sample_evaluation_cases
from secondsight.experiments.results import Comparison
from secondsight.experiments.studies.base import SceneSettings, Study
from secondsight.experiments.studies.context import StudyContext
from secondsight.forward_models.family import Belief
from secondsight.forward_models.levels import Levels, Percept
from secondsight.measures.bootstrap import Estimate, estimate_mean, estimate_ratio
from secondsight.metacog.abstraction.explicit import TableEditor, fit_table_editor
from secondsight.metacog.model import Model
from secondsight.metacog.model_file import SHIPPED_DIRECTORY
from secondsight.sim.cases import Case
from secondsight.sim.metrics.hierarchy import (
    AbstractionComparison,
    HierarchyTrial,
    compute_balanced_accuracy,
    compute_saccade_errors,
    find_common_classes,
    run_hierarchy_trial,
    sample_table_transition,
)
from secondsight.sim.metrics.planning import SolveOutcome, run_solve_trials, summarize_plans

# The methods that predict the regions' classes before an edit (F) and after it (M).
F_METHODS = ("virtual", "explicit")
M_METHODS = ("virtual", "explicit", "no edit")
# The compass baseline has a short and a long saccade in each direction.
COMPASS_DIRECTION_COUNT = 8
COMPASS_LENGTHS = (0.5, 1.25)

RegionClasses = Integer[np.ndarray, "scenes regions"]
CLASSES_BY_LEVEL: dict[int, Callable[[Percept], Any]] = {
    1: lambda percept: percept.patterns,
    2: lambda percept: percept.object_types,
}


class HierarchySettings(SceneSettings):
    """Settings of `hierarchy`. The explicit M is trained here, with supervision."""

    scene_count: Annotated[int, Field(alias="scenes", ge=1, le=100_000)] = 512
    """Scenes to score on."""
    edit_count: Annotated[int, Field(alias="edits", ge=1, le=1_000_000)] = 16384
    """Edits for the explicit M to train on."""
    steps: Annotated[int, Field(ge=1)] = 9000
    """Training steps of the explicit M, of 32 examples each."""


def compare_abstractions(
    context: StudyContext, settings: HierarchySettings
) -> Iterator[Comparison]:
    """Compare accuracy and cost, then coarse-to-fine planning, then the sets of saccades."""
    model = context.model
    cases = sample_evaluation_cases(model.family, settings.split, settings.scene_count)
    run_trials = partial(
        run_solve_trials, cases=cases, key=derive_metric_key(settings.split, "solve")
    )
    square_hierarchy = model.hierarchy._replace(levels=Levels.init_untrained())
    square_model = model._replace(hierarchy=square_hierarchy)
    planners = {
        "coarse to fine": partial(run_trials, model, use_coarse_proposals=True),
        "search alone": partial(run_trials, model, use_policy_first=False),
        "intuition": partial(run_trials, model),
        "coarse, square regions": partial(run_trials, square_model, use_coarse_proposals=True),
    }
    jobs: dict[str, Callable[[], Any]] = {
        "abstractions": partial(_run_abstraction_trials, context, settings, cases),
        **planners,
    }
    results = context.run_jobs(jobs)
    table_editor, trials = results["abstractions"]

    for level in CLASSES_BY_LEVEL:
        yield from _compare_level(level, trials)
    brier_scores = {
        method: estimate_mean(trials.brier_scores[method]) for method in (*F_METHODS, "any change")
    }
    yield Comparison(
        "Brier score of the next state of mind",
        "families of codes",
        brier_scores,
        lower_is_better=True,
    )
    yield from _compare_costs(model, table_editor, cases, trials)
    yield from _compare_planners({name: results[name] for name in planners})
    yield from _compare_saccades(model.hierarchy.levels.saccades, settings)


def _run_abstraction_trials(
    context: StudyContext, settings: HierarchySettings, cases: Case
) -> tuple[TableEditor, HierarchyTrial]:
    """Train the explicit M, and collect every method's predictions about one edit per case."""
    levels = context.model.hierarchy.levels
    training_key = context.training_keys.editor
    transitions = map_batched(
        sample_table_transition,
        constants=(levels, context.world),
        batched=(jax.random.split(training_key, settings.edit_count),),
    )
    table_editor = fit_table_editor(levels, transitions, training_key, step_count=settings.steps)
    trial_keys = jax.random.split(derive_metric_key(settings.split, "edit"), settings.scene_count)
    trials = map_batched(
        run_hierarchy_trial,
        constants=(context.model, table_editor, context.world),
        batched=(trial_keys, cases),
    )
    return table_editor, trials


def _compare_level(level: int, trials: HierarchyTrial) -> Iterator[Comparison]:
    """Score one level's classes before and after the edit, and in the regions that it changed."""
    get_classes = CLASSES_BY_LEVEL[level]
    yield from _compare_accuracy(f"F{level}", trials.before_edit, F_METHODS, get_classes)
    yield from _compare_accuracy(f"M{level}", trials.after_edit, M_METHODS, get_classes)

    true_classes = get_classes(trials.after_edit.ground_truth)
    is_changed = get_classes(trials.before_edit.ground_truth) != true_classes
    accuracies = {}
    for method in M_METHODS:
        is_correct = get_classes(trials.after_edit.predictions[method]) == true_classes
        correct_counts = (is_correct & is_changed).sum(axis=1)
        accuracies[method] = estimate_ratio(correct_counts, is_changed.sum(axis=1))
    yield Comparison("changed regions right", f"M{level}", accuracies)


def _compare_accuracy(
    model_name: str,
    percepts: AbstractionComparison,
    methods: tuple[str, ...],
    get_classes: Callable[[Percept], RegionClasses],
) -> Iterator[Comparison]:
    true_classes = get_classes(percepts.ground_truth)
    predicted = {method: get_classes(percepts.predictions[method]) for method in methods}
    accuracies = {
        method: compute_balanced_accuracy(classes, true_classes)
        for method, classes in predicted.items()
    }
    class_count = len(find_common_classes(true_classes))
    yield Comparison("balanced accuracy", f"{model_name}, {class_count} classes", accuracies)
    agreement = compute_balanced_accuracy(predicted["explicit"], predicted["virtual"])
    yield Comparison("agreement with level 0, abstracted", model_name, {"explicit": agreement})


def _compare_costs(
    model: Model, table_editor: TableEditor, cases: Case, trials: HierarchyTrial
) -> Iterator[Comparison]:
    """Compare the time to predict every region after an edit, and the additional parameters."""
    predictors = {
        "virtual": partial(
            map_batched, _predict_virtually, constants=(model,), batched=(cases.belief, trials.edit)
        ),
        "explicit": partial(
            map_batched,
            _predict_explicitly,
            constants=(table_editor, model.hierarchy.levels),
            batched=(trials.before_edit.predictions["explicit"], trials.edit),
        ),
    }
    milliseconds = {}
    for method, predict in predictors.items():
        predict()  # compile before timing
        _, seconds = time_call(predict)
        milliseconds[method] = Estimate.from_constant(1e3 * seconds / count_rows(cases))
    yield Comparison("ms for an edit", "M1 and M2", milliseconds, lower_is_better=True)
    parameter_counts = {
        "virtual": Estimate.from_constant(0.0),
        "explicit": Estimate.from_constant(float(count_elements(table_editor))),
    }
    yield Comparison("further weights", "M1 and M2", parameter_counts, lower_is_better=True)


def _predict_virtually(model: Model, belief: Belief, edit: Edit) -> Percept:
    return model.hierarchy.levels.expect(model.family, model.edit(belief, edit))


def _predict_explicitly(editor: TableEditor, levels: Levels, table: Percept, edit: Edit) -> Percept:
    return editor(levels, table, edit)


def _compare_planners(outcomes: dict[str, SolveOutcome]) -> Iterator[Comparison]:
    results = {name: summarize_plans(outcome) for name, outcome in outcomes.items()}
    call_counts = {name: metrics.editor_call_count for name, metrics in results.items()}
    yield Comparison("calls of M per solved request", "solve", call_counts, lower_is_better=True)
    success_rates = {name: metrics.success_rate for name, metrics in results.items()}
    yield Comparison("plan works", "solve", success_rates)
    changed_fractions = {name: metrics.changed_fraction for name, metrics in results.items()}
    yield Comparison("area changed", "solve", changed_fractions, lower_is_better=True)


def _compare_saccades(
    learned_saccades: Float[Array, "saccades 2"], settings: SceneSettings
) -> Iterator[Comparison]:
    """Compare how closely one or two saccades from each set can match a random shift of gaze."""
    saccade_count = len(learned_saccades)
    key = derive_metric_key(settings.split, "acting")
    endpoints = sample_uniform_points(key, 2 * (saccade_count + settings.scene_count))
    random_saccades, target_shifts = jnp.split(endpoints[::2] - endpoints[1::2], [saccade_count])
    directions = compute_unit_vectors(jnp.arange(COMPASS_DIRECTION_COUNT), COMPASS_DIRECTION_COUNT)
    saccade_sets = {
        "learned": learned_saccades,
        "compass": jnp.vstack([directions * length for length in COMPASS_LENGTHS]),
        "random": random_saccades,
    }
    for step_count in (1, 2):
        distances = {
            name: estimate_mean(compute_saccade_errors(saccades, target_shifts, step_count))
            for name, saccades in saccade_sets.items()
        }
        condition = f"{step_count} of {saccade_count} saccades"
        yield Comparison("distance from the goal", condition, distances, lower_is_better=True)


STUDY = Study(
    settings_type=HierarchySettings,
    compare=compare_abstractions,
    baseline_names=(
        "explicit",
        "no edit",
        "any change",
        "search alone",
        "intuition",
        "compass",
        "random",
    ),
    default_subject=SHIPPED_DIRECTORY,
    training_mode="supervised",
)
