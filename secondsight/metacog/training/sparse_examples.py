"""Samples of fixations that leave much of a scene unobserved, and the completer's examples."""

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray, PyTree

from secondsight.core.fixations import Fixations
from secondsight.core.geometry import compute_squared_distances
from secondsight.core.pytrees import pytree_dataclass
from secondsight.forward_models.family import Belief, Family
from secondsight.metacog.networks.completer import MAX_SPARSE_FIXATIONS
from secondsight.metacog.training.protocols import Example, SceneSource

TARGET_POINT_COUNT = 640
_COMPLETER_COUNT_SKEW = 0.65
# The probability that the largest samples are confined to a disc. Smaller ones are less often.
_MAX_CONFINED_PROBABILITY = 0.35
_CONFINED_SQUARED_RADIUS = 0.8
_PARTIAL_VIEW_CAPACITY = 3072  # fixations over the whole field, before masking


def sample_sparse_fixations(
    source: SceneSource,
    key: PRNGKeyArray,
    scene: PyTree,
    *,
    max_count: int,
    count_skew: float = 1.0,
) -> Fixations:
    """Sample a random number of fixations, which are sometimes confined to a disc.

    Args:
        source: Senses `scene`.
        key: Determines the count, the disc and the fixations.
        scene: A scene of `source`.
        max_count: The number of rows in the result, not all of which are valid.
        count_skew: With 1, the count is roughly log-uniform. Lower values favor larger counts.
    """
    fixation_key, mask_key = jax.random.split(key)
    count_quantile, confinement_sample, center_x, center_y = jax.random.uniform(mask_key, (4,))
    fixations = source.sample_fixations(fixation_key, scene, max_count)
    count = 4 * (max_count / 4) ** count_quantile**count_skew - 4
    center = 2 * jnp.array([[center_x, center_y]]) - 1
    squared_distances = compute_squared_distances(fixations.points, center)[:, 0]
    is_in_disc = squared_distances < _CONFINED_SQUARED_RADIUS
    is_confined = confinement_sample < _MAX_CONFINED_PROBABILITY * count_quantile
    return fixations.apply_mask((jnp.arange(max_count) < count) & (is_in_disc | ~is_confined))


def sample_partial_view(source: SceneSource, key: PRNGKeyArray, scene: PyTree) -> Fixations:
    """Sample hundreds or thousands of fixations of `scene`, all in a disc or a half-plane."""
    fixation_key, mask_key = jax.random.split(key)
    size_quantile, center_exponent, center_x, center_y = jax.random.uniform(mask_key, (4,))
    fixations = source.sample_fixations(fixation_key, scene, _PARTIAL_VIEW_CAPACITY)
    # A disc with a distant center approximates a half-plane.
    center = 8**center_exponent * (2 * jnp.array([[center_x, center_y]]) - 1)
    squared_distances = compute_squared_distances(fixations.points, center)[:, 0]
    fraction = 0.15 + 0.5 * size_quantile
    threshold = squared_distances.min() + fraction * jnp.ptp(squared_distances)
    return fixations.apply_mask(squared_distances < threshold)


@pytree_dataclass
class CompletionGenerator:
    """The `ExampleGenerator` for the completer. A chain's state is a scene, which is used once.

    Attributes:
        family: Fits the beliefs that are to be completed.
        source: Supplies the scenes.
    """

    family: Family
    source: SceneSource

    def init_state(self, key: PRNGKeyArray) -> PyTree:
        """Sample a scene."""
        scene, _ = self.source.sample_scene(key)
        return scene

    def sample_example(self, key: PRNGKeyArray, scene: PyTree) -> tuple[PyTree, Example]:
        """Fit a belief to a few fixations of `scene`. The targets cover the whole scene."""
        fixation_key, target_key = jax.random.split(key)
        fixations = sample_sparse_fixations(
            self.source,
            fixation_key,
            scene,
            max_count=MAX_SPARSE_FIXATIONS,
            count_skew=_COMPLETER_COUNT_SKEW,
        )
        targets = self.source.sample_targets(target_key, scene, TARGET_POINT_COUNT)
        belief = self.family.learn(fixations)
        return scene, Example(belief, fixations, targets, weights=jnp.ones(TARGET_POINT_COUNT))

    def update_state(self, key: PRNGKeyArray, scene: PyTree, output: Belief) -> PyTree:
        """Sample a new scene."""
        return self.init_state(key)
