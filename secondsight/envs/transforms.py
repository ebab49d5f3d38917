"""Rotation and scaling: the changes of a scene for which the robot has no named operator.

Both multiply a polygon's vertices, as complex offsets from its centroid, by one complex number. An
`Edit` of these kinds holds that multiplier in `by`: (cos(angle), sin(angle)) or (factor, 0).
"""

import math
from dataclasses import dataclass
from enum import IntEnum
from types import ModuleType

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from secondsight.core.backend import AnyArray, get_namespace, select
from secondsight.core.constants import EditKind
from secondsight.core.edits import (
    OPERATOR_TYPES,
    Edit,
    Operator,
    Point,
    Remove,
    encode,
    format_point,
    set_frozen_fields,
)
from secondsight.core.errors import InputError
from secondsight.core.palette import Palette
from secondsight.core.validation import validate_point

MAX_ANGLE = 1000.0  # in radians, either way
MIN_FACTOR = 0.01
MAX_FACTOR = 100.0

_SAMPLED_ANGLE_RANGE = (math.radians(20), math.radians(90))
_SAMPLED_SHRINK_RANGE = (0.5, 0.75)
_SAMPLED_GROWTH_RANGE = (1.33, 1.8)
# The bounds on a polygon's area under sampled scalings. The field has area 4.
MIN_SCALED_AREA = 0.05
MAX_SCALED_AREA = 1.2
# Below this ratio of signed to unsigned area, the lobes of a self-intersecting outline cancel.
_MIN_SIGNED_AREA_RATIO = 1e-3


class ChangeKind(IntEnum):
    """The kinds of change of a scene, which index `CHANGE_KIND_NAMES`. They extend `EditKind`."""

    REMOVE = EditKind.REMOVE.value
    RECOLOR = EditKind.RECOLOR.value
    MOVE = EditKind.MOVE.value
    ADD = EditKind.ADD.value
    ROTATE = 4
    SCALE = 5


@dataclass(frozen=True, init=False)
class Rotate:
    """A change that rotates the object at the point `at` about its centroid, keeping its depth.

    `angle` is in radians, counterclockwise.
    """

    at: Point
    angle: float

    def __init__(self, at: object, angle: object) -> None:
        checked_angle = _validate_number(angle, "angle", minimum=-MAX_ANGLE, maximum=MAX_ANGLE)
        set_frozen_fields(self, at=validate_point(at, "at"), angle=checked_angle)

    def __str__(self) -> str:
        return f"rotate the thing at {format_point(self.at)} by {self.angle:.2f} radians"


@dataclass(frozen=True, init=False)
class Scale:
    """A change that scales the object at the point `at` about its centroid, keeping its depth.

    `factor` multiplies lengths.
    """

    at: Point
    factor: float

    def __init__(self, at: object, factor: object) -> None:
        checked_factor = _validate_number(factor, "factor", minimum=MIN_FACTOR, maximum=MAX_FACTOR)
        set_frozen_fields(self, at=validate_point(at, "at"), factor=checked_factor)

    def __str__(self) -> str:
        return f"scale the thing at {format_point(self.at)} by {self.factor:.2f}"


Change = Operator | Rotate | Scale
CHANGE_TYPES = (*OPERATOR_TYPES, Rotate, Scale)
"""The class of each `ChangeKind`, indexed by its value."""


def get_change_kind(change: object) -> ChangeKind:
    """Return the kind of a `Change`, or raise `InputError` for any other value."""
    if type(change) not in CHANGE_TYPES:
        raise InputError(
            f"operator: expected a Remove, Recolor, Move, Add, Rotate or Scale, got {change!r}"
        )
    return ChangeKind(CHANGE_TYPES.index(type(change)))


def encode_change(
    change: object, palette: Palette, *, min_vertex_count: int, xp: ModuleType = jnp
) -> Edit:
    """Convert any `Change` to arrays, as `encode` converts a named operator."""
    kind = get_change_kind(change)
    if not isinstance(change, Rotate | Scale):
        return encode(change, palette, min_vertex_count=min_vertex_count, xp=xp)
    if isinstance(change, Rotate):
        multiplier = np.array([math.cos(change.angle), math.sin(change.angle)], np.float32)
    else:
        multiplier = np.array([change.factor, 0], np.float32)
    # A removal has `at`, and zeros in all other fields.
    edit = encode(Remove(change.at), palette, min_vertex_count=min_vertex_count, xp=xp)
    return edit._replace(kind=xp.asarray(np.int32(kind)), by=xp.asarray(multiplier))


def is_transform(kind: Int[AnyArray, "*batch"]) -> Bool[AnyArray, "*batch"]:
    """Return whether a `ChangeKind` value is a rotation or a scaling."""
    return kind >= ChangeKind.ROTATE.value


def compute_areas(vertices: Float[AnyArray, "n v 2"]) -> Float[AnyArray, "n"]:
    """Return the area of each outline, which is exact unless the outline intersects itself."""
    signed_areas, _ = _triangulate_polygons(vertices)
    return abs(signed_areas.sum(axis=1))


def compute_centroids(vertices: Float[AnyArray, "n v 2"]) -> Float[AnyArray, "n 2"]:
    """Return the area centroid of each outline.

    In a self-intersecting outline the lobes count with their signed areas. The result is limited to
    the bounding box, and is the box's center if those areas cancel.
    """
    xp = get_namespace(vertices)
    signed_areas, triangle_centroids = _triangulate_polygons(vertices)
    total_areas = signed_areas.sum(axis=1, keepdims=True)
    unsigned_areas = abs(signed_areas).sum(axis=1, keepdims=True)
    has_area = abs(total_areas) > _MIN_SIGNED_AREA_RATIO * unsigned_areas
    weights = signed_areas / xp.where(has_area, total_areas, 1)
    centroids = (weights[:, :, None] * triangle_centroids).sum(axis=1)
    lower = vertices.min(axis=1)
    upper = vertices.max(axis=1)
    return xp.where(has_area, xp.clip(centroids, lower, upper), (lower + upper) / 2)


def transform_outlines(
    vertices: Float[AnyArray, "n v 2"], multiplier: Float[AnyArray, "2"]
) -> Float[AnyArray, "n v 2"]:
    """Rotate and scale each outline about its own centroid, by a (real, imaginary) `multiplier`."""
    xp = get_namespace(vertices, multiplier)
    centroids = compute_centroids(vertices)[:, None]
    x, y = (vertices - centroids).transpose(2, 0, 1)
    real, imaginary = multiplier
    return centroids + xp.stack([real * x - imaginary * y, imaginary * x + real * y], axis=-1)


def build_multiplier(
    kind: Int[AnyArray, ""],
    draws: Float[AnyArray, "2"],
    vertices: Float[AnyArray, "n v 2"],
    is_selected: Bool[AnyArray, "n"],
) -> Float[AnyArray, "2"]:
    """Convert uniform draws to a random rotation or scaling that is large enough to be visible.

    Args:
        kind: `ChangeKind.ROTATE` or `ChangeKind.SCALE`.
        draws: Values in [0, 1), for the direction and the magnitude.
        vertices: A scene's outlines.
        is_selected: Which of them change. A scaling that would take one's area below
            `MIN_SCALED_AREA` or above `MAX_SCALED_AREA` has the other direction.
    """
    xp = get_namespace(draws)
    direction_draw, magnitude_draw = draws
    is_positive = direction_draw < 0.5

    def interpolate_range(low: float, high: float) -> AnyArray:
        return low + (high - low) * magnitude_draw

    magnitude = interpolate_range(*_SAMPLED_ANGLE_RANGE)
    angle = select(is_positive, magnitude, -magnitude)
    shrink_factor = interpolate_range(*_SAMPLED_SHRINK_RANGE)
    growth_factor = interpolate_range(*_SAMPLED_GROWTH_RANGE)
    areas = compute_areas(vertices)
    is_too_small = (is_selected & (areas * shrink_factor**2 < MIN_SCALED_AREA)).any()
    is_too_large = (is_selected & (areas * growth_factor**2 > MAX_SCALED_AREA)).any()
    factor = select((is_positive | is_too_small) & ~is_too_large, growth_factor, shrink_factor)
    return select(
        kind == ChangeKind.ROTATE.value,
        xp.array([xp.cos(angle), xp.sin(angle)], np.float32),
        xp.array([factor, 0], np.float32),
    )


def _triangulate_polygons(
    vertices: Float[AnyArray, "n v 2"],
) -> tuple[Float[AnyArray, "n triangles"], Float[AnyArray, "n triangles 2"]]:
    """Return the signed area and the centroid of each triangle in a fan from the first vertex."""
    apex = vertices[:, :1]
    starts = vertices[:, 1:-1] - apex
    ends = vertices[:, 2:] - apex
    signed_areas = (starts[..., 0] * ends[..., 1] - starts[..., 1] * ends[..., 0]) / 2
    return signed_areas, apex + (starts + ends) / 3


def _validate_number(value: object, name: str, *, minimum: float, maximum: float) -> np.ndarray:
    """Return `value` as a scalar array, which must be from `minimum` to `maximum`."""
    number = np.asarray(value if np.isscalar(value) or hasattr(value, "dtype") else None)
    if number.shape or number.dtype.kind not in "iuf" or not minimum <= number <= maximum:
        raise InputError(
            f"{name} must be a number from {minimum:g} to {maximum:g}, got {value!r:.80}"
        )
    return number if number.dtype == np.float32 else number.astype(float)
