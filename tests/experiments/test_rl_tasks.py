"""PPO's settings and codec in each task, learning from labels, and files of earlier releases."""

import shutil
from pathlib import Path
from pkgutil import resolve_name

import jax
import numpy as np
import pytest

import secondsight as ss
from secondsight.agents.ppo.learner import update_learner
from secondsight.cli import main
from secondsight.core.constants import TASK_ENTRY_POINTS
from secondsight.core.settings import read_config
from secondsight.core.tensors import flatten_by_stored_key, read_tensors
from secondsight.experiments.rl_codec import build_codec
from secondsight.experiments.rl_settings import EnvSettings, build_rl_settings
from secondsight.experiments.rl_training import init_ppo_state, train_seed

DATA_DIRECTORY = Path(__file__).parents[1] / "data"
# The release trained this policy in four updates, and `rl-v2` is that run after two of them.
POLICY_V2_PATH = DATA_DIRECTORY / "policy-v2.safetensors"


@pytest.mark.parametrize("task_name", TASK_ENTRY_POINTS)
def test_rl_settings_cover_task_and_its_options(task_name):
    assert build_rl_settings({"task": task_name}).task == task_name
    option_names = resolve_name(TASK_ENTRY_POINTS[task_name]).OPTIONS_TYPE.model_fields.keys()
    assert option_names - {"run"} <= EnvSettings.model_fields.keys()


@pytest.mark.parametrize(
    ("network", "expected_history_length", "expected_label"),
    [
        ({}, 64, "PPO"),
        ({"memory": 0}, 0, "memoryless PPO"),
        ({"memory": 8, "history": 4}, 4, "PPO"),
    ],
)
def test_build_rl_settings_memory_replaces_default_history(
    network, expected_history_length, expected_label
):
    settings = build_rl_settings({"task": "map", "network": network})
    assert settings.network.history_length == expected_history_length
    assert settings.policy_label == expected_label
    assert settings.ppo.label_weight > 0


@pytest.mark.parametrize(
    ("task_name", "options", "expected_sizes"),
    [
        ("Map-v0", {}, (0, (0,), 7)),
        ("Map-v0", {"saccades": "relative", "colors": 3}, (2, (), 3)),
        ("Search-v1", {}, (1, (0, 2), 0)),
        ("WhatIf-v0", {}, (0, (0,), 7)),
        ("Rearrange-v0", {"saccades": "relative"}, (3, (3,), 0)),
    ],
)
def test_build_codec_divides_action(task_name, options, expected_sizes):
    codec = build_codec(ss.task(task_name, **options), build_rl_settings({"task": task_name}))
    assert (codec.factor_count, codec.point_starts, codec.prediction_size) == expected_sizes


def test_build_codec_finds_points_and_colors_of_twin():
    task = ss.task("Rearrange-v0", fully_observable=True, sensation="rgb")
    history = build_codec(task, build_rl_settings({"task": "Rearrange-v0"})).history
    assert history.point_keys == ("fixation", "goal")
    assert history.color_keys == ("target",)


@pytest.mark.parametrize(
    ("task_name", "options"),
    [
        ("Map-v0", {"tier": "hard", "saccades": "relative", "fovea": 3, "sensation": "rgb"}),
        ("Search-v1", {"tier": "easy", "fully_observable": True}),
        ("WhatIf-v0", {"tier": "hard", "fully_observable": True}),
        ("Rearrange-v0", {"tier": "medium"}),
    ],
)
def test_update_learner_preserves_state_types(task_name, options):
    settings = build_rl_settings({"task": task_name, "ppo": {"barrier": 0.1}})
    task = ss.task(task_name, **options)
    devices = tuple(jax.devices()[:1])

    def init_and_update():
        state = init_ppo_state(task, settings, 0)
        key = jax.random.key(0)
        return state, update_learner(task, state, key, settings=settings.ppo, devices=devices)[0]

    expected, actual = (
        {key: (leaf.shape, leaf.dtype) for key, leaf in flatten_by_stored_key(state).items()}
        for state in jax.eval_shape(init_and_update)
    )
    assert actual == expected


@pytest.mark.parametrize(
    ("flags", "expected_message"),
    [
        (["--baselines", "unknown"], "unknown baseline 'unknown'"),
        (["--ppo.shaping", "2"], "ppo.shaping must be 0 in Search-v0, got 2"),
        (["--task", "search-v1", "--env.period", "0"], "period"),
        (["--task", "map", "--env.penalty", "1"], "penalty"),
    ],
)
def test_rl_refuses_invalid_flags_before_writing(tmp_path, capsys, flags, expected_message):
    assert main(["rl", *flags, "--out", str(tmp_path / "rl")]) == 2
    assert expected_message in capsys.readouterr().err
    assert not (tmp_path / "rl").exists()


def test_version_2_policy_keeps_its_returns():
    policy = ss.PpoPolicy.load(POLICY_V2_PATH)
    actual = ss.evaluate(policy, "map", range(2), baselines=False, colors=3, max_episode_steps=8)
    np.testing.assert_allclose(actual.returns, [-14.912753, -6.646234], rtol=1e-5)


@pytest.mark.slow
def test_train_seed_resumes_checkpoint_without_labels(tmp_path):
    directory = Path(shutil.copytree(DATA_DIRECTORY / "rl-v2", tmp_path / "rl"))
    settings = build_rl_settings(read_config(directory / "config.json"))
    task = ss.task(settings.task, **settings.env.get_task_options())
    trained = train_seed(task, settings, 0, directory / "seed-0")
    actual = flatten_by_stored_key(trained.policy.network)
    expected = read_tensors(POLICY_V2_PATH)
    assert actual.keys() == expected.keys()
    for key, weights in expected.items():
        np.testing.assert_allclose(actual[key], weights, atol=1e-5)


@pytest.mark.slow
@pytest.mark.optimized
def test_ppo_with_labels_beats_memoryless_baselines_of_map(tmp_path):
    settings = build_rl_settings({"task": "map", "ppo": {"steps": 100_000}})
    train_seed(ss.task("map", tier="easy"), settings, 0, tmp_path)
    policy = ss.PpoPolicy.load(tmp_path)
    evaluation = ss.evaluate(policy, "map", range(10), baselines="memoryless", tier="easy")
    best = max(evaluation.baselines.values(), key=lambda baseline: baseline.mean)
    assert (evaluation.estimate - best.estimate).low > 30
