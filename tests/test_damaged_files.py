"""Model, policy, checkpoint and scene files that are corrupt, or hold values that are not finite.

The readers that these formats share are tested in tests/core.
"""

import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
import safetensors.numpy
from safetensors import safe_open

import secondsight as ss
from secondsight.agents.ppo import learner
from secondsight.core.checkpoints import Checkpoint
from secondsight.core.storage import compute_file_digest
from secondsight.core.tensors import flatten_by_stored_key
from secondsight.metacog.model_file import (
    HEADER_FILE,
    WEIGHTS_FILE,
    load_model,
    save_model,
)
from secondsight.metacog.shipped_models import get_shipped_directory
from secondsight.metacog.training import TrainState

DATA_DIRECTORY = Path(__file__).parent / "data"
MODEL_V1_DIRECTORY = DATA_DIRECTORY / "model-v1"
POLICY_V1_PATH = DATA_DIRECTORY / "policy-v1.safetensors"


def flip_bit(path, byte_index):
    contents = bytearray(path.read_bytes())
    contents[byte_index] ^= 1
    path.write_bytes(contents)


def read_metadata(path):
    with safe_open(path, "numpy") as file:
        return file.metadata()


def set_first_weight(path, value):
    tensors = safetensors.numpy.load_file(path)
    key = min(key for key in tensors if key.endswith("kernel"))
    tensors[key] = tensors[key].astype(np.float64)
    tensors[key].flat[0] = value
    safetensors.numpy.save_file(tensors, path, read_metadata(path))


def fill_editor(model, value):
    """Return the model with every weight of its editor set to `value`."""
    editor = jax.tree.map(lambda leaf: np.full(leaf.shape, value, np.float32), model.edit)
    return model._replace(edit=editor)


@pytest.fixture(scope="module")
def model_v1():
    return load_model(MODEL_V1_DIRECTORY)


def test_shipped_grid_weights_keep_the_digest_that_rl_directories_recorded():
    expected = "8c8e6314aadb2369262a64435a588e416b296af86cd68b66550c781194b77f88"
    directory = get_shipped_directory("grid")
    header = json.loads((directory / HEADER_FILE).read_text())
    assert compute_file_digest(directory / WEIGHTS_FILE) == expected
    assert header["sha256"][WEIGHTS_FILE] == expected


def test_load_model_rejects_a_flipped_bit(tmp_path, model_v1):
    save_model(tmp_path, model_v1.model, model_v1.settings, model_v1.palette)
    flip_bit(tmp_path / WEIGHTS_FILE, -1)
    with pytest.raises(ss.InputError, match=r"model\.safetensors does not match its checksum"):
        load_model(tmp_path)


def test_load_model_rejects_nan_in_version_1(tmp_path):
    directory = shutil.copytree(MODEL_V1_DIRECTORY, tmp_path / "model")
    set_first_weight(directory / WEIGHTS_FILE, np.nan)
    with pytest.raises(ss.InputError, match="kernel has values that are not finite"):
        load_model(directory)


def test_save_model_rejects_nan(tmp_path, model_v1):
    diverged_model = fill_editor(model_v1.model, np.nan)
    with pytest.raises(ss.InputError, match="not finite"):
        save_model(tmp_path, diverged_model, model_v1.settings, model_v1.palette)
    assert not any(tmp_path.iterdir())


def test_save_model_keeps_values_beyond_half_precision(tmp_path, model_v1):
    model = fill_editor(model_v1.model, 1e6)
    save_model(tmp_path, model, model_v1.settings, model_v1.palette, half_precision=True)
    for leaf in jax.tree.leaves(load_model(tmp_path).model.edit):
        np.testing.assert_array_equal(leaf, 1e6)


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e300])
def test_policy_load_rejects_nonfinite_weights_in_version_1(tmp_path, value):
    path = shutil.copy(POLICY_V1_PATH, tmp_path)
    set_first_weight(path, value)
    with pytest.raises(ss.InputError, match="not finite"):
        ss.PpoPolicy.load(path)


def test_policy_load_verifies_weights_and_metadata(tmp_path):
    policy = ss.PpoPolicy.load(POLICY_V1_PATH)
    policy.save(tmp_path)
    actual = jax.device_get(flatten_by_stored_key(ss.PpoPolicy.load(tmp_path).network))
    np.testing.assert_equal(actual, safetensors.numpy.load_file(POLICY_V1_PATH))

    path = tmp_path / "policy.safetensors"
    weight_byte_index = -4
    metadata_byte_index = path.read_bytes().index(b"absolute")
    for byte_index in weight_byte_index, metadata_byte_index:
        policy.save(tmp_path)
        flip_bit(path, byte_index)
        with pytest.raises(ss.InputError, match="checksum"):
            ss.PpoPolicy.load(path)


@pytest.mark.parametrize(
    ("corrupt_notes", "expected_message"),
    [
        (lambda _: "trained on Monday", "not valid JSON"),
        (lambda _: "[1]", "format version is None"),
        (lambda _: "[" * 200_000, "nested too deeply"),
        (lambda notes: notes.replace('"version": 1', '"version": 2'), "checksum"),
        (lambda notes: notes.replace('"target", 1', f'"target", {10**15}'), "does not fit"),
        (lambda notes: notes.replace('"factors": 2', '"factors": -2'), "does not fit"),
    ],
)
def test_policy_load_rejects_invalid_metadata(tmp_path, corrupt_notes, expected_message):
    metadata = {"notes": corrupt_notes(read_metadata(POLICY_V1_PATH)["notes"])}
    tensors = safetensors.numpy.load_file(POLICY_V1_PATH)
    safetensors.numpy.save_file(tensors, tmp_path / "policy.safetensors", metadata)
    with pytest.raises(ss.InputError, match=expected_message):
        ss.PpoPolicy.load(tmp_path)


def build_record(record_type, **fields):
    """Build a named tuple without run-time type checks.

    Omitted fields stand for simulation state. They are infinite, which a checkpoint must accept.
    """
    values = [fields.get(name, np.float32([np.inf])) for name in record_type._fields]
    return tuple.__new__(record_type, values)


def build_train_state(state_type, *, network=1.0, optimizer=1.0):
    return build_record(
        state_type, network=np.float32([network]), optimizer_state=np.float32([optimizer])
    )


def build_editor_state(**values):
    return build_train_state(TrainState, **values)


def build_ppo_state(**values):
    rollout = build_record(learner.RolloutState, episodes=build_record(learner.EpisodeState))
    train_state = build_train_state(learner.TrainState, **values)
    return build_record(learner.LearnerState, train=train_state, rollout=rollout)


@pytest.mark.parametrize("build_state", [build_editor_state, build_ppo_state])
def test_checkpoint_save_keeps_the_last_finite_training_state(tmp_path, build_state):
    checkpoint = Checkpoint(tmp_path / "checkpoint.safetensors")
    checkpoint.save(build_state(network=2.0), {"step": 1})
    for stored_name in "network", "optimizer":
        with pytest.raises(ss.InputError, match=f"diverged.*{stored_name}"):
            checkpoint.save(build_state(**{stored_name: np.nan}), {"step": 2})
    state, metadata = checkpoint.restore(build_state(), {"step": 0})
    assert flatten_by_stored_key(state)["network"].tolist() == [2]
    assert metadata == {"step": 1}


@pytest.mark.parametrize(
    ("value", "expected_message"),
    [
        pytest.param("[" * 200_000 + "]" * 200_000, "nested too deeply", id="nested"),
        pytest.param("9" * 400, "400 digits", id="beyond float"),
        pytest.param("9" * 5000, "5000 digits", id="beyond int parsing"),
    ],
)
def test_scene_load_rejects_extreme_json_values(tmp_path, value, expected_message):
    path = tmp_path / "scene.json"
    path.write_text(f'{{"polygons": {value}}}')
    with pytest.raises(ss.InputError, match=expected_message):
        ss.Scene.load(path)
