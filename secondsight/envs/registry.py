"""Creates a task from its name and a user's options."""

from dataclasses import replace
from numbers import Real
from pkgutil import resolve_name

from secondsight.core.constants import (
    DEFAULT_HORIZON,
    DEFAULT_TIERS,
    SPLITS,
    TASK_ENTRY_POINTS,
    resolve_task_name,
)
from secondsight.core.errors import InputError, error_context
from secondsight.core.validation import MAX_INT32, validate_integer
from secondsight.envs.task import Task
from secondsight.envs.tiers import apply_tier

MAX_HORIZON = MAX_INT32
NO_TIME_LIMIT = -1


def task(
    name: str,
    /,
    max_episode_steps: object = DEFAULT_HORIZON,
    split: object = "train",
    **options: object,
) -> Task:
    """Create a task, whose `reset` and `step` are pure functions for `jit` and `vmap`.

    Args:
        name: A task name, such as "Search-v0" or "search".
        max_episode_steps: The length of an episode, or -1 for no limit.
        split: The stream of scenes: "train", "validation" or "test".
        options: The same options as `gymnasium.make` takes for this task.

    Raises:
        InputError: If the name or an option is invalid.
    """
    task_name = resolve_task_name(name)
    task_type: type[Task] = resolve_name(TASK_ENTRY_POINTS[task_name])
    with error_context(task_name):
        horizon = validate_horizon(max_episode_steps)
        if split not in SPLITS:
            raise InputError(f"split must be one of {', '.join(SPLITS)}, got {split!r}")
        options = apply_tier(
            options,
            default_tier=DEFAULT_TIERS.get(task_name),
            task_tier_options=task_type.TIER_OPTIONS,
            split=split,
        )
        checked_options = task_type.OPTIONS_TYPE.from_stored(options)
    new_task = task_type.from_options(checked_options)
    sensor = new_task.sensor
    if checked_options.fully_observable:
        config = replace(sensor.config, scene_shape=new_task.dynamics.scene_shape)
        sensor = replace(sensor, config=config)
    return replace(new_task, sensor=sensor, horizon=horizon, split_index=SPLITS.index(split))


def validate_horizon(max_episode_steps: object) -> int:
    """Convert `max_episode_steps` to a horizon: None is the default, and -1 is no limit."""
    if max_episode_steps is None:
        return DEFAULT_HORIZON
    if isinstance(max_episode_steps, bool):
        raise InputError(f"max_episode_steps must be an integer, got {max_episode_steps}")
    if isinstance(max_episode_steps, Real) and max_episode_steps == NO_TIME_LIMIT:
        return MAX_HORIZON
    return validate_integer(max_episode_steps, "max_episode_steps", minimum=1, maximum=MAX_HORIZON)
