"""Discovered operators, their encoding as arrays, and conversion to and from `Edit`.

A discovered operator has a code, a point `at`, and 18 continuous arguments:

    0-1   a displacement
    2-3   a color, as a point on the unit circle
    4-5   the center of an outline, relative to `at`
    6-17  the outline's radii along 12 evenly spaced spokes

On the polytope family, a code that starts from an object has the coordinates of a linear map in 4-7
instead of an outline. The arguments that a code does not use are 0.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from secondsight.core.constants import EditKind
from secondsight.core.edits import Add, Edit, Operator, format_point, to_builtin
from secondsight.core.precision import use_float32_matmul
from secondsight.core.sensations import ColorNames
from secondsight.core.validation import validate_point

SPOKE_COUNT = 12
ARGUMENT_COUNT = 6 + SPOKE_COUNT
DISPLACEMENT_ARGUMENTS = slice(0, 2)
COLOR_ARGUMENTS = slice(2, 4)
CENTER_ARGUMENTS = slice(4, 6)
RADIUS_ARGUMENTS = slice(6, ARGUMENT_COUNT)


class EncodedOperator(NamedTuple):
    """A discovered operator as arrays, for compiled code. The fields are those of `Discovered`."""

    code: Int[Array, "*batch"]
    at: Float[Array, "*batch 2"]
    arguments: Float[Array, "*batch 18"]


@dataclass(frozen=True)
class Discovered:
    """An operator that a mind discovered from its own experience.

    Attributes:
        code: An index into that mind's codebook. It has no meaning to another mind.
        at: The point at which the operator applies.
        arguments: Its 18 continuous arguments.
        named: The named operator that it is like, or None if there is none.
        is_unnamed_change: Whether it changes the scene although `named` is None. Otherwise an
            operator without `named` changes only beliefs.
        codebook_digest: Identifies the codebook. With None, any mind accepts the operator.
        color_names: The palette of the color in `arguments`. With None, that of the applying mind.
    """

    code: int
    at: tuple[float, float]
    arguments: tuple[float, ...]
    named: Operator | None = None
    is_unnamed_change: bool = field(default=False, repr=False, kw_only=True)
    codebook_digest: str | None = field(default=None, repr=False, compare=False, kw_only=True)
    color_names: ColorNames | None = field(default=None, repr=False, compare=False, kw_only=True)

    def moved_to(self, point: object) -> "Discovered":
        """Return the same operator applied at another `point`, with `named` moved to match."""
        at = validate_point(point)
        named = self.named
        if isinstance(named, Add):
            vertices = np.add(named.vertices, at - self.at).astype(np.float32)
            named = Add(vertices, named.color)
        elif named is not None:
            named = replace(named, at=to_builtin(at))
        return replace(self, at=to_builtin(at), named=named)

    def __str__(self) -> str:
        action = "an unnamed change" if self.is_unnamed_change else "think again"
        description = self.named or f"{action} at {format_point(self.at)}"
        return f"operator {self.code} ({description})"


def compute_unit_vectors(indexes: Int[Array, "*batch"], count: int) -> Float[Array, "*batch 2"]:
    """Return the unit vectors at angles of `indexes / count` of a full turn."""
    angles = 2 * jnp.pi * indexes / count
    return jnp.stack([jnp.cos(angles), jnp.sin(angles)], axis=-1)


def get_spoke_directions() -> Float[Array, "spokes 2"]:
    """Return the unit vector along which each of an outline's radii is measured."""
    return compute_unit_vectors(jnp.arange(SPOKE_COUNT), SPOKE_COUNT)


def get_argument_mask(kind: Int[Array, ""]) -> Bool[Array, "18"]:
    """Return which arguments are used by a code that corresponds to the `EditKind` `kind`."""
    uses_displacement = kind == EditKind.MOVE
    uses_color = (kind == EditKind.RECOLOR) | (kind == EditKind.ADD)
    uses_outline = kind == EditKind.ADD
    group_mask = jnp.stack([uses_displacement, uses_color, uses_outline])
    return jnp.repeat(group_mask, np.array([2, 2, 2 + SPOKE_COUNT]))


@use_float32_matmul
def convert_to_edit(operator: EncodedOperator, kind: Int[Array, ""], color_count: int) -> Edit:
    """Interpret the arguments of a discovered operator as a named edit.

    Args:
        operator: One unbatched operator.
        kind: The `EditKind` of the result.
        color_count: The size of the palette.

    Returns:
        An edit with the nearest color on the circle, and an outline of `SPOKE_COUNT` vertices.
    """
    arguments = operator.arguments
    color_vectors = compute_unit_vectors(jnp.arange(color_count), color_count)
    center = operator.at + arguments[CENTER_ARGUMENTS]
    radii = arguments[RADIUS_ARGUMENTS]
    return Edit(
        kind=kind,
        at=operator.at,
        by=arguments[DISPLACEMENT_ARGUMENTS],
        color=(color_vectors @ arguments[COLOR_ARGUMENTS]).argmax(),
        vertices=center[None] + radii[:, None] * get_spoke_directions(),
    )


def convert_from_edit(edit: Edit, code: Int[Array, ""], color_count: int) -> EncodedOperator:
    """Invert `convert_to_edit`.

    Args:
        edit: One unbatched edit, whose vertices lie on the spokes from their mean.
        code: The code of the result.
        color_count: The size of the palette.

    Returns:
        An operator whose unused arguments are 0.
    """
    center = edit.vertices.mean(axis=0)
    radii = jnp.linalg.norm(edit.vertices - center[None], axis=1)
    color_vector = compute_unit_vectors(edit.color, color_count)
    arguments = jnp.concatenate([edit.by, color_vector, center - edit.at, radii])
    return EncodedOperator(code, edit.at, arguments * get_argument_mask(edit.kind))


def replace_color(
    operator: EncodedOperator, color: Int[Array, ""], color_count: int
) -> EncodedOperator:
    """Return `operator` with its color arguments set to index `color` of `color_count`."""
    color_vector = compute_unit_vectors(color, color_count)
    return operator._replace(arguments=operator.arguments.at[COLOR_ARGUMENTS].set(color_vector))
