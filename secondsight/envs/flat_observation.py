"""Observations as one `float32` vector, in the layout of `gymnasium.spaces.flatten`.

Gymnasium's function takes one observation, runs only in NumPy, and gives `float64` for our spaces.
"""

import math
from collections.abc import Mapping

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.utils import RecordConstructorArgs
from jaxtyping import Float32, PyTree

from secondsight.core.backend import AnyArray, get_namespace
from secondsight.core.errors import InputError
from secondsight.envs.sensor import Observation
from secondsight.envs.task import Task


class FlatObservation(gymnasium.ObservationWrapper, RecordConstructorArgs):
    """Gives one environment the observations of `flat_observation=True` in the other adapters."""

    def __init__(self, env: gymnasium.Env) -> None:
        RecordConstructorArgs.__init__(self)
        gymnasium.ObservationWrapper.__init__(self, env)
        self._dict_space = _require_dict_space(env.observation_space)
        self.observation_space = build_flat_space(self._dict_space)

    def observation(self, observation: Mapping[str, AnyArray]) -> Float32[np.ndarray, "features"]:
        return flatten_observation(self._dict_space, observation)


def build_flat_space(space: spaces.Dict) -> spaces.Box:
    """Build the space of one result of `flatten_observation`."""
    flat_space = spaces.flatten_space(space)
    assert isinstance(flat_space, spaces.Box)
    return spaces.Box(flat_space.low.astype(np.float32), flat_space.high.astype(np.float32))


def flatten_observation(
    space: spaces.Space, observation: Mapping[str, AnyArray]
) -> Float32[AnyArray, "*batch features"]:
    """Concatenate an observation's entries in the order of `space`, with classes one-hot.

    Args:
        space: The `Dict` space of one observation.
        observation: NumPy or JAX arrays, which may be traced, with any common leading axes.

    Returns:
        An array of the library of `observation`.

    Raises:
        InputError: If `space` is not a `Dict`, or an entry is missing or has another shape.
    """
    entry_spaces = _require_dict_space(space).spaces
    if not isinstance(observation, Mapping) or not entry_spaces.keys() <= observation.keys():
        raise InputError(
            f"observation must have the keys {', '.join(entry_spaces)}, got {observation!r:.80}"
        )
    xp = get_namespace(*observation.values())
    batch_shape = None
    blocks = []
    for key, entry_space in entry_spaces.items():
        values = xp.asarray(observation[key])
        entry_shape = entry_space.shape or ()
        if batch_shape is None:
            batch_shape = values.shape[: max(values.ndim - len(entry_shape), 0)]
        if values.shape != batch_shape + entry_shape:
            raise InputError(
                f"observation[{key!r}] must have shape {batch_shape + entry_shape}, "
                f"got {values.shape}"
            )
        blocks.append(_encode_entry(entry_space, values.reshape(-1, math.prod(entry_shape))))
    features = xp.concatenate(blocks, axis=1, dtype=np.float32)
    return features.reshape(*batch_shape or (), features.shape[1])


def format_observation(task: Task, observation: Observation, *, is_flat: bool) -> PyTree:
    """Return an observation of `task`, flattened if `is_flat`."""
    if not is_flat:
        return observation
    return flatten_observation(task.build_observation_space(), observation)


def _encode_entry(space: spaces.Space, values: AnyArray) -> AnyArray:
    """Convert `values` of shape [rows, elements] to [rows, features]."""
    if isinstance(space, spaces.Discrete):
        return values == np.arange(space.start, space.start + space.n, dtype=np.int32)[None]
    if not isinstance(space, spaces.MultiDiscrete):
        return values
    class_counts = space.nvec.reshape(-1, 1)
    class_offsets = np.arange(class_counts.max())
    classes = (space.start.reshape(-1, 1) + class_offsets).astype(np.int32)
    one_hot = (values[:, :, None] == classes[None]).reshape(len(values), classes.size)
    is_class = class_offsets < class_counts
    return one_hot if is_class.all() else one_hot[:, np.flatnonzero(is_class)]


def _require_dict_space(space: spaces.Space) -> spaces.Dict:
    if not isinstance(space, spaces.Dict):
        raise InputError(f"the observation space must be a Dict, got {space!r:.80}")
    return space
