"""Creates the Gymnasium environment of a task, and runs episodes of any policy in it."""

from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from itertools import islice
from os import PathLike
from typing import NamedTuple, Protocol, cast, runtime_checkable

import gymnasium
import numpy as np
from gymnasium import spaces
from jaxtyping import Float

from secondsight.agents.ppo.policy import PpoPolicy
from secondsight.api.agent import StatefulAgent
from secondsight.api.mind import Mind
from secondsight.api.policy import AgentPolicy, check_palette
from secondsight.core.constants import resolve_task_name
from secondsight.core.errors import InputError
from secondsight.core.palette import DEFAULT_PALETTE, Palette
from secondsight.core.validation import MAX_SEED, implements_protocol
from secondsight.envs.adapter_checks import validate_actions, validate_seed
from secondsight.envs.registry import validate_horizon
from secondsight.envs.single import TaskEnv
from secondsight.envs.task import Observation
from secondsight.metacog.families import DEFAULT_FAMILY, FAMILIES

MAX_SEED_COUNT = 1_000_000

GymEnv = gymnasium.Env
PolicyFunction = Callable[[Observation], object]
"""Maps an observation to an action. It may be `Seedable`, `Resettable` and `RewardAware`."""


@runtime_checkable
class Seedable(Protocol):
    """A policy with random choices."""

    def reseed(self, seed: int) -> None:
        """Make all later random choices depend only on `seed`."""


@runtime_checkable
class Resettable(Protocol):
    """A policy with memory."""

    def reset(self) -> None:
        """Prepare for a new episode."""


@runtime_checkable
class RewardAware(Protocol):
    """A policy that reads its rewards."""

    def record_reward(self, reward: float, /) -> None:
        """Receive the previous action's reward before each call: 0 at the start of an episode."""


class Rollout(NamedTuple):
    """One episode. `observations` and `infos` start with those of `reset`, so have one more row."""

    observations: list[Observation]
    infos: list[dict[str, object]]
    actions: np.ndarray
    rewards: Float[np.ndarray, " steps"]


def make_episodic_env(task: object, **options: object) -> GymEnv:
    """Call `gymnasium.make` for a task's full or short name, with a finite time limit.

    Raises:
        InputError: If the task or an option is invalid, or `max_episode_steps` is -1.
    """
    task_name = resolve_task_name(task)
    horizon = options.get("max_episode_steps")
    if horizon is not None:
        options["max_episode_steps"] = validate_horizon(horizon)
        if horizon == -1:
            raise InputError("max_episode_steps must be positive to play whole episodes, got -1")
    make_env: Callable[..., GymEnv] = gymnasium.make
    # Given an ID in place of its spec, Gymnasium warns about any but the newest version.
    return make_env(gymnasium.spec(f"secondsight/{task_name}"), **options)


def make_env_and_mind(
    task: object, *, run: object = None, **options: object
) -> tuple[GymEnv, Mind | None]:
    """Create a task's environment, and load the model of its planning baselines.

    Args:
        task: The task's full or short name.
        run: A run directory, or None for the shipped model.
        options: The task's options.

    Returns:
        The environment, and the result of `load_compatible_mind`. For Think, which contains its
        model and has no planning baselines, the latter is None.
    """
    env = make_episodic_env(task, **add_run_option(task, run, options))
    if is_think_env(env):
        return env, None
    return env, load_compatible_mind(get_task_env(env).palette, run)


def load_compatible_mind(palette: Palette, run: object) -> Mind | None:
    """Load the model of `run`. If that is None, load the shipped one if it fits `palette`."""
    fits_any_palette = FAMILIES[DEFAULT_FAMILY].supports_any_palette
    if run is None and not fits_any_palette and len(palette) != len(DEFAULT_PALETTE):
        return None
    return Mind.load(cast("str | PathLike[str] | None", run), palette)  # which validates `run`


def add_run_option(task: object, run: object, options: Mapping[str, object]) -> dict[str, object]:
    """Return a copy of `options`, which includes `run` if `task` contains a model."""
    return {**options, "run": run} if is_think_task(task) else {**options}


def is_think_task(task: object) -> bool:
    """Return whether the name `task` refers to a version of Think, which contains a model."""
    return resolve_task_name(task).startswith("Think-")


def get_task_env(env: GymEnv) -> TaskEnv:
    """Return the environment inside all wrappers, which holds the task and its state."""
    assert isinstance(env.unwrapped, TaskEnv)
    return env.unwrapped


def is_think_env(env: GymEnv) -> bool:
    """Return whether the actions of `env` are updates of a belief, and not fixations."""
    return isinstance(env.unwrapped.action_space, spaces.Discrete)


def validate_seeds(seeds: object) -> list[int]:
    """Convert an iterable of 1 to `MAX_SEED_COUNT` seeds to a list, or raise `InputError`."""
    if not isinstance(seeds, Iterable):
        raise InputError(f"seeds must be an iterable of seeds, such as range(20), got {seeds!r}")
    validated = []
    for seed in islice(seeds, MAX_SEED_COUNT + 1):
        validated_seed = validate_seed(seed)
        if validated_seed is None:
            raise InputError(f"seeds must be 1 to {MAX_SEED_COUNT:,} integers, but contains None")
        validated.append(validated_seed)
    if not 0 < len(validated) <= MAX_SEED_COUNT:
        received = "more" if validated else "none"
        raise InputError(f"seeds must be 1 to {MAX_SEED_COUNT:,} integers, got {received}")
    return validated


def run_episode(env: GymEnv, policy: object, seed: int) -> Rollout:
    """Run a policy until the time limit.

    Args:
        env: An environment from `make_episodic_env`, with any further wrappers.
        policy: A `PolicyFunction`. Its `reseed` and `reset` are called first, if it has them.
        seed: The seed of the episode and of the policy.

    Raises:
        InputError: If `policy` is not callable, was made for another sensor or palette, or returns
            an invalid action.
    """
    check_policy(policy, env)
    assert callable(policy)
    observation, info = env.reset(seed=seed)
    _start_policy(policy, seed)

    observations = [observation]
    infos = [info]
    actions = []
    rewards: list[float] = []
    record_reward = policy.record_reward if implements_protocol(policy, RewardAware) else None
    has_native_actions = env.action_space == env.unwrapped.action_space
    is_terminated = is_truncated = False
    while not (is_terminated or is_truncated):
        if record_reward:
            record_reward(rewards[-1] if rewards else 0.0)
        # Both are copied, because a policy may modify its input or reuse its output.
        action = policy(deepcopy(observation))
        if has_native_actions:
            action = validate_actions(action, env.action_space).copy()
        observation, reward, is_terminated, is_truncated, info = env.step(action)
        observations.append(observation)
        infos.append(info)
        actions.append(action)
        rewards.append(float(reward))
    # A wrapper's actions may be tuples of arrays with different shapes.
    action_array = np.array(actions) if has_native_actions else np.fromiter(actions, object)
    return Rollout(observations, infos, action_array, np.array(rewards))


def check_policy(policy: object, env: GymEnv) -> None:
    """Raise `InputError` if `policy` is not callable, or is ours and would misread `env`."""
    if not callable(policy):
        raise InputError(
            f"policy must be a function from observations to actions, got {policy!r:.80}"
        )
    if isinstance(policy, AgentPolicy | PpoPolicy):
        for name, env_value in get_task_env(env).task.sensor.interface.items():
            policy_value = policy.interface[name]
            if policy_value != env_value:
                raise InputError(
                    f"the policy was made for {name} {policy_value}, but the task has {env_value}"
                )
    if isinstance(policy, AgentPolicy) and isinstance(policy.robot, StatefulAgent):
        check_palette(env, policy.robot.palette)


def _start_policy(policy: object, seed: int) -> None:
    if implements_protocol(policy, Seedable):
        policy.reseed(seed % (MAX_SEED + 1))
    if implements_protocol(policy, Resettable):
        policy.reset()
