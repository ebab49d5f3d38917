"""Scripted changes: their results, and the array sizes that determine the cost of a step."""

import gymnasium
import numpy as np
import pytest

import secondsight as ss
from secondsight.core.edits import encode
from secondsight.envs.polygons import apply_edit

TRIANGLE = np.array([(-0.4, -0.4), (0.4, -0.4), (0, 0.4)])


def get_slot_count(changes):
    task = ss.task("search", scene=ss.Scene(changes=changes))
    return len(task.dynamics.initial_scene.colors)


def test_step_matches_edits_applied_with_unlimited_slots():
    rng = np.random.default_rng(0)
    changes = []
    for step in np.sort(rng.integers(0, 100, 200)).tolist():
        point = rng.uniform(-0.5, 0.5, 2)
        color = rng.integers(7)  # includes the background color, which no edit can target
        operators = [
            ss.Add(TRIANGLE + point, color),
            ss.Remove(point),
            ss.Move(point, rng.uniform(-0.3, 0.3, 2)),
            ss.Recolor(point, color),
        ]
        changes.append((step, operators[rng.integers(4)]))
    scene = ss.Scene([ss.Polygon("red", TRIANGLE)], changes=changes)
    env = gymnasium.make("secondsight/Search-v0", scene=scene)
    env.reset(seed=0)
    expected = scene.to_arrays(min_slot_count=256, xp=np)
    for step in range(105):
        operators = [operator for due_step, operator in changes if due_step == step]
        for operator in operators:
            edit = encode(operator, scene.palette, min_vertex_count=8, xp=np)
            expected = apply_edit(expected, edit)
        if step:
            *_, info = env.step((0, 0))
            assert info["changed"] == bool(operators)
        actual = env.unwrapped.state.now.stage.scene
        np.testing.assert_array_equal(
            actual.vertices[actual.present], expected.vertices[expected.present]
        )
        np.testing.assert_array_equal(
            actual.colors[actual.present], expected.colors[expected.present]
        )


def test_task_reuses_slots_of_removed_polygons():
    assert get_slot_count(enumerate([ss.Add(TRIANGLE, 1), ss.Remove((0, 0))] * 100)) == 8


def test_task_slot_count_is_linear_in_peak_polygon_count():
    assert get_slot_count([(1, ss.Add(TRIANGLE, 1))] * 520) == 768


def test_task_refuses_script_above_vertex_limit():
    angles = np.linspace(0, 2 * np.pi, 1024, endpoint=False)
    circle = ss.Add(np.stack([np.cos(angles), np.sin(angles)], axis=1), 1)
    changes = [(1, circle)] + [(1, ss.Add(TRIANGLE, 1))] * 511
    assert get_slot_count(changes) == 512
    with pytest.raises(ss.InputError, match="more than 512 polygons at the same time"):
        get_slot_count([*changes, (2, ss.Add(TRIANGLE, 1))])
