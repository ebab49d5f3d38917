from hashlib import sha256
from pathlib import Path

import gymnasium
import pytest

import secondsight as ss
from secondsight.agents.controlled import UpdateAction
from secondsight.metacog.shipped_models import get_shipped_directory

DEFAULT_COSTS = (0, 0.001, 0.02, 0.04)


def test_think_metadata_identifies_model(task_options):
    directory = task_options["Think-v0"]["run"]
    expected_digest = sha256((Path(directory) / "model.safetensors").read_bytes()).hexdigest()
    env = gymnasium.make("secondsight/Think-v0", run=directory)
    assert env.metadata["model"] == {"folder": directory, "sha256": expected_digest}


def test_think_carries_shipped_grid_model_by_default():
    env = gymnasium.make("secondsight/Think-v0")
    assert env.metadata["model"]["folder"] == str(get_shipped_directory("grid"))


def test_think_with_scene_of_other_palette_size_needs_polytope_model():
    scene = ss.Scene.random(seed=0, colors=12)
    with pytest.raises(ss.InputError, match="the model has 7 colors, but the palette has 12"):
        gymnasium.make("secondsight/Think-v0", scene=scene)
    env = gymnasium.make("secondsight/Think-v0", scene=scene, run="shipped:polytope")
    assert env.unwrapped.task.agent.family.colors == 12


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [({"run": "."}, "no model.json"), ({"fovea": 3}, "unknown key")],
)
def test_think_rejects_invalid_options(task_options, options, expected_message):
    with pytest.raises(ss.InputError, match=expected_message):
        gymnasium.make("secondsight/Think-v0", **task_options["Think-v0"] | options)


def test_think_step_charges_default_costs(task_options):
    env = gymnasium.make("secondsight/Think-v0", **task_options["Think-v0"])
    env.reset(seed=0)
    for action, cost in enumerate(DEFAULT_COSTS):
        observation, reward, _, _, info = env.step(action)
        assert observation["thought"] == action
        assert reward == pytest.approx(-info["wrong"] - cost)


@pytest.mark.slow
def test_think_step_after_removal_corrects_most_through_m(make_square):
    # The initial fixation, at the center, senses the square. It is removed before the next.
    square = ss.Polygon("red", make_square(0, 0, 0.4))
    scene = ss.Scene([square], changes=[(1, ss.Remove((0, 0)))])
    env = gymnasium.make("secondsight/Think-v0", scene=scene)
    error_rates = {}
    for action, cost in enumerate(DEFAULT_COSTS):
        observation, info = env.reset(seed=0)
        assert info["wrong"] < 0.03
        for _ in range(100):
            if observation["surprise"] > 0.3 and abs(observation["fixation"]).max() < 0.33:
                break
            observation, *_ = env.step(UpdateAction.LOOK)
        assert observation["inquiry"] > 0
        assert observation["unexplained"] > 0
        observation, reward, _, _, info = env.step(action)
        assert observation["thought"] == action
        assert reward == pytest.approx(-info["wrong"] - cost)
        error_rates[action] = info["wrong"]
    assert error_rates[UpdateAction.LOOK] == pytest.approx(0.16, abs=0.03)
    assert error_rates[UpdateAction.LOOK] > error_rates[UpdateAction.LEARN]
    assert error_rates[UpdateAction.LEARN] > error_rates[UpdateAction.REVISE]
    assert error_rates[UpdateAction.LEARN] > error_rates[UpdateAction.APPLY]
