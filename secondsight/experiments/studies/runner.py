"""Runs a study and writes its output directory, and reads that directory's configuration back."""

from pathlib import Path
from typing import Any, NamedTuple

from secondsight.core.errors import InputError, error_context
from secondsight.core.outputs import reserve_directory, write_missing_files
from secondsight.core.progress import SILENT_PROGRESS, Progress
from secondsight.core.settings import CONFIG_FILE, load_settings, read_config
from secondsight.core.storage import encode_json
from secondsight.experiments.results import (
    Comparison,
    CurvePlot,
    JsonAttachment,
    ResultTable,
    render_result_files,
    tabulate_comparisons,
)
from secondsight.experiments.run import execute_run
from secondsight.experiments.settings import RunSettings
from secondsight.experiments.studies import load_study
from secondsight.experiments.studies.base import StudyResult, StudySettings
from secondsight.experiments.studies.context import StudyContext
from secondsight.metacog.shipped_models import list_shipped_directories
from secondsight.viewer import charts

DEFAULT_OUTPUT_ROOT = Path("studies")
# The keys that a study's config.json has in addition to the study's settings.
STUDY_NAME_KEY = "study"
RUN_DIRECTORY_KEY = "folder"
RUN_SETTINGS_KEY = "run"


class StudyConfig(NamedTuple):
    """The contents of a study's configuration file.

    Attributes:
        values: The study's settings by stored key, not yet validated.
        subject: The run directory that was studied. If it no longer holds that run, the settings
            to train it again with. None if the file names no run.
    """

    values: dict[str, Any]
    subject: Path | RunSettings | None


def run_study(
    name: str,
    settings: StudySettings,
    subject: Path | RunSettings,
    *,
    output_directory: Path | None = None,
    progress: Progress = SILENT_PROGRESS,
) -> ResultTable:
    """Run a study, and write its configuration, table, figures and attachments.

    Args:
        name: A key of `STUDY_SUMMARIES`.
        settings: An instance of that study's `settings_type`.
        subject: The run directory to study, or the settings to train a model with first.
        output_directory: Where to write. The default is the next of `studies/NAME/1`, `2`, ...
        progress: Where to report stages.

    Returns:
        The output directory and the rows of the table.
    """
    settings.check_inputs()
    study = load_study(name)
    with reserve_directory(output_directory, default_root=DEFAULT_OUTPUT_ROOT / name) as directory:
        if isinstance(subject, RunSettings):
            run = execute_run(subject, directory / "run", train_only=True, progress=progress)
            subject = run.directory
        context = StudyContext.from_directory(subject, progress=progress)
        results = list(study.compare(context, settings))

        training_mode = study.training_mode or context.run_settings.training_mode
        comparisons = [result for result in results if isinstance(result, Comparison)]
        rows = [
            {**row, "model": training_mode}
            for row in tabulate_comparisons(comparisons, study.baseline_names)
        ]
        files = {
            CONFIG_FILE: _encode_config(name, settings, context),
            **render_result_files(f"Study {name}, {training_mode}", rows),
            **_render_attachments(results),
        }
        write_missing_files(directory, files)
        return ResultTable(directory, rows)


def load_study_config(name: str, path: Path | None, *, allow_agent: bool) -> StudyConfig:
    """Read a study's `config.json`, or any part of one.

    Args:
        name: The study that is about to run.
        path: The file. With None, the result is empty.
        allow_agent: Whether the user passed `--agent`, which overrides the file's agent.

    Returns:
        The study's settings and the model to study.

    Raises:
        InputError: If the file is malformed, is for another study, or names an agent although
            `allow_agent` is false.
    """
    values = read_config(path)
    with error_context(str(path)):
        saved_name = values.pop(STUDY_NAME_KEY, name)
        if saved_name != name:
            raise InputError(f"it is for the study {saved_name}, not {name}")
        # Importing runs code, which a file from someone else must not be able to ask for.
        if values.get("agent") and not allow_agent:
            raise InputError(f"to import and run its agent, also pass --agent {values['agent']}")
        directory_name = values.pop(RUN_DIRECTORY_KEY, None)
        run_config = values.pop(RUN_SETTINGS_KEY, None)
        if not isinstance(directory_name, str | None) or not isinstance(run_config, dict | None):
            raise InputError("folder must be a path, and run an object of run settings")
        directory = None if directory_name is None else Path(directory_name)
        if run_config is None:
            return StudyConfig(values, directory)
        run_settings = RunSettings.from_layers(run_config)
    # A shipped model's path differs between installations.
    for candidate in filter(None, [directory, *list_shipped_directories()]):
        if _has_run_settings(candidate, run_settings):
            return StudyConfig(values, candidate)
    return StudyConfig(values, run_settings)


def _has_run_settings(directory: Path, expected: RunSettings) -> bool:
    if not (directory / CONFIG_FILE).exists():
        return False
    # No result depends on whether the run saved its gate, since `gating` fits a missing one.
    ignored = {"post_training": {"fit_gate"}}
    actual = load_settings(directory, RunSettings)
    return actual.model_dump(exclude=ignored) == expected.model_dump(exclude=ignored)


def _encode_config(name: str, settings: StudySettings, context: StudyContext) -> bytes:
    return encode_json(
        {
            STUDY_NAME_KEY: name,
            **settings.model_dump(),
            RUN_DIRECTORY_KEY: str(context.directory.resolve()),
            RUN_SETTINGS_KEY: context.run_settings.model_dump(),
        }
    )


def _render_attachments(results: list[StudyResult]) -> dict[str, bytes]:
    """Render the results that are not part of the table, by file name."""
    files = {}
    for result in results:
        if isinstance(result, CurvePlot):
            files[f"{result.name}.png"] = charts.plot_curve_panels(
                result.panels,
                x_label=result.x_label,
                y_label=result.y_label,
                show_diagonal=result.show_diagonal,
                connect_points=result.connect_points,
            )
        elif isinstance(result, JsonAttachment):
            files[f"{result.name}.json"] = encode_json(result.contents)
    return files
