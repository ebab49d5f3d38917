"""The ground units, which lie behind all objects and mark where the robot has looked.

Where no unit covers a point, F predicts the prior. One background-colored unit covers the convex
hull of the fixations. In front of it, units of the prior's colors cover the largest unobserved
holes in that hull.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from secondsight.core.geometry import compute_squared_distances, lattice
from secondsight.core.palette import BACKGROUND
from secondsight.core.pytrees import tree_concatenate, tree_take
from secondsight.forward_models.family import compute_prior_logits
from secondsight.forward_models.polytope.evidence import Evidence
from secondsight.forward_models.polytope.region import Region, compute_mean, inflate_region
from secondsight.forward_models.polytope.units import PLANE_COUNT, REGULAR_ANGLES, Units

HOLE_COUNT = 2
GROUND_UNIT_COUNT = 1 + HOLE_COUNT
HULL_DEPTH = -2.0
HOLE_DEPTH = -1.0

_INFLUENCE_DISTANCE = 0.2  # how far from a fixation an unseen object is half as likely
_SLOPE = 16.0
_BOUNDARY_OFFSET = 3.0
_UNSEEN_OBJECT_AREA = 0.06  # an object of this area is missed with probability exp(-its fixations)
_MIN_UNSEEN_FRACTION = 0.002
_HOLE_RESOLUTION = 12
_MIN_HOLE_RADIUS = 0.3


def fit_ground_units(evidence: Evidence, color_count: int) -> Units:
    """Return `GROUND_UNIT_COUNT` units, of which the holes are unused if there are none."""
    spacing = compute_mean(evidence.spacings, evidence.valid)
    hull = _fit_hull(evidence, spacing)
    holes, radii = _fit_holes(evidence, hull)
    regions = tree_concatenate([tree_take(hull, None), holes])

    unseen_fraction = jnp.exp(-_UNSEEN_OBJECT_AREA / (spacing**2 + 1e-6)) + _MIN_UNSEEN_FRACTION
    existence = jnp.append(1 - unseen_fraction, 1.0 * (radii > _MIN_HOLE_RADIUS))
    prior = jax.nn.softmax(compute_prior_logits(color_count))
    return Units(
        center=regions.center,
        angles=regions.angles,
        offsets=regions.offsets,
        log_slopes=jnp.full_like(regions.angles, np.log(_SLOPE)),
        existence=jnp.maximum(existence, 0) * evidence.valid.any(),
        depth=jnp.array([HULL_DEPTH] + [HOLE_DEPTH] * HOLE_COUNT),
        color=jnp.stack([jax.nn.one_hot(BACKGROUND, color_count)] + [prior] * HOLE_COUNT),
    )


def _fit_hull(evidence: Evidence, spacing: Float[Array, ""]) -> Region:
    """Bound the fixations. A side that reaches the field's boundary is moved far beyond it."""
    angles = jnp.asarray(REGULAR_ANGLES)
    field_offsets = abs(jnp.cos(angles)) + abs(jnp.sin(angles))
    field = Region(jnp.zeros(2), angles, field_offsets + _INFLUENCE_DISTANCE, jnp.ones(PLANE_COUNT))
    hull = field.shrink_to(evidence.points, evidence.valid, margin=jnp.array(_INFLUENCE_DISTANCE))
    return hull._replace(
        offsets=jnp.where(hull.offsets > field_offsets, _BOUNDARY_OFFSET, hull.offsets)
    )


def _fit_holes(evidence: Evidence, hull: Region) -> tuple[Region, Float[Array, "holes"]]:
    """Inflate regions at the points that are furthest from any fixation. Return their radii too."""
    candidates = lattice(_HOLE_RESOLUTION)
    squared_distances = compute_squared_distances(candidates, evidence.points)
    clearances = jnp.sqrt(jnp.where(evidence.valid[None], squared_distances, 4).min(axis=1))
    clearances *= hull.compute_distances(candidates) < -_INFLUENCE_DISTANCE
    points = jnp.concatenate([evidence.points, candidates])
    is_obstacle = jnp.append(evidence.valid, jnp.zeros(len(candidates), bool))

    def fit_hole(clearances: Array, _: None) -> tuple[Array, tuple[Region, Array]]:
        is_seed = jnp.arange(len(points)) == len(evidence.points) + clearances.argmax()
        hole = inflate_region(points, is_seed, is_obstacle, jnp.ones(()))
        remaining_clearances = clearances * (hole.compute_distances(candidates) > 0)
        hole = hole._replace(offsets=hole.offsets - _INFLUENCE_DISTANCE)
        return remaining_clearances, (hole, clearances.max())

    _, (holes, radii) = jax.lax.scan(fit_hole, clearances, length=HOLE_COUNT)
    return holes, radii
