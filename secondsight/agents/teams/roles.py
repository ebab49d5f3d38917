"""Decides from the members' state vectors whether to hold a debate, and who takes each role."""

import jax
import numpy as np
from jaxtyping import Array, Float
from scipy.optimize import linear_sum_assignment

from secondsight.agents.introspection import compute_state_vector, init_monitor, update_monitor
from secondsight.agents.state import AgentState
from secondsight.agents.teams.pooling import Members
from secondsight.core.fixations import Fixations
from secondsight.core.state_vector import PARTS_BY_DIMENSION, StateVector
from secondsight.forward_models.family import Belief
from secondsight.metacog.monitoring.calibrator import Calibrator
from secondsight.metacog.monitoring.gate import Gate

ROLE_WEIGHTS: dict[str, dict[str, float]] = {
    "expert": {"correctness": 2, "match": 3, "conflict": -2},
    "critic": {"match": 1, "conflict": 3, "affect": 2},
    "evaluator": {"correctness": 1, "affect": -1},
    "synthesizer": {"importance": 1, "conflict": -1},
    "generalist": {"match": -1},
}
"""A member's fit for each role, as weights on the dimensions of its state vector."""

DEBATE_GATE_WEIGHTS = {"conflict": 1.0, "affect": 1.0}
DEBATE_GATE_THRESHOLD = 0.18


def compute_reactions(
    calibrator: Calibrator, members: Members, point: Float[Array, "2"]
) -> Float[Array, "members features"]:
    """Return each member's state vector, had it sensed the most confident report at `point`."""
    family = calibrator.family
    reports = members.compute_reports(calibrator, point[None])[:, 0]
    reported_color = reports.max(axis=0).argmax()

    def compute_reaction(belief: Belief, fixations: Fixations) -> Float[Array, "features"]:
        state = AgentState.from_belief(belief)._replace(memory=fixations)
        state = state.push_fixation(point, reported_color)
        monitor = update_monitor(calibrator, init_monitor(family, belief), state)
        return compute_state_vector(family, monitor, state)

    return jax.vmap(compute_reaction)(members.beliefs, members.fixations)


def should_debate(reactions: Float[np.ndarray, "members features"]) -> bool:
    """Return whether the mean of the members' state vectors shows enough conflict and affect."""
    gate = Gate.from_dimension_weights(DEBATE_GATE_WEIGHTS, DEBATE_GATE_THRESHOLD)
    return bool(gate.is_open(jax.device_put(reactions.mean(axis=0))))


def assign_roles(reactions: Float[np.ndarray, "members features"]) -> dict[str, int]:
    """Return a different member's index for each role, maximizing the sum of their fits."""
    member_dimensions = [
        list(StateVector.from_values(values, thinking=False).dimensions.values())
        for values in reactions
    ]
    role_weights = [
        [weights.get(dimension, 0) for dimension in PARTS_BY_DIMENSION]
        for weights in ROLE_WEIGHTS.values()
    ]
    fits = np.array(role_weights) @ np.transpose(member_dimensions)
    _, member_indexes = linear_sum_assignment(fits, maximize=True)
    return dict(zip(ROLE_WEIGHTS, member_indexes.tolist(), strict=True))
