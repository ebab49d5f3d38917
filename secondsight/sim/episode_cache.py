"""Stores the outcomes of the baselines' episodes on disk, because the planners take seconds each.

An entry's key covers everything that determines it, including this package's source code, so an
entry never needs to be invalidated.
"""

import hashlib
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote_plus

import jax
import numpy as np
from gymnasium import spaces
from jaxtyping import Float

from secondsight.core.storage import compute_file_digest
from secondsight.envs.task import Task
from secondsight.metacog.model_file import HEADER_FILE, WEIGHTS_FILE

CACHE_DIRECTORY_VARIABLE = "SECONDSIGHT_CACHE_DIR"
_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_IGNORED_DIRECTORIES = {"cli", "experiments", "viewer", "__pycache__"}  # no episode runs their code
_CLIPPING_TOLERANCE = 1e-6


class EpisodeSummary(NamedTuple):
    """What an evaluation keeps of one episode.

    Attributes:
        total_reward: The return.
        clipped_fraction: The fraction of actions that were outside the action space's bounds.
        action_counts: How often each action of a discrete space was taken. Otherwise it is empty.
    """

    total_reward: float
    clipped_fraction: float
    action_counts: list[int]

    @classmethod
    def from_steps(
        cls, actions: np.ndarray, rewards: Float[np.ndarray, " steps"], action_space: spaces.Space
    ) -> "EpisodeSummary":
        """Summarize the valid `actions` and the `rewards` of one episode."""
        total_reward = float(rewards.sum())
        if isinstance(action_space, spaces.Discrete):
            action_counts = np.bincount(actions, minlength=int(action_space.n))
            return cls(total_reward, 0.0, action_counts.tolist())
        is_clipped = (abs(actions) > 1 + _CLIPPING_TOLERANCE).any(axis=1)
        return cls(total_reward, float(is_clipped.mean()), [])


class EpisodeLog:
    """The file of one baseline's episodes in one configuration of a task.

    It has a line of JSON for each episode. Lines are only appended, so processes can share it. A
    line that cannot be read or written is treated as absent.
    """

    def __init__(self, directory: Path, baseline_name: str) -> None:
        """Select the file in `directory`, which is named by `compute_configuration_digest`."""
        self._path = directory / f"{quote_plus(baseline_name)}.jsonl"

    def read_summaries(self) -> dict[int, EpisodeSummary]:
        """Return the stored episodes, by seed."""
        summaries = {}
        with suppress(OSError):
            for line in self._path.read_bytes().splitlines():
                with suppress(ValueError, TypeError):
                    seed, total_reward, clipped_fraction, action_counts = json.loads(line)
                    summaries[seed] = EpisodeSummary(
                        float(total_reward), float(clipped_fraction), list(map(int, action_counts))
                    )
        return summaries

    def append_summary(self, seed: int, summary: EpisodeSummary) -> None:
        """Store the episode of `seed`."""
        with suppress(OSError):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("a") as file:
                # The leading newline ends any line that an interrupted process left incomplete.
                file.write("\n" + json.dumps([seed, *summary]))


def get_default_cache_directory() -> Path | None:
    """Return the user's cache directory, or None if `CACHE_DIRECTORY_VARIABLE` is set but empty."""
    if (directory_name := os.environ.get(CACHE_DIRECTORY_VARIABLE)) is not None:
        return Path(directory_name) if directory_name else None
    with suppress(RuntimeError):  # there is no home directory
        cache_root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        return cache_root / "secondsight-episodes"
    return None


def compute_configuration_digest(
    task: Task, options: Mapping[str, object], model_directory: Path | None
) -> str:
    """Hash everything but the seed that determines a baseline's episode.

    Args:
        task: Gives the rules, the horizon, the split, and the contents of any scene.
        options: The options that `task` was created with.
        model_directory: The model of the task or of its planners, if there is one.
    """
    plain_options = {
        name: value for name, value in options.items() if name not in ("scene", "run", "split")
    }
    model_paths = (
        [model_directory / name for name in (HEADER_FILE, WEIGHTS_FILE)] if model_directory else []
    )
    description = [
        _SOURCE_DIGEST,
        [jax.__version__, np.__version__, jax.default_backend(), os.environ.get("XLA_FLAGS")],
        [type(task).__name__, task.horizon, task.split_index, len(task.palette), plain_options],
        [compute_file_digest(path) for path in model_paths],
    ]
    digest = hashlib.sha256(json.dumps(description, sort_keys=True, default=repr).encode())
    for leaf in jax.tree.leaves(task.dynamics):
        digest.update(np.asarray(leaf).tobytes())
    return digest.hexdigest()[:32]


def _compute_source_digest() -> str:
    digest = hashlib.sha256()
    for directory, directory_names, file_names in _PACKAGE_DIRECTORY.walk():
        directory_names[:] = sorted(set(directory_names) - _IGNORED_DIRECTORIES)
        for name in sorted(file_names):
            with suppress(OSError):  # an editor's temporary file may have disappeared
                digest.update(compute_file_digest(directory / name).encode())
    return digest.hexdigest()


# Computed on import, so that it describes the running code even if the files are edited later.
_SOURCE_DIGEST = _compute_source_digest()
