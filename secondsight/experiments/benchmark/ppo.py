"""The benchmark's PPO policies: trained in its own directory, or loaded from RL directories."""

from collections.abc import Mapping
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

from secondsight.agents.ppo.policy import PpoPolicy
from secondsight.core.constants import DEFAULT_TIERS
from secondsight.core.errors import InputError
from secondsight.core.parallel import run_concurrently
from secondsight.core.progress import Progress
from secondsight.core.settings import CONFIG_FILE, load_settings
from secondsight.envs import registry
from secondsight.experiments.benchmark.settings import BenchmarkSettings
from secondsight.experiments.rl_directory import (
    TRAINING_FILE,
    get_seed_directory,
    resume_rl_run,
    start_rl_run,
)
from secondsight.experiments.rl_settings import RlSettings, build_rl_settings
from secondsight.experiments.rl_training import train_seed
from secondsight.experiments.sources import SOURCES_FILE
from secondsight.metacog.model_file import WEIGHTS_FILE
from secondsight.sim.protocol import STEP_BUDGET
from secondsight.sim.rollouts import add_run_option, is_think_task


class PpoRun(NamedTuple):
    """The settings of one training run, and the policy of each of its seeds."""

    settings: RlSettings
    policies: Mapping[int, PpoPolicy]


def load_ppo_run(directory: Path) -> PpoRun:
    """Load a finished directory of `secondsight rl`.

    Raises:
        InputError: If it is unfinished or invalid.
    """
    settings = load_settings(directory, RlSettings)
    if not (directory / TRAINING_FILE).exists():
        raise InputError(f"{directory} is unfinished; `secondsight rl --resume` resumes it")
    policies = {
        seed: PpoPolicy.load(get_seed_directory(directory, seed)) for seed in settings.seeds
    }
    return PpoRun(settings, policies)


def load_supplied_runs(settings: BenchmarkSettings) -> dict[tuple[str, str], PpoRun]:
    """Load `settings.rl_directories`, by task and tier.

    Raises:
        InputError: If one is unfinished, exceeds the step budget, was trained with options that the
            table does not have, or has the task and tier of another.
    """
    runs: dict[tuple[str, str], PpoRun] = {}
    for directory in map(Path, settings.rl_directories):
        run = load_ppo_run(directory)
        task_name = run.settings.task
        tier = run.settings.env.tier or DEFAULT_TIERS.get(task_name)
        options = run.settings.env.get_task_options() | {"tier": tier}
        is_selected = task_name in settings.tasks and tier in settings.tiers
        if tier is None or not is_selected or options != settings.get_task_options(tier):
            raise InputError(
                f"{directory} was trained on {task_name} with {options}, which is not in the table"
            )
        if is_think_task(task_name) and run.settings.run != settings.run:
            raise InputError(
                f"{directory} was trained with run={run.settings.run}, but --run is {settings.run}"
            )
        if run.settings.ppo.total_steps > STEP_BUDGET:
            raise InputError(
                f"{directory} has ppo.steps={run.settings.ppo.total_steps:,}, above the budget of "
                f"{STEP_BUDGET:,}"
            )
        if (task_name, tier) in runs:
            raise InputError(f"--rl has two directories for the {tier} tier of {task_name}")
        runs[task_name, tier] = run
    return runs


def check_existing_runs(settings: BenchmarkSettings, root: Path) -> None:
    """Raise `InputError` if PPO was started under `root` with other settings than it would have."""
    for task_name, tier in product(settings.tasks, settings.tiers) if settings.trains_ppo else ():
        directory = root / _get_directory_name(settings, task_name, tier)
        if not (directory / CONFIG_FILE).exists():
            continue
        stored = load_settings(directory, RlSettings)
        if stored != _build_training_settings(settings, task_name, tier):
            raise InputError(
                f"{directory} was started with ppo.steps={stored.ppo.total_steps} and "
                f"run={stored.run}: to train with other settings, start a new benchmark"
            )


def train_ppo_run(
    settings: BenchmarkSettings, task_name: str, tier: str, root: Path, progress: Progress
) -> PpoRun:
    """Train PPO in a subdirectory of `root`, continuing from any checkpoints there.

    Raises:
        InputError: If that subdirectory was started with other settings or another model.
    """
    rl_settings = _build_training_settings(settings, task_name, tier)
    options = settings.get_task_options(tier)
    task = registry.task(task_name, **add_run_option(task_name, rl_settings.run, options))
    input_paths = {}
    if "model" in task.metadata:
        input_paths["model"] = Path(task.metadata["model"]["folder"]) / WEIGHTS_FILE

    directory = root / _get_directory_name(settings, task_name, tier)
    if (directory / TRAINING_FILE).exists():  # `secondsight rl --resume` has completed it
        return load_ppo_run(directory)
    open_run = resume_rl_run if (directory / SOURCES_FILE).exists() else start_rl_run
    with open_run(directory, rl_settings, input_paths):
        jobs = {
            seed: partial(train_seed, task, rl_settings, seed, get_seed_directory(directory, seed))
            for seed in rl_settings.seeds
        }
        trained_by_seed = run_concurrently(jobs, progress)
    return PpoRun(rl_settings, {seed: trained.policy for seed, trained in trained_by_seed.items()})


def _build_training_settings(settings: BenchmarkSettings, task_name: str, tier: str) -> RlSettings:
    run = settings.run if is_think_task(task_name) else None
    layer = {"task": task_name, "env": settings.get_task_options(tier), "run": run}
    default_step_count = min(build_rl_settings(layer).ppo.total_steps, STEP_BUDGET)
    step_count = settings.ppo_step_count or default_step_count
    return build_rl_settings(layer, {"ppo": {"steps": step_count}})


def _get_directory_name(settings: BenchmarkSettings, task_name: str, tier: str) -> str:
    return f"{task_name}-{tier}{'-twin' if settings.fully_observable else ''}"
