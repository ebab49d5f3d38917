import math

import jax
import pytest

from secondsight.envs.worlds import World
from secondsight.metacog.networks.baselines import FloodFillEditor
from secondsight.sim.metrics.editing import measure_edits
from secondsight.sim.metrics.schema import encode_metrics
from secondsight.viewer.tables import build_edit_table


@pytest.mark.slow
def test_measure_edits_with_identity_editor_equals_unedited(identity_model, validation_cases):
    metrics = measure_edits(identity_model, World(), validation_cases, jax.random.key(0))
    overall = metrics.overall
    assert overall.changed_accuracy == metrics.unedited.changed_accuracy
    assert overall.changed_accuracy.value < 0.04
    assert overall.unchanged_accuracy.value > 0.98
    assert metrics.refitted.changed_accuracy.value > 0.96
    assert overall.error_rate == pytest.approx(metrics.error_rate_by_chain_length[1])
    assert metrics.error_rate_by_chain_length[8].value > 2 * overall.error_rate.value
    assert math.isnan(metrics.by_kind["add"].uncovered_accuracy.value)


@pytest.mark.slow
def test_measure_edits_stores_and_tabulates_scripted_baseline(identity_model, validation_cases):
    scripted_editor = FloodFillEditor(identity_model.family)
    cases = jax.tree.map(lambda leaf: leaf[:4], validation_cases)
    metrics = measure_edits(
        identity_model, World(), cases, jax.random.key(0), scripted_editor=scripted_editor
    )
    scripted_accuracy = metrics.scripted.overall.changed_accuracy.value
    assert metrics.overall.changed_accuracy.value < 0.1 < 0.7 < scripted_accuracy
    rows = {label: cells for label, *cells in build_edit_table(encode_metrics(metrics)).rows}
    assert rows["Scripted, all kinds"][0] == f"{scripted_accuracy:.1%}"
