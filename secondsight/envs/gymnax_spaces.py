"""Spaces with gymnax's interface, which sample from a JAX key and work under `jit`."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from secondsight.core.backend import AnyArray

_GYMNAX_SPACES_MODULE = "gymnax.environments.spaces"


@dataclass(frozen=True)
class Discrete:
    """The integers from 0 to `n - 1`."""

    n: int
    shape: ClassVar[tuple[int, ...]] = ()
    dtype: ClassVar[np.dtype] = np.dtype(np.int32)

    def sample(self, key: PRNGKeyArray) -> Int[Array, ""]:
        """Sample an element uniformly."""
        return jax.random.randint(key, self.shape, 0, self.n, self.dtype)

    def contains(self, value: AnyArray) -> Bool[Array, ""]:
        """Return whether `value` is in range."""
        return jnp.logical_and(value >= 0, value < self.n)


@dataclass(frozen=True, eq=False)
class Box:
    """The arrays of `shape` whose elements are from `low` to `high`, inclusive."""

    low: AnyArray
    high: AnyArray
    shape: tuple[int, ...]
    dtype: np.dtype

    def sample(self, key: PRNGKeyArray) -> Array:
        """Sample an element uniformly."""
        if np.issubdtype(self.dtype, np.integer):
            return jax.random.randint(key, self.shape, self.low, self.high + 1, self.dtype)
        return jax.random.uniform(key, self.shape, self.dtype, self.low, self.high)

    def contains(self, value: AnyArray) -> Bool[Array, ""]:
        """Return whether every element of `value` is in range."""
        return jnp.all((value >= self.low) & (value <= self.high))


@dataclass(frozen=True, eq=False)
class Dict:
    """The dictionaries with one value from each of `spaces`."""

    spaces: Mapping[str, Any]

    def sample(self, key: PRNGKeyArray) -> dict[str, Array]:
        """Sample each entry independently."""
        entries = zip(self.spaces.items(), jax.random.split(key, len(self.spaces)), strict=True)
        return {name: space.sample(entry_key) for (name, space), entry_key in entries}

    def contains(self, value: Mapping[str, AnyArray]) -> Bool[Array, ""]:
        """Return whether every entry of `value` is in its space."""
        results = [space.contains(value[name]) for name, space in self.spaces.items()]
        return reduce(jnp.logical_and, results)


def convert_space(space: spaces.Space) -> Any:
    """Convert a Gymnasium space. One that gymnax lacks, such as `MultiDiscrete`, becomes a `Box`.

    Learners select their policy with `isinstance(space, gymnax.environments.spaces.Discrete)`. So
    the result has gymnax's own classes if the program has imported it, and otherwise those above.
    """
    module = sys.modules.get(_GYMNAX_SPACES_MODULE) or sys.modules[__name__]
    if isinstance(space, spaces.Dict):
        return module.Dict({key: convert_space(entry) for key, entry in space.items()})
    if isinstance(space, spaces.Discrete) and space.start == 0:
        return module.Discrete(int(space.n))
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        class_counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
        low = np.asarray(space.start, np.int32)
        high = np.asarray(space.start + class_counts - 1, np.int32)
        return module.Box(low, high, space.shape, low.dtype)
    box = space if isinstance(space, spaces.Box) else spaces.Box(0, 1, space.shape, np.int32)
    return module.Box(box.low, box.high, box.shape, box.dtype)
