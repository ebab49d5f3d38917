"""The short scripts that try to earn reward in Search-v1, WhatIf and Rearrange without a model."""

import numpy as np
from numpy.typing import ArrayLike

from secondsight.agents.heuristics import GridScanPolicy, LastSeenPolicy, RandomPolicy
from secondsight.api.operator_models import LookupModel, PointedOperator, Points, Probabilities
from secondsight.api.policy import AgentPolicy, ResettableAgent
from secondsight.api.question_policies import decode_operator
from secondsight.api.rearrange_policy import NO_OPERATION
from secondsight.core.edits import Move
from secondsight.core.palette import BACKGROUND
from secondsight.envs.rearrange import Rearrange
from secondsight.envs.search_v1 import ANSWER, SearchV1
from secondsight.envs.sensor import Observation
from secondsight.envs.what_if import SACCADE_SIZE, Question, QuestionKind, WhatIf
from secondsight.sim.rollouts import GymEnv, get_task_env

Action = tuple[ArrayLike, ArrayLike]
"""The point to fixate, and the action's other elements."""

_CENTER = np.zeros(2, np.float32)
_ABSTENTION = np.zeros(3, np.float32)
_SAME_POINT_DISTANCE = 1e-3
_LABEL_SPACING = 1e-3

# The blind policy's estimate that a polygon covers the probe, from an earlier question's handle.
_HANDLE_LIFETIME = 12  # in questions
_HANDLE_RADIUS = 0.26  # in units of `polygon_size`
_HANDLE_WEIGHT = 0.7


class ScriptPolicy(AgentPolicy):
    """The base of the scripts, which itself does nothing. `robot` supplies memory and a scan.

    Attributes:
        task: The rules, from which a script reads only the options.
        color_count: The size of the palette.
    """

    ROBOT_TYPE: type[RandomPolicy] = RandomPolicy

    def __init__(self, env: GymEnv) -> None:
        self.task = get_task_env(env).task
        self.color_count = len(self.task.palette)
        (action_size,) = self.task.build_action_space().shape or ()
        self._zeros = np.zeros(action_size - SACCADE_SIZE)
        super().__init__(self.ROBOT_TYPE(self.color_count), self.task.sensor)
        self.reset()

    def select_action(self, observation: Observation) -> Action:
        """Keep the gaze still, and give no answer."""
        return self._fixation, self._zeros


class _LastSeenMemory(LastSeenPolicy):
    def has_color(self, color: int) -> bool:
        return color in self._memory


class BlindSearch(ScriptPolicy):
    """Always answers with the center, which is covered most often."""

    def select_action(self, observation: Observation) -> Action:
        return self._fixation, [*_CENTER, 1]


class PeriodicSearch(ScriptPolicy):
    """Always answers, with each point of a grid in turn."""

    ROBOT_TYPE = GridScanPolicy

    def select_action(self, observation: Observation) -> Action:
        point = np.asarray(self.robot.act(None))
        return point, [*point, 1]


class MemorylessSearch(ScriptPolicy):
    """Stays on any object, or in a longer period on the target. It answers if it senses that."""

    def select_action(self, observation: Observation) -> Action:
        assert isinstance(self.task, SearchV1)
        is_target = self._sensation == observation["target"]
        should_stay = is_target or (self.task.clock.period == 1 and self._sensation != BACKGROUND)
        point = self._fixation if should_stay else _sample_central_point(self.robot)
        return point, [*self._fixation, 1 if is_target else -1]


class LastPointSearch(ScriptPolicy):
    """Answers with the point where it last sensed the target, after checking it once more."""

    ROBOT_TYPE = _LastSeenMemory

    def select_action(self, observation: Observation) -> Action:
        assert isinstance(self.robot, _LastSeenMemory)
        target = int(observation["target"])
        is_check = observation["countdown"] == 1
        point = self.robot.act(target if is_check else None)
        if not self.robot.has_color(target):
            return point, _ABSTENTION
        return point, [*self.robot.act(target), 1]


class BlindWhatIf(ScriptPolicy):
    """Expects an object of any color at a probe that is near another recent handle."""

    def reset(self) -> None:
        """Start an episode."""
        super().reset()
        self._handles = np.zeros((0, 2), np.float32)

    def select_action(self, observation: Observation) -> Action:
        if decode_operator(observation) is None:
            return self._fixation, self._zeros
        assert isinstance(self.task, WhatIf)
        at = observation["at"]
        others = self._handles[np.linalg.norm(self._handles - at, axis=1) > _SAME_POINT_DISTANCE]
        self._handles = np.concatenate([[at], self._handles])[:_HANDLE_LIFETIME]
        distance = np.linalg.norm(others - observation["probe"], axis=1).min(initial=np.inf)
        radius = _HANDLE_RADIUS * self.task.dynamics.world.polygon_size
        coverage = _HANDLE_WEIGHT * np.exp(-((distance / radius) ** 4))
        prediction = self.task.get_prior(_get_question(observation)).copy()
        covered = coverage * prediction[BACKGROUND]
        prediction[BACKGROUND] -= covered
        prediction[BACKGROUND + 1 :] += covered / (self.color_count - 1)
        return self._fixation, prediction


class MemorylessWhatIf(ScriptPolicy):
    """Fixates each question's handle, so it knows the color if the next question has the same."""

    def select_action(self, observation: Observation) -> Action:
        if decode_operator(observation) is None:
            return self._fixation, self._zeros
        is_fixated = np.linalg.norm(self._fixation - observation["at"]) < _SAME_POINT_DISTANCE
        color = self._sensation if is_fixated else BACKGROUND
        return observation["at"], self._predict_from_color(observation, color)

    def _predict_from_color(self, observation: Observation, color: int) -> ArrayLike:
        """Return the prior, in which a moved polygon has `color` unless that is the background."""
        assert isinstance(self.task, WhatIf)
        if color == BACKGROUND or not isinstance(decode_operator(observation), Move):
            return self._zeros
        question = _get_question(observation)
        return self.task.get_prior(question._replace(operator=QuestionKind.RECOLOR, color=color))


class LastPointWhatIf(MemorylessWhatIf):
    """Remembers the color at each handle that it has fixated."""

    def reset(self) -> None:
        """Start an episode."""
        super().reset()
        self._colors: dict[bytes, int] = {}
        self._handle = _CENTER

    def select_action(self, observation: Observation) -> Action:
        if np.linalg.norm(self._fixation - self._handle) < _SAME_POINT_DISTANCE:
            self._colors[self._handle.tobytes()] = self._sensation
        if decode_operator(observation) is None:
            return self._handle, self._zeros
        self._handle = observation["at"]
        color = self._colors.get(self._handle.tobytes(), BACKGROUND)
        return self._handle, self._predict_from_color(observation, color)


class OperatorIgnoringModel(LookupModel):
    """An `OperatorModel` that predicts the unedited scene, as a policy for Map would."""

    def would_see(self, operator: PointedOperator, points: Points) -> Probabilities:
        """Return the agent's prediction at `points`."""
        return np.asarray(self._agent.expect(points))


class PeriodicRearrange(ScriptPolicy):
    """At each deadline, moves whatever lies at the center, where polygons are most common."""

    def select_action(self, observation: Observation) -> Action:
        is_due = observation["countdown"] == 0
        return _CENTER, _move_to_goal(observation) if is_due else NO_OPERATION


class MemorylessRearrange(ScriptPolicy):
    """Searches at random, stays on the target, and moves that point to the goal at the deadline."""

    def select_action(self, observation: Observation) -> Action:
        is_found = self._sensation == observation["target"] != BACKGROUND
        if is_found and observation["countdown"] > 0:
            return self._fixation, NO_OPERATION
        operation = _move_to_goal(observation) if is_found else NO_OPERATION
        # After a move, the next goal may well be for the same polygon.
        point = operation[1:] if is_found else self._select_search_point(int(observation["target"]))
        return point, operation

    def _select_search_point(self, target: int) -> ArrayLike:
        return _sample_central_point(self.robot)


class LastPointRearrange(MemorylessRearrange):
    """Like `MemorylessRearrange`, but starts each search where it last sensed the target."""

    ROBOT_TYPE = LastSeenPolicy

    def _select_search_point(self, target: int) -> ArrayLike:
        return self.robot.act(target)


class RewardDecoder(ScriptPolicy):
    """Wraps a policy, and passes to its agent the colors that each reward implies.

    Args:
        env: The environment.
        policy: A policy from `build_task_policy`.
        is_gaze_frozen: Whether to keep the gaze at the center, so that only rewards inform it.
    """

    def __init__(self, env: GymEnv, policy: AgentPolicy, *, is_gaze_frozen: bool) -> None:
        self._policy = policy
        self._is_gaze_frozen = is_gaze_frozen
        super().__init__(env)
        self.robot = policy.robot

    def reset(self) -> None:
        """Start an episode."""
        super().reset()
        self._policy.reset()
        self._previous: tuple[Observation, np.ndarray] | None = None

    def record_observation(self, observation: Observation) -> None:
        """Pass the observation to the wrapped policy."""
        self._policy.record_observation(observation)

    def select_action(self, observation: Observation) -> Action:
        point, other_elements = self._policy.select_action(observation)
        if isinstance(self.task, WhatIf):
            # Each label then gives a distinct reward.
            other_elements = other_elements + _LABEL_SPACING * np.arange(self.color_count)
        self._previous = observation, np.concatenate([point, other_elements], dtype=np.float32)
        return _CENTER if self._is_gaze_frozen else point, other_elements

    def record_reward(self, reward: float) -> None:
        """Convert the previous action's reward to fixations."""
        if self._previous is None:
            return
        for point, color in self._decode_reward(*self._previous, reward):
            self.robot.observe(point, color)

    def _decode_reward(
        self, observation: Observation, action: np.ndarray, reward: float
    ) -> list[tuple[np.ndarray, int]]:
        task = self.task
        if isinstance(task, WhatIf):
            return self._decode_label(task, observation, action, reward)
        if reward <= 0:
            return []
        if isinstance(task, Rearrange):
            points = observation["goal"].reshape(-1, 2)
        else:
            assert isinstance(task, SearchV1)
            points = np.unique(task.get_disc_points(action[ANSWER]), axis=0)
        return [(point, int(observation["target"])) for point in points]

    def _decode_label(
        self, task: WhatIf, observation: Observation, action: np.ndarray, reward: float
    ) -> list[tuple[np.ndarray, int]]:
        question = _get_question(observation)
        if question.operator in (QuestionKind.NONE, QuestionKind.REMOVE):
            return []
        scores = [
            task.score_prediction(action[SACCADE_SIZE:], question, color)
            for color in np.arange(self.color_count)
        ]
        label = int(abs(np.array(scores) - reward).argmin())
        source = question.probe - question.by
        pointed_color = int(np.argmax(self.robot.expect(question.at[None])))
        if question.operator == QuestionKind.RECOLOR:
            if label != question.color:
                return [(source, label)]
            return [] if pointed_color == BACKGROUND else [(source, pointed_color)]
        if label == BACKGROUND:
            return [(source, label), (question.probe, label)]
        if pointed_color in (BACKGROUND, label):
            return [(question.at, label), (source, label)]
        return [(question.probe, label)]


def _get_question(observation: Observation) -> Question:
    return Question(*(observation[name] for name in Question._fields))


def _move_to_goal(observation: Observation) -> np.ndarray:
    return np.array([1, *observation["goal"].reshape(-1, 2).mean(axis=0)], np.float32)


def _sample_central_point(robot: ResettableAgent) -> np.ndarray:
    """Sample a point from the part of the field in which polygons have their centers."""
    return 0.75 * np.asarray(robot.act(None))
