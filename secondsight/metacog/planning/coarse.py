"""Proposes the next edit of a plan from regions and objects, without calling M.

An object is a connected component of F's most probable color, and a move is modeled as a rigid
translation of its cells. The solver then checks the proposal through M.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from secondsight.core.constants import EditKind
from secondsight.core.discovered_operators import SPOKE_COUNT
from secondsight.core.edits import Edit
from secondsight.core.geometry import interpolate_bilinear, lattice
from secondsight.core.pytrees import tree_take
from secondsight.core.raster import compute_interior_score, label_components
from secondsight.forward_models.family import Belief, expect
from secondsight.forward_models.levels import ABSTRACTION_RESOLUTION
from secondsight.metacog.model import Model
from secondsight.metacog.planning.discarded_area import DISCARDED_AREA_WEIGHT
from secondsight.metacog.planning.proposals import (
    INTERIOR_BANDWIDTH,
    EditProposals,
    Tactic,
    get_obstacle_probabilities,
)
from secondsight.metacog.planning.scoring import AREA_COST

MAX_COARSE_ATTEMPTS = 3

_OBSTACLE_THRESHOLD = 0.25  # a goal with a more probable obstacle is cleared first
_OBSTACLE_DISTANCE_DECAY = 4
_MAX_INTERIOR_SCORE = 0.8  # a source that is deeper inside its object is no better
_INTERIOR_WEIGHT = 0.3  # the value of the interior score, relative to `AREA_COST`
_DISTANCE_COST = 0.1


def propose_coarse_edit(
    model: Model,
    belief: Belief,
    color: Int[Array, ""],
    goal: Float[Array, "2"],
    *,
    kinds: tuple[int, ...],
    attempt_index: Int[Array, ""],
) -> EditProposals:
    """Propose one move or removal.

    Each region of the hierarchy offers one source cell to bring to the goal. If an obstacle covers
    the goal, the source is a cell outside the obstacle and the obstacle is moved. Otherwise the
    source is a cell of the requested color. Regions are ranked by the source's interior score,
    minus the cost of the area that the move changes or discards.

    Args:
        model: Supplies F and the regions.
        belief: The belief to which the edit will be applied.
        color: The requested color.
        goal: The requested point.
        kinds: The allowed `EditKind` values. They are static.
        attempt_index: The rank of the region to use, where 0 is the best.

    Returns:
        A batch of one proposal.
    """
    points = lattice(ABSTRACTION_RESOLUTION)
    probabilities = expect(model.family, belief, points)
    labels = label_components(probabilities.argmax(axis=1))

    goal_probabilities = expect(model.family, belief, goal[None])[0]
    obstacle_probabilities = get_obstacle_probabilities(goal_probabilities, color)
    is_blocked = obstacle_probabilities.sum() > _OBSTACLE_THRESHOLD
    obstacle_cell = _find_obstacle_cell(probabilities[:, obstacle_probabilities.argmax()], goal)

    is_outside_obstacle = labels != labels[obstacle_cell]
    source_scores = jnp.where(
        is_blocked,
        compute_interior_score(1.0 * is_outside_obstacle, INTERIOR_BANDWIDTH),
        compute_interior_score(probabilities[:, color], INTERIOR_BANDWIDTH),
    )
    source_scores = jnp.minimum(source_scores, _MAX_INTERIOR_SCORE)
    source_values = source_scores - _DISTANCE_COST * jnp.linalg.norm(points - goal[None], axis=1)
    region_masks = model.hierarchy.levels.get_region_masks()
    source_cells = jnp.where(region_masks, source_values[None], -jnp.inf).argmax(axis=1)

    # One candidate move for each region.
    pointed_cells = jnp.where(is_blocked, obstacle_cell, source_cells)
    object_masks = labels[None] == labels[pointed_cells, None]
    displacements = goal[None] - points[source_cells]
    change_sizes = jax.vmap(_compute_change_size)(object_masks, displacements)
    move_values = _INTERIOR_WEIGHT * source_scores[source_cells] - AREA_COST * change_sizes
    region = jnp.argsort(-move_values)[attempt_index]

    obstacle_area = object_masks[0].mean()  # when blocked, every row is the obstacle
    removal_value = _INTERIOR_WEIGHT * _MAX_INTERIOR_SCORE - AREA_COST * obstacle_area
    prefers_removal = is_blocked & (removal_value > move_values[region])
    is_removal = (prefers_removal & (EditKind.REMOVE in kinds)) | (EditKind.MOVE not in kinds)

    edit = Edit(
        kind=jnp.where(is_removal, EditKind.REMOVE, EditKind.MOVE),
        at=points[jnp.where(is_removal, obstacle_cell, pointed_cells[region])],
        by=displacements[region],
        color=color,
        vertices=jnp.zeros((SPOKE_COUNT, 2)),
    )
    move_tactic = jnp.where(is_blocked, Tactic.MOVE_OBSTACLE, Tactic.MOVE_TO_GOAL)
    tactic = jnp.where(is_removal, Tactic.REMOVE_OBSTACLE, move_tactic)
    return tree_take(EditProposals(edit, tactic), None)


def _find_obstacle_cell(
    obstacle_plane: Float[Array, "cells"], goal: Float[Array, "2"]
) -> Int[Array, ""]:
    """Find a cell near `goal` and well inside the color whose probability is `obstacle_plane`."""
    squared_distances = ((lattice(ABSTRACTION_RESOLUTION) - goal[None]) ** 2).sum(axis=1)
    proximity = jnp.exp(-_OBSTACLE_DISTANCE_DECAY * squared_distances)
    return jnp.argmax(compute_interior_score(obstacle_plane, INTERIOR_BANDWIDTH) * proximity)


def _compute_change_size(
    object_mask: Bool[Array, "cells"], displacement: Float[Array, "2"]
) -> Float[Array, ""]:
    """Add the fraction of the field that a translation changes, and the area that it discards."""
    resolution = ABSTRACTION_RESOLUTION
    planes = object_mask.reshape(1, resolution, resolution).astype(float)
    sources = lattice(resolution) - displacement[None]
    # The factor maps the outermost cell centers to -1 and 1, where interpolation expects them.
    moved_mask = interpolate_bilinear(planes, sources * resolution / (resolution - 1))[0]
    is_in_field = (abs(sources) < 1).all(axis=1)
    changed_fraction = abs(moved_mask * is_in_field - object_mask).mean()
    leaves_field = (abs(lattice(resolution) + displacement[None]) > 1).any(axis=1)
    return changed_fraction + DISCARDED_AREA_WEIGHT * (object_mask & leaves_field).mean()
