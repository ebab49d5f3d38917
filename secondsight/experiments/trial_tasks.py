"""Behavioral tasks that write a CSV file of trials.

`secondsight sit` gives robots a two-alternative forced-choice task. `secondsight play --advice`
gives a person the judge-advisor task, with robots as the advisors.
"""

import secrets
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

import jax
import numpy as np

from secondsight.api.mind import Mind
from secondsight.core.outputs import reserve_file
from secondsight.core.parallel import map_batched
from secondsight.core.rng import Stream, derive_split_key
from secondsight.core.storage import write_csv
from secondsight.experiments.command_settings import SimulatedTrialSettings
from secondsight.measures.advice import advice_taking
from secondsight.metacog.model import Model
from secondsight.sim.judgment_trials import (
    ADVISOR_NAMES,
    run_forced_choice_trial,
    sample_advice_trial,
)
from secondsight.viewer import window
from secondsight.viewer.advice_window import JUDGMENT_CSV_HEADER, AdviceWindow, Judgment
from secondsight.viewer.tables import Table

ADVICE_TRIAL_COUNT = 40


def write_simulated_trials(
    path: Path, run_directory: Path | None, settings: SimulatedTrialSettings
) -> int:
    """Simulate forced-choice trials, and save them in the format that `ss.measure` reads.

    Args:
        path: A new `.csv` file.
        run_directory: The model of every robot, or None for the shipped model.
        settings: The numbers of robots, trials and fixations.

    Returns:
        The number of trials, over all robots.
    """
    with reserve_file(path, ".csv"):
        columns = _simulate_trials(Mind.load(run_directory).model, settings)
        write_csv(path, columns, zip(*columns.values(), strict=True))
    return settings.subject_count * settings.trial_count


def run_advice_session(path: Path, run_directory: Path | None) -> list[Judgment]:
    """Open the judge-advisor window, and save the person's judgments as they are made.

    Each session has new scenes, and a random advisor goes first.

    Args:
        path: A new `.csv` file. It is not written if no trial is completed.
        run_directory: The model of the advisors, or None for the shipped model.

    Returns:
        The completed trials.
    """
    with reserve_file(path, ".csv"):
        mind = Mind.load(run_directory)
        window.require_display()
        session_key = derive_split_key("test", secrets.randbits(32))
        keys = jax.random.split(session_key, ADVICE_TRIAL_COUNT)
        advice_window = AdviceWindow(
            map_batched(sample_advice_trial, constants=(mind.model,), batched=(keys,)),
            mind.palette,
            save_judgments=partial(write_judgments, path),
            first_advisor_index=secrets.randbelow(len(ADVISOR_NAMES)),
        )
        window.run_window(advice_window)
        if advice_window.judgments:
            write_judgments(path, advice_window.judgments)
    return advice_window.judgments


def write_judgments(path: Path, judgments: Sequence[Judgment]) -> None:
    """Replace the CSV file at `path` with one row for each judgment."""
    write_csv(path, JUDGMENT_CSV_HEADER, judgments)


def summarize_judgments(judgments: Sequence[Judgment]) -> Table:
    """Tabulate, for each advisor, how the judge used the advice and the final Brier score."""
    rows = []
    for advisor in sorted({judgment.advisor for judgment in judgments}):
        trials = [judgment for judgment in judgments if judgment.advisor == advisor]
        initial = np.array([trial.initial for trial in trials])
        advice = np.array([trial.advice for trial in trials])
        final = np.array([trial.final for trial in trials])
        is_on_object = np.array([trial.is_on_object for trial in trials])
        usage = advice_taking(initial, advice, final)
        estimates = (usage.weight, usage.decline, usage.compromise, usage.adopt)
        brier_score = np.mean((final - is_on_object) ** 2)
        values = [*(estimate.value for estimate in estimates), brier_score]
        rows.append([advisor, *(f"{value:.2f}" for value in values)])
    return Table(["Advisor", "weight", "decline", "compromise", "adopt", "final error"], rows)


def _simulate_trials(model: Model, settings: SimulatedTrialSettings) -> dict[str, Iterable[object]]:
    """Return the CSV columns by name. Subjects, stimuli and responses are numbered from 1."""
    subject_indexes = np.arange(settings.subject_count).repeat(settings.trial_count)
    first_count, last_count = settings.fixation_range
    counts_by_subject = np.geomspace(first_count, last_count, settings.subject_count)
    fixation_counts = counts_by_subject.round().astype(np.int32)[subject_indexes]
    key = jax.random.fold_in(derive_split_key("test", settings.seed), Stream.SIMULATED_TRIALS)
    keys = jax.random.split(key, len(subject_indexes))
    trials = map_batched(
        run_forced_choice_trial, constants=(model,), batched=(keys, fixation_counts)
    )
    return {
        "Subj_idx": subject_indexes + 1,
        "Stimulus": trials.stimulus + 1,
        "Response": trials.response + 1,
        "Confidence": [f"{confidence:.4f}" for confidence in trials.confidence],
        "Accuracy": (trials.stimulus == trials.response).astype(int),
        "Fixations": fixation_counts,
    }
