"""Writes a named operator to the rows of a belief, given which units it applies to."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from secondsight.core.constants import EditKind
from secondsight.core.edits import Edit
from secondsight.forward_models.polytope.edges import compute_areas, compute_edges
from secondsight.forward_models.polytope.outline import MAX_OUTLINE_UNIT_COUNT, convert_outline
from secondsight.forward_models.polytope.units import (
    MIN_EXISTENCE,
    Units,
    Weights,
    compute_front_depth,
    compute_visibility,
    select_strongest_units,
)

# A point just outside a believed edge may be inside the true object, so only a confident miss
# is ignored.
MIN_OBJECT_PROBABILITY = 0.1
# The units of one added object share a depth. This separates a copy that may be another object.
_UNCERTAIN_COPY_DEPTH = 1e-3


def compute_pointer_shares(units: Units, point: Float[Array, "2"]) -> Float[Array, "units"]:
    """Return the probability that each unit is a foreground object seen at `point`."""
    return compute_visibility(units, point[None])[:, 0] * units.is_object


def build_added_units(units: Units, edit: Edit) -> Units:
    """Return the units of an added polygon, in front of `units`. For other kinds, none is used."""
    return convert_outline(
        edit.vertices,
        jax.nn.one_hot(edit.color, units.color.shape[1]),
        compute_front_depth(units),
        is_enabled=edit.kind == EditKind.ADD,
    )


def write_edit(units: Units, edit: Edit, selection: Float[Array, "units"], added: Units) -> Weights:
    """Apply `edit` to each unit with the probability in `selection`, and insert `added`.

    Every unit keeps its row. One that may or may not have moved becomes two, which share its
    existence: the less probable takes an unused row, if there is one. If there is no unused row
    for an added unit, it replaces the smallest unit.
    """
    recolored = (selection * (edit.kind == EditKind.RECOLOR))[:, None]
    moved = selection * (edit.kind == EditKind.MOVE)
    removed = selection * (edit.kind == EditKind.REMOVE)
    new_color = jax.nn.one_hot(edit.color, units.color.shape[1])[None]
    unmoved_rows = units._replace(
        existence=units.existence * (1 - moved - removed),
        color=units.color * (1 - recolored) + new_color * recolored,
    ).to_weights()
    moved_rows = units._replace(
        center=units.center + edit.by[None],
        existence=units.existence * moved,
        depth=units.depth + _UNCERTAIN_COPY_DEPTH * (moved < 1),
    ).to_weights()
    has_moved = (moved > 0.5)[:, None]
    weights = jnp.where(has_moved, moved_rows, unmoved_rows)
    alternatives = jnp.where(has_moved, unmoved_rows, moved_rows)
    new_rows = jnp.concatenate([added.to_weights(), alternatives])
    return insert_units(weights, new_rows, may_replace=edit.kind == EditKind.ADD)


def insert_units(
    weights: Weights, candidates: Float[Array, "candidates row"], *, may_replace: Bool[Array, ""]
) -> Weights:
    """Write the `candidates` that exist to unused rows or, if `may_replace`, over small units."""
    new_count = min(MAX_OUTLINE_UNIT_COUNT, len(weights))
    new_rows = select_strongest_units(candidates, unit_count=new_count)
    kept = Units.from_weights(weights)
    is_used = kept.existence >= MIN_EXISTENCE
    geometry = jax.lax.stop_gradient(kept)
    sizes = geometry.existence * compute_areas(geometry, compute_edges(geometry))
    rows = jnp.argsort(jnp.where(is_used, sizes, -1))[:new_count]
    is_needed = (Units.from_weights(new_rows).existence > 0) & may_replace
    weights *= is_used[:, None]
    is_written = is_needed | ~is_used[rows]
    return weights.at[rows].set(jnp.where(is_written[:, None], new_rows, weights[rows]))
