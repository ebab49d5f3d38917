"""`solve`, through `Mind.solve`. Plans are checked by applying them to the true scene.

Each combination of a mind, `using`, `strategy` and `at=None` compiles its own solver. Tests of plan
quality therefore share a few combinations with the shipped M, and the rest use `scripted_mind`.
"""

from functools import reduce

import numpy as np
import pytest

from secondsight import Add, Discovered, Move, Polygon, Recolor, Remove, Scene

REARRANGING = (Move, Remove)
# Points in `three_square_scene`.
ON_RED = (-0.5, 0.5)
ON_BLUE = (0.5, -0.5)
ON_BACKGROUND = (0.5, 0.5)


def sense_after_plan(scene, plan):
    """Return the name of the true color at the plan's point, after its operators."""
    edited_scene = reduce(Scene.apply, plan.operators, scene)
    return scene.palette.names[edited_scene.sense([plan.point])[0]]


def test_solve_empty_goal_needs_one_move(mind, belief, three_square_scene):
    plan = mind.solve(belief, "green", at=(0.6, 0.6))
    (operator,) = plan.operators
    assert isinstance(operator.named if isinstance(operator, Discovered) else operator, Move)
    assert not plan.paints
    assert sense_after_plan(three_square_scene, plan) == "green"
    assert np.linalg.norm(plan.point - (0.6, 0.6)) <= 0.05
    assert 0.8 < plan.confidence <= 1


@pytest.mark.slow
def test_solve_covered_goal_clears_obstacle_first(mind, belief, three_square_scene):
    # Red lies beneath blue, so moving it there is not enough.
    plan = mind.solve(belief, "red", at=ON_BLUE, using=REARRANGING)
    assert len(plan.operators) == 2
    assert sense_after_plan(three_square_scene, plan) == "red"
    one_step_plan = mind.solve(belief, "red", at=ON_BLUE, using=REARRANGING, max_steps=1)
    assert one_step_plan is None or one_step_plan.confidence < 0.6


def test_solve_two_candidates_moves_smaller_object(mind, make_square, sample_points):
    large_square = Polygon("red", make_square(-0.55, 0.5, 0.42))
    small_square = Polygon("red", make_square(0.6, 0.6, 0.2))
    scene = Scene([large_square, small_square])
    belief = mind.learn(sample_points, scene.sense(sample_points))
    plan = mind.solve(belief, "red", at=(0.1, -0.6))
    x, _ = plan.operators[0].at
    assert x > 0.4


def test_solve_background_request_clears_goal(mind, belief, three_square_scene):
    plan = mind.solve(belief, "background", at=ON_BLUE)
    assert sense_after_plan(three_square_scene, plan) == "background"


@pytest.mark.long
@pytest.mark.slow
def test_solve_color_already_at_goal_returns_empty_plan(mind, belief, three_square_scene):
    plan = mind.solve(belief, "red", at=ON_RED, using=REARRANGING)
    assert plan.operators == ()
    assert sense_after_plan(three_square_scene, plan) == "red"


@pytest.mark.long
@pytest.mark.slow
@pytest.mark.parametrize("at", [ON_BACKGROUND, ON_BLUE])
def test_solve_absent_color_by_rearranging_returns_none(mind, belief, at):
    assert mind.solve(belief, "yellow", at=at, using=REARRANGING) is None


@pytest.mark.long
@pytest.mark.slow
def test_solve_anywhere_visible_color_returns_empty_plan(scripted_mind, belief, three_square_scene):
    plan = scripted_mind.solve(belief, "red", using=REARRANGING)
    assert plan.operators == ()
    assert sense_after_plan(three_square_scene, plan) == "red"


@pytest.mark.long
@pytest.mark.slow
def test_solve_anywhere_absent_color_returns_none(scripted_mind, belief):
    assert scripted_mind.solve(belief, "yellow", using=REARRANGING) is None


@pytest.mark.long
@pytest.mark.slow
@pytest.mark.parametrize("at", [ON_BLUE, ON_BACKGROUND])
def test_solve_using_classes_restricts_operators(scripted_mind, belief, three_square_scene, at):
    plan = scripted_mind.solve(belief, "yellow", at=at, using=(Recolor, Add))
    assert {type(operator) for operator in plan.operators} <= {Recolor, Add}
    assert sense_after_plan(three_square_scene, plan) == "yellow"


@pytest.mark.long
@pytest.mark.slow
def test_solve_using_codes_restricts_operators(scripted_mind, belief, three_square_scene):
    removal_codes = [entry.code for entry in scripted_mind.codes if entry.kind == "remove"]
    assert scripted_mind.solve(belief, "red", at=ON_BACKGROUND, using=removal_codes) is None

    *_, move_code = (entry.code for entry in scripted_mind.codes if entry.kind == "move")
    plan = scripted_mind.solve(belief, "red", at=(0.1, 0.5), using=move_code)
    assert {operator.code for operator in plan.operators} == {move_code}
    assert sense_after_plan(three_square_scene, plan) == "red"


@pytest.mark.long
@pytest.mark.slow
def test_solve_absent_color_by_default_paints_with_discovered_operator(
    mind, belief, three_square_scene
):
    yellow = mind.palette.get_index("yellow")
    plan = mind.solve(belief, "yellow", at=ON_BACKGROUND)
    (operator,) = plan.operators
    assert isinstance(operator, Discovered)
    assert plan.paints
    assert three_square_scene.apply(operator.moved_to((0, 0))).sense([(0, 0)]) == yellow
    assert sense_after_plan(three_square_scene, plan) == "yellow"
    predicted_probability = mind.would_see(belief, operator, [plan.point])[0, yellow]
    assert predicted_probability == pytest.approx(plan.confidence, abs=1e-3)


@pytest.mark.long
@pytest.mark.slow
@pytest.mark.parametrize(("at", "expected_length"), [(ON_BACKGROUND, 1), (ON_BLUE, 2)])
def test_solve_coarse_strategy_succeeds(
    scripted_mind, belief, three_square_scene, at, expected_length
):
    options = {"at": at, "using": REARRANGING, "strategy": "coarse"}
    plan = scripted_mind.solve(belief, "red", **options)
    assert len(plan.operators) == expected_length
    assert sense_after_plan(three_square_scene, plan) == "red"
    assert scripted_mind.solve(belief, "orange", **options) is None


def test_solve_with_trained_policy_needs_fewer_editor_calls(trained_run):
    policy_call_count = trained_run.metrics["solve"]["calls"]["value"]
    search_call_count = trained_run.metrics["solve_discovered"]["visible"]["calls"]["value"]
    assert policy_call_count < search_call_count / 3
