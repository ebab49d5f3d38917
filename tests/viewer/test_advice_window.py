"""The window of `secondsight play --advice`."""

import csv
from functools import partial

import jax
import pytest

from secondsight.cli import main
from secondsight.core.parallel import map_batched
from secondsight.experiments.trial_tasks import summarize_judgments, write_judgments
from secondsight.sim.judgment_trials import sample_advice_trial
from secondsight.viewer.advice_window import AdviceWindow


@pytest.mark.slow
def test_advice_window_saves_after_each_trial(run_script, events, mind, tmp_path):
    path = tmp_path / "judgments.csv"
    keys = jax.random.split(jax.random.key(0), 3)
    trials = map_batched(sample_advice_trial, constants=(mind.model,), batched=(keys,))
    app = AdviceWindow(
        trials, mind.palette, save_judgments=partial(write_judgments, path), first_advisor_index=1
    )
    scale = app.scale_rect

    def answer_two_trials():
        for estimates in (0.25, 0.25), (0.5, 1.0):
            yield events.click_at((5, 5))
            for probability in estimates:
                yield events.click_at((scale.left + probability * scale.width, scale.centery))
            assert path.exists()

    run_script(app, answer_two_trials())
    rows = list(csv.DictReader(path.read_text().splitlines()))
    actual = [(row["advisor"], row["initial"], row["final"]) for row in rows]
    assert actual == [("uncalibrated", "0.25", "0.25"), ("calibrated", "0.5", "1.0")]
    assert abs(float(rows[1]["advice"]) - trials.advice[1, 0]) < 0.006
    assert summarize_judgments(app.judgments).rows[1][:3] == ["uncalibrated", "0.00", "1.00"]


def test_play_advice_refuses_existing_file(tmp_path, capsys):
    path = tmp_path / "judgments.csv"
    path.write_text("earlier trials")
    assert main(["play", "--advice", str(path)]) == 2
    assert "exists" in capsys.readouterr().err
