"""The proposal policy: a small network that proposes the next edit of a plan.

It scores every pair of a tactic and a lattice cell, at a fraction of the cost of one call of M. It
is distilled from the solutions of the beam search.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int, PRNGKeyArray

from secondsight.core.discovered_operators import SPOKE_COUNT
from secondsight.core.edits import Edit
from secondsight.core.geometry import compute_squared_distances, lattice
from secondsight.core.palette import BACKGROUND
from secondsight.core.raster import gaussian_blur
from secondsight.core.schema import stored_as
from secondsight.forward_models.family import Belief, Family, expect
from secondsight.metacog.networks.heads import MlpHead, fit_per_example
from secondsight.metacog.planning.proposals import (
    EDIT_KIND_BY_TACTIC,
    EditProposals,
    Tactic,
    get_obstacle_probabilities,
)

POLICY_TACTICS = (Tactic.MOVE_TO_GOAL, Tactic.MOVE_OBSTACLE, Tactic.REMOVE_OBSTACLE)
"""The tactics that the policy scores. Each one's value is its row in the scores."""

POLICY_RESOLUTION = 32
POLICY_FEATURE_COUNT = 15
PROPOSAL_COUNT = 3

_POLICY_EDIT_KINDS = tuple(EDIT_KIND_BY_TACTIC[tactic] for tactic in POLICY_TACTICS)
_PLANE_BANDWIDTHS = (0.07, 0.2)
_COLOR_CONTEXT_BANDWIDTH = 0.4
_GOAL_DISTANCE_DECAY = 20

# After each proposal, its tactic's scores are lowered by 1 everywhere, and by more nearby.
_SUPPRESSION_PEAK = 6
_SUPPRESSION_DISTANCE_DECAY = 15

_TARGET_BANDWIDTH = 0.04  # of the soft label around a demonstrated position
_BATCH_SIZE = 16


class Demonstration(NamedTuple):
    """One step of a plan that the search found.

    Attributes:
        belief: The belief before the step.
        color: The requested color.
        goal: The requested point.
        tactic: The step's `Tactic` value, one of `POLICY_TACTICS`.
        position: The point that a move brings to the goal, or at which a removal points.
    """

    belief: Belief
    color: Int[Array, "*batch"]
    goal: Float[Array, "*batch 2"]
    tactic: Int[Array, "*batch"]
    position: Float[Array, "*batch 2"]


@stored_as(family="family", head="head")
class ProposalPolicy(nnx.Module):
    """Proposes moves and removals that should bring a color to a goal point.

    Attributes:
        family: Evaluates beliefs. The policy reads only their predictions, so it suits any F.
        head: Maps one cell's features to a score for each of `POLICY_TACTICS`.
    """

    def __init__(self, family: Family, rngs: nnx.Rngs) -> None:
        self.family = family
        self.head = MlpHead(POLICY_FEATURE_COUNT, len(POLICY_TACTICS), rngs, width=32, depth=2)

    def compute_planes(
        self, belief: Belief, color: Int[Array, ""], goal: Float[Array, "2"]
    ) -> tuple[Float[Array, "cells"], Float[Array, "cells"], Float[Array, "cells"]]:
        """Compute each cell's probability of `color`, of the color on `goal`, and of background."""
        probabilities = expect(self.family, belief, lattice(POLICY_RESOLUTION))
        goal_probabilities = expect(self.family, belief, goal[None])[0]
        obstacle_plane = probabilities @ get_obstacle_probabilities(goal_probabilities, color)
        return probabilities[:, color], obstacle_plane, probabilities[:, BACKGROUND]

    def compute_features(
        self, belief: Belief, color: Int[Array, ""], goal: Float[Array, "2"]
    ) -> Float[Array, "cells features"]:
        """Describe each cell by its position, the goal's contents, and the planes around it."""
        points = lattice(POLICY_RESOLUTION)
        goal_probabilities = expect(self.family, belief, goal[None])[0]
        squared_distances = compute_squared_distances(points, goal[None])[:, 0]
        color_plane, obstacle_plane, background_plane = self.compute_planes(belief, color, goal)
        features = [
            jnp.sqrt(squared_distances),
            jnp.exp(-_GOAL_DISTANCE_DECAY * squared_distances),
            abs(points).max(axis=1) ** 4,  # proximity to the field's boundary
            goal_probabilities[color],
            get_obstacle_probabilities(goal_probabilities, color).sum(),
            gaussian_blur(color_plane, _COLOR_CONTEXT_BANDWIDTH),
        ]
        for plane in (color_plane, obstacle_plane, background_plane):
            features.append(plane)
            features.extend(gaussian_blur(plane, bandwidth) for bandwidth in _PLANE_BANDWIDTHS)
        return 3 * jnp.stack(jnp.broadcast_arrays(*features), axis=1) - 1

    def compute_scores(
        self, features: Float[Array, "cells features"]
    ) -> Float[Array, "tactics cells"]:
        """Compute the logits of one distribution over all pairs of a tactic and a cell."""
        return self.head(features).T

    def propose_edits(
        self,
        belief: Belief,
        color: Int[Array, ""],
        goal: Float[Array, "2"],
        *,
        kinds: tuple[int, ...],
    ) -> EditProposals:
        """Select the highest-scoring edits, suppressing the neighbors of each for diversity.

        Args:
            belief: The belief to which the edits will be applied.
            color: The requested color.
            goal: The requested point.
            kinds: The allowed `EditKind` values. They are static.

        Returns:
            `PROPOSAL_COUNT` proposals, best first.
        """
        points = lattice(POLICY_RESOLUTION)
        scores = self.compute_scores(self.compute_features(belief, color, goal))

        def select_next(remaining_scores: Array, _: None) -> tuple[Array, EditProposals]:
            edit, tactic = decode_action(remaining_scores.argmax(), scores, color, goal)
            squared_distances = compute_squared_distances(points, (goal - edit.by)[None])[:, 0]
            proximity = jnp.exp(-_SUPPRESSION_DISTANCE_DECAY * squared_distances)
            suppression = _SUPPRESSION_PEAK * proximity + 1
            return remaining_scores.at[tactic].add(-suppression), EditProposals(edit, tactic)

        is_allowed = np.isin(_POLICY_EDIT_KINDS, kinds)
        allowed_scores = jnp.where(is_allowed[:, None], scores, -jnp.inf)
        _, proposals = jax.lax.scan(select_next, allowed_scores, length=PROPOSAL_COUNT)
        return proposals


def decode_action(
    action: Int[Array, ""],
    scores: Float[Array, "tactics cells"],
    color: Int[Array, ""],
    goal: Float[Array, "2"],
) -> tuple[Edit, Int[Array, ""]]:
    """Convert one of the policy's actions to an edit.

    A move brings the action's cell to the goal. For `MOVE_OBSTACLE` that cell is an empty one
    beside the obstacle, so the edit points where the policy would point to remove the obstacle.

    Args:
        action: An index into the flattened `scores`.
        scores: The output of `ProposalPolicy.compute_scores`.
        color: The requested color.
        goal: The requested point.

    Returns:
        The edit and its `Tactic` value.
    """
    points = lattice(POLICY_RESOLUTION)
    tactic, cell = jnp.divmod(action, len(points))
    obstacle_cell = scores[Tactic.REMOVE_OBSTACLE].argmax()
    edit = Edit(
        kind=jnp.array(_POLICY_EDIT_KINDS)[tactic],
        at=points[jnp.where(tactic == Tactic.MOVE_OBSTACLE, obstacle_cell, cell)],
        by=goal - points[cell],
        color=color,
        vertices=jnp.zeros((SPOKE_COUNT, 2)),
    )
    return edit, tactic


@partial(jax.jit, static_argnames="step_count")
def fit_proposal_policy(
    policy: ProposalPolicy, demonstrations: Demonstration, key: PRNGKeyArray, *, step_count: int
) -> ProposalPolicy:
    """Train the policy to imitate the search, by cross-entropy against smoothed positions.

    Args:
        policy: The initial policy.
        demonstrations: A batch of steps from the search's solutions.
        key: Selects the minibatches.
        step_count: The number of gradient steps.

    Returns:
        The trained policy.
    """

    def compute_loss(policy: ProposalPolicy, example: Demonstration) -> Array:
        features = policy.compute_features(example.belief, example.color, example.goal)
        log_probabilities = jax.nn.log_softmax(policy.compute_scores(features), axis=(0, 1))
        points = lattice(POLICY_RESOLUTION)
        squared_distances = compute_squared_distances(points, example.position[None])[:, 0]
        soft_label = jax.nn.softmax(-squared_distances / (2 * _TARGET_BANDWIDTH**2))
        return -log_probabilities[example.tactic] @ soft_label

    return fit_per_example(
        compute_loss, policy, demonstrations, key, step_count=step_count, batch_size=_BATCH_SIZE
    )
