"""Parallel execution: batched maps over all devices, and independent jobs in threads."""

import ctypes
import math
import platform
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import partial
from threading import Event
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from secondsight.core.devices import Devices, get_devices, shard_function, uses_accelerator
from secondsight.core.precision import use_32_bit
from secondsight.core.progress import SILENT_PROGRESS, Progress, ProgressStage
from secondsight.core.pytrees import count_rows, tree_concatenate, tree_take

# The maximum number of rows that one device processes in one call.
CPU_BATCH_SIZE = 32
ACCELERATOR_BATCH_SIZE = 512
# One small network leaves a second CPU core idle, and an accelerator mostly idle.
CPU_THREAD_COUNT = 2
ACCELERATOR_THREAD_COUNT = 4


def map_batched(
    function: Callable[..., PyTree],
    *,
    constants: tuple[PyTree, ...] = (),
    batched: tuple[PyTree, ...],
    sequential: bool = False,
    fixed_batch_size: bool = False,
    progress: ProgressStage | None = None,
) -> Any:
    """Compute `function(*constants, *row)` for each row: compiled, sharded, in bounded memory.

    Args:
        function: A pure function of one row. Compiled code is cached by its identity, so a new
            lambda or `partial` compiles again: pass what varies in `constants`.
        constants: Pytrees that every row receives. They are traced, not static.
        batched: Pytrees whose leaves all have the same nonempty leading axis.
        sequential: Whether to loop over the rows on a CPU instead of vectorizing them. A vectorized
            batch takes every branch and waits for its longest loop, which is faster on an
            accelerator but slower on a CPU.
        fixed_batch_size: Whether to use one batch size for any number of rows, so that repeated
            calls with different row counts compile only once.
        progress: A stage to advance by the number of rows, after each batch.

    Returns:
        The outputs of `function` as NumPy arrays, stacked along a new leading axis.
    """
    batches = iterate_batches(
        function,
        constants=constants,
        batched=batched,
        sequential=sequential,
        fixed_batch_size=fixed_batch_size,
    )
    outputs = []
    for output in batches:
        outputs.append(output)
        if progress is not None:
            progress.advance(count_rows(output))
    return tree_concatenate(outputs, xp=np)


def iterate_batches(
    function: Callable[..., PyTree],
    *,
    constants: tuple[PyTree, ...] = (),
    batched: tuple[PyTree, ...],
    sequential: bool = False,
    fixed_batch_size: bool = False,
) -> Iterator[Any]:
    """Compute the result of `map_batched`, which documents the arguments, one batch at a time.

    Yields:
        The outputs for consecutive rows, as NumPy arrays.
    """
    devices = get_devices()
    is_cpu = not uses_accelerator()
    row_count = count_rows(batched)
    if fixed_batch_size:
        rows_per_device = 1 if is_cpu else ACCELERATOR_BATCH_SIZE
    else:
        max_rows_per_device = CPU_BATCH_SIZE if is_cpu else ACCELERATOR_BATCH_SIZE
        rows_per_device = min(math.ceil(row_count / len(devices)), max_rows_per_device)
    vectorized_row_count = None if sequential and is_cpu else rows_per_device
    batch_size = rows_per_device * len(devices)
    for start in range(0, row_count, batch_size):
        # The last batch repeats the last row, so that every batch has the same shape.
        indexes = np.minimum(np.arange(start, start + batch_size), row_count - 1)
        batch = tree_take(batched, indexes)
        outputs = _map_batch(function, constants, batch, vectorized_row_count, devices)
        yield tree_take(jax.device_get(outputs), slice(row_count - start))


@partial(jax.jit, static_argnames=("function", "vectorized_row_count", "devices"))
def _map_batch(
    function: Callable[..., PyTree],
    constants: tuple[PyTree, ...],
    batch: tuple[PyTree, ...],
    vectorized_row_count: int | None,
    devices: Devices,
) -> PyTree:
    def map_shard(constants: tuple[PyTree, ...], shard: tuple[PyTree, ...]) -> tuple[PyTree]:
        outputs = jax.lax.map(
            lambda row: function(*constants, *row), shard, batch_size=vectorized_row_count
        )
        return (outputs,)

    map_all_shards = shard_function(map_shard, devices, in_axes=(None, 0), out_axes=(0,))
    (outputs,) = map_all_shards(constants, batch)
    return outputs


def run_concurrently[Name, Result](
    jobs: Mapping[Name, Callable[[Progress], Result]], progress: Progress = SILENT_PROGRESS
) -> dict[Name, Result]:
    """Run independent jobs in a thread pool, with JAX's 64-bit mode disabled.

    If a job raises or the user presses Ctrl-C, the other jobs are cancelled. The error propagates
    once the running ones have stopped, which lets them save checkpoints.

    Args:
        jobs: Functions by name, which start in this order. Each receives a copy of `progress`
            that also signals that cancellation.
        progress: Where the jobs report their stages.

    Returns:
        The result of each job, by name.
    """
    cancel_event = Event()
    job_progress = progress.with_cancel_event(cancel_event)
    with ThreadPoolExecutor(max_workers=_get_thread_count()) as pool:
        futures = {name: pool.submit(use_32_bit(job), job_progress) for name, job in jobs.items()}
        try:
            for future in as_completed(futures.values()):
                future.result()
        except BaseException:
            cancel_event.set()
            pool.shutdown(cancel_futures=True)
            raise
    _release_freed_memory()
    return {name: future.result() for name, future in futures.items()}


def run_as_stage[Name, Result](
    jobs: Mapping[Name, Callable[[], Result]], progress: Progress, stage_name: str
) -> dict[Name, Result]:
    """Apply `run_concurrently` to jobs that report no progress of their own.

    Args:
        jobs: Functions without arguments, by name.
        progress: Receives one stage, which counts the finished jobs.
        stage_name: The label of that stage.

    Returns:
        The result of each job, by name.
    """
    stage = progress.start_stage(stage_name, total=len(jobs))

    def run_job(job: Callable[[], Result], _: Progress) -> Result:
        result = job()
        stage.advance()
        return result

    return run_concurrently({name: partial(run_job, job) for name, job in jobs.items()}, progress)


def _get_thread_count() -> int:
    if len(get_devices()) > 1:
        return 1  # collective operations need all devices to run the same job
    return ACCELERATOR_THREAD_COUNT if uses_accelerator() else CPU_THREAD_COUNT


def _release_freed_memory() -> None:
    """Return the memory that the threads' compilations freed: glibc keeps over a gigabyte."""
    library_name, _ = platform.libc_ver()
    if library_name == "glibc":
        ctypes.CDLL("libc.so.6").malloc_trim(0)
