"""Command-line flags for `Settings` classes.

Settings come from layers, of which a later one overrides an earlier one: the defaults, a preset, a
configuration file, and the flags. Only the flags that the user typed reach a command, as strings by
dotted stored key, such as `{"editor.steps": "100"}`. Pydantic converts and validates them.
"""

import argparse
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, get_args, get_origin

from pydantic import ValidationError
from pydantic.fields import FieldInfo

from secondsight.core.errors import InputError, error_context, format_validation_error
from secondsight.core.settings import Settings

type Flags = Mapping[str, object]
"""The flags that the user typed, by dotted stored key."""


def add_settings_flags(
    parser: argparse.ArgumentParser,
    defaults: Settings,
    *,
    group_title: str | None = None,
    aliases: Mapping[str, str] | None = None,
) -> None:
    """Add a flag for each setting. A nested group of settings gets dotted flags.

    Args:
        parser: The parser of one command.
        defaults: Gives the fields, and the default values that the help text shows.
        group_title: The heading of these flags in the help text.
        aliases: A second spelling for some flags, such as `{"--model.family": "--family"}`.
    """
    top_level = parser.add_argument_group(group_title) if group_title else parser
    for name, field in type(defaults).model_fields.items():
        key = defaults.get_stored_key(name)
        default = getattr(defaults, name)
        if not isinstance(default, Settings):
            _add_flag(top_level, key, field, default, aliases or {})
            continue
        group = parser.add_argument_group(key, field.description or default.__doc__)
        for member_name, member_field in type(default).model_fields.items():
            member_key = f"{key}.{default.get_stored_key(member_name)}"
            _add_flag(group, member_key, member_field, getattr(default, member_name), aliases or {})


def build_settings[Built: Settings](
    from_layers: Callable[..., Built],
    flags: Flags,
    *,
    config: Mapping[str, object] | None = None,
    config_path: Path | None = None,
) -> Built:
    """Validate the flags on top of a configuration file.

    Args:
        from_layers: Builds the settings from any number of layers, like `Settings.from_layers`.
        flags: The top layer.
        config: The layer below it.
        config_path: The file that `config` was read from, for error messages.

    Raises:
        InputError: If a value is invalid. It names the file if that is invalid by itself, and
            otherwise the flag.
    """
    config = config or {}
    try:
        return from_layers(config, _nest_flags(flags))
    except ValidationError as error:
        with error_context(str(config_path)):
            from_layers(config)
        # Every message starts with a setting's key, including those of the classes' validators.
        key, separator, cause = format_validation_error(error).partition(" ")
        raise InputError(f"{_format_flag(key)}{separator}{cause}") from None


def refuse_flags(flags: Flags, keys: Collection[str], reason: str) -> None:
    """Raise `InputError` with `reason` if `flags` sets one of `keys`, or a member of one."""
    for key in flags:
        group_key, _, _ = key.partition(".")
        if key in keys or group_key in keys:
            raise InputError(f"{_format_flag(key)} {reason}")


def _add_flag(
    container: argparse._ActionsContainer,
    key: str,
    field: FieldInfo,
    default: object,
    aliases: Mapping[str, str],
) -> None:
    types = list(_iterate_types(field.annotation))
    options: dict[str, Any]
    if bool in types:
        options = {"action": argparse.BooleanOptionalAction}
    else:
        options = {"metavar": "N" if int in types else "X" if float in types else "TEXT"}
        if tuple in types:
            options |= {"nargs": "*", "action": "extend"}  # a repeated flag adds to its values
    if isinstance(default, tuple):
        default = " ".join(map(str, default)) or None
    help_text = f"{field.description}" if default is None else f"{field.description} ({default})"
    flag = _format_flag(key)
    spellings = [flag, aliases[flag]] if flag in aliases else [flag]
    # argparse formats help text with the % operator.
    help_text = help_text.replace("%", "%%")
    container.add_argument(*spellings, default=argparse.SUPPRESS, help=help_text, **options)


def _nest_flags(flags: Flags) -> dict[str, object]:
    """Convert `{"editor.steps": 5}` to the layer `{"editor": {"steps": 5}}`."""
    layer: dict[str, Any] = {}
    for dotted_key, value in flags.items():
        group_key, _, key = dotted_key.rpartition(".")
        if group_key:
            layer.setdefault(group_key, {})[key] = value
        else:
            layer[key] = value
    return layer


def _format_flag(key: str) -> str:
    return "--" + key.replace("_", "-")


def _iterate_types(annotation: object) -> Iterator[object]:
    """Yield every type in an annotation: `tuple` and `int` for `tuple[int, int]`."""
    yield get_origin(annotation) or annotation
    for argument in get_args(annotation):
        yield from _iterate_types(argument)
