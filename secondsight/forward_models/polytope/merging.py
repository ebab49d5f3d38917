"""Joins segments of one color that a single convex unit can explain, as when one is occluded."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from secondsight.core.palette import BACKGROUND
from secondsight.core.pytrees import tree_select
from secondsight.forward_models.polytope.evidence import Evidence
from secondsight.forward_models.polytope.region import (
    FINE_STEP_COUNT,
    RegionTask,
    compute_mean,
    fit_region,
)
from secondsight.forward_models.polytope.segments import NO_OWNER, Segments, compute_reach

_EDGE_ERROR_SCALE = 0.15  # errors of a convex fit, per square root of its fixations
_MIN_SUPPORTED_FRACTION = 0.1  # of an object's fixations inside a segment that lies beneath it
_CORRIDOR_HALF_WIDTH = 0.35  # in spacings
_CORRIDOR_END_COUNT = 3  # fixations at its ends, which say nothing about the gap
_MAX_CORRIDOR_BACKGROUND = 0.35


def merge_segments(evidence: Evidence, segments: Segments, tolerance: Float[Array, ""]) -> Segments:
    """Merge each pair of segments whose joint region has at most `tolerance` excess errors.

    The region may pass behind any other segment, except one that lies beneath the pair.
    """
    indexes = jnp.arange(len(segments.colors))

    def try_merge(segments: Segments, first: Array, second: Array) -> tuple[Segments, Array]:
        is_member = (segments.owners == first) | (segments.owners == second)
        covered_fractions = compute_mean(1.0 * (segments.distances < 0), is_member)
        is_beneath = covered_fractions > _MIN_SUPPORTED_FRACTION
        is_exposed = (segments.owners == NO_OWNER) | is_beneath[segments.owners]
        has_other_color = evidence.valid & (evidence.colors != segments.colors[first])
        task = RegionTask(is_member, is_member, has_other_color & is_exposed)
        region = fit_region(evidence, task, step_count=FINE_STEP_COUNT)
        is_inside = region.compute_distances(evidence.points) < 0
        is_error = jnp.where(is_inside, task.is_negative & evidence.is_trusted, is_member)
        # Even a convex object has errors: along its edges, and wherever the sensor was wrong.
        size = is_member.sum()
        expected_error_count = _EDGE_ERROR_SCALE * jnp.sqrt(size) + evidence.noise_rate * size / 2
        is_merged = is_error.sum() <= tolerance + expected_error_count
        # A few fixations at the edge of another segment are not worth a unit, whatever the errors.
        pair = jnp.stack([first, second])
        is_near = segments.distances[pair] < evidence.spacings[None]
        is_small = (segments.owners[None] == pair[::-1, None]).sum(axis=1) <= tolerance
        is_merged |= (is_small & (is_near | ~is_member[None]).all(axis=1)).any()
        merged = segments.assign_members(first, evidence, region, is_member)
        merged = merged._replace(
            colors=merged.colors.at[second].set(BACKGROUND),
            distances=merged.distances.at[second].set(1),
        )
        return tree_select(is_merged, merged, segments), is_merged

    def test_pair(carry: tuple[Array, Segments]) -> tuple[Array, Segments]:
        is_pending, segments = carry
        first, second = jnp.divmod(is_pending.argmax(), len(indexes))
        segments, is_merged = jax.lax.cond(
            _is_corridor_clear(evidence, segments.owners == first, segments.owners == second),
            lambda: try_merge(segments, first, second),
            lambda: (segments, jnp.array(False)),
        )
        # A larger segment may reach one that it could not merge with before.
        is_pending |= is_merged & (indexes == first)[:, None]
        is_pending = is_pending.at[first, second].set(False)
        return is_pending & find_mergeable_pairs(segments), segments

    def find_mergeable_pairs(segments: Segments) -> Bool[Array, "segments segments"]:
        colors = segments.colors
        is_same_color = (colors[:, None] == colors[None]) & (colors[None] != BACKGROUND)
        return is_same_color & (indexes[:, None] < indexes[None])

    initial = (find_mergeable_pairs(segments), segments)
    _, segments = jax.lax.while_loop(lambda carry: carry[0].any(), test_pair, initial)
    return segments


def _is_corridor_clear(
    evidence: Evidence, is_first: Bool[Array, "n"], is_second: Bool[Array, "n"]
) -> Bool[Array, ""]:
    """Return whether little background was sensed on the line between two sets of fixations."""
    start = compute_mean(evidence.points.T, is_first)
    dx, dy = compute_mean(evidence.points.T, is_second) - start
    x, y = evidence.points.T - start[:, None]
    fractions = jnp.clip((x * dx + y * dy) / (dx**2 + dy**2 + 1e-9), 0, 1)
    squared_distances = (x - fractions * dx) ** 2 + (y - fractions * dy) ** 2
    is_near = evidence.valid & (squared_distances < (_CORRIDOR_HALF_WIDTH * evidence.spacings) ** 2)
    background_count = (is_near & evidence.is_trusted & (evidence.colors == BACKGROUND)).sum()
    is_in_reach = jnp.hypot(dx, dy) < compute_reach(compute_mean(evidence.spacings, is_first))
    inner_count = jnp.maximum(is_near.sum() - _CORRIDOR_END_COUNT, 0)
    return is_in_reach & (background_count <= _MAX_CORRIDOR_BACKGROUND * inner_count)
