"""What Search-v1, WhatIf and Rearrange share: the `Clock` of their questions, and tier options."""

from dataclasses import dataclass
from typing import Annotated

import jax
from gymnasium import spaces
from jaxtyping import Bool, Int
from pydantic import Field

from secondsight.core.backend import AnyArray

MAX_PERIOD = 1024

EASY_POLYGON_COUNTS = (3, 4)
"""With fewer polygons, a gaze that rests on one of them would do almost as well as any memory."""

MOVING_WORLD_OPTIONS: dict[str, object] = {
    "polygons": (2, 3),
    "kinds": ("recolor", "move"),
    "change_rate": 0.025,
}
"""A world whose objects can be learned early in an episode, and then keep their shapes."""

Period = Annotated[int, Field(ge=1, le=MAX_PERIOD)]
"""The type of a task's option `period`."""


@jax.tree_util.register_static
@dataclass(frozen=True)
class Clock:
    """Divides an episode into periods, and scores the last action of each. It is static.

    Each method's `step` is the number of actions taken so far.

    Attributes:
        period: The number of actions in a period.
    """

    period: int = 1

    def get_countdown(self, step: Int[AnyArray, ""]) -> Int[AnyArray, ""]:
        """Return the number of actions that precede the next scored one."""
        return self.period - 1 - step % self.period

    def is_due(self, step: Int[AnyArray, ""]) -> Bool[AnyArray, ""]:
        """Return whether the next action is scored. With a period of 1, the result is static."""
        return self.period == 1 or self.get_countdown(step) == 0

    def build_countdown_space(self) -> spaces.Discrete:
        """Build the space of `get_countdown`."""
        return spaces.Discrete(self.period)
