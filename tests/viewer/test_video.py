"""The timing and colors of GIF files, and failures of ffmpeg."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageSequence

import secondsight as ss
from secondsight.cli import main
from secondsight.viewer import video

EPISODE_PATH = Path(__file__).parents[1] / "data" / "episode-v1.npz"
OBJECT_PIXEL = (60, 90)  # on the object that this episode recolors from red to blue
RGB_VALUES = ss.Palette().get_rgb()


@pytest.mark.parametrize("fps", [7, 30, 40])
def test_export_episodes_gif_has_requested_mean_frame_rate(tmp_path, fps):
    path = tmp_path / "replay.gif"
    video.export_episodes([ss.Episode.load(EPISODE_PATH)], path, first=1, last=8, fps=fps)
    with Image.open(path) as gif:
        *delays, final_delay = [frame.info["duration"] for frame in ImageSequence.Iterator(gif)]
    assert sum(delays) == pytest.approx(7 * 1000 / fps, abs=5)
    assert final_delay == video.GIF_PAUSE_MS


def test_export_episodes_gif_keeps_color_of_single_frame(tmp_path):
    path = tmp_path / "replay.gif"
    purple = 5
    episode = ss.Episode.load(EPISODE_PATH)
    step = episode.steps[1]
    purple_scene = step.scene._replace(colors=np.full_like(step.scene.colors, purple))
    episode.steps[1] = step._replace(scene=purple_scene)
    video.export_episodes([episode], path)
    with Image.open(path) as gif:
        gif.seek(1)
        actual = gif.convert("RGB").getpixel(OBJECT_PIXEL)
    np.testing.assert_allclose(actual, RGB_VALUES[purple], atol=6)


def test_export_overview_spans_episode_longer_than_frame_limit(tmp_path, monkeypatch):
    path = tmp_path / "replay.gif"
    monkeypatch.setattr(video, "MAX_GIF_FRAMES", 3)
    video.export_overview(ss.Episode.load(EPISODE_PATH), path)
    with Image.open(path) as gif:
        frames = ImageSequence.Iterator(gif)
        actual = [frame.convert("RGB").getpixel(OBJECT_PIXEL) for frame in frames]
    np.testing.assert_allclose(actual, RGB_VALUES[[1, 3, 3]], atol=6)


@pytest.mark.parametrize("read_command", ["cat > /dev/null", "true"], ids=["late", "early"])
def test_replay_reports_failed_ffmpeg(tmp_path, monkeypatch, capsys, read_command):
    executable = tmp_path / "ffmpeg"
    executable.write_text(
        f'#!/bin/sh\n{read_command}\nfor output; do :; done\necho truncated > "$output"\n'
        "echo No space left on device >&2\nexit 1\n"
    )
    executable.chmod(0o700)
    monkeypatch.setattr(video.imageio_ffmpeg, "get_ffmpeg_exe", lambda: str(executable))
    assert main(["replay", str(EPISODE_PATH), "--last", "2", f"--export={tmp_path}/new/a.mp4"]) == 2
    [error_line] = capsys.readouterr().err.splitlines()
    assert "ffmpeg failed with exit status 1: No space left" in error_line
    assert list(tmp_path.iterdir()) == [executable]
