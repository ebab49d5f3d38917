"""Measures the time of first and warm calls, and how time and memory scale with the input."""

import tracemalloc
from pathlib import Path
from statistics import median_low
from tempfile import TemporaryDirectory

from secondsight.core.devices import time_call
from secondsight.core.progress import SILENT_PROGRESS, Progress
from secondsight.experiments.bench.latency_cases import (
    CASE_BUILDERS,
    JittedCall,
    LatencyCase,
    TimedCall,
)

SCALE_FACTOR = 10
MIN_WARM_CALL_COUNT = 2


def measure_latencies(
    interface: str, *, seconds: float, progress: Progress = SILENT_PROGRESS
) -> list[dict[str, str | float]]:
    """Time every case of one interface, in order.

    A first call includes the compilation of whatever earlier cases have not compiled.

    Args:
        interface: A key of `CASE_BUILDERS`.
        seconds: The minimum total time of the warm calls at each input size.
        progress: Receives one stage, which advances with each case.

    Returns:
        One row per case, with the keys `feature` and `input` (labels), and `first` and `warm`
        (seconds). A case with a `size_unit` also has `time growth` and, unless it runs in a
        subprocess, `memory growth`: the ratios for an input that is `SCALE_FACTOR` times larger.
    """
    rows = []
    with TemporaryDirectory() as scratch_directory:
        cases = CASE_BUILDERS[interface](Path(scratch_directory))
        stage = progress.start_stage(f"Timing through {interface}", total=len(cases))
        for case in cases:
            rows.append(_measure_case(case, seconds, is_in_process=interface != "commands"))
            stage.advance()
    return rows


def _measure_case(
    case: LatencyCase, seconds: float, *, is_in_process: bool
) -> dict[str, str | float]:
    call = case.build_call(case.size)
    _, first_seconds = time_call(call)
    warm_seconds = _measure_warm_seconds(call, seconds)
    row: dict[str, str | float] = {
        "feature": case.label,
        "input": f"{case.size:,} {case.size_unit}" if case.size_unit else "",
        "first": first_seconds,
        "warm": warm_seconds,
    }
    if case.size_unit:
        large_call = case.build_call(SCALE_FACTOR * case.size)
        time_call(large_call)  # compiles for the larger shapes
        row["time growth"] = _measure_warm_seconds(large_call, seconds) / warm_seconds
        if is_in_process:
            row["memory growth"] = _measure_memory_bytes(large_call) / _measure_memory_bytes(call)
    return row


def _measure_warm_seconds(call: TimedCall, min_total_seconds: float) -> float:
    """Return the median duration of repeated calls."""
    durations: list[float] = []
    while len(durations) < MIN_WARM_CALL_COUNT or sum(durations) < min_total_seconds:
        _, duration = time_call(call)
        durations.append(duration)
    return median_low(durations)


def _measure_memory_bytes(call: TimedCall) -> int:
    """Return XLA's scratch memory for a jitted call, or else the peak of Python's and NumPy's."""
    if isinstance(call, JittedCall):
        return call.compute_scratch_bytes()
    tracemalloc.start()
    try:
        call()
        _, peak_bytes = tracemalloc.get_traced_memory()
        return peak_bytes
    finally:
        tracemalloc.stop()
