"""The base class of validated settings, and readers for the JSON files that store them.

Each field has a *stored key*, which names it in JSON files, command-line flags and error messages.
The key is the field's name unless the field declares an alias:

    class TrainingSettings(Settings):
        learning_rate: Annotated[float, Field(alias="rate", gt=0)] = 0.01

Stored keys are part of the file formats and of the command line. To rename a field, keep its key
as an alias.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from annotated_types import Le, Lt
from pydantic import BaseModel, ConfigDict, model_validator

from secondsight.core.errors import InputError, error_context
from secondsight.core.storage import check_version, read_json

CONFIG_FILE = "config.json"
MAX_UNBOUNDED_INTEGER = 2**31 - 1


class Settings(BaseModel):
    """Frozen values that are validated on construction.

    Python code passes field names to the constructor. Files, flags and user options go through
    `from_stored` or `from_layers`, which accept only stored keys. `model_dump` returns stored keys.
    A field's docstring is its help text on the command line.
    """

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        validate_by_name=True,
        validate_by_alias=True,
        serialize_by_alias=True,
    )

    # These methods avoid `typing.Self`, which the tests' run-time type checker rejects.
    @classmethod
    def from_stored[Subclass: "Settings"](cls: type[Subclass], values: object) -> Subclass:
        """Validate a mapping from stored keys to values, such as the result of `model_dump`.

        Raises:
            ValidationError: If a key is unknown or a value is invalid. `error_context` converts
                it to an `InputError`.
        """
        return cls.model_validate(values, by_alias=True, by_name=False)

    @classmethod
    def from_layers[Subclass: "Settings"](
        cls: type[Subclass], *layers: Mapping[str, object]
    ) -> Subclass:
        """Override the defaults with each layer in turn, and validate the result.

        Args:
            layers: Values by stored key. A nested dictionary overrides only the keys that it has
                in that group of settings.

        Raises:
            ValidationError: If a key is unknown or a value is invalid.
        """
        values = cls().model_dump()
        for layer in layers:
            for key, value in layer.items():
                if isinstance(value, dict) and isinstance(values.get(key), dict):
                    values[key] = values[key] | value
                else:
                    values[key] = value
        return cls.from_stored(values)

    @classmethod
    def get_stored_key(cls, field_name: str) -> str:
        """Return the key of the field `field_name` in files, flags and error messages."""
        return cls.model_fields[field_name].alias or field_name

    @model_validator(mode="after")
    def _check_integer_range(self) -> "Settings":
        """Limit each integer field that declares no upper bound to JAX's int32."""
        for name, value in self:
            constraints = type(self).model_fields[name].metadata
            has_upper_bound = any(isinstance(constraint, Le | Lt) for constraint in constraints)
            if isinstance(value, int) and value > MAX_UNBOUNDED_INTEGER and not has_upper_bound:
                key = self.get_stored_key(name)
                raise ValueError(f"{key} must be at most {MAX_UNBOUNDED_INTEGER}, got {value}")
        return self


def read_config(path: Path | None) -> dict[str, Any]:
    """Read a configuration file as a layer for `Settings.from_layers`.

    Returns:
        Unvalidated values by stored key. They are empty if `path` is None.

    Raises:
        InputError: If the file is not a JSON object.
    """
    if path is None:
        return {}
    with error_context(path):
        contents = read_json(path)
        if not isinstance(contents, dict):
            raise InputError(f"a configuration is one JSON object, like a run's {CONFIG_FILE}")
    return contents


def load_settings[Loaded: Settings](directory: Path, settings_type: type[Loaded]) -> Loaded:
    """Read the settings that an output directory was created with, from its `config.json`.

    Raises:
        InputError: If the file is not a valid `settings_type`.
    """
    path = directory / CONFIG_FILE
    with error_context(path):
        return settings_type.from_stored(read_json(path))


def read_versioned[Header: Settings](
    path: Path,
    header_type: type[Header],
    *,
    newest_version: int,
    default_version: int | None = None,
) -> Header:
    """Read a JSON object that has a format version.

    Args:
        path: The file to read.
        header_type: The schema of the object, including its `version` field.
        newest_version: The highest version that this release reads.
        default_version: The version of a file without that key. With None, the key is required.

    Returns:
        The validated contents.

    Raises:
        InputError: If the version is unsupported or the contents are invalid. It names `path`.
    """
    with error_context(path):
        contents = read_json(path)
        version = contents.get("version", default_version) if isinstance(contents, dict) else None
        check_version(version, newest_version)
        return header_type.from_stored(contents)
