"""The trainable layers of M's polytope networks. Each half-plane of each unit is one token."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from secondsight.core.schema import stored_as
from secondsight.forward_models.polytope.edges import compute_normals
from secondsight.forward_models.polytope.units import Units
from secondsight.metacog.networks.polytope.features import Geometry

PLANE_UPDATE_SIZE = 3
_KERNEL_COUNT = 4
_MIN_EDGE_WEIGHT = 0.02  # in field units, so that an edge of length 0 still counts
_MAX_ROTATION = 0.5
_LOG_SLOPE_RANGE = (1.0, 7.0)

PlaneTokens = Float[Array, "units planes width"]


@stored_as(message_layer="message", hidden_layer="hidden", output_layer="output")
class PlaneBlock(nnx.Module):
    """A residual layer in which the half-planes of a unit exchange messages.

    The messages are weighted by four functions of the angle between two normals, so the layer is
    equivariant to rotation and to the order of the half-planes.
    """

    def __init__(self, width: int, rngs: nnx.Rngs) -> None:
        message_size = _KERNEL_COUNT * (width // _KERNEL_COUNT)
        self.message_layer = nnx.Linear(width, message_size, rngs=rngs)
        self.hidden_layer = nnx.Linear(width, message_size, rngs=rngs)
        self.output_layer = nnx.Linear(message_size, width, rngs=rngs)

    def __call__(
        self, tokens: PlaneTokens, kernels: Float[Array, "units kernels planes planes"]
    ) -> PlaneTokens:
        """Transform `tokens`, given the result of `compute_angle_kernels`."""
        messages = self.message_layer(tokens).reshape(*tokens.shape[:2], _KERNEL_COUNT, -1)
        received = jnp.einsum("ukpq,uqkc->upkc", kernels, messages).reshape(*tokens.shape[:2], -1)
        return tokens + self.output_layer(jax.nn.relu(self.hidden_layer(tokens) + received))


@stored_as(input_layer="embed", blocks="blocks")
class PlaneEncoder(nnx.Module):
    """Embeds the features of each half-plane, and applies `depth` `PlaneBlock`s."""

    def __init__(self, feature_count: int, rngs: nnx.Rngs, *, width: int, depth: int) -> None:
        self.input_layer = nnx.Linear(feature_count, width, rngs=rngs)
        self.blocks = nnx.List([PlaneBlock(width, rngs) for _ in range(depth)])

    def __call__(
        self, features: Float[Array, "units planes features"], geometry: Geometry
    ) -> PlaneTokens:
        """Return a token for each half-plane."""
        tokens = jax.nn.relu(self.input_layer(features))
        kernels = compute_angle_kernels(geometry)
        for block in self.blocks:
            tokens = block(tokens, kernels)
        return tokens


def compute_angle_kernels(geometry: Geometry) -> Float[Array, "units kernels planes planes"]:
    """Weight each edge for each other: all equally, those before, those after, and the opposite."""
    x = geometry.normals[..., 0]
    y = geometry.normals[..., 1]
    cosines = x[:, :, None] * x[:, None] + y[:, :, None] * y[:, None]
    sines = x[:, :, None] * y[:, None] - y[:, :, None] * x[:, None]
    kernels = [
        jnp.ones_like(cosines),
        2 * (1 + cosines) * jax.nn.relu(sines),
        2 * (1 + cosines) * jax.nn.relu(-sines),
        (1 - cosines) ** 2,
    ]
    return jnp.stack(kernels, axis=1) * _compute_edge_weights(geometry)[:, None, None]


def pool_tokens(tokens: PlaneTokens, geometry: Geometry) -> Float[Array, "units width"]:
    """Average the tokens of each unit, weighted by the lengths of their edges."""
    return (tokens * _compute_edge_weights(geometry)[..., None]).sum(axis=1)


def update_planes(
    units: Units,
    geometry: Geometry,
    updates: Float[Array, "units planes 3"],
    scales: Float[Array, "units planes"],
) -> Units:
    """Shift each half-plane, turn it about the midpoint of its edge, and change its slope.

    Args:
        units: The units that `geometry` measures.
        geometry: Gives the edges.
        updates: The shift, the turn and the change in log slope. Zeros change nothing.
        scales: The distance by which an update of 1 moves an edge's midpoint, or its ends.
    """
    shifts, turns, log_slope_changes = jnp.moveaxis(updates, -1, 0)
    rotations = _MAX_ROTATION * jnp.tanh(turns * scales / (geometry.edges.lengths / 2 + scales))
    pivots = geometry.edges.midpoints - geometry.units.center[:, None]
    normal_changes = compute_normals(geometry.units.angles + rotations) - geometry.normals
    low, high = _LOG_SLOPE_RANGE
    return units._replace(
        angles=units.angles + rotations,
        offsets=units.offsets + (normal_changes * pivots).sum(axis=2) + shifts * scales,
        log_slopes=jnp.clip(units.log_slopes + log_slope_changes, low, high),
    )


def _compute_edge_weights(geometry: Geometry) -> Float[Array, "units planes"]:
    weights = geometry.edges.lengths + _MIN_EDGE_WEIGHT
    return weights / weights.sum(axis=1, keepdims=True)
