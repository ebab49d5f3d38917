import jax
import numpy as np
import pytest

from secondsight.envs.transforms import ChangeKind
from secondsight.envs.worlds import World
from secondsight.sim.logs import generate_log

pytestmark = pytest.mark.slow


def test_generate_log_omits_impossible_changes():
    world = World(polygon_count_range=(2, 2), kinds=("remove",))
    _, ground_truth = generate_log(jax.random.key(0), world, change_count=6, noise=0.0)
    np.testing.assert_array_equal(ground_truth.kinds, [ChangeKind.REMOVE] * 2)


def test_generate_log_follows_rule():
    world = World(kinds=("remove",), rule="alternate")
    _, ground_truth = generate_log(jax.random.key(0), world, change_count=6, noise=0.0)
    np.testing.assert_array_equal(ground_truth.kinds, [ChangeKind.REMOVE, ChangeKind.ADD] * 3)
