"""Any task with the calling convention of gymnax, which is not a dependency.

gymnax's base class computes a reset in every step and selects it afterwards. This adapter resets
only the truncated environments.
"""

import dataclasses
import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jaxtyping import Int, PyTree

from secondsight.core.backend import AnyArray
from secondsight.core.constants import resolve_task_name
from secondsight.core.errors import InputError
from secondsight.core.pytrees import pytree_dataclass
from secondsight.envs import registry
from secondsight.envs.adapter_checks import validate_flag
from secondsight.envs.autoreset import step_and_autoreset
from secondsight.envs.flat_observation import build_flat_space, format_observation
from secondsight.envs.gymnax_spaces import convert_space
from secondsight.envs.task import Task


class GymnaxState(NamedTuple):
    """The state of one environment. `task_state` is the ground truth, for scoring only."""

    task_state: Any

    @property
    def time(self) -> Int[AnyArray, "*batch"]:
        """The number of steps taken in the current episode."""
        return self.task_state.now.step


@pytree_dataclass
class GymnaxParams:
    """The parameters of a `GymnaxEnv`: a pytree that `jit` and `vmap` can trace."""

    task: Task

    @property
    def max_steps_in_episode(self) -> Int[AnyArray, "..."]:
        """The number of steps after which an episode is truncated."""
        return self.task.horizon

    def replace(self, **values: Any) -> "GymnaxParams":
        """Return a copy with another `max_steps_in_episode`, or other `task.traced_parameters`.

        Raises:
            InputError: If a name is neither, or `max_steps_in_episode` is an invalid number.
        """
        horizon = values.pop("max_steps_in_episode", self.task.horizon)
        if not isinstance(horizon, jax.Array) and np.ndim(horizon) == 0:
            horizon = registry.validate_horizon(horizon)
        return GymnaxParams(dataclasses.replace(self.task.replace(**values), horizon=horizon))


class GymnaxEnv:
    """The pure functions of one environment. Create it with `make_gymnax_env`.

    Attributes:
        name: The task's ID, such as "secondsight/Search-v0".
        default_params: The parameters of a call that passes None.
    """

    def __init__(
        self, name: str, default_params: GymnaxParams, *, flat_observation: bool, legacy_step: bool
    ) -> None:
        self.name = name
        self.default_params = default_params
        self._is_flat = flat_observation
        self._uses_legacy_step = legacy_step

    @property
    def num_actions(self) -> int:
        """The number of discrete actions, or the size of a continuous action."""
        space = self.default_params.task.build_action_space()
        return int(space.n) if isinstance(space, spaces.Discrete) else math.prod(space.shape or ())

    def reset(self, key: Any, params: object = None) -> tuple[PyTree, GymnaxState]:
        """Return the first observation and state. `jax.random.key(n)` is Gymnasium's seed `n`."""
        if not isinstance(key, jax.Array) and np.shape(key) != (2,):
            raise InputError(f"key must be a JAX key, got {key!r:.80}")
        return _reset_env(self._get_task(params), key, is_flat=self._is_flat)

    def step(self, key: object, state: object, action: object, params: object = None) -> tuple:
        """Take an action and, if it reaches the time limit, start the next episode.

        Args:
            key: Unused. The key of `reset` determines this episode and those that follow it.
            state: The state that `reset` or `step` returned.
            action: One action. Values outside a `Box` are clipped.
            params: The parameters, or None for `default_params`.

        Returns:
            `(observation, state, reward, terminated, truncated, info)`, or with `legacy_step`
            `(observation, state, reward, done, info)`. After a truncation, `observation` and
            `state` belong to the next episode. `info` always describes the step that was taken: it
            has the task's entries, `terminated`, `truncated` and `final_observation`.

        Raises:
            InputError: If `state` or `params` has another type, or `action` has another shape.
        """
        if not isinstance(state, GymnaxState):
            raise InputError(
                f"state must be the state from reset or step, got a {type(state).__name__}: "
                "the call is step(key, state, action, params)"
            )
        observation, next_state, reward, info = _step_env(
            self._get_task(params), state, action, is_flat=self._is_flat
        )
        if self._uses_legacy_step:
            return observation, next_state, reward, info["truncated"], info
        return observation, next_state, reward, info["terminated"], info["truncated"], info

    def observation_space(self, params: object = None) -> Any:
        """Return the space of one observation."""
        space = self._get_task(params).build_observation_space()
        return convert_space(build_flat_space(space) if self._is_flat else space)

    def action_space(self, params: object = None) -> Any:
        """Return the space of one action."""
        return convert_space(self._get_task(params).build_action_space())

    def _get_task(self, params: object) -> Task:
        if params is None:
            return self.default_params.task
        if not isinstance(params, GymnaxParams):
            raise InputError(
                "params must come from make_gymnax_env or params.replace, "
                f"got a {type(params).__name__}"
            )
        return params.task


def make_gymnax_env(
    name: str,
    /,
    *,
    flat_observation: object = True,
    legacy_step: object = False,
    **options: object,
) -> tuple[GymnaxEnv, GymnaxParams]:
    """Create an environment and its default parameters, as `gymnax.make` does.

    Args:
        name: A task name, such as "Search-v0".
        flat_observation: Whether an observation is one vector, instead of a dictionary.
        legacy_step: Whether `step` returns the five values of gymnax 0.0.9, instead of the six of
            gymnax 1.
        options: The options of `secondsight.task`.

    Raises:
        InputError: If the name or an option is invalid.
    """
    params = GymnaxParams(registry.task(name, **options))
    env = GymnaxEnv(
        f"secondsight/{resolve_task_name(name)}",
        params,
        flat_observation=validate_flag(flat_observation, "flat_observation"),
        legacy_step=validate_flag(legacy_step, "legacy_step"),
    )
    return env, params


@partial(jax.jit, static_argnames="is_flat")
def _reset_env(task: Task, key: AnyArray, *, is_flat: bool) -> tuple[PyTree, GymnaxState]:
    task_state, timestep = task.reset(key)
    observation = format_observation(task, timestep.observation, is_flat=is_flat)
    return observation, GymnaxState(task_state)


@partial(jax.jit, static_argnames="is_flat")
def _step_env(
    task: Task, state: GymnaxState, action: PyTree, *, is_flat: bool
) -> tuple[PyTree, GymnaxState, jax.Array, dict[str, PyTree]]:
    task_state, timestep = step_and_autoreset(task, state.task_state, action)
    info = timestep.final_info | {
        "terminated": jnp.zeros((), bool),
        "truncated": timestep.truncated,
        "final_observation": format_observation(task, timestep.final_observation, is_flat=is_flat),
    }
    observation = format_observation(task, timestep.observation, is_flat=is_flat)
    return observation, GymnaxState(task_state), timestep.reward, info
