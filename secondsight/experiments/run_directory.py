"""The life cycle of a run directory: creation, resumption and cleanup."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from secondsight.api.gate import LOG_FILE
from secondsight.core.errors import InputError
from secondsight.core.fixation_log import FixationLog
from secondsight.core.outputs import (
    lock_directory,
    remove_if_empty,
    remove_on_failure,
    reserve_directory,
)
from secondsight.core.settings import CONFIG_FILE, read_config
from secondsight.core.storage import get_partial_path, write_json
from secondsight.experiments.network_training import get_checkpoint_path
from secondsight.experiments.settings import FINE_TUNING_NAME, NETWORK_NAMES, RunSettings
from secondsight.experiments.sources import (
    SOURCES_FILE,
    check_sources,
    flatten_settings,
    read_sources,
    write_sources,
)
from secondsight.metacog.model_file import HEADER_FILE, WEIGHTS_FILE

CHECKPOINT_DIRECTORY = "checkpoints"
METRICS_FILE = "metrics.json"
REPORT_FILE = "report.html"
TIMINGS_FILE = "timings.json"
# `viewer.video` names the last two, but it imports the simulator.
_RESULT_FILES = (WEIGHTS_FILE, HEADER_FILE, METRICS_FILE, REPORT_FILE, "episode.npz", "replay.gif")
# Settings that a `config.json` from an earlier release does not list.
_OPTIONAL_CONFIG_KEYS = {
    "practice.gate",
    "model.units",
    "experience.drawn",
    "experience.concave",
    "experience.kinds",
}


@contextmanager
def start_run(
    directory: Path | None, settings: RunSettings, log: FixationLog | None
) -> Iterator[Path]:
    """Reserve a new run directory, and write its configuration and its input log.

    After an error the directory is kept only if resuming can succeed or it holds a model. After
    `KeyboardInterrupt` it is always kept.

    Args:
        directory: A new or empty directory, or None for the next numbered one in `runs`.
        settings: Written to `config.json` and `sources.json`.
        log: A log that the user supplied. Resuming and studies read the saved copy.

    Yields:
        The locked directory.
    """
    with reserve_directory(directory, default_root=Path("runs")) as directory:
        initial_paths = [directory / name for name in (CONFIG_FILE, SOURCES_FILE, LOG_FILE)]
        with remove_on_failure(initial_paths):
            if log is not None:
                log.save(directory / LOG_FILE)
            write_sources(directory, settings, {} if log is None else {"log": directory / LOG_FILE})
            write_json(directory / CONFIG_FILE, settings.model_dump())
        try:
            yield directory
        except Exception as error:
            # An InputError, such as divergence, would recur on resuming with the same settings.
            is_resumable = _has_checkpoint(directory) and not isinstance(error, InputError)
            if not is_resumable and not (directory / WEIGHTS_FILE).exists():
                remove_checkpoints(directory)
                for path in initial_paths:
                    path.unlink(missing_ok=True)
            raise


@contextmanager
def resume_run(directory: Path, settings: RunSettings) -> Iterator[Path]:
    """Lock an unfinished run directory that was started with `settings`, and yield it.

    Raises:
        InputError: If `directory` is not such a directory, or another process is using it.
    """
    config = read_config(directory / CONFIG_FILE)
    with lock_directory(directory):
        if not (directory / SOURCES_FILE).exists() and not is_complete_config(config):
            raise InputError(
                f"{directory} is not a run directory: its {CONFIG_FILE} omits settings"
            )
        has_results = any((directory / name).exists() for name in _RESULT_FILES)
        if (directory / TIMINGS_FILE).exists() or (has_results and not _has_checkpoint(directory)):
            raise InputError(f"{directory} is finished, so there is nothing to resume")
        check_run_unchanged(directory, settings)
        yield directory


def check_run_unchanged(directory: Path, settings: RunSettings) -> None:
    """Raise `InputError` if the run started with other settings or another log.

    A directory from version 0.1.0 has no `sources.json`, and passes.
    """
    if not (directory / SOURCES_FILE).exists():
        return
    is_log_generated = settings.grounded and read_sources(directory).log is None
    has_input_log = (directory / LOG_FILE).exists() and not is_log_generated
    check_sources(directory, settings, {"log": directory / LOG_FILE} if has_input_log else {})


def is_complete_config(config: Mapping[str, object]) -> bool:
    """Return whether `config` lists every setting, as the file that a run writes does."""
    all_keys = flatten_settings(RunSettings().model_dump()).keys()
    return flatten_settings(config).keys() | _OPTIONAL_CONFIG_KEYS == all_keys


def is_run_config(config_path: Path) -> bool:
    """Return whether `config_path` is the `config.json` of a run directory."""
    directory = config_path.parent
    has_run_files = any((directory / name).exists() for name in (SOURCES_FILE, HEADER_FILE))
    return config_path.name == CONFIG_FILE and (has_run_files or _has_checkpoint(directory))


def remove_checkpoints(directory: Path) -> None:
    """Delete the run's checkpoints, and keep any other file in `checkpoints/`."""
    for path in _list_checkpoint_paths(directory):
        path.unlink(missing_ok=True)
        get_partial_path(path).unlink(missing_ok=True)
    remove_if_empty(directory / CHECKPOINT_DIRECTORY)


def _has_checkpoint(directory: Path) -> bool:
    return any(path.exists() for path in _list_checkpoint_paths(directory))


def _list_checkpoint_paths(directory: Path) -> list[Path]:
    names = (*NETWORK_NAMES, FINE_TUNING_NAME)
    return [get_checkpoint_path(directory / CHECKPOINT_DIRECTORY, name) for name in names]
