"""Measures the steps or fits per second of secondsight, its adapters and reference libraries."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from importlib.util import find_spec
from statistics import median
from typing import NamedTuple

from secondsight.core.devices import uses_accelerator
from secondsight.core.progress import SILENT_PROGRESS, Progress
from secondsight.experiments.bench import adapter_workloads, reference_workloads, workloads
from secondsight.experiments.bench.workloads import BenchmarkIteration

ROUND_COUNT = 5


class Benchmark(NamedTuple):
    """One workload, in secondsight and in a reference library, or with and without an adapter.

    Attributes:
        label: The workload's name in the output.
        build_iterations: Sets up secondsight's configurations of the workload.
        reference_label: The reference's name in the output.
        reference_package: The import name of the library. If it is absent, it is not timed.
        build_reference_iterations: Sets up the reference's configurations.
        uses_cpu_time: Whether rates are per second of CPU time, which the machine's load affects
            less. With an accelerator they are always per second of elapsed time.
    """

    label: str
    build_iterations: Callable[[], list[BenchmarkIteration]]
    reference_label: str
    reference_package: str
    build_reference_iterations: Callable[[], list[BenchmarkIteration]]
    uses_cpu_time: bool = False


def build_adapter_benchmarks(env_id: str = workloads.SEARCH_ENV_ID) -> list[Benchmark]:
    """Pair each adapter, at each of its batch sizes, with the interface that it adapts."""
    return [
        Benchmark(
            label=f"{adapter.label}, batch of {env_count:,}",
            build_iterations=partial(adapter.build_iterations, env_id, env_count),
            reference_label=adapter.native_label,
            reference_package=adapter.package,
            build_reference_iterations=partial(adapter.build_native_iterations, env_id, env_count),
            uses_cpu_time=True,
        )
        for adapter in adapter_workloads.ADAPTERS
        if find_spec(adapter.package) is not None
        for env_count in adapter.env_counts
    ]


BENCHMARKS: Mapping[str, Sequence[Benchmark]] = {
    "functional": [
        Benchmark(
            label="jit, vmap and scan",
            build_iterations=workloads.build_functional_iterations,
            reference_label="XLand-MiniGrid Empty-8x8",
            reference_package="xminigrid",
            build_reference_iterations=reference_workloads.build_xland_iterations,
        )
    ],
    "single": [
        Benchmark(
            label="one Gymnasium env",
            build_iterations=workloads.build_single_env_iterations,
            reference_label="one Minigrid Empty-8x8",
            reference_package="minigrid",
            build_reference_iterations=reference_workloads.build_minigrid_iterations,
        )
    ],
    "vector": [
        Benchmark(
            label=f"{workloads.VECTOR_ENV_COUNT:,} Gymnasium envs",
            build_iterations=workloads.build_vector_env_iterations,
            reference_label="one Minigrid Empty-8x8",
            reference_package="minigrid",
            build_reference_iterations=reference_workloads.build_minigrid_iterations,
        )
    ],
    "ppo": [
        Benchmark(
            label="PPO training",
            build_iterations=workloads.build_ppo_iterations,
            reference_label="sb3-contrib RecurrentPPO",
            reference_package="sb3_contrib",
            build_reference_iterations=reference_workloads.build_recurrent_ppo_iterations,
        )
    ],
    "meta-d": [
        Benchmark(
            label="meta-d' fits",
            build_iterations=workloads.build_meta_d_iterations,
            reference_label="metadpy",
            reference_package="metadpy",
            build_reference_iterations=reference_workloads.build_metadpy_iterations,
        )
    ],
    "mlp": [
        Benchmark(
            label="sine MLP fits",
            build_iterations=workloads.build_mlp_iterations,
            reference_label="PyTorch, one at a time",
            reference_package="torch",
            build_reference_iterations=reference_workloads.build_torch_mlp_iterations,
        )
    ],
    "adapters": build_adapter_benchmarks(),
}
"""The benchmarks, by their name in `secondsight bench --jobs`."""


def run_benchmarks(
    names: Iterable[str], *, seconds: float, progress: Progress = SILENT_PROGRESS
) -> list[dict[str, str | float | None]]:
    """Time each benchmark and its reference.

    Every configuration first runs once untimed, to compile. All of them then alternate for
    `ROUND_COUNT` rounds, so that both sides meet the same load on the machine. A side's rate is
    the median over rounds of its fastest configuration.

    Args:
        names: Keys of `BENCHMARKS`.
        seconds: The minimum time for which each configuration runs in each round.
        progress: Receives one stage per benchmark.

    Returns:
        One row per benchmark, with the keys `job`, `steps_per_second`, `peer`, `peer_package`,
        `peer_steps_per_second` and `ratio`. The last two are None if the reference is absent.
    """
    benchmarks = [benchmark for name in names for benchmark in BENCHMARKS[name]]
    return [_run_benchmark(benchmark, seconds, progress) for benchmark in benchmarks]


def _run_benchmark(
    benchmark: Benchmark, seconds: float, progress: Progress
) -> dict[str, str | float | None]:
    stage = progress.start_stage(benchmark.label, total=ROUND_COUNT)
    iterations = benchmark.build_iterations()
    has_reference = find_spec(benchmark.reference_package) is not None
    reference_iterations = benchmark.build_reference_iterations() if has_reference else []

    uses_cpu_time = benchmark.uses_cpu_time and not uses_accelerator()
    clock = time.process_time if uses_cpu_time else time.perf_counter
    rates_by_iteration: dict[BenchmarkIteration, list[float]] = {}
    for iteration in iterations + reference_iterations:
        iteration()
        rates_by_iteration[iteration] = []
    for _ in range(ROUND_COUNT):
        for iteration, rates in rates_by_iteration.items():
            rates.append(_measure_rate(iteration, seconds, clock))
        stage.advance()

    def compute_best_rate(configurations: Sequence[BenchmarkIteration]) -> float:
        return max(median(rates_by_iteration[iteration]) for iteration in configurations)

    rate = compute_best_rate(iterations)
    reference_rate = compute_best_rate(reference_iterations) if has_reference else None
    return {
        "job": benchmark.label,
        "steps_per_second": rate,
        "peer": benchmark.reference_label,
        "peer_package": benchmark.reference_package,
        "peer_steps_per_second": reference_rate,
        "ratio": None if reference_rate is None else rate / reference_rate,
    }


def _measure_rate(
    iteration: BenchmarkIteration, seconds: float, clock: Callable[[], float]
) -> float:
    """Return the steps per second of at least one call, and of at least `seconds` of calls."""
    start_time = clock()
    step_count = iteration()
    while clock() - start_time < seconds:
        step_count += iteration()
    return step_count / (clock() - start_time)
