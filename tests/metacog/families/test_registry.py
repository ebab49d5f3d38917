"""The contract that every registered `FamilyDefinition` must meet."""

import subprocess
import sys

import numpy as np
import pytest
from pydantic import ValidationError

from secondsight import Palette
from secondsight.core.fixation_log import FixationLog
from secondsight.metacog.families import FAMILIES, load_family_definition
from secondsight.metacog.settings import ModelSettings


@pytest.mark.parametrize("name", FAMILIES)
def test_build_family_round_trips_initialization(name):
    definition = load_family_definition(name)
    settings = ModelSettings(family=name, colors=3)
    family = definition.build_family(settings)
    assert family.colors == 3
    initialization = definition.get_initialization(family)
    assert definition.build_family(settings, initialization=initialization) == family


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize(("fixation_count", "round_count"), [(2048, 0), (16, 4)])
def test_fit_initialization_without_rounds_or_data_returns_family(
    name, fixation_count, round_count
):
    definition = load_family_definition(name)
    family = definition.build_family(ModelSettings(family=name))
    points = np.zeros((fixation_count, 2))
    log = FixationLog(points, np.zeros(fixation_count, int), np.array([fixation_count]), Palette())
    assert definition.fit_initialization(family, log, round_count=round_count) is family


def test_model_settings_reject_unregistered_family():
    with pytest.raises(ValidationError, match=r"'grid'.*'mlp'"):
        ModelSettings(family="unregistered")


def test_model_settings_load_without_jax():
    program = "import sys, secondsight.metacog.settings; assert 'jax' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)
