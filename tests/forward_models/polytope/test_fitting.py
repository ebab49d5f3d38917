import jax
import jax.numpy as jnp
import numpy as np
import pytest

import secondsight as ss
from secondsight.core.fixations import Fixations
from secondsight.core.pytrees import tree_take
from secondsight.forward_models.family import expect
from secondsight.forward_models.polytope.evidence import summarize_evidence
from secondsight.forward_models.polytope.family import PolytopeFamily
from secondsight.forward_models.polytope.units import Units

pytestmark = pytest.mark.optimized

FAMILY = PolytopeFamily()
# A lattice would have whole rows within 0.003 of the squares' edges.
TEST_POINTS = np.random.default_rng(1).uniform(-1, 1, (4096, 2)).astype(np.float32)
predict = jax.jit(expect)


def make_rectangle(left, bottom, right, top):
    return [(left, bottom), (right, bottom), (right, top), (left, top)]


def get_objects(belief):
    """Return the object units from back to front."""
    units = Units.from_weights(belief)
    rows = np.flatnonzero(units.is_object)
    return tree_take(units, rows[np.argsort(units.depth[rows])])


def compute_error_rate(belief, scene):
    actual = predict(FAMILY, belief, TEST_POINTS).argmax(axis=1)
    return (actual != scene.sense(TEST_POINTS)).mean()


def test_learn_uses_one_unit_per_convex_object(learn_scene, three_square_scene):
    belief = learn_scene(three_square_scene)
    assert sorted(get_objects(belief).color.argmax(axis=1)) == [1, 2, 3]
    assert compute_error_rate(belief, three_square_scene) < 0.012


def test_learn_joins_bar_behind_occluder(learn_scene):
    bar = ss.Polygon("blue", make_rectangle(-0.9, -0.1, 0.7, 0.25))
    occluder = ss.Polygon("red", make_rectangle(-0.3, -0.4, 0.0, 0.4))
    objects = get_objects(learn_scene(ss.Scene([bar, occluder])))
    assert objects.color.argmax(axis=1).tolist() == [3, 1]


def test_learn_keeps_objects_on_a_larger_one_apart(learn_scene, make_square):
    polygons = [
        ss.Polygon("yellow", make_square(0, 0, 0.8)),
        ss.Polygon("red", make_square(-0.4, 0, 0.15)),
        ss.Polygon("red", make_square(0.4, 0, 0.15)),
    ]
    objects = get_objects(learn_scene(ss.Scene(polygons)))
    assert objects.color.argmax(axis=1).tolist() == [4, 1, 1]


def test_learn_covers_concave_object(learn_scene):
    outline = [(-0.6, -0.6), (0.6, -0.6), (0.6, -0.2), (-0.2, -0.2), (-0.2, 0.6), (-0.6, 0.6)]
    scene = ss.Scene([ss.Polygon("green", outline)])
    assert compute_error_rate(learn_scene(scene), scene) < 0.012


def test_learn_with_noise_adds_no_units(learn_scene, three_square_scene):
    belief = learn_scene(three_square_scene, noise=0.05)
    assert len(get_objects(belief).depth) == 3
    assert compute_error_rate(belief, three_square_scene) < 0.02


def test_learn_with_too_many_objects_keeps_the_largest(learn_scene, make_square):
    centers = np.linspace(-0.85, 0.85, 8)
    polygons = [
        ss.Polygon(1 + (column + 2 * row) % 5, make_square(x, y, 0.06))
        for row, y in enumerate(centers[:6])
        for column, x in enumerate(centers)
    ]
    large = ss.Polygon("orange", make_rectangle(-0.8, 0.6, 0.8, 0.9))
    objects = get_objects(learn_scene(ss.Scene([*polygons, large])))
    assert len(objects.depth) == 37
    assert 6 in objects.color.argmax(axis=1)


@pytest.mark.parametrize(
    ("is_observed", "unobserved_point"),
    [(lambda x, y: x < 0, (0.7, 0.0)), (lambda x, y: x**2 + y**2 > 0.4, (0.0, 0.0))],
    ids=["half", "ring"],
)
def test_learn_predicts_prior_where_unobserved(
    learn_scene, sample_points, is_observed, unobserved_point
):
    belief = learn_scene(ss.Scene([]), valid=is_observed(*sample_points.T))
    background = predict(FAMILY, belief, jnp.array([unobserved_point, (-0.8, 0.8)]))[:, 0]
    np.testing.assert_allclose(background, [0.75, 1.0], atol=0.02)


def test_learn_without_valid_rows_returns_blank(learn_scene, three_square_scene):
    np.testing.assert_array_equal(learn_scene(three_square_scene, valid=False), FAMILY.blank())


def test_learn_from_initial_belief_corrects_edges(learn_scene, three_square_scene, sample_points):
    units = Units.from_weights(learn_scene(three_square_scene))
    inflated = units._replace(offsets=units.offsets + 0.025).to_weights()
    sensations = jnp.array(three_square_scene.sense(sample_points))
    fixations = Fixations.from_arrays(jnp.array(sample_points), sensations)
    refined = jax.jit(FAMILY.learn)(fixations, initial_belief=inflated)
    before = compute_error_rate(inflated, three_square_scene)
    assert compute_error_rate(refined, three_square_scene) < before / 2


@pytest.mark.parametrize("noise", [0.0, 0.05])
def test_summarize_evidence_estimates_noise_and_spacing(three_square_scene, sample_points, noise):
    sensations = jnp.array(three_square_scene.sense(sample_points, noise=noise, seed=0))
    fixations = Fixations.from_arrays(jnp.array(sample_points), sensations)
    evidence = jax.jit(summarize_evidence, static_argnums=1)(fixations, 7)
    assert evidence.noise_rate == pytest.approx(noise, rel=0.35)
    assert evidence.spacings.mean() == pytest.approx(2 / 2048**0.5, rel=0.05)
