"""Reads a table of trials into arrays, or rejects it with the cause."""

from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Integer

from secondsight.core.errors import InputError
from secondsight.measures.trials.accuracy import check_correct_response_column, read_accuracy
from secondsight.measures.trials.categorical import Categorical, RowMask
from secondsight.measures.trials.cells import normalize_code, normalize_subject
from secondsight.measures.trials.columns import (
    assign_columns,
    build_missing_column_error,
    is_jspsych,
    score_header,
)
from secondsight.measures.trials.correctness import infer_decisions
from secondsight.measures.trials.csv_table import open_table
from secondsight.measures.trials.exclusions import ExclusionLog, format_list
from secondsight.measures.trials.filters import parse_filter
from secondsight.measures.trials.rating_rows import find_rating_rows, join_rating_rows
from secondsight.measures.trials.ratings import check_sentinels, infer_midpoint, read_confidence
from secondsight.measures.trials.response_codes import parse_codes
from secondsight.measures.trials.selection_bias import SelectionCheck
from secondsight.measures.trials.settings import MeasureSettings

MAX_SUBJECT_COUNT = 100_000
_CONDITION_NAMES = ("condition", "task", "diffcond")
_MAX_UNLABELLED_FRACTION = 0.1


class Trials(NamedTuple):
    """The included rows of a file."""

    subject_rows: dict[str, Integer[np.ndarray, "_"]]
    """Each subject's indexes into the arrays below, in order of first appearance."""
    responses: Integer[np.ndarray, "n"] | None
    """0 or 1, or None if the task is not known to have two alternatives."""
    is_correct: Bool[np.ndarray, "n"]
    confidence: Float[np.ndarray, "n"]
    midpoint: float | None
    """The midpoint of a bipolar scale, from which `confidence` is the distance."""
    notes: list[str]


class _FilteredTable(NamedTuple):
    columns: dict[str, Categorical]
    conditions: dict[str, Categorical]
    log: ExclusionLog


def read_trials(path: Path, settings: MeasureSettings) -> Trials:
    """Read the CSV file at `path` as `settings` describe it.

    Returns:
        The trials that pass the filters and have a decision and a confidence.

    Raises:
        InputError: If the file has no plausible interpretation, or more than one.
    """
    codes = parse_codes(settings.codes)
    table = _read_filtered_table(path, settings)
    columns = table.columns
    log = table.log
    subjects = columns["subject"]
    stimuli = columns.get("stimulus")
    responses = columns.get("response")
    is_selected = log.included & ~subjects.is_missing()

    confidence = read_confidence(columns["confidence"], settings, log)
    _exclude_unlabelled_rows(subjects, stimuli, log)
    accuracy = None
    if "accuracy" in columns:
        is_required = bool(settings.accuracy) or stimuli is None or responses is None
        if stimuli is None and responses is not None and not settings.accuracy:
            check_correct_response_column(columns["accuracy"], responses, log)
        accuracy = read_accuracy(columns["accuracy"], responses, log, is_required=is_required)
    decisions = infer_decisions(subjects, stimuli, responses, accuracy, codes, log)
    SelectionCheck(
        subjects, stimuli, responses, accuracy, confidence, decisions, is_selected, log
    ).check_exclusions()
    for name, column in table.conditions.items():
        if len(values := column.list_values(log.included & ~column.is_missing())) > 1:
            log.notes.append(f"{name} {format_list(values)} are pooled; --where selects one.")

    # A subject with no usable trial is still reported, but one row of units or totals is not.
    reference = stimuli or responses or columns["accuracy"]
    has_several_rows = np.bincount(subjects.indexes, is_selected) > 1
    is_trial = reference.is_in(reference.count_values(log.included))
    is_trial |= has_several_rows[subjects.indexes]
    subject_rows = _group_rows(subjects, is_selected & is_trial, log.included)
    confidence = confidence[log.included]
    is_second = decisions.is_second_alternative
    choices = None if is_second is None else is_second[log.included].astype(np.int8)
    if not (settings.scale or settings.levels):
        check_sentinels(confidence)
    midpoint = settings.midpoint
    if midpoint is None and choices is not None:
        midpoint = infer_midpoint(confidence, list(subject_rows.values()), choices)
    if midpoint is not None and 0 <= midpoint <= confidence.min():
        midpoint = None  # the scale is unipolar; shifting it would change its probabilities
    if midpoint is not None:
        log.notes.append(f"Confidence is taken as the distance from {midpoint:g}.")
        confidence = abs(confidence - midpoint).round(9)
    is_correct = decisions.is_correct[log.included]
    return Trials(subject_rows, choices, is_correct, confidence, midpoint, log.notes)


def _read_filtered_table(path: Path, settings: MeasureSettings) -> _FilteredTable:
    """Read each role's column, join separate rating rows, and apply `--where`."""
    notes: list[str] = []
    with open_table(path, partial(score_header, settings=settings)) as table:
        header = table.header
        role_indexes = assign_columns(header, settings, notes)
        filters = [parse_filter(expression, header, "--where") for expression in settings.where]
        rating_filter = None
        if settings.confidence_rows is not None:
            rating_filter = parse_filter(settings.confidence_rows, header, "--confidence-rows")
        source_index = role_indexes.get("confidence", role_indexes.get("response"))
        if source_index is None or not ("confidence" in role_indexes or rating_filter):
            alternative = ", or select the rows that hold ratings with --confidence-rows task=NAME"
            raise build_missing_column_error(header, "confidence", alternative * is_jspsych(header))
        condition_indexes = [i for i, n in enumerate(header) if n.casefold() in _CONDITION_NAMES]
        filter_indexes = [each.column_index for each in (*filters, rating_filter) if each]
        raw_columns, line_numbers = table.read_columns(
            {*role_indexes.values(), *condition_indexes, *filter_indexes}
        )
    log = ExclusionLog(line_numbers)
    log.notes += notes
    columns = {
        role: raw_columns[index].map_values(
            normalize_subject if role == "subject" else normalize_code
        )
        for role, index in role_indexes.items()
        if role != "confidence"
    }
    columns.setdefault("subject", Categorical([path.stem], np.zeros_like(line_numbers)))
    columns["confidence"] = raw_columns[source_index]

    is_rating = None
    if rating_filter:
        is_rating = rating_filter.match_rows(raw_columns[rating_filter.column_index], log.included)
        if not is_rating.any():
            raise InputError(f"{rating_filter.description} matches no row")
    if is_rating is not None or is_jspsych(header):
        # jsPsych's own `response` column holds the rating on a rating row.
        has_raw_response = (
            "response" in role_indexes and header[role_indexes["response"]] == "response"
        )
        raw_responses = columns["response"] if has_raw_response else None
        columns["confidence"] = _join_separate_ratings(columns, raw_responses, is_rating, log)
        if "confidence" in role_indexes:
            raw_columns[source_index] = columns["confidence"]
    for row_filter in filters:
        index = row_filter.column_index
        normalize = normalize_subject if index == role_indexes.get("subject") else normalize_code
        is_match = row_filter.match_rows(raw_columns[index], log.included, normalize)
        if not log.count_rows(~is_match):
            log.notes.append(f"{row_filter.description} excludes no rows.")
        log.exclude_rows(~is_match, f"a value that fails {row_filter.description}")
    conditions = {header[i]: raw_columns[i].map_values(normalize_code) for i in condition_indexes}
    return _FilteredTable(columns, conditions, log)


def _join_separate_ratings(
    columns: dict[str, Categorical],
    raw_responses: Categorical | None,
    is_rating: RowMask | None,
    log: ExclusionLog,
) -> Categorical:
    """Join the `is_rating` rows or, if that is None, the ratings that have their own rows."""
    ratings = columns["confidence"]
    subjects = columns["subject"]
    markers = columns.get("accuracy") or columns["stimulus"]
    if is_rating is None:
        is_rating = find_rating_rows(ratings, subjects, markers, raw_responses)
    if is_rating is None:
        return ratings
    is_decision = ~markers.is_missing()
    return join_rating_rows(ratings, subjects, log, is_rating=is_rating, is_decision=is_decision)


def _exclude_unlabelled_rows(
    subjects: Categorical, stimuli: Categorical | None, log: ExclusionLog
) -> None:
    """Exclude rows with no subject or stimulus, unless the empty cells appear to be meaningful."""
    is_missing = subjects.is_missing()
    if not log.count_rows(~is_missing):
        raise InputError(
            "the subject is missing on every row; pass --subject none to read the file as one "
            "subject"
        )
    if log.count_rows(is_missing) > 1 and not log.is_rare(
        is_missing, max_fraction=_MAX_UNLABELLED_FRACTION
    ):
        raise InputError(
            f"the subject is missing on {log.describe_rows(is_missing)}; fill in every row, or "
            "exclude them with --where COLUMN!=NA"
        )
    log.exclude_rows(is_missing, "no subject")
    if stimuli is not None:
        is_missing = stimuli.is_missing()
        if not log.is_rare(is_missing) and len(stimuli.count_values(log.included)) == 2:
            raise InputError(
                f"the stimulus has one code and is missing on {log.describe_rows(is_missing)}; "
                "give those rows a code, or pass --stimulus none to rely on an accuracy column"
            )
        log.exclude_rows(is_missing, "no stimulus")


def _group_rows(
    subjects: Categorical, is_trial: RowMask, included: RowMask
) -> dict[str, Integer[np.ndarray, "_"]]:
    """Map each subject that has a row in `is_trial` to its indexes among the `included` rows."""
    reported = np.flatnonzero(np.bincount(subjects.indexes[is_trial]))
    if len(reported) > MAX_SUBJECT_COUNT:
        raise InputError(
            f"the file has {len(reported):,} subjects and the limit is {MAX_SUBJECT_COUNT:,}; "
            "check --subject, or split the file"
        )
    indexes = subjects.indexes[included]
    counts = np.bincount(indexes, minlength=len(subjects.values))[reported]
    groups = np.split(np.argsort(indexes, kind="stable"), counts.cumsum()[:-1])
    return {subjects.values[index]: rows for index, rows in zip(reported, groups, strict=True)}
