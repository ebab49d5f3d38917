"""The targets, rewards and scenes of Search-v0."""

from typing import NamedTuple

import gymnasium
import numpy as np
import pytest

import secondsight as ss
from secondsight.envs import search


class Rollout(NamedTuple):
    first_observation: dict
    sensations: np.ndarray
    targets: np.ndarray
    rewards: np.ndarray
    changed: list
    env: gymnasium.Env


def run_constant_action(point, step_count, seed=0, **options):
    env = gymnasium.make("secondsight/Search-v0", max_episode_steps=-1, **options)
    first_observation, _ = env.reset(seed=seed)
    steps = [env.step(point) for _ in range(step_count)]
    observations, rewards, _, _, infos = zip(*steps, strict=True)
    return Rollout(
        first_observation,
        sensations=np.array([observation["sensation"] for observation in observations]),
        targets=np.array([observation["target"] for observation in observations]),
        rewards=np.array(rewards),
        changed=[info["changed"] for info in infos],
        env=env.unwrapped,
    )


def get_scene_after_one_step(seed, **options):
    return run_constant_action((0, 0), 1, seed, **options).env.scene


def test_target_alternates_with_background_in_single_color_scene(make_square):
    scene = ss.Scene([ss.Polygon("blue", make_square(0, 0))])
    rollout = run_constant_action((0, 0), 35, scene=scene, change_rate=0)
    assert rollout.first_observation["sensation"] == 3
    assert rollout.first_observation["target"] == 3
    # A hit, then 32 steps until the background target times out, then blue again.
    assert rollout.rewards.tolist() == [1] + [0] * 32 + [1, 0]
    assert rollout.targets.tolist() == [0] * 32 + [3, 0, 0]


@pytest.mark.parametrize("colors", [(1, 2, 3), (1, 17, 31)])
def test_target_is_uniform_over_scene_colors_without_repeats(make_square, colors, monkeypatch):
    monkeypatch.setattr(search, "TARGET_TIMEOUT_STEPS", 2)
    polygons = [ss.Polygon(color, make_square(-0.5, 0)) for color in (*colors, *colors[:1] * 4)]
    scene = ss.Scene(polygons, ss.Palette.of_size(32))
    rollout = run_constant_action((0.5, 0.5), 2 * 120, scene=scene, change_rate=0)
    targets = rollout.targets[1::2]
    assert set(targets) == set(colors)
    assert min((targets == color).sum() for color in colors) >= 26
    assert (targets[1:] != targets[:-1]).all()
    assert not rollout.rewards.any()


def test_noise_affects_sensation_but_not_reward(three_square_scene):
    options = {"scene": three_square_scene, "change_rate": 0, "noise": 0.6}
    rollout = run_constant_action((0.5, 0.5), 1200, **options)
    np.testing.assert_allclose(np.bincount(rollout.sensations) / 1200, [0.4] + [0.1] * 6, atol=0.04)
    assert not rollout.rewards.any()


def test_changes_are_independent_of_actions_and_sensor():
    expected = run_constant_action((0, 0), 256, seed=3)
    actual = run_constant_action((0.4, 0.1), 256, seed=3, noise=0.3, fovea=3)
    assert any(expected.changed)
    assert actual.changed == expected.changed
    assert actual.env.scene == expected.env.scene


def test_splits_share_no_scene():
    splits = "train", "validation", "test"
    scenes = {get_scene_after_one_step(seed, split=split) for split in splits for seed in range(8)}
    assert len(scenes) == 24


def test_polygons_option_sets_count_range():
    scenes = [get_scene_after_one_step(seed, polygons=(9, 10), change_rate=0) for seed in range(12)]
    assert {len(scene.polygons) for scene in scenes} == {9, 10}


def test_script_changes_scene_at_given_steps(scripted_scene_path):
    rollout = run_constant_action((0, 0), 100, scene=scripted_scene_path)
    assert rollout.sensations.tolist() == [1, 1, 2, 2, 0, 0] + [1] * 94
    assert (np.flatnonzero(rollout.changed) + 1).tolist() == [2, 4, 6]
