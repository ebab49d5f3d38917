import numpy as np
import pytest

from secondsight.agents.controlled import UpdateAction
from secondsight.agents.think_scripts import PeriodicPolicy, RewardDropPolicy, learn_on_surprise

LOOK, LEARN, REVISE, APPLY = UpdateAction


def run_reward_drop_policy(error_rates, inquiry_steps=(), last_step=100):
    """Return the steps of the revisions. One in `inquiry_steps` has the cost of a continuation."""
    policy = RewardDropPolicy(
        revision_cost=1.0,
        continuation_cost=0.01,
        last_step=last_step,
        delay=2,
        max_attempt_count=3,
    )
    reward = 0.0
    revision_steps = []
    for step, error_rate in enumerate(error_rates):
        policy.record_reward(reward)
        reward = -error_rate
        if policy({}) == REVISE:
            revision_steps.append(step)
            reward -= 0.01 if step in inquiry_steps else 1.0
    return revision_steps


def test_periodic_policy_acts_at_end_of_each_period_and_resets():
    policy = PeriodicPolicy(REVISE, period=4, length=2, default_action=LEARN)
    assert [policy({}) for _ in range(7)] == [LEARN, LEARN, REVISE, REVISE, LEARN, LEARN, REVISE]
    policy.reset()
    assert policy({}) == LEARN


@pytest.mark.parametrize(("surprise", "expected_action"), [(0.1, LOOK), (0.5, LEARN)])
def test_learn_on_surprise_compares_with_threshold(surprise, expected_action):
    assert learn_on_surprise({"surprise": np.float32([surprise])}) == expected_action


def test_reward_drop_policy_ignores_initial_error_and_small_rise():
    assert run_reward_drop_policy([0.2] * 5 + [0.22] * 10) == []


def test_reward_drop_policy_stops_after_max_attempt_count_or_at_last_step():
    error_rates = [0.01] * 2 + [0.1] * 12
    assert run_reward_drop_policy(error_rates) == [5, 6, 7]
    assert run_reward_drop_policy(error_rates, last_step=6) == [5]


def test_reward_drop_policy_continues_until_revision_has_full_cost():
    revision_steps = run_reward_drop_policy([0.01] * 2 + [0.1] * 12, inquiry_steps=range(6, 10))
    assert revision_steps == [5, 6, 7, 8, 9, 10]
