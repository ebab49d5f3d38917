from threading import Event

import pytest

from secondsight.core.progress import SILENT_PROGRESS, CancelledError, Progress


def test_stage_reports_cumulative_counts_up_to_its_total():
    updates = []
    stage = Progress(lambda *update: updates.append(update)).start_stage("Fitting", total=10)
    stage.advance()
    stage.advance_to(6)
    stage.advance(8)
    assert updates == [("Fitting", count, 10) for count in (0, 1, 6, 10)]


def test_stage_raises_once_cancelled():
    cancel_event = Event()
    progress = SILENT_PROGRESS.with_cancel_event(cancel_event)
    stage = progress.start_stage("Fitting", total=10)
    cancel_event.set()
    with pytest.raises(CancelledError):
        stage.advance()
    with pytest.raises(CancelledError):
        progress.start_stage("Scoring")
    assert not SILENT_PROGRESS.is_cancelled
