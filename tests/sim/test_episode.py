from pathlib import Path

import numpy as np
import pytest

import secondsight as ss

VERSION_1_PATH = Path(__file__).parents[1] / "data" / "episode-v1.npz"


def test_episode_version_1_round_trips(tmp_path):
    episode = ss.Episode.load(VERSION_1_PATH)
    assert len(episode.steps) == 40
    assert episode.change_steps == [9]
    assert episode.steps[-1].snapshot.predicted_edit.description == "Make the red thing blue"
    episode.save(tmp_path / "saved.npz")
    with np.load(VERSION_1_PATH) as expected, np.load(tmp_path / "saved.npz") as actual:
        for name in expected:
            np.testing.assert_array_equal(actual[name], expected[name])


@pytest.mark.parametrize(
    ("stored_key", "corrupt_array", "expected_message"),
    [
        ("version", lambda _: 2, "reads up to 1"),
        ("points", lambda points: points[1:], "points must be float32"),
        ("points", lambda points: points * np.nan, "must be finite"),
        ("scenes", lambda scenes: scenes + 1, "scenes must be from 0 to 1"),
        ("beliefs", lambda beliefs: beliefs + 7, "beliefs must be from 0 to 6"),
        ("about", lambda _: "[]", "JSON object"),
    ],
)
def test_episode_load_rejects_corrupt_or_newer_file(
    tmp_path, stored_key, corrupt_array, expected_message
):
    with np.load(VERSION_1_PATH) as arrays:
        corrupt_arrays = {**arrays, stored_key: corrupt_array(arrays[stored_key])}
    np.savez(tmp_path / "corrupt.npz", **corrupt_arrays)
    with pytest.raises(ss.InputError, match=expected_message):
        ss.Episode.load(tmp_path / "corrupt.npz")
