"""Imports the function that builds a user's own agent, given as `--agent module:factory`."""

import sys
from collections.abc import Callable
from inspect import signature
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from secondsight.core.errors import InputError

POLICY_FACTORY_PARAMETERS = ("env",)


def load_agent_factory(name: str, parameters: tuple[str, ...]) -> Callable[..., Any]:
    """Import a user's function from an installed package or from the current directory.

    Importing runs the module's code, so `name` must come from the user and never from a file.

    Args:
        name: The function, as `module:factory`.
        parameters: The names of the positional arguments that it will be called with.

    Returns:
        The function.

    Raises:
        InputError: If it cannot be imported, or does not accept that many arguments.
    """
    module_name, _, function_name = name.partition(":")
    if not function_name or module_name.endswith(".py"):
        raise InputError(f"--agent takes module:factory, such as my_agents:make, got {name!r}")
    working_directory = str(Path.cwd())
    if working_directory not in sys.path:
        sys.path.append(working_directory)
    try:
        factory = resolve_name(name)
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise InputError(f"--agent {name}: {error}") from None
    try:
        signature(factory).bind(*parameters)
    except TypeError, ValueError:
        raise InputError(
            f"--agent {name} must be a function of ({', '.join(parameters)})"
        ) from None
    return factory
