"""Advances the posterior over operators by one fixation, and learns what it leaves unexplained."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from secondsight.core.fixations import Fixations
from secondsight.core.pytrees import tree_take
from secondsight.forward_models.family import Scalar
from secondsight.forward_models.polytope.online import FULL_STEP_SIZE, update_units
from secondsight.forward_models.polytope.units import Units, Weights
from secondsight.metacog.revision.history import ChangeHistory
from secondsight.metacog.revision.hypotheses import HypothesisTable
from secondsight.metacog.revision.posterior import (
    ChangePosterior,
    compute_likelihoods,
    init_posterior,
    scale_threshold,
    update_posterior,
)

_OUTLIER_PROBABILITY = 0.012  # a sensation with less is noise, or shows a second change
RESIDUAL_BANDWIDTH = 0.11
_FAR_AWAY = 100.0
# The backdrop learns from a fixation only if the change is unlikely to have caused its sensation.
_MAX_COVERED_PROBABILITY = 0.2
_MAX_IGNORED_PROBABILITY = 0.05
_MAX_IGNORED_COVERAGE = 0.1


class FixationOutcome(NamedTuple):
    """The result of `add_fixation`.

    Attributes:
        posterior: The posterior given the fixation.
        backdrop: The belief before the change, refined by the fixation.
        is_outlier: Whether neither a hypothesis nor an uncovered object explains the sensation.
        is_improbable: Whether it is an outlier, or less probable than `min_trusted_probability`.
    """

    posterior: ChangePosterior
    backdrop: Weights
    is_outlier: Bool[Array, ""]
    is_improbable: Bool[Array, ""]


def add_fixation(
    table: HypothesisTable,
    posterior: ChangePosterior,
    backdrop: Weights,
    fixation: Fixations,
    *,
    min_trusted_probability: Scalar = 0.0,
) -> FixationOutcome:
    """Update the posterior, and update `backdrop` unless the change probably covers the point.

    Args:
        table: The hypotheses.
        posterior: The posterior given the earlier fixations.
        backdrop: The belief to which the hypotheses apply.
        fixation: One row, after the anchor.
        min_trusted_probability: `backdrop` does not learn a less probable sensation.
    """
    point = fixation.points[0]
    evaluation = compute_likelihoods(table, posterior, backdrop, point, fixation.sensations[0])
    probability = posterior.probabilities.multiply(evaluation.likelihoods).compute_total()
    posterior = update_posterior(posterior, evaluation.likelihoods)
    covered = posterior.probabilities.multiply(evaluation.coverage).compute_total()
    source_probabilities = posterior.probabilities.changes @ ~table.changes.keeps_source
    cleared = source_probabilities @ posterior.sources.members
    is_cleared = cleared > 0.5
    is_in_doubt = (cleared > _MAX_IGNORED_PROBABILITY) & ~is_cleared
    units = Units.from_weights(backdrop)
    coverage = units.compute_coverage(point[None])[:, 0]
    is_uncovered = (is_cleared & (coverage > 0.5)).any()
    relative_probability = probability / scale_threshold(1.0, units.color.shape[1])
    is_outlier = (relative_probability < _OUTLIER_PROBABILITY) & ~is_uncovered
    is_improbable = is_outlier | (relative_probability < min_trusted_probability)
    is_ambiguous = (is_in_doubt & (coverage > _MAX_IGNORED_COVERAGE)).any()
    is_usable = (covered < _MAX_COVERED_PROBABILITY) & ~is_improbable & ~is_ambiguous

    # Units that are probably gone are moved out of reach, so that those behind them can learn.
    visible = units._replace(center=units.center + _FAR_AWAY * is_cleared[:, None])
    refined = update_units(
        visible.to_weights(),
        fixation.apply_mask(is_usable),
        step_size=FULL_STEP_SIZE,
        bandwidth=RESIDUAL_BANDWIDTH,
    )
    backdrop = jnp.where(is_cleared[:, None], backdrop, refined)
    return FixationOutcome(posterior, backdrop, is_outlier, is_improbable)


def infer_change(
    table: HypothesisTable,
    history: ChangeHistory,
    belief: Weights,
    evidence: Fixations,
    anchor_row: Int[Array, ""],
) -> tuple[ChangePosterior, Weights]:
    """Compute the posterior given a batch of fixations that all follow the change.

    Returns:
        The posterior, and the backdrop to which its hypotheses apply.
    """
    anchor = tree_take(evidence, anchor_row)
    no_fixations = Fixations.init_empty(1)
    initial = init_posterior(table, history, belief, anchor.points, anchor.sensations, no_fixations)
    is_pending = evidence.valid.at[anchor_row].set(False)
    rows = jnp.flatnonzero(is_pending, size=len(is_pending))

    def add_row(
        index: Int[Array, ""], carry: tuple[ChangePosterior, Weights]
    ) -> tuple[ChangePosterior, Weights]:
        outcome = add_fixation(table, *carry, tree_take(evidence, rows[index, None]))
        return outcome.posterior, outcome.backdrop

    return jax.lax.fori_loop(0, is_pending.sum(), add_row, (initial, belief))
