"""Formats metrics, studies and benchmarks as tables of text, for the terminal and the report.

The metric schema is imported inside the functions that need it, because a grounded training run
loads this module and must not import `sim`.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from secondsight.core.labels import shorten_labels
from secondsight.measures.bootstrap import Estimate, estimate_mean

_PERCENT = ".1%"
_MISSING_CELL = "-"
_MAX_SUBJECT_LENGTH = 24
_HEADLINE_CHAIN_LENGTH = 8
_MIN_INTEGER_FORMAT_VALUE = 99.95  # from here, three significant figures would need no decimals
_SUBJECT_COLUMN_TITLES = {
    "d_prime": "d'",
    "meta_d": "meta-d'",
    "m_ratio": "M-ratio",
    "auroc2": "AUROC2",
    "calibration_error": "calibration",
    "brier": "Brier",
}


class Table(NamedTuple):
    """Formatted cells. The first cell of each row is its label."""

    header: list[str]
    rows: list[list[str]]


class HeadlineMetric(NamedTuple):
    """One main result of a run.

    Attributes:
        name: The row's label.
        estimate: The result with M.
        baseline: The best result without M, if there is one.
        baseline_name: The method of `baseline`.
        format_spec: How to format both values.
    """

    name: str
    estimate: Estimate
    baseline: Estimate | None = None
    baseline_name: str = ""
    format_spec: str = _PERCENT


def get_headline_metrics(metrics: Mapping[str, object]) -> list[HeadlineMetric]:
    """Select a run's main results.

    Args:
        metrics: The contents of `metrics.json`.

    Raises:
        InputError: If an evaluation metric is missing or malformed.
    """
    from secondsight.sim.metrics.schema import ModelMetrics, decode_metrics

    decoded = decode_metrics(ModelMetrics, metrics)
    edit = decoded.edit
    solve = decoded.solve
    operators = decoded.operators
    chain_error_rates = edit.error_rate_by_chain_length or {}
    recovery_counts = {name: result.fixation_count for name, result in decoded.recovery.items()}
    recovery_count = recovery_counts.pop("metacognitive")
    best_baseline = min(recovery_counts, key=lambda name: recovery_counts[name].value)
    scripted = edit.scripted
    baseline_edit = edit.unedited if scripted is None else scripted.overall
    editor_name = "no edit" if scripted is None else "scripted"
    baseline_chain_rates = {} if scripted is None else scripted.error_rate_by_chain_length or {}
    return [
        HeadlineMetric(
            "Edit: changed cells right",
            edit.overall.changed_accuracy,
            baseline_edit.changed_accuracy,
            editor_name,
        ),
        HeadlineMetric(
            "Edit: wrong", edit.overall.error_rate, baseline_edit.error_rate, editor_name
        ),
        HeadlineMetric(
            f"Wrong after {_HEADLINE_CHAIN_LENGTH} edits",
            chain_error_rates[_HEADLINE_CHAIN_LENGTH],
            baseline_chain_rates.get(_HEADLINE_CHAIN_LENGTH),
            editor_name,
        ),
        HeadlineMetric(
            "Fixations to recover",
            recovery_count,
            recovery_counts[best_baseline],
            best_baseline,
            format_spec=".1f",
        ),
        HeadlineMetric(
            "Solve: plan works",
            solve.plans.success_rate,
            solve.baseline.success_rate,
            "locate, move",
        ),
        HeadlineMetric(
            "Solve: None if absent", solve.rejection_rate, solve.baseline.rejection_rate, "locate"
        ),
        HeadlineMetric("Discovered: purity", operators.purity),
        HeadlineMetric("Discovered: changed", operators.overall.changed_accuracy),
        HeadlineMetric(
            "Removal, transferred", operators.transfer_by_kind["remove"].changed_accuracy
        ),
        HeadlineMetric("Abduction: first choice", decoded.abduction.accuracy),
    ]


def build_headline_table(metrics: Mapping[str, object]) -> Table:
    """Tabulate `get_headline_metrics` for the contents of `metrics.json`."""
    rows = []
    for metric in get_headline_metrics(metrics):
        spec = metric.format_spec
        baseline_cell = ""
        if metric.baseline is not None:
            baseline_cell = f"{format_estimate(metric.baseline, spec)} ({metric.baseline_name})"
        interval_cell = _format_interval(metric.estimate["low"], metric.estimate["high"], spec)
        rows.append(
            [metric.name, format_estimate(metric.estimate, spec), interval_cell, baseline_cell]
        )
    return Table(["Measure", "With M", "95% interval", "Without M"], rows)


def build_edit_table(edit_metrics: Mapping[str, object], *, editor_name: str = "M") -> Table:
    """Tabulate an editor's accuracy, overall and by kind, beside its baselines and references.

    Args:
        edit_metrics: An `EditMetrics` in its stored form, as `WeightDataset.score` returns it.
        editor_name: The editor's name in the row labels.
    """
    from secondsight.sim.metrics.schema import EditMetrics, decode_metrics

    decoded = decode_metrics(EditMetrics, edit_metrics)
    accuracies = {}
    for name, metrics in ((editor_name, decoded), ("Scripted", decoded.scripted)):
        if metrics is not None:
            accuracies[f"{name}, all kinds"] = metrics.overall
            accuracies |= {f"{name}, {kind}": value for kind, value in metrics.by_kind.items()}
    accuracies |= {"No edit": decoded.unedited, "Learned afresh": decoded.refitted}
    rows = []
    for label, accuracy in accuracies.items():
        estimates = (
            accuracy.changed_accuracy,
            accuracy.unchanged_accuracy,
            accuracy.uncovered_accuracy,
            accuracy.error_rate,
            accuracy.excess_error_rate,
        )
        rows.append([label, *(format_estimate(estimate) for estimate in estimates)])
    return Table(["", "changed", "unchanged", "uncovered", "wrong", "excess"], rows)


def build_subject_table(rows: Sequence[Mapping[str, Any]], *, encoding: str = "utf-8") -> Table:
    """Tabulate each subject's measures, with any intervals below them, and then their mean.

    Args:
        rows: The rows that `ss.measure` returns. There must be at least one.
        encoding: The output's encoding. Characters of subject names outside it are escaped.
    """
    measures = [key for key in rows[0] if key not in ("subject", "trials", "intervals")]

    def format_interval(low: int | float | None, high: int | float | None) -> str:
        return "" if low is None else _format_interval(low, high, "z.2f")

    body = []
    subjects = [row["subject"] for row in rows]
    labels = shorten_labels(subjects, _MAX_SUBJECT_LENGTH, encoding=encoding)
    for label, row in zip(labels, rows, strict=True):
        value_cells = [_format_value(row[measure], ".3f") for measure in measures]
        body.append([label, f"{row['trials']:,}", *value_cells])
        if "intervals" in row:
            intervals = [row["intervals"].get(measure, (None, None)) for measure in measures]
            body.append(["", "", *(format_interval(low, high) for low, high in intervals)])
    means = [
        estimate_mean(np.array([row[measure] for row in rows if row[measure] is not None], float))
        for measure in measures
    ]
    body.append(["mean", "", *(format_estimate(mean, ".3f") for mean in means)])
    body.append(["", "", *(format_interval(mean["low"], mean["high"]) for mean in means)])
    titles = [_SUBJECT_COLUMN_TITLES.get(measure, measure) for measure in measures]
    return Table(["subject", "trials", *titles], body)


def build_study_tables(rows: Sequence[Mapping[str, Any]]) -> dict[str, Table]:
    """Tabulate a study, with methods as rows and conditions as columns.

    Args:
        rows: The rows of `table.json`.

    Returns:
        One table for each measure. One that has a single condition also shows the intervals.
    """
    tables = {}
    for measure in dict.fromkeys(row["measure"] for row in rows):
        cells = {
            (row["method"], row["condition"]): row for row in rows if row["measure"] == measure
        }
        methods = list(dict.fromkeys(method for method, _ in cells))
        conditions = list(dict.fromkeys(condition for _, condition in cells))
        has_intervals = len(conditions) == 1
        body = []
        for method in methods:
            line = [method]
            for condition in conditions:
                cell = cells.get((method, condition), {})
                spec = _select_format_spec(cell.get("value"))
                line.append(_format_value(cell.get("value"), spec))
                if has_intervals:
                    line.append(_format_interval(cell["low"], cell["high"], spec))
            body.append(line)
        header = ["", *conditions, "95% interval"] if has_intervals else ["", *conditions]
        tables[measure] = Table(header, body)
    return tables


def build_speed_table(rows: Sequence[Mapping[str, Any]]) -> Table:
    """Tabulate each benchmark's steps per second, beside those of its reference library."""
    body = []
    for row in rows:
        if row["ratio"] is None:
            reference_cells = [f"pip install {row['peer_package']}", ""]
        else:
            reference_cells = [f"{row['peer_steps_per_second']:,.0f}", f"{row['ratio']:.1f}x"]
        body.append([row["job"], f"{row['steps_per_second']:,.0f}", row["peer"], *reference_cells])
    return Table(["", "ours", "peer", "theirs", "ratio"], body)


def build_latency_table(rows: Sequence[Mapping[str, Any]]) -> Table:
    """Tabulate each feature's first and warm call times, and their growth with the input size."""
    body = []
    for row in rows:
        time_cells = [f"{row['first']:.2f}", f"{1000 * row['warm']:,.1f}"]
        growth_keys = ("time growth", "memory growth")
        growth_cells = [f"{row[key]:.1f}x" if key in row else "" for key in growth_keys]
        body.append([row["feature"], row["input"], *time_cells, *growth_cells])
    return Table(["", "input", "first, s", "warm, ms", "time", "memory"], body)


def build_training_throughput_table(row: Mapping[str, Any]) -> Table:
    """Tabulate the training rate, and its FLOP/s as a fraction of a large matrix product's."""
    cells = [f"{row['examples']:,.0f}", f"{row['matrix'] / 1e9:,.0f}", f"{row['share']:.0%}"]
    header = ["Preset", "examples a second", "matrix GFLOP/s", "share"]
    return Table(header, [[row["preset"], *cells]])


def format_estimate(estimate: Estimate | None, format_spec: str = _PERCENT) -> str:
    """Format the value of `estimate`, or return a dash if it is absent or undefined."""
    return _format_value(None if estimate is None else estimate["value"], format_spec)


def _format_value(value: int | float | None, format_spec: str) -> str:
    return _MISSING_CELL if value is None else format(value, f"z{format_spec}")


def _format_interval(low: int | float | None, high: int | float | None, format_spec: str) -> str:
    return _MISSING_CELL if low is None else f"{low:{format_spec}} to {high:{format_spec}}"


def _select_format_spec(value: int | float | None) -> str:
    """Select three significant figures, but never an exponent for a large number."""
    return ".0f" if abs(value or 0) >= _MIN_INTEGER_FORMAT_VALUE else "#.3g"
