"""The protocol of discovered operators, their codebook, and their implementation by networks."""

from typing import NamedTuple, Protocol, runtime_checkable

import jax.numpy as jnp
from flax import nnx
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int

from secondsight.core.constants import EditKind
from secondsight.core.discovered_operators import (
    ARGUMENT_COUNT,
    COLOR_ARGUMENTS,
    EncodedOperator,
    convert_to_edit,
    get_argument_mask,
)
from secondsight.core.edits import Edit
from secondsight.core.precision import use_32_bit_methods
from secondsight.core.schema import stored_as
from secondsight.forward_models.family import Belief, Family
from secondsight.metacog.discovery.features import (
    INVARIANT_COUNT,
    TransitionFeatures,
    compute_transition_features,
)
from secondsight.metacog.networks.heads import MlpHead

EXEMPLAR_COUNT = 48
NO_NAMED_KIND = -1
MAX_ARGUMENT_CORRECTION = 0.08  # so that training cannot give an argument another meaning
_MIN_SCENE_PEAK_CHANGE = 0.25
_IMPLAUSIBLE_CODE_PENALTY = 1e3


@runtime_checkable
class CodedEditor(Protocol):
    """An editor that is also conditioned on the code of a discovered operator."""

    def __call__(
        self, belief: Belief, edit: Edit, /, *, code: ArrayLike, allow_background: ArrayLike
    ) -> Belief:
        """Apply `edit` as operator `code`. With `allow_background`, it need not hit an object."""


@stored_as(counts="counts", is_scene_change="noticed", kinds="kinds", exemplars="exemplars")
class Codebook(NamedTuple):
    """Statistics of the transitions that were assigned to each code.

    Attributes:
        counts: The number of transitions. A code with none is not used.
        is_scene_change: Whether the code is for scene changes or for belief-only transitions.
        kinds: The `EditKind` that the code is most like, or `NO_NAMED_KIND`.
        exemplars: The arguments of some of the transitions.
    """

    counts: Float[Array, "codes"]
    is_scene_change: Bool[Array, "codes"]
    kinds: Int[Array, "codes"]
    exemplars: Float[Array, "codes exemplars 18"]

    @classmethod
    def init_uniform(cls, code_count: int) -> "Codebook":
        """Create a placeholder whose codes are equally frequent and cycle through the kinds."""
        return cls(
            counts=jnp.ones(code_count),
            is_scene_change=jnp.ones(code_count, bool),
            kinds=jnp.arange(code_count) % len(EditKind),
            exemplars=jnp.zeros((code_count, EXEMPLAR_COUNT, ARGUMENT_COUNT)),
        )

    @property
    def frequencies(self) -> Float[Array, "codes"]:
        """Each code's count, divided by the total number of scene changes."""
        return self.counts / (self.counts @ self.is_scene_change)

    def get_codes_by_kind(self) -> Bool[Array, "kinds codes"]:
        """Return, for each `EditKind`, a mask of its scene-change codes that are in use."""
        is_used = self.is_scene_change & (self.counts > 0)
        return (jnp.arange(len(EditKind))[:, None] == self.kinds[None]) & is_used[None]


@runtime_checkable
class DiscoveredOperators(Protocol):
    """M for discovered operators (`__call__`), and its inverse (`explain`). It is a pytree."""

    @property
    def family(self) -> Family:
        """Evaluates beliefs."""

    @property
    def codebook(self) -> Codebook:
        """What is known of each code."""

    def __call__(self, belief: Belief, operator: EncodedOperator) -> Belief:
        """Return the belief after `operator`."""

    def explain(
        self, before: Belief, after: Belief, *, allowed_codes: ArrayLike = True
    ) -> EncodedOperator:
        """Infer the operator between two beliefs, given a mask of the codes to choose from."""

    def to_edit(self, operator: EncodedOperator) -> Edit:
        """Convert `operator` to the named edit of its code's kind."""

    def apply_edit(self, belief: Belief, edit: Edit, code: Int[Array, ""]) -> Belief:
        """Return the belief after the operator `code`, whose arguments are given as an `Edit`."""

    def constrain_edit(self, edit: Edit, code: Int[Array, ""]) -> Edit:
        """Return the edit nearest to `edit` that the operator `code` can express."""

    def _replace(self, *, codebook: Codebook) -> "DiscoveredOperators":
        """Return a copy with another codebook, as a named tuple does."""


@stored_as(
    family="family",
    codebook="repertoire",
    editor="editor",
    code_classifier="recognize",
    argument_regressor="correct",
)
@use_32_bit_methods
class NetworkOperators(NamedTuple):
    """The `DiscoveredOperators` of the grid and MLP families. Each code has a named kind.

    Attributes:
        family: Evaluates beliefs.
        codebook: What is known of each code.
        editor: Applies an operator to a belief.
        code_classifier: Maps a transition's invariants to logits of its code. It is fitted to the
            cluster labels.
        argument_regressor: Corrects a transition's estimated arguments. It is trained through
            `editor`.
    """

    family: Family
    codebook: Codebook
    editor: CodedEditor
    code_classifier: MlpHead
    argument_regressor: MlpHead

    @classmethod
    def init_untrained(
        cls, family: Family, editor: CodedEditor, code_count: int, rngs: nnx.Rngs
    ) -> "NetworkOperators":
        """Create a placeholder codebook and new heads, for an `editor` of `code_count` codes."""
        return cls(
            family=family,
            codebook=Codebook.init_uniform(code_count),
            editor=editor,
            code_classifier=MlpHead(INVARIANT_COUNT, code_count, rngs),
            argument_regressor=MlpHead(INVARIANT_COUNT + ARGUMENT_COUNT, ARGUMENT_COUNT, rngs),
        )

    def __call__(self, belief: Belief, operator: EncodedOperator) -> Belief:
        """Return the belief after `operator`."""
        return self.apply_edit(belief, self.to_edit(operator), operator.code)

    def apply_edit(self, belief: Belief, edit: Edit, code: Int[Array, ""]) -> Belief:
        """Return the belief after the operator `code`, whose arguments are given as an `Edit`."""
        is_belief_only = ~self.codebook.is_scene_change[code]
        return self.editor(belief, edit, code=code, allow_background=is_belief_only)

    def constrain_edit(self, edit: Edit, code: Int[Array, ""]) -> Edit:
        """Return `edit`, because the editor accepts any arguments."""
        return edit

    def to_edit(self, operator: EncodedOperator) -> Edit:
        """Convert `operator` to the named edit of its code's kind."""
        return convert_to_edit(operator, self.codebook.kinds[operator.code], self.family.colors)

    def explain(
        self, before: Belief, after: Belief, *, allowed_codes: ArrayLike = True
    ) -> EncodedOperator:
        """Invert M: infer the operator that leads from one belief to another.

        Args:
            before: The earlier belief.
            after: The later belief.
            allowed_codes: A boolean mask of the codes to choose from. The default allows all.

        Returns:
            The operator with the most probable code, at the center of the change.
        """
        features = compute_transition_features(self.family, before, after)
        is_allowed = (self.codebook.counts > 0) & allowed_codes
        # Two fits of one scene differ along its edges, which can resemble a small move.
        is_slight = features.peak_change < _MIN_SCENE_PEAK_CHANGE
        penalties = _IMPLAUSIBLE_CODE_PENALTY * (self.codebook.is_scene_change & is_slight)
        logits = self.code_classifier(features.invariants) - penalties
        code = jnp.where(is_allowed, logits, -jnp.inf).argmax()
        return self.encode_transition(features, code, anchor_index=jnp.zeros((), int))

    def encode_transition(
        self, features: TransitionFeatures, code: Int[Array, ""], anchor_index: Int[Array, ""]
    ) -> EncodedOperator:
        """Express a transition as an operator.

        Args:
            features: The transition's measurements.
            code: The operator's code. Arguments that its kind does not use are set to 0.
            anchor_index: Selects the point in `features.anchors` at which the operator acts.
        """
        inputs = jnp.concatenate([features.invariants, features.arguments])
        correction = jnp.tanh(self.argument_regressor(inputs)).at[COLOR_ARGUMENTS].set(0)
        estimates = features.get_relative_arguments(anchor_index)
        arguments = estimates + MAX_ARGUMENT_CORRECTION * correction
        argument_mask = get_argument_mask(self.codebook.kinds[code])
        return EncodedOperator(code, features.anchors[anchor_index], arguments * argument_mask)
