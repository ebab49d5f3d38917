"""Data parallelism over every device, in one process or several.

State is replicated on all devices. Only batch axes are sharded, and results are gathered again.
"""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import PyTree

from secondsight.core.errors import InputError

Devices = tuple[jax.Device, ...]
_MESH_AXIS = "rows"


def get_devices() -> Devices:
    """Return the devices of all processes in a distributed run, and otherwise the local ones."""
    return tuple(jax.devices() if jax.distributed.is_initialized() else jax.local_devices())


def uses_accelerator() -> bool:
    """Return whether JAX's default device is a GPU or TPU."""
    return jax.default_backend() != "cpu"


def is_primary_process() -> bool:
    """Return whether this is process 0, the only one that writes files."""
    return jax.process_index() == 0


def select_devices(batch_size: int, name: str) -> Devices:
    """Select as many devices as can share a batch equally.

    Args:
        batch_size: The number of rows to shard.
        name: The setting that gave `batch_size`, for the error message.

    Raises:
        InputError: If a distributed run cannot use every device, because then some process
            could be left with none.
    """
    devices = get_devices()
    if batch_size % len(devices) and jax.distributed.is_initialized():
        raise InputError(
            f"{name} is {batch_size}, which does not divide among {len(devices)} devices"
        )
    device_count = max(count for count in range(1, len(devices) + 1) if batch_size % count == 0)
    return devices[:device_count]


def shard_function(
    function: Callable[..., tuple[PyTree, ...]],
    devices: Devices,
    *,
    in_axes: tuple[int | None, ...],
    out_axes: tuple[int | None, ...],
) -> Callable[..., tuple[Any, ...]]:
    """Transform a function of batches so that each device computes an equal part of the batch.

    Args:
        function: Takes positional arguments and returns a tuple.
        devices: The devices to use. With one, `function` is returned unchanged.
        in_axes: The batch axis of each argument, or None to pass it whole to every device.
        out_axes: The batch axis along which to gather each output, or None to average it.

    Returns:
        A function of the same signature, whose outputs are replicated on all `devices`.
    """
    if len(devices) == 1:
        return function

    def combine_output(output: PyTree, axis: int | None) -> PyTree:
        if axis is None:
            return jax.lax.pmean(output, _MESH_AXIS)
        gather = partial(jax.lax.all_gather, axis_name=_MESH_AXIS, axis=axis, tiled=True)
        return jax.tree.map(gather, output)

    def run_shard(*arguments: PyTree) -> tuple[PyTree, ...]:
        return tuple(map(combine_output, function(*arguments), out_axes, strict=True))

    return jax.shard_map(
        run_shard,
        mesh=_build_mesh(devices),
        in_specs=tuple(map(_build_partition_spec, in_axes)),
        out_specs=PartitionSpec(),
        check_vma=False,
    )


def replicate[Tree](tree: Tree, devices: Devices) -> Tree:
    """Copy `tree` to each of `devices` once, so that later calls do not transfer it again."""
    if len(devices) == 1:
        return tree
    sharding = NamedSharding(_build_mesh(devices), PartitionSpec())
    return jax.jit(lambda value: value, out_shardings=sharding)(tree)


def to_local_device[Tree](tree: Tree) -> Tree:
    """Copy a replicated `tree` to this process's default device."""
    return jax.device_put(jax.device_get(tree)) if len(get_devices()) > 1 else tree


def time_call[Result](function: Callable[[], Result]) -> tuple[Result, float]:
    """Call `function` and wait until the devices have computed its result.

    Returns:
        The result and the elapsed seconds.
    """
    start_time = time.perf_counter()
    result = jax.block_until_ready(function())
    return result, time.perf_counter() - start_time


def _build_mesh(devices: Devices) -> Mesh:
    return Mesh(np.array(devices), (_MESH_AXIS,))


def _build_partition_spec(batch_axis: int | None) -> PartitionSpec:
    if batch_axis is None:
        return PartitionSpec()
    return PartitionSpec(*[None] * batch_axis, _MESH_AXIS)
