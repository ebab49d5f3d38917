"""`FixationLog` and its `.npz` file: the only input of grounded training."""

from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int, Integer

from secondsight.core.errors import InputError, error_context
from secondsight.core.palette import Palette
from secondsight.core.storage import check_version, read_archive, write_archive
from secondsight.core.validation import validate_observations

FORMAT_VERSION = 1
_REQUIRED_KEYS = {"points", "sensations"}
_KNOWN_KEYS = {*_REQUIRED_KEYS, "lengths", "palette", "version"}


class FixationLog(NamedTuple):
    """The fixations of consecutive episodes. It has no labels, change times or other ground truth.

    Attributes:
        points: The fixated points of all episodes, concatenated.
        sensations: The color index sensed at each point.
        episode_lengths: The number of fixations in each episode.
        palette: The palette that `sensations` index.
    """

    points: Float[np.ndarray, "n 2"]
    sensations: Integer[np.ndarray, "n"]
    episode_lengths: Int[np.ndarray, "episodes"]
    palette: Palette

    def save(self, path: str | PathLike[str]) -> None:
        """Write a NumPy archive atomically."""
        arrays = {
            "version": FORMAT_VERSION,
            "points": self.points,
            "sensations": self.sensations.astype(np.uint8),
            "lengths": self.episode_lengths,
            "palette": self.palette.names,
        }
        write_archive(Path(path), arrays)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> "FixationLog":
        """Read and validate a NumPy archive.

        Only `points` and `sensations` are required. Without `lengths` the log is one episode, and
        without `palette` it has the default palette.

        Raises:
            InputError: If the archive is corrupt, or an array is unknown, missing or invalid.
        """
        with error_context(path):
            arrays = read_archive(Path(path))
            if "version" in arrays:
                check_version(arrays["version"].tolist(), FORMAT_VERSION)
            if unknown_keys := arrays.keys() - _KNOWN_KEYS:
                raise InputError(
                    f"unknown array {min(unknown_keys)!r}; known are {sorted(_KNOWN_KEYS)}"
                )
            if missing_keys := _REQUIRED_KEYS - arrays.keys():
                raise InputError(f"there is no array named {min(missing_keys)!r}")
            palette = Palette(arrays["palette"].tolist()) if "palette" in arrays else Palette()
            points, sensations = validate_observations(
                arrays["points"], arrays["sensations"], palette
            )
            lengths = np.atleast_1d(arrays.get("lengths", len(points)))
            _check_episode_lengths(lengths, len(points))
            return cls(points, sensations, lengths.astype(int), palette)


def _check_episode_lengths(lengths: np.ndarray, point_count: int) -> None:
    is_integer_vector = (
        lengths.ndim == 1 and lengths.dtype.kind in "iuf" and not (lengths % 1).any()
    )
    # The upper bound keeps the sum from overflowing to the expected total.
    is_in_range = is_integer_vector and ((lengths >= 0) & (lengths <= point_count)).all()
    if not is_in_range or lengths.sum() != point_count:
        raise InputError(f"lengths must be counts that add up to the {point_count} points")
