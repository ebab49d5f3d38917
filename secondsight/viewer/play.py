"""The play window, in which a user edits the scene while the agent reacts, and queries it."""

from pathlib import Path

import pygame
from pygame import Event, Rect, Surface

from secondsight.core.edits import Point
from secondsight.core.errors import InputError
from secondsight.core.outputs import create_numbered_file, remove_on_failure
from secondsight.envs.scene import Scene
from secondsight.sim.episode import Episode
from secondsight.viewer.agent_process import HISTORY_STEP_COUNT, AgentClient
from secondsight.viewer.drawing import (
    BACKGROUND_COLOR,
    LINE_HEIGHT,
    MARGIN,
    TEXT_COLOR,
    WINDOW_WIDTH,
    draw_key_help,
    draw_text,
    to_field,
)
from secondsight.viewer.panels import PanelRects, Panels
from secondsight.viewer.scene_editor import MouseController, SceneEditor
from secondsight.viewer.widgets import TIMELINE_HEIGHT, Timeline
from secondsight.viewer.window import PlaybackClock, request_quit

_MOUSE_EVENT_TYPES = (pygame.MOUSEMOTION, pygame.MOUSEBUTTONDOWN, pygame.MOUSEBUTTONUP)
_SHIFT_KEYS = {pygame.K_LSHIFT, pygame.K_RSHIFT}
_QUERY_KEYS = (pygame.K_w, pygame.K_h, pygame.K_e)
_INITIAL_COLOR = 3  # blue, in the default palette

_TOOLBAR_TOP = 12
_TOOLBAR_HEIGHT = 24
_PANELS_TOP = 44
_MAX_SWATCH_PITCH = 28
_MAX_SWATCH_ROW_WIDTH = 560


class PlayWindow:
    """A `WindowApp` for a live agent. Queries apply at the pointer, in any of the three panels.

    Attributes:
        editor: The scene that the user edits.
        mouse: Converts mouse gestures to edits.
        panels: Draws the scene, the belief and M's prediction.
        swatches: The toolbar rectangle of each foreground color index.
    """

    title = "secondsight play"

    def __init__(
        self,
        scene: Scene,
        client: AgentClient,
        *,
        output_directory: Path = Path(),
        has_units: bool = False,
    ) -> None:
        """Lay out the window.

        Args:
            scene: The initial scene.
            client: The agent, which was started with the same scene.
            output_directory: Where the S key saves scene files.
            has_units: Whether the agent's beliefs have units, which the N key then shows.
        """
        color_count = len(scene.palette)
        rects = PanelRects.from_row(top=_PANELS_TOP)
        self.editor = SceneEditor(scene)
        self.mouse = MouseController(
            self.editor, rects.scene, color=min(_INITIAL_COLOR, color_count - 1)
        )
        self.panels = Panels(scene.palette, rects)
        pitch = min(_MAX_SWATCH_PITCH, _MAX_SWATCH_ROW_WIDTH // color_count)
        self.swatches = {
            color: Rect(MARGIN + (color - 1) * pitch, _TOOLBAR_TOP, pitch - 4, _TOOLBAR_HEIGHT)
            for color in range(1, color_count)
        }
        timeline_top = rects.scene.bottom + 3 * LINE_HEIGHT
        self._timeline_rect = Rect(MARGIN, timeline_top, WINDOW_WIDTH - 2 * MARGIN, TIMELINE_HEIGHT)
        self._key_help_top = self._timeline_rect.bottom + 12
        self.size = WINDOW_WIDTH, self._key_help_top + 3 * LINE_HEIGHT + 8

        self._client = client
        self._output_directory = output_directory
        self._clock = PlaybackClock(rate=20, max_rate=30)
        self._has_units = has_units
        self._is_network_shown = False
        self._is_gaze_manual = False
        self._message = ""
        self._pointer: Point | None = None  # None while it is outside the panels
        self._held_keys: set[int] = set()

    def handle_event(self, event: Event) -> None:
        """Apply a mouse event or a key press. An invalid edit or a failed save shows a message."""
        try:
            if event.type in _MOUSE_EVENT_TYPES:
                self._handle_mouse(event)
            elif event.type == pygame.KEYUP:
                self._held_keys.discard(event.key)
            elif event.type == pygame.KEYDOWN and event.key not in self._held_keys:
                self._held_keys.add(event.key)
                self._handle_key(event.key)
        except (InputError, OSError) as error:
            self._message = str(error)

    def advance_time(self, seconds: float) -> None:
        """Collect the agent's results, and send it the next fixation if one is due."""
        try:
            self._client.poll_results()
            if self._is_network_shown:
                self._client.request_network_diagram(self.panels.rects.belief.width)
            if not self._clock.advance_time(seconds):
                return
            if not self._is_gaze_manual:
                self._client.request_fixation(self.editor.arrays)
            elif self._pointer is not None:
                self._client.request_fixation(self.editor.arrays, self._pointer)
        except Exception as error:  # the window stays open, so that the scene can still be saved
            self._clock.is_paused = True
            self._message = f"The robot failed: {error!r}"

    def draw(self, surface: Surface) -> None:
        """Draw the operator previews if there are any, and otherwise the panels."""
        surface.fill(BACKGROUND_COLOR)
        if self._client.operator_previews:
            self._draw_operator_previews(surface)
            return
        color_name = self.panels.palette.names[self.mouse.color]
        self._draw_toolbar(surface, color_name)
        self._draw_agent(surface)
        for line, descriptions in enumerate(_build_key_help(color_name)):
            draw_key_help(surface, descriptions, top=self._key_help_top + line * LINE_HEIGHT)

    def _draw_operator_previews(self, surface: Surface) -> None:
        height = self._timeline_rect.bottom - _TOOLBAR_TOP
        area = Rect(MARGIN, _TOOLBAR_TOP, WINDOW_WIDTH - 2 * MARGIN, height)
        self.panels.draw_operator_previews(surface, area, self._client.operator_previews)
        draw_key_help(surface, {"Any key or a click": "goes back"}, top=self._key_help_top)

    def _draw_toolbar(self, surface: Surface, color_name: str) -> None:
        rgb_values = self.panels.palette.get_rgb().tolist()
        for color, swatch in self.swatches.items():
            surface.fill(rgb_values[color], swatch)
        selection_rect = self.swatches[self.mouse.color].inflate(4, 4)
        pygame.draw.rect(surface, TEXT_COLOR, selection_rect, width=2)
        last_swatch = self.swatches[max(self.swatches)]
        label_position = (last_swatch.right + 12, last_swatch.centery)
        label_rect = draw_text(
            surface, f"Pen: {color_name}", label_position, anchor="midleft", max_width=150
        )
        message_right = WINDOW_WIDTH - MARGIN
        draw_text(
            surface,
            "Thinking…" if self._client.has_pending_query else self._message,
            (message_right, last_swatch.centery),
            anchor="midright",
            is_bold=True,
            max_width=message_right - label_rect.right - 20,
            max_lines=2,
        )

    def _draw_agent(self, surface: Surface) -> None:
        """Draw the three panels and the timeline."""
        steps = list(self._client.steps)
        self.panels.draw_scene(surface, self.editor.arrays, steps)
        self.mouse.draw_outline(surface)
        self.panels.draw_belief(
            surface,
            steps[-1] if steps else None,
            title="The robot believes",
            placeholder="It is studying the scene…",
        )
        diagram = self._client.network_diagram
        if self._is_network_shown and diagram is not None:
            overlay = pygame.image.frombytes(diagram.tobytes(), diagram.size, "RGBA")
            surface.blit(overlay, self.panels.rects.belief)
        self.panels.draw_prediction(surface, self._client.predicted_edit)
        gaze_status = "you steer its gaze" if self._is_gaze_manual else "it chooses its gaze"
        status = f"Fixation {self._client.fixation_count}, {self._clock}; {gaze_status}"
        episode = Episode(steps, self.panels.palette, about={})
        timeline = Timeline(episode, self._timeline_rect, step_count=HISTORY_STEP_COUNT)
        timeline.draw(surface, max(len(steps) - 1, 0), status)

    def _handle_mouse(self, event: Event) -> None:
        self._pointer = None
        for rect in self.panels.rects:
            if rect.collidepoint(event.pos):
                self._pointer = to_field(event.pos, rect)
        if event.type == pygame.MOUSEBUTTONDOWN:
            if self._client.operator_previews:
                self._client.operator_previews = []
                return
            self._client.answer = None
            for color, swatch in self.swatches.items():
                if swatch.collidepoint(event.pos):
                    self.mouse.color = color
        self.mouse.handle_event(event, is_shift_held=bool(self._held_keys & _SHIFT_KEYS))

    def _handle_key(self, key: int) -> None:
        self._message = ""
        if self._client.operator_previews:
            self._client.operator_previews = []
        elif key == pygame.K_ESCAPE:
            request_quit()
        elif key in _QUERY_KEYS:
            self._send_query(key)
        elif key == pygame.K_g:
            self._is_gaze_manual = not self._is_gaze_manual
        elif key == pygame.K_n and self._has_units:
            self._is_network_shown = not self._is_network_shown
        elif key == pygame.K_n:
            self._message = "Only a polytope model has units to show"
        elif key == pygame.K_z and not self.mouse.has_active_gesture:
            self.editor.undo_edit()
        elif key == pygame.K_s:
            self._save_scene()
        else:
            self._clock.handle_key(key)

    def _send_query(self, key: int) -> None:
        if self._pointer is None:
            self._message = "Point at a place first"
        elif key == pygame.K_w:
            self._client.request_removal(self._pointer)
        elif key == pygame.K_h:
            self._client.request_plan(self._pointer, self.mouse.color)
        else:
            self._client.request_operator_previews(self._pointer, self.mouse.color)

    def _save_scene(self) -> None:
        path = create_numbered_file(self._output_directory, "scene", ".json")
        with remove_on_failure([path]):
            self.editor.scene.save(path)
        self._message = f"Saved {path}"


def _build_key_help(color_name: str) -> list[dict[str, str]]:
    """Return the descriptions of the keys and gestures, with one dictionary for each line."""
    return [
        {
            "Drag": "to draw, or to move a thing",
            "Shift-drag": "draws on top",
            "Click": "recolors",
            "Right-click": "deletes",
            "Z": "undo",
            "S": "save the scene",
        },
        {
            "W": "what if this were gone?",
            "H": f"how could I see {color_name} here?",
            "E": "what would each operator do here?",
        },
        {
            "G": "take over the gaze, or give it back",
            "N": "show the network",
            "Space": "pause",
            "↑ ↓": "speed",
            "Esc": "quit",
        },
    ]
