"""The argument parser: one function for each command.

Each command stores a `handler`, which `main` calls with the other parsed values as keywords.
"""

import argparse
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import NoReturn

from secondsight.cli import benchmark_command, commands, viewer_commands
from secondsight.cli.flags import add_settings_flags
from secondsight.core.constants import SPLITS
from secondsight.core.errors import InputError
from secondsight.experiments.command_settings import (
    BenchSettings,
    ClusterSettings,
    DatasetSettings,
    ExportSettings,
    SimulatedTrialSettings,
)
from secondsight.experiments.settings import PRESETS, LogSettings, build_preset
from secondsight.experiments.studies import STUDY_SUMMARIES, load_study
from secondsight.measures.trials.settings import MeasureSettings
from secondsight.metacog.shipped_models import parse_run_directory

# argparse has no public names for these types.
_Subparsers = argparse._SubParsersAction
_Container = argparse._ActionsContainer

_CLUSTER_GROUP_TITLE = "several processes"


class _Parser(argparse.ArgumentParser):
    """Raises `InputError`, instead of printing the usage and exiting."""

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")


def build_parser(arguments: Sequence[str]) -> argparse.ArgumentParser:
    """Build the parser for one command line.

    Args:
        arguments: The command line that will be parsed. The settings of `record`, `rl`,
            `benchmark` and each study are slow to import, so only the command that it names gets
            those flags.
    """
    parser = _Parser(prog="secondsight", description="A grounded metacognitive robot simulator.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {version('secondsight')}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    command_name = arguments[0] if arguments else None
    study_name = arguments[1] if command_name == "study" and len(arguments) > 1 else None
    _add_demo(subparsers)
    _add_play(subparsers)
    _add_record(subparsers, is_selected=command_name == "record")
    _add_replay(subparsers)
    _add_run(subparsers)
    _add_log(subparsers)
    _add_dataset(subparsers)
    _add_studies(subparsers, selected_name=study_name)
    _add_rl(subparsers, is_selected=command_name == "rl")
    _add_benchmark(subparsers, is_selected=command_name == "benchmark")
    _add_compare(subparsers)
    _add_measure(subparsers)
    _add_sit(subparsers)
    _add_bench(subparsers)
    return parser


def _add_demo(subparsers: _Subparsers) -> None:
    summary = "Watch the shipped robot recover from changes in a scene, and write the replay."
    parser = _add_command(subparsers, "demo", summary, viewer_commands.handle_demo)
    _add_output_flag(parser, "demos")
    _add_run_flag(parser)
    _add_file_flag(parser, "--scene", "A scene file of your own.")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="Seed of the gaze. (0)")
    parser.add_argument("--no-window", action="store_true", help="Only write the files.")


def _add_play(subparsers: _Subparsers) -> None:
    summary = "Edit a scene with the mouse while the robot reacts, and ask it questions."
    parser = _add_command(subparsers, "play", summary, viewer_commands.handle_play)
    help_text = "A scene file to start from."
    parser.add_argument("scene_path", type=Path, nargs="?", metavar="scene", help=help_text)
    help_text = "Be the judge between two advisors instead, and save the trials in this new .csv."
    _add_file_flag(parser, "--advice", help_text)
    _add_run_flag(parser)


def _add_record(subparsers: _Subparsers, *, is_selected: bool) -> None:
    summary = "Save an episode of any agent."
    parser = _add_command(subparsers, "record", summary, viewer_commands.handle_record)
    _add_output_file(parser, ".npz")
    if is_selected:
        from secondsight.experiments.rl_settings import RecordSettings

        add_settings_flags(parser, RecordSettings())


def _add_replay(subparsers: _Subparsers) -> None:
    summary = "Show an episode, or two side by side, in a window or as a file."
    parser = _add_command(subparsers, "replay", summary, viewer_commands.handle_replay)
    parser.add_argument("paths", type=Path, nargs="+", metavar="FILE", help="One episode, or two.")
    _add_file_flag(parser, "--export", "A new .gif, .mp4 or .png file to write, with no window.")
    _add_run_flag(parser)
    add_settings_flags(parser, ExportSettings())


def _add_run(subparsers: _Subparsers) -> None:
    summary = "Generate training data, train M, evaluate it and write a run directory."
    parser = _add_command(subparsers, "run", summary, commands.handle_run)
    _add_output_flag(parser, "runs")
    _add_resume_flag(parser)
    base_settings = parser.add_mutually_exclusive_group()
    _add_config_flag(base_settings)
    help_text = "The settings that flags override. Shown: the default family's default preset."
    _add_preset_flag(base_settings, help_text)
    _add_file_flag(parser, "--log", "A saved fixation log to train on, instead of a new one.")
    help_text = "Stop once the model is saved. With --grounded and --log, no simulator is needed."
    parser.add_argument("--train-only", action="store_true", help=help_text)
    add_settings_flags(parser, build_preset(), aliases={"--model.family": "--family"})
    add_settings_flags(parser, ClusterSettings(), group_title=_CLUSTER_GROUP_TITLE)


def _add_log(subparsers: _Subparsers) -> None:
    summary = "Save a log of fixations in changing scenes."
    parser = _add_command(subparsers, "log", summary, commands.handle_log)
    _add_output_file(parser, ".npz")
    add_settings_flags(parser, LogSettings())


def _add_dataset(subparsers: _Subparsers) -> None:
    summary = "Write a data set of fitted sine MLPs and their edits, or score weights against one."
    parser = _add_command(subparsers, "dataset", summary, commands.handle_dataset)
    help_text = "A new or empty directory or, with --score, a data set. (datasets/1, ...)"
    parser.add_argument("directory", type=Path, nargs="?", metavar="DIR", help=help_text)
    help_text = "A .safetensors or .npz file with predicted weights for each record of a split."
    _add_file_flag(parser, "--score", help_text)
    parser.add_argument("--split", choices=SPLITS, help="The split to score against. (test)")
    parser.add_argument("--json", dest="as_json", action="store_true", help="Print scores as JSON.")
    add_settings_flags(parser, DatasetSettings())


def _add_studies(subparsers: _Subparsers, *, selected_name: str | None) -> None:
    summary = "Compare a mechanism with its baselines."
    study_parser = _add_command(subparsers, "study", summary, commands.handle_study)
    studies = study_parser.add_subparsers(required=True, metavar="NAME")
    for name, summary in STUDY_SUMMARIES.items():
        parser = _add_command(studies, name, summary, commands.handle_study)
        parser.set_defaults(study_name=name)
        _add_output_flag(parser, f"studies/{name}")
        _add_config_flag(parser)
        subject = parser.add_mutually_exclusive_group()
        _add_run_flag(subject, "The model to study")
        help_text = "Train a model from this preset first. Studies of training do without --run."
        _add_preset_flag(subject, help_text)
        if name == selected_name:
            add_settings_flags(parser, load_study(name).settings_type())


def _add_rl(subparsers: _Subparsers, *, is_selected: bool) -> None:
    summary = "Train recurrent PPO on a task, and evaluate it against the baselines."
    parser = _add_command(subparsers, "rl", summary, commands.handle_rl)
    _add_output_flag(parser, "rl")
    _add_config_flag(parser)
    _add_resume_flag(parser)
    add_settings_flags(parser, ClusterSettings(), group_title=_CLUSTER_GROUP_TITLE)
    if is_selected:
        from secondsight.experiments.rl_settings import RlSettings

        add_settings_flags(parser, RlSettings())


def _add_benchmark(subparsers: _Subparsers, *, is_selected: bool) -> None:
    summary = "Score the baselines, PPO and your own policy in every task and tier."
    parser = _add_command(subparsers, "benchmark", summary, benchmark_command.handle_benchmark)
    _add_output_flag(parser, "benchmarks")
    _add_config_flag(parser)
    _add_resume_flag(parser, "Continue or extend an earlier benchmark. Flags change its settings.")
    help_text = "Your own function from an environment to a policy, as module:factory."
    parser.add_argument("--agent", metavar="TEXT", help=help_text)
    if is_selected:
        from secondsight.experiments.benchmark.settings import BenchmarkSettings

        add_settings_flags(parser, BenchmarkSettings())


def _add_compare(subparsers: _Subparsers) -> None:
    summary = "Merge the results of runs, RL runs or studies into one table and figure."
    parser = _add_command(subparsers, "compare", summary, commands.handle_compare)
    parser.add_argument("directories", type=Path, nargs="+", metavar="DIR")
    _add_output_flag(parser, "comparisons")


def _add_measure(subparsers: _Subparsers) -> None:
    summary = "Compute d', meta-d' and more for each subject in tables of confidence ratings."
    parser = _add_command(subparsers, "measure", summary, commands.handle_measure)
    parser.add_argument("paths", type=Path, nargs="+", metavar="FILE", help="CSV files of trials.")
    help_text = "Print a list of objects, and send the notes to standard error."
    parser.add_argument("--json", dest="as_json", action="store_true", help=help_text)
    _add_file_flag(parser, "--chart", "A new .png file for a chart of meta-d' against d'.")
    add_settings_flags(parser, MeasureSettings())


def _add_sit(subparsers: _Subparsers) -> None:
    summary = "Simulate robots in a two-alternative task, and save their trials for `measure`."
    parser = _add_command(subparsers, "sit", summary, commands.handle_sit)
    _add_output_file(parser, ".csv")
    _add_run_flag(parser)
    add_settings_flags(parser, SimulatedTrialSettings())


def _add_bench(subparsers: _Subparsers) -> None:
    summary = "Time every feature, and compare throughput with other installed libraries."
    parser = _add_command(subparsers, "bench", summary, commands.handle_bench)
    add_settings_flags(parser, BenchSettings())


def _add_command(
    subparsers: _Subparsers, name: str, summary: str, handler: Callable[..., None]
) -> argparse.ArgumentParser:
    parser = subparsers.add_parser(name, help=summary, description=summary, allow_abbrev=False)
    parser.set_defaults(handler=handler)
    return parser


def _add_output_file(parser: _Container, suffix: str) -> None:
    parser.add_argument("path", type=Path, metavar="file", help=f"A new {suffix} file.")


def _add_file_flag(parser: _Container, flag: str, help_text: str) -> None:
    """Add `--name FILE`, whose value the handler receives as `name_path`."""
    keyword = f"{flag.removeprefix('--')}_path"
    parser.add_argument(flag, dest=keyword, type=Path, metavar="FILE", help=help_text)


def _add_output_flag(parser: _Container, default_root: str) -> None:
    help_text = f"A new or empty directory. ({default_root}/1, {default_root}/2, ...)"
    parser.add_argument("--out", dest="output_directory", type=Path, metavar="DIR", help=help_text)


def _add_config_flag(parser: _Container) -> None:
    help_text = "Settings to start from, such as the config.json of a run to repeat."
    _add_file_flag(parser, "--config", help_text)


def _add_preset_flag(parser: _Container, help_text: str) -> None:
    parser.add_argument("--preset", dest="preset_name", choices=PRESETS, help=help_text)


def _add_resume_flag(
    parser: _Container,
    help_text: str = "Continue an interrupted run, with the settings in its directory.",
) -> None:
    parser.add_argument(
        "--resume", dest="resumed_directory", type=Path, metavar="DIR", help=help_text
    )


def _add_run_flag(parser: _Container, purpose: str = "The model, instead of the default") -> None:
    help_text = f"{purpose}: a run directory, shipped:grid or shipped:polytope."
    parser.add_argument(
        "--run", dest="run_directory", type=_parse_run_flag, metavar="DIR", help=help_text
    )


def _parse_run_flag(text: str) -> Path:
    try:
        return parse_run_directory(text)
    except InputError as error:  # argparse would replace the message of any other ValueError
        raise argparse.ArgumentTypeError(str(error)) from None
