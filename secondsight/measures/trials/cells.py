"""Parses cell text as spreadsheets and experiment software write it."""

import math
import re
import unicodedata

import numpy as np
from jaxtyping import Float

from secondsight.core.errors import InputError
from secondsight.measures.trials.categorical import Categorical, RowMask

_MISSING_CODES = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "undefined", ".", "[]"}
_MISSING_SUBJECTS = {"NA", "NaN", "nan", "#N/A"}
_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)(e[+-]?\d+)?")
_GROUPED_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[., ']\d{3}")
# PsychoPy writes a list of keys, `['left']`; jsPsych writes a survey response, `{"Q0":3}`.
_SINGLE_ITEM = re.compile(r"""\[['"]?([^'",]*)['"]?\]|\{"[^"]*": ?"?([^",]*)"?\}""")
_SIGNIFICANT_DIGITS = 12


def normalize_text(cell: str) -> str:
    """Fold case and unwrap a single-item list or object. A missing value becomes empty."""
    text = unicodedata.normalize("NFKC", cell).casefold().replace("\N{MINUS SIGN}", "-")
    if match := _SINGLE_ITEM.fullmatch(text):
        text = match[1] or match[2] or ""
    return "" if text in _MISSING_CODES else text


def normalize_code(cell: str) -> str:
    """Apply `normalize_text`, and give equal numbers such as 1, 1.0 and 1,0 one spelling."""
    text = normalize_text(cell)
    if text.isdecimal():  # a long identifier would lose digits as a float
        return text.lstrip("0") or "0"
    if _NUMBER.fullmatch(text):
        return f"{float(text.replace(',', '.')) + 0:.{_SIGNIFICANT_DIGITS}g}"
    return text


def normalize_subject(cell: str) -> str:
    """Normalize a subject identifier, preserving its case and leading zeros."""
    text = unicodedata.normalize("NFKC", cell)
    return "" if text in _MISSING_SUBJECTS else re.sub(r"^(\d+)[.,]0+$", r"\1", text)


def parse_number(cell: str) -> float:
    """Parse a number with a decimal point or comma and an optional %. Other text gives NaN."""
    text = normalize_text(cell).rstrip("% ")
    value = float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else math.nan
    return value if math.isfinite(value) else math.nan


def parse_numbers(column: Categorical, mask: RowMask, name: str) -> Float[np.ndarray, "rows"]:
    """Apply `parse_number` to a column, rejecting ambiguous formats on the rows in `mask`."""
    numbers = column.to_array(parse_number, float)
    is_number = mask & ~np.isnan(numbers)
    is_percentage = column.to_array(lambda cell: cell.endswith("%"), bool)[is_number]
    if is_percentage.any() and not is_percentage.all():
        raise InputError(f"{name} mixes percentages with plain numbers")

    has_separator = is_number & column.to_array(lambda cell: "." in cell or "," in cell, bool)
    is_grouped = mask & column.to_array(_GROUPED_THOUSANDS.fullmatch, bool)
    largest_integer = abs(numbers[is_number & ~has_separator]).max(initial=0)
    if (
        is_grouped.any()
        and is_grouped[has_separator].all()
        and largest_integer >= 100
        and (abs(numbers[has_separator]) <= largest_integer / 10).all()
    ):
        raise InputError(
            f"in {name}, {column.list_values(is_grouped)[0]!r} may contain a thousands separator; "
            "save the file without one"
        )
    return numbers
