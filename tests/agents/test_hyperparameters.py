"""Tuned hyperparameters, and the tuner's access to them."""

from dataclasses import replace

import pytest

from secondsight.agents.coverage import CoveragePolicy
from secondsight.agents.gaussian_process import build_gaussian_process_agent
from secondsight.agents.gradient import build_gradient_agent
from secondsight.agents.history_network import HistoryAgent
from secondsight.agents.hyperparameters import (
    apply_tuned_hyperparameters,
    get_hyperparameters,
    replace_hyperparameters,
)
from secondsight.agents.random_agent import RandomAgent
from secondsight.forward_models.grid import GridFamily
from secondsight.forward_models.polytope.family import PolytopeFamily

FAMILY = GridFamily()


def test_replace_hyperparameters_changes_only_given_paths():
    agent = build_gradient_agent(FAMILY)
    changes = {"detector.timeout_steps": 7.0, "gaze.sweep_weight": 0.5, "update_rule.spacing": 0.2}
    actual = replace_hyperparameters(agent, changes)
    assert changes.keys() < get_hyperparameters(agent).keys()
    assert get_hyperparameters(actual) == get_hyperparameters(agent) | changes
    assert actual.update_rule.spacing == 0.2


@pytest.mark.parametrize(
    ("build_agent", "objective", "is_tuned"),
    [
        (build_gradient_agent, "lifetime", True),
        (build_gradient_agent, "recovery", False),
        (build_gaussian_process_agent, "lifetime", True),
        (HistoryAgent, "lifetime", True),
        (HistoryAgent, "recovery", True),
        (RandomAgent, "lifetime", False),
    ],
)
def test_apply_tuned_hyperparameters_by_agent_and_objective(build_agent, objective, is_tuned):
    agent = build_agent(FAMILY)
    defaults = get_hyperparameters(agent)
    actual = get_hyperparameters(apply_tuned_hyperparameters(agent, objective))
    assert actual.keys() == defaults.keys()
    assert (actual != defaults) == is_tuned


@pytest.mark.parametrize("objective", ["lifetime", "recovery"])
@pytest.mark.parametrize("build_agent", [build_gradient_agent, build_gaussian_process_agent])
def test_apply_tuned_hyperparameters_adds_coverage_only_for_polytope(build_agent, objective):
    assert apply_tuned_hyperparameters(build_agent(FAMILY), objective).coverage is None
    agent = apply_tuned_hyperparameters(build_agent(PolytopeFamily()), objective)
    assert isinstance(agent.coverage, CoveragePolicy)


@pytest.mark.parametrize("objective", ["lifetime", "recovery"])
@pytest.mark.parametrize(
    "build_agent", [build_gradient_agent, build_gaussian_process_agent, HistoryAgent]
)
def test_apply_tuned_hyperparameters_scales_down_coverage_policy(build_agent, objective):
    agent = build_agent(FAMILY)
    plain = apply_tuned_hyperparameters(agent, objective)
    actual = apply_tuned_hyperparameters(replace(agent, coverage=CoveragePolicy()), objective)
    assert isinstance(actual.coverage, CoveragePolicy)
    assert actual.gaze.coverage_weight < plain.gaze.coverage_weight
