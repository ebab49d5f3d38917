"""The calibrator: a learned estimate of how far F can be trusted, from the belief alone."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from secondsight.core.fixations import Fixations
from secondsight.core.geometry import compute_squared_distances, interpolate_bilinear, lattice
from secondsight.core.palette import BACKGROUND
from secondsight.core.precision import use_32_bit_methods
from secondsight.core.pytrees import tree_merge_axes
from secondsight.core.raster import gaussian_blur
from secondsight.core.schema import stored_as
from secondsight.forward_models.family import Belief, Family, SupportsUnitCounting, predict_colors
from secondsight.forward_models.inverse import locate
from secondsight.metacog.networks.heads import MlpHead, fit_minibatch

CALIBRATOR_RESOLUTION = 24
CALIBRATION_POINT_COUNT = 2048  # enough that one lies close to each result of `locate`

_BANDWIDTHS = (0.06, 0.14, 0.35)
_FEATURE_COUNT = 15 + 5 * len(_BANDWIDTHS)
# The field planes are the probability of each color, followed by these two.
_UNCERTAINTY_PLANE = -2
_MARGIN_PLANE = -1
_POINTWISE_FEATURE_COUNT = 5
_MIN_ODDS = 1e-6
_MAX_THIRD_GAP = 30
_MAX_LOG_SCALE = 3
_EXAMPLES_PER_BELIEF = 128
_LOCATED_WEIGHT_DIVISOR = 40  # a located point weighs as much as 1/40 of all points
_CORRECTNESS_LOSS_WEIGHT = 4
_BATCH_SIZE = 1024


class CalibratorInputs(NamedTuple):
    """What the calibrator reads at each point.

    Attributes:
        logit_gaps: How far each color's logit is below the largest.
        margin: The gap of the second most probable color.
        features: Statistics of F's predictions at the point, near it, and over the whole field.
    """

    logit_gaps: Float[Array, "*batch colors"]
    margin: Float[Array, "*batch"]
    features: Float[Array, "*batch features"]


class CalibrationExamples(NamedTuple):
    """Training data of the calibrator.

    Attributes:
        inputs: The inputs at some points.
        sensations: The true colors at those points.
        importance_weights: Weights that correct for the non-uniform sampling of the points.
    """

    inputs: CalibratorInputs
    sensations: Int[Array, "*batch"]
    importance_weights: Float[Array, "*batch"]


class _ColorRanking(NamedTuple):
    """The `CalibratorInputs` gaps and margin, with masks of the two most probable colors."""

    logit_gaps: Float[Array, "colors n"]
    margin: Float[Array, "n"]
    is_first: Bool[Array, "colors n"]
    is_second: Bool[Array, "colors n"]


@stored_as(head="head", log_inverse_temperature="coolness")
@use_32_bit_methods
class Calibrator(nnx.Module):
    """Rescales F's logits at each point, preserving the order of colors.

    Inputs: `CalibratorInputs`, whose features suit any family and any palette.
    Architecture: an MLP. Units state their own uncertainty, so for a family of units it is small,
    and reads only the prediction at the point.
    Outputs: a factor for the margin, and one for the gaps beyond it. Both are initially 1.

    Attributes:
        family: Evaluates beliefs.
        head: The MLP.
        log_inverse_temperature: The one parameter of the temperature-scaling baseline, which is
            fitted to the same examples. The calibrator itself does not use it.
    """

    def __init__(self, family: Family, rngs: nnx.Rngs) -> None:
        self.family = family
        if isinstance(family, SupportsUnitCounting):
            self.head = MlpHead(_POINTWISE_FEATURE_COUNT, 2, rngs, width=16)
        else:
            self.head = MlpHead(_FEATURE_COUNT, 2, rngs, width=32, depth=2)
        self.log_inverse_temperature = nnx.Param(jnp.zeros(()))

    def __call__(self, belief: Belief, points: Float[Array, "n 2"]) -> Float[Array, "n colors"]:
        """Return the calibrated probability of each color at each point."""
        inputs = compute_calibrator_inputs(self.family, belief, points)
        return jax.nn.softmax(self.compute_logits(inputs))

    def compute_logits(self, inputs: CalibratorInputs) -> Float[Array, "n colors"]:
        """Return the calibrated logits, the largest of which is 0 at each point."""
        log_scales = _MAX_LOG_SCALE * jnp.tanh(self.head(inputs.features) / _MAX_LOG_SCALE)
        margin_scale, excess_scale = jnp.split(jnp.exp(log_scales), 2, axis=1)
        clipped_gaps = jnp.minimum(inputs.logit_gaps, inputs.margin[:, None])
        return -margin_scale * clipped_gaps - excess_scale * (inputs.logit_gaps - clipped_gaps)


def compute_calibrator_inputs(
    family: Family, belief: Belief, points: Float[Array, "n 2"]
) -> CalibratorInputs:
    """Evaluate `belief` at `points` and on a lattice, and derive the inputs for each point."""
    if isinstance(family, SupportsUnitCounting):
        return _compute_pointwise_inputs(family.logits(belief, points))
    field_logits = family.logits(belief, lattice(CALIBRATOR_RESOLUTION))
    probabilities = jax.nn.softmax(field_logits, axis=0)
    log_margins = jnp.log1p(_rank_colors(field_logits).margin)
    uncertainty = 1 - probabilities.max(axis=0)
    planes = jnp.concatenate([probabilities, jnp.stack([uncertainty, log_margins / 2])])
    local_means = _compute_local_means(planes, points)
    field_means = planes.mean(axis=1)

    ranking = _rank_colors(family.logits(belief, points))
    features = _compute_point_features(ranking, points)
    features += _compute_field_features(ranking, field_means, log_margins)
    for means in local_means:
        features += _compute_neighborhood_features(ranking, means)
    feature_matrix = jnp.stack(jnp.broadcast_arrays(*features), axis=1) - 0.5
    return CalibratorInputs(ranking.logit_gaps.T, ranking.margin, feature_matrix)


def sample_calibration_examples(
    family: Family, key: PRNGKeyArray, belief: Belief, targets: Fixations
) -> CalibrationExamples:
    """Sample 128 examples for one belief, favoring objects and the points that `locate` returns.

    Args:
        family: Evaluates `belief`.
        key: Selects the examples, with replacement.
        belief: The belief whose reliability is to be learned.
        targets: Uniform fixations of the true scene, ideally `CALIBRATION_POINT_COUNT` of them.
    """
    foreground_colors = jnp.arange(1, family.colors)
    locations = jax.vmap(locate, (None, None, 0))(family, belief, foreground_colors)
    located_rows = compute_squared_distances(locations.point, targets.points).argmin(axis=1)
    weights = 1.0 + (predict_colors(family, belief, targets.points) != BACKGROUND)
    located_weights = locations.is_found * len(weights) / _LOCATED_WEIGHT_DIVISOR
    weights = weights.at[located_rows].add(located_weights)
    rows = jax.random.choice(key, len(weights), (_EXAMPLES_PER_BELIEF,), p=weights / weights.sum())
    return CalibrationExamples(
        inputs=compute_calibrator_inputs(family, belief, targets.points[rows]),
        sensations=targets.sensations[rows],
        importance_weights=weights.mean() / weights[rows],
    )


@partial(jax.jit, static_argnames="step_count")
def fit_calibrator(
    calibrator: Calibrator, examples: CalibrationExamples, key: PRNGKeyArray, *, step_count: int
) -> Calibrator:
    """Fit the calibrator, and the baseline's temperature, by log loss.

    Args:
        calibrator: The initial parameters.
        examples: Results of `sample_calibration_examples`, stacked along a first axis of beliefs.
        key: Selects the minibatches.
        step_count: The number of updates.

    Returns:
        The fitted calibrator.
    """
    return fit_minibatch(
        _compute_calibration_loss,
        calibrator,
        tree_merge_axes(examples),
        key,
        step_count=step_count,
        batch_size=_BATCH_SIZE,
    )


def _compute_calibration_loss(
    calibrator: Calibrator, examples: CalibrationExamples
) -> Float[Array, ""]:
    logits = calibrator.compute_logits(examples.inputs)
    logit_gaps = examples.inputs.logit_gaps
    baseline_logits = -logit_gaps * jnp.exp(calibrator.log_inverse_temperature[...])
    color_loss, baseline_loss = optax.softmax_cross_entropy_with_integer_labels(
        jnp.stack([logits, baseline_logits]), jnp.stack([examples.sensations] * 2)
    )
    # Where the second color is the more probable one, the color loss alone would tie the two near
    # 1/2. This term lowers the confidence further, to the rate at which the first is correct.
    predicted_colors = logit_gaps.argmin(axis=1)
    is_predicted = jax.nn.one_hot(predicted_colors, logits.shape[1], dtype=bool)
    correctness_logits = -jax.nn.logsumexp(logits, axis=1, where=~is_predicted)
    is_correct = examples.sensations == predicted_colors
    correctness_loss = optax.sigmoid_binary_cross_entropy(correctness_logits, is_correct)
    calibrator_loss = color_loss + _CORRECTNESS_LOSS_WEIGHT * correctness_loss
    # Only the baseline needs importance weights: the calibrator can recognize oversampled points.
    return (calibrator_loss + baseline_loss * examples.importance_weights).mean()


def _compute_pointwise_inputs(logits: Float[Array, "colors n"]) -> CalibratorInputs:
    """Describe each prediction alone, by features that do not depend on the size of the palette."""
    first = second = jnp.full(logits.shape[1], -jnp.inf)
    for row in logits:
        second = jnp.maximum(second, jnp.minimum(first, row))
        first = jnp.maximum(first, row)
    gaps = first[None] - logits
    other_odds = jnp.maximum(jnp.exp(-gaps).sum(axis=0) - 1, _MIN_ODDS)
    features = [
        gaps[BACKGROUND] == 0,
        logits[BACKGROUND] == second,
        jnp.log(other_odds) / 4 + 1,
        2 / (1 + other_odds) - 1,
        jnp.minimum(jnp.exp(second - first) / other_odds, 1),
    ]
    return CalibratorInputs(gaps.T, first - second, jnp.stack(features, axis=1))


def _rank_colors(logits: Float[Array, "colors n"]) -> _ColorRanking:
    colors = jnp.arange(len(logits))[:, None]
    logit_gaps = logits.max(axis=0, keepdims=True) - logits
    is_first = colors == logits.argmax(axis=0)[None]
    other_gaps = jnp.where(is_first, jnp.inf, logit_gaps)
    is_second = colors == other_gaps.argmin(axis=0)[None]
    return _ColorRanking(logit_gaps, other_gaps.min(axis=0), is_first, is_second)


def _compute_local_means(
    planes: Float[Array, "planes cells"], points: Float[Array, "n 2"]
) -> Float[Array, "bandwidths planes n"]:
    side = CALIBRATOR_RESOLUTION
    blur_planes = jax.vmap(gaussian_blur, (0, None))
    blurred = jnp.concatenate([blur_planes(planes, bandwidth) for bandwidth in _BANDWIDTHS])
    # The points are rescaled, because a lattice ends half a cell inside the field's boundary.
    means = interpolate_bilinear(blurred.reshape(-1, side, side), points * side / (side - 1))
    return means.reshape(len(_BANDWIDTHS), len(planes), -1)


def _compute_point_features(ranking: _ColorRanking, points: Float[Array, "n 2"]) -> list[Array]:
    """Describe F's prediction at each point, and the point's distance from the center."""
    gaps = ranking.logit_gaps
    third_gap = jnp.where(ranking.is_first | ranking.is_second, _MAX_THIRD_GAP, gaps).min(axis=0)
    return [
        ranking.is_first[BACKGROUND],
        ranking.is_second[BACKGROUND],
        1 / jnp.exp(-gaps).sum(axis=0),  # the largest probability
        jnp.log1p(ranking.margin),
        jnp.log1p(abs(third_gap - ranking.margin)),
        jnp.log1p(gaps[BACKGROUND]),
        abs(points).max(axis=1) ** 2,
        (points**2).mean(axis=1),
    ]


def _compute_field_features(
    ranking: _ColorRanking, means: Float[Array, "planes"], log_margins: Float[Array, "cells"]
) -> list[Array]:
    """Describe how common the predicted color is, and how confident the belief is overall."""
    color_means = means[:_UNCERTAINTY_PLANE]
    return [
        jnp.log(color_means @ ranking.is_first + 1e-3) / 3,
        jnp.log(means[_UNCERTAINTY_PLANE] + 1e-3) / 2,
        means[BACKGROUND],
        4 * means[_MARGIN_PLANE] - 3,
        3 * log_margins.std(),
        log_margins.max() - 2,
        jnp.log((log_margins > 2).mean() + 0.01) / 2,
    ]


def _compute_neighborhood_features(
    ranking: _ColorRanking, means: Float[Array, "planes n"]
) -> list[Array]:
    """Describe how far the neighborhood of each point agrees with its two most probable colors."""
    return [
        2 * (means[:_UNCERTAINTY_PLANE] * ranking.is_first).sum(axis=0),
        2 * (means[:_UNCERTAINTY_PLANE] * ranking.is_second).sum(axis=0),
        2 * means[BACKGROUND],
        4 * means[_UNCERTAINTY_PLANE],
        2 * means[_MARGIN_PLANE],
    ]
