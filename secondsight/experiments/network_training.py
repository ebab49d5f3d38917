"""Trains one network with checkpoints, progress reports and a divergence check.

The gradient step itself is in `secondsight.metacog.training`.
"""

import math
from pathlib import Path
from typing import NamedTuple

from jaxtyping import PRNGKeyArray, PyTree

from secondsight.core.checkpoints import Checkpoint
from secondsight.core.distributed import check_processes_match
from secondsight.core.errors import InputError
from secondsight.core.progress import SILENT_PROGRESS, CancelledError, Progress
from secondsight.forward_models.family import Family
from secondsight.metacog.settings import TrainingSettings
from secondsight.metacog.training import ExampleGenerator, TrainReport, init_train_state, train

LossCurve = list[tuple[int, float]]
"""Pairs of a step, and the mean loss since the previous pair."""


class TrainedNetwork(NamedTuple):
    """A network after its last training step, and its loss over all steps."""

    network: PyTree
    loss_curve: LossCurve


def train_network(
    network: PyTree,
    generator: ExampleGenerator,
    *,
    family: Family,
    settings: TrainingSettings,
    key: PRNGKeyArray,
    description: str,
    settings_group: str,
    checkpoint_path: Path | None = None,
    progress: Progress = SILENT_PROGRESS,
) -> TrainedNetwork:
    """Train a network to its last step, continuing from `checkpoint_path` if that file exists.

    A resumed training gives the same weights as an uninterrupted one.

    Args:
        network: The initial network, called as `network(belief, argument)`.
        generator: Generates the training examples.
        family: The F whose beliefs the network reads and writes.
        settings: The step count, batch size and learning rate.
        key: Determines the batches.
        description: Completes the progress label "Training ...", such as "the editor".
        settings_group: The group whose learning rate flag a divergence error names.
        checkpoint_path: Written periodically, on cancellation and after the last step.
        progress: Receives one stage, counted in steps.

    Returns:
        The trained network and its loss curve, including the steps before the checkpoint.

    Raises:
        InputError: If the loss is not finite, or the checkpoint does not match the arguments.
        CancelledError: If `progress` is cancelled. The checkpoint is saved first.
    """
    stage = progress.start_stage(f"Training {description}", total=settings.steps)
    checkpoint = Checkpoint(checkpoint_path)
    initial_state = init_train_state(network, generator, settings, key)
    state, metadata = checkpoint.restore(initial_state, {"curve": [(0, 0.0)]})
    # `train` reports a resumed step again, so that point is left out here.
    *loss_curve, (start_step, start_loss) = [(step, loss) for step, loss in metadata["curve"]]
    check_processes_match(start_step, "their checkpoints; they must share the directory")

    start = TrainReport(start_step, start_loss, state)
    for report in train(family, network, generator, settings, key, resume_from=start):
        if not math.isfinite(report.loss):
            raise InputError(
                f"training diverged at step {report.step}; lower --{settings_group}.rate"
            )
        loss_curve.append((report.step, report.loss))
        if checkpoint.is_stale or report.step == settings.steps:
            checkpoint.save(report.state, {"curve": loss_curve})
        try:
            stage.advance_to(report.step)
        except CancelledError:
            checkpoint.save(report.state, {"curve": loss_curve})
            raise
    return TrainedNetwork(report.network, loss_curve)


def get_checkpoint_path(checkpoint_directory: Path, name: str) -> Path:
    """Return the checkpoint file of a name in `NETWORK_NAMES`, or of `FINE_TUNING_NAME`."""
    return checkpoint_directory / f"{name}.safetensors"
