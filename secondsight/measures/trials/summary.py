"""Computes one row of measures for each subject in a file of trials."""

from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from secondsight.core.errors import InputError, error_context
from secondsight.measures.bootstrap import Estimate, divide_or_nan
from secondsight.measures.calibration import assign_quantile_bins, calibration
from secondsight.measures.signal_detection import meta_d
from secondsight.measures.trials.exclusions import format_list
from secondsight.measures.trials.ratings import compute_auroc
from secondsight.measures.trials.reader import Trials, read_trials
from secondsight.measures.trials.settings import MeasureSettings

MAX_UNBINNED_LEVELS = 11
DEFAULT_BIN_COUNT = 4
_FITTED_MEASURES = ("d_prime", "meta_d", "m_ratio")
_MAX_LISTED_SUBJECTS = 40
_BELOW_CHANCE_Z = 3
_MIN_CERTAINTY_FRACTION = 0.1  # a lower maximum confidence implies a different scale


class MeasureResult(NamedTuple):
    """The measures of one file."""

    rows: list[dict[str, Any]]
    """Each subject's measures by name. A measure that is not estimable is None."""
    notes: list[str]
    """Sentences on how the file was read, and on each exclusion."""


def measure(path: str | PathLike[str], **options: object) -> MeasureResult:
    """Compute accuracy, d', meta-d', M-ratio and type-2 AUROC for each subject in a CSV file.

    Args:
        path: A table with one trial in each row.
        options: The fields of `MeasureSettings`, which are the flags of `secondsight measure`.

    Returns:
        One row for each subject, and notes on how the file was read.

    Raises:
        InputError: If the file is ambiguous, or an option does not apply to it.
    """
    with error_context(str(path)):
        settings = MeasureSettings.from_stored(options)
        trials = read_trials(Path(path), settings)
        probabilities = _compute_probabilities(trials, settings.certainty)
        for option, setting in ("bins", settings.bins), ("pad", settings.pad):
            if trials.responses is None and setting is not None:
                raise InputError(f"--{option} applies to meta-d', which needs two alternatives")

    counts = None
    fitted = dict.fromkeys(_FITTED_MEASURES, np.full(len(trials.subject_rows), np.nan))
    if trials.responses is not None:
        _note_reversed_subjects(trials)
        counts, binning = _count_ratings(trials, settings.bins)
        pad = 1 / counts.shape[2] if settings.pad is None else settings.pad
        fit = meta_d(counts[:, 0], counts[:, 1], pad)
        fitted = {"d_prime": fit.d_prime, "meta_d": fit.meta_d, "m_ratio": fit.m_ratio}
        trials.notes.append(f"For meta-d', {binning}, and {pad:.3g} is added to each count.")
        names = np.array(list(trials.subject_rows), object)
        for reason in filter(None, dict.fromkeys(fit.reason)):
            subjects = format_list(names[fit.reason == reason], max_count=_MAX_LISTED_SUBJECTS)
            trials.notes.append(f"meta-d' is not estimable for subject {subjects}: {reason}.")

    results = []
    for index, (subject, rows) in enumerate(trials.subject_rows.items()):
        is_correct = trials.is_correct[rows]
        values = {
            "accuracy": divide_or_nan(is_correct.sum(), len(rows)),
            **{name: column[index] for name, column in fitted.items()},
            "auroc2": compute_auroc(trials.confidence[rows], is_correct),
        }
        result: dict[str, Any] = {"subject": subject, "trials": len(rows)}
        for name, value in values.items():
            result[name] = None if np.isnan(value) else float(value)
        subject_counts = None if counts is None else counts[index]
        estimates = _compute_estimates(probabilities[rows], is_correct, subject_counts, settings)
        for name, estimate in estimates.items():
            result.setdefault(name, estimate["value"])
        if settings.intervals:
            result["intervals"] = {
                name: [estimate["low"], estimate["high"]] for name, estimate in estimates.items()
            }
        results.append(result)
    return MeasureResult(results, trials.notes)


def _compute_estimates(
    probabilities: Float[np.ndarray, "n"],
    is_correct: Bool[np.ndarray, "n"],
    rating_counts: Float[np.ndarray, "2 cells"] | None,
    settings: MeasureSettings,
) -> dict[str, Estimate]:
    """Bootstrap the measures of one subject that `--intervals` and `--certainty` request."""
    estimates: dict[str, Estimate] = {}
    if settings.intervals and rating_counts is not None:
        first_counts, second_counts = rating_counts
        estimates |= meta_d(first_counts, second_counts, settings.pad).intervals
    if settings.intervals or settings.certainty:
        scores = calibration(probabilities, is_correct)
        estimates |= {"accuracy": scores.accuracy, "auroc2": scores.auroc2}
        if settings.certainty:
            estimates |= {"calibration_error": scores.error, "brier": scores.brier}
    return estimates


def _compute_probabilities(trials: Trials, certainty: float | None) -> Float[np.ndarray, "n"]:
    """Rescale confidence to [0, 1]. Without `certainty`, only the order is meaningful."""
    confidence = trials.confidence
    if certainty is None:
        return (confidence - confidence.min()) / (np.ptp(confidence) or 1)
    if trials.midpoint:
        if trials.midpoint != certainty / 2:
            raise InputError(
                f"--certainty {certainty:g} needs --midpoint 0 or {certainty / 2:g}, "
                f"got {trials.midpoint:g}"
            )
        confidence = confidence + trials.midpoint  # the probability of the favored alternative
    low = confidence.min()
    high = confidence.max()
    if low < 0 or not _MIN_CERTAINTY_FRACTION * certainty < high <= certainty:
        raise InputError(
            f"confidence runs from {low:g} to {high:g}, which does not fit a scale from 0 to "
            f"--certainty {certainty:g}"
        )
    return confidence / certainty


def _note_reversed_subjects(trials: Trials) -> None:
    subjects = [
        subject
        for subject, rows in trials.subject_rows.items()
        if len(rows) - 2 * trials.is_correct[rows].sum() > _BELOW_CHANCE_Z * np.sqrt(len(rows))
    ]
    if subjects:
        names = format_list(subjects, max_count=_MAX_LISTED_SUBJECTS)
        trials.notes.append(
            f"Subject {names} is far below chance and may "
            "have reversed the responses; --where, --codes and --accuracy none can rescore them."
        )


def _count_ratings(
    trials: Trials, bin_count: int | None
) -> tuple[Float[np.ndarray, "subjects 2 cells"], str]:
    """Return each subject's nR_S1 and nR_S2, and a description of the binning."""
    assert trials.responses is not None
    levels = np.unique(trials.confidence)
    span = f"{len(levels):,} level{'s' * (len(levels) > 1)} from {levels[0]:g} to {levels[-1]:g}"
    if bin_count is None and len(levels) > MAX_UNBINNED_LEVELS:
        bin_count = DEFAULT_BIN_COUNT
    rating_count = bin_count or max(len(levels), 2)
    counts = np.zeros((len(trials.subject_rows), 2, 2 * rating_count))
    for subject_counts, rows in zip(counts, trials.subject_rows.values(), strict=True):
        confidence = trials.confidence[rows]
        ratings = (
            assign_quantile_bins(confidence, bin_count)
            if bin_count
            else levels.searchsorted(confidence)
        )
        responses = trials.responses[rows]
        stimuli = responses ^ ~trials.is_correct[rows]
        cells = np.where(responses, rating_count + ratings, rating_count - 1 - ratings)
        np.add.at(subject_counts, (stimuli, cells), 1)
    if bin_count:
        return counts, f"confidence ({span}) is cut into {bin_count} quantile bins for each subject"
    return counts, f"confidence is used as it is ({span})"
