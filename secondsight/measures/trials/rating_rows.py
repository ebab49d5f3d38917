"""Joins confidence ratings that have their own row, as in jsPsych, to their decisions."""

import numpy as np
from jaxtyping import Integer

from secondsight.core.errors import InputError
from secondsight.measures.trials.categorical import Categorical, RowMask
from secondsight.measures.trials.cells import normalize_text
from secondsight.measures.trials.exclusions import ExclusionLog


def find_rating_rows(
    ratings: Categorical,
    subjects: Categorical,
    markers: Categorical,
    raw_responses: Categorical | None,
) -> RowMask | None:
    """Return the rows that hold only a rating, or None if ratings are on decision rows.

    Args:
        markers: A column, such as accuracy, that every decision row has.
        raw_responses: The response column, if on a rating row it would hold the rating.
    """
    is_rating = ratings.to_array(normalize_text, bool)
    is_marked = ~markers.is_missing()
    if not (is_rating & is_marked).any():
        return is_rating if is_marked.any() else None
    if raw_responses is None:
        return None
    # A rating row can have a copy of its decision's marker.
    decision_rows, rows = _pair_rows(subjects, is_rating, is_marked & ~is_rating)
    is_copy = markers.indexes[rows] == markers.indexes[decision_rows]
    if (is_copy | ~is_marked[rows]).sum() == is_rating.sum():
        return is_rating
    pairs = ratings.indexes.astype(np.int64) * len(raw_responses.values) + raw_responses.indexes
    counts = {len(np.unique(x[is_rating])) for x in (pairs, ratings.indexes, raw_responses.indexes)}
    if len(counts) == 1 and counts != {1}:
        raise InputError(
            "the response column holds the rating on every row that has confidence; name the "
            "decision's column with --response, or pass --response none to rely on accuracy"
        )
    return None


def join_rating_rows(
    ratings: Categorical,
    subjects: Categorical,
    log: ExclusionLog,
    *,
    is_rating: RowMask,
    is_decision: RowMask,
) -> Categorical:
    """Move each rating to the subject's preceding decision row, and exclude all other rows."""
    is_decision = is_decision & ~is_rating
    decision_rows, rows = _pair_rows(subjects, is_rating, is_decision)
    is_unpaired = is_rating.copy()
    is_unpaired[rows] = False
    if is_unpaired.any():
        raise InputError(
            "each confidence rating must follow its own decision row, but there is none for "
            f"{log.describe_rows(is_unpaired)}"
        )
    indexes = np.full_like(ratings.indexes, len(ratings.values))
    indexes[decision_rows] = ratings.indexes[rows]
    log.notes.append("Each confidence rating is joined to the decision row before it.")
    log.exclude_rows(~is_decision, "no decision")
    return Categorical([*ratings.values, ""], indexes).map_values(str)  # merges the two ""


def _pair_rows(
    subjects: Categorical, is_rating: RowMask, is_decision: RowMask
) -> tuple[Integer[np.ndarray, "pairs"], Integer[np.ndarray, "pairs"]]:
    """Return each decision row that a rating of the same subject follows, and that rating's row."""
    # Rows of concurrent subjects can be interleaved.
    order = np.argsort(subjects.indexes, kind="stable")
    order = order[(is_rating | is_decision)[order]]
    previous_rows = order[:-1]
    rows = order[1:]
    is_pair = is_decision[previous_rows] & is_rating[rows]
    is_pair &= subjects.indexes[previous_rows] == subjects.indexes[rows]
    return previous_rows[is_pair], rows[is_pair]
