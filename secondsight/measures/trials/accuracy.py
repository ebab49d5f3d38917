"""Reads the accuracy column, and checks other inferences against it."""

import numpy as np
from jaxtyping import Bool, Float, Integer

from secondsight.core.errors import InputError
from secondsight.measures.trials.categorical import Categorical, RowMask
from secondsight.measures.trials.exclusions import ExclusionLog, format_list
from secondsight.measures.trials.response_codes import NO_RESPONSE_CODES

_ACCURACY_VALUES = (
    dict.fromkeys(("1", "true", "t", "correct", "yes", "y"), 1.0)
    | dict.fromkeys(("0", "false", "f", "incorrect", "wrong", "error", "no", "n"), 0.0)
    | dict.fromkeys(("", "none"), np.nan)
)
_RESPONSE_WORDS = {"t", "f", "y", "n", "yes", "no"}


def read_accuracy(
    column: Categorical, responses: Categorical | None, log: ExclusionLog, *, is_required: bool
) -> Float[np.ndarray, "rows"] | None:
    """Convert the accuracy column to numbers, and exclude rare rows with other codes.

    Args:
        column: The normalized accuracy codes.
        responses: The normalized responses, which identify timeouts, if there is such a column.
        log: Receives the exclusions.
        is_required: Whether an empty column is an error.

    Returns:
        1, 0 or NaN for each row, or None if an optional column is empty.
    """
    values = _ACCURACY_VALUES
    codes = set(column.list_values(log.included)) - NO_RESPONSE_CODES
    if not codes:
        if is_required:
            raise InputError("the accuracy column must contain 1 and 0, got no values")
        log.notes.append("The accuracy column is ignored: it contains no values.")
        return None
    if codes == {"-1", "1"}:
        values = values | {"-1": 0.0}
    elif "1" not in codes:
        values = values | {"100": 1.0}
    accuracy = column.to_array(lambda value: values.get(value, np.nan), float)
    is_invalid = ~column.is_in(values)
    is_scored = log.included & ~np.isnan(accuracy)
    # A timeout can have any accuracy code. Its response is missing, or is never scored.
    is_anomaly = is_invalid
    if responses is not None and is_scored.any():
        scored_responses = set(responses.count_values(is_scored)) - NO_RESPONSE_CODES
        is_anomaly = is_invalid & responses.is_in(scored_responses)

    def format_codes(mask: RowMask) -> str:
        return format_list(column.list_values(mask & log.included))

    if not log.is_rare(is_anomaly):
        raise InputError(
            f"the accuracy column must contain 1 and 0, got {format_codes(is_anomaly)} on "
            f"{log.describe_rows(is_anomaly)}; recode it, exclude timeouts with --where "
            "COLUMN!=VALUE, or pass --accuracy none to rely on stimulus and response"
        )
    log.exclude_anomalies(is_anomaly, f"an accuracy of {format_codes(is_anomaly)}")
    log.exclude_rows(is_invalid, f"no decision and an accuracy of {format_codes(is_invalid)}")
    return accuracy


def check_correct_response_column(
    column: Categorical, responses: Categorical, log: ExclusionLog
) -> None:
    """Reject an accuracy `column` of words, such as y and n, that are also the response codes."""
    codes = set(column.count_values(log.included)) & set(responses.count_values(log.included))
    if len(codes := codes & _RESPONSE_WORDS) > 1:
        raise InputError(
            f"the accuracy and response columns both contain {format_list(sorted(codes))}; name "
            "the former with --accuracy if it is accuracy, or pass --stimulus COLUMN --accuracy "
            "none if it is the correct response"
        )


def find_minority_rows(
    groups: Integer[np.ndarray, "rows"], values: Bool[np.ndarray, "rows"], mask: RowMask
) -> RowMask:
    """Return the rows in `mask` whose value differs from the majority in their group."""
    group_indexes = np.unique(groups[mask], return_inverse=True)[1]
    majority = 2 * np.bincount(group_indexes, values[mask]) >= np.bincount(group_indexes)
    is_minority = np.zeros_like(mask)
    is_minority[mask] = values[mask] != majority[group_indexes]
    return is_minority


def exclude_contradictions(mask: RowMask, source: str, log: ExclusionLog) -> None:
    """Exclude rare rows on which accuracy contradicts `source`, and reject frequent ones."""
    if not log.is_rare(mask):
        alternative = "" if source == "--codes" else ", or --response none to rely on it"
        raise InputError(
            f"the accuracy column contradicts {source} on {log.describe_rows(mask)}; pass "
            f"--accuracy none to ignore it{alternative}"
        )
    log.exclude_anomalies(mask, f"an accuracy that contradicts {source}")
