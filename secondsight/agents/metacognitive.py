"""Builds the default agent of a model, and reads what any metacognitive agent reports."""

from typing import Any, TypeGuard

import jax.numpy as jnp
from jaxtyping import Array, Bool, PyTree

from secondsight.agents.agent import Agent, ChangeDetectingAgent
from secondsight.agents.introspection import Introspection, compute_state_vector
from secondsight.agents.monitored_rule import MonitoredRule
from secondsight.agents.posterior_agent import PosteriorAgent, build_posterior_agent
from secondsight.agents.posterior_state import compute_change_probability
from secondsight.agents.reviser_agent import build_reviser_agent
from secondsight.core.precision import use_32_bit
from secondsight.metacog.model import Model
from secondsight.metacog.monitoring.gate import Gate

MetacognitiveAgent = ChangeDetectingAgent[MonitoredRule]


def build_metacognitive_agent(
    model: Model, *, gate: Gate | None = None
) -> ChangeDetectingAgent[Any]:
    """Compose the default agent: `reviser_agent` if M has a reviser, or else `posterior_agent`.

    Args:
        model: Supplies F and M. Its own gate is not used unless it is passed as `gate`.
        gate: Selects the fixations that lead to a revision. With None all do, which has a slightly
            lower error rate than any gate.
    """
    build_agent = build_posterior_agent if model.revise is None else build_reviser_agent
    return build_agent(model, gate=gate)


def is_metacognitive(agent: Agent) -> TypeGuard[MetacognitiveAgent]:
    """Return whether `agent` is composed with a `MonitoredRule`."""
    return isinstance(agent, ChangeDetectingAgent) and isinstance(agent.update_rule, MonitoredRule)


def is_change_reported(agent: Agent, state: PyTree) -> Bool[Array, ""]:
    """Return whether `agent` holds that the scene has just changed.

    One with a posterior does if a change is more probable than none. One with only a detector does
    while its evidence window is open.
    """
    if isinstance(agent, PosteriorAgent):
        return compute_change_probability(state) > 0.5
    if isinstance(agent, ChangeDetectingAgent):
        return state.detector.is_window_open
    return jnp.array(False)


@use_32_bit
def introspect_agent(agent: Agent, state: PyTree) -> Introspection | None:
    """Compute the state vector of `agent` in `state`, or return None if it is not metacognitive."""
    if not is_metacognitive(agent):
        return None
    monitor = state.rule_state
    features = compute_state_vector(agent.family, monitor, state)
    return Introspection(features, monitor.is_revised, monitor.revision_count)
