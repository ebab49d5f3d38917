import json
from typing import Annotated

import pytest
from pydantic import Field

from secondsight import InputError
from secondsight.core.errors import error_context
from secondsight.core.settings import Settings, load_settings, read_config, read_versioned


class OptimizerSettings(Settings):
    learning_rate: Annotated[float, Field(alias="rate", gt=0)] = 0.01
    step_count: Annotated[int, Field(alias="steps")] = 10
    seed: Annotated[int, Field(lt=2**32)] = 0


class JobSettings(Settings):
    version: int = 1
    optimizer: Annotated[OptimizerSettings, Field(alias="editor")] = OptimizerSettings(step_count=5)


def test_from_layers_and_model_dump_use_stored_keys():
    settings = JobSettings.from_layers({"editor": {"rate": 0.5}}, {"editor": {"seed": 2**31}})
    assert settings.optimizer == OptimizerSettings(learning_rate=0.5, step_count=5, seed=2**31)
    assert settings.model_dump()["editor"] == {"rate": 0.5, "steps": 5, "seed": 2**31}


@pytest.mark.parametrize(
    ("values", "expected_message"),
    [
        ({"learning_rate": 0.5}, r"editor\.learning_rate: unknown key"),
        ({"rate": -1}, r"editor\.rate: .*greater than 0"),
        ({"steps": 2**31}, "editor: steps must be at most 2147483647, got 2147483648"),
    ],
)
def test_from_stored_rejects_field_names_and_invalid_values(values, expected_message):
    with pytest.raises(InputError, match=expected_message), error_context("config"):
        JobSettings.from_stored({"editor": values})


def test_load_settings_reads_a_dump(tmp_path):
    expected = JobSettings(optimizer=OptimizerSettings(learning_rate=0.5))
    (tmp_path / "config.json").write_text(json.dumps(expected.model_dump()))
    assert load_settings(tmp_path, JobSettings) == expected


@pytest.mark.parametrize(("text", "version"), [('{"version": 3}', 3), ("{}", None), ("[]", None)])
def test_read_versioned_rejects_an_unknown_version(tmp_path, text, version):
    path = tmp_path / "job.json"
    path.write_text(text)
    with pytest.raises(InputError, match=rf"job\.json: the format version is {version}"):
        read_versioned(path, JobSettings, newest_version=2)


def test_read_versioned_uses_the_default_version(tmp_path):
    path = tmp_path / "job.json"
    path.write_text("{}")
    assert read_versioned(path, JobSettings, newest_version=2, default_version=1) == JobSettings()


@pytest.mark.parametrize(
    ("value", "expected_message"),
    [
        pytest.param("[" * 200_000 + "]" * 200_000, "nested too deeply", id="nested"),
        pytest.param("9" * 400, "400 digits", id="beyond float"),
        pytest.param("9" * 5000, "5000 digits", id="beyond int parsing"),
    ],
)
def test_read_config_rejects_extreme_values(tmp_path, value, expected_message):
    (tmp_path / "config.json").write_text(f'{{"seed": {value}}}')
    with pytest.raises(InputError, match=expected_message):
        read_config(tmp_path / "config.json")
