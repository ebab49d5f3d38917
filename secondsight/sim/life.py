"""`live`: an agent's whole episode in a changing scene, as one pure function."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from secondsight.agents.agent import Agent, FixationResult, predict_agent_colors, step_agent
from secondsight.agents.introspection import Introspection
from secondsight.agents.metacognitive import introspect_agent
from secondsight.agents.state import NO_TARGET
from secondsight.api.external_agent import ExternalAgentAdapter
from secondsight.core.backend import AnyArray, scan, select
from secondsight.core.geometry import lattice
from secondsight.core.precision import use_32_bit
from secondsight.core.pytrees import tree_take
from secondsight.core.rng import CounterRng
from secondsight.envs.dynamics import Dynamics
from secondsight.envs.polygons import Polygons, sense
from secondsight.envs.script import SceneSequence
from secondsight.envs.search import Search, SearchState
from secondsight.envs.task import EnvState
from secondsight.envs.worlds import World
from secondsight.forward_models.family import Belief
from secondsight.sim.cases import SCORING_RESOLUTION


class Life(NamedTuple):
    """The trajectory of an episode. Every array has one row per fixation.

    Attributes:
        point: The point that the agent chose.
        sensation: The color that it sensed there.
        reward: The reward of Search.
        belief: The agent's belief after the fixation.
        scene: The scene that was fixated (ground truth).
        changed: Whether the scene changed just before the fixation (ground truth).
        error_rate: The fraction of the scoring lattice that the agent predicts wrongly after the
            fixation (ground truth).
        introspection: The state vector and revision count of a metacognitive agent, or None.
    """

    point: Float[Array, "*steps 2"]
    sensation: Int[Array, "*steps"]
    reward: Float[Array, "*steps"]
    belief: Belief
    scene: Polygons
    changed: Bool[Array, "*steps"]
    error_rate: Float[Array, "*steps"]
    introspection: Introspection | None


class _LifeState(NamedTuple):
    task_state: SearchState
    agent_state: PyTree


class _StepOutput(NamedTuple):
    """The fields of `Life` that are cheap enough to compute at every fixation."""

    point: Float[AnyArray, "*steps 2"]
    sensation: Int[AnyArray, "*steps"]
    reward: Float[AnyArray, "*steps"]
    scene: Polygons
    changed: Bool[AnyArray, "*steps"]


@use_32_bit
def live(
    agent: Agent,
    dynamics: Dynamics,
    belief: Belief,
    key: PRNGKeyArray,
    steps: int,
    searching: bool | Bool[Array, ""] = False,
    *,
    steps_per_row: int = 1,
) -> Life:
    """Run an agent in the Search task. This function can be compiled and vectorized.

    Args:
        agent: A pure agent, or an `ExternalAgentAdapter`, which runs uncompiled on NumPy.
        dynamics: The distribution of scenes, the change rate and the sensor noise.
        belief: The agent's initial belief.
        key: Determines the scenes, their changes and the agent's random choices.
        steps: The number of fixations, which is static.
        searching: Whether the agent is told the target colors. If not, it fixates to learn.
        steps_per_row: The number of fixations that one row of the result summarizes. The row has
            the last one's values, their total reward, and whether any followed a change.

    Returns:
        The trajectory, with `steps // steps_per_row` rows.
    """
    compiled = is_compilable(agent)
    xp = jnp if compiled else np
    task = Search(dynamics)
    task_key, agent_key = jax.random.split(key)
    scoring_points = lattice(SCORING_RESOLUTION, xp)

    def run_step(state: _LifeState, step_index: AnyArray) -> tuple[_LifeState, _StepOutput]:
        def fixate(point: Float[AnyArray, "2"]) -> FixationResult:
            task_state, reward = task.transition(state.task_state, point)
            before = state.task_state.now
            after = task_state.now
            output = _StepOutput(point, after.sensation, reward, before.stage.scene, before.changed)
            return FixationResult(after.fixation, after.sensation, extra=(task_state, output))

        # An external agent ignores its key, so the uncompiled loop saves the cost of deriving one.
        step_key = jax.random.fold_in(agent_key, step_index) if compiled else agent_key
        target = select(searching, state.task_state.target, xp.int32(NO_TARGET))
        agent_state, result = step_agent(agent, state.agent_state, step_key, fixate, target=target)
        task_state, output = result.extra
        return _LifeState(task_state, agent_state), output

    def run_row(state: _LifeState, step_indexes: AnyArray) -> tuple[_LifeState, Life]:
        state, outputs = scan(run_step, state, step_indexes, compiled=compiled)
        last_output = tree_take(outputs, -1)
        predicted_colors = predict_agent_colors(agent, state.agent_state, scoring_points)
        return state, Life(
            point=last_output.point,
            sensation=last_output.sensation,
            reward=outputs.reward.sum(),
            belief=state.agent_state.belief,
            scene=last_output.scene,
            changed=outputs.changed.any(),
            error_rate=(predicted_colors != sense(last_output.scene, scoring_points)).mean(),
            introspection=introspect_agent(agent, state.agent_state),
        )

    rng = CounterRng.from_seed(task_key)
    if not compiled:
        rng = CounterRng(*map(int, rng))  # Python integers make the task step on NumPy
    initial_state = _LifeState(task.init_state(rng), agent.init(belief))
    row_count = steps // steps_per_row
    step_indexes = np.arange(row_count * steps_per_row).reshape(-1, steps_per_row)
    _, life = scan(run_row, initial_state, step_indexes, compiled=compiled)
    return life


@use_32_bit
@partial(jax.jit, static_argnames="steps")
def record_dynamics(dynamics: Dynamics, key: PRNGKeyArray, steps: int) -> Dynamics:
    """Simulate the scenes of `live` in advance, which is possible because no action affects them.

    Returns:
        Dynamics that replay those scenes, so that `live` has the same result for `key` and `steps`.
        Their structure depends on no rule or kind of change, so one compiled agent serves them all.
        `initial_scene` is the episode's first scene.
    """
    task = Search(dynamics)
    task_key, _ = jax.random.split(key)

    def record_step(state: EnvState, _: None) -> tuple[EnvState, SceneSequence]:
        next_state, _true_color = task.fixate(state, state.fixation)
        return next_state, SceneSequence(state.stage.scene, state.changed)

    initial_state = task.init_env_state(CounterRng.from_seed(task_key))
    _, sequence = jax.lax.scan(record_step, initial_state, length=steps + 1)
    return Dynamics(
        World(dynamics.world.color_count),
        change_rate=0.0,
        noise=dynamics.noise,
        initial_scene=initial_state.stage.scene,
        script=sequence,
    )


def is_compilable(agent: Agent) -> bool:
    """Return whether JAX can trace `agent`. An external agent must run in Python loops."""
    return not isinstance(agent, ExternalAgentAdapter)
