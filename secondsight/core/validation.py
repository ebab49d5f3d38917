"""Validation of user arguments, and padding that limits the number of compiled shapes.

Each `validate_*` function returns its argument in canonical form or raises `InputError`. Its `name`
parameter is the argument's name in that error.
"""

import secrets
from collections.abc import Callable
from numbers import Integral, Real
from os import PathLike
from pathlib import Path
from typing import Any, TypeGuard, get_protocol_members

import jax
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Float, Int, PRNGKeyArray

from secondsight.core.errors import InputError
from secondsight.core.fixations import Fixations
from secondsight.core.palette import Palette

MIN_VERTICES = 3
MAX_VERTICES = 1024
# Polygons may extend past the field, but this far out single precision starts to blur their edges.
MAX_COORDINATE = 10.0
MAX_INT32 = 2**31 - 1
MAX_SEED = 2**32 - 1  # JAX would silently keep only the low 32 bits of a larger seed
MAX_COST = 1e30
MIN_PADDED_SIZE = 16
_COORDINATE_TOLERANCE = 1e-6  # relative; admits rounding errors at the boundary


def validate_points(
    value: object, name: str = "points", *, limit: float = 1.0
) -> Float[np.ndarray, "n 2"]:
    """Return `value` as `float32` points, whose coordinates must be in [-`limit`, `limit`]."""
    points = _to_float_array(value, name)
    if points.shape == (0,):
        points = points.reshape(0, 2)
    if points.ndim != 2 or points.shape[1] != 2:
        raise InputError(f"{name} must have shape [n, 2], got {list(points.shape)}")
    if not np.isfinite(points).all():
        raise InputError(f"{name} must be finite, not NaN or infinite")
    is_outside = np.abs(points).max(axis=1) > limit * (1 + _COORDINATE_TOLERANCE)
    if is_outside.any():
        x, y = points[is_outside][0]
        raise InputError(
            f"{name} must lie within [{-limit:g}, {limit:g}] on each axis, but one is at "
            f"({x:g}, {y:g}); the field runs from -1 to 1, not in pixels"
        )
    return points.astype(np.float32)


def validate_point(
    value: object, name: str = "point", *, limit: float = 1.0
) -> Float[np.ndarray, "2"]:
    """Return `value` as one (x, y) pair, with the checks of `validate_points`."""
    point = _to_float_array(value, name)
    if point.shape != (2,):
        raise InputError(f"{name} must be one (x, y) pair, got shape {list(point.shape)}")
    return validate_points(point[None], name, limit=limit)[0]


def validate_vertices(value: object) -> Float[np.ndarray, "v 2"]:
    """Return the vertices of a polygon, in either winding, without any that repeat the next one."""
    vertices = validate_points(value, "vertices", limit=MAX_COORDINATE)
    next_vertices = np.roll(vertices, -1, axis=0)
    vertices = vertices[(vertices != next_vertices).any(axis=1)]
    if not MIN_VERTICES <= len(vertices) <= MAX_VERTICES:
        raise InputError(
            f"a polygon has {MIN_VERTICES} to {MAX_VERTICES} different vertices, "
            f"got {len(vertices)}"
        )
    return vertices


def validate_observations(
    points: object, sensations: object, palette: Palette
) -> tuple[Float[np.ndarray, "n 2"], Int[np.ndarray, "n"]]:
    """Check that there is one sensation for each point.

    Args:
        points: Points in the field.
        sensations: Color indexes or names.
        palette: The palette to convert `sensations` to.

    Returns:
        The points, and the sensations as indexes into `palette`.
    """
    checked_points = validate_points(points)
    color_indexes = palette.get_indexes(sensations)
    if color_indexes.shape != (len(checked_points),):
        raise InputError(
            f"{len(checked_points)} points need as many sensations, "
            f"got an array of shape {list(color_indexes.shape)}"
        )
    return checked_points, color_indexes


def validate_fixations(
    points: object, sensations: object, palette: Palette, *, min_size: int = MIN_PADDED_SIZE
) -> Fixations:
    """Apply `validate_observations`, and pad the result to a power of two, on the device."""
    checked_points, color_indexes = validate_observations(points, sensations, palette)
    size = get_padded_size(len(checked_points), minimum=min_size)
    return Fixations(
        points=jax.device_put(pad_rows(checked_points, size)),
        sensations=jax.device_put(pad_rows(color_indexes, size)),
        valid=jax.device_put(np.arange(size) < len(checked_points)),
    )


def validate_probability(value: object, name: str) -> float:
    """Return `value` as a float from 0 to 1."""
    value = _unwrap_scalar(value)
    if not (isinstance(value, Real) and 0 <= float(value) <= 1):
        raise InputError(f"{name} must be a number from 0 to 1, got {value!r}")
    return float(value)


def validate_cost(value: object, name: str) -> float:
    """Return `value` as a non-negative float, capped so that infinity can be multiplied by 0."""
    value = _unwrap_scalar(value)
    if not (isinstance(value, Real) and float(value) >= 0):
        raise InputError(f"{name} must be a non-negative number, got {value!r}")
    return min(float(value), MAX_COST)


def validate_integer(
    value: object, name: str, *, minimum: int = 0, maximum: int = MAX_INT32
) -> int:
    """Return `value` as an integer from `minimum` to `maximum`, inclusive."""
    value = _unwrap_scalar(value)
    if not (isinstance(value, Integral) and minimum <= int(value) <= maximum):
        raise InputError(f"{name} must be an integer from {minimum} to {maximum}, got {value!r}")
    return int(value)


def implements_protocol[Instance](
    value: object, protocol: Callable[..., Instance]
) -> TypeGuard[Instance]:
    """Return whether a user's object has every member of a runtime-checkable protocol class.

    Unlike `isinstance`, this accepts a wrapper that forwards attributes through `__getattr__`.
    """
    protocol_class: Any = protocol  # mypy does not accept a protocol as a `type[Instance]`
    if isinstance(value, protocol_class):
        return True
    return all(hasattr(value, name) for name in get_protocol_members(protocol_class))


def validate_path(value: object, name: str) -> Path:
    """Return a string or path-like `value` as a `Path`, which need not exist."""
    if not isinstance(value, str | PathLike):
        raise InputError(f"{name} must be a path, got {value!r:.80}")
    return Path(value)


def create_key(seed: object) -> PRNGKeyArray:
    """Return the JAX key of a user's `seed`, or an unpredictable key if it is None.

    Raises:
        InputError: If `seed` is not an integer from 0 to `MAX_SEED`.
    """
    if seed is None:
        seed = secrets.randbits(32)
    return jax.random.key(np.uint32(validate_integer(seed, "seed", maximum=MAX_SEED)))


def get_padded_size(count: int, *, minimum: int = MIN_PADDED_SIZE) -> int:
    """Round `count` up to a power of two, and then up to `minimum`."""
    return max(minimum, 1 << (count - 1).bit_length())


def pad_rows(rows: np.ndarray, size: int) -> np.ndarray:
    """Extend the first axis to `size` by repeating the last row, or with zeros if there is none."""
    widths = [(0, size - len(rows))] + [(0, 0)] * (rows.ndim - 1)
    return np.pad(rows, widths, mode="edge") if len(rows) else np.pad(rows, widths)


def map_points(
    function: Callable[..., ArrayLike], points: Float[np.ndarray, "n 2"], *, batch_size: int = 16384
) -> np.ndarray:
    """Apply a compiled function to any number of points, in bounded memory and with few shapes.

    Args:
        function: Maps points of shape [m, 2] to an array of m rows.
        points: The points, of which there may be none.
        batch_size: The maximum m. Smaller batches are padded to a power of two.

    Returns:
        One row for each point.
    """
    outputs = []
    for start in range(0, max(len(points), 1), batch_size):
        batch = points[start : start + batch_size]
        padded_size = min(batch_size, get_padded_size(len(batch)))
        outputs.append(function(pad_rows(batch, padded_size)))
    return np.concatenate(outputs)[: len(points)]


def _unwrap_scalar(value: object) -> object:
    """Convert a zero-dimensional array of any library to a Python scalar."""
    is_scalar_array = getattr(value, "shape", None) == ()
    return value.item() if is_scalar_array else value  # type: ignore[attr-defined]


def _to_float_array(value: object, name: str) -> np.ndarray:
    try:
        return np.asarray(value, dtype=np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{name} must be made of (x, y) pairs of numbers") from error
