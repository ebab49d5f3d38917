"""Assigns the columns of a header to roles such as subject and confidence."""

import re
from collections.abc import Sequence
from functools import lru_cache

from secondsight.core.errors import InputError
from secondsight.measures.trials.cells import normalize_text
from secondsight.measures.trials.exclusions import format_list
from secondsight.measures.trials.settings import MeasureSettings

COLUMN_NAMES = {
    "subject": (
        "Subj_idx",
        "subject",
        "subj",
        "subject id",
        "subj id",
        "participant",
        "participant id",
    ),
    "stimulus": ("Stimulus", "stim"),
    "response": ("Response", "resp"),
    "confidence": ("Confidence", "conf"),
    "accuracy": ("Accuracy", "correct", "acc"),
}
_CORRECT_RESPONSE_NAMES = ("correct_response", "corrAns", "correctAns", "correct_answer")
_MAX_LISTED_COLUMNS = 12
_STATCONFR_NAMES = ("stimulus", "correct", "rating")
_JSPSYCH_NAMES = ("trial_type", "trial_index")
_PSYCHOPY_RATING = re.compile(r".*conf.*\.(response|rating|keys)|.*slider.*\.response", re.I)


def score_header(row: list[str], settings: MeasureSettings) -> int:
    """Count the roles that have a column name in `row`."""
    keys = set(map(_normalize_name, row))
    role_names = (
        (*COLUMN_NAMES[role], name) if name else COLUMN_NAMES[role]
        for role, name in settings.column_names.items()
    )
    return sum(not keys.isdisjoint(map(_normalize_name, names)) for names in role_names)


def assign_columns(
    header: list[str], settings: MeasureSettings, notes: list[str]
) -> dict[str, int]:
    """Find the column of each role in `COLUMN_NAMES`.

    Args:
        header: The column names.
        settings: A column that is named here takes precedence over the default names.
        notes: Receives a sentence for each column that is inferred from the file's layout.

    Returns:
        The column index of each role that has one.

    Raises:
        InputError: If a required role has no column, or a role has several.
    """
    indexes: dict[str, int] = {}
    default_roles = []
    for role, name in settings.column_names.items():
        if name is None:
            default_roles.append(role)
        elif name.casefold() != "none":
            indexes[role] = require_column(header, name, f"--{role}")
    # The response identifies the PsychoPy component, on which the other roles depend.
    for role in sorted(default_roles, key=lambda role: role != "response"):
        index = find_column(header, COLUMN_NAMES[role])
        if index is None or _is_ambiguous_name(header, role, header[index], indexes):
            inferred_index = _infer_column(header, role, indexes)
            if inferred_index is not None and inferred_index not in indexes.values():
                index = inferred_index
                notes.append(f"The {role} column is {format_list([header[index]])}.")
        if index is not None:
            indexes[role] = index

    if "subject" in default_roles and "subject" not in indexes:
        raise build_missing_column_error(header, "subject", ", or pass --subject none")
    for role in "stimulus", "response":
        if role not in indexes and "accuracy" not in indexes:
            raise build_missing_column_error(header, role, ", or name an --accuracy column")
    roles: dict[int, str] = {}
    for role, index in indexes.items():
        if roles.setdefault(index, role) != role:
            raise InputError(f"column {header[index]!r} cannot be both {roles[index]} and {role}")
    return indexes


def find_column(header: list[str], names: Sequence[str]) -> int | None:
    """Find `names[0]`, or else any of `names`, ignoring case, spaces and punctuation."""
    for candidates in names[:1], names:
        keys = set(map(_normalize_name, candidates))
        matches = [index for index, name in enumerate(header) if _normalize_name(name) in keys]
        if matches:
            return _get_single_match(header, matches, names[0])
    return None


def require_column(header: list[str], name: str, option: str) -> int:
    """Find the column that `option` names. An exact match takes precedence."""
    index = header.index(name) if header.count(name) == 1 else find_column(header, [name])
    if index is None:
        raise InputError(f"{option}: there is no {name!r} column among {_format_header(header)}")
    return index


def is_jspsych(header: list[str]) -> bool:
    """Return whether `header` has the columns that jsPsych adds to every row."""
    return _has_columns(header, _JSPSYCH_NAMES)


def build_missing_column_error(header: list[str], role: str, alternative: str = "") -> InputError:
    """Build the error for a required `role` that has no column."""
    return InputError(
        f"there is no {COLUMN_NAMES[role][0]} column among {_format_header(header)}; "
        f"name it with --{role}{alternative}"
    )


def _is_ambiguous_name(header: list[str], role: str, name: str, indexes: dict[str, int]) -> bool:
    """Return whether a column that `_infer_column` finds takes precedence over `name`."""
    is_psychopy = bool(_list_score_columns(header, indexes))
    if role == "stimulus":
        # In both programs it holds markup, a word or a file name, and not the class.
        return is_psychopy or is_jspsych(header)
    # In a PsychoPy conditions file, `correct` usually holds the correct key.
    return role == "accuracy" and is_psychopy and _normalize_name(name) == "correct"


def _list_score_columns(header: list[str], indexes: dict[str, int]) -> list[str]:
    """Return the response's NAME.corr column or, with no response, every such column."""
    names = [name for name in header if name.endswith(".corr")]
    if "response" not in indexes:
        return names
    component = header[indexes["response"]].removesuffix(".keys")
    return [name for name in names if name == f"{component}.corr"]


def _infer_column(header: list[str], role: str, indexes: dict[str, int]) -> int | None:
    """Find `role` by the naming conventions of PsychoPy, jsPsych and statConfR."""
    if role == "stimulus":
        return find_column(header, _CORRECT_RESPONSE_NAMES)
    if role == "confidence" and _has_columns(header, _STATCONFR_NAMES):
        return find_column(header, ["rating"])
    # A PsychoPy keyboard component that is scored writes NAME.keys and NAME.corr.
    names = []
    if role == "response":
        scored_names = {n.removesuffix("corr") + "keys" for n in _list_score_columns(header, {})}
        names = [name for name in header if name in scored_names]
    elif role == "accuracy":
        names = _list_score_columns(header, indexes)
    elif role == "confidence":
        names = [name for name in header if _PSYCHOPY_RATING.fullmatch(name)]
    # PsychoPy can repeat a column as LOOP.NAME.
    matches = [header.index(name) for name in names if name.partition(".")[2] not in names]
    return _get_single_match(header, matches, f"the {role}") if matches else None


def _format_header(header: list[str]) -> str:
    return format_list(header, max_count=_MAX_LISTED_COLUMNS)


def _get_single_match(header: list[str], matches: list[int], description: str) -> int:
    if len(matches) > 1:
        columns = format_list([f"{header[index]} (column {index + 1})" for index in matches])
        raise InputError(f"{columns} could each be {description}; rename one, or name it by option")
    return matches[0]


def _has_columns(header: list[str], names: Sequence[str]) -> bool:
    return set(map(_normalize_name, names)) <= set(map(_normalize_name, header))


@lru_cache(maxsize=1024)  # the header search normalizes every known name for each candidate row
def _normalize_name(name: str) -> str:
    return re.sub(r"[\W_]", "", normalize_text(name)) or name
