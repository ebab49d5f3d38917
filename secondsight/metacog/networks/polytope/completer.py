"""The completer: M on the polytope family, which improves a fit to few fixations."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float

from secondsight.core.fixations import Fixations
from secondsight.core.palette import BACKGROUND
from secondsight.core.precision import use_32_bit_methods
from secondsight.core.pytrees import tree_take
from secondsight.core.schema import stored_as
from secondsight.forward_models.polytope.evidence import Evidence, summarize_evidence
from secondsight.forward_models.polytope.region import compute_mean
from secondsight.forward_models.polytope.units import Units, Weights, compute_region_distances
from secondsight.metacog.networks.completer import MAX_SPARSE_FIXATIONS
from secondsight.metacog.networks.heads import MlpHead
from secondsight.metacog.networks.polytope.features import (
    PLANE_FEATURE_COUNT,
    Geometry,
    compute_geometry,
    compute_plane_features,
)
from secondsight.metacog.networks.polytope.layers import (
    PLANE_UPDATE_SIZE,
    PlaneEncoder,
    pool_tokens,
    update_planes,
)

COMPLETED_UNIT_COUNT = 16  # from the back, which leaves out the smallest objects

_ROUND_COUNT = 2
_NEIGHBOR_COUNT = 8
_NEIGHBOR_FEATURE_COUNT = 9
_NEIGHBOR_WIDTH = 32
_SUMMARY_FEATURE_COUNT = 8
_MAX_SPACING = 0.35
_MAX_NEIGHBOR_DISTANCE = 4.0  # in spacings
_EXISTENCE_GAIN = 3.0
_EXISTENCE_MARGIN = 0.002


@stored_as(
    neighbor_layer="neighbors",
    encoder="encoder",
    plane_head="planes",
    existence_head="existence",
)
@use_32_bit_methods
class PolytopeCompleter(nnx.Module):
    """Adds a learned prior over shapes to F's fit, whose own prior is only convexity.

    Inputs: the editor's features of each half-plane, and a sum over the fixations nearest to its
    edge, as in PointNet (Qi et al., 2017).

    Architecture: the editor's encoder, applied in two rounds with shared weights.

    Output: a shift, a turn and a slope for each half-plane, and an existence for each unit.

    Args:
        rngs: Initializes the weights.
        width: The size of a token.
        depth: The number of blocks in the encoder.
    """

    def __init__(self, rngs: nnx.Rngs, *, width: int, depth: int) -> None:
        self.neighbor_layer = nnx.Linear(_NEIGHBOR_FEATURE_COUNT, _NEIGHBOR_WIDTH, rngs=rngs)
        feature_count = PLANE_FEATURE_COUNT + _NEIGHBOR_WIDTH + _SUMMARY_FEATURE_COUNT
        self.encoder = PlaneEncoder(feature_count, rngs, width=width, depth=depth)
        self.plane_head = MlpHead(width, PLANE_UPDATE_SIZE, rngs, width=width)
        self.existence_head = MlpHead(width, 1, rngs, width=width)

    @property
    def max_fixation_count(self) -> int:
        """The largest number of fixations for which a belief is completed."""
        return MAX_SPARSE_FIXATIONS

    def __call__(self, belief: Weights, fixations: Fixations) -> Weights:
        """Complete a belief.

        Args:
            belief: The result of `family.learn(fixations)`.
            fixations: The evidence. Invalid rows are ignored.

        Returns:
            The completed belief, or `belief` itself if there are more than `max_fixation_count`
            fixations.
        """
        is_sparse = fixations.valid.sum() <= MAX_SPARSE_FIXATIONS
        fixations = tree_take(fixations, jnp.argsort(~fixations.valid)[:MAX_SPARSE_FIXATIONS])
        all_units = Units.from_weights(belief)
        depths = jnp.where(all_units.existence > 0, all_units.depth, jnp.inf)
        rows = jnp.argsort(depths)[:COMPLETED_UNIT_COUNT]
        evidence = summarize_evidence(fixations, all_units.color.shape[1])
        completed, _ = jax.lax.scan(
            lambda units, is_first: (self._update_units(units, evidence, is_first), None),
            tree_take(all_units, rows),
            jnp.arange(_ROUND_COUNT) == 0,
        )
        is_changed = is_sparse & (all_units.existence[rows] > 0)
        return belief.at[rows].set(
            jnp.where(is_changed[:, None], completed.to_weights(), belief[rows])
        )

    def _update_units(self, units: Units, evidence: Evidence, is_first: Bool[Array, ""]) -> Units:
        """Run one round, which measures the edges against the evidence and then moves them."""
        geometry = compute_geometry(units)
        neighbors, summary, spacings = _describe_evidence(geometry, evidence, is_first)
        pooled = jax.nn.relu(self.neighbor_layer(neighbors)).mean(axis=2)
        features = jnp.concatenate([compute_plane_features(geometry), 2 * pooled, summary], axis=-1)
        tokens = self.encoder(features, geometry)

        scales = jnp.broadcast_to(spacings[:, None] / 2, units.offsets.shape)
        updated = update_planes(units, geometry, self.plane_head(tokens), scales)
        correction = self.existence_head(pool_tokens(tokens, geometry))[:, 0]
        existence = jnp.clip(units.existence, _EXISTENCE_MARGIN, 1 - _EXISTENCE_MARGIN)
        logits = jax.scipy.special.logit(existence) + _EXISTENCE_GAIN * correction
        return updated._replace(existence=jax.nn.sigmoid(logits) * (units.existence > 0))


def _describe_evidence(
    geometry: Geometry, evidence: Evidence, is_first_round: Bool[Array, ""]
) -> tuple[
    Float[Array, "units planes neighbors neighbor_features"],
    Float[Array, "units planes summary_features"],
    Float[Array, "units"],
]:
    """Return features of the fixations nearest to each edge, totals, and each unit's spacing."""
    units = geometry.units
    points = evidence.points
    plane_distances = units.compute_plane_distances(points)
    unit_distances = compute_region_distances(plane_distances)
    has_color = units.color[:, evidence.colors] > 0.5
    is_member = has_color & evidence.valid[None] & (unit_distances < evidence.spacings[None] / 4)
    member_counts = is_member.sum(axis=1)
    mean_spacings = jax.vmap(compute_mean, (None, 0))(evidence.spacings, is_member)
    spacings = jnp.minimum(jnp.where(member_counts > 0, mean_spacings, 1), _MAX_SPACING)
    scales = spacings[:, None, None]

    half_lengths = geometry.edges.lengths[..., None] / 2
    dx, dy = points.T[:, None, None] - jnp.moveaxis(geometry.edges.midpoints, -1, 0)[..., None]
    laterals = dy * geometry.normals[..., :1] - dx * geometry.normals[..., 1:]
    squared_distances = plane_distances**2 + jnp.maximum(abs(laterals) - half_lengths / 2, 0) ** 2
    closeness = jnp.where(evidence.valid[None, None], -squared_distances, -jnp.inf)
    _, rows = jax.lax.top_k(closeness, min(_NEIGHBOR_COUNT, len(points)))

    def take_neighbors(values: Array) -> Array:
        return jnp.take_along_axis(values, rows, axis=2)

    def scale_distances(distances: Array) -> Array:
        return jnp.clip(distances / scales, -_MAX_NEIGHBOR_DISTANCE, _MAX_NEIGHBOR_DISTANCE)

    heights = scale_distances(take_neighbors(plane_distances))
    positions = take_neighbors(laterals)
    owner_depths = jnp.where(is_member, units.depth[:, None], -jnp.inf).max(axis=0)
    neighbor_features = [
        heights,
        jnp.tanh(3 * heights),
        scale_distances(positions),
        positions / (abs(positions) + half_lengths + scales / 2),
        scale_distances(take_neighbors(unit_distances[:, None])),
        2 * take_neighbors(has_color[:, None]),
        2 * (evidence.colors[rows] == BACKGROUND),
        2 * (owner_depths[rows] > units.depth[:, None, None]),
        evidence.is_trusted[rows],
    ]
    neighbors = jnp.stack(neighbor_features, axis=-1) * evidence.valid[rows][..., None]

    member_heights = jnp.where(is_member[:, None], plane_distances, -1).max(axis=2, keepdims=True)
    summary = [
        scale_distances(member_heights),
        4 * jnp.maximum(member_heights, -0.5),
        scale_distances(half_lengths) / 2,
        jnp.log1p(member_counts)[:, None, None] - 1.5,
        jnp.log(scales) + 1.5,
        jnp.log1p(evidence.valid.sum()) / 2 - 2,
        jnp.log1p(evidence.noise_count),
        is_first_round,
    ]
    return neighbors, jnp.concatenate(jnp.broadcast_arrays(*summary), axis=-1), spacings
