"""The ways in which a policy can predict the effect of an operator: with M, or by lookup."""

from collections.abc import Callable
from typing import Protocol, runtime_checkable

import numpy as np
from jaxtyping import Float

from secondsight.api.agent import StatefulAgent
from secondsight.api.external_agent import Predictor
from secondsight.core.edits import Move, Recolor, Remove
from secondsight.core.palette import BACKGROUND
from secondsight.forward_models.family import Belief

PointedOperator = Remove | Recolor | Move
Points = Float[np.ndarray, "n 2"]
Probabilities = Float[np.ndarray, "n colors"]

_MIN_FOREGROUND_PROBABILITY = 1e-6


@runtime_checkable
class OperatorRecorder(Protocol):
    """Follows the operators that a policy applies to the scene."""

    def record_move(self, move: Move) -> None:
        """Update the memory or the belief after `move`."""

    def record_removal(self, removal: Remove, color: int) -> None:
        """Update it after removing an object of `color` that covered the last moved one."""


@runtime_checkable
class OperatorModel(OperatorRecorder, Protocol):
    """Predicts the effects of operators on the scene that one agent believes."""

    def would_see(self, operator: PointedOperator, points: Points) -> Probabilities:
        """Return the probability of each color at each of `points` after `operator`."""


class EditorModel:
    """An `OperatorModel` that edits the weights of F.

    Args:
        agent: Holds the belief.
        apply: M, with the signature of `Mind.apply`.
        expect: F, with the signature of `Mind.expect`.
    """

    def __init__(
        self,
        agent: StatefulAgent,
        *,
        apply: Callable[[Belief, PointedOperator], Belief],
        expect: Callable[[Belief, Points], Probabilities],
    ) -> None:
        self._agent = agent
        self._apply = apply
        self._expect = expect
        self._last_move: tuple[Belief, Move] | None = None

    def would_see(self, operator: PointedOperator, points: Points) -> Probabilities:
        """Run M forward, and then F."""
        return self._expect(self._apply(self._agent.belief, operator), points)

    def record_move(self, move: Move) -> None:
        """Replace the agent's belief by M's result."""
        belief = self._agent.belief
        self._last_move = belief, move
        self._agent.adopt_belief(self._apply(belief, move), displacement=move.by)

    def record_removal(self, removal: Remove, color: int) -> None:
        """Apply the removal before the last move, where the order in depth does not matter."""
        assert self._last_move is not None
        belief, move = self._last_move
        if self._expect(belief, np.array([removal.at], np.float32)).argmax() == color:
            belief = self._apply(belief, removal)
            self._last_move = belief, move
            self._agent.adopt_belief(self._apply(belief, move))


class LookupModel:
    """An `OperatorModel` without M: it queries the unedited scene, at the points that matter.

    It takes everything in the color at the operator's point for one object, with background below.
    """

    def __init__(self, agent: Predictor) -> None:
        self._agent = agent

    def would_see(self, operator: PointedOperator, points: Points) -> Probabilities:
        """Combine the colors at the operator's point, at `points` and at their sources."""
        sources = points - np.float32(operator.by) if isinstance(operator, Move) else points
        queries = np.concatenate([[operator.at], points, sources.clip(-1, 1)], dtype=np.float32)
        pointed, present, arriving = np.split(
            np.array(self._agent.expect(queries)), [1, 1 + len(points)]
        )
        pointed[:, BACKGROUND] = 0
        pointed /= max(pointed.sum(), _MIN_FOREGROUND_PROBABILITY)
        leaving = present * pointed
        result = present - leaving
        vacated_color = operator.color if isinstance(operator, Recolor) else BACKGROUND
        result[:, vacated_color] += leaving.sum(axis=1)
        if not isinstance(operator, Move):
            return result
        arriving *= pointed
        return arriving + (1 - arriving.sum(axis=1, keepdims=True)) * result

    def record_move(self, move: Move) -> None:
        """Pass `move` to an agent that is an `OperatorRecorder`. Any other must sense it."""
        if isinstance(self._agent, OperatorRecorder):
            self._agent.record_move(move)

    def record_removal(self, removal: Remove, color: int) -> None:
        """Pass `removal` on in the same way."""
        if isinstance(self._agent, OperatorRecorder):
            self._agent.record_removal(removal, color)
