"""The editable scene of the play window, and the mouse gestures that edit it."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pygame
from pygame import Event, Rect, Surface

from secondsight.core.edits import Point
from secondsight.core.errors import InputError
from secondsight.core.validation import MAX_VERTICES, MIN_VERTICES
from secondsight.envs.polygons import NO_SLOT, find_top_slots
from secondsight.envs.scene import Polygon, Scene
from secondsight.viewer.drawing import BACKGROUND_COLOR, TEXT_COLOR, to_field, to_screen

MAX_UNDO_COUNT = 200

# Distances in field units.
_MIN_OUTLINE_EXTENT = 0.06  # a smaller outline is taken to be accidental
_VERTEX_SPACING = 0.05  # along an outline that is being drawn
_DRAG_THRESHOLD = 0.02  # a click may move this far without becoming a drag


class SceneEditor:
    """A mutable scene with undo. It uses only NumPy, so no edit waits for compilation.

    Polygons are addressed by their index in `scene.polygons`.

    Attributes:
        scene: The current scene.
        arrays: The same scene as NumPy arrays, for sensing and drawing.
    """

    def __init__(self, scene: Scene) -> None:
        self._undo_stack: deque[Scene] = deque(maxlen=MAX_UNDO_COUNT)
        self._set_scene(scene)

    def find_top_polygon(self, point: Point) -> int | None:
        """Return the index of the polygon that is visible at `point`, or None."""
        [slot] = find_top_slots(self.arrays, np.array([point], np.float32)).tolist()
        return None if slot == NO_SLOT else slot

    def push_undo_state(self) -> None:
        """Record the current scene as the one that `undo_edit` restores next."""
        self._undo_stack.append(self.scene)

    def undo_edit(self) -> None:
        """Revert the latest edit, if there is one."""
        if self._undo_stack:
            self._set_scene(self._undo_stack.pop())

    def add_polygon(self, outline: Sequence[Point], color: int) -> None:
        """Add a polygon on top, unless `outline` is too small to be intended."""
        if len(outline) >= MIN_VERTICES and np.ptp(outline, axis=0).max() >= _MIN_OUTLINE_EXTENT:
            polygon = Polygon(color, outline)
            self._commit_scene(self._replace_polygon(len(self.scene.polygons), [polygon]))

    def delete_polygon(self, index: int) -> None:
        """Remove the polygon at `index`."""
        self._commit_scene(self._replace_polygon(index, []))

    def recolor_polygon(self, index: int, color: int) -> None:
        """Give the polygon at `index` another color."""
        polygon = Polygon(color, self.scene.polygons[index].vertices)
        self._commit_scene(self._replace_polygon(index, [polygon]))

    def drag_polygon(self, index: int, original: Polygon, displacement: Point) -> None:
        """Apply one step of a drag. Call `push_undo_state` once, before the first step.

        Args:
            index: The polygon to move.
            original: That polygon when the drag began.
            displacement: The total displacement since then. If it would make the scene invalid,
                the polygon stays where it is.
        """
        vertices = np.add(original.vertices, displacement).astype(np.float32)
        try:
            self._set_scene(self._replace_polygon(index, [Polygon(original.color, vertices)]))
        except InputError:
            return

    def _replace_polygon(self, index: int, replacements: list[Polygon]) -> Scene:
        polygons = list(self.scene.polygons)
        polygons[index : index + 1] = replacements
        return Scene(polygons, self.scene.palette, self.scene.changes)

    def _commit_scene(self, scene: Scene) -> None:
        self.push_undo_state()
        self._set_scene(scene)

    def _set_scene(self, scene: Scene) -> None:
        self.scene = scene
        self.arrays = scene.to_arrays(xp=np)


@dataclass
class _PolygonPress:
    """A press of the left button on a polygon, which ends as either a click or a drag."""

    index: int
    polygon: Polygon
    start_point: Point
    is_drag: bool = False


class MouseController:
    """Converts mouse events in the scene's panel to edits.

    Dragging on the background, or anywhere with Shift, draws a polygon. Dragging a polygon moves
    it, clicking recolors it, and right-clicking deletes it.

    Attributes:
        color: The color index for drawing and recoloring.
    """

    def __init__(self, editor: SceneEditor, panel: Rect, *, color: int) -> None:
        self.color = color
        self._editor = editor
        self._panel = panel
        self._outline: list[Point] = []
        self._press: _PolygonPress | None = None

    @property
    def has_active_gesture(self) -> bool:
        """Whether the left button is held on an outline or a polygon."""
        return bool(self._outline or self._press)

    def handle_event(self, event: Event, *, is_shift_held: bool) -> None:
        """Apply a mouse event from anywhere in the window."""
        point = to_field(event.pos, self._panel)
        if event.type == pygame.MOUSEMOTION:
            self._continue_gesture(point)
        elif event.type == pygame.MOUSEBUTTONUP and event.button == pygame.BUTTON_LEFT:
            self._finish_gesture()
        elif event.type == pygame.MOUSEBUTTONDOWN and self._panel.collidepoint(event.pos):
            self._start_gesture(point, event.button, is_shift_held=is_shift_held)

    def draw_outline(self, surface: Surface) -> None:
        """Draw the outline that is in progress, if any."""
        if len(self._outline) > 1:
            positions = [to_screen(point, self._panel) for point in self._outline]
            for color, width in (BACKGROUND_COLOR, 4), (TEXT_COLOR, 2):
                pygame.draw.lines(surface, color, closed=False, points=positions, width=width)

    def _start_gesture(self, point: Point, button: int, *, is_shift_held: bool) -> None:
        if self.has_active_gesture:
            return
        index = self._editor.find_top_polygon(point)
        if button == pygame.BUTTON_RIGHT and index is not None:
            self._editor.delete_polygon(index)
        elif button == pygame.BUTTON_LEFT:
            if index is None or is_shift_held:
                self._outline = [point]
            else:
                self._press = _PolygonPress(index, self._editor.scene.polygons[index], point)

    def _continue_gesture(self, point: Point) -> None:
        can_extend_outline = 0 < len(self._outline) < MAX_VERTICES
        if can_extend_outline and math.dist(point, self._outline[-1]) > _VERTEX_SPACING:
            self._outline.append(point)
        press = self._press
        if press is None:
            return
        if not press.is_drag and math.dist(point, press.start_point) > _DRAG_THRESHOLD:
            press.is_drag = True
            self._editor.push_undo_state()
        if press.is_drag:
            x, y = point
            start_x, start_y = press.start_point
            self._editor.drag_polygon(press.index, press.polygon, (x - start_x, y - start_y))

    def _finish_gesture(self) -> None:
        # The gesture ends even if the edit raises an error.
        outline = self._outline
        press = self._press
        self._outline = []
        self._press = None
        if outline:
            self._editor.add_polygon(outline, self.color)
        elif press and not press.is_drag:
            self._editor.recolor_polygon(press.index, self.color)
