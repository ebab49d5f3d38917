"""XLA flags and JAX's persistent compilation cache.

These functions set environment variables, so call them before importing JAX.
"""

import glob
import os
import re
import warnings
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

MAX_CACHE_BYTES = 1 << 30
MIN_CACHED_COMPILE_SECONDS = 0.05
_CACHE_DIRECTORY_VARIABLE = "JAX_COMPILATION_CACHE_DIR"
_DETERMINISM_FLAG = "--xla_gpu_deterministic_ops"
_ACCELERATOR_MODULES = ("jax_plugins", "libtpu")
_READ_FAILURE_PATTERN = r"Error reading persistent compilation cache entry for '(?P<module>[^'/]+)'"


def enable_compilation_cache() -> None:
    """Enable JAX's persistent cache, by default in a size-limited per-user directory."""
    os.environ.setdefault(
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", str(MIN_CACHED_COMPILE_SECONDS)
    )
    if _CACHE_DIRECTORY_VARIABLE not in os.environ:
        with suppress(OSError, RuntimeError):  # without a usable directory, nothing is cached
            _select_default_cache_directory()
    if directory_name := os.environ.get(_CACHE_DIRECTORY_VARIABLE):
        _evict_unreadable_entries(Path(directory_name))


def disable_compilation_cache() -> None:
    """Use no persistent cache in this process or its subprocesses."""
    os.environ.pop(_CACHE_DIRECTORY_VARIABLE, None)


def reduce_cpu_optimization() -> None:
    """Lower XLA's optimization level, which nearly halves compilation time on a CPU.

    Nothing changes if `XLA_FLAGS` is set, or if an accelerator plugin is installed, because
    accelerators need full optimization.
    """
    if not any(map(find_spec, _ACCELERATOR_MODULES)):
        os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=1")


def enable_gpu_determinism() -> None:
    """Make GPU results repeatable, unless `XLA_FLAGS` already sets the flag.

    By default XLA sums scatters in a varying order and selects kernels by timing them. Call this
    before JAX first uses a device.
    """
    flags = os.environ.get("XLA_FLAGS", "")
    if _DETERMINISM_FLAG not in flags:
        os.environ["XLA_FLAGS"] = f"{flags} {_DETERMINISM_FLAG}=true".strip()


def _select_default_cache_directory() -> None:
    cache_root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    directory = cache_root / "secondsight"
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)  # private: its contents are executed
    if os.access(directory, os.W_OK):
        os.environ[_CACHE_DIRECTORY_VARIABLE] = str(directory)
        # JAX evicts the least recently used entries, and needs filelock to do so.
        os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(MAX_CACHE_BYTES))


def _evict_unreadable_entries(directory: Path) -> None:
    """Install a warning handler that deletes the cache entries that JAX fails to read.

    JAX warns, recompiles, and then skips the write if the entry exists. Deleting during the warning
    lets that write replace it. The warning names the module but not the key, so all entries of that
    module name are deleted.
    """
    show_warning: Any = warnings.showwarning

    def handle_warning(message: Warning | str, *args: object, **kwargs: object) -> None:
        if match := re.match(_READ_FAILURE_PATTERN, str(message)):
            prefix = glob.escape(match["module"])
            with suppress(OSError):
                if entries := list(directory.glob(f"{prefix}-*-cache")):
                    for path in (*entries, *directory.glob(f"{prefix}-*-atime")):
                        path.unlink(missing_ok=True)
                    return
        show_warning(message, *args, **kwargs)

    warnings.filterwarnings("always", _READ_FAILURE_PATTERN)
    warnings.showwarning = handle_warning
