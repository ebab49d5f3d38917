"""Pooling rules, role assignment, the debate's fault check, and the judge."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import ndtri

from secondsight.agents.teams.debate import Debate, DebateFixation, find_faults
from secondsight.agents.teams.judge import take_advice
from secondsight.agents.teams.pooling import opt_in, select_majority, select_most_confident
from secondsight.agents.teams.roles import ROLE_WEIGHTS, assign_roles
from secondsight.core.state_vector import StateVector
from secondsight.metacog.monitoring.gate import GATE_FEATURES

KEY = jax.random.key(0)


@pytest.mark.parametrize("weaker_d_prime", [1.0, 0.7, 0.3])
def test_select_most_confident_pair_reaches_published_sensitivity(weaker_d_prime):
    stimuli = np.arange(400_000) % 2
    noise = np.random.default_rng(0).normal(size=(2, len(stimuli)))
    probabilities = jax.nn.sigmoid(np.outer((1, weaker_d_prime), stimuli - 0.5) + noise)
    reports = jnp.stack([1 - probabilities, probabilities], axis=2)
    responses = np.asarray(select_most_confident(KEY, reports).colors)
    actual = ndtri(responses[stimuli == 1].mean()) - ndtri(responses[stimuli == 0].mean())
    assert actual == pytest.approx((1 + weaker_d_prime) / 2**0.5, rel=0.02)
    assert (actual > 1) == (weaker_d_prime > 0.414)


def test_select_majority_outvotes_most_confident_unless_abstaining():
    reports = jnp.array([[[0.1, 0.6, 0.3]], [[0.1, 0.8, 0.1]], [[0.0, 0.0, 1.0]]])
    majority = select_majority(KEY, reports)
    assert majority.colors.item() == 1
    assert majority.confidence.item() == pytest.approx(0.7, abs=5e-4)
    assert select_most_confident(KEY, reports).colors.item() == 2
    is_voting = jnp.array([[False], [False], [True]])
    assert select_majority(KEY, reports, is_voting=is_voting).colors.item() == 2


def test_opt_in_selects_highest_scores():
    scores = jnp.array([[0.2, 0.9, 0.5], [0.7, 0.1, 0.8]])
    assert opt_in(scores, 2).tolist() == [[False, True, True], [True, False, True]]


def test_assign_roles_matches_exhaustive_search():
    reactions = np.random.default_rng(0).uniform(size=(6, len(GATE_FEATURES)))
    dimensions = [StateVector.from_values(row, thinking=False).dimensions for row in reactions]

    def compute_total_fit(members):
        return sum(
            weight * dimensions[member][name]
            for weights, member in zip(ROLE_WEIGHTS.values(), members, strict=True)
            for name, weight in weights.items()
        )

    expected = max(itertools.permutations(range(6), 5), key=compute_total_fit)
    assert tuple(assign_roles(reactions).values()) == expected


def test_find_faults_reports_each_fault():
    debate = Debate(
        np.zeros((1, 2)), np.array([[0.9, 0.1]]), looks=[DebateFixation(0, 1)], flagged=(0,)
    )
    assert len(find_faults(debate, np.array([2, 1]), np.array([9.0, 0.0]))) == 3
    debate.looks = [DebateFixation(0, 0)]
    assert find_faults(debate, np.array([2, 0]), np.array([9.0, 9.0])) == ()


def test_take_advice_ignores_noisy_advisor_and_current_outcome():
    rng = np.random.default_rng(0)
    probabilities = rng.uniform(0.05, 0.95, 600)
    own = jnp.asarray(probabilities)
    advice = jnp.asarray(rng.uniform(0.05, 0.95, 600))
    outcomes = jnp.asarray(rng.uniform(size=600) < probabilities)
    final = take_advice(own, advice, outcomes)
    assert abs(final - own)[300:].mean() < 0.06 < abs(final - own)[:5].mean()
    flipped_outcomes = outcomes.at[-1].set(~outcomes[-1])
    assert take_advice(own, advice, flipped_outcomes)[-1] == final[-1]
