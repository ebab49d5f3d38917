"""`Mind.team`: joint answers, debates and argument validation."""

import numpy as np
import pytest

import secondsight as ss

RED_CENTER = (-0.5, 0.5)
BLUE_CENTER = (0.5, -0.5)
NO_FIXATIONS = ([], [])


def sample_local_fixations(scene, center, seed, count=128):
    offsets = np.random.default_rng(seed).uniform(-0.5, 0.5, (count, 2))
    points = np.clip(center + offsets, -1, 1)
    return points, scene.sense(points)


def test_answer_uses_knowledge_of_any_member(mind, three_square_scene):
    red_fixations = sample_local_fixations(three_square_scene, RED_CENTER, seed=0)
    blue_fixations = sample_local_fixations(three_square_scene, BLUE_CENTER, seed=1, count=100)
    team = mind.team([red_fixations, blue_fixations, NO_FIXATIONS])
    assert team.answer([RED_CENTER, BLUE_CENTER]).colors.tolist() == [1, 3]
    assert team.answer([RED_CENTER, BLUE_CENTER], "majority").colors.tolist() == [0, 0]
    assert team.answer([]).colors.shape == (0,)


@pytest.mark.long
@pytest.mark.slow
def test_answer_adopts_change_that_one_member_observed(mind, belief, three_square_scene):
    scene = three_square_scene.apply(ss.Recolor(RED_CENTER, "yellow"))
    fixations = [
        sample_local_fixations(scene, center, seed=2, count=8)
        for center in (RED_CENTER, BLUE_CENTER, (0.5, 0.5))
    ]
    team = mind.team(fixations, belief)
    assert team.answer([RED_CENTER], "majority").colors.tolist() == [1]
    assert team.answer([RED_CENTER, BLUE_CENTER]).colors.tolist() == [4, 3]


@pytest.mark.slow
def test_debate_flags_member_that_missed_change(mind, three_square_scene):
    scene = three_square_scene.apply(ss.Remove(RED_CENTER))
    fixations = [
        sample_local_fixations(scene, np.add(RED_CENTER, (0.05 * index, 0)), seed=index)
        for index in range(5)
    ]
    unanimous = mind.team(fixations).debate(RED_CENTER, scene.sense)
    assert not unanimous.looks
    assert "nothing to argue" in str(unanimous)

    fixations[3] = sample_local_fixations(three_square_scene, RED_CENTER, seed=3)
    debate = mind.team(fixations).debate(RED_CENTER, scene.sense)
    assert debate.flagged == (3,)
    assert debate.expected[0].argmax() == 0
    assert not debate.faults
    # The dissenter is the expert if it is the most confident member, and otherwise the critic.
    assert 3 in (debate.roles["expert"], debate.roles["critic"])
    assert sorted(debate.roles.values()) == [0, 1, 2, 3, 4]
    assert "refutes member 3" in str(debate)


@pytest.mark.parametrize(
    ("call", "expected_message"),
    [
        (lambda mind, pairs: mind.team(pairs[:1]), "2 to 32"),
        (
            lambda mind, pairs: mind.team([pairs[0], ([(0, 0)], ["mauve"])]),
            "member 1: unknown color",
        ),
        (lambda mind, pairs: mind.team([pairs[0], 3]), "member 1: expected a pair"),
        (lambda mind, pairs: mind.team(pairs).answer([RED_CENTER], "loudest"), "unknown rule"),
        (lambda mind, pairs: mind.team(pairs).debate(RED_CENTER, len), "needs 5 members"),
    ],
)
def test_team_rejects_invalid_arguments(mind, three_square_scene, call, expected_message):
    pairs = [
        sample_local_fixations(three_square_scene, RED_CENTER, seed=0),
        sample_local_fixations(three_square_scene, BLUE_CENTER, seed=1),
        NO_FIXATIONS,
    ]
    with pytest.raises(ss.InputError, match=expected_message):
        call(mind, pairs)
