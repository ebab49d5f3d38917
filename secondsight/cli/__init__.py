"""The `secondsight` command.

Modules:
    parser: The commands and their arguments.
    flags: A flag for each setting, and the layering of presets, files and flags.
    commands: The commands that train and measure.
    benchmark_command: `secondsight benchmark`.
    viewer_commands: The commands that show an agent.
    run_options: The checks on the flags, configuration and log of `secondsight run`.

A command validates its arguments, calls one job in `secondsight.experiments`, and prints the
result. It imports that job late, so `--help` and most argument errors do not wait for JAX to load.
"""

import os
import sys
from collections.abc import Sequence

from secondsight.cli.parser import build_parser
from secondsight.core.compilation import (
    enable_compilation_cache,
    enable_gpu_determinism,
    reduce_cpu_optimization,
)
from secondsight.core.errors import is_reportable, report_error

_INFORMATION_FLAGS = {"-h", "--help", "--version"}
# These spend their time running compiled code, and all others spend it compiling.
_FULLY_OPTIMIZED_COMMANDS = {"bench", "benchmark", "rl"}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command.

    Args:
        arguments: The command line without the program's name. The default is `sys.argv[1:]`.

    Returns:
        The exit status: 0 on success, 130 after Ctrl-C, and 2 after bad input or a lack of
        resources, whose cause is printed in one line. Any other exception propagates.
    """
    arguments = sys.argv[1:] if arguments is None else arguments
    if "jax" not in sys.modules and _INFORMATION_FLAGS.isdisjoint(arguments):
        _configure_jax(command_name=arguments[0] if arguments else None)
    try:
        options = vars(build_parser(arguments).parse_args(arguments))
        handler = options.pop("handler")
        handler(**options)
    except (Exception, KeyboardInterrupt) as error:
        if not is_reportable(error):
            raise
        return report_error(error)
    return 0


def _configure_jax(command_name: str | None) -> None:
    """Set the environment variables that JAX reads when it is imported."""
    os.environ["JAX_ENABLE_X64"] = "0"  # also reaches threads and spawned processes
    enable_compilation_cache()
    if command_name not in _FULLY_OPTIMIZED_COMMANDS:
        reduce_cpu_optimization()
    enable_gpu_determinism()
