import jax
import pytest

from secondsight import Add, Move, Polygon, Recolor, Remove, Scene
from secondsight.core.edits import encode
from secondsight.metacog.networks.baselines import FloodFillEditor

apply_editor = jax.jit(lambda editor, belief, edit: editor(belief, edit))


@pytest.mark.parametrize(
    "operator",
    [
        Remove((-0.5, 0.5)),
        Remove((0.5, 0.5)),
        Recolor((-0.5, 0.5), "blue"),
        Move((-0.5, 0.5), (0.9, -0.1)),
        Add([(0, 0), (0.9, 0), (0, 0.9)], "green"),
    ],
)
def test_flood_fill_editor_edits_one_of_two_equal_objects(
    mind, make_square, sample_points, grid_points, operator
):
    scene = Scene([Polygon("red", make_square(-0.5, 0.5)), Polygon("red", make_square(0.5, -0.5))])
    belief = mind.learn(sample_points, scene.sense(sample_points))
    editor = FloodFillEditor(mind.model.family)
    edited = apply_editor(editor, belief, encode(operator, mind.palette))
    actual = mind.expect(edited, grid_points).argmax(axis=1)
    expected = scene.apply(operator).sense(grid_points)
    assert (actual == expected).mean() > 0.97
