"""`ss.evaluate`: scores a policy and the baselines on the same scenes and changes."""

import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from secondsight.agents.heuristics import RandomThinkPolicy
from secondsight.core.errors import InputError
from secondsight.core.progress import SILENT_PROGRESS, Progress, ProgressStage
from secondsight.measures.bootstrap import Estimate, estimate_mean
from secondsight.metacog.model_file import resolve_model_directory
from secondsight.sim import episode_cache, rollouts, wrapped_envs
from secondsight.sim.baseline_types import CATEGORIES, Category
from secondsight.sim.baselines import MATCHED_RANDOM_NAME, get_baselines
from secondsight.sim.batched_rollouts import get_batchable_policy, iterate_batched_episodes
from secondsight.sim.episode_cache import EpisodeLog, EpisodeSummary
from secondsight.sim.progress_display import show_current_stage
from secondsight.sim.protocol import build_score_scale
from secondsight.sim.rollouts import GymEnv

MAX_CLIPPED_FRACTION = 0.5
"""A policy gets a warning if a larger fraction of its actions is clipped."""

_POLICY_NAME = "policy"


@dataclass(frozen=True, eq=False)
class Evaluation:
    """The scores of a policy.

    Attributes:
        returns: The return of each seed's episode.
        action_fractions: In Think, the fraction of steps with each action. Otherwise None.
        baselines: The scores of the baselines in the same episodes, by name.
        score: The mean return on a scale from the best blind baseline (0) to the oracle (1), with
            a paired 95% interval. It is None unless all those baselines were scored.
    """

    returns: Float[np.ndarray, " seeds"]
    action_fractions: Float[np.ndarray, " actions"] | None = None
    baselines: dict[str, "Evaluation"] = field(default_factory=dict)
    score: Estimate | None = None

    @property
    def mean(self) -> float:
        """The mean return."""
        return float(self.returns.mean())

    @property
    def estimate(self) -> Estimate:
        """The mean return with a 95% interval. Subtracting two gives their paired difference."""
        return estimate_mean(self.returns)

    def __repr__(self) -> str:
        evaluations = {_POLICY_NAME: self, **self.baselines}
        name_width = max(21, *map(len, evaluations)) + 1
        lines = []
        for name, evaluation in evaluations.items():
            estimate = evaluation.estimate
            interval = f"[{estimate.low:.2f}, {estimate.high:.2f}]"
            score = "" if evaluation.score is None else f"score {evaluation.score.value:5.2f}"
            lines.append(
                f"{name:<{name_width}}{estimate.value:8.2f}  {interval:<20}{score}".strip()
            )
        return "\n".join(lines)


def evaluate(
    policy: object,
    task: object = "secondsight/Search-v0",
    seeds: object = range(20),
    *,
    baselines: object = True,
    run: object = None,
    split: object = None,
    wrappers: object = (),
    progress: object = True,
    **options: object,
) -> Evaluation:
    """Score a policy, and the task's baselines in the same episodes.

    Args:
        policy: A function from an observation to an action. If it has the methods `reseed(seed)`
            and `reset()`, they are called before each episode, and `record_reward(reward)` before
            each action. Without wrappers, a `JaxPolicy` runs in compiled batches.
        task: The task's full or short name, or a function without arguments that returns its
            environment. That function then sets the split and the options.
        seeds: An iterable of integers, each of which selects one episode.
        baselines: True for all baselines, False for none, or one or more names or categories.
        run: A run directory whose model replaces the shipped one, in Think or in the planners.
        split: The scenes to use: "train", "validation" or, by default, "test".
        wrappers: Functions that each wrap an environment, innermost first. Only `policy` acts
            through wrappers, and its return is the sum of the task's own rewards.
        progress: Whether to show progress on standard error.
        options: The task's options, as for `gymnasium.make`.

    Returns:
        The policy's scores, with those of the baselines in `.baselines`.

    Raises:
        InputError: If an argument is invalid, or `policy` returns an invalid action.
    """
    wrapped_env = None
    arguments: dict[str, Any] = {"task": task, "run": run, **options}
    arguments["split"] = "test" if split is None else split
    if callable(task):
        wrapped_env, arguments = wrapped_envs.call_env_factory(
            task, run=run, split=split, **options
        )
    cache_directory = episode_cache.get_default_cache_directory()
    evaluator = Evaluator(seeds=seeds, cache_directory=cache_directory, **arguments)
    baseline_names = evaluator.select_baselines(baselines)
    if wrappers:
        wrapped_env = wrapped_envs.apply_wrappers(wrapped_env or evaluator.make_env(), wrappers)

    with show_current_stage() if progress else nullcontext(SILENT_PROGRESS) as reporter:
        stage = reporter.start_stage(_POLICY_NAME, total=len(evaluator.seeds))
        evaluation = evaluator.score_policy(lambda _: policy, stage, None, wrapped_env)
        evaluations = evaluator.score_baselines(evaluation, names=baseline_names, progress=reporter)
    estimates = {name: baseline.estimate for name, baseline in evaluations.items()}
    if scale := build_score_scale(estimates, evaluator.categories):
        evaluation = replace(evaluation, score=scale.normalize(evaluation.estimate))
        for name, estimate in estimates.items():
            evaluations[name] = replace(evaluations[name], score=scale.normalize(estimate))
    return replace(evaluation, baselines=evaluations)


class Evaluator:
    """Scores policies on fixed episodes of a task. `evaluate` documents the arguments.

    Attributes:
        task_name: The task's name without its namespace, such as "Search-v0".
        seeds: The seed of each episode.
        env: The environment, which all policies share.
        mind: The model of the planning baselines, or None if there are none.
    """

    def __init__(
        self,
        task: object,
        seeds: object,
        *,
        run: object = None,
        cache_directory: Path | None = None,
        **options: object,
    ) -> None:
        """Create the environment. The baselines' episodes are kept in any `cache_directory`."""
        self.seeds = rollouts.validate_seeds(seeds)
        self.env, self.mind = rollouts.make_env_and_mind(task, run=run, **options)
        self.task_name = rollouts.get_task_env(self.env).task_name
        self._task = rollouts.get_task_env(self.env).task
        self._run = run
        self._options = options
        self._cache_directory = None
        if cache_directory is not None:
            digest = episode_cache.compute_configuration_digest(
                self._task, options, self.model_directory
            )
            self._cache_directory = cache_directory / digest

    @property
    def categories(self) -> dict[str, Category]:
        """The category of each baseline but `MATCHED_RANDOM_NAME`, by name."""
        baselines = get_baselines(self.env, self.mind)
        return {name: baseline.category for name, baseline in baselines.items()}

    @property
    def non_oracle_names(self) -> list[str]:
        """The names of the baselines that read no ground truth."""
        names = [name for name, category in self.categories.items() if category != "oracle"]
        return [*names, MATCHED_RANDOM_NAME]

    @property
    def model_directory(self) -> Path | None:
        """The directory of the task's own model, or else of the planners', if there is either."""
        if "model" in self._task.metadata:
            return Path(self._task.metadata["model"]["folder"])
        return None if self.mind is None else resolve_model_directory(self._run)

    def make_env(self) -> GymEnv:
        """Create another environment like `env`."""
        options = rollouts.add_run_option(self.task_name, self._run, self._options)
        return rollouts.make_episodic_env(self.task_name, **options)

    def score_policy(
        self,
        factory: Callable[[GymEnv], object],
        stage: ProgressStage | None = None,
        log: EpisodeLog | None = None,
        wrapped_env: GymEnv | None = None,
    ) -> Evaluation:
        """Build one policy by calling `factory(env)`, and run it in every episode.

        Args:
            factory: It is not called if `log` has all the episodes.
            stage: Advances by one for each episode.
            log: Supplies the episodes that were run before, and receives the others.
            wrapped_env: An environment of the same task, to act in instead of `env`.
        """
        stage = stage or SILENT_PROGRESS.start_stage(_POLICY_NAME)
        summaries = log.read_summaries() if log else {}
        missing_seeds = [seed for seed in self.seeds if seed not in summaries]
        new_summaries = self._run_episodes(factory, missing_seeds, wrapped_env)
        ordered_summaries = []
        for seed in self.seeds:
            ordered_summaries.append(summaries.get(seed) or next(new_summaries))
            if log and seed not in summaries:
                log.append_summary(seed, ordered_summaries[-1])
            stage.advance()
        return _combine_summaries(ordered_summaries)

    def score_policies(
        self,
        factories: Mapping[str, Callable[[GymEnv], object]],
        *,
        stage_name: str,
        progress: Progress = SILENT_PROGRESS,
    ) -> dict[str, Evaluation]:
        """Apply `score_policy` to each of `factories`, as one stage of `progress`."""
        if not factories:
            return {}
        stage = progress.start_stage(stage_name, total=len(factories) * len(self.seeds))
        return {name: self.score_policy(factory, stage) for name, factory in factories.items()}

    def score_baselines(
        self,
        subject: Evaluation | None,
        *,
        names: Collection[str] | None = None,
        progress: Progress = SILENT_PROGRESS,
        stage_name: str | None = None,
    ) -> dict[str, Evaluation]:
        """Score the task's baselines.

        Args:
            subject: The scores of the policy that they are compared with. In Think, the baseline
                `MATCHED_RANDOM_NAME` copies its action fractions, and is omitted if this is None.
            names: The baselines to score, or None for all.
            progress: Receives a stage for each baseline, under its name.
            stage_name: The name of a single stage to report instead.

        Returns:
            Their scores, by name.
        """
        baselines = get_baselines(self.env, self.mind)
        factories = {name: baseline.factory for name, baseline in baselines.items()}
        if subject is not None and subject.action_fractions is not None:
            matched_policy = RandomThinkPolicy(subject.action_fractions)
            factories = {MATCHED_RANDOM_NAME: lambda _: matched_policy, **factories}
        if names is not None:
            factories = {name: factories[name] for name in names if name in factories}
        shared_stage = None
        if stage_name and factories:
            shared_stage = progress.start_stage(stage_name, total=len(factories) * len(self.seeds))
        evaluations = {}
        for name, factory in factories.items():
            stage = shared_stage or progress.start_stage(name, total=len(self.seeds))
            log = None
            if self._cache_directory and name in baselines:
                log = EpisodeLog(self._cache_directory, name)
            evaluations[name] = self.score_policy(factory, stage, log)
        return evaluations

    def select_baselines(self, selection: object) -> list[str]:
        """Convert the `baselines` argument of `evaluate` to a list of validated names."""
        categories = self.categories
        available = list(categories)
        if rollouts.is_think_env(self.env):
            available.insert(0, MATCHED_RANDOM_NAME)
        if selection is None or isinstance(selection, bool | np.bool_):
            return available if selection else []
        if not isinstance(selection, Iterable):
            raise InputError(
                f"baselines must be True, False, a name or a list of names, got {selection!r:.80}"
            )
        names = []
        for entry in [selection] if isinstance(selection, str) else selection:
            if entry not in (*available, *CATEGORIES):
                raise InputError(
                    f"unknown baseline {entry!r:.80}: choose among {'; '.join(available)}; or the "
                    f"categories {', '.join(CATEGORIES)}"
                )
            names += [name for name in available if entry in (name, categories.get(name))]
        return list(dict.fromkeys(names))

    def _run_episodes(
        self, factory: Callable[[GymEnv], object], seeds: Sequence[int], wrapped_env: GymEnv | None
    ) -> Iterator[EpisodeSummary]:
        policy = factory(self.env)
        if wrapped_env is not None:
            recorder = wrapped_envs.insert_recorder(wrapped_env)
            for seed in seeds:
                rollouts.run_episode(wrapped_env, policy, seed)
                yield recorder.summarize_episode()
        elif jax_policy := get_batchable_policy(policy, self._task, len(seeds)):
            rollouts.check_policy(policy, self.env)
            for actions, rewards in iterate_batched_episodes(self._task, jax_policy, seeds):
                yield EpisodeSummary.from_steps(actions, rewards, self.env.action_space)
        else:
            for seed in seeds:
                _, _, actions, rewards = rollouts.run_episode(self.env, policy, seed)
                yield EpisodeSummary.from_steps(actions, rewards, self.env.action_space)


def _combine_summaries(summaries: Sequence[EpisodeSummary]) -> Evaluation:
    """Build the `Evaluation` of a policy's episodes, and warn if most actions were clipped."""
    clipped_fraction = np.mean([summary.clipped_fraction for summary in summaries])
    if clipped_fraction > MAX_CLIPPED_FRACTION:
        warnings.warn(
            f"{clipped_fraction:.0%} of the policy's actions had an element outside [-1, 1] and "
            "were clipped; the field spans -1 to 1 on each axis, and probabilities are at most 1",
            skip_file_prefixes=(str(Path(__file__).parents[1]),),
        )
    action_counts = np.sum([summary.action_counts for summary in summaries], axis=0)
    action_fractions = action_counts / action_counts.sum() if action_counts.size else None
    return Evaluation(np.array([summary.total_reward for summary in summaries]), action_fractions)
