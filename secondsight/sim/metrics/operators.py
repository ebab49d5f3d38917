"""The measure of discovered operators: their purity, accuracy and transfer to other scenes."""

from typing import NamedTuple, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from secondsight.core.backend import AnyArray
from secondsight.core.constants import CHANGE_KIND_NAMES
from secondsight.core.discovered_operators import EncodedOperator
from secondsight.core.geometry import lattice, sample_uniform_points
from secondsight.core.palette import BACKGROUND
from secondsight.core.parallel import map_batched
from secondsight.core.pytrees import count_rows, tree_stack, tree_take
from secondsight.envs.polygons import Polygons, apply_edit, sense
from secondsight.envs.worlds import World, sample_edit
from secondsight.forward_models.family import Belief, Family, predict_colors
from secondsight.measures.bootstrap import estimate_purity
from secondsight.sim.cases import (
    FULL_FIXATION_COUNT,
    SCORING_RESOLUTION,
    Case,
    sample_fixations,
)
from secondsight.sim.metrics.editing import CellCounts, split_trial_key
from secondsight.sim.metrics.schema import EditAccuracy, OperatorMetrics

_TRANSFER_CANDIDATE_COUNT = 256  # random points that are searched for one on an object


@runtime_checkable
class OperatorModel(Protocol):
    """Infers an operator from two beliefs, and applies operators to beliefs."""

    @property
    def family(self) -> Family:
        """The family of the beliefs."""

    def explain(self, before: Belief, after: Belief) -> EncodedOperator:
        """Infer the operator that transforms `before` into `after`."""

    def __call__(self, belief: Belief, operator: EncodedOperator) -> Belief:
        """Return `belief` after `operator`."""


class _OperatorOutcome(NamedTuple):
    """The scores of an inferred operator on its `source` scene and on a `transfer` scene."""

    true_kind: Int[AnyArray, "*batch"]
    code: Int[AnyArray, "*batch"]
    source: CellCounts
    transfer: CellCounts


def measure_operators(
    operators: OperatorModel, world: World, cases: Case, key: PRNGKeyArray
) -> OperatorMetrics:
    """Score discovered operators: infer one from an edit of each case, and then apply it.

    Each operator is applied to the belief that it was inferred from and, to test transfer, to an
    object in the previous case.

    Args:
        operators: The discovered operators, or a baseline for them.
        world: The distribution of edits.
        cases: The scenes and their beliefs, stacked along the first axis.
        key: Gives the same edits as the first of each chain in `measure_edits`.
    """
    case_count = count_rows(cases)
    transfer_cases = tree_take(cases, np.roll(np.arange(case_count), 1))
    outcomes = map_batched(
        _run_operator_trial,
        constants=(operators, world),
        batched=(jax.random.split(key, case_count), cases, transfer_cases),
        sequential=True,
    )

    def summarize_by_kind(counts: CellCounts) -> dict[str, EditAccuracy]:
        return {
            name: tree_take(counts, outcomes.true_kind == CHANGE_KIND_NAMES.index(name)).summarize()
            for name in world.kinds
        }

    return OperatorMetrics(
        purity=estimate_purity(outcomes.code, outcomes.true_kind),
        used_code_count=len(np.unique(outcomes.code)),
        overall=outcomes.source.summarize(),
        by_kind=summarize_by_kind(outcomes.source),
        transfer_by_kind=summarize_by_kind(outcomes.transfer),
    )


def _run_operator_trial(
    operators: OperatorModel, world: World, key: PRNGKeyArray, case: Case, transfer_case: Case
) -> _OperatorOutcome:
    family = operators.family
    points = lattice(SCORING_RESOLUTION)
    # The edit is the first in `measure_edits`, so that the two measures can be paired by scene.
    fixation_key, chain_keys = split_trial_key(key)
    edit_key, transfer_key, *_ = chain_keys
    edit, edited_scene = sample_edit(edit_key, case.scene, world)
    refitted = family.learn(sample_fixations(fixation_key, edited_scene, FULL_FIXATION_COUNT))
    operator = operators.explain(case.belief, refitted)

    candidates = sample_uniform_points(transfer_key, _TRANSFER_CANDIDATE_COUNT)
    transfer_point = candidates[jnp.argmax(sense(transfer_case.scene, candidates) != BACKGROUND)]
    offset = transfer_point - operator.at
    transfer_edit = edit._replace(at=transfer_point, vertices=edit.vertices + offset[None])
    transfer_scene = apply_edit(transfer_case.scene, transfer_edit)

    def score_operator(case: Case, edited_scene: Polygons, point: Float[Array, "2"]) -> CellCounts:
        true_colors = sense(edited_scene, points)
        is_changed = true_colors != sense(case.scene, points)
        belief = operators(case.belief, operator._replace(at=point))
        is_correct = predict_colors(family, belief, points) == true_colors
        return CellCounts.from_masks(jnp.stack([is_changed, ~is_changed]), is_correct)

    # One batch of two, so that M is compiled once.
    counts = jax.vmap(score_operator)(
        tree_stack([case, transfer_case]),
        tree_stack([edited_scene, transfer_scene]),
        jnp.stack([operator.at, transfer_point]),
    )
    return _OperatorOutcome(
        edit.kind, operator.code, source=tree_take(counts, 0), transfer=tree_take(counts, 1)
    )
