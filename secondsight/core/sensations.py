"""NumPy color indexes that record the palette that they index.

`Scene.sense` returns them, and `Palette.get_indexes` converts them by color name. Indexing,
iterating, copying, pickling and concatenating keep the palette. Arithmetic and `np.asarray` drop
it.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, SupportsIndex

import numpy as np

from secondsight.core.errors import InputError

type ColorNames = tuple[str, ...]

_PALETTE_PRESERVING_FUNCTIONS = (
    np.append,
    np.concatenate,
    np.copy,
    np.delete,
    np.hstack,
    np.insert,
    np.stack,
    np.vstack,
)


class Sensation(np.int32):
    """One color index.

    Attributes:
        color_names: The palette that it indexes, if known.
    """

    color_names: ColorNames | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return attach_color_names, (np.int32(int(self)), self.color_names)

    def __repr__(self) -> str:
        return repr(np.int32(int(self)))

    def __copy__(self) -> "Sensation":
        return self

    def __deepcopy__(self, memo: object) -> "Sensation":
        return self


class Sensations(np.ndarray):
    """An array of color indexes.

    Attributes:
        color_names: The palette that they index, if known.
    """

    color_names: ColorNames | None = None

    def __array_finalize__(self, source: object) -> None:
        self.color_names = get_color_names(source)

    def __array_wrap__(
        self, array: np.ndarray, context: object = None, return_scalar: bool = False
    ) -> Any:
        """Return a ufunc's result as a plain array, since it no longer holds color indexes."""
        return array[()] if return_scalar else array

    def __array_function__(
        self,
        function: Callable[..., object],
        types: Iterable[type],
        args: Iterable[object],
        kwargs: Mapping[str, object],
    ) -> Any:
        result = super().__array_function__(function, types, args, kwargs)
        if function not in _PALETTE_PRESERVING_FUNCTIONS:
            return result
        palettes = _collect_color_names([*args, *kwargs.values()])
        if len(palettes) > 1:
            raise InputError(
                "cannot concatenate sensations from different palettes; "
                "convert each with palette.get_indexes(sensations) first"
            )
        return attach_color_names(result, next(iter(palettes), None))

    def __getitem__(self, index: Any) -> Any:
        item = super().__getitem__(index)
        return attach_color_names(item, self.color_names) if isinstance(item, np.integer) else item

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return attach_color_names, (np.asarray(self), self.color_names)

    def __repr__(self) -> str:
        return repr(np.asarray(self))

    def squeeze(self, axis: SupportsIndex | tuple[SupportsIndex, ...] | None = None) -> Any:
        """Remove axes of length 1 and keep the palette, which the inherited method would drop."""
        return attach_color_names(np.asarray(self).squeeze(axis), self.color_names)


def attach_color_names(indexes: np.ndarray | np.integer, color_names: ColorNames | None) -> Any:
    """Record which palette `indexes` refer to.

    Returns:
        A `Sensation` for an integer scalar, or a `Sensations` view of an array.
    """
    result = indexes.view(Sensations) if isinstance(indexes, np.ndarray) else Sensation(indexes)
    result.color_names = color_names
    return result


def get_color_names(value: object) -> ColorNames | None:
    """Return the names that `value` indexes, or None if it records none."""
    return value.color_names if isinstance(value, Sensation | Sensations) else None


def _collect_color_names(value: object) -> set[ColorNames]:
    """Return each palette that is recorded in `value`, which may be nested lists and tuples."""
    if isinstance(value, list | tuple):
        return set().union(*map(_collect_color_names, value))
    color_names = get_color_names(value)
    return {color_names} if color_names else set()
