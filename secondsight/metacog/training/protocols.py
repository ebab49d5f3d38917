"""The data that M trains on, and the protocols of the objects that supply it."""

from typing import NamedTuple, Protocol, runtime_checkable

from jaxtyping import Array, Bool, Float, PRNGKeyArray, PyTree

from secondsight.core.fixations import Fixations
from secondsight.forward_models.family import Belief


class Example(NamedTuple):
    """One training example: F, with the weights `network(belief, argument)`, should fit `targets`.

    Attributes:
        belief: The network's first input.
        argument: Its second input, such as an edit or a set of fixations.
        targets: Fixations of the scene that the output should describe.
        weights: The weight of each target in the loss.
    """

    belief: Belief
    argument: PyTree
    targets: Fixations
    weights: Float[Array, "*batch n"]


@runtime_checkable
class ExampleGenerator(Protocol):
    """A pytree that samples chains of examples, each of which can depend on the previous output.

    The methods handle one chain; `train` vectorizes and compiles them. A chain's state is any
    pytree of fixed shapes. It is saved in checkpoints, so its classes need stored names.
    """

    def init_state(self, key: PRNGKeyArray) -> PyTree:
        """Sample the state of a new chain."""

    def sample_example(self, key: PRNGKeyArray, state: PyTree, /) -> tuple[PyTree, Example]:
        """Sample the chain's next example. Return the updated state and the example."""

    def update_state(self, key: PRNGKeyArray, state: PyTree, output: Belief, /) -> PyTree:
        """Continue the chain from the network's `output` for the last example, or restart it."""


@runtime_checkable
class SceneSource(Protocol):
    """A pytree of changing scenes: the simulator's, or those that a log recorded.

    A scene is a pytree that only its source interprets.
    """

    def sample_scene(self, key: PRNGKeyArray) -> tuple[PyTree, Belief]:
        """Sample a scene. Return it and a belief that was fitted to it."""

    def sample_change(self, key: PRNGKeyArray, scene: PyTree, /) -> tuple[PyTree, Bool[Array, ""]]:
        """Change `scene`. Return the new scene, and whether no change was left to make."""

    def sample_fixations(self, key: PRNGKeyArray, scene: PyTree, count: int, /) -> Fixations:
        """Sample `count` fixations as the robot would sense them, for use as inputs."""

    def sample_targets(self, key: PRNGKeyArray, scene: PyTree, count: int, /) -> Fixations:
        """Sample `count` fixations with the best available labels, for use in a loss."""
