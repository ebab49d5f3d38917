"""`InputError`, which distinguishes bad input from a bug, and its conversion to one-line text."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from json import JSONDecodeError
from os import PathLike
from types import ModuleType

from pydantic import ValidationError

from secondsight.core.labels import escape_text

_ERROR_EXIT_STATUS = 2
_INTERRUPT_EXIT_STATUS = 130


class InputError(ValueError):
    """A file, setting or argument cannot be used. The message is one line and names the cause."""


@contextmanager
def error_context(source: str | PathLike[str]) -> Iterator[None]:
    """Convert parsing and validation errors in the body to an `InputError` that names `source`.

    Args:
        source: The file or argument that the body reads. It becomes the message's prefix.
    """
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
    except ValidationError as error:
        raise InputError(f"{source}: {format_validation_error(error)}") from None
    except (JSONDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{source}: not valid JSON: {error}") from None
    except OverflowError as error:
        raise InputError(f"{source}: a number is out of range: {error}") from None
    except RecursionError:
        raise InputError(f"{source}: values are nested too deeply") from None


def format_validation_error(error: ValidationError) -> str:
    """Describe one failure of a pydantic validation.

    Returns:
        The location and the cause, such as `polygons[2].color: unknown key`.
    """
    # A misspelled key is reported as both unknown and missing. The first is more helpful.
    failure = min(error.errors(), key=lambda failure: failure["type"] != "extra_forbidden")
    if failure["type"] == "extra_forbidden":
        cause = "unknown key"
    else:
        cause = failure["msg"].removeprefix("Value error, ")
    segments = (f"[{key}]" if isinstance(key, int) else f".{key}" for key in failure["loc"])
    location = "".join(segments).removeprefix(".")
    return f"{location}: {cause}" if location else cause


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether `error` is a failed allocation. XLA has no exception type for one."""
    is_xla_failure = isinstance(error, RuntimeError | ValueError) and any(
        marker in str(error) for marker in ("RESOURCE_EXHAUSTED", "Out of memory")
    )
    return is_xla_failure or isinstance(error, MemoryError)


def is_reportable(error: BaseException) -> bool:
    """Return whether `error` is caused by the input or the machine, and needs no traceback."""
    return isinstance(error, InputError | OSError | KeyboardInterrupt) or is_out_of_memory(error)


def report_error(error: BaseException) -> int:
    """Print the cause of a command's failure to standard error, in one line.

    Returns:
        The exit status: 130 for `KeyboardInterrupt`, and otherwise 2.
    """
    if isinstance(error, KeyboardInterrupt):
        print("secondsight: stopped", file=sys.stderr, flush=True)
        return _INTERRUPT_EXIT_STATUS
    message = str(error)
    if not isinstance(error, InputError) and is_out_of_memory(error):
        first_line, _, _ = message.partition("\n")
        detail = first_line or type(error).__name__
        message = f"out of memory; reduce the batch, model or input size ({detail})"
    # The message may quote a file's contents, whose control characters a terminal would execute.
    print("secondsight:", escape_text(" ".join(message.split())), file=sys.stderr, flush=True)
    return _ERROR_EXIT_STATUS


def import_optional(module_name: str, *, extra: str) -> ModuleType:
    """Import an optional dependency.

    Args:
        module_name: The dotted name to import.
        extra: The pip extra that installs it.

    Raises:
        InputError: If the module is not installed. The message gives the pip command.
    """
    try:
        return import_module(module_name)
    except ModuleNotFoundError:
        raise InputError(
            f'this needs {module_name}: in a clone, pip install ".[{extra}]"'
        ) from None
