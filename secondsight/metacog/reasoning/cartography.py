"""Data maps (Swayamdipta et al., 2020): how well M predicts each example in the course of training.

Examples are *easy* if the probability of their targets is high throughout training, *hard* if it is
low, and *ambiguous* if it varies.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from secondsight.core.parallel import map_batched
from secondsight.core.precision import use_32_bit_methods
from secondsight.core.pytrees import pytree_dataclass, tree_take
from secondsight.forward_models.family import Belief, Family, compute_surprisal
from secondsight.metacog.training import Example


@pytree_dataclass
class DatasetSampler:
    """An `ExampleGenerator` that samples from a fixed data set. Its state is a dummy scalar.

    Attributes:
        examples: A batch of examples.
        indexes: The rows of `examples` from which to sample, uniformly.
    """

    examples: Example
    indexes: Int[Array, "n"]

    def init_state(self, key: PRNGKeyArray) -> Array:
        """Return the dummy state."""
        return jnp.zeros(())

    def sample_example(self, key: PRNGKeyArray, state: Array) -> tuple[Array, Example]:
        """Return `state` and one random example."""
        return state, tree_take(self.examples, jax.random.choice(key, self.indexes))

    def update_state(self, key: PRNGKeyArray, state: Array, output: Belief) -> Array:
        """Return `state`, since later examples do not depend on the network's `output`."""
        return state


@use_32_bit_methods
class DataMap(NamedTuple):
    """Statistics over training of the probability that M assigns to each example's targets.

    Attributes:
        confidence: The mean.
        variability: The standard deviation.
    """

    confidence: Float[np.ndarray, "n"]
    variability: Float[np.ndarray, "n"]

    @classmethod
    def from_snapshots(
        cls, family: Family, examples: Example, networks: Iterable[Callable[..., Belief]]
    ) -> "DataMap":
        """Evaluate snapshots of one network on a data set.

        Args:
            family: Evaluates the networks' outputs.
            examples: A batch of examples. Only each one's targets with the highest weight count.
            networks: The network at several steps of its training.
        """
        probabilities = np.stack(
            [
                map_batched(
                    _compute_target_probability, constants=(family, network), batched=(examples,)
                )
                for network in networks
            ]
        )
        return cls(confidence=probabilities.mean(axis=0), variability=probabilities.std(axis=0))

    def select_regions(self, count: int) -> dict[str, np.ndarray]:
        """Return the indexes of the `count` most "ambiguous", "easy" and "hard" examples."""
        sort_keys = {
            "ambiguous": -self.variability,
            "easy": -self.confidence,
            "hard": self.confidence,
        }
        return {name: values.argsort(kind="stable")[:count] for name, values in sort_keys.items()}


def _compute_target_probability(
    family: Family, network: Callable[..., Belief], example: Example
) -> Float[Array, ""]:
    output = network(example.belief, example.argument)
    probabilities = jnp.exp(-compute_surprisal(family, output, example.targets))
    return probabilities.mean(where=example.weights == example.weights.max())
