"""`JaxPolicy`: a policy given as a pure function, which `ss.evaluate` runs in compiled batches."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import PRNGKeyArray, PyTree

from secondsight.core.errors import InputError
from secondsight.core.precision import use_32_bit_methods
from secondsight.core.pytrees import FlatTree
from secondsight.core.validation import create_key


class PolicyState(NamedTuple):
    """The state of a `PurePolicy` within an episode: its random key, and the user's memory."""

    key: PRNGKeyArray
    memory: PyTree


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class PurePolicy:
    """The arguments of `JaxPolicy` as a pytree, in which `act` is static."""

    act: Callable[..., Any] = field(metadata={"static": True})
    flat_params: FlatTree
    initial_memory: PyTree

    def select_action(
        self, state: PolicyState, observation: Mapping[str, ArrayLike], reward: ArrayLike
    ) -> tuple[PolicyState, Any]:
        """Call `act` with a new key, and return the next state and the action."""
        next_key, action_key = jax.random.split(state.key)
        params = self.flat_params.unflatten()
        result = self.act(params, state.memory, observation, reward, action_key)
        if not isinstance(result, tuple) or len(result) != 2:
            raise InputError(f"act must return the tuple (memory, action), got {result!r:.80}")
        memory, action = result
        return PolicyState(next_key, memory), action


@use_32_bit_methods
class JaxPolicy:
    """A policy that runs under `jit`, `vmap` and `scan`, and also as an ordinary callable.

    Attributes:
        pure_policy: The function and its arrays.
    """

    def __init__(self, act: object, params: object = None, memory: object = None) -> None:
        """Wrap a pure function.

        Args:
            act: Maps `(params, memory, observation, reward, key)` to `(memory, action)` for one
                environment. `reward` is the previous action's, or 0 at the start of an episode.
            params: A pytree of arrays. They are traced, so new values do not compile again.
            memory: The pytree of arrays that each episode starts with.

        Raises:
            InputError: If `act` is not callable.
        """
        if not callable(act):
            raise InputError(
                f"act must be a function of (params, memory, observation, reward, key), "
                f"got {act!r:.80}"
            )
        self.pure_policy = PurePolicy(act, FlatTree.from_tree(params), memory)
        self._state = PolicyState(create_key(0), memory)
        self._reward: ArrayLike = np.float32(0)

    def reseed(self, seed: object) -> None:
        """Make all later keys depend only on the integer `seed`."""
        self._state = self._state._replace(key=create_key(seed))

    def reset(self) -> None:
        """Return to the initial memory and a reward of 0."""
        self._state = self._state._replace(memory=self.pure_policy.initial_memory)
        self._reward = np.float32(0)

    def record_reward(self, reward: object) -> None:
        """Store the number `reward` for the next call."""
        self._reward = np.asarray(reward, np.float32)[()]

    def __call__(self, observation: Mapping[str, ArrayLike]) -> np.ndarray | np.generic:
        """Return the action for one environment's observation."""
        self._state, action = _select_action(
            self.pure_policy, self._state, observation, self._reward
        )
        return np.array(action)[()]


_select_action = jax.jit(PurePolicy.select_action)
