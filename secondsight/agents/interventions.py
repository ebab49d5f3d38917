"""Updates an agent's state after it has changed the scene itself, so that it is not surprised."""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from secondsight.agents.agent import Agent, ChangeDetectingAgent
from secondsight.agents.state import AgentState
from secondsight.core.fixations import Fixations
from secondsight.core.palette import BACKGROUND
from secondsight.core.precision import use_32_bit
from secondsight.forward_models.family import Belief, predict_colors


@use_32_bit
def adopt_belief(
    agent: Agent, state: AgentState, belief: Belief, displacement: Float[Array, "2"]
) -> AgentState:
    """Replace the agent's belief by the predicted result of its own move or removal.

    Any evidence window is closed first. A remembered fixation whose prediction changes would undo
    the operator if it were replayed, so it follows the moved object or is dropped.

    Args:
        agent: A `ChangeDetectingAgent`.
        state: Its state.
        belief: The result of applying the operator to `state.belief`.
        displacement: That of a move, or zero for a removal.
    """
    assert isinstance(agent, ChangeDetectingAgent)
    family = agent.family
    expired_agent = replace(agent, detector=replace(agent.detector, timeout_steps=0.0))
    state = jax.lax.cond(
        state.detector.is_window_open,
        expired_agent.close_expired_window,
        lambda state: state,
        state,
    )

    def find_unchanged(fixations: Fixations) -> Bool[Array, " rows"]:
        before = predict_colors(family, state.belief, fixations.points)
        return predict_colors(family, belief, fixations.points) == before

    buffer = state.replay_buffer
    if buffer is not None:
        fixations = buffer.fixations
        is_unchanged = find_unchanged(fixations)
        moved_points = fixations.points + displacement[None]
        is_moved = ~is_unchanged & (fixations.sensations != BACKGROUND)
        is_moved &= predict_colors(family, belief, moved_points) == fixations.sensations
        is_moved &= abs(moved_points).max(axis=1) <= 1
        points = jnp.where(is_moved[:, None], moved_points, fixations.points)
        fixations = fixations._replace(points=points).apply_mask(is_unchanged | is_moved)
        buffer = buffer._replace(fixations=fixations)

    inference = state.inference
    if inference is not None:
        inference = inference._replace(is_latest_included=jnp.array(False))
    # The valid rows of the memory must come first.
    memory = state.memory.apply_mask(jnp.cumsum(~find_unchanged(state.memory)) == 0)
    return state._replace(
        belief=belief, prior_belief=belief, memory=memory, replay_buffer=buffer, inference=inference
    )
