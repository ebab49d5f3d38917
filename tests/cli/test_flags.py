import argparse

import pytest

from secondsight.cli import main
from secondsight.cli.flags import add_settings_flags, build_settings
from secondsight.experiments.settings import RunSettings
from secondsight.measures.trials.settings import MeasureSettings


def parse_flags(defaults, *arguments):
    parser = argparse.ArgumentParser()
    add_settings_flags(parser, defaults)
    return vars(parser.parse_args(arguments))


def test_add_settings_flags_accumulates_repeated_list_flag():
    actual = parse_flags(MeasureSettings(), "--where", "Block=1", "--where", "Condition=2")
    assert actual == {"where": ["Block=1", "Condition=2"]}


def test_add_settings_flags_prints_percent_sign_in_help(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["measure", "--help"])
    assert "95%" in capsys.readouterr().out


def test_build_settings_applies_flags_over_config_by_stored_key():
    flags = parse_flags(RunSettings(), "--practice.lives", "3", "--practice.gate")
    config = {"practice": {"lives": 1, "plans": 2}}
    actual = build_settings(RunSettings.from_layers, flags, config=config).post_training
    assert (actual.episode_count, actual.plan_count, actual.fit_gate) == (3, 2, True)
