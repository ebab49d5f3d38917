"""The first-order network's gaze."""

import jax
import jax.numpy as jnp

from secondsight.agents.coverage import CoveragePolicy
from secondsight.agents.history_network import HistoryAgent
from secondsight.core.fixations import Fixations
from secondsight.forward_models.grid import GridFamily

FAMILY = GridFamily()


def test_history_agent_with_coverage_avoids_fixated_region():
    agent = HistoryAgent(FAMILY, coverage=CoveragePolicy(edge_weight=0.0))
    points = jnp.array([[-0.5, 0.0], [0.5, 0.0]])

    @jax.jit
    def score_after_fixation():
        state = agent.init(FAMILY.blank())
        state = state.push_fixation(FAMILY, points[0] + 0.05, jnp.array(0))
        return agent.score_candidates(state._replace(memory=Fixations.init_empty(1)), points)

    fixated_score, other_score = score_after_fixation()
    assert fixated_score < 0.9 * other_score
