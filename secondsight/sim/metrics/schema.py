"""The records that the measures return, and the keys under which `metrics.json` stores them.

Python code reads a record's fields. `@stored_as` maps each field to its stored key, which is part
of the file format, and `encode_metrics` and `decode_metrics` convert between the two. A field that
is None is omitted from the file, and the keys of an `INLINE` field are stored in its parent.
Dictionaries that are named `by_kind` have the keys `EDIT_KIND_NAMES`.
"""

import math
from collections.abc import Mapping
from dataclasses import MISSING, dataclass, fields, is_dataclass
from types import NoneType, UnionType
from typing import Any, get_args, get_origin

from secondsight.core.errors import InputError, error_context
from secondsight.core.schema import INLINE, get_stored_name, stored_as
from secondsight.core.storage import check_version
from secondsight.measures.bootstrap import Estimate

SCHEMA_VERSION = 1
"""The version of the stored keys. A file without a `version` key has version 1.

Changing a stored key requires a new version, writing it to the file, and a migration here.
"""


@stored_as(
    changed_accuracy="changed",
    unchanged_accuracy="unchanged",
    uncovered_accuracy="uncovered",
    error_rate="wrong",
    excess_error_rate="excess",
)
@dataclass(frozen=True, kw_only=True)
class EditAccuracy:
    """The agreement of beliefs with the truly edited scenes, on the scoring lattice.

    Attributes:
        changed_accuracy: The accuracy on the cells whose color the edit changed.
        unchanged_accuracy: The accuracy on the other cells.
        uncovered_accuracy: The accuracy on the cells where a move or removal revealed an object.
        error_rate: The fraction of all cells that are wrong.
        excess_error_rate: The error rate minus that of a belief fitted to the edited scene.
    """

    changed_accuracy: Estimate
    unchanged_accuracy: Estimate
    uncovered_accuracy: Estimate | None = None
    error_rate: Estimate
    excess_error_rate: Estimate | None = None


@stored_as(overall=INLINE, by_kind="by_kind", error_rate_by_chain_length="wrong_after")
@dataclass(frozen=True, kw_only=True)
class ScriptedEditMetrics:
    """The edit measure of a scripted editor. `EditMetrics` documents the attributes."""

    overall: EditAccuracy
    by_kind: dict[str, EditAccuracy]
    error_rate_by_chain_length: dict[int, Estimate] | None = None


@stored_as(
    overall=INLINE,
    by_kind="by_kind",
    unedited="no_edit",
    refitted="learned_afresh",
    error_rate_by_chain_length="wrong_after",
    scripted="scripted",
)
@dataclass(frozen=True, kw_only=True)
class EditMetrics:
    """The edit measure of an editor, and of two references.

    Attributes:
        overall: The editor's accuracy on all edits.
        by_kind: Its accuracy on each kind of edit.
        unedited: The accuracy of the belief from before the edit.
        refitted: The accuracy of a belief fitted to new fixations of the edited scene.
        error_rate_by_chain_length: The error rate after each number of consecutive edits.
        scripted: The scores of the family's scripted editor on the same edits, if it has one.
    """

    overall: EditAccuracy
    by_kind: dict[str, EditAccuracy]
    unedited: EditAccuracy
    refitted: EditAccuracy
    error_rate_by_chain_length: dict[int, Estimate] | None = None
    scripted: ScriptedEditMetrics | None = None


@stored_as(
    purity="purity",
    used_code_count="codes_used",
    overall=INLINE,
    by_kind="by_kind",
    transfer_by_kind="transfer",
)
@dataclass(frozen=True, kw_only=True)
class OperatorMetrics:
    """The quality of discovered operators that are inferred from pairs of beliefs.

    Attributes:
        purity: The fraction of edits whose true kind is the most common one for their code.
        used_code_count: The number of distinct codes that were inferred.
        overall: The accuracy of each operator on the belief that it was inferred from.
        by_kind: The same for each true kind of edit.
        transfer_by_kind: The accuracy of each operator on an object in another scene.
    """

    purity: Estimate
    used_code_count: int
    overall: EditAccuracy
    by_kind: dict[str, EditAccuracy]
    transfer_by_kind: dict[str, EditAccuracy]


@stored_as(fixation_count="fixations", by_kind="by_kind", recovered_fractions="recovered_within")
@dataclass(frozen=True, kw_only=True)
class RecoveryMetrics:
    """The recovery measure of one agent.

    Attributes:
        fixation_count: The mean number of fixations to recover from a change.
        by_kind: The same for each kind of change.
        recovered_fractions: At index i, the fraction of trials that took at most i + 1 fixations.
    """

    fixation_count: Estimate
    by_kind: dict[str, Estimate]
    recovered_fractions: list[float]


@stored_as(
    accuracy="first_choice",
    by_kind="by_kind",
    by_fixation_count="after",
    random_fixation_accuracy="random_looks",
)
@dataclass(frozen=True, kw_only=True)
class AbductionMetrics:
    """How often the most probable kind of change is the true one.

    Attributes:
        accuracy: That fraction after the last fixation.
        by_kind: The same for each true kind.
        by_fixation_count: The accuracy after each number of fixations.
        random_fixation_accuracy: The final accuracy if all but the first fixation are random.
    """

    accuracy: Estimate
    by_kind: dict[str, Estimate]
    by_fixation_count: dict[int, Estimate]
    random_fixation_accuracy: Estimate


@stored_as(
    success_rate="works",
    operator_count="operators",
    changed_fraction="area_changed",
    editor_call_count="calls",
    painting_fraction="paints",
)
@dataclass(frozen=True, kw_only=True)
class PlanMetrics:
    """The success and the cost of plans that are executed on the true scene.

    Attributes:
        success_rate: The fraction of requests whose plan shows the color at its point.
        operator_count: The mean length of a successful plan.
        changed_fraction: The mean fraction of the field that a successful plan changes.
        editor_call_count: The calls of M for all requests, per successful plan.
        painting_fraction: The fraction of returned plans that create the color by recoloring or
            adding. Only discovered operators are scored on it.
    """

    success_rate: Estimate
    operator_count: Estimate
    changed_fraction: Estimate
    editor_call_count: Estimate
    painting_fraction: Estimate | None = None


@stored_as(success_rate="works", rejection_rate="none_when_absent")
@dataclass(frozen=True, kw_only=True)
class SolveBaselineMetrics:
    """The scores of a planner without M, which moves what `locate` finds onto the goal.

    Attributes:
        success_rate: The fraction of requests for a visible color that it fulfills.
        rejection_rate: The fraction of requests for an absent color that it rejects.
    """

    success_rate: Estimate
    rejection_rate: Estimate


@stored_as(plans=INLINE, rejection_rate="none_when_absent", baseline="without_m")
@dataclass(frozen=True, kw_only=True)
class SolveMetrics:
    """The solve measure, with the operators Move and Remove.

    Attributes:
        plans: The scores on requests for a visible color.
        rejection_rate: The fraction of requests for an absent color that get no plan.
        baseline: The scores without M.
    """

    plans: PlanMetrics
    rejection_rate: Estimate
    baseline: SolveBaselineMetrics


@stored_as(visible="visible", absent="absent")
@dataclass(frozen=True, kw_only=True)
class DiscoveredSolveMetrics:
    """The scores of plans of discovered operators, for `visible` and for `absent` colors."""

    visible: PlanMetrics
    absent: PlanMetrics


@stored_as(
    accuracy="accuracy",
    error="error",
    brier="brier",
    skill="skill",
    auroc2="auroc2",
    risk="risk",
    reliability="reliability",
)
@dataclass(frozen=True, kw_only=True)
class CalibrationSummary:
    """The fields of `measures.calibration.Calibration`, except its long risk-coverage curve."""

    accuracy: Estimate
    error: Estimate
    brier: Estimate
    skill: Estimate
    auroc2: Estimate
    risk: Estimate
    reliability: list[list[float]]


@stored_as(all_cells="all", foreground="things", locate="locate")
@dataclass(frozen=True, kw_only=True)
class CalibrationMetrics:
    """The calibration of the queries on one kind of belief.

    Attributes:
        all_cells: Of `expect`, on the whole scoring lattice.
        foreground: Of `expect`, on the cells that are predicted not to be background.
        locate: Of `locate`, on the colors that it finds.
    """

    all_cells: CalibrationSummary
    foreground: CalibrationSummary
    locate: CalibrationSummary


@stored_as(
    solve_discovered="solve_discovered",
    recovery="recovery",
    solve="solve",
    abduction="abduction",
    edit="edit",
    calibration="calibration",
    operators="operators",
)
@dataclass(frozen=True, kw_only=True)
class ModelMetrics:
    """All scores of a run. `recovery` is keyed by agent, and `calibration` by belief condition."""

    solve_discovered: DiscoveredSolveMetrics
    recovery: dict[str, RecoveryMetrics]
    solve: SolveMetrics
    abduction: AbductionMetrics
    edit: EditMetrics
    calibration: dict[str, CalibrationMetrics]
    operators: OperatorMetrics


def encode_metrics(record: object) -> dict[str, Any]:
    """Convert one of this module's records to a JSON object with the stored keys."""
    assert is_dataclass(record)
    stored: dict[str, object] = {}
    for field in fields(record):
        stored_key = get_stored_name(type(record), field.name)
        value = getattr(record, field.name)
        if stored_key == INLINE:
            stored |= encode_metrics(value)
        elif value is not None:
            stored[stored_key] = _encode_value(value)
    return stored


def decode_metrics[Record](record_type: type[Record], stored: object) -> Record:
    """Rebuild a record from the result of `encode_metrics`.

    Args:
        record_type: One of this module's classes.
        stored: A parsed JSON object. Keys that `record_type` does not declare are ignored.

    Returns:
        The record. Its estimates have intervals but no resamples, so they cannot be paired.

    Raises:
        InputError: If a key is missing, a value has the wrong type, or the version is newer.
    """
    assert is_dataclass(record_type)
    stored_values = _validate_type(stored, dict)
    check_version(stored_values.get("version", 1), SCHEMA_VERSION)
    values = {}
    for field in fields(record_type):
        stored_key = get_stored_name(record_type, field.name)
        if stored_key == INLINE:
            values[field.name] = _decode_value(field.type, stored_values)
        elif stored_key in stored_values:
            with error_context(stored_key):
                values[field.name] = _decode_value(field.type, stored_values[stored_key])
        elif field.default is MISSING:
            raise InputError(f"the metric {stored_key!r} is missing")
    return record_type(**values)


def _encode_value(value: object) -> object:
    if isinstance(value, Estimate):
        return value
    if isinstance(value, dict):
        return {str(key): _encode_value(item) for key, item in value.items()}
    return encode_metrics(value) if is_dataclass(value) else value


def _decode_value(annotation: Any, stored: object) -> object:
    """Convert a parsed JSON value to the type that `annotation` names."""
    origin = get_origin(annotation)
    if origin is UnionType:
        (value_type,) = set(get_args(annotation)) - {NoneType}
        return _decode_value(value_type, stored)
    if origin is list:
        (item_type,) = get_args(annotation)
        return [_decode_value(item_type, item) for item in _validate_type(stored, list)]
    if origin is dict:
        key_type, item_type = get_args(annotation)
        items = _validate_type(stored, dict)
        if key_type is int and not all(key.isdecimal() for key in items):
            raise InputError(f"the keys must be integers, got {list(items)!r:.80}")
        return {key_type(key): _decode_value(item_type, item) for key, item in items.items()}
    if annotation is Estimate:
        return _decode_estimate(_validate_type(stored, dict))
    if isinstance(annotation, type) and is_dataclass(annotation):
        return decode_metrics(annotation, stored)
    return _validate_number(stored)


def _decode_estimate(stored: Mapping[str, object]) -> Estimate:
    items: dict[str, float | None] = {}
    for key in ("value", "low", "high"):
        if key not in stored:
            raise InputError(f"an estimate must have the key {key!r}, got {stored!r:.80}")
        items[key] = None if stored[key] is None else _validate_number(stored[key])
    estimate = Estimate.from_constant(math.nan)  # the resamples are not stored
    estimate.update(items)
    return estimate


def _validate_number(stored: object) -> float | int:
    if not isinstance(stored, int | float):
        raise InputError(f"expected a number, got {stored!r:.80}")
    return stored


def _validate_type[Container](stored: object, expected_type: type[Container]) -> Container:
    if not isinstance(stored, expected_type):
        raise InputError(f"expected a {expected_type.__name__}, got {stored!r:.80}")
    return stored
