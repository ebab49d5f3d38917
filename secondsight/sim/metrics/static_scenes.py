"""What an agent does to a fitted belief, and what it reports, in a scene that never changes."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from secondsight.agents.agent import Agent, predict_agent_colors
from secondsight.agents.metacognitive import introspect_agent
from secondsight.core.backend import AnyArray, scan
from secondsight.core.geometry import lattice
from secondsight.core.palette import BACKGROUND
from secondsight.core.pytrees import count_rows
from secondsight.envs.polygons import Polygons, SceneLayers
from secondsight.envs.worlds import World
from secondsight.sim.cases import SCORING_RESOLUTION, Case
from secondsight.sim.life import is_compilable
from secondsight.sim.metrics.trials import SensorNoise, fixate_scene, map_trials

STATIC_FIXATION_COUNT = 600
# Fractions of a polygon's visible cells that are predicted correctly.
MIN_BELIEVED_FRACTION = 0.6
MAX_LOST_FRACTION = 0.3  # exclusive

type ChangeReporter = Callable[[Agent, PyTree], Bool[AnyArray, ""]]
"""Returns whether an agent, in a state, reports that the scene has changed."""


class StaticScores(NamedTuple):
    """An agent's scores for `STATIC_FIXATION_COUNT` fixations of an unchanging scene.

    Attributes:
        initial_error_rate: The error rate before them.
        final_error_rate: The error rate after them.
        is_object_lost: Whether some polygon was right on at least `MIN_BELIEVED_FRACTION` of its
            visible cells before, and on less than `MAX_LOST_FRACTION` after.
        revision_fraction: The fraction of fixations on which M was called. It is 0 for an agent
            that is not metacognitive.
        reported_change_count: How often `is_change_reported` went from false to true.
    """

    initial_error_rate: Float[AnyArray, "*trials"]
    final_error_rate: Float[AnyArray, "*trials"]
    is_object_lost: Bool[AnyArray, "*trials"]
    revision_fraction: Float[AnyArray, "*trials"]
    reported_change_count: Int[AnyArray, "*trials"]


def run_static_trials(
    agent: Agent,
    world: World,
    cases: Case,
    key: PRNGKeyArray,
    *,
    is_change_reported: ChangeReporter,
    noise: float = 0.0,
) -> StaticScores:
    """Apply `score_static_scene` to each case.

    Standard and drawn scenes, and all values of `noise`, share one compilation.

    Args:
        agent: A pure or an external agent.
        world: Gives the size of the palette.
        cases: The scenes and the agent's initial beliefs, stacked along the first axis.
        key: Determines the noise and the agent's random choices.
        is_change_reported: A pure function. A new function object compiles the agent again.
        noise: The probability that a sensation is wrong.
    """
    padded_cases = cases._replace(scene=_pad_to_drawn_shape(cases.scene))
    return map_trials(
        score_static_scene,
        agent,
        (jax.random.split(key, count_rows(cases)), padded_cases),
        is_change_reported=jax.tree_util.Partial(is_change_reported),
        noise=SensorNoise.from_probability(noise, world.color_count),
    )


def score_static_scene(
    agent: Agent,
    key: PRNGKeyArray,
    case: Case,
    *,
    is_change_reported: ChangeReporter,
    noise: SensorNoise,
) -> StaticScores:
    """Run an agent in one unchanging scene. `run_static_trials` documents the arguments.

    Under `jit`, `is_change_reported` must be static or a `jax.tree_util.Partial`.
    """
    points = lattice(SCORING_RESOLUTION)
    visible = SceneLayers.from_scene(case.scene).sense_points(points)
    slots = jnp.arange(len(case.scene.colors))
    is_polygon_cell = (visible.slots[None] == slots[:, None]) & (visible.colors != BACKGROUND)[None]

    def score_belief(state: PyTree) -> tuple[Float[Array, ""], Float[Array, " slots"]]:
        """Return the error rate, and the accuracy on each polygon, which is 0 if it is hidden."""
        is_correct = predict_agent_colors(agent, state, points) == visible.colors
        correct_counts = (is_polygon_cell & is_correct[None]).sum(axis=1)
        return (~is_correct).mean(), correct_counts / jnp.maximum(is_polygon_cell.sum(axis=1), 1)

    def fixate(state: PyTree, step: Int[AnyArray, ""]) -> tuple[PyTree, Bool[AnyArray, ""]]:
        state, _ = fixate_scene(agent, state, jax.random.fold_in(key, step), case.scene, noise)
        return state, is_change_reported(agent, state)

    initial_state = agent.init(case.belief)
    initial_error_rate, initial_accuracies = score_belief(initial_state)
    steps = np.arange(STATIC_FIXATION_COUNT)
    state, is_reported = scan(fixate, initial_state, steps, compiled=is_compilable(agent))
    final_error_rate, final_accuracies = score_belief(state)
    was_believed = initial_accuracies >= MIN_BELIEVED_FRACTION
    was_reported = jnp.append(jnp.array([False]), is_reported[:-1])
    introspection = introspect_agent(agent, state)
    revision_count = jnp.array(0) if introspection is None else introspection.revision_count
    return StaticScores(
        initial_error_rate=initial_error_rate,
        final_error_rate=final_error_rate,
        is_object_lost=(was_believed & (final_accuracies < MAX_LOST_FRACTION)).any(),
        revision_fraction=revision_count / STATIC_FIXATION_COUNT,
        reported_change_count=(is_reported & ~was_reported).sum(),
    )


def _pad_to_drawn_shape(scenes: Polygons) -> Polygons:
    """Add unused slots and repeated vertices to stacked scenes that are smaller than drawn ones."""
    drawn_world = World(drawn_fraction=1.0)
    _, slot_count, vertex_count, _ = scenes.vertices.shape
    no_padding = (0, 0)
    slot_padding = (0, max(drawn_world.slot_count - slot_count, 0))
    vertex_padding = (0, max(drawn_world.max_vertex_count - vertex_count, 0))
    vertex_widths = (no_padding, slot_padding, vertex_padding, no_padding)
    return Polygons(
        vertices=np.pad(scenes.vertices, vertex_widths, mode="edge"),
        colors=np.pad(scenes.colors, (no_padding, slot_padding)),
        present=np.pad(scenes.present, (no_padding, slot_padding)),
    )
