from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import safetensors.numpy
from flax import nnx

from secondsight import InputError
from secondsight.core.discovered_operators import EncodedOperator
from secondsight.core.pytrees import pytree_dataclass
from secondsight.core.schema import INLINE, SchemaError, stored_as
from secondsight.core.tensors import (
    flatten_by_stored_key,
    read_tensors,
    restore_tree,
    save_tree,
    unflatten_by_stored_key,
)


@stored_as(bias="z", weights="a")
class RenamedNetwork(nnx.Module):
    """Its attributes sort in the opposite order to their stored names."""

    def __init__(self):
        self.bias = nnx.Param(np.float32([1]))
        self.weights = nnx.Param(np.float32([2, 3]))
        self.width = 2


class UserNetwork(nnx.Module):
    def __init__(self):
        self.layers = nnx.List([nnx.Param(np.float32(index)) for index in range(11)])
        self.head = RenamedNetwork()


@stored_as(second="1", first="0")
@pytree_dataclass
class Pair:
    first: object
    second: object


@stored_as(pair=INLINE, step_count="counters.steps")
class Regrouped(NamedTuple):
    pair: Pair
    step_count: int


def test_flatten_by_stored_key_orders_module_attributes_by_stored_name():
    leaves = flatten_by_stored_key(RenamedNetwork())
    assert [(key, leaf.tolist()) for key, leaf in leaves.items()] == [("a", [2, 3]), ("z", [1])]


def test_flatten_by_stored_key_uses_the_attribute_names_of_a_user_class():
    expected = ["head.a", "head.z", *(f"layers.{index}" for index in range(11))]
    assert list(flatten_by_stored_key(UserNetwork())) == expected


def test_flatten_by_stored_key_renames_inside_optax_state():
    state = jax.eval_shape(optax.adam(0.1).init, RenamedNetwork())
    assert list(flatten_by_stored_key(state)) == ["0.count", "0.mu.a", "0.mu.z", "0.nu.a", "0.nu.z"]


def test_flatten_by_stored_key_removes_and_adds_levels():
    actual = flatten_by_stored_key(Regrouped(Pair(first={"x": 1}, second=2), step_count=3))
    assert actual == {"0.x": 1, "1": 2, "counters.steps": 3}


def test_flatten_by_stored_key_rejects_an_undeclared_attribute():
    with pytest.raises(SchemaError, match="EncodedOperator has no stored name for 'code'"):
        flatten_by_stored_key(EncodedOperator(0, 0, 0))


def test_flatten_by_stored_key_rejects_duplicate_keys():
    with pytest.raises(SchemaError, match=r"two leaves have the stored key 'a\.b'"):
        flatten_by_stored_key({"a": {"b": 1}, "a.b": 2})


def test_unflatten_by_stored_key_inverts_flatten_under_jit():
    @jax.jit
    def negate_weights(network):
        leaves = flatten_by_stored_key(network)
        return unflatten_by_stored_key(network, leaves | {"a": -leaves["a"]})

    actual = negate_weights(RenamedNetwork())
    assert actual.weights[...].tolist() == [-2, -3]
    assert actual.bias[...].tolist() == [1]


def test_restore_tree_reads_what_save_tree_wrote(tmp_path):
    path = tmp_path / "network.safetensors"
    expected = UserNetwork()
    save_tree(path, expected)
    actual = restore_tree(jax.eval_shape(UserNetwork), read_tensors(path), mismatch_message="")
    np.testing.assert_equal(jax.device_get(jax.tree.leaves(actual)), jax.tree.leaves(expected))


def test_restore_tree_rejects_another_shape():
    with pytest.raises(InputError, match="mismatch"):
        restore_tree({"w": np.ones(2)}, {"w": np.ones(3)}, mismatch_message="mismatch")


def test_read_tensors_accepts_free_text_metadata_and_bfloat16(tmp_path):
    path = tmp_path / "predicted.safetensors"
    safetensors.numpy.save_file({"w": np.ones(2, jnp.bfloat16)}, path, {"notes": "second try"})
    assert read_tensors(path)["w"].tolist() == [1, 1]


def test_read_tensors_rejects_float8(tmp_path):
    path = tmp_path / "predicted.safetensors"
    safetensors.numpy.save_file({"w": np.ones(2, jnp.float8_e4m3fn)}, path)
    with pytest.raises(InputError, match="w has unsupported dtype F8_E4M3"):
        read_tensors(path)
