"""Grounded example generators: all of their data comes from the robot's own log of fixations."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from secondsight.core.constants import EditKind
from secondsight.core.discovered_operators import EncodedOperator
from secondsight.core.edits import Edit
from secondsight.core.fixations import Fixations
from secondsight.core.parallel import map_batched
from secondsight.core.pytrees import pytree_dataclass, tree_select, tree_take
from secondsight.core.schema import stored_as
from secondsight.forward_models.family import Belief, Family, predict_colors
from secondsight.metacog.discovery.clustering import LabeledTransitions
from secondsight.metacog.discovery.features import ANCHOR_COUNT, TransitionFeatures
from secondsight.metacog.discovery.operators import (
    NO_NAMED_KIND,
    CodedEditor,
    DiscoveredOperators,
    NetworkOperators,
)
from secondsight.metacog.discovery.transitions import NO_TRANSITION, TransitionDataset
from secondsight.metacog.networks.heads import MlpHead
from secondsight.metacog.training.protocols import Example

TARGET_POINT_COUNT = 640
# How often chains start from a transition, relative to a scene change with an equally common code.
_BELIEF_ONLY_WEIGHT = 0.4
_RESTART_PROBABILITY = 0.6  # of a chain, after each example
_CODE_COUNT_EXPONENT = -0.25  # oversamples rare codes


@stored_as(transition_index="event", belief="belief")
class TransitionChainState(NamedTuple):
    """The transition that the next example is about, and the belief to apply it to."""

    transition_index: Int[Array, "*batch"]
    belief: Belief


class AutoencoderInput(NamedTuple):
    """The argument of an `OperatorAutoencoder`.

    Attributes:
        operators: Supplies the family and the codebook. Its networks are not used.
        features: The transition to reproduce.
        code: The code to reproduce it with.
        anchor_index: Selects the point in `features.anchors` at which the operator acts.
    """

    operators: NetworkOperators
    features: TransitionFeatures
    code: Int[Array, "*batch"]
    anchor_index: Int[Array, "*batch"]


@stored_as(editor="0", argument_regressor="1")
@pytree_dataclass
class OperatorAutoencoder:
    """The parts of `NetworkOperators` that train together, as one network for `train`.

    The regressor encodes a transition as an operator's arguments, and the editor must reproduce
    the transition from them.
    """

    editor: CodedEditor
    argument_regressor: MlpHead

    @classmethod
    def from_operators(cls, operators: NetworkOperators) -> "OperatorAutoencoder":
        """Extract the trainable parts of `operators`."""
        return cls(operators.editor, operators.argument_regressor)

    def merge_into(self, operators: NetworkOperators) -> NetworkOperators:
        """Return `operators` with this editor and this regressor."""
        return operators._replace(editor=self.editor, argument_regressor=self.argument_regressor)

    def __call__(self, belief: Belief, inputs: AutoencoderInput) -> Belief:
        """Encode the transition in `inputs` as an operator, and apply that to `belief`."""
        operators = self.merge_into(inputs.operators)
        operator = operators.encode_transition(inputs.features, inputs.code, inputs.anchor_index)
        return operators(belief, operator)


class TransitionReplay(ABC):
    """An `ExampleGenerator` that replays the log's transitions.

    A chain follows the consecutive scene changes of an episode, from the network's own outputs.

    Attributes:
        dataset: The transitions.
    """

    dataset: TransitionDataset

    @abstractmethod
    def _get_family(self) -> Family:
        """Return the family of the beliefs in `dataset`."""

    @abstractmethod
    def _compute_start_weights(self) -> Float[Array, "transitions"]:
        """Return how often a chain starts at each transition. Those with 0 are never replayed."""

    @abstractmethod
    def _sample_argument(self, key: PRNGKeyArray, transition_index: Int[Array, ""]) -> PyTree:
        """Sample the network's argument for one transition."""

    def init_state(self, key: PRNGKeyArray) -> TransitionChainState:
        """Start a chain at a random transition, with the belief that preceded it."""
        weights = self._compute_start_weights()
        index = jax.random.choice(key, len(weights), p=weights)
        belief = tree_take(self.dataset.beliefs, self.dataset.transitions.before[index])
        return TransitionChainState(index, belief)

    def sample_example(
        self, key: PRNGKeyArray, state: TransitionChainState
    ) -> tuple[TransitionChainState, Example]:
        """Sample targets from after the chain's transition. Points that changed count double."""
        fixation_key, label_key, argument_key = jax.random.split(key, 3)
        family = self._get_family()
        transition = tree_take(self.dataset.transitions, state.transition_index)
        before = tree_take(self.dataset.beliefs, transition.before)
        after = tree_take(self.dataset.beliefs, transition.after)
        fixations = self.dataset.sample_fixations(
            fixation_key, transition.after, TARGET_POINT_COUNT
        )
        logits = family.logits(after, fixations.points)
        # A belief-only transition leaves the scene unchanged, so its labels come from the belief.
        believed_colors = jax.random.categorical(label_key, logits, axis=0)
        colors = jnp.where(transition.is_scene_change, fixations.sensations, believed_colors)
        is_changed = predict_colors(family, before, fixations.points) != logits.argmax(axis=0)
        example = Example(
            belief=state.belief,
            argument=self._sample_argument(argument_key, state.transition_index),
            targets=Fixations.from_arrays(fixations.points, colors),
            weights=1.0 + is_changed,
        )
        return state, example

    def update_state(
        self, key: PRNGKeyArray, state: TransitionChainState, output: Belief
    ) -> TransitionChainState:
        """Go on to the episode's next scene change with `output` as the belief, or restart."""
        restart_key, init_key = jax.random.split(key)
        belief_index = self.dataset.transitions.after[state.transition_index]
        next_index = self.dataset.segments.next_transition[belief_index]
        should_restart = jax.random.uniform(restart_key) < _RESTART_PROBABILITY
        should_restart |= next_index == NO_TRANSITION
        should_restart |= self._compute_start_weights()[next_index] == 0
        continued_state = TransitionChainState(next_index, output)
        return tree_select(should_restart, self.init_state(init_key), continued_state)


@pytree_dataclass
class DiscoveredEditGenerator(TransitionReplay):
    """The `ExampleGenerator` for an `OperatorAutoencoder`.

    Attributes:
        dataset: The transitions.
        labels: Their features and codes.
        operators: Has the codebook that `labels` refers to.
        swap_probability: The probability that a code is resampled among the codes of its kind.
    """

    dataset: TransitionDataset
    labels: LabeledTransitions
    operators: NetworkOperators
    swap_probability: float = 0.6

    def encode_transitions(self) -> EncodedOperator:
        """Return each transition's operator at each anchor, with axes [transitions, anchors]."""
        return map_batched(_encode_at_anchors, constants=(self.operators,), batched=(self.labels,))

    def _get_family(self) -> Family:
        return self.operators.family

    def _compute_start_weights(self) -> Float[Array, "transitions"]:
        codebook = self.operators.codebook
        codes = self.labels.codes
        kind_weights = jnp.where(codebook.is_scene_change, 1, _BELIEF_ONLY_WEIGHT)
        return kind_weights[codes] * codebook.counts[codes] ** _CODE_COUNT_EXPONENT

    def _sample_argument(self, key: PRNGKeyArray, transition_index: Int[Array, ""]) -> PyTree:
        features, code = tree_take(self.labels, transition_index)
        anchor_key, swap_key, code_key = jax.random.split(key, 3)
        codebook = self.operators.codebook
        # A code can leak the target, for example by implying that nothing lay beneath an object.
        # Swapping it for another of its kind trains the editor to rely on the belief instead.
        alternative_counts = codebook.get_codes_by_kind()[codebook.kinds[code]] * codebook.counts
        alternative_code = jax.random.categorical(code_key, jnp.log(alternative_counts))
        should_swap = jax.random.uniform(swap_key) < self.swap_probability
        should_swap &= codebook.is_scene_change[code]
        return AutoencoderInput(
            # The editor is omitted, because every example of a batch would get a copy.
            operators=self.operators._replace(editor=None),  # type: ignore[arg-type]
            features=features,
            code=jnp.where(should_swap, alternative_code, code),
            anchor_index=jax.random.randint(anchor_key, (), 0, ANCHOR_COUNT),
        )


def _encode_at_anchors(operators: NetworkOperators, label: LabeledTransitions) -> EncodedOperator:
    encode = jax.vmap(operators.encode_transition, in_axes=(None, None, 0))
    return encode(label.features, label.codes, jnp.arange(ANCHOR_COUNT))


@pytree_dataclass
class NamedEditGenerator(TransitionReplay):
    """The `ExampleGenerator` for the editor of named operators, in a grounded run.

    It replays the scene changes whose codes have a named kind, each as that kind of `Edit`. If
    there are none, it replays the belief-only transitions as moves by a zero displacement.

    Attributes:
        dataset: The transitions.
        operators: Has the codebook that `inferred` refers to.
        inferred: Equivalent operators for each transition, with axes [transitions, anchors].
    """

    dataset: TransitionDataset
    operators: DiscoveredOperators
    inferred: EncodedOperator

    def _get_family(self) -> Family:
        return self.operators.family

    def _compute_start_weights(self) -> Float[Array, "transitions"]:
        is_scene_change = self.dataset.transitions.is_scene_change
        kinds = self.operators.codebook.kinds[self.inferred.code[:, 0]]
        is_named = is_scene_change & (kinds != NO_NAMED_KIND)
        return jnp.where(is_named.any(), is_named, ~is_scene_change).astype(float)

    def _sample_argument(self, key: PRNGKeyArray, transition_index: Int[Array, ""]) -> Edit:
        anchor_index = jax.random.randint(key, (), 0, self.inferred.code.shape[1])
        edit = self.operators.to_edit(tree_take(self.inferred, (transition_index, anchor_index)))
        return edit._replace(kind=jnp.where(edit.kind == NO_NAMED_KIND, EditKind.MOVE, edit.kind))


@pytree_dataclass
class LogSceneSource:
    """The `SceneSource` of a log. A scene is an index into `dataset.beliefs`."""

    dataset: TransitionDataset

    def sample_scene(self, key: PRNGKeyArray) -> tuple[Int[Array, ""], Belief]:
        """Sample the belief before a random transition. Return its index and the belief."""
        index = jax.random.choice(key, self.dataset.transitions.before)
        return index, tree_take(self.dataset.beliefs, index)

    def sample_change(
        self, key: PRNGKeyArray, scene: Int[Array, ""]
    ) -> tuple[Int[Array, ""], Bool[Array, ""]]:
        """Return the episode's next scene and False, or `scene` and True if it was the last."""
        transition_index = self.dataset.segments.next_transition[scene]
        is_exhausted = transition_index == NO_TRANSITION
        next_scene = self.dataset.transitions.after[transition_index]
        return jnp.where(is_exhausted, scene, next_scene), is_exhausted

    def sample_fixations(self, key: PRNGKeyArray, scene: Int[Array, ""], count: int) -> Fixations:
        """Sample `count` of the fixations that the log has of `scene`, with replacement."""
        return self.dataset.sample_fixations(key, scene, count)

    def sample_targets(self, key: PRNGKeyArray, scene: Int[Array, ""], count: int) -> Fixations:
        """Apply `sample_fixations`, since a log has no better labels than its sensations."""
        return self.sample_fixations(key, scene, count)
