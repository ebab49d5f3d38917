"""A scene as arrays, and the pure functions that sense and edit it, in NumPy or JAX.

R is the true color of the scene at a point.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from secondsight.core.backend import AnyArray, compute_max, get_namespace, lazy_select
from secondsight.core.constants import EditKind
from secondsight.core.edits import Edit
from secondsight.core.geometry import PolygonEdges
from secondsight.core.palette import BACKGROUND, MAX_COLORS
from secondsight.core.rng import Rng, sample_integers, sample_uniform, split_rng
from secondsight.core.schema import stored_as
from secondsight.envs.transforms import is_transform, transform_outlines

NO_SLOT = -1


@stored_as(vertices="vertices", colors="colors", present="present")
class Polygons(NamedTuple):
    """A scene with a fixed number of polygon slots. A later slot occludes an earlier one.

    Attributes:
        vertices: Each slot's outline, padded by repeating its last vertex.
        colors: Each slot's color index.
        present: Whether each slot is in use.
    """

    vertices: Float[AnyArray, "*batch slots v 2"]
    colors: Int[AnyArray, "*batch slots"]
    present: Bool[AnyArray, "*batch slots"]


class VisibleSurfaces(NamedTuple):
    """What is on top at each of several points.

    Attributes:
        slots: The slot of the topmost polygon, or `NO_SLOT`.
        colors: That polygon's color index, or `BACKGROUND`.
    """

    slots: Int[AnyArray, "n"]
    colors: Int[AnyArray, "n"]


@stored_as(edges="edges", depth_color_keys="marks")
class SceneLayers(NamedTuple):
    """A scene, precomputed for repeated sensing.

    Attributes:
        edges: The edges of every slot's polygon.
        depth_color_keys: `(slot + 1) * MAX_COLORS + color`, or 0 for an unused slot. The maximum
            key among the polygons that contain a point gives both the top slot and its color.
    """

    edges: PolygonEdges
    depth_color_keys: Int[AnyArray, "*batch slots"]

    @classmethod
    def from_scene(cls, scene: Polygons) -> "SceneLayers":
        """Precompute the layers of one unbatched scene."""
        depths = np.arange(1, len(scene.colors) + 1, dtype=np.int32)
        edges = PolygonEdges.from_vertices(scene.vertices)
        return cls(edges, (depths * MAX_COLORS + scene.colors) * scene.present)

    def sense_point(self, point: Float[AnyArray, "2"]) -> Int[AnyArray, ""]:
        """Return R, the color index at `point`."""
        is_inside = self.edges.contains_point(point[0, ...], point[1, ...])
        return compute_max(self.depth_color_keys * is_inside) % MAX_COLORS

    def sense_points(self, points: Float[AnyArray, "n 2"]) -> VisibleSurfaces:
        """Return the top slot and the color at each of `points`."""
        keys = (self.depth_color_keys[:, None] * self.edges.contains_points(points)).max(axis=0)
        return VisibleSurfaces(keys // MAX_COLORS - 1, keys % MAX_COLORS)


def find_top_slots(scene: Polygons, points: Float[AnyArray, "n 2"]) -> Int[AnyArray, "n"]:
    """Return the slot of the topmost polygon at each of `points`, or `NO_SLOT`."""
    return SceneLayers.from_scene(scene).sense_points(points).slots


def sense(scene: Polygons, points: Float[AnyArray, "n 2"]) -> Int[AnyArray, "n"]:
    """Return R, the color index at each of `points`, without noise."""
    return SceneLayers.from_scene(scene).sense_points(points).colors


def survey(scene: Polygons, points: Float[np.ndarray, "n 2"]) -> Int[np.ndarray, "n"]:
    """Compute `sense` in NumPy, one polygon at a time, so that the largest scenes fit in memory."""
    colors = np.full(len(points), BACKGROUND, np.int32)
    for slot in np.flatnonzero(scene.present):
        is_inside = PolygonEdges.from_vertices(scene.vertices[slot]).contains_points(points)
        colors[is_inside] = scene.colors[slot]
    return colors


def add_sensor_noise(
    rng: Rng, sensations: Int[AnyArray, "*n"], noise: Float[AnyArray, ""], color_count: int
) -> Int[AnyArray, "*n"]:
    """Replace some sensations by a uniformly random other color.

    Args:
        rng: A JAX key or a `CounterRng`.
        sensations: True color indexes.
        noise: The probability that each one is replaced.
        color_count: The size of the palette, including the background.
    """
    flip_rng, color_rng = split_rng(rng, 2)
    is_flipped = sample_uniform(flip_rng, sensations.shape) < noise
    other_colors = sample_other_color(color_rng, sensations, color_count)
    return sensations + is_flipped * (other_colors - sensations)


def sample_other_color(
    rng: Rng, color: Int[AnyArray, "*n"], color_count: int
) -> Int[AnyArray, "*n"]:
    """Sample, per element, an index below `color_count` that differs from `color`."""
    return (color + sample_integers(rng, color.shape, 1, color_count)) % color_count


def apply_edit(scene: Polygons, edit: Edit, *, slot: Int[AnyArray, ""] | None = None) -> Polygons:
    """Apply a change of any `ChangeKind` to the true scene.

    Args:
        scene: One unbatched scene.
        edit: The change. Its outline must have as many vertices as a slot of `scene`.
        slot: The slot to change, unless the edit adds. The default is the top slot at `edit.at`.

    Returns:
        The edited scene, with the same shapes. It is unchanged if the edit selects no polygon or
        one in the background color, or if it adds to a scene without a free slot.
    """
    if slot is None:
        slot = find_top_slots(scene, edit.at[None])[0]
    return edit_slots(scene, edit, np.arange(len(scene.colors), dtype=np.int32) == slot)


def edit_slots(
    scene: Polygons,
    edit: Edit,
    is_selected: Bool[AnyArray, "slots"],
    *,
    allow_transforms: bool = True,
) -> Polygons:
    """Like `apply_edit`, but change every slot for which `is_selected` is true.

    With a false `allow_transforms`, which is static, no code is compiled for rotation and scaling.
    """
    xp = get_namespace(edit.kind, scene.colors)
    slots = np.arange(len(scene.colors), dtype=np.int32)
    is_selected = is_selected & (scene.colors != BACKGROUND)
    is_moved = is_selected & (edit.kind == EditKind.MOVE.value)
    is_recolored = is_selected & (edit.kind == EditKind.RECOLOR.value)
    is_removed = is_selected & (edit.kind == EditKind.REMOVE.value)
    moved_vertices = scene.vertices + edit.by[None, None]
    vertices = xp.where(is_moved[:, None, None], moved_vertices, scene.vertices)
    colors = xp.where(is_recolored, edit.color, scene.colors)

    def transform_selected() -> AnyArray:
        transformed = transform_outlines(scene.vertices, edit.by)
        return xp.where(is_selected[:, None, None], transformed, scene.vertices)

    vertices = lazy_select(
        allow_transforms and is_transform(edit.kind), transform_selected, vertices
    )

    # To add, shift the slots above the first free one down by one, which frees the top slot.
    is_adding = (edit.kind == EditKind.ADD.value) & ~scene.present.all()
    source_slots = slots + (is_adding & (slots >= scene.present.argmin()))

    def shift_slots(slot_values: AnyArray, added_value: AnyArray) -> AnyArray:
        return xp.concatenate([slot_values, xp.asarray(added_value)[None]])[source_slots]

    return Polygons(
        vertices=shift_slots(vertices, edit.vertices),
        colors=shift_slots(colors, edit.color),
        present=shift_slots(scene.present & ~is_removed, added_value=True),
    )
