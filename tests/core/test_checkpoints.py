from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from secondsight import InputError
from secondsight.core.checkpoints import Checkpoint


@pytest.fixture
def path(tmp_path):
    return tmp_path / "editor.safetensors"


def build_state(network=1.0, optimizer=1.0):
    """The simulation state is infinite, which a checkpoint must accept."""
    values = {"network": network, "optimizer": optimizer, "simulation": np.inf}
    return {name: np.float32([value]) for name, value in values.items()}


def test_restore_returns_the_initial_values_without_a_file(path):
    assert Checkpoint(path).restore("initial", {"step": 0}) == ("initial", {"step": 0})


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_save_on_a_full_disk_names_the_file_and_keeps_the_previous_one(path):
    checkpoint = Checkpoint(path)
    checkpoint.save(build_state(network=2.0), {"step": 1})
    path.with_name(".editor.safetensors.partial").symlink_to("/dev/full")
    with pytest.raises(OSError, match=r"No space left on device: '.*/editor\.safetensors'"):
        checkpoint.save(build_state(network=3.0), {"step": 2})
    state, metadata = checkpoint.restore(build_state(), {})
    assert state["network"].tolist() == [2]
    assert metadata == {"step": 1}
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("name", ["network", "optimizer"])
def test_save_keeps_the_last_finite_state(path, name):
    checkpoint = Checkpoint(path)
    checkpoint.save(build_state(network=2.0), {"step": 1})
    with pytest.raises(InputError, match=f"diverged.*{name}"):
        checkpoint.save(build_state(**{name: np.nan}), {"step": 2})
    state, metadata = checkpoint.restore(build_state(), {"step": 0})
    assert state["network"].tolist() == [2]
    assert metadata == {"step": 1}


def test_restore_rejects_a_flipped_bit(path):
    checkpoint = Checkpoint(path)
    checkpoint.save(build_state(), {})
    contents = bytearray(path.read_bytes())
    contents[-4] ^= 1
    path.write_bytes(contents)
    with pytest.raises(InputError, match="checksum"):
        checkpoint.restore(build_state(), {})


def test_restore_opens_version_1_unless_nonfinite(path):
    header = {"notes": '{"version": 1, "curve": [[25, 0.5]]}'}
    safetensors.numpy.save_file(build_state(network=3.0), path, header)
    state, metadata = Checkpoint(path).restore(build_state(), {"curve": []})
    assert state["network"].tolist() == [3]
    assert metadata == {"curve": [[25, 0.5]]}

    safetensors.numpy.save_file(build_state(network=np.nan), path, header)
    with pytest.raises(InputError, match="not finite"):
        Checkpoint(path).restore(build_state(), {"curve": []})
