"""`sources.json`: the settings and input files that a `run` or `rl` directory started with.

Resuming compares them with the current ones, so that a result never mixes two configurations.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from secondsight.core.errors import InputError
from secondsight.core.settings import CONFIG_FILE, Settings, read_versioned
from secondsight.core.storage import compute_file_digest, write_json

SOURCES_FILE = "sources.json"
FORMAT_VERSION = 2


class Sources(Settings):
    """The contents of `sources.json`. Version 1 has no `settings` or `log`.

    Attributes:
        settings: The initial contents of `config.json`.
        scene: The SHA-256 digest of the scene file, if the job reads one.
        model: The digest of the model's weights, likewise.
        log: The digest of the fixation log, likewise.
    """

    version: int = 1
    settings: dict[str, Any] | None = None
    scene: str | None = None
    model: str | None = None
    log: str | None = None

    @property
    def digests(self) -> dict[str, str | None]:
        """The digest of each possible input file, by field name."""
        return {"scene": self.scene, "model": self.model, "log": self.log}


def write_sources(directory: Path, settings: Settings, input_paths: Mapping[str, Path]) -> None:
    """Record `settings`, and the digest of each input file under its `Sources` field name."""
    digests = {name: compute_file_digest(path) for name, path in input_paths.items()}
    sources = Sources(version=FORMAT_VERSION, settings=settings.model_dump(mode="json"), **digests)
    write_json(directory / SOURCES_FILE, sources.model_dump())


def read_sources(directory: Path) -> Sources:
    """Read and validate `sources.json`."""
    return read_versioned(
        directory / SOURCES_FILE, Sources, newest_version=FORMAT_VERSION, default_version=1
    )


def check_sources(directory: Path, settings: Settings, input_paths: Mapping[str, Path]) -> None:
    """Compare the arguments with those that `write_sources` recorded in `directory`.

    Raises:
        InputError: If a recorded setting has another value, or an input file differs or is missing.
    """
    sources = read_sources(directory)
    current_values = flatten_settings(settings.model_dump(mode="json"))
    for key, recorded_value in flatten_settings(sources.settings or {}).items():
        if current_values.get(key) != recorded_value:
            raise InputError(
                f"{directory / CONFIG_FILE} has {key}={current_values.get(key)}, but {directory} "
                f"started with {key}={recorded_value}; restore that value, or start a new run "
                "with --config"
            )
    for name, recorded_digest in sources.digests.items():
        path = input_paths.get(name)
        if path is None and recorded_digest:
            raise InputError(f"the {name} that {directory} began with is missing")
        if path is not None and compute_file_digest(path) != recorded_digest:
            raise InputError(f"{path} is not the {name} that {directory} began with")


def flatten_settings(values: Mapping[str, object]) -> dict[str, object]:
    """Return the leaves of nested settings by dotted key, such as `editor.steps`."""
    flattened: dict[str, object] = {}
    for key, value in values.items():
        if isinstance(value, dict):
            members = flatten_settings(value)
            flattened |= {f"{key}.{member_key}": member for member_key, member in members.items()}
        else:
            flattened[key] = value
    return flattened
