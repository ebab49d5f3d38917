"""`PpoPolicy`: a trained actor-critic as a policy on Gymnasium observations, and its file."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import ArrayLike
from jaxtyping import Array, PRNGKeyArray
from pydantic import Field

from secondsight.agents.ppo.codec import InputSpec, SpaceCodec
from secondsight.agents.ppo.history import FixationHistory, HistoryCodec
from secondsight.agents.ppo.network import ActorCritic, LstmState
from secondsight.agents.ppo.settings import MAX_SCALE_COUNT, NetworkSettings
from secondsight.core.backend import AnyArray
from secondsight.core.errors import InputError, error_context
from secondsight.core.precision import use_32_bit_methods
from secondsight.core.pytrees import FlatTree, count_elements
from secondsight.core.settings import Settings
from secondsight.core.tensors import check_finite, read_versioned_tensors, restore_tree, save_tree
from secondsight.core.validation import create_key

FORMAT_VERSION = 3
POLICY_FILE = "policy.safetensors"

PolicyMemory = tuple[LstmState, FixationHistory | None]


class _StoredCodec(Settings):
    """A `SpaceCodec`, under its stored keys. Those with defaults are new in version 3."""

    inputs: tuple[tuple[str, int, int], ...]
    factors: int
    bins: int
    discrete: bool
    prediction_size: int = 0
    history: HistoryCodec | None = None
    point_starts: tuple[int, ...] = ()
    scale_count: Annotated[int, Field(ge=0, le=MAX_SCALE_COUNT)] = 0

    @classmethod
    def from_codec(cls, codec: SpaceCodec) -> "_StoredCodec":
        return cls(
            inputs=codec.inputs,
            factors=codec.factor_count,
            bins=codec.bin_count,
            discrete=codec.is_discrete,
            prediction_size=codec.prediction_size,
            history=codec.history,
            point_starts=codec.point_starts,
            scale_count=codec.scale_count,
        )

    def to_codec(self) -> SpaceCodec:
        return SpaceCodec(
            inputs=tuple(InputSpec(*values) for values in self.inputs),
            factor_count=self.factors,
            bin_count=self.bins,
            is_discrete=self.discrete,
            prediction_size=self.prediction_size,
            history=self.history,
            point_starts=self.point_starts,
            scale_count=self.scale_count,
        )


class _PolicyHeader(Settings):
    """The metadata of a policy file, under its stored keys."""

    version: int
    coding: _StoredCodec
    settings: NetworkSettings
    interface: dict[str, int | str]


@use_32_bit_methods
class PpoPolicy:
    """A policy with memory that samples its actions, as in training. Call `reset` for each episode.

    Attributes:
        network: The trained actor-critic.
        interface: The options of the sensor that it was trained with.
    """

    def __init__(
        self, network: ActorCritic, interface: dict[str, int | str], seed: object = 0
    ) -> None:
        self.network = network
        self.interface = interface
        self._flat_network = FlatTree.from_tree(network)
        self.reseed(seed)
        self.reset()

    @classmethod
    def load(cls, path: str | PathLike[str], seed: object = 0) -> "PpoPolicy":
        """Read a policy that `secondsight rl` saved.

        Args:
            path: A seed's directory, such as `rl/1/seed-0`, or the policy file in it.
            seed: The integer that determines the sampled actions.

        Raises:
            InputError: If the file is missing, corrupt, or not a policy.
        """
        path = Path(path)
        if path.is_dir():
            path /= POLICY_FILE
        if not path.is_file():
            raise InputError(f"there is no {path}; `secondsight rl` saves one for each seed")
        file = read_versioned_tensors(path, newest_version=FORMAT_VERSION)
        with error_context(path):
            header = _PolicyHeader.from_stored(file.metadata)
            codec = header.coding.to_codec()
            _check_codec(codec, count_elements(file.tensors))
        template = jax.eval_shape(lambda: ActorCritic(codec, header.settings, nnx.Rngs(0)))
        network = restore_tree(
            template, file.tensors, mismatch_message=f"{path} does not hold a policy"
        )
        check_finite(network, str(path))
        return cls(network, header.interface, seed)

    def save(self, directory: Path) -> None:
        """Write `policy.safetensors`, with the metadata that rebuilds the network."""
        header = _PolicyHeader(
            version=FORMAT_VERSION,
            coding=_StoredCodec.from_codec(self.network.codec),
            settings=self.network.settings,
            interface=self.interface,
        )
        save_tree(directory / POLICY_FILE, self.network, metadata=header.model_dump())

    def reseed(self, seed: object) -> None:
        """Make all later actions depend on the integer `seed`, and not on earlier calls."""
        self._key = create_key(seed)

    def reset(self) -> None:
        """Clear the LSTM's state and the history."""
        self._memory = init_memory(self.network)

    def __call__(self, observation: Mapping[str, ArrayLike]) -> np.ndarray | np.integer:
        """Sample an action for one environment: an integer if it is discrete, else a vector.

        Raises:
            InputError: If the keys or sizes of `observation` differ from those in training.
        """
        sizes = {key: np.size(value) for key, value in observation.items()}
        expected_sizes = {spec.key: spec.size for spec in self.network.codec.inputs}
        if sizes != expected_sizes:
            raise InputError(
                f"the policy learned from observations of sizes {expected_sizes}, got {sizes}"
            )
        self._key, self._memory, action = _take_step(
            self._flat_network, self._key, self._memory, observation
        )
        return np.array(action)[()]


def init_memory(network: ActorCritic) -> PolicyMemory:
    """Return the memory of one environment at the start of an episode."""
    return network.init_lstm_state(1), network.init_history(1)


def sample_action(
    network: ActorCritic,
    memory: PolicyMemory,
    observation: Mapping[str, AnyArray],
    _reward: object,
    key: PRNGKeyArray,
) -> tuple[PolicyMemory, ArrayLike]:
    """Return the next memory and an action for one environment, as the `act` of a `JaxPolicy`."""
    step = network.evaluate_step(
        *memory,
        {name: value[None] for name, value in observation.items()},
        is_episode_start=jnp.zeros(1, bool),
        previous_rewards=jnp.zeros(1),
    )
    choices = jax.random.categorical(key, step.output.log_probabilities[0])
    return (step.output.lstm_state, step.history), network.build_action(step, choices)[0]


def _check_codec(codec: SpaceCodec, weight_count: int) -> None:
    """Reject sizes that no network with `weight_count` weights has, before allocating for them."""
    sizes = [codec.bin_count, *(spec.size for spec in codec.inputs)]
    counts = [codec.factor_count, codec.prediction_size, *(s.class_count for s in codec.inputs)]
    has_choices = codec.factor_count + len(codec.point_starts) > 0
    is_positive = min(sizes) > 0 and min(counts) >= 0 and has_choices and codec.inputs
    feature_count = sum(spec.size * max(spec.class_count, 1) for spec in codec.inputs)
    logit_count = codec.factor_count * codec.bin_count + codec.prediction_size
    if not is_positive or max(feature_count, logit_count) > weight_count:
        raise InputError(f"coding does not fit the {weight_count} weights in the file")


@jax.jit
def _take_step(
    flat_network: FlatTree[ActorCritic],
    key: PRNGKeyArray,
    memory: PolicyMemory,
    observation: Mapping[str, Array],
) -> tuple[PRNGKeyArray, PolicyMemory, ArrayLike]:
    """Return the next key, the next memory and the action."""
    next_key, action_key = jax.random.split(key)
    return next_key, *sample_action(flat_network.unflatten(), memory, observation, None, action_key)
