"""The reference library's side of each throughput benchmark.

The libraries are optional, so each function imports its own.
"""

from functools import partial
from itertools import cycle

import gymnasium
import jax
from jaxtyping import Array, PRNGKeyArray, PyTree

from secondsight.experiments.bench.workloads import (
    BenchmarkIteration,
    build_scan_iterations,
    build_step_loop,
    fit_benchmark_family,
    sample_response_counts,
)
from secondsight.experiments.weight_records import sample_meta_learning_fixations
from secondsight.forward_models.network import BATCH_SIZE

TORCH_THREAD_COUNTS = (1, 2)


def build_minigrid_iterations() -> list[BenchmarkIteration]:
    """Step one Minigrid environment, with the wrappers that `gymnasium.make` adds."""
    return [build_step_loop(gymnasium.make("minigrid:MiniGrid-Empty-8x8-v0"))]


def build_xland_iterations() -> list[BenchmarkIteration]:
    """Step XLand-MiniGrid under `jit`, `vmap` and `scan`, with its own auto-reset wrapper."""
    import xminigrid
    from xminigrid.wrappers import GymAutoResetWrapper

    unwrapped_env, env_params = xminigrid.make("MiniGrid-Empty-8x8")
    env = GymAutoResetWrapper(unwrapped_env)

    def step_env(env_params: PyTree, timestep: PyTree, action: Array) -> tuple[PyTree, PyTree]:
        # Its timestep is also its state.
        timestep = env.step(env_params, timestep, action)
        return timestep, (timestep.observation, timestep.reward)

    def sample_actions(key: PRNGKeyArray, shape: tuple[int, int]) -> Array:
        return jax.random.randint(key, shape, 0, env.num_actions(env_params))

    return build_scan_iterations(
        env_params, reset_env=env.reset, step_env=step_env, sample_actions=sample_actions
    )


def build_recurrent_ppo_iterations() -> list[BenchmarkIteration]:
    """Run updates of sb3-contrib's RecurrentPPO, with the network and settings of our PPO."""
    from secondsight.experiments.bench.sb3 import build_matched_ppo

    model = build_matched_ppo()

    def run_update() -> int:
        previous_step_count = model.num_timesteps
        model.learn(1, reset_num_timesteps=False)  # rounded up to one whole rollout
        return model.num_timesteps - previous_step_count

    return [run_update]


def build_metadpy_iterations() -> list[BenchmarkIteration]:
    """Fit meta-d' with metadpy, which takes one subject per call."""
    from metadpy.mle import metad

    subjects = cycle(sample_response_counts())

    def fit_next_subject() -> int:
        first_stimulus_counts, second_stimulus_counts = next(subjects)
        rows = metad(
            nR_S1=first_stimulus_counts, nR_S2=second_stimulus_counts, nRatings=4, padding=True
        )
        return len(rows)

    return [fit_next_subject]


def build_torch_mlp_iterations() -> list[BenchmarkIteration]:
    """Fit sine MLPs in PyTorch, one per call, with the initialization and optimizer of ours.

    The fixations are sampled before timing. There is one iteration for each thread count.
    """
    import torch

    from secondsight.experiments.studies.torch_mlp import convert_to_torch, fit_mlp

    family = fit_benchmark_family()
    initial_layers = convert_to_torch(family.blank())
    fixations = convert_to_torch(sample_meta_learning_fixations(family.colors))
    scenes = cycle(zip(fixations.points, fixations.sensations.long(), strict=True))

    def fit_next_scene(thread_count: int) -> int:
        torch.set_num_threads(thread_count)
        points, sensations = next(scenes)
        fit_mlp(
            initial_layers,
            points,
            sensations,
            steps=family.steps,
            batch_size=BATCH_SIZE,
            learning_rate=family.rate,
        )
        return 1

    return [partial(fit_next_scene, thread_count) for thread_count in TORCH_THREAD_COUNTS]
