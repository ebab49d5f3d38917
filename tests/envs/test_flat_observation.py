"""Flat observations, against `gymnasium.spaces.flatten`."""

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, iterate

import secondsight as ss

SPACE = spaces.Dict(
    {
        "image": spaces.Box(-2, 2, (2, 3), np.float32),
        "label": spaces.Discrete(4, start=-1),
        "mask": spaces.MultiBinary(2),
        "patch": spaces.MultiDiscrete([[2, 4], [3, 3]], start=[[0, 1], [-1, 0]]),
    }
)


@pytest.mark.parametrize("transform", [lambda function: function, jax.jit], ids=["numpy", "jit"])
def test_flatten_observation_matches_gymnasium_with_two_batch_axes(transform):
    batched_space = batch_space(SPACE, 6)
    batched_space.seed(0)
    batch = batched_space.sample()
    expected = np.stack([spaces.flatten(SPACE, row) for row in iterate(batched_space, batch)])
    observation = {key: rows.reshape(2, 3, *rows.shape[1:]) for key, rows in batch.items()}
    actual = transform(lambda values: ss.flatten_observation(SPACE, values))(observation)
    assert actual.dtype == np.float32
    np.testing.assert_array_equal(actual, expected.reshape(2, 3, -1))


@pytest.mark.parametrize(
    ("entries", "expected_message"),
    [
        ({"image": np.zeros(6)}, r"observation\['image'\] must have shape \(2, 3\), got \(6,\)"),
        ({"label": np.zeros(5)}, r"observation\['label'\] must have shape \(\), got \(5,\)"),
    ],
)
def test_flatten_observation_refuses_wrong_shape(entries, expected_message):
    with pytest.raises(ss.InputError, match=expected_message):
        ss.flatten_observation(SPACE, SPACE.sample() | entries)


def test_flatten_observation_refuses_missing_key():
    with pytest.raises(ss.InputError, match="must have the keys image, label, mask, patch"):
        ss.flatten_observation(SPACE, {"label": 0})


@pytest.mark.parametrize("options", [{}, {"fovea": 3, "fully_observable": True}])
@pytest.mark.parametrize("name", ["Search-v1", "Map-v0", "WhatIf-v0", "Rearrange-v0"])
def test_wrapper_matches_gymnasium_wrapper_in_float32(name, options):
    env = ss.FlatObservation(gymnasium.make(f"secondsight/{name}", **options))
    reference_env = gymnasium.wrappers.FlattenObservation(gymnasium.make(env.env.spec))
    action = np.full(env.action_space.shape, 0.3)
    outputs = [env.reset(seed=0), env.step(action)]
    expected_outputs = [reference_env.reset(seed=0), reference_env.step(action)]
    for (observation, *_), (expected, *_) in zip(outputs, expected_outputs, strict=True):
        assert observation.dtype == np.float32
        assert observation in env.observation_space
        np.testing.assert_array_equal(observation, expected)


def test_wrapper_is_recreated_from_its_spec_and_refuses_flat_env():
    env = ss.FlatObservation(gymnasium.make("secondsight/Map-v0"))
    assert gymnasium.make(env.spec).observation_space == env.observation_space
    with pytest.raises(ss.InputError, match="must be a Dict, got Box"):
        ss.FlatObservation(env)
