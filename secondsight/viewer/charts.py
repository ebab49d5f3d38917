"""The PNG figures of studies and commands, and the style that all Matplotlib figures share."""

import math
from collections.abc import Mapping, Sequence
from io import BytesIO
from typing import Any, NamedTuple

import numpy as np
from matplotlib import rc_context
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from secondsight.core.labels import escape_text, shorten_labels

SMALL_FIGURE_SIZE = (4.6, 3.2)  # in inches
MAX_MARKED_POINT_COUNT = 20  # longer curves are drawn without markers
_COLORS = ("#c8400a", "#0072b2", "#009e73", "#777777", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_LINE_STYLES = ("-", "--", "-.", ":")
_MARKERS = "osD^vPX*<"
_DIAGONAL_COLOR = "#999999"
_PNG_DPI = 130
_MAX_LEGEND_LENGTH = 50
_MAX_TWO_COLUMN_LEGEND_LENGTH = 29
_MAX_PANEL_HEIGHT = 30  # in inches
_BAND_FILL_FRACTION = 0.8  # of a condition's band, over which its methods are spread

type Curve = Sequence[object] | np.ndarray
"""The (x, y) points of a curve, as an array or as nested sequences."""


class _StudyResult(NamedTuple):
    """One plotted row of `table.json`."""

    measure: str
    condition: str
    method: str
    value: float
    low: float
    high: float


def plot_return_curves(task_name: str, curves: Mapping[str, Curve]) -> bytes:
    """Plot mean return against environment steps during PPO training.

    Args:
        task_name: The task, for the axis label.
        curves: The (step, return) points of each seed, by legend label.

    Returns:
        The contents of a PNG file.
    """
    figure = create_figure(SMALL_FIGURE_SIZE)
    axes = figure.add_subplot()
    style_axes(axes, "Environment steps (millions)", f"{task_name} return, in training")
    for index, (label, curve) in enumerate(curves.items()):
        steps, returns = _split_coordinates(curve)
        marker = "." if len(curve) < MAX_MARKED_POINT_COUNT else ""
        axes.plot(steps / 1e6, returns, color=get_color(index), marker=marker, label=label)
    if len(curves) <= len(_COLORS):
        axes.legend(frameon=False)
    return _encode_png(figure)


def plot_curve_panels(
    panels: Mapping[str, Mapping[str, Curve]],
    *,
    x_label: str,
    y_label: str,
    show_diagonal: bool,
    connect_points: bool,
) -> bytes:
    """Plot a grid of panels, each with one curve for each method.

    Args:
        panels: The curves, by panel title and then by legend label.
        x_label: The label of every horizontal axis.
        y_label: The label of every vertical axis.
        show_diagonal: Whether to draw the line from (0, 0) to (1, 1).
        connect_points: Whether to draw lines between a curve's points.

    Returns:
        The contents of a PNG file.
    """
    row_count, column_count = _get_grid_shape(len(panels), max_column_count=4)
    figure = create_figure((2 + 3.6 * column_count, 0.8 + 3.2 * row_count))
    for index, (title, curves) in enumerate(panels.items()):
        axes = figure.add_subplot(row_count, column_count, index + 1, title=title)
        style_axes(axes, x_label, y_label)
        draw_curves(axes, curves, show_diagonal=show_diagonal, connect_points=connect_points)
    handles, labels = axes.get_legend_handles_labels()
    _add_bottom_legend(figure, handles, labels, column_count=min(4, 2 * column_count))
    return _encode_png(figure)


@rc_context({"text.parse_math": False})  # the labels are users' own text
def plot_sensitivities(rows_by_group: Mapping[str, Sequence[Mapping[str, object]]]) -> bytes:
    """Plot meta-d' against d', with a point for each subject whose measures are estimable.

    Args:
        rows_by_group: The rows that `ss.measure` returns, by legend label.

    Returns:
        The contents of a PNG file.
    """
    figure = create_figure((6.0, 5.6))
    axes = figure.add_subplot()
    style_axes(axes, "d'", "meta-d'")
    handles: list[Artist] = [axes.axline((0, 0), slope=1, color=_DIAGONAL_COLOR, linestyle=":")]
    for index, rows in enumerate(rows_by_group.values()):
        d_primes = np.array([row["d_prime"] for row in rows], float)
        meta_ds = np.array([row["meta_d"] for row in rows], float)
        handles += axes.plot(
            d_primes, meta_ds, _get_marker(index), color=get_color(index), alpha=0.8
        )
    labels = ["meta-d' = d'", *shorten_labels(list(rows_by_group), _MAX_LEGEND_LENGTH)]
    column_count = 2 if max(map(len, labels)) <= _MAX_TWO_COLUMN_LEGEND_LENGTH else 1
    _add_bottom_legend(figure, handles, labels, column_count=column_count)
    return _encode_png(figure)


@rc_context({"text.parse_math": False})  # the names may be users' own text
def plot_study_results(title: str, rows: Sequence[Mapping[str, Any]]) -> bytes:
    """Plot each result of a study as a point with its interval, in one panel for each measure.

    Args:
        title: The figure's title.
        rows: The rows of `table.json`. Those without a value are omitted.

    Returns:
        The contents of a PNG file.
    """
    # Unescaped, a control character would reach the terminal in Matplotlib's missing-glyph warning.
    results = [
        _StudyResult(
            measure=escape_text(row["measure"]),
            condition=escape_text(row["condition"]),
            method=escape_text(row["method"]),
            value=row["value"],
            low=row["low"],
            high=row["high"],
        )
        for row in rows
        if row["value"] is not None
    ]
    methods = list(dict.fromkeys(result.method for result in results))
    results_by_measure: dict[str, list[_StudyResult]] = {}
    for result in results:
        results_by_measure.setdefault(result.measure, []).append(result)

    row_count, column_count = _get_grid_shape(len(results_by_measure), max_column_count=3)
    panel_height = min(1.6 + 0.1 * max(map(len, results_by_measure.values())), _MAX_PANEL_HEIGHT)
    panel_width = 3.4 + 0.07 * max(len(result.condition) for result in results)
    figure = create_figure((2 + panel_width * column_count, 1 + panel_height * row_count))
    handles_by_method: dict[str, Artist] = {}
    for index, (measure, measure_results) in enumerate(results_by_measure.items()):
        axes = figure.add_subplot(row_count, column_count, index + 1)
        style_axes(axes, measure, "")
        handles_by_method |= _draw_study_panel(axes, measure_results, methods)
    figure.suptitle(f"{title}, with 95% intervals")
    if handles_by_method:
        handles = list(handles_by_method.values())
        _add_bottom_legend(figure, handles, list(handles_by_method), column_count=3)
    return _encode_png(figure)


def create_figure(size_in_inches: tuple[float, float]) -> Figure:
    """Create an empty figure that needs no display."""
    return Figure(figsize=size_in_inches, layout="constrained")


def style_axes(axes: Axes, x_label: str, y_label: str) -> None:
    """Label `axes` and apply the shared style."""
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)


def draw_curves(
    axes: Axes, curves: Mapping[str, Curve], *, show_diagonal: bool, connect_points: bool
) -> None:
    """Draw `curves`, by legend label, on `axes`. The options are those of `plot_curve_panels`."""
    if show_diagonal:
        axes.plot((0, 1), (0, 1), ":", color=_DIAGONAL_COLOR)
    line_style: dict[str, Any] = (
        {"linewidth": 1.2} if connect_points else {"linestyle": "", "fillstyle": "none"}
    )
    for index, (label, curve) in enumerate(curves.items()):
        x, y = _split_coordinates(curve)
        has_markers = len(x) <= MAX_MARKED_POINT_COUNT or not connect_points
        marker = _get_marker(index) if has_markers else ""
        axes.plot(
            x, y, color=get_color(index), marker=marker, markersize=4, label=label, **line_style
        )


def get_color(series_index: int) -> str:
    """Return the color of a data series. The colors repeat after eight series."""
    return _COLORS[series_index % len(_COLORS)]


def get_line_style(series_index: int) -> str:
    """Return the dash pattern of a data series. The patterns repeat after four series."""
    return _LINE_STYLES[series_index % len(_LINE_STYLES)]


def _get_marker(series_index: int) -> str:
    return _MARKERS[series_index % len(_MARKERS)]


def _draw_study_panel(
    axes: Axes, results: list[_StudyResult], all_methods: list[str]
) -> dict[str, Artist]:
    """Draw one horizontal band for each condition or, with a single condition, for each method.

    Returns:
        The legend handle of each method. It is empty if the bands already name the methods.
    """
    conditions = list(dict.fromkeys(result.condition for result in results))
    methods = list(dict.fromkeys(result.method for result in results))
    is_grouped_by_condition = len(conditions) > 1
    handles_by_method: dict[str, Artist] = {}
    for result in results:
        y: float = methods.index(result.method)
        if is_grouped_by_condition:
            offset = (y + 0.5) / len(methods) - 0.5
            y = conditions.index(result.condition) + _BAND_FILL_FRACTION * offset
        series_index = all_methods.index(result.method)
        color = get_color(series_index)
        axes.plot([result.low, result.high], [y, y], color=color)
        [handles_by_method[result.method]] = axes.plot(
            result.value, y, _get_marker(series_index), color=color, markersize=4.5
        )
    band_labels = conditions if is_grouped_by_condition else methods
    axes.set_yticks(range(len(band_labels)), band_labels)
    axes.set_yticks(np.arange(len(band_labels) - 1) + 0.5, minor=True)
    axes.set_ylim(len(band_labels) - 0.5, -0.5)
    axes.tick_params(axis="y", which="both", length=0)
    axes.grid(visible=False, axis="y")
    axes.grid(axis="y", which="minor", alpha=0.5)
    return handles_by_method if is_grouped_by_condition else {}


def _split_coordinates(curve: Curve) -> tuple[np.ndarray, np.ndarray]:
    x, y = np.asarray(curve).reshape(-1, 2).T
    return x, y


def _get_grid_shape(panel_count: int, *, max_column_count: int) -> tuple[int, int]:
    """Return the numbers of rows and columns. Four panels form a square."""
    column_count = 2 if panel_count == 4 else min(panel_count, max_column_count)
    return math.ceil(panel_count / column_count), column_count


def _add_bottom_legend(
    figure: Figure, handles: Sequence[Artist], labels: Sequence[str], *, column_count: int
) -> None:
    figure.legend(handles, labels, frameon=False, loc="outside lower center", ncols=column_count)


def _encode_png(figure: Figure) -> bytes:
    buffer = BytesIO()
    figure.savefig(buffer, format="png", dpi=_PNG_DPI)
    return buffer.getvalue()
