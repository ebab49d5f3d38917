"""The shipped M, applied to other families of F through `GridAdapter`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import secondsight as ss
from secondsight.core.fixations import Fixations
from secondsight.forward_models.siren import MlpFamily, apply_random_symmetry

FAMILY = MlpFamily()
REMOVE = ss.Remove((-0.5, 0.5))
RECOLOR = ss.Recolor((0.5, -0.5), "orange")
MOVE = ss.Move((-0.5, 0.5), (0.9, -0.1))
ADD = ss.Add([(0.1, 0.1), (0.9, 0.2), (0.5, 0.9)], "yellow")


class LinearFamily(ss.NetworkFamily):
    """Logits that are linear in the point. With `transposed`, their shape is invalid."""

    def __init__(self, scale, *, transposed=False):
        self.scale = scale
        self.transposed = transposed

    def blank(self):
        return {"weight": jnp.eye(7, 2)}

    def logits(self, belief, points):
        logits = self.scale * belief["weight"] @ points.T
        return logits.T if self.transposed else logits


@pytest.fixture(scope="module")
def mlp_mind(mind):
    return mind.adopt(FAMILY)


@pytest.fixture(scope="module")
def mlp_belief(mlp_mind, three_square_scene, sample_points):
    return mlp_mind.learn(sample_points, three_square_scene.sense(sample_points))


def compute_error_rate(mind, belief, scene, points):
    return (mind.expect(belief, points).argmax(axis=1) != scene.sense(points)).mean()


@pytest.mark.slow
@pytest.mark.parametrize("operator", [REMOVE, RECOLOR, MOVE, ADD])
def test_apply_edits_weights_from_any_initialization(
    operator, mlp_mind, mlp_belief, three_square_scene, sample_points, grid_points
):
    sensations = three_square_scene.sense(sample_points)
    fixations = Fixations.from_arrays(jnp.array(sample_points), jnp.array(sensations))
    initial_belief = FAMILY.sample_initial_belief(jax.random.key(1))
    independent_belief = jax.jit(FAMILY.learn)(fixations, initial_belief=initial_belief)
    edited_scene = three_square_scene.apply(operator)
    for belief in (mlp_belief, independent_belief):
        assert compute_error_rate(mlp_mind, belief, edited_scene, grid_points) > 0.07
        edited = mlp_mind.apply(belief, operator)
        assert compute_error_rate(mlp_mind, edited, edited_scene, grid_points) < 0.04


@pytest.mark.slow
def test_apply_is_equivariant_to_neuron_symmetries(mlp_mind, mlp_belief):
    key = jax.random.key(0)
    transformed = apply_random_symmetry(mlp_belief, key)
    actual = mlp_mind.apply(transformed, MOVE)
    expected = apply_random_symmetry(mlp_mind.apply(mlp_belief, MOVE), key)
    for actual_layer, expected_layer, old_layer in zip(actual, expected, transformed, strict=True):
        edit_size = abs(actual_layer.weight - old_layer.weight).mean()
        assert abs(actual_layer.weight - expected_layer.weight).mean() < 0.05 * edit_size


def test_apply_on_background_changes_no_weight(mlp_mind, mlp_belief):
    actual = mlp_mind.apply(mlp_belief, ss.Remove((0.5, 0.5)))
    jax.tree.map(np.testing.assert_array_equal, actual, mlp_belief)


@pytest.mark.long
@pytest.mark.slow
def test_adopted_mind_explains_solves_and_recovers(
    mlp_mind, mlp_belief, three_square_scene, sample_points, grid_points
):
    changed_scene = three_square_scene.apply(REMOVE)
    changed_belief = mlp_mind.learn(sample_points, changed_scene.sense(sample_points))
    assert isinstance(mlp_mind.explain(mlp_belief, changed_belief).named, ss.Remove)

    plan = mlp_mind.solve(mlp_belief, "blue", at=(0.5, 0.5), using=(ss.Move, ss.Remove))
    (move,) = plan.operators
    assert three_square_scene.apply(move).sense([plan.point]).tolist() == [3]

    agent = mlp_mind.agent(mlp_belief)
    agent.observe((-0.5, 0.5), "background")
    for _ in range(12):
        point = agent.act()
        agent.observe(point, changed_scene.sense([point])[0])
    assert compute_error_rate(mlp_mind, agent.belief, changed_scene, grid_points) < 0.04


@pytest.mark.parametrize(
    ("family", "expected_message"),
    [
        (MlpFamily(colors=3), "F has 3 colors, but the model has 7"),
        (MlpFamily, "an instance of"),
        (ss.NetworkFamily(), "needs the methods"),
        (LinearFamily(1.0, transposed=True), r"must be \[colors, n\]"),
    ],
)
def test_adopt_rejects_invalid_family(mind, family, expected_message):
    with pytest.raises(ss.InputError, match=expected_message):
        mind.adopt(family)


def test_adopt_rejects_mind_with_custom_editor(mind):
    custom_mind = mind.adopt(FAMILY, editor=lambda belief, edit: belief)
    with pytest.raises(ss.InputError, match="for its own F"):
        custom_mind.adopt(FAMILY)


def test_adopt_compiles_each_family_instance_with_its_editor(mind):
    for scale in (1.0, 3.0):
        adopted = mind.adopt(
            LinearFamily(scale), editor=lambda belief, edit: {"weight": 2 * belief["weight"]}
        )
        (probabilities,) = adopted.would_see(adopted.model.family.blank(), REMOVE, [(1, 0)])
        assert np.log(probabilities[0] / probabilities[1]) == pytest.approx(2 * scale, abs=1e-3)


def test_expect_accepts_layers_as_plain_pairs(mlp_mind, mlp_belief, grid_points):
    pairs = [(np.array(layer.weight), np.array(layer.bias)) for layer in mlp_belief]
    expected = mlp_mind.expect(mlp_belief, grid_points)
    np.testing.assert_array_equal(mlp_mind.expect(pairs, grid_points), expected)
