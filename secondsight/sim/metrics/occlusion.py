"""The occlusion measure: whether an edit of a bar behind another object reaches both ends."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Key, PRNGKeyArray

from secondsight.core.constants import EDIT_KIND_NAMES, EditKind
from secondsight.core.edits import Edit
from secondsight.core.geometry import is_inside_polygon, lattice
from secondsight.core.parallel import map_batched
from secondsight.core.rng import sample_uniform
from secondsight.envs.drawn import SCENE_DRAW_SHAPE, build_occluded_bar
from secondsight.envs.polygons import (
    Polygons,
    apply_edit,
    find_top_slots,
    sample_other_color,
    sense,
)
from secondsight.forward_models.family import Belief, Family, predict_colors
from secondsight.measures.bootstrap import Estimate, estimate_mean
from secondsight.metacog.model import Editor
from secondsight.sim.cases import SCORING_RESOLUTION, Case, fit_cases, sample_index

BAR_EDIT_KINDS = (EditKind.REMOVE, EditKind.RECOLOR, EditKind.MOVE)
ALL_KINDS = "all three"
# Above 1/2, which a move would reach by erasing an end without drawing it again.
MIN_CORRECT_FRACTION = 0.75

_BAR_SLOT = 0
_OCCLUDER_SLOT = 1
_MOVE_DISTANCE = 0.5  # more than the width of any bar


def measure_occluded_bars(
    family: Family, editors: Mapping[str, Editor], keys: Key[Array, " scenes"]
) -> dict[str, dict[str, Estimate]]:
    """Apply each of `BAR_EDIT_KINDS` to a belief about a bar behind another object.

    Args:
        family: Learns each scene from 2,048 fixations.
        editors: The editors to score, by name. All receive the same beliefs and edits.
        keys: Each determines one scene and its edits.

    Returns:
        The fraction of scenes in which `is_bar_edited_whole` holds: for `ALL_KINDS` and for each
        kind's name, and then by editor.
    """
    scene_keys, fixation_keys, edit_keys = jax.vmap(lambda key: jax.random.split(key, 3))(keys).T
    scenes = map_batched(sample_occluded_bar, constants=(family,), batched=(scene_keys,))
    cases = fit_cases(family, scenes, fixation_keys)
    fractions: dict[str, dict[str, Estimate]] = {ALL_KINDS: {}}
    for name, editor in editors.items():
        is_whole = map_batched(_run_trial, constants=(family, editor), batched=(edit_keys, cases))
        fractions[ALL_KINDS][name] = estimate_mean(is_whole.all(axis=1))
        for kind, is_kind_whole in zip(BAR_EDIT_KINDS, is_whole.T, strict=True):
            fractions.setdefault(EDIT_KIND_NAMES[kind], {})[name] = estimate_mean(is_kind_whole)
    return fractions


def sample_occluded_bar(family: Family, key: PRNGKeyArray) -> Polygons:
    """Sample a bar and an object that splits it in two, with random poses, sizes and colors."""
    drawn = build_occluded_bar(sample_uniform(key, SCENE_DRAW_SHAPE), family.colors)
    slots = np.array([_BAR_SLOT, _OCCLUDER_SLOT])
    return Polygons(drawn.vertices[slots], drawn.colors[slots], jnp.ones(len(slots), bool))


def sample_bar_edits(key: PRNGKeyArray, scene: Polygons, color_count: int) -> Edit:
    """Sample one edit for each of `BAR_EDIT_KINDS`, all at one visible point of the bar.

    The move is across the bar and toward the field's center, so both ends change completely.
    """
    point_key, color_key = jax.random.split(key)
    points = lattice(SCORING_RESOLUTION)
    point = points[sample_index(point_key, find_top_slots(scene, points) == _BAR_SLOT)]
    axis_x, axis_y = _compute_bar_axis(scene)
    normal = jnp.stack([-axis_y, axis_x])
    displacement = normal * jnp.where(normal @ point > 0, -_MOVE_DISTANCE, _MOVE_DISTANCE)
    # The offset of 1 excludes the background.
    color = 1 + sample_other_color(color_key, scene.colors[_BAR_SLOT] - 1, color_count - 1)

    def build_edit(kind: Array) -> Edit:
        return Edit(kind, point, displacement, color, scene.vertices[_BAR_SLOT])

    return jax.vmap(build_edit)(jnp.array(BAR_EDIT_KINDS))


def is_bar_edited_whole(
    family: Family, scene: Polygons, edit: Edit, edited_belief: Belief
) -> Bool[Array, ""]:
    """Return whether `edited_belief` has `MIN_CORRECT_FRACTION` correct in each of three regions.

    The regions are the cells that `edit` changes on each side of the occluder, and the occluder.
    """
    points = lattice(SCORING_RESOLUTION)
    true_colors = sense(apply_edit(scene, edit), points)
    is_changed = true_colors != sense(scene, points)
    is_occluder = is_inside_polygon(scene.vertices[_OCCLUDER_SLOT], points)
    is_hidden = is_occluder & is_inside_polygon(scene.vertices[_BAR_SLOT], points)
    positions = points @ _compute_bar_axis(scene)
    is_first_end = positions < positions.mean(where=is_hidden)
    regions = jnp.stack([is_changed & is_first_end, is_changed & ~is_first_end, is_occluder])
    is_correct = predict_colors(family, edited_belief, points) == true_colors
    correct_counts = (regions & is_correct[None]).sum(axis=1)
    return (correct_counts >= MIN_CORRECT_FRACTION * regions.sum(axis=1)).all()


def _compute_bar_axis(scene: Polygons) -> Float[Array, "2"]:
    """Return the unit vector along the bar, whose first edge is a long one."""
    edge = scene.vertices[_BAR_SLOT, 1] - scene.vertices[_BAR_SLOT, 0]
    return edge / jnp.linalg.norm(edge)


def _run_trial(
    family: Family, editor: Editor, key: PRNGKeyArray, case: Case
) -> Bool[Array, " kinds"]:
    def score_edit(edit: Edit) -> Bool[Array, ""]:
        return is_bar_edited_whole(family, case.scene, edit, editor(case.belief, edit))

    return jax.vmap(score_edit)(sample_bar_edits(key, case.scene, family.colors))
