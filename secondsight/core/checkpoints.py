"""Checkpoint files, from which interrupted training resumes with identical results."""

import time
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import PyTree

from secondsight.core.devices import is_primary_process
from secondsight.core.errors import InputError, error_context
from secondsight.core.tensors import (
    check_finite,
    flatten_by_stored_key,
    read_versioned_tensors,
    restore_tree,
    save_tree,
)

FORMAT_VERSION = 2
SAVE_INTERVAL_SECONDS = 20
# Other keys hold simulation state, in which an infinity is valid.
_FINITE_KEY_PREFIXES = ("network", "optimizer")


class Checkpoint:
    """One checkpoint file, which holds a training state and JSON metadata.

    The state is a pytree. Its leaves under the stored names `network` and `optimizer` must be
    finite, both when saving and when restoring.

    Args:
        path: The safetensors file. With None, nothing is saved or restored.
    """

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._last_save_time = time.perf_counter()

    @property
    def is_stale(self) -> bool:
        """Whether `SAVE_INTERVAL_SECONDS` have passed since the last save, or since creation."""
        return time.perf_counter() - self._last_save_time > SAVE_INTERVAL_SECONDS

    def save(self, state: PyTree, metadata: Mapping[str, object]) -> None:
        """Replace the file atomically. Only the primary process writes.

        Raises:
            InputError: If the network or the optimizer state is not finite. The file is unchanged.
        """
        if self._path and is_primary_process():
            _check_finite_parameters(state, f"training diverged, so {self._path} was not updated")
            self._path.parent.mkdir(exist_ok=True)
            save_tree(self._path, state, metadata={"version": FORMAT_VERSION, **metadata})
        self._last_save_time = time.perf_counter()

    def restore[State](
        self,
        initial_state: State,
        initial_metadata: Mapping[str, object],
        *,
        optional_keys: Collection[str] = (),
    ) -> tuple[State, dict[str, Any]]:
        """Read the saved state and metadata.

        Args:
            initial_state: Gives the structure, shapes and dtypes of the saved state.
            initial_metadata: Gives the keys that the saved metadata must have.
            optional_keys: The stored keys that keep their initial values if the file lacks them.

        Returns:
            The saved state and metadata, or the initial ones if there is no file.

        Raises:
            InputError: If the file is corrupt, or does not match the arguments.
        """
        if not (self._path and self._path.exists()):
            return initial_state, dict(initial_metadata)
        file = read_versioned_tensors(self._path, newest_version=FORMAT_VERSION)
        metadata = {key: value for key, value in file.metadata.items() if key != "version"}
        with error_context(self._path):
            if missing_keys := initial_metadata.keys() - metadata.keys():
                raise InputError(f"the metadata has no {min(missing_keys)!r}")
            initial_leaves = flatten_by_stored_key(initial_state)
            default_keys = initial_leaves.keys() & optional_keys
            state = restore_tree(
                initial_state,
                {key: np.asarray(initial_leaves[key]) for key in default_keys} | file.tensors,
                mismatch_message="its tensor shapes do not match the run's settings",
            )
        _check_finite_parameters(state, str(self._path))
        return state, metadata


def _check_finite_parameters(state: PyTree, source: str) -> None:
    leaves = flatten_by_stored_key(state)
    parameters = {key: leaf for key, leaf in leaves.items() if key.startswith(_FINITE_KEY_PREFIXES)}
    check_finite(parameters, source)
