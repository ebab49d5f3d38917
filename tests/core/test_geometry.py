import jax.numpy as jnp
import numpy as np
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st

from secondsight.core.geometry import compute_signed_distance, is_inside_polygon, lattice

NOTCHED_SQUARE = [(-0.8, -0.8), (0.8, -0.8), (0.8, 0.8), (0.0, -0.2), (-0.8, 0.8)]


def test_lattice_is_row_major_from_the_bottom_left():
    assert lattice(2).tolist() == [[-0.5, -0.5], [0.5, -0.5], [-0.5, 0.5], [0.5, 0.5]]


def test_compute_signed_distance_matches_shapely(sample_points):
    polygon = shapely.Polygon(NOTCHED_SQUARE)
    distance = shapely.distance(polygon.exterior, shapely.points(sample_points))
    expected = np.where(shapely.contains_xy(polygon, *sample_points.T), distance, -distance)
    actual = compute_signed_distance(jnp.array(NOTCHED_SQUARE), jnp.array(sample_points))
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_is_inside_polygon_counts_a_ray_through_a_vertex_once():
    diamond = jnp.array([(0.0, -0.5), (0.5, 0.0), (0.0, 0.5), (-0.5, 0.0)])
    points = jnp.array([(-0.9, 0.0), (0.0, 0.0), (-0.9, 0.5), (-0.9, -0.5)])
    assert is_inside_polygon(diamond, points).tolist() == [False, True, False, False]


@settings(derandomize=True, deadline=None, max_examples=20)
@given(rotation=st.integers(0, 4), is_reversed=st.booleans(), padding=st.integers(0, 2))
def test_is_inside_polygon_ignores_first_vertex_winding_and_padding(
    sample_points, rotation, is_reversed, padding
):
    vertices = np.roll(NOTCHED_SQUARE, rotation, axis=0)[:: -1 if is_reversed else 1]
    padded_vertices = jnp.array([*vertices, *[vertices[-1]] * padding])
    points = jnp.array(sample_points)
    expected = is_inside_polygon(jnp.array(NOTCHED_SQUARE), points)
    np.testing.assert_array_equal(is_inside_polygon(padded_vertices, points), expected)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(radii=st.lists(st.floats(0.02, 1.4), min_size=12, max_size=12), phase=st.floats(0, 1))
def test_is_inside_polygon_matches_shapely_on_star_polygons(sample_points, radii, phase):
    angles = 2 * np.pi * (phase + np.arange(12) / 12)
    vertices = np.float32(np.stack([np.cos(angles), np.sin(angles)], axis=1) * np.c_[radii])
    polygon = shapely.Polygon(vertices)
    is_off_outline = shapely.distance(polygon.exterior, shapely.points(sample_points)) > 1e-5
    actual = np.asarray(is_inside_polygon(jnp.array(vertices), jnp.array(sample_points)))
    expected = shapely.contains_xy(polygon, *sample_points.T)
    np.testing.assert_array_equal(actual[is_off_outline], expected[is_off_outline])
