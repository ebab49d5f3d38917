"""Scores fixations by the error that they would remove: unnoticed changes and uncertain edges.

A change that has gone unnoticed costs its area at every step. The visiting schedule that minimizes
that cost ranks regions by the rate of change times the squared time since they were seen (Whittle's
index for the age of information; Kadota et al., 2018). Any family of F and any agent can use it.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from secondsight.agents.gaze import Points, Probabilities, Scores, compute_uncertainty
from secondsight.core.geometry import build_mesh_points, interpolate_bilinear
from secondsight.core.palette import BACKGROUND
from secondsight.core.pytrees import pytree_dataclass
from secondsight.forward_models.family import Scalar

NODE_COUNT = 21  # along each side of the field, including both boundaries
_COORDINATES = np.linspace(-1, 1, NODE_COUNT, dtype=np.float32)
NODES = build_mesh_points(_COORDINATES)

_RADII = np.float32([0.17, 0.3])  # of the small and the large new objects that are searched for
_OBJECT_RADIUS = 0.35  # within which one fixation shows that an object of its color is unchanged
_FOREGROUND_RESET = 0.5
_FOOTPRINT_SLOPE = 30.0
_AGE_UNIT = 16.0
_MAX_AGE = 160.0
_BANDWIDTH_PER_RADIUS = 0.55
_UNCERTAINTY_COORDINATES = np.linspace(-1, 1, 9, dtype=np.float32)
_UNCERTAINTY_BANDWIDTH = 0.12
_CONFIDENCE_EXPONENT = 8.0
_AGE_PER_UNCERTAINTY = 300.0  # of a region that the initial belief knows nothing about
_MIN_FOREGROUND_FRACTION = 0.1


class CoverageState(NamedTuple):
    """The expected number of fixations since a change at each of `NODES` would have been seen.

    Attributes:
        disc_ages: For a new object of each radius, centered at the node.
        color_ages: For a change of an object of each color that covers the node.
        anticipation: The probability that the next change is a predictable one that shows there.
        anticipation_age: The number of fixations since such a change would have been seen.
        unverified: How much of the belief there is inferred from a change, and still untested.
    """

    disc_ages: Float[Array, "*batch radii nodes"]
    color_ages: Float[Array, "*batch colors nodes"]
    anticipation: Float[Array, "*batch nodes"]
    anticipation_age: Float[Array, "*batch"]
    unverified: Float[Array, "*batch nodes"]

    @classmethod
    def init_stale(cls, probabilities: Float[Array, "nodes colors"]) -> "CoverageState":
        """Create the state before any fixation, given the initial belief's predictions."""
        color_count = probabilities.shape[1]
        nodes = jnp.asarray(NODES)
        uncertainty = compute_local_mean(compute_uncertainty(probabilities), nodes, nodes)
        ages = _AGE_UNIT + _AGE_PER_UNCERTAINTY * 4 * uncertainty**2
        return cls(
            disc_ages=jnp.tile(ages, (len(_RADII), 1)),
            color_ages=jnp.full((color_count, len(NODES)), _AGE_UNIT / 2, float),
            anticipation=jnp.zeros(len(NODES)),
            anticipation_age=jnp.zeros(()),
            unverified=jnp.zeros(len(NODES)),
        )

    def record_fixation(
        self, point: Float[Array, "2"], sensation: Int[Array, ""]
    ) -> "CoverageState":
        """Reset the ages that a fixation at `point` tests, and advance all by one."""
        distances = jnp.linalg.norm(NODES - point[None], axis=1)[None]
        disc_misses = jax.nn.sigmoid(_FOOTPRINT_SLOPE * (distances - _RADII[:, None]))
        # A new object may be next to or behind one that is sensed.
        disc_hits = (1 - disc_misses) * jnp.where(sensation == BACKGROUND, 1, _FOREGROUND_RESET)
        is_sensed = jnp.arange(len(self.color_ages))[:, None] == sensation
        object_hits = is_sensed * jax.nn.sigmoid(
            _FOOTPRINT_SLOPE / 3 * (_OBJECT_RADIUS - distances)
        )
        anticipated = _interpolate_nodes(self.anticipation[None], point[None])[0, 0]
        anticipated_miss = 1 - anticipated / (self.anticipation.max() + 1e-9)
        return self._replace(
            disc_ages=jnp.minimum(self.disc_ages * (1 - disc_hits) + 1, _MAX_AGE),
            color_ages=jnp.minimum(self.color_ages * (1 - object_hits) + 1, _MAX_AGE),
            anticipation_age=jnp.minimum(self.anticipation_age * anticipated_miss + 1, _MAX_AGE),
            unverified=self.unverified * disc_misses[0],
        )


@pytree_dataclass
class CoveragePolicy:
    """The weights of the terms of the score. That of large new objects is 1.

    Attributes:
        small_object_weight: Of new objects that are smaller than usual.
        object_weight: Of changes of the believed objects.
        anticipation_weight: Of a predictable change.
        unverified_weight: Of the points at which an inferred change is untested.
        edge_weight: Of uncertain points, in proportion to the uncertain area around them.
        edge_floor: Is added to that area, so that sharp edges are refined too.
        edge_recovery_steps: The fixations after which a point near a recent one is worth as much
            again, so that the gaze leaves an uncertainty that it cannot resolve.
    """

    small_object_weight: Scalar = 0.6
    object_weight: Scalar = 2.0
    anticipation_weight: Scalar = 40.0
    unverified_weight: Scalar = 10.0
    edge_weight: Scalar = 200.0
    edge_floor: Scalar = 0.0
    edge_recovery_steps: Scalar = 6.0

    def score_points(
        self,
        state: CoverageState,
        probabilities: Probabilities,
        points: Points,
        *,
        change_weight: Scalar = 1.0,
    ) -> Scores:
        """Score candidates that cover the field evenly.

        Args:
            state: The ages.
            probabilities: The predicted colors at `points`.
            points: The candidates.
            change_weight: Multiplies the terms for unpredictable changes.
        """
        bandwidths = _BANDWIDTH_PER_RADIUS * _RADII[:, None, None]
        kernels = np.exp(-0.5 * ((_COORDINATES[:, None] - _COORDINATES[None]) / bandwidths) ** 2)
        kernels /= kernels.sum(axis=2).max(axis=1)[:, None, None]
        disc_indexes = (state.disc_ages / _AGE_UNIT).reshape(-1, NODE_COUNT, NODE_COUNT) ** 2
        small, large = (kernels @ disc_indexes @ kernels).reshape(len(_RADII), -1)
        planes = [
            large + self.small_object_weight * small,
            state.disc_ages[0],
            state.anticipation,
            state.unverified,
        ]
        values = _interpolate_nodes(jnp.concatenate([jnp.stack(planes), state.color_ages]), points)
        new_object_index, small_ages, anticipation, unverified = values[: len(planes)]
        color_indexes = (values[len(planes) :] / _AGE_UNIT) ** 2

        foreground = jax.nn.one_hot(probabilities.argmax(axis=1), len(color_indexes), axis=0)
        foreground = foreground.at[BACKGROUND].set(0)
        foreground_fraction = jnp.maximum(foreground.sum(axis=0).mean(), _MIN_FOREGROUND_FRACTION)
        object_index = (foreground * color_indexes).sum(axis=0) / foreground_fraction
        # Near an edge, a sensation of another color would not show that the object has changed.
        object_index *= probabilities.max(axis=1) ** _CONFIDENCE_EXPONENT
        anticipated_index = anticipation * (state.anticipation_age / _AGE_UNIT) ** 2
        uncertainty = compute_uncertainty(probabilities)
        edge_gain = uncertainty * (
            compute_local_mean(uncertainty, points, points) + self.edge_floor
        )
        edge_gain *= -jnp.expm1(-small_ages / self.edge_recovery_steps)
        return (
            change_weight * (new_object_index + self.object_weight * object_index)
            + self.anticipation_weight * anticipated_index
            + self.unverified_weight * unverified
            + self.edge_weight * edge_gain
        )


def _interpolate_nodes(
    values: Float[Array, "channels nodes"], points: Points
) -> Float[Array, "channels n"]:
    return interpolate_bilinear(values.reshape(-1, NODE_COUNT, NODE_COUNT), points)


def compute_local_mean(
    values: Scores, points: Points, centers: Float[Array, "m 2"]
) -> Float[Array, "m"]:
    """Average `values` at `points` around each center, through a coarse grid of Gaussians."""
    offsets = points.T[:, None] - _UNCERTAINTY_COORDINATES[None, :, None]
    x_weights, y_weights = jnp.exp(-0.5 * (offsets / _UNCERTAINTY_BANDWIDTH) ** 2)
    means = (y_weights * values[None]) @ x_weights.T / (y_weights @ x_weights.T + 1e-6)
    return interpolate_bilinear(means[None], centers)[0]
