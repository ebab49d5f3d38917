"""The exit status and the messages of the `secondsight` command."""

import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from secondsight.cli import main
from secondsight.metacog.model_file import SHIPPED_DIRECTORY

DATA_DIRECTORY = Path(__file__).parents[1] / "data"
EPISODE_PATH = str(DATA_DIRECTORY / "episode-v1.npz")
DATASET_DIRECTORY = DATA_DIRECTORY / "dataset-v1"


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ([], "COMMAND"),
        (["walk"], "invalid choice"),
        (["run", "--preset", "huge"], "invalid choice"),
        (["run", "--sed", "1"], "unrecognized"),
        (["run", "--seed", "one"], "--seed: Input should be a valid integer"),
        (
            ["run", "--model.colors", "33"],
            "--model.colors: Input should be less than or equal to 32",
        ),
        (["run", "--editor.rate", "nan"], "--editor.rate: Input should be a finite number"),
        (["run", "--out", "."], "in use"),
        (["run", "--out", "notes.txt/run"], "Not a directory"),
        (["run", "--log", "notes.txt"], "notes.txt: not a valid .npz archive"),
        (["run", "--log", "absent.npz"], "No such file"),
        (["run", "--strategy", "guess"], "'weights', 'sensations' or 'inflections'"),
        (["log", "notes.txt"], "exists"),
        (["study"], "NAME"),
        (["study", "luck"], "invalid choice"),
        (["study", "keep", "--change-rates", "0", "2"], "--change-rates[1]: Input should be less"),
        (["study", "keep", "--change-rates"], "at least 1 item"),
        (["study", "edits", "--run", "."], "has no model.json"),
        (["study", "keep", "--agent", "absent:make"], "No module named 'absent'"),
        (["study", "keep", "--agent", "mine.py"], "module:factory"),
        (["study", "edits", "--agent", "json:loads"], "unrecognized"),
        (["run", "--config", "notes.txt"], "notes.txt: not valid JSON"),
        (["rl", "--task", "my_task"], "--task: unknown task 'my_task'"),
        (["run", "--finishing-steps", "9" * 30], "--finishing-steps must be at most 2147483647"),
        (["run", "--model.neurons", "8"], "--model.neurons has no effect"),
        (["run", "--family", "grid", "--model.units", "20"], "--model.units has no effect"),
        (["run", "--family", "polytope", "--reviser.steps", "8"], "--reviser.steps has no effect"),
        (["run", "--grounded", "--experience.drawn", "0"], "--experience.drawn has no effect"),
        (["sit", "a.csv", "--run", "shipped:mlp"], "no model of the family 'mlp' is shipped"),
        (["record", "a.npz", "--run", "shipped:cube"], "unknown family 'cube'"),
        (["record", "a.npz", "--run", "shipped:grid", "--env.colors", "3"], "has 7 colors"),
        (["run", "--family", "mlp", "--completer.steps", "8"], "--completer.steps has no effect"),
        (["run", "--grounded", "--experience.scenes", "8"], "--experience.scenes has no effect"),
        (["run", "--train-only", "--evaluation.edits", "8"], "--evaluation.edits has no effect"),
        (["dataset", "--starts", "independent", "--rounds", "8"], "--rounds has no effect"),
        (["replay", EPISODE_PATH, "--export", "a.png", "--first", "2"], "--first has no effect"),
        (
            ["replay", EPISODE_PATH, "--export", "a.png", "--run", str(SHIPPED_DIRECTORY)],
            "--run has no effect",
        ),
        (["replay", "absent.npz", "--export", "new/a.gif"], "No such file"),
        (["sit", "new/a.csv", "--run", "\x1b[2J"], r"\x1b[2J has no model.json"),
        (["study", "baselines", "--agent", "os:getcwd"], "must be a function of (env)"),
        (["study", "baselines", "--ppo", "."], "config.json"),
        (["run", "--resume", "."], "config.json"),
        (["replay", "notes.txt", "--export", "a.gif"], "not a valid .npz"),
        (["replay", "a.npz", "--export", "notes.txt"], "must end in"),
        (["replay", "a.npz", "--fps", "5"], "is for --export"),
        (["record", "notes.txt"], "must end in .npz"),
        (["record", "a.npz", "--policy", "psychic"], "unknown baseline"),
        (["record", "a.npz", "--policy", "grid", "--ppo", "."], "give only one"),
        (["demo", "--scene", "notes.txt"], "not valid JSON"),
        (["demo", "--seed", "-1"], "seed must be"),
        (["play", "notes.txt"], "not valid JSON"),
        (["rl", "--env.fovea", "4"], "fovea must be odd"),
        (["rl", "--env.costs", "0", "0", "0", "0"], "costs: unknown key"),
        (["rl", "--ppo.envs", "7"], "do not divide"),
        (["rl", "--resume", "."], "config.json"),
        (["rl", "--resume", ".", "--seeds", "2"], "takes no others"),
        (["measure", "notes.txt"], "notes.txt: there is no Subj_idx column among keep me"),
        (["measure", "notes.txt", "--bins", "1"], "--bins: Input should be greater"),
        (["measure", "notes.txt", "--chart", "notes.txt"], "must end in .png"),
        (["sit", "a.csv", "--fixations", "0", "9"], "--fixations[0]"),
        (["dataset", "."], "in use"),
        (["dataset", "--train", "900000"], "may each take 4 GB"),
        (["dataset", ".", "--score", "notes.txt"], "has no dataset.json"),
        (["dataset", "--score", "notes.txt"], "takes a data set's directory"),
        (["dataset", str(DATASET_DIRECTORY), "--score", "mine.pt"], "must be .npz or .safetensors"),
        (["dataset", "--json"], "are for --score"),
        (["study", "families", "--mlp", "."], "has no model.json"),
        (["compare", "."], "has no results"),
        (["bench", "--jobs", "all"], "'functional', 'single', 'vector', 'ppo', 'meta-d', 'mlp'"),
        (["run", "--processes", "2"], "needs --coordinator"),
        (["rl", "--coordinator", "here", "--processes", "2"], "--coordinator"),
        (["rl", "--coordinator", "127.0.0.1:70000"], "port from 1 to 65535"),
        (["run", "--log", "a.npz", "--experience.changes", "99"], "a.npz is already made"),
        (["run", "--log", "a.npz", "--grounded", "--experience.noise", "0"], "--experience.noise"),
        (["rl", "--process", "1"], "below --processes"),
        (["play", "notes.txt", "--advice", "me.csv"], "takes no scene file"),
    ],
)
def test_main_bad_input_prints_one_line_and_returns_2(
    tmp_path, monkeypatch, capsys, arguments, expected_message
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.txt").write_text("keep me")
    assert main(arguments) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert expected_message in line
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_main_version_prints_installed_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"secondsight {version('secondsight')}\n"


def test_main_help_does_not_import_jax():
    script = "import sys; sys.modules['jax'] = None; from secondsight.cli import main; main()"
    process = subprocess.run(
        [sys.executable, "-c", script, "run", "--help"], capture_output=True, text=True, check=True
    )
    assert "--practice.gate" in process.stdout


def test_main_study_config_cannot_import_agent_without_flag(tmp_path, capsys):
    (tmp_path / "config.json").write_text('{"study": "keep", "agent": "this:s"}')
    assert main(["study", "keep", "--config", str(tmp_path / "config.json")]) == 2
    assert "also pass --agent this:s" in capsys.readouterr().err
    assert "this" not in sys.modules


def test_training_modules_import_without_simulator():
    script = """
import sys
sys.modules["secondsight.envs"] = sys.modules["secondsight.sim"] = None
import secondsight.cli.run_options, secondsight.experiments.run, secondsight.viewer.terminal
"""
    subprocess.run([sys.executable, "-c", script], check=True)
