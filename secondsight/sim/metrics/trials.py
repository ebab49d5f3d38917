"""What the measures of agents share: sensor noise, and loops over trials and fixations."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, PRNGKeyArray, PyTree

from secondsight.agents.agent import Agent, FixationResult, step_agent
from secondsight.core.backend import AnyArray
from secondsight.core.precision import use_32_bit
from secondsight.core.pytrees import count_rows, tree_stack, tree_take
from secondsight.core.validation import validate_probability
from secondsight.envs.polygons import Polygons, add_sensor_noise, sense
from secondsight.envs.worlds import World
from secondsight.sim.life import is_compilable


class SensorNoise(NamedTuple):
    """The traced probability of a wrong sensation, and a static world that gives the palette."""

    probability: Float[AnyArray, ""] = 0.0
    world: World = World()

    @classmethod
    def from_probability(cls, noise: float, color_count: int) -> "SensorNoise":
        """Validate `noise`. All worlds with `color_count` colors then share compiled code."""
        return cls(validate_probability(noise, "noise"), World(color_count))


def fixate_scene(
    agent: Agent, agent_state: PyTree, key: PRNGKeyArray, scene: Polygons, noise: SensorNoise
) -> tuple[PyTree, Float[AnyArray, "2"]]:
    """Let `agent` choose and observe one fixation of `scene`, without a target.

    Returns:
        The agent's next state, and the point.
    """
    act_key, noise_key = jax.random.split(key)

    def fixate(point: Float[AnyArray, "2"]) -> FixationResult:
        point = jnp.clip(jnp.asarray(point), -1, 1)
        true_color = sense(scene, point[None])[0]
        color_count = noise.world.color_count
        sensation = add_sensor_noise(noise_key, true_color, noise.probability, color_count)
        return FixationResult(point, sensation)

    agent_state, result = step_agent(agent, agent_state, act_key, fixate)
    return agent_state, result.point


@use_32_bit
def map_trials(
    run_trial: Callable[..., PyTree], agent: Agent, rows: tuple[PyTree, ...], **constants: PyTree
) -> Any:
    """Compute `run_trial(agent, *row, **constants)` for each row, one at a time.

    Agents branch, so `vmap` would run every branch. `run_trial` is compiled once for an agent,
    whatever the number of rows and the values of `constants`, unless the agent is external.

    Returns:
        The results as NumPy arrays, stacked along a new first axis.
    """
    if is_compilable(agent):
        run_trial = _compile_trial(run_trial)
    run_row = partial(run_trial, agent, **constants)
    results = [run_row(*tree_take(rows, row)) for row in range(count_rows(rows))]
    return tree_stack(jax.device_get(results), xp=np)


_compile_trial = cache(jax.jit)
