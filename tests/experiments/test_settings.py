import pytest

from secondsight.core.settings import CONFIG_FILE, read_config
from secondsight.experiments.run_directory import is_complete_config
from secondsight.experiments.settings import (
    PRESETS,
    PRESETS_BY_FAMILY,
    RunSettings,
    build_preset,
    build_run_settings,
    migrate_run_config,
)
from secondsight.metacog.families import DEFAULT_FAMILY, FAMILIES
from secondsight.metacog.shipped_models import get_shipped_directory


@pytest.mark.parametrize("name", PRESETS)
def test_build_preset_override_keeps_other_settings(name):
    original = build_preset(name)
    actual = build_preset(name, editor={"batch": 3})
    assert actual.editor.batch_size == 3
    assert actual.editor.steps == original.editor.steps
    assert actual.reviser == original.reviser


def test_build_preset_selects_default_family():
    assert build_preset() == build_preset(model={"family": DEFAULT_FAMILY})


@pytest.mark.parametrize("name", PRESETS)
def test_build_preset_uses_drawn_scenes_only_for_polytope(name):
    for family in FAMILIES:
        experience = build_preset(name, model={"family": family}).experience
        assert bool(experience.drawn_fraction) == (family == "polytope")
        assert bool(experience.concave_fraction) == (family == "polytope")


def test_build_run_settings_uses_preset_of_last_named_family():
    config = {"model": {"family": "grid"}, "editor": {"steps": 3}}
    actual = build_run_settings("default", config, {"model": {"family": "polytope"}})
    preset = RunSettings.from_layers(PRESETS_BY_FAMILY["polytope"]["default"])
    assert actual.experience == preset.experience != RunSettings().experience
    assert actual.editor.steps == 3


def test_build_run_settings_keeps_meaning_of_config_without_polytope_keys():
    config = read_config(get_shipped_directory("grid") / CONFIG_FILE)
    assert is_complete_config(config)
    assert build_run_settings("default", config) == RunSettings.from_stored(config)


def test_presets_fit_gate_only_with_full_post_training():
    actual = {name for name in PRESETS if build_preset(name).post_training.fit_gate}
    assert actual == {"shipped", "long", "gpu"}


def test_migrate_run_config_fits_gate_only_for_complete_released_config():
    config = RunSettings().model_dump()
    assert migrate_run_config(config) == config
    del config["practice"]["gate"]
    assert is_complete_config(config)
    assert RunSettings.from_stored(migrate_run_config(config)).post_training.fit_gate
    partial_config = {"practice": config["practice"]}
    assert migrate_run_config(partial_config) == partial_config
