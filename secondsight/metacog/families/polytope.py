"""The definition of the polytope family: convex units as F, and networks over their rows as M."""

from flax import nnx
from jaxtyping import PRNGKeyArray

from secondsight.forward_models.polytope.family import PolytopeFamily
from secondsight.metacog.discovery.polytope.operators import PolytopeOperators
from secondsight.metacog.families.definition import FamilyDefinition
from secondsight.metacog.model import Model, assemble_model
from secondsight.metacog.networks.polytope.completer import PolytopeCompleter
from secondsight.metacog.networks.polytope.editor import PolytopeEditor
from secondsight.metacog.networks.polytope.scripted import ScriptedEditor
from secondsight.metacog.settings import ModelSettings


class PolytopeDefinition(FamilyDefinition[PolytopeFamily]):
    """Builds a `PolytopeFamily` with an editor, discovered operators and a completer."""

    def build_family(
        self, settings: ModelSettings, *, initialization: tuple[float, ...] = ()
    ) -> PolytopeFamily:
        return PolytopeFamily(settings.colors, settings.unit_count)

    def build_model(
        self, settings: ModelSettings, family: PolytopeFamily, key: PRNGKeyArray
    ) -> Model:
        # Every network draws from `rngs` in turn, so this order determines the seeded weights.
        rngs = nnx.Rngs(key)
        width = settings.width
        depth = settings.depth
        model = assemble_model(
            family,
            rngs,
            editor=PolytopeEditor(rngs, width=width, depth=depth),
            reviser=None,
            operators=PolytopeOperators.init_untrained(family, settings.code_count),
        )
        return model._replace(completer=PolytopeCompleter(rngs, width=width, depth=depth + 1))

    def build_scripted_editor(self, family: PolytopeFamily) -> ScriptedEditor:
        return ScriptedEditor(family)
