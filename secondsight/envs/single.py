"""`TaskEnv`: any task as a Gymnasium environment. Minari data sets store this module's path."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import gymnasium
import jax
import numpy as np
from gymnasium import spaces
from jaxtyping import Float, UInt8

from secondsight.core.backend import AnyArray
from secondsight.core.constants import resolve_task_name
from secondsight.core.errors import InputError
from secondsight.core.pytrees import FlatTree
from secondsight.core.rng import CounterRng
from secondsight.envs import registry
from secondsight.envs.adapter_checks import (
    RENDER_METADATA,
    require_state,
    validate_actions,
    validate_render_mode,
    validate_reset_options,
    validate_seed,
)
from secondsight.envs.scene import Scene
from secondsight.envs.sensor import Observation
from secondsight.envs.step_summary import Transition, render_transition
from secondsight.envs.task import Task, TaskState


class StepResult(NamedTuple):
    """The outcome of a reset or a step, before its conversion to Gymnasium's types."""

    state: Any
    reward: Float[AnyArray, ""]
    observation: Observation
    info: dict[str, AnyArray]


class TaskEnv(gymnasium.Env):
    """One environment. All tasks but Think step in NumPy, so start no JAX backend and can fork.

    `gymnasium.make` applies the time limit, so `step` never reports truncation itself.

    Attributes:
        task_name: The task's name without its namespace, such as "Search-v0".
        task: The rules. `task.horizon` equals the time limit.
        palette: The colors of the task's scenes.
        state: The task's ground-truth state, for scoring only. It is None before `reset`.
    """

    metadata = RENDER_METADATA

    def __init__(self, task: str, render_mode: object = None, **options: object) -> None:
        self.render_mode = validate_render_mode(render_mode)
        if "max_episode_steps" in options:
            raise InputError("max_episode_steps must be passed to gymnasium.make, which applies it")
        self.task_name = resolve_task_name(task)
        self.task = registry.task(task, _find_time_limit(type(self)), **options)
        self.metadata = RENDER_METADATA | self.task.metadata
        self.palette = self.task.palette
        self.observation_space = observation_space = self.task.build_observation_space()
        self.action_space = self.task.build_action_space()
        self.state: Any = None
        self._transition: Transition | None = None  # kept only for `render`
        self._converters = {key: _get_converter(space) for key, space in observation_space.items()}
        self._flat_task: FlatTree[Task] | None = None  # set by `reset` if the task requires JAX

    @property
    def scene(self) -> Scene:
        """The current ground-truth scene."""
        return Scene.from_arrays(require_state(self.state).now.stage.scene, self.palette)

    def reset(
        self, *, seed: object = None, options: object = None
    ) -> tuple[Observation, dict[str, Any]]:
        """Start the episode of `seed` or, with None, the episode that follows the current one."""
        validate_reset_options(options)
        checked_seed = validate_seed(seed)
        super().reset(seed=checked_seed)
        if checked_seed is not None:
            rng = self.task.create_rng(checked_seed)
        elif self.state is not None:
            rng = self.state.now.rngs.next_episode
        else:
            rng = self.task.create_rng(int(self.np_random.integers(2**63)))

        if self.task.REQUIRES_JAX:
            self._flat_task = self._flat_task or FlatTree.from_tree(self.task)
            high, low = np.array(rng, np.uint32)
            result = _compiled_reset(self._flat_task, CounterRng(high, low))
        else:
            result = _reset_task(self.task, rng)
        self.state = result.state
        return self._convert_outputs(result)

    def step(self, action: object) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        """Take one action. An invalid one raises `InputError` and leaves the state unchanged."""
        result = self.simulate_step(action)
        if self.render_mode:
            action_copy = np.array(validate_actions(action, self.action_space))
            self._transition = Transition(self.state, action_copy, result.reward)
        self.state = result.state
        observation, info = self._convert_outputs(result)
        return observation, float(result.reward), False, False, info

    def simulate_step(self, action: object) -> StepResult:
        """Compute the result of `action` without changing `state`."""
        state = require_state(self.state)
        checked_action = validate_actions(action, self.action_space)
        if self._flat_task is None:
            return _step_task(self.task, state, checked_action)
        return _compiled_step(self._flat_task, state, checked_action)

    def render(self) -> UInt8[np.ndarray, "size size 3"] | None:
        """Draw the true scene, or return None if there is no `render_mode`."""
        if not self.render_mode:
            return None
        return render_transition(self.task, require_state(self.state), self._transition)

    def _convert_outputs(self, result: StepResult) -> tuple[Observation, dict[str, Any]]:
        """Return the observation in the dtypes of its space, and the info as Python scalars."""
        values = result.observation
        observation = {key: convert(values[key]) for key, convert in self._converters.items()}
        info = {
            key: value if type(value) is bool else np.asarray(value).item()
            for key, value in result.info.items()
        }
        return observation, info


def _find_time_limit(env_class: type) -> object:
    """Return the limit of the `gymnasium.make` call that is constructing `env_class`, or -1.

    `gymnasium.make` passes `max_episode_steps` only to its `TimeLimit` wrapper, so the value is
    read from its stack frame. A wrapper in the registered spec could forward it, but `make_vec`
    refuses the vector entry point of such a spec.
    """
    frame = inspect.currentframe()
    while frame and frame.f_code is not inspect.unwrap(gymnasium.make).__code__:
        frame = frame.f_back
    if frame is None or frame.f_locals.get("env_creator") is not env_class:
        return registry.NO_TIME_LIMIT
    limit = frame.f_locals["max_episode_steps"]
    if limit is None:
        limit = frame.f_locals["env_spec"].max_episode_steps
    # TimeLimit accepts any positive integer, such as sys.maxsize.
    is_unlimited = limit is None or (isinstance(limit, int) and limit > registry.MAX_HORIZON)
    return registry.NO_TIME_LIMIT if is_unlimited else limit


def _reset_task(task: Task, rng: CounterRng) -> StepResult:
    state = task.init_state(rng)
    return StepResult(state, 0.0, task.get_observation(state), task.get_info(state))


def _step_task(task: Task, state: TaskState, action: AnyArray) -> StepResult:
    next_state, reward = task.transition(state, action)
    observation = task.get_observation(next_state)
    return StepResult(next_state, reward, observation, task.get_info(next_state))


@jax.jit
def _compiled_reset(flat_task: FlatTree, rng: CounterRng) -> StepResult:
    return _reset_task(flat_task.unflatten(), rng)


@jax.jit
def _compiled_step(flat_task: FlatTree, state: TaskState, action: AnyArray) -> StepResult:
    return _step_task(flat_task.unflatten(), state, action)


def _get_converter(space: spaces.Space) -> Callable[..., AnyArray]:
    """Return a function that copies a value to the dtype of `space`, so an agent may modify it."""
    return np.int64 if isinstance(space, spaces.Discrete) else partial(np.array, dtype=space.dtype)
