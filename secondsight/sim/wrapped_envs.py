"""Lets a policy act through a user's wrappers, while the task's own rewards are recorded."""

import warnings
from collections.abc import Callable, Iterable
from typing import Any

import gymnasium
import numpy as np

from secondsight.core.constants import SPLITS
from secondsight.core.errors import InputError
from secondsight.envs.adapter_checks import validate_actions
from secondsight.envs.registry import MAX_HORIZON
from secondsight.envs.single import TaskEnv
from secondsight.sim.episode_cache import EpisodeSummary
from secondsight.sim.rollouts import GymEnv, get_task_env, is_think_env


class StepRecorder(gymnasium.Wrapper):
    """Records the actions that a `TaskEnv` receives in an episode, and its rewards."""

    def __init__(self, env: TaskEnv) -> None:
        super().__init__(env)
        self._actions: list[np.ndarray] = []
        self._rewards: list[float] = []

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        """Discard the recorded steps, and reset the environment."""
        self._actions = []
        self._rewards = []
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        """Take a step and record it."""
        checked_action = validate_actions(action, self.action_space).copy()
        observation, reward, *outputs = self.env.step(checked_action)
        self._actions.append(checked_action)
        self._rewards.append(float(reward))
        return observation, reward, *outputs

    def summarize_episode(self) -> EpisodeSummary:
        """Summarize the recorded steps, or raise `InputError` if they are not a whole episode."""
        horizon = get_task_env(self).task.horizon
        if len(self._rewards) != horizon:
            raise InputError(
                f"a wrapper ended the episode after {len(self._rewards)} of its {horizon} steps, "
                "so the return is not comparable; set the length with max_episode_steps"
            )
        actions = np.array(self._actions)
        return EpisodeSummary.from_steps(actions, np.array(self._rewards), self.action_space)


def insert_recorder(env: GymEnv) -> StepRecorder:
    """Insert a `StepRecorder` below all the wrappers of `env`, which must have at least one."""
    task_env = get_task_env(env)
    assert isinstance(env, gymnasium.Wrapper)
    while isinstance(env.env, gymnasium.Wrapper):
        env = env.env
    env.env = recorder = StepRecorder(task_env)
    return recorder


def apply_wrappers(env: GymEnv, wrappers: object) -> GymEnv:
    """Wrap `env` in one function of an environment, or in an iterable of them, innermost first.

    Raises:
        InputError: If one is not callable, or does not return a wrapper of its argument.
    """
    for wrapper in wrappers if isinstance(wrappers, Iterable) else [wrappers]:
        wrapped_env = wrapper(env) if callable(wrapper) else None
        if not isinstance(wrapped_env, GymEnv) or wrapped_env.unwrapped is not env.unwrapped:
            raise InputError(
                f"wrappers must be functions that wrap an environment, got {wrapper!r:.80}"
            )
        env = wrapped_env
    return env


def call_env_factory(
    factory: Callable[[], object], *, run: object, split: object, **options: object
) -> tuple[GymEnv, dict[str, Any]]:
    """Build a user's environment.

    Args:
        factory: Returns the environment.
        run: The planners' model. Think's own is an option of the environment.
        split: If it is not None, the environment must have this split.
        options: Must be empty, since the factory sets them.

    Returns:
        The environment, and the arguments of `make_env_and_mind` that give its task.

    Raises:
        InputError: If the result is not one of our tasks from `gymnasium.make` with a time limit,
            or conflicts with another argument.
    """
    env = factory()
    task_env = env.unwrapped if isinstance(env, GymEnv) else None
    if not isinstance(env, GymEnv) or not isinstance(task_env, TaskEnv) or task_env.spec is None:
        raise InputError(
            "task must be a name, or a function that returns one secondsight environment from "
            f"gymnasium.make, but it returned {env!r:.80}"
        )
    if task_env.task.horizon == MAX_HORIZON or env is task_env:
        raise InputError("task returned an environment without a time limit: set max_episode_steps")
    if run is not None and is_think_env(env):
        options["run"] = run
    env_split = SPLITS[task_env.task.split_index]
    if split not in (None, env_split):
        options["split"] = split
    if options:
        name, value = next(iter(options.items()))
        raise InputError(
            f"task is a function, so pass {name}={value!r:.80} to gymnasium.make inside it"
        )
    if split is None and env_split == "train":
        warnings.warn(
            'task returned an environment with training scenes; pass split="test" to '
            'gymnasium.make, or split="train" to evaluate',
            stacklevel=3,
        )
    arguments = {"split": env_split, "max_episode_steps": task_env.task.horizon}
    return env, {"run": run} | task_env.spec.kwargs | arguments
