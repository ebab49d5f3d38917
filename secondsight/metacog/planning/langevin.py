"""Planning under constraints, by Langevin dynamics on operators' arguments (Qin et al., 2022).

A plan has one optional step that clears a goal point, followed by one step for each color that must
be visible. The search scores many heuristic plans, and runs a chain from each of the best few. A
chain keeps its kinds of operator, and moves their points and displacements down the gradient of the
energy, which passes back through F and M.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from secondsight.core.constants import EditKind
from secondsight.core.discovered_operators import compute_unit_vectors
from secondsight.core.edits import Edit
from secondsight.core.palette import BACKGROUND
from secondsight.core.pytrees import tree_concatenate, tree_select, tree_take
from secondsight.core.raster import get_foreground_probabilities
from secondsight.forward_models.family import Belief, Family, expect
from secondsight.metacog.model import Model
from secondsight.metacog.planning.discarded_area import compute_exiting_fractions
from secondsight.metacog.planning.energy import ConstraintEnergy, EncodedConstraints
from secondsight.metacog.planning.proposals import (
    REARRANGING_KINDS,
    PlanRequest,
    Tactic,
    compute_occlusion_penalty,
    get_obstacle_probabilities,
    sample_edits,
)

INITIAL_PLAN_COUNT = 40
CHAIN_COUNT = 4
CHAIN_LENGTH = 5
EDITOR_CALLS_PER_OPERATOR = INITIAL_PLAN_COUNT + CHAIN_COUNT * CHAIN_LENGTH * 3
"""The calls of M that one search makes for each step of a plan. A gradient counts as three."""

_INITIAL_STEP_SIZE = 0.08
_FINAL_STEP_SIZE = 0.02
_NOISE_SCALE = 0.25  # relative to the step size

# Weights in the energy.
_GOAL_WEIGHT = 2
_VIOLATION_WEIGHT = 0.7
_LENGTH_WEIGHT = 0.05

# An edit's object is read on a ring around its point, so that a thin sliver does not count.
_RING_POINT_COUNT = 6
_RING_RADIUS = 0.04

_SATISFIED_PROBABILITY = 0.9  # a goal that already shows its color needs no step
_CLEARING_PROBABILITY = 0.75  # that an initial plan clears a goal that is certainly covered


class MaskedPlan(NamedTuple):
    """A plan with a fixed number of slots, some of which are skipped.

    Attributes:
        edits: The edit in each slot, in order of application.
        is_used: Whether each is applied.
    """

    edits: Edit
    is_used: Bool[Array, "*batch slots"]


class ScoredPlan(NamedTuple):
    """A plan and its scores.

    Attributes:
        plan: The operators.
        energy: The quantity that the search minimizes.
        confidence: M's uncalibrated probability that the plan meets every constraint.
    """

    plan: MaskedPlan
    energy: Float[Array, "*batch"]
    confidence: Float[Array, "*batch"]


def search_plans(
    model: Model,
    belief: Belief,
    key: PRNGKeyArray,
    constraints: EncodedConstraints,
    *,
    kinds: tuple[int, ...] = REARRANGING_KINDS,
    max_steps: int | Int[Array, ""] = 3,
) -> ScoredPlan:
    """Search for plans that meet constraints.

    Args:
        model: F and M.
        belief: The belief from which the plans start.
        key: Seeds the initial plans and the chains' noise.
        constraints: The constraints, which include the requested color and point.
        kinds: The allowed `EditKind` values, among `REARRANGING_KINDS`. They are static.
        max_steps: The maximum number of operators in a plan.

    Returns:
        The initial plans and the best plan of each chain, in order of increasing energy.
    """
    energy = ConstraintEnergy.from_belief(model.family, belief, constraints)
    keys = jax.random.split(key, 1 + INITIAL_PLAN_COUNT)
    chain_key = keys[0]
    plan_keys = keys[1:]

    def sample_plan(plan_key: PRNGKeyArray) -> MaskedPlan:
        return sample_initial_plan(
            model, belief, plan_key, constraints, kinds=kinds, max_steps=max_steps
        )

    plans = jax.vmap(sample_plan)(plan_keys)
    initial_plans = jax.vmap(partial(score_plan, model, belief, energy))(plans)
    return run_langevin_chains(model, belief, chain_key, energy, initial_plans)


def sample_initial_plan(
    model: Model,
    belief: Belief,
    key: PRNGKeyArray,
    constraints: EncodedConstraints,
    *,
    kinds: tuple[int, ...],
    max_steps: int | Int[Array, ""],
) -> MaskedPlan:
    """Fill each slot with a heuristic proposal, which considers only the colors to be seen.

    The arguments are those of `search_plans`.

    Returns:
        A plan whose slot 0 clears one goal, and whose slot `i + 1` brings color `i` to goal `i`.
    """
    colors = constraints.colors
    goals = constraints.goals
    goal_count = len(colors)
    keys = jax.random.split(key, goal_count + 4)
    *goal_keys, use_clearing_key, kind_key, clearing_key, blocked_goal_key = keys

    def sample_edit(edit_key: PRNGKeyArray, goal_index: int | Array, tactic: Tactic) -> Edit:
        request = PlanRequest(colors[goal_index], goals[goal_index, None], costs=jnp.zeros(1))
        return tree_take(sample_edits(edit_key, model.family, belief, request, tactic), slice(1))

    goal_probabilities = expect(model.family, belief, goals)
    obstacle_probabilities = jax.vmap(get_obstacle_probabilities)(goal_probabilities, colors)
    blocked_probabilities = obstacle_probabilities.sum(axis=1)
    blocked_index = jax.random.categorical(blocked_goal_key, jnp.log(blocked_probabilities + 1e-3))
    clearing_edit = sample_edit(clearing_key, blocked_index, Tactic.MOVE_OBSTACLE)
    clearing_edit = clearing_edit._replace(kind=jax.random.choice(kind_key, jnp.array(kinds), (1,)))
    clearing_probability = _CLEARING_PROBABILITY * blocked_probabilities[blocked_index]
    is_clearing_used = jax.random.bernoulli(use_clearing_key, clearing_probability)

    tactic = Tactic.MOVE_TO_GOAL if EditKind.MOVE in kinds else Tactic.REMOVE_OBSTACLE
    goal_edits = [sample_edit(goal_key, index, tactic) for index, goal_key in enumerate(goal_keys)]
    is_missing = goal_probabilities[jnp.arange(goal_count), colors] < _SATISFIED_PROBABILITY
    # The background is made visible by clearing alone.
    is_goal_edit_used = is_missing & (colors != BACKGROUND)

    is_used = jnp.append(is_clearing_used, is_goal_edit_used)
    # If there are more than `max_steps` steps, the earliest are dropped.
    remaining_step_counts = is_used[::-1].cumsum()[::-1]
    return MaskedPlan(
        edits=tree_concatenate([clearing_edit, *goal_edits]),
        is_used=is_used & (remaining_step_counts <= max_steps),
    )


def score_plan(
    model: Model, belief: Belief, energy: ConstraintEnergy, plan: MaskedPlan
) -> ScoredPlan:
    """Apply one plan to `belief` through M, and compute its energy and confidence.

    The energy also includes the negative log probability that the operators act as intended: that
    each points at an object, and that no moved object is hidden by another.
    """
    constraints = energy.constraints
    execution_surprisal = jnp.zeros(())
    exiting_fractions = jnp.zeros(model.family.colors)
    for slot, is_used in enumerate(plan.is_used):
        edit = tree_take(plan.edits, slot)
        pointed_colors = _compute_pointed_colors(model.family, belief, edit.at)
        execution_surprisal -= is_used * jnp.log(pointed_colors.max() + 1e-4)
        # The initial predictions stand in for this step's, which would cost another pass of F.
        exiting_fractions += is_used * compute_exiting_fractions(
            energy.initial_probabilities, pointed_colors, edit
        )
        if slot > 0:
            goal_index = slot - 1
            probabilities = expect(model.family, belief, constraints.goals[goal_index, None])[0]
            obstacles = get_obstacle_probabilities(probabilities, constraints.colors[goal_index])
            log_visibility = jnp.log1p(-compute_occlusion_penalty(obstacles.sum()))
            execution_surprisal -= is_used * (edit.kind == EditKind.MOVE) * log_visibility
        belief = tree_select(is_used, model.edit(belief, edit), belief)

    terms = energy.compute_terms(belief, exiting_fractions)
    total_energy = (
        execution_surprisal
        + _GOAL_WEIGHT * terms.goal_surprisal
        + _VIOLATION_WEIGHT * terms.violation
        + terms.shaping
        + _LENGTH_WEIGHT * plan.is_used.sum()
    )
    log_confidence = (
        -execution_surprisal - terms.goal_surprisal - _VIOLATION_WEIGHT * terms.violation
    )
    return ScoredPlan(plan, total_energy, jnp.exp(log_confidence).clip(0, 1))


def run_langevin_chains(
    model: Model,
    belief: Belief,
    key: PRNGKeyArray,
    energy: ConstraintEnergy,
    initial_plans: ScoredPlan,
) -> ScoredPlan:
    """Run a chain from each of the `CHAIN_COUNT` initial plans with the lowest energy.

    Args:
        model: F and M.
        belief: The belief from which the plans start.
        key: Seeds the noise.
        energy: The energy function for that belief.
        initial_plans: A batch of at least `CHAIN_COUNT` plans, from `score_plan`.

    Returns:
        The initial plans and the best plan of each chain, in order of increasing energy.
    """
    best_initial_plans = tree_take(initial_plans.plan, initial_plans.energy.argsort()[:CHAIN_COUNT])
    chain_keys = jax.random.split(key, CHAIN_COUNT)
    run_chain = partial(_run_chain, model, belief, energy)
    refined_plans = jax.vmap(run_chain)(chain_keys, best_initial_plans)
    plans = tree_concatenate([refined_plans, initial_plans])
    return tree_take(plans, plans.energy.argsort())


def _run_chain(
    model: Model, belief: Belief, energy: ConstraintEnergy, key: PRNGKeyArray, plan: MaskedPlan
) -> ScoredPlan:
    """Take noisy gradient steps on the `at` and `by` of `plan`, and return the best plan seen."""

    def compute_energy(arguments: Float[Array, "2 slots 2"]) -> tuple[Array, ScoredPlan]:
        at, by = arguments
        edits = plan.edits._replace(at=at.clip(-1, 1), by=by)
        scored_plan = score_plan(model, belief, energy, plan._replace(edits=edits))
        return scored_plan.energy, scored_plan

    def take_step(arguments: Array, inputs: tuple[PRNGKeyArray, Array]) -> tuple[Array, ScoredPlan]:
        noise_key, step_size = inputs
        gradient, scored_plan = jax.grad(compute_energy, has_aux=True)(arguments)
        # The gradient is large at an object's edge and small elsewhere, so its norm is capped at 1.
        gradient /= jnp.sqrt(1 + (gradient**2).sum(axis=2, keepdims=True))
        noise = _NOISE_SCALE * jax.random.normal(noise_key, arguments.shape)
        return arguments + step_size * (noise - gradient), scored_plan

    noise_keys = jax.random.split(key, CHAIN_LENGTH)
    step_sizes = jnp.geomspace(_INITIAL_STEP_SIZE, _FINAL_STEP_SIZE, CHAIN_LENGTH)
    initial_arguments = jnp.stack([plan.edits.at, plan.edits.by])
    _, visited_plans = jax.lax.scan(take_step, initial_arguments, (noise_keys, step_sizes))
    return tree_take(visited_plans, visited_plans.energy.argmin())


def _compute_pointed_colors(
    family: Family, belief: Belief, point: Float[Array, "2"]
) -> Float[Array, "colors"]:
    """Compute the mean probability of each object color on a ring around `point`."""
    directions = compute_unit_vectors(jnp.arange(_RING_POINT_COUNT), _RING_POINT_COUNT)
    ring = point[None] + _RING_RADIUS * directions
    return get_foreground_probabilities(expect(family, belief, ring).mean(axis=0))
