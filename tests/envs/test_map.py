"""The score and the probe of Map-v0."""

import gymnasium
import numpy as np
import pytest

import secondsight as ss

TASK = ss.task("Map-v0")
COLOR_COUNT = 7
ONE_HOT = np.eye(COLOR_COUNT)


def compute_score(probabilities, true_color):
    return float(TASK.score_prediction(np.float32(probabilities), true_color))


def test_score_prediction_is_zero_for_explicit_or_omitted_prior():
    for color in range(COLOR_COUNT):
        assert compute_score(np.zeros(COLOR_COUNT), color) == 0
        assert compute_score(-np.ones(COLOR_COUNT), color) == 0
        assert compute_score(TASK.prior, color) == pytest.approx(0, abs=1e-6)


def test_score_prediction_equals_brier_skill():
    probabilities = np.random.default_rng(0).dirichlet(np.ones(COLOR_COUNT))
    prior = TASK.prior
    for color, outcome in enumerate(ONE_HOT):
        error_reduction = ((prior - outcome) ** 2).sum() - ((probabilities - outcome) ** 2).sum()
        expected = error_reduction / (1 - prior @ prior)
        assert compute_score(probabilities, color) == pytest.approx(expected, abs=1e-5)
    certain_scores = [compute_score(ONE_HOT[color], color) for color in range(COLOR_COUNT)]
    assert prior @ certain_scores == pytest.approx(1)


def test_score_prediction_is_maximal_for_true_probabilities():
    rng = np.random.default_rng(0)
    true_probabilities = rng.dirichlet(np.ones(COLOR_COUNT))
    arbitrary = rng.uniform(-1, 2, (20, COLOR_COUNT))
    nearby = true_probabilities + rng.normal(0, 0.03, (20, COLOR_COUNT))

    def compute_mean_score(prediction):
        scores = [compute_score(prediction, color) for color in range(COLOR_COUNT)]
        return true_probabilities @ scores

    best_other_score = max(map(compute_mean_score, [*arbitrary, *nearby]))
    assert compute_mean_score(true_probabilities) > best_other_score


def test_step_scores_previous_probe_before_scene_changes():
    env = gymnasium.make("secondsight/Map-v0", change_rate=0.5)
    observation, _ = env.reset(seed=0)
    probed_colors = set()
    for _ in range(60):
        [color] = env.unwrapped.scene.sense([observation["probe"]])
        probed_colors.add(color)
        observation, reward, *_ = env.step([0, 0, *ONE_HOT[color]])
        assert reward == pytest.approx(compute_score(ONE_HOT[color], color))
    assert len(probed_colors) > 2
