"""The JSON format of a scene. This module checks keys and types; `Scene` checks the values."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Annotated

from pydantic import (
    AliasChoices,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictFloat,
    StrictInt,
    StrictStr,
)

from secondsight.core.constants import CHANGE_KIND_NAMES
from secondsight.core.edits import Color, Point
from secondsight.core.errors import InputError
from secondsight.core.palette import DEFAULT_PALETTE, Palette
from secondsight.core.storage import check_version, read_json, write_atomically
from secondsight.envs.transforms import CHANGE_TYPES, Change, get_change_kind

FORMAT_VERSION = 1
MAX_FILE_BYTES = 64 << 20


def _reject_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError(f"a coordinate must be a number, got {json.dumps(value)}")
    return value


# Pydantic refuses an integer that is too large for a float, where NumPy raises OverflowError.
_StoredPoint = list[Annotated[float, BeforeValidator(_reject_boolean)]]
_StoredColor = Annotated[
    StrictStr | StrictInt, Field(validation_alias=AliasChoices("color", "colour"))
]


class _StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid")


class PolygonEntry(_StrictModel):
    """One element of a file's `polygons`."""

    color: _StoredColor
    vertices: list[_StoredPoint]


class ChangeEntry(_StrictModel):
    """One element of a file's `changes`: an operator, and the fixation count that precedes it."""

    step: StrictInt
    kind: str
    at: _StoredPoint | None = None
    by: _StoredPoint | None = None
    color: _StoredColor = ""
    vertices: list[_StoredPoint] | None = None
    angle: StrictFloat | None = None
    factor: StrictFloat | None = None

    def to_operator(self) -> Change:
        """Convert the entry to an instance of its kind's class.

        Raises:
            InputError: If `kind` is unknown, or the entry's keys are not that kind's arguments.
        """
        kind_name = self.kind.strip().lower()
        if kind_name not in CHANGE_KIND_NAMES:
            choices = ", ".join(CHANGE_KIND_NAMES)
            raise InputError(f"unknown kind {self.kind!r}: choose from {choices}")
        operator_type = CHANGE_TYPES[CHANGE_KIND_NAMES.index(kind_name)]
        arguments = self.model_dump(exclude={"step", "kind"}, exclude_unset=True)
        required_keys = [field.name for field in fields(operator_type)]
        if set(arguments) != set(required_keys):
            raise InputError(
                f"{kind_name} takes {' and '.join(required_keys)}, got {sorted(arguments)}"
            )
        return operator_type(**arguments)


class SceneFile(_StrictModel):
    """The top-level object of a scene file."""

    version: int = FORMAT_VERSION
    polygons: list[PolygonEntry]
    palette: list[str] = list(DEFAULT_PALETTE.names)
    changes: list[ChangeEntry] = []


def read_scene_file(path: Path) -> SceneFile:
    """Parse a scene file. Call it inside `error_context`, which converts its parsing errors."""
    file_bytes = path.stat().st_size
    if file_bytes > MAX_FILE_BYTES:
        raise InputError(
            f"a scene file is at most {MAX_FILE_BYTES >> 20} MB, got {file_bytes:,} bytes"
        )
    contents = read_json(path)
    if not isinstance(contents, dict):
        raise InputError('a scene file holds one object, such as {"polygons": [...]}')
    check_version(contents.get("version", FORMAT_VERSION), FORMAT_VERSION)
    return SceneFile.model_validate(contents)


def write_scene_file(
    path: Path,
    polygons: Iterable[tuple[Color, tuple[Point, ...]]],
    palette: Palette,
    changes: Iterable[tuple[int, Change]],
) -> None:
    """Write a scene file atomically, with one polygon or change on each line.

    Args:
        path: The output file.
        polygons: The color and vertices of each polygon, from bottom to top.
        palette: The scene's color names.
        changes: The step and operator of each scripted change.
    """
    polygon_entries = [{"color": color, "vertices": vertices} for color, vertices in polygons]
    change_entries = [
        {"step": step, "kind": CHANGE_KIND_NAMES[get_change_kind(operator)], **vars(operator)}
        for step, operator in changes
    ]
    json_by_key = {
        "version": json.dumps(FORMAT_VERSION),
        "palette": json.dumps(palette.names),
        "polygons": _format_entries(polygon_entries),
    }
    if change_entries:
        json_by_key["changes"] = _format_entries(change_entries)
    body = ",\n".join(f'  "{key}": {text}' for key, text in json_by_key.items())
    write_atomically(path, f"{{\n{body}\n}}\n".encode())


def _format_entries(entries: Iterable[Mapping[str, object]]) -> str:
    return "[" + ",".join(f"\n    {json.dumps(entry)}" for entry in entries) + "\n  ]"
