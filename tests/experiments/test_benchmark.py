"""`secondsight benchmark`, and the scores and comparisons in its table."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from secondsight.cli import main
from secondsight.experiments.benchmark.results import summarize_tier
from secondsight.experiments.rl_settings import build_rl_settings
from secondsight.sim import rollouts
from secondsight.sim.evaluation import Evaluation

DATA_DIRECTORY = Path(__file__).parents[1] / "data"
SMALL_FLAGS = ["--tasks", "map", "--tiers", "easy", "--episodes", "2"]
CATEGORIES = {
    "rest": "idle",
    "slow schedule": "blind",
    "fast schedule": "blind",
    "reflex": "memoryless",
    "lookup": "script",
    "gradient": "first_order",
    "agent": "metacognitive",
    "oracle": "oracle",
}
MEAN_GAINS = dict(zip([*CATEGORIES, "PPO"], [0, 1, -3, 2, 4, 5, 10, 21, 3], strict=True))


@pytest.fixture(autouse=True)
def _omit_planners(monkeypatch, tmp_path):
    monkeypatch.setattr(rollouts, "load_compatible_mind", lambda *_: None)
    monkeypatch.chdir(tmp_path)


def summarize_without(*omitted_names):
    episode_offsets = np.array([-100.0, 0, 40])  # pairing cancels them
    evaluations = {
        name: Evaluation(episode_offsets + gain)
        for name, gain in MEAN_GAINS.items()
        if name not in omitted_names
    }
    return summarize_tier(evaluations, CATEGORIES, {"PPO": "ppo"})


def read_results(directory="benchmarks/1"):
    return json.loads(Path(directory, "results.json").read_text())["results"]


def write_rl_directory(name, layer, *, is_finished=True):
    settings = build_rl_settings({"task": "map", "seeds": 1, "env": {"tier": "easy"}}, layer)
    Path(name, "seed-0").mkdir(parents=True)
    Path(name, "config.json").write_text(settings.model_dump_json())
    shutil.copy(DATA_DIRECTORY / "policy-v1.safetensors", Path(name, "seed-0/policy.safetensors"))
    if is_finished:
        Path(name, "training.json").write_text("{}")


def test_summarize_tier_pairs_scores_and_comparisons_by_episode():
    summary = summarize_without()
    assert summary["policies"]["agent"]["score"] == pytest.approx(
        {"value": 0.45, "low": 0.45, "high": 0.45}
    )
    actual = {
        key: (entry["policy"], entry["versus"], round(entry["low"], 6), round(entry["high"], 6))
        for key, entry in summary["comparisons"].items()
    }
    assert actual == {
        "blind_gain_share": ("slow schedule", "agent", 0.1, 0.1),
        "lead_over_first_order": ("agent", "gradient", 5, 5),
        "lead_over_scripts": ("agent", "lookup", 6, 6),
        "ppo_lead_over_memoryless": ("PPO", "reflex", 1, 1),
    }


def test_summarize_tier_omits_comparisons_with_unscored_baselines():
    summary = summarize_without("lookup", "fast schedule")
    assert list(summary["comparisons"]) == ["lead_over_first_order"]
    assert summary["policies"]["agent"]["score"] is None


def test_benchmark_resumes_without_repeating_episodes(monkeypatch, capsys):
    Path("benchmark_guest.py").write_text("def make(env):\n    return lambda _: [0] * 9\n")
    monkeypatch.syspath_prepend(Path.cwd())
    seeds = []
    run_episode = rollouts.run_episode

    def interrupt_fourth_episode(env, policy, seed):
        seeds.append(seed)
        if len(seeds) == 4:
            raise KeyboardInterrupt
        return run_episode(env, policy, seed)

    monkeypatch.setattr(rollouts, "run_episode", interrupt_fourth_episode)
    assert main(["benchmark", *SMALL_FLAGS, "--baselines", "--no-train-ppo"]) == 130
    assert main(["benchmark", "--resume", "benchmarks/1", "--agent", "benchmark_guest:make"]) == 0
    assert seeds[4:] == [0, 1, 1]  # the user's two episodes, and the oracle's second

    (result,) = read_results()
    scores = {name: policy["score"]["value"] for name, policy in result["policies"].items()}
    assert scores == {"prior": 0, "oracle": 1, "benchmark_guest:make": 0}
    assert "Map-v0, easy" in capsys.readouterr().out
    expected_row = "| Map-v0, easy | 0.00 [0.00, 0.00] |\n"
    assert expected_row in Path("benchmarks/1/results.md").read_text()

    assert main(["benchmark", "--resume", "benchmarks/1"]) == 0
    assert read_results("benchmarks/1/previous/1") == [result]


def test_benchmark_refuses_resume_with_other_ppo_steps_before_writing(capsys):
    assert main(["benchmark", *SMALL_FLAGS, "--baselines", "--no-train-ppo"]) == 0
    write_rl_directory("benchmarks/1/ppo/Map-v0-easy", {"ppo": {"steps": 2000}})
    config_path = Path("benchmarks/1/config.json")
    expected_config = config_path.read_text()
    assert main(["benchmark", "--resume", "benchmarks/1", "--train-ppo", "--ppo-steps", "9"]) == 2
    assert "was started with ppo.steps=2000" in capsys.readouterr().err
    assert config_path.read_text() == expected_config


@pytest.mark.parametrize(
    ("flags", "expected_message"),
    [
        ("--tiers extreme", "--tiers[0]: Input should be 'easy'"),
        ("--tasks hunt", "unknown task 'hunt'"),
        ("--ppo-steps 10000001", "less than or equal to 10000000"),
        ("--ppo-steps 5 --no-train-ppo", "--ppo-steps has no effect"),
        ("--agent absent_module:make", "No module named"),
        ("--run absent", "no model.json"),
        ("--resume noisy", "unknown key"),
        ("--resume noisy --out new", "takes no --out"),
        ("--rl noisy", "'noise': 0.0}, which is not in the table"),
        ("--rl long", "above the budget of 10,000,000"),
        ("--rl unfinished", "is unfinished"),
        ("--rl first second", "two directories for the easy tier of Map-v0"),
    ],
)
def test_benchmark_refuses_invalid_arguments_before_writing(flags, expected_message, capsys):
    write_rl_directory("noisy", {"env": {"noise": 0}})
    write_rl_directory("long", {"ppo": {"steps": 10**8}})
    write_rl_directory("unfinished", {}, is_finished=False)
    write_rl_directory("first", {})
    write_rl_directory("second", {})
    assert main(["benchmark", *flags.split()]) == 2
    assert expected_message in capsys.readouterr().err
    assert not Path("benchmarks").exists()


@pytest.mark.slow
@pytest.mark.long
def test_benchmark_gives_same_ppo_results_when_trained_resumed_or_supplied():
    flags = [*SMALL_FLAGS, "--baselines", "memoryless"]
    assert main(["benchmark", *flags, "--ppo-steps", "2000"]) == 0
    (expected,) = read_results()
    assert expected["ppo"]["ppo"]["steps"] == 2000
    assert expected["comparisons"]["ppo_lead_over_memoryless"]["policy"] == "PPO"
    assert "| ppo.steps | 2000 |" in Path("benchmarks/1/results.md").read_text()
    assert main(["benchmark", "--resume", "benchmarks/1"]) == 0
    assert read_results() == [expected]

    rl_directory = Path("benchmarks/1/ppo/Map-v0-easy")
    (rl_directory / "training.json").write_text("{}")
    assert main(["benchmark", *flags, "--rl", str(rl_directory)]) == 0
    assert read_results("benchmarks/2") == [expected]
    assert not Path("benchmarks/2/ppo").exists()
