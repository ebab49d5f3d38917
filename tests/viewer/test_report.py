"""The HTML report of a run, and its images."""

import re

import numpy as np
from PIL import Image


def test_report_is_self_contained_and_shows_run_metrics(trained_run):
    page = (trained_run.directory / "report.html").read_text()
    link_prefixes = re.findall(r'(?:src|href)="(.{11})', page)
    assert set(link_prefixes) == {"data:image/"}
    code_count = len(trained_run.mind.codes)
    atlas_pair_count = page.count('alt="Before"')
    assert 2.5 * code_count < atlas_pair_count <= 3 * code_count
    # The replay, the charts, and three images for each edit, query and debate.
    assert len(link_prefixes) - 2 * atlas_pair_count == 1 + 8 + 3 * (4 + 3 + 1)
    assert "<li>Critic (member" in page
    assert f"{trained_run.metrics['edit']['changed']['value']:.1%}" in page
    assert all(f"<code>{name}</code>" in page for name in ("would_see", "would_look", "solve"))


def test_run_replay_has_one_frame_per_fixation(trained_run):
    with Image.open(trained_run.directory / "replay.gif") as gif:
        assert gif.n_frames == 200


def test_picture_of_fitted_belief_matches_scene(mind, belief, three_square_scene):
    actual = np.asarray(mind.picture(belief), int)
    expected = np.asarray(three_square_scene.picture(), int)
    assert (abs(actual - expected).max(axis=2) > 100).mean() < 0.04
