"""The training loop for any network of M: its state, its step and its loss."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from secondsight.core.devices import (
    Devices,
    replicate,
    select_devices,
    shard_function,
    to_local_device,
    uses_accelerator,
)
from secondsight.core.precision import use_32_bit
from secondsight.core.pytrees import tree_set, tree_take
from secondsight.core.schema import stored_as
from secondsight.forward_models.family import (
    Belief,
    Family,
    SupportsUnitCounting,
    compute_log_loss,
)
from secondsight.metacog.networks.adapter import PendingEdit, defer_weight_fitting
from secondsight.metacog.networks.layers import cast_hidden_layers
from secondsight.metacog.settings import TrainingSettings
from secondsight.metacog.training.optimizer import apply_gradient, init_optimizer_state
from secondsight.metacog.training.protocols import Example, ExampleGenerator

STEPS_PER_REPORT = 25
# Groups of chains take turns as the batch, so that successive batches are independent.
CHAIN_GROUP_COUNT = 8
# An L2 penalty on the output belief, which would otherwise grow along a chain of outputs.
BELIEF_PENALTY = 1e-4


@stored_as(network="network", optimizer_state="optimizer", chain_states="lanes")
class TrainState(NamedTuple):
    """Everything that a training step changes, and so everything that a checkpoint needs.

    Attributes:
        network: The parameters.
        optimizer_state: The moments and step counts of Muon and Adam.
        chain_states: The generator's state for each of `CHAIN_GROUP_COUNT * batch_size` chains.
    """

    network: PyTree
    optimizer_state: PyTree
    chain_states: PyTree


class TrainReport(NamedTuple):
    """What `train` yields.

    Attributes:
        step: The number of completed steps.
        loss: The mean loss since the previous report.
        state: The state after those steps.
    """

    step: int
    loss: float
    state: TrainState

    @property
    def network(self) -> PyTree:
        """The network after `step` steps."""
        return self.state.network


@use_32_bit
def train(
    family: Family,
    network: PyTree,
    teacher: ExampleGenerator,
    settings: TrainingSettings,
    key: PRNGKeyArray,
    *,
    resume_from: TrainReport | None = None,
) -> Iterator[TrainReport]:
    """Train a network, data-parallel over the devices that can share a batch equally.

    Args:
        family: Evaluates the beliefs that the network returns.
        network: A pytree, such as a Flax module, that is callable as `network(belief, argument)`
            and returns a belief. All of its leaves are trained.
        teacher: Samples the examples.
        settings: The number of steps, the batch size and the learning rate.
        key: Determines all examples.
        resume_from: A report from an earlier call with the same arguments. The results are those
            of an uninterrupted call. It is yielded first, unless its step is 0.

    Yields:
        A report every `STEPS_PER_REPORT` steps, and after the last step.
    """
    devices = select_devices(settings.batch_size, "the batch")
    if resume_from is None:
        resume_from = TrainReport(0, 0.0, init_train_state(network, teacher, settings, key))
    if resume_from.step > 0:
        yield resume_from
    generator, state = replicate((teacher, resume_from.state), devices)
    run_steps = _run_steps_on_device if uses_accelerator() else _run_steps_from_host
    for start in range(resume_from.step, settings.steps, STEPS_PER_REPORT):
        stop = min(start + STEPS_PER_REPORT, settings.steps)
        state, losses = run_steps(family, generator, settings, devices, state, key, start, stop)
        mean_loss = float(np.mean(jax.device_get(losses)[: stop - start]))
        yield TrainReport(stop, mean_loss, to_local_device(state))


@use_32_bit
@partial(jax.jit, static_argnames="settings")
def init_train_state(
    network: PyTree, generator: ExampleGenerator, settings: TrainingSettings, key: PRNGKeyArray
) -> TrainState:
    """Return the state from which `train` starts, given the same arguments."""
    init_key, _ = jax.random.split(key)
    chain_keys = jax.random.split(init_key, CHAIN_GROUP_COUNT * settings.batch_size)
    return TrainState(
        network=network,
        optimizer_state=init_optimizer_state(network, settings),
        chain_states=jax.vmap(generator.init_state)(chain_keys),
    )


def iterate_example_batches(
    generator: ExampleGenerator, settings: TrainingSettings, key: PRNGKeyArray
) -> Iterator[Example]:
    """Yield a batch for each step, to train a network outside JAX.

    The batches equal those of `train` with the same arguments, if `generator` ignores its state.
    """
    for step in range(settings.steps):
        yield _sample_stateless_batch(generator, settings, key, step)


def get_training_dtype() -> DTypeLike:
    """Return the dtype of M's hidden layers in training. Stored weights are always float32."""
    return jnp.bfloat16 if uses_accelerator() else jnp.float32


@partial(jax.jit, static_argnames=("settings", "devices"))
def _run_step(
    family: Family,
    generator: ExampleGenerator,
    settings: TrainingSettings,
    devices: Devices,
    state: TrainState,
    key: PRNGKeyArray,
    step: Int[Array, ""],
) -> tuple[TrainState, Float[Array, ""]]:
    """Sample an example from each chain of a group, update the network, and advance the chains."""

    def process_shard(
        generator: ExampleGenerator,
        network: PyTree,
        chain_states: PyTree,
        sample_keys: Array,
        update_keys: Array,
    ) -> tuple[PyTree, Float[Array, ""], PyTree]:
        chain_states, examples = jax.vmap(generator.sample_example)(sample_keys, chain_states)
        (loss, outputs), gradient = _compute_batch_gradient(network, family, examples)
        chain_states = jax.vmap(generator.update_state)(update_keys, chain_states, outputs)
        return chain_states, loss, gradient

    process_batch = shard_function(
        process_shard, devices, in_axes=(None, None, 0, 0, 0), out_axes=(0, None, None)
    )
    rows = step % CHAIN_GROUP_COUNT * settings.batch_size + jnp.arange(settings.batch_size)
    sample_keys, update_keys = _derive_step_keys(key, step, settings.batch_size)
    group_states, loss, gradient = process_batch(
        generator, state.network, tree_take(state.chain_states, rows), sample_keys, update_keys
    )
    network, optimizer_state = apply_gradient(
        state.network, gradient, state.optimizer_state, settings
    )
    chain_states = tree_set(state.chain_states, rows, group_states)
    return TrainState(network, optimizer_state, chain_states), loss


def _compute_batch_gradient(
    network: PyTree, family: Family, examples: Example
) -> tuple[tuple[Float[Array, ""], Belief], PyTree]:
    """Return the result of `_compute_batch_loss`, and its gradient."""
    if uses_accelerator() or not isinstance(family, SupportsUnitCounting):
        return jax.value_and_grad(_compute_batch_loss, has_aux=True)(network, family, examples)
    # One example at a time skips its unused units, and stays in the CPU's cache.
    compute_gradient = jax.value_and_grad(_compute_example_loss, has_aux=True)
    (losses, outputs), gradients = jax.lax.map(partial(compute_gradient, network, family), examples)
    return (losses.mean(), outputs), jax.tree.map(lambda leaf: leaf.mean(axis=0), gradients)


def _compute_batch_loss(
    network: PyTree, family: Family, examples: Example
) -> tuple[Float[Array, ""], Belief]:
    """Return the mean loss, and the network's output for each example."""
    network = cast_hidden_layers(network, get_training_dtype())
    losses, outputs = jax.vmap(partial(_compute_example_loss, network, family))(examples)
    return losses.mean(), outputs


def _compute_example_loss(
    network: PyTree, family: Family, example: Example
) -> tuple[Float[Array, ""], Belief]:
    """Return F's weighted log loss on the targets plus the belief penalty, and the output."""
    output = defer_weight_fitting(network)(example.belief, example.argument)
    if isinstance(output, PendingEdit):
        # A gradient through an adapter's weight fitting would be slow and noisy, so the loss is
        # on the logits that the fit approximates.
        logits = output.compute_logits(example.targets.points)
        penalized_values = output.edited_logits
        belief = jax.lax.stop_gradient(output).fit_weights()
    else:
        logits = family.logits(output, example.targets.points)
        penalized_values = output
        belief = output
    log_loss = (compute_log_loss(logits, example.targets) * example.weights).mean()
    flat_values, _ = ravel_pytree(penalized_values)
    return log_loss + BELIEF_PENALTY * (flat_values**2).mean(), belief


def _derive_step_keys(
    key: PRNGKeyArray, step: Int[Array, ""], batch_size: int
) -> tuple[Array, Array]:
    """Derive each chain's keys for `sample_example` and `update_state` from `train`'s key."""
    _, loop_key = jax.random.split(key)  # the first is for `init_train_state`
    sample_keys, update_keys = jax.random.split(jax.random.fold_in(loop_key, step), (2, batch_size))
    return sample_keys, update_keys


@partial(jax.jit, static_argnames="settings")
def _sample_stateless_batch(
    generator: ExampleGenerator, settings: TrainingSettings, key: PRNGKeyArray, step: Array
) -> Example:
    sample_keys, _ = _derive_step_keys(key, step, settings.batch_size)
    chain_states = jax.vmap(generator.init_state)(sample_keys)
    _, examples = jax.vmap(generator.sample_example)(sample_keys, chain_states)
    return examples


def _run_steps_from_host(
    family: Family,
    generator: ExampleGenerator,
    settings: TrainingSettings,
    devices: Devices,
    state: TrainState,
    key: PRNGKeyArray,
    start: int,
    stop: int,
) -> tuple[TrainState, list[Float[Array, ""]]]:
    """Dispatch each step separately: CPU convolutions are ten times slower in a compiled loop."""
    losses = []
    for step in range(start, stop):
        state, loss = _run_step(family, generator, settings, devices, state, key, step)
        losses.append(loss)
        # Every queued step holds its scratch memory, so stay only one ahead of the device.
        jax.block_until_ready(losses[-2:-1])
    return state, losses


@partial(jax.jit, static_argnames=("settings", "devices"))
def _run_steps_on_device(
    family: Family,
    generator: ExampleGenerator,
    settings: TrainingSettings,
    devices: Devices,
    state: TrainState,
    key: PRNGKeyArray,
    start: Int[Array, ""],
    stop: Int[Array, ""],
) -> tuple[TrainState, Float[Array, "steps_per_report"]]:
    """Run steps `start` to `stop - 1` in one dispatch. The losses are padded with zeros."""

    def run_and_record(step: Array, carry: tuple[TrainState, Array]) -> tuple[TrainState, Array]:
        state, losses = carry
        state, loss = _run_step(family, generator, settings, devices, state, key, step)
        return state, losses.at[step - start].set(loss)

    return jax.lax.fori_loop(start, stop, run_and_record, (state, jnp.zeros(STEPS_PER_REPORT)))
