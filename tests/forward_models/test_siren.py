import jax
import jax.numpy as jnp
import numpy as np
import pytest

from secondsight import InputError
from secondsight.core.fixations import Fixations
from secondsight.core.geometry import lattice
from secondsight.core.pytrees import tree_take
from secondsight.experiments.weight_records import sample_meta_learning_fixations
from secondsight.forward_models.family import compute_surprisal, predict_colors
from secondsight.forward_models.siren import MlpFamily, apply_random_symmetry, compute_sine

FAMILY = MlpFamily()
fit_belief = jax.jit(FAMILY.learn)


def sense_fixations(scene, points):
    return Fixations.from_arrays(jnp.array(points), jnp.array(scene.sense(points)))


def test_compute_sine_matches_numpy_in_value_and_gradient():
    angles = np.linspace(-1000, 1000, 200_001, dtype=np.float32)
    values, gradients = jax.jit(jax.vmap(jax.value_and_grad(compute_sine)))(angles)
    np.testing.assert_allclose(values, np.sin(np.float64(angles)), atol=1e-6, rtol=0)
    np.testing.assert_allclose(gradients, np.cos(np.float64(angles)), atol=1e-4, rtol=0)


def test_learn_fits_fixations_in_raster_order(three_square_scene, grid_points):
    fixations = sense_fixations(three_square_scene, grid_points)
    predicted = predict_colors(FAMILY, fit_belief(fixations), fixations.points)
    assert (predicted != fixations.sensations).mean() < 0.02


def test_learn_without_fixations_returns_blank(grid_points):
    actual = fit_belief(Fixations.init_empty(len(grid_points)))
    jax.tree.map(np.testing.assert_array_equal, actual, FAMILY.blank())


@pytest.mark.parametrize(("permute", "flip_signs"), [(True, False), (False, True)])
def test_apply_random_symmetry_changes_weights_but_not_logits(
    permute, flip_signs, three_square_scene, sample_points
):
    belief = fit_belief(sense_fixations(three_square_scene, sample_points))
    transformed = apply_random_symmetry(
        belief, jax.random.key(0), permute=permute, flip_signs=flip_signs
    )
    assert (transformed[1].weight != belief[1].weight).mean() > 0.3
    actual = FAMILY.logits(transformed, lattice(8))
    np.testing.assert_allclose(actual, FAMILY.logits(belief, lattice(8)), atol=1e-4)


@pytest.mark.long
@pytest.mark.optimized
@pytest.mark.slow
def test_fit_initialization_lowers_loss_on_new_scenes():
    scenes = jax.device_put(sample_meta_learning_fixations(7))
    meta_learned = FAMILY.fit_initialization(tree_take(scenes, slice(512)), round_count=64)

    @jax.jit
    def compute_held_out_loss(family):
        def compute_scene_loss(fixations):
            return compute_surprisal(family, family.learn(fixations), fixations).mean()

        return jax.vmap(compute_scene_loss)(tree_take(scenes, slice(512, 576))).mean()

    assert compute_held_out_loss(meta_learned) < 0.95 * compute_held_out_loss(FAMILY)


def test_mlp_family_rejects_initialization_of_wrong_size():
    with pytest.raises(InputError, match="must have 1152 weights, got 2"):
        MlpFamily(initialization=(1.0, 2.0))
