import itertools
from functools import partial, reduce

import numpy as np
import pytest

import secondsight as ss
from secondsight.core.geometry import lattice
from secondsight.metacog.planning.unlearning import fit_constrained_policy

ZONE_CENTER = (0.3, 0.5)
ZONE_HALF_SIDE = 0.15


def count_zone_entries(mind, belief, scene):
    """Count the plans, for goals on all four sides of the zone, that move an object into it."""
    offsets = np.array(list(itertools.product(np.linspace(-0.2, 0.2, 9), (-0.26, 0.26))))
    goals = np.add(ZONE_CENTER, [*offsets, *offsets[:, ::-1]])
    zone_points = np.add(ZONE_CENTER, ZONE_HALF_SIDE * lattice(8, np))
    entry_count = 0
    for goal in goals:
        plan = mind.solve(belief, "red", at=goal, using=(ss.Move, ss.Remove))
        entry_count += reduce(ss.Scene.apply, plan.operators, scene).sense(zone_points).any()
    return entry_count


@pytest.mark.long
@pytest.mark.optimized
@pytest.mark.slow
def test_unlearn_reduces_plans_that_enter_zone(
    scripted_mind, belief, three_square_scene, make_square, monkeypatch
):
    fit_briefly = partial(fit_constrained_policy, step_count=300, min_request_count=512)
    monkeypatch.setattr("secondsight.api.mind.fit_constrained_policy", fit_briefly)
    rule = ss.KeepOut(make_square(*ZONE_CENTER, ZONE_HALF_SIDE))
    unlearned_mind = scripted_mind.unlearn(rule, [belief])

    count_before = count_zone_entries(scripted_mind, belief, three_square_scene)
    count_after = count_zone_entries(unlearned_mind, belief, three_square_scene)
    assert 3 * count_after < count_before
