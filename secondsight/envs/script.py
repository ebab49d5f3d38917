"""A scene's scripted changes as arrays, prepared so that a step never scans the whole script."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Int

from secondsight.core.backend import AnyArray, get_namespace, select, while_loop
from secondsight.core.constants import EditKind
from secondsight.core.edits import Edit
from secondsight.core.errors import InputError
from secondsight.core.geometry import PolygonEdges
from secondsight.core.palette import BACKGROUND
from secondsight.core.pytrees import tree_stack, tree_take
from secondsight.core.validation import MAX_COORDINATE, MAX_INT32
from secondsight.envs.polygons import NO_SLOT, Polygons, apply_edit
from secondsight.envs.scene import Scene
from secondsight.envs.transforms import encode_change, is_transform, transform_outlines

MAX_TOTAL_VERTICES = 1 << 19
"""The limit on simultaneous polygons times the padded vertex count of the longest outline."""
_NO_TARGET = -1


class _LoopState(NamedTuple):
    edit_index: Int[AnyArray, ""]
    scene: Polygons


class Script(NamedTuple):
    """Scripted changes, with one row for each in the order of application.

    Attributes:
        steps: The sorted fixation counts after which the edits are applied.
        edits: The encoded operators.
        target_depths: The number of polygons below the one that each edit changes, or -1 if it
            changes none.
    """

    steps: Int[AnyArray, "..."]
    edits: Edit
    target_depths: Int[AnyArray, "..."]

    def has_changes(self, step: Int[AnyArray, ""]) -> Bool[AnyArray, ""]:
        """Test whether any edit is scheduled for `step`, in logarithmic time."""
        steps = get_namespace(step, self.steps).asarray(self.steps)
        return steps[_count_earlier_steps(steps[:-1], step)] == step

    def apply_changes(self, scene: Polygons, step: Int[AnyArray, ""]) -> Polygons:
        """Apply all edits that are scheduled for `step`."""
        xp = get_namespace(scene.colors)
        script = jax.tree.map(xp.asarray, self)
        end_index = _count_earlier_steps(script.steps, step + 1)

        def has_next_edit(state: _LoopState) -> Bool[AnyArray, ""]:
            return state.edit_index < end_index

        def apply_next_edit(state: _LoopState) -> _LoopState:
            depth = script.target_depths[state.edit_index]
            slot_at_depth = (state.scene.present.cumsum() > depth).argmax()
            slot = select(depth == _NO_TARGET, NO_SLOT, slot_at_depth)
            edit = tree_take(script.edits, state.edit_index)
            return _LoopState(state.edit_index + 1, apply_edit(state.scene, edit, slot=slot))

        initial = _LoopState(_count_earlier_steps(script.steps, step), scene)
        return while_loop(has_next_edit, apply_next_edit, initial, compiled=xp is not np).scene


class SceneSequence(NamedTuple):
    """A script that lists the whole scene, with one row for each step from 0. It runs in JAX.

    Attributes:
        scenes: The scene after each number of fixations.
        is_changed: Whether a change was due at that step.
    """

    scenes: Polygons
    is_changed: Bool[AnyArray, "..."]

    def has_changes(self, step: Int[AnyArray, ""]) -> Bool[AnyArray, ""]:
        """Return whether a change is due at `step`."""
        return self.is_changed[step]

    def apply_changes(self, scene: Polygons, step: Int[AnyArray, ""]) -> Polygons:
        """Return the scene of `step`, which replaces `scene`."""
        return tree_take(self.scenes, step)


def build_script(scene: Scene) -> tuple[Script, int]:
    """Encode `scene.changes`, which must not be empty, and find the polygon that each one edits.

    Returns:
        The script, and the largest number of polygons that are present at the same time.

    Raises:
        InputError: If those polygons exceed `MAX_TOTAL_VERTICES`, or a scaled one exceeds
            `MAX_COORDINATE`.
    """
    initial = tree_take(scene.to_arrays(xp=np), slice(len(scene.polygons)))
    _, vertex_count, _ = initial.vertices.shape
    encoded_edits = [
        encode_change(operator, scene.palette, min_vertex_count=vertex_count, xp=np)
        for _, operator in scene.changes
    ]
    edits = tree_stack(encoded_edits, xp=np)
    target_depths, peak_count = _replay_edits(initial, edits)
    steps = np.array([step for step, _ in scene.changes], np.int32)
    return Script(steps, edits, target_depths), peak_count


def _replay_edits(initial: Polygons, edits: Edit) -> tuple[Int[np.ndarray, "changes"], int]:
    """Compute each edit's target depth and the peak polygon count.

    Every polygon that ever exists has its own row, in depth order. Edits update one row in place,
    because `apply_edit` copies the whole scene and would make the replay quadratic.
    """
    is_addition = edits.kind == EditKind.ADD.value
    vertices = np.concatenate([initial.vertices, edits.vertices[is_addition]])
    colors = np.concatenate([initial.colors, edits.color[is_addition]])
    next_row = present_count = peak_count = len(initial.colors)
    present = np.arange(len(colors)) < next_row
    # The bounding boxes, of shape [2, rows].
    lower_corners = vertices.min(axis=1).T.copy()
    upper_corners = vertices.max(axis=1).T.copy()
    _, vertex_count, _ = vertices.shape
    max_count = MAX_TOTAL_VERTICES // vertex_count
    target_depths = np.full(len(edits.kind), _NO_TARGET, np.int32)

    def find_top_row(point: np.ndarray) -> int | None:
        column = point[:, None]
        is_in_box = ((lower_corners <= column) & (column <= upper_corners)).all(axis=0)
        for row in np.flatnonzero(present & is_in_box)[::-1]:
            if PolygonEdges.from_vertices(vertices[row]).contains_point(*column):
                return int(row)
        return None

    for index, kind in enumerate(edits.kind.tolist()):
        if kind == EditKind.ADD:
            present[next_row] = True
            next_row += 1
            present_count += 1
            peak_count = max(peak_count, present_count)
            if peak_count > max_count:
                raise InputError(
                    f"the scene's changes leave more than {max_count:,} polygons at the same "
                    f"time, which is the limit for outlines of up to {vertex_count:,} vertices"
                )
            continue
        row = find_top_row(edits.at[index])
        if row is None or colors[row] == BACKGROUND:
            continue
        target_depths[index] = np.count_nonzero(present[:row])
        if kind == EditKind.REMOVE:
            present[row] = False
            present_count -= 1
        elif kind == EditKind.RECOLOR:
            colors[row] = edits.color[index]
        elif kind == EditKind.MOVE:
            vertices[row] += edits.by[index]
            lower_corners[:, row] += edits.by[index]
            upper_corners[:, row] += edits.by[index]
        elif is_transform(edits.kind[index]):
            vertices[row] = transform_outlines(vertices[row, None], edits.by[index])[0]
            lower_corners[:, row] = vertices[row].min(axis=0)
            upper_corners[:, row] = vertices[row].max(axis=0)
            if (extent := abs(vertices[row]).max()) > MAX_COORDINATE:
                raise InputError(
                    f"changes[{index}] gives a polygon a coordinate of magnitude {extent:g}, and "
                    f"the limit is {MAX_COORDINATE:g}"
                )
    return target_depths, peak_count


def _count_earlier_steps(steps: Int[AnyArray, "n"], step: Int[AnyArray, ""]) -> Int[AnyArray, ""]:
    """Count the entries of the sorted `steps` that are below `step`."""
    if isinstance(steps, jax.Array):
        return jnp.searchsorted(steps, step, method="scan_unrolled")
    # With a Python integer, NumPy would first convert all of `steps` to int64. The step counter of
    # a single environment is a Python integer and can exceed int32.
    return len(steps) if step > MAX_INT32 else steps.searchsorted(np.int32(step))
