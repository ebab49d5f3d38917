"""The native vector environment's autoreset modes and flat observations, against SyncVectorEnv."""

import copy

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode
from gymnasium.wrappers.vector import RecordEpisodeStatistics

import secondsight as ss

ENV_ID = "secondsight/Map-v0"
ENV_COUNT = 3  # as in test_gymnasium.py, to share compiled code
OPTIONS = {"max_episode_steps": 3, "change_rate": 0.3}


def make_env_pair(mode, *, is_flat=False):
    native_env = gymnasium.make_vec(
        ENV_ID, ENV_COUNT, autoreset_mode=mode, flat_observation=is_flat, **OPTIONS
    )
    wrappers = [ss.FlatObservation] if is_flat else []
    vector_kwargs = {"autoreset_mode": mode}
    sync_env = gymnasium.make_vec(ENV_ID, ENV_COUNT, "sync", vector_kwargs, wrappers, **OPTIONS)
    sync_env.action_space.seed(0)
    return native_env, sync_env


def assert_outputs_close(actual, expected):
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    leaf_pairs = zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True)
    for actual_leaf, expected_leaf in leaf_pairs:
        assert actual_leaf.dtype == expected_leaf.dtype
        if actual_leaf.dtype == object:
            assert_outputs_close(list(actual_leaf), list(expected_leaf))
        else:
            np.testing.assert_allclose(actual_leaf, expected_leaf, atol=1e-4, strict=True)


def assert_resets_match(native_env, sync_env, reset_mask, seed=None):
    assert_outputs_close(
        native_env.reset(seed=seed, options={"reset_mask": reset_mask}),
        sync_env.reset(seed=seed, options={"reset_mask": reset_mask}),
    )


@pytest.mark.parametrize(
    ("mode", "is_flat"),
    [
        (AutoresetMode.SAME_STEP, False),
        (AutoresetMode.SAME_STEP, True),
        (AutoresetMode.DISABLED, False),
        pytest.param(AutoresetMode.NEXT_STEP, True, marks=pytest.mark.slow),
    ],
)
def test_vector_env_matches_sync_env_with_staggered_episodes(mode, is_flat):
    native_env, sync_env = make_env_pair(mode, is_flat=is_flat)
    assert native_env.metadata["autoreset_mode"] is mode
    assert native_env.observation_space == sync_env.observation_space
    assert_outputs_close(native_env.reset(seed=0), sync_env.reset(seed=0))
    truncation_counts = []
    for step in range(12):
        actions = sync_env.action_space.sample()
        outputs = native_env.step(actions)
        assert_outputs_close(outputs, sync_env.step(actions))
        *_, truncated, _ = outputs
        truncation_counts.append(truncated.sum())
        if mode is AutoresetMode.DISABLED and truncated.any():
            assert_resets_match(native_env, sync_env, truncated)
        if step == 4:
            assert_resets_match(native_env, sync_env, np.array([True, False, True]), [9, 1, None])
    assert set(truncation_counts) == {0, 1, 2, 3}


def test_same_step_mode_with_one_step_episodes_matches_episode_statistics():
    envs = gymnasium.make_vec(ENV_ID, ENV_COUNT, autoreset_mode="SameStep", max_episode_steps=1)
    envs = RecordEpisodeStatistics(envs)
    envs.reset(seed=0)
    for _ in range(3):
        _, rewards, _, truncated, info = envs.step(envs.action_space.sample())
        assert truncated.all()
        np.testing.assert_array_equal(info["episode"]["r"], rewards)
        assert (info["final_info"]["label"] >= 0).all()
        assert (info["label"] == -1).all()


def test_disabled_mode_refuses_step_until_every_truncated_env_is_reset():
    envs = gymnasium.make_vec(ENV_ID, ENV_COUNT, autoreset_mode="Disabled", max_episode_steps=1)
    actions = envs.action_space.sample()
    envs.reset(seed=0)
    envs.step(actions)
    envs.reset(options={"reset_mask": np.array([True, False, True])})
    with pytest.raises(ResetNeeded, match="environment 1 was truncated"):
        envs.step(actions)
    envs.reset(options={"reset_mask": np.array([False, True, False])})
    *_, truncated, _ = envs.step(actions)
    assert truncated.all()


def test_copy_and_spec_keep_mode_and_flat_observations():
    envs, _ = make_env_pair(AutoresetMode.SAME_STEP, is_flat=True)
    recreated_envs = gymnasium.make_vec(envs.spec)
    assert_outputs_close(recreated_envs.reset(seed=0), envs.reset(seed=0))
    copied_envs = copy.deepcopy(envs)
    for _ in range(4):
        actions = envs.action_space.sample()
        expected = envs.step(actions)
        assert_outputs_close(copied_envs.step(actions), expected)
        assert_outputs_close(recreated_envs.step(actions), expected)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"autoreset_mode": "same"}, "autoreset_mode must be .*'SameStep'.*, got 'same'"),
        ({"flat_observation": "no"}, "flat_observation must be True or False, got 'no'"),
    ],
)
def test_make_vec_refuses_invalid_adapter_options(options, expected_message):
    with pytest.raises(ss.InputError, match=expected_message):
        gymnasium.make_vec(ENV_ID, ENV_COUNT, **options)
