"""Clusters transitions into codes, and determines which arguments each code needs."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int
from scipy.cluster.vq import kmeans, vq

from secondsight.core.constants import EditKind
from secondsight.core.discovered_operators import get_argument_mask
from secondsight.core.parallel import map_batched
from secondsight.core.pytrees import tree_take
from secondsight.forward_models.family import minimize
from secondsight.metacog.discovery.features import (
    ANCHOR_COUNT,
    TransitionFeatures,
    compute_transition_features,
)
from secondsight.metacog.discovery.operators import EXEMPLAR_COUNT, Codebook, NetworkOperators
from secondsight.metacog.discovery.signatures import Signature, Strategy
from secondsight.metacog.discovery.transitions import BeliefTransition, TransitionDataset
from secondsight.metacog.networks.heads import MlpHead

MIN_CLUSTER_FRACTION = 0.01  # a smaller cluster has too few examples to train M

# A code gets an argument if that explains at least this fraction of its changes, on average.
_MIN_DISPLACED_FRACTION = 0.2
_MIN_RECOLORED_FRACTION = 0.8
_MIN_OUTLINE_FRACTION = 0.5

_MAX_CLASSIFIER_EXAMPLES = 16384
_CLASSIFIER_STEP_COUNT = 400
_CLASSIFIER_LEARNING_RATE = 0.03


class LabeledTransitions(NamedTuple):
    """The features and the code of each row of `TransitionDataset.transitions`."""

    features: TransitionFeatures
    codes: Int[Array, "*batch"]


class Clustering(NamedTuple):
    """Cluster centers, the most populous first, and the index of each row's nearest center."""

    centers: Float[np.ndarray, "clusters features"]
    labels: Int[np.ndarray, "n"]


def cluster_transitions(
    operators: NetworkOperators, dataset: TransitionDataset, strategy: Strategy
) -> tuple[NetworkOperators, LabeledTransitions]:
    """Discover a codebook by k-means on the signatures of transitions.

    Scene changes are clustered into the first three quarters of the codes, and belief-only
    transitions into the last quarter.

    Args:
        operators: Untrained operators, which determine the number of codes.
        dataset: The transitions.
        strategy: Computes the signatures.

    Returns:
        `operators` with the new codebook and a fitted code classifier, and the labels on which its
        editor and argument regressor can then be trained.
    """
    family = operators.family

    def measure_transition(
        dataset: TransitionDataset, transition: BeliefTransition
    ) -> tuple[Signature, TransitionFeatures]:
        details = dataset.compute_details(family, transition)
        signature = strategy(family, details)
        return signature, compute_transition_features(family, details.before, details.after)

    signatures, features = map_batched(
        measure_transition, constants=(dataset,), batched=(dataset.transitions,)
    )
    code_count = len(operators.codebook.counts)
    belief_code_count = code_count // 4
    scene_code_count = code_count - belief_code_count
    is_scene_change = np.asarray(dataset.transitions.is_scene_change)
    scene_clusters = fit_kmeans(signatures[is_scene_change], scene_code_count)
    belief_clusters = fit_kmeans(signatures[~is_scene_change], belief_code_count)
    codes = np.empty(len(is_scene_change), np.int32)
    codes[is_scene_change] = scene_clusters.labels
    codes[~is_scene_change] = scene_code_count + belief_clusters.labels

    labels = jax.device_put(LabeledTransitions(features, jnp.asarray(codes)))
    operators = operators._replace(
        codebook=_build_codebook(labels, jnp.arange(code_count) < scene_code_count),
        code_classifier=_fit_code_classifier(operators.code_classifier, labels),
    )
    return operators, labels


def fit_kmeans(rows: Float[np.ndarray, "n features"], max_cluster_count: int) -> Clustering:
    """Run seeded k-means, and drop the clusters with less than `MIN_CLUSTER_FRACTION` of `rows`."""
    rows = rows.astype(np.float64)
    centers, _ = kmeans(rows, min(max_cluster_count, len(rows)), rng=0)
    initial_labels, _ = vq(rows, centers)
    sizes = np.bincount(initial_labels, minlength=len(centers))
    order = np.argsort(-sizes, kind="stable")
    centers = centers[order[sizes[order] >= MIN_CLUSTER_FRACTION * len(rows)]]
    labels, _ = vq(rows, centers)
    return Clustering(centers, labels)


@jax.jit
def _build_codebook(labels: LabeledTransitions, is_scene_change: Bool[Array, "codes"]) -> Codebook:
    membership = labels.codes[None] == jnp.arange(len(is_scene_change))[:, None]
    counts = membership.sum(axis=1).astype(float)
    fraction_sums = membership @ labels.features.explained_fractions
    displaced, recolored, outlined = (fraction_sums / jnp.maximum(counts, 1)[:, None]).T
    # An argument that helps only sometimes, such as the color that a removal uncovers, would leak
    # the target, and the operator would not transfer to other scenes.
    has_outline = (outlined > _MIN_OUTLINE_FRACTION) & is_scene_change
    has_displacement = (displaced > _MIN_DISPLACED_FRACTION) & is_scene_change
    has_color = recolored > _MIN_RECOLORED_FRACTION
    colored_kinds = jnp.where(has_outline, EditKind.ADD, EditKind.RECOLOR)
    unmoved_kinds = jnp.where(has_color, colored_kinds, EditKind.REMOVE)
    kinds = jnp.where(has_displacement, EditKind.MOVE, unmoved_kinds)

    def select_exemplars(is_member: Array, kind: Array) -> Array:
        """Return the arguments of evenly spaced members of one cluster."""
        indexes = jnp.arange(EXEMPLAR_COUNT)
        member_ranks = 1 + indexes * is_member.sum() // EXEMPLAR_COUNT
        rows = jnp.searchsorted(is_member.cumsum(), member_ranks)
        features = tree_take(labels.features, jnp.minimum(rows, len(is_member) - 1))
        get_arguments = jax.vmap(TransitionFeatures.get_relative_arguments)
        return get_arguments(features, indexes % ANCHOR_COUNT) * get_argument_mask(kind)[None]

    return Codebook(counts, is_scene_change, kinds, jax.vmap(select_exemplars)(membership, kinds))


@jax.jit
def _fit_code_classifier(classifier: MlpHead, labels: LabeledTransitions) -> MlpHead:
    stride = math.ceil(len(labels.codes) / _MAX_CLASSIFIER_EXAMPLES)
    invariants = labels.features.invariants[::stride]
    codes = labels.codes[::stride]

    def compute_loss(classifier: MlpHead, _: Array) -> Float[Array, ""]:
        logits = classifier(invariants)
        return optax.softmax_cross_entropy_with_integer_labels(logits, codes).mean()

    schedule = optax.cosine_decay_schedule(_CLASSIFIER_LEARNING_RATE, _CLASSIFIER_STEP_COUNT)
    optimizer = optax.adam(schedule)
    return minimize(compute_loss, classifier, optimizer, step_count=_CLASSIFIER_STEP_COUNT)
