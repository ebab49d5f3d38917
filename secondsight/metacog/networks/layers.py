"""The trainable layers of M's grid networks: a conditioned U-Net, and its output layer."""

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PyTree

from secondsight.core.schema import stored_as
from secondsight.forward_models.grid import Grid
from secondsight.metacog.networks.grid_features import FeatureMap, normalize_logits

CONTEXT_SIZE = 32
_GATED_RESIDUAL_WIDTH = 48

Context = Float[Array, "context"]
"""A vector of `CONTEXT_SIZE` global features, which conditions every block."""


@stored_as(convolution="convolve", film="film")
class FilmBlock(nnx.Module):
    """A residual 3x3 convolution, whose input a context modulates (FiLM: Perez et al., 2018)."""

    def __init__(self, width: int, rngs: nnx.Rngs) -> None:
        self.convolution = nnx.Conv(width, width, (3, 3), rngs=rngs)
        self.film = nnx.Linear(
            CONTEXT_SIZE, 2 * width, kernel_init=nnx.initializers.zeros, rngs=rngs
        )

    def __call__(self, features: FeatureMap, context: Context) -> FeatureMap:
        """Transform `width` channels, in the dtype of the weights (see `cast_hidden_layers`)."""
        dtype = self.convolution.kernel.dtype
        features = features.astype(dtype)
        scale, shift = self.film(context.astype(dtype)).reshape(2, 1, 1, -1)
        return features + self.convolution(jax.nn.relu(features * (1 + scale) + shift)) / 2


@stored_as(
    encoder_blocks="before",
    decoder_blocks="after",
    downsample="down",
    coarse_unet="coarse",
    upsample="up",
)
class UNet(nnx.Module):
    """A U-Net of `FilmBlock`s, defined recursively.

    Each level applies `depth` blocks, adds the output of a U-Net at half the resolution and 1.5
    times the width, and applies `depth` more blocks. Resampling is a linear map of 2x2 patches.
    """

    def __init__(self, width: int, depth: int, rngs: nnx.Rngs, *, level_count: int = 3) -> None:
        self.encoder_blocks = nnx.List([FilmBlock(width, rngs) for _ in range(depth)])
        self.decoder_blocks = nnx.List([FilmBlock(width, rngs) for _ in range(depth)])
        self.is_coarsest = level_count == 1
        if not self.is_coarsest:
            coarse_width = width * 3 // 2
            self.downsample = nnx.Linear(4 * width, coarse_width, rngs=rngs)
            self.coarse_unet = UNet(coarse_width, depth, rngs, level_count=level_count - 1)
            self.upsample = nnx.Linear(coarse_width, 4 * width, rngs=rngs)

    def __call__(self, features: FeatureMap, context: Context) -> FeatureMap:
        """Transform `width` channels. The side must be divisible by `2 ** (level_count - 1)`."""
        for block in self.encoder_blocks:
            features = block(features, context)
        if not self.is_coarsest:
            half_size = len(features) // 2
            patches = features.reshape(half_size, 2, half_size, 2, -1).swapaxes(1, 2)
            coarse_features = self.downsample(patches.reshape(half_size, half_size, -1))
            coarse_features = self.coarse_unet(coarse_features, context)
            patch_updates = self.upsample(coarse_features).reshape(patches.shape)
            features += patch_updates.swapaxes(1, 2).reshape(features.shape) / 2
        for block in self.decoder_blocks:
            features = block(features, context)
        return features


@stored_as(hidden_layer="hidden", coefficient_layer="amounts")
class GatedResidual(nnx.Module):
    """The output layer: adds a weighted sum of given directions to each node's logits.

    A per-node MLP computes the weights from feature maps. They are initially zero, so an untrained
    network changes no prediction.
    """

    def __init__(self, channel_count: int, direction_count: int, rngs: nnx.Rngs) -> None:
        self.hidden_layer = nnx.Linear(channel_count, _GATED_RESIDUAL_WIDTH, rngs=rngs)
        self.coefficient_layer = nnx.Linear(
            _GATED_RESIDUAL_WIDTH, direction_count, kernel_init=nnx.initializers.zeros, rngs=rngs
        )

    def __call__(
        self, belief: Grid, feature_maps: list[FeatureMap], directions: list[Array]
    ) -> Grid:
        """Update a belief.

        Args:
            belief: The logits to update.
            feature_maps: The MLP's inputs, with `channel_count` channels in total.
            directions: `direction_count` arrays that broadcast against `belief`.

        Returns:
            The updated logits, after `normalize_logits`.
        """
        hidden = jax.nn.relu(self.hidden_layer(jnp.concatenate(feature_maps, axis=-1)))
        coefficients = self.coefficient_layer(hidden).transpose(2, 0, 1)[:, None]
        update = sum(
            coefficient * direction
            for coefficient, direction in zip(coefficients, directions, strict=True)
        )
        # The belief is one of its own directions, so repeated updates could grow without bound.
        return normalize_logits(belief + update)


def cast_hidden_layers[Network](network: Network, dtype: DTypeLike) -> Network:
    """Cast the weights of each `UNet` and `FilmBlock` in `network`, which then compute in `dtype`.

    The layers that read coordinates and write to the belief stay in float32.
    """

    def is_hidden_layer(node: PyTree) -> bool:
        return isinstance(node, UNet | FilmBlock)

    def cast_node(node: PyTree) -> PyTree:
        if not is_hidden_layer(node):
            return node
        return jax.tree.map(lambda leaf: leaf.astype(dtype), node)

    return jax.tree.map(cast_node, network, is_leaf=is_hidden_layer)
