"""The replay window, in which a user pauses, steps through and scrubs recorded episodes."""

from collections.abc import Sequence

import pygame
from pygame import Event, Surface

from secondsight.sim.episode import Episode
from secondsight.viewer.drawing import (
    LINE_HEIGHT,
    MARGIN,
    SMALL_FONT_SIZE,
    WINDOW_WIDTH,
    draw_key_help,
    draw_text,
)
from secondsight.viewer.frame_layout import FrameLayout
from secondsight.viewer.widgets import Timeline
from secondsight.viewer.window import PlaybackClock, request_quit

_KEY_HELP = {
    "Space": "pause",
    "← →": "step",
    "↑ ↓": "speed",
    "N P": "next, previous change",
    "Home End": "jump",
    "Drag": "the timeline",
    "Esc": "quit",
}


class ReplayWindow:
    """A `WindowApp` for one episode or two. It pauses at the end, where Space restarts it.

    Attributes:
        layout: Draws the episodes.
        clock: The playback rate.
        step_index: The step that is shown.
    """

    title = "secondsight replay"

    def __init__(self, episodes: Sequence[Episode]) -> None:
        self.layout = FrameLayout(episodes)
        self.clock = PlaybackClock()
        self.step_index = 0
        _, self._frame_height = self.layout.size
        self.size = WINDOW_WIDTH, self._frame_height + LINE_HEIGHT + 8
        self._last_step_index = self.layout.step_count - 1
        self._dragged_timeline: Timeline | None = None

    def handle_event(self, event: Event) -> None:
        """Apply a key press, or a drag on a timeline."""
        if event.type == pygame.KEYDOWN:
            self._handle_key(event.key)
        elif event.type == pygame.MOUSEBUTTONDOWN and event.button == pygame.BUTTON_LEFT:
            timelines = self.layout.timelines
            clicked = (timeline for timeline in timelines if timeline.rect.collidepoint(event.pos))
            self._dragged_timeline = next(clicked, None)
        elif event.type == pygame.MOUSEBUTTONUP:
            self._dragged_timeline = None
        if self._dragged_timeline and event.type in (pygame.MOUSEBUTTONDOWN, pygame.MOUSEMOTION):
            pointer_x, _ = event.pos
            self._pause_at(self._dragged_timeline.get_step_at(pointer_x))

    def advance_time(self, seconds: float) -> None:
        """Play the steps that are due, and pause at the last one."""
        self.step_index += self.clock.advance_time(seconds)
        if self.step_index >= self._last_step_index:
            self._pause_at(self._last_step_index)

    def draw(self, surface: Surface) -> None:
        """Draw the current frame, with the key help and the playback rate below it."""
        self.layout.draw(surface, self.step_index)
        draw_key_help(surface, _KEY_HELP, top=self._frame_height)
        position = (WINDOW_WIDTH - MARGIN, self._frame_height)
        draw_text(surface, str(self.clock), position, anchor="topright", font_size=SMALL_FONT_SIZE)

    def _handle_key(self, key: int) -> None:
        self.clock.handle_key(key)
        current = self.step_index
        match key:
            case pygame.K_ESCAPE:
                request_quit()
            case pygame.K_SPACE if current == self._last_step_index:
                self.step_index = 0
            case pygame.K_LEFT:
                self._pause_at(current - 1)
            case pygame.K_RIGHT:
                self._pause_at(current + 1)
            case pygame.K_HOME:
                self._pause_at(0)
            case pygame.K_END:
                self._pause_at(self._last_step_index)
            case pygame.K_n:
                later_changes = (step for step in self.layout.change_steps if step > current)
                self._pause_at(min(later_changes, default=self._last_step_index))
            case pygame.K_p:
                earlier_changes = (step for step in self.layout.change_steps if step < current)
                self._pause_at(max(earlier_changes, default=0))

    def _pause_at(self, step_index: int) -> None:
        self.step_index = min(max(step_index, 0), self._last_step_index)
        self.clock.is_paused = True
