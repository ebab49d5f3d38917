"""Saccades and the encoding of observations."""

import gymnasium
import numpy as np
import pytest

import secondsight as ss


def start_static_env(**options):
    env = gymnasium.make("secondsight/Search-v0", change_rate=0, **options)
    env.reset(seed=0)
    return env


def step_observation(env, action):
    observation, *_ = env.step(action)
    return observation


def test_apply_action_clips_action_outside_box():
    env = start_static_env()
    assert step_observation(env, [3, -0.5])["fixation"].tolist() == [1, -0.5]
    assert step_observation(env, [-np.inf, np.inf])["fixation"].tolist() == [-1, 1]


def test_apply_action_limits_relative_saccade_to_length_and_field():
    env = start_static_env(saccades="relative", max_saccade=0.5)
    actions = [(0.4, 0), (0.75, 1), (1, 0), (9, 0), (0, -0.2)]
    actual = [step_observation(env, action)["fixation"] for action in actions]
    expected = [(0.2, 0), (0.5, 0.4), (1, 0.4), (1, 0.4), (1, 0.3)]
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_apply_action_cost_is_proportional_to_distance_moved():
    scene = ss.Scene([ss.Polygon(1, [(0, -1), (1, -1), (1, -0.9)])])
    env = start_static_env(scene=scene, max_saccade=0.5, saccade_cost=0.1)
    observations, rewards, *_ = zip(*(env.step((0.48, 0.64)) for _ in range(3)), strict=True)
    np.testing.assert_allclose(observations[0]["fixation"], (0.3, 0.4), atol=1e-6)
    np.testing.assert_allclose(rewards, [-0.05, -0.03, 0], atol=1e-6)


def test_patch_starts_at_top_left_and_only_center_is_rewarded(three_square_scene):
    env = start_static_env(scene=three_square_scene, fovea=3, fovea_radius=0.5)
    observation, reward, *_ = env.step((0, 0))
    assert observation["sensation"].tolist() == [1, 0, 0, 0, 0, 0, 2, 0, 3]
    assert reward == 0


def test_encode_observation_rgb_matches_palette(three_square_scene):
    env = start_static_env(scene=three_square_scene, sensation="rgb")
    actual = step_observation(env, (-0.5, 0.5))["sensation"] * 255
    np.testing.assert_allclose(actual, (0xC8, 0x40, 0x0A), atol=1e-4)


@pytest.mark.parametrize("options", [{}, {"fovea": 5, "sensation": "rgb", "saccades": "relative"}])
def test_encode_action_and_decode_observation_round_trip(three_square_scene, options):
    env = start_static_env(scene=three_square_scene, **options)
    sensor = env.unwrapped.task.sensor
    goal = np.float32([-0.75, 0.7])
    fixation = np.zeros(2, np.float32)
    for _ in range(3):
        observation = step_observation(env, sensor.encode_action(fixation, goal))
        fixation = observation["fixation"]
    points, colors = sensor.decode_observation(observation)
    np.testing.assert_allclose(points[-1], goal, atol=1e-6)
    np.testing.assert_array_equal(colors, three_square_scene.sense(points))
