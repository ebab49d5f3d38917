import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import secondsight as ss
from secondsight.core.edits import encode
from secondsight.core.fixations import Fixations
from secondsight.core.pytrees import tree_concatenate
from secondsight.core.validation import pad_rows
from secondsight.forward_models.family import predict_colors
from secondsight.forward_models.polytope.family import PolytopeFamily
from secondsight.forward_models.polytope.outline import convert_outline
from secondsight.forward_models.polytope.units import Units, select_strongest_units
from secondsight.metacog.networks.polytope.completer import PolytopeCompleter
from secondsight.metacog.networks.polytope.editor import PolytopeEditor
from secondsight.metacog.networks.polytope.scripted import ScriptedEditor

FAMILY = PolytopeFamily()
SCENE = ss.Scene(
    [
        ss.Polygon("blue", [(-0.8, -0.2), (0.8, -0.2), (0.8, 0.1), (-0.8, 0.1)]),
        ss.Polygon(
            "red", [(-0.4, -0.6), (0.4, -0.6), (0.4, -0.3), (0, -0.3), (0, 0.4), (-0.4, 0.4)]
        ),
        ss.Polygon("red", [(0.5, 0.5), (0.9, 0.6), (0.6, 0.9)]),
    ]
)
OPERATORS = [
    ss.Remove((-0.2, 0.3)),
    ss.Recolor((0.3, -0.5), "green"),
    ss.Move((0.5, 0), (0.1, 0.25)),
    ss.Add([(-0.9, 0), (-0.3, 0), (-0.3, 0.2), (-0.7, 0.2), (-0.7, 0.8), (-0.9, 0.8)], "purple"),
]
ROW_ORDER = np.random.default_rng(0).permutation(FAMILY.unit_count)
COLOR_ORDER = np.array([0, 4, 6, 1, 2, 3, 5])


@jax.jit
def apply_network(network, belief, argument):
    return network(belief, argument)


def randomize_weights(network):
    """Replace the zeros of the output layers, with which a network would ignore its inputs."""
    rng = np.random.default_rng(0)
    return jax.tree.map(
        lambda leaf: jnp.array(np.float32(leaf + rng.normal(0, 0.05, leaf.shape))), network
    )


def sort_rows(belief):
    rows = np.asarray(belief)
    units = Units.from_weights(belief)
    return rows[np.lexsort(np.round([units.offsets.sum(1), units.center[:, 0], units.depth], 3))]


@pytest.fixture(scope="module")
def exact_belief():
    """The polygons of `SCENE` as units, over the prior."""
    parts = [
        jax.jit(convert_outline)(
            jnp.array(pad_rows(np.array(polygon.vertices, np.float32), 16)),
            jax.nn.one_hot(SCENE.palette.get_index(polygon.color), 7),
            jnp.array(1.0 + index),
        )
        for index, polygon in enumerate(SCENE.polygons)
    ]
    return select_strongest_units(tree_concatenate(parts).to_weights(), unit_count=40)


@pytest.fixture(scope="module")
def soft_belief(exact_belief):
    units = Units.from_weights(exact_belief)
    return units._replace(log_slopes=units.log_slopes / 2).to_weights()


@pytest.fixture(scope="module")
def editor():
    return randomize_weights(PolytopeEditor(nnx.Rngs(0), width=8, depth=1))


@pytest.mark.parametrize("operator", OPERATORS, ids=lambda operator: type(operator).__name__)
def test_editor_is_equivariant_to_rows_and_colors(editor, soft_belief, operator):
    edit = encode(operator, SCENE.palette)
    edited = apply_network(editor, soft_belief, edit)
    assert not np.allclose(sort_rows(edited), sort_rows(soft_belief), atol=0.01)

    permuted_belief = FAMILY.permute_colors(soft_belief[ROW_ORDER], COLOR_ORDER)
    permuted_edit = edit._replace(color=jnp.array(COLOR_ORDER.argsort())[edit.color])
    actual = apply_network(editor, permuted_belief, permuted_edit)
    expected = FAMILY.permute_colors(edited, COLOR_ORDER)
    is_used = np.asarray(Units.from_weights(permuted_belief).existence > 0)
    np.testing.assert_allclose(actual[is_used], expected[ROW_ORDER][is_used], atol=1e-4)
    # A new unit may take any unused row.
    np.testing.assert_allclose(sort_rows(actual), sort_rows(expected), atol=1e-4)


def test_completer_is_equivariant_to_rows_and_colors(soft_belief, sample_points):
    completer = randomize_weights(PolytopeCompleter(nnx.Rngs(0), width=8, depth=1))
    points = sample_points[:64]
    fixations = Fixations.from_arrays(jnp.array(points), jnp.array(SCENE.sense(points)))
    completed = apply_network(completer, soft_belief, fixations)
    assert not np.allclose(completed, soft_belief, atol=0.01)

    permuted_belief = FAMILY.permute_colors(soft_belief[ROW_ORDER], COLOR_ORDER)
    permuted_sensations = jnp.array(COLOR_ORDER.argsort())[fixations.sensations]
    actual = apply_network(
        completer, permuted_belief, fixations._replace(sensations=permuted_sensations)
    )
    expected = FAMILY.permute_colors(completed[ROW_ORDER], COLOR_ORDER)
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_editor_on_background_returns_belief(editor, exact_belief):
    edit = encode(ss.Remove((-0.9, 0.9)), SCENE.palette)
    np.testing.assert_array_equal(apply_network(editor, exact_belief, edit), exact_belief)


@pytest.mark.parametrize("operator", OPERATORS, ids=lambda operator: type(operator).__name__)
def test_scripted_editor_matches_simulator(exact_belief, sample_points, operator):
    edited = apply_network(ScriptedEditor(FAMILY), exact_belief, encode(operator, SCENE.palette))
    actual = jax.jit(predict_colors)(FAMILY, edited, sample_points)
    assert (actual != SCENE.apply(operator).sense(sample_points)).mean() < 0.002


def test_add_to_full_belief_replaces_small_units(exact_belief):
    belief = exact_belief
    for x in np.linspace(-0.9, 0.9, FAMILY.unit_count):
        addition = ss.Add([(x, -0.95), (x + 0.03, -0.95), (x, -0.9)], "green")
        belief = apply_network(ScriptedEditor(FAMILY), belief, encode(addition, SCENE.palette))
    points = jnp.array([(0.5, 0), (-0.2, 0.3), (0.3, -0.5), (0.65, 0.65), (0.91, -0.94)])
    assert predict_colors(FAMILY, belief, points).tolist() == [3, 1, 1, 1, 2]
