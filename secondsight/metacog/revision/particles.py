"""A weighted sample of the posterior's changes, which is cheap to evaluate anywhere."""

from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from secondsight.core.precision import use_float32_matmul
from secondsight.core.pytrees import tree_take
from secondsight.forward_models.polytope.edges import compute_normals
from secondsight.forward_models.polytope.units import PLANE_COUNT, Units, Weights
from secondsight.metacog.discovery.change_prior import transform_units
from secondsight.metacog.revision.hypotheses import HypothesisTable
from secondsight.metacog.revision.layers import UNCHANGED, Layers, compute_layers
from secondsight.metacog.revision.posterior import MAX_COPY_SLOPE, SHAPE_SLOPE, ChangePosterior

PARTICLE_COUNT = 96

_MAX_SAMPLING_SHARE = 0.02  # of one hypothesis, which would otherwise take most particles


class Particles(NamedTuple):
    """Changes that are sampled from the posterior, given that there was one.

    Attributes:
        source: The index of each one's source, or `UNCHANGED` for a new shape.
        row: Its row in the table's changes or shapes.
        clears_source: Whether it clears the source's members.
        color: The color of the units that it writes.
        weight: Its share of the probability of a change. The weights sum to 1.
    """

    source: Int[Array, "*particles"]
    row: Int[Array, "*particles"]
    clears_source: Bool[Array, "*particles"]
    color: Float[Array, "*particles colors"]
    weight: Float[Array, "*particles"]

    @property
    def is_shape(self) -> Bool[Array, "*particles"]:
        """Whether each particle is a new shape."""
        return self.source == UNCHANGED


class Prediction(NamedTuple):
    """The posterior's prediction at some points.

    Attributes:
        probabilities: The mean probability of each color.
        layers: F's predictions without each source.
        coverage: The probability that each particle's units cover each point.
    """

    probabilities: Float[Array, "colors n"]
    layers: Layers
    coverage: Float[Array, "particles n"]


def sample_particles(table: HypothesisTable, posterior: ChangePosterior) -> Particles:
    """Sample `PARTICLE_COUNT` changes by systematic resampling, which needs no random key."""
    probabilities = posterior.probabilities
    masses = jnp.concatenate([probabilities.changes.ravel(), probabilities.shapes])
    max_mass = _MAX_SAMPLING_SHARE * masses.sum() + 1e-30
    cumulative = jnp.minimum(masses, max_mass).cumsum()
    quantiles = (jnp.arange(PARTICLE_COUNT) + 0.5) / PARTICLE_COUNT
    rows = jnp.searchsorted(cumulative, quantiles * cumulative[-1])
    weights = jnp.maximum(masses[rows] / max_mass, 1)
    is_shape = rows >= probabilities.changes.size
    source, change_index = jnp.divmod(rows, probabilities.changes.shape[1])
    source = jnp.where(is_shape, UNCHANGED, source)
    colors = Units.from_weights(posterior.sources.templates).color[source, 0]
    has_anchor_color = is_shape | table.changes.sets_color[change_index]
    anchor_color = jax.nn.one_hot(posterior.anchor_color, colors.shape[1])
    return Particles(
        source=source,
        row=jnp.where(is_shape, rows - probabilities.changes.size, change_index),
        clears_source=~is_shape & ~table.changes.keeps_source[change_index],
        color=jnp.where(has_anchor_color[:, None], anchor_color[None], colors),
        weight=weights / weights.sum(),
    )


def build_written_units(
    table: HypothesisTable, posterior: ChangePosterior, particles: Particles, member: Int[Array, ""]
) -> Units:
    """Return each particle's copy of the template `member`. A new shape is its only member."""
    sources = posterior.sources

    def build_unit(particle: Particles) -> Array:
        change = tree_take(table.changes, particle.row)
        template = Units.from_weights(sources.templates[particle.source, member][None])
        pivots = sources.pivots[particle.source, member][None]
        copy = tree_take(
            transform_units(
                template, linear=change.linear, translation=change.translation, pivots=pivots
            ),
            0,
        )
        copy = copy._replace(
            log_slopes=jnp.minimum(copy.log_slopes, jnp.log(MAX_COPY_SLOPE)),
            existence=jnp.minimum(copy.existence, 1),
        )
        normal_x, normal_y = table.shapes.normals[:, :, particle.row]
        shape = copy._replace(
            center=posterior.anchor,
            angles=jnp.arctan2(normal_y, normal_x),
            offsets=table.shapes.offsets[:, particle.row],
            log_slopes=jnp.full(PLANE_COUNT, jnp.log(SHAPE_SLOPE)),
            existence=1.0 * (member == 0),
        )
        written_copy = jnp.where(change.writes_copy, copy.to_weights(), 0)
        return jnp.where(particle.is_shape, shape.to_weights(), written_copy)

    return Units.from_weights(jax.vmap(build_unit)(particles))


@use_float32_matmul
def predict_with_posterior(
    table: HypothesisTable,
    posterior: ChangePosterior,
    particles: Particles,
    belief: Weights,
    points: Float[Array, "n 2"],
) -> Prediction:
    """Average F's predictions over no change and the particles. `belief` precedes the change."""
    layers = compute_layers(belief, posterior.sources, points)
    coverage = _compute_coverage(table, posterior, particles, points)
    layer_count = len(layers.absent)
    sources = jax.nn.one_hot(particles.source % layer_count, layer_count, axis=0)
    backdrops = jax.nn.one_hot(_get_backdrops(particles) % layer_count, layer_count, axis=0)
    weights = particles.weight[None]
    changed = (
        (layers.absent * (weights * backdrops @ (1 - coverage))[:, None]).sum(axis=0)
        + (layers.front * (weights * sources @ coverage)[:, None]).sum(axis=0)
        + weights * particles.color.T @ (coverage * layers.transmittance[particles.source])
    )
    no_change = posterior.probabilities.no_change
    probabilities = no_change * layers.absent[UNCHANGED] + (1 - no_change) * changed
    return Prediction(probabilities, layers, coverage)


def compute_variance_reduction(
    posterior: ChangePosterior, particles: Particles, prediction: Prediction
) -> Float[Array, "n"]:
    """Estimate how much a fixation at each point reduces the mean squared error over all of them.

    Each hypothesis gives a probability to the most probable color at each point. A fixation reduces
    the variance of that elsewhere by their squared covariance over its own variance (Cohn, 1996).
    """
    layers = prediction.layers
    colors = prediction.probabilities.argmax(axis=0)
    is_predicted = jax.nn.one_hot(colors, len(prediction.probabilities), axis=0)
    absent = (layers.absent * is_predicted[None]).sum(axis=1)
    front = (layers.front * is_predicted[None]).sum(axis=1)
    matches = particles.color @ is_predicted
    covered = front[particles.source] + layers.transmittance[particles.source] * matches
    uncovered = absent[_get_backdrops(particles)]
    outcomes = uncovered + prediction.coverage * (covered - uncovered)
    outcomes = jnp.concatenate([outcomes, absent[UNCHANGED][None]])

    no_change = posterior.probabilities.no_change
    weights = jnp.append((1 - no_change) * particles.weight, no_change)
    means = weights @ outcomes
    deviations = jnp.sqrt(jnp.maximum(weights, 0))[:, None] * (outcomes - means[None])
    squared_covariances = (deviations * (deviations @ deviations.T @ deviations)).sum(axis=0)
    return squared_covariances / len(means) / (means * (1 - means) + 1e-2)


def _get_backdrops(particles: Particles) -> Int[Array, "particles"]:
    """Return the row of `Layers.absent` that is seen where a particle writes no unit."""
    return jnp.where(particles.clears_source, particles.source, UNCHANGED)


def _compute_coverage(
    table: HypothesisTable,
    posterior: ChangePosterior,
    particles: Particles,
    points: Float[Array, "n 2"],
) -> Float[Array, "particles n"]:
    member_counts = (Units.from_weights(posterior.sources.templates).existence > 0).sum(axis=1)
    member_count = jnp.where(particles.is_shape, 1, member_counts[particles.source]).max()
    x, y = points.T[:, None]

    def add_member(member: Int[Array, ""], coverage: Array) -> Array:
        units = build_written_units(table, posterior, particles, member)
        slopes = jnp.exp(units.log_slopes)
        gains = slopes[..., None] * compute_normals(units.angles)
        biases = slopes * units.offsets + (gains * units.center[:, None]).sum(axis=2)
        gains, biases = jax.lax.optimization_barrier((gains[..., None], biases[..., None]))
        logits = reduce(
            jnp.maximum,
            (
                gains[:, plane, 0] * x + gains[:, plane, 1] * y - biases[:, plane]
                for plane in range(PLANE_COUNT)
            ),
        )
        return jnp.maximum(coverage, units.existence[:, None] * jax.nn.sigmoid(-logits))

    return jax.lax.fori_loop(0, member_count, add_member, jnp.zeros((PARTICLE_COUNT, len(points))))
