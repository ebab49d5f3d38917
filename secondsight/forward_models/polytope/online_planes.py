"""The assumed-density update of half-planes by one fixation.

A half-plane with slope s is read as a boundary whose position has a logistic distribution with
scale 1 / s. A fixation reweights the two sides of the fixated point in that distribution, and the
update matches the mean and the variance of the result.
"""

import math

import jax.numpy as jnp
from jaxtyping import Array, Float

from secondsight.forward_models.family import Scalar
from secondsight.forward_models.polytope.edges import compute_edges
from secondsight.forward_models.polytope.units import MAX_EXPONENT, PLANE_COUNT, Units

LOGISTIC_VARIANCE = math.pi**2 / 3  # of a boundary whose slope is 1
MIN_SLOPE = 6.0
MAX_SLOPE = 600.0  # that the update can reach; a fitted slope may be higher

# The share of the variance reduction that applies to a whole edge, of which one point was tested.
_INFORMATION_SHARE = 0.5
_TILT_VARIANCE_RATIO = 1.0  # of the displacement of an edge's ends by rotation and by translation
_MIN_HALF_LENGTH = 0.1  # shorter edges rotate as if they had this half-length
_CORRELATION = 0.8
_CORRELATION_SHARPNESS = 4.0
_CORRELATED_SLOPE = 40.0  # a sharper edge has been located by its own fixations
_JUMP_PROBABILITY = 0.15  # that an unexplained sensation means that the nearest edge has moved
_SECOND_MOMENT_FACTOR = 1.15  # of z * entropy(z), which approximates a dilogarithm


def update_planes(
    units: Units,
    point: Float[Array, "2"],
    *,
    coverage_gain: Float[Array, "units"],
    unexplained_gain: Float[Array, "units"],
    bandwidth: Scalar,
) -> Units:
    """Translate, rotate and sharpen the half-planes near `point`.

    Args:
        units: The units before the fixation.
        point: The fixated point.
        coverage_gain: The derivative of the sensation's log likelihood by each unit's coverage.
        unexplained_gain: The derivative of its likelihood, times the probability that the
            sensation is an outlier. It lowers the slope of an edge that may have moved.
        bandwidth: The scale of such a move.

    Returns:
        The units with new angles, offsets and slopes.
    """
    slopes = jnp.exp(units.log_slopes)
    cosines = jnp.cos(units.angles)
    sines = jnp.sin(units.angles)
    x, y = (point[None] - units.center).T[..., None]
    distances = cosines * x + sines * y - units.offsets
    logits = jnp.clip(slopes * distances, -MAX_EXPONENT, MAX_EXPONENT)
    odds = jnp.exp(logits)
    others_inside = (1 + odds) / (1 + odds.sum(axis=1, keepdims=True))
    tail_odds = jnp.exp(-abs(logits))
    entropy = jnp.log1p(tail_odds) + abs(logits) * tail_odds / (1 + tail_odds)
    mean_shift = coverage_gain[:, None] * others_inside * entropy  # in logits
    variance_change = mean_shift * (_SECOND_MOMENT_FACTOR * logits - mean_shift)

    # The errors of edges that face the same way are correlated, so each shares its update.
    alignments = cosines[:, :, None] * cosines[:, None] + sines[:, :, None] * sines[:, None]
    correlations = _CORRELATION * jnp.exp(_CORRELATION_SHARPNESS * (alignments - 1))
    correlations *= 1 - jnp.eye(PLANE_COUNT)[None]
    correlations /= 1 + (slopes[:, :, None] / _CORRELATED_SLOPE) ** 2
    shared_shift = (correlations * mean_shift[:, None]).sum(axis=2)
    variance_change += (correlations**2 * variance_change[:, None]).sum(axis=2)

    is_nearest = distances == distances.max(axis=1, keepdims=True)
    is_contradicted = is_nearest & (unexplained_gain[:, None] * distances > 0)
    jump_weight = abs(unexplained_gain)[:, None] * jnp.exp(-0.5 * (distances / bandwidth) ** 2)
    jump_variance = _JUMP_PROBABILITY * is_contradicted * jump_weight * (slopes * distances) ** 2
    variance_ratio = 1 + (_INFORMATION_SHARE * variance_change + jump_variance) / LOGISTIC_VARIANCE
    log_slopes = jnp.clip(
        units.log_slopes - jnp.log(jnp.maximum(variance_ratio, 1 - _INFORMATION_SHARE)) / 2,
        jnp.minimum(units.log_slopes, jnp.log(MIN_SLOPE)),
        jnp.maximum(units.log_slopes, jnp.log(MAX_SLOPE)),
    )

    edges = compute_edges(units)
    relative_midpoints = edges.midpoints - units.center[:, None]
    midpoints = cosines * relative_midpoints[..., 1] - sines * relative_midpoints[..., 0]
    half_lengths = jnp.maximum(edges.lengths / 2, _MIN_HALF_LENGTH)
    lever = jnp.clip((cosines * y - sines * x - midpoints) / half_lengths, -1, 1)
    translation = mean_shift / slopes / (1 + _TILT_VARIANCE_RATIO * lever**2)
    rotation = -jnp.arctan(_TILT_VARIANCE_RATIO * lever * translation / half_lengths)
    translation += shared_shift / slopes
    offsets = (units.offsets + translation) * jnp.cos(rotation) + midpoints * jnp.sin(rotation)
    return units._replace(angles=units.angles + rotation, offsets=offsets, log_slopes=log_slopes)
