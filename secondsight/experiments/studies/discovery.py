"""Study `discovery`: whether each strategy's codes match the true kinds of change, and work."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from secondsight.core.constants import ChangeKindName
from secondsight.core.parallel import run_concurrently
from secondsight.core.progress import Progress
from secondsight.experiments.evaluation import derive_metric_key, sample_evaluation_cases
from secondsight.experiments.operator_discovery import (
    FittedCodes,
    extract_transitions,
    fit_codes,
    train_operators,
)
from secondsight.experiments.results import Comparison
from secondsight.experiments.simulated_data import generate_log
from secondsight.experiments.studies.base import SceneSettings, Study
from secondsight.experiments.studies.context import StudyContext
from secondsight.measures.bootstrap import estimate_purity
from secondsight.metacog.discovery.baselines import RawOperators
from secondsight.metacog.discovery.operators import DiscoveredOperators
from secondsight.metacog.discovery.transitions import TransitionDataset
from secondsight.sim.logs import GroundTruthChanges
from secondsight.sim.metrics.editing import measure_edits
from secondsight.sim.metrics.operators import measure_operators
from secondsight.sim.metrics.schema import EditMetrics, OperatorMetrics

NAMED_OPERATORS = "named operators"


class DiscoverySettings(SceneSettings):
    """Settings of the `discovery` study."""

    kinds: Annotated[tuple[ChangeKindName, ...] | None, Field(min_length=1)] = None
    """Kinds of change to discover in a new log, and to score on. By default, those of the run."""
    strategies: Annotated[
        tuple[Literal["weights", "sensations", "inflections"], ...], Field(min_length=1)
    ] = ("weights", "sensations", "inflections")
    """The strategies to compare."""


def compare_strategies(context: StudyContext, settings: DiscoverySettings) -> Iterator[Comparison]:
    """Discover operators in one log with every method, and score them on held-out scenes."""
    run_settings = context.run_settings
    world = replace(context.world, kinds=settings.kinds or run_settings.experience.kinds)
    dataset, ground_truth = _load_transitions(context, settings.kinds)
    # The run's own strategy is the method under study, so it comes first.
    names = sorted(dict.fromkeys(settings.strategies), key=run_settings.strategy.__ne__)
    untrained_operators = context.build_untrained_model().operators
    fits = fit_codes(untrained_operators, dataset, names, progress=context.progress)
    methods = _fit_methods(context, dataset, fits, is_log_of_run=settings.kinds is None)

    cases = sample_evaluation_cases(context.model.family, settings.split, settings.scene_count)
    key = derive_metric_key(settings.split, "edit")
    jobs: dict[str, Callable[[], Any]] = {
        name: partial(measure_operators, operators, world, cases, key)
        for name, operators in methods.items()
    }
    if world == context.world:
        jobs[NAMED_OPERATORS] = partial(measure_edits, context.model, world, cases, key)
    results = context.run_jobs(jobs)
    discovered: dict[str, OperatorMetrics] = {name: results[name] for name in methods}

    purities = {name: metrics.purity for name, metrics in discovered.items()}
    yield Comparison("purity", "unseen scenes", purities)
    if ground_truth is not None:
        transition_indexes, true_kinds = ground_truth.match_transitions(dataset)
        log_purities = {
            name: estimate_purity(np.asarray(fitted.codes)[transition_indexes], true_kinds)
            for name, fitted in fits.items()
        }
        yield Comparison("purity", "clusters in the log", log_purities)
    yield from _compare_accuracies(discovered, results, world.kinds)


def _load_transitions(
    context: StudyContext, kinds: tuple[str, ...] | None
) -> tuple[TransitionDataset, GroundTruthChanges | None]:
    """Segment the run's log or, given `kinds`, one that differs from it only in those."""
    if kinds is None:
        return context.load_transitions()
    log_settings = context.run_settings.log_settings.model_copy(update={"kinds": kinds})
    log, ground_truth = generate_log(log_settings, context.progress)
    key = context.training_keys.segmentation
    family = context.model.family
    return extract_transitions(log, family=family, key=key, progress=context.progress), ground_truth


def _fit_methods(
    context: StudyContext,
    dataset: TransitionDataset,
    fits: dict[str, FittedCodes],
    *,
    is_log_of_run: bool,
) -> dict[str, DiscoveredOperators | RawOperators]:
    """Train the networks, if any, that the run has not trained, and fit the raw baselines."""
    family = context.model.family
    run_settings = context.run_settings

    def train_strategy(name: str, progress: Progress) -> DiscoveredOperators:
        if is_log_of_run and name == run_settings.strategy:
            return context.model.operators
        if (generator := fits[name].generator) is None:
            return fits[name].operators
        trained = train_operators(
            generator,
            family=family,
            settings=run_settings.operators,
            key=context.training_keys.operators,
            description=f"operators from {name}",
            progress=progress,
        )
        return trained.network

    jobs = {name: partial(train_strategy, name) for name in fits}
    fit_raw_operators = partial(
        RawOperators.from_transitions, family, dataset, code_count=run_settings.model.code_count
    )
    return {
        **run_concurrently(jobs, context.progress),
        "raw k-means": fit_raw_operators(use_pca=False),
        "raw PCA": fit_raw_operators(use_pca=True),
    }


def _compare_accuracies(
    discovered: dict[str, OperatorMetrics],
    results: dict[str, OperatorMetrics | EditMetrics],
    kinds: tuple[str, ...],
) -> Iterator[Comparison]:
    """Compare how well a change is reconstructed, and how well it transfers to another scene."""
    changed = {name: metrics.overall.changed_accuracy for name, metrics in results.items()}
    yield Comparison("remade: changed", "all", changed)
    unchanged = {name: metrics.overall.unchanged_accuracy for name, metrics in results.items()}
    yield Comparison("remade: unchanged", "all", unchanged)
    for kind in kinds:
        estimates = {
            name: metrics.by_kind[kind].changed_accuracy for name, metrics in results.items()
        }
        yield Comparison("remade: changed", kind, estimates)
    for kind in kinds:
        estimates = {
            name: metrics.transfer_by_kind[kind].changed_accuracy
            for name, metrics in discovered.items()
        }
        yield Comparison("transferred: changed", kind, estimates)


STUDY = Study(
    settings_type=DiscoverySettings,
    compare=compare_strategies,
    baseline_names=("raw k-means", "raw PCA"),
)
