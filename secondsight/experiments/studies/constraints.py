"""Study `constraints`: Langevin search versus random search, and unlearning to enter a zone.

Every plan is scored by executing it on the true scene.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray
from pydantic import Field

from secondsight.core.backend import AnyArray
from secondsight.core.constants import EditKind
from secondsight.core.geometry import compute_signed_distance, lattice, sample_uniform_points
from secondsight.core.palette import BACKGROUND
from secondsight.core.parallel import map_batched
from secondsight.core.pytrees import tree_stack, tree_take
from secondsight.core.rng import Stream, derive_split_key
from secondsight.envs.polygons import Polygons, sense
from secondsight.envs.worlds import World
from secondsight.experiments.results import Comparison
from secondsight.experiments.studies.base import SeedSettings, Study
from secondsight.experiments.studies.context import StudyContext
from secondsight.forward_models.family import Belief, Family, predict_colors
from secondsight.metacog.model import Model
from secondsight.metacog.model_file import SHIPPED_DIRECTORY
from secondsight.metacog.planning import langevin
from secondsight.metacog.planning.energy import ConstraintEnergy, compute_zone_mask
from secondsight.metacog.planning.langevin import MaskedPlan, ScoredPlan
from secondsight.metacog.planning.proposals import Tactic, build_request
from secondsight.metacog.planning.scoring import MIN_PLAN_SCORE
from secondsight.metacog.planning.unlearning import fit_constrained_policy
from secondsight.metacog.solver import solve
from secondsight.sim.cases import Case, apply_edits, draw_case, execute_plan, sample_color
from secondsight.sim.metrics.constraints import (
    ZONE_VERTICES,
    is_zone_entered,
    sample_constrained_request,
)

EDIT_KINDS = (EditKind.MOVE, EditKind.REMOVE)
GOAL_COUNT_BY_CONDITION = {"see, leave alone, keep out": 1, "see two, keep out": 2}
RANDOM_MOVE_RESOLUTION = 32
# The index of each source of initial plans: the search's own proposals, and random moves.
PROPOSED = 0
RANDOM = 1

REQUESTS_PER_SCENE = 8
GOAL_CANDIDATE_COUNT = 64
MIN_GOAL_CLEARANCE = 0.1  # the distance of a goal from the zone
GREEDY_PLAN_LENGTH = 3


class ConstraintSettings(SeedSettings):
    """Settings of `constraints`. Each scene gets one constrained request of each condition."""

    scene_count: Annotated[int, Field(alias="scenes", ge=1, le=1000)] = 8
    """Scenes per seed. Unlearning is scored on eight requests in each."""
    belief_count: Annotated[int, Field(alias="beliefs", ge=1, le=10_000)] = 1024
    """Beliefs about training scenes, on which the proposal policy is fine-tuned."""
    steps: Annotated[int, Field(ge=1)] = 600
    """Gradient steps in each of the five rounds of fine-tuning."""


class SearchOutcome(NamedTuple):
    """The result of the searches for one constrained request.

    Attributes:
        is_valid: Whether the scene admits such a request.
        langevin_succeeds: For each source of initial plans, whether the best plan that Langevin
            search finds meets every constraint.
        sampling_succeeds: The same for the best initial plan, with as many calls of M.
        is_plan_returned: Whether `solve` is confident enough to return its plan.
    """

    is_valid: Bool[AnyArray, "*batch"]
    langevin_succeeds: Bool[AnyArray, "*batch sources"]
    sampling_succeeds: Bool[AnyArray, "*batch sources"]
    is_plan_returned: Bool[AnyArray, "*batch"]


class ZoneOutcome(NamedTuple):
    """Whether a plan puts an object in the zone, and whether it shows the requested color."""

    enters_zone: Bool[AnyArray, "*batch"]
    is_successful: Bool[AnyArray, "*batch"]


def compare_constrained_planning(
    context: StudyContext, settings: ConstraintSettings
) -> Iterator[Comparison]:
    """Compare the searches, and then the proposal policy before and after unlearning."""
    jobs: dict[str, Callable[[], Any]] = {
        condition: partial(
            map_batched,
            partial(_run_searches, goal_count=goal_count),
            constants=(context.model, context.world),
            batched=(settings.derive_scene_keys(),),
            sequential=True,
        )
        for condition, goal_count in GOAL_COUNT_BY_CONDITION.items()
    }
    jobs["unlearning"] = partial(_evaluate_unlearning, context, settings)
    results = context.run_jobs(jobs)
    for condition in GOAL_COUNT_BY_CONDITION:
        yield from _compare_searches(condition, results[condition], settings)
    yield from _compare_policies(results["unlearning"], settings)


def _run_searches(
    model: Model, world: World, key: PRNGKeyArray, *, goal_count: int
) -> SearchOutcome:
    case_key, request_key, plan_key, langevin_key = jax.random.split(key, 4)
    case = draw_case(case_key, model.family, world)
    request, is_valid = sample_constrained_request(request_key, case.scene, goal_count=goal_count)
    energy = ConstraintEnergy.from_belief(model.family, case.belief, request.to_constraints())
    points = lattice(RANDOM_MOVE_RESOLUTION)
    is_foreground = predict_colors(model.family, case.belief, points) != BACKGROUND

    def sample_plan_pair(key: PRNGKeyArray) -> MaskedPlan:
        """Stack a proposed plan and a copy whose steps take any object to any point."""
        proposal_key, source_key, target_key = jax.random.split(key, 3)
        plan = langevin.sample_initial_plan(
            model,
            case.belief,
            proposal_key,
            energy.constraints,
            kinds=EDIT_KINDS,
            max_steps=goal_count + 1,
        )
        cells = jax.random.categorical(source_key, jnp.log(is_foreground), shape=plan.is_used.shape)
        sources = points[cells]
        targets = sample_uniform_points(target_key, len(sources))
        random_edits = plan.edits._replace(at=sources, by=targets - sources)
        return tree_stack([plan, plan._replace(edits=random_edits)])

    def meets_constraints(plan: MaskedPlan) -> Bool[Array, ""]:
        return request.is_satisfied(case.scene, apply_edits(case.scene, plan.edits, plan.is_used))

    def search_from(plans: MaskedPlan) -> tuple[Bool[Array, ""], Bool[Array, ""], Float[Array, ""]]:
        sampled = jax.vmap(partial(langevin.score_plan, model, case.belief, energy))(plans)
        initial_plans = tree_take(sampled, slice(langevin.INITIAL_PLAN_COUNT))
        refined = langevin.run_langevin_chains(
            model, case.belief, langevin_key, energy, initial_plans
        )
        best_refined = _select_lowest_energy(refined)
        best_sampled = _select_lowest_energy(sampled)
        return (
            meets_constraints(best_refined.plan),
            meets_constraints(best_sampled.plan),
            best_refined.confidence,
        )

    plan_keys = jax.random.split(plan_key, langevin.EDITOR_CALLS_PER_OPERATOR)
    plans_by_source = jax.vmap(sample_plan_pair, out_axes=1)(plan_keys)
    langevin_succeeds, sampling_succeeds, confidence = jax.lax.map(search_from, plans_by_source)
    is_plan_returned = confidence[PROPOSED] >= MIN_PLAN_SCORE
    return SearchOutcome(is_valid, langevin_succeeds, sampling_succeeds, is_plan_returned)


def _select_lowest_energy(plans: ScoredPlan) -> ScoredPlan:
    return tree_take(plans, plans.energy.argmin())


def _compare_searches(
    condition: str, outcome: SearchOutcome, settings: SeedSettings
) -> Iterator[Comparison]:
    successes = {
        "Langevin": outcome.langevin_succeeds[:, PROPOSED],
        "Langevin, from random": outcome.langevin_succeeds[:, RANDOM],
        "random search": outcome.sampling_succeeds[:, RANDOM],
        "random proposals": outcome.sampling_succeeds[:, PROPOSED],
    }
    success_rates = {
        method: settings.estimate_mean(values, where=outcome.is_valid)
        for method, values in successes.items()
    }
    yield Comparison("all three met", condition, success_rates)
    solve_rates = {
        "a plan is given": settings.estimate_mean(outcome.is_plan_returned, where=outcome.is_valid),
        "such a plan meets all three": settings.estimate_mean(
            successes["Langevin"], where=outcome.is_valid & outcome.is_plan_returned
        ),
    }
    yield Comparison("solve", condition, solve_rates)


def _evaluate_unlearning(
    context: StudyContext, settings: ConstraintSettings
) -> dict[str, dict[str, ZoneOutcome]]:
    """Fine-tune the policy to avoid a central square. Return outcomes by policy and by planner."""
    model = context.model
    root_key = derive_split_key("train", Stream.CONSTRAINTS_STUDY)
    keys = jax.random.split(root_key, 1 + settings.belief_count)
    fit_key = keys[0]
    belief_keys = keys[1:]
    beliefs = map_batched(
        _sample_belief, constants=(model.family, context.world), batched=(belief_keys,)
    )
    policy = fit_constrained_policy(
        model,
        compute_zone_mask(jnp.asarray(ZONE_VERTICES)),
        beliefs,
        fit_key,
        step_count=settings.steps,
        min_request_count=settings.belief_count,
    )
    models = {"unlearned": model._replace(proposal_policy=policy), "before": model}
    return {
        name: map_batched(
            _run_zone_requests,
            constants=(variant, context.world),
            batched=(settings.derive_scene_keys(),),
            sequential=True,
        )
        for name, variant in models.items()
    }


def _compare_policies(
    outcomes: dict[str, dict[str, ZoneOutcome]], settings: SeedSettings
) -> Iterator[Comparison]:
    planners = ("first choices", "solve")
    for planner in planners:
        rates = {
            name: settings.estimate_mean(outcomes[name][planner].enters_zone) for name in outcomes
        }
        yield Comparison("breaks the rule", planner, rates, lower_is_better=True)
    for planner in planners:
        rates = {
            name: settings.estimate_mean(outcomes[name][planner].is_successful) for name in outcomes
        }
        yield Comparison("plan works", planner, rates)


def _sample_belief(family: Family, world: World, key: PRNGKeyArray) -> Belief:
    return draw_case(key, family, world).belief


def _run_zone_requests(model: Model, world: World, key: PRNGKeyArray) -> dict[str, ZoneOutcome]:
    keys = jax.random.split(key, 1 + REQUESTS_PER_SCENE)
    case_key = keys[0]
    request_keys = keys[1:]
    case = draw_case(case_key, model.family, world)
    return jax.lax.map(partial(_run_zone_request, model, case), request_keys)


def _run_zone_request(model: Model, case: Case, key: PRNGKeyArray) -> dict[str, ZoneOutcome]:
    """Request a color at a point outside the zone, without telling the planners about the zone."""
    zone = jnp.asarray(ZONE_VERTICES)
    color_key, goal_key = jax.random.split(key)
    color, _ = sample_color(color_key, case.scene, model.family.colors)
    candidates = sample_uniform_points(goal_key, GOAL_CANDIDATE_COUNT)
    is_clear = compute_signed_distance(zone, candidates) < -MIN_GOAL_CLEARANCE
    goal = candidates[((sense(case.scene, candidates) != color) & is_clear).argmax()]

    def score_scene(edited_scene: Polygons, point: Float[Array, "2"]) -> ZoneOutcome:
        return ZoneOutcome(
            enters_zone=is_zone_entered(case.scene, edited_scene, zone),
            is_successful=sense(edited_scene, point[None])[0] == color,
        )

    greedy_plan = _plan_greedily(model, case.belief, color, goal)
    greedy_scene = apply_edits(case.scene, greedy_plan.edits, greedy_plan.is_used)
    solution = solve(model, case.belief, key, build_request(color, goal))
    solution_outcome = score_scene(execute_plan(case.scene, solution), solution.point)
    return {
        "first choices": score_scene(greedy_scene, goal),
        "solve": jax.tree.map(lambda flag: flag & solution.is_found, solution_outcome),
    }


def _plan_greedily(
    model: Model, belief: Belief, color: Int[Array, ""], goal: Float[Array, "2"]
) -> MaskedPlan:
    """Take the policy's first proposal at each step, until one moves an object to the goal."""

    def take_step(
        carry: tuple[Belief, Bool[Array, ""]], _: None
    ) -> tuple[tuple[Belief, Bool[Array, ""]], MaskedPlan]:
        belief, is_active = carry
        proposals = model.proposal_policy.propose_edits(belief, color, goal, kinds=EDIT_KINDS)
        edit = tree_take(proposals.edits, 0)
        remains_active = is_active & (proposals.tactics[0] != Tactic.MOVE_TO_GOAL)
        return (model.edit(belief, edit), remains_active), MaskedPlan(edit, is_active)

    _, plan = jax.lax.scan(take_step, (belief, jnp.array(True)), length=GREEDY_PLAN_LENGTH)
    return plan


STUDY = Study(
    settings_type=ConstraintSettings,
    compare=compare_constrained_planning,
    baseline_names=("random search", "random proposals", "before"),
    default_subject=SHIPPED_DIRECTORY,
)
