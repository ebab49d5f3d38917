import os
import re
import sys
from typing import get_args

import pytest

from secondsight.cli import main
from secondsight.experiments.bench.latency_cases import CASE_BUILDERS
from secondsight.experiments.bench.throughput import BENCHMARKS
from secondsight.experiments.command_settings import BenchJob


def test_bench_jobs_match_the_registries():
    assert set(get_args(BenchJob)) == {*CASE_BUILDERS, *BENCHMARKS, "training"}


@pytest.mark.long
@pytest.mark.slow
def test_bench_prints_timings_and_the_install_command_of_an_absent_reference(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "minigrid", None)
    monkeypatch.setenv("COLUMNS", "150")
    monkeypatch.setattr(os, "environ", os.environ.copy())
    assert main(["bench", "--jobs", "single", "pure", "--seconds", "0"]) == 0
    output = " ".join(capsys.readouterr().out.split())
    assert "pip install minigrid" in output
    assert "simulate different worlds" in output
    assert re.search(r"a life 200 fixations [\d.]+ [\d.,]+ [\d.]+x [\d.]+x", output)


@pytest.mark.slow
def test_bench_prints_an_adapter_beside_its_native_interface(monkeypatch, capsys):
    monkeypatch.setitem(BENCHMARKS, "adapters", BENCHMARKS["adapters"][:1])  # it compiles nothing
    monkeypatch.setenv("COLUMNS", "150")
    monkeypatch.setattr(os, "environ", os.environ.copy())
    monkeypatch.setattr("secondsight.cli.commands.disable_compilation_cache", lambda: None)
    assert main(["bench", "--jobs", "adapters", "--seconds", "0"]) == 0
    output = " ".join(capsys.readouterr().out.split())
    assert re.search(r"FlatObservation, batch of 1 [\d,]+ gymnasium\.make [\d,]+ [\d.]+x", output)
