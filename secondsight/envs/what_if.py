"""The rules of WhatIf-v0."""

from dataclasses import field, replace
from enum import IntEnum
from typing import ClassVar, NamedTuple

import numpy as np
from gymnasium import spaces
from jaxtyping import Float, Int, UInt8

from secondsight.core.backend import AnyArray, get_namespace, lazy_select, select, sparse_cond
from secondsight.core.constants import NO_LABEL, EditKind
from secondsight.core.edits import Edit
from secondsight.core.palette import BACKGROUND
from secondsight.core.pytrees import pytree_dataclass
from secondsight.core.rng import CounterRng, get_rng_namespace, sample_uniform, split_rng
from secondsight.core.schema import stored_as
from secondsight.envs.clock import EASY_POLYGON_COUNTS, MOVING_WORLD_OPTIONS, Clock, Period
from secondsight.envs.dynamics import PreparedScene
from secondsight.envs.map import compute_error_reduction
from secondsight.envs.options import GazeOptions, WorldOptions
from secondsight.envs.polygons import SceneLayers, edit_slots
from secondsight.envs.rendering import Mark, MarkKind, annotate_frame
from secondsight.envs.sensor import Observation, build_point_space
from secondsight.envs.task import EnvState, Task
from secondsight.envs.transforms import compute_centroids
from secondsight.envs.worlds import World

SACCADE_SIZE = 2  # the leading elements of an action; the rest are probabilities

_HANDLE_OFFSET = 0.4  # from a polygon's centroid, as a fraction of the way to its first vertex
# The probe's distance from the handle, in units of `polygon_size`.
_MIN_PROBE_DISTANCE = 0.05
_MAX_PROBE_DISTANCE = 0.35
# The probability that the probe shows the edited polygon falls linearly with that distance.
_INSIDE_INTERCEPT = 1.115
_INSIDE_SLOPE = 2.3
_MIN_MOVE_LENGTH = 0.4
_MAX_MOVE_LENGTH = 0.8
_NO_REWARD = np.float32(0)


class QuestionKind(IntEnum):
    """The values of the observation `operator`. Except `NONE`, each is an `EditKind` plus 1."""

    NONE = 0
    REMOVE = EditKind.REMOVE + 1
    RECOLOR = EditKind.RECOLOR + 1
    MOVE = EditKind.MOVE + 1


# The entries are equally likely.
_SAMPLED_KINDS = np.int32(
    [QuestionKind.REMOVE, QuestionKind.RECOLOR, QuestionKind.MOVE, QuestionKind.MOVE]
)


class WhatIfOptions(GazeOptions):
    """The options of WhatIf."""

    period: Period = 4
    """The number of steps from one question to the next."""


@stored_as(operator="operator", at="at", by="by", color="color", probe="probe")
class Question(NamedTuple):
    """An operator and a point. The fields are observed by name, and an unused one is zero.

    Attributes:
        operator: A `QuestionKind` value.
        at: The point that selects the polygon.
        by: The displacement of a move.
        color: The new color index of a recoloring.
        probe: The point whose color after the operator is asked for.
    """

    operator: Int[AnyArray, "*batch"]
    at: Float[AnyArray, "*batch 2"]
    by: Float[AnyArray, "*batch 2"]
    color: Int[AnyArray, "*batch"]
    probe: Float[AnyArray, "*batch 2"]


_ORIGIN = np.zeros(2, np.float32)
_NO_QUESTION = Question(np.int32(0), _ORIGIN, _ORIGIN, np.int32(0), _ORIGIN)


@stored_as(now="now", question="question", answer="answer", label="label")
class WhatIfState(NamedTuple):
    """The ground-truth state of WhatIf, for scoring only.

    Attributes:
        now: The state that all tasks share.
        question: What the next action answers.
        answer: Its true answer, or `NO_LABEL` if there is no question.
        label: The previous state's `answer`.
    """

    now: EnvState
    question: Question
    answer: Int[AnyArray, "*batch"]
    label: Int[AnyArray, "*batch"]


@pytree_dataclass
class WhatIf(Task[WhatIfState]):
    """Predict the color at a probe if an operator were applied. The scene is not edited.

    A question is shown only for the action that answers it, so no fixation can look it up. It
    points at a polygon's *handle*, a fixed point of that polygon, so that repeated questions do not
    trace its shape. The probe's offset from the handle's position after the operator is random,
    so the question tells no more than `get_prior` about whether the probe is inside the polygon.

    Action: The point to fixate, then the probability of each color at the probe. The prediction is
        scored before the fixation is sensed.
    Observation: `fixation`, `sensation`, and the fields of `Question`.
    Reward: The Brier score of `get_prior` minus the prediction's, or 0 if there is no question;
        minus the saccade's cost.
    Info: `label`, the true answer to the question that the action answered.
    """

    OPTIONS_TYPE: ClassVar[type[WorldOptions]] = WhatIfOptions
    TIER_OPTIONS: ClassVar[dict[str, dict[str, object]]] = {
        "easy": {"polygons": EASY_POLYGON_COUNTS, "period": 1},
        "medium": MOVING_WORLD_OPTIONS | {"change_rate": 0.0125},
    }
    PREDICTION_START: ClassVar[int | None] = SACCADE_SIZE

    clock: Clock = field(default_factory=Clock)

    @classmethod
    def from_options(cls, options: WorldOptions) -> "WhatIf":
        assert isinstance(options, WhatIfOptions)
        task = super().from_options(options)
        assert isinstance(task, WhatIf)
        return replace(task, clock=Clock(options.period))

    def init_state(self, rng: CounterRng) -> WhatIfState:
        return self._ask_question(self.init_env_state(rng), get_rng_namespace(rng).int32(NO_LABEL))

    def transition(
        self, state: WhatIfState, action: Float[AnyArray, "size"]
    ) -> tuple[WhatIfState, Float[AnyArray, ""]]:
        score = lazy_select(
            state.answer != NO_LABEL,
            lambda: self.score_prediction(action[SACCADE_SIZE:], state.question, state.answer),
            _NO_REWARD,
        )
        point, saccade_cost = self.sensor.apply_action(state.now.fixation, action[:SACCADE_SIZE])
        env_state, _ = self.fixate(state.now, point)
        return self._ask_question(env_state, state.answer), score - saccade_cost

    def get_prior(self, question: Question) -> Float[AnyArray, "colors"]:
        """Return the prediction that earns 0, which is about the best without any sensation."""
        world = self.dynamics.world
        colors = np.arange(world.color_count)
        any_color = np.float32(colors != BACKGROUND) / np.float32(world.color_count - 1)
        new_color = (colors == question.color).astype(np.float32)
        inside = select(question.operator == QuestionKind.MOVE.value, any_color, new_color)
        offset = question.probe - question.by - question.at
        distance = (offset @ offset) ** 0.5 / world.polygon_size
        inside_probability = _INSIDE_INTERCEPT - _INSIDE_SLOPE * distance
        mixture = inside_probability * inside + (1 - inside_probability) * world.prior
        return select(question.operator == QuestionKind.REMOVE.value, world.prior, mixture)

    def score_prediction(
        self,
        probabilities: Float[AnyArray, "colors"],
        question: Question,
        answer: Int[AnyArray, ""],
    ) -> Float[AnyArray, ""]:
        """Compute by how much a prediction's squared error is below that of `get_prior`.

        Args:
            probabilities: Each is clipped to [0, 1]. If their sum is below 1, the remainder is
                distributed as the prior. If it is above 1, they are normalized.
            question: Determines the prior.
            answer: The true color index.
        """
        return compute_error_reduction(probabilities, self.get_prior(question), answer)

    def get_observation(self, state: WhatIfState) -> Observation:
        return super().get_observation(state) | state.question._asdict()

    def get_info(self, state: WhatIfState) -> dict[str, AnyArray]:
        return super().get_info(state) | {"label": state.label}

    def get_marks(self, state: WhatIfState) -> tuple[Mark, ...]:
        """Return the operator and the probe of one unbatched `state`, if it has a question."""
        question = state.question
        if state.answer == NO_LABEL:
            return ()
        operator_mark = Mark.from_arrays(MarkKind.OPERATOR, question.at, question.by)
        return operator_mark, Mark.from_arrays(MarkKind.PROBE, question.probe)

    def render_state(self, state: WhatIfState) -> UInt8[np.ndarray, "size size 3"]:
        return annotate_frame(super().render_state(state), self.get_marks(state))

    def build_observation_space(self) -> spaces.Dict:
        own_spaces = {
            "operator": spaces.Discrete(len(QuestionKind)),
            "at": build_point_space(),
            "by": build_point_space(),
            "color": spaces.Discrete(self.dynamics.world.color_count),
            "probe": build_point_space(),
        }
        return spaces.Dict(self.sensor.build_observation_spaces() | own_spaces)

    def build_action_space(self) -> spaces.Space:
        return spaces.Box(-1, 1, (SACCADE_SIZE + self.dynamics.world.color_count,), np.float32)

    def _ask_question(self, env_state: EnvState, label: Int[AnyArray, ""]) -> WhatIfState:
        """Build the task's state, which has a question if the clock says so."""
        xp = get_rng_namespace(env_state.rngs.task)
        question, answer = sparse_cond(
            self.clock.is_due(env_state.step),
            _sample_question,
            (Question(*map(xp.asarray, _NO_QUESTION)), xp.int32(NO_LABEL)),
            env_state.stage,
            self.dynamics.world,
            env_state.rngs.task,
            env_state.step,
        )
        return WhatIfState(env_state, question, answer, label)


def _sample_question(
    default: tuple[Question, AnyArray],
    stage: PreparedScene,
    world: World,
    task_rng: CounterRng,
    step: Int[AnyArray, ""],
) -> tuple[Question, Int[AnyArray, ""]]:
    """Sample a question and its answer, or return `default` if no polygon's handle is visible."""
    xp = get_rng_namespace(task_rng)
    scene = stage.scene
    slot_rng, question_rng = split_rng(task_rng.fold_in(step), 2)
    (kind_draw, color_draw), probe_draws, move_draws = sample_uniform(question_rng, (3, 2))

    slots = np.arange(len(scene.colors), dtype=np.int32)
    centroids = compute_centroids(scene.vertices)
    handles = centroids + _HANDLE_OFFSET * (scene.vertices[:, 0] - centroids)
    visible = stage.layers.sense_points(handles)
    is_visible = (visible.slots == slots) & (visible.colors != BACKGROUND)
    is_visible &= abs(handles).max(axis=1) <= 1
    slot = xp.where(is_visible, sample_uniform(slot_rng, slots.shape), -1).argmax()
    at = handles[slot]

    operator = xp.asarray(_SAMPLED_KINDS)[(kind_draw * len(_SAMPLED_KINDS)).astype(np.int32)]
    # The new color may be the present one. Excluding that would reveal it.
    color = 1 + (color_draw * (world.color_count - 1)).astype(np.int32)
    color = select(operator == QuestionKind.RECOLOR.value, color, np.int32(0))
    size = world.polygon_size
    source = at + _sample_offset(
        at, probe_draws, size * _MIN_PROBE_DISTANCE, size * _MAX_PROBE_DISTANCE
    )
    by = _sample_offset(source, move_draws, _MIN_MOVE_LENGTH, _MAX_MOVE_LENGTH)
    by = select(operator == QuestionKind.MOVE.value, by, _ORIGIN)
    question = Question(operator, at, by, color, probe=source + by)

    edit = Edit(kind=operator - 1, at=at, by=by, color=color, vertices=scene.vertices[0])
    edited_scene = edit_slots(scene, edit, slots == slot, allow_transforms=False)
    answer = SceneLayers.from_scene(edited_scene).sense_point(question.probe)

    default_question, default_answer = default
    exists = is_visible.any()
    fields = (select(exists, *pair) for pair in zip(question, default_question, strict=True))
    return Question(*fields), select(exists, answer, default_answer)


def _sample_offset(
    origin: Float[AnyArray, "2"], draws: Float[AnyArray, "2"], min_length: float, max_length: float
) -> Float[AnyArray, "2"]:
    """Convert uniform draws to a vector, reflected on each axis where it leaves the field."""
    xp = get_namespace(origin)
    direction_draw, length_draw = draws
    length = min_length + (max_length - min_length) * length_draw
    angle = 2 * np.pi * direction_draw
    offset = length * xp.array([xp.cos(angle), xp.sin(angle)], np.float32)
    return xp.where(abs(origin + offset) > 1, -offset, offset)
