"""The event loop of every window, and the clock that sets the playback rate."""

import os
import sys
from typing import Protocol, runtime_checkable

import pygame
from pygame import Event, Surface

from secondsight.core.errors import InputError

FRAMES_PER_SECOND = 60
PLAYBACK_RATES = (1, 2, 5, 10, 20, 30, 60, 120)  # in fixations per second
_KEY_REPEAT_DELAY_MS = 350
_KEY_REPEAT_INTERVAL_MS = 40


@runtime_checkable
class WindowApp(Protocol):
    """The contents of a window. In each frame, `run_window` calls its methods in this order.

    Attributes:
        title: The window's caption.
        size: Its width and height, in pixels.
    """

    title: str
    size: tuple[int, int]

    def handle_event(self, event: Event) -> None:
        """React to one input event."""

    def advance_time(self, seconds: float) -> None:
        """Advance by the time since the previous frame."""

    def draw(self, surface: Surface) -> None:
        """Draw the whole window."""


class PlaybackClock:
    """Converts elapsed time to fixations. Space pauses it, and the up and down keys set its rate.

    Attributes:
        rate: Fixations per second, one of `PLAYBACK_RATES`.
        is_paused: Whether time is ignored.
    """

    def __init__(self, *, rate: int = 10, max_rate: int = PLAYBACK_RATES[-1]) -> None:
        self.rate = rate
        self.is_paused = False
        self._max_rate_index = PLAYBACK_RATES.index(max_rate)
        self._fractional_steps = 0.0

    def handle_key(self, key: int) -> None:
        """Apply a press of Space, Up or Down, and ignore any other key."""
        rate_index = PLAYBACK_RATES.index(self.rate)
        if key == pygame.K_SPACE:
            self.is_paused = not self.is_paused
        elif key == pygame.K_UP:
            self.rate = PLAYBACK_RATES[min(rate_index + 1, self._max_rate_index)]
        elif key == pygame.K_DOWN:
            self.rate = PLAYBACK_RATES[max(rate_index - 1, 0)]

    def advance_time(self, seconds: float) -> int:
        """Add `seconds`, and return the number of whole fixations that have become due."""
        if self.is_paused:
            return 0
        step_count, self._fractional_steps = divmod(self._fractional_steps + seconds * self.rate, 1)
        return int(step_count)

    def __str__(self) -> str:
        return "paused" if self.is_paused else f"{self.rate} a second"


def has_display() -> bool:
    """Return whether a window would be visible. Without a display, SDL opens an invisible one."""
    if os.environ.get("SDL_VIDEODRIVER") in ("dummy", "offscreen"):
        return False
    return sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))


def require_display(*, hint: str = "") -> None:
    """Raise `InputError` if there is no display, unless the user has set `SDL_VIDEODRIVER`.

    Args:
        hint: An alternative to the window, which is appended to the error message.
    """
    if not (has_display() or os.environ.get("SDL_VIDEODRIVER")):
        message = "there is no display to open a window on"
        raise InputError(f"{message}; {hint}" if hint else message)


def request_quit() -> None:
    """Make `run_window` return at its next frame."""
    pygame.event.post(Event(pygame.QUIT))


def run_window(app: WindowApp) -> None:
    """Open a window and run `app` in it until it is closed.

    Raises:
        InputError: If no window can be opened.
    """
    try:
        pygame.display.init()
        if pygame.display.get_driver() == "offscreen" and not os.environ.get("SDL_VIDEODRIVER"):
            raise pygame.error("the display does not respond")
        screen = pygame.display.set_mode(app.size)
    except pygame.error as error:
        raise InputError(f"no window could be opened: {error}") from None
    pygame.display.set_caption(app.title)
    pygame.key.set_repeat(_KEY_REPEAT_DELAY_MS, _KEY_REPEAT_INTERVAL_MS)
    frame_clock = pygame.time.Clock()
    try:
        while True:
            for event in pygame.event.get():
                if event.type == pygame.QUIT:
                    return
                app.handle_event(event)
            app.advance_time(frame_clock.tick(FRAMES_PER_SECOND) / 1000)
            app.draw(screen)
            pygame.display.flip()
    finally:
        pygame.display.quit()
