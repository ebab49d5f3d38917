"""The pure `reset`, `step` and `replace` of a task."""

from typing import NamedTuple

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import secondsight as ss
from secondsight.core.geometry import lattice
from secondsight.envs.polygons import sense
from secondsight.envs.task import Timestep

SWEPT_VALUES = {"change_rate": [0.02, 0.3, 0], "noise": [0, 0.2, 0], "saccade_cost": [0, 0.1, 0]}


class Sweep(NamedTuple):
    """Episodes of Search. The results are indexed by setting, seed and step."""

    actions: np.ndarray
    timesteps: Timestep
    background_fractions: np.ndarray


@pytest.fixture(scope="module")
def search_sweep():
    task = ss.task("Search-v0")
    actions = np.random.default_rng(0).uniform(-1, 1, (300, 2)).astype(np.float32)
    trace_count = 0

    def run_episode(values, seed):
        nonlocal trace_count
        trace_count += 1
        swept_task = task.replace(**values)
        initial_state, _ = swept_task.reset(seed)

        def run_step(state, action):
            state, timestep = swept_task.step(state, action)
            background_fraction = (sense(state.now.stage.scene, lattice(6)) == 0).mean()
            return state, (timestep, background_fraction)

        _, outputs = jax.lax.scan(run_step, initial_state, actions)
        return outputs

    run_sweep = jax.jit(jax.vmap(jax.vmap(run_episode, (None, 0)), (0, None)))
    values = {name: np.array(settings, float) for name, settings in SWEPT_VALUES.items()}
    timesteps, background_fractions = jax.device_get(run_sweep(values, np.arange(300)))
    assert trace_count == 1
    return Sweep(actions, timesteps, background_fractions)


@pytest.mark.optimized
@pytest.mark.slow
@pytest.mark.parametrize(("setting_index", "seed"), [(0, 0), (0, 299), (1, 7), (2, 1)])
def test_step_under_vmap_matches_gymnasium_with_same_seed(search_sweep, setting_index, seed):
    options = {name: settings[setting_index] for name, settings in SWEPT_VALUES.items()}
    env = gymnasium.make_vec("secondsight/Search-v0", 1, "sync", **options)
    env.reset(seed=seed)
    steps = [env.step(action[None]) for action in search_sweep.actions]
    observations, rewards, _, truncated, _ = zip(*steps, strict=True)
    actual = jax.tree.map(lambda leaf: leaf[setting_index, seed], search_sweep.timesteps)
    for key, values in actual.observation.items():
        np.testing.assert_array_equal(values, [observation[key][0] for observation in observations])
    np.testing.assert_allclose(actual.reward, np.ravel(rewards), atol=1e-6)
    np.testing.assert_array_equal(actual.truncated, np.ravel(truncated))


@pytest.mark.optimized
@pytest.mark.slow
def test_step_changes_scene_at_change_rate(search_sweep):
    actual = search_sweep.timesteps.info["changed"].mean(axis=(1, 2))
    np.testing.assert_allclose(actual, SWEPT_VALUES["change_rate"], rtol=0.07)


@pytest.mark.optimized
@pytest.mark.slow
def test_map_prior_matches_background_fraction(search_sweep):
    actual = search_sweep.background_fractions[0].mean()
    assert actual == pytest.approx(ss.task("Map-v0").prior[0], abs=0.02)


def test_replace_refuses_untraced_parameter(scripted_scene_path):
    with pytest.raises(ss.InputError, match="fovea is not"):
        ss.task("search").replace(fovea=3)
    with pytest.raises(ss.InputError, match="change_rate is not"):
        ss.task("search", scene=scripted_scene_path).replace(change_rate=0.5)


def test_reset_gives_same_episode_for_each_seed_form():
    task = ss.task("search", scene=ss.Scene())
    env = gymnasium.make("secondsight/Search-v0")
    env.reset(seed=3)
    expected = env.unwrapped.state.now.rngs.next_episode

    def derive_next_rng(seed):
        state, _ = task.reset(seed)
        return state.now.rngs.next_episode

    @jax.jit
    def derive_next_rngs(traced_seeds):
        return [derive_next_rng(seed) for seed in (*traced_seeds, 3)]

    actual = derive_next_rngs((np.int64(3), np.array([0, 3], np.uint32), jax.random.key(3)))
    np.testing.assert_array_equal(jax.device_get(actual), [expected] * 4)


def test_get_target_and_get_probe_are_none_in_other_task():
    search_env = gymnasium.make("secondsight/Search-v0").unwrapped
    observation, _ = search_env.reset(seed=0)
    assert search_env.task.get_target(search_env.state) == observation["target"]
    assert search_env.task.get_probe(search_env.state) is None

    map_env = gymnasium.make("secondsight/Map-v0").unwrapped
    observation, _ = map_env.reset(seed=0)
    np.testing.assert_array_equal(map_env.task.get_probe(map_env.state), observation["probe"])
    assert map_env.task.get_target(map_env.state) is None


def test_map_step_in_64_bit_mode_has_gradient_and_checks_action_shape():
    env = gymnasium.make("secondsight/Map-v0", saccades="relative").unwrapped
    env.reset(seed=0)
    [true_color] = sense(env.state.now.stage.scene, env.state.probe[None])
    with jax.enable_x64():
        state_shapes, _ = jax.eval_shape(env.task.reset, 0)
        host_state = jax.tree.map(
            lambda leaf, shape: np.asarray(leaf, shape.dtype), env.state, state_shapes
        )
        state = jax.device_put(host_state)

        def compute_reward(action):
            _, timestep = env.task.replace(max_saccade=jnp.array(0.3)).step(state, action)
            return timestep.reward

        gradient = np.asarray(jax.jit(jax.grad(compute_reward))(np.full(9, 0.1)))
        assert gradient[2:].argmax() == true_color
        with pytest.raises(ss.InputError, match="shape"):
            compute_reward(jnp.zeros(3))
