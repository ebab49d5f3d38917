"""The scripted editor: a symbolic M on the same weights, with nothing learned."""

from dataclasses import dataclass

import jax

from secondsight.core.edits import Edit
from secondsight.core.precision import use_32_bit_methods
from secondsight.forward_models.polytope.family import PolytopeFamily
from secondsight.forward_models.polytope.units import Units, Weights
from secondsight.metacog.networks.polytope.features import compute_geometry, link_touching_units
from secondsight.metacog.networks.polytope.operations import (
    MIN_OBJECT_PROBABILITY,
    build_added_units,
    compute_pointer_shares,
    write_edit,
)


@jax.tree_util.register_static
@dataclass(frozen=True)
@use_32_bit_methods
class ScriptedEditor:
    """Edits the unit most visible at the point, and all that touch it in a chain of one color.

    It changes no half-plane, so it completes nothing that an edit uncovers.
    """

    family: PolytopeFamily

    def __call__(self, belief: Weights, edit: Edit) -> Weights:
        """Return the belief after `edit`."""
        units = Units.from_weights(belief)
        shares = compute_pointer_shares(units, edit.at)
        links = link_touching_units(compute_geometry(units))
        selection = 1.0 * links[shares.argmax()] * (shares.sum() > MIN_OBJECT_PROBABILITY)
        return write_edit(units, edit, selection, build_added_units(units, edit))
