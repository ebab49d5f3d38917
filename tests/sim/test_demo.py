from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest

import secondsight as ss
from secondsight.sim import demo
from secondsight.sim.episode import MAX_EPISODE_STEPS


def build_scene(*, last_change_step):
    triangle = ss.Polygon("red", [(-0.5, -0.5), (0.5, -0.5), (0, 0.5)])
    changes = [(5, ss.Recolor((0, 0), "green")), (last_change_step, ss.Recolor((0, 0), "blue"))]
    return ss.Scene([triangle], changes=changes)


def test_record_demo_episode_covers_script_longer_than_default_horizon(monkeypatch):
    stub_agent = SimpleNamespace(observe=lambda *_: None, act=lambda: np.zeros(2, np.float32))
    stub_mind = Mock(ss.Mind, agent=lambda *_: stub_agent)
    monkeypatch.setattr(demo, "learn_scene", lambda *_: None)
    monkeypatch.setattr(
        demo, "RecordEpisodes", lambda env, directory, **_: ss.RecordEpisodes(env, directory)
    )
    episode = demo.record_demo_episode(stub_mind, build_scene(last_change_step=300))
    assert len(episode.steps) == 340
    assert np.diff(episode.change_steps).tolist() == [295]


def test_count_demo_steps_rejects_script_longer_than_episode():
    with pytest.raises(ss.InputError, match="change at step 20,000"):
        demo.count_demo_steps(build_scene(last_change_step=MAX_EPISODE_STEPS))
