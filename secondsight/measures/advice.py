"""The weight of advice: how far a judge's estimate moves toward an advisor's."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from scipy import stats

from secondsight.measures.bootstrap import Estimate, compute_resampled_sums, divide_or_nan
from secondsight.measures.validation import is_integral, to_float_array, to_group_indexes

WEIGHT_MARGIN = 0.05  # a weight this close to 0 or 1 counts as declining or adopting
_MIN_BETA_FIT_RANGE = 1e-3  # the beta likelihood has no maximum for equal weights
_MIN_PERCENTAGE_MEDIAN = 10


@dataclass(frozen=True)
class AdviceTaking:
    """The mean weight of advice, and its dual-hurdle fit (after Himmelstein, 2022).

    Attributes:
        weight: The mean weight of advice, from 0 to 1.
        decline: The fraction of trials whose weight is within `WEIGHT_MARGIN` of 0.
        adopt: The fraction within `WEIGHT_MARGIN` of 1.
        compromise: The fraction in between.
        beta: The maximum-likelihood shape parameters of a beta distribution over the compromises.
            None if there are no compromises, or all have the same weight.
    """

    weight: Estimate
    decline: Estimate
    adopt: Estimate
    compromise: Estimate
    beta: tuple[float, float] | None


def advice_taking(
    initial: object, advice: object, final: object, groups: object = None
) -> AdviceTaking:
    """Measure how much weight a judge gives to advice.

    A trial's weight is `(final - initial) / (advice - initial)`, clipped to [0, 1]. It is undefined
    where `advice` equals `initial`, and those trials are excluded.

    Args:
        initial: The judge's estimate in each trial, before the advice.
        advice: The advisor's estimate, with the same shape and on the same scale.
        final: The judge's estimate after the advice.
        groups: A label for each trial, such as its subject. Trials with equal labels are resampled
            together.

    Raises:
        ValueError: If the estimates differ in shape or scale, or are not finite.
    """
    initial_values = to_float_array(initial, "initial")
    advice_values = to_float_array(advice, "advice")
    final_values = to_float_array(final, "final")
    _check_estimates({"initial": initial_values, "advice": advice_values, "final": final_values})
    # Group order determines the seeded resamples; the documented intervals use text order.
    group_indexes = to_group_indexes(groups, initial_values.shape, sort_as_text=True)

    is_defined = advice_values != initial_values
    shifts = (final_values - initial_values)[is_defined]
    advised_shifts = (advice_values - initial_values)[is_defined]
    weights = (shifts / advised_shifts).clip(0, 1)
    is_declined = weights <= WEIGHT_MARGIN
    is_adopted = weights >= 1 - WEIGHT_MARGIN
    is_compromise = ~is_declined & ~is_adopted

    _, trial_groups = np.unique(group_indexes[is_defined], return_inverse=True)
    columns = weights, is_declined, is_adopted, is_compromise, np.ones(len(weights))
    group_sums = np.stack([np.bincount(trial_groups, column) for column in columns], axis=1)
    weight_sums, decline_counts, adopt_counts, compromise_counts, trial_counts = (
        compute_resampled_sums(group_sums).T
    )
    return AdviceTaking(
        weight=Estimate.from_draws(divide_or_nan(weight_sums, trial_counts)),
        decline=Estimate.from_draws(divide_or_nan(decline_counts, trial_counts)),
        adopt=Estimate.from_draws(divide_or_nan(adopt_counts, trial_counts)),
        compromise=Estimate.from_draws(divide_or_nan(compromise_counts, trial_counts)),
        beta=_fit_beta_shapes(weights[is_compromise]),
    )


def _fit_beta_shapes(weights: Float[np.ndarray, "n"]) -> tuple[float, float] | None:
    if not len(weights) or np.ptp(weights) <= _MIN_BETA_FIT_RANGE:
        return None
    alpha, beta, _, _ = stats.beta.fit(weights, floc=0, fscale=1)
    return float(alpha), float(beta)


def _check_estimates(estimates: dict[str, Float[np.ndarray, "..."]]) -> None:
    """Require equal shapes, finite values and a common scale."""
    shapes = {name: values.shape for name, values in estimates.items()}
    if len(set(shapes.values())) > 1:
        raise ValueError(f"initial, advice and final must have the same shape, got {shapes}")
    probability_name = None
    percentage_name = None
    for name, values in estimates.items():
        if not np.isfinite(values).all():
            raise ValueError(f"{name} must be finite, not NaN or infinite")
        if values.size > 1 and np.median(values) >= _MIN_PERCENTAGE_MEDIAN:
            percentage_name = name
        elif ((values >= 0) & (values <= 1)).all() and not is_integral(values).all():
            probability_name = name
    if probability_name and percentage_name:
        raise ValueError(
            f"{probability_name} is within [0, 1] but {percentage_name} has a median of "
            f"{np.median(estimates[percentage_name]):g}; put all three estimates on one scale"
        )
