"""The definition of the grid family: a grid of logits as F, and U-Nets as M."""

from flax import nnx
from jaxtyping import PRNGKeyArray

from secondsight.forward_models.grid import GridFamily
from secondsight.metacog.discovery.operators import NetworkOperators
from secondsight.metacog.families.definition import FamilyDefinition
from secondsight.metacog.model import Model, assemble_model
from secondsight.metacog.networks.completer import GridCompleter
from secondsight.metacog.networks.editor import GridEditor
from secondsight.metacog.networks.reviser import GridReviser
from secondsight.metacog.settings import ModelSettings


class GridDefinition(FamilyDefinition[GridFamily]):
    """Builds a `GridFamily` with two editors, a reviser and a completer."""

    def build_family(
        self, settings: ModelSettings, *, initialization: tuple[float, ...] = ()
    ) -> GridFamily:
        return GridFamily(settings.colors, settings.grid_size)

    def build_model(self, settings: ModelSettings, family: GridFamily, key: PRNGKeyArray) -> Model:
        # Every network draws from `rngs` in turn, so this order determines the seeded weights.
        rngs = nnx.Rngs(key)
        width = settings.width
        depth = settings.depth
        code_count = settings.code_count
        model = assemble_model(
            family,
            rngs,
            editor=GridEditor(family, rngs, width=width, depth=depth),
            reviser=GridReviser(family, rngs, width=width, depth=depth),
            operators=NetworkOperators.init_untrained(
                family,
                GridEditor(family, rngs, width=width, depth=depth, code_count=code_count),
                code_count,
                rngs,
            ),
        )
        return model._replace(completer=GridCompleter(family, rngs))
