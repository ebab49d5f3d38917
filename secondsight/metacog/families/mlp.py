"""The definition of the MLP family: a sine MLP as F, and the grid's networks, adapted, as M."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from secondsight.core.fixation_log import FixationLog
from secondsight.core.fixations import Fixations
from secondsight.core.progress import SILENT_PROGRESS, Progress
from secondsight.forward_models.siren import MlpFamily
from secondsight.metacog.discovery.segmentation import MAX_FIT_FIXATIONS
from secondsight.metacog.families.adoption import adopt_family
from secondsight.metacog.families.definition import FamilyDefinition
from secondsight.metacog.families.grid import GridDefinition
from secondsight.metacog.model import Model
from secondsight.metacog.settings import ModelSettings

_META_LEARNING_WINDOW_COUNT = 1024


class MlpDefinition(FamilyDefinition[MlpFamily]):
    """Builds an `MlpFamily`. It has no completer: its initialization is its prior over scenes."""

    def build_family(
        self, settings: ModelSettings, *, initialization: tuple[float, ...] = ()
    ) -> MlpFamily:
        return MlpFamily(settings.colors, settings.neuron_count, initialization)

    def build_model(self, settings: ModelSettings, family: MlpFamily, key: PRNGKeyArray) -> Model:
        grid_definition = GridDefinition()
        grid = grid_definition.build_family(settings)
        return adopt_family(grid_definition.build_model(settings, grid, key), family)

    def fit_initialization(
        self,
        family: MlpFamily,
        log: FixationLog,
        *,
        round_count: int,
        progress: Progress = SILENT_PROGRESS,
    ) -> MlpFamily:
        """Run Reptile, treating random windows of consecutive fixations as scenes."""
        start_count = len(log.points) - MAX_FIT_FIXATIONS + 1
        if round_count == 0 or start_count < 1:
            return family
        stage = progress.start_stage("Meta-learning F's start")
        rng = np.random.default_rng(0)
        starts = rng.integers(start_count, size=(_META_LEARNING_WINDOW_COUNT, 1))
        rows = starts + np.arange(MAX_FIT_FIXATIONS)
        windows = jax.vmap(Fixations.from_arrays)(
            jnp.asarray(log.points[rows], float), jnp.asarray(log.sensations[rows], int)
        )
        fitted_family = family.fit_initialization(windows, round_count=round_count)
        stage.advance()
        return fitted_family

    def get_initialization(self, family: MlpFamily) -> tuple[float, ...]:
        return family.initialization
