"""`ChangePrior`: weighted samples of the changes in a log, as operations on polytope units.

No kind of change is named here. A change can clear the rows of an object, write a copy of them
under an affine map and in another color, or write a new unit.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from secondsight.core.schema import stored_as
from secondsight.forward_models.polytope.edges import compute_normals
from secondsight.forward_models.polytope.units import Units

OBJECT_CHANGE_COUNT = 2048
NEW_SHAPE_COUNT = 256


@stored_as(
    code="code",
    weight="weight",
    keeps_source="keeps_source",
    writes_copy="writes_copy",
    sets_color="sets_color",
    linear="linear",
    translation="translation",
)
class ObjectChanges(NamedTuple):
    """Changes that start from a believed object, the source.

    Attributes:
        code: The discovered operator that each is a sample of.
        weight: Its prior probability, given that some change occurs.
        keeps_source: Whether the source's rows stay.
        writes_copy: Whether a transformed copy of them is written, at the source's depth.
        sets_color: Whether that copy takes another color.
        linear: The copy's linear map, about the source's centroid.
        translation: The displacement of that centroid.
    """

    code: Int[Array, "*batch"]
    weight: Float[Array, "*batch"]
    keeps_source: Bool[Array, "*batch"]
    writes_copy: Bool[Array, "*batch"]
    sets_color: Bool[Array, "*batch"]
    linear: Float[Array, "*batch 2 2"]
    translation: Float[Array, "*batch 2"]


@stored_as(code="code", weight="weight", angles="angles", offsets="offsets")
class NewShapes(NamedTuple):
    """Changes that have no source: each writes one bounded convex unit in front of all others.

    Attributes:
        code: The discovered operator that each is a sample of.
        weight: Its prior probability, given that some change occurs.
        angles: The unit's `Units.angles`.
        offsets: Its `Units.offsets`, from its centroid.
    """

    code: Int[Array, "*batch"]
    weight: Float[Array, "*batch"]
    angles: Float[Array, "*batch planes"]
    offsets: Float[Array, "*batch planes"]


@stored_as(object_changes="object_changes", new_shapes="new_shapes")
class ChangePrior(NamedTuple):
    """The prior over operators. The weights of both fields sum to 1, and padding has weight 0.

    Attributes:
        object_changes: `OBJECT_CHANGE_COUNT` samples, spread evenly over each code's arguments.
        new_shapes: `NEW_SHAPE_COUNT` samples.
    """

    object_changes: ObjectChanges
    new_shapes: NewShapes


def transform_units(
    units: Units,
    *,
    linear: Float[Array, "2 2"],
    translation: Float[Array, "2"],
    pivots: Float[Array, "units 2"],
) -> Units:
    """Map each point x of each unit to `pivot + translation + linear @ (x - pivot)`."""
    (a, b), (c, d) = linear
    normal_x, normal_y = jnp.unstack(compute_normals(units.angles), axis=-1)
    determinant = a * d - b * c
    new_x = (d * normal_x - c * normal_y) / determinant
    new_y = (a * normal_y - b * normal_x) / determinant
    gains = jnp.hypot(new_x, new_y)
    arms = ((units.center - pivots)[:, None] * linear[None]).sum(axis=2)
    return units._replace(
        center=pivots + translation[None] + arms,
        angles=jnp.arctan2(new_y, new_x),
        offsets=units.offsets / gains,
        log_slopes=units.log_slopes + jnp.log(gains),
    )
