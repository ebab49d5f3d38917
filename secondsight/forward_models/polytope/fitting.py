"""Fits a polytope network to a batch of fixations. It needs no training.

1. `segments` grows a convex region from an unexplained foreground fixation, assigns the
   fixations inside it to a new unit, and repeats.
2. `merging` joins two units of one color if a convex region can contain both, perhaps by passing
   behind other units.
3. The depth order follows from which units' fixations lie inside which other units.
4. Each unit is fitted again, against all fixations that no unit in front of it explains.

`ground` then adds the units that mark where the robot has looked.
"""

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from secondsight.core.devices import uses_accelerator
from secondsight.core.fixations import Fixations
from secondsight.core.pytrees import tree_concatenate, tree_set
from secondsight.forward_models.family import Penalty, compute_log_loss, minimize
from secondsight.forward_models.polytope.evidence import Evidence, summarize_evidence
from secondsight.forward_models.polytope.ground import GROUND_UNIT_COUNT, fit_ground_units
from secondsight.forward_models.polytope.merging import merge_segments
from secondsight.forward_models.polytope.region import (
    FINE_STEP_COUNT,
    Region,
    RegionTask,
    compute_mean,
    fit_region,
)
from secondsight.forward_models.polytope.segments import (
    NO_OWNER,
    Segments,
    compute_depths,
    segment_fixations,
)
from secondsight.forward_models.polytope.units import (
    PLANE_COUNT,
    Units,
    Weights,
    compute_probabilities,
)

_SEGMENTS_PER_UNIT = 2  # segmentation may split an object that merging then joins
_UNIT_COST_FIXATION_COUNT = 2048
# An edge that no fixation bounds lies one spacing beyond the unit's own, within this range.
_HIDDEN_MARGIN_RANGE = (0.08, 0.2)
_MARGIN_LOGITS = 4.0  # its slope times that margin

_REFINEMENT_STEP_COUNT = 24
_REFINEMENT_LEARNING_RATE = 0.005


def fit_weights(fixations: Fixations, blank: Weights, *, unit_cost: float) -> Weights:
    """Run the stages that this module's docstring lists. The result has no gradient.

    Args:
        fixations: The evidence. Invalid rows are ignored.
        blank: Gives the numbers of units and colors. If the scene needs more units, those with the
            fewest fixations are left out.
        unit_cost: See `PolytopeFamily`.
    """
    unit_count, color_count = Units.from_weights(blank).color.shape
    object_count = unit_count - GROUND_UNIT_COUNT

    def fit_all_units(fixations: Fixations) -> Weights:
        evidence = summarize_evidence(fixations, color_count)
        segments = segment_fixations(evidence, _SEGMENTS_PER_UNIT * object_count)
        tolerance = unit_cost * evidence.valid.sum() / _UNIT_COST_FIXATION_COUNT
        segments = merge_segments(evidence, segments, tolerance)
        objects = _fit_object_units(evidence, segments, object_count, color_count)
        units = tree_concatenate([objects, fit_ground_units(evidence, color_count)])
        return units.to_weights() * (units.existence > 0)[:, None]

    if len(fixations.valid) == 0:
        return blank
    fixations = jax.lax.stop_gradient(fixations)
    if uses_accelerator():
        return fit_all_units(fixations)
    # On a CPU, a vectorized batch would wait in every loop for its most complex scene.
    return jax.custom_batching.sequential_vmap(fit_all_units)(fixations)


def refine_weights(weights: Weights, fixations: Fixations, penalty: Penalty) -> Weights:
    """Adjust the angles and offsets of the half-planes by Adam, on the log loss plus `penalty`."""
    units = Units.from_weights(weights)

    def build_weights(planes: tuple[Array, Array]) -> Weights:
        angles, offsets = planes
        return units._replace(angles=angles, offsets=offsets).to_weights()

    def compute_loss(planes: tuple[Array, Array], _: Array) -> Float[Array, ""]:
        adjusted = build_weights(planes)
        logits = jnp.log(compute_probabilities(adjusted, fixations.points))
        return compute_log_loss(logits, fixations).sum() + fixations.valid.sum() * penalty(adjusted)

    schedule = optax.cosine_decay_schedule(_REFINEMENT_LEARNING_RATE, _REFINEMENT_STEP_COUNT)
    planes = minimize(
        compute_loss,
        (units.angles, units.offsets),
        optax.adam(schedule, b1=0.7, b2=0.9, eps=1.0),
        step_count=_REFINEMENT_STEP_COUNT,
    )
    return build_weights(planes)


def _fit_object_units(
    evidence: Evidence, segments: Segments, unit_count: int, color_count: int
) -> Units:
    """Fit a unit to each of the `unit_count` largest segments."""
    sizes = segments.count_by_owner(evidence.valid)
    depths = compute_depths(evidence, segments, sizes)
    owner_depths = jnp.where(segments.owners == NO_OWNER, 0, depths[segments.owners])
    kept_sizes, kept = jax.lax.top_k(sizes, unit_count)

    def fit_unit(row: Array, regions: Region) -> Region:
        index = kept[row]
        is_member = segments.owners == index
        has_other_color = evidence.valid & (evidence.colors != segments.colors[index])
        task = RegionTask(is_member, is_member, has_other_color & (owner_depths < depths[index]))
        region = fit_region(evidence, task, step_count=FINE_STEP_COUNT)
        spacing = compute_mean(evidence.spacings, is_member)
        margin = jnp.clip(spacing, *_HIDDEN_MARGIN_RANGE)
        bounded = region.shrink_to(evidence.points, is_member, margin=margin)
        slopes = jnp.where(bounded.offsets < region.offsets, _MARGIN_LOGITS / margin, region.slopes)
        return tree_set(regions, row, bounded._replace(slopes=slopes))

    no_regions = Region(jnp.zeros((unit_count, 2)), *jnp.ones((3, unit_count, PLANE_COUNT)))
    regions = jax.lax.fori_loop(0, (kept_sizes > 0).sum(), fit_unit, no_regions)
    return Units(
        center=regions.center,
        angles=regions.angles,
        offsets=regions.offsets,
        log_slopes=jnp.log(regions.slopes),
        existence=1.0 * (kept_sizes > 0),
        depth=depths[kept],
        color=jax.nn.one_hot(segments.colors[kept], color_count),
    )
