import json

import pytest

from secondsight.core.errors import InputError
from secondsight.metacog.model_file import SHIPPED_DIRECTORY
from secondsight.sim.metrics.schema import ModelMetrics, decode_metrics, encode_metrics


@pytest.fixture
def stored_metrics():
    """The scores in the shipped model's metrics.json, without the keys about its training."""
    stored = json.loads((SHIPPED_DIRECTORY / "metrics.json").read_text())
    for key in "training", "experience", "curves":
        del stored[key]
    return stored


def test_decode_metrics_maps_stored_keys_to_fields(stored_metrics):
    edit = decode_metrics(ModelMetrics, stored_metrics).edit
    assert edit.overall.error_rate.high == stored_metrics["edit"]["wrong"]["high"]
    assert edit.error_rate_by_chain_length[8] == stored_metrics["edit"]["wrong_after"]["8"]
    assert edit.unedited.excess_error_rate is None


def test_encode_metrics_reproduces_shipped_file(stored_metrics):
    actual = encode_metrics(decode_metrics(ModelMetrics, stored_metrics))
    assert json.dumps(actual) == json.dumps(stored_metrics)


@pytest.mark.parametrize(
    ("replacement", "expected_message"),
    [
        ({"edit": {}}, "edit: the metric 'changed' is missing"),
        ({"edit": []}, "edit: expected a dict"),
        ({"solve": {"works": {"value": 1}}}, "solve: works: an estimate must have the key 'low'"),
        ({"solve": {"works": {"value": "1"}}}, "solve: works: expected a number, got '1'"),
        ({"version": 2}, "reads up to 1"),
    ],
)
def test_decode_metrics_rejects_corrupt_or_newer_file(
    stored_metrics, replacement, expected_message
):
    with pytest.raises(InputError, match=expected_message):
        decode_metrics(ModelMetrics, stored_metrics | replacement)
