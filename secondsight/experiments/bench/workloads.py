"""The secondsight side of each throughput benchmark, and the loops that references share with it.

A `build_*_iterations` function returns alternative configurations of one workload, such as batch
sizes. The fastest one is reported. Environment workloads run Search with its default options, and
include resets and scene changes.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium.vector.utils import batch_space
from jaxtyping import Array, Int, PRNGKeyArray, PyTree

from secondsight.core.constants import DEFAULT_HORIZON
from secondsight.core.devices import uses_accelerator
from secondsight.core.pytrees import count_rows
from secondsight.envs import registry
from secondsight.envs.gymnax_spaces import convert_space
from secondsight.envs.task import Task
from secondsight.experiments.rl_settings import build_rl_settings
from secondsight.experiments.rl_training import iterate_ppo_updates
from secondsight.experiments.weight_records import fit_shared_initialization, generate_records
from secondsight.forward_models.siren import MlpFamily
from secondsight.measures.signal_detection import meta_d

SEARCH_ENV_ID = "secondsight/Search-v0"
# An episode and its reset, which is the same length in Search and in the references' Empty-8x8.
EPISODE_STEP_COUNT = DEFAULT_HORIZON + 1
EPISODES_PER_SINGLE_ENV_ITERATION = 8
VECTOR_ENV_COUNT = 1024
CPU_BATCH_SIZES = (1024, 4096, 8192)
ACCELERATOR_BATCH_SIZES = (65_536, 262_144, 1_048_576)
UNREACHABLE_STEP_COUNT = 10**12  # so that PPO's training outlasts the benchmark

SUBJECT_COUNT = 1000
TRIALS_PER_STIMULUS = 100
# For the first stimulus: the probability of each of two responses at each of four ratings.
RESPONSE_PROBABILITIES = np.array([52, 32, 35, 37, 26, 12, 4, 2]) / 200

META_LEARNING_ROUND_COUNT = 256
RECORDS_PER_ITERATION = 512
FITS_PER_RECORD = 2  # before and after the edit

type BenchmarkIteration = Callable[[], int]
"""Runs one unit of a workload to completion, and returns its number of steps or fits."""


def build_functional_iterations(
    env_id: str = SEARCH_ENV_ID, batch_sizes: Sequence[int] = ()
) -> list[BenchmarkIteration]:
    """Step the task's pure functions under `jit`, `vmap` and `scan`."""

    def step_env(task: Task, state: PyTree, action: Array) -> tuple[PyTree, PyTree]:
        state, timestep = task.step(state, action)
        return state, (timestep.observation, timestep.reward)

    task = registry.task(env_id)
    return build_scan_iterations(
        task,
        reset_env=reset_task,
        step_env=step_env,
        sample_actions=partial(sample_task_actions, task),
        batch_sizes=batch_sizes,
    )


def build_single_env_iterations(env_id: str = SEARCH_ENV_ID) -> list[BenchmarkIteration]:
    """Step one environment, with the wrappers that `gymnasium.make` adds."""
    return [build_step_loop(gymnasium.make(env_id))]


def build_vector_env_iterations(
    env_id: str = SEARCH_ENV_ID, env_count: int = VECTOR_ENV_COUNT, **options: Any
) -> list[BenchmarkIteration]:
    """Step the native vector environment, with NumPy arrays as inputs and outputs."""
    envs = gymnasium.make_vec(env_id, env_count, **options)
    envs.reset(seed=0)
    return [build_batch_loop(envs.step, envs.single_action_space, env_count)]


def build_ppo_iterations() -> list[BenchmarkIteration]:
    """Run PPO updates with the default settings of `secondsight rl`."""
    settings = build_rl_settings({"ppo": {"steps": UNREACHABLE_STEP_COUNT}})
    updates = iterate_ppo_updates(registry.task(SEARCH_ENV_ID), settings, seed=0)
    next(updates)  # the initial state

    def run_update() -> int:
        next(updates)
        return settings.ppo.env_count * settings.ppo.rollout_length

    return [run_update]


def build_meta_d_iterations() -> list[BenchmarkIteration]:
    """Fit meta-d' for all subjects in one call. Each subject counts as one fit."""
    first_stimulus_counts, second_stimulus_counts = sample_response_counts().swapaxes(0, 1)

    def fit_subjects() -> int:
        return len(meta_d(first_stimulus_counts, second_stimulus_counts).meta_d)

    return [fit_subjects]


def build_mlp_iterations() -> list[BenchmarkIteration]:
    """Fit sine MLPs as `secondsight dataset` does, which includes sampling scenes and fixations."""
    family = fit_benchmark_family()

    def fit_records() -> int:
        records = generate_records(family, "train", RECORDS_PER_ITERATION)
        return FITS_PER_RECORD * count_rows(records)

    return [fit_records]


def sample_response_counts() -> Int[np.ndarray, "subjects stimuli responses"]:
    """Return the input of the meta-d' benchmark, from a fixed seed."""
    probabilities = [RESPONSE_PROBABILITIES, RESPONSE_PROBABILITIES[::-1]]
    rng = np.random.default_rng(0)
    return rng.multinomial(TRIALS_PER_STIMULUS, probabilities, (SUBJECT_COUNT, len(probabilities)))


@cache
def fit_benchmark_family() -> MlpFamily:
    """Return the family of the MLP benchmark, whose initialization is meta-learned once."""
    return fit_shared_initialization(MlpFamily(), META_LEARNING_ROUND_COUNT)


def build_step_loop(env: gymnasium.Env) -> BenchmarkIteration:
    """Step any Gymnasium environment with random actions, which are sampled before timing."""
    env.reset(seed=0)
    step_count = EPISODES_PER_SINGLE_ENV_ITERATION * EPISODE_STEP_COUNT
    actions = [env.action_space.sample() for _ in range(step_count)]

    def run_episodes() -> int:
        for action in actions:
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()
        return step_count

    return run_episodes


def build_batch_loop(
    step_batch: Callable[..., object], action_space: gymnasium.Space, env_count: int
) -> BenchmarkIteration:
    """Step any vector environment with random actions, which are sampled before timing."""
    batched_space = batch_space(action_space, env_count)
    batched_space.seed(0)
    action_batches = [batched_space.sample() for _ in range(EPISODE_STEP_COUNT)]

    def run_episodes() -> int:
        for actions in action_batches:
            step_batch(actions)
        return EPISODE_STEP_COUNT * env_count

    return run_episodes


def reset_task(task: Task, key: PRNGKeyArray) -> PyTree:
    """Return the initial state of `task`, without its timestep."""
    state, _ = task.reset(key)
    return state


def sample_task_actions(task: Task, key: PRNGKeyArray, shape: tuple[int, int]) -> Array:
    """Sample uniform actions of `task`, with the leading axes `shape`."""
    space = convert_space(task.build_action_space())
    step_count, batch_size = shape

    def sample_batch(step_key: PRNGKeyArray) -> Array:
        return jax.vmap(space.sample)(jax.random.split(step_key, batch_size))

    return jax.lax.map(sample_batch, jax.random.split(key, step_count))


def build_scan_iterations(
    env_params: PyTree,
    *,
    reset_env: Callable[[PyTree, PRNGKeyArray], PyTree],
    step_env: Callable[[PyTree, PyTree, Array], tuple[PyTree, PyTree]],
    sample_actions: Callable[[PRNGKeyArray, tuple[int, int]], Array],
    batch_sizes: Sequence[int] = (),
) -> list[BenchmarkIteration]:
    """Step any pure environment with random actions, under `jit`, `vmap` and `scan`.

    Args:
        env_params: The environment's parameters. They are an argument of the compiled function,
            so that XLA cannot fold them as constants.
        reset_env: Maps `(env_params, key)` to one environment's initial state.
        step_env: Maps `(env_params, state, action)` to the next state and a pytree of the outputs
            that must be computed: the observation and the reward.
        sample_actions: Maps `(key, (steps, batch_size))` to actions with those leading axes.
        batch_sizes: The numbers of environments. If empty, those that suit the default device.

    Returns:
        One iteration for each batch size.
    """

    @jax.jit
    def run_rollout(env_params: PyTree, states: PyTree, actions: Array) -> tuple[PyTree, PyTree]:
        def step_batch(states: PyTree, action_batch: Array) -> tuple[PyTree, PyTree]:
            states, outputs = jax.vmap(step_env, (None, 0, 0))(env_params, states, action_batch)
            # XLA would eliminate the computation of an output that nothing uses.
            return states, sum(leaf.sum() for leaf in jax.tree.leaves(outputs))

        return jax.lax.scan(step_batch, states, actions)

    def build_iteration(batch_size: int) -> BenchmarkIteration:
        reset_keys = jax.random.split(jax.random.key(0), batch_size)
        states = jax.jit(jax.vmap(reset_env, (None, 0)))(env_params, reset_keys)
        actions = sample_actions(jax.random.key(1), (EPISODE_STEP_COUNT, batch_size))

        def run_episodes() -> int:
            nonlocal states
            states, _ = jax.block_until_ready(run_rollout(env_params, states, actions))
            return EPISODE_STEP_COUNT * batch_size

        return run_episodes

    default_sizes = ACCELERATOR_BATCH_SIZES if uses_accelerator() else CPU_BATCH_SIZES
    return [build_iteration(batch_size) for batch_size in batch_sizes or default_sizes]
