"""The recovery measure: the fixations that an agent needs to correct its belief after a change."""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Key, PRNGKeyArray, PyTree

from secondsight.agents.agent import Agent, predict_agent_colors
from secondsight.agents.state import NO_TARGET
from secondsight.core.backend import AnyArray, while_loop
from secondsight.core.constants import CHANGE_KIND_NAMES
from secondsight.core.geometry import lattice
from secondsight.core.parallel import map_batched
from secondsight.core.pytrees import count_rows
from secondsight.envs.polygons import Polygons, sense
from secondsight.envs.worlds import SceneChange, World, sample_edit
from secondsight.measures.bootstrap import estimate_mean
from secondsight.sim.cases import RECOVERY_RESOLUTION, Case, sample_index, sample_visible_change
from secondsight.sim.life import is_compilable
from secondsight.sim.metrics.schema import RecoveryMetrics
from secondsight.sim.metrics.trials import map_trials

MAX_RECOVERY_FIXATIONS = 64
MAX_RESIDUAL_FRACTION = 1 / 4  # of the changed area, that may still be wrong after recovery


class RecoveryTrials(NamedTuple):
    """The results of several agents on the same changes.

    Attributes:
        kinds: The `ChangeKind` of each change.
        fixation_counts: By agent name, the result of `count_recovery_fixations` for each change.
    """

    kinds: Int[np.ndarray, " trials"]
    fixation_counts: dict[str, Int[np.ndarray, " trials"]]


class _RecoveryState(NamedTuple):
    fixation_count: int | Int[Array, ""]
    agent_state: PyTree
    next_point: Float[AnyArray, "2"]
    is_recovered: Bool[AnyArray, ""]


def measure_recovery(
    agents: Mapping[str, Agent], world: World, cases: Case, key: PRNGKeyArray
) -> dict[str, RecoveryMetrics]:
    """Summarize `run_recovery_trials`, which documents the arguments, for each agent."""
    trials = run_recovery_trials(agents, world, cases, key)
    limits = range(1, MAX_RECOVERY_FIXATIONS + 1)
    return {
        agent_name: RecoveryMetrics(
            fixation_count=estimate_mean(counts),
            by_kind={
                kind_name: estimate_mean(counts[trials.kinds == kind])
                for kind, kind_name in enumerate(CHANGE_KIND_NAMES)
                if kind_name in world.kinds
            },
            recovered_fractions=[float((counts <= limit).mean()) for limit in limits],
        )
        for agent_name, counts in trials.fixation_counts.items()
    }


def run_recovery_trials(
    agents: Mapping[str, Agent], world: World, cases: Case, key: PRNGKeyArray
) -> RecoveryTrials:
    """Change each scene once, and count the fixations that every agent needs to recover.

    A scene that allows no visible change has no trial.

    Args:
        agents: The agents, by name.
        world: The distribution of changes.
        cases: The scenes and the agents' initial beliefs, stacked along the first axis.
        key: Determines the changes and the agents' random choices.
    """
    change_keys, agent_keys = jax.random.split(key, (2, count_rows(cases)))
    changes, is_visible = map_batched(
        _sample_change, constants=(world,), batched=(change_keys, cases.scene), sequential=True
    )
    fixation_counts = {
        name: _count_for_each_case(agent, agent_keys, cases, changes.edited_scene)[is_visible]
        for name, agent in agents.items()
    }
    return RecoveryTrials(changes.edit.kind[is_visible], fixation_counts)


def count_recovery_fixations(
    agent: Agent, key: PRNGKeyArray, case: Case, changed_scene: Polygons
) -> Int[Array, ""]:
    """Count an agent's fixations until it has recovered from one change.

    The first fixation is at a random changed point, and the agent chooses the others. It has
    recovered once its errors in the changed area, plus any net increase in its errors elsewhere,
    are at most `MAX_RESIDUAL_FRACTION` of the changed area.

    Args:
        agent: A pure or an external agent.
        key: Determines the first fixation and the agent's random choices.
        case: The scene before the change, and the agent's initial belief.
        changed_scene: The scene that the agent observes.

    Returns:
        The count, or `MAX_RECOVERY_FIXATIONS + 1` if the agent did not recover within that limit.
    """
    points = lattice(RECOVERY_RESOLUTION)
    true_colors = sense(changed_scene, points)
    is_changed = true_colors != sense(case.scene, points)

    def count_errors(agent_state: PyTree) -> tuple[Array, Array]:
        """Count the errors inside and outside the changed area."""
        is_error = predict_agent_colors(agent, agent_state, points) != true_colors
        return (is_error & is_changed).sum(), (is_error & ~is_changed).sum()

    initial_agent_state = agent.init(case.belief)
    _, initial_outside_errors = count_errors(initial_agent_state)

    def should_continue(state: _RecoveryState) -> Bool[AnyArray, ""]:
        return (state.fixation_count < MAX_RECOVERY_FIXATIONS) & ~state.is_recovered

    # The first point is given, so this loop observes and then acts: the reverse of `step_agent`.
    def fixate(state: _RecoveryState) -> _RecoveryState:
        sensation = sense(changed_scene, state.next_point[None])[0]
        agent_state = agent.observe(state.agent_state, state.next_point, sensation)
        inside_errors, outside_errors = count_errors(agent_state)
        residual_errors = inside_errors + jnp.maximum(outside_errors - initial_outside_errors, 0)
        is_recovered = residual_errors <= MAX_RESIDUAL_FRACTION * is_changed.sum()
        fixation_count = state.fixation_count + 1
        act_key = jax.random.fold_in(key, fixation_count)
        agent_state, next_point = agent.act(agent_state, act_key, NO_TARGET)
        return _RecoveryState(fixation_count, agent_state, next_point, is_recovered)

    first_point = points[sample_index(jax.random.fold_in(key, 0), is_changed)]
    initial_state = _RecoveryState(0, initial_agent_state, first_point, np.False_)
    state = while_loop(should_continue, fixate, initial_state, compiled=is_compilable(agent))
    return jnp.where(state.is_recovered, state.fixation_count, MAX_RECOVERY_FIXATIONS + 1)


def _count_for_each_case(
    agent: Agent, keys: Key[Array, " trials"], cases: Case, changed_scenes: Polygons
) -> Int[np.ndarray, " trials"]:
    rows = (keys, cases, changed_scenes)
    if is_compilable(agent):
        return map_batched(
            count_recovery_fixations, constants=(agent,), batched=rows, sequential=True
        )
    return map_trials(count_recovery_fixations, agent, rows)


def _sample_change(
    world: World, key: PRNGKeyArray, scene: Polygons
) -> tuple[SceneChange, Bool[Array, ""]]:
    return sample_visible_change(key, scene, lambda key: sample_edit(key, scene, world))
