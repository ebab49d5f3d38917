"""The rules of Rearrange-v0."""

from dataclasses import field, replace
from typing import ClassVar, NamedTuple

import jax
import numpy as np
from gymnasium import spaces
from jaxtyping import Bool, Float, Int, UInt8
from pydantic import Field

from secondsight.core.backend import AnyArray, get_namespace, lazy_select, select, sparse_cond
from secondsight.core.palette import BACKGROUND
from secondsight.core.pytrees import pytree_dataclass
from secondsight.core.rng import CounterRng, get_rng_namespace, sample_uniform, split_rng
from secondsight.core.schema import stored_as
from secondsight.envs.clock import EASY_POLYGON_COUNTS, Clock, Period
from secondsight.envs.dynamics import PreparedScene
from secondsight.envs.options import Cost, GazeOptions, WorldOptions
from secondsight.envs.polygons import Polygons
from secondsight.envs.rendering import Mark, MarkKind, annotate_frame
from secondsight.envs.sensor import Observation, clip_to_unit_box
from secondsight.envs.task import EnvState, Task
from secondsight.envs.transforms import compute_centroids
from secondsight.envs.worlds import World, sample_edit

SACCADE = slice(0, 2)
OPERATION_INDEX = 2
DESTINATION = slice(3, 5)
ACTION_SIZE = 5
OPERATION_THRESHOLD = 0.5  # a larger operation moves, and one below its negative removes
MAX_GOAL_POINT_COUNT = 8

_GOAL_SPREAD = 0.7  # from a polygon's centroid, as a fraction of the way to a vertex
_MAX_GOAL_CENTER = 0.6  # on each axis
_PLACEMENT_COUNT = 8  # the candidates for a goal's position
_MAX_MOVED_CENTER = 0.95  # on each axis; no move can take a polygon out of the choice of goals
_NO_REWARD = np.float32(0)


class RearrangeOptions(GazeOptions):
    """The options of Rearrange."""

    period: Period = 8
    """The number of steps for which a goal lasts. It is scored after the last of them."""
    goal_points: int = Field(default=3, ge=1, le=MAX_GOAL_POINT_COUNT)
    """The number of points that must show the target color."""
    operation_cost: Cost = 0.2
    """The cost of a move or a removal, even one that hits no polygon. A met goal earns 1."""


@stored_as(color="color", points="points")
class Goal(NamedTuple):
    """A color to show at all of several points. If it is the background, there is no goal."""

    color: Int[AnyArray, "*batch"]
    points: Float[AnyArray, "*batch points 2"]


@stored_as(now="now", goal="goal", removal_count="removal_count", is_solved="is_solved")
class RearrangeState(NamedTuple):
    """The ground-truth state of Rearrange, for scoring only.

    Attributes:
        now: The state that all tasks share.
        goal: The current goal.
        removal_count: The polygons that the agent has removed, and that are not yet replaced.
        is_solved: Whether the last action ended a period with its goal met.
    """

    now: EnvState
    goal: Goal
    removal_count: Int[AnyArray, "*batch"]
    is_solved: Bool[AnyArray, "*batch"]


@pytree_dataclass
class Rearrange(Task[RearrangeState]):
    """Move and remove polygons, so that a color shows at given points by a deadline.

    A goal's points lie near the vertices of a translated copy of one polygon, so the goal is
    feasible, but only by an accurate move. None of them shows the color when the goal is set. Each
    new goal also replaces one removed polygon by a random one, so that removals cannot simplify the
    later goals.

    Action: The point to fixate, an operation and a destination. The operation applies to the
        polygon at the observed `fixation`, before the saccade. Above `OPERATION_THRESHOLD` it moves
        that point of the polygon to the destination, and below its negative it removes the polygon.
    Observation: `fixation`, `sensation`, the `target` color, the `goal` points and `countdown`.
    Reward: 1 if the goal is met after the operation of an action at a `countdown` of 0; minus the
        costs of the operation and of the saccade.
    Info: `solved`, whether that 1 was earned.
    """

    OPTIONS_TYPE: ClassVar[type[WorldOptions]] = RearrangeOptions
    TIER_OPTIONS: ClassVar[dict[str, dict[str, object]]] = {
        "easy": {
            "polygons": EASY_POLYGON_COUNTS,
            "period": 2,
            "goal_points": 1,
            "operation_cost": 0.02,
        },
        "medium": {"change_rate": 0.01},
    }
    ACTION_PARAMETERS: ClassVar[tuple[str, ...]] = (*Task.ACTION_PARAMETERS, "operation_cost")

    clock: Clock = field(default_factory=Clock)
    goal_angles: Float[AnyArray, "points"] = field(default_factory=lambda: np.zeros(1, np.float32))
    operation_cost: Float[AnyArray, "..."] = 0.0

    @classmethod
    def from_options(cls, options: WorldOptions) -> "Rearrange":
        assert isinstance(options, RearrangeOptions)
        task = super().from_options(options)
        assert isinstance(task, Rearrange)
        angles = np.linspace(0, 2 * np.pi, options.goal_points, endpoint=False, dtype=np.float32)
        return replace(
            task,
            clock=Clock(options.period),
            goal_angles=angles,
            operation_cost=options.operation_cost,
        )

    def init_state(self, rng: CounterRng) -> RearrangeState:
        xp = get_rng_namespace(rng)
        env_state = self.init_env_state(rng)
        goal = _sample_goal(env_state.rngs.task.fold_in(0), env_state.stage, self.goal_angles)
        return RearrangeState(env_state, goal, xp.int32(0), xp.bool_(False))

    def transition(
        self, state: RearrangeState, action: Float[AnyArray, "5"]
    ) -> tuple[RearrangeState, Float[AnyArray, ""]]:
        xp = get_rng_namespace(state.now.rngs.task)
        stage = state.now.stage
        removal_count = state.removal_count
        is_operation = abs(action[OPERATION_INDEX]) > OPERATION_THRESHOLD
        if xp is not np or is_operation:
            scene = apply_operation(stage, state.now.fixation, action)
            removal_count += (scene.present != stage.scene.present).any()
            stage = PreparedScene.from_scene(scene, stage.rule_state)
        if xp is not np:
            stage = jax.lax.stop_gradient(stage)  # `sparse_cond` cannot be differentiated

        is_due = self.clock.is_due(state.now.step)
        is_solved = lazy_select(is_due, lambda: is_goal_met(stage, state.goal), np.False_)
        point, saccade_cost = self.sensor.apply_action(state.now.fixation, action[SACCADE])
        env_state, _ = self.fixate(state.now._replace(stage=stage), point)
        is_replacing = is_due & (removal_count > 0)
        stage, goal = sparse_cond(
            is_due,
            _start_period,
            (env_state.stage, state.goal),
            is_replacing,
            self.dynamics.world,
            self.goal_angles,
            env_state.rngs.task,
            env_state.step,
        )
        env_state = env_state._replace(stage=stage, changed=env_state.changed | is_replacing)
        cost = select(is_operation, self.operation_cost, _NO_REWARD) + saccade_cost
        next_state = RearrangeState(env_state, goal, removal_count - is_replacing, is_solved)
        return next_state, is_solved.astype(np.float32) - cost

    def get_observation(self, state: RearrangeState) -> Observation:
        observation = super().get_observation(state)
        observation["target"] = state.goal.color
        observation["goal"] = state.goal.points.reshape(-1)
        observation["countdown"] = self.clock.get_countdown(state.now.step)
        return observation

    def get_info(self, state: RearrangeState) -> dict[str, AnyArray]:
        return super().get_info(state) | {"solved": state.is_solved}

    def get_target(self, state: RearrangeState) -> Int[AnyArray, "..."]:
        return state.goal.color

    def get_marks(self, state: RearrangeState) -> tuple[Mark, ...]:
        """Return the goal points of one unbatched `state`, if it has a goal."""
        if state.goal.color == BACKGROUND:
            return ()
        return tuple(Mark.from_arrays(MarkKind.PROBE, point) for point in state.goal.points)

    def render_state(self, state: RearrangeState) -> UInt8[np.ndarray, "size size 3"]:
        return annotate_frame(super().render_state(state), self.get_marks(state))

    def build_observation_space(self) -> spaces.Dict:
        own_spaces = {
            "target": spaces.Discrete(self.dynamics.world.color_count),
            "goal": spaces.Box(-1, 1, (2 * len(self.goal_angles),), np.float32),
            "countdown": self.clock.build_countdown_space(),
        }
        return spaces.Dict(self.sensor.build_observation_spaces() | own_spaces)

    def build_action_space(self) -> spaces.Space:
        return spaces.Box(-1, 1, (ACTION_SIZE,), np.float32)


def apply_operation(
    stage: PreparedScene, fixation: Float[AnyArray, "2"], action: Float[AnyArray, "5"]
) -> Polygons:
    """Return the scene after the operation of `action` on the polygon at `fixation`, if any.

    A move stops where the center of the polygon's bounding box would leave the field.
    """
    xp = get_namespace(fixation, action)
    scene = stage.scene
    visible = stage.layers.sense_points(fixation[None])
    slots = np.arange(len(scene.colors), dtype=np.int32)
    is_selected = (slots == visible.slots[0]) & (scene.colors != BACKGROUND)
    is_moved = is_selected & (action[OPERATION_INDEX] > OPERATION_THRESHOLD)
    is_removed = is_selected & (action[OPERATION_INDEX] < -OPERATION_THRESHOLD)
    center = _compute_box_centers(scene.vertices[visible.slots])[0]
    by = clip_to_unit_box(action[DESTINATION]) - fixation
    by = xp.clip(center + by, -_MAX_MOVED_CENTER, _MAX_MOVED_CENTER) - center
    vertices = scene.vertices + is_moved[:, None, None] * by[None, None]
    return Polygons(vertices, scene.colors, scene.present & ~is_removed)


def is_goal_met(stage: PreparedScene, goal: Goal) -> Bool[AnyArray, ""]:
    """Return whether `goal` exists, and all its points show its color."""
    colors = stage.layers.sense_points(goal.points).colors
    return (colors == goal.color).all() & (goal.color != BACKGROUND)


def _start_period(
    current: tuple[PreparedScene, Goal],
    is_replacing: Bool[AnyArray, ""],
    world: World,
    goal_angles: Float[AnyArray, "points"],
    task_rng: CounterRng,
    step: Int[AnyArray, ""],
) -> tuple[PreparedScene, Goal]:
    """Add a polygon if `is_replacing`, and sample the next goal."""
    stage, _ = current
    rng = task_rng.fold_in(step)
    stage = sparse_cond(is_replacing, _add_polygon, stage, world, rng)
    return stage, _sample_goal(rng, stage, goal_angles)


def _add_polygon(stage: PreparedScene, world: World, rng: CounterRng) -> PreparedScene:
    *_, addition_rng = split_rng(rng, 4)
    adding_world = replace(world, kinds=("add",), rule="independent")
    change = sample_edit(addition_rng, stage.scene, adding_world)
    return PreparedScene.from_scene(change.edited_scene, stage.rule_state)


def _sample_goal(rng: CounterRng, stage: PreparedScene, angles: Float[AnyArray, "points"]) -> Goal:
    """Sample a goal for a polygon in the field, with one point for each of `angles`.

    There is no goal if the scene has no such polygon, if the polygon is so concave that a point
    falls outside it, or if no candidate position fits in the field and is clear of its color.
    """
    xp = get_rng_namespace(rng)
    scene = stage.scene
    slot_rng, angle_rng, placement_rng = split_rng(rng, 3)
    is_in_field = abs(_compute_box_centers(scene.vertices)).max(axis=1) <= 1
    is_eligible = scene.present & is_in_field & (scene.colors != BACKGROUND)
    slot = xp.where(is_eligible, sample_uniform(slot_rng, is_eligible.shape), -1).argmax()
    color = scene.colors[slot]

    # Each point is near the vertex that lies farthest in its direction.
    centroid = compute_centroids(scene.vertices[slot][None])
    vertex_offsets = scene.vertices[slot] - centroid
    rotated_angles = angles + 2 * np.pi * sample_uniform(angle_rng, ())
    extents = vertex_offsets[:, :1] * xp.cos(rotated_angles)[None]
    extents += vertex_offsets[:, 1:] * xp.sin(rotated_angles)[None]
    offsets = _GOAL_SPREAD * vertex_offsets[extents.argmax(axis=0)]
    is_feasible = stage.layers.edges.contains_points(centroid + offsets)[slot].all()

    centers = _MAX_GOAL_CENTER * (2 * sample_uniform(placement_rng, (_PLACEMENT_COUNT, 1, 2)) - 1)
    placements = centers + offsets[None]
    colors = stage.layers.sense_points(placements.reshape(-1, 2)).colors
    is_clear = (colors != color).reshape(_PLACEMENT_COUNT, -1).all(axis=1)
    is_valid = is_clear & (abs(placements).max(axis=(1, 2)) <= 1)
    exists = is_eligible.any() & is_feasible & is_valid.any()
    return Goal(color * exists, placements[is_valid.argmax()] * exists)


def _compute_box_centers(vertices: Float[AnyArray, "n v 2"]) -> Float[AnyArray, "n 2"]:
    return (vertices.min(axis=1) + vertices.max(axis=1)) / 2
