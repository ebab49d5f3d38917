"""Load a data set of fitted MLPs in PyTorch, evaluate F, and write predicted weights to score.

    secondsight dataset mlps
    python examples/pytorch_dataset.py mlps
    secondsight dataset mlps --score predicted.safetensors

This program needs only torch and safetensors.
"""

import sys
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch.utils.data import DataLoader, StackDataset

LAYER_COUNT = 3

TensorDict = dict[str, torch.Tensor]


def load_split(directory: str, split: str) -> StackDataset:
    """Return records that are dicts, with keys such as `before.0.weight` and `operator.kind`."""
    return StackDataset(**load_file(Path(directory) / f"{split}.safetensors"))


def select_group(batch: TensorDict, name: str) -> TensorDict:
    """Return the tensors under `before`, `after`, `operator`, `scene` or `edited`, unprefixed."""
    prefix = f"{name}."
    return {key.removeprefix(prefix): batch[key] for key in batch if key.startswith(prefix)}


def predict_probabilities(weights: TensorDict, points: torch.Tensor) -> torch.Tensor:
    """Evaluate F at [n, 2] points, and return color probabilities of shape [batch, n, colors]."""
    activations = points
    for layer in range(LAYER_COUNT):
        outputs = activations @ weights[f"{layer}.weight"].mT + weights[f"{layer}.bias"][:, None]
        activations = outputs.sin()
    return outputs.softmax(dim=-1)  # the last layer has no sine


def edit_weights(weights: TensorDict, operator: TensorDict) -> TensorDict:
    """Predict the weights after `operator`. Replace this function with your own editor.

    It translates the whole field by a move's displacement, and ignores other operators.
    """
    bias_change = (weights["0.weight"] @ operator["by"][:, :, None])[:, :, 0]
    return weights | {"0.bias": weights["0.bias"] - bias_change}


batches = DataLoader(load_split(sys.argv[1], "test"), batch_size=64)
edited_batches = [
    edit_weights(select_group(batch, "before"), select_group(batch, "operator"))
    for batch in batches
]
predicted = {key: torch.cat([batch[key] for batch in edited_batches]) for key in edited_batches[0]}
center_probabilities = predict_probabilities(predicted, torch.zeros(1, 2))
print("At the center, the first edited record predicts", center_probabilities[0, 0])
save_file(predicted, "predicted.safetensors")
