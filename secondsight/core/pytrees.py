"""Pytree dataclasses, and the row-wise operations that apply to any pytree, such as a belief."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields
from types import ModuleType
from typing import Any, dataclass_transform

import jax
import jax.numpy as jnp
from jax.tree_util import GetAttrKey
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, PyTree, PyTreeDef

type Index = ArrayLike | slice | Sequence[object] | None
"""A NumPy-style index into the leading axes of an array."""


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def pytree_dataclass[Node](cls: type[Node]) -> type[Node]:
    """Make `cls` a frozen dataclass and a pytree, all of whose fields are traced.

    `jax.tree_util.register_dataclass` is not used: in JAX 0.12, two of its classes with the same
    name and fields have equal structures, so `jit` can run one's compiled code for the other.
    """
    frozen_class: Any = dataclass(frozen=True)(cls)
    field_names = [field.name for field in fields(frozen_class)]

    def flatten_node(node: Node) -> tuple[list[PyTree], None]:
        return [getattr(node, name) for name in field_names], None

    def flatten_with_keys(node: Node) -> tuple[list[tuple[GetAttrKey, PyTree]], None]:
        return [(GetAttrKey(name), getattr(node, name)) for name in field_names], None

    def unflatten_node(_: None, children: Iterable[PyTree]) -> Node:
        # JAX rebuilds trees around placeholders, which a validating constructor would refuse.
        node = object.__new__(frozen_class)
        vars(node).update(zip(field_names, children, strict=True))
        return node

    jax.tree_util.register_pytree_with_keys(
        frozen_class, flatten_with_keys, unflatten_node, flatten_node
    )
    return frozen_class


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class FlatTree[Tree]:
    """A pytree flattened in advance, because Flax modules are slow to flatten at every `jit` call.

    Pass it to a compiled function, and call `unflatten` inside.

    Attributes:
        leaves: The list of the tree's arrays.
        structure: The tree's structure, which is static under `jit`.
    """

    leaves: PyTree
    structure: PyTreeDef = field(metadata={"static": True})

    @classmethod
    def from_tree(cls, tree: Tree) -> "FlatTree[Tree]":
        """Flatten `tree` and copy its leaves to the default device."""
        leaves, structure = jax.tree.flatten(tree)
        return cls(jax.device_put(leaves), structure)

    def unflatten(self) -> Tree:
        """Rebuild the tree."""
        return jax.tree.unflatten(self.structure, self.leaves)


def tree_select[Tree](condition: Bool[Array, ""], if_true: Tree, if_false: Tree) -> Tree:
    """Select one of two trees of the same structure, without branching."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


def tree_take[Tree](tree: Tree, index: Index) -> Tree:
    """Return `leaf[index]` for every leaf."""
    return jax.tree.map(lambda leaf: leaf[index], tree)


def tree_set[Tree](tree: Tree, index: Index, values: Tree) -> Tree:
    """Return a copy of `tree` in which `leaf[index]` is the corresponding leaf of `values`."""
    return jax.tree.map(lambda leaf, value: leaf.at[index].set(value), tree, values)


def tree_concatenate[Tree](trees: Sequence[Tree], *, xp: ModuleType = jnp) -> Tree:
    """Concatenate corresponding leaves along their first axis, using the array library `xp`."""
    return jax.tree.map(lambda *leaves: xp.concatenate(leaves), *trees)


def tree_stack[Tree](trees: Sequence[Tree], *, xp: ModuleType = jnp) -> Tree:
    """Stack corresponding leaves along a new first axis, using the array library `xp`."""
    return jax.tree.map(lambda *leaves: xp.stack(leaves), *trees)


def tree_merge_axes[Tree](tree: Tree, *, axis_count: int = 2) -> Tree:
    """Reshape the first `axis_count` axes of every leaf into one."""
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[axis_count:]), tree)


def count_rows(tree: PyTree) -> int:
    """Return the length of the first axis, which all leaves of `tree` must share."""
    return len(jax.tree.leaves(tree)[0])


def count_elements(tree: PyTree) -> int:
    """Return the total size of all leaves, such as a network's parameter count."""
    return sum(leaf.size for leaf in jax.tree.leaves(tree))
