"""Samples discovered operators that could explain an observation, each with a prior weight."""

from enum import IntEnum
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from secondsight.core.constants import EditKind
from secondsight.core.discovered_operators import (
    ARGUMENT_COUNT,
    COLOR_ARGUMENTS,
    DISPLACEMENT_ARGUMENTS,
    EncodedOperator,
    compute_unit_vectors,
    get_argument_mask,
)
from secondsight.core.fixations import Fixations
from secondsight.core.geometry import compute_squared_distances, lattice
from secondsight.core.palette import BACKGROUND
from secondsight.core.raster import (
    compute_interior_score,
    get_foreground_probabilities,
    sample_stratified,
)
from secondsight.forward_models.family import Belief, Family, compute_surprisal, expect
from secondsight.metacog.discovery.operators import EXEMPLAR_COUNT, Codebook, DiscoveredOperators

_RESOLUTION = 32
_INTERIOR_BANDWIDTH = 0.07
_CONFIDENCE_EXPONENT = 4  # concentrates samples on confidently predicted objects
_CHANGE_PRIOR_SCALE = 2  # relative to the hypothesis of no change
_UNCOVERING_PROBABILITY = 0.2  # that another object appears where one has left

# The choice of the fixation around which to sample.
_SURPRISAL_THRESHOLD = 3
_MAX_UNCORROBORATED_COUNT = 16
_SUPPORT_DISTANCE_DECAY = 8
_MIN_RELATIVE_SUPPORT = 0.7


class _Cause(IntEnum):
    """What happened at the point at which an unexpected color was sensed."""

    REMOVED = 0
    RECOLORED = 1
    MOVED_AWAY = 2
    MOVED_IN = 3
    ADDED = 4


# Both are indexed by `_Cause`. Causes with continuous arguments need more samples.
_EDIT_KINDS = (EditKind.REMOVE, EditKind.RECOLOR, EditKind.MOVE, EditKind.MOVE, EditKind.ADD)
_SAMPLE_COUNT_FACTORS = (1.0, 1.0, 20.0, 20.0, 20.0)


class OperatorProposal(NamedTuple):
    """Sampled operators.

    Attributes:
        operators: A batch of operators.
        priors: The importance weight of each, on a scale where no change has weight 1.
    """

    operators: EncodedOperator
    priors: Float[Array, "hypotheses"]


def propose_from_evidence(
    operators: DiscoveredOperators,
    belief: Belief,
    key: PRNGKeyArray,
    evidence: Fixations,
    *,
    count: int,
) -> OperatorProposal:
    """Apply `propose_at_point` to the first surprising fixation in `evidence`, oldest first."""
    index = find_first_surprise(operators.family, belief, evidence)
    return propose_at_point(
        operators, belief, key, evidence.points[index], evidence.sensations[index], count=count
    )


def propose_at_point(
    operators: DiscoveredOperators,
    belief: Belief,
    key: PRNGKeyArray,
    point: Float[Array, "2"],
    sensation: Int[Array, ""],
    *,
    count: int,
) -> OperatorProposal:
    """Sample operators that could produce one sensation at one point.

    The samples are stratified over five causes: the object at the point was removed, recolored or
    moved away, or an object was moved there or added. Codes and arguments come from the codebook,
    except for those that the observation determines.

    Args:
        operators: Supplies F and the codebook.
        belief: The belief before the change.
        key: Selects the codes, the arguments, and the objects that are moved to `point`.
        point: The fixated point.
        sensation: The color index sensed there.
        count: The number of samples, at least 5. It is static.

    Returns:
        The operators and their weights.
    """
    family = operators.family
    codebook = operators.codebook
    points = lattice(_RESOLUTION)
    probabilities = expect(family, belief, points)
    kind_by_cause = jnp.array(_EDIT_KINDS)
    code_frequencies = _compute_code_frequencies(codebook)
    source_weights = _compute_source_weights(codebook, probabilities, point, sensation)

    # An object changes in proportion to its area, so a cause's probability of affecting this point
    # is relative to the total foreground area.
    foreground_fraction = (1 - probabilities[:, BACKGROUND]).mean() + 0.01
    object_weight = (1 - expect(family, belief, point[None])[0, BACKGROUND]) / foreground_fraction
    color_probability = (sensation != BACKGROUND) / (family.colors - 1)
    weight_by_cause = {
        _Cause.REMOVED: object_weight,
        _Cause.RECOLORED: object_weight * color_probability,
        _Cause.MOVED_AWAY: object_weight,
        _Cause.MOVED_IN: source_weights.sum() / foreground_fraction,
        _Cause.ADDED: color_probability,
    }
    cause_weights = jnp.stack([weight_by_cause[cause] for cause in _Cause])
    cause_priors = code_frequencies.sum(axis=1)[kind_by_cause] * cause_weights
    causes = _allocate_samples(cause_priors, sensation, count)

    def sample_operator(operator_key: PRNGKeyArray, cause: Array) -> EncodedOperator:
        code_key, exemplar_key, source_key = jax.random.split(operator_key, 3)
        kind = kind_by_cause[cause]
        code = jax.random.choice(code_key, len(codebook.counts), p=code_frequencies[kind] + 1e-12)
        exemplar_index = jax.random.randint(exemplar_key, (), 0, EXEMPLAR_COUNT)
        arguments = codebook.exemplars[code, exemplar_index]
        source = jax.random.choice(source_key, points, p=source_weights + 1e-12)
        is_moved_in = cause == _Cause.MOVED_IN
        at = jnp.where(is_moved_in, source, point)
        displacement = jnp.where(is_moved_in, point - at, arguments[DISPLACEMENT_ARGUMENTS])
        color_vector = compute_unit_vectors(sensation, family.colors)
        outline_arguments = arguments[COLOR_ARGUMENTS.stop :]
        arguments = jnp.concatenate([displacement, color_vector, outline_arguments])
        return EncodedOperator(code, at, arguments * get_argument_mask(kind))

    samples = jax.vmap(sample_operator)(jax.random.split(key, count), causes)
    prior_per_sample = cause_priors / jnp.bincount(causes, length=len(_Cause))
    return OperatorProposal(samples, _CHANGE_PRIOR_SCALE * prior_per_sample[causes])


def propose_recolorings(
    operators: DiscoveredOperators, belief: Belief, color: Int[Array, ""], *, count: int
) -> OperatorProposal:
    """Propose that some object has taken a color, deterministically.

    Args:
        operators: Supplies F and the codebook.
        belief: The belief before the change.
        color: The new color index.
        count: The number of operators. It is static.

    Returns:
        Recolorings with equal weights, at points spread evenly over the believed objects.
    """
    family = operators.family
    codebook = operators.codebook
    points = lattice(_RESOLUTION)
    foreground = get_foreground_probabilities(expect(family, belief, points)).max(axis=1)
    cell_weights = compute_interior_score(foreground, _INTERIOR_BANDWIDTH) ** _CONFIDENCE_EXPONENT
    code = (codebook.get_codes_by_kind()[EditKind.RECOLOR] * codebook.counts).argmax()
    color_vector = compute_unit_vectors(color, family.colors)
    arguments = jnp.zeros(ARGUMENT_COUNT).at[COLOR_ARGUMENTS].set(color_vector)
    recolorings = EncodedOperator(
        code=jnp.full(count, code),
        at=points[sample_stratified(cell_weights, count)],
        arguments=jnp.tile(arguments, (count, 1)),
    )
    return OperatorProposal(recolorings, jnp.full(count, 1 / count))


def find_first_surprise(family: Family, belief: Belief, evidence: Fixations) -> Int[Array, ""]:
    """Return the index of the first fixation that clearly contradicts `belief`.

    Among many fixations an isolated surprise is probably noise, so it must then be supported by
    nearby surprises of the same color.
    """
    surprisals = compute_surprisal(family, belief, evidence)
    threshold = jnp.minimum(surprisals.max(), _SURPRISAL_THRESHOLD)
    is_surprise = evidence.valid & (surprisals >= threshold)
    is_same_color = evidence.sensations[:, None] == evidence.sensations[None]
    squared_distances = compute_squared_distances(evidence.points, evidence.points)
    proximity = jnp.exp(-_SUPPORT_DISTANCE_DECAY * squared_distances)
    support = is_surprise * ((is_surprise[None] & is_same_color) * proximity).sum(axis=1)
    needs_support = evidence.valid.sum() > _MAX_UNCORROBORATED_COUNT
    min_support = _MIN_RELATIVE_SUPPORT * support.max() * needs_support
    return jnp.argmax(is_surprise & (support >= min_support))


def _compute_code_frequencies(codebook: Codebook) -> Float[Array, "kinds codes"]:
    """Return each code's frequency in the row of its edit kind, and 0 in the other rows."""
    return codebook.get_codes_by_kind() * codebook.frequencies[None]


def _compute_source_weights(
    codebook: Codebook,
    probabilities: Float[Array, "cells colors"],
    point: Float[Array, "2"],
    sensation: Int[Array, ""],
) -> Float[Array, "cells"]:
    """Weight each cell as the origin of an object of color `sensation` that moved to `point`.

    The displacement is modeled as Gaussian, with the variance of the moves in the codebook.
    """
    move_frequencies = _compute_code_frequencies(codebook)[EditKind.MOVE]
    code_variances = (codebook.exemplars[..., DISPLACEMENT_ARGUMENTS] ** 2).mean(axis=(1, 2))
    variance = move_frequencies @ code_variances / (move_frequencies.sum() + 1e-9) + 1e-3
    squared_distances = ((lattice(_RESOLUTION) - point[None]) ** 2).sum(axis=1)
    kernel = jnp.exp(-0.5 * squared_distances / variance)
    has_color = probabilities[:, sensation] ** _CONFIDENCE_EXPONENT * (sensation != BACKGROUND)
    densities = has_color * kernel / (2 * jnp.pi * variance)
    return densities * 4 / _RESOLUTION**2  # multiplied by the area of a cell


def _allocate_samples(
    cause_priors: Float[Array, "causes"], sensation: Int[Array, ""], count: int
) -> Int[Array, "count"]:
    """Assign a cause to each sample: one to every cause, and the rest by their plausibility."""
    vacated_likelihood = jnp.where(sensation != BACKGROUND, _UNCOVERING_PROBABILITY, 1.0)
    vacates_point = jnp.array([cause in (_Cause.REMOVED, _Cause.MOVED_AWAY) for cause in _Cause])
    likelihoods = jnp.where(vacates_point, vacated_likelihood, 1.0)
    fractions = jnp.sqrt(cause_priors * likelihoods) * jnp.array(_SAMPLE_COUNT_FACTORS)
    fractions = fractions / (fractions.sum() + 1e-12)
    remaining_count = count - len(_Cause)
    midpoints = (jnp.arange(remaining_count) + 0.5) / remaining_count
    remaining_causes = jnp.minimum(jnp.searchsorted(fractions.cumsum(), midpoints), len(_Cause) - 1)
    return jnp.concatenate([jnp.arange(len(_Cause)), remaining_causes])
