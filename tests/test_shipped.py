"""The files in secondsight/shipped, and the quality of their models."""

import json
import shutil

import jax
import numpy as np
import pytest
import safetensors.numpy

import secondsight as ss
from secondsight.cli import main
from secondsight.core.settings import load_settings
from secondsight.core.validation import validate_fixations
from secondsight.envs.shapes import HELD_OUT_SHAPES
from secondsight.experiments.settings import RunSettings, build_preset
from secondsight.metacog.model_file import SHIPPED_DIRECTORY, WEIGHTS_FILE
from secondsight.metacog.networks.completer import MAX_SPARSE_FIXATIONS
from secondsight.metacog.shipped_models import get_shipped_directory

SHIPPED_FAMILIES = ("grid", "polytope")


@pytest.mark.parametrize("family", SHIPPED_FAMILIES)
def test_shipped_files_are_small_and_half_precision(family):
    directory = get_shipped_directory(family)
    assert sum(path.stat().st_size for path in directory.iterdir()) < 10e6
    tensors = safetensors.numpy.load_file(directory / WEIGHTS_FILE)
    exact_prefix = "operators." if family == "polytope" else "operators.repertoire."
    dtypes = {
        array.dtype.name for key, array in tensors.items() if not key.startswith(exact_prefix)
    }
    assert dtypes == {"float16"}


@pytest.mark.parametrize("family", SHIPPED_FAMILIES)
def test_shipped_settings_match_preset(family):
    directory = get_shipped_directory(family)
    expected = build_preset("shipped", model={"family": family})
    assert load_settings(directory, RunSettings) == expected
    metrics = json.loads((directory / "metrics.json").read_text())
    assert metrics["training"] == "supervised"


def test_resume_does_not_overwrite_shipped_model(tmp_path):
    directory = shutil.copytree(SHIPPED_DIRECTORY, tmp_path / "copy")
    assert main(["run", "--resume", str(directory)]) == 2
    expected = (SHIPPED_DIRECTORY / WEIGHTS_FILE).read_bytes()
    assert (directory / WEIGHTS_FILE).read_bytes() == expected


@pytest.fixture(params=["mind", "polytope_mind"])
def each_mind(request):
    return request.getfixturevalue(request.param)


def test_shipped_editor_predicts_move(each_mind, three_square_scene, sample_points, grid_points):
    belief = each_mind.learn(sample_points, three_square_scene.sense(sample_points))
    move = ss.Move((-0.5, 0.5), (0.7, -0.1))
    actual = each_mind.would_see(belief, move, grid_points).argmax(axis=1)
    expected = three_square_scene.apply(move).sense(grid_points)
    assert (actual != expected).mean() < 0.03


def test_shipped_editor_removes_both_arms_of_concave_shape(each_mind, sample_points):
    mind = each_mind
    scene = ss.Scene([ss.Polygon("red", np.array(HELD_OUT_SHAPES["U"]) / 6)])
    belief = mind.learn(sample_points, scene.sense(sample_points))
    on_left_arm = (-0.33, 0.35)
    on_right_arm = (0.33, 0.35)
    (before,) = mind.expect(belief, [on_right_arm])
    (after,) = mind.would_see(belief, ss.Remove(on_left_arm), [on_right_arm])
    assert before[mind.palette.get_index("red")] > 0.9
    assert after[mind.palette.get_index("background")] > 0.5


@pytest.mark.parametrize("count", [0, MAX_SPARSE_FIXATIONS + 1])
def test_shipped_completer_is_skipped_for_no_or_many_fixations(
    mind, three_square_scene, sample_points, count
):
    points = sample_points[:count]
    sensations = three_square_scene.sense(points)
    fixations = validate_fixations(points, sensations, mind.palette)
    expected = jax.jit(mind.model.family.learn)(fixations)
    np.testing.assert_allclose(mind.learn(points, sensations), expected, atol=1e-3)
    np.testing.assert_allclose(jax.jit(mind.model.learn)(fixations), expected, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(("count", "scale"), [(1, 1), (8, 1), (64, 1), (300, 0.3), (300, 1)])
def test_shipped_completer_agrees_with_fixations(mind, sample_points, count, scale):
    points = scale * sample_points[:count]
    sensations = np.where(points[:, 0] > 0, 2, 5)  # unlike any training scene, it has no background
    actual = mind.expect(mind.learn(points, sensations), points).argmax(axis=1)
    assert (actual == sensations).mean() > 0.95


def test_polytope_editor_moves_occluded_bar_whole(polytope_mind, sample_points):
    bar = ss.Polygon("green", [(-0.7, -0.5), (0.8, -0.4), (0.8, -0.1), (-0.7, -0.2)])
    occluder = ss.Polygon("purple", [(-0.2, -0.8), (0.2, -0.8), (0.2, 0.1), (-0.2, 0.1)])
    scene = ss.Scene([bar, occluder])
    belief = polytope_mind.learn(sample_points, scene.sense(sample_points))
    points = [(-0.5, 0.45), (0, 0.5), (0.6, 0.55), (-0.5, -0.35), (0.6, -0.25), (0, -0.3)]
    actual = polytope_mind.would_see(belief, ss.Move((-0.5, -0.35), (0, 0.8)), points)
    assert actual.argmax(axis=1).tolist() == [2, 2, 2, 0, 0, 5]


@pytest.mark.slow
def test_polytope_completer_lowers_error_rate(polytope_mind, sample_points, grid_points):
    points = sample_points[:64]
    fit = jax.jit(polytope_mind.model.family.learn)
    error_rates = []
    for seed in range(24):
        scene = ss.Scene.random(seed)
        sensations = scene.sense(points)
        fitted = fit(validate_fixations(points, sensations, polytope_mind.palette))
        beliefs = (fitted, polytope_mind.learn(points, sensations))
        predictions = [polytope_mind.expect(belief, grid_points).argmax(1) for belief in beliefs]
        error_rates.append((predictions != scene.sense(grid_points)[None]).mean(axis=1))
    fitted_error, completed_error = np.mean(error_rates, axis=0)
    assert completed_error < 0.95 * fitted_error


def test_polytope_editor_leaves_object_on_removed_one(polytope_mind, sample_points, make_square):
    table = ss.Polygon("blue", make_square(0, 0, 0.5))
    scene = ss.Scene([table, ss.Polygon("red", make_square(0, 0, 0.08))])
    belief = polytope_mind.learn(sample_points, scene.sense(sample_points))
    center, beside = polytope_mind.would_see(belief, ss.Remove((0.3, 0.3)), [(0, 0), (0.2, 0)])
    assert center[polytope_mind.palette.get_index("red")] > 0.9
    assert beside[polytope_mind.palette.get_index("background")] > 0.9
