"""Stateful handles on pure agents, for driving them one step at a time from Python."""

from collections.abc import Callable
from typing import Protocol, runtime_checkable

import jax
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from secondsight.agents.agent import Agent
from secondsight.agents.interventions import adopt_belief
from secondsight.agents.introspection import Introspection
from secondsight.agents.metacognitive import (
    MetacognitiveAgent,
    build_metacognitive_agent,
    introspect_agent,
)
from secondsight.agents.posterior_agent import PosteriorAgent
from secondsight.agents.roster import AGENTS
from secondsight.agents.state import NO_TARGET, AgentState
from secondsight.api.abduction import Abduction, list_explanations
from secondsight.api.gate import resolve_gate
from secondsight.api.operator_codec import OperatorCodec
from secondsight.api.responses import respond_about_absent_color, respond_about_point
from secondsight.core.backend import AnyArray
from secondsight.core.errors import InputError
from secondsight.core.geometry import lattice
from secondsight.core.palette import Palette
from secondsight.core.precision import use_32_bit_methods
from secondsight.core.pytrees import FlatTree
from secondsight.core.raster import (
    REGION_RESOLUTION,
    UNCERTAIN_REGION_RADIUS,
    find_object_centers,
    find_uncertain_regions,
)
from secondsight.core.results import ColorLocation, Explanation, QueryResponse, UncertainRegion
from secondsight.core.state_vector import StateVector
from secondsight.core.validation import (
    MAX_COORDINATE,
    create_key,
    map_points,
    validate_cost,
    validate_integer,
    validate_point,
    validate_points,
    validate_probability,
)
from secondsight.forward_models.family import Belief
from secondsight.metacog.abduction.explanations import WeightedHypotheses, list_hypotheses
from secondsight.metacog.discovery.operators import DiscoveredOperators
from secondsight.metacog.model import Model
from secondsight.metacog.monitoring.decisions import (
    Costs,
)
from secondsight.metacog.monitoring.gate import Gate

MAX_UPCOMING_COUNT = 64
_DEFAULT_COSTS = Costs()
_REGION_POINTS = lattice(REGION_RESOLUTION, np)


def build_agent(
    model: Model, kind: object, gate: object, *, get_learned_gate: Callable[[], Gate]
) -> Agent:
    """Build the pure agent that the arguments of `Mind.agent` describe.

    Args:
        model: F and M.
        kind: A key of `AGENTS`.
        gate: None, or for the metacognitive agent any value that `resolve_gate` accepts.
        get_learned_gate: Is called if `gate` is "learned".

    Raises:
        InputError: If `kind` or `gate` is invalid.
    """
    if not isinstance(kind, str) or kind not in AGENTS:
        raise InputError(f"unknown agent {kind!r:.80}: kind must be one of {', '.join(AGENTS)}")
    if gate is None:
        return AGENTS[kind](model)
    if kind != "metacognitive":
        raise InputError(f"the {kind} agent has no gate, got gate={gate!r:.80}")
    return build_metacognitive_agent(model, gate=resolve_gate(gate, get_learned_gate))


@use_32_bit_methods
class StatefulAgent:
    """A pure agent with its state and its random key. The methods validate their arguments.

    Attributes:
        palette: Converts the color names in arguments.
    """

    def __init__(
        self,
        agent: Agent,
        palette: Palette,
        belief: Belief,
        key: PRNGKeyArray,
        *,
        annotate_belief: Callable[[Belief], Belief] | None = None,
    ) -> None:
        """Start `agent` from `belief`. `annotate_belief` is applied to the property `belief`."""
        self.palette = palette
        self._agent: FlatTree = FlatTree.from_tree(agent)
        self._key = key
        self._annotate_belief = annotate_belief
        self._initial_state = agent.init(belief)
        self._state = self._initial_state

    @property
    def belief(self) -> Belief:
        """The current weights of F."""
        belief = self._state.belief
        return belief if self._annotate_belief is None else self._annotate_belief(belief)

    def act(self, target: object = None) -> Float[np.ndarray, "2"]:
        """Select a point at which to find the color `target` or, with None, to learn."""
        index = None if target is None else np.int32(self.palette.get_index(target))
        self._key, self._state, point = _select_point(self._agent, self._state, self._key, index)
        return np.array(point)

    def observe(self, point: object, sensation: object) -> None:
        """Update the state from one fixation: an (x, y) pair, and a color's name or index."""
        index = np.int32(self.palette.get_index(sensation))
        self._state = _observe_fixation(self._agent, self._state, validate_point(point), index)

    def expect(self, points: object) -> Float[np.ndarray, "n colors"]:
        """Return the probability of each color at each of `points`, of shape [n, 2]."""
        return map_points(
            lambda batch: _predict_probabilities(self._agent, self._state, batch),
            validate_points(points),
        )

    def adopt_belief(self, belief: Belief, *, displacement: object = (0.0, 0.0)) -> None:
        """Take `belief` as the result of the agent's own removal, or move by `displacement`."""
        checked_displacement = validate_point(displacement, "displacement", limit=MAX_COORDINATE)
        self._state = _adopt_belief(self._agent, self._state, belief, checked_displacement)

    def reseed(self, seed: object) -> None:
        """Make all later random choices depend only on the integer `seed`."""
        self._key = create_key(seed)

    def reset(self) -> None:
        """Return to the initial belief, with an empty memory."""
        self._state = self._initial_state


@runtime_checkable
class Reasoner(Protocol):
    """The methods of `Mind` that an `InteractiveAgent` calls."""

    @property
    def model(self) -> Model: ...

    def apply(self, belief: Belief, operator: object) -> Belief: ...

    def abduce(self, belief: Belief, points: object, sensations: object) -> Abduction: ...


@use_32_bit_methods
class InteractiveAgent(StatefulAgent):
    """The metacognitive agent, with queries about its state. No query changes that state."""

    def __init__(
        self,
        agent: MetacognitiveAgent,
        palette: Palette,
        belief: Belief,
        key: PRNGKeyArray,
        *,
        mind: Reasoner,
        codec: OperatorCodec,
        annotate_belief: Callable[[Belief], Belief] | None = None,
    ) -> None:
        """Start `agent` from `belief`. `mind` and its `codec` serve `imagine` and `explain`."""
        super().__init__(agent, palette, belief, key, annotate_belief=annotate_belief)
        self._mind = mind
        self._codec = codec

    @property
    def state_vector(self) -> StateVector:
        """The metacognitive state at the latest fixation, before the belief was updated from it."""
        introspection = jax.device_get(_introspect_state(self._agent, self._state))
        return StateVector.from_values(
            introspection.features, thinking=bool(introspection.is_revised)
        )

    def imagine(self, operator: object) -> Belief:
        """Return the belief that the agent would hold after a named or discovered operator."""
        return self._mind.apply(self._state.belief, operator)

    def explain(self) -> tuple[Explanation, ...]:
        """Return hypotheses about the open evidence window's change, the most probable first."""
        inference = self._state.inference
        if inference is not None and inference.is_latest_included:
            operators = self._mind.model.operators
            hypotheses = _list_hypotheses(self._agent, operators, self._state)
            return list_explanations(operators, self._codec, hypotheses)
        evidence = jax.device_get(self._state.evidence)
        if not evidence.valid.any():
            return (Explanation(kind=None, probability=1.0, operator=None),)
        oldest_first = np.flatnonzero(evidence.valid)[::-1]
        points = evidence.points[oldest_first]
        sensations = evidence.sensations[oldest_first]
        return self._mind.abduce(self._state.prior_belief, points, sensations).explanations

    def forecast(self, steps: object) -> float:
        """Return the probability that the scene changes within the next `steps` fixations."""
        estimator = jax.device_get(self._state.rule_state.change_rate)
        return float(estimator.predict_change_probability(validate_integer(steps, "steps")))

    def ask(
        self,
        about: object,
        *,
        error: object = _DEFAULT_COSTS.error,
        look: object = _DEFAULT_COSTS.look,
        decline: object = _DEFAULT_COSTS.decline,
        coming: object = (),
        delay: object = _DEFAULT_COSTS.delay,
        noise: object = 0.0,
    ) -> QueryResponse:
        """Ask for the color at a point, or for the location of the object of a color.

        Args:
            about: An (x, y) pair, or a color's name or index.
            error: The cost of a wrong answer.
            look: The cost of one more fixation.
            decline: The cost of not answering.
            coming: Up to 64 points that the agent is about to fixate anyway, in order.
            delay: The cost of waiting for each of those fixations.
            noise: The probability that a fixation senses a wrong color.

        Returns:
            The action with the lowest expected cost, or a request to clarify which object is meant.

        Raises:
            InputError: If an argument is invalid.
        """
        costs = Costs(
            error=validate_cost(error, "error"),
            look=validate_cost(look, "look"),
            decline=validate_cost(decline, "decline"),
            delay=validate_cost(delay, "delay"),
            noise=validate_probability(noise, "noise"),
        )
        upcoming_points = validate_points(coming, "coming")
        if len(upcoming_points) > MAX_UPCOMING_COUNT:
            raise InputError(
                f"coming takes at most {MAX_UPCOMING_COUNT} points, got {len(upcoming_points)}"
            )
        if np.isscalar(about) or getattr(about, "shape", None) == ():
            color = self.palette.get_index(about)
            name = self.palette.names[color]
            objects = self.things(color)
            if not objects:
                probabilities = self.expect(_REGION_POINTS)[:, color]
                return respond_about_absent_color(name, _REGION_POINTS, probabilities, costs)
            if len(objects) > 1:
                confidence = max(location.confidence for location in objects)
                return QueryResponse("clarify", name, None, confidence, options=objects)
            about = objects[0].point
        return respond_about_point(
            self._agent,
            self._state,
            validate_point(about, "a question's point"),
            costs,
            upcoming_points=upcoming_points,
            palette=self.palette,
        )

    def things(self, color: object) -> tuple[ColorLocation, ...]:
        """Return each separate object of `color` that the belief predicts, the largest first."""
        index = self.palette.get_index(color)
        probabilities = self.expect(_REGION_POINTS)
        return tuple(
            ColorLocation(_REGION_POINTS[cell].copy(), float(probabilities[cell, index]))
            for cell in find_object_centers(probabilities.argmax(axis=1) == index)
        )

    def needs(self, most: object = 3, above: object = 0.1) -> tuple[UncertainRegion, ...]:
        """Return the regions with the highest expected error rate, where fixations help most.

        Args:
            most: The maximum number of regions.
            above: The error rate that a region must exceed.
        """
        max_count = validate_integer(most, "most")
        min_error_rate = validate_probability(above, "above")
        uncertainty = 1 - self.expect(_REGION_POINTS).max(axis=1)
        return tuple(
            UncertainRegion(peak.center.copy(), UNCERTAIN_REGION_RADIUS, peak.mean_uncertainty)
            for peak in find_uncertain_regions(uncertainty, max_count)
            if peak.mean_uncertainty > min_error_rate
        )


@jax.jit
def _select_point(
    agent: FlatTree[Agent], state: PyTree, key: PRNGKeyArray, target: Int[Array, ""] | None
) -> tuple[PRNGKeyArray, PyTree, Float[AnyArray, "2"]]:
    next_key, act_key = jax.random.split(key)
    state, point = agent.unflatten().act(state, act_key, NO_TARGET if target is None else target)
    return next_key, state, point


@jax.jit
def _observe_fixation(
    agent: FlatTree[Agent], state: PyTree, point: Float[Array, "2"], sensation: Int[Array, ""]
) -> PyTree:
    return agent.unflatten().observe(state, point, sensation)


@jax.jit
def _adopt_belief(
    agent: FlatTree[Agent], state: AgentState, belief: Belief, displacement: Float[Array, "2"]
) -> AgentState:
    return adopt_belief(agent.unflatten(), state, belief, displacement)


@jax.jit
def _predict_probabilities(
    agent: FlatTree[Agent], state: PyTree, points: Float[Array, "n 2"]
) -> Float[AnyArray, "n colors"]:
    return agent.unflatten().expect(state, points)


@jax.jit
def _introspect_state(
    agent: FlatTree[MetacognitiveAgent], state: AgentState
) -> Introspection | None:
    return introspect_agent(agent.unflatten(), state)


@jax.jit
def _list_hypotheses(
    agent: FlatTree[PosteriorAgent], operators: DiscoveredOperators, state: AgentState
) -> WeightedHypotheses:
    table = agent.unflatten().update_rule.table
    inference = state.inference
    latest = inference.history.latest
    return list_hypotheses(operators, table, inference.posterior, state.prior_belief, latest)
