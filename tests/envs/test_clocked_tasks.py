"""The rules of Search-v1, WhatIf-v0 and Rearrange-v0, and what their observations reveal."""

import gymnasium
import numpy as np
import pytest

import secondsight as ss
from secondsight.api.question_policies import decode_operator
from secondsight.envs.what_if import Question

RED_CENTER = (-0.5, 0.5)
COLOR_CENTERS = {1: RED_CENTER, 2: (-0.5, -0.5), 3: (0.5, -0.5)}


def make_static_env(name, scene, **options):
    return gymnasium.make(f"secondsight/{name}", scene=scene, change_rate=0, noise=0, **options)


def collect_observations(name, *, action_seed, step_count=40, **options):
    env = gymnasium.make(f"secondsight/{name}", **options)
    env.action_space.seed(action_seed)
    observations = [env.reset(seed=0)[0]]
    return observations + [env.step(env.action_space.sample())[0] for _ in range(step_count)]


def reset_to_target(env, target):
    for seed in range(100):
        observation, _ = env.reset(seed=seed)
        if observation["target"] == target:
            return observation
    raise AssertionError(f"no seed below 100 has target {target}")


@pytest.mark.parametrize(
    ("answer", "commitment", "expected_reward", "expected_label"),
    [
        (RED_CENTER, 1, 1, 1),
        ((-0.25, 0.5), 1, -0.5, 1),  # the point is red, but its disc is not
        ((0.5, 0.5), 1, -0.5, 0),
        (RED_CENTER, 0, 0, 1),
    ],
)
def test_search_scores_only_last_answer_of_period(
    three_square_scene, answer, commitment, expected_reward, expected_label
):
    env = make_static_env("Search-v1", three_square_scene, period=2, penalty=0.5)
    assert reset_to_target(env, 1)["countdown"] == 1
    observation, reward, _, _, info = env.step([0, 0, *answer, commitment])
    assert (observation["countdown"], observation["target"], reward, info["label"]) == (0, 1, 0, -1)
    _, reward, _, _, info = env.step([0, 0, *answer, commitment])
    assert (reward, info["label"]) == (expected_reward, expected_label)


def test_search_targets_depend_on_neither_actions_nor_scene(three_square_scene):
    episodes = [
        collect_observations("Search-v1", action_seed=0, period=1),
        collect_observations("Search-v1", action_seed=1, period=1, scene=three_square_scene),
    ]
    first, second = ([observation["target"] for observation in episode] for episode in episodes)
    assert first == second
    assert set(first) == {1, 2, 3, 4, 5, 6}


def test_what_if_questions_do_not_depend_on_actions():
    first, second = (collect_observations("WhatIf-v0", action_seed=seed) for seed in (0, 1))
    for key in Question._fields:
        np.testing.assert_array_equal([row[key] for row in first], [row[key] for row in second])
    assert np.flatnonzero([row["operator"] for row in first]).tolist() == list(range(3, 41, 4))


def test_what_if_label_matches_edited_scene_and_mostly_depends_on_operator():
    env = gymnasium.make("secondsight/WhatIf-v0", period=1, change_rate=0)
    is_dependent = []
    for seed in range(30):
        observation, _ = env.reset(seed=seed)
        scene = env.unwrapped.scene
        for _ in range(6):
            probe = [observation["probe"]]
            (expected,) = scene.apply(decode_operator(observation)).sense(probe)
            is_dependent.append(expected != scene.sense(probe)[0])
            observation, reward, _, _, info = env.step(np.zeros(9))
            assert (info["label"], reward) == (expected, 0)
    assert np.mean(is_dependent) > 0.5


def test_what_if_reward_is_reduction_of_squared_error():
    env = gymnasium.make("secondsight/WhatIf-v0", period=1)
    env.reset(seed=0)
    prediction = np.array([0.5, 0.25, 0, 0, 0, 0, 0])
    for _ in range(8):
        prior = env.unwrapped.task.get_prior(env.unwrapped.state.question)
        _, reward, _, _, info = env.step([0, 0, *prediction])
        truth = np.eye(7)[info["label"]]
        completed = prediction + 0.25 * prior
        expected = ((prior - truth) ** 2).sum() - ((completed - truth) ** 2).sum()
        assert prior.min() > 0
        assert prior.sum() == pytest.approx(1, abs=1e-6)
        assert reward == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(("name", "key"), [("WhatIf-v0", "operator"), ("Rearrange-v0", "target")])
def test_empty_scene_has_no_question(name, key):
    observations = collect_observations(name, action_seed=0, polygons=(0, 0), change_rate=0)
    assert not any(observation[key] for observation in observations)


def test_rearrange_goal_is_unmet_and_one_move_meets_it(three_square_scene):
    env = make_static_env("Rearrange-v0", three_square_scene, period=2, goal_points=4)
    outcomes = []
    for seed in range(8):
        observation, _ = env.reset(seed=seed)
        target, goal = observation["target"], observation["goal"].reshape(4, 2)
        assert target not in three_square_scene.sense(goal)
        center = goal.mean(axis=0)
        assert env.step([*COLOR_CENTERS[target], 0, 0, 0])[1] == 0
        _, reward, _, _, info = env.step([0, 0, 1, *center])
        move = ss.Move(COLOR_CENTERS[target], center - COLOR_CENTERS[target])
        is_met = (three_square_scene.apply(move).sense(goal) == target).all()
        assert (reward, info["solved"]) == (pytest.approx(is_met - 0.2), is_met)
        outcomes.append(is_met)
    assert any(outcomes)


def test_rearrange_charges_for_operation_that_hits_nothing(three_square_scene):
    env = make_static_env("Rearrange-v0", three_square_scene, operation_cost=0.3)
    env.reset(seed=0)
    assert env.step([0, 0, -1, 0, 0])[1] == pytest.approx(-0.3)
    assert env.unwrapped.scene.polygons == three_square_scene.polygons


def test_rearrange_replaces_removed_polygon_at_next_goal(three_square_scene):
    env = make_static_env("Rearrange-v0", three_square_scene, period=3)
    env.reset(seed=0)
    outcomes = []
    for operation in 0, -1, 0, 0, 0, 0:
        *_, info = env.step([*RED_CENTER, operation, 0, 0])
        outcomes.append((len(env.unwrapped.scene.polygons), info["changed"]))
    assert outcomes == [(3, False), (2, False), (3, True), (3, False), (3, False), (3, False)]


def test_rearrange_move_keeps_polygon_center_in_field(three_square_scene):
    env = make_static_env("Rearrange-v0", three_square_scene)
    env.reset(seed=0)
    env.step([-0.75, 0.25, 0, 0, 0])
    env.step([0, 0, 1, 1, 1])
    center = np.mean(env.unwrapped.scene.polygons[0].vertices, axis=0)
    np.testing.assert_allclose(center, (0.95, 0.95), atol=1e-6)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("Search-v1", {"answer_radius": -1}),
        ("WhatIf-v0", {"period": 0}),
        ("Rearrange-v0", {"goal_points": 9}),
    ],
)
def test_make_refuses_invalid_task_option(name, options):
    with pytest.raises(ss.InputError, match=next(iter(options))):
        gymnasium.make(f"secondsight/{name}", **options)
