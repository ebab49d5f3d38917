"""Labels for the learned clusters. They are for display only, and no training uses them.

A cluster gets the label of the prototype that is nearest to its center, so two clusters can have
the same label. Each prototype is in the feature space of the centers that it is compared with.
"""

from collections.abc import Mapping

import numpy as np
from jaxtyping import Array, Float

from secondsight.core.edits import to_builtin
from secondsight.core.palette import Palette
from secondsight.core.results import BeliefAbstraction, RegionSummary
from secondsight.forward_models.levels import Percept
from secondsight.metacog.abstraction.hierarchy import Hierarchy

type _Prototypes = Mapping[str, tuple[int | float, ...]]

# Features: the fractions of background, of the main color, and (doubled) of other colors.
_PATTERN_PROTOTYPES: _Prototypes = {
    "bare": (1, 0, 0),
    "corner": (0.75, 0.25, 0),
    "edge": (0.45, 0.55, 0),
    "interior": (0.1, 0.9, 0),
    "junction": (0.15, 0.55, 0.6),
}
# Features: presence, size, contact with the field's boundary, and contact with other objects.
_OBJECT_PROTOTYPES: _Prototypes = {
    "nothing": (0, 0, 0, 0),
    "alone": (2, 0.8, 0, 0),
    "at the rim": (2, 0.8, 0.7, 0),
    "touching another": (2, 0.8, 0, 0.8),
    "touching another at the rim": (2, 0.8, 0.7, 0.8),
}
# Features: the foreground fraction, and uncertainty.
_STATE_PROTOTYPES: _Prototypes = {
    "sparse": (0.1, 0.05),
    "busy": (0.25, 0.1),
    "crowded": (0.45, 0.15),
    "vague": (0.25, 0.45),
}
# Features: foreground gained, uncertainty gained, colors exchanged, and being belief-only.
_FAMILY_PROTOTYPES: _Prototypes = {
    "see less": (-0.7, 0, 0, 0),
    "see more": (0.7, 0, 0, 0),
    "see other colors": (0, 0, 0.7, 0),
    "rearrange": (0, 0, 0.1, 0),
    "become more cautious": (0, 0.6, 0, 3),
    "think again": (0, -0.2, 0, 3),
    "become surer": (0, -1.2, 0, 3),
}


def label_code_families(hierarchy: Hierarchy) -> list[str]:
    """Return the label of each code's family, indexed by code."""
    labels = _label_centers(hierarchy.family_centers, _FAMILY_PROTOTYPES)
    return [labels[index] for index in np.asarray(hierarchy.code_families)]


def label_belief(
    hierarchy: Hierarchy, percept: Percept, state_index: int, palette: Palette
) -> BeliefAbstraction:
    """Convert a belief's cluster indexes to labels.

    Args:
        hierarchy: Supplies the cluster centers.
        percept: The belief's prediction for each region, from `Levels.expect`.
        state_index: Its state, from `Hierarchy.classify_belief`.
        palette: Names the colors.

    Returns:
        The label of the state, and a summary of each nonempty region.
    """
    levels = hierarchy.levels
    pattern_labels = _label_centers(levels.pattern_centers, _PATTERN_PROTOTYPES)
    object_labels = _label_centers(levels.object_centers, _OBJECT_PROTOTYPES)
    state_labels = _label_centers(hierarchy.state_centers, _STATE_PROTOTYPES)
    centers = np.asarray(levels.region_centers)
    colors = np.asarray(percept.color_fractions).argmax(axis=1)
    patterns = np.asarray(percept.patterns)
    object_types = np.asarray(percept.object_types)
    regions = tuple(
        RegionSummary(
            center=to_builtin(centers[index]),
            color=palette.names[colors[index]],
            pattern=pattern_labels[patterns[index]],
            thing=object_labels[object_types[index]],
        )
        for index in np.flatnonzero(levels.get_nonempty_regions())
    )
    return BeliefAbstraction(regions, state_labels[state_index])


def _label_centers(
    centers: Float[Array | np.ndarray, "clusters features"], prototypes: _Prototypes
) -> list[str]:
    labels = list(prototypes)
    differences = np.asarray(centers)[:, None] - np.array(list(prototypes.values()))[None]
    squared_distances = np.square(differences).sum(axis=2)
    return [labels[index] for index in squared_distances.argmin(axis=1)]
