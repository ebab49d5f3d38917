"""`solve` inverts M and F: it finds operators after which a color would be seen at a point.

Every candidate plan is evaluated in the same way (`planning.scoring`): M applies its operators to
the belief, and F predicts the color at the goal point. The true scene is never used. Candidates
come from two phases, and a third phase calibrates the result:

1. Greedy search. A learned policy (`planning.policy`) or a region-level heuristic
   (`planning.coarse`) proposes a few edits. The search stops if one of them succeeds. Otherwise it
   keeps the edit that best clears the goal point, and repeats. This solves most requests with a few
   calls of M. It is skipped if any point will do, or if neither moves nor removals are allowed.
2. Beam search (`planning.beam_search`), unless the greedy search succeeded. It tries every
   allowed operator, at the cost of a hundred or more calls of M for each step.
3. Calibration (`planning.plan_calibrator`). The best plan was selected for its score, so the score
   overestimates its probability of success. A small network corrects it.

Requests with constraints go to `planning.langevin` instead.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from secondsight.core.precision import use_32_bit
from secondsight.core.pytrees import tree_select, tree_take
from secondsight.forward_models.family import Belief
from secondsight.metacog.model import Model
from secondsight.metacog.planning.beam_search import run_beam_search
from secondsight.metacog.planning.coarse import MAX_COARSE_ATTEMPTS, propose_coarse_edit
from secondsight.metacog.planning.plan_calibrator import (
    PlanFeatures,
    compute_plan_features,
    predict_plan_success,
)
from secondsight.metacog.planning.proposals import (
    REARRANGING_KINDS,
    EditProposals,
    PlanRequest,
    Tactic,
    compute_occlusion_penalty,
)
from secondsight.metacog.planning.scoring import (
    MIN_PLAN_SCORE,
    SUCCESS_THRESHOLD,
    PlanNode,
    PlanPath,
    PlanScorer,
    SearchResult,
    is_painting_edit,
    select_better_plan,
    select_highest_value,
)


class Solution(NamedTuple):
    """The result of `solve`.

    Attributes:
        path: The operators of the best plan.
        point: The point to fixate after applying them.
        confidence: The calibrated probability of then sensing the requested color.
        score: The uncalibrated probability, which the search uses.
        is_found: Whether `score` reaches `MIN_PLAN_SCORE`. If not, the plan is not usable.
        paints: Whether the plan recolors or adds an object.
        editor_call_count: The number of edits that both searches applied through M.
        features: The inputs of the plan calibrator, for training it.
    """

    path: PlanPath
    point: Float[Array, "*batch 2"]
    confidence: Float[Array, "*batch"]
    score: Float[Array, "*batch"]
    is_found: Bool[Array, "*batch"]
    paints: Bool[Array, "*batch"]
    editor_call_count: Int[Array, "*batch"]
    features: PlanFeatures


class _GreedyState(NamedTuple):
    """The state of the greedy search.

    Attributes:
        best: The best plan so far.
        prefix: The plan to extend next.
        editor_call_count: The number of proposals that have been scored.
        failure_count: The number of iterations that could not extend `prefix`.
    """

    best: PlanNode
    prefix: PlanNode
    editor_call_count: Int[Array, ""]
    failure_count: Int[Array, ""]


@use_32_bit
def solve(
    model: Model,
    belief: Belief,
    key: PRNGKeyArray,
    request: PlanRequest,
    *,
    kinds: tuple[int, ...] = REARRANGING_KINDS,
    allowed_codes: Bool[Array, "codes"] | None = None,
    max_steps: int | Int[Array, ""] = 3,
    use_policy_first: bool | Bool[Array, ""] = True,
    use_coarse_proposals: bool = False,
    use_beam_search: bool = True,
) -> Solution:
    """Find the plan with the highest value: its score, minus the cost of its changes.

    Under `jit`, `kinds`, `use_coarse_proposals` and `use_beam_search` must be static.

    Args:
        model: F, M, the proposal policy and the calibrators.
        belief: The belief from which the plan starts.
        key: Seeds the beam search.
        request: The color to see and the acceptable points, from `build_request`.
        kinds: The `EditKind` of each named operator that the plan may use.
        allowed_codes: A mask of the discovered operators that it may use, or None for none.
        max_steps: The maximum number of operators, at most `MAX_PLAN_STEPS`.
        use_policy_first: Whether to run the greedy search.
        use_coarse_proposals: Whether the greedy search takes its proposals from the region-level
            heuristic instead of the learned policy.
        use_beam_search: Whether to run the beam search if the greedy search fails. It accounts
            for most of the compilation time.

    Returns:
        The best plan. Check `is_found` before using it.
    """
    scorer = PlanScorer.from_request(model, belief, request, allowed_codes=allowed_codes)
    root = scorer.init_root()

    greedy_result = _run_greedy_search(
        scorer,
        root,
        kinds=kinds,
        max_steps=max_steps * use_policy_first,
        use_coarse_proposals=use_coarse_proposals,
    )

    beam_result = SearchResult(root, editor_call_count=jnp.zeros((), int))
    if use_beam_search:
        is_solved = greedy_result.best.score >= SUCCESS_THRESHOLD
        beam_result = run_beam_search(
            scorer,
            root,
            key,
            kinds=kinds,
            use_discovered=allowed_codes is not None,
            max_steps=jnp.where(is_solved, 0, max_steps),
        )

    best = select_better_plan(beam_result.best, greedy_result.best)
    editor_call_count = greedy_result.editor_call_count + beam_result.editor_call_count
    return _calibrate_solution(scorer, best, editor_call_count)


def _run_greedy_search(
    scorer: PlanScorer,
    root: PlanNode,
    *,
    kinds: tuple[int, ...],
    max_steps: int | Int[Array, ""],
    use_coarse_proposals: bool,
) -> SearchResult:
    """Extend one plan by proposed edits until it succeeds or no edit clears the goal further."""
    model = scorer.model
    request = scorer.request
    zero = jnp.zeros((), int)
    # Both sources of proposals need a single goal point, and only move or remove.
    if request.accepts_any_point or set(kinds).isdisjoint(REARRANGING_KINDS):
        return SearchResult(root, editor_call_count=zero)
    goal = request.points[0]
    # The policy is deterministic, so a retry would repeat its proposals.
    max_failure_count = MAX_COARSE_ATTEMPTS if use_coarse_proposals else 1

    def propose_edits(belief: Belief, attempt_index: Int[Array, ""]) -> EditProposals:
        if not use_coarse_proposals:
            return model.proposal_policy.propose_edits(belief, request.color, goal, kinds=kinds)
        return propose_coarse_edit(
            model, belief, request.color, goal, kinds=kinds, attempt_index=attempt_index
        )

    def run_iteration(state: _GreedyState) -> _GreedyState:
        proposals = propose_edits(state.prefix.belief, state.failure_count)
        children = jax.vmap(lambda edit: scorer.extend_plan(state.prefix, edit))(proposals.edits)
        # A move to the goal is always a plan's last step, so only other edits extend the prefix.
        is_clearing = proposals.tactics != Tactic.MOVE_TO_GOAL
        prefix_values = jnp.where(is_clearing, children.heuristic_value, -jnp.inf)
        next_prefix = tree_take(children, prefix_values.argmax())
        can_extend = is_clearing.any()
        return _GreedyState(
            best=select_better_plan(state.best, select_highest_value(children)),
            prefix=tree_select(can_extend, next_prefix, state.prefix),
            editor_call_count=state.editor_call_count + len(proposals.tactics),
            failure_count=state.failure_count + ~can_extend,
        )

    def should_continue(state: _GreedyState) -> Bool[Array, ""]:
        return (
            (state.best.score < SUCCESS_THRESHOLD)
            & (state.failure_count < max_failure_count)
            & (state.prefix.path.length < max_steps)
        )

    initial_state = _GreedyState(best=root, prefix=root, editor_call_count=zero, failure_count=zero)
    state = jax.lax.while_loop(should_continue, run_iteration, initial_state)
    return SearchResult(state.best, state.editor_call_count)


def _calibrate_solution(
    scorer: PlanScorer, best: PlanNode, editor_call_count: Int[Array, ""]
) -> Solution:
    """Compute the calibrated confidence of the selected plan."""
    path = best.path
    paints = is_painting_edit(path.edits).any()
    features = compute_plan_features(
        scorer.model.monitor,
        initial_belief=scorer.belief,
        final_belief=best.belief,
        edits=path.edits,
        length=path.length,
        color=scorer.request.color,
        point=best.point,
        overlap_probability=best.overlap_probability,
    )
    # The plan calibrator is trained only on plans that move and remove objects.
    confidence = jnp.where(
        paints | (path.length == 0),
        jax.nn.sigmoid(features.base_logit),
        predict_plan_success(scorer.model.plan_calibrator, features),
    )
    # Few of those plans make two objects overlap, so it has not learned this upper bound.
    confidence = jnp.minimum(confidence, 1 - compute_occlusion_penalty(best.overlap_probability))
    return Solution(
        path=path,
        point=best.point,
        confidence=confidence,
        score=best.score,
        is_found=best.score >= MIN_PLAN_SCORE,
        paints=paints,
        editor_call_count=editor_call_count,
        features=features,
    )
