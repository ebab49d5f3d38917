"""Runs whole episodes of a `JaxPolicy` in compiled batches, as `run_episode` does one at a time."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt32

from secondsight.agents.ppo.policy import PpoPolicy, init_memory, sample_action
from secondsight.api.jax_policy import JaxPolicy, PolicyState, PurePolicy
from secondsight.core.errors import InputError
from secondsight.core.parallel import iterate_batches
from secondsight.core.precision import use_32_bit
from secondsight.envs.adapter_checks import validate_actions
from secondsight.envs.task import Task, TaskState

MIN_PPO_BATCH_EPISODES = 50

type _Carry = tuple[TaskState, PolicyState, Array]


@jax.tree_util.register_static
@dataclass(frozen=True)
class _EpisodeLength:
    """A task's horizon as a static value, which `jax.lax.scan` requires."""

    step_count: int


def get_batchable_policy(policy: object, task: Task, episode_count: int) -> JaxPolicy | None:
    """Return `policy` as a `JaxPolicy`, or None if it should run in the Python loop.

    A `PpoPolicy` is converted only if its episodes take longer than compiling the task would.
    """
    if isinstance(policy, JaxPolicy):
        return policy
    if type(policy) is not PpoPolicy or task.REQUIRES_JAX or episode_count < MIN_PPO_BATCH_EPISODES:
        return None
    network = policy.network
    observation_spaces = task.build_observation_space().items()
    sizes = {key: math.prod(space.shape or ()) for key, space in observation_spaces}
    if sizes != {spec.key: spec.size for spec in network.codec.inputs}:
        return None  # the policy's own call reports the mismatch
    return JaxPolicy(sample_action, network, init_memory(network))


@use_32_bit
def iterate_batched_episodes(
    task: Task, policy: JaxPolicy, seeds: Sequence[int]
) -> Iterator[tuple[np.ndarray, Float[np.ndarray, " steps"]]]:
    """Run `policy` in the episode of each seed, with the keys that `policy.reseed` would give.

    Yields:
        The actions and the rewards of each episode, in the order of `seeds`.

    Raises:
        InputError: If the policy returns an invalid action.
    """
    seed_words = np.array([divmod(seed, 2**32) for seed in seeds], np.uint32)
    action_space = task.build_action_space()
    batches = iterate_batches(
        _run_episode,
        constants=(task, policy.pure_policy, _EpisodeLength(int(task.horizon))),
        batched=(seed_words,),
        sequential=task.REQUIRES_JAX,  # a vectorized agent would take every branch
    )
    for actions, rewards in batches:
        checked_actions = validate_actions(actions, action_space, batch_shape=rewards.shape)
        yield from zip(checked_actions, rewards.astype(np.float64), strict=True)


def _run_episode(
    task: Task, policy: PurePolicy, length: _EpisodeLength, seed_words: UInt32[Array, "2"]
) -> tuple[Array, Float[Array, " steps"]]:
    action_space = task.build_action_space()
    action_dtype = np.int32 if action_space.shape == () else np.float32

    def take_step(carry: _Carry, _: None) -> tuple[_Carry, tuple[Array, Array]]:
        state, policy_state, reward = carry
        observation = task.get_observation(state)
        policy_state, action = policy.select_action(policy_state, observation, reward)
        action = jnp.asarray(action)
        if action.shape != action_space.shape:
            raise InputError(f"action must have shape {action_space.shape}, got {action.shape}")
        state, reward = task.transition(state, action.astype(action_dtype))
        reward = jnp.asarray(reward, np.float32)
        return (state, policy_state, reward), (action, reward)

    _, low_word = seed_words
    initial_carry = (
        task.init_state(task.create_rng(seed_words)),
        PolicyState(jax.random.key(low_word), policy.initial_memory),
        jnp.zeros((), np.float32),
    )
    _, outputs = jax.lax.scan(take_step, initial_carry, length=length.step_count)
    return outputs
