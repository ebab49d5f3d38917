"""Bayesian posteriors over simple changes of a scene, which are inputs of the reviser.

Where an object moved to, or how large a new one is, depends on fixations that lie far apart. Small
convolutions learn that slowly, so a fixed set of shifts and discs is scored against the evidence.
"""

from functools import cache, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from secondsight.core.backend import AnyArray, get_namespace
from secondsight.core.fixations import Fixations
from secondsight.core.geometry import build_mesh_points
from secondsight.core.precision import use_float32_matmul
from secondsight.metacog.networks.grid_features import Plane

ABSENT_MARGIN = -4.0  # a color's margin where it is certainly absent
LIKELIHOOD_FLOOR = 0.003  # so that no single sensation rules a hypothesis out

_SHIFTS = np.linspace(-0.7, 0.7, 21, dtype=np.float32)  # along each axis
_DISC_RADII = np.array([0.18, 0.26, 0.34, 0.43], np.float32)
_DISC_RESOLUTION = 16  # disc centers along each axis
_DISC_CENTER_EXTENT = 0.9
_DISC_EDGE_WIDTH = 0.04
# Logarithms are slow, so likelihoods are first multiplied in groups, too small to underflow.
_PRODUCT_GROUP_SIZE = 8


class ObservationLikelihood(NamedTuple):
    """The likelihood of each sensation, given whether a hypothesized object covers its point.

    Attributes:
        evidence: The fixations. Invalid rows are ignored.
        if_covered: The probability of each sensation if the object covers its point.
        if_uncovered: The probability if it does not.
    """

    evidence: Fixations
    if_covered: Float[Array, "n"]
    if_uncovered: Float[Array, "n"]


class ChangePosterior(NamedTuple):
    """The posterior over one kind of change.

    Attributes:
        planes: Where the object now is. The first plane is the scaled log odds of covering a node.
        log_evidence: The log of the mean likelihood of the hypotheses.
    """

    planes: list[Plane]
    log_evidence: Float[Array, ""]


@use_float32_matmul
def compute_shift_posterior(margin: Plane, likelihood: ObservationLikelihood) -> ChangePosterior:
    """Infer where an object has moved to, with a uniform prior over 21 x 21 shifts.

    Args:
        margin: The object before the move. It is positive inside the object, and at least
            `ABSENT_MARGIN` outside it.
        likelihood: The evidence after the move.

    Returns:
        The posterior. Its second plane is the mean shifted margin, rescaled.
    """
    size = len(margin)
    height = margin - ABSENT_MARGIN  # zero where absent, as it is beyond the boundary
    source_coordinates = likelihood.evidence.points.T[:, :, None] - _SHIFTS[None, None]
    x_weights, y_weights = _compute_interpolation_weights(source_coordinates, size)
    point_margins = jnp.einsum("nyu,nxu->nyx", y_weights @ height, x_weights) + ABSENT_MARGIN
    coverage = jax.nn.sigmoid(1.2 * point_margins).reshape(len(point_margins), -1)
    probabilities, log_evidence = _score_hypotheses(likelihood, coverage)
    source_nodes = jnp.linspace(-1, 1, size)[None] - _SHIFTS[:, None]
    shift_matrices = _compute_interpolation_weights(source_nodes, size)

    def average_over_shifts(plane: Plane) -> Plane:
        shift_probabilities = probabilities.reshape(len(_SHIFTS), -1)
        y_shifted = jnp.einsum("ab,ayu->byu", shift_probabilities, shift_matrices @ plane)
        return jnp.einsum("byu,bxu->yx", y_shifted, shift_matrices)

    planes = [
        _compute_scaled_log_odds(average_over_shifts(jax.nn.sigmoid(1.5 * margin))),
        average_over_shifts(height) / -ABSENT_MARGIN - 1,
    ]
    return ChangePosterior(planes, log_evidence)


def compute_disc_posterior(size: int, likelihood: ObservationLikelihood) -> ChangePosterior:
    """Infer where a new object is, with a uniform prior over 16 x 16 centers and 4 radii.

    Args:
        size: The number of nodes along each axis of the result.
        likelihood: The evidence after the addition.

    Returns:
        The posterior, with one plane.
    """
    coverage = _compute_disc_coverage(likelihood.evidence.points.T)
    probabilities, log_evidence = _score_hypotheses(likelihood, coverage)
    mean_coverage = _get_node_coverage() @ probabilities
    mean_coverage = mean_coverage.reshape(_DISC_RESOLUTION, _DISC_RESOLUTION)
    resize = _compute_interpolation_weights(jnp.linspace(-1, 1, size), _DISC_RESOLUTION)
    plane = _compute_scaled_log_odds(resize @ mean_coverage @ resize.T)
    return ChangePosterior([plane], log_evidence)


def _score_hypotheses(
    likelihood: ObservationLikelihood, coverage: Float[Array, "n hypotheses"]
) -> tuple[Float[Array, "hypotheses"], Float[Array, ""]]:
    """Return the posterior and the log evidence, given each hypothesis's coverage of points."""
    is_valid = likelihood.evidence.valid
    if_covered = jnp.where(is_valid, likelihood.if_covered + LIKELIHOOD_FLOOR, 1)[:, None]
    if_uncovered = jnp.where(is_valid, likelihood.if_uncovered + LIKELIHOOD_FLOOR, 1)[:, None]
    likelihoods = if_uncovered + coverage * (if_covered - if_uncovered)
    padding = -len(likelihoods) % _PRODUCT_GROUP_SIZE
    likelihoods = jnp.pad(likelihoods, ((0, padding), (0, 0)), constant_values=1)
    products = reduce(jnp.multiply, jnp.split(likelihoods, _PRODUCT_GROUP_SIZE))
    log_likelihoods = jnp.log(products).sum(axis=0)
    posterior = jax.nn.softmax(log_likelihoods)
    return posterior, jax.nn.logsumexp(log_likelihoods) - np.log(len(log_likelihoods))


def _get_disc_nodes() -> Float[np.ndarray, "2 nodes"]:
    return build_mesh_points(np.linspace(-1, 1, _DISC_RESOLUTION, dtype=np.float32)).T


def _compute_disc_coverage(points: Float[AnyArray, "2 n"]) -> Float[AnyArray, "n discs"]:
    """Return how far each disc covers each point: a logistic function of distance to its edge."""
    xp = get_namespace(points)
    x_offsets, y_offsets = points[:, :, None] - _DISC_CENTER_EXTENT * _get_disc_nodes()[:, None]
    # The exponential is factored, so that all radii share the expensive part.
    distance_factors = xp.exp(xp.sqrt(x_offsets**2 + y_offsets**2 + 1e-9) / _DISC_EDGE_WIDTH)
    radius_factors = np.exp(-_DISC_RADII / _DISC_EDGE_WIDTH)
    coverages = [1 / (1 + distance_factors * factor) for factor in radius_factors]
    return xp.concatenate(coverages, axis=1)


@cache
def _get_node_coverage() -> Float[np.ndarray, "nodes discs"]:
    return _compute_disc_coverage(_get_disc_nodes())


def _compute_interpolation_weights(
    coordinates: Float[Array, "*batch"], size: int
) -> Float[Array, "*batch size"]:
    """Return linear interpolation weights for `size` nodes. They fall to 0 beyond the boundary."""
    nodes = np.arange(size, dtype=np.float32).reshape(*(1,) * coordinates.ndim, -1)
    return jnp.maximum(0, 1 - abs((coordinates[..., None] + 1) * (size - 1) / 2 - nodes))


def _compute_scaled_log_odds(probabilities: Plane) -> Plane:
    log_probabilities = jnp.log(probabilities + LIKELIHOOD_FLOOR)
    return (log_probabilities - jnp.log(1 + LIKELIHOOD_FLOOR - probabilities)) / 3
