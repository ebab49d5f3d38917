"""The editor: M(w, O) for named and discovered operators, on the grid family."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from secondsight.core.constants import EditKind
from secondsight.core.edits import Edit
from secondsight.core.geometry import compute_signed_distance
from secondsight.core.palette import BACKGROUND
from secondsight.core.precision import use_32_bit_methods
from secondsight.core.schema import stored_as
from secondsight.forward_models.grid import Grid, GridFamily
from secondsight.metacog.networks.grid_features import (
    BELIEF_DIRECTION_COUNT,
    BELIEF_PLANE_COUNT,
    CONFIDENT_MARGIN,
    FeatureMap,
    KeyColor,
    Plane,
    build_shift_matrices,
    compute_margin,
    encode_belief,
    flood_fill,
    project_on_color,
    stack_planes,
)
from secondsight.metacog.networks.layers import (
    CONTEXT_SIZE,
    Context,
    FilmBlock,
    GatedResidual,
    UNet,
)

_INPUT_PLANE_COUNT = BELIEF_PLANE_COUNT + 7
_DIRECTION_COUNT = BELIEF_DIRECTION_COUNT + 4
_CONTEXT_SCALAR_COUNT = 4
# A move translates three fixed planes, and the first few hidden channels.
_MOVED_PLANE_COUNT = 3
_MOVED_HIDDEN_COUNT = 8
# A point just outside a believed edge may be inside the true object, so only a confident miss
# is ignored.
_MIN_OBJECT_PROBABILITY = 0.1


class _Operands(NamedTuple):
    """What an edit refers to. A field that its kind does not use is zero.

    Attributes:
        background: The first key color.
        object_color: The second: the foreground color that the belief predicts at `edit.at`.
        new_color: The third: the color of a recoloring or an addition.
        displacement: The translation of a move.
        object_probability: The probability of `object_color` at `edit.at`.
    """

    background: KeyColor
    object_color: KeyColor
    new_color: KeyColor
    displacement: Float[Array, "2"]
    object_probability: Float[Array, ""]


class _EditPlanes(NamedTuple):
    """Where an edit acts.

    Attributes:
        margin: The object color's `compute_margin`, in units of `CONFIDENT_MARGIN`.
        object_mask: Near 1 on the connected object at `edit.at`, and near -1 elsewhere.
        outline: The clipped signed distance to an added polygon, positive inside it.
        position_planes: The x offset, y offset and distance from `edit.at`, and a peak there.
    """

    margin: Plane
    object_mask: Plane
    outline: Plane
    position_planes: list[Plane]


@stored_as(
    context_layer="context",
    input_layer="embed",
    unet="find",
    moved_input_layer="arrive",
    output_block="place",
    output_layer="mix",
)
@use_32_bit_methods
class GridEditor(nnx.Module):
    """Predicts the belief after an operator changes the scene.

    Inputs: `encode_belief` relative to the background, the object's color and the new color, and
    the planes of `_EditPlanes`. The operator's kind and code form the context.

    Architecture: a U-Net segments the object. For a move, a fixed shift then translates the
    object's planes and some hidden channels. One more block combines both positions.

    Output: a `GatedResidual` update, whose directions include exchanging the two colors, erasing
    the object, painting it at its new position, and painting an added polygon.

    Args:
        family: The grid that beliefs lie on.
        rngs: Initializes the weights.
        width: The number of channels at full resolution.
        depth: The number of blocks in each stage of the U-Net.
        code_count: The number of discovered operators. It is 0 for named operators.
    """

    def __init__(
        self, family: GridFamily, rngs: nnx.Rngs, *, width: int, depth: int, code_count: int = 0
    ) -> None:
        self.family = family
        self.code_count = code_count
        context_input_size = len(EditKind) + code_count + _CONTEXT_SCALAR_COUNT
        self.context_layer = nnx.Linear(context_input_size, CONTEXT_SIZE, rngs=rngs)
        self.input_layer = nnx.Linear(_INPUT_PLANE_COUNT, width, rngs=rngs)
        self.unet = UNet(width, depth, rngs)
        moved_channel_count = _MOVED_PLANE_COUNT + _MOVED_HIDDEN_COUNT
        self.moved_input_layer = nnx.Linear(moved_channel_count, width, rngs=rngs)
        self.output_block = FilmBlock(width, rngs)
        output_channel_count = width + _INPUT_PLANE_COUNT + _MOVED_PLANE_COUNT
        self.output_layer = GatedResidual(output_channel_count, _DIRECTION_COUNT, rngs)

    def __call__(
        self, belief: Grid, edit: Edit, *, code: ArrayLike = 0, allow_background: ArrayLike = False
    ) -> Grid:
        """Apply an operator to a belief.

        Args:
            belief: The belief before the change.
            edit: The operator's kind and arguments.
            code: The index of a discovered operator. It is ignored if `code_count` is 0.
            allow_background: Whether to apply the operator even if `edit.at` is not on an object.

        Returns:
            The edited belief, or `belief` itself if the operator needs an object and misses.
        """
        operands = self._read_operands(belief, edit)
        object_color = operands.object_color
        new_color = operands.new_color
        context = self._encode_context(edit, code, operands)
        planes = self._compute_edit_planes(belief, edit, object_color)
        key_colors = jnp.stack([operands.background, object_color, new_color])
        encoding = encode_belief(self.family, belief, key_colors)
        edit_planes = [planes.margin, planes.object_mask, planes.outline, *planes.position_planes]
        inputs = stack_planes(encoding.planes + edit_planes)

        hidden = self.unet(self.input_layer(inputs), context)
        moved = self._translate_object(planes, hidden, operands.displacement)
        moved *= edit.kind == EditKind.MOVE
        hidden = self.output_block(hidden + self.moved_input_layer(moved), context)

        color_exchange = (new_color - object_color)[:, None, None]
        color_gap = project_on_color(belief, object_color - new_color)
        moved_margin = moved[None, ..., 1]
        directions = [
            *encoding.directions,
            color_exchange * color_gap[None],
            CONFIDENT_MARGIN * object_color[:, None, None] * planes.margin[None],
            CONFIDENT_MARGIN * object_color[:, None, None] * moved_margin,
            CONFIDENT_MARGIN * new_color[:, None, None] * planes.outline[None],
        ]
        feature_maps = [hidden, inputs, moved[..., :_MOVED_PLANE_COUNT]]
        edited = self.output_layer(belief, feature_maps, directions)
        is_on_object = operands.object_probability > _MIN_OBJECT_PROBABILITY
        is_applicable = (edit.kind == EditKind.ADD) | allow_background | is_on_object
        return jnp.where(is_applicable, edited, belief)

    def _read_operands(self, belief: Grid, edit: Edit) -> _Operands:
        is_addition = edit.kind == EditKind.ADD
        has_new_color = is_addition | (edit.kind == EditKind.RECOLOR)
        point_logits = self.family.logits(belief, edit.at[None])[:, 0]
        background = jax.nn.one_hot(BACKGROUND, self.family.colors)
        object_color = jax.nn.softmax(2 * point_logits, where=background == 0) * ~is_addition
        return _Operands(
            background=background,
            object_color=object_color,
            new_color=jax.nn.one_hot(edit.color, self.family.colors) * has_new_color,
            displacement=edit.by * (edit.kind == EditKind.MOVE),
            object_probability=jax.nn.softmax(point_logits) @ object_color,
        )

    def _encode_context(self, edit: Edit, code: ArrayLike, operands: _Operands) -> Context:
        scalars = jnp.stack(
            [
                operands.object_probability,
                operands.object_color @ operands.new_color,
                operands.new_color @ operands.background,
                abs(operands.displacement).max(),
            ]
        )
        kind_one_hot = jax.nn.one_hot(edit.kind, len(EditKind))
        code_one_hot = jax.nn.one_hot(code, self.code_count) / 2
        inputs = 2 * jnp.concatenate([kind_one_hot, code_one_hot, scalars])
        return jax.nn.relu(self.context_layer(inputs))

    def _compute_edit_planes(self, belief: Grid, edit: Edit, object_color: KeyColor) -> _EditPlanes:
        is_addition = edit.kind == EditKind.ADD
        x, y = jnp.meshgrid(self.family.node_coordinates, self.family.node_coordinates)
        x_offset = (x - edit.at[0]) * ~is_addition
        y_offset = (y - edit.at[1]) * ~is_addition
        node_points = jnp.stack([x.ravel(), y.ravel()], axis=1)
        signed_distance = compute_signed_distance(edit.vertices, node_points).reshape(x.shape)
        outline = jnp.clip(5 * signed_distance, -1.5, 1.5) * is_addition
        margin = compute_margin(belief, object_color) / CONFIDENT_MARGIN
        distance = jnp.sqrt(x_offset**2 + y_offset**2 + 1e-6)
        seed_radius = 2.1 / (self.family.size - 1)  # just over one node spacing
        seeds = 1.0 * (distance < seed_radius)
        object_mask = 2 * flood_fill(jax.nn.sigmoid(CONFIDENT_MARGIN * margin + 1), seeds) - 1
        position_planes = [x_offset, y_offset, distance, 2 * jnp.exp(-20 * distance**2)]
        return _EditPlanes(margin, object_mask, outline, position_planes)

    def _translate_object(
        self, planes: _EditPlanes, hidden: FeatureMap, displacement: Float[Array, "2"]
    ) -> FeatureMap:
        """Translate the object's features by `displacement`.

        Returns:
            As channels: whether a node's source is outside the field, the margin, the object's
            mask, and `_MOVED_HIDDEN_COUNT` hidden channels.
        """
        tight_mask = jnp.minimum(jnp.tanh(3 * planes.margin), planes.object_mask)
        object_planes = stack_planes([planes.margin, tight_mask])
        features = jnp.concatenate([object_planes, hidden[..., :_MOVED_HIDDEN_COUNT]], axis=-1)
        x_shift, y_shift = build_shift_matrices(self.family.size, displacement)
        shifted = jnp.einsum("yv,vuc,xu->yxc", y_shift, features, x_shift, precision="highest")
        x, y = jnp.meshgrid(self.family.node_coordinates, self.family.node_coordinates)
        source_extent = jnp.maximum(abs(x - displacement[0]), abs(y - displacement[1]))
        is_source_outside = jnp.clip(2 * source_extent - 2, 0, 1)
        return jnp.concatenate([is_source_outside[..., None], shifted], axis=-1)
