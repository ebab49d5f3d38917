"""Estimates with percentile bootstrap intervals.

Resampling uses a fixed seed, so two estimates from the same cases in the same order share their
resamples. Their difference or ratio therefore has a paired interval.

In array shapes, `draws` is `1 + RESAMPLE_COUNT`: the original sample, and then each resample.
"""

import math
from typing import Any

import numpy as np
from jaxtyping import Float, Integer, Shaped

RESAMPLE_COUNT = 1000
_RESAMPLE_SEED = 0
_RESAMPLES_PER_BATCH = 50  # bounds the size of the matrix of case counts
_INTERVAL_PERCENTILES = (2.5, 97.5)

type ArrayOrScalar = np.ndarray | np.number | float | int


class Estimate(dict[str, float | None]):
    """A value with a 95% interval, as the dictionary `{"value": ..., "low": ..., "high": ...}`.

    The dictionary is also the JSON form. If the statistic is undefined, as for an empty sample,
    its items are None. The properties of the same names read those items, with NaN for None.

    Attributes:
        resamples: The statistic on each resample, which paired arithmetic needs.
    """

    def __init__(self, value: float, resamples: Float[np.ndarray, "resamples"]) -> None:
        super().__init__(value=None, low=None, high=None)
        self.resamples = resamples
        if np.isnan(value):
            return
        defined_resamples = resamples[~np.isnan(resamples)]
        distribution = defined_resamples if len(defined_resamples) else value
        low, high = np.percentile(distribution, _INTERVAL_PERCENTILES).tolist()
        # Resampling biases some statistics, such as a small calibration error, in one direction.
        self.update(value=value, low=min(low, value), high=max(high, value))

    @classmethod
    def from_draws(cls, draws: Float[np.ndarray, "draws"]) -> "Estimate":
        """Create an estimate from a statistic of the sample, followed by that of each resample."""
        return cls(float(draws[0]), draws[1:])

    @classmethod
    def from_constant(cls, value: float) -> "Estimate":
        """Create an estimate with an interval of zero width, for a count or a single timing."""
        return cls(value, np.full(RESAMPLE_COUNT, value))

    @property
    def value(self) -> float:
        """The statistic of the original sample."""
        return self._get_item_or_nan("value")

    @property
    def low(self) -> float:
        """The lower end of the interval."""
        return self._get_item_or_nan("low")

    @property
    def high(self) -> float:
        """The upper end of the interval."""
        return self._get_item_or_nan("high")

    def __sub__(self, other: "Estimate") -> "Estimate":
        """Return the paired difference. Both must come from the same cases, in the same order."""
        return Estimate(self.value - other.value, self.resamples - other.resamples)

    def __truediv__(self, other: "Estimate") -> "Estimate":
        """Return the paired ratio. Both must come from the same cases, in the same order."""
        numerators = np.append(self.value, self.resamples)
        denominators = np.append(other.value, other.resamples)
        return Estimate.from_draws(divide_or_nan(numerators, denominators))

    def _get_item_or_nan(self, key: str) -> float:
        item = self[key]
        return math.nan if item is None else item


def compute_resampled_sums(cases: Shaped[np.ndarray, "n k"]) -> Float[np.ndarray, "draws k"]:
    """Sum the rows of `cases`, and of each bootstrap resample of them.

    Args:
        cases: One row of additive quantities for each independent case.

    Returns:
        The column sums of `cases` in row 0, and those of one resample in each later row.
    """
    case_count = len(cases)
    float_cases = cases.astype(np.float64)
    rng = np.random.default_rng(_RESAMPLE_SEED)

    def sample_case_counts() -> np.ndarray:
        indexes = rng.integers(max(case_count, 1), size=case_count)
        return np.bincount(indexes, minlength=case_count)

    sums = [float_cases.sum(axis=0, keepdims=True)]
    for _ in range(RESAMPLE_COUNT // _RESAMPLES_PER_BATCH):
        case_counts = [sample_case_counts() for _ in range(_RESAMPLES_PER_BATCH)]
        sums.append(np.array(case_counts, np.float64) @ float_cases)
    return np.concatenate(sums)


def divide_or_nan(numerator: ArrayOrScalar, denominator: ArrayOrScalar) -> Any:
    """Divide elementwise, with NaN and no warning where `denominator` is zero."""
    return numerator / np.where(denominator == 0, np.nan, denominator)


def estimate_ratio(
    numerators: Shaped[np.ndarray, "n"], denominators: Shaped[np.ndarray, "n"]
) -> Estimate:
    """Estimate `numerators.sum() / denominators.sum()`, resampling the pairs together."""
    sums = compute_resampled_sums(np.stack([numerators, denominators], axis=1))
    numerator_sums, denominator_sums = sums.T
    return Estimate.from_draws(divide_or_nan(numerator_sums, denominator_sums))


def estimate_mean(values: Shaped[np.ndarray, "n"]) -> Estimate:
    """Estimate the mean of independent `values`."""
    return estimate_ratio(values, np.ones(len(values)))


def estimate_purity(
    clusters: Integer[np.ndarray, "n"], classes: Integer[np.ndarray, "n"]
) -> Estimate:
    """Estimate the fraction of cases that belong to the most frequent class of their cluster.

    Args:
        clusters: The non-negative cluster index of each case.
        classes: The non-negative index of its true class.
    """
    counts = np.zeros((clusters.max(initial=0) + 1, classes.max(initial=0) + 1), int)
    np.add.at(counts, (clusters, classes), 1)
    majority_classes = counts.argmax(axis=1)
    return estimate_mean(majority_classes[clusters] == classes)
