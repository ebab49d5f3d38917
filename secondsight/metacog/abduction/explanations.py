"""Abduction for any family: weighted hypotheses, and what they predict and suggest."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import entr
from jaxtyping import Array, Float, Int, PRNGKeyArray

from secondsight.core.discovered_operators import EncodedOperator
from secondsight.core.fixations import Fixations
from secondsight.core.geometry import lattice
from secondsight.core.precision import use_float32_matmul
from secondsight.core.pytrees import tree_take
from secondsight.forward_models.family import Belief, Family, expect
from secondsight.metacog.abduction.posterior import (
    DEFAULT_HYPOTHESIS_COUNT,
    NO_CHANGE_KIND,
    apply_hypotheses,
    compute_posterior,
)
from secondsight.metacog.abduction.proposals import find_first_surprise, propose_from_evidence
from secondsight.metacog.discovery.operators import NO_NAMED_KIND, DiscoveredOperators
from secondsight.metacog.discovery.polytope.operators import PolytopeOperators
from secondsight.metacog.revision.commitment import apply_particles, get_particle_codes
from secondsight.metacog.revision.history import ChangeHistory, LatestChange
from secondsight.metacog.revision.hypotheses import HypothesisTable, build_hypothesis_table
from secondsight.metacog.revision.inference import infer_change
from secondsight.metacog.revision.particles import PARTICLE_COUNT, sample_particles
from secondsight.metacog.revision.posterior import ChangePosterior

UNNAMED_KIND = NO_CHANGE_KIND + 1
"""The kind of a discovered change that is like no named operator."""

_CANDIDATE_RESOLUTION = 24


class WeightedHypotheses(NamedTuple):
    """A posterior over changes. The last hypothesis is no change.

    Attributes:
        kinds: The `EditKind` value of each, `UNNAMED_KIND` or `NO_CHANGE_KIND`.
        codes: Its discovered operator.
        beliefs: The belief that M predicts after it.
        probabilities: Its posterior probability.
        log_priors: The log of its prior weight, relative to that of no change.
        operators: Its arguments, or None if M's inverse has to find them from `beliefs`.
    """

    kinds: Int[Array, "*batch hypotheses"]
    codes: Int[Array, "*batch hypotheses"]
    beliefs: Belief
    probabilities: Float[Array, "*batch hypotheses"]
    log_priors: Float[Array, "*batch hypotheses"]
    operators: EncodedOperator | None

    @property
    def kind_probabilities(self) -> Float[Array, "kinds"]:
        """The posterior probability of each kind."""
        return self._split_by_kind().sum(axis=1)

    @property
    def best_indexes(self) -> Int[Array, "kinds"]:
        """The most probable hypothesis of each kind, or the middle of resampled ones that tie."""
        by_kind = self._split_by_kind()
        if self.operators is not None:
            return by_kind.argmax(axis=1)
        ranks = (by_kind == by_kind.max(axis=1, keepdims=True)).cumsum(axis=1)
        return (2 * ranks >= ranks[:, -1:]).argmax(axis=1)

    @property
    def most_probable_index(self) -> Int[Array, ""]:
        """The best hypothesis. Among resampled ones, it is of the most probable kind."""
        if self.operators is None:
            return self.best_indexes[self.kind_probabilities.argmax()]
        return self.probabilities.argmax()

    def predict(self, family: Family, points: Float[Array, "n 2"]) -> Float[Array, "n colors"]:
        """Average the hypotheses' color probabilities at `points`."""
        return jnp.tensordot(self.probabilities, self._predict_each(family, points), axes=1)

    @use_float32_matmul
    def select_fixation(self, family: Family) -> Float[Array, "2"]:
        """Return the point whose color has the most mutual information with the kind."""
        points = lattice(_CANDIDATE_RESOLUTION)
        joint = jnp.einsum("kh,hnc->knc", self._split_by_kind(), self._predict_each(family, points))
        # H(color) - H(kind, color) is the mutual information minus H(kind), which is a constant.
        information = entr(joint.sum(axis=0)).sum(axis=1) - entr(joint).sum(axis=(0, 2))
        return points[information.argmax()]

    def _split_by_kind(self) -> Float[Array, "kinds hypotheses"]:
        is_of_kind = self.kinds[None] == jnp.arange(UNNAMED_KIND + 1)[:, None]
        return is_of_kind * self.probabilities[None]

    def _predict_each(
        self, family: Family, points: Float[Array, "n 2"]
    ) -> Float[Array, "hypotheses n colors"]:
        return jax.lax.map(lambda belief: expect(family, belief, points), self.beliefs)


def build_abducer(
    operators: DiscoveredOperators,
    belief: Belief,
    key: PRNGKeyArray,
    evidence: Fixations,
    *,
    count: int = DEFAULT_HYPOTHESIS_COUNT,
) -> Callable[[Fixations], WeightedHypotheses]:
    """Select the hypotheses that could explain the first surprise in `evidence`.

    Args:
        operators: M for discovered operators.
        belief: The belief before the evidence.
        key: Samples the operators of a grid or MLP. The polytope family's are deterministic.
        evidence: The fixations since `belief` was formed, oldest first.
        count: The number of those samples.

    Returns:
        A function that weights them by `evidence`, or by the same rows with more of them valid.
    """
    family = operators.family
    if isinstance(operators, PolytopeOperators):
        table = build_hypothesis_table(operators.change_prior)
        history = ChangeHistory.init_empty(belief)
        anchor_row = find_first_surprise(family, belief, evidence)

        def infer_polytope_change(evidence: Fixations) -> WeightedHypotheses:
            posterior, backdrop = infer_change(table, history, belief, evidence, anchor_row)
            return list_hypotheses(operators, table, posterior, backdrop, history.latest)

        return infer_polytope_change

    proposal = propose_from_evidence(operators, belief, key, evidence, count=count)
    hypotheses = apply_hypotheses(operators, belief, proposal)
    return lambda evidence: WeightedHypotheses(
        kinds=hypotheses.kinds,
        codes=hypotheses.operators.code,
        beliefs=hypotheses.beliefs,
        probabilities=compute_posterior(family, hypotheses, evidence),
        log_priors=hypotheses.log_priors,
        operators=hypotheses.operators,
    )


def list_hypotheses(
    operators: DiscoveredOperators,
    table: HypothesisTable,
    posterior: ChangePosterior,
    backdrop: Belief,
    latest: LatestChange,
) -> WeightedHypotheses:
    """Sample a polytope posterior. An object that was there but unseen counts as no change."""
    particles = sample_particles(table, posterior)
    codes = get_particle_codes(table, posterior, particles, latest)
    kinds = operators.codebook.kinds[codes]
    kinds = jnp.where(kinds == NO_NAMED_KIND, UNNAMED_KIND, kinds)
    is_unseen = particles.is_shape & (posterior.unseen_share > 0.5)
    no_change = posterior.probabilities.no_change
    probabilities = (1 - no_change) * particles.weight
    beliefs = apply_particles(table, posterior, particles, backdrop)
    return WeightedHypotheses(
        kinds=jnp.append(jnp.where(is_unseen, NO_CHANGE_KIND, kinds), NO_CHANGE_KIND),
        codes=jnp.append(codes, 0),
        beliefs=jnp.concatenate([beliefs, backdrop[None]]),
        probabilities=jnp.append(probabilities, no_change),
        log_priors=jnp.append(jnp.full(PARTICLE_COUNT, -jnp.log(PARTICLE_COUNT)), 0.0),
        operators=None,
    )


def get_operator(
    operators: DiscoveredOperators, hypotheses: WeightedHypotheses, index: Int[Array, ""]
) -> EncodedOperator:
    """Return the operator of one hypothesis."""
    if hypotheses.operators is not None:
        return tree_take(hypotheses.operators, index)
    before = tree_take(hypotheses.beliefs, -1)
    is_allowed = jnp.arange(len(operators.codebook.counts)) == hypotheses.codes[index]
    return operators.explain(before, tree_take(hypotheses.beliefs, index), allowed_codes=is_allowed)
