"""Confidence from agreement under input noise."""

import numpy as np
import pytest

import secondsight as ss


def test_agreement_matches_normal_distribution_and_checks_bounds():
    def predict_side(points):
        return np.where(points[:, 0] > 0, "right", "left")

    actual = ss.agreement(predict_side, [(0, 0), (0.1, 0), (0.9, 0)], spread=0.1, samples=2000)
    np.testing.assert_allclose(actual, [0.5, 0.841, 1], atol=0.03)
    with pytest.raises(ValueError, match="bounds"):
        ss.agreement(predict_side, [(200, 100)])


def test_agreement_refuses_scores_as_labels():
    with pytest.raises(ValueError, match="discrete labels"):
        ss.agreement(lambda points: points[:, 0], [(0.5, 0)])


def test_agreement_with_classifier_that_modifies_its_arrays():
    labels = np.zeros(2, bool)

    def predict_side(points):
        points -= 0.5
        return np.greater(points, 0, out=labels)

    actual = ss.agreement(predict_side, [0.5, 0.9], samples=400)
    np.testing.assert_allclose(actual, [0.5, 1], atol=0.08)
