"""A run's report: one self-contained HTML page, from `templates/report.html`."""

import json
from base64 import b64encode
from collections.abc import Mapping, Sequence
from statistics import fmean

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from secondsight.api.mind import Mind
from secondsight.core.belief_image import encode_png
from secondsight.core.constants import EDIT_KIND_NAMES
from secondsight.core.state_vector import PARTS_BY_DIMENSION, StateVector
from secondsight.envs.scene import Scene
from secondsight.forward_models.family import Belief
from secondsight.sim.cases import STALE_ERROR_RATE
from secondsight.sim.episode import Episode
from secondsight.sim.metrics.schema import ModelMetrics, decode_metrics, encode_metrics
from secondsight.viewer import examples, report_charts
from secondsight.viewer.tables import Table, build_edit_table, build_headline_table, format_estimate


def render_report(
    mind: Mind,
    *,
    config: Mapping[str, object],
    metrics: Mapping[str, object],
    scripted_scene: Scene,
    episode: Episode,
    replay_gif: bytes,
    transitions_by_code: Mapping[int, Sequence[tuple[Belief, Belief]]],
) -> str:
    """Render the report, with every image embedded.

    Args:
        mind: The trained model, which answers the worked examples.
        config: The contents of `config.json`.
        metrics: The contents of `metrics.json`.
        scripted_scene: The scene of the worked examples. Its script must contain a move.
        episode: An episode of the agent, whose state vectors are summarized.
        replay_gif: The contents of a GIF file of that episode.
        transitions_by_code: A few (before, after) pairs of beliefs for each discovered code.

    Returns:
        The HTML.
    """
    model_metrics = decode_metrics(ModelMetrics, metrics)
    tables = {
        "headline": build_headline_table(metrics),
        "edits": build_edit_table(encode_metrics(model_metrics.edit)),
        "operators": _build_operator_table(model_metrics),
        "recovery": _build_recovery_table(model_metrics),
        "calibration": _build_calibration_table(model_metrics),
        "plans": _build_plan_table(model_metrics),
    }
    environment = Environment(
        loader=PackageLoader("secondsight.viewer"), autoescape=True, undefined=StrictUndefined
    )
    environment.filters.update(data_uri=_encode_data_uri, png_uri=_encode_png_uri)
    return environment.get_template("report.html").render(
        config=config,
        config_text=json.dumps(config, indent=2),
        stored_metrics=metrics,
        metrics=model_metrics,
        tables=tables,
        charts=report_charts,
        replay_gif=replay_gif,
        mean_state_vectors=_average_state_vectors(episode),
        atlas=examples.build_operator_atlas(mind, transitions_by_code),
        edit_examples=examples.build_edit_examples(mind, scripted_scene),
        query_examples=examples.build_query_examples(mind, scripted_scene),
        debate_example=examples.build_debate_example(mind, scripted_scene),
    )


def _build_operator_table(metrics: ModelMetrics) -> Table:
    """Tabulate the accuracy of discovered operators and of abduction, by true kind of edit."""
    operators = metrics.operators
    abduction = metrics.abduction
    overall = operators.overall
    estimates = [overall.changed_accuracy, overall.unchanged_accuracy, None, abduction.accuracy]
    rows = [["all", *map(format_estimate, estimates)]]
    for kind, accuracy in operators.by_kind.items():
        estimates = [
            accuracy.changed_accuracy,
            accuracy.unchanged_accuracy,
            operators.transfer_by_kind[kind].changed_accuracy,
            abduction.by_kind[kind],
        ]
        rows.append([kind, *map(format_estimate, estimates)])
    return Table(["True kind", "changed", "unchanged", "transferred", "abduced"], rows)


def _build_recovery_table(metrics: ModelMetrics) -> Table:
    """Tabulate the mean number of fixations to recover, by agent and kind of change."""
    rows = []
    for agent_name, recovery in metrics.recovery.items():
        estimates = [recovery.fixation_count, *(recovery.by_kind[kind] for kind in EDIT_KIND_NAMES)]
        rows.append([agent_name, *(format_estimate(estimate, ".1f") for estimate in estimates)])
    return Table(["Agent", "all", *EDIT_KIND_NAMES], rows)


def _build_calibration_table(metrics: ModelMetrics) -> Table:
    """Tabulate the calibration error and type-2 AUROC of each query, by belief condition."""
    rows = []
    for condition, calibration in metrics.calibration.items():
        row = [condition]
        for summary in calibration.all_cells, calibration.foreground, calibration.locate:
            row += [format_estimate(summary.error, ".3f"), format_estimate(summary.auroc2, ".3f")]
        rows.append(row)
    return Table(["Belief", "all cells", "AUROC", "things", "AUROC", "locate", "AUROC"], rows)


def _build_plan_table(metrics: ModelMetrics) -> Table:
    """Tabulate the success and cost of plans of named operators, and of discovered ones."""
    plans_by_label = {
        "Move and Remove": metrics.solve.plans,
        "Discovered": metrics.solve_discovered.visible,
        "Discovered, absent color": metrics.solve_discovered.absent,
    }
    rows = [
        [
            label,
            format_estimate(plans.success_rate),
            format_estimate(plans.painting_fraction),
            format_estimate(plans.operator_count, ".2f"),
            format_estimate(plans.changed_fraction),
            format_estimate(plans.editor_call_count, ".0f"),
        ]
        for label, plans in plans_by_label.items()
    ]
    header = ["Plans using", "work", "merely paint", "operators", "area changed", "calls of M"]
    return Table(header, rows)


def _average_state_vectors(episode: Episode) -> dict[str, dict[str, float]]:
    """Average each dimension separately over the steps with a stale belief and the others.

    Returns:
        The means by legend label. A group without steps is omitted.
    """
    groups: dict[str, list[StateVector]] = {"out of date": [], "up to date": []}
    for step in episode.steps:
        if step.snapshot and step.snapshot.state_vector:
            name = "out of date" if step.error_rate > STALE_ERROR_RATE else "up to date"
            groups[name].append(step.snapshot.state_vector)
    return {
        f"{name} ({len(vectors)} fixations)": {
            dimension: fmean(vector.dimensions[dimension] for vector in vectors)
            for dimension in PARTS_BY_DIMENSION
        }
        for name, vectors in groups.items()
        if vectors
    }


def _encode_data_uri(contents: bytes, image_subtype: str) -> str:
    return f"data:image/{image_subtype};base64,{b64encode(contents).decode()}"


def _encode_png_uri(image: Image.Image) -> str:
    return _encode_data_uri(encode_png(image), "png")
