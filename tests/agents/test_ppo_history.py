"""PPO's fixation history, and the attention over it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from secondsight.agents.ppo import history
from secondsight.agents.ppo.attention import ColorAttention
from secondsight.agents.ppo.history import EMPTY_COLOR, HistoryCodec
from secondsight.core.pytrees import tree_take

CODEC = HistoryCodec(
    length=3, grid_size=2, rgb_values=None, point_keys=("probe",), color_keys=("target",)
)
LEFT = (-0.5, 0.0)
RIGHT = (0.5, 0.0)
TOP = (0.0, 0.75)
BOTTOM = (0.0, -0.75)

encode_step = jax.jit(HistoryCodec.encode_step, static_argnums=0)


def encode_fixations(*fixations, codec=CODEC, probe=LEFT, target=2, episode_starts=(0,)):
    """Return the `SpatialInputs` after pairs of a point and a sensation, in one environment."""
    state = codec.init_history(1)
    for step, (point, sensation) in enumerate(fixations):
        values = {"fixation": point, "sensation": sensation, "probe": probe, "target": target}
        observation = {key: jnp.array([value]) for key, value in values.items()}
        inputs = encode_step(codec, state, observation, jnp.array([step in episode_starts]))
        state = inputs.history
    return inputs


def test_encode_step_drops_oldest_fixation():
    inputs = encode_fixations((LEFT, 1), (RIGHT, 2), (TOP, 3), (BOTTOM, 4))
    assert inputs.history.colors.tolist() == [[4, 3, 2]]
    np.testing.assert_array_equal(inputs.history.points[0].T, [BOTTOM, TOP, RIGHT])


def test_encode_step_replaces_fixation_at_same_point():
    inputs = encode_fixations((LEFT, 1), (RIGHT, 2), (TOP, 3), (RIGHT, 4), (RIGHT, 5))
    assert inputs.history.colors.tolist() == [[5, 3, 1]]
    np.testing.assert_array_equal(inputs.history.points[0].T, [RIGHT, TOP, LEFT])


def test_encode_step_forgets_previous_episode():
    actual = encode_fixations((LEFT, 1), (RIGHT, 2), (TOP, 3), episode_starts=(0, 2))
    np.testing.assert_equal(jax.device_get(actual), jax.device_get(encode_fixations((TOP, 3))))
    assert actual.history.colors.tolist() == [[3, EMPTY_COLOR, EMPTY_COLOR]]
    assert actual.is_candidate.tolist() == [[True] * 5 + [False] * 2 + [True]]


def test_encode_step_estimates_color_shares_at_observed_point():
    inputs = encode_fixations((LEFT, 2), (RIGHT, 0))
    near_weight = history.RECENCY_DECAY
    far_weight = (1 + 1 / history.KERNEL_RADIUS**2) ** -3
    total = near_weight + far_weight + history.PRIOR_DENSITY
    # The sensation's color, the target's, and the foreground.
    expected = np.array([far_weight, near_weight, near_weight]) / total
    np.testing.assert_allclose(inputs.candidate_features[0, :3, -1], expected, rtol=1e-5)


def test_encode_step_shifts_grid_within_its_cells():
    first_grid = encode_fixations((LEFT, 1)).candidates[0, :, :4]
    second_grid = encode_fixations((LEFT, 1), (LEFT, 1)).candidates[0, :, :4]
    assert (first_grid != second_grid).all()
    for grid in first_grid, second_grid:
        assert np.floor(grid).tolist() == [[-1, -1, 0, 0], [-1, 0, -1, 0]]


@pytest.mark.parametrize(
    ("rgb_values", "sensation"),
    [(None, [0, 1, 0]), (((0, 0, 0), (1, 0, 0)), [0.0, 0, 0, 1, 0, 0, 0, 0, 0])],
)
def test_encode_step_records_center_of_patch(rgb_values, sensation):
    codec = CODEC.model_copy(update={"rgb_values": rgb_values})
    assert encode_fixations((LEFT, sensation), codec=codec).history.colors[0, 0] == 1


@pytest.fixture(scope="module")
def attention():
    sizes = {"color_count": 4, "point_count": 1, "observed_color_count": 2, "context_size": 1}
    return jax.jit(lambda: ColorAttention(**sizes, rngs=nnx.Rngs(0)))()


def test_attention_weights_select_nearest_fixation_and_skip_empty_entries(attention):
    inputs = tree_take(encode_fixations((LEFT, 1), (RIGHT, 2)), np.newaxis)
    weights = jax.jit(ColorAttention.compute_attention_weights)(attention, inputs)[0, 0]
    assert (weights[:, 1] > 0.85).all()
    assert (weights[:, 2] == 0).all()


def test_attention_is_equivariant_to_foreground_colors(attention):
    def compute_logits(first_color, second_color):
        inputs = encode_fixations((LEFT, first_color), (RIGHT, second_color), target=first_color)
        context = jnp.ones((1, 1, 1))
        return jax.jit(ColorAttention.__call__)(attention, tree_take(inputs, np.newaxis), context)

    original = np.ravel(compute_logits(1, 2))
    np.testing.assert_allclose(np.ravel(compute_logits(3, 1)), original[[0, 2, 3, 1]], atol=1e-6)
    assert len(set(original)) == 4
