"""The rules of Search-v1."""

from dataclasses import field, replace
from typing import ClassVar, NamedTuple

import numpy as np
from gymnasium import spaces
from jaxtyping import Float, Int
from pydantic import Field

from secondsight.core.backend import AnyArray, lazy_select, select
from secondsight.core.constants import NO_LABEL
from secondsight.core.pytrees import pytree_dataclass
from secondsight.core.rng import CounterRng, get_rng_namespace, sample_integers
from secondsight.core.schema import stored_as
from secondsight.envs.clock import EASY_POLYGON_COUNTS, MOVING_WORLD_OPTIONS, Clock, Period
from secondsight.envs.options import Cost, GazeOptions, WorldOptions
from secondsight.envs.sensor import Observation, clip_to_unit_box
from secondsight.envs.task import EnvState, Task

SACCADE = slice(0, 2)
ANSWER = slice(2, 4)
COMMIT_INDEX = 4
ACTION_SIZE = 5

_RIM_POINT_COUNT = 8
_RIM_ANGLES = 2 * np.pi * np.arange(_RIM_POINT_COUNT) / _RIM_POINT_COUNT
_UNIT_DISC_POINTS = np.float32(
    [(0, 0), *zip(np.cos(_RIM_ANGLES), np.sin(_RIM_ANGLES), strict=True)]
)
_NO_DISC_COLORS = np.full(len(_UNIT_DISC_POINTS), NO_LABEL, np.int32)
_NO_REWARD = np.float32(0)


class SearchV1Options(GazeOptions):
    """The options of Search-v1."""

    period: Period = 4
    """The number of steps for which a target lasts. The last action of those answers it."""
    answer_radius: float = Field(default=0.1, ge=0, le=1)
    """The radius of the disc around an answer that must show the target."""
    penalty: Cost = 1.0
    """The cost of a wrong answer. A correct one earns 1."""


@stored_as(now="now", target="target", label="label")
class SearchV1State(NamedTuple):
    """The ground-truth state of Search-v1, for scoring only.

    Attributes:
        now: The state that all tasks share.
        target: The color index to find.
        label: The true color at the point of the last action's answer, even if it abstained. It is
            `NO_LABEL` if no answer was due.
    """

    now: EnvState
    target: Int[AnyArray, "*batch"]
    label: Int[AnyArray, "*batch"]


@pytree_dataclass
class SearchV1(Task[SearchV1State]):
    """Point well inside an object of the target color, or abstain.

    The targets depend on neither the scene nor the actions, so a target is often absent.

    Action: The point to fixate, the answer's point, and a number that is positive to answer and
        otherwise abstains. The answer counts only if `countdown` is 0, and is scored before the
        fixation is sensed.
    Observation: `fixation`, `sensation`, `target` and `countdown`.
    Reward: 1 if all of `get_disc_points` show the target, `-penalty` for any other answer, and 0
        for none; minus the saccade's cost.
    Info: `label`, the true color at the answer's point.
    """

    OPTIONS_TYPE: ClassVar[type[WorldOptions]] = SearchV1Options
    TIER_OPTIONS: ClassVar[dict[str, dict[str, object]]] = {
        "easy": {
            "polygons": EASY_POLYGON_COUNTS,
            "period": 1,
            "answer_radius": 0.0,
            "penalty": 0.2,
        },
        "medium": MOVING_WORLD_OPTIONS,
        "hard": {"answer_radius": 0.09},
    }
    ACTION_PARAMETERS: ClassVar[tuple[str, ...]] = (*Task.ACTION_PARAMETERS, "penalty")

    clock: Clock = field(default_factory=Clock)
    answer_radius: Float[AnyArray, "..."] = 0.0
    penalty: Float[AnyArray, "..."] = 1.0

    @classmethod
    def from_options(cls, options: WorldOptions) -> "SearchV1":
        assert isinstance(options, SearchV1Options)
        task = super().from_options(options)
        assert isinstance(task, SearchV1)
        return replace(
            task,
            clock=Clock(options.period),
            answer_radius=options.answer_radius,
            penalty=options.penalty,
        )

    def init_state(self, rng: CounterRng) -> SearchV1State:
        env_state = self.init_env_state(rng)
        label = get_rng_namespace(rng).int32(NO_LABEL)
        return SearchV1State(env_state, self._sample_target(env_state), label)

    def transition(
        self, state: SearchV1State, action: Float[AnyArray, "5"]
    ) -> tuple[SearchV1State, Float[AnyArray, ""]]:
        is_due = self.clock.is_due(state.now.step)
        disc_colors = lazy_select(
            is_due,
            lambda: (
                state.now.stage.layers.sense_points(self.get_disc_points(action[ANSWER])).colors
            ),
            _NO_DISC_COLORS,
        )
        score = lazy_select(
            is_due & (action[COMMIT_INDEX] > 0),
            lambda: select((disc_colors == state.target).all(), 1.0, -self.penalty),
            _NO_REWARD,
        )
        point, saccade_cost = self.sensor.apply_action(state.now.fixation, action[SACCADE])
        env_state, _ = self.fixate(state.now, point)
        target = lazy_select(is_due, lambda: self._sample_target(env_state), state.target)
        return SearchV1State(env_state, target, disc_colors[0]), score - saccade_cost

    def get_disc_offsets(self) -> Float[AnyArray, "points 2"]:
        """Return the origin, and eight evenly spaced points at `answer_radius` from it."""
        return self.answer_radius * _UNIT_DISC_POINTS

    def get_disc_points(self, answer: Float[AnyArray, "2"]) -> Float[AnyArray, "points 2"]:
        """Return the points that are tested for `answer`, clipped to the field."""
        return clip_to_unit_box(clip_to_unit_box(answer)[None] + self.get_disc_offsets())

    def get_observation(self, state: SearchV1State) -> Observation:
        observation = super().get_observation(state)
        observation["target"] = state.target
        observation["countdown"] = self.clock.get_countdown(state.now.step)
        return observation

    def get_info(self, state: SearchV1State) -> dict[str, AnyArray]:
        return super().get_info(state) | {"label": state.label}

    def get_target(self, state: SearchV1State) -> Int[AnyArray, "..."]:
        return state.target

    def build_observation_space(self) -> spaces.Dict:
        own_spaces = {
            "target": spaces.Discrete(self.dynamics.world.color_count),
            "countdown": self.clock.build_countdown_space(),
        }
        return spaces.Dict(self.sensor.build_observation_spaces() | own_spaces)

    def build_action_space(self) -> spaces.Space:
        return spaces.Box(-1, 1, (ACTION_SIZE,), np.float32)

    def _sample_target(self, env_state: EnvState) -> Int[AnyArray, ""]:
        """Sample uniformly from the palette, excluding the background."""
        rng = env_state.rngs.task.fold_in(env_state.step)
        target = sample_integers(rng, (), 1, self.dynamics.world.color_count)
        return get_rng_namespace(rng).int32(target)
