"""`Scene` and `Polygon`: validated, immutable scenes of any size, as users hold them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import itemgetter
from os import PathLike
from pathlib import Path
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Int
from PIL import Image

from secondsight.core.belief_image import encode_png
from secondsight.core.discovered_operators import Discovered
from secondsight.core.edits import Add, Color, Point, Recolor, to_builtin
from secondsight.core.errors import InputError, error_context
from secondsight.core.palette import DEFAULT_PALETTE, Palette
from secondsight.core.precision import use_32_bit
from secondsight.core.sensations import attach_color_names
from secondsight.core.validation import (
    MAX_COORDINATE,
    MIN_PADDED_SIZE,
    create_key,
    get_padded_size,
    map_points,
    pad_rows,
    validate_integer,
    validate_points,
    validate_probability,
    validate_vertices,
)
from secondsight.envs.polygons import Polygons, add_sensor_noise, apply_edit, sense
from secondsight.envs.rendering import DEFAULT_IMAGE_SIZE, render_scene
from secondsight.envs.scene_file import read_scene_file, write_scene_file
from secondsight.envs.transforms import Change, encode_change
from secondsight.envs.worlds import World, sample_scene

MAX_POLYGON_COUNT = 256
MAX_CHANGE_COUNT = 10_000
_MAX_IMAGE_SIZE = 4096
_MIN_AXIS_SIZE = 8  # of the slot and vertex axes
_MAX_EDGE_TESTS_PER_CALL = 1 << 24  # bounds the memory that sensing takes

_compiled_sense = jax.jit(sense)
_compiled_apply_edit = jax.jit(apply_edit)
_compiled_sample_scene = jax.jit(sample_scene)


@dataclass(frozen=True, init=False)
class Polygon:
    """A colored polygon, convex or not.

    Attributes:
        color: A color index or name. A `Scene` converts it to the name in its palette.
        vertices: The outline, in either winding. Where it overlaps itself, it leaves a hole.
    """

    color: Color
    vertices: tuple[Point, ...]

    def __init__(self, color: object, vertices: object) -> None:
        object.__setattr__(self, "color", color)
        object.__setattr__(self, "vertices", to_builtin(validate_vertices(vertices)))


@dataclass(frozen=True, init=False)
class Scene:
    """A ground-truth scene, with an optional script of changes.

    Attributes:
        polygons: The polygons, from bottom to top.
        palette: The color names. The constructor also accepts a sequence of names.
        changes: `(step, operator)` pairs, sorted by step. A task applies each operator after `step`
            fixations.
    """

    polygons: tuple[Polygon, ...]
    palette: Palette
    changes: tuple[tuple[int, Change], ...]

    def __init__(
        self,
        polygons: Iterable[object] = (),
        palette: object = DEFAULT_PALETTE,
        changes: Iterable[tuple[object, object]] = (),
    ) -> None:
        given_polygons = list(polygons)
        checked_palette = Palette(palette)
        given_changes = list(changes)
        _check_counts(len(given_polygons), len(given_changes))
        checked_polygons = []
        for index, polygon in enumerate(given_polygons):
            with error_context(f"polygons[{index}]"):
                checked_polygons.append(_validate_polygon(polygon, checked_palette))
        checked_changes = []
        for index, (step, operator) in enumerate(given_changes):
            with error_context(f"changes[{index}]"):
                checked_changes.append(_validate_change(step, operator, checked_palette))
        if checked_polygons and all(_is_outside_field(p.vertices) for p in checked_polygons):
            raise InputError("polygons[0] and all others lie outside the field, which is -1 to 1")
        object.__setattr__(self, "polygons", tuple(checked_polygons))
        object.__setattr__(self, "palette", checked_palette)
        object.__setattr__(self, "changes", tuple(sorted(checked_changes, key=itemgetter(0))))

    @classmethod
    @use_32_bit
    def random(cls, seed: object = 0, colors: object = 7) -> "Scene":
        """Sample a scene from the standard world.

        Args:
            seed: An integer below 2**32, or None for an unpredictable scene.
            colors: The size of the palette, including the background.
        """
        palette = Palette.of_size(colors)
        arrays = _compiled_sample_scene(create_key(seed), World(len(palette)))
        return cls.from_arrays(arrays, palette)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> "Scene":
        """Read a scene file.

        Raises:
            InputError: If the contents are invalid. The message names `path` and the entry.
        """
        with error_context(str(path)):
            contents = read_scene_file(Path(path))
            _check_counts(len(contents.polygons), len(contents.changes))
            polygons = []
            for index, entry in enumerate(contents.polygons):
                with error_context(f"polygons[{index}]"):
                    polygons.append(Polygon(entry.color, entry.vertices))
            changes = []
            for index, change in enumerate(contents.changes):
                with error_context(f"changes[{index}]"):
                    changes.append((change.step, change.to_operator()))
            return cls(polygons, contents.palette, changes)

    def save(self, path: str | PathLike[str]) -> None:
        """Write a scene file, replacing any file at `path`."""
        polygons = [(polygon.color, polygon.vertices) for polygon in self.polygons]
        write_scene_file(Path(path), polygons, self.palette, self.changes)

    @use_32_bit
    def sense(
        self, points: object, noise: object = 0.0, seed: object = None
    ) -> Int[np.ndarray, "n"]:
        """Return R, the color index at each point.

        Args:
            points: Coordinates of shape [n, 2].
            noise: The probability that a sensation is replaced by a random other color.
            seed: The seed of the noise. None is unpredictable.

        Returns:
            Indexes that record this scene's palette, so that a mind with another palette converts
            them by color name.
        """
        noise_probability = validate_probability(noise, "noise")
        checked_points = validate_points(points, limit=MAX_COORDINATE)
        arrays = self._device_arrays
        slot_count, vertex_count, _ = arrays.vertices.shape
        batch_size = max(MIN_PADDED_SIZE, _MAX_EDGE_TESTS_PER_CALL // (slot_count * vertex_count))
        sense_batch = partial(_compiled_sense, arrays)
        sensations = map_points(sense_batch, checked_points, batch_size=batch_size)
        if noise_probability:
            noisy_sensations = add_sensor_noise(
                create_key(seed), jnp.asarray(sensations), noise_probability, len(self.palette)
            )
            sensations = np.array(noisy_sensations)
        return attach_color_names(sensations, self.palette.names)

    @use_32_bit
    def apply(self, operator: Change | Discovered) -> "Scene":
        """Apply an operator to the true scene.

        Args:
            operator: A named operator, a `Rotate` or a `Scale`. A discovered operator acts as its
                `named` equivalent. One that changes only beliefs has no effect here.

        Returns:
            A new scene with the same script. A polygon that leaves the field entirely is removed.

        Raises:
            InputError: If `operator` is a discovered scene change that has no `named` equivalent.
        """
        if isinstance(operator, Discovered):
            if operator.is_unnamed_change:
                raise InputError(
                    f"operator: a scene can apply only a discovered operator that has a named "
                    f"equivalent, got {operator}; use mind.apply to apply it to a belief"
                )
            return self.apply(operator.named) if operator.named else self
        _, vertex_count, _ = self._device_arrays.vertices.shape
        edit = encode_change(operator, self.palette, min_vertex_count=vertex_count)
        arrays = self.to_arrays(
            min_slot_count=len(self.polygons) + 1, min_vertex_count=len(edit.vertices)
        )
        edited_scene = Scene.from_arrays(_compiled_apply_edit(arrays, edit), self.palette)
        return Scene(edited_scene.polygons, self.palette, self.changes)

    @classmethod
    def from_arrays(cls, arrays: Polygons, palette: Palette = DEFAULT_PALETTE) -> "Scene":
        """Convert one unbatched scene, omitting unused slots and polygons outside the field."""
        arrays = jax.device_get(arrays)
        polygons = [
            Polygon(arrays.colors[slot], arrays.vertices[slot])
            for slot in np.flatnonzero(arrays.present)
            if not _is_outside_field(arrays.vertices[slot])
        ]
        return cls(polygons, palette)

    def to_arrays(
        self, *, min_slot_count: int = 0, min_vertex_count: int = 0, xp: ModuleType = jnp
    ) -> Polygons:
        """Convert the polygons to arrays for the pure functions.

        Args:
            min_slot_count: A lower bound on the number of slots.
            min_vertex_count: A lower bound on the length of each outline.
            xp: The array library of the result: `jax.numpy` or `numpy`.

        Returns:
            Arrays whose slot and vertex axes are padded to powers of two, which limits the number
            of compiled shapes. The vertex axis also fits every outline that the script adds.
        """
        outlines = [polygon.vertices for polygon in self.polygons]
        added_outlines = [edit.vertices for _, edit in self.changes if isinstance(edit, Add)]
        slot_count = get_padded_size(max(min_slot_count, len(outlines)), minimum=_MIN_AXIS_SIZE)
        longest_outline = max([min_vertex_count, *map(len, outlines + added_outlines)])
        vertex_count = get_padded_size(longest_outline, minimum=_MIN_AXIS_SIZE)
        padded = [pad_rows(np.array(outline, np.float32), vertex_count) for outline in outlines]
        vertices = np.array(padded, np.float32).reshape(-1, vertex_count, 2)
        colors = self.palette.get_indexes([polygon.color for polygon in self.polygons])
        return Polygons(
            vertices=xp.asarray(pad_rows(vertices, slot_count)),
            colors=xp.asarray(pad_rows(colors, slot_count)),
            present=xp.asarray(np.arange(slot_count) < len(outlines)),
        )

    def picture(self, side: object = DEFAULT_IMAGE_SIZE) -> Image.Image:
        """Draw the scene as a Pillow image of `side` by `side` pixels, as a notebook shows it."""
        size = validate_integer(side, "side", minimum=1, maximum=_MAX_IMAGE_SIZE)
        return render_scene(self.to_arrays(xp=np), self.palette, size)

    def _repr_png_(self) -> bytes:
        return encode_png(self.picture())

    @cached_property
    def _device_arrays(self) -> Polygons:
        return self.to_arrays()


def _validate_polygon(polygon: object, palette: Palette) -> Polygon:
    if not isinstance(polygon, Polygon):
        raise InputError(f"expected a Polygon, got {polygon!r}")
    return _normalize_color(polygon, palette)


def _validate_change(step: object, operator: object, palette: Palette) -> tuple[int, Change]:
    checked_step = validate_integer(step, "step")
    if not isinstance(operator, Change):
        raise InputError(f"expected an operator, got {operator!r}")
    if isinstance(operator, Recolor | Add):
        return checked_step, _normalize_color(operator, palette)
    return checked_step, operator


def _normalize_color[Colored: Polygon | Recolor | Add](item: Colored, palette: Palette) -> Colored:
    """Return `item` with its color replaced by that color's name in `palette`."""
    name = palette.names[palette.get_index(item.color)]
    return item if item.color == name else replace(item, color=name)


def _is_outside_field(outline: tuple[Point, ...] | np.ndarray) -> bool:
    """Return whether the outline's bounding box lies entirely outside the field."""
    vertices = np.array(outline)
    return bool((vertices.min(axis=0) >= 1).any() or (vertices.max(axis=0) <= -1).any())


def _check_counts(polygon_count: int, change_count: int) -> None:
    if polygon_count > MAX_POLYGON_COUNT:
        raise InputError(f"a scene has at most {MAX_POLYGON_COUNT} polygons, got {polygon_count}")
    if change_count > MAX_CHANGE_COUNT:
        raise InputError(f"a scene has at most {MAX_CHANGE_COUNT} changes, got {change_count}")
