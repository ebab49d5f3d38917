"""An untrained model, and the pure queries on the shipped one."""

from itertools import cycle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from secondsight import Move, Palette, Recolor
from secondsight.core.edits import encode
from secondsight.core.fixations import Fixations
from secondsight.forward_models.family import expect
from secondsight.metacog.families import FAMILIES
from secondsight.metacog.model import build_model
from secondsight.metacog.queries import would_look, would_see
from secondsight.metacog.settings import ModelSettings

RED = 1


@pytest.mark.long
@pytest.mark.slow
@pytest.mark.parametrize(("family", "color_count"), list(zip(FAMILIES, cycle((2, 32)))))
def test_build_model_networks_change_no_prediction(family, color_count, sample_points):
    settings = ModelSettings(family=family, colors=color_count, width=8)

    @jax.jit
    def predict_before_and_after(edit, fixations):
        model = build_model(settings, jax.random.key(0))
        belief = model.family.learn(fixations)
        edited = model.edit(belief, edit)
        revised = model.revise(belief, fixations)
        beliefs = [belief, edited, revised, model.learn(fixations)]
        return [expect(model.family, belief, fixations.points) for belief in beliefs]

    fixations = Fixations.from_arrays(jnp.array(sample_points[:64]), jnp.arange(64) % color_count)
    edit = encode(Recolor((0, 0), 1), Palette.of_size(color_count))
    before, *after = predict_before_and_after(edit, fixations)
    np.testing.assert_allclose(after, [before] * 3, atol=1e-5)


def test_uses_completer_only_for_few_fixations(mind):
    assert mind.model.uses_completer(384)
    assert not mind.model.uses_completer(385)
    assert not mind.model._replace(completer=None).uses_completer(1)


@pytest.mark.optimized
@pytest.mark.slow
def test_would_look_supports_vmap(mind, belief):
    move = encode(Move((-0.5, 0.5), (0, 0)), mind.palette)

    def locate_red(displacement):
        return would_look(mind.model, belief, move._replace(by=displacement), jnp.array(RED)).point

    actual = jax.jit(jax.vmap(locate_red))(jnp.array([[0.3, 0], [1.0, 0]]))
    np.testing.assert_allclose(actual, [[-0.2, 0.5], [0.5, 0.5]], atol=0.25)


@pytest.mark.optimized
@pytest.mark.slow
def test_would_see_is_differentiable_in_displacement(mind, belief):
    move = encode(Move((-0.5, 0.5), (0, 0)), mind.palette)

    def compute_log_probability_of_red(displacement):
        edit = move._replace(by=displacement)
        return jnp.log(would_see(mind.model, belief, edit, jnp.array([[0, 0.5]]))[0, RED])

    x_gradient, _ = jax.jit(jax.grad(compute_log_probability_of_red))(jnp.array([0.2, 0.0]))
    assert x_gradient > 1
