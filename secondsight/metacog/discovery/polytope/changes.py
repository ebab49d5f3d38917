"""A change of polytope weights: its discrete structure, its coordinates, and its effect on rows.

The six coordinates are a translation and the matrix logarithm of a linear map, in a basis of the
2 x 2 matrices. In them, every one-parameter group of linear maps is a straight line.
"""

from enum import IntEnum
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from secondsight.core.backend import AnyArray
from secondsight.core.pytrees import tree_take
from secondsight.forward_models.polytope.units import Units, Weights, compute_front_depth
from secondsight.metacog.discovery.change_prior import transform_units

COORDINATE_COUNT = 6
TRANSLATION_COORDINATES = slice(0, 2)
LINEAR_COORDINATES = slice(2, 6)  # antisymmetric, isotropic, and two traceless symmetric parts
ISOTROPIC_COORDINATE = 3

_SERIES_TERM_COUNT = 10


class Structure(NamedTuple):
    """The discrete part of a change.

    Attributes:
        has_source: Whether it starts from a believed object. Otherwise it writes a new unit.
        keeps_source: Whether the rows of that object stay.
        writes_copy: Whether a transformed copy of them is written.
        sets_color: Whether what is written takes a color from the operator's arguments.
        flips_orientation: Whether x is negated before the linear map, which has a positive
            determinant.
    """

    has_source: bool | Bool[AnyArray, "*batch"] = True
    keeps_source: bool | Bool[AnyArray, "*batch"] = False
    writes_copy: bool | Bool[AnyArray, "*batch"] = False
    sets_color: bool | Bool[AnyArray, "*batch"] = False
    flips_orientation: bool | Bool[AnyArray, "*batch"] = False


WITHOUT_COPY = Structure()
WITHOUT_SOURCE = Structure(has_source=False, keeps_source=True, sets_color=True)
STRUCTURES = (
    WITHOUT_COPY,
    WITHOUT_SOURCE,
    *(
        Structure(True, keeps_source, True, sets_color, flips_orientation)
        for keeps_source, sets_color in ((False, False), (False, True), (True, False))
        for flips_orientation in (False, True)
    ),
)
"""Every structure. Arrays and stored files hold indexes into it."""


class DepthRule(IntEnum):
    """The depth at which a copy is written."""

    SOURCE = 0
    HIGHEST = 1
    LOWEST = 2


def get_structure(index: int | Int[AnyArray, "*batch"]) -> Structure:
    """Return the entries of `STRUCTURES` at `index`, as JAX arrays."""
    return tree_take(Structure(*jnp.asarray(np.transpose(STRUCTURES))), index)


def compute_linear_map(
    coordinates: Float[Array, "6"], flips_orientation: bool | Bool[Array, ""]
) -> Float[Array, "2 2"]:
    """Return the matrix exponential of the linear coordinates, after any flip of x."""
    antisymmetric, isotropic, diagonal, off_diagonal = coordinates[LINEAR_COORDINATES]
    traceless = jnp.array(
        [[diagonal, off_diagonal - antisymmetric], [off_diagonal + antisymmetric, -diagonal]]
    )
    # The square of a traceless matrix is a multiple of the identity, so the series has two scalar
    # parts. Unlike their closed forms, they are differentiable where that multiple changes sign.
    square = diagonal**2 + off_diagonal**2 - antisymmetric**2
    even_part = odd_part = jnp.ones(())
    for order in range(2 * _SERIES_TERM_COUNT, 0, -2):
        even_part = 1 + even_part * square / (order * (order - 1))
        odd_part = 1 + odd_part * square / (order * (order + 1))
    exponential = jnp.exp(isotropic) * (even_part * jnp.eye(2) + odd_part * traceless)
    return exponential * jnp.array([[1 - 2 * flips_orientation, 1]])


def build_copy(
    units: Units,
    structure: Structure,
    coordinates: Float[Array, "6"],
    *,
    pivot: Float[Array, "2"],
    color: Float[Array, "colors"],
    depth_rule: Int[Array, ""],
) -> Weights:
    """Return every row as a change would write it, if that row belonged to the source.

    Args:
        units: The belief.
        structure: The discrete part of the change.
        coordinates: Its continuous part.
        pivot: The fixed point of the linear map.
        color: The color probabilities of the copy, if `structure.sets_color`.
        depth_rule: A `DepthRule` value.
    """
    transformed = transform_units(
        units,
        linear=compute_linear_map(coordinates, structure.flips_orientation),
        translation=coordinates[TRANSLATION_COORDINATES],
        pivots=jnp.broadcast_to(pivot, units.center.shape),
    )
    front_depth = compute_front_depth(units)
    back_depth = jnp.where(units.is_object, units.depth, front_depth).min() / 2
    depths = jnp.stack(jnp.broadcast_arrays(units.depth, front_depth, back_depth))
    return transformed._replace(
        depth=depths[depth_rule], color=jnp.where(structure.sets_color, color[None], units.color)
    ).to_weights()
