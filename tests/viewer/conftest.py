"""Runs scripted input against the real window loop, through SDL's own event queue."""

import time

import pygame
import pytest

from secondsight.viewer import window

WAIT_TIMEOUT_SECONDS = 400


class EventFactory:
    """Builds the list of events for each gesture."""

    @staticmethod
    def press_key(key):
        return [pygame.Event(pygame.KEYDOWN, key=key), pygame.Event(pygame.KEYUP, key=key)]

    @staticmethod
    def move_pointer(position):
        return [pygame.Event(pygame.MOUSEMOTION, pos=position)]

    @staticmethod
    def drag_through(positions, *, button=pygame.BUTTON_LEFT):
        return [
            pygame.Event(pygame.MOUSEBUTTONDOWN, pos=positions[0], button=button),
            *(pygame.Event(pygame.MOUSEMOTION, pos=position) for position in positions[1:]),
            pygame.Event(pygame.MOUSEBUTTONUP, pos=positions[-1], button=button),
        ]

    @classmethod
    def click_at(cls, position, *, button=pygame.BUTTON_LEFT):
        return cls.drag_through([position], button=button)


class ScriptedApp:
    """Wraps a `WindowApp`, and takes one item from a script in each frame.

    An item is a list of events to post, or a predicate to wait for. After the last, it presses Esc.
    """

    def __init__(self, app, script):
        self.title = app.title
        self.size = app.size
        self.handle_event = app.handle_event
        self.draw = app.draw
        self._app = app
        self._script = script
        self._predicate = None
        self._deadline = None

    def advance_time(self, seconds):
        self._app.advance_time(seconds)
        if self._predicate and not self._predicate():
            assert time.monotonic() < self._deadline, "timed out waiting for a predicate"
            return
        item = next(self._script, EventFactory.press_key(pygame.K_ESCAPE))
        if callable(item):
            self._predicate = item
            self._deadline = time.monotonic() + WAIT_TIMEOUT_SECONDS
        else:
            self._predicate = None
            for event in item:
                pygame.event.post(event)


@pytest.fixture
def events():
    return EventFactory


@pytest.fixture
def run_script(monkeypatch):
    """A function that runs an app in a hidden window until a script, a generator, is exhausted."""
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")

    def run_scripted_window(app, script):
        window.run_window(ScriptedApp(app, script))
        assert script.gi_frame is None, "the window closed before the script ended"

    return run_scripted_window
