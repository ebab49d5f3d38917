"""The registry of agents: each `kind` of `Mind.agent`, and the function that builds it."""

from collections.abc import Callable
from functools import partial

from secondsight.agents.agent import Agent
from secondsight.agents.gaussian_process import build_gaussian_process_agent
from secondsight.agents.gradient import build_gradient_agent
from secondsight.agents.hyperparameters import apply_tuned_hyperparameters
from secondsight.agents.metacognitive import build_metacognitive_agent
from secondsight.agents.random_agent import RandomAgent
from secondsight.forward_models.family import Family
from secondsight.metacog.model import Model


def _build_baseline(build_agent: Callable[[Family], Agent], model: Model) -> Agent:
    return apply_tuned_hyperparameters(build_agent(model.family), "recovery")


AGENTS: dict[str, Callable[[Model], Agent]] = {
    "metacognitive": build_metacognitive_agent,
    "gaussian-process": partial(_build_baseline, build_gaussian_process_agent),
    "gradient": partial(_build_baseline, build_gradient_agent),
    "random": lambda model: RandomAgent(model.family),
}
