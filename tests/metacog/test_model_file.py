"""Saving and loading models, including the stored version 1."""

import json
import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from secondsight import InputError, Mind, Move
from secondsight.core.tensors import flatten_by_stored_key, read_tensors
from secondsight.forward_models.siren import MlpFamily
from secondsight.metacog.model import build_model
from secondsight.metacog.model_file import (
    WEIGHTS_FILE,
    load_model,
    read_model_description,
    save_model,
)
from secondsight.metacog.shipped_models import get_shipped_directory

VERSION_1_DIRECTORY = Path(__file__).parents[1] / "data" / "model-v1"
GRID_DIRECTORY = get_shipped_directory("grid")


@pytest.fixture(scope="module")
def shipped_settings():
    return read_model_description(GRID_DIRECTORY).settings


def test_schema_keys_equal_shipped_tensor_keys(shipped_settings):
    template = jax.eval_shape(lambda: build_model(shipped_settings, jax.random.key(0)))
    assert template.gate is None
    actual = {*flatten_by_stored_key(template), "gate.weights", "gate.threshold"}
    assert actual == set(read_tensors(GRID_DIRECTORY / WEIGHTS_FILE))


def test_load_version_1_reproduces_recorded_predictions():
    mind = Mind.load(VERSION_1_DIRECTORY)
    expected = json.loads((VERSION_1_DIRECTORY / "predictions.json").read_text())
    belief = jnp.array(expected["belief"])
    points = expected["points"]

    moved = mind.apply(belief, Move(points[0], (0.5, 0)))
    np.testing.assert_allclose(mind.expect(moved, points), expected["moved"], atol=1e-3)
    reconstructed = mind.would_see(belief, mind.explain(belief, moved), points)
    np.testing.assert_allclose(reconstructed, expected["remade"], atol=1e-3)
    agent = mind.agent(belief)
    agent.observe(points[0], 2)
    np.testing.assert_allclose(agent.expect(points), expected["revised"], atol=1e-3)
    learned = mind.learn(points[:2], [1, 2])
    np.testing.assert_allclose(mind.expect(learned, points), expected["learned"], atol=2e-3)


@pytest.mark.parametrize("has_gate", [False, True])
def test_save_model_round_trips_optional_gate(tmp_path, has_gate):
    loaded = load_model(VERSION_1_DIRECTORY)
    expected = loaded.model if has_gate else loaded.model._replace(gate=None)
    save_model(tmp_path, expected, loaded.settings, loaded.palette)
    assert ("gate.weights" in read_tensors(tmp_path / WEIGHTS_FILE)) == has_gate
    jax.tree.map(np.testing.assert_array_equal, load_model(tmp_path).model, expected)


def test_save_model_in_half_precision_keeps_exact_initialization(mind, shipped_settings, tmp_path):
    default_family = MlpFamily()
    initial_belief = default_family.sample_initial_belief(jax.random.key(2))
    family = default_family.with_initialization(initial_belief)
    settings = shipped_settings.model_copy(update={"family": "mlp"})
    save_model(tmp_path, mind.adopt(family).model, settings, mind.palette, half_precision=True)
    assert load_model(tmp_path).model.family == family != default_family


@pytest.mark.parametrize(
    ("file_name", "corrupt_contents", "expected_message"),
    [
        ("model.safetensors", lambda contents: contents[:-100], "truncated or corrupt"),
        ("model.json", lambda contents: contents[:-10], "not valid JSON"),
        ("model.json", lambda text: text.replace(b'"version": 1', b'"version": 9'), "version is 9"),
        ("model.json", lambda text: text.replace(b'"depth": 1', b'"depth": 2'), "does not hold"),
    ],
)
def test_load_rejects_corrupt_file(tmp_path, file_name, corrupt_contents, expected_message):
    directory = shutil.copytree(VERSION_1_DIRECTORY, tmp_path / "model")
    path = directory / file_name
    path.write_bytes(corrupt_contents(path.read_bytes()))
    with pytest.raises(InputError, match=expected_message):
        Mind.load(directory)


def test_load_rejects_directory_without_model(tmp_path):
    with pytest.raises(InputError, match="secondsight run"):
        Mind.load(tmp_path)
