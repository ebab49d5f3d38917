"""`Mind.explain`, and applying the discovered operators that it returns."""

import pytest

from secondsight import Add, Move, Polygon, Recolor, Remove, Scene

REMOVAL = Remove((-0.5, 0.5))
ADDITION = Add([(0.15, 0.15), (0.85, 0.2), (0.8, 0.8), (0.3, 0.7)], "yellow")
CHANGES = [REMOVAL, Recolor((0.5, -0.5), "orange"), Move((-0.5, 0.5), (0.55, -0.1)), ADDITION]


@pytest.fixture(scope="module")
def learn_scene(mind, sample_points):
    """A function that fits a belief to a whole scene."""
    return lambda scene: mind.learn(sample_points, scene.sense(sample_points))


def measure_accuracy(mind, belief, *, before, after, points):
    """Return the accuracy about the scene `after`, where it differs from `before` and elsewhere."""
    is_correct = mind.expect(belief, points).argmax(axis=1) == after.sense(points)
    is_changed = before.sense(points) != after.sense(points)
    return is_correct[is_changed].mean(), is_correct[~is_changed].mean()


@pytest.mark.parametrize("change", CHANGES)
def test_explain_operator_reproduces_and_names_change(
    mind, belief, three_square_scene, learn_scene, grid_points, change
):
    edited_scene = three_square_scene.apply(change)
    operator = mind.explain(belief, learn_scene(edited_scene))
    assert len(operator.arguments) == 18
    assert type(operator.named) is type(change)

    changed_accuracy, unchanged_accuracy = measure_accuracy(
        mind,
        mind.apply(belief, operator),
        before=three_square_scene,
        after=edited_scene,
        points=grid_points,
    )
    assert changed_accuracy > 0.85
    assert unchanged_accuracy > 0.94
    reproduced_colors = three_square_scene.apply(operator).sense(grid_points)
    assert (reproduced_colors == edited_scene.sense(grid_points)).mean() > 0.97


def test_explain_removal_transfers_to_other_scene(
    mind, belief, three_square_scene, learn_scene, grid_points
):
    operator = mind.explain(belief, learn_scene(three_square_scene.apply(REMOVAL)))
    operator = operator.moved_to((0.4, 0.2))
    assert not any(operator.arguments)

    other_scene = Scene([Polygon("purple", [(0, -0.1), (0.9, 0), (0.3, 0.7)])])
    edited_belief = mind.apply(learn_scene(other_scene), operator)
    changed_accuracy, _ = measure_accuracy(
        mind, edited_belief, before=other_scene, after=Scene([]), points=grid_points
    )
    assert changed_accuracy > 0.9


def test_moved_to_addition_applies_at_new_point(mind, belief, three_square_scene, learn_scene):
    operator = mind.explain(belief, learn_scene(three_square_scene.apply(ADDITION)))
    operator = operator.moved_to((0.5, -0.5))
    points = [(0.5, -0.5), (0.5, 0.5)]
    expected = [mind.palette.get_index(name) for name in ("yellow", "background")]
    assert mind.would_see(belief, operator, points).argmax(axis=1).tolist() == expected
    assert three_square_scene.apply(operator).sense(points).tolist() == expected


def test_explain_more_evidence_gives_belief_only_code(
    mind, belief, three_square_scene, sample_points
):
    sparse_belief = mind.learn(sample_points[:24], three_square_scene.sense(sample_points[:24]))
    operator = mind.explain(sparse_belief, belief)
    belief_only_codes = {entry.code for entry in mind.codes if entry.kind is None}
    assert operator.code in belief_only_codes
    assert len(belief_only_codes) >= 3
    assert three_square_scene.apply(operator) is three_square_scene


@pytest.mark.parametrize("seed", range(6))
def test_explain_two_fits_of_one_scene_gives_belief_only_code(
    mind, sample_points, grid_points, seed
):
    scene = Scene.random(seed)
    first_belief = mind.learn(sample_points, scene.sense(sample_points))
    second_belief = mind.learn(-sample_points, scene.sense(-sample_points))
    operator = mind.explain(first_belief, second_belief)
    assert operator.named is None
    predicted_colors = mind.would_see(first_belief, operator, grid_points).argmax(axis=1)
    assert (predicted_colors == scene.sense(grid_points)).mean() > 0.93
