"""Each adapter's throughput workload, paired with that of the native interface that it adapts.

Both sides run a task with its default options and random actions, resets included.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import gymnasium
import jax
from gymnasium.vector import AutoresetMode
from jaxtyping import Array, PRNGKeyArray, PyTree

from secondsight.envs import registry
from secondsight.envs.autoreset import step_and_autoreset
from secondsight.envs.flat_observation import FlatObservation
from secondsight.envs.gymnax_env import GymnaxParams, make_gymnax_env
from secondsight.envs.sb3_factory import make_sb3_vec_env
from secondsight.envs.task import Task
from secondsight.experiments.bench import workloads
from secondsight.experiments.bench.workloads import BenchmarkIteration

ENV_COUNTS = (16, workloads.VECTOR_ENV_COUNT)

type _IterationBuilder = Callable[[str, int], list[BenchmarkIteration]]


class AdapterWorkload(NamedTuple):
    """One adapter and its native interface. The builders take an environment ID and a batch size.

    Attributes:
        label: The adapter's name in the output.
        build_iterations: Sets up the adapter.
        native_label: The native interface's name in the output.
        build_native_iterations: Sets up the native interface.
        env_counts: The batch sizes to measure.
        package: The import name of the library that the adapter needs.
    """

    label: str
    build_iterations: _IterationBuilder
    native_label: str
    build_native_iterations: _IterationBuilder
    env_counts: tuple[int, ...] = ENV_COUNTS
    package: str = "secondsight"


def _build_single_iterations(env_id: str, env_count: int) -> list[BenchmarkIteration]:
    return workloads.build_single_env_iterations(env_id)


def _build_flat_single_iterations(env_id: str, env_count: int) -> list[BenchmarkIteration]:
    return [workloads.build_step_loop(FlatObservation(gymnasium.make(env_id)))]


def _build_sb3_iterations(env_id: str, env_count: int) -> list[BenchmarkIteration]:
    envs = make_sb3_vec_env(env_id, env_count, seed=0)
    envs.reset()
    return [workloads.build_batch_loop(envs.step, envs.action_space, env_count)]


@cache  # two adapters share this compilation
def _build_functional_iterations(env_id: str, env_count: int) -> list[BenchmarkIteration]:
    return workloads.build_functional_iterations(env_id, [env_count])


def _build_autoreset_iterations(env_id: str, env_count: int) -> list[BenchmarkIteration]:
    def step_env(task: Task, state: PyTree, action: Array) -> tuple[PyTree, PyTree]:
        state, timestep = step_and_autoreset(task, state, action)
        return state, (timestep.observation, timestep.reward, timestep.final_observation)

    task = registry.task(env_id)
    return workloads.build_scan_iterations(
        task,
        reset_env=workloads.reset_task,
        step_env=step_env,
        sample_actions=partial(workloads.sample_task_actions, task),
        batch_sizes=[env_count],
    )


def _build_gymnax_iterations(env_id: str, env_count: int) -> list[BenchmarkIteration]:
    env, default_params = make_gymnax_env(env_id)

    def reset_env(params: GymnaxParams, key: PRNGKeyArray) -> PyTree:
        _, state = env.reset(key, params)
        return state

    def step_env(params: GymnaxParams, state: PyTree, action: Array) -> tuple[PyTree, PyTree]:
        observation, state, reward, _, _, info = env.step(jax.random.key(0), state, action, params)
        return state, (observation, reward, info["final_observation"])

    return workloads.build_scan_iterations(
        default_params,
        reset_env=reset_env,
        step_env=step_env,
        sample_actions=partial(workloads.sample_task_actions, default_params.task),
        batch_sizes=[env_count],
    )


_build_vector_iterations = workloads.build_vector_env_iterations

ADAPTERS = (
    AdapterWorkload(
        label="FlatObservation",
        build_iterations=_build_flat_single_iterations,
        native_label="gymnasium.make",
        build_native_iterations=_build_single_iterations,
        env_counts=(1,),
    ),
    AdapterWorkload(
        label="flat_observation",
        build_iterations=partial(_build_vector_iterations, flat_observation=True),
        native_label="gymnasium.make_vec",
        build_native_iterations=_build_vector_iterations,
    ),
    AdapterWorkload(
        label="same-step autoreset",
        build_iterations=partial(_build_vector_iterations, autoreset_mode=AutoresetMode.SAME_STEP),
        native_label="gymnasium.make_vec",
        build_native_iterations=_build_vector_iterations,
    ),
    AdapterWorkload(
        label="Stable-Baselines3",
        build_iterations=_build_sb3_iterations,
        native_label="gymnasium.make_vec",
        build_native_iterations=_build_vector_iterations,
        package="stable_baselines3",
    ),
    AdapterWorkload(
        label="step_and_autoreset",
        build_iterations=_build_autoreset_iterations,
        native_label="task.step",
        build_native_iterations=_build_functional_iterations,
    ),
    AdapterWorkload(
        label="gymnax",
        build_iterations=_build_gymnax_iterations,
        native_label="task.step",
        build_native_iterations=_build_functional_iterations,
    ),
)
