"""Beam search over sequences of operators, shortest first.

Each iteration makes the plans one step longer:

1. Every plan in the beam is extended by the heuristic proposals of every allowed tactic.
2. The child with the highest value has its continuous arguments refined by random search, and
   replaces the best plan so far if it is better.
3. Each tactic nominates its child with the highest heuristic value. The best nominees form the next
   beam, which therefore covers several tactics.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from secondsight.core.pytrees import tree_concatenate, tree_stack, tree_take
from secondsight.metacog.planning.proposals import (
    EDIT_KIND_BY_TACTIC,
    PROPOSAL_COUNT_BY_TACTIC,
    Tactic,
    perturb_edit,
    sample_edits,
)
from secondsight.metacog.planning.scoring import (
    NAMED_OPERATOR_CODE,
    STEP_COST,
    SUCCESS_THRESHOLD,
    PlanNode,
    PlanScorer,
    SearchResult,
    select_better_plan,
    select_highest_value,
)

BEAM_WIDTH = 3
_REFINEMENT_NOISE_SCALES = (0.15, 0.06)  # one for each round
_REFINEMENT_SAMPLE_COUNT = 16  # in each round


class _TacticGroup(NamedTuple):
    """Tactics whose edits go through the same network of M, in one batch. It is static."""

    tactics: tuple[Tactic, ...]
    is_discovered: bool


class _BeamState(NamedTuple):
    """The best plan so far, and the `BEAM_WIDTH` plans of length `depth` to extend next."""

    best: PlanNode
    beam: PlanNode
    depth: Int[Array, ""]


def run_beam_search(
    scorer: PlanScorer,
    root: PlanNode,
    key: PRNGKeyArray,
    *,
    kinds: tuple[int, ...],
    use_discovered: bool,
    max_steps: int | Int[Array, ""],
) -> SearchResult:
    """Search until a plan succeeds that no longer plan could improve on, or until `max_steps`.

    Args:
        scorer: Scores the plans for the request.
        root: The plan that has no steps.
        key: Seeds the proposals and their refinement.
        kinds: The `EditKind` of each named operator that plans may use. It is static.
        use_discovered: Whether plans may also use `scorer.allowed_codes`. It is static.
        max_steps: The maximum length of a plan. With 0, M is not called.

    Returns:
        The best plan, which is `root` if no other is better.
    """
    groups = _select_tactic_groups(kinds, use_discovered=use_discovered)

    def should_continue(state: _BeamState) -> Bool[Array, ""]:
        best = state.best
        # A successful plan can still lose to a longer one, if its prior cost exceeds the cost of
        # the additional steps.
        can_improve = best.path.prior_cost > STEP_COST * (state.depth + 2 - best.path.length)
        return ((best.score < SUCCESS_THRESHOLD) | can_improve) & (state.depth < max_steps)

    initial_state = _BeamState(root, beam=tree_stack([root] * BEAM_WIDTH), depth=root.path.length)
    advance_beam = partial(_advance_beam, scorer, groups, key)
    state = jax.lax.while_loop(should_continue, advance_beam, initial_state)

    expansion_call_count = BEAM_WIDTH * sum(_list_proposal_counts(groups))
    refinement_call_count = len(_REFINEMENT_NOISE_SCALES) * _REFINEMENT_SAMPLE_COUNT
    return SearchResult(state.best, state.depth * (expansion_call_count + refinement_call_count))


def _select_tactic_groups(kinds: tuple[int, ...], *, use_discovered: bool) -> list[_TacticGroup]:
    """Return the group for named operators and then that for discovered ones, if they are used."""
    groups = []
    named_tactics = tuple(tactic for tactic in Tactic if EDIT_KIND_BY_TACTIC[tactic] in kinds)
    if named_tactics:
        groups.append(_TacticGroup(named_tactics, is_discovered=False))
    if use_discovered:
        groups.append(_TacticGroup(tuple(Tactic), is_discovered=True))
    return groups


def _list_proposal_counts(groups: list[_TacticGroup]) -> list[int]:
    return [PROPOSAL_COUNT_BY_TACTIC[tactic] for group in groups for tactic in group.tactics]


def _advance_beam(
    scorer: PlanScorer, groups: list[_TacticGroup], key: PRNGKeyArray, state: _BeamState
) -> _BeamState:
    """Run one iteration of the search."""
    keys = jax.random.split(jax.random.fold_in(key, state.depth), 1 + BEAM_WIDTH)
    refinement_key = keys[0]
    expansion_keys = keys[1:]
    expand_node = partial(_expand_node, scorer, groups)
    best_children, nominees = jax.vmap(expand_node)(expansion_keys, state.beam)

    parent_index = best_children.value.argmax()
    parent = tree_take(state.beam, parent_index)
    child = tree_take(best_children, parent_index)
    refiners = [partial(_refine_last_step, scorer, group) for group in groups]
    # `switch` clamps the index, so a single group is selected whichever kind it is.
    group_index = (child.path.codes[state.depth] != NAMED_OPERATOR_CODE).astype(int)
    refined_child = jax.lax.switch(group_index, refiners, refinement_key, parent, child)

    return _BeamState(
        best=select_better_plan(state.best, refined_child),
        beam=_select_beam(nominees),
        depth=state.depth + 1,
    )


def _expand_node(
    scorer: PlanScorer, groups: list[_TacticGroup], key: PRNGKeyArray, parent: PlanNode
) -> tuple[PlanNode, PlanNode]:
    """Score the children of `parent`.

    Returns:
        The child with the highest value, and each tactic's child with the highest heuristic value.
    """
    children = tree_concatenate([_sample_children(scorer, group, key, parent) for group in groups])
    proposal_counts = _list_proposal_counts(groups)
    child_masks = np.repeat(np.eye(len(proposal_counts), dtype=bool), proposal_counts, axis=1)
    values_by_tactic = jnp.where(child_masks, children.heuristic_value[None], -jnp.inf)
    return select_highest_value(children), tree_take(children, values_by_tactic.argmax(axis=1))


def _sample_children(
    scorer: PlanScorer, group: _TacticGroup, key: PRNGKeyArray, parent: PlanNode
) -> PlanNode:
    """Extend `parent` by the proposals of each tactic in `group`, in that order."""
    group_key = jax.random.fold_in(key, group.is_discovered)
    *tactic_keys, code_key = jax.random.split(group_key, len(group.tactics) + 1)
    edits = tree_concatenate(
        [
            sample_edits(tactic_key, scorer.model.family, parent.belief, scorer.request, tactic)
            for tactic_key, tactic in zip(tactic_keys, group.tactics, strict=True)
        ]
    )
    codes = None
    if group.is_discovered:
        # Each edit gets an allowed code of its kind, in proportion to the code's frequency.
        codebook = scorer.model.operators.codebook
        matches_kind = edits.kind[:, None] == codebook.kinds[None]
        code_weights = matches_kind * (codebook.counts * scorer.allowed_codes)[None]
        codes = jax.random.categorical(code_key, jnp.log(code_weights))
    return jax.vmap(partial(scorer.extend_plan, parent))(edits, codes)


def _refine_last_step(
    scorer: PlanScorer, group: _TacticGroup, key: PRNGKeyArray, parent: PlanNode, child: PlanNode
) -> PlanNode:
    """Improve the step from `parent` to `child` by random search, with decreasing noise."""

    def run_round(best: PlanNode, inputs: tuple[PRNGKeyArray, Array]) -> tuple[PlanNode, None]:
        round_key, noise_scale = inputs
        edit = tree_take(best.path.edits, parent.path.length)
        code = best.path.codes[parent.path.length] if group.is_discovered else None

        def sample_variant(variant_key: PRNGKeyArray) -> PlanNode:
            return scorer.extend_plan(parent, perturb_edit(variant_key, edit, noise_scale), code)

        variants = jax.vmap(sample_variant)(jax.random.split(round_key, _REFINEMENT_SAMPLE_COUNT))
        return select_better_plan(best, select_highest_value(variants)), None

    noise_scales = jnp.array(_REFINEMENT_NOISE_SCALES)
    round_keys = jax.random.split(key, len(noise_scales))
    refined_child, _ = jax.lax.scan(run_round, child, (round_keys, noise_scales))
    return refined_child


def _select_beam(nominees: PlanNode) -> PlanNode:
    """Select the next beam, at most one plan for each tactic unless there are too few tactics.

    Args:
        nominees: A batch of shape [beam, tactics].
    """
    _, tactic_count = nominees.heuristic_value.shape
    parent_indexes = nominees.heuristic_value.argmax(axis=0)
    best_by_tactic = tree_take(nominees, (parent_indexes, jnp.arange(tactic_count)))
    ranking = jnp.argsort(-best_by_tactic.heuristic_value)
    return tree_take(best_by_tactic, jnp.resize(ranking, (BEAM_WIDTH,)))
