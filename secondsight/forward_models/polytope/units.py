"""The weights of a polytope network, one row per convex unit, and its forward pass."""

from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from secondsight.core.palette import BACKGROUND
from secondsight.core.pytrees import tree_take
from secondsight.forward_models.family import compute_prior_logits

PLANE_COUNT = 12
REGULAR_ANGLES = np.linspace(0, 2 * np.pi, PLANE_COUNT, endpoint=False, dtype=np.float32)
MIN_EXISTENCE = 0.02  # a unit with less is not worth its row
PROBABILITY_FLOOR = 1e-4  # shared equally among the colors, so that every logit is finite

MAX_EXPONENT = 30.0
_BLOCK_SIZE = 8  # units that are differentiated together
_FIELD_ENDS = np.cumsum([2, PLANE_COUNT, PLANE_COUNT, PLANE_COUNT, 1, 1])

Weights = Float[Array, "units row"]
"""A belief of the polytope family. Each row holds the fields of `Units`, in their order.

The order of the rows has no meaning. A row of zeros is an unused unit.
"""


class Units(NamedTuple):
    """Named views of the rows of `Weights`, or of one row.

    A point x is inside half-plane k of a unit if `normal_k . (x - center) < offset_k`.

    Attributes:
        center: The origin of the unit's half-planes. Changing it translates the unit.
        angles: The direction of each half-plane's outward normal, in radians.
        offsets: The distance of each half-plane's boundary from the center.
        log_slopes: The log of each half-plane's gain, in logits per field unit. A low slope is an
            uncertain edge.
        existence: The probability that the unit is in the scene. It is 0 for an unused unit.
        depth: A unit occludes those with a lower value. Objects have positive values.
        color: The probability of each color.
    """

    center: Float[Array, "*batch 2"]
    angles: Float[Array, "*batch planes"]
    offsets: Float[Array, "*batch planes"]
    log_slopes: Float[Array, "*batch planes"]
    existence: Float[Array, "*batch"]
    depth: Float[Array, "*batch"]
    color: Float[Array, "*batch colors"]

    @classmethod
    def from_weights(cls, weights: Float[Array, "*batch row"]) -> "Units":
        """Split rows into their fields."""
        *geometry, existence, depth, color = jnp.split(weights, _FIELD_ENDS, axis=-1)
        center, angles, offsets, log_slopes = geometry
        return cls(center, angles, offsets, log_slopes, existence[..., 0], depth[..., 0], color)

    @classmethod
    def from_planes(
        cls, angles: Float[Array, "*batch planes"], offsets: Float[Array, "*batch planes"]
    ) -> "Units":
        """Create units that are centered at the origin and have no color, for their geometry."""
        zeros = jnp.zeros_like(angles)
        return cls(
            zeros[..., :2], angles, offsets, zeros, zeros[..., 0] + 1, zeros[..., 0], zeros[..., :0]
        )

    def to_weights(self) -> Float[Array, "*batch row"]:
        """Join the fields into rows."""
        geometry = [self.center, self.angles, self.offsets, self.log_slopes]
        scalars = [self.existence[..., None], self.depth[..., None]]
        return jnp.concatenate([*geometry, *scalars, self.color], axis=-1)

    @property
    def is_object(self) -> Bool[Array, "*batch"]:
        """Whether each unit is in use and has a foreground color, unlike those of `ground`."""
        return (self.existence > 0) & (self.color[..., BACKGROUND] < 0.5)

    def compute_plane_distances(
        self, points: Float[Array, "n 2"]
    ) -> Float[Array, "*batch planes n"]:
        """Return the signed distance of each point from each half-plane: negative inside."""
        return compute_plane_distances(self.center, self.angles, self.offsets, points)

    def compute_coverage(self, points: Float[Array, "n 2"]) -> Float[Array, "*batch n"]:
        """Evaluate layers 1 and 2: the probability that each unit covers a point, if it exists."""
        slopes = jnp.exp(self.log_slopes)[..., None]
        return apply_soft_and(slopes * self.compute_plane_distances(points))


def init_weights(unit_count: int, color_count: int) -> Weights:
    """Return weights in which every unit is unused."""
    return jnp.zeros((unit_count, _FIELD_ENDS[-1] + color_count))


def compute_plane_distances(
    center: Float[Array, "*batch 2"],
    angles: Float[Array, "*batch planes"],
    offsets: Float[Array, "*batch planes"],
    points: Float[Array, "n 2"],
) -> Float[Array, "*batch planes n"]:
    """Return the signed distance of each point from each half-plane. `Units` defines the rest."""
    cosines = jnp.cos(angles)
    sines = jnp.sin(angles)
    intercepts = offsets + cosines * center[..., :1] + sines * center[..., 1:]
    # Without the barrier, XLA would recompute the sines and cosines for every point.
    cosines, sines, intercepts = jax.lax.optimization_barrier((cosines, sines, intercepts))
    x, y = points.T.reshape(2, *(1,) * angles.ndim, -1)
    return cosines[..., None] * x + sines[..., None] * y - intercepts[..., None]


def compute_region_distances(
    plane_distances: Float[Array, "*batch planes n"],
) -> Float[Array, "*batch n"]:
    """Return each point's largest signed distance from a half-plane: negative inside the region."""
    # XLA fuses this chain with its input, whereas a reduction would store that input first.
    return reduce(jnp.maximum, jnp.unstack(plane_distances, axis=-2))


def apply_soft_and(violations: Float[Array, "*batch planes n"]) -> Float[Array, "*batch n"]:
    """Return the probability of being inside all half-planes, given the log odds of each miss."""
    return 1 / (1 + jnp.exp(jnp.minimum(violations, MAX_EXPONENT)).sum(axis=-2))


def compute_visibility(units: Units, points: Float[Array, "n 2"]) -> Float[Array, "units n"]:
    """Return the probability that each unit is the one seen at each of a few points."""
    opacity = units.existence[:, None] * units.compute_coverage(points)
    is_in_front = units.depth[None] > units.depth[:, None]
    return opacity * jnp.where(is_in_front[..., None], 1 - opacity[None], 1).prod(axis=1)


def compute_front_depth(units: Units) -> Float[Array, ""]:
    """Return a depth in front of every object."""
    return jnp.where(units.existence > 0, units.depth, 0).max(initial=0) + 1


def select_strongest_units(candidates: Weights, *, unit_count: int) -> Float[Array, "kept row"]:
    """Keep the `unit_count` rows with the highest existence, and clear those below the minimum."""
    existence, rows = jax.lax.top_k(Units.from_weights(candidates).existence, unit_count)
    return candidates[rows] * (existence >= MIN_EXISTENCE)[:, None]


@jax.custom_jvp
def compute_probabilities(
    weights: Weights, points: Float[Array, "n 2"]
) -> Float[Array, "colors n"]:
    """Evaluate the network. The time is proportional to the number of units in use."""
    units = _sort_front_to_back(weights)

    def add_unit(index: Array, composite: _Composite) -> _Composite:
        return composite.add_units(tree_take(units, index[None]), points)

    used_count = (units.existence > 0).sum()
    return jax.lax.fori_loop(
        0, used_count, add_unit, _Composite.init_empty(units, points)
    ).add_prior()


@compute_probabilities.defjvp
def _differentiate_probabilities(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    """Differentiate a loop of static length, as reverse mode needs, that skips unused blocks."""

    def composite_blocks(weights: Weights, points: Float[Array, "n 2"]) -> Array:
        padded = jnp.pad(weights, ((0, -len(weights) % _BLOCK_SIZE), (0, 0)))
        units = _sort_front_to_back(padded)
        blocks = jax.tree.map(lambda leaf: leaf.reshape(-1, _BLOCK_SIZE, *leaf.shape[1:]), units)

        @jax.checkpoint
        def add_block(composite: _Composite, block: Units) -> tuple[_Composite, None]:
            is_used = block.existence[0] > 0
            return jax.lax.cond(
                is_used, lambda: composite.add_units(block, points), lambda: composite
            ), None

        composite, _ = jax.lax.scan(add_block, _Composite.init_empty(units, points), blocks)
        return composite.add_prior()

    return jax.jvp(composite_blocks, primals, tangents)


class _Composite(NamedTuple):
    """Layer 3 after some of the units: their colors so far, and the probability of seeing past."""

    probabilities: Float[Array, "colors n"]
    transmittance: Float[Array, "n"]

    @classmethod
    def init_empty(cls, units: Units, points: Float[Array, "n 2"]) -> "_Composite":
        return cls(jnp.zeros((units.color.shape[1], len(points))), jnp.ones(len(points)))

    def add_units(self, units: Units, points: Float[Array, "n 2"]) -> "_Composite":
        """Add a few units, each behind all earlier ones."""
        existence = jnp.where(units.existence > 0, jnp.minimum(units.existence, 1), 0)
        opacities = existence[:, None] * units.compute_coverage(points)
        transmittance = self.transmittance
        visibilities = []
        for opacity in jnp.unstack(opacities):
            visibilities.append(transmittance * opacity)
            transmittance -= visibilities[-1]
        colors = jnp.matmul(units.color.T, jnp.stack(visibilities), precision="highest")
        return _Composite(self.probabilities + colors, transmittance)

    def add_prior(self) -> Float[Array, "colors n"]:
        """Add the prior behind all units."""
        color_count = len(self.probabilities)
        prior = jax.nn.softmax(compute_prior_logits(color_count))
        probabilities = self.probabilities + prior[:, None] * self.transmittance[None]
        return jnp.maximum(probabilities, 0) + PROBABILITY_FLOOR / color_count


def _sort_front_to_back(weights: Weights) -> Units:
    """Return the units in use by descending depth, followed by the unused ones."""
    units = Units.from_weights(weights)
    order = jnp.argsort(jnp.where(units.existence > 0, -units.depth, jnp.inf))
    return Units.from_weights(weights[order])
