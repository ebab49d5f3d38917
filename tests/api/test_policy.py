"""`Mind.policy`: an agent on a Gymnasium environment."""

import gymnasium
import pytest

from secondsight import InputError

pytestmark = pytest.mark.optimized


def run_episode(env, policy, seed):
    observation, _ = env.reset(seed=seed)
    episode_return = 0
    is_truncated = False
    while not is_truncated:
        observation, reward, _, is_truncated, _ = env.step(policy(observation))
        episode_return += reward
    return episode_return


@pytest.mark.slow
def test_policy_outperforms_random_agent(mind):
    env = gymnasium.make("secondsight/Search-v0", max_episode_steps=96)

    def compute_total_return(policy):
        return sum(run_episode(env, policy, seed) for seed in range(3))

    baseline_return = compute_total_return(mind.policy(env, kind="random"))
    assert compute_total_return(mind.policy(env)) > 4 * baseline_return


@pytest.mark.slow
def test_policy_resets_belief_at_episode_start(mind, three_square_scene):
    env = gymnasium.make("secondsight/Search-v0", scene=three_square_scene, change_rate=0.0)
    policy = mind.policy(env)
    run_episode(env, policy, seed=0)
    assert policy.robot.expect([(-0.5, 0.5)]).argmax() == 1
    observation, _ = env.reset()
    policy(observation)
    assert policy.robot.expect([(-0.5, 0.5)]).argmax() == 0


def test_policy_rejects_other_palette(mind):
    with pytest.raises(InputError, match="palette"):
        mind.policy(gymnasium.make("secondsight/Search-v0", colors=4))
