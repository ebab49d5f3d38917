import gymnasium
import numpy as np
import pytest

import secondsight as ss
from secondsight.agents.heuristics import GridScanPolicy
from secondsight.api.policy import AgentPolicy
from secondsight.sim import rollouts

MODEL_FREE_BASELINES = [
    "random",
    "stay while rewarded",
    "grid scan",
    "last point per color",
    "oracle",
]
STEP_COUNT = 64
SHORT_OPTIONS = {"baselines": MODEL_FREE_BASELINES, "max_episode_steps": STEP_COUNT}


@pytest.fixture
def scan_policy():
    return AgentPolicy(GridScanPolicy(7), ss.task("Search-v0").sensor)


def test_evaluate_uses_same_episodes_for_policy_and_baselines(scan_policy):
    result = ss.evaluate(scan_policy, "secondsight/Search-v0", seeds=[2, 3], **SHORT_OPTIONS)
    np.testing.assert_array_equal(result.returns, result.baselines["grid scan"].returns)
    means = {name: baseline.mean for name, baseline in result.baselines.items()}
    assert 2 * means["random"] < means["last point per color"] < means["oracle"] <= STEP_COUNT

    env = gymnasium.make("secondsight/Search-v0", split="test", max_episode_steps=STEP_COUNT)
    observation, _ = env.reset(seed=3)
    expected_return = 0
    for _ in range(STEP_COUNT):
        observation, reward, *_ = env.step(scan_policy(observation))
        expected_return += reward
    assert result.returns[1] == expected_return

    single_seed_result = ss.evaluate(scan_policy, seeds=[3], **SHORT_OPTIONS)
    for name in MODEL_FREE_BASELINES:
        assert single_seed_result.baselines[name].mean == result.baselines[name].returns[1]


def test_evaluate_rejects_policy_for_other_sensor(scan_policy):
    with pytest.raises(ss.InputError, match="made for saccades absolute"):
        ss.evaluate(scan_policy, saccades="relative")


def test_evaluate_reseeds_and_resets_policy_behind_proxy():
    calls = []

    class Policy:
        def reseed(self, seed):
            calls.append(seed)

        def reset(self):
            calls.append("reset")

    class Proxy:
        def __getattr__(self, name):
            return getattr(Policy(), name)

        def __call__(self, observation):
            return [0, 0]

    ss.evaluate(Proxy(), seeds=[4, 5], baselines=False, colors=3, max_episode_steps=1)
    assert calls == [4, "reset", 5, "reset"]


def test_evaluate_map_rewards_memory_but_not_prior():
    result = ss.evaluate(
        lambda _: np.zeros(9), "map", seeds=[0], saccades="relative", **SHORT_OPTIONS
    )
    assert not result.returns.any()
    assert 0 < result.baselines["grid scan"].mean < result.baselines["oracle"].mean


def test_evaluate_think_matches_random_baseline_to_action_fractions(task_options):
    actions = iter([0, 0, 0, 2] * 100)
    options = task_options["Think-v0"] | {"max_episode_steps": 96, "baselines": "random, as often"}
    result = ss.evaluate(lambda _: next(actions), "think", [0], **options)
    assert result.action_fractions.tolist() == [0.75, 0, 0.25, 0]
    actual = result.baselines["random, as often"].action_fractions
    np.testing.assert_allclose(actual, result.action_fractions, atol=0.1)


def test_evaluate_think_scores_all_baselines(task_options):
    # With this noise, every step is a surprise.
    options = task_options["Think-v0"] | {"max_episode_steps": 8, "noise": 1}
    baselines = ss.evaluate(lambda _: 0, "think", [0], **options, costs=(0, 99, 99, 99)).baselines
    assert len(baselines) == 10
    assert baselines["always revise"].action_fractions.tolist() == [0, 0, 1, 0]
    # The oracle takes the free action only after it has simulated all four.
    assert baselines["oracle"].action_fractions[0] > 0


@pytest.mark.slow
def test_evaluate_mind_policy_in_map_with_nondefault_sensor(mind):
    options = {"saccades": "relative", "sensation": "rgb", "fovea": 3, "max_episode_steps": 96}
    policy = mind.policy(gymnasium.make("secondsight/Map-v0", **options))
    assert ss.evaluate(policy, "map", range(3), baselines=False, **options).mean > 20


@pytest.mark.parametrize(
    ("selection", "expected"),
    [
        ("random", ["random"]),
        (iter(["oracle", "random"]), ["oracle", "random"]),
        (np.False_, []),
        ([], []),
        (True, MODEL_FREE_BASELINES),
    ],
)
def test_evaluate_scores_selected_baselines(monkeypatch, selection, expected):
    monkeypatch.setattr(rollouts, "load_compatible_mind", lambda *_: None)  # so no planner runs
    options = {"colors": 3, "max_episode_steps": 2}
    result = ss.evaluate(lambda _: [0, 0], seeds=[0], baselines=selection, **options)
    assert list(result.baselines) == expected


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"baselines": ["random", "psychic"]}, "unknown baseline 'psychic'"),
        ({"baselines": ""}, "unknown baseline ''"),
        ({"baselines": 2}, "baselines must be True, False"),
        ({"max_episode_steps": -1}, "max_episode_steps must be positive"),
        ({"run": ""}, "no model.json"),
    ],
)
def test_evaluate_rejects_invalid_option_before_calling_policy(options, expected_message):
    with pytest.raises(ss.InputError, match=expected_message):
        ss.evaluate(lambda _: pytest.fail("the policy was called"), colors=3, **options)


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ((None,), "policy must be a function"),
        ((len, "Hunt-v0"), "unknown task"),
        ((len, "search", 20), "such as range"),
        ((len, "search", []), "1 to 1,000,000"),
        ((len, "search", [None]), "contains None"),
        ((len,), "must have shape"),
    ],
)
def test_evaluate_rejects_invalid_arguments(arguments, expected_message):
    with pytest.raises(ss.InputError, match=expected_message):
        ss.evaluate(*arguments)
