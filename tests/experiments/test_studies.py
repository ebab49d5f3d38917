"""Tests of the studies. Each one runs at a small size, writes its files and supports one claim."""

import csv
import json
import shlex
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from PIL import Image

from secondsight.cli import main
from secondsight.experiments.results import Comparison, tabulate_comparisons
from secondsight.experiments.settings import NETWORK_NAMES
from secondsight.experiments.studies import (
    STUDY_SUMMARIES,
    constraints,
    dovetail,
    families,
    load_study,
)
from secondsight.experiments.studies.base import SeedSettings, Study
from secondsight.experiments.studies.runner import load_study_config
from secondsight.forward_models.polytope.family import PolytopeFamily
from secondsight.measures.bootstrap import estimate_mean
from secondsight.metacog.dovetail import evolve_dovetail
from secondsight.metacog.families import load_family_definition
from secondsight.metacog.networks.polytope.scripted import ScriptedEditor
from secondsight.metacog.shipped_models import get_shipped_directory

GRID_DIRECTORY = get_shipped_directory("grid")


class Claim(NamedTuple):
    """In one comparison of a study's table, the method `higher` has a higher value than `lower`."""

    measure: str
    condition: str
    higher: str
    lower: str


CLAIMS = {
    "discovery": Claim("purity", "unseen scenes", "weights", "raw k-means"),
    "edits": Claim("changed", "all", "scripted", "no edit"),
    "recovery": Claim("fixations to recover", "all", "random", "metacognitive"),
    "keep": Claim("mean wrong", "change rate 0.02", "random", "metacognitive"),
    "detection": Claim("detection delay", "remove", "uniform gaze", "grid-gradient"),
    "baselines": Claim("Search-v0 return", "test scenes", "metacognitive planner", "grid scan"),
    "calibration": Claim(
        "expect on things: calibration error", "2,048 fixations", "softmax", "default"
    ),
    "confidence": Claim("calibration error", "size 8, 3 colors", "entropy", "learned"),
    "acting": Claim("cost of a question", "error 4, look 0.1", "always answers", "by confidence"),
    "gating": Claim("mean wrong", "whole lives", "never", "state vector"),
    "distillation": Claim(
        "calls of M per solved request", "visible colors", "search alone", "distilled"
    ),
    "families": Claim("changed", "signs flipped", "M", "nfn"),
    "hierarchy": Claim("calls of M per solved request", "solve", "search alone", "coarse to fine"),
    "dovetail": Claim(
        "wrong after a fit", "grid", "objective", "plain"
    ),  # with a harmful objective
    "learning": Claim("wrong", "256 fixations", "nearest neighbour", "learn"),
    "shapes": Claim("changed", "all", "M", "no edit"),
    "teams": Claim("accuracy", "still, mixed bravado", "interacting", "most confident"),
    "advice": Claim("weight of advice", "robot judge", "calibrated", "uncalibrated"),
    "dialectic": Claim("accuracy", "one in five wrong", "dialectic", "majority"),
    "consistency": Claim("accuracy", "standard", "maieutic", "F directly"),
    # The advantage comes from the proposals. The planning tests cover Langevin's gradient steps.
    "constraints": Claim("all three met", "see two, keep out", "random proposals", "random search"),
    "generics": Claim("kept rules that are true", "all", "critic and consistency", "all proposed"),
    "ambiguity": Claim("Brier score", "after 3 fixations", "the first", "several"),
    "biases": Claim("drift", "bias", "planted", "default"),
}
# Equal counts give equal array shapes, so the studies and the training run share compiled code.
SCENES = "--scenes 16"
STANDARD_SCENES = f"{SCENES} --worlds standard"
GRID_AGENTS = "--agents metacognitive gradient gaussian-process random 'first-order network'"
ONE_AGENT = "--agents grid-gradient"
FLAGS = {
    "discovery": SCENES,
    "edits": f"{STANDARD_SCENES} --bars 16",
    "recovery": f"{SCENES} {GRID_AGENTS}",
    "keep": f"--seeds 3 --steps 200 --change-rates 0.02 --noises {GRID_AGENTS}",
    "detection": f"--scenes 32 --kinds remove --static-scenes 2 --worlds standard {ONE_AGENT}",
    "baselines": "--episodes 2 --env.max-episode-steps 128",
    "constraints": "--seeds 2 --scenes 1 --beliefs 4 --steps 2",
    "calibration": STANDARD_SCENES,
    "confidence": "--family grid --scenes 32 --sizes 8 --colors 3",
    "acting": f"{SCENES} --errors 4",
    "gating": "--seeds 4 --steps 100 --shares",
    "distillation": f"{SCENES} --solutions 16",
    "hierarchy": f"{SCENES} --edits 16 --steps 20",
    "dovetail": f"{STANDARD_SCENES} --trials 16 --generations 0",
    "families": f"{STANDARD_SCENES} --networks 64 --steps 30 --trial-steps 0",
    "learning": STANDARD_SCENES,
    "shapes": SCENES,
    "teams": "--seeds 2 --scenes 3",
    "advice": "--seeds 8",
    "dialectic": "--seeds 4",
    "consistency": "--seeds 2",
    "generics": "--seeds 2",
    "ambiguity": "--seeds 1 --examples 12 --steps 50",
    "biases": "--seeds 1 --scenes 8 --beliefs 32",
}
# For the shipped polytope model: a claim, and the flags that follow those of `FLAGS`.
POLYTOPE_CASES = {
    "learning": (
        Claim("drawn scenes: wrong", "2,048 fixations", "shipped grid", "learn"),
        "--worlds drawn",
    ),
    "edits": (Claim("drawn scenes: wrong", "all", "no edit", "scripted"), "--worlds drawn"),
    "shapes": (Claim("changed", "concave only", "M", "no edit"), "--no-recovery"),
    "dovetail": (Claim("units per visible object", "polytope", "plain", "few units"), ""),
    "families": (
        Claim("drawn scenes: % wrong, thousands of weights, and ms", "fit %", "grid", "polytope"),
        "--worlds drawn --no-editors --no-tasks",
    ),
    "confidence": (CLAIMS["confidence"], "--family polytope"),
}
# `robot` delegates to one of our agents, through the interface that a user's own agent has.
EXTERNAL_AGENT_SOURCE = """
def robot(mind, belief):
    return mind.agent(belief, kind="gradient")

def policy(env):
    return lambda observation: observation["fixation"]
"""


def read_json(path):
    return json.loads(path.read_text())


def copy_run(source, destination, *, experience, **replaced_groups):
    """Copy a run directory, and change the settings that its baselines will be trained with."""
    directory = shutil.copytree(source, destination)
    config = read_json(directory / "config.json")
    config["experience"] |= experience
    (directory / "config.json").write_text(json.dumps(config | replaced_groups))
    return directory


def run_study_command(name, run_directory, output_directory, *extra_flags):
    """Run a study, check the files that every study writes, and return the rows of its table."""
    assert isinstance(load_study(name), Study)
    arguments = ["study", name, "--run", str(run_directory), "--out", str(output_directory)]
    assert main([*arguments, *shlex.split(FLAGS[name]), *extra_flags]) == 0

    rows = read_json(output_directory / "table.json")
    with (output_directory / "table.csv").open(newline="") as file:
        csv_values = [json.loads(row["value"] or "null") for row in csv.DictReader(file)]
    assert csv_values == [row["value"] for row in rows]
    for row in rows:
        assert row["value"] is None or row["low"] <= row["value"] <= row["high"]
    with Image.open(output_directory / "figure.png") as figure:
        assert figure.width > 600
    return rows


def select_comparison(rows, measure, condition):
    """Return the rows of one comparison, by method."""
    return {
        row["method"]: row
        for row in rows
        if row["measure"] == measure and row["condition"] == condition
    }


def assert_claim(name, rows, *, beyond_interval=False):
    """Check the study's claim, and return the rows of its comparison by method.

    With `beyond_interval`, the higher value must exceed the lower one's whole interval.
    """
    claim = CLAIMS[name]
    actual = select_comparison(rows, claim.measure, claim.condition)
    bound = actual[claim.lower]["high" if beyond_interval else "value"]
    assert actual[claim.higher]["value"] > bound
    return actual


def assert_is_under_study(name, comparison, agent):
    """Check that `agent` is paired with a baseline, and that the baselines are paired with it."""
    assert comparison[agent]["versus"] in load_study(name).baseline_names
    assert comparison["random"]["versus"] == agent


def mark_long(test):
    return pytest.mark.slow(pytest.mark.long(test))


@pytest.fixture(scope="module")
def trained_directory(trained_run, tmp_path_factory):
    """The trained run, with settings that train its baselines for only two steps."""
    return copy_run(
        trained_run.directory,
        tmp_path_factory.mktemp("trained") / "run",
        experience={"changes": 96, "scenes": 16},
        **{name: {"steps": 2, "batch": 4} for name in NETWORK_NAMES},
    )


@pytest.fixture
def shipped_directory(tmp_path):
    return copy_run(
        GRID_DIRECTORY,
        tmp_path / "run",
        experience={"rounds": 8},
        practice={"beliefs": 16, "lives": 1, "steps": 40},
    )


@pytest.fixture
def external_agent_module(tmp_path_factory, monkeypatch):
    """Write the module `guest` to a new working directory."""
    monkeypatch.chdir(tmp_path_factory.mktemp("guest"))
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("guest.py").write_text(EXTERNAL_AGENT_SOURCE)


@mark_long
@pytest.mark.parametrize(
    "name",
    [
        # These three spend their time compiling, so optimization would slow them down.
        "confidence",
        "learning",
        "teams",
        *(
            pytest.param(name, marks=pytest.mark.optimized)
            for name in (
                "calibration",
                "detection",
                "acting",
                "gating",
                "distillation",
                "hierarchy",
                "shapes",
                "advice",
                "dialectic",
                "consistency",
                "generics",
                "ambiguity",
            )
        ),
    ],
)
def test_study_supports_claim(name, shipped_directory, tmp_path):
    assert_claim(name, run_study_command(name, shipped_directory, tmp_path / "study"))


@mark_long
@pytest.mark.optimized
@pytest.mark.parametrize("name", POLYTOPE_CASES)
def test_study_supports_claim_for_polytope(name, tmp_path):
    claim, flags = POLYTOPE_CASES[name]
    directory = copy_run(
        get_shipped_directory("polytope"), tmp_path / "run", experience={"rounds": 8}
    )
    rows = run_study_command(name, directory, tmp_path / "study", *flags.split())
    actual = select_comparison(rows, claim.measure, claim.condition)
    assert actual[claim.higher]["value"] > actual[claim.lower]["value"]


@mark_long
@pytest.mark.optimized
def test_calibration_study_finds_polytope_fit_calibrated(tmp_path):
    directory = get_shipped_directory("polytope")
    rows = run_study_command("calibration", directory, tmp_path, "--no-agents", "--no-plans")
    actual = select_comparison(rows, "expect on things: calibration error", "2,048 fixations")
    assert actual["default"]["value"] < 0.02


def test_polytope_baseline_is_scripted_editor():
    editor = load_family_definition("polytope").build_scripted_editor(PolytopeFamily())
    assert isinstance(editor, ScriptedEditor)


@mark_long
def test_constraints_study_supports_claim(shipped_directory, tmp_path, monkeypatch):
    # This condition takes a minute to compile, and the planning tests cover a single goal.
    monkeypatch.delitem(constraints.GOAL_COUNT_BY_CONDITION, "see, leave alone, keep out")
    rows = run_study_command("constraints", shipped_directory, tmp_path / "study")
    assert_claim("constraints", rows)


@mark_long
@pytest.mark.optimized
def test_families_study_supports_claim(shipped_directory, mind, tmp_path, monkeypatch):
    # Scoring the whole MLP model takes a minute to compile, and the command-line tests cover it.
    measure_model = families._measure_model
    monkeypatch.setattr(
        families, "_measure_model", lambda _, settings: measure_model(mind.model, settings)
    )
    assert_claim("families", run_study_command("families", shipped_directory, tmp_path / "study"))


@mark_long
@pytest.mark.optimized
def test_dovetail_study_reports_harmful_objective(shipped_directory, tmp_path, monkeypatch):
    """Dovetailing has no measured gain, so the evolved objective is replaced by a harmful one."""

    def evolve_then_override(neutral, form, compute_errors, **options):
        evolved = evolve_dovetail(neutral, form, compute_errors, **options)
        if form != "objective":
            return evolved
        return evolved._replace(objective=neutral.objective.at[0].set(100.0))

    monkeypatch.setattr(dovetail, "evolve_dovetail", evolve_then_override)
    rows = run_study_command("dovetail", shipped_directory, tmp_path / "study")
    assert_claim("dovetail", rows)
    errors = select_comparison(rows, "wrong after an edit", "mlp, with the grid's M")
    assert errors["plain"]["value"] < errors["objective"]["value"]
    assert errors["plain"]["value"] < errors["no edit"]["value"]


@mark_long
@pytest.mark.optimized
def test_biases_study_detects_every_injected_bias(shipped_directory, tmp_path):
    assert_claim("biases", run_study_command("biases", shipped_directory, tmp_path / "study"))
    passed = read_json(tmp_path / "study" / "passed.json")
    assert not any(audit["planted"] for audit in passed.values())
    assert passed["wanting"] == {"default": True, "planted": False, "trained out": True}


def test_discovery_study_supports_claim(trained_directory, tmp_path):
    rows = run_study_command("discovery", trained_directory, tmp_path)
    assert_claim("discovery", rows, beyond_interval=True)


def test_edits_study_reproduces_run_metrics(trained_directory, trained_run, tmp_path):
    rows = run_study_command("edits", trained_directory, tmp_path)
    actual = assert_claim("edits", rows, beyond_interval=True)
    assert actual["M"]["value"] == trained_run.metrics["edit"]["changed"]["value"]
    # A flood fill stops at the occluder.
    bars = select_comparison(rows, "a bar behind another is edited whole", "all three")
    assert bars["scripted"]["value"] == 0


@pytest.mark.usefixtures("external_agent_module")
def test_recovery_study_with_external_agent(trained_directory, trained_run, tmp_path):
    rows = run_study_command("recovery", trained_directory, tmp_path, "--agent", "guest:robot")
    actual = assert_claim("recovery", rows, beyond_interval=True)
    # A study has the same scenes and changes as a run's evaluation.
    expected = trained_run.metrics["recovery"]["metacognitive"]["fixations"]
    assert actual["metacognitive"]["value"] == expected["value"]
    assert_is_under_study("recovery", actual, "guest:robot")
    assert actual["guest:robot"]["value"] == pytest.approx(actual["gradient"]["value"], rel=0.25)


@pytest.mark.usefixtures("external_agent_module")
def test_keep_study_with_external_agent(trained_directory, tmp_path):
    rows = run_study_command("keep", trained_directory, tmp_path, "--agent", "guest:robot")
    actual = assert_claim("keep", rows)
    # Episodes differ more than agents do, so compare the intervals of the paired differences.
    assert actual["random"]["difference_low"] > actual["metacognitive"]["difference_high"]
    assert_is_under_study("keep", actual, "guest:robot")
    assert actual["guest:robot"]["value"] == pytest.approx(actual["gradient"]["value"], rel=0.25)


@pytest.mark.usefixtures("external_agent_module")
def test_baselines_study_with_external_policy(trained_directory, tmp_path):
    rows = run_study_command("baselines", trained_directory, tmp_path, "--agent", "guest:policy")
    actual = assert_claim("baselines", rows, beyond_interval=True)
    assert actual["guest:policy"]["versus"] in actual.keys() - {"oracle", "guest:policy"}
    assert actual["random"]["versus"] == "guest:policy"


def test_claims_cover_every_study():
    assert CLAIMS.keys() == FLAGS.keys() == STUDY_SUMMARIES.keys()


def test_load_study_config_ignores_missing_gate_setting(tmp_path):
    run_config = read_json(GRID_DIRECTORY / "config.json")
    del run_config["practice"]["gate"]
    path = tmp_path / "config.json"
    path.write_text(json.dumps({"folder": str(GRID_DIRECTORY), "run": run_config}))
    assert load_study_config("gating", path, allow_agent=False).subject == GRID_DIRECTORY


def test_seed_settings_estimate_mean_pools_masked_values():
    settings = SeedSettings(seed_count=2, scene_count=2)
    actual = settings.estimate_mean([1, 3, 8, np.nan], where=[True, True, True, False])
    assert actual.value == 4
    assert (actual.low, actual.high) == (2, 8)  # a resample takes whole seeds


def test_tabulate_comparisons_pairs_methods_with_best_baseline():
    errors = {"subject": 1, "weak": 9, "strong": 3, "oracle": 0}
    estimates = {name: estimate_mean(np.arange(5) + error) for name, error in errors.items()}
    comparison = Comparison("error", "all", estimates, lower_is_better=True)
    rows = tabulate_comparisons([comparison], ("weak", "strong"))
    actual = [(row["versus"], row["difference"]) for row in rows]
    assert actual == [("strong", -2), ("subject", 8), ("subject", 2), ("strong", -3)]
