"""The policies that answer the questions of Search-v1 and WhatIf from an agent's belief."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike
from scipy import ndimage

from secondsight.api.operator_models import OperatorModel, PointedOperator
from secondsight.api.policy import AgentPolicy, ResettableAgent, SensorCodec
from secondsight.core.backend import AnyArray
from secondsight.core.constants import EditKind
from secondsight.core.edits import Move, Recolor, Remove
from secondsight.core.geometry import lattice
from secondsight.core.palette import BACKGROUND

MAP_RESOLUTION = 45  # its square is just below a power of two, to which queries are padded
MAP_POINTS = lattice(MAP_RESOLUTION, np)
CELL_SIZE = 2 / MAP_RESOLUTION

_MARGIN_BANDWIDTH = 1.5  # in cells; of equally probable answers, the one farthest from an edge wins
_MIN_CHECKED_CONFIDENCE = 0.2


class SearchPolicy(AgentPolicy):
    """Plays Search-v1 by F's inverse: it finds the disc most likely to show the target.

    The policy fixates its answer for a color that it has not sensed for `check_interval` steps, so
    that it notices changes early. All other fixations are the agent's own.

    Args:
        robot: The agent.
        sensor: The task's sensor.
        answer_radius: The task's option.
        min_confidence: An answer needs this probability of the target on its whole disc.
        check_interval: In steps. It is halved for the current target.
    """

    def __init__(
        self,
        robot: ResettableAgent,
        sensor: SensorCodec,
        *,
        answer_radius: float,
        min_confidence: float,
        check_interval: int,
    ) -> None:
        super().__init__(robot, sensor)
        self.min_confidence = min_confidence
        self.check_interval = check_interval
        cell_radius = answer_radius / CELL_SIZE
        offsets = np.arange(-round(cell_radius), round(cell_radius) + 1)
        self._footprint = np.hypot(offsets[:, None], offsets[None]) <= cell_radius + 0.25
        self.reset()

    def reset(self) -> None:
        """Start an episode."""
        super().reset()
        self._ages: dict[int, int] = {}  # by color, since it was last sensed

    def select_action(self, observation: dict[str, AnyArray]) -> tuple[ArrayLike, ArrayLike]:
        """Return the point to fixate, then the answer's point and whether to give it."""
        target = int(observation["target"])
        self._ages = {color: age + 1 for color, age in self._ages.items()}
        if self._sensation != BACKGROUND:
            self._ages[self._sensation] = 0
        if observation["countdown"] > 0:
            return self._select_fixation(target), np.zeros(3)
        point, confidence = self.locate_target(target)
        commitment = 1 if confidence > self.min_confidence else -1
        return self._select_fixation(None), [*point, commitment]

    def locate_target(self, target: int) -> tuple[Float[np.ndarray, "2"], float]:
        """Return the best answer, and the lowest probability of `target` on its disc."""
        image = predict_color_image(self.robot, target)
        confidences = ndimage.minimum_filter(image, footprint=self._footprint, mode="nearest")
        cell = find_safest_cell(confidences)
        return MAP_POINTS[cell], float(confidences.flat[cell])

    def _select_fixation(self, target: int | None) -> ArrayLike:
        priorities = {color: age * (1 + (color == target)) for color, age in self._ages.items()}
        color = max(priorities, key=priorities.__getitem__, default=None)
        if color is not None and priorities[color] >= self.check_interval:
            del self._ages[color]
            point, confidence = self.locate_target(color)
            if confidence > _MIN_CHECKED_CONFIDENCE:
                return point
        return self.robot.act(None)


class WhatIfPolicy(AgentPolicy):
    """Plays WhatIf by an `OperatorModel`, which for the metacognitive agent is M and then F.

    A question always points at an object. If the agent expects none there, it leaves the answer to
    the task's prior, and fixates that point.

    Args:
        robot: The agent.
        sensor: The task's sensor.
        operator_models: Each predicts from the belief of `robot`.
        trust: The weight of their mean prediction. The task's prior has the rest.
    """

    def __init__(
        self,
        robot: ResettableAgent,
        sensor: SensorCodec,
        operator_models: Sequence[OperatorModel],
        *,
        color_count: int,
        trust: float,
    ) -> None:
        super().__init__(robot, sensor)
        self.trust = trust
        self._operator_models = operator_models
        self._color_count = color_count

    def select_action(self, observation: dict[str, AnyArray]) -> tuple[ArrayLike, ArrayLike]:
        """Return the point to fixate, and the probability of each color at the probe."""
        operator = decode_operator(observation)
        if operator is None:
            return self.robot.act(None), np.zeros(self._color_count)
        (pointed,) = np.asarray(self.robot.expect(np.array([observation["at"]], np.float32)))
        object_probability = pointed.sum() - pointed[BACKGROUND]
        probe = np.array([observation["probe"]], np.float32)
        predictions = [model.would_see(operator, probe)[0] for model in self._operator_models]
        point = observation["at"] if object_probability < 0.5 else self.robot.act(None)
        return point, self.trust * object_probability * np.mean(predictions, axis=0)


def decode_operator(observation: dict[str, AnyArray]) -> PointedOperator | None:
    """Return the operator in an observation of WhatIf, or None if it has no question."""
    match int(observation["operator"]) - 1:
        case EditKind.REMOVE:
            return Remove(observation["at"])
        case EditKind.RECOLOR:
            return Recolor(observation["at"], int(observation["color"]))
        case EditKind.MOVE:
            return Move(observation["at"], observation["by"])
    return None


def predict_color_image(robot: ResettableAgent, color: int) -> Float[np.ndarray, "rows columns"]:
    """Return the probability of the color index `color` at `MAP_POINTS`, indexed by [y, x]."""
    return np.asarray(robot.expect(MAP_POINTS))[:, color].reshape(MAP_RESOLUTION, MAP_RESOLUTION)


def find_safest_cell(scores: Float[np.ndarray, "rows columns"]) -> int:
    """Return the flat index of a cell whose score is high, and whose neighbors' scores are too."""
    return int((scores * ndimage.gaussian_filter(scores, _MARGIN_BANDWIDTH)).argmax())
