"""The reviser: M(w, evidence) on the grid family, which updates a belief after a surprise."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from secondsight.core.fixations import Fixations
from secondsight.core.geometry import interpolate_bilinear
from secondsight.core.palette import BACKGROUND
from secondsight.core.precision import use_32_bit_methods
from secondsight.core.schema import stored_as
from secondsight.forward_models.grid import Grid, GridFamily
from secondsight.metacog.networks.change_posteriors import (
    ABSENT_MARGIN,
    ObservationLikelihood,
    compute_disc_posterior,
    compute_shift_posterior,
)
from secondsight.metacog.networks.grid_features import (
    BELIEF_DIRECTION_COUNT,
    BELIEF_PLANE_COUNT,
    CONFIDENT_MARGIN,
    KeyColor,
    Plane,
    compute_margin,
    encode_belief,
    flood_fill,
    project_on_color,
    soft_argmax,
    stack_planes,
)
from secondsight.metacog.networks.layers import CONTEXT_SIZE, Context, GatedResidual, UNet

_EVIDENCE_BANDWIDTHS = (0.07, 0.18)
_PLANES_PER_BANDWIDTH = 7
_POSTERIOR_PLANE_COUNT = 6
_INPUT_PLANE_COUNT = (
    BELIEF_PLANE_COUNT + _PLANES_PER_BANDWIDTH * len(_EVIDENCE_BANDWIDTHS) + _POSTERIOR_PLANE_COUNT
)
_DIRECTION_COUNT = BELIEF_DIRECTION_COUNT + len(_EVIDENCE_BANDWIDTHS)
_CONTEXT_INPUT_SIZE = 13
_SEED_BANDWIDTH = 0.1
_OCCLUSION_PROBABILITY = 0.3  # that a moved object lies beneath an object that was sensed


class _PredictionErrors(NamedTuple):
    """How a belief's predictions differ from the evidence.

    Attributes:
        predicted: F's probabilities at each fixation.
        sensed: The one-hot sensations.
        likelihood: The predicted probability of each sensation.
        error: 1 - `likelihood`, or 0 for an invalid row.
        surprisal: The scaled negative log of `likelihood`, or 0 for an invalid row.
        gained_color: The main foreground color that was sensed where it was not predicted.
        lost_color: The main foreground color that was predicted where it was not sensed.
        key_colors: The background, `gained_color` and `lost_color`.
    """

    predicted: Float[Array, "colors n"]
    sensed: Float[Array, "colors n"]
    likelihood: Float[Array, "n"]
    error: Float[Array, "n"]
    surprisal: Float[Array, "n"]
    gained_color: KeyColor
    lost_color: KeyColor
    key_colors: Float[Array, "3 colors"]


@stored_as(context_layer="context", input_layer="embed", unet="infer", output_layer="mix")
@use_32_bit_methods
class GridReviser(nnx.Module):
    """Predicts the belief that fits the scene now, from an outdated belief and a few fixations.

    Inputs: `encode_belief` relative to the background, the gained color and the lost color; the
    prediction errors, splatted at two bandwidths; and the posteriors over three changes (the lost
    object moved, an object of the gained color moved, a new object appeared). The context holds
    totals of the errors, and how well each of the three changes explains them.

    Architecture: a linear embedding and a U-Net.

    Output: a `GatedResidual` update, whose directions include the splatted errors.

    Args:
        family: The grid that beliefs lie on.
        rngs: Initializes the weights.
        width: The number of channels at full resolution.
        depth: The number of blocks in each stage of the U-Net.
    """

    def __init__(self, family: GridFamily, rngs: nnx.Rngs, *, width: int, depth: int) -> None:
        self.family = family
        self.context_layer = nnx.Linear(_CONTEXT_INPUT_SIZE, CONTEXT_SIZE, rngs=rngs)
        self.input_layer = nnx.Linear(_INPUT_PLANE_COUNT, width, rngs=rngs)
        self.unet = UNet(width, depth, rngs)
        self.output_layer = GatedResidual(width + _INPUT_PLANE_COUNT, _DIRECTION_COUNT, rngs)

    def __call__(self, belief: Grid, evidence: Fixations) -> Grid:
        """Revise a belief.

        Args:
            belief: The belief before the surprise.
            evidence: The fixations since the surprise, in any order. Invalid rows are ignored.

        Returns:
            The revised belief.
        """
        errors = _compute_prediction_errors(self.family, belief, evidence)
        posterior_planes, misfits = _compute_posteriors(self.family, belief, evidence, errors)
        context = self._encode_context(evidence, errors, misfits)
        encoding = encode_belief(self.family, belief, errors.key_colors)
        error_planes, error_directions = _splat_evidence(self.family, evidence, errors)
        inputs = stack_planes(encoding.planes + error_planes + posterior_planes)
        hidden = self.unet(self.input_layer(inputs), context)
        return self.output_layer(belief, [hidden, inputs], encoding.directions + error_directions)

    def _encode_context(
        self, evidence: Fixations, errors: _PredictionErrors, misfits: Float[Array, "3"]
    ) -> Context:
        totals = jnp.stack(
            [
                errors.gained_color @ errors.lost_color,
                evidence.valid.sum(),
                errors.surprisal.max(),
                errors.surprisal.sum(),
            ]
        )
        errors_by_sensed_color = errors.key_colors @ errors.sensed @ errors.error
        errors_by_predicted_color = errors.key_colors @ errors.predicted @ errors.error
        statistics = jnp.concatenate([errors_by_sensed_color, errors_by_predicted_color, totals])
        inputs = jnp.append(jnp.log1p(statistics), 1.5 - jnp.log1p(misfits))
        return jax.nn.relu(self.context_layer(inputs))


def _compute_prediction_errors(
    family: GridFamily, belief: Grid, evidence: Fixations
) -> _PredictionErrors:
    predicted = jax.nn.softmax(family.logits(belief, evidence.points), axis=0)
    sensed = jax.nn.one_hot(evidence.sensations, family.colors, axis=0)
    likelihood = (predicted * sensed).sum(axis=0)
    error = (1 - likelihood) * evidence.valid
    surprisal = -jnp.log(likelihood + 1e-4) / 5 * evidence.valid
    background = jax.nn.one_hot(BACKGROUND, family.colors)
    gained_color = soft_argmax(sensed @ error**2 * (1 - background))
    lost_color = soft_argmax((predicted * (1 - sensed)) @ error**2 * (1 - background))
    key_colors = jnp.stack([background, gained_color, lost_color])
    return _PredictionErrors(
        predicted, sensed, likelihood, error, surprisal, gained_color, lost_color, key_colors
    )


def _splat_evidence(
    family: GridFamily, evidence: Fixations, errors: _PredictionErrors
) -> tuple[list[Plane], list[Array]]:
    """Return `_PLANES_PER_BANDWIDTH` planes and one update direction for each bandwidth."""
    scalars = jnp.stack(
        [
            jnp.ones_like(errors.error),  # its splat is the density of fixations
            errors.surprisal,
            errors.gained_color @ (2 * errors.sensed - 1),
            errors.lost_color @ (2 * errors.sensed - 1),
        ]
    )
    planes: list[Plane] = []
    directions = []
    for bandwidth in _EVIDENCE_BANDWIDTHS:
        values = jnp.concatenate([scalars, errors.sensed - errors.predicted])
        sums = family.splat_values(values, evidence, bandwidth)
        density = sums[:1]
        means = 3 * sums / (0.5 + density)
        color_errors = means[len(scalars) :]
        planes += list(means[: len(scalars)])
        planes += [project_on_color(color_errors, color) for color in errors.key_colors]
        directions.append(2 * color_errors)
    return planes, directions


def _compute_posteriors(
    family: GridFamily, belief: Grid, evidence: Fixations, errors: _PredictionErrors
) -> tuple[list[Plane], Float[Array, "3"]]:
    """Return `_POSTERIOR_PLANE_COUNT` planes, and the negative log evidence of the three changes.

    The constants are rough probabilities of what is sensed where an object used to be.
    """
    if_unchanged = errors.likelihood
    is_background = errors.sensed[BACKGROUND]
    if_occluded = _OCCLUSION_PROBABILITY * (1 - is_background) * if_unchanged

    # The lost object is the region of the lost color that is connected to its mispredictions.
    lost_errors = errors.lost_color @ (errors.predicted * (1 - errors.sensed)) * (1 - if_unchanged)
    seeds = family.splat_values(lost_errors[None] ** 2, evidence, _SEED_BANDWIDTH)[0]
    seeds = jnp.minimum(1.5 * seeds, 1)
    lost_margin = _compute_clipped_margin(belief, errors.lost_color)
    lost_mask = flood_fill(jax.nn.sigmoid(lost_margin + 1), seeds / (seeds.max() + 0.01))
    lost_object_margin = jnp.minimum(lost_margin, 12 * lost_mask + ABSENT_MARGIN)
    is_vacated = jax.nn.sigmoid(interpolate_bilinear(lost_object_margin[None], evidence.points)[0])
    if_lost_left = is_vacated * (0.8 * is_background + 0.04) + (1 - is_vacated) * if_unchanged

    # The gained color may have several objects, of which only one has moved.
    was_gained = errors.gained_color @ errors.predicted
    if_gained_left = (
        was_gained * (0.6 * is_background + 0.03) + (1 - 0.7 * was_gained) * if_unchanged
    )

    is_lost_color = errors.lost_color @ errors.sensed
    is_gained_color = errors.gained_color @ errors.sensed
    posteriors = [
        compute_shift_posterior(
            lost_object_margin,
            ObservationLikelihood(evidence, is_lost_color + if_occluded, if_lost_left),
        ),
        compute_shift_posterior(
            _compute_clipped_margin(belief, errors.gained_color),
            ObservationLikelihood(evidence, is_gained_color + if_occluded, if_gained_left),
        ),
        compute_disc_posterior(
            family.size, ObservationLikelihood(evidence, is_gained_color, if_unchanged)
        ),
    ]
    planes = [2 * lost_mask - 1]
    for posterior in posteriors:
        planes += posterior.planes
    log_evidence = jnp.stack([posterior.log_evidence for posterior in posteriors])
    return planes, jnp.maximum(-log_evidence, 0)


def _compute_clipped_margin(belief: Grid, color: KeyColor) -> Plane:
    """Return the margin of `color`, which tends to `ABSENT_MARGIN` as `color` tends to zero."""
    margin = compute_margin(belief, color) + ABSENT_MARGIN * (1 - color.sum())
    return jnp.clip(margin, ABSENT_MARGIN, CONFIDENT_MARGIN)
