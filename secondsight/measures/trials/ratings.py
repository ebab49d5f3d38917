"""Converts a confidence column to numbers, and detects sentinel values and bipolar scales."""

import re
from itertools import pairwise

import numpy as np
from jaxtyping import Bool, Float, Integer

from secondsight.core.errors import InputError
from secondsight.measures.calibration import compute_type2_auroc
from secondsight.measures.trials.categorical import Categorical
from secondsight.measures.trials.cells import normalize_code, normalize_text, parse_numbers
from secondsight.measures.trials.exclusions import ExclusionLog, format_list
from secondsight.measures.trials.settings import MeasureSettings

_BIPOLAR_AUROC = 0.97  # confidence that predicts the response this well encodes it
_MIN_RESPONSE_COUNT = 8
_MAX_LISTED_LEVELS = 32
_NUMERIC_OPTIONS = ("scale", "midpoint", "certainty")
_SENTINELS = (9, 99, 999, 9999)
# A numeric keypad key such as `num_3`, or a labelled point such as `1 - guess` or `4 (sure)`.
_LABELLED_NUMBER = re.compile(r"num_(\d)|(\d+) ?[-=:(] ?([^\W\d]\D*)")
_VERBAL_SCALES = [
    scale.split(", ")
    for scale in (
        "guess, very low, low, somewhat low, medium, somewhat high, high, very high",
        "guess, very low, low, somewhat low, moderate, somewhat high, high, very high",
        "guess, very unsure, unsure, somewhat unsure, somewhat sure, sure, very sure",
        "guess, not sure, somewhat sure, sure, very sure",
        "guess, very uncertain, uncertain, somewhat uncertain, somewhat certain, certain, "
        "very certain",
        "guess, not at all confident, not confident, slightly confident, somewhat confident, "
        "moderately confident, confident, very confident, extremely confident",
    )
]


def read_confidence(
    column: Categorical, settings: MeasureSettings, log: ExclusionLog
) -> Float[np.ndarray, "rows"]:
    """Convert the confidence column to numbers, and exclude rows that have none in `log`.

    Returns:
        Each row's confidence. Words and `settings.levels` give ranks from 1.

    Raises:
        InputError: If the order of the values is unknown.
    """
    log.exclude_rows(~column.to_array(normalize_text, bool), "no confidence")
    if settings.levels:
        confidence = _rank_levels(column, settings.levels, log)
    else:
        _check_label_order(column, log)
        confidence = _read_default_scale(column.map_values(_extract_rating), settings, log)
    if settings.scale:
        low, high = settings.scale
        log.exclude_rows((confidence < low) | (confidence > high), "confidence outside --scale")
    return confidence


def check_sentinels(confidence: Float[np.ndarray, "n"]) -> None:
    """Reject outlying levels, such as -1 or 99, that may encode a missing value."""
    levels = np.unique(confidence)
    regular_levels = _remove_outlying_levels(levels)
    if len(outliers := np.setdiff1d(levels, regular_levels)):
        raise InputError(
            f"confidence {format_list([f'{level:g}' for level in outliers])} may stand for a "
            f"missing value; pass --scale {regular_levels[0]:g} {regular_levels[-1]:g} if so, "
            f"or --scale {levels[0]:g} {levels[-1]:g} if not"
        )


def infer_midpoint(
    confidence: Float[np.ndarray, "n"],
    subject_rows: list[Integer[np.ndarray, "_"]],
    responses: Integer[np.ndarray, "n"],
) -> float | None:
    """Detect a bipolar scale, on which confidence also encodes the response.

    Args:
        confidence: The rating on each trial.
        subject_rows: The trial indexes of each subject.
        responses: 0 or 1 on each trial.

    Returns:
        0 if the sign of confidence encodes the response, or None for a unipolar scale.

    Raises:
        InputError: If the scale is bipolar about another value.
    """
    if not _predicts_response(confidence, subject_rows, responses):
        return None
    if _predicts_response(np.sign(confidence), subject_rows, responses):
        return 0.0
    low = confidence.min()
    raise InputError(
        "confidence seems to run from sure of one response to sure of the other; pass "
        f"--midpoint {(low + confidence.max()) / 2:g} if so, or --midpoint {low:g} if not"
    )


def compute_auroc(confidence: Float[np.ndarray, "n"], is_positive: Bool[np.ndarray, "n"]) -> float:
    """Compute how well confidence separates positive from negative trials.

    Returns:
        The area under the ROC curve, or NaN if either class is absent.
    """
    levels = np.unique_inverse(confidence).inverse_indices
    positive_counts = np.bincount(levels, is_positive)
    negative_counts = np.bincount(levels, ~is_positive)
    return float(compute_type2_auroc(positive_counts, negative_counts))


def _extract_rating(cell: str) -> str:
    text = normalize_text(cell)
    if match := _LABELLED_NUMBER.fullmatch(text):
        return match[1] or match[2]
    return _normalize_label(text)


def _normalize_label(text: str) -> str:
    return text.replace("_", " ").removesuffix(" confidence")


def _check_label_order(column: Categorical, log: ExclusionLog) -> None:
    """Reject numbers whose labels, as in `1 - sure` and `4 - guess`, have the opposite order."""
    cells = column.count_values(log.included)
    matches = (_LABELLED_NUMBER.fullmatch(normalize_text(cell)) for cell in cells)
    labels = [(_normalize_label(m[3].rstrip(") ")), float(m[2])) for m in matches if m and m[3]]
    # A bipolar scale has each label at both ends, so its mean numbers are equal.
    numbers = {
        word: np.mean(values)
        for word in {word for scale in _VERBAL_SCALES for word in scale}
        if (values := [number for label, number in labels if label == word])
    }
    steps = []
    for scale in _VERBAL_SCALES:
        steps += [b - a for a, b in pairwise(numbers[word] for word in scale if word in numbers)]
    if "guess" in numbers:  # it is below any other label, known or not
        steps.append(np.mean([number for _, number in labels]) - numbers["guess"])
    if steps and min(steps) < 0 and max(steps) <= 0:
        levels = sorted(filter(str.isdecimal, set(map(_extract_rating, cells))), key=float)
        raise InputError(
            f"the labels of confidence {format_list(sorted(cells))} decrease as the numbers "
            f"increase; pass every number, least confident first, as in --levels "
            f"{' '.join(levels[::-1][:_MAX_LISTED_LEVELS])}"
        )


def _read_default_scale(
    column: Categorical, settings: MeasureSettings, log: ExclusionLog
) -> Float[np.ndarray, "rows"]:
    """Read numbers or, if there are none, the words of a scale in `_VERBAL_SCALES`."""
    confidence = parse_numbers(column, log.included, "the confidence column")
    is_verbal = not log.count_rows(~np.isnan(confidence))
    is_none = column.is_in({"none"})  # PsychoPy's missing value
    if is_verbal and log.count_rows(~is_none) and not log.is_rare(is_none):
        raise InputError(
            f"confidence is none on {log.describe_rows(is_none)}, which can be the lowest level "
            "or a missing value; pass the levels, lowest first, to --levels, and omit none if it "
            "is a missing value"
        )
    log.exclude_rows(is_none, "no confidence")
    if is_verbal:
        scale = max(_VERBAL_SCALES, key=lambda words: log.count_rows(column.is_in(words)))
        counts = column.count_values(log.included)
        words = [word for word in scale if word in counts]
        ranks = {word: rank for rank, word in enumerate(words, 1)}
        confidence = column.to_array(lambda word: ranks.get(word, np.nan), float)

    is_unknown = np.isnan(confidence)
    unknown = format_list(column.list_values(is_unknown & log.included))
    # One row of units is tolerated in a file of any length.
    is_anomaly = log.count_rows(is_unknown) <= 1 or (log.is_rare(is_unknown) and not is_verbal)
    if not is_anomaly and (is_verbal or not settings.scale):
        alternative = "" if is_verbal else ", or --scale LOW HIGH to exclude those rows"
        raise InputError(
            f"confidence {unknown} has no known order; pass every value, lowest first, to "
            f"--levels{alternative}"
        )
    log.exclude_rows(is_unknown, f"confidence that is not a number ({unknown})")
    if is_verbal:
        for option, value in settings:
            if option in _NUMERIC_OPTIONS and value is not None:
                raise InputError(f"--{option} needs numeric confidence, got {format_list(words)}")
        log.notes.append(f"Confidence is ordered as {' < '.join(words)}.")
    return confidence


def _rank_levels(
    column: Categorical, levels: tuple[str, ...], log: ExclusionLog
) -> Float[np.ndarray, "rows"]:
    def normalize_level(cell: str) -> str:
        return normalize_code(_extract_rating(cell))

    ranks = {normalize_level(level): rank for rank, level in enumerate(levels, 1)}
    if len(ranks) < max(len(levels), 2) or "" in ranks:
        raise InputError(f"--levels needs two or more distinct values, got {format_list(levels)}")
    column = column.map_values(normalize_level)
    confidence = column.to_array(lambda level: ranks.get(level, np.nan), float)
    log.exclude_rows(np.isnan(confidence) & column.is_in({"none"}), "no confidence")
    if unknown := column.list_values(log.included & np.isnan(confidence)):
        raise InputError(
            f"--levels omits confidence {format_list(unknown)}; add it, or exclude it with --where"
        )
    return confidence


def _remove_outlying_levels(levels: Float[np.ndarray, "levels"]) -> Float[np.ndarray, "regular"]:
    """Remove up to two negative levels and up to two distant high levels."""
    if 0 < (levels < 0).sum() <= min(2, len(levels) - 2) and (levels != -levels[::-1]).any():
        levels = levels[levels >= 0]
    for outlier_count in 2, 1:
        if len(remaining := levels[:-outlier_count]) >= 2:
            gap = levels[-outlier_count] - remaining[-1]
            steps = np.unique(np.diff(remaining))
            is_sentinel = levels[-1] in _SENTINELS and len(steps) == 1 and gap > steps[0]
            if is_sentinel or gap > np.ptp(remaining) * (2 if len(remaining) > 2 else 20):
                return remaining
    return levels


def _predicts_response(
    confidence: Float[np.ndarray, "n"],
    subject_rows: list[Integer[np.ndarray, "_"]],
    responses: Integer[np.ndarray, "n"],
) -> bool:
    """Return whether confidence separates the two responses for most subjects."""
    results = []
    for rows in subject_rows:
        is_second = responses[rows] == 1
        if min(is_second.sum(), (~is_second).sum()) >= _MIN_RESPONSE_COUNT:
            area = compute_auroc(confidence[rows], is_second)
            results.append(max(area, 1 - area) >= _BIPOLAR_AUROC)
    return bool(2 * sum(results) > len(results))
