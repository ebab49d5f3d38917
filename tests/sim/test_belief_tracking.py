import gymnasium
import numpy as np
import pytest

import secondsight as ss
from secondsight.core.geometry import lattice
from secondsight.sim.belief_tracking import add_observer_beliefs, describe_operator


def test_add_observer_beliefs_learns_from_recorded_fixations(mind, three_square_scene):
    env = gymnasium.make("secondsight/Map-v0", scene=three_square_scene, change_rate=0)
    recorder = ss.RecordEpisodes(env, None)
    recorder.reset(seed=0)
    for point in lattice(8, np):
        recorder.step([*point, *[0] * 7])
    assert recorder.episode.steps[-1].snapshot is None
    steps = add_observer_beliefs(recorder.episode, mind).steps
    assert steps[-1].error_rate < steps[0].error_rate / 2


@pytest.mark.parametrize(
    ("operator", "expected"),
    [
        (ss.Remove((0.5, -0.5)), "remove the blue thing"),
        (ss.Move((-0.5, 0.5), (0.3, -0.3)), "move the red thing down and right"),
        (ss.Recolor((-0.5, -0.5), "orange"), "make the green thing orange"),
        (ss.Remove((0.6, 0.6)), "remove what is there"),
    ],
)
def test_describe_operator_names_believed_color(mind, belief, operator, expected):
    assert describe_operator(mind, belief, operator) == expected
