"""Trains one seed of PPO, with checkpoints. The update itself is in `agents.ppo.learner`."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import nnx
from jaxtyping import PRNGKeyArray

from secondsight.agents.ppo.learner import LearnerState, init_learner, update_learner
from secondsight.agents.ppo.network import ActorCritic
from secondsight.agents.ppo.policy import PpoPolicy
from secondsight.agents.ppo.settings import PpoSettings
from secondsight.core.checkpoints import Checkpoint
from secondsight.core.devices import (
    Devices,
    is_primary_process,
    replicate,
    select_devices,
    to_local_device,
)
from secondsight.core.distributed import check_processes_match
from secondsight.core.errors import InputError, import_optional
from secondsight.core.progress import SILENT_PROGRESS, CancelledError, Progress
from secondsight.envs.task import Task
from secondsight.experiments.rl_codec import build_codec
from secondsight.experiments.rl_directory import CHECKPOINT_FILE
from secondsight.experiments.rl_settings import RlSettings

CURVE_POINT_COUNT = 100
# Older checkpoints of Map lack these. Each step replaces them before they are read.
_LABEL_KEYS = ("states.label", "latest.info.label")

ReturnCurve = list[tuple[int, float]]
"""Pairs of an environment step count, and the mean return since the previous pair."""


class TrainedPolicy(NamedTuple):
    """A policy, its return curve, and its training time in seconds over all resumptions."""

    policy: PpoPolicy
    return_curve: ReturnCurve
    seconds: float


class PpoUpdate(NamedTuple):
    """The state after an update, with the total return and count of the episodes that it ended."""

    state: LearnerState
    return_sum: float
    episode_count: float


class _SeedKeys(NamedTuple):
    network: PRNGKeyArray
    environments: PRNGKeyArray
    updates: PRNGKeyArray

    @classmethod
    def from_seed(cls, seed: int) -> "_SeedKeys":
        return cls._make(jax.random.split(jax.random.key(seed), len(cls._fields)))


@dataclass
class _History:
    """The return curve and the training time, which are a checkpoint's metadata.

    Attributes:
        return_sum: The total return of the episodes that ended since the curve's last point.
        episode_count: The number of those episodes.
    """

    return_curve: ReturnCurve = field(default_factory=list)
    return_sum: float = 0.0
    episode_count: float = 0.0
    seconds: float = 0.0

    @classmethod
    def from_metadata(cls, metadata: dict[str, Any]) -> "_History":
        return_sum, episode_count = metadata["ended"]
        return_curve = [(step_count, mean) for step_count, mean in metadata["curve"]]
        seconds = metadata["seconds"]
        return cls(return_curve, float(return_sum), float(episode_count), float(seconds))

    def to_metadata(self) -> dict[str, object]:
        return {
            "curve": self.return_curve,
            "ended": [self.return_sum, self.episode_count],
            "seconds": self.seconds,
        }

    def record_update(self, update: PpoUpdate, settings: PpoSettings) -> bool:
        """Count the update's episodes, and return whether that added a point to the curve."""
        self.return_sum += update.return_sum
        self.episode_count += update.episode_count
        update_count = int(update.state.train.update_count)
        next_point_number = len(self.return_curve) + 1
        is_point_due = (
            update_count == settings.update_count
            or update_count * CURVE_POINT_COUNT >= next_point_number * settings.update_count
        )
        if not (self.episode_count and is_point_due):
            return False
        step_count = update_count * settings.env_count * settings.rollout_length
        self.return_curve.append((step_count, self.return_sum / self.episode_count))
        self.return_sum = 0
        self.episode_count = 0
        return True


def select_ppo_devices(settings: PpoSettings) -> Devices:
    """Return the devices among which each minibatch of environments is divided."""
    return select_devices(settings.env_count // settings.minibatch_count, "envs over minibatches")


def init_ppo_state(task: Task, settings: RlSettings, seed: int) -> LearnerState:
    """Return a new network, its optimizer state, and freshly reset environments."""
    keys = _SeedKeys.from_seed(seed)
    network = ActorCritic(build_codec(task, settings), settings.network, nnx.Rngs(keys.network))
    return init_learner(jax.device_put(task), network, keys.environments, settings=settings.ppo)


def iterate_ppo_updates(
    task: Task, settings: RlSettings, seed: int, *, initial_state: LearnerState | None = None
) -> Iterator[PpoUpdate]:
    """Run PPO until it has made `settings.ppo.update_count` updates.

    Args:
        task: The environment.
        settings: Its `network` and `ppo` groups are used.
        seed: Determines the initial state and every update.
        initial_state: A restored state to continue from, instead of that of `init_ppo_state`.

    Yields:
        The initial state with no episodes, and then each update once the devices have finished it.
    """
    state = init_ppo_state(task, settings, seed) if initial_state is None else initial_state
    yield PpoUpdate(state, return_sum=0.0, episode_count=0.0)
    first_update = int(state.train.update_count)
    check_processes_match(first_update, "their checkpoints; they must share the directory")
    key = _SeedKeys.from_seed(seed).updates
    devices = select_ppo_devices(settings.ppo)
    task, state = replicate((jax.device_put(task), state), devices)
    for _ in range(first_update, settings.ppo.update_count):
        state, totals = update_learner(task, state, key, settings=settings.ppo, devices=devices)
        totals = jax.device_get(totals)
        yield PpoUpdate(state, float(totals.return_sum), float(totals.episode_count))


def train_seed(
    task: Task,
    settings: RlSettings,
    seed: int,
    directory: Path,
    progress: Progress = SILENT_PROGRESS,
) -> TrainedPolicy:
    """Train one policy, continuing from the checkpoint in `directory` if there is one.

    Args:
        task: The environment.
        settings: Its `network`, `ppo` and `tensorboard` settings are used.
        seed: Determines the initial weights, the scenes and the actions.
        directory: Receives the policy and the checkpoint periodically, at the end, and on
            cancellation. Only the primary process writes.
        progress: Receives one stage, counted in updates.

    Returns:
        The policy after the last update, with its history.

    Raises:
        InputError: If the weights are not finite, or the checkpoint does not match `settings`.
        CancelledError: If `progress` is cancelled. The checkpoint is saved first.
    """
    total = settings.ppo.update_count
    stage = progress.start_stage(f"Training PPO, seed {seed}", total=total)
    start_time = time.perf_counter()
    checkpoint = Checkpoint(directory / CHECKPOINT_FILE)
    state, metadata = checkpoint.restore(
        init_ppo_state(task, settings, seed), _History().to_metadata(), optional_keys=_LABEL_KEYS
    )
    if int(state.train.update_count) > total:
        raise InputError(
            f"{directory / CHECKPOINT_FILE} has {int(state.train.update_count)} updates, but "
            f"ppo.steps={settings.ppo.total_steps} allows {total}; restore the original ppo.steps"
        )
    history = _History.from_metadata(metadata)
    earlier_seconds = history.seconds

    with _open_tensorboard(directory, is_enabled=settings.tensorboard) as writer:
        for update in iterate_ppo_updates(task, settings, seed, initial_state=state):
            state = update.state
            if history.record_update(update, settings.ppo) and writer:
                step_count, mean_return = history.return_curve[-1]
                writer.add_scalar("return", mean_return, step_count)
            history.seconds = earlier_seconds + time.perf_counter() - start_time
            update_count = int(state.train.update_count)
            if update_count == total or checkpoint.is_stale:
                _save_training(task, state, history, checkpoint, directory)
            try:
                stage.advance_to(update_count)
            except CancelledError:
                _save_training(task, state, history, checkpoint, directory)
                raise
    return TrainedPolicy(_build_policy(task, state), history.return_curve, history.seconds)


def _save_training(
    task: Task, state: LearnerState, history: _History, checkpoint: Checkpoint, directory: Path
) -> None:
    """Write the checkpoint and the policy, in the primary process and after the first update."""
    if not (is_primary_process() and int(state.train.update_count)):
        return
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state.train.network)):
        raise InputError("PPO's weights are no longer finite; try a lower --ppo.rate")
    checkpoint.save(state, history.to_metadata())
    _build_policy(task, state).save(directory)


def _build_policy(task: Task, state: LearnerState) -> PpoPolicy:
    return PpoPolicy(to_local_device(state.train.network), task.sensor.interface)


def _open_tensorboard(directory: Path, *, is_enabled: bool) -> AbstractContextManager[Any]:
    """Return a context that gives a `SummaryWriter`, or None if this process writes no events."""
    if not (is_enabled and is_primary_process()):
        return nullcontext()
    return import_optional("tensorboardX", extra="tensorboard").SummaryWriter(str(directory))
