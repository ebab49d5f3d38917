"""Random streams: keys for the data splits, and a generator that NumPy and JAX share.

`CounterRng` hashes a counter with Chris Wellons's two-round integer mixer. That is far cheaper than
JAX's generator, and it makes a seed give the same episode through every interface. The tasks use
it, and their seeded episodes depend on its exact output. Other code uses JAX keys. The `sample_*`
functions accept either, so that tasks and training share one scene sampler.
"""

import math
from enum import IntEnum
from types import ModuleType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int, PRNGKeyArray, UInt32

from secondsight.core.backend import AnyArray, get_namespace
from secondsight.core.constants import SPLITS, Split
from secondsight.core.schema import stored_as

_COUNTER_STRIDE = 0x61C88647  # from the golden ratio, so that consecutive counters land far apart
_WORD_MASK = 0xFFFFFFFF
_MIXER_ROUNDS = ((16, 0x21F0AAAD), (15, 0x735A2D97))  # (shift, multiplier)
_MIXER_FINAL_SHIFT = 15
_FLOAT_BITS = 24  # the precision of float32
_DISCARDED_BITS = 32 - _FLOAT_BITS
_FLOAT_STEP = 2.0**-_FLOAT_BITS


class Stream(IntEnum):
    """The constants that separate uses of randomness. Seeded results depend on their values.

    A value may occur twice, either because two uses apply it to different parent keys or because
    their results are never compared.
    """

    # Seeds for `derive_split_key`.
    EVALUATION_SCENES = 0
    EVALUATION_METRICS = 1
    REPORT_SCENE = 2
    AGENT_EPISODES = 3
    CONFIDENCE_STUDY = 4
    SHAPES_STUDY = 5
    LEARNING_STUDY = 6
    WEIGHT_DATASET = 7
    SHARED_INITIALIZATION = 8
    CONSTRAINTS_STUDY = 8
    DOVETAIL_STUDY = 9
    BIASES_STUDY = 9
    OCCLUDED_BARS = 10
    FIRST_STUDY_SEED = 1000

    # Data for `jax.random.fold_in`.
    DECISIONS_STUDY = 1
    CONCAVE_SHAPES = 4
    INDEPENDENT_INITIALIZATION = 4
    POST_TRAINING_SCENES = 0x57
    COMPLETER_SCENES = 0x61
    FINE_TUNING_SCENES = 0xF1
    TRAINING_LOG = 0x106
    SIMULATED_TRIALS = 0x517
    SPLIT_ROOT = 0x5EC0


def derive_split_key(split: Split, seed: int = 0) -> PRNGKeyArray:
    """Return the root key of a stream of scenes. Splits share no stream, whatever their seeds.

    Args:
        split: Whether the scenes are for training, tuning or testing.
        seed: A user's seed below 2**32, or a member of `Stream`.
    """
    root_key = jax.random.fold_in(jax.random.key(SPLITS.index(split)), Stream.SPLIT_ROOT)
    return jax.random.fold_in(root_key, np.uint32(seed))


@stored_as(high="high", low="low")
class CounterRng(NamedTuple):
    """A counter-based generator that gives equal values in NumPy and in JAX.

    It is immutable: equal counters give equal draws. A counter is an integer or an integer array,
    and results have its shape.

    Attributes:
        high: The upper 32 bits of the state, as a Python integer or a `uint32` JAX array.
        low: The lower 32 bits, of the same type.
    """

    high: AnyArray
    low: AnyArray

    @classmethod
    def from_seed(cls, seed: AnyArray) -> "CounterRng":
        """Create a generator from an integer below 2**64, or from the JAX key of that integer."""
        if isinstance(seed, jax.Array):
            *_, high, low = jax.random.key_data(seed)
        else:
            high, low = divmod(seed, _WORD_MASK + 1)
        return cls(high, low)

    def fold_in(self, counter: AnyArray) -> "CounterRng":
        """Derive an independent generator for `counter`."""
        high = _mix_bits(self.high ^ _mix_bits(_add_counter(self.low, counter)))
        rng = CounterRng(high, _mix_bits(self.low ^ high))
        # In one kernel, a chain of mixers can take LLVM's vectorizer exponential time.
        return jax.lax.optimization_barrier(rng) if isinstance(high, jax.Array) else rng

    def sample_bits(self, counter: AnyArray) -> AnyArray:
        """Return 32 random bits for `counter`."""
        return _mix_bits(_add_counter(self.low, counter) ^ self.high)

    def sample_uniform(self, counter: AnyArray) -> AnyArray:
        """Return a uniform draw from [0, 1) for `counter`, which float32 represents exactly."""
        mantissa = self.sample_bits(counter) >> _DISCARDED_BITS
        return (mantissa if type(mantissa) is int else mantissa.astype(np.float32)) * _FLOAT_STEP


type Rng = PRNGKeyArray | CounterRng


def get_rng_namespace(rng: Rng) -> ModuleType:
    """Return the array library of the draws from `rng`: `numpy` or `jax.numpy`."""
    return get_namespace(rng.low) if isinstance(rng, CounterRng) else jnp


def split_rng(rng: Rng, count: int) -> Any:
    """Derive `count` independent generators.

    Returns:
        A list of `CounterRng`, or an array of JAX keys, matching the type of `rng`.
    """
    if isinstance(rng, CounterRng):
        return [rng.fold_in(index) for index in range(count)]
    return jax.random.split(rng, count)


def sample_uniform(rng: Rng, shape: tuple[int, ...]) -> Float[AnyArray, "..."]:
    """Sample uniformly from [0, 1). A longer first axis leaves the earlier rows unchanged."""
    if isinstance(rng, CounterRng):
        return rng.sample_uniform(_build_counters(shape))
    return jax.random.uniform(rng, shape, np.float32)


def sample_uniform_rows(
    rng: Rng, row_count: int, row_shape: tuple[int, ...]
) -> Float[AnyArray, "rows ..."]:
    """Sample uniformly from [0, 1). A JAX key is split into one key for each row.

    Returns:
        An array of shape `(row_count, *row_shape)`.
    """
    if isinstance(rng, CounterRng):
        return sample_uniform(rng, (row_count, *row_shape))
    return jax.vmap(lambda key: sample_uniform(key, row_shape))(split_rng(rng, row_count))


def sample_integers(rng: Rng, shape: tuple[int, ...], low: int, high: int) -> Int[AnyArray, "..."]:
    """Sample integers uniformly from `low` up to, but not including, `high`."""
    if isinstance(rng, CounterRng):
        offsets = rng.sample_bits(_build_counters(shape)) % max(high - low, 1)
        return low + (offsets if type(offsets) is int else offsets.astype(np.int32))
    return jax.random.randint(rng, shape, low, high, np.int32)


def _build_counters(shape: tuple[int, ...]) -> int | UInt32[np.ndarray, "..."]:
    return np.arange(math.prod(shape), dtype=np.uint32).reshape(shape) if shape else 0


def _add_counter(word: AnyArray, counter: AnyArray) -> AnyArray:
    if type(word) is type(counter) is int:
        return (word + counter * _COUNTER_STRIDE) & _WORD_MASK
    xp = get_namespace(word, counter)
    return word + xp.asarray(counter).astype(np.uint32) * _COUNTER_STRIDE


def _mix_bits(word: AnyArray) -> AnyArray:
    for shift, multiplier in _MIXER_ROUNDS:
        word = (word ^ (word >> shift)) * multiplier
        if type(word) is int:  # `uint32` arrays wrap around without a mask
            word &= _WORD_MASK
    return word ^ (word >> _MIXER_FINAL_SHIFT)
