"""Runs every accelerator check and measurement, for `make gpu-results`."""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import jax

from secondsight.core.compilation import enable_gpu_determinism
from secondsight.core.devices import uses_accelerator
from secondsight.core.errors import InputError, report_error
from secondsight.core.outputs import reserve_directory
from secondsight.core.storage import read_json, write_json
from secondsight.experiments.bench.device_agreement import compare_with_cpu
from secondsight.experiments.bench.throughput import run_benchmarks
from secondsight.experiments.bench.training_throughput import measure_training_throughput
from secondsight.experiments.run_directory import CHECKPOINT_DIRECTORY, METRICS_FILE, TIMINGS_FILE
from secondsight.experiments.settings import PresetName
from secondsight.metacog.model_file import SHIPPED_DIRECTORY, WEIGHTS_FILE
from secondsight.viewer.tables import get_headline_metrics

RESULTS_FILE = "results.json"
SMOKE_TRAINING_FLAGS = ("--preset", "smoke", "--train-only")
POLL_INTERVAL_SECONDS = 0.1
SECONDS_PER_ROUND = 0.5


def main() -> int:
    """Write `RESULTS_FILE`, and return the exit status: 1 if a check fails, 2 for bad input."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, help="A new or empty directory. (runs/gpu/1, ...)")
    parser.add_argument(
        "--small", action="store_true", help="Train the smoke preset, on any device."
    )
    options = parser.parse_args()
    enable_gpu_determinism()
    try:
        if not (options.small or uses_accelerator()):
            raise InputError('JAX finds no GPU; for a dry run on the CPU, pass ARGS="--small"')
        with reserve_directory(options.out, default_root=Path("runs/gpu")) as output_directory:
            results = write_results(output_directory, "smoke" if options.small else "gpu")
    except (InputError, OSError) as error:
        return report_error(error)
    return 0 if results["matches_cpu"] and results["resume_is_exact"] else 1


def write_results(output_directory: Path, preset_name: PresetName) -> dict[str, object]:
    """Print and save each item of `collect_results` as soon as it is known.

    Returns:
        The results by name, and the total elapsed time under `seconds`.
    """
    results: dict[str, object] = {}
    start_time = time.perf_counter()
    for name, value in collect_results(output_directory, preset_name):
        elapsed_seconds = round(time.perf_counter() - start_time)
        results |= {name: value, "seconds": elapsed_seconds}
        write_json(output_directory / RESULTS_FILE, results)
        print(f"[{elapsed_seconds} s] {name}: {value}", flush=True)
    return results


def collect_results(
    output_directory: Path, preset_name: PresetName
) -> Iterator[tuple[str, object]]:
    """Run the correctness checks concurrently, and then each timing alone.

    Args:
        output_directory: Receives the subdirectory `run`.
        preset_name: The preset of the complete run that is timed and evaluated.

    Yields:
        Each result's key in `RESULTS_FILE`, and its JSON value.
    """
    yield "device", jax.devices()[0].device_kind
    yield "versions", {"python": sys.version.split()[0], "jax": version("jax")}
    with TemporaryDirectory() as scratch_directory, ThreadPoolExecutor() as pool:
        uninterrupted_job = pool.submit(
            train_smoke_model, Path(scratch_directory, "uninterrupted"), interrupt=False
        )
        resumed_job = pool.submit(
            train_smoke_model, Path(scratch_directory, "resumed"), interrupt=True
        )
        agreements = compare_with_cpu()
        yield "agreement", {name: agreement.to_json() for name, agreement in agreements.items()}
        yield "matches_cpu", all(agreement.is_acceptable for agreement in agreements.values())
        yield "resume_is_exact", uninterrupted_job.result() == resumed_job.result()
    yield "speed", run_benchmarks(["functional", "ppo"], seconds=SECONDS_PER_ROUND)
    yield "editor_training", measure_training_throughput()

    run_directory = output_directory / "run"
    with TemporaryDirectory() as cache_directory:
        process = _start_run(Path(cache_directory), "--preset", preset_name, "--out", run_directory)
        _wait_for_success(process)
    yield "run_seconds", read_json(run_directory / TIMINGS_FILE)["seconds"]
    yield "run_figures", _read_headline_metrics(run_directory)
    yield "shipped_figures", _read_headline_metrics(SHIPPED_DIRECTORY)


def train_smoke_model(directory: Path, *, interrupt: bool) -> bytes:
    """Train the smoke preset in a new process that has its own compilation cache.

    Args:
        directory: Receives the cache and the run.
        interrupt: Whether to kill the process after its first checkpoint, and resume the run.

    Returns:
        The contents of the weights file.

    Raises:
        subprocess.CalledProcessError: If a process fails, or exits before it can be interrupted.
    """
    cache_directory = directory / "cache"
    run_directory = directory / "run"
    process = _start_run(cache_directory, *SMOKE_TRAINING_FLAGS, "--out", run_directory)
    if interrupt:
        _wait_for_checkpoint(process, run_directory)
        process.kill()
        process.wait()
        process = _start_run(cache_directory, "--resume", run_directory, "--train-only")
    _wait_for_success(process)
    return (run_directory / WEIGHTS_FILE).read_bytes()


def _start_run(cache_directory: Path, *arguments: str | Path) -> subprocess.Popen[bytes]:
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(cache_directory)}
    command = [sys.executable, "-m", "secondsight", "run", *map(str, arguments)]
    return subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL)


def _wait_for_checkpoint(process: subprocess.Popen[bytes], run_directory: Path) -> None:
    while not any((run_directory / CHECKPOINT_DIRECTORY).glob("*.safetensors")):
        if process.poll() is not None:
            raise subprocess.CalledProcessError(process.returncode, process.args)
        time.sleep(POLL_INTERVAL_SECONDS)


def _wait_for_success(process: subprocess.Popen[bytes]) -> None:
    if process.wait():
        raise subprocess.CalledProcessError(process.returncode, process.args)


def _read_headline_metrics(run_directory: Path) -> dict[str, float | None]:
    metrics = get_headline_metrics(read_json(run_directory / METRICS_FILE))
    return {metric.name: metric.estimate["value"] for metric in metrics}


if __name__ == "__main__":
    sys.exit(main())
