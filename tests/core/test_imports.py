import subprocess
import sys

import secondsight.core

# The modules that the package's docstring marks with an asterisk.
IMPORT_JAX_FREE_MODULES = """
import importlib, re, sys
import secondsight.core
for name in re.findall(r"(\\w+)\\*", secondsight.core.__doc__):
    importlib.import_module(f"secondsight.core.{name}")
assert "jax" not in sys.modules
"""


def test_marked_modules_do_not_import_jax():
    assert "settings*" in secondsight.core.__doc__
    subprocess.run([sys.executable, "-c", IMPORT_JAX_FREE_MODULES], check=True)
