"""The distribution of drawn scenes, alone and mixed with the standard world."""

import jax
import numpy as np
import pytest
import shapely
from scipy.spatial import KDTree

from secondsight.core.constants import EditKind
from secondsight.core.geometry import lattice
from secondsight.core.rng import CounterRng, sample_uniform
from secondsight.envs.drawn import SCENE_DRAW_SHAPE, build_occluded_bar
from secondsight.envs.polygons import survey
from secondsight.envs.worlds import World, is_scene_drawn, sample_edit, sample_scene

DRAWN_WORLD = World(drawn_fraction=1.0)
RNGS = [CounterRng.from_seed(seed) for seed in range(300)]


@pytest.fixture(scope="module")
def scenes():
    return [sample_scene(rng, DRAWN_WORLD) for rng in RNGS]


def test_sample_scene_drawn_has_1_to_24_convex_objects(scenes):
    counts = [scene.present.sum() for scene in scenes]
    assert (min(counts), max(counts)) == (1, 24)
    shapes = shapely.polygons(np.concatenate([scene.vertices[scene.present] for scene in scenes]))
    np.testing.assert_allclose(shapely.area(shapes), shapely.area(shapely.convex_hull(shapes)))
    assert shapely.area(shapes).min() > 0
    colors = np.concatenate([scene.colors[scene.present] for scene in scenes])
    assert set(colors.tolist()) == {1, 2, 3, 4, 5, 6}


def test_sample_scene_drawn_nearest_neighbor_error_is_4_percent(scenes):
    cells = lattice(64, np)
    points = np.random.default_rng(0).uniform(-1, 1, (2048, 2)).astype(np.float32)
    _, nearest_indexes = KDTree(points).query(cells)
    is_error = [survey(scene, points)[nearest_indexes] != survey(scene, cells) for scene in scenes]
    assert np.mean(is_error) == pytest.approx(0.04, abs=0.005)


def test_sample_scene_drawn_is_equal_in_numpy_and_jax(scenes):
    keys = jax.vmap(jax.random.key)(np.arange(32))
    actual = jax.jit(jax.vmap(lambda key: sample_scene(CounterRng.from_seed(key), DRAWN_WORLD)))(
        keys
    )
    for name in ("vertices", "colors", "present"):
        expected = np.stack([getattr(scene, name) for scene in scenes[:32]])
        np.testing.assert_allclose(getattr(actual, name), expected, atol=1e-4)


def test_sample_scene_mixture_selects_by_is_scene_drawn(scenes):
    world = World(drawn_fraction=0.3)
    is_drawn = [is_scene_drawn(rng, world) for rng in RNGS]
    assert np.mean(is_drawn) == pytest.approx(0.3, abs=0.07)
    for rng, drawn_scene, is_expected_drawn in zip(RNGS, scenes, is_drawn, strict=True):
        scene = sample_scene(rng, world)
        assert np.array_equal(scene.vertices, drawn_scene.vertices) == is_expected_drawn
        assert is_expected_drawn or 2 <= scene.present.sum() <= 5


def test_sample_edit_drawn_adds_discs_and_rectangles(scenes):
    edits = [
        sample_edit(rng.fold_in(7), scene, DRAWN_WORLD).edit
        for rng, scene in zip(RNGS, scenes, strict=True)
    ]
    added = [edit.vertices for edit in edits if edit.kind == EditKind.ADD]
    assert {len(np.unique(outline, axis=0)) for outline in added} >= {4, 12}


@pytest.mark.parametrize("color_count", [3, 7])
def test_build_occluded_bar_splits_bar_in_two(color_count):
    for rng in RNGS:
        drawn = build_occluded_bar(sample_uniform(rng, SCENE_DRAW_SHAPE), color_count)
        bar, occluder = shapely.polygons(drawn.vertices[:2])
        assert drawn.object_count == 2
        assert drawn.colors[0] != drawn.colors[1]
        assert shapely.get_num_geometries(bar - occluder) == 2
