"""`secondsight rl`: train PPO with several seeds, and evaluate it against the baselines."""

import os
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path

import numpy as np

from secondsight.agents.ppo.policy import PpoPolicy
from secondsight.core.devices import is_primary_process
from secondsight.core.distributed import check_processes_match, shutdown_distributed
from secondsight.core.errors import InputError, import_optional
from secondsight.core.outputs import write_missing_files
from secondsight.core.parallel import run_concurrently
from secondsight.core.progress import SILENT_PROGRESS, Progress
from secondsight.core.settings import CONFIG_FILE, load_settings
from secondsight.core.storage import compute_file_digest, encode_json
from secondsight.envs import registry
from secondsight.envs.task import Task
from secondsight.experiments.results import (
    Comparison,
    ResultRow,
    ResultTable,
    render_result_files,
    tabulate_comparisons,
)
from secondsight.experiments.rl_directory import (
    CURVES_FILE,
    TRAINING_FILE,
    get_seed_directory,
    resume_rl_run,
    start_rl_run,
)
from secondsight.experiments.rl_settings import RlSettings
from secondsight.experiments.rl_training import TrainedPolicy, select_ppo_devices, train_seed
from secondsight.experiments.settings import RunSettings
from secondsight.experiments.sources import SOURCES_FILE, read_sources
from secondsight.metacog.model_file import WEIGHTS_FILE
from secondsight.metacog.shipped_models import list_shipped_directories
from secondsight.sim.evaluation import Evaluation, Evaluator
from secondsight.sim.rollouts import add_run_option
from secondsight.viewer.charts import plot_return_curves


def run_rl(
    settings: RlSettings,
    directory: Path | None = None,
    *,
    resume: bool = False,
    progress: Progress = SILENT_PROGRESS,
) -> ResultTable:
    """Train a policy for each seed, evaluate the policies and the baselines, and save the results.

    Args:
        settings: Written to `config.json`.
        directory: A new or empty directory, or None for the next of `rl/1`, `rl/2`, ...
        resume: Whether `directory` is instead an unfinished RL run that has these settings.
        progress: Receives the stages, and can cancel them.

    Returns:
        The directory and the table. In a distributed run, only process 0 gets any rows.

    Raises:
        InputError: If the settings or the directory cannot be used, or training diverges.
    """
    # Everything that can refuse the settings comes before the first write.
    select_ppo_devices(settings.ppo)
    options = settings.env.get_task_options()
    episode_seeds = range(settings.episode_count)
    sources = None
    if resume and directory and (directory / SOURCES_FILE).exists():
        sources = read_sources(directory)
    run = settings.run
    if run is None and sources:  # the default model may have changed since the run began
        run = _find_shipped_model(sources.model)
    evaluator = Evaluator(settings.task, episode_seeds, run=run, split=settings.split, **options)
    if not settings.use_planners:
        if evaluator.mind is None or settings.run:
            raise InputError("--no-planners cannot be given with --run, or in a Think task")
        evaluator.mind = None
    evaluator.select_baselines(settings.baselines or True)
    task = registry.task(settings.task, **add_run_option(settings.task, run, options))
    if settings.tensorboard:
        import_optional("tensorboardX", extra="tensorboard")

    input_paths = {"scene": Path(settings.env.scene)} if settings.env.scene else {}
    model_directory = evaluator.model_directory
    # A run that began when no shipped model had its palette recorded no digest to compare with.
    if model_directory and (sources is None or sources.model):
        input_paths["model"] = model_directory / WEIGHTS_FILE
    digests = {name: compute_file_digest(path) for name, path in input_paths.items()}
    check_processes_match([settings.model_dump(), digests, resume], "their settings or files")

    with _reserve_directory(directory, settings, input_paths, resume=resume) as directory:
        trained_by_seed = _train_seeds(task, settings, directory, progress)
        shutdown_distributed()
        if not is_primary_process():
            return ResultTable(directory, [])
        rows = _evaluate_and_save(evaluator, trained_by_seed, settings, directory, progress)
    return ResultTable(directory, rows)


def evaluate_seeds(
    evaluator: Evaluator,
    label: str,
    policies: Mapping[int, PpoPolicy],
    progress: Progress = SILENT_PROGRESS,
) -> dict[str, Evaluation]:
    """Evaluate the policy of each seed on the same episodes.

    Returns:
        Under `label`, each episode's mean over the policies. If there are several policies, the
        result of each follows, under `label` and its seed.
    """
    factories = {
        f"{label}, seed {seed}": lambda _env, policy=policy: policy
        for seed, policy in policies.items()
    }
    evaluations = evaluator.score_policies(
        factories, stage_name=f"Scoring {label}", progress=progress
    )
    action_fractions = [
        evaluation.action_fractions
        for evaluation in evaluations.values()
        if evaluation.action_fractions is not None
    ]
    mean_evaluation = Evaluation(
        np.mean([evaluation.returns for evaluation in evaluations.values()], axis=0),
        np.mean(action_fractions, axis=0) if action_fractions else None,
    )
    return {label: mean_evaluation} | (evaluations if len(evaluations) > 1 else {})


def compare_returns(
    task_name: str, split: str, evaluations: Mapping[str, Evaluation]
) -> Comparison:
    """Return the comparison of the mean returns in `evaluations`, which are by method."""
    estimates = {method: evaluation.estimate for method, evaluation in evaluations.items()}
    return Comparison(f"{task_name} return", f"{split} scenes", estimates)


def _find_shipped_model(digest: str | None) -> str | None:
    """Return the directory of the shipped model whose weights have `digest`, if there is one."""
    for model_directory in list_shipped_directories():
        if compute_file_digest(model_directory / WEIGHTS_FILE) == digest:
            return str(model_directory)
    return None


def _reserve_directory(
    directory: Path | None, settings: RlSettings, input_paths: Mapping[str, Path], *, resume: bool
) -> AbstractContextManager[Path]:
    resumed_directory = directory if resume else None
    if not is_primary_process():  # other processes only read checkpoints
        return nullcontext(resumed_directory or Path(os.devnull))
    if resumed_directory:
        return resume_rl_run(resumed_directory, settings, input_paths)
    return start_rl_run(directory, settings, input_paths)


def _train_seeds(
    task: Task, settings: RlSettings, directory: Path, progress: Progress
) -> dict[int, TrainedPolicy]:
    jobs = {
        seed: partial(train_seed, task, settings, seed, get_seed_directory(directory, seed))
        for seed in settings.seeds
    }
    return run_concurrently(jobs, progress)


def _evaluate_and_save(
    evaluator: Evaluator,
    trained_by_seed: Mapping[int, TrainedPolicy],
    settings: RlSettings,
    directory: Path,
    progress: Progress,
) -> list[ResultRow]:
    """Write the result files that `directory` lacks, and return the rows of the table."""
    trained_by_name = {f"seed {seed}": trained for seed, trained in trained_by_seed.items()}
    curves = {name: trained.return_curve for name, trained in trained_by_name.items()}
    seconds = {name: round(trained.seconds, 1) for name, trained in trained_by_name.items()}
    training_contents = encode_json({"curves": curves, "seconds": seconds})
    write_missing_files(directory, {TRAINING_FILE: training_contents})

    label = settings.policy_label
    policies = {seed: trained.policy for seed, trained in trained_by_seed.items()}
    evaluations = evaluate_seeds(evaluator, label, policies, progress)
    evaluations |= evaluator.score_baselines(
        evaluations[label],
        names=evaluator.select_baselines(settings.baselines or True),
        progress=progress,
        stage_name="Scoring the baselines",
    )
    comparison = compare_returns(evaluator.task_name, settings.split, evaluations)

    training_mode = _read_training_mode(evaluator.model_directory)
    rows = tabulate_comparisons([comparison], evaluator.non_oracle_names)
    rows = [row | {"model": training_mode} for row in rows]
    title = f"PPO on {evaluator.task_name}"
    if training_mode:
        title += f", beside a {training_mode} model"
    files = render_result_files(title, rows)
    files[CURVES_FILE] = plot_return_curves(evaluator.task_name, curves)
    write_missing_files(directory, files)
    return rows


def _read_training_mode(model_directory: Path | None) -> str | None:
    """Return "supervised" or "grounded", or None if there is no model or it has no config."""
    if model_directory is None or not (model_directory / CONFIG_FILE).exists():
        return None
    return load_settings(model_directory, RunSettings).training_mode
