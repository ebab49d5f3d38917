"""The optimizer of M's networks: Muon (Jordan et al., 2024) for hidden matrices, otherwise Adam.

Optax receives the parameters as a list in the order of their stored keys. The optimizer state in
a checkpoint, and the rounding of the gradient norm, then do not depend on Python attribute names.
"""

import jax.numpy as jnp
import optax
from jaxtyping import Array, PyTree
from optax.contrib import MuonDimensionNumbers

from secondsight.core.tensors import flatten_by_stored_key, unflatten_by_stored_key
from secondsight.metacog.settings import TrainingSettings

_WARMUP_STEPS = 30
_DECAY_FRACTION = 0.7
_MAX_GRADIENT_NORM = 1.0
# Muon's steps have a fixed size, which is too coarse for layers that are initialized to zero. Such
# a layer has one of these in its stored key, which for a user's network is its attribute path.
_ZERO_INITIALIZED_NAMES = ("film", "amounts")


def compute_learning_rate_scale(step: int | Array, step_count: int) -> Array:
    """Return the fraction of the peak learning rate at `step`.

    It rises linearly for 30 steps, and falls linearly to 0 over the last 70% of `step_count`.
    """
    warmup = (step + 1) / _WARMUP_STEPS
    decay = (1 - step / step_count) / _DECAY_FRACTION
    return jnp.minimum(jnp.minimum(warmup, decay), 1)


def init_optimizer_state(network: PyTree, settings: TrainingSettings) -> PyTree:
    """Return the optimizer's state before the first update of `network`."""
    parameters = flatten_by_stored_key(network)
    return _build_optimizer(parameters, settings).init(list(parameters.values()))


def apply_gradient[Network](
    network: Network, gradient: Network, optimizer_state: PyTree, settings: TrainingSettings
) -> tuple[Network, PyTree]:
    """Take one optimizer step.

    Args:
        network: The current parameters.
        gradient: The gradient of the loss, with the structure of `network`.
        optimizer_state: A result of `init_optimizer_state` or of this function.
        settings: Determines the learning rate.

    Returns:
        The updated network and optimizer state.
    """
    parameters = flatten_by_stored_key(network)
    leaves = list(parameters.values())
    gradient_leaves = list(flatten_by_stored_key(gradient).values())
    optimizer = _build_optimizer(parameters, settings)
    updates, optimizer_state = optimizer.update(gradient_leaves, optimizer_state, leaves)
    updated_parameters = dict(zip(parameters, optax.apply_updates(leaves, updates), strict=True))
    return unflatten_by_stored_key(network, updated_parameters), optimizer_state


def get_muon_dimensions(stored_key: str, axis_count: int) -> MuonDimensionNumbers | None:
    """Return the axes by which Muon treats a parameter as a matrix, or None to use Adam for it."""
    is_zero_initialized = any(name in stored_key for name in _ZERO_INITIALIZED_NAMES)
    if axis_count < 2 or is_zero_initialized:
        return None
    return MuonDimensionNumbers(reduction_axis=tuple(range(axis_count - 1)), output_axis=-1)


def _build_optimizer(
    parameters: dict[str, Array], settings: TrainingSettings
) -> optax.GradientTransformation:
    def get_learning_rate(step: Array) -> Array:
        return settings.learning_rate * compute_learning_rate_scale(step, settings.steps)

    muon = optax.contrib.muon(
        get_learning_rate,
        beta=0.9,
        adam_learning_rate=lambda step: get_learning_rate(step) / 2,
        adam_b2=0.99,
        muon_weight_dimension_numbers=[
            get_muon_dimensions(key, parameter.ndim) for key, parameter in parameters.items()
        ],
    )
    return optax.chain(optax.clip_by_global_norm(_MAX_GRADIENT_NORM), muon)
