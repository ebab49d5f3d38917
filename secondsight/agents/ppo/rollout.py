"""Collects PPO's rollouts, with the environments inside the compiled code, and their advantages."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from secondsight.agents.ppo.history import FixationHistory
from secondsight.agents.ppo.network import ActorCritic, LstmState, NetworkInputs, StepOutput
from secondsight.agents.ppo.settings import PpoSettings
from secondsight.core.backend import AnyArray
from secondsight.core.devices import Devices, shard_function
from secondsight.core.schema import INLINE, stored_as


@runtime_checkable
class PpoTimestep(Protocol):
    """The fields of a task's timestep that PPO reads."""

    @property
    def observation(self) -> Mapping[str, AnyArray]: ...

    @property
    def reward(self) -> AnyArray: ...

    @property
    def truncated(self) -> AnyArray: ...

    @property
    def info(self) -> Mapping[str, AnyArray]: ...


@runtime_checkable
class PpoTask(Protocol):
    """A pytree with the pure functions of one environment."""

    def reset(self, key: PRNGKeyArray, /) -> tuple[PyTree, PpoTimestep]:
        """Return the state and timestep at the start of an episode."""

    def step(self, state: PyTree, action: AnyArray, /) -> tuple[PyTree, PpoTimestep]:
        """Apply `action` or, after a truncated timestep, ignore it and start the next episode."""


@stored_as(env_states="states", timestep="latest", is_episode_start="first", returns="earned")
class EpisodeState(NamedTuple):
    """The current episode of each environment. The first axis of every leaf is the environment.

    Attributes:
        env_states: The task's states.
        timestep: The latest timestep, whose observation has not been acted on.
        is_episode_start: Whether that timestep is the first of its episode.
        returns: The sum of the episode's rewards so far.
    """

    env_states: PyTree
    timestep: PpoTimestep
    is_episode_start: Bool[Array, "envs"]
    returns: Float[Array, "envs"]


@stored_as(episodes=INLINE, lstm_state="memory", history="history")
class RolloutState(NamedTuple):
    """The state from which the next rollout continues: the episodes and the network's memory."""

    episodes: EpisodeState
    lstm_state: LstmState
    history: FixationHistory | None


class Trajectory(NamedTuple):
    """The experience of one rollout.

    Attributes:
        inputs: The encoded observations.
        is_episode_start: Whether the observation is the first of an episode.
        previous_rewards: The reward that came with the observation.
        is_episode_end: Whether the observation is the last of an episode. Its action is ignored,
            and only its value is used.
        choices: The sampled option of each choice in the action.
        log_probabilities: The log probability of the whole action when it was sampled.
        values: The critic's estimate at that time.
        rewards: The reward for the action, after any shaping.
        labels: The true answer to the action's prediction, if it has one. It may be `NO_LABEL`.
    """

    inputs: NetworkInputs
    is_episode_start: Bool[Array, "*steps envs"]
    previous_rewards: Float[Array, "*steps envs"]
    is_episode_end: Bool[Array, "*steps envs"]
    choices: Int[Array, "*steps envs choices"]
    log_probabilities: Float[Array, "*steps envs"]
    values: Float[Array, "*steps envs"]
    rewards: Float[Array, "*steps envs"]
    labels: Int[Array, "*steps envs"] | None


class EpisodeTotals(NamedTuple):
    """The summed return and the number of the episodes that ended in a rollout."""

    return_sum: Float[Array, ""]
    episode_count: Float[Array, ""]


class TrainingBatch(NamedTuple):
    """The inputs of the loss. The second axis of every leaf is the environment."""

    initial_lstm_state: LstmState
    trajectory: Trajectory
    advantages: Float[Array, "steps envs"]


def collect_rollout(
    task: PpoTask,
    network: ActorCritic,
    rollout: RolloutState,
    key: PRNGKeyArray,
    *,
    settings: PpoSettings,
    devices: Devices,
) -> tuple[RolloutState, TrainingBatch, EpisodeTotals]:
    """Run the policy for `settings.rollout_length` steps in every environment.

    Args:
        task: The environment's rules.
        network: The policy and the critic.
        rollout: The state to continue from.
        key: Samples the actions.
        settings: Supplies the rollout's size and the parameters of the advantages.
        devices: The devices that share the environments.

    Returns:
        The state after the rollout, its training data, and the totals of the episodes that ended.
    """
    # The noise is sampled before sharding, so that it does not depend on the number of devices.
    noise_shape = jax.eval_shape(_evaluate_policy, network, rollout).output.log_probabilities.shape
    step_keys = jax.random.split(key, settings.rollout_length)
    gumbel_noise = jax.vmap(partial(jax.random.gumbel, shape=noise_shape[1:]))(step_keys)

    def collect_shard(
        task: PpoTask,
        network: ActorCritic,
        episodes: EpisodeState,
        lstm_state: LstmState,
        history: FixationHistory | None,
        gumbel_noise: Array,
    ) -> tuple[EpisodeState, LstmState, FixationHistory | None, TrainingBatch, Array]:
        final, outputs = jax.lax.scan(
            partial(_step_environments, task, network, settings),
            RolloutState(episodes, lstm_state, history),
            gumbel_noise,
        )
        trajectory, totals = outputs
        advantages = compute_advantages(
            trajectory,
            _evaluate_policy(network, final).output.values[0],
            discount=settings.discount,
            gae_lambda=settings.gae_lambda,
        )
        batch = TrainingBatch(lstm_state, trajectory, advantages)
        # The totals are averaged over the devices, so scale them to obtain their sum.
        scaled_totals = totals.sum(axis=0) * len(devices)
        return final.episodes, final.lstm_state, final.history, batch, scaled_totals

    collect_all_shards = shard_function(
        collect_shard, devices, in_axes=(None, None, 0, 1, 0, 1), out_axes=(0, 1, 0, 1, None)
    )
    episodes, lstm_state, history, batch, (return_sum, episode_count) = collect_all_shards(
        task, network, rollout.episodes, rollout.lstm_state, rollout.history, gumbel_noise
    )
    totals = EpisodeTotals(return_sum, episode_count)
    return RolloutState(episodes, lstm_state, history), batch, totals


def compute_advantages(
    trajectory: Trajectory,
    final_values: Float[Array, "envs"],
    *,
    discount: float,
    gae_lambda: float,
) -> Float[Array, "steps envs"]:
    """Compute generalized advantage estimates.

    Episodes end only by a time limit, so the value of an episode's last observation is
    bootstrapped. The advantage at that observation is 0, which separates consecutive episodes.

    Args:
        trajectory: Supplies `rewards`, `values` and `is_episode_end`.
        final_values: The values of the observations that follow the trajectory.
        discount: The discount factor, gamma.
        gae_lambda: From 0 for one-step estimates to 1 for Monte Carlo returns.

    Returns:
        The advantage of each action.
    """

    def step_backward(
        carry: tuple[Array, Array], step: Trajectory
    ) -> tuple[tuple[Array, Array], Array]:
        next_advantage, next_value = carry
        target = step.rewards + discount * (next_value + gae_lambda * next_advantage)
        advantage = (target - step.values) * ~step.is_episode_end
        return (advantage, step.values), advantage

    final_carry = (jnp.zeros_like(final_values), final_values)
    _, advantages = jax.lax.scan(step_backward, final_carry, trajectory, reverse=True)
    return advantages


def shape_rewards(
    previous: PpoTimestep, current: PpoTimestep, settings: PpoSettings
) -> Float[Array, "envs"]:
    """Return the rewards of `current`, plus the discounted rise of a potential (Ng et al., 1999).

    The potential is `-settings.shaping_weight` times the error rate. That leaves the optimal policy
    unchanged, and credits an update at once with the lasting fall in the error rate.
    """
    rewards = jnp.asarray(current.reward)
    if not settings.shaping_weight:
        return rewards
    error_reduction = previous.info["wrong"] - settings.discount * current.info["wrong"]
    return rewards + settings.shaping_weight * error_reduction


def compute_action_log_probability(
    log_probabilities: Float[Array, "*batch choices options"], choices: Int[Array, "*batch choices"]
) -> Float[Array, "*batch"]:
    """Sum the log probabilities of the chosen options over the choices of an action."""
    option_count = log_probabilities.shape[-1]
    return (log_probabilities * jax.nn.one_hot(choices, option_count)).sum(axis=(-2, -1))


def _evaluate_policy(network: ActorCritic, rollout: RolloutState) -> StepOutput:
    """Run the network on the latest observations."""
    episodes = rollout.episodes
    return network.evaluate_step(
        rollout.lstm_state,
        rollout.history,
        episodes.timestep.observation,
        is_episode_start=episodes.is_episode_start,
        previous_rewards=jnp.asarray(episodes.timestep.reward),
    )


def _step_environments(
    task: PpoTask,
    network: ActorCritic,
    settings: PpoSettings,
    rollout: RolloutState,
    gumbel_noise: Array,
) -> tuple[RolloutState, tuple[Trajectory, Array]]:
    """Take one step. The outputs are its transition and the fields of `EpisodeTotals`, stacked."""
    episodes = rollout.episodes
    step = _evaluate_policy(network, rollout)
    output = step.output
    log_probabilities = output.log_probabilities[0]
    choices = (log_probabilities + gumbel_noise).argmax(axis=-1)
    actions = network.build_action(step, choices)
    env_states, timestep = jax.vmap(task.step)(episodes.env_states, actions)

    is_episode_end = jnp.asarray(episodes.timestep.truncated)
    returns = episodes.returns * ~is_episode_end + timestep.reward
    transition = Trajectory(
        inputs=step.inputs,
        is_episode_start=episodes.is_episode_start,
        previous_rewards=jnp.asarray(episodes.timestep.reward),
        is_episode_end=is_episode_end,
        choices=choices,
        log_probabilities=compute_action_log_probability(log_probabilities, choices),
        values=output.values[0],
        rewards=shape_rewards(episodes.timestep, timestep, settings),
        labels=jnp.asarray(timestep.info["label"]) if network.codec.prediction_size else None,
    )
    totals = jnp.stack([returns @ timestep.truncated, timestep.truncated.sum()])
    episodes = EpisodeState(env_states, timestep, is_episode_start=is_episode_end, returns=returns)
    return RolloutState(episodes, output.lstm_state, step.history), (transition, totals)
