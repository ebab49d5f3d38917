import jax.numpy as jnp
import numpy as np

from secondsight.metacog.networks.grid_features import build_shift_matrices, flood_fill


def test_flood_fill_follows_bend_and_stops_at_gap():
    membership = np.zeros((16, 16), np.float32)
    membership[2, 2:12] = 1
    membership[2:10, 11] = 1
    membership[8, 2:6] = 1  # not connected to the rest
    filled = flood_fill(jnp.array(membership), jnp.zeros((16, 16)).at[2, 2].set(1))
    assert filled[9, 11] == filled[10, 11] == 1
    assert filled[11, 11] == filled[8, 3] == 0


def test_build_shift_matrices_is_exact_for_whole_nodes_and_repeats_end():
    row = jnp.arange(16.0) ** 2
    (matrix,) = build_shift_matrices(16, jnp.array([4 / 15]))  # two node spacings
    np.testing.assert_allclose(matrix @ row, [0, 0, *row[:-2]], atol=1e-3)
