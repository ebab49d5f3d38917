"""One component of a mixture of low-rank models of change coordinates, and its EM update.

A component is probabilistic PCA without a noise term of its own: each candidate brings its own
precision. Its tails are those of a Student t, because occlusion causes occasional gross errors.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from secondsight.core.backend import AnyArray, get_namespace
from secondsight.core.schema import stored_as
from secondsight.metacog.discovery.polytope.candidates import Candidates
from secondsight.metacog.discovery.polytope.changes import COORDINATE_COUNT

MAX_RANK = 4

_TAIL_DEGREES_OF_FREEDOM = 10
_TAIL_EXPONENT = (_TAIL_DEGREES_OF_FREEDOM + COORDINATE_COUNT) / 2
_RESOLVABLE_COORDINATE = 0.045  # a smaller mean or spread is within the error of a fit
_RIDGE = 1e-3


@stored_as(structure="structure", mean="mean", loadings="loadings")
class Component(NamedTuple):
    """The distribution `mean + loadings @ z` of coordinates, where z is standard normal.

    Attributes:
        structure: An index into `STRUCTURES`. Only candidates of that structure can be members.
        mean: The mean coordinates.
        loadings: One column for each learned direction.
    """

    structure: int | Int[AnyArray, "*batch"]
    mean: Float[AnyArray, "*batch 6"]
    loadings: Float[AnyArray, "*batch 6 rank"]

    @property
    def rank(self) -> int:
        """The number of columns of `loadings`."""
        return self.loadings.shape[-1]

    def count_parameters(self) -> int:
        """Count the nonzero means and loadings, and 1 for the component's frequency."""
        return int(1 + np.count_nonzero(self.mean) + np.count_nonzero(self.loadings))


class Posterior(NamedTuple):
    """The fit of each candidate by one component.

    Attributes:
        log_likelihood: The log probability of the transition, with z integrated out.
        latents: The posterior mean of z.
        information: The inverse of its posterior covariance.
        tail_weight: The factor by which the heavy tails reduce the candidate's influence.
    """

    log_likelihood: Float[AnyArray, "n"]
    latents: Float[AnyArray, "n rank"]
    information: Float[AnyArray, "n rank rank"]
    tail_weight: Float[AnyArray, "n"]


def compute_posterior(component: Component, candidates: Candidates) -> Posterior:
    """Evaluate a batch of candidates under `component`, whatever their structure."""
    xp = get_namespace(component.mean, candidates.cost)
    loadings = component.loadings
    deviations = candidates.coordinates - component.mean[None]
    pulls = (candidates.precision * deviations[:, None]).sum(axis=2)
    projected = candidates.precision.reshape(-1, COORDINATE_COUNT) @ loadings
    projected = projected.reshape(len(deviations), COORDINATE_COUNT, component.rank)
    information = xp.eye(component.rank)[None] + loadings.T[None] @ projected
    latent_pulls = pulls @ loadings
    latents = xp.linalg.solve(information, latent_pulls[..., None])[..., 0]
    distances = (pulls * deviations).sum(axis=1) - (latent_pulls * latents).sum(axis=1)
    relative_distances = xp.maximum(distances, 0) / _TAIL_DEGREES_OF_FREEDOM
    _, log_determinants = xp.linalg.slogdet(information)
    costs = candidates.cost + log_determinants / 2 + _TAIL_EXPONENT * xp.log1p(relative_distances)
    return Posterior(-costs, latents, information, 1 / (1 + relative_distances))


def update_component(
    component: Component, members: Candidates, responsibilities: Float[np.ndarray, "n"]
) -> Component:
    """Run one step of parameter-expanded EM, and set the unresolvable parameters to 0.

    Args:
        component: The current estimate.
        members: For each transition, its candidate that fits `component` best.
        responsibilities: The probability that each transition belongs to `component`.
    """
    posterior = compute_posterior(component, members)
    weights = responsibilities * posterior.tail_weight
    regressors = np.column_stack([np.ones(len(weights)), posterior.latents])
    moments = regressors[:, :, None] * regressors[:, None]
    moments[:, 1:, 1:] += np.linalg.inv(posterior.information)
    precisions = weights[:, None, None] * members.precision
    size = (1 + component.rank) * COORDINATE_COUNT
    normal_matrix = np.tensordot(moments, precisions, (0, 0)).swapaxes(1, 2).reshape(size, size)
    pulls = (precisions * members.coordinates[:, None]).sum(axis=2)
    solution = np.linalg.solve(
        normal_matrix + _RIDGE * np.eye(size), (regressors.T @ pulls).ravel()
    )
    mean, *directions = solution.reshape(-1, COORDINATE_COUNT)
    loadings = np.reshape(directions, (-1, COORDINATE_COUNT)).T

    # Standardizing z makes EM converge quickly when the candidates are precise.
    mean_moments = np.average(moments, axis=0, weights=weights + 1e-12)
    latent_mean = mean_moments[0, 1:]
    latent_covariance = mean_moments[1:, 1:] - np.outer(latent_mean, latent_mean)
    return simplify_component(
        Component(
            component.structure,
            mean + loadings @ latent_mean,
            loadings @ np.linalg.cholesky(latent_covariance),
        )
    )


def simplify_component(component: Component, *, max_rank: int = MAX_RANK) -> Component:
    """Keep at most `max_rank` principal directions, and drop all that is too small to resolve."""
    is_varying = np.linalg.norm(component.loadings, axis=1) > _RESOLVABLE_COORDINATE
    directions, spreads, _ = np.linalg.svd(
        component.loadings * is_varying[:, None], full_matrices=False
    )
    loadings = (directions * spreads)[:, spreads > _RESOLVABLE_COORDINATE][:, :max_rank]
    mean = component.mean * (abs(component.mean) > _RESOLVABLE_COORDINATE)
    return Component(component.structure, mean, loadings * is_varying[:, None])
