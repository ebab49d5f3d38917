import gymnasium
import jax
import numpy as np
import pytest

import secondsight as ss
from secondsight.agents.controlled import UpdateAction
from secondsight.core.tensors import flatten_by_stored_key
from secondsight.metacog.shipped_models import get_shipped_directory
from secondsight.sim.rollouts import run_episode
from secondsight.sim.think_baselines import get_baselines

LOOK, LEARN, REVISE, APPLY = UpdateAction
MEDIUM_COSTS = (0, 0.5, 1.2, 7)
CONTINUATION_COST = 0.006


def compiles_polytope_agent(test):
    return pytest.mark.slow(pytest.mark.long(test))


@pytest.fixture(scope="module")
def env():
    return gymnasium.make("secondsight/Think-v1")


@pytest.fixture(scope="module")
def removal_env(make_square):
    """A square of 16% of the field is removed, and then the scene is static."""
    square = ss.Polygon("red", make_square(0, 0, 0.4))
    scene = ss.Scene([square], changes=[(1, ss.Remove((0, 0)))])
    return gymnasium.make("secondsight/Think-v1", scene=scene, noise=0, max_episode_steps=100)


def look_until_surprise(env):
    """Reset `env`, and look until a fixation is well inside the removed square."""
    observation, _ = env.reset(seed=0)
    while observation["surprise"] < 0.3 or abs(observation["fixation"]).max() > 0.33:
        observation, _, _, is_truncated, _ = env.step(LOOK)
        assert not is_truncated
    return observation


def get_window_length(env):
    return int(env.unwrapped.state.agent_state.detector.steps_since_detection)


def test_think_v1_defaults_to_polytope_model_and_medium_costs(env):
    assert env.metadata["model"]["folder"] == str(get_shipped_directory("polytope"))
    np.testing.assert_allclose(env.unwrapped.task.costs, MEDIUM_COSTS)


@pytest.mark.parametrize(
    ("task", "factor", "expected_message"),
    [("Think-v1", 1.5, "continuation_factor"), ("Think-v0", 0.5, "unknown key")],
)
def test_task_rejects_invalid_continuation_factor(task, factor, expected_message):
    with pytest.raises(ss.InputError, match=expected_message):
        ss.task(task, continuation_factor=factor)


def test_think_v1_agent_state_has_stored_keys_for_checkpoints(env):
    agent = env.unwrapped.task.agent
    state = jax.eval_shape(agent.init, agent.family.blank())
    assert len(flatten_by_stored_key(state)) == len(jax.tree.leaves(state))


def test_get_baselines_keeps_names_of_think_v0(env, task_options):
    v0_env = gymnasium.make("secondsight/Think-v0", **task_options["Think-v0"])
    assert get_baselines(v0_env, None).keys() <= get_baselines(env, None).keys()


def test_own_rule_only_looks_outside_inquiry(env, polytope_mind):
    baseline = get_baselines(env, None)["revise in inquiries"].factory(env)
    for policy in baseline, polytope_mind.policy(env):
        assert policy({"inquiry": np.float32([0])}) == LOOK
        assert policy({"inquiry": np.float32([1 / 64])}) == REVISE


@pytest.mark.slow
def test_think_v1_with_model_and_costs_of_v0_equals_v0(task_options):
    options = task_options["Think-v0"] | {"change_rate": 0.2, "max_episode_steps": 40}
    v0_env = gymnasium.make("secondsight/Think-v0", **options)
    v0_values = {"costs": (0, 0.001, 0.02, 0.04), "continuation_factor": 1, "noise": 0}
    v1_env = gymnasium.make("secondsight/Think-v1", **options | v0_values)
    policy = get_baselines(v0_env, None)["random"].factory(v0_env)
    expected_rewards = run_episode(v0_env, policy, 0).rewards
    np.testing.assert_allclose(run_episode(v1_env, policy, 0).rewards, expected_rewards, atol=1e-6)


@compiles_polytope_agent
def test_step_on_surprise_charges_full_cost_and_corrects_most_through_m(removal_env):
    error_rates = {}
    for action, cost in enumerate(MEDIUM_COSTS):
        assert look_until_surprise(removal_env)["inquiry"] == 1 / 64
        _, reward, _, _, info = removal_env.step(action)
        assert reward == pytest.approx(-info["wrong"] - cost)
        error_rates[action] = info["wrong"]
        if action != REVISE:
            assert get_window_length(removal_env) <= 1
    assert error_rates[LOOK] == pytest.approx(0.16, abs=0.03)
    assert error_rates[LEARN] < error_rates[LOOK]
    assert error_rates[REVISE] < error_rates[LEARN]
    assert error_rates[APPLY] < error_rates[LEARN]


@compiles_polytope_agent
def test_revise_in_open_inquiry_costs_less_until_another_action_closes_it(removal_env):
    look_until_surprise(removal_env)
    removal_env.step(REVISE)
    assert get_window_length(removal_env) == 2
    _, reward, _, _, info = removal_env.step(REVISE)
    assert reward == pytest.approx(-info["wrong"] - CONTINUATION_COST)
    removal_env.step(LOOK)
    _, reward, _, _, info = removal_env.step(REVISE)
    assert reward == pytest.approx(-info["wrong"] - MEDIUM_COSTS[REVISE])


@compiles_polytope_agent
def test_only_apply_uses_surprise_that_has_passed(removal_env):
    observation = look_until_surprise(removal_env)
    while observation["inquiry"] > 0:
        observation, _, _, is_truncated, info = removal_env.step(LOOK)
        assert not is_truncated, "the gaze stayed on the removed square"
    assert observation["unexplained"] > 0
    assert removal_env.unwrapped.simulate_step(REVISE).info["wrong"] == info["wrong"]
    assert removal_env.unwrapped.simulate_step(APPLY).info["wrong"] < info["wrong"] / 2


@compiles_polytope_agent
def test_baselines_after_removal_rank_oracle_own_rule_and_idle(removal_env):
    baselines = get_baselines(removal_env, None)
    oracle_return, own_rule_return, idle_return = (
        run_episode(removal_env, baselines[name].factory(removal_env), 0).rewards.sum()
        for name in ("oracle", "revise in inquiries", "never think")
    )
    assert oracle_return > own_rule_return > idle_return
    assert oracle_return == pytest.approx(0, abs=0.1)
