"""Sensations, beliefs, operators and codes that come from another palette or another mind."""

import pickle
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import secondsight as ss
from secondsight.api.operator_codec import OperatorCodec
from secondsight.forward_models.belief_origin import BeliefOrigin, attach_origin, convert_belief

# No color but the background keeps its index, and the permutation is not its own inverse.
ROTATED_NAMES = ("background", "green", "blue", "yellow", "purple", "orange", "red")
UNRELATED_NAMES = ("floor", "cat", "dog", "cow", "hen", "pig", "fox")
DEFAULT_RED_INDEX = 1
ROTATED_RED_INDEX = ROTATED_NAMES.index("red")
RED_POINT = (-0.5, 0.5)


@pytest.fixture(scope="module")
def rotated_scene(three_square_scene):
    return ss.Scene(three_square_scene.polygons, ROTATED_NAMES)


@pytest.fixture(scope="module")
def rotated_mind(mind):
    return ss.Mind(mind.model, ss.Palette(ROTATED_NAMES))


@pytest.fixture(scope="module")
def renamed_mind(mind):
    return ss.Mind(mind.model, ss.Palette(UNRELATED_NAMES))


@pytest.fixture(scope="module")
def other_codebook_mind(mind):
    """The shipped model with a codebook in which the codes have other kinds."""
    operators = mind.model.operators
    codebook = jax.tree.map(lambda leaf: np.roll(leaf, 1, axis=0), operators.codebook)
    operators = operators._replace(codebook=jax.device_put(codebook))
    return ss.Mind(mind.model._replace(operators=operators), mind.palette)


@pytest.fixture(scope="module")
def discovered_recolor(mind):
    return next(
        operator
        for operator in mind.operators_at(RED_POINT)
        if isinstance(operator, ss.Discovered) and isinstance(operator.named, ss.Recolor)
    )


class LinearFamily(ss.NetworkFamily):
    def __init__(self, scale):
        self.scale = scale

    def logits(self, belief, points):
        return self.scale * np.asarray(belief["weight"]) @ np.asarray(points).T


def build_codec(mind):
    return OperatorCodec(mind.model.operators.codebook, mind.palette)


def copy_by_pickling(value):
    return pickle.loads(pickle.dumps(value))


def test_learn_converts_sensations_of_another_palette(mind, belief, rotated_scene, sample_points):
    actual = mind.learn(sample_points, rotated_scene.sense(sample_points))
    np.testing.assert_array_equal(actual, belief)


@pytest.mark.parametrize(
    "call_mind",
    [
        lambda mind, belief, points, colors: mind.learn(points, colors),
        lambda mind, belief, points, colors: mind.learn(points, colors, belief=belief),
        lambda mind, belief, points, colors: mind.abduce(belief, points, colors),
        lambda mind, belief, points, colors: mind.confidence(
            belief, [(0, 0)], "distance", (points, colors)
        ),
        lambda mind, belief, points, colors: mind.team([(points, colors)] * 2),
        lambda mind, belief, points, colors: mind.locate(belief, colors[0]),
        lambda mind, belief, points, colors: mind.apply(belief, ss.Recolor((0, 0), colors[0])),
        lambda mind, belief, points, colors: mind.agent().observe(RED_POINT, colors[0]),
        lambda mind, belief, points, colors: mind.agent().act(colors[0]),
    ],
)
def test_mind_rejects_a_sensed_color_that_its_palette_lacks(mind, belief, make_square, call_mind):
    scene = ss.Scene([ss.Polygon("cat", make_square(*RED_POINT))], UNRELATED_NAMES)
    colors = scene.sense([RED_POINT])
    with pytest.raises(ss.InputError, match="cannot convert 'cat'"):
        call_mind(mind, belief, [RED_POINT], colors)


def test_sense_records_the_palette_with_noise(rotated_scene):
    (sensation,) = rotated_scene.sense([RED_POINT], noise=1e-9, seed=0)
    assert ss.Palette().get_index(sensation) == DEFAULT_RED_INDEX


def test_expect_converts_a_grid_belief_of_another_palette(rotated_mind, belief):
    probabilities = rotated_mind.expect(belief, [RED_POINT, (0.5, -0.5), (0.5, 0.5)])
    actual = [ROTATED_NAMES[index] for index in probabilities.argmax(axis=1)]
    assert actual == ["red", "blue", "background"]


def test_expect_rejects_a_belief_with_other_color_names(renamed_mind, mind, belief):
    for foreign_belief in belief, mind.agent().belief:
        with pytest.raises(ss.InputError, match="belief is from a mind with another palette"):
            renamed_mind.expect(foreign_belief, [RED_POINT])


def test_with_names_keeps_indexes_unless_a_name_moves(three_square_scene):
    sensations = three_square_scene.sense([RED_POINT])
    renamed_palette = three_square_scene.palette.with_names(UNRELATED_NAMES)
    rotated_palette = three_square_scene.palette.with_names(ROTATED_NAMES)
    assert renamed_palette.get_indexes(sensations).tolist() == [DEFAULT_RED_INDEX]
    assert rotated_palette.get_indexes(sensations).tolist() == [ROTATED_RED_INDEX]


def test_get_indexes_converts_sensations_after_astype_insert_and_delete(three_square_scene):
    sensations = three_square_scene.sense([RED_POINT, RED_POINT])
    inserted = np.insert(sensations, 0, sensations[0])
    for derived in list(sensations.astype(int)), inserted, np.delete(sensations, 0):
        actual = ss.Palette(ROTATED_NAMES).get_indexes(derived)
        assert set(actual.tolist()) == {ROTATED_RED_INDEX}


def test_expect_reads_a_plain_array_by_index(renamed_mind, belief):
    for plain_belief in np.asarray(belief), copy_by_pickling(belief):
        assert renamed_mind.expect(plain_belief, [RED_POINT]).argmax() == DEFAULT_RED_INDEX


def test_convert_belief_compares_families_by_their_logits():
    belief = {"weight": jnp.asarray(np.ones((7, 2), np.float32))}
    attach_origin(belief, BeliefOrigin(LinearFamily(1), ss.Palette()))
    converted = convert_belief(belief, belief, BeliefOrigin(LinearFamily(1), ss.Palette()))
    assert converted["weight"] is belief["weight"]
    with pytest.raises(ss.InputError, match="another family"):
        convert_belief(belief, belief, BeliefOrigin(LinearFamily(2), ss.Palette()))
    with pytest.raises(ss.InputError, match="only a polytope or grid belief can be converted"):
        convert_belief(belief, belief, BeliefOrigin(LinearFamily(1), ss.Palette(ROTATED_NAMES)))


@pytest.mark.parametrize(
    "call_mind",
    [
        lambda mind, belief, operator, code: mind.apply(belief, operator),
        lambda mind, belief, operator, code: mind.apply(belief, operator.moved_to((0, 0))),
        lambda mind, belief, operator, code: mind.solve(belief, "red", using=[operator]),
        lambda mind, belief, operator, code: mind.solve(belief, "red", using=[ss.Move, code]),
        lambda mind, belief, operator, code: mind.explain(belief, belief, code),
    ],
)
def test_mind_rejects_codes_of_another_mind(
    other_codebook_mind, mind, belief, discovered_recolor, call_mind
):
    with pytest.raises(ss.InputError, match="discovered by another mind"):
        call_mind(other_codebook_mind, belief, discovered_recolor, mind.codes[1])


def test_encode_accepts_an_operator_that_is_rebuilt_or_from_the_same_model(
    mind, discovered_recolor
):
    codec = build_codec(ss.Mind(jax.tree.map(jnp.asarray, mind.model), mind.palette))
    expected = discovered_recolor
    rebuilt = ss.Discovered(expected.code, expected.at, expected.arguments, expected.named)
    assert rebuilt == expected
    for operator in rebuilt, copy_by_pickling(expected):
        assert codec.decode(codec.encode(operator)) == expected


def test_encode_converts_the_color_of_an_operator(rotated_mind, renamed_mind, discovered_recolor):
    codec = build_codec(rotated_mind)
    assert codec.decode(codec.encode(discovered_recolor)).named == discovered_recolor.named
    unconverted = codec.encode(replace(discovered_recolor, color_names=None))
    assert codec.decode(unconverted).named != discovered_recolor.named
    with pytest.raises(ss.InputError, match="operator is from a mind with another palette"):
        build_codec(renamed_mind).encode(discovered_recolor)
