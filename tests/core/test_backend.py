import jax
import jax.numpy as jnp
import numpy as np
import pytest

from secondsight.core.backend import scan, sparse_cond, while_loop


def update_if(condition, value, step, scale):
    return sparse_cond(
        condition, lambda value, step, scale: (value + step) * scale, value, step, scale
    )


@pytest.mark.parametrize("true_fraction", [0, 0.05, 1])
def test_sparse_cond_matches_where_under_one_or_two_vmaps(true_fraction):
    condition = np.random.default_rng(0).random((3, 100)) < true_fraction
    value = jnp.arange(300.0).reshape(3, 100)
    step = jnp.arange(100.0)
    scale = jnp.arange(3.0) + 2
    expected = np.where(condition, (value + step[None]) * scale[:, None], value)

    update_rows = jax.vmap(update_if, (0, 0, 0, None))
    actual_row = jax.jit(update_rows)(condition[0], value[0], step, scale[0])
    actual = jax.jit(jax.vmap(update_rows, (0, 0, None, 0)))(condition, value, step, scale)

    np.testing.assert_array_equal(actual_row, expected[0])
    np.testing.assert_array_equal(actual, expected)


def test_sparse_cond_skips_rows_whose_condition_is_false():
    updated_values = []

    def negate_and_record(value):
        jax.debug.callback(updated_values.append, value)
        return -value

    update_rows = jax.vmap(lambda value: sparse_cond(value % 64 == 0, negate_and_record, value))
    update_rows(jnp.arange(640)).block_until_ready()
    jax.effects_barrier()
    assert set(range(0, 640, 64)) <= set(map(int, updated_values))
    assert len(updated_values) <= 20


@pytest.mark.parametrize("compiled", [False, True])
def test_scan_returns_carry_and_stacked_outputs(compiled):
    total, outputs = scan(lambda total, x: (total + x, total), 0, np.arange(4), compiled=compiled)
    assert total == 6
    assert outputs.tolist() == [0, 0, 1, 3]


@pytest.mark.parametrize("compiled", [False, True])
def test_while_loop_stops_when_condition_is_false(compiled):
    assert while_loop(lambda x: x < 10, lambda x: 2 * x, 1, compiled=compiled) == 16
