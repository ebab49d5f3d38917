"""Locates the shipped models, and resolves a user's choice of model. It loads without JAX."""

from pathlib import Path

from secondsight.core.errors import InputError
from secondsight.metacog.families import FAMILIES

SHIPPED_ROOT = Path(__file__).parents[1] / "shipped"
"""Has one run directory for each family that has a shipped model, named after the family."""

SHIPPED_PREFIX = "shipped:"
"""In place of a run directory, this prefix and a family's name select its shipped model."""


def get_shipped_directory(family: object) -> Path:
    """Return the directory of the shipped model of a family.

    Raises:
        InputError: If `family` is not a registered name, or has no shipped model.
    """
    directory = SHIPPED_ROOT / validate_family_name(family)
    if not directory.is_dir():
        raise InputError(
            f"no model of the family {family!r} is shipped; "
            f"`secondsight run --family {family}` trains one"
        )
    return directory


def list_shipped_directories() -> list[Path]:
    """Return the directory of every shipped model."""
    return [SHIPPED_ROOT / name for name in FAMILIES if (SHIPPED_ROOT / name).is_dir()]


def validate_family_name(family: object) -> str:
    """Return `family` if it is a key of `FAMILIES`, or raise `InputError`."""
    if not isinstance(family, str) or family not in FAMILIES:
        raise InputError(f"unknown family {family!r:.80}: choose from {', '.join(FAMILIES)}")
    return family


def is_shipped_name(run: object) -> bool:
    """Return whether `run` is a string such as "shipped:grid". A `Path` never is."""
    return isinstance(run, str) and run.startswith(SHIPPED_PREFIX)


def parse_run_directory(run: str) -> Path:
    """Convert a path, or a name such as "shipped:grid", to a directory."""
    if is_shipped_name(run):
        return get_shipped_directory(run.removeprefix(SHIPPED_PREFIX))
    return Path(run)


def make_run_absolute(run: str) -> str:
    """Return a form of `run` that selects the same model from any working directory."""
    return run if is_shipped_name(run) else str(Path(run).resolve())
