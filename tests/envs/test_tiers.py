"""The tiers, the polygon size, and the fully observable twin of a task."""

import gymnasium
import numpy as np
import pytest

import secondsight as ss
from secondsight.core.constants import EDIT_KIND_NAMES, SPLITS, TIERS
from secondsight.core.geometry import lattice
from secondsight.core.rng import CounterRng
from secondsight.envs.polygons import Polygons, sense
from secondsight.envs.tiers import apply_tier
from secondsight.envs.worlds import World, sample_scene


def test_task_without_tier_uses_standard_world():
    dynamics = ss.task("search").dynamics
    assert (dynamics.world, dynamics.noise, dynamics.change_rate) == (World(), 0, 0.02)


def test_apply_tier_orders_shared_task_and_explicit_options():
    options = apply_tier(
        {"noise": 0, "polygons": None},
        default_tier="hard",
        task_tier_options={"hard": {"polygon_size": 0.3, "noise": 0.5}},
        split="train",
    )
    assert (options["polygons"], options["polygon_size"], options["noise"]) == ((6, 10), 0.3, 0)


@pytest.mark.parametrize("split", SPLITS)
def test_hard_tier_holds_out_rule_and_kinds_for_test_split(split):
    task = ss.task("map", tier="hard", split=split, fully_observable=True)
    training_task = ss.task("map", tier="hard", fully_observable=True)
    world = task.dynamics.world
    assert (world.rule == "color") == (world.kinds != EDIT_KIND_NAMES) == (split == "test")
    assert task.build_observation_space() == training_task.build_observation_space()


def test_tier_with_scripted_scene_keeps_only_noise(scripted_scene_path):
    dynamics = ss.task("search", tier="hard", split="test", scene=scripted_scene_path).dynamics
    assert dynamics.script is not None
    assert (dynamics.noise, dynamics.world.polygon_size) == (0.02, 1)


@pytest.mark.parametrize("tier", ["extreme", 1, ["easy"]])
def test_task_refuses_unknown_tier(tier):
    with pytest.raises(ss.InputError, match="tier must be one of easy, medium, hard, got"):
        ss.task("search", tier=tier)


def test_polygon_size_scales_outlines_about_fixed_centers():
    small, standard, large = (
        sample_scene(CounterRng.from_seed(0), World(polygon_size=size)).vertices
        for size in (0.5, 1.0, 1.5)
    )
    np.testing.assert_allclose(large - standard, standard - small, atol=1e-6)
    np.testing.assert_allclose(np.ptp(large, axis=1), 3 * np.ptp(small, axis=1), atol=1e-5)


@pytest.mark.parametrize("tier", TIERS)
def test_prior_matches_background_fraction_of_tier(tier):
    world = ss.task("map", tier=tier).dynamics.world
    scenes = (sample_scene(CounterRng.from_seed(seed), world) for seed in range(200))
    fraction = np.mean([sense(scene, lattice(12, np)) == 0 for scene in scenes])
    assert world.prior[0] == pytest.approx(fraction, abs=0.02)


def predict_from_observed_scene(observation):
    colors = observation["scene_colors"].astype(np.int32)
    vertices = observation["scene_vertices"].reshape(len(colors), -1, 2)
    (color,) = sense(Polygons(vertices, colors, colors > 0), observation["probe"][None])
    return color


@pytest.mark.parametrize("uses_script", [False, True])
def test_fully_observable_scene_determines_map_label(uses_script, scripted_scene_path):
    options = {"scene": scripted_scene_path} if uses_script else {"change_rate": 0.5}
    env = gymnasium.make("secondsight/Map-v0", tier="easy", fully_observable=True, **options)
    observation, info = env.reset(seed=0)
    assert info["label"] == -1
    labels = set()
    for _ in range(100):
        assert observation in env.observation_space
        expected_label = predict_from_observed_scene(observation)
        observation, _, _, _, info = env.step(np.zeros(env.action_space.shape))
        assert info["label"] == expected_label
        labels.add(expected_label)
    assert len(labels) > 1


def test_vector_env_matches_single_env_with_tier_and_full_observability():
    options = {"tier": "hard", "split": "test", "fully_observable": True, "change_rate": 1}
    envs = gymnasium.make_vec("secondsight/Map-v0", 2, **options)
    env = gymnasium.make("secondsight/Map-v0", **options)
    envs.reset(seed=0)
    env.reset(seed=1)
    for _ in range(5):
        observations, _, _, _, infos = envs.step(np.zeros(envs.action_space.shape))
        expected, _, _, _, expected_info = env.step(np.zeros(env.action_space.shape))
        assert infos["label"][1] == expected_info["label"]
        for key, value in expected.items():
            np.testing.assert_allclose(observations[key][1], value, atol=1e-4)
