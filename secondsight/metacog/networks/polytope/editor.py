"""The editor: M(w, O) for named operators, on the polytope family."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from secondsight.core.constants import EditKind
from secondsight.core.edits import Edit
from secondsight.core.precision import use_32_bit_methods
from secondsight.core.pytrees import tree_set, tree_take
from secondsight.core.schema import stored_as
from secondsight.forward_models.polytope.units import Units, Weights, compute_region_distances
from secondsight.metacog.networks.heads import MlpHead
from secondsight.metacog.networks.polytope.features import (
    PAIR_FEATURE_COUNT,
    PLANE_FEATURE_COUNT,
    Geometry,
    compute_geometry,
    compute_pair_features,
    compute_plane_features,
)
from secondsight.metacog.networks.polytope.layers import (
    PLANE_UPDATE_SIZE,
    PlaneEncoder,
    PlaneTokens,
    pool_tokens,
    update_planes,
)
from secondsight.metacog.networks.polytope.operations import (
    MIN_OBJECT_PROBABILITY,
    build_added_units,
    compute_pointer_shares,
    write_edit,
)

ATTENDED_UNIT_COUNT = 16

_PAIR_WIDTH = 16
_MESSAGE_ROUND_COUNT = 4
_POINTER_FEATURE_COUNT = 3
_EXPOSURE_FEATURE_COUNT = 4
_OUTPUT_GAIN = 3.0  # lets a logit cross its range within a short training
# The initial affinity of two units, in logits.
_LOGITS_PER_GAP = 30.0
_MAX_GAP_LOGITS = 6.0
_EQUAL_DEPTH_LOGITS = 8.0
# A selection this close to 0 or 1 is rounded, so that a chain of edits leaves no faint copies.
_SELECTION_MARGIN = 0.05
_MIN_STACKED_OVERLAP = 0.7
_SHIFT_PER_UNCERTAINTY = 8.0
_MAX_SHIFT_SCALE = 0.2
_MAX_LOG_SLOPE_CHANGE = 2.0


@stored_as(
    encoder="encoder",
    pointer_head="pointer",
    pair_layer="pair",
    unit_layer="unit",
    affinity_head="affinity",
    plane_head="planes",
)
@use_32_bit_methods
class PolytopeEditor(nnx.Module):
    """Predicts the belief after an operator changes the scene, in one forward pass.

    It attends to the `ATTENDED_UNIT_COUNT` units nearest to the operator's point.

    1. An encoder gives each half-plane a token, and each unit their mean.
    2. A pointer head chooses the unit that the operator's point refers to, or none.
    3. An affinity head estimates which units are one object. A few rounds of messages along those
       affinities extend the selection to the whole object.
    4. A plane head completes the edges that the operator exposes: those of a moved object, and
       those that lay beneath a moved or removed one.
    5. `write_edit` applies the operator to the selected rows.

    Args:
        rngs: Initializes the weights.
        width: The size of a token.
        depth: The number of blocks in the encoder.
    """

    def __init__(self, rngs: nnx.Rngs, *, width: int, depth: int) -> None:
        self.encoder = PlaneEncoder(PLANE_FEATURE_COUNT, rngs, width=width, depth=depth)
        pointer_size = width + _POINTER_FEATURE_COUNT + len(EditKind)
        self.pointer_head = MlpHead(pointer_size, 1, rngs, width=width)
        self.pair_layer = nnx.Linear(PAIR_FEATURE_COUNT, _PAIR_WIDTH, rngs=rngs)
        self.unit_layer = nnx.Linear(width, _PAIR_WIDTH, rngs=rngs)
        self.affinity_head = MlpHead(_PAIR_WIDTH, 1, rngs, width=_PAIR_WIDTH)
        plane_size = width + _EXPOSURE_FEATURE_COUNT
        self.plane_head = MlpHead(plane_size, PLANE_UPDATE_SIZE, rngs, width=width)

    def __call__(self, belief: Weights, edit: Edit) -> Weights:
        """Apply an operator to a belief.

        Args:
            belief: The belief before the change.
            edit: The operator's kind and arguments.

        Returns:
            The edited belief, or `belief` itself if the operator needs an object and misses.
        """
        all_units = Units.from_weights(belief)
        rows = select_nearby_rows(all_units, edit.at)
        units = tree_take(all_units, rows)
        geometry = compute_geometry(units)
        context = jax.nn.one_hot(edit.kind, len(EditKind))
        tokens = self.encoder(compute_plane_features(geometry), geometry)
        unit_tokens = pool_tokens(tokens, geometry)
        shares = compute_pointer_shares(units, edit.at)
        pointer = self._compute_pointer(unit_tokens, shares, context)
        selection = _extend_selection(pointer, self._compute_affinities(unit_tokens, geometry))
        completed = self._complete_edges(units, geometry, tokens, edit, selection)
        edited = write_edit(
            tree_set(all_units, rows, completed),
            edit,
            jnp.zeros(len(belief)).at[rows].set(selection),
            build_added_units(all_units, edit),
        )
        is_on_object = shares.sum() > MIN_OBJECT_PROBABILITY
        return jnp.where((edit.kind == EditKind.ADD) | is_on_object, edited, belief)

    def _compute_pointer(
        self,
        unit_tokens: Float[Array, "units width"],
        shares: Float[Array, "units"],
        context: Float[Array, "context"],
    ) -> Float[Array, "units"]:
        """Return the probability that each unit is the one pointed at. The rest is a miss."""
        log_shares = jnp.log(shares + 1e-9)
        features = jnp.stack([shares, log_shares / 10, jnp.full_like(shares, shares.sum())], axis=1)
        contexts = jnp.tile(context, (len(shares), 1))
        corrections = self.pointer_head(jnp.concatenate([unit_tokens, features, contexts], axis=1))
        miss_logit = jnp.log(MIN_OBJECT_PROBABILITY * jnp.maximum(1 - shares.sum(), 0) + 1e-3)
        logits = jnp.append(log_shares + _OUTPUT_GAIN * corrections[:, 0], miss_logit)
        return jax.nn.softmax(logits)[:-1]

    def _compute_affinities(
        self, unit_tokens: Float[Array, "units width"], geometry: Geometry
    ) -> Float[Array, "units units"]:
        """Return the probability that each two units belong to one object."""
        projected = self.unit_layer(unit_tokens)
        hidden = self.pair_layer(compute_pair_features(geometry))
        hidden = jax.nn.relu(hidden + projected[:, None] + projected[None])
        logits = (
            _OUTPUT_GAIN * self.affinity_head(hidden)[..., 0]
            - jnp.clip(_LOGITS_PER_GAP * geometry.gaps, 0, _MAX_GAP_LOGITS)
            + _EQUAL_DEPTH_LOGITS * geometry.has_equal_depth
        )
        affinities = jax.nn.sigmoid(logits) * geometry.color_similarity
        return jnp.where(jnp.eye(len(logits), dtype=bool), 1, affinities)

    def _complete_edges(
        self,
        units: Units,
        geometry: Geometry,
        tokens: PlaneTokens,
        edit: Edit,
        selection: Float[Array, "units"],
    ) -> Units:
        """Move each half-plane of an exposed unit, in proportion to its uncertainty."""
        selection = jax.lax.stop_gradient(selection)
        moved = (selection * (edit.kind == EditKind.MOVE))[:, None]
        vacated = selection * ((edit.kind == EditKind.MOVE) | (edit.kind == EditKind.REMOVE))
        # An object that rests on a vacated one was already in full view.
        is_stacked = ~geometry.is_in_front & (geometry.overlaps > _MIN_STACKED_OVERLAP)
        is_stacked &= geometry.color_similarity < 0.5
        occlusion = (vacated[:, None] * ~is_stacked)[..., None] * geometry.midpoint_coverage
        uncovered = occlusion.max(axis=0)
        exposure = jnp.maximum(moved, uncovered.max(axis=1, keepdims=True))
        exposure *= units.is_object[:, None]
        features = jnp.broadcast_arrays(moved, vacated[:, None], uncovered, exposure)
        outputs = self.plane_head(jnp.concatenate([tokens, jnp.stack(features, axis=-1)], axis=-1))
        updates = _MAX_LOG_SLOPE_CHANGE * jnp.tanh(outputs) * exposure[..., None]
        uncertainties = jnp.exp(-geometry.units.log_slopes)
        scales = jnp.minimum(_SHIFT_PER_UNCERTAINTY * uncertainties, _MAX_SHIFT_SCALE)
        return update_planes(units, geometry, updates, scales)


def select_nearby_rows(units: Units, point: Float[Array, "2"]) -> Int[Array, "rows"]:
    """Return the rows of the objects nearest to `point`, preferring those of the color there."""
    distances = compute_region_distances(units.compute_plane_distances(point[None]))[:, 0]
    pointed = compute_pointer_shares(units, point).argmax()
    similarities = (units.color * units.color[pointed][None]).sum(axis=1)
    similarities += units.depth == units.depth[pointed]
    scores = jnp.where(units.is_object, similarities - distances, -jnp.inf)
    _, rows = jax.lax.top_k(jax.lax.stop_gradient(scores), min(ATTENDED_UNIT_COUNT, len(scores)))
    return rows


def _extend_selection(
    pointer: Float[Array, "units"], affinities: Float[Array, "units units"]
) -> Float[Array, "units"]:
    """Return the probability that each unit belongs to the object that is pointed at."""
    selection = affinities @ pointer
    for _ in range(_MESSAGE_ROUND_COUNT - 1):
        selection = (affinities * selection[None]).max(axis=1)
    return jnp.clip((selection - _SELECTION_MARGIN) / (1 - 2 * _SELECTION_MARGIN), 0, 1)
