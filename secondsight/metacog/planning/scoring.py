"""Plans and their scores: M applies each edit, and F predicts what would then be seen.

A plan's value is its score minus four costs: that of the goal point, the area that it changes or
moves out of the field, its length, and the prior cost of its operators. Recoloring or adding
satisfies any request, so the prior cost is higher for operators that the robot has observed less
often.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from secondsight.core.constants import EditKind
from secondsight.core.discovered_operators import SPOKE_COUNT
from secondsight.core.edits import Edit
from secondsight.core.geometry import lattice
from secondsight.core.palette import BACKGROUND
from secondsight.core.pytrees import tree_select, tree_set, tree_take
from secondsight.core.raster import get_foreground_probabilities
from secondsight.forward_models.family import Belief, expect
from secondsight.metacog.model import Model
from secondsight.metacog.planning.discarded_area import (
    DISCARDED_AREA_WEIGHT,
    compute_discarded_fraction,
    compute_exiting_fractions,
)
from secondsight.metacog.planning.proposals import (
    PlanRequest,
    compute_occlusion_penalty,
    get_obstacle_probabilities,
)

MAX_PLAN_STEPS = 8
NAMED_OPERATOR_CODE = -1

MIN_PLAN_SCORE = 0.4
"""A plan with a lower score is not returned."""

SUCCESS_THRESHOLD = 0.85
"""A plan with at least this score needs no further step."""

# Costs, in units of score.
AREA_COST = 0.5  # of changing the whole field
STEP_COST = 0.05  # of each operator
_COST_PER_NAT = 0.1  # by which an operator is less frequent than the most frequent kind

_FREQUENCY_SMOOTHING = 0.01
_AREA_RESOLUTION = 32


class PlanPath(NamedTuple):
    """A sequence of operators, padded to `MAX_PLAN_STEPS`.

    Attributes:
        edits: The point and arguments of each step.
        codes: The discovered operator of each step, or `NAMED_OPERATOR_CODE`.
        length: The number of steps. Later rows are padding.
        hit_probability: The probability that every operator points at its intended object.
        prior_cost: The sum of the operators' prior costs.
        exiting_fractions: The sum of the operators' `compute_exiting_fractions`.
    """

    edits: Edit
    codes: Int[Array, "*batch steps"]
    length: Int[Array, "*batch"]
    hit_probability: Float[Array, "*batch"]
    prior_cost: Float[Array, "*batch"]
    exiting_fractions: Float[Array, "*batch colors"]


class PlanNode(NamedTuple):
    """A scored plan, which is a node of the search tree.

    Attributes:
        path: The operators.
        belief: The belief that M predicts after them.
        point: The best goal point in that belief.
        score: The uncalibrated probability of seeing the requested color there.
        value: The score minus all costs. It ranks finished plans.
        heuristic_value: Ranks plans as prefixes of longer plans.
        overlap_probability: The probability that the last step moves an object onto another.
    """

    path: PlanPath
    belief: Belief
    point: Float[Array, "*batch 2"]
    score: Float[Array, "*batch"]
    value: Float[Array, "*batch"]
    heuristic_value: Float[Array, "*batch"]
    overlap_probability: Float[Array, "*batch"]


class SearchResult(NamedTuple):
    """The result of one phase of `solve`.

    Attributes:
        best: The best plan that it found.
        editor_call_count: The number of edits that it applied through M.
    """

    best: PlanNode
    editor_call_count: Int[Array, ""]


class PlanScorer(NamedTuple):
    """Creates and scores the plans for one request.

    Attributes:
        model: F and M.
        belief: The belief from which every plan starts.
        request: The color and the goal points.
        allowed_codes: A mask of the discovered operators that plans may use.
    """

    model: Model
    belief: Belief
    request: PlanRequest
    allowed_codes: Bool[Array, "codes"]

    @classmethod
    def from_request(
        cls,
        model: Model,
        belief: Belief,
        request: PlanRequest,
        *,
        allowed_codes: Bool[Array, "codes"] | None = None,
    ) -> "PlanScorer":
        """Create a scorer. Without `allowed_codes`, plans may use no discovered operator."""
        if allowed_codes is None:
            allowed_codes = jnp.zeros(len(model.operators.codebook.counts), bool)
        return cls(model, belief, request, allowed_codes)

    def init_root(self) -> PlanNode:
        """Score the plan that has no steps."""
        padding = Edit(
            kind=jnp.zeros(MAX_PLAN_STEPS, int),
            at=jnp.zeros((MAX_PLAN_STEPS, 2)),
            by=jnp.zeros((MAX_PLAN_STEPS, 2)),
            color=jnp.zeros(MAX_PLAN_STEPS, int),
            vertices=jnp.zeros((MAX_PLAN_STEPS, SPOKE_COUNT, 2)),
        )
        path = PlanPath(
            edits=padding,
            codes=jnp.full(MAX_PLAN_STEPS, NAMED_OPERATOR_CODE, int),
            length=jnp.zeros((), int),
            hit_probability=jnp.ones(()),
            prior_cost=jnp.zeros(()),
            exiting_fractions=jnp.zeros(self.model.family.colors),
        )
        return self._score_path(path, self.belief, jnp.zeros(len(self.request.points)))

    def extend_plan(
        self, parent: PlanNode, edit: Edit, code: Int[Array, ""] | None = None
    ) -> PlanNode:
        """Append one operator to a plan, apply it through M, and score the result.

        Args:
            parent: The plan so far.
            edit: The operator's point and arguments.
            code: The code of a discovered operator, or None for a named operator.

        Returns:
            The longer plan. Its prior cost is infinite if `code` is not allowed or does not match
            the edit.
        """
        model = self.model
        path = parent.path
        if code is not None:
            edit = model.operators.constrain_edit(edit, code)
        pointed_colors = get_foreground_probabilities(
            expect(model.family, parent.belief, edit.at[None])[0]
        )
        # M predicts which of two objects ends on top, although fixations seldom determine that.
        # Among many candidates some prediction is always favorable, so overlaps are penalized.
        is_other_object = get_obstacle_probabilities(1 - pointed_colors, self.request.color)
        goal_probabilities = expect(model.family, parent.belief, self.request.points)
        overlap_probabilities = goal_probabilities @ is_other_object * (edit.kind == EditKind.MOVE)

        if code is None:
            code = jnp.array(NAMED_OPERATOR_CODE)
            belief = model.edit(parent.belief, edit)
            prior_cost = self._compute_prior_cost(edit, code)
        else:
            belief = model.operators.apply_edit(parent.belief, edit, code)
            is_valid = self._is_valid_operator(edit, code)
            prior_cost = jnp.where(is_valid, self._compute_prior_cost(edit, code), jnp.inf)

        hit_probability = jnp.where(edit.kind == EditKind.ADD, 1, pointed_colors.max())
        parent_probabilities = expect(model.family, parent.belief, lattice(_AREA_RESOLUTION))
        exiting_fractions = compute_exiting_fractions(parent_probabilities, pointed_colors, edit)
        extended_path = PlanPath(
            edits=tree_set(path.edits, path.length, edit),
            codes=path.codes.at[path.length].set(code),
            length=path.length + 1,
            hit_probability=path.hit_probability * hit_probability,
            prior_cost=path.prior_cost + prior_cost,
            exiting_fractions=path.exiting_fractions + exiting_fractions,
        )
        return self._score_path(extended_path, belief, overlap_probabilities)

    def _score_path(
        self, path: PlanPath, belief: Belief, overlap_probabilities: Float[Array, "goals"]
    ) -> PlanNode:
        """Select the best goal point in `belief`, the result of `path`, and compute the scores."""
        request = self.request
        goal_probabilities = expect(self.model.family, belief, request.points)
        visibility = 1 - compute_occlusion_penalty(overlap_probabilities)
        color_probabilities = goal_probabilities[:, request.color] * visibility
        goal_index = jnp.argmax(color_probabilities - request.costs)
        score = path.hit_probability * color_probabilities[goal_index]
        cost = (
            request.costs[goal_index]
            + AREA_COST * self._compute_change_size(path, belief)
            + STEP_COST * path.length
            + path.prior_cost
        )
        # A prefix is useful if it clears a goal point, and useless if it already succeeds.
        clearance = path.hit_probability * (goal_probabilities[:, BACKGROUND] - request.costs).max()
        return PlanNode(
            path=path,
            belief=belief,
            point=request.points[goal_index],
            score=score,
            value=score - cost,
            heuristic_value=score + clearance / 2 - cost - (score >= SUCCESS_THRESHOLD),
            overlap_probability=overlap_probabilities[goal_index],
        )

    def _compute_change_size(self, path: PlanPath, belief: Belief) -> Float[Array, ""]:
        """Add the mean total variation distance from the initial belief and the discarded area."""
        points = lattice(_AREA_RESOLUTION)
        before = expect(self.model.family, self.belief, points)
        after = expect(self.model.family, belief, points)
        changed_fraction = abs(after - before).sum(axis=1).mean() / 2
        discarded_fraction = compute_discarded_fraction(before, after, path.exiting_fractions)
        return changed_fraction + DISCARDED_AREA_WEIGHT * discarded_fraction

    def _is_valid_operator(self, edit: Edit, code: Int[Array, ""]) -> Bool[Array, ""]:
        matches_kind = self.model.operators.codebook.kinds[code] == edit.kind
        # No discovered operator was trained to paint with the background color.
        paints_background = is_painting_edit(edit) & (edit.color == BACKGROUND)
        return self.allowed_codes[code] & matches_kind & ~paints_background

    def _compute_prior_cost(self, edit: Edit, code: Int[Array, ""]) -> Float[Array, ""]:
        """Compute an operator's cost from the frequency with which the robot has observed it.

        A named operator has the total frequency of the codes of its kind. The frequency of a
        painting operator is divided among the object colors.
        """
        codebook = self.model.operators.codebook
        kind_frequencies = codebook.get_codes_by_kind() @ codebook.frequencies
        frequency = jnp.where(
            code == NAMED_OPERATOR_CODE, kind_frequencies[edit.kind], codebook.frequencies[code]
        )
        color_choice_count = jnp.where(is_painting_edit(edit), self.model.family.colors - 1, 1)
        frequency = (frequency + _FREQUENCY_SMOOTHING) / color_choice_count
        return _COST_PER_NAT * jnp.maximum(jnp.log(kind_frequencies.max() / frequency), 0)


def is_painting_edit(edit: Edit) -> Bool[Array, "*batch"]:
    """Return whether `edit` introduces its own color, by recoloring or adding."""
    return (edit.kind == EditKind.RECOLOR) | (edit.kind == EditKind.ADD)


def select_highest_value(nodes: PlanNode) -> PlanNode:
    """Select the plan with the highest `value` from a batch."""
    return tree_take(nodes, nodes.value.argmax())


def select_better_plan(incumbent: PlanNode, candidate: PlanNode) -> PlanNode:
    """Select the plan with the higher `value`, or `incumbent` in a tie.

    A plan that reaches `MIN_PLAN_SCORE` gets a bonus of 1, so that it is preferred to a
    cheaper plan that could not be returned.
    """

    def compute_rank(node: PlanNode) -> Array:
        return node.value + (node.score >= MIN_PLAN_SCORE)

    return tree_select(compute_rank(candidate) > compute_rank(incumbent), candidate, incumbent)
