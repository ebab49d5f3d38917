"""The oracles of Search-v1, WhatIf and Rearrange, which read the true scene."""

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from secondsight.api.rearrange_policy import NO_OPERATION, REMOVAL
from secondsight.core.constants import NO_LABEL
from secondsight.core.geometry import PolygonEdges, lattice
from secondsight.core.palette import BACKGROUND
from secondsight.envs.dynamics import PreparedScene
from secondsight.envs.polygons import survey
from secondsight.envs.rearrange import Goal, is_goal_met
from secondsight.envs.search_v1 import SearchV1
from secondsight.envs.sensor import Observation
from secondsight.sim.rollouts import GymEnv, get_task_env
from secondsight.sim.task_scripts import ScriptPolicy

_LATTICE_POINTS = lattice(96, np)
_PLANNING_STEPS = 8  # acting any earlier would expose the result to more random changes
_SHIFT_RESOLUTION = 48


class _Oracle(ScriptPolicy):
    """A policy with access to the environment's state."""

    def __init__(self, env: GymEnv) -> None:
        self._env = get_task_env(env)
        super().__init__(env)


class SearchOracle(_Oracle):
    """Answers with a correct point of a fine lattice, and abstains if there is none."""

    def reset(self) -> None:
        """Start an episode."""
        super().reset()
        self._stage: PreparedScene | None = None
        self._answers: dict[int, np.ndarray] = {}

    def select_action(self, observation: Observation) -> tuple[ArrayLike, ArrayLike]:
        """Keep the gaze still, and answer."""
        stage = self._env.state.now.stage
        if stage is not self._stage:
            self._stage = stage
            self._answers = {}
        target = int(observation["target"])
        if target not in self._answers:
            self._answers[target] = self._find_answer(stage, target)
        return self._fixation, self._answers[target]

    def _find_answer(self, stage: PreparedScene, target: int) -> Float[np.ndarray, "3"]:
        task = self._env.task
        assert isinstance(task, SearchV1)
        points = _LATTICE_POINTS
        for offset in task.get_disc_offsets():
            points = points[survey(stage.scene, (points + offset).clip(-1, 1)) == target]
            if len(points) == 0:
                return np.zeros(3)
        return np.array([*points[len(points) // 2], 1], np.float32)


class WhatIfOracle(_Oracle):
    """Gives the true answer."""

    def select_action(self, observation: Observation) -> tuple[ArrayLike, ArrayLike]:
        """Keep the gaze still, and answer."""
        answer = self._env.state.answer
        return self._fixation, (np.arange(self.color_count) == answer) & (answer != NO_LABEL)


class RearrangeOracle(_Oracle):
    """Moves a polygon that fits the goal, and removes those that cover it, before or afterwards.

    It plans one operation at a time, so it is close to the best return but is no upper bound.
    """

    def reset(self) -> None:
        """Start an episode."""
        super().reset()
        self._plan: tuple[np.ndarray, np.ndarray] | None = None

    def select_action(self, observation: Observation) -> tuple[ArrayLike, ArrayLike]:
        """Apply the planned operation once its point is fixated, or else plan one."""
        state = self._env.state
        countdown = observation["countdown"]
        if self._plan is not None:
            point, operation = self._plan
            has_arrived = np.allclose(point, self._fixation, atol=1e-5)
            if has_arrived or countdown == 0:
                self._plan = None
            return point, operation if has_arrived else NO_OPERATION
        if 0 < countdown <= _PLANNING_STEPS and not is_goal_met(state.now.stage, state.goal):
            self._plan = _plan_operation(state.now.stage, state.goal)
        return self._fixation if self._plan is None else self._plan[0], NO_OPERATION


def _plan_operation(stage: PreparedScene, goal: Goal) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the point and the operation of the next step toward `goal`, or None if none helps."""
    scene = stage.scene
    if goal.color == BACKGROUND:
        return None
    slots = np.flatnonzero(scene.present & (scene.colors == goal.color))
    if stage.layers.edges.contains_points(goal.points)[slots].all(axis=1).any():
        is_covered = stage.layers.sense_points(goal.points).colors != goal.color
        return goal.points[is_covered.argmax()], REMOVAL
    for slot in slots[::-1]:  # from the top, where fewer polygons can cover the goal
        vertices = scene.vertices[slot]
        edges = PolygonEdges.from_vertices(vertices)
        lower, upper = vertices.min(axis=0), vertices.max(axis=0)
        points = lower + (lattice(_SHIFT_RESOLUTION, np) + 1) * (upper - lower) / 2
        points = points[edges.contains_points(points)]
        shifts = goal.points[0] - points
        for goal_point in goal.points[1:]:
            shifts = shifts[edges.contains_points(goal_point - shifts)]
        if len(shifts) == 0:
            continue
        shift = shifts[np.linalg.norm(shifts - shifts.mean(axis=0), axis=1).argmin()]
        grasps = points[np.maximum(abs(points), abs(points + shift)).max(axis=1) <= 1]
        if len(grasps) == 0:
            continue
        is_visible = stage.layers.sense_points(grasps).slots == slot
        if not is_visible.any():
            return grasps[0], REMOVAL
        grasp = grasps[is_visible][is_visible.sum() // 2]
        return grasp, np.array([1, *(grasp + shift)], np.float32)
    return None
