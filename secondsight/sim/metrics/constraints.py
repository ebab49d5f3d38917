"""Samples planning requests with constraints, and checks them against the true scene."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from secondsight.core.backend import AnyArray
from secondsight.core.constants import EditKind
from secondsight.core.discovered_operators import SPOKE_COUNT
from secondsight.core.edits import Edit
from secondsight.core.geometry import is_inside_polygon, lattice, sample_uniform_points
from secondsight.core.pytrees import tree_take
from secondsight.core.raster import gaussian_blur
from secondsight.envs.polygons import Polygons, SceneLayers, find_top_slots, sense
from secondsight.metacog.planning.energy import (
    CONSTRAINT_RESOLUTION,
    EncodedConstraints,
    compute_point_mask,
    compute_zone_mask,
)
from secondsight.sim.cases import SCORING_RESOLUTION, apply_edits, sample_index

ZONE_VERTICES = 0.25 * np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)], np.float32)
"""The outline of a keep-out zone that is centered at the origin."""

_CANDIDATE_COUNT = 24  # random requests that are searched for a feasible one
_MAX_GOAL_COORDINATE = 0.9
_ZONE_DISTANCE = 0.45  # from the first goal to the zone's center, in the maximum norm
# A cell is in an object's interior if the object's blurred mask exceeds the threshold there.
_INTERIOR_BANDWIDTH = 0.04
_INTERIOR_THRESHOLD = 0.95


class ConstrainedRequest(NamedTuple):
    """Three constraints: a zone, and either two goals or one goal and a protected object.

    Attributes:
        colors: The color to show at each goal.
        goals: The points at which to show them.
        protected_points: A point on each object whose visible cells must keep their color.
        zone: The outline of an area into which no object may be moved.
    """

    colors: Int[AnyArray, "*batch goals"]
    goals: Float[AnyArray, "*batch goals 2"]
    protected_points: Float[AnyArray, "*batch objects 2"]
    zone: Float[AnyArray, "*batch 4 2"]

    def to_constraints(self) -> EncodedConstraints:
        """Encode the request for the planner."""
        point_masks = jax.vmap(compute_point_mask)(self.protected_points)
        protected_mask = point_masks.reshape(-1, CONSTRAINT_RESOLUTION**2).any(axis=0)
        zone_mask = compute_zone_mask(self.zone)
        return EncodedConstraints(self.colors, self.goals, protected_mask, zone_mask)

    def is_satisfied(self, scene: Polygons, edited_scene: Polygons) -> Bool[Array, ""]:
        """Test whether changing `scene` to `edited_scene` violates no constraint in any cell."""
        points = lattice(SCORING_RESOLUTION)
        visible_slots = find_top_slots(scene, points)
        protected_slots = find_top_slots(scene, self.protected_points)
        is_protected = (visible_slots[None] == protected_slots[:, None]).any(axis=0)
        is_changed = sense(scene, points) != sense(edited_scene, points)
        is_disturbed = (is_protected & is_changed).any()
        shows_colors = (sense(edited_scene, self.goals) == self.colors).all()
        return shows_colors & ~is_disturbed & ~is_zone_entered(scene, edited_scene, self.zone)


def is_zone_entered(
    scene: Polygons, edited_scene: Polygons, zone: Float[AnyArray, "vertices 2"]
) -> Bool[Array, ""]:
    """Test whether an object that has moved changes the color of any lattice cell in `zone`."""
    points = lattice(SCORING_RESOLUTION)
    surfaces = SceneLayers.from_scene(edited_scene).sense_points(points)
    is_slot_moved = (edited_scene.vertices[:, 0] != scene.vertices[:, 0]).any(axis=1)
    shows_moved_object = is_slot_moved[surfaces.slots] & (surfaces.slots >= 0)
    is_changed = surfaces.colors != sense(scene, points)
    return (is_inside_polygon(zone, points) & shows_moved_object & is_changed).any()


def sample_constrained_request(
    key: PRNGKeyArray, scene: Polygons, *, goal_count: int
) -> tuple[ConstrainedRequest, Bool[Array, ""]]:
    """Sample a request about two objects, which moving them straight to their goals satisfies.

    Args:
        key: Determines the objects, the goals and the zone, which lies beside the first goal.
        scene: The ground-truth scene.
        goal_count: 2 for a goal for each object, or 1 to protect the second object instead.

    Returns:
        The request, and whether it is valid: False if none of the candidates was feasible.
    """
    points = lattice(SCORING_RESOLUTION)
    surfaces = SceneLayers.from_scene(scene).sense_points(points)
    slots = surfaces.slots

    def blur_object_mask(slot: Int[Array, ""]) -> Float[Array, " cells"]:
        return gaussian_blur(1.0 * (slots == slot), _INTERIOR_BANDWIDTH)

    blurred_masks = jax.vmap(blur_object_mask)(jnp.arange(len(scene.colors)))
    is_interior = blurred_masks.max(axis=0) > _INTERIOR_THRESHOLD

    def sample_candidate(key: PRNGKeyArray) -> tuple[ConstrainedRequest, Bool[Array, ""]]:
        first_key, second_key, goal_key, direction_key = jax.random.split(key, 4)
        first_cell = sample_index(first_key, is_interior)
        second_cell = sample_index(second_key, is_interior & (slots != slots[first_cell]))
        cells = jnp.stack([first_cell, second_cell])
        moved_cells = cells[:goal_count]
        goals = _MAX_GOAL_COORDINATE * sample_uniform_points(goal_key, goal_count)
        direction = sample_uniform_points(direction_key, 1)
        zone = goals[:1] + _ZONE_DISTANCE * direction / abs(direction).max() + ZONE_VERTICES
        request = ConstrainedRequest(
            surfaces.colors[moved_cells], goals, points[cells[goal_count:]], zone
        )
        has_two_objects = is_interior[cells].all() & (slots[first_cell] != slots[second_cell])
        return request, has_two_objects & _is_feasible(request, scene, points[moved_cells])

    requests, is_valid = jax.lax.map(sample_candidate, jax.random.split(key, _CANDIDATE_COUNT))
    return tree_take(requests, is_valid.argmax()), is_valid.any()


def _is_feasible(
    request: ConstrainedRequest, scene: Polygons, source_points: Float[Array, "goals 2"]
) -> Bool[Array, ""]:
    """Test whether `request` is nontrivial, and is satisfied by moving each source to its goal."""
    goal_count = len(source_points)
    moves = Edit(
        kind=jnp.full(goal_count, EditKind.MOVE),
        at=source_points,
        by=request.goals - source_points,
        color=request.colors,
        vertices=jnp.zeros((goal_count, SPOKE_COUNT, 2)),
    )
    edited_scene = apply_edits(scene, moves, jnp.ones(goal_count, bool))
    are_goals_unmet = (sense(scene, request.goals) != request.colors).all()
    is_zone_in_field = (abs(request.zone.mean(axis=0)) < 1).all()
    return request.is_satisfied(scene, edited_scene) & are_goals_unmet & is_zone_in_field
