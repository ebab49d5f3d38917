"""The sine MLP in PyTorch, for the `nfn` editor and the benchmark. PyTorch is optional."""

import jax
import numpy as np
import torch
from jaxtyping import PyTree

from secondsight.forward_models.siren import Layers

# These match the optimizer of `NetworkFamily.learn`.
ADAM_BETAS = (0.77, 0.97)
ADAM_EPSILON = 2e-4


def convert_to_torch(tree: PyTree, *, device: str = "cpu") -> PyTree:
    """Copy each array of `tree` to a PyTorch tensor on `device`."""
    return jax.tree.map(lambda leaf: torch.from_numpy(np.array(leaf)).to(device), tree)


def compute_logits(layers: Layers, points: torch.Tensor) -> torch.Tensor:
    """Evaluate F.

    Args:
        layers: One MLP, or a batch with leading axes, as PyTorch tensors.
        points: Shape [..., n, 2].

    Returns:
        Logits of shape [..., n, colors].
    """
    *hidden_layers, output_layer = layers
    activations = points
    for layer in hidden_layers:
        activations = torch.sin(activations @ layer.weight.mT + layer.bias[..., None, :])
    return activations @ output_layer.weight.mT + output_layer.bias[..., None, :]


def fit_mlp(
    initial_layers: Layers,
    points: torch.Tensor,
    sensations: torch.Tensor,
    *,
    steps: int,
    batch_size: int,
    learning_rate: float,
) -> Layers:
    """Fit one MLP to fixations, with the batches and the optimizer of `NetworkFamily.learn`.

    Args:
        initial_layers: The initialization, as PyTorch tensors. It is not modified.
        points: The fixated points, of shape [n, 2].
        sensations: The color index at each point, as int64.
        steps: The number of Adam steps, which cycle through the batches in order.
        batch_size: The number of fixations per step.
        learning_rate: The initial rate, which decays linearly to zero.

    Returns:
        The fitted layers.
    """
    layers = jax.tree.map(lambda tensor: tensor.clone().requires_grad_(), initial_layers)
    *hidden_layers, output_layer = layers
    optimizer = torch.optim.Adam(
        jax.tree.leaves(layers), learning_rate, ADAM_BETAS, ADAM_EPSILON, fused=True
    )
    batches = list(zip(points.split(batch_size), sensations.split(batch_size), strict=True))
    for step in range(steps):
        activations, labels = batches[step % len(batches)]
        # `compute_logits` would need more operations, and this loop is benchmarked.
        for layer in hidden_layers:
            activations = torch.nn.functional.linear(activations, layer.weight, layer.bias).sin()
        optimizer.zero_grad()
        logits = torch.nn.functional.linear(activations, output_layer.weight, output_layer.bias)
        torch.nn.functional.cross_entropy(logits, labels).backward()
        optimizer.param_groups[0]["lr"] = learning_rate * (1 - step / steps)
        optimizer.step()
    return layers
