"""`Model`: F's family and all trained networks, as one pytree."""

from collections.abc import Callable
from typing import NamedTuple, Protocol, runtime_checkable

from flax import nnx
from jaxtyping import PRNGKeyArray

from secondsight.core.edits import Edit
from secondsight.core.fixations import Fixations
from secondsight.core.precision import use_32_bit, use_32_bit_methods
from secondsight.core.schema import stored_as
from secondsight.forward_models.family import Belief, Family
from secondsight.metacog.abstraction.hierarchy import Hierarchy, init_hierarchy
from secondsight.metacog.discovery.operators import DiscoveredOperators
from secondsight.metacog.families import load_family_definition
from secondsight.metacog.monitoring.calibrator import Calibrator
from secondsight.metacog.monitoring.gate import Gate
from secondsight.metacog.networks.heads import MlpHead
from secondsight.metacog.planning.plan_calibrator import build_plan_calibrator
from secondsight.metacog.planning.policy import ProposalPolicy
from secondsight.metacog.settings import ModelSettings

Editor = Callable[[Belief, Edit], Belief]
Reviser = Callable[[Belief, Fixations], Belief]


@runtime_checkable
class Completer(Protocol):
    """A network that improves F's fit to few fixations, by a learned prior over scenes."""

    @property
    def max_fixation_count(self) -> int:
        """The number of fixations above which the completer returns its input."""

    def __call__(self, belief: Belief, fixations: Fixations) -> Belief:
        """Complete `belief`, the result of `family.learn(fixations)`."""


@stored_as(
    family="family",
    edit="edit",
    revise="revise",
    operators="operators",
    monitor="monitor",
    gate="gate",
    proposal_policy="intuition",
    plan_calibrator="referee",
    hierarchy="hierarchy",
    completer="complete",
)
@use_32_bit_methods
class Model(NamedTuple):
    """Everything that training produces. It holds no belief, so one model serves every scene.

    Attributes:
        family: The architecture and learning rules of F.
        edit: M(w, O) for a named operator.
        revise: M(w, O) for the operator whose argument is the fixations since a surprise.
            It is None if the family revises by a posterior over `operators`.
        operators: M(w, O) for a discovered operator, and its inverse.
        monitor: Calibrates F's probabilities.
        gate: Decides when running M is worth its cost. It is None unless one has been trained.
        proposal_policy: Proposes plan steps without search.
        plan_calibrator: Calibrates the confidence of a plan.
        hierarchy: Abstract actions, sensations, belief states and operators.
        completer: Completes fits to few fixations. It is None if the family has no such network.
    """

    family: Family
    edit: Editor
    revise: Reviser | None
    operators: DiscoveredOperators
    monitor: Calibrator
    gate: Gate | None
    proposal_policy: ProposalPolicy
    plan_calibrator: MlpHead
    hierarchy: Hierarchy
    completer: Completer | None = None

    def learn(self, fixations: Fixations) -> Belief:
        """Fit a new belief to `fixations`, and complete it if they are few."""
        return self.complete_belief(self.family.learn(fixations), fixations)

    def complete_belief(self, belief: Belief, fixations: Fixations) -> Belief:
        """Apply the completer, if there is one, to `belief`, which was fitted to `fixations`."""
        return belief if self.completer is None else self.completer(belief, fixations)

    def uses_completer(self, fixation_count: int) -> bool:
        """Return whether `learn` may differ from `family.learn`, which compiles faster."""
        return self.completer is not None and fixation_count <= self.completer.max_fixation_count


def build_family(settings: ModelSettings) -> Family:
    """Build the family that `settings` names, with its default initialization."""
    return load_family_definition(settings.family).build_family(settings)


@use_32_bit
def build_model(settings: ModelSettings, key: PRNGKeyArray, family: Family | None = None) -> Model:
    """Build an untrained model, whose M changes no prediction.

    Args:
        settings: The family's name and the sizes. It must be static under `jit`.
        key: Initializes the weights.
        family: An instance of that family, such as one with a fitted initialization. The default
            is `build_family(settings)`.

    Returns:
        The model, without a gate.
    """
    definition = load_family_definition(settings.family)
    return definition.build_model(settings, family or definition.build_family(settings), key)


def assemble_model(
    family: Family,
    rngs: nnx.Rngs,
    *,
    editor: Editor,
    reviser: Reviser | None,
    operators: DiscoveredOperators,
) -> Model:
    """Combine a family's own networks with new instances of the parts that all families share.

    Args:
        family: F.
        rngs: Initializes the shared parts.
        editor: M for named operators.
        reviser: M for revision from evidence, if the family has such a network.
        operators: M for discovered operators, and its inverse.

    Returns:
        A model without a gate or a completer.
    """
    return Model(
        family=family,
        edit=editor,
        revise=reviser,
        operators=operators,
        monitor=Calibrator(family, rngs),
        gate=None,
        proposal_policy=ProposalPolicy(family, rngs),
        plan_calibrator=build_plan_calibrator(rngs),
        hierarchy=init_hierarchy(len(operators.codebook.counts)),
    )
