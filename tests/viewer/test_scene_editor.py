"""Mouse gestures and undo in the play window's scene."""

import pygame
import pytest

from secondsight.viewer.drawing import to_screen
from secondsight.viewer.scene_editor import MouseController, SceneEditor

PANEL = pygame.Rect(0, 0, 200, 200)
LEFT = pygame.BUTTON_LEFT
TRIANGLE_ON_RED = [(-0.5, 0.5), (0.0, 0.5), (0.0, 0.0)]


def apply_gesture(editor, events, points, *, button=LEFT, is_shift_held=False):
    mouse = MouseController(editor, PANEL, color=4)
    positions = [to_screen(point, PANEL) for point in points]
    for event in events.drag_through(positions, button=button):
        mouse.handle_event(event, is_shift_held=is_shift_held)
    assert not mouse.has_active_gesture


@pytest.mark.parametrize(
    ("points", "options", "expected_colors"),
    [
        ([(-0.5, 0.5)], {}, "yellow blue green"),
        ([(-0.5, 0.5)], {"button": pygame.BUTTON_RIGHT}, "blue green"),
        ([(0.2, 0.2), (0.8, 0.2), (0.8, 0.8)], {}, "red blue green yellow"),
        (TRIANGLE_ON_RED, {"is_shift_held": True}, "red blue green yellow"),
        (TRIANGLE_ON_RED, {}, "red blue green"),
    ],
    ids=["recolor", "delete", "draw", "draw_on_top", "move"],
)
def test_mouse_gesture_is_one_undoable_edit(
    three_square_scene, events, points, options, expected_colors
):
    editor = SceneEditor(three_square_scene)
    apply_gesture(editor, events, points, **options)
    assert [polygon.color for polygon in editor.scene.polygons] == expected_colors.split()
    assert editor.scene != three_square_scene
    editor.undo_edit()
    assert editor.scene == three_square_scene


def test_mouse_click_on_background_changes_nothing(three_square_scene, events):
    editor = SceneEditor(three_square_scene)
    apply_gesture(editor, events, [(0.5, 0.5)])
    assert editor.scene == three_square_scene
