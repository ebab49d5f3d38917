import json
import runpy
import shutil
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
import safetensors.numpy

import secondsight as ss
from secondsight.cli import main
from secondsight.core.constants import EditKind
from secondsight.core.geometry import lattice
from secondsight.core.pytrees import tree_take
from secondsight.envs.polygons import apply_edit, sense
from secondsight.experiments.command_settings import DatasetSettings
from secondsight.forward_models.family import expect, predict_colors
from secondsight.forward_models.network import BATCH_SIZE
from secondsight.sim.cases import sample_fixations

TESTS_DIRECTORY = Path(__file__).parents[1]
VERSION_1_DIRECTORY = TESTS_DIRECTORY / "data" / "dataset-v1"


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    directory = tmp_path_factory.mktemp("dataset")
    flags = ["--train", "70", "--validation", "3", "--test", "40", "--rounds", "8"]
    assert main(["dataset", str(directory), *flags]) == 0
    return ss.WeightDataset.load(directory)


def read_test_weights(directory, field):
    """Return the test split's `before` or `after` arrays, named `0.weight` and so on."""
    tensors = safetensors.numpy.load_file(directory / "test.safetensors")
    prefix = f"{field}."
    return {key.removeprefix(prefix): tensors[key] for key in tensors if key.startswith(prefix)}


@pytest.mark.slow
@pytest.mark.optimized
def test_record_operator_turns_scene_into_edited_scene(dataset):
    records = dataset.records("train")
    render_scenes = jax.vmap(lambda scene: sense(scene, lattice(32)))
    actual = jax.vmap(apply_edit)(records.scene, records.operator)
    np.testing.assert_array_equal(render_scenes(actual), render_scenes(records.edited))
    assert set(records.operator.kind.tolist()) == set(EditKind)
    test_vertices = dataset.records("test").scene.vertices
    assert not np.isin(records.scene.vertices[:, 0, 0, 0], test_vertices).any()


@pytest.mark.slow
@pytest.mark.optimized
def test_records_depend_on_neither_count_nor_starts(dataset, tmp_path):
    def create_test_records(starts):
        settings = DatasetSettings(
            train_count=1, validation_count=1, test_count=5, meta_learning_rounds=8, starts=starts
        )
        return ss.WeightDataset.create(settings, tmp_path / starts).records()

    def compute_weight_spread(records):
        first_layer, *_ = records.before
        return first_layer.weight.std(axis=0).mean()

    expected = tree_take(dataset.records(), slice(5))
    jax.tree.map(np.testing.assert_array_equal, create_test_records("shared"), expected)
    independent = create_test_records("independent")
    jax.tree.map(np.testing.assert_array_equal, independent.scene, expected.scene)
    jax.tree.map(np.testing.assert_array_equal, independent.edited, expected.edited)
    assert compute_weight_spread(independent) > 4 * compute_weight_spread(expected)


@pytest.mark.slow
@pytest.mark.optimized
def test_score_depends_on_predictions_not_weights(dataset, tmp_path, capsys):
    after = read_test_weights(dataset.directory, "after")
    # Flipping the sign of every neuron in a layer changes the weights, and not F.
    flipped = after | {name: -after[name] for name in ("0.weight", "0.bias", "1.weight")}
    path = tmp_path / "predicted.npz"
    np.savez(path, **flipped)
    assert main(["dataset", str(dataset.directory), "--score", str(path), "--json"]) == 0
    metrics = json.loads(capsys.readouterr().out)
    assert metrics["excess"]["value"] == pytest.approx(0, abs=1e-5)
    assert metrics["changed"]["value"] > 0.95
    unedited_metrics = dataset.score(read_test_weights(dataset.directory, "before"))
    assert unedited_metrics["changed"]["value"] < 0.05


@pytest.mark.parametrize(
    ("corrupt_weights", "expected_message"),
    [
        (lambda arrays: arrays.pop("2.bias"), "no array named 2.bias"),
        (lambda arrays: arrays.update({"0.weight": arrays["0.weight"].mT}), r"shape \[40, 32, 2\]"),
        (lambda arrays: arrays.update({"1.bias": arrays["1.bias"] * np.nan}), "finite"),
    ],
)
@pytest.mark.slow
@pytest.mark.optimized
def test_score_refuses_invalid_weights(dataset, corrupt_weights, expected_message):
    arrays = read_test_weights(dataset.directory, "after")
    corrupt_weights(arrays)
    with pytest.raises(ss.InputError, match=expected_message):
        dataset.score(arrays)


@pytest.mark.slow
@pytest.mark.optimized
def test_pytorch_example_matches_f_and_writes_accurate_weights(dataset, tmp_path, monkeypatch):
    from secondsight.experiments.studies.torch_mlp import convert_to_torch

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["", str(dataset.directory)])
    example = runpy.run_path(str(TESTS_DIRECTORY.parent / "examples" / "pytorch_dataset.py"))
    points = lattice(32)
    weights = read_test_weights(dataset.directory, "before")
    actual = example["predict_probabilities"](convert_to_torch(weights), convert_to_torch(points))
    beliefs = dataset.records().before
    expected = jax.vmap(lambda belief: expect(dataset.family, belief, points))(beliefs)
    np.testing.assert_allclose(actual, expected, atol=1e-5, rtol=0)
    assert dataset.score("predicted.safetensors")["by_kind"]["move"]["changed"]["value"] > 0.7


@pytest.mark.slow
@pytest.mark.optimized
def test_pytorch_fit_is_as_accurate_as_jax_fit(dataset):
    import torch

    from secondsight.experiments.studies.torch_mlp import compute_logits, convert_to_torch, fit_mlp

    family = dataset.family
    records = dataset.records()
    points = lattice(64)
    jax_error_rates = []
    torch_error_rates = []
    for index in range(16):
        record = tree_take(records, index)
        fixations = convert_to_torch(sample_fixations(jax.random.key(index), record.scene, 2048))
        torch_layers = fit_mlp(
            convert_to_torch(family.blank()),
            fixations.points,
            fixations.sensations.long(),
            steps=family.steps,
            batch_size=BATCH_SIZE,
            learning_rate=family.rate,
        )
        with torch.no_grad():
            torch_colors = compute_logits(torch_layers, convert_to_torch(points)).argmax(1).numpy()
        true_colors = np.asarray(sense(record.scene, points))
        jax_error_rates.append(
            np.mean(predict_colors(family, record.before, points) != true_colors)
        )
        torch_error_rates.append(np.mean(torch_colors != true_colors))
    assert np.mean(jax_error_rates) == pytest.approx(np.mean(torch_error_rates), rel=0.15)


def test_version_1_dataset_keeps_its_score():
    weights = read_test_weights(VERSION_1_DIRECTORY, "before")
    metrics = ss.WeightDataset.load(VERSION_1_DIRECTORY).score(weights)
    assert metrics["wrong"]["value"] == pytest.approx(0.0953, abs=1e-3)


@pytest.mark.parametrize(
    ("file_name", "corrupt_contents", "expected_message"),
    [
        ("test.safetensors", lambda contents: contents[:-1] + b"\7", "checksum"),
        (
            "dataset.json",
            lambda contents: contents.replace(b'"version": 1', b'"version": 2'),
            "version is 2",
        ),
        (
            "dataset.json",
            lambda contents: contents.replace(b'"test": 2', b'"test": 3'),
            "does not have the tensor shapes",
        ),
    ],
)
def test_records_refuses_corrupt_dataset(tmp_path, file_name, corrupt_contents, expected_message):
    directory = shutil.copytree(VERSION_1_DIRECTORY, tmp_path / "copy")
    path = directory / file_name
    path.write_bytes(corrupt_contents(path.read_bytes()))
    with pytest.raises(ss.InputError, match=expected_message):
        ss.WeightDataset.load(directory).records()
