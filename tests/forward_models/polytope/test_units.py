import jax
import jax.numpy as jnp
import numpy as np
import pytest
import shapely

from secondsight.core.pytrees import tree_concatenate, tree_take
from secondsight.core.validation import pad_rows
from secondsight.envs.shapes import HELD_OUT_SHAPES
from secondsight.forward_models.polytope.edges import compute_edges
from secondsight.forward_models.polytope.outline import convert_outline
from secondsight.forward_models.polytope.units import compute_probabilities

COLOR_COUNT = 3
STAR_ANGLES = np.arange(10) * np.pi / 5
OUTLINES = {
    **{name: np.array(outline) / 5 for name, outline in HELD_OUT_SHAPES.items()},
    "star": np.stack([np.cos(STAR_ANGLES), np.sin(STAR_ANGLES)], 1)
    * np.tile([[0.9], [0.3]], (5, 1)),
    "clockwise triangle": np.array([(-0.5, -0.4), (0.1, 0.7), (0.6, -0.3)]),
    "thin bar": np.array([(-0.9, -0.8), (-0.88, -0.82), (0.9, 0.83), (0.88, 0.85)]),
}
predict = jax.jit(compute_probabilities)


def build_units(outline, color=1, depth=1.0, vertex_count=16):
    vertices = jnp.array(pad_rows(np.array(outline, np.float32), vertex_count))
    return jax.jit(convert_outline)(vertices, jax.nn.one_hot(color, COLOR_COUNT), jnp.array(depth))


@pytest.fixture(scope="module")
def overlapping_squares(make_square):
    back = build_units(make_square(0, 0), color=1, depth=1.0)
    front = build_units(make_square(0.3, 0), color=2, depth=2.0)
    return tree_concatenate([tree_take(back, slice(2)), tree_take(front, slice(2))])


def assert_matches_shapely(outline, points, *, tolerance):
    """Compare the points that are further than `tolerance` from the outline."""
    polygon = shapely.Polygon(outline)
    is_clear = shapely.distance(polygon.boundary, shapely.points(points)) > tolerance
    units = build_units(outline, vertex_count=16 if len(outline) <= 16 else 64)
    actual = predict(units.to_weights(), points).argmax(axis=0) == 1
    expected = shapely.contains_xy(polygon, *points.T)
    np.testing.assert_array_equal(actual[is_clear], expected[is_clear])


@pytest.mark.parametrize("name", OUTLINES)
def test_convert_outline_matches_shapely(name, sample_points):
    assert_matches_shapely(OUTLINES[name], sample_points, tolerance=0.005)


def test_convert_outline_uses_one_unit_for_convex_polygon():
    assert build_units(OUTLINES["clockwise triangle"]).existence.sum() == 1


def test_compute_edges_returns_sides_of_polygon():
    edges = jax.jit(compute_edges)(tree_take(build_units([(0, 0), (0.4, 0), (0, 0.3)]), 0))
    np.testing.assert_allclose(np.sort(edges.lengths), [0] * 9 + [0.3, 0.4, 0.5], atol=1e-5)
    starts = sorted(np.round(edges.starts[edges.lengths > 0], 4).tolist())
    np.testing.assert_allclose(starts, [(0, 0), (0, 0.3), (0.4, 0)], atol=1e-4)


def test_compute_probabilities_composites_by_depth(overlapping_squares):
    units = overlapping_squares._replace(existence=jnp.array([1, 0, 0.6, 0]))
    points = jnp.array([(-0.2, 0), (0.15, 0), (0.5, 0), (0, 0.9)])
    prior = np.array([0.75, 0.125, 0.125])
    expected = [[0, 1, 0], [0, 0.4, 0.6], 0.4 * prior + [0, 0, 0.6], prior]
    for weights in (units.to_weights(), units.to_weights()[::-1]):
        np.testing.assert_allclose(predict(weights, points).T, expected, atol=1e-3)


def test_compute_probabilities_gradient_matches_finite_difference(overlapping_squares):
    soft = overlapping_squares._replace(log_slopes=jnp.full((4, 12), 2.0))
    weights = soft._replace(existence=0.8 * soft.existence).to_weights()
    direction = jax.random.normal(jax.random.key(0), weights.shape) * (soft.existence > 0)[:, None]
    points = jnp.array([(-0.2, 0), (0.15, 0), (0.5, 0), (0, 0.9)])

    def predict_front_color(step):
        return compute_probabilities(weights + step * direction, points)[2].sum()

    evaluate = jax.jit(predict_front_color)
    expected = float(evaluate(1e-3) - evaluate(-1e-3)) / 2e-3
    assert abs(expected) > 0.1
    np.testing.assert_allclose(jax.jit(jax.grad(predict_front_color))(0.0), expected, rtol=0.01)


def test_convert_outline_keeps_every_tooth_of_comb(sample_points):
    teeth = zip(np.linspace(0.9, -0.9, 41), [-0.6, 0.8] * 20 + [-0.6], strict=True)
    assert_matches_shapely([(-0.9, -0.8), (0.9, -0.8), *teeth], sample_points, tolerance=0.005)


def test_convert_outline_approximates_disc(sample_points):
    angles = np.arange(64) * np.pi / 32
    disc = 0.5 * np.stack([np.cos(angles), np.sin(angles)], axis=1)
    assert_matches_shapely(disc, sample_points, tolerance=0.05)
