"""The policy that plays Rearrange from an agent's belief, in a closed loop.

1. F's inverse proposes a move: the displacement under which all goal points come from the target.
2. While time remains, the policy fixates the source points that the belief is unsure of.
3. The operator model tests the move. With M, it fails if the sources lie on different objects.
4. The policy fixates the object, moves it, and applies the move to the belief.
5. It fixates doubtful goal points. It removes an object that covers one, and plans again if one
   shows the background.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike
from scipy import ndimage

from secondsight.api.operator_models import OperatorModel, Points
from secondsight.api.policy import AgentPolicy, ResettableAgent, SensorCodec
from secondsight.api.question_policies import (
    CELL_SIZE,
    MAP_POINTS,
    find_safest_cell,
    predict_color_image,
)
from secondsight.core.backend import AnyArray
from secondsight.core.edits import Move, Remove
from secondsight.core.palette import BACKGROUND

NO_OPERATION = np.zeros(3, np.float32)
REMOVAL = np.float32([-1, 0, 0])

_SAME_POINT_DISTANCE = 0.03
_MAX_OPERATION_COUNT = 3  # for one goal
_SUPPRESSION_RADIUS = 0.25  # around a rejected proposal
_PROPOSAL_COUNT = 2


class RearrangeSettings(NamedTuple):
    """The thresholds of a `RearrangePolicy`.

    Attributes:
        min_success: A move needs this estimated probability of meeting the goal.
        certainty: A point at which the target has a higher probability is not fixated.
        reserved_steps: The steps before the deadline at which the policy stops to test sources.
    """

    min_success: float = 0.1
    certainty: float = 0.9
    reserved_steps: int = 4


class RearrangePolicy(AgentPolicy):
    """The policy that this module's docstring describes.

    Args:
        robot: The agent.
        sensor: The task's sensor.
        operator_model: Predicts from the belief of `robot`, and updates it after an operation.
        settings: The thresholds.
    """

    def __init__(
        self,
        robot: ResettableAgent,
        sensor: SensorCodec,
        operator_model: OperatorModel,
        settings: RearrangeSettings,
    ) -> None:
        super().__init__(robot, sensor)
        self.settings = settings
        self._operator_model = operator_model
        self.reset()

    def reset(self) -> None:
        """Start an episode."""
        super().reset()
        self._countdown = 0
        self._start_goal(BACKGROUND, np.zeros((1, 2), np.float32))

    def select_action(self, observation: dict[str, AnyArray]) -> tuple[ArrayLike, ArrayLike]:
        """Return the point to fixate, then the operation and its destination."""
        if self._countdown == 0:
            self._start_goal(int(observation["target"]), np.reshape(observation["goal"], (-1, 2)))
        self._countdown = int(observation["countdown"])
        self._visited.append(self._fixation)
        if self._target == BACKGROUND:
            return self.robot.act(None), NO_OPERATION
        operation = self._select_operation()
        point = self._select_goal_check() if self._is_placed else self._select_source()
        return self.robot.act(None) if point is None else point, operation

    def _start_goal(self, target: int, points: Points) -> None:
        self._target = target
        self._goal = points
        self._center = points.mean(axis=0)
        self._grasp: np.ndarray | None = None
        self._is_placed = False
        self._operation_count = 0
        self._visited: list[np.ndarray] = []

    def _select_operation(self) -> Float[np.ndarray, "3"]:
        """Move the planned object, or remove one that covers the goal, if it is being fixated."""
        if self._is_occluder_fixated():
            self._operator_model.record_removal(Remove(self._fixation), self._sensation)
            self._count_operation()
            return REMOVAL
        if self._is_placed and _is_near(self._goal, self._fixation).any():
            self._is_placed = self._sensation != BACKGROUND
        elif self._grasp is not None and _is_near(self._grasp[None], self._fixation).any():
            by = self._center - self._grasp
            self._grasp = None
            if self._sensation == self._target:
                self._operator_model.record_move(Move(self._fixation, by))
                self._count_operation()
                self._is_placed = True
                return np.float32([1, *(self._fixation + by)])
        return NO_OPERATION

    def _is_observation_outdated(self) -> bool:
        return self._countdown > 0 and self._is_occluder_fixated()

    def _is_occluder_fixated(self) -> bool:
        """Return whether the fixation shows an object that covers the moved one at the goal."""
        return bool(
            self._is_placed
            and self._sensation not in (self._target, BACKGROUND)
            and self._operation_count < _MAX_OPERATION_COUNT
            and _is_near(self._goal, self._fixation).any()
        )

    def _count_operation(self) -> None:
        self._operation_count += 1
        self._visited = []

    def _select_goal_check(self) -> Float[np.ndarray, "2"] | None:
        """Return a goal point that may be covered or missed, if an operation could still follow."""
        return self._find_doubtful_point(self._goal) if self._countdown else None

    def _select_source(self) -> Float[np.ndarray, "2"] | None:
        """Return a source point to test or the point to grasp, or None if no move is promising."""
        if self._grasp is not None:  # a limited saccade has not arrived yet
            return self._grasp
        if self._countdown == 0 or self._operation_count >= _MAX_OPERATION_COUNT:
            return None
        scores = self._score_grasps()
        for _ in range(_PROPOSAL_COUNT):
            cell = find_safest_cell(scores)
            if scores.flat[cell] < self.settings.min_success:
                return None
            grasp = MAP_POINTS[cell]
            if self._countdown > self.settings.reserved_steps:
                sources = (self._goal - self._center + grasp).clip(-1, 1)
                if (source := self._find_doubtful_point(sources)) is not None:
                    return source
            if self._predict_success(Move(grasp, self._center - grasp)) > self.settings.min_success:
                self._grasp = grasp
                return grasp
            scores.flat[np.linalg.norm(MAP_POINTS - grasp, axis=1) < _SUPPRESSION_RADIUS] = 0
        return None

    def _score_grasps(self) -> Float[np.ndarray, "rows columns"]:
        """Estimate for each cell the probability that moving it to the goal's center succeeds."""
        image = predict_color_image(self.robot, self._target)
        cell_offsets = (self._center - self._goal)[:, ::-1] / CELL_SIZE
        sources = [ndimage.shift(image, offset, order=1, mode="nearest") for offset in cell_offsets]
        return image * np.prod(sources, axis=0)

    def _predict_success(self, move: Move) -> float:
        """Estimate the probability that after `move` the target is at or below each goal point."""
        probabilities = self._operator_model.would_see(move, self._goal)
        return float((1 - probabilities[:, BACKGROUND]).prod())

    def _find_doubtful_point(self, points: Points) -> Float[np.ndarray, "2"] | None:
        """Return the unvisited one of `points` least likely to show the target, unless certain."""
        probabilities = np.array(self.robot.expect(points))[:, self._target]
        for fixation in self._visited:
            probabilities[_is_near(points, fixation)] = 1
        index = probabilities.argmin()
        return points[index] if probabilities[index] < self.settings.certainty else None


def _is_near(points: Points, point: Float[np.ndarray, "2"]) -> np.ndarray:
    return np.linalg.norm(points - point, axis=1) < _SAME_POINT_DISTANCE
