"""The metacognitive hierarchy: belief states above weights, and families above operator codes."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from secondsight.core.discovered_operators import EncodedOperator
from secondsight.core.geometry import lattice
from secondsight.core.palette import BACKGROUND
from secondsight.core.precision import use_32_bit, use_32_bit_methods
from secondsight.core.schema import stored_as
from secondsight.forward_models.family import Belief, Family, expect
from secondsight.forward_models.levels import (
    ABSTRACTION_RESOLUTION,
    ColorProbabilities,
    Levels,
    assign_clusters,
)
from secondsight.metacog.discovery.operators import EXEMPLAR_COUNT, DiscoveredOperators

STATE_COUNT = 4
CODE_FAMILY_COUNT = 7

_OUTLOOK_SAMPLE_COUNT = 16
_FOREGROUND_EXPONENT = 4  # concentrates sampled operators on confidently predicted objects
# Uncertainty varies less than the foreground fraction, and should matter as much in clustering.
_BELIEF_FEATURE_SCALES = np.array([1, 3], np.float32)


@stored_as(
    levels="levels",
    state_centers="states",
    family_centers="effects",
    code_families="families",
    transitions="transitions",
)
@use_32_bit_methods
class Hierarchy(NamedTuple):
    """The clusters that the robot has found in its experience, at every level.

    A code family is a cluster of discovered operators. It is unrelated to a `Family` of F.

    Attributes:
        levels: The clusters of points, saccades, local patterns and objects.
        state_centers: The center of each belief state, in `compute_belief_features` space.
        family_centers: The center of each code family: three `compute_effect_features`, and a
            fourth that is nonzero for belief-only transitions.
        code_families: The family of each code.
        transitions: The explicit M at this level: the probability of the next state, given a state
            and a code family.
    """

    levels: Levels
    state_centers: Float[Array, "states 2"]
    family_centers: Float[Array, "families 4"]
    code_families: Int[Array, "codes"]
    transitions: Float[Array, "states families states"]

    def classify_belief(self, family: Family, belief: Belief) -> Int[Array, ""]:
        """Return the index of the belief state that is nearest to `belief`."""
        probabilities = expect(family, belief, lattice(ABSTRACTION_RESOLUTION))
        return assign_clusters(self.state_centers, compute_belief_features(probabilities)[None])[0]

    def outlook(
        self,
        operators: DiscoveredOperators,
        belief: Belief,
        code_family: Int[Array, ""],
        key: PRNGKeyArray,
    ) -> Float[Array, "states"]:
        """Predict the next belief state with the virtual M, which has no weights of its own.

        It samples operators of the family, applies each through M, and classifies the results.

        Args:
            operators: M for discovered operators.
            belief: The current belief.
            code_family: The index of a code family.
            key: Selects the operators' codes, points and arguments.

        Returns:
            The fraction of the samples that reach each state.
        """
        codebook = operators.codebook
        points = lattice(ABSTRACTION_RESOLUTION)
        foreground = 1 - expect(operators.family, belief, points)[:, BACKGROUND]
        point_logits = _FOREGROUND_EXPONENT * jnp.log(foreground)
        code_logits = jnp.log(codebook.counts * (self.code_families == code_family))

        def sample_next_state(keys: Array) -> Array:
            code_key, point_key, exemplar_key = keys
            code = jax.random.categorical(code_key, code_logits)
            at = points[jax.random.categorical(point_key, point_logits)]
            exemplar_index = jax.random.randint(exemplar_key, (), 0, EXEMPLAR_COUNT)
            operator = EncodedOperator(code, at, codebook.exemplars[code, exemplar_index])
            return self.classify_belief(operators.family, operators(belief, operator))

        next_states = jax.vmap(sample_next_state)(jax.random.split(key, (_OUTLOOK_SAMPLE_COUNT, 3)))
        return jnp.bincount(next_states, length=len(self.state_centers)) / _OUTLOOK_SAMPLE_COUNT


@use_32_bit
def init_hierarchy(code_count: int) -> Hierarchy:
    """Create an untrained hierarchy, in which every belief has state 0 and every code family 0."""
    return Hierarchy(
        levels=Levels.init_untrained(),
        state_centers=jnp.zeros((STATE_COUNT, 2)),
        family_centers=jnp.zeros((CODE_FAMILY_COUNT, 4)),
        code_families=jnp.zeros(code_count, int),
        transitions=jnp.tile(jnp.eye(STATE_COUNT)[:, None], (1, CODE_FAMILY_COUNT, 1)),
    )


def compute_belief_features(probabilities: ColorProbabilities) -> Float[Array, "2"]:
    """Compute a belief's foreground fraction and mean uncertainty from its predictions."""
    foreground_fraction = 1 - probabilities[:, BACKGROUND].mean()
    uncertainty = 1 - probabilities.max(axis=1).mean()
    return jnp.stack([foreground_fraction, uncertainty]) * _BELIEF_FEATURE_SCALES


def compute_effect_features(
    before: ColorProbabilities, after: ColorProbabilities
) -> Float[Array, "3"]:
    """Describe the change between two beliefs' predictions, independently of its size.

    Returns:
        The foreground gained, the uncertainty gained, and the mass exchanged between object
        colors, each divided by the total change.
    """
    changes_by_color = abs(after - before).mean(axis=0)
    total_change = changes_by_color.sum() / 2
    recolored_fraction = total_change - changes_by_color[BACKGROUND]
    feature_changes = compute_belief_features(after) - compute_belief_features(before)
    return jnp.append(feature_changes, recolored_fraction) / (total_change + 1e-6)
