"""Fits the small heads that monitor and guide a trained M, on examples that M itself produces.

- The calibrator (`Model.monitor`) learns how far to trust F's probabilities.
- The proposal policy is distilled from beam search, so that most requests need no search.
- The plan calibrator learns how often a plan succeeds. It needs the simulator to execute plans.
- The gate learns when revising through M is worth its cost. The default agent always revises, so
  the gate is fitted only on request.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Key, PRNGKeyArray, PyTree

from secondsight.agents import gate_fitting
from secondsight.core.parallel import map_batched, run_concurrently
from secondsight.core.progress import SILENT_PROGRESS, Progress
from secondsight.core.pytrees import tree_concatenate, tree_merge_axes, tree_take
from secondsight.experiments.settings import PostTrainingSettings
from secondsight.experiments.training_data import EditData, PlanVerifier
from secondsight.metacog.model import Model
from secondsight.metacog.monitoring import calibrator
from secondsight.metacog.monitoring.gate import Gate
from secondsight.metacog.networks.heads import MlpHead
from secondsight.metacog.planning import plan_calibrator, policy
from secondsight.metacog.training import SceneSource
from secondsight.metacog.training.post_training_data import (
    sample_edited_belief_examples,
    sample_fitted_belief_examples,
    sample_plan_attempt,
)

# `PostTrainingSettings.steps` is divided by these.
POLICY_STEP_DIVISOR = 4
PLAN_CALIBRATOR_STEP_DIVISOR = 16


class _Keys(NamedTuple):
    """The keys of each set of examples and each fit. Their order determines seeded results."""

    fitted_beliefs: PRNGKeyArray
    edited_beliefs: PRNGKeyArray
    calibrator_fit: PRNGKeyArray
    episodes: PRNGKeyArray
    gate_fit: PRNGKeyArray
    searches: PRNGKeyArray
    plans: PRNGKeyArray
    planning_fit: PRNGKeyArray

    @classmethod
    def from_key(cls, key: PRNGKeyArray) -> "_Keys":
        return cls._make(jax.random.split(key, len(cls._fields)))


def fit_post_training_heads(
    model: Model,
    data: EditData,
    settings: PostTrainingSettings,
    key: PRNGKeyArray,
    *,
    plan_verifier: PlanVerifier | None,
    progress: Progress = SILENT_PROGRESS,
) -> Model:
    """Fit the heads in two concurrent rounds, of which the second uses the heads of the first.

    Args:
        model: A model whose M is trained.
        data: The scenes and edits from which examples are generated.
        settings: The numbers of examples and steps, and whether to fit the gate.
        key: `TrainingKeys.post_training`. The functions below take this same key, so each gives
            the same result when a study calls it alone.
        plan_verifier: Labels plans. With None, the plan calibrator stays untrained.
        progress: Receives a stage for each set of examples.

    Returns:
        `model` with its heads replaced.
    """
    source = data.scene_source
    first_round: dict[str, Callable[..., PyTree]] = {
        "monitor": partial(fit_calibrator, model, data, settings, key),
        "proposal_policy": partial(fit_proposal_policy, model, source, settings, key),
    }
    model = _fit_concurrently(model, first_round, progress)

    second_round: dict[str, Callable[..., PyTree]] = {}
    if settings.fit_gate:
        second_round["gate"] = partial(fit_gate, model, source, settings, key)
    if plan_verifier is not None:
        second_round["plan_calibrator"] = partial(
            fit_plan_calibrator, model, source, settings, key, plan_verifier=plan_verifier
        )
    return _fit_concurrently(model, second_round, progress)


def fit_calibrator(
    model: Model,
    data: EditData,
    settings: PostTrainingSettings,
    key: PRNGKeyArray,
    *,
    progress: Progress = SILENT_PROGRESS,
) -> calibrator.Calibrator:
    """Fit `model.monitor` on beliefs that were fitted, edited by M, or held by an agent."""
    keys = _Keys.from_key(key)
    fitted_examples = map_batched(
        sample_fitted_belief_examples,
        constants=(model, data.scene_source),
        batched=(_split_example_keys(keys.fitted_beliefs, settings.belief_count),),
        progress=progress.start_stage("Sampling fitted beliefs", total=settings.belief_count),
    )
    edited_examples = map_batched(
        sample_edited_belief_examples,
        constants=(model, data.edit_generator),
        batched=(_split_example_keys(keys.edited_beliefs, settings.belief_count),),
        progress=progress.start_stage("Sampling edited beliefs", total=settings.belief_count),
    )
    agent_examples = gate_fitting.collect_calibration_examples(
        model,
        data.scene_source,
        episode_key=keys.episodes,
        episode_count=settings.episode_count,
        progress=progress,
    )
    parts = [tree_merge_axes(part) for part in (fitted_examples, edited_examples, agent_examples)]
    return calibrator.fit_calibrator(
        model.monitor,
        tree_concatenate(parts, xp=np),
        keys.calibrator_fit,
        step_count=settings.steps,
    )


def fit_proposal_policy(
    model: Model,
    scene_source: SceneSource,
    settings: PostTrainingSettings,
    key: PRNGKeyArray,
    *,
    search_count: int | None = None,
    progress: Progress = SILENT_PROGRESS,
) -> policy.ProposalPolicy:
    """Train `model.proposal_policy` to imitate the first steps of plans that beam search finds.

    Args:
        search_count: The number of requests to solve, instead of `settings.search_count`.

    Returns:
        The trained policy, or the initial one if the search finds no plan.
    """
    keys = _Keys.from_key(key)
    search_count = search_count or settings.search_count
    use_policy_first = np.full(search_count, False)
    attempts = map_batched(
        sample_plan_attempt,
        constants=(model, scene_source),
        batched=(_split_example_keys(keys.searches, search_count), use_policy_first),
        sequential=True,
        progress=progress.start_stage("Searching for demonstrations", total=search_count),
    )
    if not attempts.is_step_taken.any():
        return model.proposal_policy
    return policy.fit_proposal_policy(
        model.proposal_policy,
        tree_take(attempts.demonstrations, attempts.is_step_taken),
        keys.planning_fit,
        step_count=settings.steps // POLICY_STEP_DIVISOR,
    )


def fit_plan_calibrator(
    model: Model,
    scene_source: SceneSource,
    settings: PostTrainingSettings,
    key: PRNGKeyArray,
    *,
    plan_verifier: PlanVerifier,
    progress: Progress = SILENT_PROGRESS,
) -> MlpHead:
    """Train `model.plan_calibrator` to predict which of the model's plans succeed when executed.

    Returns:
        The trained head, or the initial one if no plan has any step.
    """
    keys = _Keys.from_key(key)
    use_policy_first = np.full(settings.plan_count, True)
    attempts = map_batched(
        sample_plan_attempt,
        constants=(model, scene_source),
        batched=(_split_example_keys(keys.plans, settings.plan_count), use_policy_first),
        sequential=True,
        progress=progress.start_stage("Sampling plans to execute", total=settings.plan_count),
    )
    has_plan = attempts.is_step_taken[:, 0]
    if not has_plan.any():
        return model.plan_calibrator
    succeeded = plan_verifier(attempts.scene, attempts.solution, attempts.color)
    return plan_calibrator.fit_plan_calibrator(
        model.plan_calibrator,
        tree_take(attempts.solution.features, has_plan),
        succeeded[has_plan],
        keys.planning_fit,
        step_count=settings.steps // PLAN_CALIBRATOR_STEP_DIVISOR,
    )


def fit_gate(
    model: Model,
    scene_source: SceneSource,
    settings: PostTrainingSettings,
    key: PRNGKeyArray,
    *,
    progress: Progress = SILENT_PROGRESS,
) -> Gate:
    """Fit the gate that a run with `settings.fit_gate` stores, given its calibrated `model`."""
    keys = _Keys.from_key(key)
    return gate_fitting.fit_revision_gate(
        model,
        scene_source,
        episode_key=keys.episodes,
        fit_key=keys.gate_fit,
        episode_count=settings.episode_count,
        progress=progress,
    )


def sample_gate_examples(
    model: Model,
    gate: Gate,
    scene_source: SceneSource,
    settings: PostTrainingSettings,
    key: PRNGKeyArray,
    *,
    round_index: int,
    progress: Progress = SILENT_PROGRESS,
) -> gate_fitting.GateExamples:
    """Run episodes under `gate`, and return each step's gate features and gain from revising.

    Args:
        round_index: Selects the episodes. Post-training itself uses 0 to 3.
    """
    return gate_fitting.collect_gate_examples(
        model,
        scene_source,
        gate,
        episode_key=_Keys.from_key(key).episodes,
        round_index=round_index,
        episode_count=settings.episode_count,
        progress=progress,
    )


def _fit_concurrently(
    model: Model, fits_by_field: Mapping[str, Callable[..., PyTree]], progress: Progress
) -> Model:
    """Call each function with `progress=`, and store its result in that field of `model`."""

    def run_fit(fit: Callable[..., PyTree], job_progress: Progress) -> PyTree:
        return fit(progress=job_progress)

    jobs = {field: partial(run_fit, fit) for field, fit in fits_by_field.items()}
    return model._replace(**run_concurrently(jobs, progress))


def _split_example_keys(key: PRNGKeyArray, count: int) -> Key[Array, "count"]:
    """Return `count` keys of round 0, the only round of these examples."""
    return jax.random.split(jax.random.fold_in(key, 0), count)
