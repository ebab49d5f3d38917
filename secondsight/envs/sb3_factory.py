"""Creates the Stable-Baselines3 adapter. This module imports without Stable-Baselines3."""

from typing import Any

import gymnasium
from gymnasium.vector import AutoresetMode

from secondsight.core.constants import resolve_task_name
from secondsight.core.errors import InputError, import_optional
from secondsight.core.validation import validate_integer
from secondsight.envs.adapter_checks import validate_seed
from secondsight.envs.vector import MAX_ENV_COUNT, TaskVectorEnv

# Arguments of `gymnasium.make_vec` and of the native environment that the adapter determines.
_RESERVED_OPTIONS = (
    "num_envs",
    "vectorization_mode",
    "vector_kwargs",
    "wrappers",
    "autoreset_mode",
)


def make_sb3_vec_env(
    name: str,
    /,
    n_envs: object = 1,
    seed: object = None,
    *,
    flat_observation: object = True,
    **options: Any,
) -> Any:
    """Create a Stable-Baselines3 `VecEnv` whose environments step in one compiled call.

    `n_envs` and `seed` are named as in SB3's `make_vec_env`.

    Args:
        name: A task name, such as "Search-v0".
        n_envs: The number of environments.
        seed: The first `reset` uses `seed, seed + 1, ...`. An SB3 algorithm's `seed` replaces it.
        flat_observation: Whether an observation is one vector, for "MlpPolicy". Otherwise it is a
            dictionary, for "MultiInputPolicy".
        options: The options of `gymnasium.make`.

    Raises:
        InputError: If Stable-Baselines3 is not installed, or an argument is invalid.
    """
    import_optional("stable_baselines3", extra="sb3")
    from secondsight.envs.sb3_env import TaskVecEnv

    if reserved_names := options.keys() & _RESERVED_OPTIONS:
        option = min(reserved_names)
        raise InputError(f"make_sb3_vec_env does not take {option}, got {options[option]!r:.80}")
    vector_env = gymnasium.make_vec(
        f"secondsight/{resolve_task_name(name)}",
        validate_integer(n_envs, "n_envs", minimum=1, maximum=MAX_ENV_COUNT),
        autoreset_mode=AutoresetMode.SAME_STEP,
        flat_observation=flat_observation,
        **options,
    )
    assert isinstance(vector_env, TaskVectorEnv)
    vec_env = TaskVecEnv(vector_env)
    vec_env.seed(validate_seed(seed))
    return vec_env
