"""Infers which responses are correct from stimulus, response and accuracy columns."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.optimize import linear_sum_assignment

from secondsight.core.errors import InputError
from secondsight.measures.trials.accuracy import exclude_contradictions, find_minority_rows
from secondsight.measures.trials.categorical import Categorical, RowMask
from secondsight.measures.trials.cells import parse_number
from secondsight.measures.trials.exclusions import ExclusionLog, format_list
from secondsight.measures.trials.response_codes import (
    NO_KEY,
    exclude_non_decisions,
    find_extra_rows,
    is_plausible_timeout,
    normalize_no_key,
)

_MIN_BINARY_ACCURACY = 0.35
_MAX_PAIRING_GAIN = 0.3  # the gain in accuracy at which another pairing of codes is suspected
MAX_ALTERNATIVES = 16


class Decisions(NamedTuple):
    """The outcome on each row. On an excluded row it requires valid codes and accuracy."""

    is_correct: Bool[np.ndarray, "rows"]
    is_second_alternative: Bool[np.ndarray, "rows"] | None
    """The chosen alternative, or None if the task is not known to have exactly two."""


def infer_decisions(
    subjects: Categorical,
    stimuli: Categorical | None,
    responses: Categorical | None,
    accuracy: Float[np.ndarray, "rows"] | None,
    codes: dict[str, str],
    log: ExclusionLog,
) -> Decisions:
    """Score each included row. Without `accuracy`, both `stimuli` and `responses` are required.

    Args:
        accuracy: 1, 0 or NaN for each row.
        codes: The correct response for each stimulus, or empty to infer it.
    """
    if codes:
        if stimuli is None or responses is None:
            raise InputError("--codes needs both a stimulus column and a response column")
        return _score_by_codes(stimuli, responses, accuracy, codes, log)
    if stimuli is not None:
        is_extra = find_extra_rows(stimuli, log)
        if log.is_rare(is_extra):
            extra_codes = format_list(stimuli.list_values(log.included & is_extra))
            log.exclude_anomalies(is_extra, f"a third stimulus ({extra_codes})")
    if responses is not None:
        correct_responses = [] if stimuli is None else stimuli.list_values(log.included)
        if accuracy is not None and not log.is_rare(responses.is_in({NO_KEY}) & (accuracy == 1)):
            correct_responses.append(NO_KEY)
        responses = normalize_no_key(responses, correct_responses)
    if accuracy is not None:
        return _score_by_accuracy(subjects, stimuli, responses, accuracy, log)
    assert stimuli is not None and responses is not None
    return _score_by_equality(stimuli, responses, log)


def _score_by_codes(
    stimuli: Categorical,
    responses: Categorical,
    accuracy: Float[np.ndarray, "rows"] | None,
    codes: dict[str, str],
    log: ExclusionLog,
) -> Decisions:
    stimulus_codes = stimuli.list_values(log.included)
    if unmapped := [code for code in stimulus_codes if code not in codes]:
        raise InputError(f"--codes gives no response for stimulus {format_list(unmapped)}")
    alternatives = set(codes.values())
    responses = normalize_no_key(responses, alternatives)
    is_unlisted = ~responses.is_in({"", *alternatives})
    unlisted = format_list(responses.list_values(log.included & is_unlisted))
    unused = {codes[code] for code in stimulus_codes} - set(responses.values)
    if unused and unlisted:
        raise InputError(
            f"--codes names response {format_list(sorted(unused))}, which never occurs, and "
            f"omits {unlisted}"
        )
    log.exclude_rows(responses.is_missing(), "no response")
    log.exclude_rows(is_unlisted, f"a response that --codes omits ({unlisted})")
    is_correct = stimuli.map_values(lambda code: codes.get(code, "")).is_equal(responses)
    if accuracy is not None:
        exclude_contradictions(accuracy == ~is_correct, "--codes", log)
    return _build_decisions(is_correct, responses, log)


def _score_by_equality(
    stimuli: Categorical, responses: Categorical, log: ExclusionLog
) -> Decisions:
    """Score a response as correct if it equals the stimulus."""
    stimulus_codes = stimuli.list_values(log.included)
    is_extra = ~responses.is_in({"", *stimulus_codes})
    is_decision = ~is_extra & ~responses.is_missing()
    # An unused alternative suggests offset codes, and several extra codes an estimation task.
    can_have_timeouts = len(stimulus_codes) <= 2 or (
        set(stimulus_codes) <= set(responses.count_values(log.included))
        and len(responses.count_values(log.included & is_extra)) <= 1
    )
    if not (
        (can_have_timeouts or not log.count_rows(is_extra))
        and is_plausible_timeout(responses, is_extra, log)
        and _has_shared_codes(stimuli, responses, log.included & is_decision)
    ):
        raise _build_unknown_coding_error(stimuli, responses, log)
    is_correct = stimuli.is_equal(responses)
    exclude_non_decisions(responses, is_extra, log)
    _check_pairing(stimuli, responses, is_correct, log)
    return _build_decisions(is_correct, responses, log)


def _score_by_accuracy(
    subjects: Categorical,
    stimuli: Categorical | None,
    responses: Categorical | None,
    accuracy: Float[np.ndarray, "rows"],
    log: ExclusionLog,
) -> Decisions:
    """Score by the accuracy column, and check it against stimulus and response."""
    is_correct = accuracy == 1
    is_unscored = np.isnan(accuracy)
    is_confirmed = False
    if stimuli is not None and responses is not None:
        is_equal = stimuli.is_equal(responses)
        is_confirmed = not log.count_rows(accuracy == ~is_equal)
        if is_confirmed and _has_shared_codes(
            stimuli, responses, log.included & responses.is_in(set(stimuli.values) - {""})
        ):
            is_correct = is_equal
            is_unscored = np.zeros_like(is_unscored)
    if responses is not None:
        log.exclude_rows(np.isnan(accuracy) & responses.is_missing(), "no response")
    if not log.is_rare(is_unscored) and not log.count_rows(accuracy == 0):
        raise InputError(
            f"the accuracy column is never 0 and is empty on {log.describe_rows(is_unscored)}; "
            "write 0 for errors, or pass --accuracy none"
        )
    log.exclude_rows(is_unscored, "no accuracy")

    is_binary = stimuli is not None and len(stimuli.count_values(log.included)) == 2
    if responses is not None:
        binary_stimuli = stimuli if is_binary else None
        is_binary = _exclude_timeouts(binary_stimuli, responses, is_correct, log)
    if is_binary:
        assert stimuli is not None
        decisions = Decisions(is_correct, _is_second_code(stimuli, log) == is_correct)
    else:
        decisions = _build_decisions(is_correct, responses, log)
    if is_confirmed:
        return decisions

    if stimuli is not None and responses is not None:
        is_contradiction = _find_contradictions(subjects, stimuli, responses, is_correct, log)
        exclude_contradictions(is_contradiction, "stimulus and response", log)
    mean_accuracy = is_correct[log.included].mean()
    if decisions.is_second_alternative is not None and mean_accuracy < _MIN_BINARY_ACCURACY:
        raise InputError(
            f"the accuracy column marks only {mean_accuracy:.0%} correct, so it may count errors; "
            "pass --accuracy none"
        )
    log.notes.append("Correctness is taken from the accuracy column.")
    return decisions


def _exclude_timeouts(
    binary_stimuli: Categorical | None,
    responses: Categorical,
    is_correct: RowMask,
    log: ExclusionLog,
) -> bool:
    """Exclude rows that are not decisions, using the accuracy column to identify them.

    Returns:
        Whether each remaining row is a choice between the two `binary_stimuli`.
    """
    is_missing = responses.is_missing()
    if not log.is_rare(is_missing & is_correct):
        raise InputError(
            "the response is missing but marked correct on "
            f"{log.describe_rows(is_missing & is_correct)}; "
            "if no key press is a response (go/no-go), pass --response none to derive responses "
            "from stimulus and accuracy, or else pass --where COLUMN!=NA"
        )
    is_scorable = responses.is_in(responses.count_values(log.included & is_correct)) & ~is_missing
    is_extra = ~is_scorable & ~is_missing
    is_binary = binary_stimuli is not None
    if binary_stimuli is not None and not log.count_rows(is_scorable & ~is_correct):
        # Errors can have their own codes, one set for each stimulus.
        is_second = _is_second_code(binary_stimuli, log)
        if not find_minority_rows(responses.indexes, is_second, log.included & is_extra).any():
            is_extra = np.zeros_like(is_extra)
    elif len(responses.count_values(log.included & is_scorable)) != 2:
        is_rare_code = find_extra_rows(responses, log)
        is_extra = is_rare_code if log.is_rare(is_rare_code) else np.zeros_like(is_extra)
    elif not is_plausible_timeout(responses, is_extra, log):
        is_extra = np.zeros_like(is_extra)
        is_binary = False
    exclude_non_decisions(responses, is_extra, log)
    return is_binary


def _find_contradictions(
    subjects: Categorical,
    stimuli: Categorical,
    responses: Categorical,
    is_correct: RowMask,
    log: ExclusionLog,
) -> RowMask:
    """Return the rows whose accuracy departs from the subject's usual pairing of codes."""
    stimulus_count = len(stimuli.count_values(log.included))
    if stimulus_count == 2 and len(responses.count_values(log.included)) <= 2:
        is_paired = _is_second_code(stimuli, log) == _is_second_code(responses, log)
        return find_minority_rows(subjects.indexes, is_paired == is_correct, log.included)
    groups = subjects.indexes.astype(np.int64) * len(responses.values) + responses.indexes
    if stimulus_count == 2:
        return find_minority_rows(groups, _is_second_code(stimuli, log) == is_correct, log.included)
    if _has_shared_codes(stimuli, responses, log.included):
        groups = groups * len(stimuli.values) + stimuli.indexes
        return find_minority_rows(groups, is_correct, log.included)
    # A graded stimulus, such as a contrast, need not determine the correct response.
    return np.zeros_like(is_correct)


def _has_shared_codes(stimuli: Categorical, responses: Categorical, mask: RowMask) -> bool:
    """Return whether the two columns use one small set of codes on the rows in `mask`."""
    stimulus_codes = set(stimuli.count_values(mask))
    response_codes = set(responses.count_values(mask))
    # One alternative may never be chosen, but two responses to three stimuli are a graded design.
    max_count = 2 if len(response_codes) <= 2 else min(len(response_codes) + 1, MAX_ALTERNATIVES)
    return bool(response_codes) and len(stimulus_codes | response_codes) <= max_count


def _build_unknown_coding_error(
    stimuli: Categorical, responses: Categorical, log: ExclusionLog
) -> InputError:
    stimulus_codes = stimuli.list_values(log.included)
    response_codes = responses.list_values(log.included & ~responses.is_missing())
    advice = "name an --accuracy column of 1 and 0"
    has_many_responses = len(response_codes) > min(len(stimulus_codes) + 2, MAX_ALTERNATIVES)
    if has_many_responses and not math.isnan(parse_number(response_codes[0])):
        advice = f"this looks like an estimation task: score each trial, and {advice}"
    elif not has_many_responses and len(stimulus_codes) <= MAX_ALTERNATIVES:
        advice += ", or pass --codes STIMULUS=RESPONSE for each stimulus"
    return InputError(
        f"the stimuli are {format_list(stimulus_codes)} and the responses are "
        f"{format_list(response_codes) or 'missing'}, so correctness is unknown; {advice}"
    )


def _check_pairing(
    stimuli: Categorical, responses: Categorical, is_correct: RowMask, log: ExclusionLog
) -> None:
    """Reject equal codes if another pairing of them fits far better."""
    stimulus_codes = stimuli.list_values(log.included)
    response_codes = responses.list_values(log.included)
    counts = [responses.count_values(log.included & stimuli.is_in({c})) for c in stimulus_codes]
    confusion = np.array([[row[code] for code in response_codes] for row in counts])
    rows, columns = linear_sum_assignment(confusion, maximize=True)
    mean_accuracy = is_correct[log.included].mean()
    if confusion[rows, columns].sum() / confusion.sum() > mean_accuracy + _MAX_PAIRING_GAIN:
        pairs = " ".join(
            format_list([f"{stimulus_codes[row]}={response_codes[column]}"])
            for row, column in zip(rows, columns, strict=True)
        )
        raise InputError(
            f"only {mean_accuracy:.0%} of responses equal their stimulus, so the codes may be "
            f"swapped; give the correct pairs, as in --codes {pairs}"
        )


def _is_second_code(column: Categorical, log: ExclusionLog) -> RowMask:
    return ~column.is_in(column.list_values(log.included)[:1])


def _build_decisions(
    is_correct: RowMask, responses: Categorical | None, log: ExclusionLog
) -> Decisions:
    if responses is None:
        log.notes.append("d' and meta-d' need a response column, or exactly two stimuli.")
    elif (count := len(responses.count_values(log.included))) > 2:
        log.notes.append(f"d' and meta-d' need two alternatives, and there are {count:,}.")
    else:
        return Decisions(is_correct, _is_second_code(responses, log))
    return Decisions(is_correct, None)
