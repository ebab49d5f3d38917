"""Selects the fixation log of `secondsight run`, and refuses flags that would have no effect.

In these functions `flags` and `config` are the settings that the user typed, and the contents of
the `--config` file at `config_path`.
"""

from collections.abc import Mapping
from pathlib import Path

from secondsight.cli.flags import Flags, refuse_flags
from secondsight.core.errors import InputError
from secondsight.core.fixation_log import FixationLog
from secondsight.experiments.run_directory import (
    LOG_FILE,
    check_run_unchanged,
    is_complete_config,
    is_run_config,
)
from secondsight.experiments.settings import RunSettings
from secondsight.experiments.sources import flatten_settings
from secondsight.metacog.families import FAMILIES

_KEYS_THAT_DETERMINE_LOG = (
    "seed",
    "experience.changes",
    "experience.noise",
    "experience.kinds",
    "model.colors",
)
_SUPERVISED_ONLY_KEYS = (
    "experience.scenes",
    "experience.glimpsed",
    "experience.drawn",
    "experience.concave",
    "practice.plans",
)


def refuse_unused_flags(settings: RunSettings, flags: Flags, *, train_only: bool) -> None:
    """Raise `InputError` if a flag sets something that a run with `settings` never reads."""
    family_name = settings.model.family
    unused_keys = FAMILIES[family_name].unused_settings
    refuse_flags(flags, unused_keys, f"has no effect with --family {family_name}")
    if settings.grounded:
        refuse_flags(flags, _SUPERVISED_ONLY_KEYS, "has no effect with --grounded")
    if train_only:
        refuse_flags(flags, ["evaluation"], "has no effect with --train-only")


def refuse_config_for_other_family(
    settings: RunSettings, flags: Flags, config: Mapping[str, object], config_path: Path | None
) -> None:
    """Raise `InputError` if nothing names a family, and `config` sets a key that the default lacks.

    Such a file was written for another family, which may have been the default at the time.
    """
    config_keys = flatten_settings(config)
    if "model.family" in {*config_keys, *flags}:
        return
    family_name = settings.model.family
    unused_keys = FAMILIES[family_name].unused_settings
    for key in config_keys:
        group_key, _, _ = key.partition(".")
        if key in unused_keys or group_key in unused_keys:
            raise InputError(
                f"{config_path}: {key} has no effect on the default family, {family_name}; "
                "select a family with --family"
            )


def load_saved_log(directory: Path) -> FixationLog | None:
    """Load the log in a run directory, or return None if the run saved none."""
    path = directory / LOG_FILE
    return FixationLog.load(path) if path.exists() else None


def load_given_log(
    log_path: Path,
    flags: Flags,
    config: Mapping[str, object],
    config_path: Path | None,
    *,
    is_grounded: bool,
) -> FixationLog:
    """Load the log of `--log`.

    Raises:
        InputError: If the user also chose a setting that only affects generating a log.
    """
    generation_keys = ["experience.changes", "experience.kinds"]
    if is_grounded:  # supervised training also applies this noise to its own scenes
        generation_keys.append("experience.noise")
    reason = f"is for generating a log, and {log_path} is already made"
    refuse_flags(flags, generation_keys, reason)
    for key in generation_keys:
        if key in _get_chosen_keys(config):
            raise InputError(f"{config_path}: {key} {reason}")
    return FixationLog.load(log_path)


def infer_color_flag(log: FixationLog, config: Mapping[str, object]) -> dict[str, object]:
    """Return the flag that gives the model the log's colors, unless `config` chose a number."""
    if "model.colors" in _get_chosen_keys(config):
        return {}
    return {"model.colors": len(log.palette)}


def load_adjacent_log(
    config_path: Path | None, config: Mapping[str, object], flags: Flags
) -> FixationLog | None:
    """Load the log next to `config_path`, so that `--config` repeats a run on the same log.

    Returns:
        The log, or None if there is no such file.

    Raises:
        InputError: Unless `config_path` is the unchanged configuration of the run that saved the
            log, and `flags` change nothing that determines a log.
    """
    if config_path is None or not config_path.with_name(LOG_FILE).exists():
        return None
    log_path = config_path.with_name(LOG_FILE)
    advice = f"pass --log {log_path} to train on it, or copy {config_path.name} elsewhere not to"
    if not (is_run_config(config_path) and is_complete_config(config)):
        raise InputError(f"{log_path} is not known to be the log of {config_path}; {advice}")
    refuse_flags(
        flags, _KEYS_THAT_DETERMINE_LOG, f"cannot change the existing {log_path}; {advice}"
    )
    try:
        check_run_unchanged(config_path.parent, RunSettings.from_layers(config))
    except InputError as error:
        cause, _, _ = str(error).partition(";")  # its own advice is for resuming
        raise InputError(f"{cause}; {advice}") from None
    return FixationLog.load(log_path)


def _get_chosen_keys(config: Mapping[str, object]) -> set[str]:
    """Return the dotted keys that the user chose. A complete file lists all keys, chosen or not."""
    return set() if is_complete_config(config) else set(flatten_settings(config))
