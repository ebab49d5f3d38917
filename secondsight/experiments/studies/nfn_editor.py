"""A baseline editor of MLP weights, built from the `nfn` package's layers (Zhou et al., 2023).

Those layers are equivariant to permutations of the edited MLP's hidden neurons. This module needs
PyTorch and `nfn`, which are optional.
"""

from collections.abc import Iterable

import jax
import jax.numpy as jnp
import torch
from jaxtyping import Array, Float
from nfn.common import WeightSpaceFeatures, network_spec_from_wsfeat
from nfn.layers import HNPLinear, NPLinear, Pointwise
from torch import nn

from secondsight.core.constants import EditKind
from secondsight.core.edits import Edit
from secondsight.experiments.studies.torch_mlp import compute_logits, convert_to_torch
from secondsight.forward_models.family import expect
from secondsight.forward_models.siren import Layer, Layers, MlpFamily
from secondsight.metacog.networks.baselines import encode_edit_features
from secondsight.metacog.training import Example, compute_learning_rate_scale

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
MLP_LAYER_COUNT = 3
MLP_TENSOR_COUNT = 2 * MLP_LAYER_COUNT  # a weight and a bias in each layer
CONTEXT_SIZE = 128
EDIT_FEATURE_SCALE = 6
OUTPUT_SCALE = 1 / 4
# These match the optimizer that M trains with.
ADAM_BETAS = (0.9, 0.99)
MUON_MOMENTUM = 0.9
MAX_GRADIENT_NORM = 1.0

# The input channels of one layer's weight and bias.
LayerChannels = tuple[Float[Array, "..."], Float[Array, "..."]]


class NfnEditor(nn.Module):
    """Residual equivariant layers over an MLP's weights, conditioned on the edit by FiLM.

    Args:
        family: The architecture of the edited MLPs.
        example_batch: A batch of training examples, which determines the input shapes.
        layer_type: "HNP" is equivariant to permutations of hidden neurons only. "NP" also treats
            inputs and outputs as permutable, and tells them apart by learned embeddings.
        width: The number of channels per weight.
        depth: The number of residual blocks.
    """

    def __init__(
        self, family: MlpFamily, example_batch: Example, *, layer_type: str, width: int, depth: int
    ) -> None:
        super().__init__()
        self.family = family
        features, edit_features = self._encode_inputs(example_batch.belief, example_batch.argument)
        spec = network_spec_from_wsfeat(features, set_all_dims=True)

        def build_equivariant_layer(input_channels: int) -> nn.Module:
            if layer_type == "HNP":
                return HNPLinear(spec, input_channels, width)
            return NPLinear(spec, input_channels, width, io_embed=True)

        self.context = nn.Sequential(nn.Linear(edit_features.shape[1], CONTEXT_SIZE), nn.ReLU())
        self.input_layer = build_equivariant_layer(features.weights[0].shape[1])
        self.blocks = nn.ModuleList(build_equivariant_layer(width) for _ in range(depth))
        # A scale and a shift for each tensor, before each block and before the output layer.
        self.film = nn.Linear(CONTEXT_SIZE, (depth + 1) * MLP_TENSOR_COUNT * 2 * width)
        self.output_layer = Pointwise(spec, width, 1)
        for parameter in (*self.output_layer.parameters(), *self.film.parameters()):
            nn.init.zeros_(parameter)  # the untrained editor is the identity
        self.to(DEVICE)

    def forward(self, beliefs: Layers, edits: Edit) -> Layers:
        """Apply a batch of edits to a batch of MLPs, and return the weights as PyTorch tensors."""
        features, edit_features = self._encode_inputs(beliefs, edits)
        film_shape = (len(edit_features), len(self.blocks) + 1, MLP_TENSOR_COUNT, 2, -1)
        film = self.film(self.context(EDIT_FEATURE_SCALE * edit_features)).reshape(film_shape)
        features = self.input_layer(features)
        for index, block in enumerate(self.blocks):
            features = features + block(_apply_film(features, film[:, index]))
        changes = self.output_layer(_apply_film(features, film[:, -1]))
        layers = convert_to_torch(beliefs, device=DEVICE)
        return tuple(
            Layer(
                weight=layer.weight + OUTPUT_SCALE * weight_change[:, 0],
                bias=layer.bias + OUTPUT_SCALE * bias_change[:, 0],
            )
            for layer, (weight_change, bias_change) in zip(layers, changes, strict=True)
        )

    def predict_weights(self, beliefs: Layers, edits: Edit) -> Layers:
        """Compute `forward` without gradients, and return the weights as NumPy arrays."""
        with torch.no_grad():
            return jax.tree.map(lambda tensor: tensor.cpu().numpy(), self(beliefs, edits))

    def _encode_inputs(
        self, beliefs: Layers, edits: Edit
    ) -> tuple[WeightSpaceFeatures, torch.Tensor]:
        inputs = _compute_batch_inputs(self.family, beliefs, edits)
        channels, edit_features = convert_to_torch(inputs, device=DEVICE)
        return WeightSpaceFeatures.from_zipped(channels), edit_features


def fit_nfn_editor(
    editor: NfnEditor,
    batches: Iterable[Example],
    *,
    step_count: int,
    use_muon: bool,
    learning_rate: float,
) -> None:
    """Train `editor` in place, with the loss, gradient clipping and schedule that M has.

    Args:
        editor: The network to train.
        batches: One batch of examples for each step.
        step_count: The number of batches, which sets the length of the schedule.
        use_muon: Whether Muon updates the blocks' weight matrices. Adam updates the rest, and then
            at half of `learning_rate`.
        learning_rate: The peak of the schedule.
    """
    parameters = dict(editor.named_parameters())
    # PyTorch's Muon takes only matrices, so it gets views of the 1x1 convolutions.
    muon_views = {
        name: parameter.detach().flatten(1)
        for name, parameter in parameters.items()
        if use_muon and name.startswith("blocks") and name.endswith(".weight")
    }
    adam_parameters = [value for name, value in parameters.items() if name not in muon_views]
    adam_learning_rate = learning_rate / 2 if muon_views else learning_rate
    optimizers = [torch.optim.Adam(adam_parameters, adam_learning_rate, ADAM_BETAS, fused=True)]
    if muon_views:
        optimizers.append(
            torch.optim.Muon(
                muon_views.values(), learning_rate, weight_decay=0.0, momentum=MUON_MOMENTUM
            )
        )

    for step, batch in enumerate(batches):
        editor.zero_grad()
        _compute_loss(editor, batch).backward()
        nn.utils.clip_grad_norm_(editor.parameters(), MAX_GRADIENT_NORM)
        for name, view in muon_views.items():
            view.grad = parameters[name].grad.flatten(1)
        scale = float(compute_learning_rate_scale(step, step_count))
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = optimizer.defaults["lr"] * scale
            optimizer.step()


def _compute_loss(editor: NfnEditor, batch: Example) -> torch.Tensor:
    """Return the weighted cross-entropy of the edited MLPs at the target points."""
    targets = convert_to_torch(batch.targets, device=DEVICE)
    weights = convert_to_torch(batch.weights, device=DEVICE)
    logits = compute_logits(editor(batch.belief, batch.argument), targets.points)
    losses = nn.functional.cross_entropy(logits.mT, targets.sensations.long(), reduction="none")
    return (losses * weights).mean()


@jax.jit
def _compute_batch_inputs(
    family: MlpFamily, beliefs: Layers, edits: Edit
) -> tuple[list[LayerChannels], Float[Array, "batch features"]]:
    channels = jax.vmap(_compute_channels, in_axes=(None, 0, 0))(family, beliefs, edits)
    edit_features = jax.vmap(encode_edit_features, in_axes=(None, 0, 0))(family, beliefs, edits)
    return channels, edit_features


def _compute_channels(family: MlpFamily, belief: Layers, edit: Edit) -> list[LayerChannels]:
    """Stack four input channels for each weight and bias.

    They are the value itself, the activations at `edit.at` of the two neurons that it joins, and a
    flag on the output neuron of the edit's new color.
    """
    points = edit.at[None]
    # `compute_activations` returns the input of the last layer that it is given.
    first_hidden = family.compute_activations(belief[:2], points)[:, 0]
    second_hidden = family.compute_activations(belief, points)[:, 0]
    probabilities = expect(family, belief, points)[0]
    has_new_color = (edit.kind == EditKind.ADD) | (edit.kind == EditKind.RECOLOR)
    new_color = jax.nn.one_hot(edit.color, family.colors) * has_new_color

    layer_inputs = (edit.at, first_hidden, second_hidden)
    layer_outputs = (first_hidden, second_hidden, probabilities)
    color_flags = (jnp.zeros_like(first_hidden), jnp.zeros_like(second_hidden), new_color)
    channels = []
    for layer, inputs, outputs, flags in zip(
        belief, layer_inputs, layer_outputs, color_flags, strict=True
    ):
        weight_channels = jnp.broadcast_arrays(
            layer.weight, inputs[None], outputs[:, None], flags[:, None]
        )
        bias_channels = [layer.bias, jnp.zeros_like(layer.bias), outputs, flags]
        channels.append((jnp.stack(weight_channels), jnp.stack(bias_channels)))
    return channels


def _apply_film(features: WeightSpaceFeatures, film: torch.Tensor) -> WeightSpaceFeatures:
    """Scale and shift each tensor by `film`, [batch, tensors, 2, channels], and apply ReLU."""
    outputs = []
    for index, tensor in enumerate((*features.weights, *features.biases)):
        neuron_axes = [1] * (tensor.dim() - 2)
        scale, shift = film[:, index].reshape(len(film), 2, -1, *neuron_axes).unbind(1)
        outputs.append(torch.addcmul(shift, tensor, 1 + scale).relu())
    return WeightSpaceFeatures(outputs[:MLP_LAYER_COUNT], outputs[MLP_LAYER_COUNT:])
