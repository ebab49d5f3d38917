import jax.numpy as jnp
import numpy as np
import pytest

from secondsight.core.fixations import Fixations
from secondsight.core.geometry import interpolate_bilinear, lattice
from secondsight.metacog.networks.change_posteriors import (
    ObservationLikelihood,
    compute_disc_posterior,
    compute_shift_posterior,
)

NODE_X, NODE_Y = np.meshgrid(*[np.linspace(-1, 1, 16, dtype=np.float32)] * 2)
RADIUS = 0.35
FIXATION_COUNT = 61  # not a multiple of 8, so that the likelihoods are padded


def observe_disc(x, y, *, count=FIXATION_COUNT):
    """Return noise-free evidence of a disc that is centered at (x, y)."""
    points = lattice(8)[:count]
    is_inside = jnp.hypot(points[:, 0] - x, points[:, 1] - y) < RADIUS
    evidence = Fixations.from_arrays(points, is_inside.astype(int))
    return ObservationLikelihood(evidence, 1.0 * is_inside, 1.0 * ~is_inside)


def test_compute_shift_posterior_locates_moved_object():
    margin = jnp.clip(30 * (RADIUS - jnp.hypot(NODE_X + 0.2, NODE_Y - 0.1)), -4, 6)
    posterior = compute_shift_posterior(margin, observe_disc(0.3, -0.2))
    is_covered = posterior.planes[0] > 0
    center = [NODE_X[is_covered].mean(), NODE_Y[is_covered].mean()]
    np.testing.assert_allclose(center, [0.3, -0.2], atol=0.08)

    out_of_range = compute_shift_posterior(margin, observe_disc(0.9, -0.9))
    assert posterior.log_evidence > out_of_range.log_evidence


@pytest.mark.parametrize("size", [8, 16, 32])
def test_compute_disc_posterior_covers_observed_object(size):
    (log_odds,) = compute_disc_posterior(size, observe_disc(0.4, -0.3)).planes
    points = jnp.array([[0.4, -0.3], [-0.3, 0.4]])
    at_center, at_transposed_center = interpolate_bilinear(log_odds[None], points)[0]
    assert at_center > 0 > at_transposed_center


def test_compute_disc_posterior_ignores_invalid_rows():
    likelihood = observe_disc(0.4, -0.3)
    evidence = likelihood.evidence.apply_mask(jnp.arange(FIXATION_COUNT) < 30)
    actual = compute_disc_posterior(16, likelihood._replace(evidence=evidence))
    expected = compute_disc_posterior(16, observe_disc(0.4, -0.3, count=30))
    np.testing.assert_allclose(actual.planes, expected.planes, atol=1e-3)
