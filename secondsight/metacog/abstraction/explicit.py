"""Higher-level F and M with weights of their own, as an alternative to the virtual ones.

A virtual model evaluates the ordinary F or M and abstracts the result. Here the higher-level belief
is a table with one row for each region (a `Percept`), and M is a network from table to table.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray

from secondsight.core.constants import EditKind
from secondsight.core.edits import Edit
from secondsight.core.fixations import Fixations
from secondsight.core.geometry import compute_squared_distances, is_inside_polygon, lattice
from secondsight.core.palette import BACKGROUND
from secondsight.core.precision import use_32_bit, use_32_bit_methods
from secondsight.core.schema import stored_as
from secondsight.forward_models.levels import (
    ABSTRACTION_RESOLUTION,
    OBJECT_TYPE_COUNT,
    PATTERN_COUNT,
    Levels,
    Percept,
)
from secondsight.metacog.networks.heads import MlpHead, fit_per_example

_COLOR_ROLE_COUNT = 3  # the background, the edited object's color, and the edit's new color
_GEOMETRY_FEATURE_COUNT = 5
_CLASS_COUNT = PATTERN_COUNT + OBJECT_TYPE_COUNT
_FEATURE_COUNT = _CLASS_COUNT + len(EditKind) + _COLOR_ROLE_COUNT + _GEOMETRY_FEATURE_COUNT
_EMBEDDING_SIZE = 24
_MESSAGE_COUNT = 5

# The bandwidths with which messages are pooled over regions.
_POINTER_BANDWIDTH = 0.12
_SOURCE_BANDWIDTH = 0.13
_CONTEXT_BANDWIDTH = 0.3

_OBJECT_COLOR_SHARPNESS = 20
_BOUNDARY_COORDINATE = 0.85  # beyond this, a region is partly outside the field
_FRACTION_SMOOTHING = 0.003
_UNCHANGED_CLASS_LOGIT = 3
_BATCH_SIZE = 32
_LEARNING_RATE = 0.005


class TableTransition(NamedTuple):
    """A training example: the table `before` an `edit`, and the table `after` it."""

    before: Percept
    edit: Edit
    after: Percept


class TableLogits(NamedTuple):
    """The logits of each field of a `Percept`."""

    color_fractions: Float[Array, "regions colors"]
    patterns: Float[Array, "regions patterns"]
    object_types: Float[Array, "regions object_types"]


@use_32_bit
def learn(levels: Levels, fixations: Fixations, color_count: int) -> Percept:
    """Fill the table of the explicit F1 and F2 from fixations, without using F.

    Args:
        levels: The regions and their classes.
        fixations: The evidence. Each lattice cell takes the color of the nearest fixation.
        color_count: The size of the palette.

    Returns:
        The color fractions, pattern and object type of each region.
    """
    distances = compute_squared_distances(fixations.points, lattice(ABSTRACTION_RESOLUTION))
    nearest_indexes = jnp.where(fixations.valid[:, None], distances, jnp.inf).argmin(axis=0)
    colors = jnp.where(fixations.valid.any(), fixations.sensations[nearest_indexes], BACKGROUND)
    return levels.classify_regions(jax.nn.one_hot(colors, color_count))


@stored_as(embedding="note", head="head")
@use_32_bit_methods
class TableEditor(nnx.Module):
    """The explicit M1 and M2: one round of message passing between regions.

    A region receives its own features, and features pooled around the edit's point, around itself,
    and around the position from which a move would bring its new contents. Colors are described by
    their role in the edit, so the network is independent of the palette.

    Attributes:
        embedding: Extends a region's features to its message.
        head: Maps a region's messages to changes in its logits.
    """

    def __init__(self, rngs: nnx.Rngs) -> None:
        self.embedding = nnx.Linear(_FEATURE_COUNT, _EMBEDDING_SIZE, rngs=rngs)
        input_size = _MESSAGE_COUNT * (_FEATURE_COUNT + _EMBEDDING_SIZE)
        self.head = MlpHead(input_size, _COLOR_ROLE_COUNT + _CLASS_COUNT, rngs, width=96, depth=2)

    def __call__(self, levels: Levels, table: Percept, edit: Edit) -> Percept:
        """Predict the table after `edit`."""
        logits = self.compute_logits(levels, table, edit)
        return Percept(
            color_fractions=jax.nn.softmax(logits.color_fractions),
            patterns=logits.patterns.argmax(axis=1),
            object_types=logits.object_types.argmax(axis=1),
        )

    def compute_logits(self, levels: Levels, table: Percept, edit: Edit) -> TableLogits:
        """Predict the table after `edit`, as logits. Before training it is unchanged."""
        centers = levels.region_centers
        region_count = len(centers)
        source_points = centers - (edit.by * (edit.kind == EditKind.MOVE))[None]
        pointer_weights = _compute_pooling_weights(levels, edit.at[None], _POINTER_BANDWIDTH)
        color_roles = _compute_color_roles((pointer_weights @ table.color_fractions)[0], edit)
        patterns = jax.nn.one_hot(table.patterns, PATTERN_COUNT)
        object_types = jax.nn.one_hot(table.object_types, OBJECT_TYPE_COUNT)
        features = jnp.hstack(
            [
                patterns,
                object_types,
                jnp.tile(jax.nn.one_hot(edit.kind, len(EditKind)), (region_count, 1)),
                3 * table.color_fractions @ color_roles.T,
                3 * _compute_geometry_features(levels, edit, source_points),
            ]
        )

        messages = jnp.hstack([features, jax.nn.relu(self.embedding(features))])
        inputs = [
            messages,
            jnp.tile(pointer_weights @ messages, (region_count, 1)),
            _compute_pooling_weights(levels, centers, _CONTEXT_BANDWIDTH) @ messages,
            _compute_pooling_weights(levels, source_points, _SOURCE_BANDWIDTH) @ messages,
            _compute_pooling_weights(levels, source_points, _CONTEXT_BANDWIDTH) @ messages,
        ]
        boundaries = (_COLOR_ROLE_COUNT, _COLOR_ROLE_COUNT + PATTERN_COUNT)
        role_changes, pattern_changes, object_type_changes = jnp.split(
            self.head(jnp.hstack(inputs)), boundaries, axis=1
        )
        log_fractions = jnp.log(table.color_fractions + _FRACTION_SMOOTHING)
        return TableLogits(
            color_fractions=log_fractions + role_changes @ color_roles,
            patterns=_UNCHANGED_CLASS_LOGIT * patterns + pattern_changes,
            object_types=_UNCHANGED_CLASS_LOGIT * object_types + object_type_changes,
        )


@use_32_bit
@partial(jax.jit, static_argnames="step_count")
def fit_table_editor(
    levels: Levels, transitions: TableTransition, key: PRNGKeyArray, *, step_count: int
) -> TableEditor:
    """Train a `TableEditor` by cross-entropy on all three fields of the table.

    Args:
        levels: The regions and their classes.
        transitions: A batch of examples.
        key: Seeds the initial weights and the minibatches.
        step_count: The number of gradient steps.

    Returns:
        The trained editor.
    """
    cross_entropy = optax.softmax_cross_entropy_with_integer_labels

    def compute_loss(editor: TableEditor, example: TableTransition) -> Array:
        logits = editor.compute_logits(levels, example.before, example.edit)
        losses = (
            optax.softmax_cross_entropy(logits.color_fractions, example.after.color_fractions)
            + cross_entropy(logits.patterns, example.after.patterns)
            + cross_entropy(logits.object_types, example.after.object_types)
        )
        return losses.mean()

    return fit_per_example(
        compute_loss,
        TableEditor(nnx.Rngs(key)),
        transitions,
        key,
        step_count=step_count,
        batch_size=_BATCH_SIZE,
        learning_rate=_LEARNING_RATE,
    )


def _compute_pooling_weights(
    levels: Levels, points: Float[Array, "n 2"], bandwidth: float
) -> Float[Array, "n regions"]:
    """Compute normalized Gaussian weights over the regions around each point."""
    squared_distances = compute_squared_distances(points, levels.region_centers)
    return jax.nn.softmax(-0.5 * squared_distances / bandwidth**2)


def _compute_color_roles(
    pointed_fractions: Float[Array, "colors"], edit: Edit
) -> Float[Array, "3 colors"]:
    """Return the background, the edited object's color and the new color, as distributions.

    A role that the edit does not have is all zeros.
    """
    color_count = len(pointed_fractions)
    is_addition = edit.kind == EditKind.ADD
    is_painting = is_addition | (edit.kind == EditKind.RECOLOR)
    background = jax.nn.one_hot(BACKGROUND, color_count)
    object_logits = _OBJECT_COLOR_SHARPNESS * pointed_fractions
    object_color = jax.nn.softmax(object_logits, where=background == 0) * ~is_addition
    new_color = jax.nn.one_hot(edit.color, color_count) * is_painting
    return jnp.stack([background, object_color, new_color])


def _compute_geometry_features(
    levels: Levels, edit: Edit, source_points: Float[Array, "regions 2"]
) -> Float[Array, "regions 5"]:
    """Describe each region's position relative to the edit and to the field's boundary."""
    centers = levels.region_centers
    region_masks = levels.get_region_masks()
    is_addition = edit.kind == EditKind.ADD
    is_added_cell = is_inside_polygon(edit.vertices, lattice(ABSTRACTION_RESOLUTION)) * is_addition
    cell_counts = jnp.maximum(region_masks.sum(axis=1), 1)
    added_fractions = region_masks @ is_added_cell.astype(float) / cell_counts
    distances = jnp.linalg.norm(centers - edit.at[None], axis=1) * ~is_addition
    source_overshoots = jnp.maximum(abs(source_points).max(axis=1) - _BOUNDARY_COORDINATE, 0)
    features = [
        added_fractions,
        distances,
        jnp.exp(-4 * distances**2),
        source_overshoots,
        abs(centers).max(axis=1),
    ]
    return jnp.stack(features, axis=1)
