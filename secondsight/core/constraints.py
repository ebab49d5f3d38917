"""Constraints that a user can add to a `solve` request."""

from dataclasses import dataclass

from secondsight.core.edits import Color, Point, set_frozen_fields
from secondsight.core.validation import validate_point, validate_vertices


@dataclass(frozen=True, init=False)
class See:
    """A constraint that `color` is visible at the point `at` after the plan."""

    color: Color
    at: Point

    def __init__(self, color: object, at: object) -> None:
        set_frozen_fields(self, color=color, at=validate_point(at, "at"))


@dataclass(frozen=True, init=False)
class LeaveAlone:
    """A constraint that the object at the point `at` is neither changed nor covered."""

    at: Point

    def __init__(self, at: object) -> None:
        set_frozen_fields(self, at=validate_point(at, "at"))


@dataclass(frozen=True, init=False)
class KeepOut:
    """A constraint that nothing is moved into the polygon with these `vertices`."""

    vertices: tuple[Point, ...]

    def __init__(self, vertices: object) -> None:
        set_frozen_fields(self, vertices=validate_vertices(vertices))


Constraint = See | LeaveAlone | KeepOut
