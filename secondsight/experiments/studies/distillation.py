"""Study `distillation`: whether distilling the search into a policy makes `solve` cheaper."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Annotated

from pydantic import Field

from secondsight.experiments.evaluation import derive_metric_key, sample_evaluation_cases
from secondsight.experiments.post_training import fit_proposal_policy
from secondsight.experiments.results import Comparison
from secondsight.experiments.studies.base import SceneSettings, Study
from secondsight.experiments.studies.context import StudyContext
from secondsight.measures.bootstrap import Estimate
from secondsight.metacog.model import Model
from secondsight.metacog.model_file import SHIPPED_DIRECTORY
from secondsight.sim.metrics.planning import run_solve_trials, summarize_plans
from secondsight.sim.metrics.schema import PlanMetrics

SEARCH_ALONE = "search alone"
MEASURES: dict[str, Callable[[PlanMetrics], Estimate]] = {
    "calls of M per solved request": lambda metrics: metrics.editor_call_count,
    "plan works": lambda metrics: metrics.success_rate,
    "operators": lambda metrics: metrics.operator_count,
    "area changed": lambda metrics: metrics.changed_fraction,
}

SolutionCount = Annotated[int, Field(ge=1, le=100_000)]


class DistillationSettings(SceneSettings):
    """Settings of `distillation`. Each scene has one request for a visible color."""

    solution_counts: Annotated[tuple[SolutionCount, ...], Field(alias="solutions")] = (8, 64)
    """Numbers of searches to distill further policies from, to compare with the model's own."""


def compare_distillation(
    context: StudyContext, settings: DistillationSettings
) -> Iterator[Comparison]:
    """Compare the cost and the quality of plans.

    If the policy's plan fails, `solve` falls back to the search, and both count toward the cost.
    """
    models = {"distilled": context.model} | _distill_policies(context, settings.solution_counts)
    cases = sample_evaluation_cases(context.model.family, settings.split, settings.scene_count)
    key = derive_metric_key(settings.split, "solve")
    # The search is the slowest job, so it starts first.
    jobs = {
        SEARCH_ALONE: partial(run_solve_trials, context.model, cases, key, use_policy_first=False)
    }
    for name, model in models.items():
        jobs[name] = partial(run_solve_trials, model, cases, key)
    outcomes = context.run_jobs(jobs)
    results = {name: summarize_plans(outcomes[name]) for name in (*models, SEARCH_ALONE)}
    for measure, get_estimate in MEASURES.items():
        estimates = {name: get_estimate(metrics) for name, metrics in results.items()}
        lower_is_better = measure != "plan works"
        yield Comparison(measure, "visible colors", estimates, lower_is_better=lower_is_better)


def _distill_policies(context: StudyContext, solution_counts: tuple[int, ...]) -> dict[str, Model]:
    """Return copies of the model whose policies are distilled anew from that many searches."""
    untrained_policy = context.build_untrained_model().proposal_policy
    undistilled_model = context.model._replace(proposal_policy=untrained_policy)
    scene_source = context.build_post_training_source()
    models = {}
    for count in solution_counts:
        policy = fit_proposal_policy(
            undistilled_model,
            scene_source,
            context.run_settings.post_training,
            context.training_keys.post_training,
            search_count=count,
            progress=context.progress,
        )
        models[f"from {count} solutions"] = context.model._replace(proposal_policy=policy)
    return models


STUDY = Study(
    settings_type=DistillationSettings,
    compare=compare_distillation,
    baseline_names=(SEARCH_ALONE,),
    default_subject=SHIPPED_DIRECTORY,
)
