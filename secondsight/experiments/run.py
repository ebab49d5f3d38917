"""`secondsight run`: train a model, evaluate it, and write its run directory."""

from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import jax

from secondsight.api.gate import save_gate_log
from secondsight.api.mind import Mind
from secondsight.core.devices import select_devices, time_call
from secondsight.core.distributed import check_processes_match, shutdown_distributed
from secondsight.core.errors import InputError
from secondsight.core.fixation_log import FixationLog
from secondsight.core.progress import SILENT_PROGRESS, Progress
from secondsight.core.storage import write_json
from secondsight.experiments.pipeline import TrainingResult, train_model
from secondsight.experiments.run_directory import (
    CHECKPOINT_DIRECTORY,
    LOG_FILE,
    METRICS_FILE,
    TIMINGS_FILE,
    remove_checkpoints,
    resume_run,
    start_run,
)
from secondsight.experiments.settings import LogSettings, RunSettings
from secondsight.metacog.families import load_family_definition
from secondsight.metacog.model_file import save_model

_REPORTED_PACKAGES = ("secondsight", "jax", "flax", "optax")


class RunResult(NamedTuple):
    """A finished run.

    Attributes:
        directory: The run directory.
        mind: The trained model, at the precision in which it was saved.
        metrics: The contents of `metrics.json`.
    """

    directory: Path
    mind: Mind
    metrics: dict[str, Any]


def execute_run(
    settings: RunSettings,
    directory: Path | None = None,
    *,
    log: FixationLog | None = None,
    train_only: bool = False,
    resume: bool = False,
    progress: Progress = SILENT_PROGRESS,
) -> RunResult:
    """Train, save, evaluate and report.

    Each file is written as soon as its contents are known, so a late failure keeps the model. Only
    the steps that need the simulator import it.

    Args:
        settings: Written to `config.json`.
        directory: A new or empty directory, or None for the next of `runs/1`, `runs/2`, ...
        log: The fixation log to train on. With None, the simulator generates one.
        train_only: Whether to skip evaluation and the report.
        resume: Whether `directory` is instead an unfinished run that has these settings.
        progress: Receives the stages, and can cancel them.

    Returns:
        The directory, the trained model and its metrics.

    Raises:
        InputError: If the arguments conflict, the directory cannot be used, or training diverges.
    """
    _check_arguments(settings, log, resume=resume)
    if resume and directory:
        reservation = resume_run(directory, settings)
    else:
        reservation = start_run(directory, settings, log)
    with reservation as directory:
        return _run_stages(settings, directory, log, train_only=train_only, progress=progress)


def run_worker(
    settings: RunSettings, *, log: FixationLog | None, resumed_directory: Path | None
) -> None:
    """Take part in the training of a distributed run as a process other than 0, writing nothing.

    Args:
        settings: The same settings as process 0 has.
        log: The same log as process 0 has, or None to generate it.
        resumed_directory: The directory whose checkpoints to read, if the run is resumed.
    """
    _check_arguments(settings, log, resume=resumed_directory is not None)
    if log is None:
        log = _generate_log(settings.log_settings, SILENT_PROGRESS)
    checkpoint_directory = resumed_directory / CHECKPOINT_DIRECTORY if resumed_directory else None
    train_model(settings, log, checkpoint_directory=checkpoint_directory)
    shutdown_distributed()


def _run_stages(
    settings: RunSettings,
    directory: Path,
    log: FixationLog | None,
    *,
    train_only: bool,
    progress: Progress,
) -> RunResult:
    seconds: dict[str, float] = {}
    (mind, training), seconds["training"] = time_call(
        partial(_train_and_save, settings, directory, log, progress)
    )

    model_metrics: dict[str, Any] = {}
    if not train_only:
        from secondsight.experiments import evaluation

        definition = load_family_definition(settings.model.family)
        model_metrics, seconds["scoring"] = time_call(
            partial(
                evaluation.evaluate_model,
                mind.model,
                settings.evaluation,
                progress,
                scripted_editor=definition.build_scripted_editor(mind.model.family),
            )
        )
    metrics = {
        "training": settings.training_mode,
        "experience": training.log_summary.to_json(),
        **model_metrics,
        "curves": training.loss_curves,
    }
    write_json(directory / METRICS_FILE, metrics)

    if not train_only:
        write_report = partial(
            evaluation.write_report,
            directory,
            mind,
            split=settings.evaluation.split,
            config=settings.model_dump(),
            metrics=metrics,
            code_examples=training.code_examples,
            progress=progress,
        )
        _, seconds["report"] = time_call(write_report)
    _write_timings(directory, seconds)
    remove_checkpoints(directory)
    return RunResult(directory, mind, metrics)


def _train_and_save(
    settings: RunSettings, directory: Path, log: FixationLog | None, progress: Progress
) -> tuple[Mind, TrainingResult]:
    if log is None:
        log = _generate_log(settings.log_settings, progress)
        if settings.grounded:
            # Training reads the saved file, exactly as a run that is given this log would.
            log.save(directory / LOG_FILE)
            log = FixationLog.load(directory / LOG_FILE)
    training = train_model(
        settings, log, checkpoint_directory=directory / CHECKPOINT_DIRECTORY, progress=progress
    )
    save_model(
        directory,
        training.model,
        settings.model,
        log.palette,
        half_precision=settings.half_precision,
    )
    if training.model.gate is None:
        save_gate_log(log, directory)
    shutdown_distributed()
    if settings.half_precision:
        return Mind.load(directory), training
    return Mind(training.model, log.palette, run_directory=directory), training


def _generate_log(settings: LogSettings, progress: Progress) -> FixationLog:
    from secondsight.experiments.simulated_data import generate_log

    log, _ = generate_log(settings, progress)
    return log


def _check_arguments(settings: RunSettings, log: FixationLog | None, *, resume: bool) -> None:
    """Refuse what would fail later, before anything is written."""
    if log is not None and len(log.palette) != settings.model.colors:
        raise InputError(
            f"the log has {len(log.palette)} colors, but model.colors is {settings.model.colors}"
        )
    for name, training_settings in settings.training_by_network.items():
        select_devices(training_settings.batch_size, f"--{name}.batch")
    log_length = None if log is None else len(log.points)
    check_processes_match([settings.model_dump(), log_length, resume], "their settings or logs")


def _write_timings(directory: Path, seconds_by_stage: dict[str, float]) -> None:
    """Write `timings.json`, whose presence marks the run as finished."""
    timings = {
        "seconds": {stage: round(seconds, 1) for stage, seconds in seconds_by_stage.items()},
        "device": jax.devices()[0].device_kind,
        "devices": jax.device_count(),
        "versions": {name: version(name) for name in _REPORTED_PACKAGES},
    }
    write_json(directory / TIMINGS_FILE, timings)
