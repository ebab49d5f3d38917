"""Updates the units of a polytope network one fixation at a time, by assumed-density filtering.

Each unit's existence, color and half-planes are independent distributions. A fixation updates each
by Bayes' rule, given the others. A foreground sensation that no unit explains starts a new unit,
and a background sensation extends the ground unit. Rows keep their index.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from secondsight.core.fixations import Fixations
from secondsight.core.geometry import FIELD_AREA
from secondsight.core.palette import BACKGROUND
from secondsight.core.pytrees import tree_take
from secondsight.forward_models.family import Scalar, compute_prior_logits
from secondsight.forward_models.polytope.edges import compute_areas, compute_edges
from secondsight.forward_models.polytope.ground import HULL_DEPTH
from secondsight.forward_models.polytope.online_planes import update_planes
from secondsight.forward_models.polytope.units import (
    MIN_EXISTENCE,
    PLANE_COUNT,
    REGULAR_ANGLES,
    Units,
    Weights,
    apply_soft_and,
    compute_front_depth,
)

FULL_STEP_SIZE = 2.5  # a smaller `step_size` takes that fraction of the update
MAX_EXISTENCE = 0.999  # so that evidence can remove any unit

_UPDATED_UNIT_COUNT = 5  # a fixation updates only the units that it affects most
_HIDDEN_UNIT_RELEVANCE = 0.1  # to that selection, of a unit that does not affect the sensation
_OUTLIER_LIKELIHOOD = 0.02  # of a sensation that noise or an unknown object caused
_RECOLOR_PROBABILITY = 1e-3
_EDGE_MISFIT_SHARE = 0.7  # of the evidence against a unit, at its edge, that is discounted
_EDGE_MISFIT_WIDTH = 0.04
_REDUNDANCY_COST = 0.25  # in log odds of existence, for each fixation that a unit covers

_BIRTH_THRESHOLD = 0.06  # a foreground sensation to which the units give less starts a new one
_BIRTH_EXISTENCE = 0.68
_BIRTH_RADIUS = 2.1  # in bandwidths
_BIRTH_SHARPNESS = 3.7  # the logit of each half-plane at the center

_GROUND_MARGIN = 0.15  # by which the ground unit extends beyond a fixation
_GROUND_SLOPE = 25.0
_GROUND_MIN_BACKGROUND = 0.9  # above the prior, which is the color of a unit over a hole
_GROUND_AREA_PER_FIXATION = (
    0.14  # over which one fixation divides the chance of an unseen object by e
)
_HOLE_DECAY = 0.3  # of the existence of a prior-colored unit, for each fixation inside it


class _Prediction(NamedTuple):
    """F's probability of one sensation, and the part of it that the objects contribute."""

    probability: Float[Array, ""]
    object_probability: Float[Array, ""]


class _Attribution(NamedTuple):
    """How the probability of one sensation depends on each unit.

    Attributes:
        distance: The signed distance of the point from the unit's nearest edge.
        coverage: The probability that the unit covers the point, if it exists.
        visibility: The probability that it is the one seen.
        opacity_gain: The derivative of the sensation's probability by its opacity.
    """

    distance: Float[Array, "units"]
    coverage: Float[Array, "units"]
    visibility: Float[Array, "units"]
    opacity_gain: Float[Array, "units"]


def update_units(
    weights: Weights, fixations: Fixations, *, step_size: Scalar, bandwidth: Scalar
) -> Weights:
    """Filter the valid fixations from the last row to the first, as a memory is latest first.

    Args:
        weights: The belief to update.
        fixations: The new evidence. The time is proportional to the number of valid rows.
        step_size: Values from `FULL_STEP_SIZE` give the whole Bayesian update, and 0 gives none.
        bandwidth: The scale of a new unit, and of the distance by which an edge may have moved.

    Returns:
        The updated weights. A row whose existence fell below `MIN_EXISTENCE` is cleared.
    """
    rate = jnp.clip(step_size / FULL_STEP_SIZE, 0, 1)
    valid_rows = jnp.flatnonzero(fixations.valid, size=len(fixations.valid))
    valid_count = fixations.valid.sum()

    def apply_fixation(index: Int[Array, ""], weights: Weights) -> Weights:
        fixation = tree_take(fixations, valid_rows[valid_count - 1 - index])
        return _filter_fixation(weights, fixation.points, fixation.sensations, rate, bandwidth)

    return jax.lax.fori_loop(0, valid_count, apply_fixation, weights)


def _filter_fixation(
    weights: Weights,
    point: Float[Array, "2"],
    sensation: Int[Array, ""],
    rate: Float[Array, ""],
    bandwidth: Scalar,
) -> Weights:
    units = Units.from_weights(weights)
    prediction, attribution = _attribute_sensation(units, point, sensation)
    is_background = sensation == BACKGROUND
    is_ground = (units.existence > 0) & (units.depth < 0)
    is_ground &= units.color[:, BACKGROUND] > _GROUND_MIN_BACKGROUND
    is_unexplained = prediction.object_probability < _BIRTH_THRESHOLD
    is_birth = jnp.where(is_background, ~is_ground.any(), is_unexplained)
    is_birth &= rate * _BIRTH_EXISTENCE >= MIN_EXISTENCE

    proximity = jnp.exp(-0.5 * (jnp.maximum(attribution.distance, 0) / bandwidth) ** 2)
    relevance = abs(attribution.opacity_gain) + _HIDDEN_UNIT_RELEVANCE
    priorities = (attribution.coverage + proximity) * relevance
    is_eligible = (units.existence > 0) & ~is_ground
    update_count = min(_UPDATED_UNIT_COUNT, len(weights))
    _, rows = jax.lax.top_k(jnp.where(is_eligible, priorities, -1), update_count)
    old_rows = weights[rows]
    nearby = Units.from_weights(old_rows)
    attribution = tree_take(attribution, rows)
    objects = _update_objects(nearby, prediction, attribution, point, sensation, rate, bandwidth)
    holes = nearby._replace(
        existence=nearby.existence - rate * _HOLE_DECAY * attribution.visibility
    )
    new_rows = jnp.where(nearby.depth[:, None] < 0, holes.to_weights(), objects.to_weights())
    new_rows *= Units.from_weights(new_rows).existence[:, None] >= MIN_EXISTENCE
    weights = weights.at[rows].set(jnp.where(is_eligible[rows, None], new_rows, old_rows))

    def start_unit() -> tuple[Int[Array, ""], Array]:
        new_unit = _build_unit(units, point, sensation, rate, bandwidth)
        return (units.existence + is_ground).argmin(), new_unit.to_weights()

    def extend_ground() -> tuple[Int[Array, ""], Array]:
        row = is_ground.argmax()
        ground = _extend_ground(Units.from_weights(weights[row]), point, rate)
        return row, jnp.where(is_background & is_ground[row], ground.to_weights(), weights[row])

    row, new_row = jax.lax.cond(is_birth, start_unit, extend_ground)
    return weights.at[row].set(new_row)


def _attribute_sensation(
    units: Units, point: Float[Array, "2"], sensation: Int[Array, ""]
) -> tuple[_Prediction, _Attribution]:
    distances = units.compute_plane_distances(point[None])
    coverage = apply_soft_and(jnp.exp(units.log_slopes)[..., None] * distances)[:, 0]
    opacity = jnp.clip(units.existence, 0, MAX_EXISTENCE) * coverage
    is_in_front = compute_occlusion_order(units)
    transmittance = jnp.where(is_in_front, 1 - opacity[:, None], 1).prod(axis=0)
    visibility = transmittance * opacity
    matches = units.color[:, sensation]
    contributions = visibility * matches
    prior = jax.nn.softmax(compute_prior_logits(units.color.shape[1]))[sensation]
    from_prior = (1 - opacity).prod() * prior
    from_behind = (is_in_front * contributions[None]).sum(axis=1) + from_prior
    prediction = _Prediction(
        probability=contributions.sum() + from_prior,
        object_probability=(contributions * (units.depth > 0)).sum(),
    )
    return prediction, _Attribution(
        distance=distances.max(axis=(1, 2)),
        coverage=coverage,
        visibility=visibility,
        opacity_gain=transmittance * matches - from_behind / (1 - opacity),
    )


def compute_occlusion_order(units: Units) -> Bool[Array, "units units"]:
    """Return whether unit i is composited in front of unit j. The lower index wins a tie."""
    indexes = jnp.arange(len(units.depth))
    is_tied = units.depth[:, None] == units.depth[None]
    return jnp.where(
        is_tied, indexes[:, None] < indexes[None], units.depth[:, None] > units.depth[None]
    )


def _update_objects(
    units: Units,
    prediction: _Prediction,
    attribution: _Attribution,
    point: Float[Array, "2"],
    sensation: Int[Array, ""],
    rate: Float[Array, ""],
    bandwidth: Scalar,
) -> Units:
    """Apply Bayes' rule to the existence, the color and the half-planes of every row."""
    likelihood = prediction.probability + _OUTLIER_LIKELIHOOD
    existence = jnp.clip(units.existence, 0, MAX_EXISTENCE)
    existence_gain = attribution.coverage * attribution.opacity_gain
    if_present = jnp.maximum(likelihood + (1 - existence) * existence_gain, _OUTLIER_LIKELIHOOD)
    if_absent = jnp.maximum(likelihood - existence * existence_gain, _OUTLIER_LIKELIHOOD)
    # Near an edge, a contradiction more probably means a misplaced edge than a missing unit.
    edge_proximity = jnp.exp(-0.5 * (attribution.distance / _EDGE_MISFIT_WIDTH) ** 2)
    if_misfit = _EDGE_MISFIT_SHARE * edge_proximity * jnp.maximum(if_absent - if_present, 0)
    # The cost removes a unit that is hidden or duplicated, which no sensation contradicts.
    redundancy_factor = jnp.exp(-_REDUNDANCY_COST * attribution.coverage)
    present_weight = existence * (if_present + if_misfit) * redundancy_factor
    posterior = present_weight / (present_weight + (1 - existence) * if_absent)
    existence_change = jnp.minimum(posterior, MAX_EXISTENCE) - existence

    color_count = units.color.shape[1]
    is_foreground = jnp.arange(color_count) != BACKGROUND
    sensed = jax.nn.one_hot(sensation, color_count) * is_foreground
    matches = (units.color * sensed[None]).sum(axis=1)
    recolored = matches + _RECOLOR_PROBABILITY * sensed.sum() * (1 - matches)
    color_evidence = attribution.visibility * recolored
    color_rate = color_evidence / (likelihood + color_evidence - attribution.visibility * matches)
    color = units.color + rate * color_rate[:, None] * (sensed[None] - units.color)

    units = update_planes(
        units,
        point,
        coverage_gain=rate * attribution.opacity_gain / if_present,
        unexplained_gain=rate * attribution.opacity_gain * _OUTLIER_LIKELIHOOD / likelihood,
        bandwidth=bandwidth,
    )
    return units._replace(existence=units.existence + rate * existence_change, color=color)


def _extend_ground(ground: Units, point: Float[Array, "2"], rate: Float[Array, ""]) -> Units:
    """Extend the ground unit over `point`, and raise its existence with the fixation density."""
    distances = ground.compute_plane_distances(point[None])[:, 0]
    growth = rate * jnp.maximum(distances + _GROUND_MARGIN, 0)
    edges = compute_edges(ground)
    min_area = _GROUND_MARGIN**2
    area = jnp.clip(compute_areas(ground, edges), min_area, FIELD_AREA)
    new_area = jnp.minimum(area + (growth * edges.lengths).sum(), FIELD_AREA)
    existence = jnp.minimum(ground.existence, MAX_EXISTENCE)
    density = (rate * _GROUND_AREA_PER_FIXATION - jnp.log1p(-existence) * area) / new_area
    existence_change = jnp.minimum(-jnp.expm1(-density), MAX_EXISTENCE) - existence
    return ground._replace(
        offsets=ground.offsets + growth, existence=ground.existence + existence_change
    )


def _build_unit(
    units: Units,
    point: Float[Array, "2"],
    sensation: Int[Array, ""],
    rate: Float[Array, ""],
    bandwidth: Scalar,
) -> Units:
    """Build a regular polygon around `point`: the ground unit, or an object in front of all."""
    is_ground = sensation == BACKGROUND
    radius = jnp.where(is_ground, _GROUND_MARGIN, _BIRTH_RADIUS * bandwidth)
    slope = jnp.where(is_ground, _GROUND_SLOPE, _BIRTH_SHARPNESS / radius)
    return Units(
        center=point,
        angles=jnp.asarray(REGULAR_ANGLES),
        offsets=jnp.full(PLANE_COUNT, radius),
        log_slopes=jnp.full(PLANE_COUNT, jnp.log(slope)),
        existence=rate * _BIRTH_EXISTENCE,
        depth=jnp.where(is_ground, HULL_DEPTH, compute_front_depth(units)),
        color=jax.nn.one_hot(sensation, units.color.shape[1]),
    )
