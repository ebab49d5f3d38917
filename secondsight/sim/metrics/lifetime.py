"""The lifetime measure: an agent's mean error rate and return in scenes that keep changing."""

from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Key, PRNGKeyArray

from secondsight.agents.agent import Agent
from secondsight.core.backend import AnyArray
from secondsight.core.devices import time_call
from secondsight.envs.dynamics import Dynamics
from secondsight.forward_models.family import Belief
from secondsight.sim.life import is_compilable, live, record_dynamics

SCORING_INTERVAL = 20  # fixations between error rates, which cost more than the agent's own steps


class LifetimeScores(NamedTuple):
    """An agent's scores, with one entry per key.

    Attributes:
        error_rate: The mean error rate of an episode in which the agent fixates to learn.
        search_return: The return of an episode in which it searches for the targets, or NaN if that
            episode was skipped.
        milliseconds_per_step: The mean duration of a step in those episodes, without compilation.
    """

    error_rate: Float[np.ndarray, " keys"]
    search_return: Float[np.ndarray, " keys"]
    milliseconds_per_step: Float[np.ndarray, " keys"]


class _EpisodeScores(NamedTuple):
    mean_error_rate: Float[AnyArray, ""]
    total_reward: Float[AnyArray, ""]


def measure_lifetime(
    agent: Agent,
    dynamics: Dynamics,
    initial_belief: Belief,
    keys: Key[Array, " keys"],
    *,
    step_count: int,
    include_search: bool = True,
) -> LifetimeScores:
    """Run two episodes of Search for each key: one without targets, and one with them.

    A pure agent is compiled once for all rules, kinds of change, change rates and noise levels.

    Args:
        agent: A pure or an external agent.
        dynamics: The distribution of scenes, the change rate and the sensor noise.
        initial_belief: The belief with which every episode starts.
        keys: Each determines the scene and the changes of both its episodes.
        step_count: The fixations in an episode, a multiple of `SCORING_INTERVAL`.
        include_search: Whether to run the episode with targets.
    """
    compiled = is_compilable(agent)
    score_episode = _score_episode_jit if compiled else _score_episode
    search_modes = (False, True) if include_search else (False,)

    def score_episodes(key_dynamics: Dynamics, key: PRNGKeyArray) -> list[_EpisodeScores]:
        return [
            score_episode(agent, key_dynamics, initial_belief, key, step_count, searching=searching)
            for searching in search_modes
        ]

    error_rates: list[float] = []
    search_returns = []
    step_milliseconds = []
    for key in keys:
        is_recorded = compiled and dynamics.script is None
        key_dynamics = record_dynamics(dynamics, key, step_count) if is_recorded else dynamics
        jax.block_until_ready(key_dynamics)
        if compiled and not error_rates:
            # Compile in advance, so that the first episode's time does not include it.
            _score_episode_jit.lower(
                agent, key_dynamics, initial_belief, key, step_count, searching=False
            ).compile()
        scores, seconds = time_call(partial(score_episodes, key_dynamics, key))
        error_rates.append(float(scores[0].mean_error_rate))
        search_returns.append(float(scores[1].total_reward) if include_search else np.nan)
        step_milliseconds.append(1000 * seconds / (len(scores) * step_count))
    return LifetimeScores(
        np.array(error_rates), np.array(search_returns), np.array(step_milliseconds)
    )


def _score_episode(
    agent: Agent,
    dynamics: Dynamics,
    initial_belief: Belief,
    key: PRNGKeyArray,
    step_count: int,
    *,
    searching: bool | Bool[Array, ""],
) -> _EpisodeScores:
    life = live(
        agent, dynamics, initial_belief, key, step_count, searching, steps_per_row=SCORING_INTERVAL
    )
    return _EpisodeScores(life.error_rate.mean(), life.reward.sum())


_score_episode_jit = jax.jit(_score_episode, static_argnames="step_count")
