"""Argument checks that the adapters share."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode

from secondsight.core.errors import InputError
from secondsight.core.validation import validate_integer

RENDER_METADATA: dict[str, Any] = {"render_modes": ["rgb_array"], "render_fps": 10}
MAX_ENV_SEED = 2**64 - 1  # the state of a `CounterRng`
# Minari's DataCollector applies this option itself, and then forwards it to the environment.
_WRAPPER_RESET_OPTIONS = ("minari_autoseed",)


def validate_render_mode(render_mode: object) -> str | None:
    """Return `render_mode`, which must be "rgb_array" or None."""
    if render_mode is None:
        return None
    if render_mode not in RENDER_METADATA["render_modes"]:
        raise InputError(f"render_mode must be 'rgb_array' or None, got {render_mode!r}")
    return str(render_mode)


def validate_autoreset_mode(autoreset_mode: object) -> AutoresetMode:
    """Return `autoreset_mode`, which must be an `AutoresetMode` or its value."""
    try:
        return AutoresetMode(autoreset_mode)
    except ValueError:
        values = ", ".join(repr(mode.value) for mode in AutoresetMode)
        raise InputError(
            f"autoreset_mode must be an AutoresetMode or one of {values}, "
            f"got {autoreset_mode!r:.80}"
        ) from None


def validate_flag(value: object, name: str) -> bool:
    """Return `value`, which must be a boolean."""
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} must be True or False, got {value!r:.80}")
    return bool(value)


def validate_seed(seed: object) -> int | None:
    """Return `seed`, which must be None or an integer from 0 to `MAX_ENV_SEED`."""
    return None if seed is None else validate_integer(seed, "seed", maximum=MAX_ENV_SEED)


def validate_reset_options(
    options: object, *, supported_names: tuple[str, ...] = ()
) -> Mapping[str, object]:
    """Return the `options` of a `reset` call as a mapping, which is empty for None.

    Raises:
        InputError: If `options` is not a mapping, or has a key outside `supported_names`.
    """
    if options is None:
        return {}
    if not isinstance(options, Mapping):
        raise InputError(f"reset options must be a dictionary or None, got {options!r:.80}")
    for name in options:
        if name not in (*supported_names, *_WRAPPER_RESET_OPTIONS):
            raise InputError(
                f"unknown reset option {name!r:.80}: reset takes "
                f"{', '.join(supported_names) or 'none'}; pass task options to gymnasium.make or "
                "gymnasium.make_vec"
            )
    return options


def require_state[State](state: State | None) -> State:
    """Return an environment's `state`, or raise `ResetNeeded` if it has none yet."""
    if state is None:
        raise ResetNeeded("call reset() first")
    return state


def validate_actions(
    value: object, space: spaces.Space, *, batch_shape: tuple[int, ...] = ()
) -> np.ndarray:
    """Convert one action, or a batch of them, to an array.

    Args:
        value: The actions. Values outside a `Box` are accepted, because the rules clip them.
        space: The space of one action.
        batch_shape: The required leading axes.

    Returns:
        An `int32` array for a `Discrete` space, and otherwise a `float32` array.

    Raises:
        InputError: If `value` has another shape, contains NaN, or is outside a `Discrete` space.
    """
    try:
        actions = np.asarray(value, np.float32)
    except TypeError, ValueError:
        raise InputError(f"action must be numeric, got {value!r:.80}") from None
    expected_shape = batch_shape + (space.shape or ())
    if actions.shape != expected_shape:
        raise InputError(f"action must have shape {expected_shape}, got {actions.shape}")
    if np.count_nonzero(actions != actions):  # faster than `np.isnan(actions).any()`
        raise InputError("action must not be NaN")
    if type(space) is not spaces.Discrete:
        return actions
    is_valid = (actions[..., None] == np.arange(space.n)).any(axis=-1)
    if not is_valid.all():
        raise InputError(
            f"action must be an integer from 0 to {space.n - 1}, got {actions[~is_valid][0]:g}"
        )
    return actions.astype(np.int32)
