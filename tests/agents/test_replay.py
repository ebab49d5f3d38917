"""Experience replay, on a grid F."""

import jax
import jax.numpy as jnp

from secondsight.agents.replay import ReplayBuffer, ReplayPolicy
from secondsight.forward_models.family import predict_colors
from secondsight.forward_models.grid import GridFamily

FAMILY = GridFamily(3)
POINTS = jnp.array([[-0.5, -0.5], [0.5, 0.5], [0.55, 0.5]])
SENSATIONS = jnp.array([1, 2, 2])

replay_fixations = jax.jit(ReplayPolicy.replay_fixations)


def fill_buffer():
    buffer = ReplayBuffer.init_empty()
    for point, sensation in zip(POINTS, SENSATIONS, strict=True):
        buffer = buffer.push_fixation(point, sensation)
    return buffer


def test_replay_fixations_learns_mispredicted_sensations():
    belief = FAMILY.blank()
    buffer = fill_buffer()
    assert (predict_colors(FAMILY, belief, POINTS) != SENSATIONS).all()
    for _ in range(4):
        belief, buffer = replay_fixations(ReplayPolicy(), FAMILY, belief, buffer)
    assert (predict_colors(FAMILY, belief, POINTS) == SENSATIONS).all()


def test_replay_fixations_skips_sensations_below_min_probability():
    policy = ReplayPolicy(min_probability=0.5)
    belief, buffer = replay_fixations(policy, FAMILY, FAMILY.blank(), fill_buffer())
    assert (belief == FAMILY.blank()).all()
    assert not buffer.replay_counts.any()


def test_forget_near_latest_drops_only_nearby_fixations_before_window():
    buffer = ReplayPolicy().forget_near_latest(
        fill_buffer(), is_changed=jnp.array(True), window_length=jnp.array(1)
    )
    assert buffer.fixations.valid[:3].tolist() == [True, False, True]
