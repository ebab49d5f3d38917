"""Abstractions of actions and sensations, and the higher-level forward models that they make of F.

| Level | Action | Sensation |
| --- | --- | --- |
| 0 | a point | a color |
| 1 | a region | a local pattern, such as an edge |
| 2 | the object at a region's center | an object type |

Regions, patterns and object types are clusters, which `metacog.abstraction` fits to a log.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from secondsight.core.geometry import lattice
from secondsight.core.palette import BACKGROUND
from secondsight.core.precision import use_32_bit_methods
from secondsight.core.raster import dilate, get_foreground_probabilities, label_components
from secondsight.core.schema import stored_as
from secondsight.forward_models.family import Belief, Family, expect

ABSTRACTION_RESOLUTION = 32
_REGIONS_PER_AXIS = 6
REGION_COUNT = _REGIONS_PER_AXIS**2
PATTERN_COUNT = 5
OBJECT_TYPE_COUNT = 5
SACCADE_COUNT = 16

ColorProbabilities = Float[Array, "cells colors"]
"""Predicted or observed probabilities on the lattice of side `ABSTRACTION_RESOLUTION`."""


class RegionFeatures(NamedTuple):
    """The features by which regions are clustered.

    Attributes:
        color_fractions: The mean probability of each color in each region.
        pattern_features: The fractions of the background, of the main foreground color, and
            (doubled) of all other colors.
        object_features: Of the object at the region's center: whether it exists, its size, and
            its contact with the field's boundary and with other objects.
    """

    color_fractions: Float[Array, "*batch regions colors"]
    pattern_features: Float[Array, "*batch regions 3"]
    object_features: Float[Array, "*batch regions 4"]


class Percept(NamedTuple):
    """The abstract sensations of every region.

    Attributes:
        color_fractions: The mean probability of each color in each region.
        patterns: The level 1 sensation, as an index into `Levels.pattern_centers`.
        object_types: The level 2 sensation, as an index into `Levels.object_centers`.
    """

    color_fractions: Float[Array, "*batch regions colors"]
    patterns: Int[Array, "*batch regions"]
    object_types: Int[Array, "*batch regions"]


@stored_as(
    region_centers="regions",
    pattern_centers="patterns",
    object_centers="things",
    saccades="saccades",
)
@use_32_bit_methods
class Levels(NamedTuple):
    """Cluster centers. If clustering found fewer than an array has rows, the first is repeated.

    Attributes:
        region_centers: A region consists of the points that are nearest to its center.
        pattern_centers: Centers of `RegionFeatures.pattern_features`.
        object_centers: Centers of `RegionFeatures.object_features`.
        saccades: A basis of gaze displacements.
    """

    region_centers: Float[Array, "regions 2"]
    pattern_centers: Float[Array, "patterns 3"]
    object_centers: Float[Array, "object_types 4"]
    saccades: Float[Array, "saccades 2"]

    @classmethod
    def init_untrained(cls) -> "Levels":
        """Create square regions, with all other centers at zero."""
        return cls(
            region_centers=lattice(_REGIONS_PER_AXIS),
            pattern_centers=jnp.zeros((PATTERN_COUNT, 3)),
            object_centers=jnp.zeros((OBJECT_TYPE_COUNT, 4)),
            saccades=jnp.zeros((SACCADE_COUNT, 2)),
        )

    def get_region_masks(self) -> Bool[Array, "regions cells"]:
        """Return the lattice cells that belong to each region."""
        cell_regions = assign_clusters(self.region_centers, lattice(ABSTRACTION_RESOLUTION))
        return cell_regions[None] == jnp.arange(len(self.region_centers))[:, None]

    def get_nonempty_regions(self) -> Bool[Array, "regions"]:
        """Return which regions have a cell. Fitting to an uneven gaze can leave some empty."""
        return self.get_region_masks().any(axis=1)

    def compute_features(self, probabilities: ColorProbabilities) -> RegionFeatures:
        """Summarize each region. Pattern and object features are invariant to permuting colors."""
        region_masks = self.get_region_masks()
        color_sums = region_masks @ probabilities
        color_fractions = color_sums / jnp.maximum(region_masks.sum(axis=1, keepdims=True), 1)
        background_fraction = color_fractions[:, BACKGROUND]
        main_fraction = get_foreground_probabilities(color_fractions).max(axis=1)
        other_fraction = 1 - background_fraction - main_fraction
        pattern_features = jnp.stack(
            [background_fraction, main_fraction, 2 * other_fraction], axis=1
        )

        colors = probabilities.argmax(axis=1)
        labels = label_components(colors)
        center_cells = assign_clusters(lattice(ABSTRACTION_RESOLUTION), self.region_centers)
        is_foreground = colors != BACKGROUND
        object_masks = (labels[None] == labels[center_cells, None]) & is_foreground[None]
        object_features = jax.vmap(_compute_object_features, (0, None))(object_masks, is_foreground)
        return RegionFeatures(color_fractions, pattern_features, object_features)

    def classify_regions(self, probabilities: ColorProbabilities) -> Percept:
        """Assign each region to its nearest pattern and its nearest object type."""
        features = self.compute_features(probabilities)
        return Percept(
            color_fractions=features.color_fractions,
            patterns=assign_clusters(self.pattern_centers, features.pattern_features),
            object_types=assign_clusters(self.object_centers, features.object_features),
        )

    def expect(self, family: Family, belief: Belief) -> Percept:
        """Predict every region's abstract sensations, by evaluating F at the region's points.

        This is the *virtual* forward model of levels 1 and 2: it has no weights besides `belief`.
        """
        return self.classify_regions(expect(family, belief, lattice(ABSTRACTION_RESOLUTION)))


def assign_clusters(
    centers: Float[Array, "clusters features"], rows: Float[Array, "n features"]
) -> Int[Array, "n"]:
    """Return the index of the center nearest to each row, by Euclidean distance."""
    return ((rows[:, None] - centers[None]) ** 2).sum(axis=2).argmin(axis=1)


def _compute_object_features(
    object_mask: Bool[Array, "cells"], is_foreground: Bool[Array, "cells"]
) -> Float[Array, "4"]:
    """Return one row of `RegionFeatures.object_features`."""
    perimeter = dilate(object_mask) & ~object_mask
    cell_width = 2 / ABSTRACTION_RESOLUTION
    is_boundary = abs(lattice(ABSTRACTION_RESOLUTION)).max(axis=1) > 1 - cell_width
    contacts = jnp.stack([(object_mask & is_boundary).sum(), (perimeter & is_foreground).sum()])
    contact_fractions = contacts / (perimeter.sum() + 1)
    existence_and_size = jnp.stack([2.0 * object_mask.any(), 3 * object_mask.mean() ** 0.5])
    return jnp.concatenate([existence_and_size, jnp.tanh(4 * contact_fractions)])
