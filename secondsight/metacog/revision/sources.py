"""Selects the sets of units that a surprise may be about. A change starts from one of them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from secondsight.core.geometry import lattice
from secondsight.core.pytrees import tree_concatenate, tree_take
from secondsight.forward_models.polytope.edges import (
    compute_areas,
    compute_centroids,
    compute_edges,
)
from secondsight.forward_models.polytope.units import (
    Units,
    Weights,
    compute_region_distances,
    compute_visibility,
)
from secondsight.metacog.discovery.change_prior import transform_units
from secondsight.metacog.revision.history import (
    MAX_MEMBER_COUNT,
    ChangeHistory,
    LatestChange,
    Relation,
)

_OBJECT_COUNT = 4
SOURCE_RELATIONS = np.array(
    [Relation.INDEPENDENT] * _OBJECT_COUNT
    + [Relation.SHARED_COLOR] * 2
    + [Relation.REPEATED, Relation.REVERSED]
)
SOURCE_COUNT = len(SOURCE_RELATIONS)

_LATTICE_SIZE = 24
_MIN_AREA_FRACTION = 0.002  # of a unit, which may lie between the points of the lattice
_CONTACT_MARGIN = 0.04  # units of one color that are closer than twice this may be one object
_CONTACT_CLOSURE_STEPS = 3  # each doubles the length of the chains of contacts that are followed
_ARRIVAL_RELEVANCE = 0.3  # of an object of the sensed color, relative to one seen at the point
_ARRIVAL_DISTANCE = 0.7
_MIN_REPEATED_MOTION = 0.05


class Sources(NamedTuple):
    """One set of units for each entry of `SOURCE_RELATIONS`.

    Attributes:
        members: The rows of the belief that a change of this source may clear.
        member_rows: Their weights, largest first, padded with unused rows.
        templates: The rows that it may copy. They are the members, except for a
            repeated or reversed change, whose result they are.
        pivots: The centroid of the object that each template belongs to.
        area_fraction: The fraction of the field that the source covers.
        probability: The prior probability of this source given its relation, or 0 for padding.
    """

    members: Bool[Array, "*batch units"]
    member_rows: Float[Array, "*batch members row"]
    templates: Float[Array, "*batch members row"]
    pivots: Float[Array, "*batch members 2"]
    area_fraction: Float[Array, "*batch"]
    probability: Float[Array, "*batch"]


class _Objects(NamedTuple):
    """Two groupings of the units into objects, and the measurements of each unit."""

    is_same_depth: Bool[Array, "units units"]
    is_connected: Bool[Array, "units units"]
    visible_fractions: Float[Array, "units"]
    areas: Float[Array, "units"]
    centroids: Float[Array, "units 2"]


def select_sources(
    belief: Weights, latest: LatestChange, point: Float[Array, "2"], sensation: Int[Array, ""]
) -> Sources:
    """Select the objects believed to be at `point`, and those of the color `sensation` near it."""
    units = Units.from_weights(belief)
    objects = _group_units(units)
    colors = units.color.argmax(axis=1)
    distances = compute_region_distances(units.compute_plane_distances(point[None]))[:, 0]
    seen = compute_visibility(units, point[None])[:, 0] * units.is_object
    proximities = jnp.exp(-0.5 * (jnp.maximum(distances, 0) / _ARRIVAL_DISTANCE) ** 2)
    arrivals = _ARRIVAL_RELEVANCE * units.existence * units.color[:, sensation] * proximities

    # Touching units of one color may be one object or several, so both groupings are candidates.
    is_ambiguous = (objects.is_connected != objects.is_same_depth).any(axis=1)
    groups = jnp.concatenate([objects.is_same_depth, objects.is_connected & is_ambiguous[:, None]])
    is_leader = groups.any(axis=1) & (groups.argmax(axis=1) == np.tile(range(len(belief)), 2))
    unit_shares = objects.visible_fractions / (objects.visible_fractions.sum() + 1e-9)
    shares = is_leader * (groups @ unit_shares) / (1 + jnp.tile(is_ambiguous, 2))
    relevance = (groups * (seen + arrivals)[None]).max(axis=1) * jnp.sqrt(shares)
    _, rows = jax.lax.top_k(relevance, _OBJECT_COUNT)

    shared_colors = jnp.stack([colors[seen.argmax()], sensation])
    color_groups = (colors[None] == shared_colors[:, None]) & units.is_object[None]
    color_groups &= jnp.append(True, shared_colors[0] != sensation)[:, None]
    members = jnp.concatenate([groups[rows], color_groups])
    probabilities = jnp.concatenate([shares[rows], color_groups @ unit_shares])
    sources = jax.vmap(_build_source, (None, None, 0, 0))(belief, objects, members, probabilities)
    anticipated = _anticipate_changes(_build_latest_source(belief, objects, latest), latest)
    return tree_concatenate([sources, anticipated])


def _group_units(units: Units) -> _Objects:
    distances = compute_region_distances(units.compute_plane_distances(lattice(_LATTICE_SIZE)))
    existence = units.existence * units.is_object
    opacity = (distances < 0) * existence[:, None]
    is_behind = units.depth[:, None] < units.depth[None]
    visibility = opacity * jnp.exp(is_behind.astype(float) @ jnp.log1p(1e-6 - opacity))
    colors = units.color.argmax(axis=1)
    is_alike = (colors[:, None] == colors[None]) & units.is_object[:, None] & units.is_object[None]
    is_same_depth = is_alike & (units.depth[:, None] == units.depth[None])
    footprints = (distances < _CONTACT_MARGIN).astype(float)
    is_connected = is_same_depth | is_alike & (footprints @ footprints.T > 0)
    for _ in range(_CONTACT_CLOSURE_STEPS):
        is_connected = is_connected.astype(float) @ is_connected.astype(float) > 0
    edges = compute_edges(units)
    return _Objects(
        is_same_depth=is_same_depth,
        is_connected=is_connected,
        visible_fractions=jnp.maximum(visibility.mean(axis=1), _MIN_AREA_FRACTION * existence),
        areas=existence * compute_areas(units, edges),
        centroids=compute_centroids(units, edges),
    )


def _build_source(
    belief: Weights, objects: _Objects, members: Bool[Array, "units"], probability: Float[Array, ""]
) -> Sources:
    """Keep the `MAX_MEMBER_COUNT` largest of `members`."""
    padding = max(MAX_MEMBER_COUNT - len(belief), 0)
    priorities = jnp.pad(jnp.where(members, objects.areas, -1), (0, padding), constant_values=-1)
    sizes, rows = jax.lax.top_k(priorities, MAX_MEMBER_COUNT)
    is_kept = sizes >= 0
    members = ((rows[:, None] == jnp.arange(len(belief))[None]) & is_kept[:, None]).any(axis=0)
    member_rows = belief[rows] * is_kept[:, None]
    masses = objects.is_connected[rows] * (members * objects.areas)[None]
    return Sources(
        members=members,
        member_rows=member_rows,
        templates=member_rows,
        pivots=masses @ objects.centroids / (masses.sum(axis=1, keepdims=True) + 1e-9),
        area_fraction=members @ objects.visible_fractions,
        probability=probability * members.any(),
    )


def _anticipate_changes(result: Sources, latest: LatestChange) -> Sources:
    """Return the sources that repeat and reverse `latest`, whose written units are `result`."""
    cleared = Units.from_weights(latest.cleared)
    written = Units.from_weights(result.templates)
    pair = tree_concatenate([tree_take(cleared, slice(1)), tree_take(written, slice(1))])
    old_centroid, new_centroid = compute_centroids(pair, compute_edges(pair))
    # The fixations since the change have refined its result, and so its displacement.
    translation = new_centroid - old_centroid
    repeated = transform_units(
        written, linear=latest.linear, translation=translation, pivots=result.pivots
    )
    motion = jnp.linalg.norm(translation) + jnp.linalg.norm(latest.linear - jnp.eye(2))
    is_present = pair.existence > 0
    return Sources(
        members=jnp.tile(result.members, (2, 1)),
        member_rows=jnp.tile(result.member_rows, (2, 1, 1)),
        templates=jnp.stack([repeated.to_weights(), latest.cleared]),
        pivots=jnp.tile(result.pivots, (2, 1, 1)),
        area_fraction=jnp.full(2, result.area_fraction),
        probability=1.0
        * jnp.stack([is_present.all() & (motion > _MIN_REPEATED_MOTION), is_present.any()]),
    )


def predict_anticipated_changes(
    belief: Weights, history: ChangeHistory, points: Float[Array, "n 2"]
) -> Float[Array, "n"]:
    """Return the probability that the next change repeats or reverses the latest at each point."""
    objects = _group_units(Units.from_weights(belief))
    result = _build_latest_source(belief, objects, history.latest)
    anticipated = _anticipate_changes(result, history.latest)
    units = Units.from_weights(jnp.concatenate([result.templates[None], anticipated.templates]))
    is_inside = compute_region_distances(units.compute_plane_distances(points)) < 0
    is_covered = (is_inside & (units.existence > 0)[..., None]).any(axis=1)
    colors = is_covered * units.color[:, 0].argmax(axis=1)[:, None]
    probabilities = history.relation_probabilities[Relation.REPEATED :] * anticipated.probability
    return probabilities @ (colors[1:] != colors[:1])


def _build_latest_source(belief: Weights, objects: _Objects, latest: LatestChange) -> Sources:
    """Return the units that `latest` wrote, and any that have since been added to that object."""
    members = (objects.is_connected & latest.is_written[None]).any(axis=1)
    return _build_source(belief, objects, members, jnp.ones(()))
