import os
import subprocess
import sys
import warnings

from secondsight.core.compilation import MAX_CACHE_BYTES, enable_compilation_cache

# Prints the cache's size limit, and the size of an entry after truncation and recompilation.
RECOMPILE_TRUNCATED_ENTRY = """
import os, pathlib
from secondsight.core.compilation import enable_compilation_cache
enable_compilation_cache()
import jax
def double(x):
    return 2 * x
jax.jit(double)(1.0)
(entry,) = pathlib.Path(os.environ["JAX_COMPILATION_CACHE_DIR"]).glob("jit_double-*-cache")
print(jax.config.jax_compilation_cache_max_size)
entry.write_bytes(entry.read_bytes()[:20])
jax.clear_caches()
jax.jit(double)(1.0)
print(entry.stat().st_size)
"""


def test_enable_compilation_cache_limits_its_size_and_replaces_a_truncated_entry(tmp_path):
    environment = {name: value for name, value in os.environ.items() if "CACHE" not in name}
    environment["XDG_CACHE_HOME"] = str(tmp_path)
    environment["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    command = [sys.executable, "-c", RECOMPILE_TRUNCATED_ENTRY]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    size_limit, entry_size = map(int, result.stdout.split())
    assert size_limit == MAX_CACHE_BYTES
    assert entry_size > 20
    assert "Error reading" not in result.stderr
    assert not (tmp_path / "secondsight").stat().st_mode & 0o077


def test_enable_compilation_cache_does_not_limit_a_user_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {"JAX_COMPILATION_CACHE_DIR": str(tmp_path)})
    with warnings.catch_warnings():
        enable_compilation_cache()
    assert "JAX_COMPILATION_CACHE_MAX_SIZE" not in os.environ
