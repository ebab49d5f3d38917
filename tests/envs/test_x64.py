"""A seed gives the same results and dtypes in JAX's 64-bit mode."""

import gymnasium
import jax
import numpy as np
import pytest

import secondsight as ss
from secondsight.core.geometry import sample_uniform_points
from secondsight.envs.polygons import add_sensor_noise
from secondsight.envs.shapes import sample_concave_outlines, sample_held_out_scene
from secondsight.envs.worlds import World, sample_edit, sample_scene

OPTIONS = {"noise": 0.2, "saccades": "relative", "saccade_cost": 0.1, "max_episode_steps": 8}


@pytest.fixture(autouse=True)
def _enable_x64():
    with jax.enable_x64():
        yield


def get_64_bit_leaf_paths(tree):
    """Return the paths of the leaves that have 64-bit elements."""
    leaves = jax.tree.leaves_with_path(tree)
    return [jax.tree_util.keystr(path) for path, leaf in leaves if leaf.dtype.itemsize == 8]


def sample_all(key):
    world = World().get_training_distribution()
    scene = sample_scene(key, world)
    points = sample_uniform_points(key, 50)
    return {
        "scene": scene,
        "change": sample_edit(key, scene, world),
        "held_out": sample_held_out_scene(key, world),
        "concave": sample_concave_outlines(key, scene, fraction=0.7),
        "points": points,
        "noise": add_sensor_noise(key, scene.colors, 0.5, 7),
    }


def test_samplers_return_32_bit_arrays():
    assert get_64_bit_leaf_paths(jax.eval_shape(sample_all, jax.random.key(0))) == []


def test_samplers_match_32_bit_values():
    @jax.jit
    def sample_values(key):
        samples = sample_all(key)
        return [
            samples["scene"].colors[:4],
            samples["points"][0],
            samples["held_out"].vertices[:2, 0, 0],
            samples["concave"].vertices[:2, 0, 0],
        ]

    actual = np.concatenate(sample_values(jax.random.key(0)))
    expected = [3, 5, 5, 4, 0.895334, 0.95716, 0.255883, -0.190879, -0.116605, -0.047982]
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("name", ["Search-v0", "Map-v0", "Search-v1", "WhatIf-v0", "Rearrange-v0"])
def test_step_keeps_32_bit_dtypes_with_float64_inputs(name):
    task = ss.task(name, fovea=3, **OPTIONS)

    def run_step(values, action):
        swept_task = task.replace(**values)
        state, first_timestep = swept_task.reset(0)
        return first_timestep, swept_task.step(state, action)

    values = dict.fromkeys(task.traced_parameters, np.float64(0.3))
    action = np.zeros(task.build_action_space().shape)
    assert get_64_bit_leaf_paths(jax.eval_shape(run_step, values, action)) == []


@pytest.mark.slow
def test_make_vec_matches_numpy_env():
    options = OPTIONS | {"change_rate": 0.3}
    modes = "vector_entry_point", "sync"
    vector_envs = [
        gymnasium.make_vec("secondsight/Search-v0", 3, mode, **options) for mode in modes
    ]
    actions = np.random.default_rng(0).uniform(-1, 1, (20, 3, 2))
    actual, expected = ([envs.reset(seed=0), *map(envs.step, actions)] for envs in vector_envs)
    leaf_pairs = zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True)
    for actual_leaf, expected_leaf in leaf_pairs:
        np.testing.assert_allclose(actual_leaf, expected_leaf, atol=1e-6, strict=True)
