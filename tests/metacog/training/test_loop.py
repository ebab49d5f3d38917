"""The training loop, on a tiny network."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from secondsight.core.fixations import Fixations
from secondsight.core.geometry import lattice
from secondsight.core.pytrees import pytree_dataclass
from secondsight.core.tensors import flatten_by_stored_key
from secondsight.forward_models.grid import GridFamily
from secondsight.metacog.networks.layers import CONTEXT_SIZE, FilmBlock
from secondsight.metacog.settings import TrainingSettings
from secondsight.metacog.training import Example, init_train_state, loop, train

FAMILY = GridFamily(colors=2, size=4)
SETTINGS = TrainingSettings(steps=30, batch_size=2, learning_rate=0.05)


@pytree_dataclass
class ConstantTargetGenerator:
    """Generates random beliefs whose target is color 1 everywhere."""

    def init_state(self, key):
        return jax.random.normal(key, (2, 4, 4))

    def sample_example(self, key, state):
        targets = Fixations.from_arrays(lattice(2), jnp.ones(4, int))
        return state, Example(belief=state, argument=None, targets=targets, weights=jnp.ones(4))

    def update_state(self, key, state, output):
        return self.init_state(key)


class BlockEditor(nnx.Module):
    def __init__(self):
        self.block = FilmBlock(2, nnx.Rngs(0))

    def __call__(self, belief, argument):
        return self.block(belief.T, jnp.ones(CONTEXT_SIZE)).T.astype(jnp.float32)


def train_block_editor(*, resume_from=None):
    generator = ConstantTargetGenerator()
    key = jax.random.key(0)
    return list(train(FAMILY, BlockEditor(), generator, SETTINGS, key, resume_from=resume_from))


@pytest.fixture(scope="module")
def cpu_reports():
    return train_block_editor()


@pytest.mark.slow
def test_train_resumed_matches_uninterrupted(cpu_reports):
    actual = train_block_editor(resume_from=cpu_reports[0])
    jax.tree.map(np.testing.assert_array_equal, actual, cpu_reports)


@pytest.mark.slow
def test_train_on_accelerator_path_matches_cpu_path(cpu_reports, monkeypatch, request):
    # The dtype is read while tracing, so neither path may reuse the other's trace.
    loop._run_step.clear_cache()
    request.addfinalizer(loop._run_step.clear_cache)
    monkeypatch.setattr(loop, "uses_accelerator", lambda: True)
    reports = train_block_editor()
    assert [report.step for report in reports] == [25, 30]
    actual_losses = [report.loss for report in reports]
    expected_losses = [report.loss for report in cpu_reports]
    assert actual_losses == pytest.approx(expected_losses, abs=0.01)
    assert actual_losses != expected_losses  # bfloat16 rounds differently
    assert actual_losses[1] < actual_losses[0] / 2
    assert {leaf.dtype for leaf in jax.tree.leaves(reports[-1].network)} == {np.dtype("float32")}


def test_train_state_has_checkpoint_keys():
    state = jax.eval_shape(
        lambda key: init_train_state(BlockEditor(), ConstantTargetGenerator(), SETTINGS, key),
        jax.random.key(0),
    )
    prefixes = {key.partition(".")[0] for key in flatten_by_stored_key(state)}
    assert prefixes == {"network", "optimizer", "lanes"}
