"""Study `shapes`: whether edits and recovery generalize to shapes that M never trained on.

The scenes consist of bars, Ls, Ts, Us and crosses. An object that a change adds is a standard one.
Drawn scenes have bars, so the edits are also scored on the four concave kinds alone.
"""

from collections.abc import Iterator
from functools import partial
from typing import Annotated

import jax
from pydantic import Field

from secondsight.agents.roster import AGENTS
from secondsight.core.constants import EDIT_KIND_NAMES
from secondsight.core.rng import Stream, derive_split_key
from secondsight.envs.shapes import sample_held_out_scene
from secondsight.experiments.evaluation import derive_metric_key
from secondsight.experiments.results import Comparison
from secondsight.experiments.studies.base import SceneSettings, Study
from secondsight.experiments.studies.context import StudyContext
from secondsight.metacog.model_file import SHIPPED_DIRECTORY
from secondsight.sim.cases import sample_cases
from secondsight.sim.metrics.editing import measure_editors
from secondsight.sim.metrics.recovery import measure_recovery
from secondsight.sim.metrics.schema import EditMetrics

BASELINE_AGENTS = ("gradient", "gaussian-process")


class ShapeSettings(SceneSettings):
    """Settings of `shapes`."""

    scene_count: Annotated[int, Field(alias="scenes", ge=1, le=100_000)] = 256
    """Scenes to score on."""
    scores_recovery: Annotated[bool, Field(alias="recovery")] = True
    """Also score recovery, which takes most of the time."""


def compare_on_shapes(context: StudyContext, settings: ShapeSettings) -> Iterator[Comparison]:
    """Compare the edit metrics and the recovery metric on scenes of held-out shapes."""
    model = context.model
    world = context.world
    split = settings.split
    keys = jax.random.split(derive_split_key(split, Stream.SHAPES_STUDY), settings.scene_count)
    cases = sample_cases(model.family, world, keys, scene_sampler=sample_held_out_scene)
    sample_concave_scene = partial(sample_held_out_scene, concave_only=True)
    concave_cases = sample_cases(model.family, world, keys, scene_sampler=sample_concave_scene)
    measure = partial(measure_editors, model.family, context.build_editors(), world)
    edit_key = derive_metric_key(split, "edit")
    results = measure(cases, edit_key)
    yield from _compare_edits("all", results)
    yield from _compare_edits("concave only", measure(concave_cases, edit_key))
    for kind in EDIT_KIND_NAMES:
        accuracies = {
            name: result.by_kind[kind].changed_accuracy for name, result in results.items()
        }
        yield Comparison("changed", kind, accuracies)
    if settings.scores_recovery:
        agents = {name: AGENTS[name](model) for name in ("metacognitive", *BASELINE_AGENTS)}
        recovery = measure_recovery(agents, world, cases, derive_metric_key(split, "recovery"))
        counts = {name: metrics.fixation_count for name, metrics in recovery.items()}
        yield Comparison("fixations to recover", "all", counts, lower_is_better=True)


def _compare_edits(condition: str, by_editor: dict[str, EditMetrics]) -> Iterator[Comparison]:
    results = {name: metrics.overall for name, metrics in by_editor.items()}
    results["no edit"] = by_editor["M"].unedited
    results["learned afresh"] = by_editor["M"].refitted
    accuracies = {name: result.changed_accuracy for name, result in results.items()}
    yield Comparison("changed", condition, accuracies)
    error_rates = {name: result.error_rate for name, result in results.items()}
    yield Comparison("wrong", condition, error_rates, lower_is_better=True)


STUDY = Study(
    settings_type=ShapeSettings,
    compare=compare_on_shapes,
    baseline_names=(*BASELINE_AGENTS, "scripted", "no edit"),
    default_subject=SHIPPED_DIRECTORY,
)
