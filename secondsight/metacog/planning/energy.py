"""Constraints on a plan as arrays, and a differentiable energy that measures their violation."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Shaped

from secondsight.core.constraints import KeepOut, LeaveAlone, See
from secondsight.core.errors import InputError
from secondsight.core.geometry import compute_signed_distance, compute_squared_distances, lattice
from secondsight.core.palette import BACKGROUND, Palette
from secondsight.core.raster import dilate, get_foreground_probabilities, label_components
from secondsight.core.validation import get_padded_size, pad_rows
from secondsight.forward_models.family import Belief, Family, expect
from secondsight.metacog.planning.discarded_area import (
    DISCARDED_AREA_WEIGHT,
    compute_discarded_fraction,
)

CONSTRAINT_RESOLUTION = 40
"""Cells per side of the lattice on which all masks in this module are defined."""

MAX_GOAL_COUNT = 4
ZONE_MARGIN = 0.05  # widens a zone, because F's edges are blurred

# Changes in a color's probability that are smaller than these are ignored.
_GAIN_TOLERANCE = 0.15
_LOSS_TOLERANCE = 0.5

_ATTRACTION_BANDWIDTH = 0.3
_ATTRACTION_WEIGHT = 0.1
_CHANGE_WEIGHT = 4 / 7  # of changing the whole field


class EncodedConstraints(NamedTuple):
    """The constraints of one request, as arrays.

    Attributes:
        colors: The colors that must be visible.
        goals: The point at which each must be visible.
        protected_mask: One cell of each object that must be neither changed nor covered.
        zone_mask: The cells into which nothing may be moved.
    """

    colors: Int[Array, "goals"]
    goals: Float[Array, "goals 2"]
    protected_mask: Bool[Array, "cells"]
    zone_mask: Bool[Array, "cells"]


class EnergyTerms(NamedTuple):
    """The components of a belief's energy. Lower is better.

    Attributes:
        goal_surprisal: The negative log probability of seeing every color at its goal.
        violation: The log of 1 plus the number of cells that violate a mask.
        shaping: A term that has a gradient where the other two are flat.
    """

    goal_surprisal: Float[Array, ""]
    violation: Float[Array, ""]
    shaping: Float[Array, ""]


def encode_constraints(constraints: Sequence[object], palette: Palette) -> EncodedConstraints:
    """Convert constraints to arrays.

    Args:
        constraints: Any mix of `See`, `LeaveAlone` and `KeepOut`.
        palette: Converts the color of each `See` to an index.

    Raises:
        InputError: If an item has another type, or more than `MAX_GOAL_COUNT` are `See`.
    """
    colors = []
    goals = []
    protected_mask = jnp.zeros(CONSTRAINT_RESOLUTION**2, bool)
    zone_mask = jnp.zeros(CONSTRAINT_RESOLUTION**2, bool)
    for constraint in constraints:
        if isinstance(constraint, See):
            colors.append(palette.get_index(constraint.color))
            goals.append(constraint.at)
        elif isinstance(constraint, LeaveAlone):
            protected_mask |= compute_point_mask(jnp.array(constraint.at))
        elif isinstance(constraint, KeepOut):
            vertices = np.array(constraint.vertices, np.float32)
            padded_vertices = pad_rows(vertices, get_padded_size(len(vertices)))
            zone_mask |= compute_zone_mask(jnp.asarray(padded_vertices))
        else:
            raise InputError(
                f"constraints: a constraint is a See, LeaveAlone or KeepOut, got {constraint!r:.80}"
            )
    if len(goals) > MAX_GOAL_COUNT:
        raise InputError(
            f"constraints: a plan shows at most {MAX_GOAL_COUNT} colors, including the requested "
            f"one, got {len(goals)}"
        )
    return EncodedConstraints(
        colors=jnp.array(colors, int),
        goals=jnp.array(goals, float).reshape(-1, 2),
        protected_mask=protected_mask,
        zone_mask=zone_mask,
    )


def compute_point_mask(point: Float[Array, "2"]) -> Bool[Array, "cells"]:
    """Return a mask of the one cell that is nearest to `point`."""
    points = lattice(CONSTRAINT_RESOLUTION)
    return jnp.arange(len(points)) == compute_squared_distances(points, point[None]).argmin()


@jax.jit
def compute_zone_mask(vertices: Float[Array, "v 2"]) -> Bool[Array, "cells"]:
    """Return a mask of the cells inside a polygon or within `ZONE_MARGIN` of it."""
    return compute_signed_distance(vertices, lattice(CONSTRAINT_RESOLUTION)) > -ZONE_MARGIN


def count_zone_violations(
    before: Float[Array, "cells colors"],
    after: Float[Array, "cells colors"],
    zone_weights: Shaped[Array, "cells"],
) -> Float[Array, ""]:
    """Count, differentiably, the cells of a zone in which an object's color has appeared.

    Args:
        before: F's probabilities before a plan.
        after: F's probabilities after it.
        zone_weights: A mask of the zone, or a weight for each cell.
    """
    gains = get_foreground_probabilities(jax.nn.relu(after - before - _GAIN_TOLERANCE))
    return gains.sum(axis=1) @ zone_weights


class ConstraintEnergy(NamedTuple):
    """The energy function for plans that start from one belief.

    Attributes:
        family: Evaluates beliefs.
        constraints: The constraints to measure.
        initial_probabilities: F's probabilities before any plan.
        protected_objects: All cells of the objects that `constraints.protected_mask` selects.
    """

    family: Family
    constraints: EncodedConstraints
    initial_probabilities: Float[Array, "cells colors"]
    protected_objects: Bool[Array, "cells"]

    @classmethod
    def from_belief(
        cls, family: Family, belief: Belief, constraints: EncodedConstraints
    ) -> "ConstraintEnergy":
        """Create the energy for plans that start from `belief`.

        A protected cell protects its connected component of equal color. On the background, it
        protects only itself.
        """
        probabilities = expect(family, belief, lattice(CONSTRAINT_RESOLUTION))
        colors = probabilities.argmax(axis=1)
        labels = label_components(colors)
        is_protected_label = jnp.zeros(len(labels), bool).at[labels].max(constraints.protected_mask)
        is_on_protected_object = is_protected_label[labels] & (colors != BACKGROUND)
        protected_objects = is_on_protected_object | constraints.protected_mask
        return cls(family, constraints, probabilities, protected_objects)

    def compute_terms(
        self, belief: Belief, exiting_fractions: Float[Array, "colors"]
    ) -> EnergyTerms:
        """Measure how far the predicted result of a plan is from the constraints.

        Args:
            belief: The belief after the plan.
            exiting_fractions: The sum of `compute_exiting_fractions` over the plan's steps.
        """
        colors = self.constraints.colors
        before = self.initial_probabilities
        after = expect(self.family, belief, lattice(CONSTRAINT_RESOLUTION))
        goal_probabilities = expect(self.family, belief, self.constraints.goals)
        color_probabilities = goal_probabilities[jnp.arange(len(colors)), colors]

        forbidden_mask = self.constraints.zone_mask | dilate(self.protected_objects)
        entered_count = count_zone_violations(before, after, forbidden_mask)
        losses = get_foreground_probabilities(jax.nn.relu(before - after - _LOSS_TOLERANCE))
        vacated_count = losses.sum(axis=1) @ self.protected_objects
        return EnergyTerms(
            goal_surprisal=-jnp.log(color_probabilities + 1e-4).sum(),
            violation=jnp.log1p(entered_count + vacated_count),
            shaping=self._compute_shaping_term(after, exiting_fractions),
        )

    def _compute_shaping_term(
        self, after: Float[Array, "cells colors"], exiting_fractions: Float[Array, "colors"]
    ) -> Float[Array, ""]:
        """Attract each color toward its goal from a distance, and prefer small changes."""
        points = lattice(CONSTRAINT_RESOLUTION)
        squared_distances = compute_squared_distances(points, self.constraints.goals)
        kernels = jax.nn.softmax(-squared_distances / (2 * _ATTRACTION_BANDWIDTH**2), axis=0)
        nearby_probabilities = (kernels * after[:, self.constraints.colors]).sum(axis=0)
        attraction = -jnp.log(nearby_probabilities + 1e-6).sum()
        before = self.initial_probabilities
        changed_fraction = abs(after - before).sum(axis=1).mean() / 2
        discarded_fraction = compute_discarded_fraction(before, after, exiting_fractions)
        change_size = changed_fraction + DISCARDED_AREA_WEIGHT * discarded_fraction
        return _ATTRACTION_WEIGHT * attraction + _CHANGE_WEIGHT * change_size
