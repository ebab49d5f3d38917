"""The handlers of the commands that show an agent. `commands` describes their conventions."""

from pathlib import Path

from secondsight.cli.flags import build_settings, refuse_flags
from secondsight.core.errors import InputError
from secondsight.core.labels import print_line
from secondsight.core.outputs import reserve_file
from secondsight.experiments.command_settings import ExportSettings


def handle_demo(
    *,
    output_directory: Path | None,
    run_directory: Path | None,
    scene_path: Path | None,
    seed: int,
    no_window: bool,
) -> None:
    """Run `secondsight demo`."""
    from secondsight.experiments.episodes import write_demo
    from secondsight.viewer import replay, video, window

    directory, episode = write_demo(
        output_directory, run_directory=run_directory, scene_path=scene_path, seed=seed
    )
    replay_path = directory / video.REPLAY_FILE
    print_line(f"Wrote {replay_path}. To step through it: secondsight replay {directory}")
    if window.has_display() and not no_window:
        window.run_window(replay.ReplayWindow([episode]))


def handle_play(
    *, scene_path: Path | None, advice_path: Path | None, run_directory: Path | None
) -> None:
    """Run `secondsight play`, or the judge-advisor task if it has `--advice`."""
    if advice_path and scene_path:
        raise InputError("--advice samples its own scenes, and takes no scene file")

    from secondsight.experiments.episodes import run_play_session
    from secondsight.experiments.trial_tasks import run_advice_session, summarize_judgments
    from secondsight.viewer import terminal

    if not advice_path:
        run_play_session(scene_path, run_directory)
    elif judgments := run_advice_session(advice_path, run_directory):
        caption = f"Saved {len(judgments)} trials in {advice_path}"
        terminal.print_table(summarize_judgments(judgments), caption)


def handle_record(*, path: Path, **flags: object) -> None:
    """Run `secondsight record`."""
    from secondsight.experiments.rl_settings import RecordSettings

    settings = build_settings(RecordSettings.from_layers, flags)

    from secondsight.experiments.episodes import write_episode

    episode = write_episode(path, settings)
    print_line(f"Saved {len(episode.steps):,} fixations of {episode.about['agent']} in {path}")


def handle_replay(
    *, paths: list[Path], export_path: Path | None, run_directory: Path | None, **flags: object
) -> None:
    """Run `secondsight replay`, in a window unless it has `--export`."""
    settings = build_settings(ExportSettings.from_layers, flags)
    if flags and not export_path:
        raise InputError(f"--{min(flags)} is for --export")
    if export_path and export_path.suffix.lower() == ".png":
        refuse_flags(flags, ["first", "fps"], "has no effect on a PNG, which shows --last")

    from secondsight.experiments.episodes import load_replay_episodes
    from secondsight.viewer import replay, video, window

    if not export_path:
        episodes = load_replay_episodes(paths, run_directory)
        window.require_display(hint="--export writes a GIF, MP4 or PNG")
        window.run_window(replay.ReplayWindow(episodes))
        return
    with reserve_file(export_path, *video.EXPORT_SUFFIXES):
        frame_count = video.export_episodes(
            load_replay_episodes(paths, run_directory),
            export_path,
            first=settings.first_fixation,
            last=settings.last_fixation,
            fps=settings.fps,
        )
    noun = "frames" if frame_count > 1 else "frame"
    print_line(f"Wrote {frame_count:,} {noun} to {export_path}")
