"""Baseline editors for any family: an MLP over the flattened weights, and a scripted flood fill."""

import jax
import jax.numpy as jnp
from flax import nnx
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float

from secondsight.core.constants import EditKind
from secondsight.core.edits import Edit
from secondsight.core.fixations import Fixations
from secondsight.core.geometry import (
    compute_signed_distance,
    compute_squared_distances,
    is_inside_polygon,
    lattice,
)
from secondsight.core.pytrees import count_elements, pytree_dataclass
from secondsight.core.raster import dilate, get_foreground_probabilities, label_components
from secondsight.core.schema import stored_as
from secondsight.forward_models.family import Belief, Family, expect, predict_colors

_EDIT_MAP_RESOLUTION = 12
_EDIT_FEATURE_SCALE = 6
_RESIDUAL_DIVISOR = 16
_FLOOD_FILL_RESOLUTION = 64
_MIN_OBJECT_PROBABILITY = 0.1


def encode_edit_features(family: Family, belief: Belief, edit: Edit) -> Float[Array, "features"]:
    """Encode an edit as one vector, in which the arguments that its kind does not use are zero.

    Returns:
        The one-hot kind, `edit.at`, `edit.by`, the one-hot new color, F's probabilities at
        `edit.at`, and a 12 x 12 map of the added polygon or of proximity to `edit.at`.
    """
    is_addition = edit.kind == EditKind.ADD
    has_new_color = is_addition | (edit.kind == EditKind.RECOLOR)
    points = lattice(_EDIT_MAP_RESOLUTION)
    proximity_map = jnp.exp(-15 * ((points - edit.at[None]) ** 2).sum(axis=1))
    polygon_map = jax.nn.sigmoid(10 * compute_signed_distance(edit.vertices, points))
    return jnp.concatenate(
        [
            jax.nn.one_hot(edit.kind, len(EditKind)),
            edit.at * ~is_addition,
            2 * edit.by * (edit.kind == EditKind.MOVE),
            jax.nn.one_hot(edit.color, family.colors) * has_new_color,
            expect(family, belief, edit.at[None])[0] * ~is_addition,
            jnp.where(is_addition, polygon_map, proximity_map) / 2,
        ]
    )


@stored_as(weight_layer="embed", edit_layer="told", hidden_layers="hidden", output_layer="amounts")
class FlatEditor(nnx.Module):
    """An editor that assumes nothing about the structure of the weights.

    Inputs: the flattened difference from the blank belief, and `encode_edit_features`.
    Architecture: the sum of their linear embeddings, then `depth` residual layers of `width` units.
    Output: a residual that is added to the weights, and is initially zero.
    """

    def __init__(self, family: Family, rngs: nnx.Rngs, *, width: int, depth: int) -> None:
        self.family = family
        weight_count = count_elements(family.blank())
        edit_feature_count = len(EditKind) + 4 + 2 * family.colors + _EDIT_MAP_RESOLUTION**2
        self.weight_layer = nnx.Linear(weight_count, width, rngs=rngs)
        self.edit_layer = nnx.Linear(edit_feature_count, width, rngs=rngs)
        self.hidden_layers = nnx.List([nnx.Linear(width, width, rngs=rngs) for _ in range(depth)])
        self.output_layer = nnx.Linear(
            width, weight_count, kernel_init=nnx.initializers.zeros, rngs=rngs
        )

    def __call__(self, belief: Belief, edit: Edit) -> Belief:
        """Return the belief after `edit`."""
        weights, unflatten = ravel_pytree(belief)
        blank_weights, _ = ravel_pytree(self.family.blank())
        hidden = self.weight_layer(weights - blank_weights)
        edit_features = encode_edit_features(self.family, belief, edit)
        hidden += self.edit_layer(_EDIT_FEATURE_SCALE * edit_features)
        for layer in self.hidden_layers:
            hidden += layer(jax.nn.relu(hidden))
        return unflatten(weights + self.output_layer(jax.nn.relu(hidden)) / _RESIDUAL_DIVISOR)


@pytree_dataclass
class FloodFillEditor:
    """An editor without parameters: it renders the belief, edits the image, and refits F to it.

    Vacated cells take the most common color around the object. A moved object is drawn on top.
    """

    family: Family

    def __call__(self, belief: Belief, edit: Edit) -> Belief:
        """Return the belief after `edit`."""
        family = self.family
        is_addition = edit.kind == EditKind.ADD
        points = lattice(_FLOOD_FILL_RESOLUTION)
        colors = predict_colors(family, belief, points)

        # As in M's editor, a point just outside an object selects that object.
        probabilities = get_foreground_probabilities(expect(family, belief, edit.at[None])[0])
        object_color = probabilities.argmax()
        is_on_object = probabilities.max() > _MIN_OBJECT_PROBABILITY
        is_candidate = (colors == object_color) & is_on_object & ~is_addition
        squared_distances = compute_squared_distances(points, edit.at[None])[:, 0]
        seed_cell = jnp.where(is_candidate, squared_distances, jnp.inf).argmin()
        labels = label_components(colors)
        object_mask = is_candidate & (labels == labels[seed_cell])

        surroundings = dilate(dilate(object_mask)) & ~object_mask
        color_counts = jnp.bincount(colors, surroundings.astype(float), length=family.colors)
        fill_color = jnp.where(edit.kind == EditKind.RECOLOR, edit.color, color_counts.argmax())
        edited = jnp.where(object_mask, fill_color, colors)
        moved_mask = _translate_mask(object_mask, edit.by) & (edit.kind == EditKind.MOVE)
        edited = jnp.where(moved_mask, object_color, edited)
        added_mask = is_inside_polygon(edit.vertices, points) & is_addition
        edited = jnp.where(added_mask, edit.color, edited)
        return family.learn(Fixations.from_arrays(points, edited))


def _translate_mask(
    mask: Bool[Array, "cells"], displacement: Float[Array, "2"]
) -> Bool[Array, "cells"]:
    """Translate a lattice mask by nearest-neighbor lookup. Cells that enter the field are False."""
    side = _FLOOD_FILL_RESOLUTION
    sources = lattice(side) - displacement[None]
    columns, rows = jnp.clip(((sources + 1) * side / 2).astype(int), 0, side - 1).T
    return mask[rows * side + columns] & (abs(sources) < 1).all(axis=1)
