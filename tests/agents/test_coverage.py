"""The coverage gaze, with a fixed prediction in place of an agent."""

import jax
import jax.numpy as jnp
import numpy as np

from secondsight.agents.coverage import NODES, CoveragePolicy, CoverageState
from secondsight.agents.gaze import CANDIDATE_COUNT, sample_candidates

SQUARE_HALF_SIDE = 0.173  # 3% of the field


def predict_background(count):
    return jax.nn.one_hot(jnp.zeros(count, int), 3)


@jax.jit
def run_gaze(keys):
    def fixate(state, key):
        points = sample_candidates(key)
        scores = CoveragePolicy().score_points(state, predict_background(CANDIDATE_COUNT), points)
        point = points[scores.argmax()]
        return state.record_fixation(point, jnp.int32(0)), point

    return jax.lax.scan(fixate, CoverageState.init_stale(predict_background(len(NODES))), keys)[1]


def test_score_points_finds_small_square_sooner_than_uniform_gaze_in_every_region():
    points = np.asarray(run_gaze(jax.random.split(jax.random.key(0), 400)))
    for center in [(0, 0), (0.8, 0), (-0.8, 0.8), (0.4, -0.4)]:
        hit_steps = np.flatnonzero(abs(points - center).max(axis=1) < SQUARE_HALF_SIDE)
        start_steps = np.arange(hit_steps[-1])
        delays = hit_steps[np.searchsorted(hit_steps, start_steps)] - start_steps + 1
        assert delays.mean() < 1 / 0.03, center
