"""d' and meta-d', against published values and a general-purpose optimizer."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.stats import norm

import secondsight as ss

# The counts of metadpy's first example, and of metaSDT's tests.
METADPY_COUNTS = [52, 32, 35, 37, 26, 12, 4, 2], [2, 5, 15, 22, 33, 38, 40, 45]
METASDT_COUNTS = [32, 23, 14, 9], [6, 13, 26, 33]


@pytest.mark.parametrize(
    ("counts", "pad", "expected"),
    [
        (METADPY_COUNTS, 1 / 8, (1.534994, 1.63376, 1.064343)),
        (METASDT_COUNTS, 1 / 4, (1.216178, 0.869807, 0.715197)),
        (METASDT_COUNTS, None, (1.216178, 0.869807, 0.715197)),
        (METASDT_COUNTS, 0, (1.234009, 0.885860, 0.717871)),
    ],
)
def test_meta_d_matches_published_values(counts, pad, expected):
    fit = ss.meta_d(*counts, pad=pad)
    assert (fit.d_prime, fit.meta_d, fit.m_ratio) == pytest.approx(expected, abs=1e-4)
    assert fit.reason is None


def test_meta_d_auroc2_matches_published_values():
    assert ss.meta_d(*METADPY_COUNTS).auroc2 == pytest.approx(0.737016, abs=1e-6)
    assert ss.meta_d(*np.add(METADPY_COUNTS, 0.5)).auroc2 == pytest.approx(0.7278, abs=1e-4)


def compute_rating_probabilities(d_prime, criteria):
    """Return the probability of each response cell, for stimulus S1 and for S2."""
    boundaries = [-np.inf, *criteria, np.inf]
    return [-np.diff(norm.sf(boundaries, mean)) for mean in (-d_prime / 2, d_prime / 2)]


def test_meta_d_of_biased_ideal_observer_has_unit_m_ratio():
    probabilities = compute_rating_probabilities(1.3, [-1.1, -0.2, 0.6, 0.9, 2.0])
    fit = ss.meta_d(*np.multiply(probabilities, 1000), pad=0)
    assert (fit.d_prime, fit.m_ratio) == pytest.approx((1.3, 1.0), abs=1e-4)


def fit_meta_d_with_scipy(counts):
    """Fit one subject's counts, of shape [2, 6], with a general-purpose optimizer."""
    z_scores = norm.ppf(counts[:, 3:].sum(axis=1) / counts.sum(axis=1))
    relative_criterion = -z_scores.mean() / (z_scores[1] - z_scores[0])

    def compute_negative_log_likelihood(parameters):
        meta_d, *log_gaps = parameters
        center = meta_d * relative_criterion
        offsets_below, offsets_above = np.exp(log_gaps).reshape(2, 2).cumsum(axis=1)
        criteria = [*center - offsets_below[::-1], center, *center + offsets_above]
        joint = np.reshape(compute_rating_probabilities(meta_d, criteria), (4, 3))
        conditional = joint / joint.sum(axis=1, keepdims=True)
        return -(counts.reshape(4, 3) * np.log(conditional)).sum()

    return minimize(compute_negative_log_likelihood, [1, -1, -1, -1, -1]).x[0]


def test_meta_d_of_many_subjects_matches_general_optimizer():
    rng = np.random.default_rng(0)
    probabilities = compute_rating_probabilities(1.6, [-1.5, -0.4, 0.3, 0.5, 1.7])
    s1_counts, s2_counts = (rng.multinomial(40, row, 12) for row in probabilities)
    padded_counts = np.stack([s1_counts, s2_counts], axis=1) + 1 / 6
    expected = [fit_meta_d_with_scipy(counts) for counts in padded_counts]
    np.testing.assert_allclose(ss.meta_d(s1_counts, s2_counts).meta_d, expected, atol=1e-3)


def test_meta_d_interval_shrinks_with_square_root_of_trial_count():
    wide = ss.meta_d(*METADPY_COUNTS).intervals["meta_d"]
    narrow = ss.meta_d(*np.multiply(METADPY_COUNTS, 16)).intervals["meta_d"]
    assert wide.low < narrow.low < narrow.value < narrow.high < wide.high
    assert (wide.high - wide.low) / (narrow.high - narrow.low) == pytest.approx(4, rel=0.15)


@pytest.mark.parametrize(
    ("counts", "expected_reason"),
    [
        (([0, 0, 5, 1], [0, 0, 0, 6]), "only one response"),
        (([5, 5, 0, 0], [0, 0, 5, 5]), "no errors"),
        (([0, 9, 2, 0], [0, 1, 8, 0]), "never varies"),
        (([3, 4, 2, 1], [0, 0, 0, 0]), "no trials"),
        (([5, 5, 6, 4], [4, 6, 5, 5]), "d' is under"),
    ],
)
def test_meta_d_gives_reason_when_not_estimable(counts, expected_reason):
    fit = ss.meta_d(*counts)
    assert np.isnan([fit.meta_d, fit.m_ratio]).all()
    assert expected_reason in fit.reason


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (([1, 2, 3, 4], [1, 2]), "same shape"),
        (([1, 2, 3], [1, 2, 3]), "two counts for each"),
        (([1, 2, 3, -4], [1, 2, 3, 4]), "not negative"),
        (([1, 2, 3, np.nan], [1, 2, 3, 4]), "finite"),
        ((*METASDT_COUNTS, -1), "pad"),
    ],
)
def test_meta_d_refuses_invalid_counts(arguments, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        ss.meta_d(*arguments)


@pytest.mark.parametrize("divisor", [200, 400, 2])
def test_meta_d_accepts_proportions_and_percentages(divisor):
    proportions = np.divide(METADPY_COUNTS, divisor)
    fit = ss.meta_d(*proportions)
    assert fit.d_prime == pytest.approx(norm.ppf(156 / 200) - norm.ppf(44 / 200))
    assert fit.meta_d == pytest.approx(ss.meta_d(*METADPY_COUNTS, pad=0).meta_d, abs=1e-3)
    with pytest.raises(ValueError, match="intervals need trial counts"):
        _ = fit.intervals
    with pytest.raises(ValueError, match="needs trial counts"):
        ss.meta_d(*proportions, pad=0.125)


def test_meta_d_pads_group_mean_counts_but_not_proportions():
    counts = np.array([[40.5, 30, 15, 0, 0, 0], [0, 4, 9.5, 15, 30, 40]])
    fit = ss.meta_d(*np.stack([counts, counts / 200], axis=1))
    np.testing.assert_allclose(fit.meta_d, [2.19, np.nan], atol=0.01)


@pytest.mark.parametrize(
    ("counts", "expected_message"),
    [
        (np.ma.masked_equal([1, 2, 3, 99], 99), "masked"),
        ([True, False, True, True], "booleans"),
        ([1, 2, 3, 4j], "real numbers"),
        ([[1, 2], [3]], "rectangular"),
    ],
)
def test_meta_d_refuses_invalid_array(counts, expected_message):
    with pytest.raises(ValueError, match=f"nR_S1 .*{expected_message}"):
        ss.meta_d(counts, [1, 2, 3, 4])
