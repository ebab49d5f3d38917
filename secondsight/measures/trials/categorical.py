"""A text column whose memory does not depend on the length of repeated values."""

from collections import Counter
from collections.abc import Callable, Container
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Integer, Shaped

type RowMask = Bool[np.ndarray, "rows"]


@dataclass(frozen=True)
class Categorical:
    """Distinct `values`, and each row's index into them. The empty string is a missing value."""

    values: list[str]
    indexes: Integer[np.ndarray, "rows"]

    def map_values(self, function: Callable[[str], str]) -> "Categorical":
        """Apply `function` to each distinct value, and merge equal results."""
        merged: dict[str, int] = {}
        mapping = (merged.setdefault(function(value), len(merged)) for value in self.values)
        indexes = np.fromiter(mapping, np.int32)[self.indexes]
        return Categorical(list(merged), indexes)

    def to_array(
        self, function: Callable[[str], object], dtype: type
    ) -> Shaped[np.ndarray, "rows"]:
        """Return `function` of each row's value, calling it once per distinct value."""
        return np.fromiter(map(function, self.values), dtype)[self.indexes]

    def is_in(self, values: Container[str]) -> RowMask:
        """Return the mask of rows whose value is in `values`."""
        return self.to_array(values.__contains__, bool)

    def is_missing(self) -> RowMask:
        """Return the mask of rows with no value."""
        return self.is_in({""})

    def is_equal(self, other: "Categorical") -> RowMask:
        """Return the mask of rows that have the same value in `other`."""
        other_indexes = {value: index for index, value in enumerate(other.values)}
        return self.to_array(lambda value: other_indexes.get(value, -1), np.int32) == other.indexes

    def count_values(self, mask: RowMask) -> Counter[str]:
        """Count the values that occur on the rows in `mask`."""
        counts = np.bincount(self.indexes[mask], minlength=len(self.values))
        return Counter({self.values[index]: int(counts[index]) for index in counts.nonzero()[0]})

    def list_values(self, mask: RowMask) -> list[str]:
        """Return the sorted values that occur on the rows in `mask`."""
        return sorted(self.count_values(mask))
