import jax
import numpy as np

from secondsight.core.pytrees import FlatTree, pytree_dataclass


def test_pytree_dataclasses_with_equal_fields_do_not_share_compiled_code():
    def build_scaler(factor):
        @pytree_dataclass
        class Scaler:
            value: float

            def scale_value(self):
                return self.value * factor

        return Scaler(1.0)

    # Equal structures are what lets `jit` confuse two classes, which it does only for some hashes.
    assert jax.tree.structure(build_scaler(1)) != jax.tree.structure(build_scaler(2))
    scale_value = jax.jit(lambda scaler: scaler.scale_value())
    assert [scale_value(build_scaler(factor)) for factor in range(16)] == list(range(16))


def test_flat_tree_unflattens_inside_jit():
    expected = {"weights": np.float32([1, 2]), "layers": (np.float32(3), None)}
    actual = jax.jit(FlatTree.unflatten)(FlatTree.from_tree(expected))
    np.testing.assert_equal(jax.device_get(actual), expected)
