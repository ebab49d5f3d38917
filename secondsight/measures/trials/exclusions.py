"""Records which rows are excluded, so that every exclusion is reported."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Integer

from secondsight.core.errors import InputError
from secondsight.core.labels import shorten_labels
from secondsight.measures.trials.categorical import RowMask

MAX_ANOMALY_FRACTION = 0.02
_MAX_ITEM_LENGTH = 30


class ExclusionLog:
    """The mask of `included` rows, and `notes` on how the file was read."""

    def __init__(self, line_numbers: Integer[np.ndarray, "rows"]) -> None:
        self.line_numbers = line_numbers
        self.included = np.ones(len(line_numbers), bool)
        self.is_anomaly = np.zeros(len(line_numbers), bool)
        self.notes: list[str] = []
        self._reasons: list[str] = []
        self._reason_indexes = np.zeros(len(line_numbers), np.int16)

    def exclude_rows(self, mask: RowMask, reason: str) -> None:
        """Exclude the rows in `mask`. `reason` completes the phrase "rows with"."""
        line_numbers = self.line_numbers[mask & self.included]
        self._reason_indexes[mask & self.included] = len(self._reasons)
        self._reasons.append(reason)
        self.included = self.included & ~mask
        if not self.included.any():
            raise InputError(f"no trial can be used: all remaining rows have {reason}")
        if len(line_numbers):
            plural = "s" * (len(line_numbers) > 1)
            self.notes.append(
                f"Excluded {len(line_numbers):,} row{plural} with {reason}: "
                f"line{plural} {format_list(line_numbers)}."
            )

    def exclude_anomalies(self, mask: RowMask, reason: str) -> None:
        """Exclude rows that are tolerated only because they are rare, and set `is_anomaly`."""
        self.is_anomaly |= mask & self.included
        self.exclude_rows(mask, reason)

    def find_main_reason(self, mask: RowMask) -> tuple[str, RowMask]:
        """Return the most frequent reason among the excluded rows in `mask`, and its rows."""
        index = np.bincount(self._reason_indexes[mask]).argmax()
        return self._reasons[index], mask & (self._reason_indexes == index)

    def count_rows(self, mask: RowMask) -> int:
        """Count the included rows in `mask`."""
        return int((mask & self.included).sum())

    def is_rare(self, mask: RowMask, *, max_fraction: float = MAX_ANOMALY_FRACTION) -> bool:
        """Return whether `mask` covers at most `max_fraction` of the included rows."""
        return bool(self.count_rows(mask) <= max_fraction * self.included.sum())

    def describe_rows(self, mask: RowMask) -> str:
        """Return the count and the first line number of the included rows in `mask`, as text."""
        return describe_lines(self.line_numbers[mask & self.included])


def describe_lines(line_numbers: Integer[np.ndarray, "_"]) -> str:
    """Return the row count and the first line number, as text for an error message."""
    plural = "s" * (len(line_numbers) > 1)
    return f"{len(line_numbers):,} row{plural} (first at line {line_numbers[0]})"


def format_list(items: Sequence[object] | np.ndarray, *, max_count: int = 8) -> str:
    """Join the first `max_count` items as short, distinct, printable labels."""
    text = ", ".join(shorten_labels([str(item) for item in items[:max_count]], _MAX_ITEM_LENGTH))
    return text + (f" and {len(items) - max_count:,} more" if len(items) > max_count else "")
