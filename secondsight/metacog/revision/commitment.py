"""Writes the posterior's leading change into F's weights. Existence and slopes keep its spread."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from secondsight.core.precision import use_float32_matmul
from secondsight.core.pytrees import tree_take
from secondsight.forward_models.polytope.edges import compute_edges, compute_normals
from secondsight.forward_models.polytope.online_planes import LOGISTIC_VARIANCE
from secondsight.forward_models.polytope.units import (
    MIN_EXISTENCE,
    REGULAR_ANGLES,
    Units,
    Weights,
    compute_front_depth,
)
from secondsight.metacog.discovery.change_prior import transform_units
from secondsight.metacog.revision.history import (
    MAX_CODE_COUNT,
    MAX_MEMBER_COUNT,
    LatestChange,
    Relation,
)
from secondsight.metacog.revision.hypotheses import HypothesisTable
from secondsight.metacog.revision.particles import Particles, build_written_units
from secondsight.metacog.revision.posterior import ChangePosterior
from secondsight.metacog.revision.sources import SOURCE_RELATIONS

_CLUSTER_RADIUS = 0.25  # in the distance between two changes' parameters
_CERTAIN_PROBABILITY = 0.95  # from which a change is written as certain
_MIN_COPY_DEVIATION = 0.012
_MIN_SHAPE_DEVIATION = 0.03
# The soft AND treats edges as independent, which shrinks a unit. This offset in logits undoes it.
_SHAPE_DILATION = 0.3


class Commitment(NamedTuple):
    """The result of `commit_change`.

    Attributes:
        belief: The revised weights. Unchanged units keep their rows.
        change: The leading change.
        probability: The posterior probability of that change and those that resemble it.
        code_shares: The probability of each discovered operator.
        relation_shares: The probability of each `Relation`. Both exclude unseen objects.
    """

    belief: Weights
    change: LatestChange
    probability: Float[Array, ""]
    code_shares: Float[Array, "codes"]
    relation_shares: Float[Array, "relations"]


@use_float32_matmul
def commit_change(
    table: HypothesisTable,
    posterior: ChangePosterior,
    particles: Particles,
    belief: Weights,
    previous: LatestChange,
) -> Commitment:
    """Apply the mean of the largest cluster of `particles` to `belief`.

    Args:
        table: The hypotheses.
        posterior: The posterior that `particles` are sampled from.
        particles: The changes.
        belief: The belief before them.
        previous: The change that a repeated or reversed one refers to.
    """
    units = Units.from_weights(belief)
    sources = posterior.sources
    probabilities = (1 - posterior.probabilities.no_change) * particles.weight
    is_similar = _compare_particles(table, posterior, particles)
    leader_index = (is_similar @ particles.weight).argmax()
    leader = tree_take(particles, leader_index)
    in_cluster = is_similar[leader_index]
    shares = in_cluster * particles.weight / (in_cluster @ particles.weight)
    probability = in_cluster @ probabilities

    copies, linear = _average_copies(table, posterior, particles, leader, shares)
    shape = _average_shapes(table, posterior, particles, shares)
    shape = shape._replace(depth=compute_front_depth(units), color=leader.color)
    shape_rows = jnp.zeros_like(copies).at[0].set(shape.to_weights())
    written = Units.from_weights(jnp.where(leader.is_shape, shape_rows, copies))
    is_cleared = sources.members[particles.source] & particles.clears_source[:, None]
    weights, is_written = _replace_rows(
        belief,
        _round_probability(probabilities @ is_cleared),
        written._replace(existence=written.existence * _round_probability(probability)),
    )

    relations = jnp.where(
        particles.is_shape, Relation.INDEPENDENT, jnp.asarray(SOURCE_RELATIONS)[particles.source]
    )
    codes = get_particle_codes(table, posterior, particles, previous)
    change_weights = probabilities * (1 - particles.is_shape * posterior.unseen_share)
    leader_relation = relations[leader_index]
    cleared = sources.member_rows[leader.source] * leader.clears_source
    linear = jnp.where(leader_relation == Relation.REPEATED, previous.linear, linear)
    change = LatestChange(
        cleared=cleared,
        is_written=is_written,
        linear=jnp.where(leader_relation == Relation.REVERSED, jnp.eye(2), linear),
        code=codes[leader_index],
    )
    return Commitment(
        belief=weights,
        change=change,
        probability=probability,
        code_shares=jnp.bincount(codes, change_weights, length=MAX_CODE_COUNT),
        relation_shares=jnp.bincount(relations, change_weights, length=len(Relation)),
    )


def apply_particles(
    table: HypothesisTable, posterior: ChangePosterior, particles: Particles, belief: Weights
) -> Float[Array, "particles units row"]:
    """Return the belief after each particle's change."""
    members = jnp.arange(MAX_MEMBER_COUNT)
    written = jax.vmap(partial(build_written_units, table, posterior, particles), out_axes=1)(
        members
    )
    front_depth = compute_front_depth(Units.from_weights(belief))
    has_new_color = particles.is_shape | table.changes.sets_color[particles.row]
    written = written._replace(
        depth=jnp.where(particles.is_shape[:, None], front_depth, written.depth),
        color=jnp.where(has_new_color[:, None, None], particles.color[:, None], written.color),
    )
    is_cleared = posterior.sources.members[particles.source] & particles.clears_source[:, None]
    beliefs, _ = jax.vmap(_replace_rows, (None, 0, 0))(belief, 1.0 * is_cleared, written)
    return beliefs


def get_particle_codes(
    table: HypothesisTable, posterior: ChangePosterior, particles: Particles, previous: LatestChange
) -> Int[Array, "particles"]:
    """Return the discovered operator of each particle."""
    changes = table.changes
    # Reversing a change that only cleared rows writes a new object, and the other way round.
    clearing_code = changes.code[(changes.weight * ~changes.writes_copy).argmax()]
    has_members = posterior.sources.members[-1].any()
    has_templates = Units.from_weights(previous.cleared).existence[0] > 0
    anticipated_code = jnp.where(has_members, previous.code, table.shapes.code[0])
    anticipated_code = jnp.where(has_templates, anticipated_code, clearing_code)
    is_anticipated = jnp.asarray(SOURCE_RELATIONS >= Relation.REPEATED)[particles.source]
    change_codes = jnp.where(is_anticipated, anticipated_code, changes.code[particles.row])
    return jnp.where(particles.is_shape, table.shapes.code[particles.row], change_codes)


def _replace_rows(
    belief: Weights, cleared: Float[Array, "units"], written: Units
) -> tuple[Weights, Bool[Array, "units"]]:
    """Clear each unit with a probability, and put `written` in the weakest rows, which it marks."""
    units = Units.from_weights(belief)
    remaining = units.existence * (1 - cleared)
    weights = units._replace(existence=remaining).to_weights()
    weights *= (remaining >= MIN_EXISTENCE)[:, None]
    written = tree_take(written, slice(len(belief)))
    is_used = written.existence >= MIN_EXISTENCE
    _, rows = jax.lax.top_k(-remaining - (units.depth < 0), len(is_used))
    weights = weights.at[rows].set(jnp.where(is_used[:, None], written.to_weights(), weights[rows]))
    return weights, jnp.zeros(len(belief), bool).at[rows].set(is_used)


def _round_probability(probability: Float[Array, "*batch"]) -> Float[Array, "*batch"]:
    margin = 1 - _CERTAIN_PROBABILITY
    return jnp.clip((probability - margin) / (1 - 2 * margin), 0, 1)


def _compare_particles(
    table: HypothesisTable, posterior: ChangePosterior, particles: Particles
) -> Bool[Array, "particles particles"]:
    """Return whether two particles have nearly the same result. All new shapes count as one."""
    changes = tree_take(table.changes, particles.row)
    templates = tree_take(Units.from_weights(posterior.sources.templates), (particles.source, 0))
    is_copy = changes.writes_copy & (templates.existence > 0)
    geometry = jnp.concatenate(
        [templates.center + changes.translation, changes.linear.reshape(-1, 4) / 2], axis=1
    )
    members = posterior.sources.members[particles.source]
    features = jnp.concatenate(
        [
            jnp.concatenate([geometry, particles.color], axis=1) * is_copy[:, None],
            members,
            particles.clears_source[:, None],
        ],
        axis=1,
    )
    features *= ~particles.is_shape[:, None]
    norms = (features**2).sum(axis=1)
    return norms[:, None] + norms[None] - 2 * features @ features.T < _CLUSTER_RADIUS**2


def _average_copies(
    table: HypothesisTable,
    posterior: ChangePosterior,
    particles: Particles,
    leader: Particles,
    shares: Float[Array, "particles"],
) -> tuple[Float[Array, "members row"], Float[Array, "2 2"]]:
    """Return the rows that the mean of the leader's source's changes writes, and its linear map."""
    changes = tree_take(table.changes, particles.row)
    shares *= particles.source == leader.source
    shares /= shares.sum()
    translation = shares @ changes.translation
    linear = jnp.tensordot(shares, changes.linear, axes=1)
    is_copy = table.changes.writes_copy[leader.row] & ~leader.is_shape
    linear = jnp.where(is_copy, linear, jnp.eye(2))
    templates = Units.from_weights(posterior.sources.templates[leader.source])
    pivots = posterior.sources.pivots[leader.source]
    copies = transform_units(templates, linear=linear, translation=translation, pivots=pivots)

    deviations = changes.translation - translation[None]
    covariance = (deviations.T * shares[None]) @ deviations
    normals = compute_normals(copies.angles)
    is_in_place = (abs(translation).max() < 1e-3) & (abs(linear - jnp.eye(2)).max() < 1e-3)
    variances = ((normals @ covariance) * normals).sum(axis=-1)
    variances += ~is_in_place * _MIN_COPY_DEVIATION**2
    scales = jnp.sqrt(jnp.exp(-2 * copies.log_slopes) + variances / LOGISTIC_VARIANCE)
    is_recolored = table.changes.sets_color[leader.row]
    copies = copies._replace(
        log_slopes=-jnp.log(scales),
        existence=copies.existence * is_copy,
        color=jnp.where(is_recolored, leader.color[None], copies.color),
    )
    return copies.to_weights(), linear


def _average_shapes(
    table: HypothesisTable,
    posterior: ChangePosterior,
    particles: Particles,
    shares: Float[Array, "particles"],
) -> Units:
    """Return the unit whose half-planes have the mean and variance of the shapes' support."""
    shapes = build_written_units(table, posterior, particles, jnp.zeros((), int))
    angles = jnp.asarray(REGULAR_ANGLES)
    center = posterior.anchor + table.shapes.centers[:, particles.row] @ shares
    vertices = compute_edges(shapes).starts - center[None, None]
    supports = (vertices @ compute_normals(angles).T).max(axis=1)
    supports = jnp.where(shares[:, None] > 0, supports, 0)
    offsets = shares @ supports
    variances = shares @ (supports - offsets[None]) ** 2 + _MIN_SHAPE_DEVIATION**2
    scales = jnp.sqrt(variances / LOGISTIC_VARIANCE)
    return tree_take(shapes, 0)._replace(
        center=center,
        angles=angles,
        offsets=offsets + _SHAPE_DILATION * scales,
        log_slopes=-jnp.log(scales),
        existence=jnp.ones(()),
    )
