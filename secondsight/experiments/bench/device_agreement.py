"""Compares results on JAX's default device with those of a CPU-only process."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from secondsight.api.mind import Mind
from secondsight.core.edits import Move
from secondsight.core.geometry import lattice
from secondsight.envs import registry
from secondsight.envs.scene import Scene
from secondsight.experiments.bench.latency_inputs import compute_front_center

SCENE_COUNT = 8
FIXATION_COUNT = 2048
SPARSE_FIXATION_COUNT = 64
COMPARISON_RESOLUTION = 32
MOVE_DISPLACEMENT = (0.3, -0.2)
EPISODE_COUNT = 64
STEP_COUNT = 256
TOLERANCE = 0.02
"""The absolute difference above which two probabilities, rewards or coordinates disagree."""
MAX_MISMATCH_FRACTION = 1e-3
"""Rounding can move a point across a polygon's edge, so exact agreement is not required."""


class Agreement(NamedTuple):
    """The difference between two devices' values for one output.

    Attributes:
        max_difference: The largest absolute difference of any element.
        mismatch_fraction: The fraction of elements that differ by more than `TOLERANCE`.
    """

    max_difference: float
    mismatch_fraction: float

    @property
    def is_acceptable(self) -> bool:
        """Whether at most `MAX_MISMATCH_FRACTION` of the elements disagree."""
        return self.mismatch_fraction <= MAX_MISMATCH_FRACTION

    def to_json(self) -> dict[str, float]:
        """Return the fields under their keys in `results.json`."""
        return {"max_difference": self.max_difference, "mismatch_fraction": self.mismatch_fraction}


def compare_with_cpu() -> dict[str, Agreement]:
    """Return the agreement of each output of `compute_outputs`, by name."""
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, mp_context=context, initializer=_select_cpu) as pool:
        cpu_job = pool.submit(compute_outputs)
        actual = compute_outputs()
        expected = cpu_job.result()
    return {name: compute_agreement(actual[name], expected[name]) for name in expected}


def compute_agreement(actual: np.ndarray, expected: np.ndarray) -> Agreement:
    """Compare two arrays of one shape. A NaN counts as the largest finite difference."""
    differences = np.abs(actual.astype(float) - expected.astype(float))
    differences = np.nan_to_num(differences, nan=np.finfo(float).max)
    return Agreement(
        max_difference=float(differences.max()),
        mismatch_fraction=float(np.mean(differences > TOLERANCE)),
    )


def compute_outputs() -> dict[str, np.ndarray]:
    """Run Search, and the shipped model's fit, editor and reviser, on fixed inputs."""
    mind = Mind.load()
    predictions = [_predict_scene(mind, Scene.random(seed)) for seed in range(SCENE_COUNT)]
    return _run_search_episodes() | {
        name: np.stack([prediction[name] for prediction in predictions]) for name in predictions[0]
    }


def _predict_scene(mind: Mind, scene: Scene) -> dict[str, np.ndarray]:
    """Return the color probabilities on a lattice, for each way of obtaining a belief."""
    points = np.random.default_rng(0).uniform(-1, 1, (FIXATION_COUNT, 2))
    sensations = scene.sense(points)
    belief = mind.learn(points, sensations)
    sparse_belief = mind.learn(points[:SPARSE_FIXATION_COUNT], sensations[:SPARSE_FIXATION_COUNT])
    object_center = compute_front_center(scene)
    agent = mind.agent(belief)
    agent.observe(object_center, "background")
    beliefs = {
        "learn": belief,
        f"learn from {SPARSE_FIXATION_COUNT} fixations": sparse_belief,
        "edit": mind.apply(belief, Move(object_center, MOVE_DISPLACEMENT)),
        "revise": agent.belief,
    }
    grid_points = lattice(COMPARISON_RESOLUTION, np)
    return {name: mind.expect(belief, grid_points) for name, belief in beliefs.items()}


def _run_search_episodes() -> dict[str, np.ndarray]:
    task = registry.task("Search-v0")

    def run_episode(key: PRNGKeyArray, actions: Float[Array, "steps 2"]) -> dict[str, Array]:
        initial_state, _ = task.reset(key)
        _, timesteps = jax.lax.scan(task.step, initial_state, actions)
        sensations = timesteps.observation["sensation"]
        return {"Search sensations": sensations, "Search rewards": timesteps.reward}

    keys = jax.random.split(jax.random.key(0), EPISODE_COUNT)
    actions = np.random.default_rng(0).uniform(-1, 1, (EPISODE_COUNT, STEP_COUNT, 2))
    return jax.device_get(jax.jit(jax.vmap(run_episode))(keys, actions.astype(np.float32)))


def _select_cpu() -> None:
    jax.config.update("jax_platforms", "cpu")
