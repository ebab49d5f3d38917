"""The sampling of scenes with fixations and beliefs."""

import jax
import numpy as np
import shapely

from secondsight.core.parallel import map_batched
from secondsight.envs.worlds import World
from secondsight.forward_models.grid import GridFamily
from secondsight.sim.cases import draw_case, sample_cases, sample_observed_scene


def test_sample_cases_equals_draw_case():
    family = GridFamily()
    keys = jax.random.split(jax.random.key(0), 2)
    expected = map_batched(lambda key: draw_case(key, family, World()), batched=(keys,))
    actual = sample_cases(family, World(), keys)
    np.testing.assert_array_equal(actual.scene.vertices, expected.scene.vertices)
    np.testing.assert_allclose(actual.belief, expected.belief, atol=1e-4)


def test_sample_observed_scene_replaces_outlines_only_in_undrawn_scenes():
    def sample_vertices(key):
        world = World(drawn_fraction=0.5)
        observed = sample_observed_scene(key, world, fixation_count=1, concave_fraction=1.0)
        return observed.scene.vertices

    vertices = map_batched(sample_vertices, batched=(jax.random.split(jax.random.key(0), 32),))
    shapes = shapely.polygons(vertices)
    is_concave = shapely.area(shapes) < 0.999 * shapely.area(shapely.convex_hull(shapes))
    concave_fractions = is_concave.mean(axis=1)
    assert ((concave_fractions == 0) | (concave_fractions > 0.8)).all()
    assert 8 < (concave_fractions == 0).sum() < 24
