"""Plan requests, tactics, and heuristic proposals for the next edit of a plan.

Proposals are computed from F's predictions alone. `scoring` then evaluates them through M.
"""

from enum import IntEnum
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from secondsight.core.constants import EditKind
from secondsight.core.discovered_operators import get_spoke_directions
from secondsight.core.edits import Edit
from secondsight.core.geometry import compute_squared_distances, lattice
from secondsight.core.palette import BACKGROUND
from secondsight.core.raster import compute_interior_score, get_foreground_probabilities
from secondsight.forward_models.family import Belief, Family, expect
from secondsight.forward_models.inverse import LOCATE_RESOLUTION

INTERIOR_BANDWIDTH = 0.07
"""The blur of the interior score, by which an edit points well inside its object."""

_PROPOSAL_RESOLUTION = 32

# A request for one point also accepts a ring of points around it, at a cost.
_RING_POINT_COUNT = 8
_RING_RADIUS = 0.045
_RING_COST = 0.1

# The weights with which goals, obstacles and sources are sampled.
_MIN_GOAL_WEIGHT = 0.01
_GOAL_COST_DECAY = 50
_OBSTACLE_DISTANCE_DECAY = 50
_OBSTACLE_EXPONENT = 8
_SOURCE_EXPONENT = 4

_MAX_OBSTACLE_DISPLACEMENT = 1.2
_MIN_ADDED_RADIUS = 0.15
_ADDED_RADIUS_RANGE = 0.2


class PlanRequest(NamedTuple):
    """A request to see a color at any one of several goal points.

    Attributes:
        color: The color index.
        points: The goal points, with the preferred one first.
        costs: The amount subtracted from a plan's value for using each point.
    """

    color: Int[Array, ""]
    points: Float[Array, "goals 2"]
    costs: Float[Array, "goals"]

    @property
    def accepts_any_point(self) -> bool:
        """Whether the goals cover the whole field. This depends only on shapes, so it is static."""
        return len(self.points) == LOCATE_RESOLUTION**2


class Tactic(IntEnum):
    """The purpose of one edit in a plan. An obstacle is an object that covers the goal point."""

    MOVE_TO_GOAL = 0
    MOVE_OBSTACLE = 1
    REMOVE_OBSTACLE = 2
    RECOLOR_OBSTACLE = 3
    ADD_AT_GOAL = 4


EDIT_KIND_BY_TACTIC = {
    Tactic.MOVE_TO_GOAL: EditKind.MOVE,
    Tactic.MOVE_OBSTACLE: EditKind.MOVE,
    Tactic.REMOVE_OBSTACLE: EditKind.REMOVE,
    Tactic.RECOLOR_OBSTACLE: EditKind.RECOLOR,
    Tactic.ADD_AT_GOAL: EditKind.ADD,
}
PROPOSAL_COUNT_BY_TACTIC = {
    Tactic.MOVE_TO_GOAL: 12,
    Tactic.MOVE_OBSTACLE: 6,
    Tactic.REMOVE_OBSTACLE: 2,
    Tactic.RECOLOR_OBSTACLE: 4,
    Tactic.ADD_AT_GOAL: 4,
}

REARRANGING_KINDS = (EditKind.MOVE, EditKind.REMOVE)
"""The edit kinds that introduce no new color."""


class EditProposals(NamedTuple):
    """Candidates for the next step of a plan.

    Attributes:
        edits: A batch of edits.
        tactics: The `Tactic` value of each.
    """

    edits: Edit
    tactics: Int[Array, "*batch"]


def build_request(color: Int[Array, ""], at: Float[Array, "2"] | None) -> PlanRequest:
    """Build the request to see a color.

    Args:
        color: The color index.
        at: The goal point, or None to accept any point in the field.

    Returns:
        A request that also accepts points within 0.05 of `at`, if they are much more likely to
        show the color.
    """
    if at is None:
        return PlanRequest(color, lattice(LOCATE_RESOLUTION), jnp.zeros(LOCATE_RESOLUTION**2))
    angles = np.arange(_RING_POINT_COUNT) * 2 * np.pi / _RING_POINT_COUNT
    ring = _RING_RADIUS * np.stack([np.cos(angles), np.sin(angles)], axis=1)
    offsets = np.concatenate([np.zeros((1, 2)), ring])
    points = jnp.clip(at[None] + jnp.asarray(offsets), -1, 1)
    costs = jnp.full(len(points), _RING_COST).at[0].set(0)
    return PlanRequest(color, points, costs)


def get_obstacle_probabilities(
    probabilities: Float[Array, "colors"], color: Int[Array, ""]
) -> Float[Array, "colors"]:
    """Set the entries of the background and of the requested `color` to 0."""
    return get_foreground_probabilities(probabilities).at[color].set(0)


def compute_occlusion_penalty(
    overlap_probability: Float[Array, "*batch"],
) -> Float[Array, "*batch"]:
    """Return the probability that a moved object is hidden at its destination.

    Fixations do not reveal the depth order of two objects that are apart, so either may end on top.

    Args:
        overlap_probability: The probability that another object is at the destination.
    """
    return overlap_probability / 2


def sample_believed_color(
    key: PRNGKeyArray, predicted_colors: Int[Array, "n"], color_count: int
) -> Int[Array, ""]:
    """Sample a color to request, uniformly among the object colors in `predicted_colors`.

    Returns:
        The color index. It is the background only if no other color is predicted.
    """
    weights = jnp.zeros(color_count).at[predicted_colors].set(1).at[BACKGROUND].set(1e-9)
    return jax.random.categorical(key, jnp.log(weights))


def sample_edits(
    key: PRNGKeyArray, family: Family, belief: Belief, request: PlanRequest, tactic: Tactic
) -> Edit:
    """Sample edits that use one tactic.

    Each edit is for one sampled goal point. It points at an object of the requested color for
    `MOVE_TO_GOAL`, at the goal for `ADD_AT_GOAL`, and otherwise at the obstacle on the goal.

    Args:
        key: Selects the goals, the objects and the continuous arguments.
        family: Evaluates `belief`.
        belief: The belief to which the edits will be applied.
        request: The color and the goal points.
        tactic: The purpose of the edits. It is static.

    Returns:
        A batch of `PROPOSAL_COUNT_BY_TACTIC[tactic]` edits.
    """
    points = lattice(_PROPOSAL_RESOLUTION)
    foreground = get_foreground_probabilities(expect(family, belief, points))
    interior_scores = compute_interior_scores(foreground)
    goal_foreground = get_foreground_probabilities(expect(family, belief, request.points))
    goal_weights = goal_foreground.sum(axis=1) + _MIN_GOAL_WEIGHT
    goal_weights = goal_weights * jnp.exp(-_GOAL_COST_DECAY * request.costs)

    def build_edit(goal_draw: Array, object_draw: Array, argument_draws: Array) -> Edit:
        goal_index = _invert_cdf(goal_draw, goal_weights)
        goal = request.points[goal_index]
        by = _MAX_OBSTACLE_DISPLACEMENT * (2 * argument_draws - 1)
        if tactic is Tactic.MOVE_TO_GOAL:
            source_weights = interior_scores[:, request.color] ** _SOURCE_EXPONENT
            at = points[_invert_cdf(object_draw, source_weights)]
            by = goal - at
        elif tactic is Tactic.ADD_AT_GOAL:
            at = goal
        else:
            squared_distances = compute_squared_distances(points, goal[None])[:, 0]
            proximity = jnp.exp(-_OBSTACLE_DISTANCE_DECAY * squared_distances)
            obstacle_scores = interior_scores @ goal_foreground[goal_index]
            at = points[_invert_cdf(object_draw, obstacle_scores**_OBSTACLE_EXPONENT * proximity)]
        radius = _MIN_ADDED_RADIUS + _ADDED_RADIUS_RANGE * argument_draws[0]
        return Edit(
            kind=jnp.array(EDIT_KIND_BY_TACTIC[tactic]),
            at=at,
            by=by,
            color=request.color,
            vertices=goal[None] + get_spoke_directions() * radius,
        )

    draws = jax.random.uniform(key, (PROPOSAL_COUNT_BY_TACTIC[tactic], 4))
    return jax.vmap(build_edit)(draws[:, 0], draws[:, 1], draws[:, 2:])


def compute_interior_scores(
    probabilities: Float[Array, "cells colors"],
) -> Float[Array, "cells colors"]:
    """Compute the interior score of each color's probabilities on a lattice."""
    score_each_color = jax.vmap(compute_interior_score, in_axes=(1, None), out_axes=1)
    return score_each_color(probabilities, INTERIOR_BANDWIDTH)


def perturb_edit(key: PRNGKeyArray, edit: Edit, noise_scale: Float[Array, ""]) -> Edit:
    """Add Gaussian noise of deviation `noise_scale` to an edit's displacement and log size."""
    delta_x, delta_y, log_growth = noise_scale * jax.random.normal(key, (3,))
    center = edit.vertices.mean(axis=0, keepdims=True)
    vertices = center + (edit.vertices - center) * jnp.exp(2 * log_growth)
    return edit._replace(by=edit.by + jnp.stack([delta_x, delta_y]), vertices=vertices)


def _invert_cdf(uniform_draw: Float[Array, ""], weights: Float[Array, "n"]) -> Int[Array, ""]:
    """Convert a draw from [0, 1) to an index that is distributed in proportion to `weights`."""
    cumulative_weights = jnp.cumsum(weights)
    return jnp.argmax(cumulative_weights > uniform_draw * cumulative_weights[-1])
