"""Maieutic inference (Jung et al., 2022) about whether two points lie on one object.

F represents only colors, so each claim "points a and b lie on one object" is put to M in two
independent ways. M *affirms* it if recoloring the object at a also recolors b, and *denies* it if
removing the object at a leaves b unchanged. An answer is *consistent* if M does exactly one of
these.

A claim is explained through a waypoint w by the claims (a, w) and (b, w). Those whose answers are
inconsistent are explained in turn, or else dropped. Any two of three such claims imply the third,
and weighted MaxSAT finds the truth values that obey this and least contradict M and F.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from secondsight.core.backend import AnyArray
from secondsight.core.constants import EditKind
from secondsight.core.edits import Edit, format_point
from secondsight.core.geometry import compute_squared_distances, lattice
from secondsight.core.palette import BACKGROUND
from secondsight.core.raster import get_foreground_probabilities
from secondsight.forward_models.family import Belief, Family, expect
from secondsight.metacog.model import Model
from secondsight.metacog.planning.proposals import compute_interior_scores
from secondsight.metacog.reasoning.maxsat import solve_weighted_maxsat

# Indexes into `PairwiseClaims.points`. The waypoints follow.
FIRST_ENDPOINT = 0
SECOND_ENDPOINT = 1

WAYPOINT_COUNT = 6
MAX_TREE_DEPTH = 2

_ENDPOINT_COUNT = 2
_WAYPOINT_RESOLUTION = 32
_WAYPOINT_BANDWIDTH = 0.12
_INTERIOR_EXPONENT = 8
_MIN_FOREGROUND_PROBABILITY = 0.2

type _Claim = tuple[int, int]
"""That the points with these indexes lie on one object."""

_ROOT_CLAIM = (FIRST_ENDPOINT, SECOND_ENDPOINT)


class PairwiseClaims(NamedTuple):
    """M's answers for every pair of points. Entry [a, b] comes from an edit at point a.

    Attributes:
        points: The two endpoints, followed by waypoints inside objects between them.
        affirmed: The degree, from 0 to 1, to which recoloring at a also recolors b.
        denied: The degree to which removing the object at a leaves b unchanged.
        same_color: F's probability that a and b have one color, given that both are on objects.
    """

    points: Float[AnyArray, "*batch points 2"]
    affirmed: Float[AnyArray, "*batch points points"]
    denied: Float[AnyArray, "*batch points points"]
    same_color: Float[AnyArray, "*batch points points"]


@dataclass(frozen=True)
class SameObjectInference:
    """The conclusion about whether two points lie on one object, with its explanations.

    Attributes:
        points: The two points.
        support: M's direct answer, from -1 for no to 1 for yes, or None if it is inconsistent.
        holds: The conclusion, after all claims in the tree have been reconciled.
        because: Explanations, each a pair of claims that link the points to a third. It supports
            this claim if both hold, and contradicts it if exactly one does.
    """

    points: tuple[Float[np.ndarray, "2"], Float[np.ndarray, "2"]]
    support: float | None
    holds: bool
    because: tuple[tuple["SameObjectInference", "SameObjectInference"], ...]

    def __str__(self) -> str:
        return "\n".join(self._format_lines(indent=""))

    def _format_lines(self, indent: str) -> Iterator[str]:
        first_point, second_point = map(format_point, self.points)
        answer = "both ways" if self.support is None else f"{self.support:+.2f}"
        conclusion = "one thing" if self.holds else "not one thing"
        yield f"{indent}{first_point} and {second_point} are {conclusion} (M: {answer})"
        for explanation in self.because:
            for inference in explanation:
                yield from inference._format_lines(indent + "  ")


@dataclass(frozen=True)
class _ClaimNode:
    """A claim, and the pairs of claims that explain it."""

    claim: _Claim
    explanations: list[tuple["_ClaimNode", "_ClaimNode"]]


def query_pairwise_claims(
    model: Model, belief: Belief, endpoints: Float[Array, "2 2"]
) -> PairwiseClaims:
    """Ask M about every pair of points that the tree may need, in one batch.

    Args:
        model: F and M.
        belief: The belief to query.
        endpoints: The two points of the claim.

    Returns:
        The answers, which `infer_same_object` takes.
    """
    family = model.family
    points = jnp.concatenate([endpoints, _select_waypoints(family, belief, endpoints)])
    before = expect(family, belief, points)
    # A point just outside a believed edge may be on the object, so changes are measured relative
    # to its foreground probability.
    foreground = jnp.maximum(1 - before[:, BACKGROUND], _MIN_FOREGROUND_PROBABILITY)

    def query_point(at: Array, probabilities: Array) -> tuple[Array, Array]:
        # The new color is an object color that is absent from all points, and above all this one.
        color_usage = before.max(axis=0) + 2 * probabilities
        new_color = color_usage.at[BACKGROUND].set(1.5).argmin()

        def predict_after_edit(kind: Array) -> Array:
            edit = Edit(kind, at, by=jnp.zeros(2), color=new_color, vertices=jnp.zeros((1, 2)))
            return expect(family, model.edit(belief, edit), points)

        kinds = jnp.array([EditKind.RECOLOR, EditKind.REMOVE])
        after_recoloring, after_removal = jax.vmap(predict_after_edit)(kinds)
        removed_mass = 1 - jnp.minimum(after_removal, before).sum(axis=1)
        recolored_mass = (after_recoloring - before)[:, new_color]
        if family.colors <= 2:  # there is no second object color
            recolored_mass = removed_mass
        affirmed = (recolored_mass / foreground).clip(0, 1)
        denied = 1 - (removed_mass / foreground).clip(0, 1)
        return affirmed, denied

    affirmed, denied = jax.vmap(query_point)(points, before)
    object_colors = jax.nn.softmax(family.logits(belief, points)[BACKGROUND + 1 :], axis=0)
    return PairwiseClaims(points, affirmed, denied, same_color=object_colors.T @ object_colors)


def compute_color_penalty(same_color: Float[np.ndarray, "*pairs"]) -> Float[np.ndarray, "*pairs"]:
    """Compute F's weight against a claim, from `PairwiseClaims.same_color`.

    Different colors imply different objects, but equal colors are no evidence for one object.
    """
    return np.maximum(1 - 2 * same_color, 0)


def infer_same_object(claims: PairwiseClaims) -> SameObjectInference:
    """Build the tree of explanations, and reconcile its claims by weighted MaxSAT.

    Args:
        claims: The result of `query_pairwise_claims` for one pair of endpoints.

    Returns:
        The conclusion about the endpoints, which is the root of the tree.
    """
    points = np.asarray(claims.points)
    affirmed = np.asarray(claims.affirmed)
    denied = np.asarray(claims.denied)
    is_consistent = (affirmed > 0.5) != (denied > 0.5)
    # The root claim uses only the edit at its first point. Other claims sum both directions.
    is_consistent[SECOND_ENDPOINT, FIRST_ENDPOINT] = False
    support_matrix = (affirmed - denied) * is_consistent
    support_matrix = support_matrix + support_matrix.T
    is_consistent = is_consistent | is_consistent.T

    _, unique_indexes = np.unique(points[_ENDPOINT_COUNT:], return_index=True, axis=0)
    waypoints = sorted(_ENDPOINT_COUNT + int(index) for index in unique_indexes)
    root = _build_tree(_ROOT_CLAIM, waypoints, is_consistent, depth=MAX_TREE_DEPTH)

    clauses = list(_iterate_clauses(root))
    weights = support_matrix - compute_color_penalty(np.asarray(claims.same_color))
    used_claims = [_ROOT_CLAIM, *(claim for clause in clauses for claim in clause)]
    truth_values = solve_weighted_maxsat(
        {claim: float(weights[claim]) for claim in used_claims}, clauses
    )

    def build_inference(node: _ClaimNode) -> SameObjectInference:
        first_index, second_index = node.claim
        direction_count = 1 if node.claim == _ROOT_CLAIM else 2
        support = float(support_matrix[node.claim]) / direction_count
        return SameObjectInference(
            points=(points[first_index].copy(), points[second_index].copy()),
            support=support if is_consistent[node.claim] else None,
            holds=truth_values[node.claim],
            because=tuple(
                (build_inference(first), build_inference(second))
                for first, second in node.explanations
            ),
        )

    return build_inference(root)


def _select_waypoints(
    family: Family, belief: Belief, endpoints: Float[Array, "2 2"]
) -> Float[Array, "waypoints 2"]:
    """Select points near the segment between the endpoints, inside objects of their colors."""
    points = lattice(_WAYPOINT_RESOLUTION)
    endpoint_colors = get_foreground_probabilities(expect(family, belief, endpoints)).max(axis=0)
    interior_scores = compute_interior_scores(expect(family, belief, points)) @ endpoint_colors
    segment = jnp.linspace(endpoints[FIRST_ENDPOINT], endpoints[SECOND_ENDPOINT], WAYPOINT_COUNT)
    distance_costs = compute_squared_distances(segment, points) / (2 * _WAYPOINT_BANDWIDTH**2)
    logits = _INTERIOR_EXPONENT * jnp.log(interior_scores + 1e-6)[None] - distance_costs
    return points[logits.argmax(axis=1)]


def _build_tree(
    claim: _Claim,
    waypoints: list[int],
    is_consistent: Bool[np.ndarray, "points points"],
    *,
    depth: int,
) -> _ClaimNode:
    """Explain `claim` through each waypoint whose two claims are consistent or can be explained."""
    if depth == 0:
        return _ClaimNode(claim, explanations=[])

    def build_child(endpoint: int, waypoint: int) -> _ClaimNode:
        child_claim = (min(endpoint, waypoint), max(endpoint, waypoint))
        child_depth = 0 if is_consistent[child_claim] else depth - 1
        return _build_tree(child_claim, waypoints, is_consistent, depth=child_depth)

    first_endpoint, second_endpoint = claim
    explanations = []
    for waypoint in waypoints:
        if waypoint in claim:
            continue
        children = (build_child(first_endpoint, waypoint), build_child(second_endpoint, waypoint))
        if all(is_consistent[child.claim] or child.explanations for child in children):
            explanations.append(children)
    return _ClaimNode(claim, explanations)


def _iterate_clauses(node: _ClaimNode) -> Iterator[dict[_Claim, bool]]:
    """Yield transitivity clauses: of a claim and its two explaining claims, two imply the third."""
    for first, second in node.explanations:
        triangle = (node.claim, first.claim, second.claim)
        for implied_claim in triangle:
            yield {claim: claim == implied_claim for claim in triangle}
        yield from _iterate_clauses(first)
        yield from _iterate_clauses(second)
