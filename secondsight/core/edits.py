"""The four named operators, and `Edit`, their encoding as arrays.

The simulator applies an edit to a scene, and M predicts its effect on a belief. `at` selects the
topmost object at that point. If there is only background, the edit changes nothing.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from types import ModuleType
from typing import Any, NamedTuple, SupportsFloat

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from secondsight.core.backend import AnyArray
from secondsight.core.constants import EditKind
from secondsight.core.errors import InputError
from secondsight.core.palette import BACKGROUND, Palette
from secondsight.core.schema import stored_as
from secondsight.core.sensations import Sensation
from secondsight.core.validation import (
    MAX_COORDINATE,
    get_padded_size,
    pad_rows,
    validate_point,
    validate_vertices,
)

type Point = tuple[float, float]
type Color = int | str
"""A color's index or name. It is validated when it meets a palette."""

_ORIGIN = (0.0, 0.0)


@stored_as(kind="kind", at="at", by="by", color="color", vertices="vertices")
class Edit(NamedTuple):
    """Any named operator as arrays, for compiled code. Each kind ignores the fields that it lacks.

    Attributes:
        kind: An `EditKind` value. The simulator has further kinds, which M never receives.
        at: The point that selects the object to remove, recolor or move.
        by: The displacement of a move.
        color: The color index of a recolored or added object.
        vertices: The outline of an added polygon, padded by repeating its last vertex.
    """

    kind: Int[AnyArray, "*batch"]
    at: Float[AnyArray, "*batch 2"]
    by: Float[AnyArray, "*batch 2"]
    color: Int[AnyArray, "*batch"]
    vertices: Float[AnyArray, "*batch v 2"]


@dataclass(frozen=True, init=False)
class Remove:
    """An operator that removes the object at the point `at`."""

    at: Point

    def __init__(self, at: object) -> None:
        set_frozen_fields(self, at=validate_point(at, "at"))

    def __str__(self) -> str:
        return f"remove the thing at {format_point(self.at)}"


@dataclass(frozen=True, init=False)
class Recolor:
    """An operator that gives the object at the point `at` another `color`, by index or name."""

    at: Point
    color: Color

    def __init__(self, at: object, color: object) -> None:
        set_frozen_fields(self, at=validate_point(at, "at"), color=color)

    def __str__(self) -> str:
        return f"recolor the thing at {format_point(self.at)} {self.color}"


@dataclass(frozen=True, init=False)
class Move:
    """An operator that translates the object at the point `at` by (dx, dy), keeping its depth."""

    at: Point
    by: Point

    def __init__(self, at: object, by: object) -> None:
        set_frozen_fields(
            self, at=validate_point(at, "at"), by=validate_point(by, "by", limit=MAX_COORDINATE)
        )

    def __str__(self) -> str:
        return f"move the thing at {format_point(self.at)} by {format_point(self.by)}"


@dataclass(frozen=True, init=False)
class Add:
    """An operator that puts a polygon with these `vertices` and this `color` on top."""

    vertices: tuple[Point, ...]
    color: Color

    def __init__(self, vertices: object, color: object) -> None:
        set_frozen_fields(self, vertices=validate_vertices(vertices), color=color)

    def __str__(self) -> str:
        center = np.mean(self.vertices, axis=0)
        return f"add a polygon in {self.color} around {format_point(center)}"


Operator = Remove | Recolor | Move | Add
OPERATOR_TYPES = (Remove, Recolor, Move, Add)
"""The class of each `EditKind`, indexed by its value."""


def get_edit_kind(operator: object) -> EditKind:
    """Return the kind of a named operator, or raise `InputError` for any other value."""
    if type(operator) not in OPERATOR_TYPES:
        raise InputError(
            f"operator: expected a Remove, Recolor, Move or Add, got {operator!r}. For any other "
            "change, learn a belief before it and one after it, and use mind.explain(before, after)"
        )
    return EditKind(OPERATOR_TYPES.index(type(operator)))


def encode(
    operator: object, palette: Palette, *, min_vertex_count: int = 16, xp: ModuleType = jnp
) -> Edit:
    """Convert a named operator to arrays.

    Args:
        operator: A `Remove`, `Recolor`, `Move` or `Add`.
        palette: Converts the operator's color to an index.
        min_vertex_count: The outline is padded to a power of two, and at least to this length.
        xp: The array library of the result: `jax.numpy` or `numpy`.

    Returns:
        An `Edit` in which the fields that the operator lacks are zero.

    Raises:
        InputError: If `operator` has another type, or its color is not in `palette`.
    """
    kind = get_edit_kind(operator)
    arguments = vars(operator)
    vertices = np.array(arguments.get("vertices", [_ORIGIN]), np.float32)
    vertex_count = get_padded_size(len(vertices), minimum=min_vertex_count)
    return Edit(
        kind=xp.asarray(np.int32(kind)),
        at=xp.asarray(np.array(arguments.get("at", _ORIGIN), np.float32)),
        by=xp.asarray(np.array(arguments.get("by", _ORIGIN), np.float32)),
        color=xp.asarray(np.int32(palette.get_index(arguments.get("color", BACKGROUND)))),
        vertices=xp.asarray(pad_rows(vertices, vertex_count)),
    )


def decode(edit: Edit, palette: Palette) -> Operator:
    """Convert one unbatched `edit` to a named operator, whose color is a name in `palette`."""
    color = palette.names[int(edit.color)]
    match int(edit.kind):
        case EditKind.REMOVE:
            return Remove(edit.at)
        case EditKind.RECOLOR:
            return Recolor(edit.at, color)
        case EditKind.MOVE:
            return Move(edit.at, edit.by)
        case _:
            return Add(edit.vertices, color)


def to_builtin(value: object) -> Any:
    """Convert an array to nested tuples of Python scalars, which can be compared and hashed.

    A `float32` becomes the shortest decimal that identifies it, so 0.2 prints as 0.2.
    """
    if isinstance(value, Sensation):  # as an int, it would no longer record its palette
        return value
    array = np.asarray(value)
    if array.ndim:
        return tuple(to_builtin(row) for row in array)
    return float(str(array[()])) if array.dtype == np.float32 else array.item()


def set_frozen_fields(instance: object, **values: object) -> None:
    """Initialize fields of a frozen dataclass `instance`, converting each with `to_builtin`."""
    for name, value in values.items():
        object.__setattr__(instance, name, to_builtin(value))


def format_point(point: Iterable[SupportsFloat]) -> str:
    """Format a point as `(x, y)`, with two decimals."""
    x, y = point
    return f"({float(x):.2f}, {float(y):.2f})"
