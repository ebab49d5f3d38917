"""The gymnax adapter and `step_and_autoreset`, against the single Gymnasium environment."""

import sys
from collections import namedtuple
from types import SimpleNamespace

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import secondsight as ss
from secondsight.core.constants import TASK_ENTRY_POINTS
from secondsight.envs.gymnax_spaces import convert_space

ENV_ID = "secondsight/Map-v0"
OPTIONS = {"max_episode_steps": 3, "change_rate": 0.3}
ACTIONS = np.random.default_rng(0).uniform(-1, 1, (7, 9)).astype(np.float32)
KEY = np.zeros(2, np.uint32)
TASK_MARKS = {"Think-v0": [pytest.mark.slow], "Think-v1": [pytest.mark.slow, pytest.mark.long]}


@pytest.mark.parametrize("legacy_step", [False, True])
def test_step_matches_single_env_across_episodes(legacy_step):
    env, params = ss.make_gymnax_env(ENV_ID, legacy_step=legacy_step, **OPTIONS)
    reference_env = ss.FlatObservation(gymnasium.make(ENV_ID, **OPTIONS))
    observation, state = env.reset(jax.random.key(5), params)
    expected_observation, _ = reference_env.reset(seed=5)
    np.testing.assert_allclose(observation, expected_observation, atol=1e-5)
    for step, action in enumerate(ACTIONS, start=1):
        observation, state, reward, *flags, info = env.step(KEY, state, action)
        final_observation, expected_reward, _, truncated, final_info = reference_env.step(action)
        expected_observation = reference_env.reset()[0] if truncated else final_observation
        assert flags == ([truncated] if legacy_step else [False, truncated])
        assert state.time == step % params.max_steps_in_episode
        assert {key: info[key] for key in final_info} == final_info
        np.testing.assert_allclose(reward, expected_reward, atol=1e-4)
        np.testing.assert_allclose(observation, expected_observation, atol=1e-5)
        np.testing.assert_allclose(info["final_observation"], final_observation, atol=1e-5)


@pytest.mark.slow
def test_vmap_over_params_truncates_each_env_at_its_own_limit():
    env, params = ss.make_gymnax_env("Search-v0", flat_observation=False, saccades="absolute")

    def run_rollout(limit, saccade_cost):
        env_params = params.replace(max_steps_in_episode=limit, saccade_cost=saccade_cost)

        def step_env(state, action):
            observation, state, reward, _, truncated, _ = env.step(KEY, state, action, env_params)
            return state, (observation["fixation"], reward, truncated)

        _, state = env.reset(KEY, env_params)
        return jax.lax.scan(step_env, state, jnp.full((6, 2), 0.5))[1]

    fixations, rewards, truncated = jax.jit(jax.vmap(run_rollout))(
        np.array([2, 3]), np.array([0.0, 10.0])
    )
    assert truncated.tolist() == [[False, True] * 3, [False, False, True] * 2]
    np.testing.assert_array_equal(fixations[..., 0], np.where(truncated, 0, 0.5))
    assert (rewards < 0).tolist() == [[False] * 6, [True, False, False] * 2]


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=TASK_MARKS.get(name, [])) for name in TASK_ENTRY_POINTS]
)
def test_step_keeps_state_types_and_matches_observation_space(name, task_options):
    env, params = ss.make_gymnax_env(name, **task_options[name])
    action_space = env.action_space(params)
    action = jax.ShapeDtypeStruct(action_space.shape, action_space.dtype)
    _, state = jax.eval_shape(env.reset, KEY, params)
    observation, next_state, *_ = jax.eval_shape(env.step, KEY, state, action, params)

    def get_types(tree):
        return jax.tree.map(lambda leaf: (leaf.shape, leaf.dtype), tree)

    assert get_types(next_state) == get_types(state)
    assert get_types(observation) == get_types(env.observation_space(params))
    assert env.name == f"secondsight/{name}"
    assert env.num_actions == (action_space.shape or [action_space.n])[0]


@pytest.mark.slow
def test_step_and_autoreset_reward_has_gradient_of_task_step_at_time_limit():
    task = ss.task(ENV_ID, max_episode_steps=1)
    state, _ = jax.jit(task.reset)(0)
    action = np.full(9, 0.1, np.float32)
    gradient = jax.grad(lambda action: ss.step_and_autoreset(task, state, action)[1].reward)
    expected_gradient = jax.grad(lambda action: task.step(state, action)[1].reward)
    expected = jax.jit(expected_gradient)(action)
    assert np.any(expected)
    np.testing.assert_allclose(jax.jit(gradient)(action), expected, atol=1e-5)


def test_adapter_refuses_invalid_arguments():
    env, params = ss.make_gymnax_env(ENV_ID, **OPTIONS)
    observation, state = env.reset(jax.random.key(5))
    calls_by_message = {
        r"action must have shape \(9,\), got \(2,\)": lambda: env.step(KEY, state, np.zeros(2)),
        "state must be the state from reset": lambda: env.step(KEY, observation, ACTIONS[0]),
        "params must come from make_gymnax_env": lambda: env.reset(KEY, {"noise": 0.1}),
        "key must be a JAX key, got None": lambda: env.reset(None),
        "fovea is not a traced parameter": lambda: params.replace(fovea=3),
        "must be an integer from 1": lambda: params.replace(max_steps_in_episode=0),
        "legacy_step must be True or False": lambda: ss.make_gymnax_env(ENV_ID, legacy_step="no"),
    }
    for expected_message, call in calls_by_message.items():
        with pytest.raises(ss.InputError, match=expected_message):
            call()


def test_converted_space_samples_every_class_and_excludes_values_out_of_range():
    entry_spaces = {
        "class": gymnasium.spaces.Discrete(3),
        "classes": gymnasium.spaces.MultiDiscrete([2, 4]),
        "point": gymnasium.spaces.Box(-1, 1, (2,)),
    }
    space = convert_space(gymnasium.spaces.Dict(entry_spaces))
    samples = jax.jit(jax.vmap(space.sample))(jax.random.split(KEY, 64))
    contains = jax.jit(jax.vmap(space.contains))
    assert set(samples["class"].tolist()) == {0, 1, 2}
    assert np.max(samples["classes"].tolist(), axis=0).tolist() == [1, 3]
    assert contains(samples).all()
    for key, values in samples.items():
        assert not contains(samples | {key: np.asarray(values) + 4}).any()


def test_converted_space_has_gymnax_class_if_gymnax_is_imported(monkeypatch):
    module = SimpleNamespace(Discrete=namedtuple("Discrete", "n"))
    monkeypatch.setitem(sys.modules, "gymnax.environments.spaces", module)
    assert convert_space(gymnasium.spaces.Discrete(4)) == module.Discrete(4)
