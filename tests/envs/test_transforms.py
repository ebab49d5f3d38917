"""Rotation, scaling, and the choice of the kinds of random change."""

import json
import math

import jax
import numpy as np
import pytest
import shapely
from shapely import affinity

import secondsight as ss
from secondsight.core.constants import CHANGE_KIND_NAMES, EditKind
from secondsight.core.edits import encode
from secondsight.core.rng import CounterRng
from secondsight.envs.transforms import (
    MAX_SCALED_AREA,
    MIN_SCALED_AREA,
    ChangeKind,
    compute_areas,
    compute_centroids,
)
from secondsight.envs.worlds import World, sample_edit, sample_scene

# Its area centroid is neither the mean of its vertices nor the center of its bounding box.
L_OUTLINE = [(-0.4, -0.4), (0.5, -0.4), (0.5, -0.2), (-0.2, -0.2), (-0.2, 0.3), (-0.4, 0.3)]
POINT_IN_L = (-0.3, -0.3)


def sample_changes(world, count):
    """Sample `count` consecutive changes of one scene, in NumPy."""
    rng = CounterRng.from_seed(1)
    changes = [sample_edit(rng.fold_in(0), sample_scene(rng, world), world)]
    for index in range(1, count):
        changes.append(sample_edit(rng.fold_in(index), changes[-1].edited_scene, world))
    return changes


def test_change_kind_extends_edit_kind():
    assert [kind.name.lower() for kind in ChangeKind] == list(CHANGE_KIND_NAMES)
    assert [ChangeKind[kind.name] for kind in EditKind] == [0, 1, 2, 3]


def test_apply_transform_matches_shapely_and_keeps_depth(make_square):
    occluder = ss.Polygon("blue", make_square(0.4, -0.3, 0.1))
    scene = ss.Scene([ss.Polygon("red", L_OUTLINE), occluder])
    shape = shapely.Polygon(L_OUTLINE)
    expected_shapes = {
        ss.Rotate(POINT_IN_L, 0.7): affinity.rotate(shape, 0.7, "centroid", use_radians=True),
        ss.Scale(POINT_IN_L, 1.5): affinity.scale(shape, 1.5, 1.5, origin="centroid"),
    }
    for change, expected in expected_shapes.items():
        lower, upper = scene.apply(change).polygons
        np.testing.assert_allclose(lower.vertices, expected.exterior.coords[:-1], atol=1e-6)
        assert upper == scene.polygons[1]
    assert scene.apply(ss.Rotate((0.9, 0.9), 1)) == scene


def test_compute_centroids_uses_box_center_when_lobes_cancel():
    bow_tie = np.array([[(0, 0), (1, 1), (1, 0), (0, 1)]], np.float32)
    np.testing.assert_array_equal(compute_centroids(bow_tie), [(0.5, 0.5)])


def test_scripted_transforms_round_trip_and_match_apply(tmp_path):
    # The second change selects the polygon at a point that only the first one covers.
    changes = [(1, ss.Scale(POINT_IN_L, 2)), (2, ss.Rotate((1, -0.5), -math.pi / 3))]
    scene = ss.Scene([ss.Polygon("red", L_OUTLINE)], changes=changes)
    scene.save(tmp_path / "scene.json")
    assert ss.Scene.load(tmp_path / "scene.json") == scene

    task = ss.task("Search-v0", scene=tmp_path / "scene.json")
    state = task.init_state(CounterRng.from_seed(0))
    for _, change in changes:
        state, _ = task.transition(state, np.zeros(2, np.float32))
        assert scene.apply(change) != scene
        scene = scene.apply(change)
        actual = ss.Scene.from_arrays(state.now.stage.scene)
        np.testing.assert_allclose(
            actual.polygons[0].vertices, scene.polygons[0].vertices, atol=1e-6
        )


@pytest.mark.parametrize("value", [math.nan, math.inf, "1", None, True, (1, 2), 10**400])
def test_transforms_refuse_invalid_number(value):
    with pytest.raises(ss.InputError, match="angle must be a number"):
        ss.Rotate((0, 0), value)
    with pytest.raises(ss.InputError, match="factor must be a number"):
        ss.Scale((0, 0), value)


def test_load_refuses_invalid_scaling(tmp_path):
    path = tmp_path / "scene.json"
    change = {"step": 1, "kind": "scale", "at": POINT_IN_L}
    polygons = [{"color": "red", "vertices": L_OUTLINE}]
    messages = {0: "factor must be a number from 0.01", 100: r"changes\[0\] gives a polygon"}
    for factor, message in messages.items():
        contents = {"polygons": polygons, "changes": [change | {"factor": factor}]}
        path.write_text(json.dumps(contents))
        with pytest.raises(ss.InputError, match=message):
            ss.task("Search-v0", scene=path)


def test_encode_refuses_rotation_and_names_explain():
    with pytest.raises(ss.InputError, match=r"got Rotate.*mind\.explain\(before, after\)"):
        encode(ss.Rotate((0, 0), 1), ss.Palette.of_size(7))


def test_sample_edit_transforms_are_large_and_keep_areas_bounded():
    changes = sample_changes(World(kinds=("scale", "rotate")), 300)
    multipliers = np.array([complex(*change.edit.by) for change in changes])
    kinds = np.array([change.edit.kind for change in changes])
    assert set(kinds.tolist()) == {ChangeKind.ROTATE, ChangeKind.SCALE}
    degrees = np.angle(multipliers[kinds == ChangeKind.ROTATE], deg=True)
    assert degrees.min() < 0 < degrees.max()
    assert ((abs(degrees) >= 20) & (abs(degrees) <= 90)).all()
    factors = multipliers[kinds == ChangeKind.SCALE].real
    assert set(np.digitize(factors, [0.5, 0.75, 1.33, 1.8]).tolist()) == {1, 3}
    for _, scene in changes:
        areas = compute_areas(scene.vertices)[scene.present]
        assert MIN_SCALED_AREA <= areas.min() <= areas.max() <= MAX_SCALED_AREA


@pytest.mark.parametrize(
    "world", [World(kinds=("remove",)), World(kinds=("add",)), World(2, kinds=("recolor", "add"))]
)
def test_sample_edit_keeps_scene_when_no_kind_is_possible(world):
    *_, previous, last = sample_changes(world, 12)
    assert CHANGE_KIND_NAMES[last.edit.kind] in world.kinds
    jax.tree.map(np.testing.assert_array_equal, last.edited_scene, previous.edited_scene)


def test_get_training_distribution_keeps_kinds_and_rule():
    world = World(kinds=("scale", "move"), rule="drift").get_training_distribution()
    assert (world.kinds, world.rule) == (("move", "scale"), "drift")
