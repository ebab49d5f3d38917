"""Distributed training, with real processes on the loopback interface."""

import os
import socket
import subprocess
import sys
import time

import numpy as np
import pytest
from safetensors.numpy import load_file

from secondsight.cli import main
from secondsight.core.progress import Progress
from secondsight.core.settings import load_settings
from secondsight.experiments.rl import run_rl
from secondsight.experiments.rl_settings import RlSettings

pytestmark = pytest.mark.slow

RL_ARGUMENTS = [
    *("rl", "--seeds", "1", "--episodes", "1", "--ppo.envs", "16", "--ppo.minibatches", "2"),
    *("--no-planners", "--env.colors", "3", "--network.width", "8", "--network.memory", "4"),
]
SHORT_RL_ARGUMENTS = [*RL_ARGUMENTS, "--ppo.steps", "2048"]
RUN_ARGUMENTS = [
    *("run", "--preset", "smoke", "--train-only"),
    *("--family", "grid", "--model.size", "8", "--operators.steps", "4"),
]
POLICY_PATH = "seed-0/policy.safetensors"
# Every network is trained by the same data-parallel step, so one of them is enough here. The
# discovered operators also need the log's generation, segmentation and clustering to be sharded.
MAIN_WITH_OPERATOR_TRAINING_ONLY = """
import sys
from unittest.mock import Mock
from secondsight.cli import main
from secondsight.experiments import pipeline, simulated_data

simulated_data.SimulatedData = Mock()
pipeline.train_network = lambda network, *_, **__: pipeline.TrainedNetwork(network, [])
pipeline.fit_post_training_heads = lambda model, *_, **__: model
sys.exit(main())
"""
COMMAND = [sys.executable, "-c", MAIN_WITH_OPERATOR_TRAINING_ONLY]


@pytest.fixture
def start_two_processes(tmp_path):
    """A function that starts processes 0 and 1.

    Process N works in the directory `tmp_path/N`, and its standard error goes to `tmp_path/N.txt`.
    """
    processes = []

    def start_processes(*arguments, worker_arguments=()):
        with socket.create_server(("127.0.0.1", 0)) as server:
            _, free_port = server.getsockname()
        cluster_arguments = ["--coordinator", f"127.0.0.1:{free_port}", "--processes", "2"]
        for index, own_arguments in enumerate([(), worker_arguments]):
            directory = tmp_path / str(index)
            directory.mkdir()
            command = [*COMMAND, *arguments, *own_arguments, *cluster_arguments]
            with (tmp_path / f"{index}.txt").open("w") as error_file:
                process = subprocess.Popen(
                    [*command, "--process", str(index)], cwd=directory, stderr=error_file
                )
            processes.append(process)
        return processes

    yield start_processes
    for process in processes:
        process.kill()
        process.wait()


def assert_tensors_close(actual_path, expected_path, *, key_prefix=""):
    actual = load_file(actual_path)
    expected = {
        key: tensor
        for key, tensor in load_file(expected_path).items()
        if key.startswith(key_prefix)
    }
    assert expected
    for key, tensor in expected.items():
        np.testing.assert_allclose(
            actual[key].astype(float), tensor.astype(float), atol=1e-4, err_msg=key
        )


def test_coordinator_port_in_use_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        _, port = server.getsockname()
        address = f"127.0.0.1:{port}"
        command = [sys.executable, "-m", "secondsight", *RUN_ARGUMENTS, "--coordinator", address]
        process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 2
    assert f"cannot listen at {address}" in process.stderr
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "weights_path", "key_prefix"),
    [
        pytest.param(SHORT_RL_ARGUMENTS, POLICY_PATH, "", id="rl"),
        pytest.param(
            RUN_ARGUMENTS, "model.safetensors", "operators", id="run", marks=pytest.mark.long
        ),
    ],
)
def test_two_processes_match_one_and_only_primary_writes(
    start_two_processes, tmp_path, arguments, weights_path, key_prefix
):
    processes = start_two_processes(*arguments, "--out", "distributed")
    subprocess.run([*COMMAND, *arguments, "--out", tmp_path / "single"], check=True)
    assert [process.wait(timeout=1500) for process in processes] == [0, 0]
    assert not any((tmp_path / "1").iterdir())
    assert_tensors_close(
        tmp_path / "0" / "distributed" / weights_path,
        tmp_path / "single" / weights_path,
        key_prefix=key_prefix,
    )


@pytest.mark.long
def test_lost_process_is_reported_and_checkpoint_resumes_on_one_device(
    start_two_processes, tmp_path
):
    primary, worker = start_two_processes(
        *RL_ARGUMENTS, "--ppo.steps", "10000000000", "--out", "rl"
    )
    directory = tmp_path / "0" / "rl"
    deadline = time.monotonic() + 900
    while not (directory / "seed-0" / "checkpoint.safetensors").exists():
        assert primary.poll() is None
        assert time.monotonic() < deadline
        time.sleep(0.2)
    worker.kill()
    assert primary.wait(timeout=300) == 2
    assert "the distributed run failed" in (tmp_path / "0.txt").read_text()

    update_counts = []

    def interrupt_after_one_update(_name, update_count, _total):
        update_counts.append(update_count)
        if len(update_counts) == 3:
            raise KeyboardInterrupt

    settings = load_settings(directory, RlSettings)
    with pytest.raises(KeyboardInterrupt):
        run_rl(settings, directory, resume=True, progress=Progress(interrupt_after_one_update))
    _, restored_count, next_count = update_counts
    assert restored_count > 0
    assert next_count == restored_count + 1


def test_processes_with_different_settings_refuse_to_start(start_two_processes, tmp_path):
    processes = start_two_processes(*RUN_ARGUMENTS, worker_arguments=("--seed", "1"))
    assert all(process.wait(timeout=600) != 0 for process in processes)
    error_output = "".join(path.read_text() for path in tmp_path.glob("*.txt"))
    assert "differ in their settings" in error_output
    assert not any((tmp_path / "0").iterdir())


@pytest.mark.long
def test_one_process_with_indivisible_device_count_matches_one_device(tmp_path):
    command = [
        sys.executable,
        "-m",
        "secondsight",
        *SHORT_RL_ARGUMENTS,
        "--out",
        tmp_path / "three",
    ]
    subprocess.run(command, env=os.environ | {"JAX_NUM_CPU_DEVICES": "3"}, check=True)
    assert main([*SHORT_RL_ARGUMENTS, "--out", str(tmp_path / "one")]) == 0
    assert_tensors_close(tmp_path / "three" / POLICY_PATH, tmp_path / "one" / POLICY_PATH)
