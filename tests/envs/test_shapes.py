"""Concave training shapes."""

import jax
import numpy as np
import shapely

from secondsight.envs.shapes import sample_concave_outlines
from secondsight.envs.worlds import World, sample_scene


def test_sample_concave_outlines_replaces_fraction_with_mostly_concave_shapes():
    scene = jax.jit(sample_scene)(jax.random.key(0), World(irregular_shape_fraction=0.05))

    def sample_vertices(key):
        return sample_concave_outlines(key, scene, fraction=0.25).vertices

    keys = jax.random.split(jax.random.key(1), 64)
    vertices = np.asarray(jax.jit(jax.vmap(sample_vertices))(keys))
    is_replaced = (vertices != np.asarray(scene.vertices)).any(axis=(2, 3))
    shapes = shapely.polygons(vertices[is_replaced])
    assert 0.18 < is_replaced.mean() < 0.32
    assert np.median(shapely.area(shapes) / shapely.area(shapely.convex_hull(shapes))) < 0.7
