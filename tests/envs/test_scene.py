"""Sensing, editing and sampling of `Scene`."""

import numpy as np
import pytest
import shapely

from secondsight import Add, InputError, Move, Polygon, Recolor, Remove, Scene

POINTS_ALONG_X = [(-0.2, 0), (0.1, 0), (0.5, 0), (0.8, 0)]


@pytest.fixture
def overlapping_scene(make_square):
    """A blue square that covers the right half of a red one."""
    return Scene([Polygon("red", make_square(0, 0)), Polygon("blue", make_square(0.3, 0))])


def get_unit_vectors(angles):
    return np.column_stack([np.cos(angles), np.sin(angles)])


def sample_star_outline(rng, vertex_count):
    angles = np.linspace(0, 2 * np.pi, vertex_count, endpoint=False) + rng.uniform(0, 6)
    radii = rng.uniform(0.05, 0.8, vertex_count)
    return radii[:, None] * get_unit_vectors(angles) + rng.uniform(-0.6, 0.6, 2)


@pytest.mark.slow
def test_sense_matches_shapely_on_million_points():
    rng = np.random.default_rng(0)
    concave_count = 0
    for seed in range(10):
        outlines = [sample_star_outline(rng, rng.integers(3, 30)) for _ in range(6)]
        star_scene = Scene([Polygon(color, outline) for color, outline in enumerate(outlines, 1)])
        scene = star_scene if seed % 2 else Scene.random(seed)
        points = rng.uniform(-1, 1, (100_000, 2))
        shapes = [shapely.Polygon(polygon.vertices) for polygon in scene.polygons]
        concave_count += sum(shape.area < 0.9 * shape.convex_hull.area for shape in shapes)
        expected = np.zeros(len(points), int)
        for polygon, shape in zip(scene.polygons, shapes, strict=True):
            expected[shapely.contains_xy(shape, *points.T)] = scene.palette.get_index(polygon.color)
        mismatched_points = shapely.points(points[scene.sense(points) != expected])
        edges = shapely.MultiLineString([shape.exterior.coords for shape in shapes])
        assert (shapely.distance(edges, mismatched_points) < 1e-5).all()
    assert concave_count > 20


@pytest.mark.parametrize(
    ("operator", "expected_names"),
    [
        (Remove((0.1, 0)), "red red background background"),
        (Remove((-0.2, 0)), "background blue blue background"),
        (Remove((0.8, 0.8)), "red blue blue background"),
        (Recolor((0.1, 0), "green"), "red green green background"),
        (Recolor((0.8, 0.8), "green"), "red blue blue background"),
        (Move((-0.2, 0), (0.6, 0)), "background blue blue red"),
        (Move((0.1, 0), (-0.6, 0)), "blue red background background"),
        (Move((0.1, 0), (9.8, 0)), "red red background background"),
        (Add([(0, -1), (1, 0), (0, 1)], "yellow"), "red yellow yellow yellow"),
    ],
)
def test_apply_respects_depth(overlapping_scene, operator, expected_names):
    actual = overlapping_scene.apply(operator).sense(POINTS_ALONG_X)
    expected = overlapping_scene.palette.get_indexes(expected_names.split())
    assert actual.tolist() == expected.tolist()


def test_apply_adds_beyond_slot_and_vertex_padding(make_square):
    scene = Scene()
    for index in range(10):
        scene = scene.apply(Add(make_square(0, 0, 0.9 - 0.08 * index), 1 + index % 6))
    scene = scene.apply(Add(0.1 * get_unit_vectors(np.arange(40) / 6.4), 6))
    assert len(scene.polygons) == 11
    assert scene.sense([(0, 0), (0.15, 0), (0.85, 0)]).tolist() == [6, 4, 1]


def test_sense_with_noise_gives_other_colors_at_that_rate(overlapping_scene):
    sensations = overlapping_scene.sense(np.tile((0.5, 0), (60_000, 1)), noise=0.3, seed=0)
    expected = [0.05, 0.05, 0.05, 0.7, 0.05, 0.05, 0.05]
    np.testing.assert_allclose(np.bincount(sensations) / len(sensations), expected, atol=0.006)


def test_random_is_determined_by_seed():
    assert Scene.random(3) == Scene.random(np.array(3)) != Scene.random(4)


@pytest.mark.parametrize("color_count", [2, 32])
def test_random_uses_every_foreground_color(color_count):
    scenes = [Scene.random(seed, color_count) for seed in range(80)]
    actual = {polygon.color for scene in scenes for polygon in scene.polygons}
    assert actual == set(scenes[0].palette.names[1:])


def test_sense_without_points_is_empty(overlapping_scene):
    assert overlapping_scene.sense([]).shape == (0,)


@pytest.mark.slow
def test_scene_accepts_maximum_size_and_refuses_larger():
    circle = get_unit_vectors(np.linspace(0, 2 * np.pi, 1024, endpoint=False))
    colors = [1 + index % 6 for index in range(256)]
    discs = [Polygon(color, circle * (1 - index / 256)) for index, color in enumerate(colors)]
    visible_points = [(1 - (index + 0.5) / 256, 0) for index in range(256)]
    assert Scene(discs).sense(visible_points).tolist() == colors
    with pytest.raises(InputError, match="at most 256"):
        Scene([*discs, discs[0]])
