"""The native vector environment as a Stable-Baselines3 `VecEnv`. This module imports SB3."""

import time
from itertools import repeat
from typing import Any

import numpy as np
from jaxtyping import Bool, Float32, PyTree
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnv

from secondsight.core.errors import InputError
from secondsight.envs.adapter_checks import validate_reset_options
from secondsight.envs.vector import TaskVectorEnv

_TRUNCATION_KEY = "TimeLimit.truncated"
_SINGLE_ENV_ATTRIBUTES = {
    "observation_space": "single_observation_space",
    "action_space": "single_action_space",
}


class TaskVecEnv(VecEnv):
    """Behaves like the result of SB3's `make_vec_env`: a `DummyVecEnv` of `Monitor` wrappers.

    Create it with `make_sb3_vec_env`.

    Attributes:
        vector_env: The native environment, in same-step autoreset mode.
    """

    def __init__(self, vector_env: TaskVectorEnv) -> None:
        self.vector_env = vector_env
        env_count = vector_env.num_envs
        super().__init__(
            env_count, vector_env.single_observation_space, vector_env.single_action_space
        )
        self.metadata = vector_env.metadata  # SB3's video recorder reads `render_fps`
        self.spec = vector_env.spec  # `VecMonitor` logs its ID
        self._actions: object = None
        self._episode_returns = np.zeros(env_count)
        self._episode_length = 0  # all environments reset together, and share a time limit
        self._start_time = time.time()

    def reset(self) -> PyTree:
        """Start new episodes, from the seeds of the last call of `seed` if they are unused."""
        for options in self._options:
            validate_reset_options(options)
        observations, info = self.vector_env.reset(seed=self._seeds)
        self._reset_seeds()
        self._reset_options()
        self._start_episodes(info)
        return observations

    def step_async(self, actions: object) -> None:
        """Store one action for each environment. `step_wait` validates them."""
        self._actions = actions

    def step_wait(
        self,
    ) -> tuple[PyTree, Float32[np.ndarray, "envs"], Bool[np.ndarray, "envs"], list]:
        """Take the stored actions.

        Returns:
            The observations, rewards, dones and infos. Where an episode ends, the observation is
            the next one's first, and the info has `terminal_observation` and `episode`.
        """
        observations, rewards, _, truncated, info = self.vector_env.step(self._actions)
        self._episode_returns += rewards
        self._episode_length += 1
        if truncated[0]:
            infos = self._build_final_infos(info)
            self._start_episodes(info)
        else:
            infos = self._split_info(info, {_TRUNCATION_KEY: False})
        return observations, rewards.astype(np.float32), truncated, infos

    def close(self) -> None:
        """Close the native environment."""
        self.vector_env.close()

    def get_images(self) -> list[np.ndarray | None]:
        """Return each environment's frame, which is None if there is no `render_mode`."""
        return list(self.vector_env.render() or repeat(None, self.num_envs))

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        """Return an attribute that the environments share, such as `task`, once for each index."""
        value = getattr(self.vector_env, _SINGLE_ENV_ATTRIBUTES.get(attr_name, attr_name))
        return [value for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: object, indices: Any = None) -> None:
        """Raise `InputError`, because the environments are rows of one compiled function."""
        raise InputError(
            f"set_attr cannot set {attr_name!r} to {value!r:.80}: pass options to make_sb3_vec_env"
        )

    def env_method(
        self, method_name: str, *method_args: object, indices: Any = None, **method_kwargs: object
    ) -> list[Any]:
        """Call `render`, which is the only method that applies to one environment of the batch."""
        if method_name != "render":
            raise InputError(f"method_name must be 'render', got {method_name!r}")
        frames = self.get_images()
        return [frames[index] for index in self._get_indices(indices)]

    def env_is_wrapped(self, wrapper_class: type, indices: Any = None) -> list[bool]:
        """Report `Monitor`, so that `evaluate_policy` reads the unnormalized episode returns."""
        return [wrapper_class is Monitor for _ in self._get_indices(indices)]

    def _start_episodes(self, reset_info: dict[str, Any]) -> None:
        self.reset_infos = self._split_info(reset_info, {})
        self._episode_returns[:] = 0
        self._episode_length = 0

    def _build_final_infos(self, info: dict[str, Any]) -> list:
        """Return the infos of an episode's last step, with the entries of SB3's wrappers."""
        infos = self._split_info(info["final_info"], {_TRUNCATION_KEY: True})
        elapsed_seconds = round(time.time() - self._start_time, 6)
        returns = self._episode_returns.round(6).tolist()
        rows = zip(infos, info["final_obs"], returns, strict=True)
        for env_info, observation, episode_return in rows:
            env_info["terminal_observation"] = observation
            env_info["episode"] = {
                "r": episode_return,
                "l": self._episode_length,
                "t": elapsed_seconds,
            }
        return infos

    def _split_info(self, info: dict[str, Any], shared_entries: dict[str, Any]) -> list:
        """Convert the task's entries of a batched `info` to a new dictionary for each environment.

        In a large batch this costs about as much as the simulation. Copying a dictionary is the
        fastest way to create one, so a value is assigned only where it differs from the first row.
        """
        columns = {
            key: values
            for key, values in info.items()
            if f"_{key}" in info and key not in ("final_obs", "final_info")
        }
        first_row = {key: values[0].item() for key, values in columns.items()}
        infos = list(map(dict.copy, repeat(first_row | shared_entries, self.num_envs)))
        for key, values in columns.items():
            (indices,) = (values != values[0]).nonzero()
            for index, value in zip(indices.tolist(), values[indices].tolist(), strict=True):
                infos[index][key] = value
        return infos
