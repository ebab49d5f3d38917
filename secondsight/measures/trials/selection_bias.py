"""Rejects a file if the rows that were excluded automatically would bias its measures."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Integer
from scipy.special import chdtri, rel_entr

from secondsight.core.errors import InputError
from secondsight.measures.trials.categorical import Categorical, RowMask
from secondsight.measures.trials.correctness import MAX_ALTERNATIVES, Decisions
from secondsight.measures.trials.exclusions import ExclusionLog, describe_lines, format_list
from secondsight.measures.trials.response_codes import NO_RESPONSE_CODES

_SIGNIFICANCE_LEVEL = 1e-4  # of one outcome's tests, over all subjects
_MAX_BIAS = 0.01  # the tolerated change in the proportion of an outcome
_MIN_ALTERNATIVE_ACCURACY = 0.1  # a response code that is correct less often can be a timeout
_MIN_SUBJECT_ROW_COUNT = 5
_MAX_SUBJECT_EXCLUDED_FRACTION = 0.1
_MAX_SUBJECT_ANOMALY_FRACTION = 0.25
_DEFAULT_ADVICE = (
    "correct those rows or, if they are timeouts or the bias is acceptable, exclude them with "
    "--where COLUMN!=VALUE (NA matches a missing value)"
)


@dataclass(frozen=True)
class SelectionCheck:
    """Compares the rows that `log` includes with the other rows in `is_selected`."""

    subjects: Categorical
    stimuli: Categorical | None
    responses: Categorical | None
    accuracy: Float[np.ndarray, "rows"] | None
    confidence: Float[np.ndarray, "rows"]
    decisions: Decisions
    is_selected: RowMask
    """The rows that have a subject and satisfy `--where`."""
    log: ExclusionLog

    def check_exclusions(self) -> None:
        """Raise `InputError` if exclusion depends on the subject, the response or correctness."""
        if not (self.is_selected & ~self.log.included).any():
            return
        self._check_anomalies()
        self._check_remaining_responses()
        for name, outcome, mask in self._iterate_outcomes():
            self._check_independence(name, outcome, mask)
        self._check_remaining_errors()

    @cached_property
    def _is_correct(self) -> RowMask:
        if self.accuracy is None:
            return self.decisions.is_correct
        return np.where(self.log.included, self.decisions.is_correct, self.accuracy == 1)

    @cached_property
    def _has_stimulus(self) -> RowMask:
        """The rows whose stimulus also occurs on an included row, unlike a catch trial's."""
        if self.stimuli is None:
            return self.is_selected
        return self.is_selected & self.stimuli.is_in(self.stimuli.count_values(self.log.included))

    @cached_property
    def _is_scored(self) -> RowMask:
        """The rows on which `_is_correct` is meaningful, provided that they are decisions."""
        if self.accuracy is None:
            return self._has_stimulus
        return self.log.included | (self.is_selected & ~np.isnan(self.accuracy))

    @cached_property
    def _is_trial(self) -> RowMask:
        return self._has_stimulus | self._is_scored

    @cached_property
    def _is_decision(self) -> RowMask:
        """The trials that are not timeouts."""
        if self.responses is None:
            return self._is_trial
        counts = self.responses.count_values(self._is_scored)
        correct_counts = self.responses.count_values(self._is_scored & self._is_correct)
        alternatives = set(self.responses.count_values(self.log.included)) | {
            code
            for code, count in correct_counts.items()
            if code and count >= _MIN_ALTERNATIVE_ACCURACY * counts[code]
        }
        is_decision = self.responses.is_in(alternatives)
        if self.accuracy is not None:
            # Any other response that is scored can be a decision, such as "unsure".
            is_decision |= self._is_scored & ~self.responses.is_in(NO_RESPONSE_CODES)
        return self._is_trial & is_decision

    def _iterate_outcomes(self) -> Iterator[tuple[str, RowMask, RowMask]]:
        """Yield the name of each binary outcome, its values, and the rows on which it is known."""
        is_scored = self._is_decision & self._is_scored
        yield "correctness", self._is_correct, is_scored
        if self.responses is None:
            if (is_second := self.decisions.is_second_alternative) is not None:
                yield "the response", is_second, is_scored & self._has_stimulus
            return
        counts = self.responses.count_values(self._is_decision)
        for code, _ in counts.most_common(MAX_ALTERNATIVES):
            yield "the response", self.responses.is_in({code}), self._is_decision
        if self.stimuli is not None and len(counts) == 2:
            # The pairing of two codes determines correctness on rows that have no accuracy.
            stimulus_codes = self.stimuli.list_values(self.log.included)
            if len(stimulus_codes) == 2:
                is_first = self.stimuli.is_in(stimulus_codes[:1])
                is_paired = is_first == self.responses.is_in({min(counts)})
                yield "correctness", is_paired, self._is_decision & self._has_stimulus

    def _check_independence(self, name: str, outcome: RowMask, mask: RowMask) -> None:
        """Test exclusion against `outcome` for each subject, and for their summed tables."""
        is_excluded = mask & ~self.log.included
        cells = (self.log.included, is_excluded)
        counts = [
            self._count_by_subject(rows & side) for rows in cells for side in (outcome, ~outcome)
        ]
        observed: Any = np.stack(counts, axis=1).reshape(-1, 2, 2)
        margins: Any = observed.sum(axis=2, keepdims=True) * observed.sum(axis=1, keepdims=True)
        is_testable = margins.all(axis=(1, 2))
        if not is_testable.any():
            return
        observed = observed[is_testable]
        expected: Any = margins[is_testable] / observed.sum(axis=(1, 2), keepdims=True)
        for is_pooled in True, False:
            tables = (
                t.sum(axis=0, keepdims=True) if is_pooled else t for t in (observed, expected)
            )
            if (is_biased := _find_biased_tables(*tables)).any():
                indexes = np.flatnonzero(is_testable)
                raise self._build_error(
                    is_excluded,
                    indexes if is_pooled else indexes[is_biased],
                    f"would bias the measures of {{subject}}, because it depends on {name}",
                )

    def _check_anomalies(self) -> None:
        """Reject values that are rare in the file but frequent for one subject."""
        is_frequent = self._is_frequent(self.log.is_anomaly, _MAX_SUBJECT_ANOMALY_FRACTION)
        if is_frequent.any():
            raise self._build_error(
                self.log.is_anomaly,
                np.flatnonzero(is_frequent),
                f"would remove over {_MAX_SUBJECT_ANOMALY_FRACTION:.0%} of {{subject}}",
                "recode those rows, or measure each such subject separately with --where",
            )

    def _check_remaining_responses(self) -> None:
        """Reject an apparent timeout code that is a subject's only other response."""
        if self.responses is None:
            return
        # Any one included response per subject is sufficient to test whether they are all equal.
        references: Any = np.full(len(self.subjects.values), -1, np.int32)
        included = self.log.included
        references[self.subjects.indexes[included]] = self.responses.indexes[included]
        is_other = self._is_trial & (self.responses.indexes != references[self.subjects.indexes])
        is_suspect = (references >= 0) & (self._count_by_subject(is_other & included) == 0)
        is_suspect &= self._is_frequent(is_other, _MAX_SUBJECT_EXCLUDED_FRACTION)
        if is_suspect.any():
            raise self._build_error(
                is_other, np.flatnonzero(is_suspect), "would leave {subject} with only one response"
            )

    def _check_remaining_errors(self) -> None:
        """Reject a perfect score that results from excluding rows that can be errors."""
        has_errors = self._count_by_subject(self.log.included & ~self._is_correct) > 0
        is_known = self._is_scored & self._is_decision
        is_possible_error = self._is_trial & ~self.log.included & ~(is_known & self._is_correct)
        if self.responses is not None:
            is_timeout = self._is_trial & ~self._is_decision
            codes = self.responses.count_values(is_timeout & has_errors[self.subjects.indexes])
            is_possible_error &= ~(is_timeout & self.responses.is_in({*codes, *NO_RESPONSE_CODES}))
        if has_errors.any():
            is_suspect = self._is_frequent(is_possible_error, _MAX_SUBJECT_EXCLUDED_FRACTION)
        else:
            is_suspect = self._count_by_subject(is_possible_error) > 1
        is_suspect &= ~has_errors & (self._count_by_subject(self.log.included) > 0)
        if is_suspect.any():
            raise self._build_error(
                is_possible_error,
                np.flatnonzero(is_suspect),
                "would leave {subject} with no errors",
            )

    def _count_by_subject(self, mask: RowMask) -> Integer[np.ndarray, "subjects"]:
        return np.bincount(self.subjects.indexes[mask], minlength=len(self.subjects.values))

    def _is_frequent(self, mask: RowMask, max_fraction: float) -> Bool[np.ndarray, "subjects"]:
        """Return, per subject, whether `mask` covers over `max_fraction` of its selected rows."""
        counts = self._count_by_subject(mask)
        is_frequent = counts > max_fraction * self._count_by_subject(self.is_selected)
        return is_frequent & (counts >= _MIN_SUBJECT_ROW_COUNT)

    def _build_error(
        self,
        mask: RowMask,
        subject_indexes: Integer[np.ndarray, "_"],
        effect: str,
        advice: str | None = None,
    ) -> InputError:
        """Describe the subjects' excluded rows in `mask`. `effect` has a `{subject}` field."""
        mask = mask & np.isin(self.subjects.indexes, subject_indexes)
        reason, mask = self.log.find_main_reason(mask)
        subject = f"subject {format_list([self.subjects.values[i] for i in subject_indexes])}"
        if advice is None:
            advice = _DEFAULT_ADVICE
            # Another reading of the responses cannot restore rows that have no confidence.
            if self.responses is not None and not np.isnan(self.confidence[mask]).any():
                if self.accuracy is not None and self._is_scored[mask].all():
                    advice += "; --response none scores them by the accuracy column"
                elif self.responses.is_in(NO_RESPONSE_CODES)[mask].all():
                    advice += "; --codes STIMULUS=none scores no key press as a response"
        rows = describe_lines(self.log.line_numbers[mask])
        return InputError(
            f"excluding {rows} with {reason} {effect.format(subject=subject)}; {advice}"
        )


def _find_biased_tables(
    observed: Integer[np.ndarray, "tables 2 2"], expected: Float[np.ndarray, "tables 2 2"]
) -> Bool[np.ndarray, "tables"]:
    """Return, per table, whether exclusion changes the outcome significantly and materially.

    Both arguments have shape (tables, included or excluded, outcome). The test is a G-test with
    Bonferroni correction.
    """
    g_statistics = 2 * rel_entr(observed, expected).sum(axis=(1, 2))
    is_significant = g_statistics > chdtri(1, _SIGNIFICANCE_LEVEL / len(observed))
    included = observed[:, 0]
    bias = abs(included[:, 0] - expected[:, 0, 0]) / included.sum(axis=1)
    return is_significant & ((bias > _MAX_BIAS) | ~included.all(axis=1))
