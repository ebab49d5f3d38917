"""The mixture, its model selection and the samples of the prior, on synthetic candidates."""

import jax
import numpy as np
import pytest
from scipy.linalg import expm
from scipy.stats import kstest, multivariate_normal

from secondsight.metacog.discovery.polytope.candidates import Candidates
from secondsight.metacog.discovery.polytope.changes import (
    STRUCTURES,
    Structure,
    compute_linear_map,
)
from secondsight.metacog.discovery.polytope.mixture import Component, compute_posterior
from secondsight.metacog.discovery.polytope.sampling import (
    CodeMembers,
    build_change_prior,
    sample_kernel_density,
)
from secondsight.metacog.discovery.polytope.search import MixtureSearch

COPY = STRUCTURES.index(Structure(writes_copy=True))
NOISE = 0.02
TRANSLATION = 0.35 * np.eye(6)[:, :2]
ROTATION = 0.8 * np.eye(6)[:, 2:3]
SHEAR = np.array([[0, 0, -0.3, 0, 0, 0.3]]).T


def build_candidates(coordinates):
    """Wrap coordinates in candidates that are equally good, and have an error of `NOISE`."""
    shape = coordinates.shape[:-1]
    return Candidates(
        structure=np.full(shape, COPY),
        cost=np.zeros(shape),
        coordinates=coordinates,
        precision=np.broadcast_to(np.eye(6) / NOISE**2, (*shape, 6, 6)),
        at=np.zeros((*shape, 2)),
        color=np.zeros(shape, int),
    )


def compute_projector(loadings):
    return loadings @ np.linalg.pinv(loadings)


@pytest.mark.parametrize("flips", [False, True])
@pytest.mark.parametrize("linear", [(3.1, 0.4, 0, 0), (-0.3, 0, 0, 0.3), (0.2, -0.5, 0.9, -0.6)])
def test_compute_linear_map_matches_scipy(linear, flips):
    a, b, c, d = linear
    expected = expm([[b + c, d - a], [d + a, b - c]]) @ np.diag([-1 if flips else 1, 1])
    actual = jax.jit(compute_linear_map)(np.array([0, 0, *linear], np.float32), flips)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_compute_posterior_near_mean_matches_gaussian_marginal():
    coordinates = np.array([[0.02, -0.03, 0, 0, 0.001, 0]])
    posterior = compute_posterior(
        Component(COPY, np.zeros(6), TRANSLATION), build_candidates(coordinates)
    )
    covariance = TRANSLATION @ TRANSLATION.T + NOISE**2 * np.eye(6)
    peak = multivariate_normal(cov=NOISE**2 * np.eye(6)).logpdf(np.zeros(6))
    expected = multivariate_normal(cov=covariance).logpdf(coordinates) - peak
    np.testing.assert_allclose(posterior.log_likelihood, expected, atol=0.01)
    np.testing.assert_allclose(TRANSLATION @ posterior.latents[0], [0.02, -0.03, 0, 0, 0, 0], 0.01)


def test_select_components_recovers_subspaces_despite_decoy_candidates():
    rng = np.random.default_rng(0)
    subspaces = [TRANSLATION, ROTATION, SHEAR]
    counts = [120, 80, 40]
    true = np.vstack(
        [
            rng.normal(size=(count, loadings.shape[1])) @ loadings.T
            for loadings, count in zip(subspaces, counts, strict=True)
        ]
    )
    true += rng.normal(0, NOISE, true.shape)
    decoys = true + rng.normal(0, [0.05, 0.05, 2, 0.2, 0.2, 0.2], true.shape)
    search = MixtureSearch(build_candidates(np.stack([decoys, true], axis=1)))
    mixture = search.select_components(np.zeros(len(true), int), max_count=6)

    assert [fitted.component.rank for fitted in mixture] == [2, 1, 1]
    for fitted, expected in zip(mixture, subspaces, strict=True):
        actual = compute_projector(fitted.component.loadings)
        np.testing.assert_allclose(actual, compute_projector(expected), atol=0.05)
    labels = search.compute_responsibilities(mixture).argmax(axis=0)
    assert (labels == np.repeat(range(3), counts)).mean() > 0.85


def test_sample_kernel_density_keeps_marginals_and_dependence():
    x = np.random.default_rng(0).uniform(-1.7, 1.7, 400)
    samples = sample_kernel_density(np.column_stack([x, -x]), 512)
    assert kstest(samples[:, 0], x).statistic < 0.04
    assert np.corrcoef(samples.T)[0, 1] < -0.9


def test_build_change_prior_gives_each_code_its_frequency_and_subspace():
    no_rows = np.zeros((0, 47))
    angles = np.random.default_rng(0).normal(size=(50, 1))
    prior = build_change_prior(
        [
            CodeMembers(
                0, 0.7, Component(COPY, np.zeros(6), ROTATION), angles @ ROTATION.T, no_rows
            ),
            CodeMembers(
                1, 0.3, Component(0, np.zeros(6), np.zeros((6, 0))), np.zeros((9, 6)), no_rows
            ),
        ]
    )
    changes = jax.device_get(prior.object_changes)
    np.testing.assert_allclose(np.bincount(changes.code, changes.weight), [0.7, 0.3], atol=1e-5)
    assert changes.writes_copy.sum() == len(changes.code) - 1
    products = changes.linear @ changes.linear.swapaxes(1, 2)
    np.testing.assert_allclose(products, np.broadcast_to(np.eye(2), products.shape), atol=1e-4)
    assert not changes.translation.any()
    assert not prior.new_shapes.weight.any()
