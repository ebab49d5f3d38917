"""The contract that every agent in `AGENTS` must meet."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from secondsight.agents.agent import Agent
from secondsight.agents.roster import AGENTS
from secondsight.envs.dynamics import Dynamics
from secondsight.envs.worlds import World
from secondsight.forward_models.family import predict_colors
from secondsight.sim.life import live

pytestmark = [pytest.mark.optimized, pytest.mark.long, pytest.mark.slow]


@pytest.mark.parametrize("name", AGENTS)
def test_agent_learns_in_batched_compiled_episodes(mind, three_square_scene, grid_points, name):
    agent = AGENTS[name](mind.model)
    family = mind.model.family
    dynamics = Dynamics.from_scene(three_square_scene, World(), change_rate=0.0, noise=0.0)
    assert isinstance(agent, Agent)

    @jax.jit
    @jax.vmap
    def run_episodes(key):
        return live(agent, dynamics, family.blank(), key, steps=200)

    episodes = run_episodes(jax.random.split(jax.random.key(0), 2))
    assert (abs(episodes.point) <= 1).all()
    assert not np.array_equal(episodes.point[0], episodes.point[1])
    assert episodes.error_rate[:, 0].min() > 0.15
    assert episodes.error_rate[:, -1].mean() < 0.1
    # What the agent has learned must be in the weights, and not only in its other state.
    actual_colors = predict_colors(family, episodes.belief[0, -1], jnp.array(grid_points))
    assert (actual_colors != three_square_scene.sense(grid_points)).mean() < 0.12


def test_metacognitive_agent_stays_bounded_and_accurate_in_long_episode(mind):
    agent = AGENTS["metacognitive"](mind.model)
    dynamics = Dynamics(change_rate=0.0)

    def run_episode(key):
        return live(agent, dynamics, mind.model.family.blank(), key, steps=2048, steps_per_row=16)

    episodes = jax.lax.map(run_episode, jax.random.split(jax.random.key(0), 3))
    assert abs(episodes.belief).max() < 50
    assert episodes.error_rate[:, -16:].mean() < 0.04
