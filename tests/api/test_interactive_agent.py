"""The queries that `Mind.agent()` answers: `ask`, `needs` and `state_vector`."""

import numpy as np
import pytest

import secondsight as ss

pytestmark = pytest.mark.optimized

UNSEEN_POINT = (0.6, -0.4)


@pytest.fixture(scope="module")
def left_half_agent(mind, three_square_scene, sample_points):
    """An agent that has fixated only the left half of the scene."""
    points = sample_points[sample_points[:, 0] < 0][:300]
    return mind.agent(mind.learn(points, three_square_scene.sense(points)))


@pytest.mark.parametrize(
    ("point", "options", "expected_action"),
    [
        ((-0.5, 0.5), {"error": 5}, "answer"),
        (UNSEEN_POINT, {"error": 0.1}, "answer"),
        (UNSEEN_POINT, {"error": 20}, "look"),
        (UNSEEN_POINT, {"error": 20, "look": np.inf}, "decline"),
        (UNSEEN_POINT, {"error": 20, "noise": 0.8}, "decline"),
        (UNSEEN_POINT, {"error": 20, "coming": [(-0.9, 0.9)]}, "look"),
        (UNSEEN_POINT, {"error": 2, "look": 1, "coming": [UNSEEN_POINT], "delay": 1}, "decline"),
    ],
)
def test_ask_selects_lowest_expected_cost(left_half_agent, point, options, expected_action):
    response = left_half_agent.ask(point, decline=0.11, **options)
    assert response.act == expected_action == min(response.costs, key=response.costs.get)
    expected_cost = options["error"] * (1 - response.confidence)
    assert response.costs["answer"] == pytest.approx(expected_cost, abs=1e-4)


def test_ask_answers_after_one_fixation_unless_noisy(mind):
    agent = mind.agent()
    point = (0.3, 0.3)
    assert agent.ask(point, error=100).act == agent.ask("red", decline=np.inf).act == "look"
    agent.observe(point, "red")
    assert str(agent.ask(point, error=100)) == "It is red at (0.30, 0.30), 100% sure."
    assert agent.ask(point, error=10, noise=0.1, decline=1).act == "look"
    agent.observe(point, "red")
    assert agent.ask(point, error=10, noise=0.1, decline=1).act == "answer"
    agent.observe(point, "blue")
    assert agent.ask(point).color == "blue"


def test_ask_waits_for_informative_upcoming_fixation(left_half_agent):
    upcoming_points = [(-0.9, 0.9), UNSEEN_POINT, (0, 0.9)]
    response = left_half_agent.ask(UNSEEN_POINT, look=1, decline=1, coming=upcoming_points)
    assert (response.act, response.steps) == ("wait", 2)
    assert str(response) == "Ask me after 2 more fixations."


def test_ask_clarifies_only_color_with_two_objects(
    mind, three_square_scene, make_square, sample_points
):
    scene = three_square_scene.apply(ss.Add(make_square(0.5, 0.5, 0.2), "red"))
    agent = mind.agent(mind.learn(sample_points, scene.sense(sample_points)))
    red, blue, yellow = map(agent.ask, ("red", 3, "yellow"))
    assert (red.act, blue.act, yellow.act) == ("clarify", "answer", "decline")
    actual_points = [option.point for option in red.options]
    np.testing.assert_allclose(actual_points, [(-0.5, 0.5), (0.5, 0.5)], atol=0.08)
    assert str(red).startswith("Which red one: at (-0.")
    assert scene.sense([blue.point]) == 3


def test_needs_returns_only_unvisited_regions(left_half_agent):
    regions = left_half_agent.needs(above=0.05)
    assert len(regions) > 1
    assert all(region.point[0] > 0 and region.wrong > 0.05 for region in regions)


@pytest.mark.slow
def test_expect_is_calibrated_on_unvisited_half(mind, sample_points, grid_points):
    left_points = sample_points[sample_points[:, 0] < 0]
    right_points = grid_points[grid_points[:, 0] > 0]
    calibration_gaps = []
    for seed in range(64):
        scene = ss.Scene.random(seed=seed)
        probabilities = mind.expect(mind.learn(left_points, scene.sense(left_points)), right_points)
        accuracy = (probabilities.argmax(axis=1) == scene.sense(right_points)).mean()
        calibration_gaps.append(probabilities.max(axis=1).mean() - accuracy)
    assert abs(np.mean(calibration_gaps)) < 0.04


def test_state_vector_before_first_fixation_has_initial_values(mind):
    state_vector = mind.agent().state_vector
    nonzero_parts = {name: value for name, value in state_vector.parts.items() if value}
    assert nonzero_parts == {"confidence": 0.75, "accuracy": 0.75, "valence": 0.5}
    assert not state_vector.thinking


def test_state_vector_is_unchanged_by_act(mind, belief):
    agent = mind.agent(belief)
    agent.observe((-0.5, 0.5), "yellow")
    expected = agent.state_vector
    agent.act()
    assert agent.state_vector == expected


def test_state_vector_after_contradiction_opens_learned_gate(mind, belief):
    agent = mind.agent(belief, gate="learned")
    for point in (-0.5, 0.5), (-0.45, 0.5):
        agent.observe(point, "red")
    before = agent.state_vector
    agent.observe((-0.5, 0.45), "yellow")
    after = agent.state_vector
    assert (before.thinking, after.thinking) == (False, True)
    increased = [
        name for name, value in after.dimensions.items() if value > before.dimensions[name]
    ]
    assert increased == ["conflict", "importance", "affect"]
    assert all(0 <= value <= 1 for state in (before, after) for value in state.parts.values())


def test_gate_determines_revision_count(mind):
    scenes = [ss.Scene.random(seed) for seed in range(2)]

    def count_revisions(gate):
        agent = mind.agent(gate=gate)
        count = 0
        for step in range(120):
            point = agent.act()
            agent.observe(point, scenes[step // 60].sense([point])[0])
            count += agent.state_vector.thinking
        return count

    never, hurried, careful, always = map(
        count_revisions, ("never", "hurried", "careful", "always")
    )
    assert 0 == never < hurried < careful < always
    assert 0 < count_revisions({"affect": 1, "threshold": 0.4}) < 60


@pytest.mark.parametrize(
    ("call", "expected_message"),
    [
        (lambda mind: mind.agent().ask((0, 0), error=-1), "error must be"),
        (lambda mind: mind.agent().ask((0, 0), look=np.nan), "look must be"),
        (lambda mind: mind.agent().ask("mauve"), "unknown color"),
        (lambda mind: mind.agent().ask((0, 0), coming=np.zeros((65, 2))), "at most 64"),
        (lambda mind: mind.agent(gate="lazy"), "gate is one of always"),
        (lambda mind: mind.agent(gate={"affect": 1}), "threshold"),
        (lambda mind: mind.agent(gate={"affect": 0, "threshold": 0.5}), "positive weight"),
        (lambda mind: mind.agent(kind="random", gate="never"), "has no gate"),
    ],
)
def test_agent_rejects_invalid_arguments(mind, call, expected_message):
    with pytest.raises(ss.InputError, match=expected_message):
        call(mind)
