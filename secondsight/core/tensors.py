"""Pytrees as named tensors, and their safetensors files, in which nothing is pickled.

Tensor keys are built from the stored names that `core.schema` describes.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from flax import nnx
from jax.tree_util import GetAttrKey, keystr
from jaxtyping import PyTree
from safetensors import SafetensorError, safe_open

from secondsight.core.errors import InputError, error_context
from secondsight.core.schema import INLINE, SchemaError, get_stored_name
from secondsight.core.storage import check_version, parse_json, write_atomically

# All metadata is JSON under one header key: safetensors writes several in a random order.
_METADATA_KEY = "notes"
_CHECKSUM_KEY = "sha256"
_FIRST_VERSION_WITH_CHECKSUM = 2
_SUPPORTED_DTYPES = {
    *("BOOL", "U8", "U16", "U32", "U64", "I8", "I16", "I32", "I64"),
    *("F16", "BF16", "F32", "F64"),
}


class TensorFile(NamedTuple):
    """The contents of a safetensors file.

    Attributes:
        tensors: Arrays by stored key.
        metadata: JSON values by key.
    """

    tensors: dict[str, np.ndarray]
    metadata: dict[str, Any]


class _Child(NamedTuple):
    stored_name: str
    subtree: PyTree


def flatten_by_stored_key(tree: PyTree) -> dict[str, Any]:
    """Return the leaves of `tree` by stored key, such as `edit.embed.kernel`.

    Flax orders a module's leaves by Python attribute name. The result orders them by stored name
    instead, so use it wherever leaf order must survive a rename: in optimizer state that is stored
    as a list, and in floating-point sums over leaves. It works on traced arrays.

    Raises:
        SchemaError: If an attribute has no stored name, or two leaves have the same key.
    """
    leaves = jax.tree.leaves(tree)
    return {key: leaves[index] for key, index in _get_leaf_indexes(tree).items()}


def unflatten_by_stored_key[Tree](template: Tree, leaves_by_key: Mapping[str, object]) -> Tree:
    """Invert `flatten_by_stored_key`: return a tree like `template` that has the given leaves."""
    keys_by_index = {index: key for key, index in _get_leaf_indexes(template).items()}
    leaves = [leaves_by_key[keys_by_index[index]] for index in range(len(keys_by_index))]
    return jax.tree.unflatten(jax.tree.structure(template), leaves)


def restore_tree[Tree](
    template: Tree, tensors: Mapping[str, np.ndarray], *, mismatch_message: str
) -> Tree:
    """Build a tree of JAX arrays from tensors that were read from a file.

    Args:
        template: A tree of arrays or of `jax.ShapeDtypeStruct`.
        tensors: An array for each stored key of `template`.
        mismatch_message: The error message if the keys or shapes differ from the template's.

    Returns:
        A tree with the structure, shapes and dtypes of `template`.

    Raises:
        InputError: If the keys or shapes differ.
    """
    template_leaves = flatten_by_stored_key(template)
    expected_shapes = {key: leaf.shape for key, leaf in template_leaves.items()}
    if expected_shapes != {key: tensor.shape for key, tensor in tensors.items()}:
        raise InputError(mismatch_message)
    with np.errstate(over="ignore", invalid="ignore"):  # `check_finite` reports an overflow
        leaves = {
            key: jnp.asarray(tensors[key].astype(leaf.dtype))
            for key, leaf in template_leaves.items()
        }
    return unflatten_by_stored_key(template, leaves)


def check_finite(tree: PyTree, source: str) -> None:
    """Raise `InputError` naming `source` and the first leaf that has a NaN or an infinity."""
    for key, leaf in flatten_by_stored_key(tree).items():
        if not np.isfinite(np.asarray(leaf)).all():
            raise InputError(f"{source}: {key} has values that are not finite in {leaf.dtype}")


def save_tree(path: Path, tree: PyTree, *, metadata: Mapping[str, object] | None = None) -> None:
    """Write a safetensors file atomically.

    Args:
        path: The output file.
        tree: Its leaves are written under their stored keys.
        metadata: JSON values, including a `version`. They are stored with a SHA-256 checksum of
            both them and the tensors.
    """
    tensors = {key: np.array(leaf, order="C") for key, leaf in flatten_by_stored_key(tree).items()}
    header = None
    if metadata is not None:
        checksum = _compute_checksum(tensors, metadata)
        header = {_METADATA_KEY: json.dumps({**metadata, _CHECKSUM_KEY: checksum})}
    write_atomically(path, safetensors.numpy.save(tensors, header))


def read_tensors(path: Path) -> dict[str, np.ndarray]:
    """Read the tensors of any safetensors file by key, ignoring its metadata.

    Raises:
        InputError: If the file is corrupt or has an unsupported dtype. It names `path`.
    """
    return _read_file(path).tensors


def read_versioned_tensors(path: Path, *, newest_version: int) -> TensorFile:
    """Read a file that `save_tree` wrote with metadata, and verify its version and checksum.

    Returns:
        The tensors, and the metadata with its `version` but without the checksum.

    Raises:
        InputError: If the file is corrupt or its version is unsupported. It names `path`.
    """
    file = _read_file(path)
    with error_context(path):
        metadata = parse_json(file.metadata.get(_METADATA_KEY, "{}"))
        version = metadata.get("version") if isinstance(metadata, dict) else None
        check_version(version, newest_version)
        checksum = metadata.pop(_CHECKSUM_KEY, None)
        needs_check = checksum is not None or metadata["version"] >= _FIRST_VERSION_WITH_CHECKSUM
        if needs_check and checksum != _compute_checksum(file.tensors, metadata):
            raise InputError("the contents do not match their SHA-256 checksum")
    return TensorFile(file.tensors, metadata)


def _get_leaf_indexes(tree: PyTree) -> dict[str, int]:
    """Map each stored key, in stored order, to the index of its leaf in `jax.tree.leaves`."""
    leaves, structure = jax.tree.flatten(tree)
    index_tree = jax.tree.unflatten(structure, range(len(leaves)))
    indexes_by_key: dict[str, int] = {}
    for key, index in _iterate_leaves(index_tree, path=()):
        if key in indexes_by_key:
            raise SchemaError(f"two leaves have the stored key {key!r}")
        indexes_by_key[key] = index
    return indexes_by_key


def _iterate_leaves(node: PyTree, path: tuple[str, ...]) -> Iterator[tuple[str, int]]:
    """Yield the stored key and the value of each leaf in a tree of integers."""
    # Keys omit the level by which Flax wraps a parameter.
    if isinstance(node, int | nnx.Variable):
        for index in jax.tree.leaves(node):
            yield ".".join(path), index
        return
    for child in _get_children(node):
        child_path = path if child.stored_name == INLINE else (*path, child.stored_name)
        yield from _iterate_leaves(child.subtree, child_path)


def _get_children(node: PyTree) -> list[_Child]:
    """Return the direct children of `node` that have leaves, in stored order."""
    children = []
    is_keyed_by_attribute = True
    for (entry,), child in jax.tree.leaves_with_path(node, is_leaf=lambda other: other is not node):
        if not jax.tree.leaves(child):
            continue
        if isinstance(entry, GetAttrKey):
            children.append(_Child(get_stored_name(type(node), entry.name), child))
        else:
            is_keyed_by_attribute = False
            children.append(_Child(keystr((entry,), simple=True), child))
    if isinstance(node, nnx.Module) and is_keyed_by_attribute:
        children.sort(key=lambda child: child.stored_name)
    return children


def _read_file(path: Path) -> TensorFile:
    """Return the tensors and the unparsed header."""
    try:
        with safe_open(path, "numpy") as file:
            keys = file.keys()
            for key in keys:
                dtype = file.get_slice(key).get_dtype()
                if dtype not in _SUPPORTED_DTYPES:
                    raise InputError(f"{path}: {key} has unsupported dtype {dtype}; use float32")
            return TensorFile({key: file.get_tensor(key) for key in keys}, file.metadata() or {})
    except SafetensorError as error:
        raise InputError(f"{path} is truncated or corrupt: {error}") from None


def _compute_checksum(tensors: Mapping[str, np.ndarray], metadata: Mapping[str, object]) -> str:
    checksum = hashlib.sha256(json.dumps(dict(metadata)).encode())
    for key, tensor in sorted(tensors.items()):
        checksum.update(json.dumps([key, tensor.dtype.name, tensor.shape]).encode())
        checksum.update(tensor.tobytes())
    return checksum.hexdigest()
