"""Decorators that make results independent of JAX's 64-bit mode and of TF32 matrix products.

Shipped weights, stored files and seeded results are all 32-bit. With `jax_enable_x64`, default
dtypes widen and `jax.random` draws other values from the same key, so every entry point runs with
that mode disabled. `jax.enable_x64` is thread-local: the caller's setting is not modified, and a
function that runs in a new thread needs its own decorator.
"""

import inspect
from collections.abc import Callable, Generator, Iterator, ValuesView
from functools import wraps
from typing import Any, cast

import jax
from jaxtyping import PyTree

_EXHAUSTED = object()


def use_32_bit[Function: Callable[..., Any]](function: Function) -> Function:
    """Run `function` with 64-bit mode disabled and its 64-bit JAX arguments cast to 32 bits.

    The wrapper can be called under `jit`, `vmap` and `grad`. If `function` returns a generator,
    the mode is disabled while each item is computed, and not while the caller holds it.
    """

    @wraps(function)
    def call_in_32_bit(*args: object, **kwargs: object) -> object:
        if not jax.enable_x64.value:
            return function(*args, **kwargs)
        with jax.enable_x64(False):
            kwargs = {name: cast_to_32_bit(value) for name, value in kwargs.items()}
            result = function(*map(cast_to_32_bit, args), **kwargs)
        return _iterate_in_32_bit(result) if isinstance(result, Generator) else result

    return cast(Function, call_in_32_bit)


def use_32_bit_methods[Class: type](cls: Class) -> Class:
    """Apply `use_32_bit` to the public methods and properties that `cls` itself defines.

    `__init__` and `__call__` count as public. List this decorator below `dataclass` or
    `pytree_dataclass`.
    """
    for name, member in list(vars(cls).items()):
        if name.startswith("_") and name not in ("__init__", "__call__"):
            continue
        if inspect.isfunction(member):
            setattr(cls, name, use_32_bit(member))
        elif isinstance(member, classmethod):
            setattr(cls, name, classmethod(use_32_bit(member.__func__)))
        elif isinstance(member, property) and member.fget:
            setattr(cls, name, member.getter(use_32_bit(member.fget)))
    return cls


def use_float32_matmul[Function: Callable[..., Any]](function: Function) -> Function:
    """Compute the matrix products in `function` in float32 on every device.

    By default a GPU rounds their operands to TF32, which has a 10-bit mantissa. That is enough for
    a network's hidden layers, but not for coordinates or for terms that are later subtracted.
    """
    return jax.default_matmul_precision("highest")(function)


def cast_to_32_bit[Tree](tree: Tree) -> Tree:
    """Cast the 64-bit JAX arrays in `tree`. JAX casts NumPy arrays itself, after validation."""
    if not any(map(_is_64_bit, jax.tree.leaves(tree, is_leaf=_is_lazy_iterable))):
        return tree  # not rebuilt, so that a mutable argument keeps its identity

    def cast_leaf(leaf: PyTree) -> PyTree:
        return leaf.astype(jax.dtypes.canonicalize_dtype(leaf.dtype)) if _is_64_bit(leaf) else leaf

    return jax.tree.map(cast_leaf, tree, is_leaf=_is_lazy_iterable)


def _is_lazy_iterable(node: object) -> bool:
    """Select the iterables that JAX warns about unless they are declared to be leaves."""
    return isinstance(node, Iterator | ValuesView)


def _is_64_bit(leaf: object) -> bool:
    return isinstance(leaf, jax.Array) and leaf.dtype.name in ("float64", "int64", "uint64")


def _iterate_in_32_bit[Item](items: Iterator[Item]) -> Iterator[Item]:
    while (item := use_32_bit(next)(items, _EXHAUSTED)) is not _EXHAUSTED:
        yield cast(Item, item)
