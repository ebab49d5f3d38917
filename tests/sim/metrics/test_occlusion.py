"""The occlusion measure, on beliefs that are images of known scenes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from secondsight.core.constants import EditKind
from secondsight.core.geometry import lattice
from secondsight.core.pytrees import tree_take
from secondsight.envs.polygons import Polygons, apply_edit, survey
from secondsight.forward_models.grid import GridFamily
from secondsight.sim.metrics.occlusion import BAR_EDIT_KINDS, is_bar_edited_whole, sample_bar_edits

FAMILY = GridFamily(7, 128)
BAR = [(0.8, 0.1), (-0.8, 0.1), (-0.8, -0.1), (0.8, -0.1)]
# The right end is an eighth of what is visible, so pooled accuracy would not show its loss.
OCCLUDER = [(0.6, 0.3), (0.5, 0.3), (0.5, -0.3), (0.6, -0.3)]
SCENE = Polygons(np.array([BAR, OCCLUDER], np.float32), np.array([1, 2]), np.ones(2, bool))
POINTS = lattice(128, np)


def is_image_whole(edit, colors):
    belief = jax.nn.one_hot(colors.reshape(128, 128), 7, axis=0)
    return bool(is_bar_edited_whole(FAMILY, jax.tree.map(jnp.asarray, SCENE), edit, belief))


@pytest.fixture(scope="module")
def edits():
    return sample_bar_edits(jax.random.key(0), jax.tree.map(jnp.asarray, SCENE), 7)


@pytest.mark.parametrize("kind", BAR_EDIT_KINDS)
def test_is_bar_edited_whole_requires_both_ends_and_occluder(edits, kind):
    edit = tree_take(edits, BAR_EDIT_KINDS.index(kind))
    original = survey(SCENE, POINTS)
    edited = survey(jax.device_get(apply_edit(SCENE, edit)), POINTS)
    is_right_end = POINTS[:, 0] > 0.55
    assert is_image_whole(edit, edited)
    assert not is_image_whole(edit, np.where(is_right_end, original, edited))
    assert not is_image_whole(edit, np.where(is_right_end, edited, original))
    assert not is_image_whole(edit, np.where(original == 2, 0, edited))


def test_is_bar_edited_whole_rejects_move_that_erases_one_end(edits):
    edit = tree_take(edits, BAR_EDIT_KINDS.index(EditKind.MOVE))
    edited = survey(jax.device_get(apply_edit(SCENE, edit)), POINTS)
    assert not is_image_whole(edit, np.where((POINTS[:, 0] > 0.55) & (edited == 1), 0, edited))
