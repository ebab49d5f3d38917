"""The files and the quality of the short run in the `trained_run` fixture."""

import json

import numpy as np

from secondsight import Mind, Move


def test_run_directory_has_all_files(trained_run):
    assert {path.name for path in trained_run.directory.iterdir()} == {
        "config.json",
        "episode.npz",
        "gate_log.npz",
        "metrics.json",
        "model.json",
        "model.safetensors",
        "replay.gif",
        "report.html",
        "sources.json",
        "timings.json",
    }
    metrics = json.loads((trained_run.directory / "metrics.json").read_text())
    assert metrics["training"] == "supervised"


def test_default_run_fits_learned_gate_on_request(trained_run, monkeypatch):
    monkeypatch.setattr("secondsight.api.gate.EPISODE_COUNT", 1)
    mind = Mind.load(trained_run.directory)
    assert mind.model.gate is None
    agent = mind.agent(gate="learned")
    agent.observe((0, 0), "background")
    assert not agent.state_vector.thinking


def test_short_run_outperforms_baselines(trained_run):
    edit = trained_run.metrics["edit"]
    recovery = trained_run.metrics["recovery"]
    assert edit["changed"]["value"] > 0.85
    assert edit["wrong"]["value"] < edit["no_edit"]["wrong"]["value"] / 2
    assert min(recovery, key=lambda name: recovery[name]["fixations"]["value"]) == "metacognitive"
    assert trained_run.metrics["solve"]["works"]["value"] > 0.8


def test_short_run_discovers_accurate_operators(trained_run):
    operators = trained_run.metrics["operators"]
    plans = trained_run.metrics["solve_discovered"]
    assert operators["purity"]["value"] > 0.85
    assert operators["changed"]["value"] > 0.8
    assert operators["unchanged"]["value"] > 0.95
    assert operators["transfer"]["remove"]["changed"]["value"] > 0.7
    assert trained_run.metrics["abduction"]["first_choice"]["value"] > 0.65
    assert plans["visible"]["works"]["value"] > 0.8
    assert plans["visible"]["paints"]["value"] < 0.5
    assert plans["absent"]["paints"]["value"] == 1


def test_loaded_model_predicts_like_trained_model(
    trained_run, three_square_scene, sample_points, grid_points
):
    def compute_predictions(mind):
        belief = mind.learn(sample_points, three_square_scene.sense(sample_points))
        agent = mind.agent(belief)
        agent.observe((0.5, 0.5), "red")
        moved = mind.apply(belief, Move((-0.5, 0.5), (0.4, 0)))
        reconstructed = mind.would_see(belief, mind.explain(belief, moved), grid_points)
        return mind.expect(moved, grid_points), reconstructed, agent.expect(grid_points)

    actual = compute_predictions(Mind.load(trained_run.directory))
    np.testing.assert_array_equal(actual, compute_predictions(trained_run.mind))
