"""Adapts a user's agent, written in plain Python, to the `Agent` protocol that studies evaluate."""

from collections.abc import Callable
from typing import NamedTuple, Protocol, SupportsInt, cast, runtime_checkable

import numpy as np
from jaxtyping import Float, PRNGKeyArray
from numpy.typing import ArrayLike

from secondsight.agents.state import NO_TARGET
from secondsight.core.backend import AnyArray
from secondsight.core.errors import InputError
from secondsight.core.validation import implements_protocol, validate_point
from secondsight.forward_models.family import Belief

PROBABILITY_TOLERANCE = 0.001
_REQUIRED_METHODS = ("act", "observe", "expect")


@runtime_checkable
class Predictor(Protocol):
    """An object whose predictions can be scored or recorded."""

    def expect(self, points: np.ndarray, /) -> ArrayLike:
        """Return the probability of each color at each point, of shape [n, colors]."""


@runtime_checkable
class ExternalAgent(Predictor, Protocol):
    """An agent that keeps its own state."""

    def act(self, target: int | None, /) -> ArrayLike:
        """Return a point at which to find the color index `target` or, with None, to learn."""

    def observe(self, point: np.ndarray, sensation: int, /) -> None:
        """Update the state from one fixation."""


class ExternalAgentState(NamedTuple):
    """The state of an `ExternalAgentAdapter`.

    Attributes:
        agent: The user's agent, which each step mutates.
        belief: None, since that agent's representation is unknown.
    """

    agent: ExternalAgent
    belief: None = None


class ExternalAgentAdapter(NamedTuple):
    """An `Agent` that forwards to a user's agent and validates its results. It cannot be compiled.

    Attributes:
        factory: Creates an `ExternalAgent` from an initial belief.
        color_count: The size of the palette.
    """

    factory: Callable[[Belief], object]
    color_count: int

    def init(self, belief: Belief) -> ExternalAgentState:
        """Create the user's agent.

        Raises:
            InputError: If it lacks a method of `ExternalAgent`.
        """
        agent = self.factory(belief)
        if implements_protocol(agent, ExternalAgent):
            return ExternalAgentState(agent)
        missing_name = next(name for name in _REQUIRED_METHODS if not hasattr(agent, name))
        raise InputError(f"the agent's factory gave {agent!r:.80}, which has no {missing_name}()")

    def act(
        self, state: ExternalAgentState, key: PRNGKeyArray, target: SupportsInt
    ) -> tuple[ExternalAgentState, Float[np.ndarray, "2"]]:
        """Return the agent's point, clipped to the field. `key` is unused."""
        index = int(target)
        point = state.agent.act(None if index == NO_TARGET else index)
        return state, validate_point(point, "the agent's fixation", limit=np.inf).clip(-1, 1)

    def observe(
        self, state: ExternalAgentState, point: AnyArray, sensation: SupportsInt
    ) -> ExternalAgentState:
        """Pass a copy of the fixation to the agent."""
        state.agent.observe(np.array(point), int(sensation))
        return state

    def expect(self, state: ExternalAgentState, points: AnyArray) -> Float[np.ndarray, "n colors"]:
        """Return the agent's validated color probabilities."""
        return query_probabilities(state.agent, points, self.color_count)


def query_probabilities(
    agent: object, points: ArrayLike, color_count: int
) -> Float[np.ndarray, "n colors"]:
    """Call `expect` on a user's `Predictor`, with a copy of `points` that it may modify.

    Raises:
        InputError: If the result has the wrong shape, or values that are not probabilities.
    """
    query_points = np.array(points, np.float32)
    expected_shape = (len(query_points), color_count)
    probabilities = np.asarray(cast(Predictor, agent).expect(query_points), float)
    is_in_range = (abs(probabilities - 0.5) <= 0.5 + PROBABILITY_TOLERANCE).all()
    if probabilities.shape != expected_shape or not is_in_range:
        raise InputError(
            f"expect() must give probabilities, of shape {expected_shape}; "
            f"got {probabilities.shape} with {'valid' if is_in_range else 'invalid'} values"
        )
    return probabilities
