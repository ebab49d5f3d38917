"""The parts of the "color" rule, under which all polygons of one color change together.

A *group* is the polygons of one color. Groups start as pairs, never merge and stay in the field,
and the last `MIN_GROUP_COUNT` cannot be removed, so that a long episode keeps its structure.
"""

import numpy as np
from jaxtyping import Bool, Float, Int

from secondsight.core.backend import AnyArray, get_namespace
from secondsight.core.constants import MIN_GROUP_COUNT
from secondsight.core.rng import Rng, sample_uniform
from secondsight.envs.polygons import Polygons
from secondsight.envs.transforms import compute_centroids


def sample_paired_colors(
    rng: Rng, polygon_count: Int[AnyArray, ""], *, slot_count: int, color_count: int
) -> Int[AnyArray, "slots"]:
    """Sample a new scene's colors, so that each of its first `polygon_count` slots has a partner.

    Args:
        rng: A JAX key or a `CounterRng`.
        polygon_count: The number of slots in use, which is at least 2.
        slot_count: The length of the result.
        color_count: The size of the palette, including the background.
    """
    draws = sample_uniform(rng, (color_count - 1,))
    xp = get_namespace(draws)
    shuffled_colors = 1 + xp.argsort(draws, stable=True).astype(np.int32)
    group_count = xp.minimum(polygon_count // 2, color_count - 1)
    return shuffled_colors[np.arange(slot_count, dtype=np.int32) % group_count]


def count_group_sizes(scene: Polygons, color_count: int) -> Int[AnyArray, "foreground_colors"]:
    """Count the polygons of each color but the background: entry `c - 1` is for color `c`."""
    foreground_colors = np.arange(1, color_count, dtype=np.int32)
    return ((scene.colors[None] == foreground_colors[:, None]) & scene.present[None]).sum(axis=1)


def can_remove_group(group_sizes: Int[AnyArray, "foreground_colors"]) -> Bool[AnyArray, ""]:
    """Return whether `MIN_GROUP_COUNT` groups would remain after one is removed."""
    return (group_sizes > 0).sum() > MIN_GROUP_COUNT


def sample_group_color(
    rng: Rng, group_sizes: Int[AnyArray, "foreground_colors"], is_addition: Bool[AnyArray, ""]
) -> Int[AnyArray, ""]:
    """Sample the color of a recolored group or of an added polygon.

    An added polygon takes the color of one that has no partner. Otherwise the color is an unused
    one or, if there is none, any but the background.
    """
    priorities = (group_sizes == 0) + 2 * ((group_sizes == 1) & is_addition)
    scores = priorities.astype(np.float32) + sample_uniform(rng, group_sizes.shape) / 2
    return 1 + scores.argmax().astype(np.int32)


def confine_displacement(
    scene: Polygons, is_selected: Bool[AnyArray, "slots"], displacement: Float[AnyArray, "2"]
) -> Float[AnyArray, "2"]:
    """Adjust `displacement` so that it takes no selected polygon's centroid out of the field.

    A component that does not fit is reversed if that leaves more distance, and is then clipped.
    """
    xp = get_namespace(scene.vertices, displacement)
    centroids = compute_centroids(scene.vertices)
    lower = xp.minimum(-1 - xp.where(is_selected[:, None], centroids, 1).min(axis=0), 0)
    upper = xp.maximum(1 - xp.where(is_selected[:, None], centroids, -1).max(axis=0), 0)
    forward = xp.clip(displacement, lower, upper)
    backward = xp.clip(-displacement, lower, upper)
    return xp.where(abs(backward) > abs(forward), backward, forward)
