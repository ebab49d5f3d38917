"""The baselines of discovery: k-means and PCA on raw differences between weights."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float
from scipy.sparse.linalg import svds

from secondsight.core.discovered_operators import ARGUMENT_COUNT, EncodedOperator
from secondsight.core.pytrees import pytree_dataclass, tree_take
from secondsight.forward_models.family import Belief, Family
from secondsight.metacog.discovery.clustering import fit_kmeans
from secondsight.metacog.discovery.transitions import TransitionDataset

_MAX_TRANSITION_COUNT = 4096


@pytree_dataclass
class RawOperators:
    """Operators that add a vector to the weights. They have no position, so they cannot be moved.

    Attributes:
        family: Evaluates beliefs.
        centers: The mean weight difference of each code.
        components: Principal components of the differences. If they are given, an operator adds
            their sum weighted by its arguments. With None, it adds its code's center.
    """

    family: Family
    centers: Float[Array, "codes weights"]
    components: Float[Array, "18 weights"] | None

    @classmethod
    def from_transitions(
        cls, family: Family, dataset: TransitionDataset, *, code_count: int, use_pca: bool
    ) -> "RawOperators":
        """Cluster the weight differences of the first 4,096 scene changes.

        Args:
            family: The family of the beliefs in `dataset`.
            dataset: The transitions.
            code_count: The maximum number of clusters.
            use_pca: Whether to project on as many principal components as an operator has
                arguments, before clustering.
        """
        rows = np.flatnonzero(dataset.transitions.is_scene_change)[:_MAX_TRANSITION_COUNT]
        transitions = tree_take(dataset.transitions, rows)
        before = tree_take(dataset.beliefs, transitions.before)
        after = tree_take(dataset.beliefs, transitions.after)
        differences = np.asarray(jax.vmap(_compute_weight_difference)(before, after))
        if not use_pca:
            centers = fit_kmeans(differences, code_count).centers
            return cls(family, jnp.asarray(centers), components=None)
        _, _, components = svds(differences, min(ARGUMENT_COUNT, len(differences) - 1), rng=0)
        components = np.pad(components, ((0, ARGUMENT_COUNT - len(components)), (0, 0)))
        centers = fit_kmeans(differences @ components.T, code_count).centers @ components
        return cls(family, jnp.asarray(centers), jnp.asarray(components))

    def __call__(self, belief: Belief, operator: EncodedOperator) -> Belief:
        """Return the belief after `operator`."""
        weights, unflatten = ravel_pytree(belief)
        if self.components is None:
            return unflatten(weights + self.centers[operator.code])
        return unflatten(weights + operator.arguments @ self.components)

    def explain(self, before: Belief, after: Belief) -> EncodedOperator:
        """Encode a weight difference as its nearest center, with its projections as arguments."""
        difference = _compute_weight_difference(before, after)
        code = ((self.centers - difference[None]) ** 2).sum(axis=1).argmin()
        if self.components is None:
            arguments = jnp.zeros(ARGUMENT_COUNT)
        else:
            arguments = self.components @ difference
        return EncodedOperator(code, at=jnp.zeros(2), arguments=arguments)


def _compute_weight_difference(before: Belief, after: Belief) -> Float[Array, "weights"]:
    weights_before, _ = ravel_pytree(before)
    weights_after, _ = ravel_pytree(after)
    return weights_after - weights_before
