import jax
import numpy as np
from scipy import stats

from secondsight.core.constants import SPLITS
from secondsight.core.rng import (
    CounterRng,
    derive_split_key,
    sample_integers,
    sample_uniform,
    split_rng,
)


def test_counter_rng_gives_equal_draws_in_numpy_and_jax():
    def sample_all(rng):
        float_rng, integer_rng = split_rng(rng.fold_in(2**31 - 1), 2)
        return (
            float_rng.sample_uniform(7),
            sample_uniform(float_rng, (5, 2)),
            sample_integers(integer_rng, (9,), 2, 6),
        )

    seed = 4_000_000_000
    key = jax.random.key(np.uint32(seed))
    jax_draws = jax.jit(lambda key: sample_all(CounterRng.from_seed(key)))(key)
    numpy_draws = sample_all(CounterRng.from_seed(seed))
    for actual, expected in zip(numpy_draws, jax_draws, strict=True):
        np.testing.assert_array_equal(actual, expected)


def test_counter_rng_is_uniform_and_independent_across_adjacent_seeds_and_counters():
    rngs = [CounterRng.from_seed(seed).fold_in(0) for seed in range(300)]
    draws = np.array([sample_uniform(rng, (300,)) for rng in rngs])
    assert stats.kstest(draws.ravel(), "uniform").pvalue > 0.001
    for table in draws, draws.T:
        pair_counts, *_ = np.histogram2d(table[::2].ravel(), table[1::2].ravel(), 16, [(0, 1)] * 2)
        assert stats.chisquare(pair_counts.ravel()).pvalue > 0.001


def test_derive_split_key_differs_for_each_split_and_seed():
    keys = [derive_split_key(split, seed) for split in SPLITS for seed in range(3)]
    assert len({tuple(jax.random.key_data(key).tolist()) for key in keys}) == len(keys)
