"""The composition of an agent from its parts, and one agent step."""

import jax
import jax.numpy as jnp
import numpy as np

from secondsight.agents.agent import Agent, ChangeDetectingAgent, FixationResult, step_agent
from secondsight.agents.detector import DetectorParams
from secondsight.agents.gaze import GazePolicy
from secondsight.agents.update_rule import UpdateRule
from secondsight.core.pytrees import pytree_dataclass
from secondsight.forward_models.grid import GridFamily


@pytree_dataclass
class CountingRule(UpdateRule):
    """Adds the window's length to all prior logits, which changes no prediction."""

    def revise_belief(self, state):
        return state._replace(belief=state.prior_belief + state.evidence.valid.sum())

    def compute_acquisition(self, state, points):
        return jnp.zeros(len(points))


def test_step_agent_with_custom_rule_revises_until_timeout():
    family = GridFamily(colors=3, size=4)
    agent = ChangeDetectingAgent(
        DetectorParams(timeout_steps=2.0), GazePolicy(), CountingRule(family)
    )
    assert isinstance(agent, Agent)

    def step(state, sensation):
        state, result = step_agent(
            agent, state, jax.random.key(0), lambda point: FixationResult(point, sensation)
        )
        return state, (state.detector.steps_since_detection, result.point)

    # A blank belief predicts background, so only the first sensation is a surprise.
    sensations = jnp.array([1, 0, 0])
    state, (window_lengths, points) = jax.lax.scan(step, agent.init(family.blank()), sensations)
    assert window_lengths.tolist() == [1, 2, 0]
    np.testing.assert_allclose(state.belief, family.blank() + 3)
    np.testing.assert_array_equal(state.memory.points[:3], points[::-1])
