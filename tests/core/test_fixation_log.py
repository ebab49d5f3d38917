from pathlib import Path

import numpy as np
import pytest

from secondsight import InputError, Palette
from secondsight.core.fixation_log import FixationLog

POINTS = np.float32([[0, 0.5], [-1, 1], [0.25, -0.75]])
LOG_V1 = Path(__file__).parents[1] / "data" / "log-v1.npz"


def test_load_reads_a_saved_log_and_version_1(tmp_path):
    palette = Palette(["floor", "chair", "rug"])
    expected = FixationLog(POINTS, np.array([0, 2, 1]), np.array([2, 1]), palette)
    expected.save(tmp_path / "log.npz")
    for path in tmp_path / "log.npz", LOG_V1:
        np.testing.assert_equal(tuple(FixationLog.load(path)), tuple(expected))


def test_load_accepts_only_points_and_color_names(tmp_path):
    np.savez_compressed(tmp_path / "log.npz", points=POINTS, sensations=["Red", "blue", "red"])
    log = FixationLog.load(tmp_path / "log.npz")
    assert log.sensations.tolist() == [1, 3, 1]
    assert log.episode_lengths.tolist() == [3]


@pytest.mark.parametrize(
    ("arrays", "expected_message"),
    [
        ({"sensations": [0, 1]}, "3 points need as many sensations"),
        ({"sensations": [0, 1, 9]}, "unknown color 9"),
        ({"points": 100 * POINTS}, "not in pixels"),
        ({"lengths": [2, 2]}, "add up to the 3 points"),
        ({"lengths": [4, -1]}, "add up to the 3 points"),
        pytest.param(
            {"lengths": np.array([2**63, 2**63, 3], np.uint64)}, "add up", id="sum overflows"
        ),
        ({"labels": [0]}, "unknown array 'labels'"),
        ({"version": 2}, "version is 2"),
        ({"sensations": np.array([0, 1, None])}, "plain arrays"),
    ],
)
def test_load_rejects_invalid_arrays(tmp_path, arrays, expected_message):
    np.savez(tmp_path / "log.npz", **{"points": POINTS, "sensations": [0, 1, 2], **arrays})
    with pytest.raises(InputError, match=expected_message):
        FixationLog.load(tmp_path / "log.npz")


def test_load_rejects_a_truncated_file(tmp_path):
    (tmp_path / "log.npz").write_bytes(LOG_V1.read_bytes()[:-40])
    with pytest.raises(InputError, match=r"not a valid \.npz"):
        FixationLog.load(tmp_path / "log.npz")


def test_load_rejects_a_corrupt_compressed_file(tmp_path):
    path = tmp_path / "log.npz"
    np.savez_compressed(path, points=np.tile(POINTS, (99, 1)), sensations=[0] * 297)
    contents = path.read_bytes()
    path.write_bytes(contents[:60] + bytes([255] * 8) + contents[68:])
    with pytest.raises(InputError, match=r"not a valid \.npz"):
        FixationLog.load(str(path))
