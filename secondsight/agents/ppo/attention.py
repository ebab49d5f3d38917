"""`ColorAttention`: predicts a color by attention over the recent fixations."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from secondsight.agents.ppo.history import EMPTY_COLOR, SpatialInputs, compute_squared_distances
from secondsight.core.palette import BACKGROUND
from secondsight.core.schema import stored_as

COLOR_WIDTH = 24
INITIAL_PRECISIONS = (16.0, 6.0)  # logits per unit of distance; each point starts a head with each
INITIAL_AGE_RATE = 0.01  # logits per entry of the history
INITIAL_NULL_DISTANCE = 0.4
_MIN_SQUARED_DISTANCE = 1e-4  # the square root has no gradient at 0


@stored_as(
    color_embedding="color_embedding",
    context_projection="context_projection",
    hidden_layer="hidden_layer",
    log_age_rates="log_age_rates",
    log_precisions="log_precisions",
    null_distances="null_distances",
    output_layer="output_layer",
    pooled_projection="pooled_projection",
    query_weights="query_weights",
)
class ColorAttention(nnx.Module):
    """Attention heads that each read a color distribution, and a network that combines them.

    A head's logit for a fixation falls linearly with its age and with its distance from the head's
    query. The combining network has the same weights for every color (Zaheer et al., 2017), so one
    label teaches it about all of them.

    Attributes:
        color_count: The size of the palette.
        query_weights: Each head's query, as a linear combination of the observation's points.
        log_precisions: The logarithm of each head's logits per unit of distance.
        log_age_rates: The logarithm of its logits per entry of age.
        null_distances: The distance of an extra entry with no color, which takes the head's weight
            if no fixation is near.
        color_embedding: The first layer, applied to each color's readings.
        context_projection: Adds the actor-critic's hidden state to that layer.
        hidden_layer: The second layer.
        pooled_projection: Adds the first layer's maximum over the colors to the second.
        output_layer: Gives each color's logit.
    """

    def __init__(
        self,
        *,
        color_count: int,
        point_count: int,
        observed_color_count: int,
        context_size: int,
        rngs: nnx.Rngs,
    ) -> None:
        precisions = np.repeat(np.float32(INITIAL_PRECISIONS), point_count)
        head_count = len(precisions)
        self.color_count = color_count
        identity = jnp.eye(point_count, dtype=np.float32)
        self.query_weights = nnx.Param(jnp.tile(identity, (1, len(INITIAL_PRECISIONS))))
        self.log_precisions = nnx.Param(jnp.log(precisions))
        self.log_age_rates = nnx.Param(jnp.full(head_count, np.log(INITIAL_AGE_RATE), np.float32))
        self.null_distances = nnx.Param(jnp.full(head_count, INITIAL_NULL_DISTANCE, np.float32))
        reading_count = head_count + observed_color_count + 1
        self.color_embedding = nnx.Linear(reading_count, COLOR_WIDTH, rngs=rngs)
        self.context_projection = nnx.Linear(
            context_size, COLOR_WIDTH, kernel_init=nnx.initializers.zeros, use_bias=False, rngs=rngs
        )
        self.hidden_layer = nnx.Linear(COLOR_WIDTH, COLOR_WIDTH, rngs=rngs)
        self.pooled_projection = nnx.Linear(COLOR_WIDTH, COLOR_WIDTH, use_bias=False, rngs=rngs)
        self.output_layer = nnx.Linear(COLOR_WIDTH, 1, use_bias=False, rngs=rngs)

    def __call__(
        self, inputs: SpatialInputs, context: Float[Array, "steps envs context"]
    ) -> Float[Array, "steps envs colors"]:
        """Return the logit of each color."""
        palette = np.arange(self.color_count, dtype=np.int32)[None, None, :, None]
        readings = jnp.einsum(
            "secn,sehn->sech",
            (inputs.history.colors[:, :, None] == palette).astype(np.float32),
            self.compute_attention_weights(inputs),
        )
        is_observed = inputs.colors[:, :, None] == palette
        is_background = jnp.broadcast_to(palette == BACKGROUND, (*readings.shape[:3], 1))
        color_features = jnp.concatenate([readings, is_observed, is_background], axis=3)
        hidden = self.color_embedding(color_features) + self.context_projection(context)[:, :, None]
        hidden = jax.nn.relu(hidden)
        pooled = self.pooled_projection(hidden.max(axis=2, keepdims=True))
        return self.output_layer(jax.nn.relu(self.hidden_layer(hidden) + pooled))[..., 0]

    def compute_attention_weights(
        self, inputs: SpatialInputs
    ) -> Float[Array, "steps envs heads length"]:
        """Return each head's weight on each fixation. The null entry has the remainder of 1."""
        history = inputs.history
        queries = inputs.points @ self.query_weights[...]
        squared_distances = compute_squared_distances(queries, history.points)
        distances = jnp.sqrt(squared_distances + _MIN_SQUARED_DISTANCE)
        precisions = jnp.exp(self.log_precisions[...])[None, None, :, None]
        age_rates = jnp.exp(self.log_age_rates[...])[None, None, :, None]
        ages = np.arange(history.colors.shape[2], dtype=np.float32)[None, None, None]
        logits = -precisions * distances - age_rates * ages
        null_logits = -precisions * self.null_distances[...][None, None, :, None]
        # No fixation's logit is positive, so the softmax needs no shift against overflow.
        weights = jnp.exp(logits) * (history.colors != EMPTY_COLOR)[:, :, None]
        return weights / (weights.sum(axis=3, keepdims=True) + jnp.exp(null_logits) + 1e-12)
