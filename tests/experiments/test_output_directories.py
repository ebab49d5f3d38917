"""Reservation, cleanup and resumption of command outputs, with training replaced by stubs."""

import dataclasses
import json
import shutil
from pathlib import Path
from unittest.mock import Mock

import jax
import numpy as np
import pytest

from secondsight import InputError, Palette, PpoPolicy
from secondsight.api.mind import Mind
from secondsight.cli import main
from secondsight.core.fixation_log import FixationLog
from secondsight.core.outputs import reserve_directory, reserve_file
from secondsight.experiments import rl, run
from secondsight.experiments.operator_discovery import LogSummary
from secondsight.experiments.pipeline import TrainingResult
from secondsight.experiments.results import Comparison, JsonAttachment
from secondsight.experiments.rl_training import TrainedPolicy
from secondsight.experiments.run_directory import start_run
from secondsight.experiments.settings import build_preset
from secondsight.experiments.studies import edits
from secondsight.experiments.studies.runner import load_study_config
from secondsight.measures.bootstrap import estimate_mean
from secondsight.metacog import model_file
from secondsight.metacog.model_file import SHIPPED_DIRECTORY, load_model
from secondsight.metacog.shipped_models import get_shipped_directory
from secondsight.sim import rollouts
from secondsight.sim.evaluation import Evaluation, Evaluator

DATA_DIRECTORY = Path(__file__).parents[1] / "data"
EPISODE_PATH = str(DATA_DIRECTORY / "episode-v1.npz")
RUN_ARGUMENTS = ["run", "--log", str(DATA_DIRECTORY / "log-v1.npz"), "--train-only"]
RL_ARGUMENTS = ["rl", "--seeds", "1", "--env.colors", "3"]
RL_RESULT_FILES = ("training.json", "table.json", "table.csv", "figure.png", "curves.png")
OUT_OF_MEMORY = jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory\nBuffers: ...")


@pytest.fixture(autouse=True)
def _use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def fail_training(monkeypatch):
    """Return a function that makes training in `out` write some files, and raise an error."""

    def patch_training(error, *file_names):
        def write_files_and_raise(*_, **__):
            for name in file_names:
                Path("out", name).parent.mkdir(exist_ok=True)
                Path("out", name).write_text("contents")
            raise error

        monkeypatch.setattr(run, "train_model", write_files_and_raise)
        monkeypatch.setattr(rl, "train_seed", write_files_and_raise)

    monkeypatch.setattr(rollouts, "load_compatible_mind", lambda *_: None)  # loading is slow
    patch_training(KeyboardInterrupt())
    return patch_training


@pytest.fixture
def run_refused_command(capsys):
    """Return a function that runs a command which must change no file, and returns its error."""

    def run_command(*arguments):
        capsys.readouterr()
        expected_files = read_files()
        assert main(arguments) == 2
        assert read_files() == expected_files
        (line,) = capsys.readouterr().err.splitlines()
        return line

    return run_command


def read_files():
    return {str(path): path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def list_names(directory):
    return {path.name for path in Path(directory).iterdir()}


def edit_json(path, **changes):
    Path(path).write_text(json.dumps(json.loads(Path(path).read_text()) | changes))


def save_log(path, color_count=7):
    points = np.zeros((2, 2), np.float32)
    FixationLog(points, np.array([0, 1]), np.array([2]), Palette.of_size(color_count)).save(path)


@pytest.mark.parametrize(
    "arguments",
    [
        ["log", "out.npz"],
        ["record", "out.npz"],
        ["sit", "out.csv"],
        ["play", "--advice", "out.csv"],
        ["replay", EPISODE_PATH, "--export", "out.gif"],
        ["measure", "trials.csv", "--chart", "out.png"],
    ],
)
def test_command_refuses_a_reserved_file(run_refused_command, arguments):
    with reserve_file(Path(arguments[-1])):
        assert "in use by another" in run_refused_command(*arguments)


@pytest.mark.parametrize(
    "arguments",
    [
        [*RUN_ARGUMENTS, "--out"],
        [*RL_ARGUMENTS, "--out"],
        ["demo", "--run", str(DATA_DIRECTORY / "model-v1"), "--out"],
        ["dataset"],
        ["study", "edits", "--out"],
        ["compare", ".", "--out"],
    ],
)
def test_command_refuses_a_reserved_directory(run_refused_command, arguments):
    with reserve_directory(Path("out"), default_root=Path("unused")):
        assert "in use by another" in run_refused_command(*arguments, "out")


@pytest.mark.parametrize("error", [OUT_OF_MEMORY, MemoryError()], ids=["xla", "python"])
@pytest.mark.parametrize(
    "arguments", [RUN_ARGUMENTS, RL_ARGUMENTS, [*RL_ARGUMENTS, "--out", "new/out"]]
)
def test_command_out_of_memory_leaves_nothing(fail_training, run_refused_command, arguments, error):
    fail_training(error)
    assert "out of memory" in run_refused_command(*arguments)


def test_main_does_not_hide_other_runtime_errors(fail_training):
    fail_training(jax.errors.JaxRuntimeError("INTERNAL: a bug"))
    with pytest.raises(jax.errors.JaxRuntimeError):
        main(RUN_ARGUMENTS)


@pytest.mark.parametrize(
    ("arguments", "checkpoint"),
    [
        (RUN_ARGUMENTS, "checkpoints/editor.safetensors"),
        (RL_ARGUMENTS, "seed-0/checkpoint.safetensors"),
    ],
)
def test_command_stays_resumable_after_a_full_disk(fail_training, arguments, checkpoint):
    fail_training(OSError("disk full"), checkpoint)
    assert main([*arguments, "--out", "out"]) == 2
    assert Path("out", checkpoint).exists()
    fail_training(KeyboardInterrupt())
    assert main([arguments[0], "--resume", "out"]) == 130


def test_run_divergence_removes_only_its_own_files(fail_training):
    fail_training(InputError("diverged"), "checkpoints/editor.safetensors", "checkpoints/notes.txt")
    assert main([*RUN_ARGUMENTS, "--out", "out"]) == 2
    assert [name for name, contents in read_files().items() if contents] == [
        "out/checkpoints/notes.txt"
    ]


def test_run_resume_finishes_a_version_1_directory_and_keeps_user_files(
    monkeypatch, run_refused_command
):
    loaded = load_model(DATA_DIRECTORY / "model-v1")
    result = TrainingResult(loaded.model, {}, LogSummary(2, 0, 0), {})
    monkeypatch.setattr(run, "train_model", lambda *_, **__: result)
    Path("out/checkpoints").mkdir(parents=True)
    config = build_preset(model=loaded.settings.model_dump()).model_dump()
    # That version had none of these settings.
    del config["practice"]["gate"], config["model"]["units"]
    del config["experience"]["drawn"], config["experience"]["concave"]
    config_text = json.dumps(config)
    Path("out/config.json").write_text(config_text)
    save_log("out/log.npz", len(loaded.palette))
    for name in "editor.safetensors", "user.safetensors":
        Path("out/checkpoints", name).write_text("contents")
    assert main(["run", "--resume", "out", "--train-only"]) == 0
    assert Path("out/config.json").read_text() == config_text
    assert [path.name for path in Path("out/checkpoints").iterdir()] == ["user.safetensors"]
    assert "is finished" in run_refused_command("run", "--resume", "out")


@pytest.mark.parametrize("command", ["run", "rl"])
def test_resume_refuses_an_unrelated_directory(fail_training, run_refused_command, command):
    Path("config.json").write_text('{"seed": 3}')
    assert f"{command} directory" in run_refused_command(command, "--resume", ".")


@pytest.mark.parametrize("arguments", [RUN_ARGUMENTS, RL_ARGUMENTS])
def test_resume_refuses_an_edited_config(fail_training, run_refused_command, arguments):
    assert main([*arguments, "--out", "out"]) == 130
    edit_json("out/config.json", seed=9)
    assert "has seed=9, but out started with seed=0" in run_refused_command(
        arguments[0], "--resume", "out"
    )
    edit_json("out/config.json", seed=0)
    assert main([arguments[0], "--resume", "out"]) == 130


@pytest.mark.parametrize("arguments", [RUN_ARGUMENTS, RL_ARGUMENTS])
def test_resume_refuses_truncated_sources(fail_training, run_refused_command, arguments):
    assert main([*arguments, "--out", "out"]) == 130
    Path("out/sources.json").write_text('{"model": "ab')
    assert "sources.json: not valid JSON" in run_refused_command(arguments[0], "--resume", "out")


def test_run_resume_refuses_a_running_directory(fail_training, run_refused_command):
    with start_run(Path("out"), build_preset(), None):
        assert "in use by another" in run_refused_command("run", "--resume", "out")


def test_run_resume_refuses_a_changed_or_missing_log(fail_training, run_refused_command):
    assert main([*RUN_ARGUMENTS, "--out", "out"]) == 130
    save_log("out/log.npz", color_count=3)
    assert "is not the log that" in run_refused_command("run", "--resume", "out")
    Path("out/log.npz").unlink()
    assert "is missing" in run_refused_command("run", "--resume", "out")


def test_rl_resume_checks_the_scene_of_a_version_1_directory(fail_training, run_refused_command):
    Path("scene.json").write_text('{"palette": ["background", "red"], "polygons": []}')
    assert main(["rl", "--env.scene", "scene.json", "--out", "out"]) == 130
    scene_digest = json.loads(Path("out/sources.json").read_text())["scene"]
    Path("out/sources.json").write_text(json.dumps({"scene": scene_digest}))
    assert main(["rl", "--resume", "out"]) == 130
    edit_json("scene.json", palette=["background", "blue"])
    assert "is not the scene that" in run_refused_command("rl", "--resume", "out")


def test_rl_resume_uses_the_shipped_model_that_it_began_with(fail_training, monkeypatch):
    requested_runs = []

    def record_request(_palette, run):
        requested_runs.append(run)
        return Mock(Mind)

    monkeypatch.setattr(rollouts, "load_compatible_mind", record_request)
    monkeypatch.setattr(model_file, "DEFAULT_FAMILY", "grid")
    assert main(["rl", "--seeds", "1", "--out", "out"]) == 130
    monkeypatch.setattr(model_file, "DEFAULT_FAMILY", "polytope")
    assert main(["rl", "--resume", "out"]) == 130
    assert requested_runs == [None, str(get_shipped_directory("grid"))]


def test_rl_resume_refuses_a_finished_directory(fail_training, run_refused_command):
    fail_training(KeyboardInterrupt(), *RL_RESULT_FILES)
    assert main([*RL_ARGUMENTS, "--out", "out"]) == 130
    assert "is finished" in run_refused_command("rl", "--resume", "out")


def test_rl_resume_writes_only_missing_results(fail_training, monkeypatch):
    fail_training(KeyboardInterrupt(), "table.csv")
    assert main([*RL_ARGUMENTS, "--out", "out"]) == 130
    trained = TrainedPolicy(Mock(PpoPolicy), [(1, 0.0), (2, 1.0)], 1.0)
    monkeypatch.setattr(rl, "train_seed", lambda *_: trained)
    monkeypatch.setattr(Evaluator, "score_policy", lambda *_: Evaluation(np.arange(3.0)))
    assert main(["rl", "--resume", "out"]) == 0
    assert list_names("out") == {*RL_RESULT_FILES, "config.json", "sources.json"}
    assert Path("out/table.csv").read_text() == "contents"
    assert json.loads(Path("out/table.json").read_text())[0]["value"] == 1


def test_study_writes_all_files_or_none(monkeypatch, run_refused_command):
    results = [
        Comparison("error", "all", {"M": estimate_mean(np.arange(3.0))}),
        JsonAttachment("notes", [1]),
    ]

    def fail_after_results(*_):
        yield from results
        raise MemoryError

    monkeypatch.setattr(
        edits, "STUDY", dataclasses.replace(edits.STUDY, compare=fail_after_results)
    )
    arguments = ["study", "edits", "--run", str(SHIPPED_DIRECTORY)]
    assert "out of memory" in run_refused_command(*arguments)
    monkeypatch.setattr(
        edits, "STUDY", dataclasses.replace(edits.STUDY, compare=lambda *_: results)
    )
    assert main(arguments) == 0
    expected_names = {"config.json", "table.json", "table.csv", "figure.png", "notes.json"}
    assert list_names("studies/edits/1") == expected_names


def test_run_config_reuses_only_its_own_unchanged_log(fail_training, run_refused_command):
    assert main([*RUN_ARGUMENTS, "--out", "out"]) == 130
    repeat_arguments = ["run", "--config", "out/config.json"]
    assert main([*repeat_arguments, "--editor.steps", "7", "--out", "again"]) == 130
    np.testing.assert_equal(
        tuple(FixationLog.load("again/log.npz")), tuple(FixationLog.load("out/log.npz"))
    )
    assert "--seed cannot change the existing" in run_refused_command(
        *repeat_arguments, "--seed", "1"
    )
    assert main([*repeat_arguments, "--seed", "1", "--log", "out/log.npz"]) == 130

    shutil.copy("out/config.json", "config.json")
    save_log("log.npz")
    assert "pass --log log.npz" in run_refused_command("run", "--config", "config.json")
    edit_json("out/config.json", seed=9)
    assert "has seed=9" in run_refused_command(*repeat_arguments)


@pytest.mark.parametrize(
    ("config", "expected_message"),
    [
        ({"model": {"colors": 5}}, "the log has 3 colors, but model.colors is 5"),
        ({"experience": {"changes": 99}}, "experience.changes is for generating a log"),
    ],
)
def test_run_log_does_not_override_config_keys(
    fail_training, run_refused_command, config, expected_message
):
    Path("partial.json").write_text(json.dumps(config))
    assert expected_message in run_refused_command(*RUN_ARGUMENTS, "--config", "partial.json")


def test_run_config_for_an_earlier_default_family_needs_the_family_flag(
    fail_training, run_refused_command, monkeypatch
):
    monkeypatch.setattr("secondsight.experiments.settings.DEFAULT_FAMILY", "polytope")
    Path("partial.json").write_text('{"reviser": {"steps": 5}}')
    arguments = [*RUN_ARGUMENTS, "--config", "partial.json"]
    assert "reviser.steps has no effect on the default family" in run_refused_command(*arguments)
    assert main([*arguments, "--family", "grid"]) == 130


def test_load_study_config_applies_a_partial_config():
    path = Path("study.json")
    path.write_text('{"folder": "runs/1"}')
    config = load_study_config("edits", path, allow_agent=False)
    assert config.values == {}
    assert config.subject == Path("runs/1")
    path.write_text('{"run": {"model": {"family": "grid"}, "reviser": {"steps": 5}}}')
    config = load_study_config("edits", path, allow_agent=False)
    assert config.subject == build_preset(model={"family": "grid"}, reviser={"steps": 5})
