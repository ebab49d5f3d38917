"""Calibrated what-if queries, which run M forward and then F. `solver` inverts M instead."""

from jaxtyping import Array, Float, Int

from secondsight.core.edits import Edit
from secondsight.core.precision import use_32_bit
from secondsight.forward_models.family import Belief
from secondsight.forward_models.inverse import Location, locate
from secondsight.metacog.model import Model
from secondsight.metacog.monitoring.calibrator import Calibrator


@use_32_bit
def locate_calibrated(calibrator: Calibrator, belief: Belief, color: Int[Array, ""]) -> Location:
    """Apply `locate`, and replace its confidence by the calibrated probability of `color`."""
    location = locate(calibrator.family, belief, color)
    return location._replace(confidence=calibrator(belief, location.point[None])[0, color])


@use_32_bit
def would_see(
    model: Model, belief: Belief, edit: Edit, points: Float[Array, "n 2"]
) -> Float[Array, "n colors"]:
    """Predict what would be sensed after an edit, by applying M and then F.

    Args:
        model: Supplies the editor and the calibrator.
        belief: The belief before the edit.
        edit: An operator, as `core.edits.encode` returns it.
        points: Where to evaluate F.

    Returns:
        The calibrated probability of each color at each point.
    """
    return model.monitor(model.edit(belief, edit), points)


@use_32_bit
def would_look(model: Model, belief: Belief, edit: Edit, color: Int[Array, ""]) -> Location:
    """Predict where a color would be after an edit, by applying M and then F's inverse.

    Args:
        model: Supplies the editor and the calibrator.
        belief: The belief before the edit.
        edit: An operator, as `core.edits.encode` returns it.
        color: An index into the palette.

    Returns:
        The point to fixate, with a calibrated confidence.
    """
    return locate_calibrated(model.monitor, model.edit(belief, edit), color)
