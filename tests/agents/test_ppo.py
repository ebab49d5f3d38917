"""PPO's advantages, space codec and stored state."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import secondsight as ss
from secondsight.agents.ppo.codec import InputSpec, SpaceCodec
from secondsight.agents.ppo.learner import compute_label_loss, init_learner
from secondsight.agents.ppo.network import ActorCritic
from secondsight.agents.ppo.rollout import Trajectory, compute_advantages, shape_rewards
from secondsight.agents.ppo.settings import NetworkSettings, PpoSettings
from secondsight.core.constants import NO_LABEL
from secondsight.core.tensors import flatten_by_stored_key
from secondsight.envs.task import Timestep


def build_codec(task):
    return SpaceCodec.from_spaces(
        task.build_observation_space(), task.build_action_space(), bin_count=4
    )


def test_compute_advantages_bootstraps_time_limit_without_leaking_across_it():
    def build_column(*values):
        return jnp.array(values)[:, None]

    trajectory = Trajectory(**dict.fromkeys(Trajectory._fields))._replace(
        is_episode_end=build_column(False, False, True, False),
        values=build_column(1.0, 2.0, 4.0, 100.0),
        rewards=build_column(1.0, 3.0, 0.0, 7.0),
    )
    actual = compute_advantages(trajectory, jnp.array([10.0]), discount=0.5, gae_lambda=0.5)
    second_advantage = 3 + 0.5 * 4 - 2
    expected = [1 + 0.5 * 2 - 1 + 0.25 * second_advantage, second_advantage, 0, 7 + 0.5 * 10 - 100]
    assert actual[:, 0].tolist() == expected


@pytest.mark.parametrize("options", [{}, {"fovea": 3}, {"fovea": 3, "sensation": "rgb"}])
def test_encode_observation_distinguishes_every_key(options):
    task = ss.task("map", **options)
    codec = build_codec(task)
    space = task.build_observation_space()
    space.seed(0)
    first = space.sample()
    second = space.sample()
    observations = [first, *(first | {key: second[key]} for key in first)]
    features = [
        codec.encode_observation({key: np.array(value) for key, value in observation.items()})
        for observation in observations
    ]
    assert len(np.unique(np.concatenate(features), axis=0)) == 4


def test_decode_action_returns_bin_centers():
    actual = build_codec(ss.task("map")).decode_action(np.array([[0, 1, 2, 3]]))
    assert actual.tolist() == [[-0.75, -0.25, 0.25, 0.75]]


def test_assemble_action_interleaves_points_bins_and_prediction():
    codec = SpaceCodec((), 1, 4, is_discrete=False, prediction_size=2, point_starts=(0, 3))
    actual = codec.assemble_action(
        jnp.array([[3, 2, 0]]),
        candidates=jnp.array([[[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]]),
        prediction=jnp.array([[0.125, 0.875]]),
    )
    assert actual.tolist() == [[3, 6, 0.75, 1, 4, 0.125, 0.875]]


def test_compute_label_loss_ignores_missing_labels():
    logits = jnp.log(jnp.array([[0.2, 0.8], [0.2, 0.8]]))
    actual = compute_label_loss(logits, jnp.array([0, NO_LABEL]))
    np.testing.assert_allclose(actual, [-np.log(0.2), 0], rtol=1e-6)


def test_shape_rewards_credits_only_changes_of_error_rate():
    def build_timestep(*error_rates):
        wrong = jnp.array(error_rates)
        return Timestep({}, -wrong, jnp.zeros(2, bool), {"wrong": wrong})

    settings = PpoSettings(discount=0.75, shaping_weight=4)
    actual = shape_rewards(build_timestep(0.5, 0.5), build_timestep(0.5, 0.25), settings)
    assert actual.tolist() == [0, 1]


def test_encode_observation_adds_scaled_copies_of_scalar():
    codec = SpaceCodec((InputSpec("signal", 1, 0),), 1, 2, is_discrete=True, scale_count=2)
    actual = codec.encode_observation({"signal": np.float32([0.125])})
    np.testing.assert_allclose(actual, [[0.125, np.tanh(0.5), np.tanh(2)]], rtol=1e-6)


def test_learner_state_keeps_stored_keys_and_leaf_order():
    task = ss.task("Search-v0")

    def init_state():
        network = ActorCritic(build_codec(task), NetworkSettings(), nnx.Rngs(0))
        return init_learner(task, network, jax.random.key(0), settings=PpoSettings())

    state = jax.eval_shape(init_state)
    actual_prefixes = {key.split(".")[0] for key in flatten_by_stored_key(state)}
    expected_prefixes = "network optimizer updates states latest first earned memory"
    assert actual_prefixes == set(expected_prefixes.split())
    # Gradient clipping sums over the leaves, so seeded results depend on their order.
    network = state.train.network
    assert jax.tree.leaves(network) == list(flatten_by_stored_key(network).values())
