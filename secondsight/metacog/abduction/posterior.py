"""Applies sampled operators through M, and weights them by the fixations since the change."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from secondsight.core.constants import EditKind
from secondsight.core.discovered_operators import EncodedOperator
from secondsight.core.fixations import Fixations
from secondsight.core.pytrees import tree_concatenate, tree_take
from secondsight.forward_models.family import Belief, Family, compute_surprisal, expect
from secondsight.metacog.abduction.proposals import OperatorProposal
from secondsight.metacog.discovery.operators import DiscoveredOperators

DEFAULT_HYPOTHESIS_COUNT = 96
MAX_EVIDENCE_COUNT = 1024

NO_CHANGE_KIND = len(EditKind)
"""The kind of the hypothesis that the scene has not changed."""

MIN_HELD_PROBABILITY = 0.05
"""An explanation with a lower posterior probability is considered retracted."""

_OUTLIER_PROBABILITY = 0.04  # that a sensation is unrelated even to the correct hypothesis
_MAX_INDEPENDENT_FIXATIONS = 32


class Hypotheses(NamedTuple):
    """A batch of possible changes, of which the last is no change.

    Attributes:
        operators: The operator of each hypothesis. The last one is padding.
        kinds: Its `EditKind` value, or `NO_CHANGE_KIND`.
        beliefs: The belief that M predicts after it.
        priors: Its unnormalized prior weight.
    """

    operators: EncodedOperator
    kinds: Int[Array, "hypotheses"]
    beliefs: Belief
    priors: Float[Array, "hypotheses"]

    @property
    def log_priors(self) -> Float[Array, "hypotheses"]:
        """The log of `priors`, which is finite where they are 0."""
        return jnp.log(self.priors + 1e-12)


def apply_hypotheses(
    operators: DiscoveredOperators, belief: Belief, proposal: OperatorProposal
) -> Hypotheses:
    """Apply each proposed operator to `belief` through M, and append the no-change hypothesis."""
    changes = Hypotheses(
        operators=proposal.operators,
        kinds=operators.codebook.kinds[proposal.operators.code],
        beliefs=jax.vmap(lambda operator: operators(belief, operator))(proposal.operators),
        priors=proposal.priors,
    )
    no_change = Hypotheses(
        operators=tree_take(proposal.operators, 0),
        kinds=jnp.array(NO_CHANGE_KIND),
        beliefs=belief,
        priors=jnp.ones(()),
    )
    return tree_concatenate([changes, tree_take(no_change, None)])


def compute_log_likelihoods(
    family: Family, beliefs: Belief, evidence: Fixations
) -> Float[Array, "hypotheses"]:
    """Compute the tempered log likelihood of `evidence` under each of a batch of `beliefs`."""

    def compute_belief_surprisal(belief: Belief) -> Array:
        return compute_surprisal(family, belief, evidence)

    probabilities = jnp.exp(-jax.vmap(compute_belief_surprisal)(beliefs))
    likelihoods = (1 - _OUTLIER_PROBABILITY) * probabilities + _OUTLIER_PROBABILITY / family.colors
    # No hypothesis is exact, and many fixations on one of its errors are not independent evidence.
    temperature = jnp.maximum(evidence.valid.sum() / _MAX_INDEPENDENT_FIXATIONS, 1) ** 0.5
    return jnp.log(likelihoods).sum(axis=1) / temperature


def compute_posterior(
    family: Family, hypotheses: Hypotheses, evidence: Fixations
) -> Float[Array, "hypotheses"]:
    """Compute the probability of each hypothesis given `evidence`."""
    log_likelihoods = compute_log_likelihoods(family, hypotheses.beliefs, evidence)
    return jax.nn.softmax(hypotheses.log_priors + log_likelihoods)


def select_most_probable_belief(
    family: Family, hypotheses: Hypotheses, evidence: Fixations
) -> Belief:
    """Return the belief of the hypothesis with the highest posterior given `evidence`."""
    return tree_take(hypotheses.beliefs, compute_posterior(family, hypotheses, evidence).argmax())


def predict_per_hypothesis(
    family: Family, hypotheses: Hypotheses, points: Float[Array, "n 2"]
) -> Float[Array, "hypotheses n colors"]:
    """Compute F's color probabilities at `points` under each hypothesis."""
    return jax.vmap(lambda belief: expect(family, belief, points))(hypotheses.beliefs)
