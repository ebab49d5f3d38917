"""Records the family and palette that a belief is for, and validates beliefs that users pass in.

The record is an attribute of the belief's JAX arrays, so a belief remains an ordinary pytree. An
array that is computed from it, or stored and loaded, has no record and is checked only by shape.
"""

from typing import NamedTuple

import jax
import numpy as np

from secondsight.core.errors import InputError, error_context
from secondsight.core.geometry import lattice
from secondsight.core.palette import Palette
from secondsight.forward_models.family import Belief, Family, SupportsColorPermutation

_ORIGIN_ATTRIBUTE = "_secondsight_origin"
_COMPARISON_RESOLUTION = 8  # of the lattice on which two families' logits are compared


class BeliefOrigin(NamedTuple):
    """The family that evaluates a belief's weights, and the palette that names its logits."""

    family: Family
    palette: Palette


def attach_origin(belief: Belief, origin: BeliefOrigin) -> None:
    """Record `origin` on each JAX array of `belief`."""
    for leaf in jax.tree.leaves(belief):
        if isinstance(leaf, jax.Array):
            vars(leaf)[_ORIGIN_ATTRIBUTE] = origin


def convert_belief(belief: Belief, blank: Belief, target: BeliefOrigin) -> Belief:
    """Validate a user's belief, and convert it for the mind that receives it.

    Args:
        belief: Any pytree whose leaves have the shapes of the leaves of `blank`.
        blank: `target.family.blank()`, or just its shapes.
        target: The receiving mind's family and palette.

    Returns:
        `belief` in the pytree structure of `blank` and the color order of `target.palette`.

    Raises:
        InputError: If a shape differs from `blank`'s, a weight is not finite, or the belief's
            recorded origin gives the weights a meaning that cannot be converted to `target`'s.
    """
    leaves = jax.tree.leaves(belief)
    blank_leaves, structure = jax.tree.flatten(blank)
    if list(map(np.shape, leaves)) != list(map(np.shape, blank_leaves)):
        raise InputError("that is not a belief of this mind; get one from learn or apply")
    if not all(np.isfinite(np.asarray(leaf)).all() for leaf in leaves):
        raise InputError("the belief has weights that are NaN or infinite")
    converted = jax.tree.unflatten(structure, leaves)
    origin = getattr(leaves[0], _ORIGIN_ATTRIBUTE, target) if leaves else target
    if origin.family != target.family:
        _check_same_logits(origin.family, belief, target.family, converted)
    if origin.palette == target.palette:
        return converted
    return _convert_palette(converted, origin.palette, target)


def _check_same_logits(
    source_family: Family, source_belief: Belief, target_family: Family, target_belief: Belief
) -> None:
    """Accept unequal families, such as two instances of one class, if they agree on the belief."""
    points = lattice(_COMPARISON_RESOLUTION)
    source_logits = source_family.logits(source_belief, points)
    target_logits = target_family.logits(target_belief, points)
    if not np.allclose(target_logits, source_logits, rtol=1e-4, atol=1e-4):
        raise InputError(
            f"the belief is from a mind with another family ({type(source_family).__name__}): "
            f"this mind's {type(target_family).__name__} computes other logits from its weights"
        )


def _convert_palette(belief: Belief, source_palette: Palette, target: BeliefOrigin) -> Belief:
    """Reorder the colors of `belief`, matching the two palettes by name."""
    if not isinstance(target.family, SupportsColorPermutation):
        raise InputError(
            f"the belief's palette ({', '.join(source_palette.names)}) is not this mind's "
            f"({', '.join(target.palette.names)}), and only a polytope or grid belief can be "
            "converted"
        )
    source_indexes = np.arange(len(source_palette))
    with error_context("the belief is from a mind with another palette"):
        target_indexes = target.palette.convert_indexes(source_indexes, source_palette.names)
    return target.family.permute_colors(belief, np.argsort(target_indexes))
