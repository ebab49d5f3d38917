"""Scenes for teams: each member observes a window of the field, and one may be out of date."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from secondsight.agents.teams.debate import Debate, run_debate
from secondsight.agents.teams.pooling import Members
from secondsight.core.backend import AnyArray
from secondsight.core.fixations import Fixations
from secondsight.core.geometry import lattice, sample_uniform_points
from secondsight.core.palette import Palette
from secondsight.core.pytrees import FlatTree, tree_set, tree_take
from secondsight.envs.polygons import Polygons, sense, survey
from secondsight.envs.worlds import World, sample_scene
from secondsight.metacog.model import Model
from secondsight.metacog.monitoring.calibrator import Calibrator
from secondsight.sim.cases import RECOVERY_RESOLUTION, sample_index, sample_visible_edit

_DISPUTE_MEMBER_COUNT = 5
_DISPUTE_FIXATION_COUNT = 192  # per member
_DISPUTE_WINDOW_SIZE = 2**0.5  # the side of a square with half of the field's area
_MISLED_MEMBER = 0
_MIN_MISLED_CONFIDENCE = 0.9


class Dispute(NamedTuple):
    """A scene that has changed, and a team with and without a member that missed the change.

    Attributes:
        scene: The ground-truth scene after the change.
        point: A changed point, about which the team is asked.
        misled_team: The team in which member 0 observed the scene before the change.
        informed_team: The same team, if that member had observed it after the change.
        is_valid: Whether the misled member is at least 90% confident of the old color at `point`.
    """

    scene: Polygons
    point: Float[AnyArray, "*batch 2"]
    misled_team: Members
    informed_team: Members
    is_valid: Bool[AnyArray, "*batch"]


def sample_window_points(
    key: PRNGKeyArray, *, member_count: int, fixation_count: int, window_size: float
) -> Float[Array, "members fixations 2"]:
    """Sample a square window within the field for each member, and uniform points in it.

    Args:
        key: Determines the windows and the points.
        member_count: The number of windows.
        fixation_count: The number of points in each.
        window_size: The side of a window. The field's is 2.
    """
    center_key, point_key = jax.random.split(key)
    centers = _clip_window_center(sample_uniform_points(center_key, member_count), window_size)
    offsets = sample_uniform_points(point_key, member_count * fixation_count)
    return centers[:, None] + offsets.reshape(member_count, fixation_count, 2) * window_size / 2


def sense_per_member(scene: Polygons, points: Float[Array, "members fixations 2"]) -> Fixations:
    """Sense `scene` without noise at each member's points."""

    def sense_points(member_points: Float[Array, "fixations 2"]) -> Fixations:
        return Fixations.from_arrays(member_points, sense(scene, member_points))

    return jax.vmap(sense_points)(points)


def sample_dispute(model: Model, key: PRNGKeyArray) -> Dispute:
    """Sample a changed scene and five members, each of which has observed half of the field."""
    scene_key, change_key, window_key, center_key, point_key, offset_key = jax.random.split(key, 6)
    world = World(model.family.colors)
    cells = lattice(RECOVERY_RESOLUTION)
    old_scene = sample_scene(scene_key, world)
    scene = sample_visible_edit(change_key, old_scene, world).edited_scene
    old_colors = sense(old_scene, cells)
    is_changed = sense(scene, cells) != old_colors

    points = sample_window_points(
        window_key,
        member_count=_DISPUTE_MEMBER_COUNT,
        fixation_count=_DISPUTE_FIXATION_COUNT,
        window_size=_DISPUTE_WINDOW_SIZE,
    )
    # The misled member's window covers a changed cell.
    center = _clip_window_center(cells[sample_index(center_key, is_changed)], _DISPUTE_WINDOW_SIZE)
    offsets = sample_uniform_points(offset_key, _DISPUTE_FIXATION_COUNT)
    points = points.at[_MISLED_MEMBER].set(center[None] + offsets * _DISPUTE_WINDOW_SIZE / 2)
    fixations = sense_per_member(scene, points)
    old_fixations = tree_take(sense_per_member(old_scene, points), _MISLED_MEMBER)
    misled_team = Members.from_fixations(model, tree_set(fixations, _MISLED_MEMBER, old_fixations))

    probabilities = misled_team.compute_reports(model.monitor, cells)[_MISLED_MEMBER]
    predicts_old_color = probabilities.argmax(axis=1) == old_colors
    is_confident = probabilities.max(axis=1) >= _MIN_MISLED_CONFIDENCE
    is_in_window = abs(cells - center[None]).max(axis=1) < _DISPUTE_WINDOW_SIZE / 2
    is_disputed = is_changed & predicts_old_color & is_confident & is_in_window
    return Dispute(
        scene=scene,
        point=cells[sample_index(point_key, is_disputed)],
        misled_team=misled_team,
        informed_team=Members.from_fixations(model, fixations),
        is_valid=is_disputed.any(),
    )


def run_debate_in_scene(
    calibrator: FlatTree[Calibrator],
    scene: Polygons,
    members: Members,
    point: Float[np.ndarray, "2"],
    palette: Palette,
) -> Debate:
    """Call `run_debate` about the color at `point`, with fixations that sense the true `scene`."""

    def fixate(fixation_point: Float[np.ndarray, "2"]) -> int:
        return int(survey(scene, fixation_point[None])[0])

    return run_debate(calibrator, members, point, fixate, palette)


def _clip_window_center(
    center: Float[Array, "*batch 2"], window_size: float
) -> Float[Array, "*batch 2"]:
    """Return the nearest center at which the whole window lies within the field."""
    return jnp.clip(center, window_size / 2 - 1, 1 - window_size / 2)
