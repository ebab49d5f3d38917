"""The MLP family of F: a network with sine activations (SIREN: Sitzmann et al., 2020)."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, PRNGKeyArray

from secondsight.core.errors import InputError
from secondsight.core.fixations import Fixations
from secondsight.core.precision import use_32_bit_methods, use_float32_matmul
from secondsight.core.pytrees import tree_take
from secondsight.core.schema import stored_as
from secondsight.forward_models.family import Scalar, compute_prior_logits
from secondsight.forward_models.network import NetworkFamily

# Bounds of the uniform distributions of random initial weights.
_FIRST_LAYER_BOUND = 6.0
_SECOND_LAYER_BOUND = 4.0  # before division by the square root of the width
_REPTILE_SCENES_PER_ROUND = 8

_SINE_FIT_ANGLES = np.pi * np.cos(np.linspace(0, np.pi, 512))
_SINE_ODD_COEFFICIENTS = np.polynomial.polynomial.polyfit(
    _SINE_FIT_ANGLES, np.sin(_SINE_FIT_ANGLES), range(1, 13, 2)
)[1::2].tolist()
# The leading bits of 2 pi, few enough that its multiples are exact (Cody and Waite, 1980).
_TWO_PI_HIGH = 6.28125


@jax.custom_jvp
def compute_sine(angles: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Approximate the sine by a polynomial, to within 1e-6 for angles up to 1,000 radians.

    XLA vectorizes this on a CPU. With `jnp.sin`, fitting an MLP takes four times as long.
    """
    turns = jnp.round(angles / (2 * np.pi))
    reduced = angles - turns * _TWO_PI_HIGH - turns * (2 * np.pi - _TWO_PI_HIGH)
    return reduced * jnp.polyval(jnp.array(_SINE_ODD_COEFFICIENTS[::-1]), reduced**2)


compute_sine.defjvps(lambda tangent, _, angles: tangent * compute_sine(angles + np.pi / 2))


@stored_as(weight="weight", bias="bias")
class Layer(NamedTuple):
    """A dense layer. As in PyTorch, `weight` has a row for each output neuron."""

    weight: Float[Array, "*batch outputs inputs"]
    bias: Float[Array, "*batch outputs"]


Layers = tuple[Layer, ...]
"""A belief of `MlpFamily`: the hidden layers, then the output layer."""


@dataclass(frozen=True)
@use_32_bit_methods
class MlpFamily(NetworkFamily):
    """Two hidden layers with sine activations, and a linear output layer.

    Attributes:
        colors: The size of the palette.
        width: The number of neurons in each hidden layer.
        initialization: The flattened hidden layers of the blank belief. If it is empty, they are
            drawn from a fixed seed.
    """

    colors: int = 7
    width: int = 32
    initialization: tuple[float, ...] = field(default=(), repr=False)

    def __post_init__(self) -> None:
        weight_count = len(self._get_weight_bounds())
        if len(self.initialization) not in (0, weight_count):
            raise InputError(
                f"the initialization must have {weight_count} weights, "
                f"got {len(self.initialization)}"
            )

    def blank(self) -> Layers:
        """Return the shared initial weights, which predict the prior at every point."""
        if self.initialization:
            return self._build_layers(jnp.asarray(self.initialization, float))
        bounds = self._get_weight_bounds()
        # NumPy guarantees that RandomState's stream never changes.
        samples = np.random.RandomState(0).uniform(-1, 1, len(bounds))
        return self._build_layers(jnp.asarray(samples * bounds, float))

    def sample_initial_belief(self, key: PRNGKeyArray) -> Layers:
        """Draw initial weights that are independent of `blank()`, and also predict the prior."""
        bounds = self._get_weight_bounds()
        return self._build_layers(jax.random.uniform(key, bounds.shape, minval=-1) * bounds)

    @use_float32_matmul
    def logits(self, belief: Layers, points: Float[Array, "n 2"]) -> Float[Array, "colors n"]:
        """Evaluate all layers at `points`."""
        output_layer = belief[-1]
        activations = self.compute_activations(belief, points)
        return output_layer.weight @ activations + output_layer.bias[:, None]

    @use_float32_matmul
    def compute_activations(
        self, belief: Layers, points: Float[Array, "n 2"]
    ) -> Float[Array, "units n"]:
        """Evaluate all layers of `belief` except the last."""
        activations = points.T
        for layer in belief[:-1]:
            activations = compute_sine(layer.weight @ activations + layer.bias[:, None])
        return activations

    def apply_dropout(self, belief: Layers, key: PRNGKeyArray, *, rate: Scalar) -> Layers:
        """Drop each neuron of the last hidden layer with probability `rate`; rescale the others."""
        output_layer = belief[-1]
        is_kept = jax.random.bernoulli(key, 1 - rate, (1, self.width))
        weight = output_layer.weight * is_kept / (1 - rate)
        return (*belief[:-1], output_layer._replace(weight=weight))

    def with_initialization(self, layers: Layers) -> "MlpFamily":
        """Return a copy of this family whose blank belief has the hidden layers of `layers`."""
        hidden_weights, _ = ravel_pytree(layers[:-1])
        return replace(self, initialization=tuple(hidden_weights.tolist()))

    def fit_initialization(self, scenes: Fixations, *, round_count: int) -> "MlpFamily":
        """Meta-learn an initialization from which `learn` fits well (Reptile: Nichol et al., 2018).

        Args:
            scenes: Fixations with a leading axis of scenes.
            round_count: The number of rounds. Each fits 8 scenes, and moves the initialization
                toward the mean of the results by a fraction that decays linearly from 1.

        Returns:
            A copy of this family with the new initialization.
        """
        return self.with_initialization(_run_reptile(self, scenes, round_count))

    def _get_weight_bounds(self) -> Float[np.ndarray, "weights"]:
        """Return the bound of the initial distribution of each flattened hidden weight."""
        bounds = [_FIRST_LAYER_BOUND, np.pi, _SECOND_LAYER_BOUND / self.width**0.5, 1]
        return np.repeat(np.array(bounds, np.float32), self._get_array_sizes())

    def _get_array_sizes(self) -> list[int]:
        """Return the sizes of the first layer's weight and bias, then of the second layer's."""
        return [2 * self.width, self.width, self.width**2, self.width]

    def _build_layers(self, hidden_weights: Float[Array, "weights"]) -> Layers:
        """Unflatten the hidden layers, and append an output layer that predicts the prior."""
        offsets = np.cumsum(self._get_array_sizes()[:-1])
        first_weight, first_bias, second_weight, second_bias = jnp.split(hidden_weights, offsets)
        return (
            Layer(first_weight.reshape(self.width, 2), first_bias),
            Layer(second_weight.reshape(self.width, self.width), second_bias),
            Layer(jnp.zeros((self.colors, self.width)), compute_prior_logits(self.colors)),
        )


def apply_random_symmetry(
    belief: Layers, key: PRNGKeyArray, *, permute: bool = True, flip_signs: bool = True
) -> Layers:
    """Change the weights without changing the function that they compute.

    Args:
        belief: The weights of an `MlpFamily`.
        key: Selects the permutations and signs.
        permute: Whether to reorder the neurons of each hidden layer.
        flip_signs: Whether to negate the incoming and outgoing weights of random neurons, which
            has no effect because the sine is odd.

    Returns:
        Weights of the same shapes.
    """
    layers = list(belief)
    layer_keys = jax.random.split(key, (len(layers) - 1, 2))
    for index, (permutation_key, sign_key) in enumerate(layer_keys):
        layer = layers[index]
        next_layer = layers[index + 1]
        width = len(layer.bias)
        order = jax.random.permutation(permutation_key, width) if permute else jnp.arange(width)
        signs = jax.random.rademacher(sign_key, (width,)) if flip_signs else jnp.ones(width)
        layers[index] = Layer(layer.weight[order] * signs[:, None], layer.bias[order] * signs)
        layers[index + 1] = Layer(next_layer.weight[:, order] * signs[None], next_layer.bias)
    return tuple(layers)


@partial(jax.jit, static_argnames="round_count")
def _run_reptile(family: MlpFamily, scenes: Fixations, round_count: int) -> Layers:
    def run_round(round_index: Array, initial_belief: Layers) -> Layers:
        indexes = round_index * _REPTILE_SCENES_PER_ROUND + jnp.arange(_REPTILE_SCENES_PER_ROUND)
        batch = tree_take(scenes, indexes % len(scenes.valid))
        fitted = jax.vmap(partial(family.learn, initial_belief=initial_belief))(batch)
        mean_hidden_layers = jax.tree.map(lambda leaf: leaf.mean(axis=0), fitted[:-1])
        step_size = 1 - round_index / round_count
        hidden_layers = optax.incremental_update(mean_hidden_layers, initial_belief[:-1], step_size)
        # The output layer is not updated, so that the blank belief still predicts the prior.
        return (*hidden_layers, initial_belief[-1])

    return jax.lax.fori_loop(0, round_count, run_round, family.blank())
