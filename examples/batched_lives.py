"""Compile a batch of Search episodes, and compare two agents on it.

Usage: python batched_lives.py [RUN_DIRECTORY]
"""

import sys

import jax

import secondsight as ss
from secondsight.agents.agent import Agent
from secondsight.agents.roster import AGENTS
from secondsight.envs.dynamics import Dynamics
from secondsight.sim.life import Life, live

EPISODE_COUNT = 8

run_directory = sys.argv[1] if len(sys.argv) > 1 else None  # None loads the shipped model
model = ss.Mind.load(run_directory).model


@jax.jit
def run_episodes(agent: Agent, keys: jax.Array) -> Life:
    """Run one episode per key. Each field of the result has the axes [episodes, steps, ...]."""

    def run_episode(key: jax.Array) -> Life:
        return live(agent, Dynamics(), model.family.blank(), key, steps=256, searching=True)

    return jax.vmap(run_episode)(keys)


episode_keys = jax.random.split(jax.random.key(0), EPISODE_COUNT)
for agent_name in "metacognitive", "random":
    episodes = run_episodes(AGENTS[agent_name](model), episode_keys)
    print(f"{agent_name}: mean return {episodes.reward.sum(axis=1).mean():.0f}")
