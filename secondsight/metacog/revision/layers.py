"""F's predictions with each source taken out, split at the source's depth.

With these, the prediction under any hypothesis follows from the coverage of the units it writes.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from secondsight.core.pytrees import tree_take
from secondsight.forward_models.family import compute_prior_logits
from secondsight.forward_models.polytope.units import Units, Weights, compute_region_distances
from secondsight.metacog.revision.sources import Sources

UNCHANGED = -1
"""The index in `Layers` of the belief as it is. A new shape is written in front of it."""

# A fit is sometimes wrong near an edge by more than its slope says.
MISFIT_PROBABILITY = 0.06
MISFIT_SLOPE = 18.0
_HIDDEN_PRIOR_WEIGHT = 0.2  # the probability that what an object hid is not what was believed


class Layers(NamedTuple):
    """One row for each source, and then `UNCHANGED`.

    Attributes:
        absent: The probability of each color without the source.
        front: The part of it that the units in front of the source contribute.
        transmittance: The probability of seeing past those units.
    """

    absent: Float[Array, "layers colors n"]
    front: Float[Array, "layers colors n"]
    transmittance: Float[Array, "layers n"]


class _Composite(NamedTuple):
    layers: Layers
    remaining: Float[Array, "layers n"]  # the probability of seeing past all units so far
    hidden: Float[Array, "layers n"]  # the probability that the source was seen


def compute_robust_coverage(units: Units, points: Float[Array, "n 2"]) -> Float[Array, "units n"]:
    """Return F's coverage, mixed with that of blurred edges by `MISFIT_PROBABILITY`."""
    distances = compute_region_distances(units.compute_plane_distances(points))
    blurred = jax.nn.sigmoid(-MISFIT_SLOPE * distances)
    return (1 - MISFIT_PROBABILITY) * units.compute_coverage(points) + MISFIT_PROBABILITY * blurred


def compute_layers(belief: Weights, sources: Sources, points: Float[Array, "n 2"]) -> Layers:
    """Composite the units in use from front to back, for all sources at once."""
    units = Units.from_weights(belief)
    order = jnp.argsort(jnp.where(units.existence > 0, -units.depth, jnp.inf))
    members = jnp.pad(sources.members, ((0, 1), (0, 0)))
    depths = jnp.append(Units.from_weights(sources.templates).depth[:, 0], jnp.inf)

    def add_unit(index: Int[Array, ""], composite: _Composite) -> _Composite:
        row = order[index]
        unit = tree_take(units, row[None])
        opacity = jnp.minimum(unit.existence, 1)[:, None] * compute_robust_coverage(unit, points)
        seen = composite.remaining * opacity
        is_member = members[:, row, None]
        visible = seen * ~is_member
        in_front = visible * (unit.depth > depths)[:, None]
        color = unit.color[..., None]
        layers = Layers(
            absent=composite.layers.absent + color * visible[:, None],
            front=composite.layers.front + color * in_front[:, None],
            transmittance=composite.layers.transmittance - in_front,
        )
        hidden = jnp.maximum(composite.hidden, seen * is_member)
        return _Composite(layers, composite.remaining - visible, hidden)

    color_count = units.color.shape[1]
    no_colors = jnp.zeros((len(members), color_count, len(points)))
    ones = jnp.ones((len(members), len(points)))
    initial = _Composite(Layers(no_colors, no_colors, ones), ones, 0 * ones)
    composite = jax.lax.fori_loop(0, (units.existence > 0).sum(), add_unit, initial)
    prior = jax.nn.softmax(compute_prior_logits(color_count))[None, :, None]
    absent = composite.layers.absent + prior * composite.remaining[:, None]
    absent += _HIDDEN_PRIOR_WEIGHT * composite.hidden[:, None] * (prior - absent)
    return composite.layers._replace(absent=absent)
