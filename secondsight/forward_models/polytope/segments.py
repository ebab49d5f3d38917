"""Divides the foreground fixations into convex segments, and orders the segments by depth."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from secondsight.core.palette import BACKGROUND
from secondsight.forward_models.polytope.evidence import Evidence
from secondsight.forward_models.polytope.region import (
    COARSE_STEP_COUNT,
    Region,
    RegionTask,
    fit_region,
)

NO_OWNER = -1

_MAX_ATTEMPTS_PER_SEGMENT = 2
_NOISE_COUNT_SCALE = 4
_MIN_REACH = 0.5
_REACH_PER_DENSITY = 0.005
_CONTACT_DISTANCE = 1.5  # in spacings
_MAX_LAYER_COUNT = 8


class Segments(NamedTuple):
    """An assignment of fixations to convex segments.

    Attributes:
        owners: The segment of each fixation, or `NO_OWNER`.
        colors: The color of each segment. It is the background for an unused one.
        distances: The signed distance of each fixation from the hull of each segment.
    """

    owners: Int[Array, "n"]
    colors: Int[Array, "segments"]
    distances: Float[Array, "segments n"]

    def assign_members(
        self, index: Array, evidence: Evidence, region: Region, is_member: Bool[Array, "n"]
    ) -> "Segments":
        """Make the members, which have one color and lie in `region`, the segment `index`."""
        hull = region.shrink_to(evidence.points, is_member, margin=jnp.zeros(()))
        return Segments(
            owners=jnp.where(is_member, index, self.owners),
            colors=self.colors.at[index].set(jnp.where(is_member, evidence.colors, 0).max()),
            distances=self.distances.at[index].set(hull.compute_distances(evidence.points)),
        )

    def count_by_owner(self, mask: Bool[Array, "n *batch"]) -> Float[Array, "segments *batch"]:
        """Count the true rows of `mask` among the fixations of each segment."""
        return jax.nn.one_hot(self.owners, len(self.colors), axis=0) @ mask.astype(float)


class _GrowthState(NamedTuple):
    """The state of `segment_fixations`. `is_untried` marks the remaining seeds."""

    attempt_count: Int[Array, ""]
    next_index: Int[Array, ""]
    is_untried: Bool[Array, "n"]
    segments: Segments


def segment_fixations(evidence: Evidence, segment_count: int) -> Segments:
    """Cover the foreground fixations with convex segments, from the densest seed first."""
    fixation_count = len(evidence.points)
    # With more noise, more wrong sensations of one color can fall close together.
    min_size = jnp.floor(1 + jnp.log2(1 + evidence.noise_count / _NOISE_COUNT_SCALE) / 2)

    def should_continue(state: _GrowthState) -> Array:
        has_attempts = state.attempt_count < _MAX_ATTEMPTS_PER_SEGMENT * segment_count
        return state.is_untried.any() & (state.next_index < segment_count) & has_attempts

    def add_segment(state: _GrowthState) -> _GrowthState:
        attempt_count, index, is_untried, segments = state
        seed = (evidence.agreement_counts * is_untried).argmax()
        is_seed = jnp.arange(fixation_count) == seed
        has_color = evidence.colors == evidence.colors[seed]
        distances = jnp.linalg.norm(evidence.points - evidence.points[seed][None], axis=1)
        is_in_reach = distances < compute_reach(evidence.spacings[seed])
        task = RegionTask(
            is_seed=is_seed,
            is_positive=evidence.valid & has_color & is_in_reach & (segments.owners == NO_OWNER),
            is_negative=evidence.valid & ~has_color,
        )
        region = fit_region(evidence, task, step_count=COARSE_STEP_COUNT)
        is_inside = task.is_positive & (region.compute_distances(evidence.points) < 0)
        is_inside |= is_seed
        is_accepted = is_inside.sum() >= min_size
        segments = segments.assign_members(index, evidence, region, is_inside & is_accepted)
        return _GrowthState(
            attempt_count + 1, index + is_accepted, is_untried & ~is_inside, segments
        )

    is_seed_candidate = evidence.valid & (evidence.colors != BACKGROUND)
    is_seed_candidate &= evidence.agreement_counts >= jnp.minimum(min_size, 2)
    no_segments = Segments(
        owners=jnp.full(fixation_count, NO_OWNER, int),
        colors=jnp.zeros(segment_count, int),
        distances=jnp.ones((segment_count, fixation_count)),
    )
    zero = jnp.zeros((), int)
    initial = _GrowthState(zero, zero, is_seed_candidate, no_segments)
    return jax.lax.while_loop(should_continue, add_segment, initial).segments


def compute_reach(spacing: Float[Array, ""]) -> Float[Array, ""]:
    """Return how far apart two parts of a unit may be.

    Among sparse fixations, a thin region could join any two objects without an error.
    """
    return _MIN_REACH + _REACH_PER_DENSITY / (spacing**2 + 1e-9)


def compute_depths(
    evidence: Evidence, segments: Segments, sizes: Float[Array, "segments"]
) -> Float[Array, "segments"]:
    """Return a positive depth for each segment, higher for those that occlude others."""
    inside_counts = segments.count_by_owner(segments.distances.T < 0)
    is_near = segments.distances < _CONTACT_DISTANCE * evidence.spacings[None]
    contact_counts = segments.count_by_owner(is_near.T)
    # Of two segments that only touch, the smaller is more probably the occluded one.
    is_touching = contact_counts + contact_counts.T > 0
    size_votes = is_touching * jnp.sign(sizes[:, None] - sizes[None]) / 2
    votes = inside_counts - inside_counts.T + size_votes
    colors = segments.colors
    occludes = (votes > 0) & (colors[:, None] != colors[None])

    def raise_layers(_: Array, layers: Array) -> Array:
        return (jnp.stack([occludes, occludes.T]) * (layers[:, None] + 1)).max(axis=2)

    # The lengths of the longest chains of segments beneath each one, and above it.
    beneath, above = jax.lax.fori_loop(
        0, _MAX_LAYER_COUNT, raise_layers, jnp.zeros((2, len(sizes)))
    )
    # Where nothing shows the order, smaller objects are in front, as they are in a stack.
    heights = jnp.where(sizes > 0, beneath - above - sizes / (1 + sizes.max()), jnp.inf)
    return 1.0 + jnp.argsort(jnp.argsort(heights))
