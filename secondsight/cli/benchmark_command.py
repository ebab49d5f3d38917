"""The handler of `secondsight benchmark`."""

from pathlib import Path

from secondsight.cli.flags import build_settings, refuse_flags
from secondsight.core.errors import InputError
from secondsight.core.labels import print_line
from secondsight.core.settings import CONFIG_FILE, read_config


def handle_benchmark(
    *,
    output_directory: Path | None,
    resumed_directory: Path | None,
    config_path: Path | None,
    agent: str | None,
    **flags: object,
) -> None:
    """Run `secondsight benchmark`."""
    from secondsight.experiments.benchmark.settings import BenchmarkSettings

    if resumed_directory:
        if output_directory or config_path:
            raise InputError("--resume uses its own directory, so it takes no --out or --config")
        config_path = resumed_directory / CONFIG_FILE
    settings = build_settings(
        BenchmarkSettings.from_layers,
        flags,
        config=read_config(config_path),
        config_path=config_path,
    )
    if not settings.trains_ppo:
        refuse_flags(flags, ["ppo_steps"], "has no effect with --no-train-ppo")

    from secondsight.experiments.benchmark import runner, tables
    from secondsight.viewer import terminal

    with terminal.show_progress_bars() as progress:
        output = runner.run_benchmark(
            settings,
            resumed_directory or output_directory,
            agent=agent,
            resume=resumed_directory is not None,
            progress=progress,
        )
    caption = "Scores from the best blind baseline (0) to the oracle (1), with 95% intervals"
    terminal.print_table(tables.build_summary_table(output.results), caption)
    print_line(f"The whole table is in {output.directory / runner.MARKDOWN_FILE}")
