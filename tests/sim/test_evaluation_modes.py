"""`ss.evaluate` with wrappers, JAX policies, rewards, the episode cache and normalized scores."""

import warnings
from functools import partial

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from gymnasium import spaces
from gymnasium.wrappers import FlattenObservation, TimeLimit, TransformAction, TransformReward

import secondsight as ss
from secondsight.agents.ppo.network import ActorCritic
from secondsight.experiments.rl_codec import build_codec
from secondsight.experiments.rl_settings import build_rl_settings
from secondsight.sim import batched_rollouts, episode_cache, rollouts

MAP_ID = "secondsight/Map-v0"
STEP_COUNT = 16
SHORT_OPTIONS = {"baselines": False, "max_episode_steps": STEP_COUNT}
RED_PREDICTION = np.float32([0, 0, 0, 1, 0, 0, 0, 0, 0])


@pytest.fixture(autouse=True)
def _omit_planners(monkeypatch):
    monkeypatch.setattr(rollouts, "load_compatible_mind", lambda *_: None)


@pytest.fixture
def episode_seeds(monkeypatch):
    """The seed of every episode that runs in the Python loop."""
    seeds = []
    run_episode = rollouts.run_episode

    def record_seed(env, policy, seed):
        seeds.append(seed)
        return run_episode(env, policy, seed)

    monkeypatch.setattr(rollouts, "run_episode", record_seed)
    return seeds


def predict_red(observation):
    return RED_PREDICTION


def act_on_all_inputs(params, memory, observation, reward, key):
    memory = 0.5 * memory + reward
    saccade = jax.random.uniform(key, (2,), minval=-1)
    probabilities = params * jax.nn.one_hot(observation["sensation"], 7) * jax.nn.sigmoid(memory)
    return memory, jnp.concatenate([saccade, probabilities])


def test_evaluate_records_task_rewards_below_wrappers():
    def select_color(observation):
        assert observation.shape == (11,)
        return {"color": 1}

    def encode_color(action):
        return np.eye(9, dtype=np.float32)[2 + action["color"]]

    action_space = spaces.Dict(color=spaces.Discrete(7))
    wrappers = [
        FlattenObservation,
        partial(TransformReward, func=lambda _: 99),
        partial(TransformAction, func=encode_color, action_space=action_space),
    ]
    actual = ss.evaluate(select_color, "map", [0, 1], wrappers=wrappers, **SHORT_OPTIONS)
    expected = ss.evaluate(predict_red, "map", [0, 1], **SHORT_OPTIONS)
    np.testing.assert_array_equal(actual.returns, expected.returns)


def test_evaluate_with_factory_gives_baselines_the_same_task():
    options = {"split": "test", "tier": "hard", "max_episode_steps": STEP_COUNT}

    def make_env():
        return FlattenObservation(gymnasium.make(MAP_ID, **options))

    actual = ss.evaluate(predict_red, make_env, [0, 1], baselines="oracle")
    expected = ss.evaluate(predict_red, "map", [0, 1], baselines="oracle", **options)
    assert repr(actual) == repr(expected)


def test_evaluate_warns_if_factory_uses_training_scenes():
    make_env = partial(gymnasium.make, MAP_ID, max_episode_steps=1)
    with pytest.warns(UserWarning, match="training scenes"):
        ss.evaluate(predict_red, make_env, [0], baselines=False)


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ({"task": lambda: gymnasium.make("CartPole-v1")}, "one secondsight environment"),
        ({"task": partial(gymnasium.make, MAP_ID, max_episode_steps=-1)}, "without a time limit"),
        ({"task": partial(gymnasium.make, MAP_ID), "noise": 0.5}, "pass noise=0.5 to"),
        ({"task": partial(gymnasium.make, MAP_ID), "split": "test"}, "pass split='test' to"),
        ({"task": "map", "wrappers": [3]}, "wrappers must be functions .* got 3"),
        ({"task": "map", "wrappers": partial(TimeLimit, max_episode_steps=2)}, "2 of its 256"),
    ],
)
def test_evaluate_refuses_invalid_factory_or_wrapper(arguments, expected_message):
    with pytest.raises(ss.InputError, match=expected_message):
        ss.evaluate(predict_red, seeds=[0], baselines=False, **arguments)


def test_evaluate_accepts_wrapper_with_tuple_actions():
    def encode_action(action):
        point, color = action
        return np.concatenate([point, np.eye(7)[color]], dtype=np.float32)

    action_space = spaces.Tuple([spaces.Box(-1, 1, (2,)), spaces.Discrete(7)])
    wrappers = [partial(TransformAction, func=encode_action, action_space=action_space)]
    actual = ss.evaluate(lambda _: (np.zeros(2), 1), "map", [0], wrappers=wrappers, **SHORT_OPTIONS)
    expected = ss.evaluate(predict_red, "map", [0], **SHORT_OPTIONS)
    np.testing.assert_array_equal(actual.returns, expected.returns)


def test_evaluate_passes_previous_reward_before_each_action():
    rewards = []

    class Policy:
        record_reward = rewards.append

        def __call__(self, observation):
            return RED_PREDICTION

    one_step = ss.evaluate(predict_red, "map", [0, 1], baselines=False, max_episode_steps=1)
    ss.evaluate(Policy(), "map", [0, 1], baselines=False, max_episode_steps=2)
    assert rewards == [0, one_step.returns[0], 0, one_step.returns[1]]


def test_evaluate_batches_jax_policy_with_returns_of_loop(episode_seeds):
    policy = ss.JaxPolicy(act_on_all_inputs, params=jnp.float32(0.8), memory=jnp.zeros(()))
    seeds = [3, 2**40 + 1, 0]
    options = SHORT_OPTIONS | {"noise": 0.1, "change_rate": 0.2}
    batched = ss.evaluate(policy, "map", seeds, **options)
    assert episode_seeds == []
    looped = ss.evaluate(policy, "map", seeds, wrappers=gymnasium.Wrapper, **options)
    assert episode_seeds == seeds
    np.testing.assert_allclose(batched.returns, looped.returns, atol=1e-4)


@pytest.mark.slow
def test_evaluate_batches_ppo_policy_with_returns_of_loop(monkeypatch, episode_seeds):
    task = ss.task("map")
    settings = build_rl_settings({"task": "map", "network": {"width": 8, "history": 4}})
    network = ActorCritic(build_codec(task, settings), settings.network, nnx.Rngs(0))
    policy = ss.PpoPolicy(network, task.sensor.interface)
    looped = ss.evaluate(policy, "map", [4, 5], **SHORT_OPTIONS)
    monkeypatch.setattr(batched_rollouts, "MIN_PPO_BATCH_EPISODES", 2)
    batched = ss.evaluate(policy, "map", [4, 5], **SHORT_OPTIONS)
    assert episode_seeds == [4, 5]
    np.testing.assert_allclose(batched.returns, looped.returns, atol=1e-4)
    with pytest.raises(ss.InputError, match="learned from observations of sizes"):
        ss.evaluate(policy, "search", [4, 5], **SHORT_OPTIONS)


def test_frozen_gaze_baseline_maps_scene_from_rewards_alone():
    result = ss.evaluate(predict_red, "map", [0], baselines="frozen gaze", tier="easy", noise=1)
    assert result.baselines["frozen gaze"].mean > 50


@pytest.mark.parametrize(
    ("act", "expected_message"),
    [(lambda *_: (None, jnp.zeros(3)), r"shape \(2,\)"), (lambda *_: jnp.zeros(2), "the tuple")],
)
def test_evaluate_refuses_invalid_output_of_jax_policy(act, expected_message):
    with pytest.raises(ss.InputError, match=expected_message):
        ss.evaluate(ss.JaxPolicy(act), seeds=[0], **SHORT_OPTIONS)


@pytest.mark.parametrize(("clipped_count", "warning_count"), [(2, 0), (3, 1)])
def test_evaluate_warns_if_most_actions_are_clipped(clipped_count, warning_count):
    actions = iter([(0, -5)] * clipped_count + [(1, -1)] * 4)
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as records:
        ss.evaluate(lambda _: next(actions), seeds=[0], baselines=False, max_episode_steps=4)
    messages = [str(record.message)[:27] for record in records if record.category is UserWarning]
    assert messages == ["75% of the policy's actions"] * warning_count


@pytest.mark.parametrize(("progress", "expected"), [(True, "policy: 0/2\n"), (False, "")])
def test_evaluate_reports_progress_on_standard_error(capsys, progress, expected):
    ss.evaluate(predict_red, "map", [0, 1], progress=progress, **SHORT_OPTIONS)
    output = capsys.readouterr()
    assert (output.out, output.err[:12]) == ("", expected)


def test_evaluate_normalizes_from_best_blind_baseline_to_oracle():
    evaluate = partial(ss.evaluate, lambda _: (0, 0), seeds=range(6), max_episode_steps=64)
    result = evaluate(baselines=["blind", "oracle"])
    assert list(result.baselines) == ["random", "grid scan", "oracle"]
    random, scan, oracle = result.baselines.values()
    blind = max(random, scan, key=lambda evaluation: evaluation.mean)
    assert blind.score == {"value": 0, "low": 0, "high": 0}
    assert oracle.score == {"value": 1, "low": 1, "high": 1}
    expected_score = (result.mean - blind.mean) / (oracle.mean - blind.mean)
    assert result.score.value == pytest.approx(expected_score)
    assert evaluate(baselines=["random", "oracle"]).score is None


def test_evaluate_caches_baseline_episodes_by_configuration(tmp_path, monkeypatch, episode_seeds):
    monkeypatch.setenv(episode_cache.CACHE_DIRECTORY_VARIABLE, str(tmp_path))

    def score_oracle(seeds, **options):
        episode_seeds.clear()
        options = {"baselines": "oracle", "max_episode_steps": STEP_COUNT} | options
        result = ss.evaluate(predict_red, "map", seeds, **options)
        return result.baselines["oracle"].returns.tolist(), episode_seeds[len(seeds) :]

    first_returns, _ = score_oracle([0, 1])
    (log_path,) = tmp_path.glob("*/oracle.jsonl")
    log_path.write_text(log_path.read_text() + "\n[2, 1.5")  # an interrupted write
    returns, computed_seeds = score_oracle([2, 1, 0])
    assert (returns[:0:-1], computed_seeds) == (first_returns, [2])
    assert score_oracle([2]) == (returns[:1], [])
    for options in {"fovea": 3}, {"split": "validation"}, {"max_episode_steps": 2}:
        assert score_oracle([0], **options)[1] == [0]
    monkeypatch.setattr(episode_cache, "_SOURCE_DIGEST", "edited")
    assert score_oracle([0])[1] == [0]
