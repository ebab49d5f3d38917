"""The shipped model's calibrator."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import secondsight as ss
from secondsight.core.palette import BACKGROUND
from secondsight.forward_models.family import expect

pytestmark = pytest.mark.optimized


def compute_foreground_calibration_error(mind, cases, points, *, estimator):
    """Score an estimator on the predicted foreground of each (scene, belief) in `cases`."""
    confidences = []
    is_correct = []
    for scene, belief in cases:
        predicted = mind.expect(belief, points).argmax(axis=1)
        is_foreground = predicted != BACKGROUND
        confidences.append(mind.confidence(belief, points, by=estimator)[is_foreground])
        is_correct.append((predicted == scene.sense(points))[is_foreground])
    return ss.calibration(np.concatenate(confidences), np.concatenate(is_correct)).error["value"]


def test_calibrator_preserves_color_order(mind, grid_points):
    belief = 4 * jax.random.normal(jax.random.key(0), (7, 16, 16))
    uncalibrated = expect(mind.model.family, belief, jnp.array(grid_points))
    calibrated = mind.expect(belief, grid_points)
    np.testing.assert_array_equal(np.argsort(-calibrated)[:, :2], np.argsort(-uncalibrated)[:, :2])
    assert abs(uncalibrated - calibrated).max() > 0.05


def test_calibrator_lowers_calibration_error(mind, sample_points, grid_points):
    scenes = [ss.Scene.random(seed) for seed in range(24)]
    cases = [(scene, mind.learn(sample_points, scene.sense(sample_points))) for scene in scenes]
    calibrated = compute_foreground_calibration_error(mind, cases, grid_points, estimator="learned")
    baseline = compute_foreground_calibration_error(mind, cases, grid_points, estimator="softmax")
    assert calibrated < min(0.01, baseline / 2)


def test_expect_is_calibrated_after_16_fixations(mind, sample_points, grid_points):
    confidences = []
    is_correct = []
    for seed in range(96):
        scene = ss.Scene.random(seed)
        points = sample_points[16 * seed : 16 * (seed + 1)]
        probabilities = mind.expect(mind.learn(points, scene.sense(points)), grid_points)
        confidences.append(probabilities.max(axis=1))
        is_correct.append(probabilities.argmax(axis=1) == scene.sense(grid_points))
    result = ss.calibration(confidences, is_correct)
    assert result.error["value"] < 0.03
    assert result.auroc2["value"] > 0.8
