"""The baselines' tuned hyperparameters, and the generic access that the tuner needs.

These values minimize the losses of `secondsight.experiments.tuning` on validation scenes. With a
`CoveragePolicy`, the following numbers of settings were tried, each on 160 recovery cases or on 8
episodes of 800 fixations, half of them with 2% noise.

    Baseline                      Recovery   Lifetime error
    polytope, gradient            9          31
    polytope, Gaussian process    5          1
    grid, gradient                0          6
    grid, Gaussian process        0          1
"""

from collections.abc import Mapping
from dataclasses import is_dataclass, replace
from typing import Any, Literal, cast

from secondsight.agents.agent import Agent, ChangeDetectingAgent
from secondsight.agents.coverage import CoveragePolicy
from secondsight.agents.detector import DetectorParams
from secondsight.agents.gaussian_process import GaussianProcessRule, build_gaussian_process_agent
from secondsight.agents.gaze import GazePolicy
from secondsight.agents.gradient import GradientRule, build_gradient_agent
from secondsight.agents.history_network import HistoryAgent
from secondsight.agents.replay import ReplayPolicy
from secondsight.agents.update_rule import UpdateRule
from secondsight.forward_models.family import Family
from secondsight.forward_models.polytope.family import PolytopeFamily

TuningObjective = Literal["lifetime", "recovery"]

_AGENT_PART_TYPES = (DetectorParams, GazePolicy, UpdateRule, CoveragePolicy, ReplayPolicy)

_Baseline = ChangeDetectingAgent[Any] | HistoryAgent

# With a `CoveragePolicy`, these values replace those that are tuned for the grid without one.
POLYTOPE_VALUES: dict[tuple[type, TuningObjective], dict[str, float]] = {
    (GradientRule, "recovery"): {
        "gaze.coverage_weight": 0.005,
        "update_rule.step_count": 2.0,
        "update_rule.initial_bandwidth": 0.13,
        "update_rule.bandwidth_ratio": 0.7,
    },
    (GradientRule, "lifetime"): {
        "detector.detection_threshold": 0.55,
        "detector.timeout_steps": 10.0,
        "detector.restart_threshold": 0.0,
        "gaze.coverage_weight": 0.015,
        "gaze.coverage_weight_growth": 0.004,
        "update_rule.step_count": 2.0,
        "update_rule.refit_interval": 8.0,
        "update_rule.initial_bandwidth": 0.16,
        "update_rule.bandwidth_ratio": 0.6,
        "update_rule.search_radius": 0.3,
        "coverage.edge_weight": 500.0,
    },
    (GaussianProcessRule, "recovery"): {
        "detector.timeout_steps": 24.0,
        "gaze.coverage_weight": 0.002,
    },
    (GaussianProcessRule, "lifetime"): {
        "detector.detection_threshold": 0.1,
        "gaze.coverage_weight": 0.003,
        "coverage.edge_weight": 400.0,
    },
}
GRID_COVERAGE_VALUES: dict[tuple[type, TuningObjective], dict[str, float]] = {
    (GradientRule, "lifetime"): {"gaze.coverage_weight": 0.1, "gaze.coverage_weight_growth": 0.004},
    (GaussianProcessRule, "lifetime"): {
        "gaze.coverage_weight": 0.002,
        "coverage.edge_weight": 300.0,
    },
    # These are not tuned: the weight without a policy, rescaled to the policy's larger scores.
    (GradientRule, "recovery"): {"gaze.coverage_weight": 0.005},
    (GaussianProcessRule, "recovery"): {"gaze.coverage_weight": 0.002},
    (HistoryAgent, "lifetime"): {"gaze.coverage_weight": 0.003},
    (HistoryAgent, "recovery"): {"gaze.coverage_weight": 0.0003},
}


def apply_tuned_hyperparameters(agent: Agent, objective: TuningObjective) -> Agent:
    """Return a baseline with the hyperparameters that are tuned for `objective`.

    A baseline that has a `CoveragePolicy` gets the values that are tuned with one, and a baseline
    of the polytope family always gets one. Any other agent is returned unchanged.
    """
    if not isinstance(agent, ChangeDetectingAgent | HistoryAgent):
        return agent
    method = agent if isinstance(agent, HistoryAgent) else agent.update_rule
    if not isinstance(method, GradientRule | GaussianProcessRule | HistoryAgent):
        return agent
    is_polytope = isinstance(agent.family, PolytopeFamily)
    tuned_agent = _tune_without_coverage(agent, objective)
    if agent.coverage is None and not is_polytope:
        return tuned_agent
    values_by_method = POLYTOPE_VALUES if is_polytope else GRID_COVERAGE_VALUES
    covering_agent = replace(tuned_agent, coverage=CoveragePolicy())
    if is_polytope and isinstance(covering_agent, ChangeDetectingAgent):
        # The metacognitive agent's experience replay is part of how this F learns.
        covering_agent = replace(covering_agent, replay=ReplayPolicy())
    return replace_hyperparameters(covering_agent, values_by_method[type(method), objective])


def get_hyperparameters(agent: Agent) -> dict[str, float]:
    """Return the `float` fields of `agent` and its parts, by paths like `gaze.sweep_weight`."""
    values = _get_float_fields(agent)
    for part_name, part in vars(agent).items():
        if isinstance(part, _AGENT_PART_TYPES):
            for name, value in _get_float_fields(part).items():
                values[f"{part_name}.{name}"] = value
    return values


def replace_hyperparameters(agent: Agent, values: Mapping[str, float]) -> Agent:
    """Return a copy of `agent` with `values`, whose keys are paths from `get_hyperparameters`."""
    for path, value in values.items():
        agent = _replace_field(agent, path, value)
    return agent


def _tune_without_coverage(agent: _Baseline, objective: TuningObjective) -> _Baseline:
    """Return the baseline as it is tuned for the grid family with `GazePolicy`'s coverage score."""
    match agent, objective:
        case HistoryAgent() as history_agent, "lifetime":
            return _tune_history_agent_for_lifetime(history_agent)
        case HistoryAgent() as history_agent, "recovery":
            return _tune_history_agent_for_recovery(history_agent)
        case ChangeDetectingAgent(update_rule=GradientRule()), "lifetime":
            return _build_lifetime_gradient_agent(agent.family)
        case ChangeDetectingAgent(update_rule=GradientRule()), "recovery":
            return build_gradient_agent(agent.family)
        case _, "lifetime":
            return _build_lifetime_gaussian_process_agent(agent.family)
        case _:
            return build_gaussian_process_agent(agent.family)


def _get_float_fields(node: object) -> dict[str, float]:
    return {name: value for name, value in vars(node).items() if isinstance(value, float)}


def _replace_field[Node](node: Node, path: str, value: float) -> Node:
    """Replace the field at a dotted `path` in nested dataclasses."""
    assert is_dataclass(node) and not isinstance(node, type)
    name, _, subpath = path.partition(".")
    replacement = _replace_field(vars(node)[name], subpath, value) if subpath else value
    return cast(Node, replace(node, **{name: replacement}))


def _build_lifetime_gradient_agent(family: Family) -> ChangeDetectingAgent[GradientRule]:
    return ChangeDetectingAgent(
        detector=DetectorParams(
            detection_threshold=0.75, timeout_steps=19.0, restart_threshold=0.0015
        ),
        gaze=GazePolicy(
            exploit_threshold=0.45,
            sweep_weight=0.047,
            boundary_slope=3.3,
            stale_miss_distance=0.029,
            object_prior_weight=1.3,
            stale_after_steps=10.0,
            information_weight=0.036,
            uncertainty_weight=0.68,
            object_weight=2.3,
            coverage_weight=3.9,
            coverage_weight_growth=0.024,
        ),
        update_rule=GradientRule(
            family,
            step_size=3.0,
            initial_bandwidth=0.18,
            bandwidth_ratio=0.34,
            search_radius=0.23,
            spacing=0.095,
            uncertainty_gain=1.1,
        ),
    )


def _build_lifetime_gaussian_process_agent(
    family: Family,
) -> ChangeDetectingAgent[GaussianProcessRule]:
    return ChangeDetectingAgent(
        detector=DetectorParams(
            detection_threshold=0.023, timeout_steps=4.1, restart_threshold=1.7e-05
        ),
        gaze=GazePolicy(
            exploit_threshold=0.61,
            sweep_weight=0.031,
            object_prior_weight=0.85,
            information_weight=0.02,
            uncertainty_weight=0.7,
            object_weight=1.6,
            coverage_weight=0.038,
            coverage_weight_growth=0.0018,
        ),
        update_rule=GaussianProcessRule(
            family, length_scale=0.2, prior_mean=-1.3, noise_variance=0.16, exploration_weight=1.6
        ),
    )


def _tune_history_agent_for_lifetime(agent: HistoryAgent) -> HistoryAgent:
    gaze = GazePolicy(
        exploit_threshold=1.0,
        sweep_weight=0.037,
        stale_miss_distance=0.034,
        stale_after_steps=16.0,
        information_weight=0.019,
        uncertainty_weight=1.4,
        object_weight=0.81,
        coverage_weight=0.11,
    )
    return replace(agent, gaze=gaze, spacing=0.13, new_uncertainty_weight=3.3)


def _tune_history_agent_for_recovery(agent: HistoryAgent) -> HistoryAgent:
    gaze = GazePolicy(uncertainty_weight=0.15, object_weight=0.7, coverage_weight=0.012)
    return replace(agent, gaze=gaze, spacing=0.038, new_uncertainty_weight=17.0)
