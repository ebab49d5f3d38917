from threading import Event

import numpy as np
import pytest

from secondsight.core import parallel
from secondsight.core.parallel import map_batched, run_as_stage, run_concurrently
from secondsight.core.progress import Progress


@pytest.mark.parametrize("sequential", [False, True])
def test_map_batched_passes_constants_then_rows(sequential):
    rows = np.arange(70)
    actual = map_batched(
        lambda scale, offset, first, second: scale * first + offset - second,
        constants=(10, 1),
        batched=(rows, 2 * rows),
        sequential=sequential,
    )
    np.testing.assert_array_equal(actual, 8 * rows + 1)


def test_map_batched_traces_once_for_a_fixed_batch_size():
    traced_rows = []

    def add_offset(offset, row):
        traced_rows.append(row)
        return row + offset

    for count in 2, 3:
        rows = np.arange(count)
        map_batched(add_offset, constants=(count,), batched=(rows,), fixed_batch_size=True)
    assert len(traced_rows) == 1


def test_map_batched_reports_rows_without_padding(monkeypatch):
    monkeypatch.setattr(parallel, "uses_accelerator", lambda: False)
    counts = []
    stage = Progress(lambda name, count, total: counts.append(count)).start_stage("", total=100)
    map_batched(lambda row: row, batched=(np.arange(70),), progress=stage)
    assert counts == [0, 32, 64, 70]


def test_run_concurrently_cancels_other_jobs_after_a_failure():
    started = Event()
    cancellations = []

    def wait_for_cancellation(progress):
        started.set()
        (cancel_event,) = progress.cancel_events
        cancel_event.wait(60)
        cancellations.append(progress.is_cancelled)

    def raise_error(progress):
        started.wait(60)
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        run_concurrently({"waiting": wait_for_cancellation, "failing": raise_error})
    assert cancellations == [True]


def test_run_as_stage_counts_finished_jobs():
    updates = []
    progress = Progress(lambda *update: updates.append(update))
    actual = run_as_stage({"first": lambda: 1, "second": lambda: 2}, progress, "Scoring")
    assert actual == {"first": 1, "second": 2}
    assert updates == [("Scoring", count, 2) for count in range(3)]
