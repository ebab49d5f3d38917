"""`SpaceCodec`: converts between a task's spaces and the inputs and choices of PPO's network."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jaxtyping import Array, Float, Int

from secondsight.agents.ppo.history import HistoryCodec
from secondsight.core.backend import AnyArray, get_namespace


class InputSpec(NamedTuple):
    """One entry of an observation dictionary.

    Attributes:
        key: The entry's key.
        size: Its number of elements.
        class_count: The number of values of each element, or 0 if they are continuous.
    """

    key: str
    size: int
    class_count: int


@dataclass(frozen=True)
class SpaceCodec:
    """Encodes observations as feature vectors, and decodes categorical choices as actions.

    Each component of a continuous action is a choice among bins (Tang and Agrawal, 2020). Unlike
    a Gaussian, that can be spread over the field at one step and exact at the next. With a history,
    a point is instead one choice among the history's candidates. A prediction is not chosen: it is
    the output of a head that learns from labels.

    Attributes:
        inputs: The entries of an observation, in the order of the features.
        factor_count: The number of independent choices among bins.
        bin_count: The number of options in each of those.
        is_discrete: Whether the action space is discrete, so that the one choice is the action.
        prediction_size: The number of color probabilities that end the action, or 0 for none.
        history: The encoding of recent fixations, or None if the policy keeps none.
        point_starts: The ascending indexes in the action of the points chosen among candidates.
        scale_count: The number of scales at which a scalar is also encoded.
    """

    inputs: tuple[InputSpec, ...]
    factor_count: int
    bin_count: int
    is_discrete: bool
    prediction_size: int = 0
    history: HistoryCodec | None = None
    point_starts: tuple[int, ...] = ()
    scale_count: int = 0

    @classmethod
    def from_spaces(
        cls,
        observation_space: spaces.Dict,
        action_space: spaces.Space,
        *,
        bin_count: int,
        prediction_size: int = 0,
        history: HistoryCodec | None = None,
        point_starts: tuple[int, ...] = (),
        scale_count: int = 0,
    ) -> "SpaceCodec":
        """Create the codec of a task. `bin_count` is ignored if `action_space` is discrete."""
        inputs = tuple(
            InputSpec(key, math.prod(space.shape or ()), _count_classes(space))
            for key, space in observation_space.items()
        )
        if isinstance(action_space, spaces.Discrete):
            return cls(
                inputs,
                factor_count=1,
                bin_count=int(action_space.n),
                is_discrete=True,
                history=history,
                scale_count=scale_count,
            )
        action_size = math.prod(action_space.shape or ())
        return cls(
            inputs,
            factor_count=action_size - 2 * len(point_starts) - prediction_size,
            bin_count=bin_count,
            is_discrete=False,
            prediction_size=prediction_size,
            history=history,
            point_starts=point_starts,
            scale_count=scale_count,
        )

    @property
    def zero_observation(self) -> dict[str, np.ndarray]:
        """A batch of one observation that is all zeros, for computing shapes."""
        return {spec.key: np.zeros((1, spec.size), np.float32) for spec in self.inputs}

    @property
    def feature_count(self) -> int:
        """The length of an encoded observation."""
        return self.encode_observation(self.zero_observation).shape[1]

    @property
    def bin_centers(self) -> Float[np.ndarray, "bins"]:
        """The centers of `bin_count` equal bins from -1 to 1."""
        return (2 * np.arange(self.bin_count, dtype=np.float32) + 1) / self.bin_count - 1

    def encode_observation(
        self, observation: Mapping[str, AnyArray]
    ) -> Float[AnyArray, "envs features"]:
        """Encode a batch of observations, in NumPy or JAX.

        Classes become one-hot vectors, and continuous values are copied. A point also gets the
        linear interpolation weights of each coordinate on the bin centers. A scalar also gets
        saturating copies, which tell small values from 0.
        """
        xp = get_namespace(*observation.values())
        blocks = []
        for spec in self.inputs:
            values = observation[spec.key].reshape(-1, spec.size, 1)
            if spec.class_count:
                blocks.append(values == np.arange(spec.class_count)[None, None])
                continue
            blocks.append(values)
            if spec.size == 1 and self.scale_count:
                scales = np.float32(4) ** np.arange(1, self.scale_count + 1, dtype=np.float32)
                blocks.append(xp.tanh(values * scales[None, None]))
            if spec.size == 2:
                distances = abs(values - self.bin_centers[None, None])
                blocks.append(xp.maximum(1 - distances * self.bin_count / 2, 0))
        flat_blocks = [block.reshape(len(block), -1).astype(np.float32) for block in blocks]
        return xp.concatenate(flat_blocks, axis=1)

    def decode_action(self, choices: Int[AnyArray, "envs factors"]) -> AnyArray:
        """Convert bin indexes to actions: [envs] if discrete, and otherwise [envs, factors]."""
        if self.is_discrete:
            return choices[:, 0]
        return get_namespace(choices).asarray(self.bin_centers)[choices]

    def assemble_action(
        self,
        choices: Int[Array, "envs choices"],
        *,
        candidates: Float[Array, "envs 2 candidates"] | None,
        prediction: Float[Array, "envs colors"] | None,
    ) -> AnyArray:
        """Build a batch of whole actions.

        Args:
            choices: The bin of each factor, and then the candidate of each of `point_starts`.
            candidates: The points to choose among, if there is a history.
            prediction: The probabilities that end the action, if `prediction_size` is not 0.
        """
        action = self.decode_action(choices[:, : self.factor_count])
        for index, start in enumerate(self.point_starts, self.factor_count):
            assert candidates is not None
            point = jnp.take_along_axis(candidates, choices[:, index, None, None], axis=2)[..., 0]
            action = jnp.concatenate([action[:, :start], point, action[:, start:]], axis=1)
        return action if prediction is None else jnp.concatenate([action, prediction], axis=1)


def _count_classes(space: spaces.Space) -> int:
    if isinstance(space, spaces.Discrete):
        return int(space.n)
    if isinstance(space, spaces.MultiDiscrete):
        return int(space.nvec.max())
    return 0
