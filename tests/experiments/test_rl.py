"""`secondsight rl`, and `secondsight compare` on its results."""

import csv
import json
import shutil
from pathlib import Path

import pytest
from PIL import Image

import secondsight as ss
from secondsight.cli import main
from secondsight.core.progress import Progress
from secondsight.core.settings import load_settings
from secondsight.experiments.rl import run_rl
from secondsight.experiments.rl_settings import RlSettings

DATA_DIRECTORY = Path(__file__).parents[1] / "data"
SMALL_RL_FLAGS = [
    *("--seeds", "2", "--episodes", "3", "--env.max-episode-steps", "64", "--env.change-rate", "0"),
    *("--ppo.steps", "100000", "--ppo.envs", "32", "--ppo.window", "16", "--ppo.minibatches", "2"),
]


def read_rows_by_method(directory):
    return {row["method"]: row for row in json.loads((directory / "table.json").read_text())}


@pytest.fixture(scope="module")
def rl_directory(tmp_path_factory, three_square_scene):
    """A finished RL run with two seeds, on one fixed scene."""
    parent = tmp_path_factory.mktemp("rl")
    three_square_scene.save(parent / "scene.json")
    flags = ["--env.scene", str(parent / "scene.json"), "--tensorboard", *SMALL_RL_FLAGS]
    flags += ["--run", "shipped:grid"]  # its planners compile faster
    assert main(["rl", "--out", str(parent / "first"), *flags]) == 0
    return parent / "first"


@pytest.mark.slow
@pytest.mark.optimized
def test_rl_learns_color_positions_of_fixed_scene(rl_directory, three_square_scene):
    rows = read_rows_by_method(rl_directory)
    worst_return = min(rows[f"PPO, seed {seed}"]["value"] for seed in (0, 1))
    assert worst_return > 50 > 3 * rows["random"]["value"]
    strong_baselines = {"last point per color", "first-order planner", "metacognitive planner"}
    assert rows["PPO"]["versus"] in strong_baselines
    assert rows["PPO"]["model"] == "supervised"

    curves = json.loads((rl_directory / "training.json").read_text())["curves"]
    for (_, first_return), *_, (_, last_return) in curves.values():
        assert last_return > 3 * first_return
    with Image.open(rl_directory / "curves.png") as figure:
        assert figure.width > 400
    (events_path,) = (rl_directory / "seed-0").glob("events.out.tfevents.*")
    assert events_path.read_bytes().count(b"return") == len(curves["seed 0"])

    evaluation = ss.evaluate(
        ss.PpoPolicy.load(rl_directory / "seed-1"),
        seeds=range(3),
        baselines=False,
        scene=three_square_scene,
        change_rate=0,
        max_episode_steps=64,
    )
    assert evaluation.mean == rows["PPO, seed 1"]["value"]


@pytest.mark.slow
@pytest.mark.optimized
def test_rl_resumed_or_repeated_from_config_writes_identical_files(rl_directory, tmp_path):
    def interrupt_first_seed(stage_name, update_count, _total):
        if stage_name.endswith("seed 0") and update_count == 60:
            raise KeyboardInterrupt

    resumed = tmp_path / "resumed"
    settings = load_settings(rl_directory, RlSettings)
    with pytest.raises(KeyboardInterrupt):
        run_rl(settings, resumed, progress=Progress(interrupt_first_seed))
    assert not (resumed / "table.json").exists()
    assert list(resumed.glob("seed-*/checkpoint.safetensors"))
    assert main(["rl", "--resume", str(resumed)]) == 0

    repeated = tmp_path / "repeated"
    assert main(["rl", "--config", str(rl_directory / "config.json"), "--out", str(repeated)]) == 0
    policy_names = [f"seed-{seed}/policy.safetensors" for seed in (0, 1)]
    for name in "table.json", "config.json", *policy_names:
        expected = (rl_directory / name).read_bytes()
        assert (resumed / name).read_bytes() == expected
        assert (repeated / name).read_bytes() == expected


@pytest.mark.slow
@pytest.mark.optimized
def test_trained_policy_refuses_other_task_and_truncated_file(rl_directory, tmp_path):
    with pytest.raises(ss.InputError, match="learned from observations"):
        ss.evaluate(ss.PpoPolicy.load(rl_directory / "seed-0"), "map")
    contents = (rl_directory / "seed-0" / "policy.safetensors").read_bytes()
    (tmp_path / "policy.safetensors").write_bytes(contents[:999])
    with pytest.raises(ss.InputError, match="truncated or corrupt"):
        ss.PpoPolicy.load(tmp_path)


def test_version_1_policy_keeps_its_return(three_square_scene):
    policy = ss.PpoPolicy.load(DATA_DIRECTORY / "policy-v1.safetensors")
    evaluation = ss.evaluate(
        policy, seeds=[0], baselines=False, scene=three_square_scene, change_rate=0
    )
    assert evaluation.mean > 180


@pytest.mark.slow
@pytest.mark.optimized
def test_compare_merges_directories_and_escapes_their_names(
    rl_directory, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    markup_name = r"=1+$\oops$[red]"  # a formula in a spreadsheet, Matplotlib and Rich
    noise_by_name = {"plain": 0, markup_name: 0.5}
    for name, noise in noise_by_name.items():
        config_path = Path(shutil.copytree(rl_directory, name)) / "config.json"
        config = json.loads(config_path.read_text())
        config["env"]["noise"] = noise
        config_path.write_text(json.dumps(config))
    assert main(["compare", *noise_by_name]) == 0
    assert "[red]" in capsys.readouterr().out

    with Path("comparisons/1/table.csv").open(newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["method"] == "PPO"]
    expected_return = read_rows_by_method(rl_directory)["PPO"]["value"]
    assert [(row["folder"], row["settings"], float(row["value"])) for row in rows] == [
        ("plain", "env.noise=0", expected_return),
        (f"'{markup_name}", "env.noise=0.5", expected_return),
    ]


def test_no_planners_is_refused_with_run(tmp_path, capsys):
    flags = ["--no-planners", "--run", "shipped:grid", "--out", str(tmp_path)]
    assert main(["rl", *flags]) == 2
    assert "--no-planners" in capsys.readouterr().err
