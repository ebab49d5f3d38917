"""`FrameLayout`: draws any step of one episode, or of two side by side."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from pygame import Rect, Surface

from secondsight.core.errors import InputError
from secondsight.envs.polygons import Polygons
from secondsight.envs.rendering import Mark
from secondsight.envs.step_summary import format_caption
from secondsight.sim.episode import Episode
from secondsight.viewer.drawing import (
    BACKGROUND_COLOR,
    LINE_HEIGHT,
    MARGIN,
    WINDOW_WIDTH,
    draw_text,
)
from secondsight.viewer.panels import (
    NO_EDIT_MESSAGE,
    TITLE_HEIGHT,
    TRAIL_LENGTH,
    PanelRects,
    Panels,
)
from secondsight.viewer.widgets import RADAR_WIDTH, TIMELINE_HEIGHT, Timeline, draw_radar

CHANGE_NOTICE_STEPS = 10  # how long a change of the scene is pointed out
_TOP_MARGIN = 10
_HEADING_HEIGHT = 24
_HALF_WIDTH_RADAR_HEIGHT = 126
_SAME_SCENE_TOLERANCE = 1e-4


class _EpisodeRects(NamedTuple):
    """The screen rectangles of one episode.

    Attributes:
        panels: The three square panels.
        timeline: The timeline, which is at the bottom.
        radar: The radar chart, or None if there is no room for it.
        description: The text of the predicted edit, or None if it goes below its panel.
        summary: The text of the latest question and answer. It is empty if none was recorded.
    """

    panels: PanelRects
    timeline: Rect
    radar: Rect | None
    description: Rect | None
    summary: Rect


class FrameLayout:
    """Draws the frames of a replay. The shorter of two episodes stays at its last step.

    Attributes:
        palette: The colors of the first episode.
        step_count: The length of the longest episode.
        change_steps: The indexes of the steps that are the first in a changed scene.
        timelines: One timeline for each episode.
        size: The width and height of a frame, which are even, as video codecs require.
    """

    def __init__(self, episodes: Sequence[Episode]) -> None:
        """Lay out one episode or two, or raise `InputError` if two are in different scenes."""
        if len(episodes) == 2:
            _check_same_scenes(*episodes)
        self.palette = episodes[0].palette
        self.step_count = max(len(episode.steps) for episode in episodes)
        self.change_steps = max((episode.change_steps for episode in episodes), key=len)
        max_error_rate = max(step.error_rate for episode in episodes for step in episode.steps)

        is_comparison = len(episodes) > 1
        has_summaries = any(step.summary for episode in episodes for step in episode.steps)
        self._views = []
        for column, episode in enumerate(episodes):
            if is_comparison:
                rects = _arrange_half_width(column, has_summaries=has_summaries)
            else:
                rects = _arrange_full_width(episode, has_summaries=has_summaries)
            timeline = Timeline(
                episode, rects.timeline, step_count=self.step_count, min_error_limit=max_error_rate
            )
            self._views.append(_EpisodeView(episode, rects, timeline, has_heading=is_comparison))
        self.timelines = [view.timeline for view in self._views]
        self.size = WINDOW_WIDTH, (rects.timeline.bottom + 12) // 2 * 2

    def draw(self, surface: Surface, step_index: int) -> None:
        """Draw the whole frame of `step_index`."""
        surface.fill(BACKGROUND_COLOR)
        for view in self._views:
            view.draw(surface, step_index)


class _EpisodeView:
    """Draws one episode. The agent's name is a heading if `has_heading`, or else in the status."""

    def __init__(
        self, episode: Episode, rects: _EpisodeRects, timeline: Timeline, *, has_heading: bool
    ) -> None:
        self.timeline = timeline
        self._episode = episode
        self._rects = rects
        self._has_heading = has_heading
        self._panels = Panels(episode.palette, rects.panels)
        self._change_steps = episode.change_steps
        self._returns = list(accumulate(step.reward for step in episode.steps))
        self._has_rewards = any(self._returns)
        self._summary_steps = [index for index, step in enumerate(episode.steps) if step.summary]

    def draw(self, surface: Surface, step_index: int) -> None:
        steps = self._episode.steps
        step_index = min(step_index, len(steps) - 1)
        marks = self._draw_summary(surface, step_index)
        self._draw_panels(surface, step_index, marks)

        agent_name = str(self._episode.about.get("agent", ""))
        status = f"Fixation {step_index + 1} of {len(steps)}"
        if self._has_rewards:
            status += f", return {self._returns[step_index]:.4g}"
        if self._has_heading:
            rect = self.timeline.rect
            position = (rect.left, _TOP_MARGIN)
            draw_text(
                surface, agent_name, position, font_size=16, is_bold=True, max_width=rect.width
            )
        else:
            status += f" ({agent_name})"
        self.timeline.draw(surface, step_index, status)

    def _draw_summary(self, surface: Surface, step_index: int) -> tuple[Mark, ...]:
        """Write the latest question with its answer and reward, and return its marks."""
        summary_count = bisect_right(self._summary_steps, step_index)
        if not summary_count:
            return ()
        summary_index = self._summary_steps[summary_count - 1]
        step = self._episode.steps[summary_index]
        assert step.summary is not None
        rect = self._rects.summary
        draw_text(
            surface,
            f"Fixation {summary_index + 1}: {format_caption(step.summary, step.reward)}",
            rect.topleft,
            max_width=rect.width,
            max_lines=rect.height // LINE_HEIGHT,
        )
        return step.summary.marks

    def _draw_panels(self, surface: Surface, step_index: int, marks: Sequence[Mark]) -> None:
        about = self._episode.about
        step = self._episode.steps[step_index]
        snapshot = step.snapshot
        trail = self._episode.steps[max(step_index + 1 - TRAIL_LENGTH, 0) : step_index + 1]
        self._panels.draw_scene(
            surface,
            step.scene,
            trail,
            has_recent_change=self._has_recent_change(step_index),
            marks=marks,
        )
        self._panels.draw_belief(
            surface,
            step,
            title=_get_belief_title(about),
            placeholder="No belief was recorded",
        )
        self._panels.draw_prediction(
            surface,
            snapshot.predicted_edit if snapshot else None,
            placeholder=NO_EDIT_MESSAGE if about.get("explained") else "No M was recorded",
            description_rect=self._rects.description,
        )
        if self._rects.radar and snapshot and snapshot.state_vector:
            draw_radar(surface, self._rects.radar, snapshot.state_vector)

    def _has_recent_change(self, step_index: int) -> bool:
        past_change_count = bisect_right(self._change_steps, step_index)
        if not past_change_count:
            return False
        return step_index - self._change_steps[past_change_count - 1] < CHANGE_NOTICE_STEPS


def _get_belief_title(about: Mapping[str, object]) -> str:
    """Say whose belief an episode with the metadata `about` shows."""
    if about.get("onlooker"):
        return "An onlooker's belief"
    return "The task's robot's belief" if about.get("task_robot") else "The agent's own belief"


def _arrange_full_width(episode: Episode, *, has_summaries: bool) -> _EpisodeRects:
    """Put the panels in one row. Below them are any summary, the timeline and any radar chart."""
    panels = PanelRects.from_row(top=_TOP_MARGIN)
    summary_top = panels.prediction.bottom + 2 * LINE_HEIGHT + 8
    summary_height = (LINE_HEIGHT + 8) * has_summaries
    summary = Rect(MARGIN, summary_top, WINDOW_WIDTH - 2 * MARGIN, summary_height)
    top = summary.bottom
    timeline = Rect(MARGIN, top, WINDOW_WIDTH - 2 * MARGIN, TIMELINE_HEIGHT)
    radar = None
    first_snapshot = episode.steps[0].snapshot
    if first_snapshot and first_snapshot.state_vector:
        timeline.width -= RADAR_WIDTH + MARGIN
        radar = Rect(timeline.right + MARGIN, top, RADAR_WIDTH, TIMELINE_HEIGHT)
    return _EpisodeRects(panels, timeline, radar, description=None, summary=summary)


def _arrange_half_width(column: int, *, has_summaries: bool) -> _EpisodeRects:
    """Put the panels in a 2 x 2 grid, whose last cell has the description and the radar chart."""
    width = (WINDOW_WIDTH - 4 * MARGIN) // 2
    size = (width - MARGIN) // 2
    first_left = MARGIN + column * (width + 2 * MARGIN)
    second_left = first_left + size + MARGIN
    first_top = _TOP_MARGIN + _HEADING_HEIGHT + TITLE_HEIGHT
    second_top = first_top + size + 2 * LINE_HEIGHT + 10 + TITLE_HEIGHT
    panels = PanelRects(
        scene=Rect(first_left, first_top, size, size),
        belief=Rect(second_left, first_top, size, size),
        prediction=Rect(first_left, second_top, size, size),
    )
    description = Rect(second_left, second_top, size, size)
    radar_top = description.bottom - _HALF_WIDTH_RADAR_HEIGHT
    summary = Rect(first_left, description.bottom + 4, width, 2 * LINE_HEIGHT * has_summaries)
    return _EpisodeRects(
        panels,
        timeline=Rect(first_left, summary.bottom, width, TIMELINE_HEIGHT),
        radar=Rect(second_left, radar_top, size, _HALF_WIDTH_RADAR_HEIGHT),
        description=description,
        summary=summary,
    )


def _check_same_scenes(first: Episode, second: Episode) -> None:
    """Raise `InputError` unless the episodes have the same scenes, until an agent edits one."""
    shared_step_count = 0
    for first_step, second_step in zip(first.steps, second.steps, strict=False):
        if first_step.follows_operation or second_step.follows_operation:
            break
        shared_step_count += 1
    for step_index in sorted({0, *first.change_steps, *second.change_steps}):
        if step_index >= shared_step_count:
            return
        if not _is_same_scene(first.steps[step_index].scene, second.steps[step_index].scene):
            raise InputError(
                f"the two episodes are in different scenes at fixation {step_index + 1}; record "
                "both with the same seed, split and world"
            )


def _is_same_scene(first: Polygons, second: Polygons) -> bool:
    first_vertices = first.vertices[first.present]
    second_vertices = second.vertices[second.present]
    return (
        first_vertices.shape == second_vertices.shape
        and np.allclose(first_vertices, second_vertices, atol=_SAME_SCENE_TOLERANCE)
        and np.array_equal(first.colors[first.present], second.colors[second.present])
    )
