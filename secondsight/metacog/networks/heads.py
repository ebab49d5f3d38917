"""Small MLPs on feature vectors, and minibatch fitting to examples that are held in memory."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import optax
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray, Shaped

from secondsight.core.pytrees import count_rows, tree_take
from secondsight.core.schema import stored_as
from secondsight.forward_models.family import minimize

_DEFAULT_LEARNING_RATE = 0.01


@stored_as(input_layer="hidden", hidden_layers="deeper", output_layer="amounts")
class MlpHead(nnx.Module):
    """A ReLU MLP with `depth` hidden layers of `width` units. Its initial output is zero."""

    def __init__(
        self, input_size: int, output_size: int, rngs: nnx.Rngs, *, width: int = 64, depth: int = 1
    ) -> None:
        self.input_layer = nnx.Linear(input_size, width, rngs=rngs)
        self.hidden_layers = nnx.List(
            [nnx.Linear(width, width, rngs=rngs) for _ in range(depth - 1)]
        )
        self.output_layer = nnx.Linear(
            width, output_size, kernel_init=nnx.initializers.zeros, rngs=rngs
        )

    def __call__(self, inputs: Float[Array, "*batch inputs"]) -> Float[Array, "*batch outputs"]:
        """Apply the MLP to the last axis of `inputs`."""
        activations = inputs
        for layer in (self.input_layer, *self.hidden_layers):
            activations = jax.nn.relu(layer(activations))
        return self.output_layer(activations)


def fit_minibatch[Params, Examples](
    loss: Callable[[Params, Examples], Float[Array, ""]],
    initial_params: Params,
    examples: Examples,
    key: PRNGKeyArray,
    *,
    step_count: int,
    batch_size: int,
    learning_rate: float = _DEFAULT_LEARNING_RATE,
    weight_decay: float = 0.0,
) -> Params:
    """Minimize a loss by AdamW, on minibatches that are sampled with replacement.

    Args:
        loss: Called as `loss(params, batch)`, where `batch` has the structure of `examples`.
        initial_params: A pytree of floating-point arrays, such as a Flax module.
        examples: A pytree whose leaves have a row for each example.
        key: Selects the minibatches.
        step_count: The number of updates.
        batch_size: The number of examples per update.
        learning_rate: The initial value of a cosine decay to 0.
        weight_decay: AdamW's decoupled weight decay.

    Returns:
        The fitted parameters.
    """
    example_count = count_rows(examples)

    def compute_step_loss(params: Params, step: Array) -> Float[Array, ""]:
        rows = jax.random.randint(jax.random.fold_in(key, step), (batch_size,), 0, example_count)
        return loss(params, tree_take(examples, rows))

    schedule = optax.cosine_decay_schedule(learning_rate, step_count)
    optimizer = optax.adamw(schedule, weight_decay=weight_decay)
    return minimize(compute_step_loss, initial_params, optimizer, step_count=step_count)


def fit_per_example[Params, Examples](
    loss: Callable[[Params, Examples], Float[Array, ""]],
    initial_params: Params,
    examples: Examples,
    key: PRNGKeyArray,
    *,
    step_count: int,
    batch_size: int,
    learning_rate: float = _DEFAULT_LEARNING_RATE,
    weight_decay: float = 0.0,
) -> Params:
    """Apply `fit_minibatch` to the batch mean of `loss(params, example)`, a loss of one example."""

    def compute_batch_loss(params: Params, batch: Examples) -> Float[Array, ""]:
        return jax.vmap(partial(loss, params))(batch).mean()

    return fit_minibatch(
        compute_batch_loss,
        initial_params,
        examples,
        key,
        step_count=step_count,
        batch_size=batch_size,
        learning_rate=learning_rate,
        weight_decay=weight_decay,
    )


class _BinaryExamples(NamedTuple):
    features: Array
    labels: Array
    logit_offsets: Array | None


def fit_binary_classifier(
    head: MlpHead,
    features: Float[Array, "*rows features"],
    labels: Shaped[Array, "..."],
    key: PRNGKeyArray,
    *,
    step_count: int,
    batch_size: int,
    weight_decay: float = 0.0,
    logit_offsets: Float[Array, "*rows"] | None = None,
) -> MlpHead:
    """Fit a head with one output, a logit, by sigmoid cross-entropy.

    Args:
        head: The initial parameters.
        features: Feature vectors. Minibatches are sampled along the first axis.
        labels: A boolean, or 0 or 1, for each feature vector.
        key: Selects the minibatches.
        step_count: The number of updates.
        batch_size: The number of rows per update.
        weight_decay: AdamW's decoupled weight decay.
        logit_offsets: Added to the head's output, which then learns a correction to them.

    Returns:
        The fitted head.
    """

    def compute_loss(head: MlpHead, batch: _BinaryExamples) -> Float[Array, ""]:
        logits = head(batch.features)[..., 0]
        if batch.logit_offsets is not None:
            logits = batch.logit_offsets + logits
        return optax.sigmoid_binary_cross_entropy(logits, batch.labels).mean()

    return fit_minibatch(
        compute_loss,
        head,
        _BinaryExamples(features, labels, logit_offsets),
        key,
        step_count=step_count,
        batch_size=batch_size,
        weight_decay=weight_decay,
    )
