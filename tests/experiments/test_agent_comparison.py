"""The agents, conditions and ratios that the studies of agents share."""

import numpy as np
import pytest
from pydantic import ValidationError

from secondsight.core.errors import InputError
from secondsight.envs.worlds import World
from secondsight.experiments.studies.agent_comparison import (
    AgentComparisonSettings,
    build_agents,
    compare_with_ratios,
)
from secondsight.experiments.studies.context import StudyContext
from secondsight.experiments.studies.detection import DetectionSettings
from secondsight.experiments.studies.keep import LifetimeSettings, build_conditions
from secondsight.forward_models.grid import GridFamily
from secondsight.forward_models.polytope.family import PolytopeFamily
from secondsight.measures.bootstrap import estimate_mean
from secondsight.metacog.shipped_models import get_shipped_directory


@pytest.mark.parametrize(
    ("family_name", "expected"),
    [
        ("polytope", {"gradient": (PolytopeFamily, True), "grid-gradient": (GridFamily, True)}),
        (
            "grid",
            {
                "gradient": (GridFamily, False),
                "polytope-gradient": (PolytopeFamily, True),
                "grid-gradient": (GridFamily, True),
            },
        ),
    ],
)
def test_build_agents_gives_family_and_coverage_without_duplicates(family_name, expected):
    context = StudyContext.from_directory(get_shipped_directory(family_name))
    names = ("gradient", "polytope-gradient", "grid-gradient")
    agents = build_agents(context, AgentComparisonSettings(agent_names=names), "lifetime")
    actual = {
        name: (type(family), agent.coverage is not None) for name, (agent, family) in agents.items()
    }
    assert actual == expected


@pytest.mark.parametrize("settings_type", [LifetimeSettings, DetectionSettings])
def test_agent_settings_reject_unknown_name(settings_type):
    with pytest.raises(ValidationError, match=r"grid-gradient.*got 'absent'"):
        settings_type.from_layers({"agents": ["gradient", "absent"]})


def test_detection_settings_reject_zero_scenes():
    with pytest.raises(InputError, match="--static-scenes"):
        DetectionSettings(scene_count=0, static_scene_count=0).check_inputs()


def test_compare_with_ratios_pairs_cases():
    errors = np.array([1.0, 2.0, 10.0])
    factors = {"subject": 1, "weak": 4, "strong": 2}
    estimates = {name: estimate_mean(factor * errors) for name, factor in factors.items()}
    _, ratios = compare_with_ratios("error", "all", estimates)
    actual = {name: (ratio.low, ratio.high) for name, ratio in ratios.estimates.items()}
    assert actual == {
        "to the strongest": (0.5, 0.5),
        "to weak": (0.25, 0.25),
        "to strong": (0.5, 0.5),
    }


def test_compare_with_ratios_omits_ratios_without_baseline():
    comparisons = compare_with_ratios("error", "all", {"subject": estimate_mean(np.ones(2))})
    assert [comparison.measure for comparison in comparisons] == ["error"]


def test_build_conditions_crosses_rules_with_rates_and_noises():
    rules = ("independent", "drift")
    settings = LifetimeSettings(rules=rules, change_rates=(0.05,), noises=(0.1,))
    actual = {
        label: (dynamics.world.rule, dynamics.change_rate, dynamics.noise)
        for label, dynamics in build_conditions(World(), settings).items()
    }
    assert actual == {
        "change rate 0.05": ("independent", 0.05, 0.0),
        "noise 0.1": ("independent", 0.02, 0.1),
        "drift, change rate 0.05": ("drift", 0.05, 0.0),
        "drift, noise 0.1": ("drift", 0.02, 0.1),
    }
