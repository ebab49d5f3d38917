"""Resolves the `gate` argument of `Mind.agent`, and fits the learned gate for a run without one."""

from collections.abc import Callable, Mapping
from pathlib import Path

import jax
import numpy as np

from secondsight.agents.gate_fitting import fit_revision_gate
from secondsight.core.errors import InputError, error_context
from secondsight.core.fixation_log import FixationLog
from secondsight.core.precision import use_32_bit
from secondsight.core.state_vector import GATE_PRESETS, PARTS_BY_DIMENSION
from secondsight.core.validation import validate_cost, validate_probability
from secondsight.metacog.discovery.transitions import segment_log
from secondsight.metacog.model import Model
from secondsight.metacog.model_file import HEADER_FILE, load_model
from secondsight.metacog.monitoring.gate import Gate
from secondsight.metacog.training.log_examples import LogSceneSource

LOG_FILE = "log.npz"
GATE_LOG_FILE = "gate_log.npz"
GATE_NAMES = ("always", "learned", "never", *GATE_PRESETS)

# These bound the time that `fit_gate_from_log` takes. A generated log has one change in about
# 1,500 fixations.
MAX_LOG_FIXATIONS = 200_000
EPISODE_COUNT = 16
FITTING_SEED = 0


def resolve_gate(choice: object, get_learned_gate: Callable[[], Gate]) -> Gate | None:
    """Convert a user's description of a gate.

    Args:
        choice: One of `GATE_NAMES`, or a mapping with a `threshold` from 0 to 1 and non-negative
            weights for any dimensions of the state vector.
        get_learned_gate: Is called if `choice` is "learned".

    Returns:
        The gate, or None if it is always open.

    Raises:
        InputError: If `choice` is invalid.
    """
    match choice:
        case str("always"):
            return None
        case str("learned"):
            return get_learned_gate()
        case str("never"):
            return Gate.from_open_probability(0.0)
        case str() if choice in GATE_PRESETS:
            return _build_weighted_gate(GATE_PRESETS[choice])
        case Mapping() if choice.keys() <= {*PARTS_BY_DIMENSION, "threshold"}:
            return _build_weighted_gate(choice)
    raise InputError(
        f"gate is one of {', '.join(GATE_NAMES)}, or a dictionary with a threshold and weights "
        f"for any of {', '.join(PARTS_BY_DIMENSION)}; got {choice!r:.80}"
    )


def save_gate_log(log: FixationLog, run_directory: Path) -> None:
    """Save the part of `log` that `fit_gate_from_log` reads, unless the run has the whole log."""
    if not (run_directory / LOG_FILE).exists():
        _truncate_log(log, MAX_LOG_FIXATIONS).save(run_directory / GATE_LOG_FILE)


@use_32_bit
def fit_gate_from_log(model: Model, run_directory: Path | None) -> Gate:
    """Fit the revision gate of a trained model, on the scenes that its run's log recorded.

    The result is deterministic. Only the first `MAX_LOG_FIXATIONS` fixations are used, unless they
    contain too few changes.

    Args:
        model: The run's F and M.
        run_directory: The directory that holds `gate_log.npz` or `log.npz`, or None if the model
            has none.

    Returns:
        The fitted gate. It is not saved.

    Raises:
        InputError: If there is no log, if it does not match `model`, or if it has too few changes.
    """
    path = _find_log_path(run_directory)
    log = FixationLog.load(path)
    if len(log.palette) != model.family.colors and path.with_name(HEADER_FILE).is_file():
        # `model` was loaded with a palette of another size. A gate suits every size.
        model = load_model(path.parent).model
    segmentation_key, episode_key, fit_key = jax.random.split(jax.random.key(FITTING_SEED), 3)
    with error_context(path):
        if len(log.palette) != model.family.colors:
            raise InputError(
                f"the log has {len(log.palette)} colors, but the model has {model.family.colors}"
            )
        try:
            prefix = _truncate_log(log, MAX_LOG_FIXATIONS)
            dataset = segment_log(model.family, prefix, segmentation_key)
        except InputError:
            dataset = segment_log(model.family, log, segmentation_key)
    return fit_revision_gate(
        model,
        LogSceneSource(dataset),
        episode_key=episode_key,
        fit_key=fit_key,
        episode_count=EPISODE_COUNT,
    )


def _find_log_path(run_directory: Path | None) -> Path:
    missing = "no run directory"
    if run_directory is not None:
        for name in GATE_LOG_FILE, LOG_FILE:
            if (run_directory / name).is_file():
                return run_directory / name
        missing = f"no {GATE_LOG_FILE} or {LOG_FILE} in {run_directory}"
    raise InputError(
        f'gate="learned" needs a fitted gate, but the model has none, and there is {missing} '
        "to fit one from; train with `secondsight run --practice.gate`"
    )


def _build_weighted_gate(values: Mapping[str, object]) -> Gate:
    threshold = validate_probability(values.get("threshold"), "the gate's threshold")
    weights = {
        dimension: validate_cost(values[dimension], dimension)
        for dimension in PARTS_BY_DIMENSION
        if dimension in values
    }
    if not any(weights.values()):
        raise InputError(f"the gate needs a positive weight on some dimension, got {weights}")
    return Gate.from_dimension_weights(weights, threshold)


def _truncate_log(log: FixationLog, max_fixation_count: int) -> FixationLog:
    episode_ends = np.minimum(log.episode_lengths.cumsum(), max_fixation_count)
    episode_lengths = np.diff(episode_ends, prepend=0)
    return log._replace(
        points=log.points[:max_fixation_count],
        sensations=log.sensations[:max_fixation_count],
        episode_lengths=episode_lengths[episode_lengths > 0],
    )
