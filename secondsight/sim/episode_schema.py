"""The arrays of an episode file: their stored keys, dtypes, shapes and valid ranges.

The rest of the package uses the Python names, which are the keys of the tables here. The stored
keys are part of the file format (docs/files.md), so changing one requires a new `FORMAT_VERSION`.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from secondsight.core.errors import InputError
from secondsight.core.state_vector import STATE_VECTOR_PARTS
from secondsight.envs.rendering import MarkKind
from secondsight.sim.cases import SCORING_RESOLUTION

FORMAT_VERSION = 1
NO_INDEX = -1  # of a target or a predicted edit, at a step that has none

_MAX_MAGNITUDE = 1000
_MIN_VERTEX_COUNT = 3
# The two fields of a `BeliefImage`, stacked.
_IMAGE_AXES = (2, SCORING_RESOLUTION, SCORING_RESOLUTION)


class ArraySpec(NamedTuple):
    """The storage of one array.

    Attributes:
        stored_key: Its name in the archive.
        dtype: Its element type.
        axes: The size of each axis, or a name for a size that is the same throughout the file.
    """

    stored_key: str
    dtype: type
    axes: tuple[str | int, ...]


_REQUIRED_ARRAYS = {
    "scene_vertices": ArraySpec("vertices", np.float32, ("scenes", "slots", "vertices", 2)),
    "scene_colors": ArraySpec("colors", np.int32, ("scenes", "slots")),
    "scene_present": ArraySpec("present", bool, ("scenes", "slots")),
    "scene_indexes": ArraySpec("scenes", np.int32, ("steps",)),
    "points": ArraySpec("points", np.float32, ("steps", 2)),
    "sensations": ArraySpec("sensations", np.int32, ("steps",)),
    "targets": ArraySpec("targets", np.int32, ("steps",)),
    "rewards": ArraySpec("rewards", np.float64, ("steps",)),
}
_SNAPSHOT_ARRAYS = {
    "surprisals": ArraySpec("surprises", np.float64, ("steps",)),
    "error_rates": ArraySpec("wrong", np.float64, ("steps",)),
    "belief_images": ArraySpec("beliefs", np.uint8, ("steps", *_IMAGE_AXES)),
    "edit_indexes": ArraySpec("ideas", np.int32, ("steps",)),
    "edit_descriptions": ArraySpec("idea_words", np.str_, ("ideas",)),
    "edit_points": ArraySpec("idea_places", np.float32, ("ideas", 2)),
    "edit_belief_images": ArraySpec("idea_beliefs", np.uint8, ("ideas", *_IMAGE_AXES)),
}
_STATE_VECTOR_ARRAYS = {
    "state_vectors": ArraySpec("states", np.float16, ("steps", len(STATE_VECTOR_PARTS))),
    "is_revising": ArraySpec("thinking", bool, ("steps",)),
}
_SUMMARY_ARRAYS = {
    "summary_texts": ArraySpec("summaries", np.str_, ("steps",)),
    "mark_steps": ArraySpec("mark_steps", np.int32, ("marks",)),
    "mark_kinds": ArraySpec("mark_kinds", np.int32, ("marks",)),
    "mark_points": ArraySpec("mark_points", np.float32, ("marks", 2)),
    "mark_vectors": ArraySpec("mark_vectors", np.float32, ("marks", 2)),
}
_ALL_ARRAYS = _REQUIRED_ARRAYS | _SNAPSHOT_ARRAYS | _STATE_VECTOR_ARRAYS | _SUMMARY_ARRAYS


def encode_arrays(columns: Mapping[str, object]) -> dict[str, np.ndarray]:
    """Convert array-like values by Python name to arrays of the stored dtype by stored key."""
    return {
        spec.stored_key: np.array(columns[name], spec.dtype)
        for name, spec in _ALL_ARRAYS.items()
        if name in columns
    }


def decode_arrays(
    stored: Mapping[str, np.ndarray], *, color_count: int, max_step_count: int
) -> dict[str, np.ndarray]:
    """Validate the arrays of an archive, and return them by Python name.

    Args:
        stored: The arrays by stored key. The summaries and the snapshots are optional, and so are
            the state vectors, which need the snapshots. Each group is present if its first array
            is.
        color_count: The size of the episode's palette.
        max_step_count: The limit on the episode's length.

    Raises:
        InputError: If an array is missing, or has the wrong dtype, shape or values.
    """
    specs = dict(_REQUIRED_ARRAYS)
    if _SUMMARY_ARRAYS["summary_texts"].stored_key in stored:
        specs |= _SUMMARY_ARRAYS
    if _SNAPSHOT_ARRAYS["surprisals"].stored_key in stored:
        specs |= _SNAPSHOT_ARRAYS
        if _STATE_VECTOR_ARRAYS["state_vectors"].stored_key in stored:
            specs |= _STATE_VECTOR_ARRAYS

    arrays = {}
    axis_sizes: dict[str, int] = {}
    for name, spec in specs.items():
        array = _validate_array(stored.get(spec.stored_key), spec, axis_sizes)
        # Rewards are exempt, because a wrapper may have scaled them arbitrarily.
        is_bounded = array.dtype.kind == "f" and name != "rewards"
        if is_bounded and not (abs(array) < _MAX_MAGNITUDE).all():
            raise InputError(f"{spec.stored_key} must be finite, and under {_MAX_MAGNITUDE:,}")
        arrays[name] = array

    if axis_sizes["vertices"] < _MIN_VERTEX_COUNT:
        raise InputError(
            f"a polygon has at least {_MIN_VERTEX_COUNT} vertices, got {axis_sizes['vertices']}"
        )
    if not 0 < axis_sizes["steps"] <= max_step_count:
        raise InputError(
            f"an episode has 1 to {max_step_count:,} steps, got {axis_sizes['steps']:,}"
        )
    _check_indexes(arrays, axis_sizes, color_count)
    return arrays


def _validate_array(
    array: np.ndarray | None, spec: ArraySpec, axis_sizes: dict[str, int]
) -> np.ndarray:
    """Check `array` against `spec`. Each named axis's first size is added to `axis_sizes`."""
    requirement = f"{spec.stored_key} must be {np.dtype(spec.dtype).name} {list(spec.axes)}"
    if array is None:
        raise InputError(f"{requirement}, but is missing")
    expected_shape = tuple(
        axis if isinstance(axis, int) else axis_sizes.setdefault(axis, size)
        for axis, size in zip(spec.axes, array.shape, strict=False)
    )
    is_shape_valid = array.ndim == len(spec.axes) and array.shape == expected_shape
    if not is_shape_valid or not np.issubdtype(array.dtype, spec.dtype):
        raise InputError(f"{requirement}, got {array.dtype.name} {list(array.shape)}")
    return array


def _check_indexes(
    arrays: Mapping[str, np.ndarray], axis_sizes: Mapping[str, int], color_count: int
) -> None:
    """Raise `InputError` if a value that indexes another array or the palette is invalid."""
    valid_ranges = {
        "scene_indexes": range(axis_sizes["scenes"]),
        "edit_indexes": range(NO_INDEX, axis_sizes.get("ideas", 0)),
        "scene_colors": range(color_count),
        "sensations": range(color_count),
        "belief_images": range(color_count),
        "edit_belief_images": range(color_count),
        "targets": range(NO_INDEX, color_count),
        "mark_steps": range(axis_sizes["steps"]),
        "mark_kinds": range(len(MarkKind)),
    }
    for name, valid_range in valid_ranges.items():
        if name not in arrays or arrays[name].size == 0:
            continue
        spec = _ALL_ARRAYS[name]
        is_image = spec.axes[1:] == _IMAGE_AXES
        indexes = arrays[name][:, 0] if is_image else arrays[name]  # the plane of colors
        lowest = int(indexes.min())
        highest = int(indexes.max())
        if lowest not in valid_range or highest not in valid_range:
            raise InputError(
                f"{spec.stored_key} must be from {valid_range.start} to {valid_range.stop - 1}, "
                f"got {lowest} to {highest}"
            )
