import jax
import jax.numpy as jnp
import numpy as np

from secondsight import Add, Discovered, Move
from secondsight.core.constants import EditKind
from secondsight.core.discovered_operators import (
    SPOKE_COUNT,
    EncodedOperator,
    convert_from_edit,
    convert_to_edit,
)


def test_convert_from_edit_inverts_convert_to_edit():
    color_vector = [0.0, 1.0]  # index 1 of 4
    arguments = np.float32([0, 0, *color_vector, 0.1, -0.1, *[0.2] * SPOKE_COUNT])

    @jax.jit
    def convert_both_ways(arguments):
        operator = EncodedOperator(jnp.array(5), jnp.array([0.3, 0.4]), arguments)
        edit = convert_to_edit(operator, jnp.array(EditKind.ADD), 4)
        return edit.color, convert_from_edit(edit, operator.code, 4)

    color, actual = convert_both_ways(arguments)
    assert color == 1
    np.testing.assert_allclose(actual.arguments, arguments, atol=1e-6)


def test_moved_to_moves_the_named_operator():
    move = Discovered(0, (0.0, 0.0), (), Move((0, 0), (0.1, 0)))
    add = Discovered(1, (0.0, 0.0), (), Add([(0, 0), (0.25, 0), (0, 0.25)], "red"))
    assert move.moved_to((0.2, 0.5)).named == Move((0.2, 0.5), (0.1, 0))
    assert add.moved_to((0.5, 0)).named == Add([(0.5, 0), (0.75, 0), (0.5, 0.25)], "red")
