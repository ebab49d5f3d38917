"""The replay window, and the commands `replay` and `demo`."""

from pathlib import Path

import imageio_ffmpeg
import numpy as np
import pygame
import pytest
from PIL import Image

import secondsight as ss
from secondsight.cli import main
from secondsight.viewer.replay import ReplayWindow

EPISODE_PATH = str(Path(__file__).parents[1] / "data" / "episode-v1.npz")
RED_RGB, BLUE_RGB = map(tuple, ss.Palette().get_rgb()[[1, 3]])
# A pixel of the object that this episode recolors from red to blue.
OBJECT_X = 60
OBJECT_Y = 90


def get_displayed_object_rgb():
    return pygame.display.get_surface().get_at((OBJECT_X, OBJECT_Y))[:3]


def test_replay_window_pauses_steps_scrubs_and_changes_rate(run_script, events):
    app = ReplayWindow([ss.Episode.load(EPISODE_PATH)])
    [timeline] = app.layout.timelines
    press_key = events.press_key

    def operate_controls():
        yield lambda: app.step_index > 0
        yield press_key(pygame.K_HOME) + press_key(pygame.K_RIGHT) * 3 + press_key(pygame.K_LEFT)
        yield []
        assert app.step_index == 2
        assert app.clock.is_paused
        assert get_displayed_object_rgb() == RED_RGB

        yield press_key(pygame.K_n)
        yield []
        assert app.step_index == 9
        assert get_displayed_object_rgb() == BLUE_RGB

        yield events.drag_through([timeline.rect.midleft, (timeline.rect.centerx + 40, 0)])
        assert app.step_index in (19, 20)
        rate_events = press_key(pygame.K_UP) * 3 + press_key(pygame.K_DOWN)
        yield events.move_pointer(timeline.rect.midleft) + rate_events
        assert app.step_index > 18
        assert app.clock.rate == 30

        yield press_key(pygame.K_SPACE)
        yield lambda: app.clock.is_paused
        assert app.step_index == 39
        yield press_key(pygame.K_SPACE)
        assert app.step_index < 39
        assert not app.clock.is_paused

    run_script(app, operate_controls())


def test_replay_export_has_one_frame_per_fixation(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["replay", EPISODE_PATH, "--export=a.png", "--last", "19"]) == 0
    range_flags = ["--first", "3", "--last", "19"]
    for file_name in "a.gif", "-a b.MP4":
        assert main(["replay", EPISODE_PATH, f"--export={file_name}", *range_flags]) == 0
    with Image.open("a.gif") as gif, Image.open("a.png") as png:
        assert gif.n_frames == 17
        assert png.getpixel((OBJECT_X, OBJECT_Y)) == BLUE_RGB
    mp4_reader = imageio_ffmpeg.read_frames(str(tmp_path / "-a b.MP4"))
    width, height = next(mp4_reader)["size"]
    frames = [np.frombuffer(frame, np.uint8).reshape(height, width, 3) for frame in mp4_reader]
    actual = [frame[OBJECT_Y, OBJECT_X] for frame in frames]
    np.testing.assert_allclose(actual, [RED_RGB] * 7 + [BLUE_RGB] * 10, atol=16)

    assert main(["replay", EPISODE_PATH, "--export", "a.gif"]) == 2
    assert main(["replay", EPISODE_PATH, "--export", "b.gif", "--last", "41"]) == 2
    assert len(list(tmp_path.iterdir())) == 3


@pytest.mark.slow
def test_replay_of_two_episodes_requires_same_scenes(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    env_flags = ["--env.max-episode-steps", "12", "--env.change-rate", "0.2"]
    assert main(["record", "default.npz", *env_flags]) == 0
    assert main(["record", "scan.npz", "--policy", "grid-scan", *env_flags]) == 0
    assert main(["record", "other.npz", "--policy", "random", "--seed", "1", *env_flags]) == 0
    assert main(["replay", "default.npz", "scan.npz", "--export", "same.png"]) == 0
    with Image.open("same.png") as frame:
        left_panel, right_panel = (np.array(frame.crop((x, 58, x + 213, 271))) for x in (18, 498))
    assert 0.85 < (left_panel == right_panel).mean() < 1  # one scene, with different fixations
    assert main(["replay", "default.npz", "other.npz", "--export", "different.png"]) == 2
    assert "different scenes at fixation 1" in capsys.readouterr().err


@pytest.mark.parametrize("arguments", [["replay", EPISODE_PATH], ["play"]])
def test_window_commands_fail_without_display(arguments, monkeypatch, capsys):
    for name in "DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("sys.platform", "linux")
    assert main(arguments) == 2
    assert "no display" in capsys.readouterr().err


@pytest.mark.slow
def test_demo_recovers_from_and_describes_changes(tmp_path, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    assert main(["demo", "--out", str(tmp_path)]) == 0
    episode = ss.Episode.load(tmp_path / "episode.npz")
    step_count = len(episode.steps)
    first_change, *later_changes = episode.change_steps
    segment_ends = [episode.steps[index - 1] for index in [*later_changes, step_count]]
    assert len(segment_ends) == 4
    assert max(step.error_rate for step in segment_ends) < 0.07

    snapshots = [step.snapshot for step in episode.steps]
    edits = [snapshot.predicted_edit for snapshot in snapshots]
    descriptions = {edit.description for edit in edits if edit}
    assert {"Make the red thing blue", "Remove the green thing"} <= descriptions
    assert edits[-1].description == "Add something purple"
    assert not snapshots[0].state_vector.thinking
    after_first_change = snapshots[first_change : later_changes[0]]
    assert any(snapshot.state_vector.thinking for snapshot in after_first_change)

    assert (tmp_path / "episode.npz").stat().st_size < 1500 * step_count
    with Image.open(tmp_path / "replay.gif") as gif:
        assert gif.n_frames == step_count
