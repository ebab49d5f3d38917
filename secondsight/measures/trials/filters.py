"""Parses and evaluates row filters such as `Block!=0`."""

import math
import operator
import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from secondsight.core.errors import InputError
from secondsight.measures.trials.categorical import Categorical, RowMask
from secondsight.measures.trials.cells import normalize_code, parse_number, parse_numbers
from secondsight.measures.trials.columns import require_column
from secondsight.measures.trials.exclusions import format_list

_EXPRESSION = re.compile(r"([^=!<>]*[^=!<>\s])\s*(==|!=|<=|>=|=|<|>)\s*([^=\s].*)", re.DOTALL)
_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


class RowFilter(NamedTuple):
    """A comparison of one column with a constant. `description` quotes the option as typed."""

    description: str
    column_index: int
    comparison: str
    value: str

    def match_rows(
        self, column: Categorical, mask: RowMask, normalize: Callable[[str], str] = normalize_code
    ) -> RowMask:
        """Return the rows of `column` that satisfy the filter.

        Args:
            mask: The rows that must be numeric or missing if the comparison is an ordering.
            normalize: Applied to both sides of an equality comparison.
        """
        if self.comparison in _ORDERINGS:
            numbers = parse_numbers(column, mask, self.description)
            is_text = mask & np.isnan(numbers) & column.to_array(normalize_code, bool)
            if is_text.any():
                raise InputError(
                    f"{self.description} compares numbers, but the column contains "
                    f"{format_list(column.list_values(is_text))}"
                )
            return _ORDERINGS[self.comparison](numbers, parse_number(self.value))
        value = normalize(self.value)
        is_equal = column.to_array(lambda cell: normalize(cell) == value, bool)
        if not is_equal.any() and re.search(r"[,;|&*=]", self.value):
            raise InputError(
                f"{self.description} matches no cell; a filter takes one value, not a list or "
                "a pattern"
            )
        return ~is_equal if self.comparison == "!=" else is_equal


def parse_filter(expression: str, header: list[str], option: str) -> RowFilter:
    """Parse the `expression` that was passed to `option`."""
    match = _EXPRESSION.fullmatch(expression.strip())
    # Column names match without punctuation, which would read `Block~=0` as `Block=0`.
    if not match or (match[1] not in header and re.search(r"^\W|[^\w)\]]$", match[1])):
        raise InputError(
            f"{option} takes COLUMN=VALUE, or !=, <, <=, > or >= in place of =; got {expression!r}"
        )
    name, comparison, value = match.groups()
    description = f"{option} {format_list([expression])}"
    if comparison in _ORDERINGS and math.isnan(parse_number(value)):
        raise InputError(f"{description} needs a number after {comparison}, got {value!r}")
    return RowFilter(description, require_column(header, name, option), comparison, value)
