"""Separates response alternatives from timeouts and other codes that are not decisions."""

from collections.abc import Collection

from secondsight.core.errors import InputError
from secondsight.measures.trials.categorical import Categorical, RowMask
from secondsight.measures.trials.cells import normalize_code
from secondsight.measures.trials.exclusions import ExclusionLog, format_list

NO_KEY = "none"  # PsychoPy's value when no key is pressed
NO_RESPONSE_CODES = frozenset({"", NO_KEY})
_MAX_EXTRA_FRACTION = 0.1
_MAX_TIMEOUT_FRACTION = 0.25  # applies if there is a single extra code


def parse_codes(pairs: tuple[str, ...]) -> dict[str, str]:
    """Parse the `STIMULUS=RESPONSE` arguments of `--codes`.

    Returns:
        The normalized correct response for each normalized stimulus.
    """
    codes: dict[str, str] = {}
    for pair in pairs:
        stimulus, _, response = (part.strip() for part in pair.partition("="))
        if not (stimulus and response):
            raise InputError(f"--codes takes pairs such as 0=left 1=right, got {pair!r}")
        response = normalize_code(response) or NO_KEY
        if codes.setdefault(normalize_code(stimulus), response) != response:
            raise InputError(f"--codes gives two responses for stimulus {stimulus!r}")
    return codes


def normalize_no_key(responses: Categorical, correct_responses: Collection[str]) -> Categorical:
    """Represent the absence of a key press as `NO_KEY` if it can be correct, else as missing."""
    if NO_KEY not in correct_responses:
        return responses.map_values(lambda code: "" if code == NO_KEY else code)
    if NO_KEY in responses.values:
        return responses
    return responses.map_values(lambda code: code or NO_KEY)


def find_extra_rows(column: Categorical, log: ExclusionLog) -> RowMask:
    """Return the rows whose code is not missing and not one of the two most frequent."""
    counts = column.count_values(log.included & ~column.is_missing())
    return ~column.is_in({"", *(code for code, _ in counts.most_common(2))})


def is_plausible_timeout(responses: Categorical, is_extra: RowMask, log: ExclusionLog) -> bool:
    """Return whether the rows in `is_extra` are few enough to be timeouts or wrong keys."""
    has_single_code = len(responses.count_values(log.included & is_extra)) == 1
    max_fraction = _MAX_TIMEOUT_FRACTION if has_single_code else _MAX_EXTRA_FRACTION
    return log.is_rare(is_extra, max_fraction=max_fraction)


def exclude_non_decisions(responses: Categorical, is_extra: RowMask, log: ExclusionLog) -> None:
    """Exclude rows with a missing response, and the rows in `is_extra`."""
    log.exclude_rows(responses.is_missing(), "no response")
    extra_codes = format_list(responses.list_values(log.included & is_extra))
    log.exclude_rows(is_extra, f"a third response ({extra_codes})")
