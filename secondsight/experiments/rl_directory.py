"""The life cycle of the output directory of `secondsight rl`: creation, resumption and cleanup."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from secondsight.core.errors import InputError
from secondsight.core.outputs import lock_directory, remove_if_empty, reserve_directory
from secondsight.core.settings import CONFIG_FILE
from secondsight.core.storage import write_json
from secondsight.experiments.results import FIGURE_FILE, TABLE_CSV_FILE, TABLE_JSON_FILE
from secondsight.experiments.rl_settings import RlSettings
from secondsight.experiments.sources import SOURCES_FILE, check_sources, write_sources

CHECKPOINT_FILE = "checkpoint.safetensors"  # in each seed's directory
CURVES_FILE = "curves.png"
TRAINING_FILE = "training.json"
_RESULT_FILES = (TRAINING_FILE, TABLE_JSON_FILE, TABLE_CSV_FILE, FIGURE_FILE, CURVES_FILE)


def get_seed_directory(directory: Path, seed: int) -> Path:
    """Return the subdirectory that holds the policy and the checkpoint of one seed."""
    return directory / f"seed-{seed}"


@contextmanager
def start_rl_run(
    directory: Path | None, settings: RlSettings, input_paths: Mapping[str, Path]
) -> Iterator[Path]:
    """Reserve a new directory, and write its configuration.

    An error before the first checkpoint removes the directory, unless it is `KeyboardInterrupt`.

    Args:
        directory: A new or empty directory, or None for the next numbered one in `rl`.
        settings: Written to `config.json` and `sources.json`.
        input_paths: The files whose digests `sources.json` records, by `Sources` field name.

    Yields:
        The locked directory.
    """
    with reserve_directory(directory, default_root=Path("rl")) as directory:
        try:
            write_sources(directory, settings, input_paths)
            write_json(directory / CONFIG_FILE, settings.model_dump())
            yield directory
        except Exception:
            if not any(directory.glob(f"seed-*/{CHECKPOINT_FILE}")):
                _remove_initial_files(directory)
            raise


@contextmanager
def resume_rl_run(
    directory: Path, settings: RlSettings, input_paths: Mapping[str, Path]
) -> Iterator[Path]:
    """Lock an unfinished directory that `start_rl_run` created with these arguments, and yield it.

    Raises:
        InputError: If `directory` is not such a directory, or another process is using it.
    """
    if not (directory / SOURCES_FILE).exists():
        raise InputError(f"{directory} is not an rl directory: it has no {SOURCES_FILE}")
    with lock_directory(directory):
        if all((directory / name).exists() for name in _RESULT_FILES):
            raise InputError(f"{directory} is finished, so there is nothing to resume")
        check_sources(directory, settings, input_paths)
        yield directory


def _remove_initial_files(directory: Path) -> None:
    for path in directory.glob("seed-*/events.out.tfevents.*"):
        path.unlink()
    for path in directory.glob("seed-*"):
        remove_if_empty(path)
    for name in SOURCES_FILE, CONFIG_FILE:
        (directory / name).unlink(missing_ok=True)
