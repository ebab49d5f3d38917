"""d' and meta-d' (Maniscalco and Lau, 2012) from rating counts, under equal variance.

This module validates the counts and decides which subjects are estimable. `m_ratio` has the fit.
"""

from dataclasses import dataclass, field
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import ndtri

from secondsight.measures.bootstrap import RESAMPLE_COUNT, Estimate, divide_or_nan
from secondsight.measures.calibration import compute_type2_auroc
from secondsight.measures.m_ratio import RatingArray, ZScores, fit_m_ratios
from secondsight.measures.validation import is_integral, to_float_array

MIN_D_PRIME = 0.1  # meta-d' depends on the criterion divided by d', which is unstable below this
MAX_RATING_COUNT = 32
_MAX_META_D = 15  # a larger fit means that the likelihood has no maximum
_SUBJECTS_PER_BATCH = 2048
_MIN_FIT_PAD = 1e-7  # the fit takes logarithms of counts
_MIN_TRIAL_COUNT = 1e-9  # avoids dividing by zero for a stimulus without trials
_PROPORTION_TOLERANCE = 0.05  # of a sum of rounded proportions
_PERCENTAGE_TOLERANCE = 0.5  # of a sum of rounded percentages


@dataclass(frozen=True)
class MetaD:
    """The result of `meta_d`: Python scalars for one subject, or arrays for several.

    Attributes:
        d_prime: The type-1 sensitivity.
        meta_d: The sensitivity that would explain the confidence ratings of an ideal observer.
        m_ratio: `meta_d / d_prime`.
        auroc2: The type-2 AUROC of the counts as given, without the pad.
        reason: Why a value is NaN, or None if all are estimable.
    """

    d_prime: Any
    meta_d: Any
    m_ratio: Any
    auroc2: Any
    reason: Any
    _counts: np.ndarray = field(repr=False, compare=False)
    _pads: np.ndarray = field(repr=False, compare=False)

    @cached_property
    def intervals(self) -> dict[str, Estimate]:
        """The four measures with bootstrap intervals, from resampling each stimulus's trials.

        Raises:
            ValueError: If there are several subjects, or the input was not trial counts.
        """
        if self._counts.ndim != 2:
            raise ValueError(f"intervals are for one subject at a time, got {len(self._counts)}")
        if _is_normalized(self._counts):
            raise ValueError("intervals need trial counts, got proportions or percentages")
        trial_counts = self._counts.sum(axis=1)
        fractions = self._counts / np.maximum(trial_counts, _MIN_TRIAL_COUNT)[:, None]
        resampled_counts = np.random.default_rng(0).multinomial(
            trial_counts.round().astype(int), fractions, (RESAMPLE_COUNT, 2)
        )
        resampled = meta_d(resampled_counts[:, 0], resampled_counts[:, 1], self._pads.item())
        return {
            "d_prime": Estimate(self.d_prime, resampled.d_prime),
            "meta_d": Estimate(self.meta_d, resampled.meta_d),
            "m_ratio": Estimate(self.m_ratio, resampled.m_ratio),
            "auroc2": Estimate(self.auroc2, resampled.auroc2),
        }


def meta_d(nR_S1: object, nR_S2: object, pad: object = None) -> MetaD:
    """Fit d' and meta-d' to the rating counts of a two-choice task, by maximum likelihood.

    Args:
        nR_S1: The counts of responses to stimulus S1, from the most confident "S1" to the most
            confident "S2". The shape is [2 * ratings], or [subjects, 2 * ratings] to fit several.
        nR_S2: The counts of responses to stimulus S2, in the same order.
        pad: A number to add to every cell. The default is `1 / (2 * ratings)` for counts, and 0 for
            proportions and fractional percentages.

    Returns:
        The measures. Those that cannot be estimated are NaN, and `reason` gives the cause.

    Raises:
        ValueError: If the counts or `pad` are invalid.
    """
    given_counts = _validate_counts(nR_S1, nR_S2)
    rating_count = given_counts.shape[-1] // 2
    subject_counts = given_counts.reshape(-1, 2, 2 * rating_count)
    pads = _resolve_pads(subject_counts, pad)[:, None, None, None]
    # Indexed by subject, response, stimulus and rating, from the least confident.
    counts = np.stack(
        [subject_counts[..., rating_count - 1 :: -1], subject_counts[..., rating_count:]], axis=1
    )
    correct_counts = counts[:, 0, 0] + counts[:, 1, 1]
    error_counts = counts[:, 0, 1] + counts[:, 1, 0]

    response_counts = (counts + pads).sum(axis=3)
    z_scores = ndtri(divide_or_nan(response_counts, response_counts.sum(axis=1, keepdims=True)))
    lacks_stimulus = (counts.sum(axis=(1, 3)) == 0).any(axis=1)
    lacks_response = (counts.sum(axis=(2, 3)) == 0).any(axis=1)
    is_infinite = ~np.isfinite(z_scores).all(axis=(1, 2))
    s2_response_z_scores = np.where((lacks_stimulus | is_infinite)[:, None], np.nan, z_scores[:, 1])
    d_primes = s2_response_z_scores[:, 1] - s2_response_z_scores[:, 0]

    # A subject's reason is the first that applies.
    failures_by_reason = {
        "one stimulus has no trials": lacks_stimulus,
        "only one response was given": lacks_response,
        "there are no errors to judge confidence by": error_counts.sum(axis=1) == 0,
        "confidence never varies": (correct_counts + error_counts > 0).sum(axis=1) < 2,
        "d' is infinite without a pad": is_infinite,
        f"d' is under {MIN_D_PRIME}": d_primes < MIN_D_PRIME,
    }
    has_failed = np.any(list(failures_by_reason.values()), axis=0)
    m_ratios = _fit_selected_subjects(counts, pads, z_scores, np.flatnonzero(~has_failed))
    has_diverged = ~(abs(m_ratios * d_primes) < _MAX_META_D)
    failures_by_reason["the likelihood has no peak"] = has_diverged
    m_ratios[has_diverged] = np.nan
    reasons = np.full(len(counts), None, object)
    for reason, applies in reversed(failures_by_reason.items()):
        reasons[applies] = reason

    def match_input_rank(values: np.ndarray) -> object:
        return values.item() if given_counts.ndim == 2 else values

    return MetaD(
        d_prime=match_input_rank(d_primes),
        meta_d=match_input_rank(m_ratios * d_primes),
        m_ratio=match_input_rank(m_ratios),
        auroc2=match_input_rank(compute_type2_auroc(correct_counts, error_counts)),
        reason=match_input_rank(reasons),
        _counts=given_counts,
        _pads=pads,
    )


def _fit_selected_subjects(
    counts: RatingArray,
    pads: Float[np.ndarray, "subjects 1 1 1"],
    z_scores: ZScores,
    subject_indexes: np.ndarray,
) -> Float[np.ndarray, "subjects"]:
    """Return the M-ratios of the subjects at `subject_indexes`, and NaN for the others."""
    m_ratios = np.full(len(counts), np.nan)
    for start in range(0, len(subject_indexes), _SUBJECTS_PER_BATCH):
        batch = subject_indexes[start : start + _SUBJECTS_PER_BATCH]
        # As one expression, this takes mypy two minutes to match against NumPy's overloads.
        padding: Any = np.maximum(pads[batch], _MIN_FIT_PAD)
        padded_counts: Any = counts[batch] + padding
        m_ratios[batch] = fit_m_ratios(padded_counts, z_scores[batch])
    return m_ratios


def _is_normalized(counts: Float[np.ndarray, "*batch 2 cells"]) -> Bool[np.ndarray, "*batch"]:
    """Return, per subject, whether the values are proportions or percentages."""
    totals = counts.sum(axis=-1)
    is_proportion = totals.sum(axis=-1) <= 2 * (1 + _PROPORTION_TOLERANCE)
    is_percentage = (abs(totals - 100) <= _PERCENTAGE_TOLERANCE).all(axis=-1)
    # Counts that are already padded share one fractional part.
    has_varied_fractions = ~is_integral(counts - counts[..., :1, :1]).all(axis=(-2, -1))
    is_fractional = ~is_integral(counts).all(axis=(-2, -1))
    return np.asarray(is_fractional & (is_proportion | (is_percentage & has_varied_fractions)))


def _resolve_pads(
    counts: Float[np.ndarray, "subjects 2 cells"], pad: object
) -> Float[np.ndarray, "subjects"]:
    """Validate `pad`, and return the number to add to each subject's cells."""
    if pad is None:
        return ~_is_normalized(counts) / counts.shape[2]
    if isinstance(pad, bool) or not (isinstance(pad, Real) and 0 <= float(pad) < np.inf):
        raise ValueError(f"pad must be a non-negative number, got {pad!r}")
    if pad and _is_normalized(counts).any():
        raise ValueError(f"pad={pad!r} needs trial counts, got proportions or percentages")
    return np.full(len(counts), float(pad))


def _validate_counts(nR_S1: object, nR_S2: object) -> Float[np.ndarray, "*batch 2 cells"]:
    """Check the counts of both stimuli, and stack them."""
    s1_counts = to_float_array(nR_S1, "nR_S1")
    s2_counts = to_float_array(nR_S2, "nR_S2")
    if s1_counts.shape != s2_counts.shape or s1_counts.ndim not in (1, 2):
        raise ValueError(
            "nR_S1 and nR_S2 must have the same shape, (cells,) or (subjects, cells), "
            f"got {s1_counts.shape} and {s2_counts.shape}"
        )
    if np.asarray(nR_S1).dtype == bool or np.asarray(nR_S2).dtype == bool:
        raise ValueError("nR_S1 and nR_S2 must be counts per rating, got booleans")
    cell_count = s1_counts.shape[-1]
    if cell_count % 2 or not 2 <= cell_count // 2 <= MAX_RATING_COUNT:
        raise ValueError(
            f"nR_S1 and nR_S2 need two counts for each of 2 to {MAX_RATING_COUNT} ratings, "
            f"got {cell_count} counts"
        )
    counts = np.stack([s1_counts, s2_counts], axis=-2)
    if len(invalid := counts[~(np.isfinite(counts) & (counts >= 0))]):
        raise ValueError(f"nR_S1 and nR_S2 must be finite and not negative, got {invalid[0]:g}")
    return counts
