"""The weight of advice and its dual-hurdle fit."""

import numpy as np
import pytest

import secondsight as ss


def test_advice_taking_matches_manual_calculation():
    actual = ss.advice_taking([10, 10, 10, 10, 10], [20, 20, 0, 20, 10], [10, 20, 7.5, 30, 15])
    assert actual.weight["value"] == pytest.approx((0 + 1 + 0.25 + 1) / 4)
    assert actual.decline["value"] == 0.25
    assert actual.compromise["value"] == 0.25
    assert actual.adopt["value"] == 0.5
    assert actual.beta is None


def test_advice_taking_recovers_simulated_judge():
    trial_count = 20_000
    rng = np.random.default_rng(0)
    decisions = rng.choice(3, trial_count, p=(0.3, 0.1, 0.6))
    final = np.choose(decisions, (0, 1, rng.beta(6, 9, trial_count)))
    actual = ss.advice_taking(np.zeros(trial_count), np.ones(trial_count), final)
    assert actual.decline.value == pytest.approx(0.3, abs=0.01)
    assert actual.adopt.value == pytest.approx(0.1, abs=0.01)
    assert actual.beta == pytest.approx((6, 9), rel=0.05)


def test_advice_taking_is_undefined_when_advice_equals_initial():
    assert ss.advice_taking([1], [1], [2]).weight["value"] is None


def test_advice_taking_orders_groups_as_text():
    groups = np.arange(1, 13)
    estimates = np.zeros(12), np.ones(12), (groups / 12) ** 2
    expected = ss.advice_taking(*estimates, groups.astype(str)).weight
    assert ss.advice_taking(*estimates, groups).weight == expected
    assert (expected["low"], expected["high"]) == pytest.approx((0.21237, 0.55564), abs=1e-5)


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (([1], [np.nan], [2]), "finite"),
        (([0.2, 0.5], [80, 90], [0.3, 0.7]), "one scale"),
        (([20, 50], [80, 90], [0.3, 0.7]), "one scale"),
        (([1, 2], [[3], [4]], [2, 3]), "same shape"),
        (([1, 2], np.ma.masked_equal([3, 99], 99), [2, 3]), "advice has masked"),
    ],
)
def test_advice_taking_refuses_invalid_arrays(arguments, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        ss.advice_taking(*arguments)
