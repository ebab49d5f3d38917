"""Lists the changes that could lead from one belief to another, each with a Gaussian likelihood.

Two fits of one object differ in row order and along every edge, so rows are compared through what
F predicts from them. A candidate's cost is the negative log likelihood of the squared error that
it leaves, under noise of unknown variance.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from secondsight.core.backend import AnyArray
from secondsight.core.discovered_operators import SPOKE_COUNT
from secondsight.core.geometry import lattice
from secondsight.core.palette import BACKGROUND
from secondsight.core.precision import use_float32_matmul
from secondsight.core.pytrees import tree_concatenate, tree_merge_axes, tree_take
from secondsight.core.raster import compute_interior_score, gaussian_blur
from secondsight.forward_models.polytope.units import (
    Units,
    Weights,
)
from secondsight.metacog.discovery.polytope.changes import (
    COORDINATE_COUNT,
    STRUCTURES,
    TRANSLATION_COORDINATES,
    WITHOUT_COPY,
    WITHOUT_SOURCE,
    Structure,
    compute_linear_map,
)
from secondsight.metacog.discovery.polytope.comparison import (
    CELL_AREA,
    RESOLUTION,
    CellValues,
    ColorMaps,
    compute_color_maps,
    compute_gains,
    compute_hidden_fraction,
    compute_visible_cells,
    dilate_map,
)
from secondsight.metacog.discovery.polytope.objects import compute_centroid, compute_radii
from secondsight.metacog.discovery.polytope.registration import (
    START_FLIPS,
    Registration,
    Source,
    Target,
    register_source,
)
from secondsight.metacog.networks.polytope.features import compute_geometry, link_touching_units

IMPOSSIBLE_COST = 1e4

_NOISE_DEGREES_OF_FREEDOM = 14  # the independent errors along the outline of one fitted object
_MIN_RESIDUAL = 0.002  # as an area
_TYPICAL_RESIDUAL = 0.003  # of two fits of one object
_PRECISION_FACTOR = 0.2  # errors along one edge are correlated, so the curvature overstates it
_SHAPE_COST = 11.0  # in nats: the description of a position and an outline
# A new unit that hides a whole object of similar size is an improbable coincidence.
_HIDING_COST = 5.0
# A copy that is written this close to its source cannot be told from a change of the source itself.
_MIN_COPY_DISTANCE = 0.15
_COINCIDENT_COPY_COST = 8.0
_MIN_HIDDEN_FRACTION = 0.9
_MIN_HIDDEN_SIZE_RATIO = 0.25
_UNCOVERED_WEIGHT = 0.2  # of an error at a point that the source used to hide
_MIN_MATCHED_AREA = 0.004
_MIN_UNCOVERED_AREA = 0.01
_MIN_RELATIVE_CHANGE = 0.3  # of a unit that is changed together with the most changed one
_ANCHOR_BANDWIDTH = 0.1
_CONTACT_BANDWIDTH = 0.1
# The standard deviation of a believed centroid, and its increase if the whole outline is hidden.
_PIVOT_ERROR = 0.01
_HIDDEN_PIVOT_ERROR = 0.25

# The structure that each source of `_select_sources` is tried with.
_KEEPS_SOURCE = np.array([False, False, False, False, True, True])
_SETS_COLOR = np.array([False, False, True, False, False, False])
_COPY_STRUCTURES = np.array(
    [
        [STRUCTURES.index(Structure(True, keeps, True, sets, flips)) for flips in START_FLIPS]
        for keeps, sets in zip(_KEEPS_SOURCE, _SETS_COLOR, strict=True)
    ],
    np.int32,
)


class Candidates(NamedTuple):
    """Changes that could explain a transition.

    The negative log likelihood of coordinates `x` near a candidate is
    `cost + (x - coordinates) @ precision @ (x - coordinates) / 2`.

    Attributes:
        structure: An index into `STRUCTURES`.
        cost: In nats.
        coordinates: The best fitting coordinates. They are 0 if no copy is written.
        precision: Their inverse covariance. It is 0 if no copy is written.
        at: A point well inside the source, or the center of a new unit.
        color: The index of the color that is written.
    """

    structure: Int[AnyArray, "*batch"]
    cost: Float[AnyArray, "*batch"]
    coordinates: Float[AnyArray, "*batch 6"]
    precision: Float[AnyArray, "*batch 6 6"]
    at: Float[AnyArray, "*batch 2"]
    color: Int[AnyArray, "*batch"]


class NewRegion(NamedTuple):
    """The object of the later belief that a change without a source would have written.

    Attributes:
        radii: Its outline, along the spokes from its centroid.
        row: The weights of its largest unit.
        is_complete: Whether it is one unit, whose whole outline is visible.
    """

    radii: Float[AnyArray, f"*batch {SPOKE_COUNT}"]
    row: Float[AnyArray, "*batch row"]
    is_complete: Bool[AnyArray, "*batch"]


@use_float32_matmul
def list_candidates(before: Weights, after: Weights) -> tuple[Candidates, NewRegion]:
    """List a fixed number of candidates. Those that do not apply have `IMPOSSIBLE_COST`."""
    units = Units.from_weights(before)
    old_maps = compute_color_maps(before)
    new_maps = compute_color_maps(after)
    gains = compute_gains(old_maps, new_maps)
    gained_color = gains.sum(axis=1).at[BACKGROUND].set(-1).argmax()
    visible = compute_visible_cells(units)
    losses = units.color @ compute_gains(new_maps, old_maps)
    selections = _select_sources(units, visible, losses, gains[gained_color], gained_color)

    def fit_source(inputs: tuple[Array, Array, Array, Array]) -> tuple[Candidates, Candidates]:
        is_selected, keeps_source, sets_color, structures = inputs
        base = before * (keeps_source | ~is_selected)[:, None]
        source_cells = (is_selected @ visible).clip(max=1)
        results = _fit_source(
            units,
            is_selected,
            visible=source_cells,
            maps=(old_maps, compute_color_maps(base), new_maps),
            structure=Structure(keeps_source=keeps_source, sets_color=sets_color),
            copy_structures=structures,
        )
        # A source is named by a point on it, so a small one takes longer to describe.
        pointer_cost = jnp.log((visible.max(axis=0).sum() + 1) / (source_cells.sum() + 1))
        copies, clearing = (result._replace(cost=result.cost + pointer_cost) for result in results)
        return copies, clearing

    copies, clearings = jax.lax.map(
        fit_source, (selections, _KEEPS_SOURCE, _SETS_COLOR, _COPY_STRUCTURES)
    )
    new_unit, region = _fit_new_unit(Units.from_weights(after), visible, gains, gained_color)
    parts = [tree_merge_axes(copies), tree_take(clearings, slice(2)), tree_take(new_unit, None)]
    return tree_concatenate(parts), region


def _select_changed_units(
    units: Units, visible: Float[Array, "units cells"], changes: Float[Array, "units cells"]
) -> tuple[Bool[Array, "units"], Bool[Array, "units"]]:
    """Return the object whose visible part changed most, and those of its units that changed."""
    changed_areas = (visible * changes).sum(axis=1)
    fractions = changed_areas / (visible.sum(axis=1) + 1)
    row = changed_areas.argmax()
    group = link_touching_units(compute_geometry(units))[row] & (changed_areas[row] > 0)
    return group, group & (fractions >= _MIN_RELATIVE_CHANGE * fractions[row])


def _select_sources(
    units: Units,
    visible: Float[Array, "units cells"],
    losses: Float[Array, "units cells"],
    gain: CellValues,
    gained_color: Int[Array, ""],
) -> Bool[Array, "sources units"]:
    """Select the object that lost most, and the two of the gained color nearest to its gain."""
    group, changed = _select_changed_units(units, visible, losses)
    links = link_touching_units(compute_geometry(units))
    scores = visible @ (gaussian_blur(gain, _CONTACT_BANDWIDTH) + 1e-3)
    scores *= units.color[:, gained_color] > 0.5
    nearest = links[scores.argmax()] & (scores.max() > 0)
    scores *= ~nearest
    second_nearest = links[scores.argmax()] & (scores.max() > 0)
    distinct_group = group & (group != changed).any()
    distinct_nearest = nearest & (nearest != group).any()
    return jnp.stack([changed, distinct_group, changed, distinct_nearest, nearest, second_nearest])


def _fit_source(
    units: Units,
    is_selected: Bool[Array, "units"],
    *,
    visible: CellValues,
    maps: tuple[ColorMaps, ColorMaps, ColorMaps],
    structure: Structure,
    copy_structures: Int[Array, "starts"],
) -> tuple[Candidates, Candidates]:
    """Return the candidates that copy one source, and the one that writes no copy.

    Args:
        units: The earlier belief.
        is_selected: The rows of the source.
        visible: Where it is seen.
        maps: F under the earlier belief, under the rows that stay, and under the later belief.
        structure: Says whether the source stays, and whether its copy has another color.
        copy_structures: The index in `STRUCTURES` for each start of `register_source`.
    """
    old_maps, base_maps, new_maps = maps
    colors = jnp.arange(len(old_maps))
    source_color = (is_selected @ units.color).argmax()
    gains = compute_gains(base_maps, new_maps)
    is_other = (colors != BACKGROUND) & (colors != source_color)
    color = jnp.where(structure.sets_color, (gains.sum(axis=1) * is_other).argmax(), source_color)

    vacated = visible * ~structure.keeps_source
    errors = gains**2 * (1 - (1 - _UNCOVERED_WEIGHT) * dilate_map(vacated))[None]
    unexplained_area = CELL_AREA * errors.sum(axis=1) @ (colors != color)

    # The depth order of two objects is known only if one has hidden the other.
    uncovered_areas = CELL_AREA * compute_gains(old_maps, new_maps) @ vacated
    is_behind = (uncovered_areas > _MIN_UNCOVERED_AREA) | (colors == BACKGROUND)
    target = Target(
        inside=new_maps[color] * (1 - dilate_map(base_maps[color])),
        outside=(is_behind & (colors != color)) @ new_maps,
    )
    is_known = jnp.maximum((is_behind & (colors != source_color)) @ old_maps, visible)
    source = Source(units, is_selected, compute_centroid(units, is_selected), visible, is_known)
    at = lattice(RESOLUTION)[compute_interior_score(visible, _ANCHOR_BANDWIDTH).argmax()]

    start_count = len(START_FLIPS)
    no_fits = Registration(
        coordinates=jnp.zeros((start_count, COORDINATE_COUNT)),
        residual=jnp.ones(start_count),
        curvature=jnp.zeros((start_count, COORDINATE_COUNT, COORDINATE_COUNT)),
        matched_area=jnp.zeros(start_count),
    )
    has_target = is_selected.any() & (CELL_AREA * gains[color].sum() > _MIN_MATCHED_AREA)
    has_target &= color != BACKGROUND
    fits = jax.lax.cond(has_target, lambda: register_source(source, target), lambda: no_fits)
    fits = fits._replace(residual=fits.residual + unexplained_area)
    pivot_error = _PIVOT_ERROR + _HIDDEN_PIVOT_ERROR * compute_hidden_fraction(visible, is_known)
    costs, precisions = jax.vmap(_approximate_likelihood, in_axes=(0, 0, None))(
        fits, jnp.asarray(START_FLIPS), pivot_error
    )
    distances = jnp.linalg.norm(fits.coordinates[:, TRANSLATION_COORDINATES], axis=1)
    costs += _COINCIDENT_COPY_COST * structure.keeps_source * (distances < _MIN_COPY_DISTANCE)
    copies = Candidates(
        structure=copy_structures,
        cost=jnp.where(fits.matched_area > _MIN_MATCHED_AREA, costs, IMPOSSIBLE_COST),
        coordinates=fits.coordinates,
        precision=precisions,
        at=jnp.tile(at, (start_count, 1)),
        color=jnp.full(start_count, color),
    )
    cost = _compute_cost(CELL_AREA * errors.sum())
    cost = jnp.where(is_selected.any(), cost, IMPOSSIBLE_COST)
    return copies, _build_plain_candidate(WITHOUT_COPY, cost, at, color)


def _approximate_likelihood(
    fit: Registration, flips: Bool[Array, ""], pivot_error: Float[Array, ""]
) -> tuple[Float[Array, ""], Float[Array, "6 6"]]:
    """Return a fit's cost and precision, marginalized over the error of the source's centroid."""
    curvature = _NOISE_DEGREES_OF_FREEDOM * fit.curvature / (fit.residual + _MIN_RESIDUAL)
    precision = _PRECISION_FACTOR * curvature
    # A linear map about a displaced pivot is the same map followed by a translation.
    shifts = pivot_error * (jnp.eye(2) - compute_linear_map(fit.coordinates, flips))
    projected = precision[:, TRANSLATION_COORDINATES] @ shifts
    information = jnp.eye(2) + shifts.T @ projected[TRANSLATION_COORDINATES]
    cost = _compute_cost(fit.residual) + jnp.log(jnp.linalg.det(information)) / 2
    return cost, precision - projected @ jnp.linalg.solve(information, projected.T)


def _fit_new_unit(
    units: Units, old_visible: Float[Array, "units cells"], gains: ColorMaps, color: Int[Array, ""]
) -> tuple[Candidates, NewRegion]:
    """Explain the gain of `color` by the units of the later belief that show it."""
    visible = compute_visible_cells(units)
    changes = units.color[:, color, None] * gains[color][None]
    _, is_selected = _select_changed_units(units, visible, changes)
    covered = (is_selected @ visible).clip(max=1)
    errors = gains.at[color].multiply(1 - dilate_map(covered)) ** 2
    cost = _compute_cost(CELL_AREA * errors.sum() + _TYPICAL_RESIDUAL) + _SHAPE_COST
    old_sizes = old_visible.sum(axis=1)
    is_hidden = old_visible @ dilate_map(covered) > _MIN_HIDDEN_FRACTION * old_sizes
    cost += _HIDING_COST * (is_hidden & (old_sizes > _MIN_HIDDEN_SIZE_RATIO * covered.sum())).any()
    center = compute_centroid(units, is_selected)
    region = NewRegion(
        radii=compute_radii(units, is_selected, center),
        row=units.to_weights()[(is_selected * visible.sum(axis=1)).argmax()],
        is_complete=(is_selected.sum() == 1)
        & (covered @ gains[color] > 0.7 * covered.sum())
        & (compute_hidden_fraction(covered, jnp.ones_like(covered)) < 0.05),
    )
    cost = jnp.where(is_selected.any(), cost, IMPOSSIBLE_COST)
    return _build_plain_candidate(WITHOUT_SOURCE, cost, center, color), region


def _build_plain_candidate(
    structure: Structure, cost: Float[Array, ""], at: Float[Array, "2"], color: Int[Array, ""]
) -> Candidates:
    return Candidates(
        structure=jnp.array(STRUCTURES.index(structure)),
        cost=cost,
        coordinates=jnp.zeros(COORDINATE_COUNT),
        precision=jnp.zeros((COORDINATE_COUNT, COORDINATE_COUNT)),
        at=at,
        color=color,
    )


def _compute_cost(residual: Float[Array, ""]) -> Float[Array, ""]:
    return _NOISE_DEGREES_OF_FREEDOM / 2 * jnp.log1p(residual / _MIN_RESIDUAL)
