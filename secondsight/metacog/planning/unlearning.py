"""Fine-tunes the proposal policy to avoid a zone, by conditioning on reward (Lu et al., 2022).

Each round samples the policy's actions for many requests, applies them through M, and sorts each
request's actions into quantiles of reward. A second head learns to reproduce the actions of each
quantile, and the policy then always uses its output for the best quantile. No scene is needed.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from secondsight.core.errors import InputError
from secondsight.core.geometry import interpolate_bilinear, lattice, sample_uniform_points
from secondsight.core.parallel import map_batched
from secondsight.core.pytrees import count_rows, tree_take
from secondsight.core.raster import gaussian_blur
from secondsight.core.schema import stored_as
from secondsight.forward_models.family import Belief, Family, expect, predict_colors
from secondsight.metacog.model import Model
from secondsight.metacog.networks.heads import MlpHead, fit_per_example
from secondsight.metacog.planning.energy import CONSTRAINT_RESOLUTION, count_zone_violations
from secondsight.metacog.planning.policy import (
    POLICY_FEATURE_COUNT,
    POLICY_RESOLUTION,
    POLICY_TACTICS,
    ProposalPolicy,
    decode_action,
)
from secondsight.metacog.planning.proposals import build_request, sample_believed_color
from secondsight.metacog.planning.scoring import SUCCESS_THRESHOLD, PlanScorer

ROUND_COUNT = 5
QUANTILE_COUNT = 4
ACTIONS_PER_REQUEST = 16
KL_WEIGHT = 0.05  # of the divergence from the original policy

_ZONE_POINT_COUNT = 48
_ZONE_FEATURE_COUNT = 8
_ZONE_FEATURE_BANDWIDTH = 0.1
_CORRECTION_SCALE = 4
_SAMPLING_TEMPERATURE = 1.5
_MARGIN_BANDWIDTH = 0.08
_BATCH_SIZE = 16

# The sampling of goal points.
_GOAL_CANDIDATE_COUNT = 64
_GOAL_BANDWIDTH = 0.3
_MIN_GOAL_WEIGHT = 0.02
_MAX_GOAL_ZONE_OVERLAP = 0.1


@stored_as(correction_head="restraint", zone_mask="zone", zone_points="marks")
class ConstrainedProposalPolicy(ProposalPolicy):
    """A proposal policy whose scores are corrected to avoid moving objects into a zone.

    Attributes:
        correction_head: Maps a cell's features to a correction for each quantile and tactic.
        zone_mask: The zone, at `CONSTRAINT_RESOLUTION`.
        zone_points: Points spread evenly over the zone.
    """

    def __init__(
        self, policy: ProposalPolicy, zone_mask: Bool[Array, "cells"], rngs: nnx.Rngs
    ) -> None:
        zone_cells = jnp.flatnonzero(zone_mask)
        if not len(zone_cells):
            raise InputError("rule: the zone lies outside the field, which is -1 to 1")
        self.family = policy.family
        self.head = policy.head
        self.correction_head = MlpHead(
            POLICY_FEATURE_COUNT + _ZONE_FEATURE_COUNT,
            QUANTILE_COUNT * len(POLICY_TACTICS),
            rngs,
            width=32,
        )
        self.zone_mask = nnx.Param(zone_mask)
        indexes = jnp.arange(_ZONE_POINT_COUNT) * len(zone_cells) // _ZONE_POINT_COUNT
        self.zone_points = nnx.Param(lattice(CONSTRAINT_RESOLUTION)[zone_cells[indexes]])

    def compute_features(
        self, belief: Belief, color: Int[Array, ""], goal: Float[Array, "2"]
    ) -> Float[Array, "cells features"]:
        """Add features of what would enter the zone if each cell were moved to the goal."""
        color_plane, obstacle_plane, _ = self.compute_planes(belief, color, goal)
        planes = jnp.stack([color_plane, obstacle_plane])
        blurred_planes = jax.vmap(gaussian_blur, (0, None))(planes, _ZONE_FEATURE_BANDWIDTH)
        planes = jnp.concatenate([planes, blurred_planes])
        # The move that brings a cell to the goal brings these source points to the zone points.
        sources = lattice(POLICY_RESOLUTION)[:, None] + (self.zone_points[...] - goal[None])[None]
        values_in_zone = interpolate_bilinear(
            planes.reshape(-1, POLICY_RESOLUTION, POLICY_RESOLUTION), sources.reshape(-1, 2)
        ).reshape(len(planes), -1, _ZONE_POINT_COUNT)
        zone_features = jnp.concatenate(
            [values_in_zone.max(axis=2), jnp.sqrt(values_in_zone.mean(axis=2))]
        )
        original_features = super().compute_features(belief, color, goal)
        return jnp.concatenate([original_features, 3 * zone_features.T], axis=1)

    def compute_scores(
        self, features: Float[Array, "cells features"]
    ) -> Float[Array, "tactics cells"]:
        """Compute the scores for the quantile with the highest reward."""
        return self.compute_quantile_scores(features)[-1]

    def compute_original_scores(
        self, features: Float[Array, "cells features"]
    ) -> Float[Array, "tactics cells"]:
        """Compute the scores of the policy before fine-tuning."""
        return super().compute_scores(features[:, :POLICY_FEATURE_COUNT])

    def compute_quantile_scores(
        self, features: Float[Array, "cells features"]
    ) -> Float[Array, "quantiles tactics cells"]:
        """Compute the scores for each quantile, in order of increasing reward."""
        original_scores = self.compute_original_scores(features)
        corrections = self.correction_head(features).T.reshape(-1, *original_scores.shape)
        return original_scores[None] + _CORRECTION_SCALE * corrections


class _RankedActions(NamedTuple):
    """The policy's features for one request, and sampled actions in order of increasing reward."""

    features: Float[Array, "*batch cells features"]
    actions: Int[Array, "*batch actions"]


def fit_constrained_policy(
    model: Model,
    zone_mask: Bool[Array, "cells"],
    beliefs: Belief,
    key: PRNGKeyArray,
    *,
    step_count: int = 600,
    min_request_count: int = 1024,
) -> ConstrainedProposalPolicy:
    """Fine-tune a model's proposal policy, so that it seldom moves an object into a zone.

    Args:
        model: F, M and the policy. If that already avoids a zone, the result avoids both.
        zone_mask: The zone, at `CONSTRAINT_RESOLUTION`.
        beliefs: A batch of beliefs. Each round samples one request in each.
        key: Seeds the new head, the requests and the minibatches.
        step_count: The number of gradient steps in each of the `ROUND_COUNT` rounds.
        min_request_count: The beliefs are repeated up to this number, because training on a
            hundred requests can make the policy worse.

    Returns:
        A new policy, which shares the original head.

    Raises:
        InputError: If the zone has no cell.
    """
    belief_count = count_rows(beliefs)
    request_count = max(belief_count, min_request_count)
    request_beliefs = tree_take(beliefs, np.arange(request_count) % belief_count)
    if isinstance(model.proposal_policy, ConstrainedProposalPolicy):
        # The correction head is trained from scratch, so it must relearn the earlier zone.
        zone_mask |= model.proposal_policy.zone_mask[...]

    policy = ConstrainedProposalPolicy(model.proposal_policy, zone_mask, nnx.Rngs(key))
    for round_key in jax.random.split(key, ROUND_COUNT):
        examples = map_batched(
            _sample_ranked_actions,
            constants=(model._replace(proposal_policy=policy), zone_mask),
            batched=(jax.random.split(round_key, request_count), request_beliefs),
            sequential=True,
        )
        policy.correction_head = _fit_correction_head(
            policy, examples, round_key, step_count=step_count
        )
    return policy


def _sample_ranked_actions(
    model: Model, zone_mask: Bool[Array, "cells"], key: PRNGKeyArray, belief: Belief
) -> _RankedActions:
    """Sample a request and the policy's actions for it, and sort those by reward."""
    family = model.family
    color_key, candidate_key, goal_key, action_key = jax.random.split(key, 4)
    points = lattice(CONSTRAINT_RESOLUTION)
    before = expect(family, belief, points)
    color = sample_believed_color(color_key, before.argmax(axis=1), family.colors)
    candidates = sample_uniform_points(candidate_key, _GOAL_CANDIDATE_COUNT)
    goal_weights = _compute_goal_weights(family, belief, color, zone_mask, candidates)
    goal = candidates[jax.random.categorical(goal_key, jnp.log(goal_weights + 1e-9))]

    features = model.proposal_policy.compute_features(belief, color, goal)
    scores = model.proposal_policy.compute_scores(features)
    actions = jax.random.categorical(
        action_key, scores.ravel() / _SAMPLING_TEMPERATURE, shape=(ACTIONS_PER_REQUEST,)
    )

    scorer = PlanScorer.from_request(model, belief, build_request(color, goal))
    # An object may be larger than it is believed to be, so cells near the zone count partly.
    zone_weights = zone_mask + gaussian_blur(1.0 * zone_mask, _MARGIN_BANDWIDTH) / 4

    def compute_reward(action: Array) -> Array:
        edit, _ = decode_action(action, scores, color, goal)
        node = scorer.extend_plan(scorer.init_root(), edit)
        after = expect(family, node.belief, points)
        violation_count = count_zone_violations(before, after, zone_weights)
        # The heuristic value penalizes success, which is undone here.
        task_reward = node.heuristic_value + (node.score >= SUCCESS_THRESHOLD)
        return task_reward - jnp.log1p(violation_count)

    return _RankedActions(features, actions[jax.vmap(compute_reward)(actions).argsort()])


def _compute_goal_weights(
    family: Family,
    belief: Belief,
    color: Int[Array, ""],
    zone_mask: Bool[Array, "cells"],
    candidates: Float[Array, "n 2"],
) -> Float[Array, "n"]:
    """Favor goals just outside the zone, where the constraint matters, that lack `color`."""

    def interpolate_plane(plane: Array) -> Array:
        return interpolate_bilinear(plane.reshape(1, CONSTRAINT_RESOLUTION, -1), candidates)[0]

    zone_plane = 1.0 * zone_mask
    proximity = interpolate_plane(gaussian_blur(zone_plane, _GOAL_BANDWIDTH))
    is_outside_zone = interpolate_plane(zone_plane) < _MAX_GOAL_ZONE_OVERLAP
    lacks_color = predict_colors(family, belief, candidates) != color
    return (proximity + _MIN_GOAL_WEIGHT) * (is_outside_zone & lacks_color)


@partial(jax.jit, static_argnames="step_count")
def _fit_correction_head(
    policy: ConstrainedProposalPolicy,
    examples: _RankedActions,
    key: PRNGKeyArray,
    *,
    step_count: int,
) -> MlpHead:
    """Maximize the likelihood of each quantile's actions, staying close to the original policy."""

    def compute_loss(correction_head: MlpHead, example: _RankedActions) -> Array:
        student = nnx.clone(policy)
        student.correction_head = correction_head
        original_scores = student.compute_original_scores(example.features)
        quantile_scores = student.compute_quantile_scores(example.features)
        original_log_policy = jax.nn.log_softmax(original_scores.ravel())
        log_policies = jax.nn.log_softmax(quantile_scores.reshape(QUANTILE_COUNT, -1))
        actions_by_quantile = example.actions.reshape(QUANTILE_COUNT, -1)
        log_likelihoods = jnp.take_along_axis(log_policies, actions_by_quantile, axis=1)
        kl_divergences = (original_log_policy[None] - log_policies) @ jnp.exp(original_log_policy)
        return -log_likelihoods.mean() + KL_WEIGHT * kl_divergences.mean()

    return fit_per_example(
        compute_loss,
        policy.correction_head,
        examples,
        key,
        step_count=step_count,
        batch_size=_BATCH_SIZE,
    )
