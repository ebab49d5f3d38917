import numpy as np
import pytest

import secondsight as ss
from secondsight.metacog.reasoning.maieutic import (
    FIRST_ENDPOINT,
    SECOND_ENDPOINT,
    PairwiseClaims,
    infer_same_object,
)


def test_infer_same_object_overrules_direct_answer_and_drops_inconsistent_waypoint():
    points = np.arange(10.0).reshape(5, 2) / 10
    affirmed = np.ones((5, 5))
    affirmed[FIRST_ENDPOINT, SECOND_ENDPOINT] = 0.2
    denied = 1 - affirmed
    # Every claim about the last of the three waypoints is both affirmed and denied.
    denied[4, :] = 1
    denied[:, 4] = 1

    actual = infer_same_object(PairwiseClaims(points, affirmed, denied, same_color=np.ones((5, 5))))
    assert actual.holds
    assert actual.support == pytest.approx(-0.6)
    assert len(actual.because) == 2


@pytest.mark.slow
def test_one_thing_distinguishes_objects_of_one_color(mind, make_square, sample_points):
    first_center = (-0.5, 0.5)
    second_center = (0.5, -0.5)
    scene = ss.Scene([ss.Polygon("red", make_square(*at)) for at in (first_center, second_center)])
    belief = mind.learn(sample_points, scene.sense(sample_points))
    assert mind.one_thing(belief, (-0.7, 0.7), (-0.3, 0.3)).holds
    assert not mind.one_thing(belief, first_center, second_center).holds
    assert "are not one thing" in str(mind.one_thing(belief, first_center, (0.5, 0.5)))
