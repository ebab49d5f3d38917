"""The distributions of sampled scenes and edits."""

import jax
import numpy as np
import pytest
import shapely

from secondsight import Polygon, Scene
from secondsight.core.constants import EditKind
from secondsight.core.geometry import lattice
from secondsight.core.rng import CounterRng
from secondsight.envs.polygons import sense
from secondsight.envs.worlds import World, sample_edit, sample_scene


def create_keys(count):
    return jax.random.split(jax.random.key(0), count)


def sample_scenes(world):
    return jax.device_get(jax.jit(jax.vmap(sample_scene, (0, None)))(create_keys(400), world))


def to_shapely_polygons(scenes):
    outlines = scenes.vertices[scenes.present]
    return [shapely.Polygon(Polygon(1, outline).vertices) for outline in outlines]


def count_vertices(shape):
    return len(shape.exterior.coords) - 1


def test_sample_scene_standard_world_matches_specification():
    scenes = sample_scenes(World())
    shapes = to_shapely_polygons(scenes)
    assert set(scenes.present.sum(axis=1).tolist()) == {2, 3, 4, 5}
    assert set(map(count_vertices, shapes)) == {3, 4, 5, 6, 7, 8}
    assert all(shape.is_valid for shape in shapes)
    # n/2 sin(2 pi/n) E[radius^2] E[dent]^2, averaged over n, is 0.261 before the angles' jitter.
    assert np.mean([shape.area for shape in shapes]) == pytest.approx(0.26, abs=0.015)


def test_sample_scene_training_world_has_concave_thin_and_many_sided_shapes():
    shapes = to_shapely_polygons(sample_scenes(World().get_training_distribution()))
    assert any(shape.area < 0.7 * shape.convex_hull.area for shape in shapes)
    assert any(shape.area < 0.02 * shape.length**2 for shape in shapes)
    assert max(map(count_vertices, shapes)) == 12


def test_sample_edit_is_uniform_in_kind_and_selects_by_visible_area(make_square):
    # The blue square covers one quarter of the red one.
    polygons = [Polygon("red", make_square(0, 0, 0.6)), Polygon("blue", make_square(0.3, 0.3))]
    scene = Scene(polygons).to_arrays(xp=np)
    sample_edits = jax.jit(
        jax.vmap(lambda key, scene: sample_edit(key, scene, World()).edit, (0, None))
    )
    edits = jax.device_get(sample_edits(create_keys(4000), scene))
    selected_colors = sense(scene, edits.at)
    np.testing.assert_allclose(np.bincount(edits.kind) / 4000, 0.25, atol=0.025)
    np.testing.assert_allclose(np.bincount(selected_colors) / 4000, [0, 0.75, 0, 0.25], atol=0.025)
    is_recolor = edits.kind == EditKind.RECOLOR
    assert (edits.color != selected_colors)[is_recolor].all()
    assert set(edits.color[is_recolor].tolist()) == {1, 2, 3, 4, 5, 6}
    assert 0.59 < abs(edits.by[edits.kind == EditKind.MOVE]).max() <= 0.6


@pytest.mark.slow
@pytest.mark.parametrize("color_count", [2, 7])
def test_sample_edit_stays_visible_after_thousands_of_edits(color_count):
    world = World(color_count)
    points = lattice(32)

    def apply_random_edit(scene, key):
        edited_scene = sample_edit(key, scene, world).edited_scene
        return edited_scene, (sense(edited_scene, points) != sense(scene, points)).any()

    initial_scene = sample_scene(CounterRng.from_seed(0), world)
    _, is_visible = jax.lax.scan(apply_random_edit, initial_scene, create_keys(5000))
    assert np.asarray(is_visible)[-500:].mean() > 0.85
