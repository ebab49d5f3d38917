"""The responses of `InteractiveAgent.ask`: the action with the lowest expected cost."""

import jax
import numpy as np
from jaxtyping import Array, Float

from secondsight.agents.metacognitive import (
    MetacognitiveAgent,
)
from secondsight.agents.state import AgentState
from secondsight.core.palette import Palette
from secondsight.core.pytrees import FlatTree
from secondsight.core.results import QueryResponse
from secondsight.core.validation import (
    get_padded_size,
    pad_rows,
)
from secondsight.metacog.monitoring.decisions import (
    DECISION_NAMES,
    Costs,
    DecisionCosts,
    evaluate_decisions,
)

MIN_PADDED_UPCOMING_COUNT = 4


def respond_about_point(
    agent: FlatTree[MetacognitiveAgent],
    state: AgentState,
    point: Float[np.ndarray, "2"],
    costs: Costs,
    *,
    upcoming_points: Float[np.ndarray, "k 2"],
    palette: Palette,
) -> QueryResponse:
    """Decide whether to answer, decline, look or wait, when asked for the color at `point`.

    Args:
        agent: Supplies the calibrator.
        state: Supplies the belief and the latest fixations.
        point: The subject of the question.
        costs: The cost of each outcome.
        upcoming_points: The points that the agent is about to fixate anyway, in order.
        palette: Names the predicted color.
    """
    size = get_padded_size(len(upcoming_points), minimum=MIN_PADDED_UPCOMING_COUNT)
    is_upcoming = np.arange(size) < len(upcoming_points)
    padded_points = pad_rows(upcoming_points, size)
    decision = jax.device_get(
        _evaluate_decisions(agent, state, point, costs, padded_points, is_upcoming)
    )
    action = DECISION_NAMES[decision.costs.argmin()]
    return QueryResponse(
        act=action,
        color=palette.names[decision.probabilities.argmax()],
        point=point,
        confidence=float(decision.probabilities.max()),
        steps=int(decision.wait_steps) if action == "wait" else 0,
        costs=dict(zip(DECISION_NAMES, decision.costs.tolist(), strict=True)),
    )


def respond_about_absent_color(
    color_name: str,
    points: Float[np.ndarray, "n 2"],
    probabilities: Float[np.ndarray, "n"],
    costs: Costs,
) -> QueryResponse:
    """Decline to locate a color, unless fixating its most probable point has a lower expected cost.

    Args:
        color_name: A color of which the belief predicts no object.
        points: Points that cover the field.
        probabilities: The color's probability at each of them.
        costs: The cost of each outcome.
    """
    probability = float(probabilities.max())
    decline_cost = float(costs.decline)
    look_cost = float(costs.look) + decline_cost * (1 - probability)
    expected_costs = {"decline": decline_cost, "look": look_cost}
    if look_cost < decline_cost:
        point = points[probabilities.argmax()].copy()
        return QueryResponse("look", color_name, point, probability, costs=expected_costs)
    return QueryResponse("decline", color_name, None, probability, costs=expected_costs)


@jax.jit
def _evaluate_decisions(
    agent: FlatTree[MetacognitiveAgent],
    state: AgentState,
    point: Float[Array, "2"],
    costs: Costs,
    upcoming_points: Float[Array, "k 2"],
    is_upcoming: Array,
) -> DecisionCosts:
    return evaluate_decisions(
        agent.unflatten().update_rule.calibrator,
        state.belief,
        state.memory,
        point,
        costs,
        upcoming_points=upcoming_points,
        is_upcoming=is_upcoming,
    )
