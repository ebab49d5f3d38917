"""Study `edits`: whether the learned M edits beliefs more accurately than a scripted editor."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Annotated

import jax
from pydantic import Field

from secondsight.core.constants import EDIT_KIND_NAMES
from secondsight.core.rng import Stream, derive_split_key
from secondsight.envs.worlds import World
from secondsight.experiments.evaluation import derive_metric_key, sample_evaluation_cases
from secondsight.experiments.results import Comparison
from secondsight.experiments.studies.base import (
    Study,
    StudyResult,
    WorldSettings,
    compare_in_each_world,
)
from secondsight.experiments.studies.context import StudyContext
from secondsight.measures.bootstrap import Estimate
from secondsight.sim.metrics.editing import measure_editors
from secondsight.sim.metrics.occlusion import measure_occluded_bars
from secondsight.sim.metrics.schema import EditAccuracy

REPORTED_CHAIN_LENGTHS = (2, 4, 8)
MEASURES: dict[str, Callable[[EditAccuracy], Estimate]] = {
    "changed": lambda accuracy: accuracy.changed_accuracy,
    "unchanged": lambda accuracy: accuracy.unchanged_accuracy,
    "wrong": lambda accuracy: accuracy.error_rate,
}


class EditSettings(WorldSettings):
    """Settings of `edits`."""

    bar_count: Annotated[int, Field(alias="bars", ge=0, le=100_000)] = 256
    """Further scenes of a bar behind another object. 0 skips them."""


def compare_editors(context: StudyContext, settings: EditSettings) -> Iterator[StudyResult]:
    """Compare the edit metrics in each world, and how often an occluded bar is edited whole."""
    yield from compare_in_each_world(
        context, settings, partial(_compare_in_world, context, settings)
    )
    if not settings.bar_count:
        return
    root_key = derive_split_key(settings.split, Stream.OCCLUDED_BARS)
    keys = jax.random.split(root_key, settings.bar_count)
    fractions = measure_occluded_bars(context.model.family, context.build_editors(), keys)
    for condition, estimates in fractions.items():
        yield Comparison("a bar behind another is edited whole", condition, estimates)


def _compare_in_world(
    context: StudyContext, settings: EditSettings, world: World
) -> Iterator[Comparison]:
    """Compare the edit metrics overall, by kind of edit, and after chains of edits."""
    family = context.model.family
    cases = sample_evaluation_cases(family, settings.split, settings.scene_count, world=world)
    key = derive_metric_key(settings.split, "edit")
    results = measure_editors(family, context.build_editors(), world, cases, key)
    overall = {name: metrics.overall for name, metrics in results.items()}
    overall["no edit"] = results["M"].unedited
    overall["learned afresh"] = results["M"].refitted
    conditions = {"all": overall}
    for kind in EDIT_KIND_NAMES:
        conditions[kind] = {name: metrics.by_kind[kind] for name, metrics in results.items()}

    for measure, get_estimate in MEASURES.items():
        for condition, accuracies in conditions.items():
            estimates = {name: get_estimate(accuracy) for name, accuracy in accuracies.items()}
            yield Comparison(measure, condition, estimates, lower_is_better=measure == "wrong")
    for length in REPORTED_CHAIN_LENGTHS:
        estimates = {}
        for name, metrics in results.items():
            assert metrics.error_rate_by_chain_length is not None
            estimates[name] = metrics.error_rate_by_chain_length[length]
        yield Comparison("wrong along a chain", f"{length} edits", estimates, lower_is_better=True)


STUDY = Study(
    settings_type=EditSettings,
    compare=compare_editors,
    baseline_names=("scripted", "no edit"),
)
