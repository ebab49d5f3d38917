"""Control flow that runs on either NumPy or JAX, depending on the arrays that it receives.

The rules of the tasks are written with these functions. On NumPy, one environment steps with no
compiler, threads or device. On JAX, the same rules can be batched and compiled.
"""

import math
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import custom_vmap
from jaxtyping import Array, Bool, Int, PyTree

from secondsight.core.pytrees import tree_stack, tree_take

# A NumPy array, a JAX array or a Python scalar. The type is checked only at run time, because a
# static union would not express that each function uses one library throughout.
if TYPE_CHECKING:
    AnyArray = Any
else:
    AnyArray = jax.typing.ArrayLike

_SPARSE_PASS_DIVISOR = 32  # one pass of a batched `sparse_cond` updates at most 1/32 of the rows


def get_namespace(*values: object) -> ModuleType:
    """Return `jax.numpy` if any of `values` is a JAX array, and otherwise `numpy`."""
    for value in values:
        if isinstance(value, jax.Array):
            return jnp
    return np


def compute_max(values: AnyArray) -> AnyArray:
    """Return the maximum of a short vector. In NumPy, `argmax` is faster than `max`."""
    return values.max() if isinstance(values, jax.Array) else values[values.argmax()]


def select(condition: AnyArray, if_true: AnyArray, if_false: AnyArray) -> AnyArray:
    """Return `if_true` or `if_false`, depending on a scalar `condition`."""
    if isinstance(condition, jax.Array):
        return jnp.where(condition, if_true, if_false)
    return if_true if condition else if_false


def lazy_select(
    condition: AnyArray, compute_if_true: Callable[[], AnyArray], if_false: AnyArray
) -> AnyArray:
    """Like `select`, but NumPy computes the first value only if it is needed.

    JAX always computes it, so use this for cheap work and `sparse_cond` for expensive work.
    """
    if isinstance(condition, jax.Array):
        return jnp.where(condition, compute_if_true(), if_false)
    return compute_if_true() if condition else if_false


def scan[Carry](
    step: Callable[[Carry, AnyArray], tuple[Carry, PyTree]],
    carry: Carry,
    inputs: AnyArray,
    *,
    compiled: bool,
) -> tuple[Carry, Any]:
    """Apply `step` to each row of `inputs`, as `jax.lax.scan` does.

    Args:
        step: Maps the carry and one row to the next carry and an output.
        carry: The initial carry.
        inputs: One array, scanned along its first axis.
        compiled: Whether to use `jax.lax.scan` instead of a Python loop.

    Returns:
        The final carry, and the outputs stacked along a new first axis.
    """
    if compiled:
        return jax.lax.scan(step, carry, inputs)
    outputs = []
    for row in inputs:
        carry, output = step(carry, row)
        outputs.append(output)
    return carry, tree_stack(outputs, xp=np)


def while_loop[Carry](
    should_continue: Callable[[Carry], AnyArray],
    step: Callable[[Carry], Carry],
    carry: Carry,
    *,
    compiled: bool,
) -> Carry:
    """Apply `step` to `carry` while `should_continue` is true, in JAX if `compiled`."""
    if compiled:
        return jax.lax.while_loop(should_continue, step, carry)
    while should_continue(carry):
        carry = step(carry)
    return carry


def sparse_cond[Tree](
    condition: AnyArray, update: Callable[..., Tree], value: Tree, *operands: PyTree
) -> Tree:
    """Apply an expensive update that is rarely needed.

    Under `vmap`, `jax.lax.cond` runs both branches for every row. This function instead gathers
    the rows whose condition is true, updates them in small fixed-size passes, and scatters the
    results back. It cannot be differentiated.

    Args:
        condition: A boolean scalar.
        update: Returns a tree with the structure and shapes of `value`. It must not close over
            traced arrays: pass them as `operands`.
        value: The tree to update.
        operands: Further arguments of `update`.

    Returns:
        `update(value, *operands)` if `condition` is true, and otherwise `value`.
    """
    if not isinstance(condition, jax.Array):
        return update(value, *operands) if condition else value
    return _build_scalar_cond(update)(condition, value, operands)


def _build_scalar_cond(update: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """Return a `jax.lax.cond` over (condition, value, operands) that is sparse under `vmap`."""

    @custom_vmap
    def scalar_cond(condition: Bool[Array, ""], value: PyTree, operands: PyTree) -> PyTree:
        return jax.lax.cond(condition, lambda: update(value, *operands), lambda: value)

    @scalar_cond.def_vmap
    def apply_batching_rule(
        row_count: int, is_batched: PyTree, condition: Array, value: PyTree, operands: PyTree
    ) -> tuple[PyTree, PyTree]:
        is_condition_batched, is_value_batched, is_operand_batched = is_batched
        condition = _broadcast_unbatched(condition, is_condition_batched, row_count)
        value = _broadcast_unbatched(value, is_value_batched, row_count)
        updated = _build_batched_cond(update, is_operand_batched)(condition, value, operands)
        return updated, _mark_as_batched(value)

    return scalar_cond


def _build_batched_cond(
    update: Callable[..., PyTree], is_operand_batched: PyTree
) -> Callable[..., PyTree]:
    """Return `_update_selected_rows`, with a rule that merges a further `vmap` axis into its rows.

    A batch of batches, as in a parameter sweep, is thereby processed as one long batch.
    """
    batched_cond = custom_vmap(partial(_update_selected_rows, update, is_operand_batched))

    @batched_cond.def_vmap
    def apply_batching_rule(
        outer_count: int, is_batched: PyTree, condition: Array, value: PyTree, operands: PyTree
    ) -> tuple[PyTree, PyTree]:
        is_condition_outer, is_value_outer, is_operand_outer = is_batched
        condition = _broadcast_unbatched(condition, is_condition_outer, outer_count)
        value = _broadcast_unbatched(value, is_value_outer, outer_count)
        _, inner_count = condition.shape

        def merge_axes(leaf: Array) -> Array:
            return jax.lax.collapse(leaf, 0, 2)

        def merge_operand_axes(leaf: AnyArray, has_outer: bool, has_inner: bool) -> AnyArray:
            if not (has_outer or has_inner):
                return leaf
            leaf = _broadcast_unbatched(leaf, has_outer, outer_count)
            return merge_axes(leaf) if has_inner else jnp.repeat(leaf, inner_count, axis=0)

        has_either_axis = jax.tree.map(bool.__or__, is_operand_outer, is_operand_batched)
        merged = _build_batched_cond(update, has_either_axis)(
            merge_axes(condition),
            jax.tree.map(merge_axes, value),
            jax.tree.map(merge_operand_axes, operands, is_operand_outer, is_operand_batched),
        )
        updated = jax.tree.map(lambda new, old: new.reshape(old.shape), merged, value)
        return updated, _mark_as_batched(value)

    return batched_cond


def _update_selected_rows(
    update: Callable[..., PyTree],
    is_operand_batched: PyTree,
    condition: Bool[Array, "rows"],
    value: PyTree,
    operands: PyTree,
) -> PyTree:
    """Apply `update` to the rows of `value` where `condition` is true, in fixed-size passes."""
    rows_per_pass = math.ceil(len(condition) / _SPARSE_PASS_DIVISOR)
    selected_counts = jnp.cumsum(condition)

    def update_row(value: PyTree, row: Int[Array, ""]) -> PyTree:
        row_operands = jax.tree.map(
            lambda is_batched, leaf: leaf[row] if is_batched else leaf, is_operand_batched, operands
        )
        return update(tree_take(value, row), *row_operands)

    def run_pass(pass_index: Int[Array, ""], value: PyTree) -> PyTree:
        ranks = pass_index * rows_per_pass + jnp.arange(rows_per_pass)
        # Past the last selected row, the index is out of range and the result is dropped.
        rows = jnp.searchsorted(selected_counts, ranks, side="right", method="scan_unrolled")
        updated = jax.vmap(update_row, in_axes=(None, 0))(value, rows)
        return jax.tree.map(lambda old, new: old.at[rows].set(new, mode="drop"), value, updated)

    pass_count = -(-selected_counts[-1] // rows_per_pass)  # rounded up
    return jax.lax.fori_loop(0, pass_count, run_pass, value)


def _broadcast_unbatched[Tree](tree: Tree, is_batched: PyTree, row_count: int) -> Tree:
    """Add a leading axis of `row_count` to each leaf for which `is_batched` is false."""
    return jax.tree.map(
        lambda has_axis, leaf: leaf if has_axis else jax.lax.broadcast(leaf, (row_count,)),
        is_batched,
        tree,
    )


def _mark_as_batched(tree: PyTree) -> PyTree:
    return jax.tree.map(lambda _: True, tree)
