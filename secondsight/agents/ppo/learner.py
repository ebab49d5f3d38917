"""PPO's training state and update.

`update_learner` collects one rollout from all environments, estimates its advantages, and takes a
gradient step on each minibatch of environments. Both phases are sharded over the devices.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from secondsight.agents.ppo.network import PADDING_LOGIT, ActorCritic
from secondsight.agents.ppo.rollout import (
    EpisodeState,
    EpisodeTotals,
    PpoTask,
    RolloutState,
    TrainingBatch,
    collect_rollout,
    compute_action_log_probability,
)
from secondsight.agents.ppo.settings import PpoSettings
from secondsight.core.devices import Devices, shard_function
from secondsight.core.pytrees import tree_take
from secondsight.core.schema import INLINE, stored_as

MAX_GRADIENT_NORM = 0.5
ADAM_EPSILON = 1e-5
BARRIER_DECAY_EXPONENT = 3  # so that the policy has time to sharpen before the learning rate is 0


@stored_as(network="network", optimizer_state="optimizer", update_count="updates")
class TrainState(NamedTuple):
    """The network, its optimizer's state, and the number of completed updates."""

    network: ActorCritic
    optimizer_state: optax.OptState
    update_count: Int[Array, ""]


@stored_as(train=INLINE, rollout=INLINE)
class LearnerState(NamedTuple):
    """Everything that changes in training, so that a checkpoint resumes with equal results."""

    train: TrainState
    rollout: RolloutState


@partial(jax.jit, static_argnames="settings")
def init_learner(
    task: PpoTask, network: ActorCritic, key: PRNGKeyArray, *, settings: PpoSettings
) -> LearnerState:
    """Reset `settings.env_count` environments from `key`, and initialize the optimizer."""
    env_count = settings.env_count
    env_states, timestep = jax.vmap(task.reset)(jax.random.split(key, env_count))
    episodes = EpisodeState(
        env_states=env_states,
        timestep=timestep,
        is_episode_start=jnp.ones(env_count, bool),
        returns=jnp.zeros(env_count),
    )
    optimizer_state = _build_optimizer(settings).init(network)
    return LearnerState(
        train=TrainState(network, optimizer_state, update_count=jnp.zeros((), int)),
        rollout=RolloutState(
            episodes, network.init_lstm_state(env_count), network.init_history(env_count)
        ),
    )


@partial(jax.jit, static_argnames=("settings", "devices"))
def update_learner(
    task: PpoTask,
    state: LearnerState,
    key: PRNGKeyArray,
    *,
    settings: PpoSettings,
    devices: Devices,
) -> tuple[LearnerState, EpisodeTotals]:
    """Collect one rollout and train on it.

    Args:
        task: The environment's rules.
        state: The result of `init_learner` or of the previous update.
        key: The same key for all updates of a run. The update count is folded into it.
        settings: The hyperparameters that `state` was initialized with.
        devices: The devices that share the work. Their number must divide the minibatch size.

    Returns:
        The next state, and the totals of the episodes that ended.
    """
    action_key, shuffle_key = jax.random.split(jax.random.fold_in(key, state.train.update_count))
    rollout, batch, totals = collect_rollout(
        task, state.train.network, state.rollout, action_key, settings=settings, devices=devices
    )
    train = _train_on_batch(state.train, batch, shuffle_key, settings, devices)
    return LearnerState(train, rollout), totals


def compute_label_loss(
    logits: Float[Array, "*batch colors"], labels: Int[Array, "*batch"]
) -> Float[Array, "*batch"]:
    """Compute the cross-entropy of each prediction, which is 0 if its label is `NO_LABEL`."""
    return optax.softmax_cross_entropy(logits, jax.nn.one_hot(labels, logits.shape[-1]))


def _train_on_batch(
    train: TrainState,
    batch: TrainingBatch,
    key: PRNGKeyArray,
    settings: PpoSettings,
    devices: Devices,
) -> TrainState:
    optimizer = _build_optimizer(settings)
    remaining_fraction = 1 - train.update_count / float(settings.update_count)
    barrier_weight = settings.barrier_weight * remaining_fraction**BARRIER_DECAY_EXPONENT

    def compute_shard_gradient(
        network: ActorCritic, minibatch: TrainingBatch, advantages: Array, barrier_weight: Array
    ) -> tuple[ActorCritic]:
        return (jax.grad(_compute_loss)(network, minibatch, advantages, barrier_weight, settings),)

    compute_gradient = shard_function(
        compute_shard_gradient, devices, in_axes=(None, 1, 1, None), out_axes=(None,)
    )

    def train_on_minibatch(train: TrainState, env_indexes: Array) -> tuple[TrainState, None]:
        minibatch = tree_take(batch, (slice(None), env_indexes))
        advantages = minibatch.advantages
        normalized_advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        (gradient,) = compute_gradient(
            train.network, minibatch, normalized_advantages, barrier_weight
        )
        updates, optimizer_state = optimizer.update(gradient, train.optimizer_state)
        network = optax.apply_updates(train.network, updates)
        return train._replace(network=network, optimizer_state=optimizer_state), None

    epoch_keys = jax.random.split(key, settings.epoch_count)
    env_orders = jax.vmap(lambda key: jax.random.permutation(key, settings.env_count))(epoch_keys)
    minibatch_indexes = env_orders.reshape(-1, settings.env_count // settings.minibatch_count)
    train, _ = jax.lax.scan(train_on_minibatch, train, minibatch_indexes)
    return train._replace(update_count=train.update_count + 1)


def _compute_loss(
    network: ActorCritic,
    batch: TrainingBatch,
    normalized_advantages: Array,
    barrier_weight: Float[Array, ""],
    settings: PpoSettings,
) -> Float[Array, ""]:
    """Return the value and label losses, minus the surrogate objective and the regularizers."""
    trajectory = batch.trajectory
    output = network(
        batch.initial_lstm_state,
        trajectory.inputs,
        trajectory.is_episode_start,
        trajectory.previous_rewards,
    )
    log_probabilities = output.log_probabilities
    action_log_probabilities = compute_action_log_probability(log_probabilities, trajectory.choices)
    ratio = jnp.exp(action_log_probabilities - trajectory.log_probabilities)
    clipped_ratio = jnp.clip(ratio, 1 - settings.clip_range, 1 + settings.clip_range)
    entropy = -(jnp.exp(log_probabilities) * log_probabilities).sum(axis=(2, 3))
    surrogate_objective = jnp.minimum(
        ratio * normalized_advantages, clipped_ratio * normalized_advantages
    )
    objective = surrogate_objective + settings.entropy_weight * entropy
    if settings.barrier_weight:
        # Unlike the entropy's, this term's gradient does not vanish as a probability falls to 0.
        is_option = log_probabilities > PADDING_LOGIT / 2
        objective += barrier_weight * log_probabilities.mean(axis=3, where=is_option).sum(axis=2)
    value_loss = 0.5 * (trajectory.values + batch.advantages - output.values) ** 2
    loss = value_loss - objective
    if output.prediction_logits is not None and trajectory.labels is not None:
        label_loss = compute_label_loss(output.prediction_logits, trajectory.labels)
        loss += settings.label_weight * label_loss
    return (loss * ~trajectory.is_episode_end).mean()


def _build_optimizer(settings: PpoSettings) -> optax.GradientTransformation:
    step_count = settings.update_count * settings.epoch_count * settings.minibatch_count
    schedule = optax.linear_schedule(settings.learning_rate, 0, step_count)
    return optax.chain(
        optax.clip_by_global_norm(MAX_GRADIENT_NORM), optax.adam(schedule, eps=ADAM_EPSILON)
    )
