"""Exports episodes as GIF, MP4 and PNG files, without a display."""

import subprocess
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile

import imageio_ffmpeg
import numpy as np
from PIL import Image
from pygame import Surface

from secondsight.core.belief_image import UNCERTAIN_RGB
from secondsight.core.errors import InputError
from secondsight.core.storage import atomic_write_path
from secondsight.sim.episode import Episode
from secondsight.viewer.drawing import to_image
from secondsight.viewer.frame_layout import FrameLayout

EPISODE_FILE = "episode.npz"
REPLAY_FILE = "replay.gif"
EXPORT_SUFFIXES = (".gif", ".mp4", ".png")
DEFAULT_FPS = 10
MAX_GIF_FRAMES = 2000  # Pillow holds them all in memory
GIF_PAUSE_MS = 700
_GIF_TICK_MS = 10  # the resolution of a GIF frame's delay

# A GIF has 256 colors: fades of the scene's palette, white, and colors sampled from the frames.
_FADE_COLOR_COUNT = 128
_SAMPLED_COLOR_COUNT = 127
_SAMPLED_FRAME_COUNT = 12
_WHITE_RGB = (255, 255, 255)


def export_episodes(
    episodes: Sequence[Episode],
    path: Path,
    *,
    first: int = 1,
    last: int | None = None,
    fps: int = DEFAULT_FPS,
) -> int:
    """Write a replay to a file, atomically.

    Args:
        episodes: One episode, or two to show side by side.
        path: The output file. Its suffix, one of `EXPORT_SUFFIXES`, selects the format.
        first: The first fixation to include, counted from 1.
        last: The last fixation to include, by default the final one. A PNG shows only this one.
        fps: Frames per second. Each fixation is one frame.

    Returns:
        The number of frames written.

    Raises:
        InputError: If the range is outside the episodes, or too long for a GIF.
        OSError: If ffmpeg is missing or fails.
    """
    layout = FrameLayout(episodes)
    suffix = path.suffix.lower()
    if last is None:
        last = layout.step_count
    if not 1 <= first <= last <= layout.step_count:
        raise InputError(
            f"--first and --last must satisfy 1 <= first <= last <= {layout.step_count}, "
            f"got {first} and {last}"
        )
    step_indexes = range(last - 1 if suffix == ".png" else first - 1, last)
    if suffix == ".gif" and len(step_indexes) > MAX_GIF_FRAMES:
        raise InputError(
            f"a GIF has at most {MAX_GIF_FRAMES:,} frames, got {len(step_indexes):,}; use MP4, or "
            "--first and --last"
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write_path(path) as partial_path:
        if suffix == ".png":
            next(_render_frames(layout, step_indexes)).save(partial_path, "PNG")
        elif suffix == ".gif":
            _write_gif(partial_path, layout, step_indexes, fps)
        else:
            _write_mp4(partial_path, layout, step_indexes, fps)
    return len(step_indexes)


def export_overview(episode: Episode, path: Path) -> None:
    """Write a GIF of a whole episode, sampled evenly if it exceeds `MAX_GIF_FRAMES`."""
    layout = FrameLayout([episode])
    frame_count = min(layout.step_count, MAX_GIF_FRAMES)
    step_indexes = np.linspace(0, layout.step_count - 1, frame_count).round().astype(int).tolist()
    with atomic_write_path(path) as partial_path:
        _write_gif(partial_path, layout, step_indexes, DEFAULT_FPS)


def save_episode_and_replay(directory: Path, episode: Episode) -> None:
    """Write `episode` to `directory`, as `EPISODE_FILE` and as the GIF `REPLAY_FILE`."""
    episode.save(directory / EPISODE_FILE)
    export_overview(episode, directory / REPLAY_FILE)


def _render_frames(layout: FrameLayout, step_indexes: Sequence[int]) -> Iterator[Image.Image]:
    surface = Surface(layout.size)
    for step_index in step_indexes:
        layout.draw(surface, step_index)
        yield to_image(surface)


def _write_gif(path: Path, layout: FrameLayout, step_indexes: Sequence[int], fps: int) -> None:
    """Write a looping GIF that pauses at each change of the scene, and at the end."""
    gif_palette = _build_gif_palette(layout, step_indexes)
    frames = (
        frame.quantize(palette=gif_palette, dither=Image.Dither.NONE)
        for frame in _render_frames(layout, step_indexes)
    )
    pause_steps = {*layout.change_steps, step_indexes[-1]}
    # Rounding the timestamps, and not each delay, keeps the mean rate at `fps`.
    ticks = np.round(np.arange(len(step_indexes) + 1) * 1000 / (fps * _GIF_TICK_MS)).astype(int)
    delays = (np.diff(ticks) * _GIF_TICK_MS).tolist()
    durations = [
        GIF_PAUSE_MS if step_index in pause_steps else delay
        for step_index, delay in zip(step_indexes, delays, strict=True)
    ]
    duration = durations if len(step_indexes) > 1 else GIF_PAUSE_MS
    next(frames).save(path, "GIF", save_all=True, append_images=frames, duration=duration, loop=0)


def _build_gif_palette(layout: FrameLayout, step_indexes: Sequence[int]) -> Image.Image:
    """Build one palette image for all frames. With one for each, flat colors would flicker."""
    stride = len(step_indexes) // _SAMPLED_FRAME_COUNT + 1
    sampled_frames = _render_frames(layout, step_indexes[::stride])
    pixels = np.concatenate([np.asarray(frame) for frame in sampled_frames])[::2, ::2]
    image = Image.fromarray(pixels).quantize(_SAMPLED_COLOR_COUNT, Image.Quantize.FASTOCTREE)
    sampled_values = (image.getpalette() or [])[: 3 * _SAMPLED_COLOR_COUNT]
    # The scene's colors are added explicitly, because the sample may miss a short-lived one.
    fades = np.linspace(0, 1, _FADE_COLOR_COUNT // len(layout.palette))[:, None, None]
    faded_rgb = layout.palette.get_rgb() * (1 - fades) + UNCERTAIN_RGB * fades
    image.putpalette([*faded_rgb.astype(np.uint8).ravel().tolist(), *_WHITE_RGB, *sampled_values])
    return image


def _write_mp4(path: Path, layout: FrameLayout, step_indexes: Sequence[int], fps: int) -> None:
    """Run ffmpeg directly, because `imageio_ffmpeg.write_frames` discards its exit status."""
    try:
        executable = imageio_ffmpeg.get_ffmpeg_exe()
    except RuntimeError as error:
        raise OSError(str(error)) from None
    width, height = layout.size
    command = [
        *(executable, "-y", "-v", "error", "-xerror"),
        *("-f", "rawvideo", "-pix_fmt", "rgb24", "-s", f"{width}x{height}", "-r", str(fps)),
        *("-i", "-", "-an", "-vcodec", "libx264", "-pix_fmt", "yuv420p", "-crf", "15"),
        *("-f", "mp4", str(path.resolve())),
    ]
    is_input_complete = False
    with TemporaryFile("w+", errors="replace") as error_log:
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stderr=error_log)
        assert process.stdin is not None
        try:
            with suppress(BrokenPipeError), process.stdin as pipe:
                for frame in _render_frames(layout, step_indexes):
                    pipe.write(frame.tobytes())
                is_input_complete = True
        finally:
            exit_status = process.wait()
        if exit_status or not is_input_complete:
            error_log.seek(0)
            cause = error_log.readline().strip() or "the video is incomplete"
            raise OSError(f"ffmpeg failed with exit status {exit_status}: {cause}")
