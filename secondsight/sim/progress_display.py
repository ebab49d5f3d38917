"""Shows the progress of `ss.evaluate` on standard error, apart from any results."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import rich.progress
from rich.console import Console

from secondsight.core.progress import Progress

LOG_INTERVAL_SECONDS = 10


@contextmanager
def show_current_stage() -> Iterator[Progress]:
    """Display the latest stage that the body has started.

    A terminal or a notebook gets one transient bar. Any other stream gets a line when a stage
    starts, and then one every `LOG_INTERVAL_SECONDS`.

    Yields:
        The `Progress` to pass to long functions.
    """
    console = Console(stderr=True)
    if not (console.is_terminal or console.is_jupyter):
        yield _build_line_progress(console)
        return
    display = rich.progress.Progress(
        rich.progress.TextColumn("{task.description}", markup=False),
        rich.progress.BarColumn(),
        rich.progress.MofNCompleteColumn(),
        rich.progress.TimeElapsedColumn(),
        console=console,
        transient=True,
        refresh_per_second=2,
        redirect_stdout=False,
    )
    bar_id = display.add_task("")

    def update_bar(stage_name: str, completed_count: int, total: int) -> None:
        if completed_count == 0:
            display.reset(bar_id, description=stage_name, total=total)
        display.update(bar_id, completed=completed_count)

    with display:
        yield Progress(update_bar)


def _build_line_progress(console: Console) -> Progress:
    last_line_time = 0.0

    def print_count(stage_name: str, completed_count: int, total: int) -> None:
        nonlocal last_line_time
        if completed_count == 0 or time.monotonic() - last_line_time > LOG_INTERVAL_SECONDS:
            last_line_time = time.monotonic()
            console.out(f"{stage_name}: {completed_count}/{total}", highlight=False)

    return Progress(print_count)
