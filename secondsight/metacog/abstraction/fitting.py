"""Fits every level of the hierarchy to the robot's experience, by k-means."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from secondsight.core.geometry import lattice
from secondsight.core.parallel import map_batched
from secondsight.core.pytrees import tree_merge_axes, tree_take
from secondsight.forward_models.family import Belief, Family, expect
from secondsight.forward_models.levels import (
    ABSTRACTION_RESOLUTION,
    OBJECT_TYPE_COUNT,
    PATTERN_COUNT,
    REGION_COUNT,
    SACCADE_COUNT,
    Levels,
    RegionFeatures,
    assign_clusters,
)
from secondsight.metacog.abstraction.hierarchy import (
    CODE_FAMILY_COUNT,
    STATE_COUNT,
    Hierarchy,
    compute_belief_features,
    compute_effect_features,
    init_hierarchy,
)
from secondsight.metacog.discovery.clustering import fit_kmeans
from secondsight.metacog.discovery.transitions import BeliefTransition, TransitionDataset

_MAX_CLUSTERED_FIXATIONS = 8192
_MAX_CLUSTERED_BELIEFS = 512
_BELIEF_ONLY_FAMILY_COUNT = 3
_BELIEF_ONLY_MARKER = 3  # a feature value that separates those families from the others


class _TransitionSummary(NamedTuple):
    """The `compute_belief_features` of two beliefs, and their `compute_effect_features`."""

    before: Float[Array, "*batch 2"]
    after: Float[Array, "*batch 2"]
    effect: Float[Array, "*batch 3"]


def fit_hierarchy(
    family: Family, dataset: TransitionDataset, codes: Int[Array, "transitions"], *, code_count: int
) -> Hierarchy:
    """Cluster fixations, regions, beliefs and codes, and count the transitions between states.

    Args:
        family: Evaluates the data set's beliefs.
        dataset: The fixations, beliefs and transitions found in a log.
        codes: The discovered code of each transition.
        code_count: The size of the codebook.

    Returns:
        The fitted hierarchy.
    """
    levels = _fit_levels(family, dataset)
    summaries = map_batched(
        _summarize_transition, constants=(family, dataset.beliefs), batched=(dataset.transitions,)
    )
    state_centers = _fit_centers(summaries.before, STATE_COUNT)
    family_centers, code_families = _fit_code_families(
        summaries.effect,
        code_masks=np.arange(code_count)[:, None] == np.asarray(codes),
        is_scene_change=np.asarray(dataset.transitions.is_scene_change),
    )

    states = assign_clusters(state_centers, jnp.asarray(summaries.before))
    next_states = assign_clusters(state_centers, jnp.asarray(summaries.after))
    # One pseudocount of keeping the state defines the rows that were never observed.
    pseudocounts = init_hierarchy(code_count).transitions
    counts = pseudocounts.at[states, code_families[codes], next_states].add(1)
    return Hierarchy(
        levels=levels,
        state_centers=state_centers,
        family_centers=family_centers,
        code_families=code_families,
        transitions=counts / counts.sum(axis=2, keepdims=True),
    )


def _fit_levels(family: Family, dataset: TransitionDataset) -> Levels:
    """Cluster points into regions, and then the regions' contents into patterns and objects."""
    points = np.asarray(dataset.stream.points[:_MAX_CLUSTERED_FIXATIONS], float)
    levels = Levels.init_untrained()._replace(
        region_centers=_fit_centers(points, REGION_COUNT),
        saccades=_fit_centers(np.diff(points, axis=0), SACCADE_COUNT),
    )
    beliefs = tree_take(dataset.beliefs, slice(_MAX_CLUSTERED_BELIEFS))
    features = map_batched(_compute_region_features, constants=(family, levels), batched=(beliefs,))
    is_nonempty = np.asarray(levels.get_nonempty_regions())
    features = tree_merge_axes(tree_take(features, np.s_[:, is_nonempty]))
    # Object type 0 keeps its center at the origin, and stands for no object.
    object_features = features.object_features[features.object_features.any(axis=1)]
    object_centers = _fit_centers(object_features, OBJECT_TYPE_COUNT - 1)
    return levels._replace(
        pattern_centers=_fit_centers(features.pattern_features, PATTERN_COUNT),
        object_centers=levels.object_centers.at[1:].set(object_centers),
    )


def _fit_code_families(
    effects: Float[np.ndarray, "transitions 3"],
    *,
    code_masks: Bool[np.ndarray, "codes transitions"],
    is_scene_change: Bool[np.ndarray, "transitions"],
) -> tuple[Float[Array, "families 4"], Int[Array, "codes"]]:
    """Cluster the codes by their mean effect.

    As in discovery, belief-only codes are clustered apart from scene changes. They are described
    only by their effect on uncertainty, and scene changes only by the other two features.

    Returns:
        The center of each family, and the family of each code.
    """
    transition_counts = code_masks.sum(axis=1, keepdims=True)
    mean_effects = code_masks @ effects / np.maximum(transition_counts, 1)
    is_belief_only = code_masks @ ~is_scene_change
    is_relevant = np.column_stack([~is_belief_only, is_belief_only, ~is_belief_only])
    features = np.column_stack([mean_effects * is_relevant, _BELIEF_ONLY_MARKER * is_belief_only])

    scene_change_features = features[code_masks.any(axis=1) & ~is_belief_only]
    centers = jnp.vstack(
        [
            _fit_centers(scene_change_features, CODE_FAMILY_COUNT - _BELIEF_ONLY_FAMILY_COUNT),
            _fit_centers(features[is_belief_only], _BELIEF_ONLY_FAMILY_COUNT),
        ]
    )
    return centers, assign_clusters(centers, jnp.asarray(features, float))


def _fit_centers(rows: Float[np.ndarray, "n d"], count: int) -> Float[Array, "count d"]:
    """Return exactly `count` cluster centers, repeating the first if fewer are found."""
    centers = fit_kmeans(rows, count).centers if len(rows) else np.zeros((1, rows.shape[1]))
    indexes = np.arange(count)
    return jnp.asarray(centers[np.where(indexes < len(centers), indexes, 0)], float)


def _compute_region_features(family: Family, levels: Levels, belief: Belief) -> RegionFeatures:
    return levels.compute_features(expect(family, belief, lattice(ABSTRACTION_RESOLUTION)))


def _summarize_transition(
    family: Family, beliefs: Belief, transition: BeliefTransition
) -> _TransitionSummary:
    points = lattice(ABSTRACTION_RESOLUTION)
    before = expect(family, tree_take(beliefs, transition.before), points)
    after = expect(family, tree_take(beliefs, transition.after), points)
    return _TransitionSummary(
        before=compute_belief_features(before),
        after=compute_belief_features(after),
        effect=compute_effect_features(before, after),
    )
