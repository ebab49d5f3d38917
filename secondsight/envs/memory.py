"""Compares the memory that a compiled call needs with the memory of its device."""

import os
from contextlib import suppress
from pathlib import Path

import jax

_CGROUP_LIMIT_FILES = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"


def get_required_bytes(compiled: jax.stages.Compiled) -> int:
    """Return the size of a call's arguments, outputs and temporaries, or 0 if XLA reports none."""
    sizes = compiled.memory_analysis()
    if sizes is None:
        return 0
    return sizes.argument_size_in_bytes + sizes.output_size_in_bytes + sizes.temp_size_in_bytes


def get_memory_limit(device: jax.Device) -> int | None:
    """Return the bytes that `device` can hold, or None if the platform does not report them.

    For a CPU this is the physical memory, or the container's limit if that is lower.
    """
    if device.platform != "cpu":
        return (device.memory_stats() or {}).get("bytes_limit")
    limits = []
    with suppress(AttributeError, ValueError):  # Windows has no sysconf
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for path in _CGROUP_LIMIT_FILES:
        with suppress(OSError, ValueError):  # the file is absent, or holds "max"
            limits.append(int(Path(path).read_text()))
    return min(limits, default=None)
