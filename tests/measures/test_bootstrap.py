"""Estimates and their bootstrap intervals."""

import json
import pickle

import numpy as np
import pytest

from secondsight.measures.bootstrap import estimate_mean, estimate_purity, estimate_ratio


def test_estimate_mean_matches_normal_interval():
    values = np.random.default_rng(1).normal(3, 2, 400)
    mean = values.mean()
    half_width = 1.96 * values.std() / 20
    expected = {"value": mean, "low": mean - half_width, "high": mean + half_width}
    assert estimate_mean(values) == pytest.approx(expected, abs=0.03)


def test_estimate_ratio_pools_cases():
    assert estimate_ratio(np.array([1, 0, 90]), np.array([10, 0, 90]))["value"] == 0.91


def test_estimate_mean_of_empty_sample_is_undefined():
    actual = estimate_mean(np.array([]))
    assert actual == {"value": None, "low": None, "high": None}
    assert np.isnan([actual.value, actual.low, actual.high]).all()
    assert (actual - actual)["value"] is None


def test_estimate_properties_json_and_pickle_agree():
    estimate = estimate_mean(np.arange(10))
    expected = {"value": estimate.value, "low": estimate.low, "high": estimate.high}
    assert json.loads(json.dumps(estimate)) == expected
    unpickled = pickle.loads(pickle.dumps(estimate))
    assert unpickled - estimate == {"value": 0, "low": 0, "high": 0}


def test_estimate_difference_cancels_shared_variance():
    shared_term, own_term = np.random.default_rng(1).normal(0, (10, 0.1), (400, 2)).T
    unpaired = estimate_mean(shared_term + own_term + 0.1)
    difference = unpaired - estimate_mean(shared_term)
    assert difference == pytest.approx(estimate_mean(own_term + 0.1))
    assert difference["low"] > 0 > unpaired["low"]


def test_estimate_purity_counts_majority_class_of_each_cluster():
    clusters = np.array([0, 0, 0, 0, 5, 5, 5, 7])
    classes = np.array([1, 1, 1, 0, 2, 3, 2, 1])
    assert estimate_purity(clusters, classes)["value"] == 6 / 8
