"""Fixed, untrained functions that compute the inputs of M's grid networks."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from secondsight.forward_models.family import clip_logits
from secondsight.forward_models.grid import Grid, GridFamily

Plane = Float[Array, "size size"]
"""One value per node, indexed by [y, x]."""

FeatureMap = Float[Array, "size size _"]
"""Planes stacked as channels."""

KeyColor = Float[Array, "colors"]
"""A soft one-hot vector that selects a color. It is zero if there is no such color."""

CONFIDENT_MARGIN = 6.0  # the typical gap between a confident color's logit and the others
BELIEF_PLANE_COUNT = 9
BELIEF_DIRECTION_COUNT = 5


class BeliefEncoding(NamedTuple):
    """What the editor and the reviser both derive from a belief.

    Attributes:
        planes: `BELIEF_PLANE_COUNT` network inputs.
        directions: `BELIEF_DIRECTION_COUNT` update directions for `GatedResidual`.
    """

    planes: list[Plane]
    directions: list[Array]


def encode_belief(
    family: GridFamily, belief: Grid, key_colors: Float[Array, "3 colors"]
) -> BeliefEncoding:
    """Encode a belief relative to three key colors.

    Args:
        family: Gives the node coordinates.
        belief: The logits to encode.
        key_colors: A `KeyColor` in each row.

    Returns:
        As planes: the probability and log probability of each key color, two measures of
        confidence, and proximity to the boundary. As directions: the logits, the probabilities,
        and each key color.
    """
    logits = _center_logits(belief)
    probabilities = jax.nn.softmax(logits, axis=0)
    log_normalizer = jax.nn.logsumexp(logits, axis=0)
    planes = [2 * project_on_color(probabilities, color) - 1 for color in key_colors]
    planes += [
        project_on_color(logits - log_normalizer[None], color) / CONFIDENT_MARGIN
        for color in key_colors
    ]
    planes += [
        log_normalizer / CONFIDENT_MARGIN,
        (probabilities**2).sum(axis=0),
        compute_boundary_plane(family),
    ]
    directions = [logits, CONFIDENT_MARGIN * probabilities]
    directions += [CONFIDENT_MARGIN * color[:, None, None] for color in key_colors]
    return BeliefEncoding(planes, directions)


def compute_boundary_plane(family: GridFamily) -> Plane:
    """Return a plane that rises to 1 at the field's boundary, for convolutions to locate it by."""
    distances = abs(family.node_coordinates)
    return jnp.maximum(*jnp.meshgrid(distances, distances)) ** 4


def project_on_color(grid: Grid, color: KeyColor) -> Plane:
    """Return the dot product of each node's values with `color`."""
    return (grid * color[:, None, None]).sum(axis=0)


def compute_margin(belief: Grid, color: KeyColor) -> Plane:
    """Return the log odds of `color` against all other colors, which cross zero at its edges."""
    other_logits = belief - 5 * CONFIDENT_MARGIN * color[:, None, None]
    return project_on_color(belief - jax.nn.logsumexp(other_logits, axis=0)[None], color)


def flood_fill(membership: Plane, seeds: Plane) -> Plane:
    """Run a soft flood fill, which follows long or bent objects that convolutions would lose.

    Args:
        membership: How far the fill may pass through each node, from 0 to 1.
        seeds: The initial value of each node, from 0 to 1.

    Returns:
        How strongly each node is connected to a seed, or adjacent to a node that is. Paths are at
        most one side of the grid long. The result has no gradient.
    """
    membership = jax.lax.stop_gradient(membership)
    seeds = jax.lax.stop_gradient(seeds)

    def expand_fill(_: Array, filled: Plane) -> Plane:
        filled = jnp.minimum(membership, filled)
        for _axis in range(2):  # a separable 3x3 maximum filter
            padded = jnp.pad(filled, ((1, 1), (0, 0)))
            filled = jnp.maximum(jnp.maximum(padded[:-2], padded[2:]), filled).T
        return filled

    return jax.lax.fori_loop(0, len(seeds), expand_fill, seeds)


def build_shift_matrices(
    size: int, displacement: Float[Array, "axes"]
) -> Float[Array, "axes size size"]:
    """Build matrices that translate a row of nodes, repeating its end values in the vacated part.

    The kernel is cubic (Keys, 1981), because a linear one rounds corners at every move.

    Args:
        size: The number of nodes in a row.
        displacement: The translation along each axis, in field coordinates.

    Returns:
        A matrix for each axis, indexed by [destination node, source node].
    """
    nodes = jnp.arange(size)
    sources = jnp.clip(nodes[None] - displacement[:, None] * (size - 1) / 2, 0, size - 1)
    distances = abs(sources[:, :, None] - nodes[None, None])
    inner_weights = (1.25 * distances - 2.25) * distances**2 + 1
    outer_weights = -0.75 * (distances - 1) * jnp.minimum(distances - 2, 0) ** 2
    weights = jnp.where(distances < 1, inner_weights, outer_weights)
    return weights / weights.sum(axis=2, keepdims=True)


def soft_argmax(votes: Float[Array, "colors"]) -> KeyColor:
    """Approximate the one-hot argmax of non-negative `votes`. It tends to zero as they do."""
    return votes**3 / ((votes**3).sum() + 1e-3)


def stack_planes(planes: list[Plane]) -> FeatureMap:
    """Stack planes along a last, channel axis."""
    return jnp.stack(planes).transpose(1, 2, 0)


def normalize_logits(belief: Grid) -> Grid:
    """Apply `clip_logits`, then give each node's logits a mean of zero."""
    return _center_logits(clip_logits(belief))


def _center_logits(belief: Grid) -> Grid:
    # The softmax ignores the mean, so it would otherwise drift along a chain of edits.
    return belief - belief.mean(axis=0, keepdims=True)
