"""The handlers of the commands that train and measure.

A handler's keywords are the arguments that `parser` defines for it. `flags` holds the settings that
the user typed. Each handler imports its job only after validating them.
"""

import json
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path

from secondsight.cli.flags import build_settings, refuse_flags
from secondsight.core.compilation import disable_compilation_cache
from secondsight.core.constants import Split
from secondsight.core.errors import InputError
from secondsight.core.labels import print_line
from secondsight.core.outputs import reserve_file
from secondsight.core.settings import CONFIG_FILE, read_config
from secondsight.core.storage import write_atomically
from secondsight.experiments.command_settings import (
    BenchSettings,
    ClusterSettings,
    DatasetSettings,
    SimulatedTrialSettings,
)
from secondsight.experiments.settings import (
    LogSettings,
    PresetName,
    RunSettings,
    build_preset,
    build_run_settings,
    migrate_run_config,
)
from secondsight.measures.trials.settings import MeasureSettings


def handle_run(
    *,
    output_directory: Path | None,
    resumed_directory: Path | None,
    config_path: Path | None,
    preset_name: PresetName | None,
    log_path: Path | None,
    train_only: bool,
    **flags: object,
) -> None:
    """Run `secondsight run`."""
    cluster, flags = _extract_cluster_settings(flags)
    if resumed_directory:
        _refuse_with_resume(output_directory, config_path, preset_name, log_path, flags)
        config_path = resumed_directory / CONFIG_FILE
    config = read_config(config_path)
    apply_flags = partial(
        build_settings,
        partial(build_run_settings, preset_name or "default"),
        config=migrate_run_config(config),
        config_path=config_path,
    )
    settings = apply_flags(flags)

    from secondsight.cli import run_options
    from secondsight.experiments.run import execute_run, run_worker
    from secondsight.experiments.run_directory import REPORT_FILE
    from secondsight.viewer import tables, terminal

    if resumed_directory:
        log = run_options.load_saved_log(resumed_directory)
    else:
        run_options.refuse_unused_flags(settings, flags, train_only=train_only)
        run_options.refuse_config_for_other_family(settings, flags, config, config_path)
        if log_path:
            log = run_options.load_given_log(
                log_path, flags, config, config_path, is_grounded=settings.grounded
            )
            settings = apply_flags(run_options.infer_color_flag(log, config) | flags)
        else:
            log = run_options.load_adjacent_log(config_path, config, flags)

    with _connect_processes(cluster), terminal.show_progress_bars() as progress:
        if cluster.process_index > 0:
            run_worker(settings, log=log, resumed_directory=resumed_directory)
            return
        result = execute_run(
            settings,
            resumed_directory or output_directory,
            log=log,
            train_only=train_only,
            resume=resumed_directory is not None,
            progress=progress,
        )
    if train_only:
        print_line(f"Saved a {settings.training_mode} model in {result.directory}")
        return
    caption = f"A {settings.training_mode} model, on {settings.evaluation.split} scenes"
    terminal.print_table(tables.build_headline_table(result.metrics), caption)
    print_line(f"Open {result.directory / REPORT_FILE}")


def handle_log(*, path: Path, **flags: object) -> None:
    """Run `secondsight log`."""
    settings = build_settings(LogSettings.from_layers, flags)

    from secondsight.experiments.simulated_data import write_log

    log = write_log(settings, path)
    print_line(f"Saved {len(log.points):,} fixations in {path}")


def handle_dataset(
    *,
    directory: Path | None,
    score_path: Path | None,
    split: Split | None,
    as_json: bool,
    **flags: object,
) -> None:
    """Run `secondsight dataset`, which creates a data set unless it has `--score`."""
    settings = build_settings(DatasetSettings.from_layers, flags)
    if score_path:
        if flags or not directory:
            raise InputError(
                "--score takes a data set's directory, and none of the settings for creating one"
            )
        _score_dataset(directory, score_path, split or "test", as_json=as_json)
        return
    if settings.starts == "independent":
        refuse_flags(flags, ["rounds"], "has no effect with --starts independent")
    if split or as_json:
        raise InputError("--split and --json are for --score")

    from secondsight.experiments.weight_dataset import WeightDataset
    from secondsight.viewer import terminal

    with terminal.show_progress_bars() as progress:
        dataset = WeightDataset.create(settings, directory, progress)
    print_line(f"Saved a data set in {dataset.directory}")


def handle_study(
    *,
    study_name: str,
    output_directory: Path | None,
    config_path: Path | None,
    run_directory: Path | None,
    preset_name: PresetName | None,
    **flags: object,
) -> None:
    """Run `secondsight study NAME`."""
    from secondsight.experiments.studies import load_study
    from secondsight.experiments.studies.runner import load_study_config, run_study
    from secondsight.viewer import terminal

    study = load_study(study_name)
    config = load_study_config(study_name, config_path, allow_agent="agent" in flags)
    settings = build_settings(
        study.settings_type.from_layers, flags, config=config.values, config_path=config_path
    )
    # The subject is a run directory, or the settings of a model to train first.
    subject: Path | RunSettings
    if preset_name:
        subject = build_preset(preset_name)
    else:
        subject = run_directory or config.subject or study.default_subject or build_preset()
    with terminal.show_progress_bars() as progress:
        table = run_study(
            study_name, settings, subject, output_directory=output_directory, progress=progress
        )
    terminal.print_results(table.directory, table.rows)


def handle_rl(
    *,
    output_directory: Path | None,
    resumed_directory: Path | None,
    config_path: Path | None,
    **flags: object,
) -> None:
    """Run `secondsight rl`."""
    from secondsight.experiments.rl_settings import build_rl_settings

    cluster, flags = _extract_cluster_settings(flags)
    if resumed_directory:
        _refuse_with_resume(output_directory, config_path, flags)
        config_path = resumed_directory / CONFIG_FILE
    settings = build_settings(
        build_rl_settings, flags, config=read_config(config_path), config_path=config_path
    )

    from secondsight.experiments.rl import run_rl
    from secondsight.viewer import terminal

    with _connect_processes(cluster), terminal.show_progress_bars() as progress:
        table = run_rl(
            settings,
            resumed_directory or output_directory,
            resume=resumed_directory is not None,
            progress=progress,
        )
    if cluster.process_index == 0:
        terminal.print_results(table.directory, table.rows)


def handle_compare(*, directories: list[Path], output_directory: Path | None) -> None:
    """Run `secondsight compare`."""
    from secondsight.experiments.comparison import compare_directories
    from secondsight.viewer import terminal

    table = compare_directories(directories, output_directory)
    terminal.print_results(table.directory, table.rows)


def handle_measure(
    *, paths: list[Path], as_json: bool, chart_path: Path | None, **flags: object
) -> None:
    """Run `secondsight measure`, which never imports JAX."""
    options = build_settings(MeasureSettings.from_layers, flags).model_dump()

    from secondsight.measures.trials.summary import measure
    from secondsight.viewer import terminal

    with reserve_file(chart_path, ".png") if chart_path else nullcontext():
        results_by_file = {str(path): measure(path, **options) for path in paths}
        if chart_path:
            from secondsight.viewer.charts import plot_sensitivities

            rows_by_file = {name: result.rows for name, result in results_by_file.items()}
            write_atomically(chart_path, plot_sensitivities(rows_by_file))
    terminal.print_subjects(results_by_file, as_json=as_json)


def handle_sit(*, path: Path, run_directory: Path | None, **flags: object) -> None:
    """Run `secondsight sit`."""
    settings = build_settings(SimulatedTrialSettings.from_layers, flags)

    from secondsight.experiments.trial_tasks import write_simulated_trials

    trial_count = write_simulated_trials(path, run_directory, settings)
    print_line(f"Saved {trial_count:,} trials. Now try: secondsight measure {path}")


def handle_bench(**flags: object) -> None:
    """Run `secondsight bench`."""
    settings = build_settings(BenchSettings.from_layers, flags)
    disable_compilation_cache()  # otherwise a first call would not include compilation

    from secondsight.experiments.bench import (
        latency,
        latency_cases,
        throughput,
        training_throughput,
    )
    from secondsight.viewer import tables, terminal

    interfaces = [job for job in settings.jobs if job in latency_cases.CASE_BUILDERS]
    benchmark_names = [job for job in settings.jobs if job in throughput.BENCHMARKS]
    with terminal.show_progress_bars() as progress:
        latency_rows = {
            name: latency.measure_latencies(name, seconds=settings.seconds, progress=progress)
            for name in interfaces
        }
        speed_rows = throughput.run_benchmarks(
            benchmark_names, seconds=settings.seconds, progress=progress
        )
    for interface, rows in latency_rows.items():
        caption = f"Through {interface}. The factors are for ten times the input."
        terminal.print_table(tables.build_latency_table(rows), caption)
    if "training" in settings.jobs:
        row = training_throughput.measure_training_throughput()
        terminal.print_table(tables.build_training_throughput_table(row), "Training M's editor")
    if speed_rows:
        caption = "Steps or fits a second. Minigrid and XLand-MiniGrid simulate different worlds."
        terminal.print_table(tables.build_speed_table(speed_rows), caption)


def _score_dataset(directory: Path, score_path: Path, split: Split, *, as_json: bool) -> None:
    from secondsight.experiments.weight_dataset import WeightDataset
    from secondsight.viewer import tables, terminal

    metrics = WeightDataset.load(directory).score(score_path, split)
    if as_json:
        print(json.dumps(metrics, indent=2, allow_nan=False))
    else:
        table = tables.build_edit_table(metrics, editor_name="Yours")
        terminal.print_table(table, f"On the {split} split")


def _extract_cluster_settings(
    flags: dict[str, object],
) -> tuple[ClusterSettings, dict[str, object]]:
    """Separate the flags that say where a job runs from those that belong in its `config.json`."""
    cluster_keys = ClusterSettings().model_dump().keys()
    cluster_flags = {key: value for key, value in flags.items() if key in cluster_keys}
    job_flags = {key: value for key, value in flags.items() if key not in cluster_keys}
    return build_settings(ClusterSettings.from_layers, cluster_flags), job_flags


def _connect_processes(cluster: ClusterSettings) -> AbstractContextManager[None]:
    from secondsight.core.distributed import distributed_context

    return distributed_context(
        cluster.coordinator,
        process_count=cluster.process_count,
        process_index=cluster.process_index,
    )


def _refuse_with_resume(*other_arguments: object) -> None:
    if any(other_arguments):
        raise InputError("--resume uses the directory's own settings, and takes no others")
