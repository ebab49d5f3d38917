"""Validates the arguments of `Mind.solve`, runs a search, and converts its result to a `Plan`."""

from collections.abc import Iterable
from dataclasses import replace
from numbers import Integral
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, PRNGKeyArray

from secondsight.api.operator_codec import OperatorCodec
from secondsight.core import edits
from secondsight.core.constants import EditKind
from secondsight.core.constraints import See
from secondsight.core.discovered_operators import Discovered
from secondsight.core.errors import InputError
from secondsight.core.palette import Palette
from secondsight.core.pytrees import tree_take
from secondsight.core.results import CodeSummary, Plan
from secondsight.core.validation import validate_integer, validate_point
from secondsight.forward_models.family import Belief
from secondsight.metacog.model import Model
from secondsight.metacog.planning.energy import encode_constraints
from secondsight.metacog.planning.langevin import MaskedPlan, ScoredPlan, search_plans
from secondsight.metacog.planning.proposals import PlanRequest, build_request
from secondsight.metacog.planning.scoring import (
    MAX_PLAN_STEPS,
    MIN_PLAN_SCORE,
    SUCCESS_THRESHOLD,
)
from secondsight.metacog.solver import solve

STRATEGIES = ("intuition", "coarse", "langevin")
MAX_ALTERNATIVE_COUNT = 3

# `REARRANGING_KINDS` in ascending order, which determines the beam search's random proposals.
_DEFAULT_KINDS = (EditKind.REMOVE, EditKind.MOVE)
_MIN_PLAN_DIFFERENCE = 0.1  # plans whose displacements differ by no more are duplicates
# Stand-ins for the displacement of a slot that has none, far from any real one.
_REMOVAL_MARKER = 9
_UNUSED_MARKER = -9

_solve = jax.jit(solve, static_argnames=("kinds", "use_coarse_proposals", "use_beam_search"))
_search_plans = jax.jit(search_plans, static_argnames="kinds")


class _AllowedOperators(NamedTuple):
    """The `EditKind` of each allowed named operator, and a mask of codes, or None if none is."""

    kinds: tuple[int, ...]
    codes: Bool[np.ndarray, "codes"] | None


def find_plan(
    model: Model,
    codec: OperatorCodec,
    belief: Belief,
    key: PRNGKeyArray,
    *,
    color: object,
    at: object,
    using: object,
    max_steps: object,
    strategy: object,
    constraints: object,
) -> Plan | None:
    """Implement `Mind.solve`, which documents the keyword arguments, the result and the errors."""
    constraint_list = [] if constraints is None else _convert_to_list(constraints)
    strategy = _resolve_strategy(strategy, has_constraints=bool(constraint_list))
    if strategy != "intuition" and at is None:
        raise InputError(f"strategy {strategy!r} needs a goal point; give `at`")
    step_limit = validate_integer(max_steps, "max_steps", maximum=MAX_PLAN_STEPS)

    if strategy == "langevin":
        kinds = _resolve_langevin_kinds(codec, using)
        encoded = encode_constraints([See(color, at), *constraint_list], codec.palette)
        scored_plans = _search_plans(model, belief, key, encoded, kinds=kinds, max_steps=step_limit)
        return _decode_distinct_plans(jax.device_get(scored_plans), codec.palette, at)
    if constraint_list:
        raise InputError(f"only the langevin strategy accepts constraints, got {strategy!r}")

    goal = None if at is None else jax.device_put(validate_point(at, "at"))
    color_index = jax.device_put(np.int32(codec.palette.get_index(color)))
    return _run_solver(
        model,
        codec,
        belief,
        key,
        build_request(color_index, goal),
        allowed=_resolve_allowed_operators(codec, using),
        max_steps=step_limit,
        use_coarse_proposals=strategy == "coarse",
    )


def _run_solver(
    model: Model,
    codec: OperatorCodec,
    belief: Belief,
    key: PRNGKeyArray,
    request: PlanRequest,
    *,
    allowed: _AllowedOperators,
    max_steps: int,
    use_coarse_proposals: bool,
) -> Plan | None:
    """Call `solve` without its beam search, and again with it only if that fails.

    The beam search accounts for most of the compilation time, and is seldom needed for a request
    that has a goal point.
    """
    beam_search_options = (True,) if request.accepts_any_point else (False, True)
    for use_beam_search in beam_search_options:
        solution = _solve(
            model,
            belief,
            key,
            request,
            kinds=allowed.kinds,
            allowed_codes=allowed.codes,
            max_steps=max_steps,
            use_coarse_proposals=use_coarse_proposals,
            use_beam_search=use_beam_search,
        )
        solution = jax.device_get(solution)
        if solution.score >= SUCCESS_THRESHOLD:
            break
    if not solution.is_found:
        return None
    return Plan(
        operators=codec.decode_path(solution.path),
        point=np.array(solution.point),
        confidence=float(solution.confidence),
        paints=bool(solution.paints),
    )


def _convert_to_list(value: object) -> list[object]:
    return list(value) if isinstance(value, Iterable) else [value]


def _resolve_strategy(strategy: object, *, has_constraints: bool) -> str:
    if strategy is None:
        return "langevin" if has_constraints else "intuition"
    if not isinstance(strategy, str) or strategy not in STRATEGIES:
        raise InputError(f"unknown strategy {strategy!r:.80}: choose from {', '.join(STRATEGIES)}")
    return strategy


def _resolve_allowed_operators(codec: OperatorCodec, using: object) -> _AllowedOperators:
    """Convert the `using` argument: None, or one or more operator classes and codes."""
    codebook = codec.codebook
    # A plan must be executable in the scene, so it can use only codes that have a named kind.
    is_usable = np.zeros(len(codebook.counts), bool)
    is_usable[[code for code in codec.used_codes if codec.get_kind_name(code)]] = True
    if using is None:
        return _AllowedOperators(_DEFAULT_KINDS, is_usable)

    items = _convert_to_list(using)
    kinds = tuple(
        kind for kind in EditKind if any(item is edits.OPERATOR_TYPES[kind] for item in items)
    )
    code_items = [item for item in items if isinstance(item, Integral | CodeSummary | Discovered)]
    codes = [codec.validate_code(item) for item in code_items]
    class_count = sum(isinstance(item, type) and item in edits.OPERATOR_TYPES for item in items)
    if not items or class_count + len(codes) != len(items):
        raise InputError(
            f"using takes codes, or classes among Remove, Recolor, Move and Add, got {using!r}"
        )
    if unnamed := [code for code in codes if codebook.is_scene_change[code] > is_usable[code]]:
        raise InputError(
            f"using: a plan takes only codes that are like a named operator, but the kind of code "
            f"{unnamed[0]} is None; apply it with mind.apply"
        )
    code_mask = np.isin(np.arange(len(is_usable)), codes) & is_usable
    if code_mask.any():
        return _AllowedOperators(kinds, code_mask)
    if not kinds:
        raise InputError(
            "using has only codes that change no scene (second thoughts), which cannot bring a "
            f"color into view; got {codes}"
        )
    return _AllowedOperators(kinds, codes=None)


def _resolve_langevin_kinds(codec: OperatorCodec, using: object) -> tuple[int, ...]:
    if using is None:
        return _DEFAULT_KINDS
    allowed = _resolve_allowed_operators(codec, using)
    if allowed.codes is not None or not set(allowed.kinds) <= set(_DEFAULT_KINDS):
        raise InputError(f"using: Langevin search uses only Move and Remove, got {using!r:.80}")
    return allowed.kinds


def _decode_distinct_plans(scored_plans: ScoredPlan, palette: Palette, at: object) -> Plan | None:
    """Return the best confident plan, with alternatives that differ from it and from each other.

    Args:
        scored_plans: The result of `search_plans`, as NumPy arrays.
        palette: Names the operators' colors.
        at: The goal point.
    """
    plans: list[Plan] = []
    signatures: list[np.ndarray] = []
    for index in np.flatnonzero(scored_plans.confidence >= MIN_PLAN_SCORE):
        masked_plan = tree_take(scored_plans.plan, index)
        signature = _compute_plan_signature(masked_plan)
        if not all(abs(signature - other).max() > _MIN_PLAN_DIFFERENCE for other in signatures):
            continue
        operators = tuple(
            edits.decode(tree_take(masked_plan.edits, slot), palette)
            for slot in np.flatnonzero(masked_plan.is_used)
        )
        confidence = float(scored_plans.confidence[index])
        plans.append(Plan(operators, validate_point(at), confidence, paints=False))
        signatures.append(signature)
        if len(plans) > MAX_ALTERNATIVE_COUNT:
            break
    if not plans:
        return None
    best_plan, *alternatives = plans
    return replace(best_plan, alternatives=tuple(alternatives))


def _compute_plan_signature(plan: MaskedPlan) -> Float[np.ndarray, "slots 2"]:
    """Return each slot's displacement, or a marker if it is a removal or is unused."""
    is_move = plan.edits.kind == EditKind.MOVE
    displacements = np.where(is_move[:, None], plan.edits.by, _REMOVAL_MARKER)
    return np.where(plan.is_used[:, None], displacements, _UNUSED_MARKER)
