import os

import numpy as np
import pytest

from secondsight.core.compilation import enable_gpu_determinism
from secondsight.experiments.bench import gpu_results
from secondsight.experiments.bench.device_agreement import compute_agreement


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", "--xla_gpu_deterministic_ops=true"),
        ("--xla_dump_to=here", "--xla_dump_to=here --xla_gpu_deterministic_ops=true"),
        ("--xla_gpu_deterministic_ops=false", "--xla_gpu_deterministic_ops=false"),
    ],
)
def test_enable_gpu_determinism_keeps_existing_flags(monkeypatch, flags, expected):
    monkeypatch.setenv("XLA_FLAGS", flags)
    enable_gpu_determinism()
    assert os.environ["XLA_FLAGS"] == expected


@pytest.mark.parametrize(
    ("mismatch_count", "value", "expected"),
    [(1, 1.0, True), (2, 1.0, False), (2, np.nan, False), (1000, 0.01, True)],
)
def test_compute_agreement_allows_rare_or_small_differences(mismatch_count, value, expected):
    actual = np.where(np.arange(1000) < mismatch_count, value, 0)
    assert compute_agreement(actual, np.zeros(1000)).is_acceptable is expected


def test_main_writes_nothing_without_a_gpu(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", os.environ.copy())
    monkeypatch.setattr("sys.argv", ["gpu_results"])
    monkeypatch.setattr(gpu_results, "uses_accelerator", lambda: False)
    assert gpu_results.main() == 2
    assert "finds no GPU" in capsys.readouterr().err
    assert not any(tmp_path.iterdir())
