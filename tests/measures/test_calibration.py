"""Calibration measures, against their direct definitions."""

import numpy as np
import pytest
from scipy.stats import mannwhitneyu

import secondsight as ss


@pytest.fixture(scope="module")
def overconfident_answers():
    rng = np.random.default_rng(0)
    confidence = rng.beta(4, 1, 30_000)
    return confidence, rng.random(30_000) < confidence**2


def test_calibration_matches_direct_definitions(overconfident_answers):
    confidence, is_correct = overconfident_answers
    order = np.argsort(confidence)
    bin_confidences = confidence[order].reshape(15, -1).mean(axis=1)
    bin_accuracies = is_correct[order].reshape(15, -1).mean(axis=1)
    u_statistic = mannwhitneyu(confidence[is_correct], confidence[~is_correct]).statistic
    expected_auroc = u_statistic / is_correct.sum() / (~is_correct).sum()
    risks = (~is_correct[order[::-1]]).cumsum() / np.arange(1, len(order) + 1)

    actual = ss.calibration(confidence, is_correct)
    np.testing.assert_allclose(actual.reliability.T, [bin_confidences, bin_accuracies])
    assert actual.error["value"] == pytest.approx(abs(bin_confidences - bin_accuracies).mean())
    assert actual.brier["value"] == pytest.approx(((confidence - is_correct) ** 2).mean())
    assert actual.skill["value"] == pytest.approx(1 - actual.brier["value"] / is_correct.var())
    assert actual.auroc2["value"] == pytest.approx(expected_auroc, abs=1e-4)
    assert actual.risk["value"] == pytest.approx(risks.mean(), abs=1e-3)


def test_calibration_puts_confidence_of_one_in_top_bin():
    actual = ss.calibration(np.linspace(0, 1, 150), np.ones(150))
    assert len(actual.reliability) == 15
    assert actual.error["value"] == pytest.approx(0.5)


def test_calibration_of_constant_confidence_with_sorted_outcomes():
    actual = ss.calibration([0.75] * 400, [1] * 300 + [0] * 100)
    assert actual.error["value"] == pytest.approx(0)
    assert actual.auroc2["value"] == pytest.approx(0.5)
    assert actual.skill["value"] == pytest.approx(0)


def test_calibration_without_errors_has_interval_but_no_auroc():
    actual = ss.calibration([0.9] * 20, [True] * 20)
    assert actual.auroc2["value"] is None
    assert actual.accuracy == {"value": 1, "low": 1, "high": 1}


def test_calibration_interval_ignores_duplicates_within_group(overconfident_answers):
    confidence, is_correct = (values[:200] for values in overconfident_answers)
    actual = ss.calibration(confidence.repeat(9), is_correct.repeat(9), np.arange(200).repeat(9))
    assert actual.brier == pytest.approx(ss.calibration(confidence, is_correct).brier)


def test_calibration_accepts_correct_as_text():
    assert ss.calibration([0.9, 0.6], ["1", "0"]).accuracy["value"] == 0.5


@pytest.mark.parametrize(
    "labels", [["a", "b" * 20_000], [1, "b"], [1, 2]], ids=["text", "mixed", "int"]
)
def test_calibration_accepts_group_label_types(labels):
    actual = ss.calibration([0.9] * 4, [1, 0, 1, 0], labels * 2)
    assert actual.accuracy == {"value": 0.5, "low": 0, "high": 1}


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (([80], [1]), "probability"),
        (([np.nan], [1]), "NaN"),
        (([1], [2]), "0 or 1"),
        (([1], []), "shape"),
        (([[0.7, 0.3], [0.2, 0.8]], [[1, 0], [1, 0]]), "class probabilities"),
        ((np.ma.masked_equal([0.9, 0], 0), [1, 0]), "masked"),
        (([0.9, 0.6], [1, 0], [1, np.nan]), "groups must not contain NaN"),
        (([0.9, 0.6], [1, 0], [[1], [2]]), r"groups .* got \(2, 1\)"),
    ],
)
def test_calibration_refuses_invalid_arguments(arguments, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        ss.calibration(*arguments)
