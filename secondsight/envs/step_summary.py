"""Describes what an action answered, for rendered frames and replays. It runs in NumPy."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, UInt8

from secondsight.core.backend import AnyArray
from secondsight.core.palette import BACKGROUND
from secondsight.envs import rearrange, search_v1
from secondsight.envs.map import Map, MapState
from secondsight.envs.rendering import Mark, MarkKind, annotate_frame
from secondsight.envs.task import Task
from secondsight.envs.what_if import SACCADE_SIZE, QuestionKind, WhatIf, WhatIfState

_THINK_ACTION_NAMES = ("Look", "Learn", "Revise", "Apply")


class StepSummary(NamedTuple):
    """The question of one step and its answer.

    Attributes:
        text: Both in words.
        marks: Their positions in the field.
    """

    text: str
    marks: tuple[Mark, ...] = ()

    @property
    def edits_scene(self) -> bool:
        """Whether the action moved or removed a polygon, or tried to."""
        return any(mark.kind == MarkKind.OPERATION for mark in self.marks)


class Transition(NamedTuple):
    """An action, the state in which it was taken, and its reward."""

    state: Any
    action: AnyArray
    reward: AnyArray


def summarize_step(task: Task, state: Any, action: np.ndarray) -> StepSummary | None:
    """Describe `action`, taken in one unbatched `state`. Return None if it answered nothing."""
    if action.ndim == 0:
        return StepSummary(_THINK_ACTION_NAMES[int(action)])
    action = action.clip(-1, 1)
    match task:
        case search_v1.SearchV1():
            return _summarize_answer(task, state, action)
        case WhatIf():
            return _summarize_what_if(task, state, action)
        case rearrange.Rearrange():
            return _summarize_operation(task, state, action)
        case Map():
            return _summarize_map(task, state, action)
    target = task.get_target(state)
    return None if target is None else StepSummary(f"Seeks {task.palette.names[int(target)]}")


def render_transition(
    task: Task, state: Any, transition: Transition | None
) -> UInt8[np.ndarray, "size size 3"]:
    """Draw `state`, with the answer and the reward of the `transition` that led to it.

    At the start of an episode, `transition` is ignored.
    """
    if transition is None or state.now.step == 0:
        return task.render_state(state)
    action = np.asarray(transition.action)
    summary = summarize_step(task, transition.state, action) or StepSummary("No answer")
    # A cross belongs to the current question, so an answered probe or goal is drawn as a circle.
    is_goal_open = isinstance(task, rearrange.Rearrange) and not task.clock.is_due(
        transition.state.now.step
    )
    marks = [
        mark._replace(kind=MarkKind.ANSWER) if mark.kind == MarkKind.PROBE else mark
        for mark in summary.marks
        if not (is_goal_open and mark.kind == MarkKind.PROBE)
    ]
    caption = format_caption(summary, float(transition.reward))
    return annotate_frame(task.render_state(state), marks, caption=caption)


def format_caption(summary: StepSummary, reward: float) -> str:
    """Return the summary's text, followed by the step's `reward`."""
    return f"{summary.text}. Reward {reward:+.3g}."


def _summarize_answer(
    task: search_v1.SearchV1, state: search_v1.SearchV1State, action: Float[np.ndarray, "5"]
) -> StepSummary | None:
    if not task.clock.is_due(state.now.step):
        return None
    name = task.palette.names[int(state.target)]
    if action[search_v1.COMMIT_INDEX] <= 0:
        return StepSummary(f"Where is {name}? Abstains")
    x, y = action[search_v1.ANSWER].tolist()
    mark = Mark(MarkKind.ANSWER, (x, y), (float(task.answer_radius), 0.0))
    return StepSummary(f"Where is {name}? Answers with the circle", (mark,))


def _summarize_map(task: Map, state: MapState, action: Float[np.ndarray, "size"]) -> StepSummary:
    label = state.now.stage.layers.sense_point(state.probe)
    answer = _describe_prediction(task, action[SACCADE_SIZE:], task.prior, int(label))
    mark = Mark.from_arrays(MarkKind.PROBE, state.probe)
    return StepSummary(f"What is at the probe? {answer}", (mark,))


def _summarize_what_if(
    task: WhatIf, state: WhatIfState, action: Float[np.ndarray, "size"]
) -> StepSummary | None:
    question = state.question
    if question.operator == QuestionKind.NONE:
        return None
    verb = {
        QuestionKind.REMOVE: "removed",
        QuestionKind.RECOLOR: f"made {task.palette.names[int(question.color)]}",
        QuestionKind.MOVE: "moved",
    }[QuestionKind(int(question.operator))]
    prior = task.get_prior(question)
    answer = _describe_prediction(task, action[SACCADE_SIZE:], prior, int(state.answer))
    text = f"What is at the probe if the marked object is {verb}? {answer}"
    return StepSummary(text, task.get_marks(state))


def _describe_prediction(
    task: Task,
    probabilities: Float[np.ndarray, "colors"],
    prior: Float[np.ndarray, "colors"],
    label: int,
) -> str:
    """Name the most probable color, after completing `probabilities` as the task does."""
    probabilities = np.maximum(probabilities, 0)
    total = probabilities.sum()
    completed = probabilities / max(total, 1) + prior * max(1 - total, 0)
    names = task.palette.names
    return f"Answers {names[completed.argmax()]} ({completed.max():.0%}); it is {names[label]}"


def _summarize_operation(
    task: rearrange.Rearrange, state: rearrange.RearrangeState, action: Float[np.ndarray, "5"]
) -> StepSummary:
    text = "No goal"
    if state.goal.color != BACKGROUND:
        countdown = int(task.clock.get_countdown(state.now.step))
        deadline = f"in {countdown} step{'s' * (countdown > 1)}" if countdown else "now"
        text = f"Show {task.palette.names[int(state.goal.color)]} at the goal {deadline}"
    marks = task.get_marks(state)
    operation = action[rearrange.OPERATION_INDEX]
    if abs(operation) <= rearrange.OPERATION_THRESHOLD:
        return StepSummary(text, marks)
    fixation = state.now.fixation
    by = (action[rearrange.DESTINATION] - fixation) * (operation > 0)
    mark = Mark.from_arrays(MarkKind.OPERATION, fixation, by)
    return StepSummary(f"{text}. {'Moves' if operation > 0 else 'Removes'}", (*marks, mark))
