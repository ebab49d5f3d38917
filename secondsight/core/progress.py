"""Progress reporting and cooperative cancellation for long computations.

A long function takes a `Progress`, starts a stage, and advances it:

    def score_scenes(scenes, progress: Progress = SILENT_PROGRESS):
        stage = progress.start_stage("Scoring", total=len(scenes))
        for scene in scenes:
            ...
            stage.advance()

Starting or advancing a stage raises `CancelledError` once the work is cancelled, so reporting
progress is enough to make a function interruptible. To save state first, catch the error and
raise it again.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from threading import Event, Lock

type ProgressCallback = Callable[[str, int, int], object]
"""Receives a stage's name, its completed count and its total. Any thread may call it."""


class CancelledError(Exception):
    """The work was cancelled, because a concurrent job failed or the user pressed Ctrl-C."""


@dataclass(frozen=True)
class Progress:
    """Where a computation reports its stages, and how it learns of cancellation.

    Attributes:
        callback: Displays each update. With None, nothing is reported.
        cancel_events: The work is cancelled once any of these is set.
    """

    callback: ProgressCallback | None = None
    cancel_events: tuple[Event, ...] = ()

    @property
    def is_cancelled(self) -> bool:
        """Whether the work should stop."""
        return any(event.is_set() for event in self.cancel_events)

    def raise_if_cancelled(self) -> None:
        """Raise `CancelledError` if the work should stop."""
        if self.is_cancelled:
            raise CancelledError

    def with_cancel_event(self, event: Event) -> "Progress":
        """Return a copy that is also cancelled when `event` is set."""
        return replace(self, cancel_events=(*self.cancel_events, event))

    def start_stage(self, name: str, *, total: int = 1) -> "ProgressStage":
        """Report that a stage has begun.

        Args:
            name: The label to display. Starting a stage of the same name again resets it.
            total: The number of steps, rows or other units in the stage.

        Returns:
            The stage, with no units completed.

        Raises:
            CancelledError: If the work is cancelled.
        """
        stage = ProgressStage(self, name, total)
        stage.advance_to(0)
        return stage


class ProgressStage:
    """The counter of one stage, created by `Progress.start_stage`. Threads may share it."""

    def __init__(self, progress: Progress, name: str, total: int) -> None:
        self._progress = progress
        self._name = name
        self._total = total
        self._completed_count = 0
        self._lock = Lock()

    def advance(self, count: int = 1) -> None:
        """Report `count` more completed units, or raise `CancelledError` if cancelled."""
        with self._lock:
            self._report_count(self._completed_count + count)

    def advance_to(self, completed_count: int) -> None:
        """Report `completed_count` units in all, or raise `CancelledError` if cancelled."""
        with self._lock:
            self._report_count(completed_count)

    def _report_count(self, completed_count: int) -> None:
        self._progress.raise_if_cancelled()
        self._completed_count = min(completed_count, self._total)
        if self._progress.callback is not None:
            self._progress.callback(self._name, self._completed_count, self._total)


SILENT_PROGRESS = Progress()
"""The default for a `progress` parameter. It reports nothing and is never cancelled."""
