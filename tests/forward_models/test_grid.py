import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.ndimage import map_coordinates

from secondsight.forward_models.grid import GridFamily


def test_logits_match_bilinear_reference_including_corners(sample_points):
    belief = jax.random.normal(jax.random.key(0), (3, 8, 8))
    points = jnp.array([*sample_points, (1, 1), (-1, -1), (1, -1)])
    x, y = (points.T + 1) * 3.5
    expected = [map_coordinates(plane, [y, x], order=1) for plane in belief]
    actual = GridFamily(colors=3, size=8).logits(belief, points)
    np.testing.assert_allclose(actual, expected, atol=1e-5)
