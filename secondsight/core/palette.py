"""`Palette`: the names and RGB values of the colors that a scene can show."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import SupportsInt, cast

import numpy as np
from jaxtyping import Int, UInt8
from PIL import ImageColor

from secondsight.core.errors import InputError
from secondsight.core.sensations import ColorNames, get_color_names

type _Rgb = tuple[int, ...]

BACKGROUND = 0
"""The color index that is sensed where there is no polygon."""

MIN_COLORS = 2
MAX_COLORS = 32
_SUFFICIENT_CONTRAST = 32.0  # Euclidean distance between 8-bit RGB values

# The default palette follows Okabe and Ito's for color-blind readers.
_DEFAULT_HEX_CODES = {
    "background": "#f4f1ea",
    "red": "#c8400a",
    "green": "#009e73",
    "blue": "#0072b2",
    "yellow": "#f0e442",
    "purple": "#cc79a7",
    "orange": "#e69f00",
}
_DEFAULT_NAMES = tuple(_DEFAULT_HEX_CODES)
_BUILT_IN_NAMES = (
    *_DEFAULT_NAMES,
    *("cyan", "brown", "pink", "gray", "olive", "navy", "lime", "teal", "maroon", "gold"),
    *("indigo", "salmon", "turquoise", "khaki", "magenta", "tan", "violet", "black", "silver"),
    *("skyblue", "crimson", "chocolate", "plum", "seagreen", "slateblue"),
)


@dataclass(frozen=True, init=False)
class Palette:
    """The color names of a scene or a model, in index order. Index 0 is the background.

    Args:
        names: A list or tuple of 2 to 32 distinct names, or another palette. Letter case and
            surrounding spaces are ignored.

    Attributes:
        names: The normalized names.
        original_names: Set by `with_names`: another palette whose indexes mean the same colors.
    """

    names: tuple[str, ...]
    original_names: ColorNames | None = field(default=None, compare=False, repr=False)

    def __init__(self, names: object = _DEFAULT_NAMES) -> None:
        if isinstance(names, Palette):
            names = names.names
        if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
            raise InputError(f"a palette is a list of color names, got {names!r}")
        normalized_names = tuple(map(_normalize_name, names))
        _check_size(len(normalized_names))
        if duplicates := {name for name in normalized_names if normalized_names.count(name) > 1}:
            raise InputError(f"the palette names {min(duplicates)!r} twice")
        if "background" in normalized_names[1:]:
            raise InputError("'background' must come first in the palette")
        object.__setattr__(self, "names", normalized_names)

    @classmethod
    def of_size(cls, colors: object) -> "Palette":
        """Return the built-in palette that has `colors` colors, including the background."""
        _check_size(colors)
        return cls(_BUILT_IN_NAMES[: int(cast(SupportsInt, colors))])

    def with_names(self, names: object) -> "Palette":
        """Return a palette of `names`, in which each one replaces this palette's at its index.

        If a name moves to another index, colors are matched by name as for any two palettes.
        """
        renamed = Palette(names)
        shared_names = {*self.names} & {*renamed.names}
        if all(self.names.index(name) == renamed.names.index(name) for name in shared_names):
            object.__setattr__(renamed, "original_names", self.names)
        return renamed

    def __len__(self) -> int:
        return len(self.names)

    def get_index(self, color: object) -> int:
        """Return the index of one color, given by index or by name.

        Raises:
            InputError: If `color` is an array, or is not in this palette.
        """
        index = self.get_indexes(color)
        if index.ndim:
            raise InputError(f"expected one color, got an array of shape {index.shape}")
        return int(index)

    def get_indexes(self, colors: object) -> Int[np.ndarray, "..."]:
        """Convert colors to indexes into this palette.

        Args:
            colors: An array or nested list of indexes and names. Sensations that `Scene.sense`
                returned for another palette are converted by color name.

        Returns:
            An `int32` array of the same shape.

        Raises:
            InputError: If a color is not in this palette.
        """
        source_names = get_color_names(colors)
        if source_names and source_names != self.names:
            return self.convert_indexes(Palette(source_names).get_indexes(colors), source_names)
        # A list becomes an array of objects, or NumPy would convert the numbers among its names
        # to strings. The arrays of any library keep their dtype.
        array = np.asarray(colors, dtype=None if hasattr(colors, "dtype") else object)
        if array.dtype.kind in "UO":
            indexes = [self._get_element_index(color) for color in array.flat]
            return np.array(indexes, np.int32).reshape(array.shape)
        is_known = np.isin(array, np.arange(len(self))) & (array.dtype.kind != "b")
        if not is_known.all():
            raise self._build_unknown_color_error(array[~is_known].flat[0].item())
        return array.astype(np.int32)

    def convert_indexes(
        self, indexes: Int[np.ndarray, "*shape"], source_names: ColorNames
    ) -> Int[np.ndarray, "*shape"]:
        """Convert indexes into `source_names` to indexes into this palette, by color name.

        Index 0 is the background in both, even if they give it different names.

        Raises:
            InputError: If a color in `indexes` is not in this palette, or its name is the
                background's in only one of the two palettes.
        """
        if source_names == self.original_names:
            return indexes.astype(np.int32)
        converted = np.zeros(indexes.shape, np.int32)
        for source_index in np.unique(indexes).tolist():
            name = source_names[source_index]
            if name in self.names:
                index = self.names.index(name)
                if (index == BACKGROUND) != (source_index == BACKGROUND):
                    cause = "only one has it as the background"
                    raise self._build_conversion_error(name, source_names, cause)
                converted[indexes == source_index] = index
            elif source_index != BACKGROUND:
                cause = "the second has no such color"
                raise self._build_conversion_error(name, source_names, cause)
        return converted

    def get_rgb(self) -> UInt8[np.ndarray, "colors 3"]:
        """Return a different RGB value for each color.

        A CSS name gets its own value. Any other name, or a CSS synonym of an earlier one, gets the
        first built-in value that is not close to another in the palette.
        """
        return np.array(_assign_rgb(self.names), np.uint8)

    def _get_element_index(self, color: object) -> int:
        if get_color_names(color) not in (None, self.names):
            return self.get_index(color)
        if isinstance(color, str) and _normalize_name(color) in self.names:
            return self.names.index(_normalize_name(color))
        array = np.asarray(color)
        if array.dtype.kind in "iuf" and array.ndim == 0 and array.item() in range(len(self)):
            return int(array)
        raise self._build_unknown_color_error(color)

    def _build_unknown_color_error(self, color: object) -> InputError:
        choices = f"{', '.join(self.names)} (0 to {len(self) - 1})"
        return InputError(f"unknown color {color!r}: the palette is {choices}")

    def _build_conversion_error(
        self, name: str, source_names: ColorNames, cause: str
    ) -> InputError:
        return InputError(
            f"cannot convert {name!r} from the palette ({', '.join(source_names)}) "
            f"to the palette ({', '.join(self.names)}): {cause}"
        )


def _normalize_name(name: str) -> str:
    return name.strip().lower()


def _check_size(color_count: object) -> None:
    if color_count not in range(MIN_COLORS, MAX_COLORS + 1):
        raise InputError(f"a palette has {MIN_COLORS} to {MAX_COLORS} colors, got {color_count}")


@lru_cache
def _assign_rgb(names: ColorNames) -> tuple[_Rgb, ...]:
    """Implement `Palette.get_rgb`."""
    rgb_by_name: dict[str, _Rgb] = {}
    for name in names:
        has_own_rgb = name in _DEFAULT_HEX_CODES or name in ImageColor.colormap
        if has_own_rgb and _get_named_rgb(name) not in rgb_by_name.values():
            rgb_by_name[name] = _get_named_rgb(name)
    for index, name in enumerate(names):
        if name not in rgb_by_name:
            # The background's built-in value is never given to a polygon.
            built_in_names = _BUILT_IN_NAMES if index == BACKGROUND else _BUILT_IN_NAMES[1:]
            candidates = map(_get_named_rgb, (*built_in_names, *ImageColor.colormap))
            compute_contrast = partial(_compute_contrast, rgb_by_name.values())
            rgb_by_name[name] = max(candidates, key=compute_contrast)
    return tuple(rgb_by_name[name] for name in names)


def _get_named_rgb(name: str) -> _Rgb:
    return ImageColor.getrgb(_DEFAULT_HEX_CODES.get(name, name))


def _compute_contrast(others: Iterable[_Rgb], rgb: _Rgb) -> float:
    """Return the distance from `rgb` to the nearest of `others`, capped so that good ones tie."""
    return min([_SUFFICIENT_CONTRAST, *(math.dist(rgb, other) for other in others)])


DEFAULT_PALETTE = Palette()
