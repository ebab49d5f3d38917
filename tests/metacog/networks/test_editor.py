import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from secondsight import Palette, Recolor, Remove
from secondsight.core.edits import encode
from secondsight.forward_models.grid import GridFamily
from secondsight.metacog.networks.editor import GridEditor
from secondsight.metacog.networks.layers import cast_hidden_layers


def test_editor_is_equivariant_to_color_permutation(mind, belief):
    order = jnp.array([0, 5, 6, 1, 2, 3, 4])  # red (1) becomes 3, and yellow (4) becomes 6
    expected = mind.apply(belief, Recolor((-0.5, 0.5), 4))[order]
    actual = mind.apply(belief[order], Recolor((-0.5, 0.5), 6))
    np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_cast_hidden_layers_leaves_geometry_and_output_in_float32():
    family = GridFamily(colors=2, size=4)

    def apply_editor(belief, edit):
        editor = GridEditor(family, nnx.Rngs(0), width=8, depth=1)
        return cast_hidden_layers(editor, jnp.bfloat16)(belief, edit)

    jaxpr = jax.make_jaxpr(apply_editor)(family.blank(), encode(Remove((0, 0)), Palette.of_size(2)))
    convolutions = [eqn for eqn in jaxpr.eqns if eqn.primitive.name == "conv_general_dilated"]
    assert {eqn.outvars[0].aval.dtype.name for eqn in convolutions} == {"bfloat16"}
    assert jaxpr.out_avals[0].dtype == jnp.float32
