"""A team's members, and rules that pool their answers, after Aaron Benjamin's nominal groups."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from secondsight.agents.metacognitive import build_metacognitive_agent
from secondsight.agents.state import AgentState
from secondsight.core.backend import AnyArray
from secondsight.core.fixations import Fixations
from secondsight.core.geometry import compute_squared_distances
from secondsight.core.precision import use_32_bit
from secondsight.forward_models.family import Belief
from secondsight.metacog.model import Model
from secondsight.metacog.monitoring.calibrator import Calibrator

Reports = Float[Array, "members n colors"]
"""The color probabilities that each member states for each question."""


class Members(NamedTuple):
    """The members of a team. The first axis of every leaf is the member.

    Attributes:
        fixations: Each member's own fixations.
        beliefs: Each member's belief.
        confidence_exponents: The power to which a member raises the probabilities that it reports.
            Above 1 it is overconfident.
    """

    fixations: Fixations
    beliefs: Belief
    confidence_exponents: Float[Array, "*batch"]

    @classmethod
    def from_fixations(
        cls, model: Model, fixations: Fixations, briefing: Belief | None = None
    ) -> "Members":
        """Create calibrated members, each of which learns from its own fixations.

        Args:
            model: F and M, which all members share.
            fixations: One buffer for each member.
            briefing: A belief that all members held before those fixations. With None, each fits
                a belief from scratch.
        """
        if briefing is None:
            beliefs = jax.vmap(model.learn)(fixations)
        else:
            beliefs = jax.lax.map(lambda own: replay_fixations(model, briefing, own), fixations)
        return cls(fixations, beliefs, confidence_exponents=jnp.ones(len(fixations.valid)))

    @property
    def member_count(self) -> int:
        """The number of members."""
        return len(self.confidence_exponents)

    def compute_reports(self, calibrator: Calibrator, points: Float[Array, "n 2"]) -> Reports:
        """Return each member's calibrated probabilities, distorted by its confidence exponent."""
        probabilities = jax.vmap(lambda belief: calibrator(belief, points))(self.beliefs)
        exponents = self.confidence_exponents[:, None, None]
        return jax.nn.softmax(exponents * jnp.log(probabilities + 1e-12))

    def compute_familiarity(
        self, points: Float[Array, "n 2"], bandwidth: float
    ) -> Float[Array, "members n"]:
        """Count each member's fixations near each point, weighted by a Gaussian of `bandwidth`."""

        def count_nearby(fixations: Fixations) -> Float[Array, "n"]:
            squared_distances = compute_squared_distances(points, fixations.points)
            return jnp.exp(-squared_distances / bandwidth**2) @ fixations.valid

        return jax.vmap(count_nearby)(self.fixations)


def replay_fixations(model: Model, belief: Belief, fixations: Fixations) -> Belief:
    """Return the belief of a metacognitive agent that holds `belief` and observes `fixations`."""
    agent = build_metacognitive_agent(model)

    def observe_fixation(state: AgentState, fixation: Fixations) -> tuple[AgentState, None]:
        next_state = jax.lax.cond(
            fixation.valid,
            lambda: agent.observe(state, fixation.points, fixation.sensations),
            lambda: state,
        )
        return next_state, None

    final_state, _ = jax.lax.scan(observe_fixation, agent.init(belief), fixations)
    return final_state.belief


class PooledAnswer(NamedTuple):
    """A team's answers.

    Attributes:
        colors: The color index for each question.
        confidence: The team's probability that it is correct.
    """

    colors: Int[AnyArray, "*batch"]
    confidence: Float[AnyArray, "*batch"]


def get_member_answers(reports: Reports, member_indexes: Int[Array, "n"]) -> PooledAnswer:
    """Return, for each question, the answer of the member that `member_indexes` gives."""
    probabilities = reports[member_indexes, jnp.arange(len(member_indexes))]
    return PooledAnswer(probabilities.argmax(axis=1), probabilities.max(axis=1))


def select_random_member(key: PRNGKeyArray, reports: Reports) -> PooledAnswer:
    """Answer each question as a uniformly sampled member does."""
    member_count, question_count, _ = reports.shape
    return get_member_answers(reports, jax.random.randint(key, (question_count,), 0, member_count))


def select_most_confident(key: PRNGKeyArray, reports: Reports) -> PooledAnswer:
    """Answer each question as the most confident member does. `key` is unused."""
    return get_member_answers(reports, reports.max(axis=2).argmax(axis=0))


def select_majority(
    key: PRNGKeyArray, reports: Reports, *, is_voting: Bool[Array, "members n"] | None = None
) -> PooledAnswer:
    """Answer each question by plurality vote.

    Args:
        key: Breaks ties.
        reports: Each member votes for its most probable color.
        is_voting: The questions that each member votes on. With None, all.

    Returns:
        The winning colors, with their voters' mean confidence. Without a voter the color is 0.
    """
    member_count, question_count, color_count = reports.shape
    votes = jax.nn.one_hot(reports.argmax(axis=2), color_count)
    if is_voting is not None:
        votes = votes * is_voting[..., None]
    vote_counts = votes.sum(axis=0)
    tie_breakers = 1 + jax.random.uniform(key, vote_counts.shape) / (member_count + 1)
    colors = (vote_counts * tie_breakers).argmax(axis=1)
    mean_confidence = (votes * reports).sum(axis=0) / jnp.maximum(vote_counts, 1)
    return PooledAnswer(colors, mean_confidence[jnp.arange(question_count), colors])


@use_32_bit
def opt_in(preferences: Float[Array, "members n"], count: int) -> Bool[Array, "members n"]:
    """Select for each member the `count` questions with the highest score in `preferences`."""
    ranks = (-preferences).argsort(axis=1).argsort(axis=1)
    return ranks < count


POOLING_RULES: dict[str, Callable[[PRNGKeyArray, Reports], PooledAnswer]] = {
    "random member": select_random_member,
    "majority": select_majority,
    "most confident": select_most_confident,
}
