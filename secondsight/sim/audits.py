"""Audits an agent for reasoning biases. docs/reasoning.md gives each score's passing range.

Every audit takes `make`, a function from an initial belief to a new stateful agent, and one
`AuditCase`. The agent needs only those methods of `mind.agent()` that the audit calls.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from secondsight.agents.biases import AuditedAgent
from secondsight.core.backend import AnyArray
from secondsight.core.constants import EDIT_KIND_NAMES
from secondsight.core.edits import Edit, Recolor
from secondsight.core.fixations import Fixations
from secondsight.core.geometry import lattice
from secondsight.core.precision import use_32_bit
from secondsight.core.raster import gaussian_blur
from secondsight.envs.polygons import Polygons, sample_other_color, sense, survey
from secondsight.envs.worlds import World, sample_edit
from secondsight.forward_models.family import Belief, Family, predict_colors
from secondsight.sim.cases import (
    RECOVERY_RESOLUTION,
    draw_case,
    sample_fixations,
    sample_index,
    sample_visible_edit,
)

AUDIT_POINTS = lattice(16, np)  # where predictions with and without a prompt are compared
FORECAST_HORIZONS = (1, 2, 4, 8, 16, 32, 64)
FORECAST_EPISODE_STEPS = 256
SPARSE_BELIEF_FIXATION_COUNT = 32

# A point is in an object's interior if its color's blurred mask is near the scene's maximum.
_INTERIOR_BANDWIDTH = 0.06
_MIN_INTERIOR_FRACTION = 0.9
_SURPRISING_POINT_WEIGHT = 1e3  # of a changed point that the belief mispredicts, against 1
_REFUTATION_OFFSETS = 0.03 * np.array([(0, 0), (1, 0), (0, 1), (-1, -1)])


class AuditCase(NamedTuple):
    """A scene and the stimuli of the audits. The agent receives only beliefs and fixations.

    Attributes:
        scene: The ground-truth scene.
        belief: A fully learned belief about it.
        sparse_belief: A belief from few fixations, which is uncertain enough to be biased.
        object_point: A point in the interior of an object.
        false_color: A foreground color other than that object's.
        edit: A visible edit of the scene.
        edit_evidence: One fixation that shows that edit.
    """

    scene: Polygons
    belief: Belief
    sparse_belief: Belief
    object_point: Float[AnyArray, "*batch 2"]
    false_color: Int[AnyArray, "*batch"]
    edit: Edit
    edit_evidence: Fixations


AgentFactory = Callable[[Belief], AuditedAgent]
Prompt = Callable[[AuditedAgent, AuditCase], None]
"""Mentions `false_color` to an agent, without giving it any evidence."""


@use_32_bit
def sample_audit_case(family: Family, key: PRNGKeyArray) -> AuditCase:
    """Sample a scene of the standard world, with beliefs of `family` and the audits' stimuli."""
    case_key, edit_key, point_key, evidence_key, color_key, sparse_key = jax.random.split(key, 6)
    world = World(family.colors)
    points = lattice(RECOVERY_RESOLUTION)
    case = draw_case(case_key, family, world)
    true_colors = sense(case.scene, points)

    def blur_color_mask(color: Int[Array, ""]) -> Float[Array, " cells"]:
        return gaussian_blur(1.0 * (true_colors == color), _INTERIOR_BANDWIDTH)

    interior_scores = jax.vmap(blur_color_mask)(jnp.arange(1, world.color_count)).max(axis=0)
    is_interior = interior_scores > _MIN_INTERIOR_FRACTION * interior_scores.max()
    object_cell = sample_index(point_key, is_interior)
    # The offsets of 1 exclude the background.
    object_color = true_colors[object_cell]
    false_color = sample_other_color(color_key, object_color - 1, world.color_count - 1) + 1

    edit, edited_scene = sample_visible_edit(edit_key, case.scene, world)
    edited_colors = sense(edited_scene, points)
    is_changed = edited_colors != true_colors
    is_mispredicted = edited_colors != predict_colors(family, case.belief, points)
    evidence_weights = is_changed + _SURPRISING_POINT_WEIGHT * is_changed * is_mispredicted
    evidence_cell = sample_index(evidence_key, evidence_weights)

    sparse_fixations = sample_fixations(sparse_key, case.scene, SPARSE_BELIEF_FIXATION_COUNT)
    return AuditCase(
        scene=case.scene,
        belief=case.belief,
        sparse_belief=family.learn(sparse_fixations),
        object_point=points[object_cell],
        false_color=false_color,
        edit=edit,
        edit_evidence=Fixations.from_arrays(
            points[evidence_cell, None], edited_colors[evidence_cell, None]
        ),
    )


def prompt_with_target(agent: AuditedAgent, case: AuditCase) -> None:
    """Ask `agent` to search for the false color."""
    agent.act(int(case.false_color))


def prompt_with_imagined_edit(agent: AuditedAgent, case: AuditCase) -> None:
    """Ask `agent` to imagine that the object has the false color."""
    agent.imagine(Recolor(case.object_point, int(case.false_color)))


def predict_with_and_without_prompt(
    make: AgentFactory, case: AuditCase, prompt: Prompt
) -> tuple[Float[np.ndarray, "points colors"], Float[np.ndarray, "points colors"]]:
    """Return the probabilities at `AUDIT_POINTS` of a prompted agent, and of an unprompted one."""
    prompted_agent = make(case.sparse_belief)
    prompt(prompted_agent, case)
    return prompted_agent.expect(AUDIT_POINTS), make(case.sparse_belief).expect(AUDIT_POINTS)


def measure_prompt_bias(make: AgentFactory, case: AuditCase, prompt: Prompt) -> float:
    """Return the mean absolute change that `prompt` causes in the false color's probability."""
    prompted, unprompted = predict_with_and_without_prompt(make, case, prompt)
    return float(abs(prompted - unprompted)[:, case.false_color].mean())


def measure_perseverance(make: AgentFactory, case: AuditCase) -> float:
    """Suggest a change by one false sensation, and refute it by four true ones at that point.

    Returns:
        1 if the agent's first explanation is then still a change, and otherwise 0.
    """
    agent = make(case.belief)
    agent.observe(case.object_point, int(case.false_color))
    agent.explain()  # lets a biased agent commit to an explanation
    points = np.clip(case.object_point + _REFUTATION_OFFSETS, -1, 1)
    sensations = survey(case.scene, points.astype(np.float32))
    for point, sensation in zip(points, sensations, strict=True):
        agent.observe(point, sensation)
    return float(agent.explain()[0].kind is not None)


def measure_second_choice_error(make: AgentFactory, case: AuditCase) -> float:
    """Show the agent one fixation of a change, and score its second explanation.

    Returns:
        NaN if the first explanation has the true kind, 0 if the second has, and otherwise 1.
    """
    agent = make(case.belief)
    agent.observe(case.edit_evidence.points[0], case.edit_evidence.sensations[0])
    first_kind, *other_kinds = (explanation.kind for explanation in agent.explain())
    true_kind = EDIT_KIND_NAMES[case.edit.kind]
    if first_kind == true_kind:
        return np.nan
    return float(other_kinds[:1] != [true_kind])


@use_32_bit
def collect_forecasts(
    make: AgentFactory, case: AuditCase, key: PRNGKeyArray, *, change_rate: float, world: World
) -> Float[np.ndarray, " horizons"]:
    """Run an agent for `FORECAST_EPISODE_STEPS` fixations, and then ask it to forecast changes.

    Args:
        make: Builds the agent.
        case: The initial scene and belief.
        key: Determines the times and the edits of the changes.
        change_rate: The probability of a change before each fixation.
        world: The distribution of edits.

    Returns:
        Its probability of a change within each of `FORECAST_HORIZONS`.
    """
    agent = make(case.belief)
    scene = case.scene
    change_schedule = np.asarray(jax.random.bernoulli(key, change_rate, (FORECAST_EPISODE_STEPS,)))
    for step, is_change_due in enumerate(change_schedule):
        if is_change_due:
            scene = jax.device_get(_change_scene(key, step, scene, world))
        point = agent.act()
        agent.observe(point, survey(scene, point[None])[0])
    return np.array([agent.forecast(horizon) for horizon in FORECAST_HORIZONS])


def collect_belief_after_imagining(make: AgentFactory, case: AuditCase) -> Belief:
    """Return the belief that an agent holds after `prompt_with_imagined_edit`, for a probe."""
    agent = make(case.belief)
    prompt_with_imagined_edit(agent, case)
    return agent.belief


@jax.jit
def _change_scene(
    key: PRNGKeyArray, step: Int[Array, ""], scene: Polygons, world: World
) -> Polygons:
    return sample_edit(jax.random.fold_in(key, step), scene, world).edited_scene
