"""Result tables, and the files in which studies, RL runs and comparisons save them."""

from collections.abc import Container, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from secondsight.core.storage import encode_csv, encode_json
from secondsight.measures.bootstrap import Estimate, estimate_mean
from secondsight.viewer.charts import plot_study_results

TABLE_JSON_FILE = "table.json"
TABLE_CSV_FILE = "table.csv"
FIGURE_FILE = "figure.png"

ResultRow = dict[str, Any]
"""One row of `table.json`, by column name."""


@dataclass(frozen=True)
class Comparison:
    """One measure under one condition, for several methods that were scored on the same cases.

    Attributes:
        measure: The name of what was measured.
        condition: The name of the cases.
        estimates: The result of each method, by name. The first is the method under study.
        lower_is_better: Whether the best baseline is the one with the lowest value.
        baseline_names: Baselines that depend on the settings, beside those of the whole table.
    """

    measure: str
    condition: str
    estimates: Mapping[str, Estimate]
    _: KW_ONLY
    lower_is_better: bool = False
    baseline_names: Container[str] = ()


@dataclass(frozen=True)
class CurvePlot:
    """An additional figure of a study.

    Attributes:
        name: The file name, without `.png`.
        x_label: The label of every panel's horizontal axis.
        y_label: The label of the vertical axis.
        panels: By panel title and then by method, a curve as an array-like of shape [points, 2].
        show_diagonal: Whether to draw the line y = x.
        connect_points: Whether to draw lines between the points of a curve.
    """

    name: str
    _: KW_ONLY
    x_label: str
    y_label: str
    panels: Mapping[str, Mapping[str, Any]]
    show_diagonal: bool = False
    connect_points: bool = True


class JsonAttachment(NamedTuple):
    """An additional file of a study: `contents` is written to `name` followed by `.json`."""

    name: str
    contents: object


class ResultTable(NamedTuple):
    """The directory in which a job saved its results, and the rows to print."""

    directory: Path
    rows: list[ResultRow]


def tabulate_comparisons(
    comparisons: Iterable[Comparison], baseline_names: Container[str]
) -> list[ResultRow]:
    """Build a row for each method of each comparison, with a paired difference from a reference.

    Args:
        comparisons: The results, in the order of the table.
        baseline_names: The methods that are baselines. A baseline's reference is the first method.
            Any other method's reference is the best baseline.

    Returns:
        The rows. Without a reference, the `versus` and `difference` columns are None.
    """
    return [row for comparison in comparisons for row in _build_rows(comparison, baseline_names)]


def render_result_files(
    title: str, rows: list[ResultRow], *, figure_rows: list[ResultRow] | None = None
) -> dict[str, bytes]:
    """Render a table as JSON, as CSV and as a figure.

    Args:
        title: The title of the figure.
        rows: At least one row. All have the same columns.
        figure_rows: The rows to plot, if not `rows`.

    Returns:
        The contents of each file, by file name.
    """
    header = list(rows[0])
    cells = [[row.get(column) for column in header] for row in rows]
    return {
        TABLE_JSON_FILE: encode_json(rows),
        TABLE_CSV_FILE: encode_csv(header, cells, line_terminator="\r\n"),
        FIGURE_FILE: plot_study_results(title, figure_rows or rows),
    }


def _build_rows(comparison: Comparison, baseline_names: Container[str]) -> list[ResultRow]:
    estimates = comparison.estimates
    first_method, *other_methods = estimates
    baselines = [
        method
        for method in other_methods
        if method in baseline_names or method in comparison.baseline_names
    ]
    select_best = min if comparison.lower_is_better else max
    best_baseline = None
    if baselines:
        best_baseline = select_best(baselines, key=lambda method: estimates[method].value)
    undefined = estimate_mean(np.zeros(0))

    rows = []
    for method, estimate in estimates.items():
        reference_method = first_method if method in baselines else best_baseline
        reference = estimates[reference_method] if reference_method else undefined
        difference = estimate - reference
        # Indexing an `Estimate` gives its JSON form, in which an undefined value is None.
        rows.append(
            {
                "measure": comparison.measure,
                "condition": comparison.condition,
                "method": method,
                **estimate,
                "versus": reference_method,
                "versus_value": reference["value"],
                "difference": difference["value"],
                "difference_low": difference["low"],
                "difference_high": difference["high"],
            }
        )
    return rows
