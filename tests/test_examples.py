"""Runs the programs in examples/, and the code blocks of the README and the docs."""

import re
import runpy
import shlex
import subprocess
import sys
from importlib.util import find_spec
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from secondsight.cli.parser import build_parser
from secondsight.metacog.model_file import SHIPPED_DIRECTORY

ROOT_DIRECTORY = Path(__file__).parents[1]
DOCS_DIRECTORY = ROOT_DIRECTORY / "docs"
README_PATH = ROOT_DIRECTORY / "README.md"
PYTHON_BLOCK_PATTERN = re.compile(r"```python\n(.*?)```", re.DOTALL)
# A line with `[` or `|` is a usage summary or a pipeline.
COMMAND_PATTERN = re.compile(r"^secondsight ([a-z][^\[|\n]*)$", re.MULTILINE)


def run_python_blocks(page_path):
    """Run a Markdown page's Python blocks as one program, and return its global variables."""
    variables = {}
    exec("".join(PYTHON_BLOCK_PATTERN.findall(page_path.read_text())), variables)
    del variables["__builtins__"]
    return variables


def parse_mean_returns(output):
    """Return the first number on the lines that start with `policy` and `random`, by that name."""
    matches = re.findall(r"^(policy|random) +(-?[\d.]+)", output, re.MULTILINE)
    return {name: float(text) for name, text in matches}


@pytest.fixture
def run_example(monkeypatch, capsys):
    """A function that runs an example with command-line arguments, and returns its output."""

    def run_and_capture(file_name, *arguments):
        monkeypatch.setattr(sys, "argv", [file_name, *map(str, arguments)])
        runpy.run_path(str(ROOT_DIRECTORY / "examples" / file_name))
        return capsys.readouterr().out

    return run_and_capture


@pytest.mark.slow
def test_what_if_example_predicts_the_move_and_finds_a_valid_plan(run_example):
    output = run_example("what_if.py", SHIPPED_DIRECTORY)
    assert "I would see red" in output
    assert output.endswith("In the true scene, that gives red\n")


@pytest.mark.long
@pytest.mark.optimized
@pytest.mark.slow
def test_batched_lives_example_outperforms_the_random_agent(run_example):
    output = run_example("batched_lives.py", SHIPPED_DIRECTORY)
    metacognitive_return, random_return = map(int, re.findall(r"\d+", output))
    assert metacognitive_return > 4 * random_return


@pytest.mark.long
@pytest.mark.optimized
@pytest.mark.slow
def test_own_networks_example_predicts_the_move_and_reduces_its_loss(run_example):
    output = run_example("own_networks.py", 200)
    x, y = map(float, re.search(r"at \[(.*)\]", output)[1].split())
    assert 0.2 < x < 0.8
    assert abs(y) < 0.3
    first_loss, *_, last_loss = map(float, re.findall(r"loss (.*)", output))
    assert last_loss < first_loss


@pytest.mark.slow
def test_gymnasium_loop_example_outperforms_the_random_policy(run_example):
    mean_returns = parse_mean_returns(run_example("gymnasium_loop.py"))
    assert mean_returns["policy"] > 3 * mean_returns["random"]


@pytest.mark.long
@pytest.mark.optimized
@pytest.mark.slow
def test_stable_baselines3_example_outperforms_the_random_policy(run_example):
    mean_returns = parse_mean_returns(run_example("stable_baselines3_ppo.py", 200_000))
    assert mean_returns["policy"] > 2 * mean_returns["random"]


@pytest.mark.long
@pytest.mark.optimized
@pytest.mark.slow
@pytest.mark.skipif(find_spec("rejax") is None, reason="rejax is not a development dependency")
def test_rejax_example_outperforms_the_random_policy():
    # Importing gymnax would change the adapter's space classes in later tests.
    command = [sys.executable, ROOT_DIRECTORY / "examples" / "rejax_ppo.py"]
    mean_returns = parse_mean_returns(subprocess.check_output(command, text=True))
    assert mean_returns["policy"] > 2 * mean_returns["random"]


@pytest.mark.slow
@pytest.mark.optimized
def test_jax_rollout_example_returns_decrease_with_the_saccade_cost(run_example):
    returns = [float(line.split()[-1]) for line in run_example("jax_rollout.py").splitlines()]
    assert len(returns) == 3
    assert np.all(np.diff(returns) < 0)


@pytest.mark.long
@pytest.mark.optimized
@pytest.mark.slow
def test_long_life_example_keeps_a_low_error_rate(run_example):
    output = run_example("long_life.py", 1000)
    error_percentages = [float(text) for text in re.findall(r"error rate ([\d.]+)%", output)]
    assert len(error_percentages) == 10
    # The agent starts without a belief, so the first two reports are left out.
    assert np.mean(error_percentages[2:]) < 12


@pytest.mark.slow
def test_tutorial_solves_its_query_and_renders_its_beliefs():
    variables = run_python_blocks(DOCS_DIRECTORY / "tutorial.md")
    assert variables["done"].sense([variables["plan"].point]).tolist() == [3]
    for name in "scene", "w", "imagined":
        assert Image.open(BytesIO(variables[name]._repr_png_())).size == (256, 256)
    assert variables["w"]._repr_png_() != variables["imagined"]._repr_png_()


@pytest.mark.slow
def test_readme_finds_a_confident_plan():
    assert run_python_blocks(README_PATH)["plan"].confidence > 0.5


@pytest.mark.slow
@pytest.mark.parametrize(
    "page_name", ["confidence", "hierarchies", "teams", "reasoning", "python", "environment"]
)
def test_docs_page_blocks_run_in_order(page_name):
    assert run_python_blocks(DOCS_DIRECTORY / f"{page_name}.md")


@pytest.mark.slow
def test_adapters_page_blocks_run_in_order():
    variables = run_python_blocks(DOCS_DIRECTORY / "adapters.md")
    assert np.isfinite(variables["mean_return"])


def test_measures_page_prints_the_published_meta_d(capsys):
    run_python_blocks(DOCS_DIRECTORY / "measures.md")
    assert "1.6337" in capsys.readouterr().out


def test_parser_accepts_every_documented_command():
    text = "".join(path.read_text() for path in [README_PATH, *DOCS_DIRECTORY.glob("*.md")])
    command_lines = COMMAND_PATTERN.findall(text)
    assert len(command_lines) > 20
    for line in command_lines:
        arguments = shlex.split(line, comments=True)
        assert callable(build_parser(arguments).parse_args(arguments).handler)
