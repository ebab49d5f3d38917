"""The charts of a run's report. Each function returns the contents of an SVG file."""

from collections.abc import Mapping
from io import BytesIO

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from secondsight.measures.bootstrap import Estimate
from secondsight.sim.metrics.schema import CalibrationMetrics, RecoveryMetrics
from secondsight.viewer.charts import (
    MAX_MARKED_POINT_COUNT,
    SMALL_FIGURE_SIZE,
    Curve,
    create_figure,
    draw_curves,
    get_color,
    get_line_style,
    style_axes,
)


def plot_learning_curve(curve: Curve) -> bytes:
    """Plot the (step, loss) points of one network's training."""
    figure, axes = _create_axes("Gradient steps", "Training loss")
    steps, losses = np.asarray(curve).T
    marker = "." if len(curve) < MAX_MARKED_POINT_COUNT else ""
    axes.plot(steps, losses, color=get_color(0), marker=marker)
    axes.set_xscale("log", base=2)  # a short training spans too few powers of ten to label
    axes.xaxis.set_major_formatter("{x:,.0f}")
    return _encode_svg(figure)


def plot_edit_chain(error_rate_by_chain_length: Mapping[int, Estimate]) -> bytes:
    """Plot the error rate, with its interval, after each number of consecutive edits."""
    figure, axes = _create_axes("Edits in a row", "Wrong (% of the field)")
    chain_lengths = list(error_rate_by_chain_length)
    estimates = error_rate_by_chain_length.values()
    values = [100 * estimate.value for estimate in estimates]
    lows = [100 * estimate.low for estimate in estimates]
    highs = [100 * estimate.high for estimate in estimates]
    axes.fill_between(chain_lengths, lows, highs, color=get_color(0), alpha=0.2, linewidth=0)
    axes.plot(chain_lengths, values, color=get_color(0), marker="o")
    axes.set_ylim(bottom=0)
    return _encode_svg(figure)


def plot_recovery_curves(recovery_by_agent: Mapping[str, RecoveryMetrics]) -> bytes:
    """Plot the percentage of changes that each agent has recovered from, by fixation count."""
    figure, axes = _create_axes(
        "Fixations since the change was first seen", "Recovered (% of changes)"
    )
    for index, (agent_name, recovery) in enumerate(recovery_by_agent.items()):
        percentages = 100 * np.array([0, *recovery.recovered_fractions])
        axes.plot(percentages, get_line_style(index), color=get_color(index), label=agent_name)
    axes.set(ylim=(0, 100), xlim=(0, len(percentages) - 1))
    figure.legend(frameon=False, loc="outside upper center", ncols=2)
    return _encode_svg(figure)


def plot_reliability(calibration_by_condition: Mapping[str, CalibrationMetrics]) -> bytes:
    """Plot accuracy against confidence, on the cells that are predicted to be foreground."""
    figure, axes = _create_axes("Confidence", "Accuracy")
    curves = {
        condition: calibration.foreground.reliability
        for condition, calibration in calibration_by_condition.items()
    }
    draw_curves(axes, curves, show_diagonal=True, connect_points=True)
    axes.legend(frameon=False, fontsize="small")
    return _encode_svg(figure)


def plot_radar(dimensions_by_group: Mapping[str, Mapping[str, float]]) -> bytes:
    """Plot each group's value, from 0 to 1, on each dimension of the state vector."""
    figure = create_figure((4.6, 3.6))
    axes = figure.add_subplot(polar=True)
    for index, (label, dimensions) in enumerate(dimensions_by_group.items()):
        values = list(dimensions.values())
        # The first value is repeated to close the outline.
        radii = [*values, values[0]]
        angles = np.linspace(0, 2 * np.pi, len(radii))
        color = get_color(index)
        axes.plot(angles, radii, color=color, linestyle=get_line_style(index), label=label)
        axes.fill(angles, radii, color=color, alpha=0.15)
        axes.set_xticks(angles[:-1], list(dimensions))
    axes.set(
        theta_offset=np.pi / 2, theta_direction=-1, ylim=(0, 1), yticks=(0.5, 1), rlabel_position=36
    )
    axes.tick_params(axis="x", pad=14)
    figure.legend(frameon=False, loc="outside lower center", ncols=2)
    return _encode_svg(figure)


def _create_axes(x_label: str, y_label: str) -> tuple[Figure, Axes]:
    figure = create_figure(SMALL_FIGURE_SIZE)
    axes = figure.add_subplot()
    style_axes(axes, x_label, y_label)
    return figure, axes


def _encode_svg(figure: Figure) -> bytes:
    buffer = BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None})
    return buffer.getvalue()
