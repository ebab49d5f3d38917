"""Runs the benchmark in an output directory, from which an interrupted run can continue."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import NamedTuple

from secondsight.core.outputs import create_output_directory, lock_directory, reserve_directory
from secondsight.core.progress import SILENT_PROGRESS, Progress
from secondsight.core.settings import CONFIG_FILE
from secondsight.core.storage import write_atomically, write_json
from secondsight.experiments.agent_factories import POLICY_FACTORY_PARAMETERS, load_agent_factory
from secondsight.experiments.benchmark import ppo, tables
from secondsight.experiments.benchmark.results import (
    FORMAT_VERSION,
    PPO_CATEGORY,
    USER_CATEGORY,
    TierResult,
    summarize_tier,
)
from secondsight.experiments.benchmark.settings import BenchmarkSettings
from secondsight.experiments.rl import evaluate_seeds
from secondsight.metacog.model_file import read_model_description, resolve_model_directory
from secondsight.sim.evaluation import Evaluator
from secondsight.sim.protocol import SCALE_CATEGORIES, STEP_BUDGET
from secondsight.sim.rollouts import GymEnv

RESULTS_FILE = "results.json"
MARKDOWN_FILE = "results.md"
EPISODES_DIRECTORY = "episodes"
PPO_DIRECTORY = "ppo"
ARCHIVE_DIRECTORY = "previous"


class BenchmarkOutput(NamedTuple):
    """The output directory, and the results of each task and tier."""

    directory: Path
    results: list[TierResult]


def run_benchmark(
    settings: BenchmarkSettings,
    directory: Path | None = None,
    *,
    agent: str | None = None,
    resume: bool = False,
    progress: Progress = SILENT_PROGRESS,
) -> BenchmarkOutput:
    """Score every task in every tier, and rewrite the result files after each.

    Args:
        settings: Written to `config.json`.
        directory: A new or empty directory, or None for the next numbered one in `benchmarks`.
        agent: A user's function from an environment to a policy, as `module:factory`.
        resume: Whether `directory` is instead from an earlier benchmark. Its baselines' episodes
            and PPO's checkpoints are reused wherever they apply to `settings`.
        progress: Receives the stages, and can cancel them.

    Raises:
        InputError: If the settings, the directory or the agent cannot be used.
    """
    # Everything that can refuse the arguments comes before the first write.
    agent_factories = {agent: load_agent_factory(agent, POLICY_FACTORY_PARAMETERS)} if agent else {}
    supplied_runs = ppo.load_supplied_runs(settings)
    read_model_description(resolve_model_directory(settings.run))

    results: list[TierResult] = []
    with _open_directory(directory, resume=resume) as directory:
        if (directory / CONFIG_FILE).exists():
            ppo.check_existing_runs(settings, directory / PPO_DIRECTORY)
            _archive_results(directory)
        write_json(directory / CONFIG_FILE, settings.model_dump())
        for tier, task_name in product(settings.tiers, settings.tasks):
            ppo_run = supplied_runs.get((task_name, tier))
            evaluator = Evaluator(
                task_name,
                range(settings.episode_count),
                run=settings.run,
                cache_directory=directory / EPISODES_DIRECTORY,
                split=settings.split,
                **settings.get_task_options(tier),
            )
            if ppo_run is None and settings.trains_ppo:
                ppo_root = directory / PPO_DIRECTORY
                ppo_run = ppo.train_ppo_run(settings, task_name, tier, ppo_root, progress)
            results.append(
                _score_tier(evaluator, settings, tier, agent_factories, ppo_run, progress)
            )
            results.sort(key=lambda result: settings.tasks.index(result["task"]))
            _write_results(directory, settings, results)
    return BenchmarkOutput(directory, results)


@contextmanager
def _open_directory(directory: Path | None, *, resume: bool) -> Iterator[Path]:
    if resume and directory:
        with lock_directory(directory):
            yield directory
    else:
        with reserve_directory(directory, default_root=Path("benchmarks")) as new_directory:
            yield new_directory


def _archive_results(directory: Path) -> None:
    """Copy any result files, which may have rows that the resumed run will not score again."""
    if (directory / RESULTS_FILE).exists():
        archive = create_output_directory(None, default_root=directory / ARCHIVE_DIRECTORY)
        for path in directory.glob("results.*"):
            path.copy_into(archive)


def _score_tier(
    evaluator: Evaluator,
    settings: BenchmarkSettings,
    tier: str,
    agent_factories: dict[str, Callable[[GymEnv], object]],
    ppo_run: ppo.PpoRun | None,
    progress: Progress,
) -> TierResult:
    evaluations = evaluator.score_policies(
        agent_factories, stage_name="Scoring your policy", progress=progress
    )
    subject_categories = dict.fromkeys(evaluations, USER_CATEGORY)
    ppo_settings = None
    if ppo_run is not None:
        label = ppo_run.settings.policy_label
        evaluations[label] = evaluate_seeds(evaluator, label, ppo_run.policies, progress)[label]
        subject_categories[label] = PPO_CATEGORY
        stored_keys = {"seed", "seed_count", "network", "ppo"}
        ppo_settings = ppo_run.settings.model_dump(mode="json", include=stored_keys)

    categories = evaluator.categories
    selected_categories = (*SCALE_CATEGORIES, *settings.categories)
    baseline_evaluations = evaluator.score_baselines(
        None,
        names=[name for name, category in categories.items() if category in selected_categories],
        progress=progress,
        stage_name=f"{evaluator.task_name}, {tier}",
    )
    summary = summarize_tier(baseline_evaluations | evaluations, categories, subject_categories)
    return {"task": evaluator.task_name, "tier": tier, "ppo": ppo_settings, **summary}


def _write_results(directory: Path, settings: BenchmarkSettings, results: list[TierResult]) -> None:
    contents = {
        "version": FORMAT_VERSION,
        "settings": settings.model_dump(mode="json"),
        "step_budget": STEP_BUDGET,
        "results": results,
    }
    write_json(directory / RESULTS_FILE, contents)
    write_atomically(directory / MARKDOWN_FILE, tables.render_markdown(contents).encode())
