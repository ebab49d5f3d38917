"""The interface through which training gets its examples, and its grounded implementation.

The supervised implementation is in `simulated_data`, because this module must not import `sim`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
from jaxtyping import PyTree

from secondsight.core.progress import SILENT_PROGRESS, Progress
from secondsight.metacog.solver import Solution
from secondsight.metacog.training import ExampleGenerator, SceneSource
from secondsight.metacog.training.log_examples import (
    LogSceneSource,
    NamedEditGenerator,
)

PlanVerifier = Callable[[PyTree, Solution, np.ndarray], np.ndarray]
"""Given batches of true scenes, plans and requested colors, returns which plans succeed."""


class EditData(NamedTuple):
    """Two views of one distribution of scenes and changes.

    Attributes:
        edit_generator: Generates a belief, a named operator, and target sensations after it.
        scene_source: Samples changing scenes, and fixations in them.
    """

    edit_generator: ExampleGenerator
    scene_source: SceneSource


@runtime_checkable
class TrainingData(Protocol):
    """Supplies the data of each training stage, apart from operator discovery.

    Building data can take minutes and gigabytes, so each stage calls its method when it starts.
    """

    @property
    def plan_verifier(self) -> PlanVerifier | None:
        """Labels plans for the plan calibrator. None if plans cannot be executed."""

    def build_main_data(self, progress: Progress = SILENT_PROGRESS) -> EditData:
        """Return the examples for the editor, and the scenes for the reviser."""

    def build_fine_tuning_generator(self, progress: Progress = SILENT_PROGRESS) -> ExampleGenerator:
        """Return the examples for the editor's fine-tuning."""

    def build_completer_source(self) -> SceneSource:
        """Return the scenes for the completer."""

    def build_post_training_data(self, progress: Progress = SILENT_PROGRESS) -> EditData:
        """Return the examples and scenes for `fit_post_training_heads`."""


@dataclass(frozen=True)
class LoggedData:
    """The `TrainingData` of a grounded run: every stage uses the transitions in the log.

    Attributes:
        edit_data: Samples those transitions, and the fixations that were logged around them.
    """

    edit_data: EditData

    @classmethod
    def from_generator(cls, generator: NamedEditGenerator) -> "LoggedData":
        """Use the transitions that `generator` replays."""
        return cls(EditData(generator, LogSceneSource(generator.dataset)))

    @property
    def plan_verifier(self) -> None:
        """None, because the robot cannot execute a plan in a log."""
        return None

    def build_main_data(self, progress: Progress = SILENT_PROGRESS) -> EditData:
        return self.edit_data

    def build_fine_tuning_generator(self, progress: Progress = SILENT_PROGRESS) -> ExampleGenerator:
        return self.edit_data.edit_generator

    def build_completer_source(self) -> SceneSource:
        return self.edit_data.scene_source

    def build_post_training_data(self, progress: Progress = SILENT_PROGRESS) -> EditData:
        return self.edit_data
