"""The Gaussian process baseline, against a direct computation of its posterior."""

import jax
import jax.numpy as jnp
import numpy as np

from secondsight.agents.gaussian_process import GaussianProcessRule, build_gaussian_process_agent
from secondsight.forward_models.grid import GridFamily


def compute_kernel(first_points, second_points):
    squared_distances = ((first_points[:, None] - second_points) ** 2).sum(axis=2)
    return np.exp(-squared_distances / (2 * 0.3**2))


def test_compute_acquisition_equals_straddle_of_exact_posterior(sample_points):
    family = GridFamily()
    agent = build_gaussian_process_agent(family)
    rule = GaussianProcessRule(
        family, length_scale=0.3, prior_mean=-0.5, noise_variance=0.1, exploration_weight=2.0
    )
    points = sample_points[:6]
    sensations = np.array([1, 0, 1, 0, 0, 2])
    query_points = sample_points[6:50]
    state = agent.init(family.blank())
    observe = jax.jit(agent.observe)
    for point, sensation in zip(points, sensations, strict=True):
        state = observe(state, jnp.array(point), jnp.array(sensation))

    cross_covariance = compute_kernel(points, query_points)
    weights = np.linalg.solve(compute_kernel(points, points) + 0.1 * np.eye(6), cross_covariance)
    mean = -0.5 + (np.where(sensations > 0, 1, -1) + 0.5) @ weights
    standard_deviation = np.sqrt(1 - (cross_covariance * weights).sum(axis=0))
    actual = rule.compute_acquisition(state, jnp.array(query_points))
    np.testing.assert_allclose(actual, 2 * standard_deviation - abs(mean), atol=1e-4)
