"""The solve measure: whether plans succeed when they are executed on the true scene."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from secondsight.core.backend import AnyArray
from secondsight.core.constants import EditKind
from secondsight.core.edits import Edit
from secondsight.core.geometry import lattice, sample_uniform_points
from secondsight.core.parallel import map_batched
from secondsight.core.pytrees import count_rows, tree_take
from secondsight.envs.polygons import apply_edit, sense
from secondsight.forward_models.family import Family
from secondsight.forward_models.inverse import locate
from secondsight.measures.bootstrap import estimate_mean, estimate_ratio
from secondsight.metacog.model import Model
from secondsight.metacog.planning.proposals import build_request
from secondsight.metacog.solver import solve
from secondsight.sim.cases import SCORING_RESOLUTION, Case, execute_plan, sample_color
from secondsight.sim.metrics.schema import (
    DiscoveredSolveMetrics,
    PlanMetrics,
    SolveBaselineMetrics,
    SolveMetrics,
)

_GOAL_CANDIDATE_COUNT = 64  # random points that are searched for one without the requested color


class SolveOutcome(NamedTuple):
    """The result of a request to show a color at a point.

    Attributes:
        is_valid: Whether the scene has a color that can be requested.
        is_found: Whether `solve` returned a plan.
        is_successful: Whether it did, and the plan shows the color in the true scene.
        confidence: The plan's calibrated probability of success.
        score: The plan's uncalibrated score in the search.
        editor_call_count: The calls of M that the search made.
        is_painting: Whether the plan creates the color by recoloring or adding.
        operator_count: The plan's length.
        changed_fraction: The fraction of the field whose true color the plan changes.
        is_baseline_found: Whether the baseline without M located the color.
        is_baseline_successful: Whether it did, and moving what it located shows the color.
    """

    is_valid: Bool[AnyArray, "*batch"]
    is_found: Bool[AnyArray, "*batch"]
    is_successful: Bool[AnyArray, "*batch"]
    confidence: Float[AnyArray, "*batch"]
    score: Float[AnyArray, "*batch"]
    editor_call_count: Int[AnyArray, "*batch"]
    is_painting: Bool[AnyArray, "*batch"]
    operator_count: Int[AnyArray, "*batch"]
    changed_fraction: Float[AnyArray, "*batch"]
    is_baseline_found: Bool[AnyArray, "*batch"]
    is_baseline_successful: Bool[AnyArray, "*batch"]


def measure_solve(model: Model, cases: Case, key: PRNGKeyArray) -> SolveMetrics:
    """Score plans of Move and Remove, for one visible and one absent color in each case.

    `run_solve_trials` documents the arguments.
    """
    visible = run_solve_trials(model, cases, key, is_visible=True)
    absent = run_solve_trials(model, cases, key, is_visible=False)
    return SolveMetrics(
        plans=summarize_plans(visible),
        rejection_rate=estimate_mean(~absent.is_found),
        baseline=SolveBaselineMetrics(
            success_rate=estimate_mean(visible.is_baseline_successful),
            rejection_rate=estimate_mean(~absent.is_baseline_found),
        ),
    )


def measure_discovered_plans(
    model: Model, cases: Case, key: PRNGKeyArray
) -> DiscoveredSolveMetrics:
    """Score plans of discovered operators on the requests of `measure_solve`.

    Only codes that resemble a named operator are allowed, and the simulator executes that operator.
    """
    allowed_codes = model.operators.codebook.get_codes_by_kind().any(axis=0)

    def measure_plans(*, is_visible: bool) -> PlanMetrics:
        outcomes = run_solve_trials(
            model, cases, key, is_visible=is_visible, allowed_codes=allowed_codes
        )
        is_found = outcomes.is_found
        painting_fraction = estimate_ratio(outcomes.is_painting & is_found, is_found)
        return replace(summarize_plans(outcomes), painting_fraction=painting_fraction)

    return DiscoveredSolveMetrics(
        visible=measure_plans(is_visible=True), absent=measure_plans(is_visible=False)
    )


def run_solve_trials(
    model: Model,
    cases: Case,
    key: PRNGKeyArray,
    *,
    is_visible: bool = True,
    allowed_codes: Bool[AnyArray, " codes"] | None = None,
    use_policy_first: bool = True,
    use_coarse_proposals: bool = False,
) -> SolveOutcome:
    """Request a random color at a random point in each case, and execute the plan.

    Args:
        model: Plans from each case's belief.
        cases: The scenes and their beliefs, stacked along the first axis.
        key: Determines the requests and the searches.
        is_visible: Whether to request a color that is visible in the scene, or an absent one.
        allowed_codes: The discovered operators to plan with, or None for Move and Remove.
        use_policy_first: Is passed to `solve`.
        use_coarse_proposals: Is passed to `solve`.

    Returns:
        NumPy arrays with one row for each case that has such a color.
    """
    case_count = count_rows(cases)
    visible_keys, absent_keys = jax.random.split(key, (2, case_count))
    trial_keys = visible_keys if is_visible else absent_keys
    outcomes = map_batched(
        _run_coarse_trial if use_coarse_proposals else _run_trial,
        constants=(model, allowed_codes, use_policy_first),
        batched=(trial_keys, cases, jnp.full(case_count, is_visible)),
        sequential=True,
    )
    return tree_take(outcomes, outcomes.is_valid)


def summarize_plans(outcomes: SolveOutcome) -> PlanMetrics:
    """Estimate the success rate and the cost per success from the result of `run_solve_trials`."""
    is_successful = outcomes.is_successful
    return PlanMetrics(
        success_rate=estimate_mean(is_successful),
        operator_count=estimate_ratio(outcomes.operator_count * is_successful, is_successful),
        changed_fraction=estimate_ratio(outcomes.changed_fraction * is_successful, is_successful),
        editor_call_count=estimate_ratio(outcomes.editor_call_count, is_successful),
    )


def _run_trial(
    model: Model,
    allowed_codes: Bool[Array, " codes"] | None,
    use_policy_first: Bool[Array, ""],
    key: PRNGKeyArray,
    case: Case,
    is_visible: Bool[Array, ""],
    *,
    use_coarse_proposals: bool = False,
) -> SolveOutcome:
    color_key, goal_key, solve_key = jax.random.split(key, 3)
    points = lattice(SCORING_RESOLUTION)
    original_colors = sense(case.scene, points)
    color, is_valid = sample_color(
        color_key, case.scene, model.family.colors, is_visible=is_visible
    )
    candidates = sample_uniform_points(goal_key, _GOAL_CANDIDATE_COUNT)
    goal = candidates[jnp.argmax(sense(case.scene, candidates) != color)]

    solution = solve(
        model,
        case.belief,
        solve_key,
        build_request(color, goal),
        kinds=(EditKind.MOVE, EditKind.REMOVE) if allowed_codes is None else (),
        allowed_codes=allowed_codes,
        use_policy_first=use_policy_first,
        use_coarse_proposals=use_coarse_proposals,
    )
    edited_scene = execute_plan(case.scene, solution)
    is_baseline_found, is_baseline_successful = _run_baseline(model.family, case, color, goal)
    return SolveOutcome(
        is_valid=is_valid,
        is_found=solution.is_found,
        is_successful=solution.is_found & (sense(edited_scene, solution.point[None])[0] == color),
        confidence=solution.confidence,
        score=solution.score,
        editor_call_count=solution.editor_call_count,
        is_painting=solution.paints,
        operator_count=solution.path.length,
        changed_fraction=(sense(edited_scene, points) != original_colors).mean(),
        is_baseline_found=is_baseline_found,
        is_baseline_successful=is_baseline_successful,
    )


# The option is static, and compiled code is cached by function identity, so this is built once.
_run_coarse_trial = partial(_run_trial, use_coarse_proposals=True)


def _run_baseline(
    family: Family, case: Case, color: Int[Array, ""], goal: Float[Array, "2"]
) -> tuple[Bool[Array, ""], Bool[Array, ""]]:
    """Move what `locate` finds onto `goal`. Return whether it found `color`, and then succeeded."""
    source = locate(family, case.belief, color)
    unused_outline = case.scene.vertices[0]
    move = Edit(jnp.array(EditKind.MOVE), source.point, goal - source.point, color, unused_outline)
    shows_color = sense(apply_edit(case.scene, move), goal[None])[0] == color
    return source.is_found, source.is_found & shows_color
