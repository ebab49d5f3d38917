"""The play window, with a real agent process."""

from contextlib import closing

import numpy as np
import pygame
import pytest

import secondsight as ss
from secondsight.core.geometry import lattice
from secondsight.envs.polygons import survey
from secondsight.viewer.agent_process import AgentClient
from secondsight.viewer.drawing import to_screen
from secondsight.viewer.play import PlayWindow

# Points of `three_square_scene`.
RED_POINT = (-0.5, 0.5)
BLUE_POINT = (0.5, -0.5)
GREEN_POINT = (-0.5, -0.5)
BACKGROUND_POINT = (0.5, 0.5)


def get_believed_color(belief_image, point):
    nearest_cell = ((lattice(64, np) - point) ** 2).sum(axis=1).argmin()
    return belief_image.colors.ravel()[nearest_cell]


@pytest.mark.long
@pytest.mark.slow
def test_play_session_end_to_end(run_script, events, three_square_scene, tmp_path):
    """This is one test because the agent's process takes long to compile."""
    existing_path = tmp_path / "scene-1.json"
    existing_path.write_text("earlier scene")

    def get_position(point):
        return tuple(map(round, to_screen(tuple(map(float, point)), app.panels.rects.scene)))

    def drag_through(*points):
        return events.drag_through([get_position(point) for point in points])

    def select_color(color):
        return events.click_at(app.swatches[color].center)

    def press_key_at(key, point):
        return events.move_pointer(get_position(point)) + events.press_key(key)

    def edit_scene():
        yield select_color(4)
        yield drag_through((0.2, 0.2), (0.8, 0.2), (0.8, 0.8), (0.2, 0.8))
        yield events.click_at(get_position(RED_POINT))
        yield drag_through(BLUE_POINT, (0.3, -0.5), (0.1, -0.5))
        yield events.click_at(get_position(GREEN_POINT), button=pygame.BUTTON_RIGHT)
        yield events.click_at(get_position((0, 0.95)))
        points = np.float32([BACKGROUND_POINT, RED_POINT, BLUE_POINT, (0.1, -0.5), GREEN_POINT])
        assert survey(app.editor.arrays, points).tolist() == [4, 4, 0, 3, 0]

        shift_down, shift_up = events.press_key(pygame.K_LSHIFT)
        triangle_events = drag_through(BACKGROUND_POINT, (0.9, 0.5), (0.9, 0.9))
        yield [shift_down, *select_color(6), *triangle_events, shift_up]
        yield events.press_key(pygame.K_s)
        assert ss.Scene.load(tmp_path / "scene-2.json").sense([(0.7, 0.6)]).tolist() == [6]
        assert existing_path.read_text() == "earlier scene"
        yield events.press_key(pygame.K_z) * 9
        assert app.editor.scene == three_square_scene

    def query_agent():
        yield lambda: client.fixation_count > 3
        yield press_key_at(pygame.K_w, RED_POINT)
        yield lambda: not client.has_pending_query
        fixation_count = client.fixation_count
        yield lambda: client.fixation_count > fixation_count + 3
        yield events.press_key(pygame.K_SPACE)
        removal = client.predicted_edit
        assert removal.description == "Remove the red thing, and it would see background here"
        assert get_believed_color(removal.belief_image, RED_POINT) == 0

        yield select_color(3) + press_key_at(pygame.K_h, BACKGROUND_POINT)
        yield lambda: not client.has_pending_query
        plan = client.predicted_edit
        assert plan.description.startswith("To see blue here: move the blue thing up")
        assert get_believed_color(plan.belief_image, BACKGROUND_POINT) == 3

        yield press_key_at(pygame.K_e, RED_POINT)
        yield lambda: client.operator_previews
        yield []
        colors_by_description = {
            preview.description: get_believed_color(preview.belief_image, RED_POINT)
            for preview in client.operator_previews
        }
        assert colors_by_description["remove it"] == 0
        assert colors_by_description["make it blue"] == 3
        assert len(client.operator_previews) == 7 + len(ss.Mind.load().codes)
        yield events.press_key(pygame.K_ESCAPE)
        assert not client.operator_previews

    def has_sensed_recolored_square():
        step = client.steps[-1]
        return step.sensation == 3 and abs(step.point - RED_POINT).max() < 0.01

    def has_explained_recoloring():
        edit = client.predicted_edit
        return edit is not None and edit.description == "Make the red thing blue"

    def surprise_agent():
        recolor_events = events.click_at(get_position(RED_POINT))
        yield recolor_events + events.press_key(pygame.K_g) + events.press_key(pygame.K_SPACE)
        yield has_sensed_recolored_square
        yield events.press_key(pygame.K_g)
        yield has_explained_recoloring
        yield lambda: client.steps[-1].error_rate < 0.04

    def show_network():
        yield events.press_key(pygame.K_n)
        yield lambda: client.network_diagram is not None
        assert client.network_diagram.size == app.panels.rects.belief.size
        assert client.network_diagram.getbbox()

    def run_session():
        yield from edit_scene()
        yield from query_agent()
        yield from surprise_agent()
        yield from show_network()

    with closing(AgentClient(None, three_square_scene)) as client:
        app = PlayWindow(three_square_scene, client, output_directory=tmp_path, has_units=True)
        run_script(app, run_session())
