"""The table of hypotheses about one change, which is the same for every scene and surprise."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy.special import ndtri

from secondsight.core.geometry import FIELD_AREA
from secondsight.core.pytrees import tree_concatenate, tree_select, tree_take
from secondsight.forward_models.polytope.edges import compute_edges, compute_normals
from secondsight.forward_models.polytope.units import Units
from secondsight.metacog.discovery.change_prior import ChangePrior, NewShapes, ObjectChanges
from secondsight.metacog.discovery.polytope.sampling import init_change_prior

SHAPE_COUNT = 16384
JITTER_COUNT = 64
NO_CODE = -1

_PLACEHOLDER_WEIGHT = 0.1
_SORTING_BAND_WIDTH = 0.15
_JITTER_DEVIATION = 0.025
# Users' objects vary more than a log's, so some shapes are resized by a factor in a wide range.
_LOG_SCALE_DEVIATION = 0.06
_UNUSUAL_FRACTION = 0.12
_UNUSUAL_SCALE_RANGE = (0.15, 1.8)


class AnchoredShapes(NamedTuple):
    """New convex units, each placed so that a uniformly random point of it is at the origin.

    Attributes:
        code: The discovered operator that each is a sample of.
        weight: Its prior probability, given that some change occurs.
        area_fraction: Its area, as a fraction of the field's.
        centers: Its centroid.
        normals: The x and y components of its half-planes' normals.
        offsets: The distance of each half-plane's boundary from the origin.
    """

    code: Int[Array, "shapes"]
    weight: Float[Array, "shapes"]
    area_fraction: Float[Array, "shapes"]
    centers: Float[Array, "2 shapes"]
    normals: Float[Array, "2 planes shapes"]
    offsets: Float[Array, "planes shapes"]


class HypothesisTable(NamedTuple):
    """The samples of the prior over operators.

    Attributes:
        changes: The changes of an object. The first `JITTER_COUNT` have weight 0 and `NO_CODE`:
            they copy it with a small displacement, of which the first is 0.
        shapes: The changes that have no source.
    """

    changes: ObjectChanges
    shapes: AnchoredShapes


@jax.jit
def build_hypothesis_table(prior: ChangePrior) -> HypothesisTable:
    """Expand `prior`. The result is deterministic."""
    # A log may have no new object, or no change of one. The agent must still learn of those.
    placeholder = init_change_prior()
    prior = ChangePrior(
        _replace_if_empty(prior.object_changes, placeholder.object_changes),
        _replace_if_empty(prior.new_shapes, placeholder.new_shapes),
    )
    radii = _JITTER_DEVIATION * np.sqrt(-2 * np.log1p(-np.arange(JITTER_COUNT) / JITTER_COUNT))
    angles = np.pi * (3 - np.sqrt(5)) * np.arange(JITTER_COUNT)
    jitters = ObjectChanges(
        code=jnp.full(JITTER_COUNT, NO_CODE),
        weight=jnp.zeros(JITTER_COUNT),
        keeps_source=jnp.zeros(JITTER_COUNT, bool),
        writes_copy=jnp.ones(JITTER_COUNT, bool),
        sets_color=jnp.zeros(JITTER_COUNT, bool),
        linear=jnp.tile(jnp.eye(2), (JITTER_COUNT, 1, 1)),
        translation=compute_normals(jnp.float32(angles)) * jnp.float32(radii)[:, None],
    )
    # Rows that are adjacent are similar, so that systematic resampling spreads over them evenly.
    x, y = prior.object_changes.translation.T
    order = jnp.lexsort((x, jnp.round(y / _SORTING_BAND_WIDTH), prior.object_changes.code))
    changes = tree_concatenate([jitters, tree_take(prior.object_changes, order)])
    return HypothesisTable(changes, _sample_anchored_shapes(prior.new_shapes))


def _replace_if_empty[Samples: (ObjectChanges, NewShapes)](
    samples: Samples, placeholder: Samples
) -> Samples:
    placeholder = placeholder._replace(weight=_PLACEHOLDER_WEIGHT * placeholder.weight)
    return tree_select(samples.weight.sum() > 0, samples, placeholder)


def _sample_anchored_shapes(new_shapes: NewShapes) -> AnchoredShapes:
    """Resample `new_shapes` by weight, and rotate, resize and place each at random."""
    draws = np.random.default_rng(0).random((7, SHAPE_COUNT), np.float32)
    turn_draw, unusual_draw, scale_draw, edge_draw, along_draw, radial_draw, row_draw = draws
    total_weight = new_shapes.weight.sum()
    rows = jnp.searchsorted(new_shapes.weight.cumsum(), row_draw * total_weight)
    rows = jnp.minimum(rows, len(new_shapes.weight) - 1)
    low, high = _UNUSUAL_SCALE_RANGE
    scales = np.where(
        unusual_draw < _UNUSUAL_FRACTION,
        low * (high / low) ** scale_draw,
        np.exp(_LOG_SCALE_DEVIATION * ndtri(scale_draw.clip(1e-3))),
    ).astype(np.float32)

    units = Units.from_planes(new_shapes.angles, new_shapes.offsets)
    edges = tree_take(compute_edges(units), rows)
    # The triangles between the centroid and each edge partition the shape.
    cumulative_areas = (edges.lengths * new_shapes.offsets[rows] / 2).cumsum(axis=1)
    areas = cumulative_areas[:, -1]
    edge_indexes = (cumulative_areas >= (edge_draw * areas)[:, None]).argmax(axis=1)
    edge = tree_take(edges, (jnp.arange(SHAPE_COUNT), edge_indexes))
    edge_points = edge.starts + along_draw[:, None] * (edge.ends - edge.starts)
    anchor_x, anchor_y = (np.sqrt(radial_draw) * scales)[None] * edge_points.T

    turns = 2 * np.pi * turn_draw
    centers = -jnp.stack(
        [
            np.cos(turns) * anchor_x - np.sin(turns) * anchor_y,
            np.sin(turns) * anchor_x + np.cos(turns) * anchor_y,
        ]
    )
    normals = compute_normals(new_shapes.angles[rows] + turns[:, None]).T
    return AnchoredShapes(
        code=new_shapes.code[rows],
        weight=jnp.full(SHAPE_COUNT, total_weight / SHAPE_COUNT),
        area_fraction=areas * scales**2 / FIELD_AREA,
        centers=centers,
        normals=normals,
        offsets=new_shapes.offsets[rows].T * scales[None] + (normals * centers[:, None]).sum(0),
    )
