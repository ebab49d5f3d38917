"""The Stable-Baselines3 adapter, against SB3's own `make_vec_env`."""

import sys
import warnings
from types import SimpleNamespace

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium.error import ResetNeeded

import secondsight as ss
from secondsight.core.constants import TASK_ENTRY_POINTS

ENV_ID = "secondsight/Map-v0"
ENV_COUNT = 3  # as in test_vector_autoreset.py, to share compiled code
OPTIONS = {"max_episode_steps": 4, "change_rate": 0.3}
TASK_MARKS = {"Think-v0": [pytest.mark.long], "Think-v1": [pytest.mark.long]}


def make_env_pair(env_id=ENV_ID, *, is_flat=True, **options):
    from stable_baselines3.common.env_util import make_vec_env

    options = OPTIONS | options
    envs = ss.make_sb3_vec_env(env_id, ENV_COUNT, seed=7, flat_observation=is_flat, **options)
    reference_envs = make_vec_env(
        lambda: gymnasium.make(env_id, **options),
        ENV_COUNT,
        seed=7,
        wrapper_class=ss.FlatObservation if is_flat else None,
    )
    return envs, reference_envs


def assert_outputs_close(actual, expected):
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    actual_leaves = jax.tree.leaves_with_path(actual)
    for (path, leaf), expected_leaf in zip(actual_leaves, jax.tree.leaves(expected), strict=True):
        assert type(leaf) is type(expected_leaf), path
        if not jax.tree_util.keystr(path).endswith("['episode']['t']"):  # elapsed time
            np.testing.assert_allclose(leaf, expected_leaf, atol=2e-3, strict=True)


def assert_rollouts_match(envs, reference_envs, *, step_count=10):
    def normalize(tree):  # `DummyVecEnv` returns an `OrderedDict`
        return dict(tree) if isinstance(tree, dict) else tree

    assert envs.observation_space == reference_envs.observation_space
    assert envs.action_space == reference_envs.action_space
    assert_outputs_close(envs.reset(), normalize(reference_envs.reset()))
    envs.action_space.seed(0)
    for _ in range(step_count):
        actions = np.stack([envs.action_space.sample() for _ in range(ENV_COUNT)])
        expected = tuple(map(normalize, reference_envs.step(actions)))
        assert_outputs_close(envs.step(actions), expected)
        assert_outputs_close(envs.unwrapped.reset_infos, reference_envs.unwrapped.reset_infos)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=TASK_MARKS.get(name, [])) for name in TASK_ENTRY_POINTS]
)
def test_vec_env_matches_make_vec_env(name, task_options):
    assert_rollouts_match(*make_env_pair(f"secondsight/{name}", **task_options[name]))


@pytest.mark.slow
def test_vec_env_matches_make_vec_env_after_mid_episode_reset_and_reseeding():
    env_pair = make_env_pair(is_flat=False)
    assert_rollouts_match(*env_pair, step_count=2)
    assert_rollouts_match(*env_pair)  # the seeds apply only once
    for envs in env_pair:
        assert envs.seed(0) == [0, 1, 2]
    assert_rollouts_match(*env_pair)


@pytest.mark.slow
def test_vec_normalize_and_frame_stack_transform_terminal_observations():
    from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

    assert_rollouts_match(*(VecFrameStack(VecNormalize(envs), 2) for envs in make_env_pair()))


@pytest.mark.slow
def test_evaluate_policy_returns_unnormalized_returns_with_or_without_vec_monitor(tmp_path):
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.vec_env import VecMonitor, VecNormalize

    policy = SimpleNamespace(predict=lambda *_, **__: (np.full((ENV_COUNT, 9), 0.1), None))
    envs, reference_envs = make_env_pair()
    with pytest.warns(UserWarning, match="already wrapped with a `Monitor`"):
        monitored_envs = VecMonitor(make_env_pair()[0], str(tmp_path))
    with warnings.catch_warnings(action="error"):
        expected, *results = (
            evaluate_policy(policy, evaluated_envs, 6, return_episode_rewards=True)
            for evaluated_envs in (reference_envs, VecNormalize(envs), monitored_envs)
        )
    np.testing.assert_allclose(results, [expected, expected], atol=1e-4)
    monitored_envs.close()
    [log_path] = tmp_path.glob("*monitor.csv")
    assert "secondsight/Map-v0" in log_path.read_text()


@pytest.mark.slow
@pytest.mark.parametrize("policy_name", ["MlpPolicy", "MultiInputPolicy"])
def test_ppo_seed_determines_episode_statistics(policy_name):
    from stable_baselines3 import PPO

    def train_and_get_returns(seed):
        is_flat = policy_name == "MlpPolicy"
        envs = ss.make_sb3_vec_env(ENV_ID, ENV_COUNT, flat_observation=is_flat, **OPTIONS)
        model = PPO(policy_name, envs, n_steps=4, batch_size=12, n_epochs=1, seed=seed).learn(24)
        assert [episode["l"] for episode in model.ep_info_buffer] == [4] * 6
        return [episode["r"] for episode in model.ep_info_buffer]

    assert train_and_get_returns(0) == train_and_get_returns(0) != train_and_get_returns(1)


@pytest.mark.slow
def test_vec_env_renders_and_reports_attributes():
    envs, reference_envs = make_env_pair(render_mode="rgb_array")
    assert_outputs_close(envs.reset(), reference_envs.reset())
    np.testing.assert_array_equal(envs.render(), reference_envs.render())
    np.testing.assert_array_equal(envs.env_method("render", indices=1), envs.get_images()[1:2])
    assert envs.get_attr("action_space", [0, 2]) == reference_envs.get_attr("action_space", [0, 2])
    assert envs.has_attr("task")
    assert not envs.has_attr("action_masks")


@pytest.mark.slow
def test_vec_env_refuses_invalid_calls_and_keeps_state():
    envs, reference_envs = make_env_pair()
    with pytest.raises(ResetNeeded):
        envs.step(np.zeros((ENV_COUNT, 9)))
    calls_by_message = {
        r"action must have shape \(3, 9\), got \(9,\)": lambda: envs.step(np.zeros(9)),
        "must not be NaN": lambda: envs.step(np.full((ENV_COUNT, 9), np.nan)),
        "cannot set 'noise' to 0.1": lambda: envs.set_attr("noise", 0.1),
        "must be 'render', got 'reset'": lambda: envs.env_method("reset"),
        "n_envs must be an integer from 1": lambda: ss.make_sb3_vec_env(ENV_ID, 0),
        "seed must be an integer": lambda: ss.make_sb3_vec_env(ENV_ID, seed=-1),
        "does not take num_envs, got 4": lambda: ss.make_sb3_vec_env(ENV_ID, num_envs=4),
    }
    assert_outputs_close(envs.reset(), reference_envs.reset())
    for expected_message, call in calls_by_message.items():
        with pytest.raises(ss.InputError, match=expected_message):
            call()
    actions = np.zeros((ENV_COUNT, 9))
    assert_outputs_close(envs.step(actions), reference_envs.step(actions))
    envs.set_options({"noise": 0.1})
    with pytest.raises(ss.InputError, match="unknown reset option 'noise'"):
        envs.reset()


def test_make_sb3_vec_env_without_sb3_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "stable_baselines3", None)
    with pytest.raises(ss.InputError, match=r'pip install "\.\[sb3\]"'):
        ss.make_sb3_vec_env(ENV_ID)
