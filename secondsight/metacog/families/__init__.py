"""The registry of the families of F that can be trained and saved. It loads without JAX.

To add a family:

1. Implement `Family` in `forward_models`.
2. Implement its M in `metacog.networks`: an `Editor` and a `Reviser` (see `metacog.model`), and
   `DiscoveredOperators` (see `metacog.discovery.operators`). Declare each module's stored
   names with `@stored_as`. `training.optimizer` says how to name a zero-initialized layer.
3. Subclass `FamilyDefinition` in a module of this package, and add a line to `FAMILIES`. New size
   settings go in `ModelSettings`.

- `definition`: `FamilyDefinition`, which says how to build F and M for one family.
- `polytope`, `grid`, `mlp`: the definitions.
- `adoption`: reuses the M of a grid model for any `NetworkFamily`.
"""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    from secondsight.metacog.families.definition import FamilyDefinition


class FamilyEntry(NamedTuple):
    """What is known of a family before its code is imported.

    Attributes:
        definition: Its `FamilyDefinition` subclass, as `module:class` relative to this package.
        unused_settings: The stored keys of the run settings that have no effect on it.
        supports_any_palette: Whether the weights of its networks are independent of the number of
            colors, so that a trained model can be loaded with a palette of another size.
    """

    definition: str
    unused_settings: tuple[str, ...] = ()
    supports_any_palette: bool = False


FAMILIES = {
    "grid": FamilyEntry("grid:GridDefinition", unused_settings=("model.neurons", "model.units")),
    "mlp": FamilyEntry("mlp:MlpDefinition", unused_settings=("model.units", "completer")),
    "polytope": FamilyEntry(
        "polytope:PolytopeDefinition",
        unused_settings=(
            "model.size",
            "model.neurons",
            "operators",
            "reviser",
            "experience.rounds",
        ),
        supports_any_palette=True,
    ),
}
DEFAULT_FAMILY = "polytope"
"""The family that `secondsight run` trains, and whose shipped model `Mind.load()` returns."""

# The type of a settings field that accepts a registered name. mypy rejects a computed Literal.
if TYPE_CHECKING:
    FamilyName = str
else:
    FamilyName = Literal[*FAMILIES]


def load_family_definition(name: str) -> "FamilyDefinition":
    """Import and instantiate the definition of the family `name`, a key of `FAMILIES`."""
    definition_type = resolve_name(f"{__name__}.{FAMILIES[name].definition}")
    return definition_type()
