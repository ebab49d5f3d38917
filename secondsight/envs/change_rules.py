"""The change rules, which relate an episode's random changes to each other, in NumPy or JAX.

`World.rule` selects one. "alternate" and "drift" have a state that lasts for the episode.
"independent" and "color" have none: each of their changes is a draw from `sample_edit`.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from secondsight.core.backend import AnyArray, get_namespace, select
from secondsight.core.rng import Rng, sample_uniform, split_rng
from secondsight.core.schema import stored_as
from secondsight.envs.edit_targets import sample_target
from secondsight.envs.polygons import Polygons
from secondsight.envs.transforms import ChangeKind, compute_centroids
from secondsight.envs.worlds import World, sample_edit

MIN_DRIFT_LENGTH = 0.15
MAX_DRIFT_LENGTH = 0.4
_INVERSE_KINDS = np.arange(len(ChangeKind), dtype=np.int32)
_INVERSE_KINDS[[ChangeKind.REMOVE, ChangeKind.ADD]] = ChangeKind.ADD, ChangeKind.REMOVE


@stored_as(next_scene="next_scene", next_kind="next_kind")
class AlternationState(NamedTuple):
    """The state of the "alternate" rule.

    Attributes:
        next_scene: The scene with the alternating polygon in its other state.
        next_kind: The `ChangeKind` of the change to that scene.
    """

    next_scene: Polygons
    next_kind: Int[AnyArray, "*batch"]


@stored_as(is_drifting="is_drifting", displacement="displacement")
class DriftState(NamedTuple):
    """The state of the "drift" rule.

    Attributes:
        is_drifting: True for the slot that moves. In a scene without a visible polygon, none does.
        displacement: Its latest displacement.
    """

    is_drifting: Bool[AnyArray, "*batch slots"]
    displacement: Float[AnyArray, "*batch 2"]


RuleState = AlternationState | DriftState | None


class RuleStep(NamedTuple):
    """The scene and the rule's state after one change, and the change's `ChangeKind`."""

    scene: Polygons
    rule_state: RuleState
    kind: Int[AnyArray, ""]


def init_rule_state(rng: Rng, scene: Polygons, world: World) -> RuleState:
    """Sample what `world.rule` keeps for an episode that starts from `scene`."""
    if world.rule == "alternate":
        change = sample_edit(rng, scene, world)
        return AlternationState(change.edited_scene, change.edit.kind)
    if world.rule == "drift":
        return _init_drift(rng, scene)
    return None


def apply_rule(rng: Rng, scene: Polygons, rule_state: RuleState, world: World) -> RuleStep:
    """Make the next random change of an episode.

    Args:
        rng: A JAX key or a `CounterRng`, which only the rules without a state use.
        scene: One unbatched scene.
        rule_state: The result of `init_rule_state`, or of the previous change.
        world: The distribution of changes.
    """
    if isinstance(rule_state, AlternationState):
        inverse_kind = get_namespace(scene.colors).asarray(_INVERSE_KINDS)[rule_state.next_kind]
        next_state = AlternationState(scene, inverse_kind)
        return RuleStep(rule_state.next_scene, next_state, rule_state.next_kind)
    if isinstance(rule_state, DriftState):
        return _apply_drift(scene, rule_state)
    change = sample_edit(rng, scene, world)
    return RuleStep(change.edited_scene, None, change.edit.kind)


def _init_drift(rng: Rng, scene: Polygons) -> DriftState:
    xp = get_namespace(scene.vertices)
    target_rng, displacement_rng = split_rng(rng, 2)
    is_drifting = sample_target(target_rng, scene).is_selected
    angle_draw, length_draw = sample_uniform(displacement_rng, (2,))
    length = MIN_DRIFT_LENGTH + (MAX_DRIFT_LENGTH - MIN_DRIFT_LENGTH) * length_draw
    x = length * xp.cos(2 * np.pi * angle_draw)
    y = length * xp.sin(2 * np.pi * angle_draw)
    state = DriftState(is_drifting, xp.array([x, y], np.float32))
    # Near a corner both directions can leave the field. One of the perpendicular ones then stays.
    forward_extent, backward_extent = _compute_extents(scene, state)
    is_blocked = (forward_extent > 1) & (backward_extent > 1)
    perpendicular = xp.array([-y, x], np.float32)
    return state._replace(displacement=select(is_blocked, perpendicular, state.displacement))


def _apply_drift(scene: Polygons, state: DriftState) -> RuleStep:
    xp = get_namespace(scene.vertices)
    forward_extent, backward_extent = _compute_extents(scene, state)
    # The second condition directs a centroid that starts outside the field toward it.
    is_reversed = (forward_extent > 1) & (backward_extent < forward_extent)
    displacement = select(is_reversed, -state.displacement, state.displacement)
    vertices = scene.vertices + state.is_drifting[:, None, None] * displacement[None, None]
    return RuleStep(
        scene._replace(vertices=vertices),
        state._replace(displacement=displacement),
        xp.int32(ChangeKind.MOVE.value),
    )


def _compute_extents(
    scene: Polygons, state: DriftState
) -> tuple[Float[AnyArray, ""], Float[AnyArray, ""]]:
    """Return the drifting centroid's largest absolute coordinate after a step forward, and back."""
    centroid = compute_centroids(scene.vertices[state.is_drifting.argmax()][None])[0]
    return abs(centroid + state.displacement).max(), abs(centroid - state.displacement).max()
