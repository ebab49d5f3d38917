"""PPO's actor-critic."""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from secondsight.agents.ppo.attention import ColorAttention
from secondsight.agents.ppo.codec import SpaceCodec
from secondsight.agents.ppo.history import FixationHistory, SpatialInputs
from secondsight.agents.ppo.settings import NetworkSettings
from secondsight.core.backend import AnyArray
from secondsight.core.pytrees import tree_take
from secondsight.core.schema import stored_as

LstmState = Float[Array, "2 envs lstm_size"]
"""The LSTM's cell state and output, stacked."""

REWARD_SCALE = 8  # a reward counts many times in a value, and the critic's weights start small
FORGET_GATE_BIAS = 2
RELU_GAIN = 2**0.5
POLICY_OUTPUT_GAIN = 0.01
VALUE_OUTPUT_GAIN = 0.1
POINTER_SCALE = 3  # one of over 100 candidates needs a larger logit than one of a few bins
PADDING_LOGIT = -1e4


class NetworkInputs(NamedTuple):
    """The encoded observations, and the encoded history if the codec has one."""

    features: Float[Array, "*steps envs features"]
    spatial: SpatialInputs | None


class ActorCriticOutput(NamedTuple):
    """The result of running the network over a sequence of steps.

    Attributes:
        lstm_state: The state after the last step.
        log_probabilities: The policy's distribution over the options of each choice. Choices with
            fewer options are padded with options of probability 0.
        values: The critic's estimates.
        prediction_logits: The logit of each color, if the action has a prediction.
    """

    lstm_state: LstmState
    log_probabilities: Float[Array, "steps envs choices options"]
    values: Float[Array, "steps envs"]
    prediction_logits: Float[Array, "steps envs colors"] | None


class StepOutput(NamedTuple):
    """The inputs and outputs of the network for one observation in each environment.

    Attributes:
        inputs: The encoded observations.
        output: The outputs, with one step.
    """

    inputs: NetworkInputs
    output: ActorCriticOutput

    @property
    def history(self) -> FixationHistory | None:
        """The history that includes the observations."""
        return None if self.inputs.spatial is None else self.inputs.spatial.history


# Flax orders leaves by attribute name, and gradient clipping sums over them. These attributes sort
# like their stored names; another order would change seeded results by rounding.
@stored_as(
    attention="attention",
    embedding="embed",
    head_projection="heads",
    policy_output="policy",
    prediction_output="prediction",
    recurrent_projection="recur",
    value_output="value",
    write_projection="write",
)
class ActorCritic(nnx.Module):
    """A dense layer and an optional LSTM, followed by a policy head and a value head.

    With a history, the policy head scores each candidate point by the dot product of its features
    and a query, as in a pointer network (Vinyals et al., 2015).

    Attributes:
        codec: Defines the inputs and outputs.
        settings: The layer sizes.
        embedding: The first dense layer.
        write_projection: Maps the embedding to the LSTM's gates and candidate.
        recurrent_projection: Maps the LSTM's previous output to the same.
        head_projection: The hidden layers of both heads, side by side.
        policy_output: Gives the logits of all factors and then, for each point of the action, a
            query and a logit for each cell of the grid.
        value_output: Gives the value.
        prediction_output: Gives the logit of each color, if the action has a prediction.
        attention: Adds to those logits, if there is a history.
    """

    def __init__(self, codec: SpaceCodec, settings: NetworkSettings, rngs: nnx.Rngs) -> None:
        def build_layer(
            input_size: int, output_size: int, *, gain: float = RELU_GAIN, use_bias: bool = True
        ) -> nnx.Linear:
            initializer = nnx.initializers.variance_scaling(gain**2, "fan_in", "normal")
            return nnx.Linear(
                input_size, output_size, kernel_init=initializer, use_bias=use_bias, rngs=rngs
            )

        self.codec = codec
        self.settings = settings
        width = settings.width
        lstm_size = settings.lstm_size
        logit_count = codec.factor_count * codec.bin_count
        input_size = codec.feature_count
        shapes = None
        if codec.history:
            shapes = jax.eval_shape(self._encode_zero_observation)
            input_size += shapes.summary.shape[1]
            pointer_size = shapes.candidate_features.shape[1] + codec.history.grid_size**2
            logit_count += len(codec.point_starts) * pointer_size
        self.embedding = build_layer(input_size, width)
        if lstm_size:
            self.write_projection = build_layer(width, 4 * lstm_size, gain=1.0)
            self.recurrent_projection = build_layer(
                lstm_size, 4 * lstm_size, gain=1.0, use_bias=False
            )
        self.head_projection = build_layer(width + lstm_size, 2 * width)
        self.policy_output = build_layer(width, logit_count, gain=POLICY_OUTPUT_GAIN)
        self.value_output = build_layer(width + 1, 1, gain=VALUE_OUTPUT_GAIN)
        if codec.prediction_size:
            self.prediction_output = build_layer(
                width, codec.prediction_size, gain=POLICY_OUTPUT_GAIN
            )
        if codec.prediction_size and shapes:
            self.attention = ColorAttention(
                color_count=codec.prediction_size,
                point_count=shapes.points.shape[2],
                observed_color_count=shapes.colors.shape[1],
                context_size=width,
                rngs=rngs,
            )

    def init_lstm_state(self, env_count: int) -> LstmState:
        """Return the LSTM's state at the start of an episode."""
        return jnp.zeros((2, env_count, self.settings.lstm_size), np.float32)

    def init_history(self, env_count: int) -> FixationHistory | None:
        """Return the history at the start of an episode, or None if the policy keeps none."""
        return self.codec.history.init_history(env_count) if self.codec.history else None

    def evaluate_step(
        self,
        lstm_state: LstmState,
        history: FixationHistory | None,
        observation: Mapping[str, AnyArray],
        *,
        is_episode_start: Bool[Array, "envs"],
        previous_rewards: Float[Array, "envs"],
    ) -> StepOutput:
        """Encode one observation in each environment, and run the network on it."""
        spatial = None
        if self.codec.history and history is not None:
            spatial = self.codec.history.encode_step(history, observation, is_episode_start)
        inputs = NetworkInputs(jnp.asarray(self.codec.encode_observation(observation)), spatial)
        sequence = tree_take(inputs, np.newaxis)
        output = self(lstm_state, sequence, is_episode_start[None], previous_rewards[None])
        return StepOutput(inputs, output)

    def build_action(self, step: StepOutput, choices: Int[Array, "envs choices"]) -> AnyArray:
        """Convert `choices`, which were sampled from `step`, to the task's actions."""
        spatial = step.inputs.spatial
        logits = step.output.prediction_logits
        return self.codec.assemble_action(
            choices,
            candidates=None if spatial is None else spatial.candidates,
            prediction=None if logits is None else jax.nn.softmax(logits[0]),
        )

    def __call__(
        self,
        lstm_state: LstmState,
        inputs: NetworkInputs,
        is_episode_start: Bool[Array, "steps envs"],
        previous_rewards: Float[Array, "steps envs"],
    ) -> ActorCriticOutput:
        """Run the network over consecutive steps.

        Args:
            lstm_state: The state before the first step.
            inputs: The encoded observations of each step.
            is_episode_start: Where to reset the LSTM's state before the step.
            previous_rewards: The reward that came with each observation. Only the critic reads
                it: it reveals state that the policy cannot observe, which greatly reduces the
                variance of the advantages.

        Returns:
            The final LSTM state, and the policy, value and prediction at each step.
        """
        features = inputs.features
        if inputs.spatial is not None:
            features = jnp.concatenate([features, inputs.spatial.summary], axis=2)
        hidden = jax.nn.relu(self.embedding(features))
        if self.settings.lstm_size:
            lstm_inputs = (self.write_projection(hidden), is_episode_start)
            lstm_state, lstm_outputs = jax.lax.scan(self._step_lstm, lstm_state, lstm_inputs)
            hidden = jnp.concatenate([hidden, lstm_outputs], axis=2)
        policy_hidden, value_hidden = jnp.split(
            jax.nn.relu(self.head_projection(hidden)), 2, axis=2
        )
        logits = self._compute_choice_logits(policy_hidden, inputs.spatial)
        scaled_rewards = REWARD_SCALE * previous_rewards[..., None]
        value_inputs = jnp.concatenate([value_hidden, scaled_rewards], axis=2)
        return ActorCriticOutput(
            lstm_state=lstm_state,
            log_probabilities=jax.nn.log_softmax(logits),
            values=self.value_output(value_inputs)[..., 0],
            prediction_logits=self._compute_prediction_logits(policy_hidden, inputs.spatial),
        )

    def _encode_zero_observation(self) -> SpatialInputs:
        assert self.codec.history
        history = self.codec.history.init_history(1)
        observation = self.codec.zero_observation
        return self.codec.history.encode_step(history, observation, jnp.ones(1, bool))

    def _compute_choice_logits(
        self, hidden: Float[Array, "steps envs width"], spatial: SpatialInputs | None
    ) -> Float[Array, "steps envs choices options"]:
        codec = self.codec
        outputs = self.policy_output(hidden)
        bin_outputs, point_outputs = jnp.split(outputs, [codec.factor_count * codec.bin_count], 2)
        bin_logits = bin_outputs.reshape(*hidden.shape[:2], codec.factor_count, codec.bin_count)
        if spatial is None or not codec.point_starts:
            return bin_logits
        *_, feature_count, candidate_count = spatial.candidate_features.shape
        point_outputs = point_outputs.reshape(*hidden.shape[:2], len(codec.point_starts), -1)
        queries, cell_logits = jnp.split(point_outputs, [feature_count], axis=3)
        point_logits = (POINTER_SCALE * queries) @ spatial.candidate_features
        point_logits += _pad_options(cell_logits, candidate_count, 0)
        point_logits = jnp.where(spatial.is_candidate[:, :, None], point_logits, PADDING_LOGIT)
        padded_logits = _pad_options(bin_logits, candidate_count, PADDING_LOGIT)
        return jnp.concatenate([padded_logits, point_logits], axis=2)

    def _compute_prediction_logits(
        self, hidden: Float[Array, "steps envs width"], spatial: SpatialInputs | None
    ) -> Float[Array, "steps envs colors"] | None:
        if not self.codec.prediction_size:
            return None
        logits = self.prediction_output(hidden)
        return logits if spatial is None else logits + self.attention(spatial, hidden)

    def _step_lstm(
        self, lstm_state: LstmState, inputs: tuple[Array, Array]
    ) -> tuple[LstmState, Array]:
        projected_input, is_episode_start = inputs
        cell, output = lstm_state * ~is_episode_start[None, :, None]
        preactivations = projected_input + self.recurrent_projection(output)
        candidate, input_gate, forget_gate, output_gate = jnp.split(preactivations, 4, axis=1)
        retained = jax.nn.sigmoid(forget_gate + FORGET_GATE_BIAS) * cell
        cell = retained + jax.nn.sigmoid(input_gate) * jnp.tanh(candidate)
        output = jax.nn.sigmoid(output_gate) * jnp.tanh(cell)
        return jnp.stack([cell, output]), output


def _pad_options(logits: Array, option_count: int, value: float | int) -> Array:
    widths = ((0, 0), (0, 0), (0, 0), (0, option_count - logits.shape[3]))
    return jnp.pad(logits, widths, constant_values=value)
