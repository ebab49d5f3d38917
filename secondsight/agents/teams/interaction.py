"""Interacting teams: members exchange hypotheses, test one another, and delegate questions.

No member shares a sensation. Each evaluates the others' statements against its own fixations.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.scipy.special import logit
from jaxtyping import Array, Float, PRNGKeyArray

from secondsight.agents.teams.pooling import (
    Members,
    PooledAnswer,
    Reports,
    get_member_answers,
    replay_fixations,
)
from secondsight.core.fixations import Fixations
from secondsight.core.palette import BACKGROUND
from secondsight.core.pytrees import tree_merge_axes, tree_take
from secondsight.forward_models.family import Belief, minimize
from secondsight.metacog.abduction.explanations import build_abducer
from secondsight.metacog.abduction.posterior import (
    compute_log_likelihoods,
)
from secondsight.metacog.model import Model
from secondsight.metacog.monitoring.calibrator import Calibrator

TEST_QUESTION_COUNT = 64  # that each member asks the others
MEMBER_HYPOTHESIS_COUNT = 32  # that each member evaluates
SHARED_HYPOTHESIS_COUNT = 4  # of those, that it offers to the team
FAMILIARITY_BANDWIDTHS = (0.12, 0.3)
TRUST_FEATURE_COUNT = 3 + 2 * len(FAMILIARITY_BANDWIDTHS)

TRUST_STEP_COUNT = 60
TRUST_LEARNING_RATE = 0.2
TRUST_MOMENTUM = 0.7
SHARED_WEIGHT_PENALTY = 2
MEMBER_WEIGHT_PENALTY = 4


class TrustModel(NamedTuple):
    """A logistic model of whether a member's answer is correct.

    Attributes:
        shared_weights: The weight of each feature, for all members. That of the first feature, the
            stated log odds, is unused.
        member_calibration: For each member, a bias and the log of a factor on its stated log odds.
    """

    shared_weights: Float[Array, "features"]
    member_calibration: Float[Array, "members 2"]

    def compute_logits(
        self, features: Float[Array, "members n features"]
    ) -> Float[Array, "members n"]:
        """Return the log odds that each member answers each question correctly."""
        bias, log_scale = self.member_calibration.T[..., None]
        stated_logits = features[..., 0]
        shared_term = features[..., 1:] @ self.shared_weights[1:]
        return bias + jnp.exp(log_scale) * stated_logits + shared_term


def fit_trust_model(calibrator: Calibrator, members: Members) -> TrustModel:
    """Fit the trust model: each member asks the others about points that it has fixated."""
    member_count = members.member_count
    questions = tree_merge_axes(jax.vmap(_select_test_questions)(members.fixations))
    reports = members.compute_reports(calibrator, questions.points)
    askers = jnp.arange(member_count).repeat(len(questions.valid) // member_count)
    is_scored = questions.valid[None] & (askers[None] != jnp.arange(member_count)[:, None])
    features = _compute_trust_features(members, reports, questions.points)
    is_correct = reports.argmax(axis=2) == questions.sensations[None]

    def compute_loss(trust: TrustModel, _: Array) -> Float[Array, ""]:
        losses = optax.sigmoid_binary_cross_entropy(trust.compute_logits(features), is_correct)
        shared_penalty = SHARED_WEIGHT_PENALTY * (trust.shared_weights**2).sum()
        member_penalty = MEMBER_WEIGHT_PENALTY * (trust.member_calibration**2).sum()
        return (losses * is_scored).sum() + shared_penalty + member_penalty

    initial_trust = TrustModel(jnp.zeros(TRUST_FEATURE_COUNT), jnp.zeros((member_count, 2)))
    schedule = optax.cosine_decay_schedule(TRUST_LEARNING_RATE, TRUST_STEP_COUNT)
    optimizer = optax.adam(schedule, b1=TRUST_MOMENTUM)
    return minimize(compute_loss, initial_trust, optimizer, step_count=TRUST_STEP_COUNT)


def delegate_questions(
    calibrator: Calibrator, members: Members, trust: TrustModel, points: Float[Array, "n 2"]
) -> PooledAnswer:
    """Answer for each point as the member most trusted there, with that trust as the confidence."""
    reports = members.compute_reports(calibrator, points)
    logits = trust.compute_logits(_compute_trust_features(members, reports, points))
    answers = get_member_answers(reports, logits.argmax(axis=0))
    return answers._replace(confidence=jax.nn.sigmoid(logits.max(axis=0)))


def exchange_hypotheses(
    model: Model, members: Members, briefing: Belief, key: PRNGKeyArray
) -> Members:
    """Let the members agree on how the scene has changed since a common belief.

    Each member offers the operators that best explain its fixations, and scores all offers on them.
    All adopt the hypothesis with the highest joint posterior, and replay their fixations on it.

    Args:
        model: F and the discovered operators.
        members: The team.
        briefing: The belief that all members held before their fixations.
        key: Samples the operators.

    Returns:
        The members with their new beliefs.
    """
    family = model.family

    def offer_hypotheses(inputs: tuple[PRNGKeyArray, Fixations]) -> tuple[Belief, Array]:
        member_key, evidence = inputs
        abduce = build_abducer(
            model.operators, briefing, member_key, evidence, count=MEMBER_HYPOTHESIS_COUNT
        )
        hypotheses = abduce(evidence)
        offers = (hypotheses.beliefs, hypotheses.log_priors)
        scores = hypotheses.log_priors + compute_log_likelihoods(
            family, hypotheses.beliefs, evidence
        )
        # The last hypothesis is "no change", which every member offers.
        _, best_indexes = jax.lax.top_k(scores[:-1], SHARED_HYPOTHESIS_COUNT)
        return tree_take(offers, jnp.append(best_indexes, len(scores) - 1))

    member_keys = jax.random.split(key, members.member_count)
    offers = jax.lax.map(offer_hypotheses, (member_keys, members.fixations))
    offered_beliefs, log_priors = tree_merge_axes(offers)
    log_likelihoods = jax.lax.map(
        lambda own: compute_log_likelihoods(family, offered_beliefs, own), members.fixations
    )
    agreed_belief = tree_take(offered_beliefs, (log_priors + log_likelihoods.sum(axis=0)).argmax())
    beliefs = jax.lax.map(
        lambda own: replay_fixations(model, agreed_belief, own), members.fixations
    )
    return members._replace(beliefs=beliefs)


def _select_test_questions(fixations: Fixations) -> Fixations:
    """Select evenly spaced fixations from a buffer whose padding comes last."""
    ranks = jnp.arange(min(TEST_QUESTION_COUNT, len(fixations.valid)))
    spaced_indexes = ranks * fixations.valid.sum() // TEST_QUESTION_COUNT
    return tree_take(fixations, jnp.maximum(ranks, spaced_indexes))


def _compute_trust_features(
    members: Members, reports: Reports, points: Float[Array, "n 2"]
) -> Float[Array, "members n features"]:
    """Return the stated log odds, whether the answer is background, and the familiarity."""
    stated_logits = logit(reports.max(axis=2).clip(1e-6, 1 - 1e-6))
    is_background = (reports.argmax(axis=2) == BACKGROUND).astype(float)
    is_object = 1 - is_background
    features = [stated_logits, is_background, is_object]
    for bandwidth in FAMILIARITY_BANDWIDTHS:
        familiarity = jnp.log1p(members.compute_familiarity(points, bandwidth))
        features += [familiarity * is_background, familiarity * is_object]
    return jnp.stack(features, axis=-1)
