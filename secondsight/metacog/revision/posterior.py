"""The posterior over one change: every hypothesis, weighted by its prior and by F's likelihood.

The hypotheses are no change, each change in the table applied to each source, and each new shape
around the *anchor*: the first surprising fixation. The time of the change is unknown. It is summed
out over the fixations before the anchor, by the recursion of Shiryaev (1963).
"""

from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from secondsight.core.fixations import Fixations
from secondsight.core.geometry import FIELD_AREA
from secondsight.core.palette import BACKGROUND
from secondsight.core.precision import use_float32_matmul
from secondsight.core.pytrees import tree_take
from secondsight.forward_models.family import PRIOR_BACKGROUND_ODDS
from secondsight.forward_models.polytope.edges import compute_normals
from secondsight.forward_models.polytope.units import (
    PLANE_COUNT,
    Units,
    Weights,
    compute_visibility,
)
from secondsight.metacog.discovery.change_prior import ObjectChanges
from secondsight.metacog.revision.history import MAX_CODE_COUNT, ChangeHistory, Relation
from secondsight.metacog.revision.hypotheses import JITTER_COUNT, HypothesisTable
from secondsight.metacog.revision.layers import UNCHANGED, compute_layers
from secondsight.metacog.revision.sources import SOURCE_RELATIONS, Sources, select_sources

OUTLIER_LIKELIHOOD = 0.01  # of a sensation that a hypothesis does not predict
# These allow for the distance from the true change to the nearest one in the table.
MAX_COPY_SLOPE = 80.0
SHAPE_SLOPE = 60.0

_TUNED_COLOR_COUNT = 7
_MIN_CHANGED_FRACTION = 0.015  # of the field; a smaller change is no more probable for being found
_MAX_CENTRAL_COORDINATE = 0.72  # of the centroid of a new shape
_PERIPHERAL_WEIGHT = 0.1  # of a shape whose centroid is further out


class HypothesisValues(NamedTuple):
    """A number for each hypothesis."""

    no_change: Float[Array, ""]
    changes: Float[Array, "sources changes"]
    shapes: Float[Array, "shapes"]

    def compute_total(self) -> Float[Array, ""]:
        """Return the sum over all hypotheses."""
        return self.no_change + self.changes.sum() + self.shapes.sum()

    def multiply(self, other: "HypothesisValues") -> "HypothesisValues":
        """Return the product for each hypothesis."""
        return jax.tree.map(jnp.multiply, self, other)

    def normalize(self) -> "HypothesisValues":
        """Return the values divided by their sum."""
        total = self.compute_total()
        return jax.tree.map(lambda values: values / total, self)


class Evaluation(NamedTuple):
    """What each hypothesis says about one fixation.

    Attributes:
        likelihoods: The probability of its sensation.
        coverage: The probability that a unit which the hypothesis writes is seen at its point.
    """

    likelihoods: HypothesisValues
    coverage: HypothesisValues


class ChangePosterior(NamedTuple):
    """The posterior, and what its hypotheses refer to.

    Attributes:
        sources: The sets of units that may have changed.
        anchor: The point of the first surprise.
        anchor_color: The color sensed there, which a new or recolored object has.
        probabilities: The probability of each hypothesis.
        noise_share: Given no change, the probability that the anchor was sensor noise.
        unseen_share: Given a new shape, the probability that it was there before, unobserved.
    """

    sources: Sources
    anchor: Float[Array, "2"]
    anchor_color: Int[Array, ""]
    probabilities: HypothesisValues
    noise_share: Float[Array, ""]
    unseen_share: Float[Array, ""]

    @property
    def noise_probability(self) -> Float[Array, ""]:
        """The probability that the anchor was sensor noise."""
        return self.probabilities.no_change * self.noise_share


@use_float32_matmul
def init_posterior(
    table: HypothesisTable,
    history: ChangeHistory,
    belief: Weights,
    point: Float[Array, "2"],
    sensation: Int[Array, ""],
    earlier_fixations: Fixations,
) -> ChangePosterior:
    """Compute the posterior after a surprise.

    Args:
        table: The hypotheses.
        history: Adapts their prior, and gives the rates of change and of noise.
        belief: The belief before the surprise.
        point: The anchor.
        sensation: The color sensed there.
        earlier_fixations: Those that preceded the anchor, latest first. The valid ones come first.
    """
    units = Units.from_weights(belief)
    color_count = units.color.shape[1]
    sources = select_sources(belief, history.latest, point, sensation)
    rates = _compute_rates(table, history, sources, point, sensation, color_count)
    posterior = ChangePosterior(sources, point, sensation, rates, jnp.zeros(()), jnp.zeros(()))
    earlier_count = earlier_fixations.valid.sum()
    fixations = earlier_fixations.push_front(point, sensation)
    last_index = jnp.minimum(earlier_count, len(fixations.valid) - 1)

    # The loop ends at the anchor, which shares it so that the likelihood is compiled once.
    def add_fixation(
        step: Int[Array, ""], carry: tuple[HypothesisValues, HypothesisValues]
    ) -> tuple[HypothesisValues, HypothesisValues]:
        def advance(odds: Array, rate: Array, previous: Array) -> Array:
            # A fixation that contradicts the belief may predate an earlier change.
            ratio = (previous + OUTLIER_LIKELIHOOD) / (carry[1].no_change + OUTLIER_LIKELIHOOD)
            return odds * jnp.minimum(ratio, 1) + rate

        fixation = tree_take(fixations, last_index - step)
        likelihoods = compute_likelihoods(
            table, posterior, belief, fixation.points, fixation.sensations
        ).likelihoods
        return jax.tree.map(advance, carry[0], rates, carry[1]), likelihoods

    # Under uniform gaze, a change stays undetected for the inverse of its area.
    areas = _estimate_changed_fractions(table, sources)
    initial_odds = jax.tree.map(
        lambda rate, area: rate / jnp.maximum(area, _MIN_CHANGED_FRACTION), rates, areas
    )
    initial = (initial_odds, jax.tree.map(jnp.ones_like, rates))
    odds, likelihoods = jax.lax.fori_loop(0, last_index + 1, add_fixation, initial)

    # What F predicts at the anchor without an object stands for one that has not been seen yet.
    background_visibility = compute_visibility(units, point[None])[:, 0] * ~units.is_object
    uncovered = 1 - jnp.minimum(compute_visibility(units, point[None]).sum(), 1)
    unseen = background_visibility @ units.color[
        :, sensation
    ] + uncovered * compute_unseen_probability(color_count)
    unseen = jnp.minimum(unseen * (sensation != BACKGROUND), likelihoods.no_change)
    shape_odds = odds.shapes * likelihoods.shapes
    unseen_odds = unseen * shape_odds / (shape_odds.sum() + 1e-20)
    noise = history.noise_rate / (color_count - 1)
    no_change = likelihoods.no_change - unseen + noise
    weights = HypothesisValues(
        no_change, odds.changes * likelihoods.changes, shape_odds + unseen_odds
    )
    return posterior._replace(
        probabilities=weights.normalize(),
        noise_share=noise / no_change,
        unseen_share=unseen / (unseen + shape_odds.sum() + 1e-20),
    )


def compute_unseen_probability(color_count: int) -> float:
    """Return F's probability of each foreground color at a point that it knows nothing about."""
    return 1 / ((1 + PRIOR_BACKGROUND_ODDS) * (color_count - 1))


def scale_threshold(threshold: float, color_count: int) -> float:
    """Lower a probability threshold for a palette whose unseen colors are less probable."""
    ratio = compute_unseen_probability(color_count) / compute_unseen_probability(_TUNED_COLOR_COUNT)
    return threshold * min(ratio, 1)


def update_posterior(posterior: ChangePosterior, likelihoods: HypothesisValues) -> ChangePosterior:
    """Apply Bayes' rule, given the likelihoods of a fixation after the anchor."""
    robust = jax.tree.map(lambda values: values + OUTLIER_LIKELIHOOD, likelihoods)
    return posterior._replace(probabilities=posterior.probabilities.multiply(robust).normalize())


@use_float32_matmul
def compute_likelihoods(
    table: HypothesisTable,
    posterior: ChangePosterior,
    belief: Weights,
    point: Float[Array, "2"],
    sensation: Int[Array, ""],
) -> Evaluation:
    """Return the probability of one sensation under F, after each hypothetical change."""
    sources = posterior.sources
    changes = table.changes
    layers = compute_layers(belief, sources, point[None])
    absent = layers.absent[:, sensation]
    unchanged = absent[UNCHANGED, 0]
    has_anchor_color = 1.0 * (sensation == posterior.anchor_color)
    own_matches = Units.from_weights(sources.templates).color[:, :1, sensation]
    matches = jnp.where(changes.sets_color[None], has_anchor_color, own_matches)
    covered = layers.front[:UNCHANGED, sensation] + layers.transmittance[:UNCHANGED] * matches
    uncovered = jnp.where(changes.keeps_source[None], unchanged, absent[:UNCHANGED])
    copy_coverage = _compute_copy_coverage(changes, sources, point)

    x, y = point - posterior.anchor
    normal_x, normal_y = table.shapes.normals
    distances = reduce(
        jnp.maximum,
        (
            normal_x[plane] * x + normal_y[plane] * y - table.shapes.offsets[plane]
            for plane in range(PLANE_COUNT)
        ),
    )
    shape_coverage = jax.nn.sigmoid(-SHAPE_SLOPE * distances)
    likelihoods = HypothesisValues(
        no_change=unchanged,
        changes=uncovered + copy_coverage * (covered - uncovered),
        shapes=unchanged + shape_coverage * (has_anchor_color - unchanged),
    )
    seen_copies = copy_coverage * layers.transmittance[:UNCHANGED]
    return Evaluation(likelihoods, HypothesisValues(jnp.zeros(()), seen_copies, shape_coverage))


def _compute_copy_coverage(
    changes: ObjectChanges, sources: Sources, point: Float[Array, "2"]
) -> Float[Array, "sources changes"]:
    """Map `point` back through each change, and evaluate the templates there."""
    templates = Units.from_weights(sources.templates)
    is_used = (templates.existence > 0) & (sources.probability > 0)[:, None]
    source_indexes, member_indexes = jnp.nonzero(is_used, size=is_used.size)
    (a, b), (c, d) = changes.linear.transpose(1, 2, 0)
    determinants = jnp.where(changes.writes_copy, a * d - b * c, 1)
    shift_x, shift_y = changes.translation.T

    def add_template(step: Int[Array, ""], coverage: Array) -> Array:
        index = (source_indexes[step], member_indexes[step])
        unit = tree_take(templates, index)
        pivot = sources.pivots[index]
        x = point[0] - pivot[0] - shift_x
        y = point[1] - pivot[1] - shift_y
        source_x = (d * x - b * y) / determinants + pivot[0] - unit.center[0]
        source_y = (a * y - c * x) / determinants + pivot[1] - unit.center[1]
        slopes = jnp.minimum(jnp.exp(unit.log_slopes), MAX_COPY_SLOPE)
        gains = slopes[:, None] * compute_normals(unit.angles)
        gains, biases = jax.lax.optimization_barrier((gains, slopes * unit.offsets))
        logits = reduce(
            jnp.maximum,
            (
                gains[plane, 0] * source_x + gains[plane, 1] * source_y - biases[plane]
                for plane in range(PLANE_COUNT)
            ),
        )
        opacity = changes.writes_copy * jnp.minimum(unit.existence, 1) * jax.nn.sigmoid(-logits)
        return coverage.at[index[0]].set(jnp.maximum(coverage[index[0]], opacity))

    initial = jnp.zeros((len(is_used), len(changes.weight)))
    return jax.lax.fori_loop(0, is_used.sum(), add_template, initial)


def _compute_rates(
    table: HypothesisTable,
    history: ChangeHistory,
    sources: Sources,
    anchor: Float[Array, "2"],
    anchor_color: Int[Array, ""],
    color_count: int,
) -> HypothesisValues:
    """Return the probability that each change follows one fixation."""
    changes = table.changes
    shapes = table.shapes
    frequencies = jnp.bincount(shapes.code, shapes.weight, length=MAX_CODE_COUNT)
    frequencies += jnp.bincount(changes.code, changes.weight, length=MAX_CODE_COUNT)
    code_factors = history.compute_code_factors(frequencies)
    relations = history.change_rate * history.relation_probabilities

    is_foreground = anchor_color != BACKGROUND
    is_other_color = 1 - Units.from_weights(sources.templates).color[:, :1, anchor_color]
    color_priors = is_foreground * is_other_color / max(color_count - 2, 1)
    weights = (changes.weight * code_factors[changes.code])[None]
    weights *= jnp.where(changes.sets_color[None], color_priors, 1)
    indexes = np.arange(len(changes.weight))[None]
    source_relations = SOURCE_RELATIONS[:, None]
    weights = jnp.where(
        source_relations == Relation.REPEATED, (indexes < JITTER_COUNT) / JITTER_COUNT, weights
    )
    weights = jnp.where(source_relations == Relation.REVERSED, indexes == 0, weights)

    is_central = abs(anchor[:, None] + shapes.centers).max(axis=0) < _MAX_CENTRAL_COORDINATE
    central_fraction = _MAX_CENTRAL_COORDINATE**2
    densities = jnp.where(is_central, 1, _PERIPHERAL_WEIGHT)
    densities /= central_fraction + _PERIPHERAL_WEIGHT * (1 - central_fraction)
    shape_rate = (
        relations[Relation.INDEPENDENT] + relations[Relation.SHARED_COLOR]
    ) * is_foreground
    shape_weights = shapes.weight * code_factors[shapes.code] * shapes.area_fraction * densities
    return HypothesisValues(
        no_change=jnp.ones(()),
        changes=(relations[SOURCE_RELATIONS] * sources.probability)[:, None] * weights,
        shapes=shape_rate * shape_weights / (color_count - 1),
    )


def _estimate_changed_fractions(table: HypothesisTable, sources: Sources) -> HypothesisValues:
    """Estimate the fraction of the field that each hypothesis changes, as if objects were discs."""
    changes = table.changes
    areas = sources.area_fraction[:, None]
    diameters = jnp.sqrt(FIELD_AREA * areas + 1e-6)
    deformations = jnp.linalg.norm(changes.linear - jnp.eye(2)[None], axis=(1, 2))
    motions = (
        jnp.linalg.norm(changes.translation, axis=1)[None] / diameters + deformations[None] / 4
    )
    is_moved = (
        changes.writes_copy & ~changes.sets_color & (np.arange(len(motions[0])) >= JITTER_COUNT)
    )
    factors = jnp.where(is_moved[None], 2 * jnp.minimum(motions, 1), 1)
    return HypothesisValues(jnp.ones(()), areas * factors, table.shapes.area_fraction)
