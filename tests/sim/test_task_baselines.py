"""The baselines of Search-v1, WhatIf-v0 and Rearrange-v0, and the replays of their episodes."""

import gymnasium
import numpy as np
import pytest

import secondsight as ss
from secondsight.api.operator_models import LookupModel
from secondsight.envs.polygons import sense
from secondsight.envs.step_summary import Transition, render_transition
from secondsight.sim.baselines import SceneOracle
from secondsight.sim.rollouts import run_episode
from secondsight.sim.task_baselines import get_baselines
from secondsight.viewer.frame_layout import FrameLayout
from secondsight.viewer.video import export_episodes

in_each_task = pytest.mark.parametrize("name", ["Search-v1", "WhatIf-v0", "Rearrange-v0"])


def make_env(name, **options):
    return gymnasium.make(f"secondsight/{name}", split="validation", **options)


def compute_return(env, factory, *, seed_count=1):
    policy = factory(env)
    return sum(run_episode(env, policy, seed).rewards.sum() for seed in range(seed_count))


def record_baseline(name, baseline_name):
    env = make_env(name, max_episode_steps=24, noise=0)
    recorder = ss.RecordEpisodes(env, None, name=baseline_name)
    run_episode(recorder, get_baselines(env, None)[baseline_name].factory(env), seed=0)
    return recorder.episode


@in_each_task
def test_baselines_lie_between_blind_policies_and_oracle(name, three_square_scene):
    env = make_env(name, scene=three_square_scene, change_rate=0, max_episode_steps=64)
    baselines = get_baselines(env, None)
    returns = {key: compute_return(env, baseline.factory) for key, baseline in baselines.items()}
    blind_returns = [returns[key] for key in baselines if baselines[key].category == "blind"]
    assert returns["idle"] == 0
    assert max(blind_returns) < 0.1 * returns["oracle"]
    assert 0.1 * returns["oracle"] < returns["disc tracker"]
    assert max(returns.values()) == returns["oracle"]


@in_each_task
def test_blind_baselines_ignore_sensations(name):
    envs = [make_env(name, max_episode_steps=24, noise=noise) for noise in (0, 1)]
    for baseline in get_baselines(envs[0], None).values():
        if baseline.category == "blind":
            first, second = (run_episode(env, baseline.factory(env), 0).actions for env in envs)
            np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize(
    "operator",
    [ss.Remove((-0.5, 0.5)), ss.Recolor((-0.5, 0.5), 4), ss.Move((-0.5, 0.5), (0.4, 0.1))],
)
def test_lookup_model_is_exact_for_separate_objects(operator, three_square_scene):
    env = make_env("Map-v0", scene=three_square_scene)
    env.reset(seed=0)
    points = np.random.default_rng(0).uniform(-1, 1, (200, 2)).astype(np.float32)
    expected = np.eye(7)[three_square_scene.apply(operator).sense(points)]
    np.testing.assert_allclose(LookupModel(SceneOracle(env)).would_see(operator, points), expected)


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.optimized
@in_each_task
def test_mind_policy_earns_quarter_of_oracle_return(name, polytope_mind):
    env = make_env(name)
    oracle_return = compute_return(env, get_baselines(env, None)["oracle"].factory, seed_count=3)
    assert compute_return(env, polytope_mind.policy, seed_count=3) > 0.25 * oracle_return


@pytest.mark.parametrize(
    ("name", "baseline_name", "expected_text"),
    [
        ("Search-v1", "blind", "Answers with the circle"),
        ("WhatIf-v0", "oracle", "(100%); it is"),
        ("Rearrange-v0", "oracle", "Moves"),
    ],
)
def test_recorded_summaries_survive_saving(tmp_path, name, baseline_name, expected_text):
    episode = record_baseline(name, baseline_name)
    episode.save(tmp_path / "episode.npz")
    loaded = ss.Episode.load(tmp_path / "episode.npz")
    for actual, expected in zip(loaded.steps, episode.steps, strict=True):
        assert (actual.summary is None) == (expected.summary is None)
        if actual.summary is not None:
            assert actual.summary.text == expected.summary.text
            assert [mark[:2] for mark in actual.summary.marks] == [
                mark[:2] for mark in expected.summary.marks
            ]
    assert any(expected_text in step.summary.text for step in loaded.steps if step.summary)
    assert export_episodes([loaded], tmp_path / "frame.png") == 1


def test_recording_of_rearrange_follows_operations():
    episodes = [record_baseline("Rearrange-v0", name) for name in ("oracle", "idle")]
    steps = episodes[0].steps
    operation_steps = {index for index, step in enumerate(steps) if step.follows_operation}
    assert operation_steps
    assert operation_steps.isdisjoint(episodes[0].change_steps)
    assert all(sense(step.scene, step.point[None])[0] == step.sensation for step in steps)
    assert FrameLayout(episodes).step_count == len(steps)


def test_recording_of_rearrange_refuses_converted_actions():
    env = gymnasium.wrappers.ClipAction(make_env("Rearrange-v0"))
    recorder = ss.RecordEpisodes(env, None)
    recorder.reset(seed=0)
    with pytest.raises(ss.InputError, match="converts actions"):
        recorder.step(np.zeros(5))


def test_render_transition_shows_answer_and_reward():
    env = make_env("Search-v1", period=1).unwrapped
    env.reset(seed=0)
    previous_state = env.state
    env.step(np.zeros(5))

    def render_answer(x, reward):
        action = np.array([0, 0, x, 0.5, 1], np.float32)
        return render_transition(env.task, env.state, Transition(previous_state, action, reward))

    frame = render_answer(0.5, 1.0)
    assert (frame != render_answer(-0.5, 1.0))[:128].any()
    assert (frame != render_answer(0.5, -1.0))[128:].any()
