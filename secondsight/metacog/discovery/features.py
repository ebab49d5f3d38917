"""Fixed, untrained measurements of a transition: its invariant features and its arguments."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.signal import fftconvolve
from jaxtyping import Array, Float, Int

from secondsight.core.discovered_operators import (
    CENTER_ARGUMENTS,
    SPOKE_COUNT,
    compute_unit_vectors,
    get_spoke_directions,
)
from secondsight.core.geometry import compute_squared_distances, lattice
from secondsight.core.palette import BACKGROUND
from secondsight.core.precision import use_float32_matmul
from secondsight.core.raster import compute_interior_score, gaussian_blur, sample_stratified
from secondsight.forward_models.family import Belief, Family
from secondsight.metacog.discovery.difference import (
    DIFFERENCE_RESOLUTION,
    REGION_BANDWIDTH,
    BeliefDifference,
    CellValues,
    compute_belief_difference,
    compute_weighted_mean,
)

INVARIANT_COUNT = 38
ANCHOR_COUNT = 16
# Anchors lie on the lost part of the main color, unless that is a smaller fraction of the change.
_MIN_LOST_FRACTION = 0.05
_ANCHOR_BANDWIDTH = 0.1
_DISPLACEMENT_BANDWIDTH = 0.15
_REFINEMENT_SQUARED_RADIUS = 0.02
_SPOKE_CONCENTRATION = 30  # of the soft assignment of cells to spokes


class TransitionFeatures(NamedTuple):
    """Measurements of one transition.

    They omit the shape of what was lost, so the editor must find that in the belief it edits.

    Attributes:
        invariants: Features that depend on neither position nor color identity.
        explained_fractions: How much of the change a displacement, a new color and a new outline
            could each explain.
        anchors: Points at which the operator could be said to act, the most central first.
        arguments: Estimates of all of an `EncodedOperator`'s arguments, with the outline's center
            in field coordinates.
        peak_change: See `BeliefDifference`.
    """

    invariants: Float[Array, "*batch invariants"]
    explained_fractions: Float[Array, "*batch 3"]
    anchors: Float[Array, "*batch anchors 2"]
    arguments: Float[Array, "*batch 18"]
    peak_change: Float[Array, "*batch"]

    def get_relative_arguments(self, anchor_index: Int[Array, ""]) -> Float[Array, "18"]:
        """Return `arguments`, with the outline's center relative to one of the anchors."""
        return self.arguments.at[CENTER_ARGUMENTS].add(-self.anchors[anchor_index])


def compute_transition_features(
    family: Family, before: Belief, after: Belief
) -> TransitionFeatures:
    """Measure the transition between two beliefs of `family`."""
    difference = compute_belief_difference(family, before, after)
    main_lost = difference.lost @ difference.main_color
    main_gained = difference.gained @ difference.main_color
    total_change = difference.lost.sum() + 1e-6
    new_color = difference.gained.sum(axis=0).at[BACKGROUND].set(-1).argmax()
    new_color_gained = difference.gained[:, new_color]

    # If the border used to look like the region, no old edge bounds the change: its outline is new.
    similarity = _compute_similarity_to_region(difference)
    outline_fraction = compute_weighted_mean(similarity[:, None], difference.border)[0]
    displaced_fraction = 2 * jnp.minimum(main_lost.sum(), main_gained.sum()) / total_change
    recolored_fraction = new_color_gained.sum() / total_change

    has_lost_object = main_lost.sum() > _MIN_LOST_FRACTION * total_change
    arguments = [
        _estimate_displacement(difference, main_lost, main_gained),
        compute_unit_vectors(new_color, family.colors),
        _estimate_outline(new_color_gained),
    ]
    return TransitionFeatures(
        invariants=_compute_invariants(difference),
        explained_fractions=jnp.stack([displaced_fraction, recolored_fraction, outline_fraction]),
        anchors=_select_anchors(jnp.where(has_lost_object, main_lost, difference.region)),
        arguments=jnp.concatenate(arguments),
        peak_change=difference.peak_change,
    )


def _compute_similarity_to_region(difference: BeliefDifference) -> CellValues:
    """Return how far each cell had the same color as the nearby part of the changed region."""

    def blur_region(probabilities: CellValues) -> CellValues:
        return gaussian_blur(probabilities * difference.region, REGION_BANDWIDTH)

    nearby_colors = jax.vmap(blur_region, in_axes=1, out_axes=1)(difference.before)
    return (difference.before * nearby_colors).sum(axis=1) / (nearby_colors.sum(axis=1) + 1e-6)


def _compute_invariants(difference: BeliefDifference) -> Float[Array, "invariants"]:
    """Return 4 x 4 tables of color roles, before against after, and six measures of scale."""
    roles_before = difference.before @ difference.color_roles.T
    roles_after = difference.after @ difference.color_roles.T
    role_pairs = (roles_before[:, :, None] * roles_after[:, None]).reshape(len(roles_before), -1)
    region_table = compute_weighted_mean(role_pairs, difference.region)
    border_table = compute_weighted_mean(role_pairs, difference.border)
    tables = jnp.concatenate([region_table, border_table])

    confidences = [difference.before.max(axis=1), difference.after.max(axis=1)]
    uncertainties = 1 - jnp.stack(confidences, axis=1)
    mean_change = abs(difference.after - difference.before).mean(axis=0).sum(keepdims=True)
    scales = jnp.concatenate(
        [
            compute_weighted_mean(uncertainties, difference.region),
            uncertainties.mean(axis=0),
            difference.region.mean(keepdims=True),
            mean_change,
        ]
    )
    return jnp.concatenate([jnp.sqrt(abs(tables)), jnp.log(scales + 1e-3) / 3 + 1])


def _select_anchors(weights: CellValues) -> Float[Array, "anchors 2"]:
    other_cells = sample_stratified(weights**2, ANCHOR_COUNT - 1)
    central_cell = compute_interior_score(weights, _ANCHOR_BANDWIDTH).argmax()
    return lattice(DIFFERENCE_RESOLUTION)[jnp.append(central_cell, other_cells)]


@use_float32_matmul
def _estimate_displacement(
    difference: BeliefDifference, lost: CellValues, gained: CellValues
) -> Float[Array, "2"]:
    """Find the shift that best maps the main color near the change from before to after."""
    is_near = jnp.clip(3 * gaussian_blur(difference.region, _DISPLACEMENT_BANDWIDTH), 0, 1)
    main_before = difference.before @ difference.main_color
    main_after = difference.after @ difference.main_color
    kept = jnp.minimum(main_before, main_after) * is_near
    # The negative terms penalize shifts that map lost cells to background, or background to
    # gained cells.
    sources = jnp.stack([lost + kept, lost, -difference.before[:, BACKGROUND]])
    destinations = jnp.stack([gained + kept, gained - difference.after[:, BACKGROUND], gained])
    scores = jax.vmap(_correlate_maps)(sources, destinations).sum(axis=0)

    shift_count = 2 * DIFFERENCE_RESOLUTION - 1
    shifts = lattice(shift_count) * shift_count / DIFFERENCE_RESOLUTION
    best_shift = shifts[jnp.argmax(scores)]
    # A softmax around the best shift refines it to a fraction of a cell.
    squared_distances = compute_squared_distances(shifts, best_shift[None])[:, 0]
    scaled_scores = scores / jnp.sqrt(1 + abs(scores).max() / 16)
    return jax.nn.softmax(scaled_scores - squared_distances / _REFINEMENT_SQUARED_RADIUS) @ shifts


def _correlate_maps(source: CellValues, destination: CellValues) -> Float[Array, "shifts"]:
    shape = (DIFFERENCE_RESOLUTION, DIFFERENCE_RESOLUTION)
    return fftconvolve(destination.reshape(shape), source[::-1].reshape(shape)).ravel()


@use_float32_matmul
def _estimate_outline(gained: CellValues) -> Float[Array, "14"]:
    """Return a center, and for each spoke the radius of a wedge with the area in its direction."""
    points = lattice(DIFFERENCE_RESOLUTION)
    center = compute_weighted_mean(points, gained**2)
    offsets = points - center[None]
    directions = offsets / jnp.sqrt((offsets**2).sum(axis=1, keepdims=True) + 1e-4)
    is_inside = jnp.clip(2.5 * gained / (gained.max() + 1e-6) - 0.5, 0, 1)
    spoke_logits = _SPOKE_CONCENTRATION * directions @ get_spoke_directions().T
    cell_area = (2 / DIFFERENCE_RESOLUTION) ** 2
    areas = is_inside @ jax.nn.softmax(spoke_logits, axis=1) * cell_area
    radii = jnp.sqrt(2 * areas / jnp.sin(2 * jnp.pi / SPOKE_COUNT) + 1e-4)
    return jnp.concatenate([center, radii])
