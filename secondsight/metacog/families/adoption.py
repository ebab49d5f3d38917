"""Reuses the M of a grid model, without retraining, for another family of F."""

from flax import nnx

from secondsight.core.errors import InputError
from secondsight.core.precision import use_32_bit
from secondsight.forward_models.network import NetworkFamily
from secondsight.forward_models.polytope.family import PolytopeFamily
from secondsight.metacog.discovery.operators import NetworkOperators
from secondsight.metacog.model import Model
from secondsight.metacog.model_file import load_model
from secondsight.metacog.monitoring.calibrator import Calibrator
from secondsight.metacog.networks.adapter import GridAdapter
from secondsight.metacog.networks.editor import GridEditor
from secondsight.metacog.networks.reviser import GridReviser
from secondsight.metacog.planning.plan_calibrator import build_plan_calibrator
from secondsight.metacog.shipped_models import get_shipped_directory


@use_32_bit
def select_adoptable_model(model: Model) -> Model:
    """Return `model` or, if its M edits only polytope weights, the shipped grid model.

    Raises:
        InputError: If the shipped grid model is needed and has another number of colors.
    """
    if not isinstance(model.family, PolytopeFamily):
        return model
    grid_model = load_model(get_shipped_directory("grid")).model
    color_count = model.family.colors
    if color_count != grid_model.family.colors:
        raise InputError(
            f"adopt uses the M of the shipped grid model, which has {grid_model.family.colors} "
            f"colors, but this mind has {color_count}; adopt from a model that "
            f"`secondsight run --family grid --model.colors {color_count}` has trained"
        )
    return grid_model


@use_32_bit
def adopt_family(model: Model, family: NetworkFamily) -> Model:
    """Replace a model's F, and wrap each of its M's networks in a `GridAdapter`.

    Args:
        model: A model whose M consists of grid networks, which may be adapted already.
        family: The new F.

    Returns:
        A model without a gate or a completer, whose two calibrators are reset, because those
        parts were fitted to the old F.

    Raises:
        InputError: If the numbers of colors differ, or the model's editor is not a grid network.
    """
    if family.colors != model.family.colors:
        raise InputError(f"F has {family.colors} colors, but the model has {model.family.colors}")
    editor = _adapt_network(model.edit, family)
    assert isinstance(model.operators, NetworkOperators)
    coded_editor = _adapt_network(model.operators.editor, family)
    proposal_policy = nnx.clone(model.proposal_policy)
    proposal_policy.family = family
    rngs = nnx.Rngs(0)
    return model._replace(
        family=family,
        edit=editor,
        revise=_adapt_network(model.revise, family),
        operators=model.operators._replace(family=family, editor=coded_editor),
        monitor=Calibrator(family, rngs),
        gate=None,
        proposal_policy=proposal_policy,
        plan_calibrator=build_plan_calibrator(rngs),
        completer=None,
    )


def _adapt_network(network: object, family: NetworkFamily) -> GridAdapter:
    grid_network = network.network if isinstance(network, GridAdapter) else network
    if not isinstance(grid_network, GridEditor | GridReviser):
        raise InputError("this mind's editor is for its own F; adopt from the one that was loaded")
    return GridAdapter(family, grid_network)
