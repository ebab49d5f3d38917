"""The contract that every registered family of F must meet."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from secondsight.core.fixations import Fixations
from secondsight.core.pytrees import tree_take
from secondsight.forward_models.family import Family, expect, predict_colors, update_online
from secondsight.forward_models.inverse import locate
from secondsight.metacog.families import FAMILIES
from secondsight.metacog.model import build_family
from secondsight.metacog.settings import ModelSettings

pytestmark = pytest.mark.optimized


@pytest.fixture(scope="module", params=FAMILIES)
def family(request):
    return build_family(ModelSettings(family=request.param))


@pytest.fixture(scope="module")
def fixations(three_square_scene, sample_points):
    sensations = three_square_scene.sense(sample_points)
    return Fixations.from_arrays(jnp.array(sample_points), jnp.array(sensations))


@pytest.fixture(scope="module")
def fitted_belief(family, fixations):
    return jax.jit(family.learn)(fixations)


def compute_error_rate(family, belief, scene, points):
    return (predict_colors(family, belief, jnp.array(points)) != scene.sense(points)).mean()


def test_family_implements_protocol(family):
    assert isinstance(family, Family)


def test_blank_predicts_prior(family, grid_points):
    actual = expect(family, family.blank(), jnp.array(grid_points))
    expected = np.tile([0.75, *[0.25 / 6] * 6], (len(grid_points), 1))
    np.testing.assert_allclose(actual, expected, atol=1e-4)  # the polytope family has a floor


def test_learn_fits_scene(family, fitted_belief, three_square_scene, grid_points):
    assert compute_error_rate(family, fitted_belief, three_square_scene, grid_points) < 0.03


def test_update_online_fits_scene(family, fixations, three_square_scene, grid_points):
    belief = jax.jit(update_online)(family, family.blank(), tree_take(fixations, slice(1024)))
    assert compute_error_rate(family, belief, three_square_scene, grid_points) < 0.07


def test_update_online_preserves_distant_predictions(
    family, fitted_belief, three_square_scene, grid_points
):
    points = 0.5 + 0.1 * jax.random.normal(jax.random.key(0), (32, 2))
    new_fixations = Fixations.from_arrays(points, jnp.full(32, 4))
    updated = jax.jit(update_online)(family, fitted_belief, new_fixations)
    assert predict_colors(family, updated, jnp.array([[0.5, 0.5]])) == 4

    distant_points = grid_points[grid_points.min(axis=1) < -0.1]
    error_before = compute_error_rate(family, fitted_belief, three_square_scene, distant_points)
    error_after = compute_error_rate(family, updated, three_square_scene, distant_points)
    assert error_after < error_before + 0.02


def test_learn_and_local_update_ignore_invalid_rows(family, fixations, fitted_belief):
    def apply_local_update(fixations):
        return family.apply_local_update(fitted_belief, fixations, step_size=3.0, bandwidth=0.1)

    is_valid = jnp.arange(len(fixations.valid)) % 2 == 0
    masked = fixations.apply_mask(is_valid)
    corrupted = masked._replace(sensations=jnp.where(is_valid, masked.sensations, 5))
    for fit in (jax.jit(family.learn), jax.jit(apply_local_update)):
        jax.tree.map(np.testing.assert_array_equal, fit(corrupted), fit(masked))


def test_locate_finds_only_present_colors(family, fitted_belief, three_square_scene):
    locations = jax.jit(jax.vmap(locate, (None, None, 0)))(family, fitted_belief, jnp.arange(7))
    assert locations.is_found.tolist() == [True] * 4 + [False] * 3
    assert three_square_scene.sense(locations.point[:4]).tolist() == [0, 1, 2, 3]
    assert (locations.confidence[:4] > 0.9).all()


def test_expect_is_differentiable_in_point(family, fitted_belief):
    def predict_red(point):
        return expect(family, fitted_belief, point[None])[0, 1]

    # Just right of the red square, red becomes more probable toward the left.
    x_gradient, y_gradient = jax.grad(predict_red)(jnp.array([-0.19, 0.5]))
    assert x_gradient < -abs(y_gradient)
