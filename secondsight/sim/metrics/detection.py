"""Detection delay: the fixations from an unannounced change until the first one inside it."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from secondsight.agents.agent import Agent
from secondsight.core.backend import AnyArray, while_loop
from secondsight.core.constants import CHANGE_KIND_NAMES
from secondsight.core.edits import Edit
from secondsight.core.parallel import map_batched
from secondsight.core.pytrees import count_rows, tree_select, tree_take
from secondsight.core.validation import pad_rows
from secondsight.envs.polygons import Polygons, apply_edit, sense
from secondsight.envs.transforms import ChangeKind
from secondsight.envs.worlds import SceneChange, World, sample_edit
from secondsight.sim.cases import Case, sample_visible_change
from secondsight.sim.life import is_compilable
from secondsight.sim.metrics.trials import (
    SensorNoise,
    fixate_scene,
    map_trials,
)

MIN_WARMUP_FIXATIONS = 30
MAX_WARMUP_FIXATIONS = 90
MAX_DETECTION_DELAY = 500
SMALL_SQUARE_FRACTION = 0.03  # of the field

DETECTION_KIND_NAMES = (*CHANGE_KIND_NAMES, "small square")
SMALL_SQUARE_KIND = len(CHANGE_KIND_NAMES)
REGION_NAMES = ("center", "edge", "corner")
"""The cells of a 3x3 partition of the field, by how many coordinates are in an outer third."""

# Areas are integrated over a Fibonacci lattice. A square lattice would be far less accurate at
# axis-aligned edges. These are consecutive Fibonacci numbers.
_AREA_POINT_COUNT = 75025
_AREA_POINT_STRIDE = 46368


class ChangedArea(NamedTuple):
    """The properties of the area in which two scenes differ.

    Attributes:
        uniform_delay: The expected delay of uniformly random fixations, with the same cap.
        region: The index into `REGION_NAMES` of the area's centroid.
    """

    uniform_delay: Float[AnyArray, "*batch"]
    region: Int[AnyArray, "*batch"]


class DetectionTrials(NamedTuple):
    """The results of several agents on the same changes.

    Attributes:
        kinds: Each change's index into `DETECTION_KIND_NAMES`.
        regions: Its `ChangedArea.region`.
        uniform_delays: Its `ChangedArea.uniform_delay`.
        delays: By agent name, the result of `count_detection_delay` for each change.
    """

    kinds: Int[np.ndarray, " trials"]
    regions: Int[np.ndarray, " trials"]
    uniform_delays: Float[np.ndarray, " trials"]
    delays: dict[str, Int[np.ndarray, " trials"]]


class _TrialChange(NamedTuple):
    changed_scene: Polygons
    kind: Int[AnyArray, "*batch"]
    area: ChangedArea
    is_visible: Bool[AnyArray, "*batch"]


class _DetectionState(NamedTuple):
    fixation_count: int | Int[Array, ""]
    agent_state: PyTree
    is_detected: Bool[AnyArray, ""]


def run_detection_trials(
    agents: Mapping[str, Agent], world: World, cases: Case, key: PRNGKeyArray, *, noise: float = 0.0
) -> DetectionTrials:
    """Change each scene once, and measure every agent's delay.

    With k kinds in `world.kinds`, every (k + 1)th trial adds a small square. A scene that allows
    no visible change has no trial.

    Args:
        agents: The agents, by name.
        world: The distribution of changes.
        cases: The scenes and the agents' initial beliefs, stacked along the first axis.
        key: Determines the changes, the warm-ups, the noise and the agents' random choices.
        noise: The probability that a sensation is wrong.
    """
    sensor_noise = SensorNoise.from_probability(noise, world.color_count)
    change_keys, agent_keys = jax.random.split(key, (2, count_rows(cases)))
    is_small_square = np.arange(1, len(change_keys) + 1) % (len(world.kinds) + 1) == 0
    changes = map_batched(
        _sample_trial_change,
        constants=(world,),
        batched=(change_keys, cases.scene, is_small_square),
        sequential=True,
    )
    rows = (agent_keys, cases, changes.changed_scene)
    delays = {
        name: map_trials(count_detection_delay, agent, rows, noise=sensor_noise)[changes.is_visible]
        for name, agent in agents.items()
    }
    visible = tree_take(changes, changes.is_visible)
    return DetectionTrials(visible.kind, visible.area.region, visible.area.uniform_delay, delays)


def count_detection_delay(
    agent: Agent, key: PRNGKeyArray, case: Case, changed_scene: Polygons, *, noise: SensorNoise
) -> Int[Array, ""]:
    """Run a warm-up of random length, change the scene, and count fixations until one is changed.

    Args:
        agent: A pure or an external agent.
        key: Determines the warm-up's length, the noise and the agent's random choices.
        case: The scene before the change, and the agent's initial belief.
        changed_scene: The scene after the change, with the same shapes.
        noise: The sensor's noise. Whether a point has changed does not depend on it.

    Returns:
        The count, which includes the fixation inside the change, from 1 to `MAX_DETECTION_DELAY`.
    """
    warmup_key, fixation_key = jax.random.split(key)
    warmup_count = jax.random.randint(
        warmup_key, (), MIN_WARMUP_FIXATIONS, MAX_WARMUP_FIXATIONS + 1
    )

    def should_continue(state: _DetectionState) -> Bool[AnyArray, ""]:
        return (state.fixation_count < warmup_count + MAX_DETECTION_DELAY) & ~state.is_detected

    # One loop serves both phases, so that the agent's step is compiled once.
    def fixate(state: _DetectionState) -> _DetectionState:
        scene = tree_select(state.fixation_count < warmup_count, case.scene, changed_scene)
        step_key = jax.random.fold_in(fixation_key, state.fixation_count)
        agent_state, point = fixate_scene(agent, state.agent_state, step_key, scene, noise)
        is_detected = (sense(scene, point[None]) != sense(case.scene, point[None]))[0]
        return _DetectionState(state.fixation_count + 1, agent_state, is_detected)

    initial_state = _DetectionState(0, agent.init(case.belief), np.False_)
    state = while_loop(should_continue, fixate, initial_state, compiled=is_compilable(agent))
    return state.fixation_count - warmup_count


def describe_changed_area(scene: Polygons, changed_scene: Polygons) -> ChangedArea:
    """Compute the `ChangedArea` of two scenes, which must differ."""
    indexes = np.arange(_AREA_POINT_COUNT, dtype=np.int64)
    cells = np.stack([indexes, indexes * _AREA_POINT_STRIDE % _AREA_POINT_COUNT], axis=1)
    points = jnp.asarray(2 * (cells + 0.5) / _AREA_POINT_COUNT - 1, np.float32)
    is_changed = sense(scene, points) != sense(changed_scene, points)
    hit_probability = is_changed.mean()
    centroid = points.mean(axis=0, where=is_changed[:, None])
    # The mean of a geometric distribution that is truncated at the cap.
    uniform_delay = (1 - (1 - hit_probability) ** MAX_DETECTION_DELAY) / hit_probability
    return ChangedArea(uniform_delay, region=(abs(centroid) > 1 / 3).sum())


def sample_small_square(key: PRNGKeyArray, scene: Polygons, color_count: int) -> SceneChange:
    """Add a square of a random color, at a uniformly random position that is wholly in the field.

    The square is axis-aligned and covers `SMALL_SQUARE_FRACTION` of the field.
    """
    center_key, color_key = jax.random.split(key)
    half_side = math.sqrt(SMALL_SQUARE_FRACTION)
    center = (1 - half_side) * jax.random.uniform(center_key, (2,), np.float32, -1, 1)
    corners = half_side * np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)], np.float32)
    edit = Edit(
        kind=jnp.int32(ChangeKind.ADD.value),
        at=center,
        by=jnp.zeros(2, np.float32),
        color=jax.random.randint(color_key, (), 1, color_count, np.int32),
        vertices=center[None] + pad_rows(corners, scene.vertices.shape[1]),
    )
    return SceneChange(edit, apply_edit(scene, edit))


def _sample_trial_change(
    world: World, key: PRNGKeyArray, scene: Polygons, is_small_square: Bool[Array, ""]
) -> _TrialChange:
    def sample_change(key: PRNGKeyArray) -> SceneChange:
        return jax.lax.cond(
            is_small_square,
            lambda: sample_small_square(key, scene, world.color_count),
            lambda: sample_edit(key, scene, world),
        )

    change, is_visible = sample_visible_change(key, scene, sample_change)
    kind = jnp.where(is_small_square, SMALL_SQUARE_KIND, change.edit.kind)
    area = describe_changed_area(scene, change.edited_scene)
    return _TrialChange(change.edited_scene, kind, area, is_visible)
