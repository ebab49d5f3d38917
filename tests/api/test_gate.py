"""Fitting the learned gate on demand, from a run's log."""

import numpy as np
import pytest

import secondsight as ss
from secondsight.api import gate as gate_module
from secondsight.api.gate import fit_gate_from_log
from secondsight.core.fixation_log import FixationLog

pytestmark = pytest.mark.optimized

SEGMENT_LENGTH = 768


def save_log(directory, scenes, palette):
    """Write a log of one episode, in which each scene lasts for `SEGMENT_LENGTH` fixations."""
    rng = np.random.default_rng(0)
    points = rng.uniform(-1, 1, (len(scenes), SEGMENT_LENGTH, 2)).astype(np.float32)
    sensations = np.concatenate(list(map(ss.Scene.sense, scenes, points, strict=True)))
    log = FixationLog(points.reshape(-1, 2), sensations, np.array([len(sensations)]), palette)
    log.save(directory / "log.npz")


@pytest.mark.slow
def test_learned_gate_is_fitted_from_log_prefix(mind, belief, tmp_path, monkeypatch):
    save_log(tmp_path, [ss.Scene.random(seed) for seed in range(32)], mind.palette)
    monkeypatch.setattr(gate_module, "MAX_LOG_FIXATIONS", 24 * SEGMENT_LENGTH)
    monkeypatch.setattr(gate_module, "EPISODE_COUNT", 1)
    ungated_mind = ss.Mind(mind.model._replace(gate=None), mind.palette, run_directory=tmp_path)

    agent = ungated_mind.agent(belief, gate="learned")
    agent.observe((-0.5, 0.5), "red")
    assert not agent.state_vector.thinking
    is_revised = []
    for point in (-0.5, 0.45), (-0.4, 0.6), (-0.6, 0.6):
        agent.observe(point, "yellow")
        is_revised.append(agent.state_vector.thinking)
    assert any(is_revised)

    # The gate must also save revisions in an open window, unlike the default.
    is_revised.clear()
    for _ in range(8):
        agent.observe((0.5, 0.5), "background")
        is_revised.append(agent.state_vector.thinking)
    assert not all(is_revised)


@pytest.mark.parametrize("has_directory", [True, False])
def test_fit_gate_from_log_without_log_names_remedy(mind, tmp_path, has_directory):
    with pytest.raises(ss.InputError, match=r"secondsight run --practice\.gate"):
        fit_gate_from_log(mind.model, tmp_path if has_directory else None)


def test_fit_gate_from_log_rejects_other_palette_size(mind, tmp_path):
    save_log(tmp_path, [ss.Scene.random(0, colors=3)], ss.Palette.of_size(3))
    with pytest.raises(ss.InputError, match=r"log\.npz: the log has 3 colors"):
        fit_gate_from_log(mind.model, tmp_path)
