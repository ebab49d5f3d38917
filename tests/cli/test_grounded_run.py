"""Whole runs from the command line."""

import json
import subprocess
import sys
import time

import pytest

from secondsight import Mind
from secondsight.cli import main
from secondsight.forward_models.polytope.family import PolytopeFamily

# A small MLP and two colors also show that no stage depends on the default family or palette.
RUN_ARGUMENTS = [
    *("run", "--preset", "smoke", "--seed", "5", "--grounded", "--family", "mlp"),
    *("--model.size", "8", "--model.neurons", "8"),
    *("--editor.batch", "2", "--operators.batch", "2", "--reviser.batch", "2"),
    *("--practice.beliefs", "2", "--practice.lives", "1", "--practice.searches", "2"),
]
MAIN_WITHOUT_SIMULATOR = """
import sys
sys.modules["secondsight.envs"] = sys.modules["secondsight.sim"] = None
from secondsight.cli import main
sys.exit(main())
"""


@pytest.mark.long
@pytest.mark.optimized
@pytest.mark.slow
def test_grounded_run_killed_and_resumed_without_simulator_matches_uninterrupted_run(tmp_path):
    def start_python(*arguments):
        return subprocess.Popen(
            [sys.executable, *arguments], cwd=tmp_path, stdout=subprocess.PIPE, text=True
        )

    log_path = str(tmp_path / "log.npz")
    assert main(["log", log_path, "--changes", "48", "--colors", "2", "--seed", "5"]) == 0
    arguments = [*RUN_ARGUMENTS, "--log", log_path, "--train-only", "--out", "resumed"]
    killed = start_python("-c", MAIN_WITHOUT_SIMULATOR, *arguments)
    while not any(tmp_path.glob("resumed/checkpoints/*.safetensors")):
        assert killed.poll() is None
        time.sleep(0.2)
    killed.kill()
    killed.communicate()

    arguments = ["run", "--resume", "resumed", "--train-only"]
    resumed = start_python("-c", MAIN_WITHOUT_SIMULATOR, *arguments)
    output, _ = resumed.communicate()
    assert "Saved a grounded model" in output
    assert resumed.returncode == 0

    # Started only now, so that it reads the compilation cache instead of compiling the same code.
    uninterrupted = start_python("-m", "secondsight", *RUN_ARGUMENTS, "--model.colors", "2")
    output, _ = uninterrupted.communicate()
    assert "Fixations to recover" in output
    assert uninterrupted.returncode == 0

    expected_directory = tmp_path / "runs" / "1"
    actual_directory = tmp_path / "resumed"
    for name in "config.json", "model.json", "model.safetensors":
        assert (actual_directory / name).read_bytes() == (expected_directory / name).read_bytes()
    expected = json.loads((expected_directory / "metrics.json").read_text())
    actual = json.loads((actual_directory / "metrics.json").read_text())
    assert actual == {key: expected[key] for key in ("training", "experience", "curves")}
    assert actual["training"] == "grounded"
    config = json.loads((expected_directory / "config.json").read_text())
    assert (config["seed"], config["model"]["colors"], config["editor"]["steps"]) == (5, 2, 50)


@pytest.mark.long
@pytest.mark.slow
@pytest.mark.parametrize("training", ["supervised", "grounded"])
def test_smoke_run_of_default_family_writes_model_and_report(tmp_path, training):
    flags = ["--grounded"] if training == "grounded" else []
    assert main(["run", "--preset", "smoke", "--out", str(tmp_path), *flags]) == 0
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert metrics["training"] == training
    assert metrics["edit"]["wrong"]["value"] < metrics["edit"]["no_edit"]["wrong"]["value"]
    assert "scripted" in (tmp_path / "report.html").read_text()
    assert isinstance(Mind.load(tmp_path).model.family, PolytopeFamily)
