"""The rules that relate an episode's random changes to each other."""

from itertools import pairwise

import gymnasium
import numpy as np
import pytest

import secondsight as ss
from secondsight.core.constants import CHANGE_KIND_NAMES
from secondsight.envs.transforms import compute_centroids

ACTION = np.zeros(2, np.float32)


def simulate_scenes(change_count, *, seed=0, **options):
    """Return the first scene of an episode and the scene after each change, in NumPy."""
    task = ss.task("Search-v0", change_rate=1, **options)
    states = [task.init_state(task.create_rng(seed))]
    for _ in range(change_count):
        state, _ = task.transition(states[-1], ACTION)
        states.append(state)
    return [state.now.stage.scene for state in states]


def find_changed_slots(before, after):
    is_moved = (before.vertices != after.vertices).any(axis=(1, 2))
    return is_moved | (before.colors != after.colors) | (before.present != after.present)


@pytest.mark.parametrize("kind", CHANGE_KIND_NAMES)
def test_alternate_switches_one_polygon_between_two_states(kind):
    arrays = simulate_scenes(5, rule="alternate", kinds=[kind])
    first, second, *others = map(ss.Scene.from_arrays, arrays)
    assert others == [first, second] * 2
    difference = set(first.polygons) ^ set(second.polygons)
    assert len(difference) == (1 if kind in ("add", "remove") else 2)


def test_drift_repeats_displacement_and_reverses_only_at_boundary(make_square):
    # At this corner, many directions leave the field both forward and backward.
    scene = ss.Scene([ss.Polygon("red", make_square(0.9, 0.9, 0.2))])
    for seed in range(8):
        scenes = simulate_scenes(20, seed=seed, rule="drift", scene=scene)
        centroids = np.array([compute_centroids(scene.vertices)[0] for scene in scenes])
        steps = np.diff(centroids, axis=0)
        assert 0.15 <= np.linalg.norm(steps[0]) <= 0.4
        assert abs(centroids).max() <= 1
        would_leave = abs(centroids[1:-1] + steps[:-1]).max(axis=1, keepdims=True) > 1
        assert would_leave.any()
        np.testing.assert_allclose(steps[1:], np.where(would_leave, -1, 1) * steps[:-1], atol=1e-5)


def test_drift_moves_one_polygon():
    scenes = simulate_scenes(10, rule="drift")
    changed_slots = [find_changed_slots(*pair) for pair in pairwise(scenes)]
    assert np.sum(changed_slots) == 10
    assert np.any(changed_slots, axis=0).sum() == 1


def test_color_changes_whole_groups_and_keeps_partners():
    scenes = simulate_scenes(200, rule="color", kinds=CHANGE_KIND_NAMES)
    for before, after in pairwise(scenes):
        group_sizes = np.bincount(before.colors[before.present])
        assert np.count_nonzero(group_sizes) >= 2
        assert np.count_nonzero(group_sizes == 1) <= 1
        if after.present.sum() > before.present.sum():
            continue
        is_changed = find_changed_slots(before, after)
        if not is_changed.any():  # a move along neither axis fits in the field
            continue
        (color,) = set(before.colors[is_changed].tolist())
        np.testing.assert_array_equal(is_changed, before.present & (before.colors == color))
        assert len(set(after.colors[is_changed].tolist())) == 1
        shifts = compute_centroids(after.vertices) - compute_centroids(before.vertices)
        assert np.ptp(shifts[is_changed], axis=0).max() < 1e-5
    assert abs(compute_centroids(scenes[-1].vertices)[scenes[-1].present]).max() <= 1 + 1e-5


@pytest.mark.slow
@pytest.mark.parametrize("rule", ["alternate", "color", "drift"])
def test_vector_environment_matches_numpy(rule):
    options = {"rule": rule, "kinds": CHANGE_KIND_NAMES, "fovea": 15, "fovea_radius": 0.9}
    envs = gymnasium.make_vec("secondsight/Search-v0", 2, change_rate=1, **options)
    envs.reset(seed=0)
    actual = [envs.step(np.zeros((2, 2), np.float32))[0]["sensation"] for _ in range(20)]
    for seed in range(2):
        env = gymnasium.make("secondsight/Search-v0", change_rate=1, **options)
        env.reset(seed=seed)
        expected = np.array([env.step(ACTION)[0]["sensation"] for _ in range(20)])
        assert len(np.unique(expected, axis=0)) > 1
        np.testing.assert_array_equal(np.array(actual)[:, seed], expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rule": "cycle"}, "rule"),
        ({"kinds": []}, "kinds"),
        ({"kinds": ["shear"]}, "kinds"),
        ({"kinds": ["recolor"], "colors": 2}, "needs 3 or more colors, got 2"),
        ({"rule": "drift", "kinds": ["add"]}, "needs move"),
        ({"rule": "color", "colors": 3}, "needs 4 or more colors, got 3"),
        ({"rule": "color", "polygons": (1, 3)}, "polygons must be 4 or more"),
    ],
)
def test_task_refuses_invalid_change_options(options, message):
    with pytest.raises(ss.InputError, match=message):
        ss.task("Search-v0", **options)


def test_task_refuses_rule_for_scripted_scene(scripted_scene_path):
    with pytest.raises(ss.InputError, match="scripted changes"):
        ss.task("Search-v0", scene=scripted_scene_path, rule="drift")
