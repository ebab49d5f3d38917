"""The validated options of the tasks. This module does not import JAX.

The field names are the documented keyword arguments of `gymnasium.make`.
"""

from typing import Annotated, Literal

from pydantic import Field, model_validator

from secondsight.core.constants import (
    MIN_GROUPED_POLYGON_COUNT,
    ChangeKindName,
    ChangeRule,
    Tier,
)
from secondsight.core.palette import MAX_COLORS
from secondsight.core.settings import Settings

MAX_SAMPLED_POLYGON_COUNT = 64

PolygonCount = Annotated[int, Field(ge=0, le=MAX_SAMPLED_POLYGON_COUNT)]
Cost = Annotated[float, Field(ge=0)]
Costs = tuple[Cost, Cost, Cost, Cost]


class WorldOptions(Settings):
    """The options of every task. None selects the tier's value, or else the stated default."""

    tier: Tier | None = None
    """A preset of the other options: easy, medium or hard. Explicit options override it."""
    fully_observable: bool = False
    """Add the true scene's polygons to every observation."""
    scene: object = None
    """A scene file that every episode starts from. Without one, each samples a new scene."""
    polygons: tuple[PolygonCount, PolygonCount] | None = None
    """The minimum and maximum number of polygons in a new scene, by default 2 and 5."""
    polygon_size: float | None = Field(default=None, ge=0.1, le=2)
    """The factor on the radius of new and added polygons, by default 1."""
    change_rate: float | None = Field(default=None, ge=0, le=1)
    """The probability of a random change after a step: 0.02, unless the scene has a script."""
    kinds: Annotated[tuple[ChangeKindName, ...], Field(min_length=1)] | None = None
    """The kinds of random change, by default remove, recolor, move and add."""
    rule: ChangeRule | None = None
    """How the random changes relate: independent (the default), alternate, color or drift."""
    noise: float | None = Field(default=None, ge=0, le=1)
    """The probability that a sensation is replaced by a random other color, by default 0."""

    @model_validator(mode="after")
    def _check_polygon_range(self) -> "WorldOptions":
        if self.polygons is None:
            return self
        if self.scene is not None:
            raise ValueError("polygons applies to new scenes, so it cannot be given with a scene")
        min_count, max_count = self.polygons
        if min_count > max_count:
            raise ValueError(f"polygons must satisfy minimum <= maximum, got {self.polygons}")
        if self.rule == "color" and min_count < MIN_GROUPED_POLYGON_COUNT:
            raise ValueError(
                f"polygons must be {MIN_GROUPED_POLYGON_COUNT} or more with rule 'color', "
                f"got {self.polygons}"
            )
        return self


class GazeOptions(WorldOptions):
    """The options of the tasks in which an action moves the gaze."""

    colors: int | None = Field(default=None, ge=2, le=MAX_COLORS)
    """The size of the palette, including the background: 7, or the scene's."""
    saccades: Literal["absolute", "relative"] = "absolute"
    """Whether an action is the point to fixate, or a step in units of the longest saccade."""
    max_saccade: float | None = Field(default=None, gt=0, le=3)
    """The longest saccade: unlimited if saccades are absolute, and 0.5 if relative."""
    saccade_cost: Cost = 0.0
    """The reward penalty per unit of distance that the gaze moves."""
    fovea: int = Field(default=1, ge=1, le=63)
    """The number of points along each side of the sensed patch. It must be odd."""
    fovea_radius: float = Field(default=0.1, gt=0, le=2)
    """The distance from the patch's center to its sides."""
    sensation: Literal["index", "rgb"] = "index"
    """Whether a color is observed as its palette index or as red, green and blue."""

    @model_validator(mode="after")
    def _check_fovea(self) -> "GazeOptions":
        if self.fovea % 2 == 0:
            raise ValueError(f"fovea must be odd, so that the patch has a center, got {self.fovea}")
        return self


class ThinkOptions(WorldOptions):
    """The options of Think, whose robot chooses its own fixations."""

    run: object = None
    """The run directory whose F and M the robot uses, in place of the shipped model."""
    costs: Costs = (0.0, 0.001, 0.02, 0.04)
    """The costs of the actions look, learn, revise and apply, in units of error rate."""
