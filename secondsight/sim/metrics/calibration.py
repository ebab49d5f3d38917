"""The calibration measure: whether `expect` and `locate` are correct as often as they predict."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from secondsight.agents.agent import FixationResult, step_agent
from secondsight.agents.metacognitive import MetacognitiveAgent, build_metacognitive_agent
from secondsight.agents.state import AgentState
from secondsight.core.backend import AnyArray
from secondsight.core.fixations import Fixations
from secondsight.core.geometry import lattice
from secondsight.core.palette import BACKGROUND
from secondsight.core.parallel import map_batched
from secondsight.core.pytrees import count_rows, tree_take
from secondsight.envs.polygons import Polygons, sense
from secondsight.envs.worlds import World, sample_edit
from secondsight.forward_models.family import Belief
from secondsight.measures.calibration import Calibration, calibration
from secondsight.metacog.model import Model
from secondsight.metacog.monitoring.calibrator import Calibrator
from secondsight.metacog.queries import locate_calibrated
from secondsight.sim.cases import (
    FULL_FIXATION_COUNT,
    SCORING_RESOLUTION,
    Case,
    fit_beliefs,
    sample_fixations,
)
from secondsight.sim.metrics.schema import CalibrationMetrics, CalibrationSummary

SPARSE_FIXATION_COUNTS = (16, 64, 256)

# The names of the belief conditions, which are keys in metrics.json and labels in tables.
FITTED_CONDITIONS = (
    *(f"{count:,} fixations" for count in (*SPARSE_FIXATION_COUNTS, FULL_FIXATION_COUNT)),
    "after an edit",
)
AGENT_CONDITIONS = tuple(f"agent, {count} fixations" for count in SPARSE_FIXATION_COUNTS)


class Predictions(NamedTuple):
    """The answers to a query, in arrays of one shape whose first axis is the scene.

    Attributes:
        confidence: The predicted probability that each answer is correct.
        is_correct: Whether it is.
        is_foreground: Whether it asserts an object: a foreground color, a location or a plan.
    """

    confidence: Float[AnyArray, "*batch"]
    is_correct: Bool[AnyArray, "*batch"]
    is_foreground: Bool[AnyArray, "*batch"]

    def compute_calibration(self, *, foreground_only: bool = False) -> Calibration:
        """Score all answers or the foreground ones, with intervals from resampling whole scenes."""
        scene_indexes = np.indices(self.is_correct.shape)[0]
        is_scored = self.is_foreground if foreground_only else np.ones_like(self.is_foreground)
        return calibration(
            self.confidence[is_scored], self.is_correct[is_scored], scene_indexes[is_scored]
        )


class QueryPredictions(NamedTuple):
    """The answers of `expect` for each lattice cell, and of `locate` for each foreground color."""

    expect: Predictions
    locate: Predictions


def measure_calibration(
    model: Model, world: World, cases: Case, key: PRNGKeyArray
) -> dict[str, CalibrationMetrics]:
    """Score the calibrator in each of `FITTED_CONDITIONS`.

    `fit_beliefs_by_condition` documents the arguments.
    """
    metrics = {}
    for condition, condition_cases in fit_beliefs_by_condition(model, world, cases, key).items():
        predictions = collect_predictions(model.monitor, condition_cases)
        metrics[condition] = CalibrationMetrics(
            all_cells=_summarize_predictions(predictions.expect, foreground_only=False),
            foreground=_summarize_predictions(predictions.expect, foreground_only=True),
            locate=_summarize_predictions(predictions.locate, foreground_only=True),
        )
    return metrics


def fit_beliefs_by_condition(
    model: Model, world: World, cases: Case, key: PRNGKeyArray
) -> dict[str, Case]:
    """Build beliefs about each scene from increasing numbers of uniform fixations, and by an edit.

    Args:
        model: Learns the sparse beliefs, and edits the full ones.
        world: The distribution of edits.
        cases: The scenes with their fully learned beliefs, stacked along the first axis.
        key: Determines the fixations and the edits.

    Returns:
        A batch of cases for each of `FITTED_CONDITIONS`.
    """
    keys = jax.random.split(key, count_rows(cases))
    fixations, edited_cases = map_batched(
        _sample_fixations_and_edit, constants=(model, world), batched=(keys, cases)
    )
    sparse_cases = []
    for count in SPARSE_FIXATION_COUNTS:
        # Masking keeps one shape, so that the fit and the completer compile once.
        is_used = fixations.valid & (np.arange(max(SPARSE_FIXATION_COUNTS)) < count)[None]
        subset = fixations._replace(valid=is_used)
        fitted = fit_beliefs(model.family, subset)
        beliefs = map_batched(Model.complete_belief, constants=(model,), batched=(fitted, subset))
        sparse_cases.append(Case(cases.scene, beliefs))
    return dict(zip(FITTED_CONDITIONS, [*sparse_cases, cases, edited_cases], strict=True))


def collect_agent_beliefs(model: Model, cases: Case, key: PRNGKeyArray) -> dict[str, Case]:
    """Let the metacognitive agent explore each unchanging scene, starting from a blank belief.

    Args:
        model: The agent's model.
        cases: The scenes, stacked along the first axis. Their beliefs are not used.
        key: Determines the agent's random choices.

    Returns:
        A batch of cases for each of `AGENT_CONDITIONS`.
    """
    all_cases = map_batched(
        _explore_scene,
        constants=(build_metacognitive_agent(model),),
        batched=(jax.random.split(key, count_rows(cases)), cases.scene),
        sequential=True,
    )
    return _split_by_condition(all_cases, AGENT_CONDITIONS)


def collect_predictions(calibrator: Calibrator, cases: Case) -> QueryPredictions:
    """Query each belief in a batch of `cases`, and check the answers against its scene."""
    return map_batched(_query_belief, constants=(calibrator,), batched=(cases,))


def _summarize_predictions(
    predictions: Predictions, *, foreground_only: bool
) -> CalibrationSummary:
    scores = predictions.compute_calibration(foreground_only=foreground_only)
    return CalibrationSummary(
        accuracy=scores.accuracy,
        error=scores.error,
        brier=scores.brier,
        skill=scores.skill,
        auroc2=scores.auroc2,
        risk=scores.risk,
        reliability=scores.reliability.tolist(),
    )


def _split_by_condition(cases: Case, conditions: tuple[str, ...]) -> dict[str, Case]:
    """Split `cases` along their second axis, whose entries are named by `conditions`."""
    return {
        condition: tree_take(cases, (slice(None), index))
        for index, condition in enumerate(conditions)
    }


def _sample_fixations_and_edit(
    model: Model, world: World, key: PRNGKeyArray, case: Case
) -> tuple[Fixations, Case]:
    """Return the fixations of the sparse beliefs, and `case` after a random edit by M."""
    fixation_key, edit_key = jax.random.split(key)
    fixations = sample_fixations(fixation_key, case.scene, max(SPARSE_FIXATION_COUNTS))
    edit, edited_scene = sample_edit(edit_key, case.scene, world)
    return fixations, Case(edited_scene, model.edit(case.belief, edit))


def _explore_scene(agent: MetacognitiveAgent, key: PRNGKeyArray, scene: Polygons) -> Case:
    """Return one row for each of `AGENT_CONDITIONS`."""

    def fixate(point: Float[Array, "2"]) -> FixationResult:
        return FixationResult(point, sense(scene, point[None])[0])

    def run_step(state: AgentState, key: PRNGKeyArray) -> tuple[AgentState, Belief]:
        state, _ = step_agent(agent, state, key, fixate)
        return state, state.belief

    step_keys = jax.random.split(key, max(SPARSE_FIXATION_COUNTS))
    _, beliefs = jax.lax.scan(run_step, agent.init(agent.family.blank()), step_keys)
    step_indexes = jnp.array(SPARSE_FIXATION_COUNTS) - 1
    return jax.vmap(lambda step_index: Case(scene, tree_take(beliefs, step_index)))(step_indexes)


def _query_belief(calibrator: Calibrator, case: Case) -> QueryPredictions:
    points = lattice(SCORING_RESOLUTION)
    probabilities = calibrator(case.belief, points)
    predicted_colors = probabilities.argmax(axis=1)
    foreground_colors = jnp.arange(1, calibrator.family.colors)
    locate_colors = jax.vmap(locate_calibrated, in_axes=(None, None, 0))
    locations = locate_colors(calibrator, case.belief, foreground_colors)
    return QueryPredictions(
        expect=Predictions(
            confidence=probabilities.max(axis=1),
            is_correct=predicted_colors == sense(case.scene, points),
            is_foreground=predicted_colors != BACKGROUND,
        ),
        locate=Predictions(
            confidence=locations.confidence,
            is_correct=sense(case.scene, locations.point) == foreground_colors,
            is_foreground=locations.is_found,
        ),
    )
