"""The change detector's state machine."""

import jax.numpy as jnp
import pytest

from secondsight.agents.detector import DetectorParams, DetectorState, update_detector

PARAMS = DetectorParams(detection_threshold=0.5, timeout_steps=3.0, restart_threshold=0.01)


@pytest.mark.parametrize(
    ("counters", "probability", "expected_counters", "expected_info"),
    [
        pytest.param((0, 5), 0.9, (0, 6), (False, False, False), id="closed-unsurprising"),
        pytest.param((0, 5), 0.1, (1, 0), (True, False, True), id="closed-surprise"),
        pytest.param((0, 5), 0.001, (1, 0), (True, False, True), id="closed-extreme"),
        pytest.param((4, 1), 0.9, (5, 2), (False, False, False), id="open-unsurprising"),
        pytest.param((4, 1), 0.1, (5, 0), (True, False, False), id="open-surprise"),
        pytest.param((4, 1), 0.001, (1, 0), (True, True, True), id="open-extreme"),
    ],
)
def test_update_detector_transitions(counters, probability, expected_counters, expected_info):
    state = DetectorState(*map(jnp.array, counters))
    actual_state, actual_info = update_detector(PARAMS, state, jnp.array(probability))
    assert tuple(map(int, actual_state)) == expected_counters
    assert tuple(map(bool, actual_info)) == expected_info


@pytest.mark.parametrize(
    ("counters", "expected"), [((5, 2), False), ((5, 3), True), ((0, 9), False)]
)
def test_is_timed_out_requires_open_window_and_timeout(counters, expected):
    assert DetectorState(*map(jnp.array, counters)).is_timed_out(PARAMS) == expected
