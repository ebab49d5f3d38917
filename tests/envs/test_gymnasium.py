"""The Gymnasium contract of every task, including the faults that are common in environments."""

import copy
import functools
import logging
import os
import pickle
import subprocess
import sys
import warnings

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence

from secondsight import InputError
from secondsight.core.constants import TASK_ENTRY_POINTS
from secondsight.metacog import model_file

TASK_NAMES = list(TASK_ENTRY_POINTS)
NUMPY_TASK_NAMES = [name for name in TASK_NAMES if not name.startswith("Think")]
NATIVE_VECTOR = "vector_entry_point"
NONDEFAULT_OPTIONS = {
    "saccades": "relative",
    "saccade_cost": 0.1,
    "noise": 0.1,
    "colors": 32,
    "fovea": 3,
}
# Think's robot compiles once for each number of environments, so all tests use the same.
ENV_COUNT = 3
# Think-v1 compiles the polytope agent.
SINGLE_MARKS = {name: [] for name in TASK_NAMES} | {
    "Think-v1": [pytest.mark.slow, pytest.mark.long]
}
# Each vector environment compiles for seconds, so the fast tests cover only the two simplest.
VECTOR_MARKS = {name: [pytest.mark.slow, *marks] for name, marks in SINGLE_MARKS.items()}
VECTOR_MARKS |= {"Search-v0": [], "Map-v0": []}
in_vector_mode = pytest.mark.parametrize(
    "make_env", [pytest.param(name, marks=VECTOR_MARKS[name]) for name in TASK_NAMES], indirect=True
)
in_both_modes = pytest.mark.parametrize(
    ("make_env", "mode"),
    [pytest.param(name, None, marks=SINGLE_MARKS[name]) for name in TASK_NAMES]
    + [pytest.param(name, NATIVE_VECTOR, marks=VECTOR_MARKS[name]) for name in TASK_NAMES],
    indirect=["make_env"],
)


@pytest.fixture(scope="module", autouse=True)
def _cache_model_loading():
    """Load Think's model once, and not for each environment."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(model_file, "load_model", functools.cache(model_file.load_model))
        yield


@pytest.fixture(params=[pytest.param(name, marks=SINGLE_MARKS[name]) for name in TASK_NAMES])
def make_env(request, task_options):
    """A factory for one task: a single environment, or a vector one if `mode` is given."""

    def make_task_env(mode=None, **options):
        env_id = f"secondsight/{request.param}"
        options = task_options[request.param] | options
        if mode:
            return gymnasium.make_vec(env_id, ENV_COUNT, mode, **options)
        return gymnasium.make(env_id, **options)

    return make_task_env


def sample_actions(env, count):
    env.action_space.seed(0)
    return [env.action_space.sample() for _ in range(count)]


def run_env_checkers(env):
    from stable_baselines3.common.env_checker import check_env as check_env_for_sb3

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check_env(env.unwrapped)
        check_env_for_sb3(env, skip_render_check=False)


def assert_trees_close(actual, expected):
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    leaf_pairs = zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True)
    for actual_leaf, expected_leaf in leaf_pairs:
        assert actual_leaf.dtype == expected_leaf.dtype
        assert actual_leaf.shape == expected_leaf.shape
        np.testing.assert_allclose(
            actual_leaf.astype(float), expected_leaf.astype(float), atol=2e-3
        )


def assert_matches_sync_env(native_env, sync_env):
    assert native_env.observation_space == sync_env.observation_space
    assert native_env.action_space == sync_env.action_space
    assert native_env.metadata["autoreset_mode"] == sync_env.metadata["autoreset_mode"]
    assert_trees_close(native_env.reset(seed=0), sync_env.reset(seed=0))
    for step, action in enumerate(sample_actions(sync_env, 20)):
        assert_trees_close(native_env.step(action), sync_env.step(action))
        if step == 4:
            seeds = [9, 1, None]
            reset_mask = np.array([True, False, True])
            actual = native_env.reset(seed=seeds, options={"reset_mask": reset_mask})
            expected = sync_env.reset(seed=seeds, options={"reset_mask": reset_mask})
            assert_trees_close(actual, expected)


def run_without_display(program):
    environment = {name: value for name, value in os.environ.items() if "DISPLAY" not in name}
    return subprocess.check_output(
        [sys.executable, "-c", program], text=True, env=environment, timeout=200
    )


def copy_by_pickle(env):
    return pickle.loads(pickle.dumps(env))


@pytest.mark.slow
def test_env_checkers_accept_default_options(make_env):
    run_env_checkers(make_env(render_mode="rgb_array"))


@pytest.mark.slow
@pytest.mark.parametrize("name", NUMPY_TASK_NAMES)
def test_env_checkers_accept_nondefault_options(name, scripted_scene_path):
    rgb_options = NONDEFAULT_OPTIONS | {"sensation": "rgb"}
    for options in {"scene": scripted_scene_path}, NONDEFAULT_OPTIONS, rgb_options:
        run_env_checkers(gymnasium.make(f"secondsight/{name}", render_mode="rgb_array", **options))


@pytest.mark.slow
@pytest.mark.parametrize("name", NUMPY_TASK_NAMES)
@pytest.mark.parametrize("tier", ["easy", "hard"])
def test_env_checkers_accept_fully_observable_tiers(name, tier):
    options = {"tier": tier, "split": "test", "fully_observable": True}
    run_env_checkers(gymnasium.make(f"secondsight/{name}", render_mode="rgb_array", **options))


def test_step_truncates_at_256_steps_and_never_terminates(make_env):
    env = make_env()
    env.reset(seed=0)
    action = np.zeros(env.action_space.shape)
    _, _, terminated, truncated, _ = zip(*(env.step(action) for _ in range(256)), strict=True)
    assert terminated == (False,) * 256
    assert truncated == (False,) * 255 + (True,)


@in_vector_mode
def test_autoreset_does_not_repeat_scene(make_env):
    envs = make_env(NATIVE_VECTOR, max_episode_steps=1, render_mode="rgb_array")
    envs.reset(seed=0)
    distinct_frames = set()
    for step, action in enumerate(sample_actions(envs, 8)):
        if step % 2 == 0:
            distinct_frames |= {frame[8:-8, 8:-8].tobytes() for frame in envs.render()}
        envs.step(action)
    assert len(distinct_frames) == 4 * ENV_COUNT


@in_both_modes
def test_reset_distinguishes_seed_zero_from_none(make_env, mode):
    env = make_env(mode, render_mode="rgb_array")

    def render_first_frame(seed):
        env.reset(seed=seed)
        return env.render()

    seeded, unseeded, reseeded = map(render_first_frame, (0, None, 0))
    assert np.array_equal(seeded, reseeded)
    assert not np.array_equal(seeded, unseeded)


@in_vector_mode
def test_vector_step_returns_final_observation_on_truncation(make_env):
    envs = make_env(NATIVE_VECTOR, max_episode_steps=3)
    reference_env = make_env()
    envs.reset(seed=5)
    reference_env.reset(seed=5)
    for actions in sample_actions(envs, 3):
        observations, _, _, truncated, _ = envs.step(actions)
        expected, *_ = reference_env.step(actions[0])
    assert truncated.all()
    assert_trees_close({key: rows[0] for key, rows in observations.items()}, expected)


@in_vector_mode
def test_vector_env_matches_sync_env_across_resets(make_env):
    options = {"max_episode_steps": 5, "change_rate": 0.3}
    assert_matches_sync_env(make_env(NATIVE_VECTOR, **options), make_env("sync", **options))


def test_vector_env_matches_sync_env_with_script_and_nondefault_options(scripted_scene_path):
    options = {"scene": scripted_scene_path, "colors": 3, "max_episode_steps": 7}
    make_envs = functools.partial(
        gymnasium.make_vec, "secondsight/Search-v0", ENV_COUNT, **NONDEFAULT_OPTIONS | options
    )
    assert_matches_sync_env(make_envs(NATIVE_VECTOR), make_envs("sync"))


def test_make_vec_uses_default_horizon_for_none():
    assert gymnasium.make_vec("secondsight/Map-v0", 2, max_episode_steps=None).task.horizon == 256


@in_both_modes
def test_observations_match_space_and_dtype(make_env, mode):
    env = make_env(mode, noise=0.3, change_rate=0.3)
    action_scale = 3 if env.action_space.dtype == np.float32 else 1
    outputs = [env.reset(seed=0)]
    outputs += [env.step(action_scale * action) for action in sample_actions(env, 40)]
    for observation, *_ in outputs:
        assert observation in env.observation_space
        for key, space in env.observation_space.items():
            assert observation[key].dtype == space.dtype


@in_both_modes
def test_step_compiles_once_across_options_and_action_types(make_env, mode, caplog):
    env = make_env(mode, max_episode_steps=2)
    other_env = make_env(mode, noise=0.1, change_rate=0.5)
    actions = sample_actions(env, 6)
    env.reset(seed=0)
    env.step(actions[0])
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        other_env.reset(seed=1)
        for action in actions:
            env.step(action.tolist())
            other_env.step(np.float64(action))
        assert "Compiling" not in caplog.text
        jax.jit(lambda: 0)()
        assert "Compiling" in caplog.text


@in_both_modes
@pytest.mark.parametrize("copy_env", [copy.deepcopy, copy_by_pickle])
def test_copy_mid_episode_after_rendering_continues_identically(make_env, mode, copy_env):
    env = make_env(mode, render_mode="rgb_array", change_rate=0.3, noise=0.2, max_episode_steps=6)
    actions = sample_actions(env, 9)
    env.reset(seed=0)
    for action in actions[:3]:
        env.step(action)
    env.render()

    def run_remaining_steps(env):
        return [env.step(action) for action in actions[3:]], env.render(), env.reset(), env.render()

    copied_env = copy_env(env)
    assert data_equivalence(run_remaining_steps(env), run_remaining_steps(copied_env), exact=True)


def test_single_env_needs_no_jax_backend_or_display():
    # Starting any backend, the GPU's included, fails if no such platform exists.
    program = f"""
import os, sys
os.environ["JAX_PLATFORMS"] = "absent"
import gymnasium, secondsight
assert "jax" not in sys.modules
for name in {NUMPY_TASK_NAMES}:
    env = gymnasium.make("secondsight/" + name, render_mode="rgb_array", change_rate=1, noise=0.1)
    env.reset(), env.step(env.action_space.sample()), env.unwrapped.scene
    print(env.render().shape)
print({{"flax", "optax", "matplotlib", "pygame"}} & set(sys.modules))
import secondsight.sim.think, secondsight.envs.vector
"""
    assert run_without_display(program) == "(256, 256, 3)\n" * len(NUMPY_TASK_NAMES) + "set()\n"


@pytest.mark.slow
def test_async_vector_env_does_not_hang_after_jax_has_run(task_options):
    program = f"""
import gymnasium, jax, secondsight
jax.jit(lambda x: x @ x)(jax.numpy.ones((300, 300))).block_until_ready()
for name, options in {task_options}.items():
    envs = gymnasium.make_vec("secondsight/" + name, 2, "async", {{"context": "fork"}}, **options)
    try:
        envs.reset(seed=0)
        print(sum(envs.step(envs.action_space.sample())[3].sum() for _ in range(300)))
    except secondsight.InputError as error:
        print("spawn the workers" in str(error))
    envs.close(terminate=True)
"""
    expected = ["2" if name in NUMPY_TASK_NAMES else "True" for name in task_options]
    assert run_without_display(program).split() == expected


@in_both_modes
def test_step_refuses_invalid_action_and_keeps_state(make_env, mode):
    env = make_env(mode)
    reference_env = make_env(mode)
    [valid_action] = sample_actions(env, 1)
    env.reset(seed=0)
    reference_env.reset(seed=0)
    actions_by_message = {
        "not be NaN": valid_action * np.nan,
        "have shape": [valid_action, valid_action],
        "be numeric": "left",
    }
    if valid_action.dtype != np.float32:
        actions_by_message["be an integer from 0 to 3, got 4"] = valid_action * 0 + 4
        actions_by_message["be an integer"] = valid_action + 0.5
    for expected_message, action in actions_by_message.items():
        with pytest.raises(InputError, match=f"action must {expected_message}"):
            env.step(action)
    assert data_equivalence(env.step(valid_action), reference_env.step(valid_action), exact=True)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"noise": 5.0}, "noise: Input should be less than or equal to 1"),
        ({"nosie": 0.1}, "nosie: unknown key"),
        ({"colors": 1}, "colors: Input should be greater"),
        ({"polygons": (5, 2)}, r"minimum <= maximum, got \(5, 2\)"),
        ({"fovea": 2}, "must be odd"),
        ({"max_episode_steps": [5]}, "max_episode_steps must be an integer"),
        ({"max_episode_steps": True}, "max_episode_steps must be an integer"),
        ({"max_episode_steps": 0}, "max_episode_steps must be an integer from 1"),
        ({"split": "exam"}, "train, validation, test"),
        ({"scene": 3}, "scene must be a path"),
        # The ellipsis stands for the scripted scene's path.
        ({"scene": ..., "colors": 7}, "palette has 3"),
        ({"scene": ..., "change_rate": 0.1}, "scripted"),
        ({"scene": ..., "polygons": (1, 2)}, "cannot be given with a scene"),
    ],
)
def test_make_refuses_invalid_options(options, expected_message, scripted_scene_path):
    if options.get("scene") is ...:
        options = options | {"scene": scripted_scene_path}
    with pytest.raises(InputError, match=expected_message):
        gymnasium.make("secondsight/Search-v0", **options)


def test_render_draws_y_axis_upward(three_square_scene):
    env = gymnasium.make("secondsight/Search-v0", scene=three_square_scene, render_mode="rgb_array")
    env.reset(seed=0)
    quadrant_centers = env.render()[64::128, 64::128].reshape(4, 3)
    expected = three_square_scene.palette.get_rgb()[[1, 0, 2, 3]]
    np.testing.assert_array_equal(quadrant_centers, expected)
