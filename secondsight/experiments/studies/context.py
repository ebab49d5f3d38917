"""The model under study, and the baselines and data that are built to match its training run."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from flax import nnx

from secondsight.agents.history_network import (
    HISTORY_AGENT_NAME,
    HistoryAgent,
    HistoryExampleGenerator,
    HistoryNetwork,
)
from secondsight.api.mind import Mind
from secondsight.core.errors import InputError
from secondsight.core.fixation_log import FixationLog
from secondsight.core.parallel import run_as_stage
from secondsight.core.progress import SILENT_PROGRESS, Progress
from secondsight.core.settings import load_settings
from secondsight.envs.worlds import World
from secondsight.experiments.network_training import train_network
from secondsight.experiments.operator_discovery import extract_transitions
from secondsight.experiments.pipeline import init_model
from secondsight.experiments.run_directory import LOG_FILE
from secondsight.experiments.settings import RunSettings
from secondsight.experiments.simulated_data import SimulatedData, generate_log
from secondsight.experiments.training_keys import TrainingKeys
from secondsight.experiments.weight_records import fit_shared_initialization
from secondsight.forward_models.family import Family
from secondsight.forward_models.grid import GridFamily
from secondsight.forward_models.siren import MlpFamily
from secondsight.metacog.discovery.transitions import TransitionDataset
from secondsight.metacog.families import FAMILIES, load_family_definition
from secondsight.metacog.families.adoption import adopt_family
from secondsight.metacog.model import Editor, Model
from secondsight.metacog.model_file import load_model
from secondsight.metacog.networks.baselines import FloodFillEditor
from secondsight.metacog.shipped_models import get_shipped_directory
from secondsight.metacog.training import SceneSource
from secondsight.metacog.training.log_examples import LogSceneSource
from secondsight.sim.logs import GroundTruthChanges


@dataclass(frozen=True)
class StudyContext:
    """What a study is given to work with.

    Attributes:
        model: The model under study.
        run_settings: The settings that it was trained with. Baselines that learn use them too.
        directory: The run directory that it was loaded from.
        progress: Where the study reports its stages.
    """

    model: Model
    run_settings: RunSettings
    directory: Path
    progress: Progress

    @classmethod
    def from_directory(
        cls, directory: Path, *, progress: Progress = SILENT_PROGRESS
    ) -> "StudyContext":
        """Load the model and the settings of the run in `directory`."""
        model = Mind.load(directory).model
        return cls(model, load_settings(directory, RunSettings), directory, progress)

    @property
    def world(self) -> World:
        """The standard scene distribution, with the model's number of colors."""
        return World(self.model.family.colors)

    @property
    def training_keys(self) -> TrainingKeys:
        """The random keys that the run trained with."""
        return TrainingKeys.from_seed(self.run_settings.seed)

    def run_jobs[Name, Result](
        self, jobs: Mapping[Name, Callable[[], Result]]
    ) -> dict[Name, Result]:
        """Run independent jobs in threads, as one progress stage, and return results by name."""
        return run_as_stage(jobs, self.progress, "Scoring on unseen scenes")

    def build_untrained_model(self) -> Model:
        """Rebuild the model as it was before training. Its calibrator returns F's softmax."""
        key = self.training_keys.initialization
        return init_model(self.run_settings.model, key, self.model.family)

    def build_editors(self) -> dict[str, Editor]:
        """Return the model's editor and its scripted baseline, by their labels in the tables."""
        family = self.model.family
        definition = load_family_definition(self.run_settings.model.family)
        scripted_editor = definition.build_scripted_editor(family) or FloodFillEditor(family)
        return {"M": self.model.edit, "scripted": scripted_editor}

    def load_model_of_family(self, name: str) -> Model | None:
        """Return the studied model if its family is `name`, and otherwise the shipped one.

        The result is None if the shipped model has another number of colors.
        """
        if self.run_settings.model.family == name:
            return self.model
        model = load_model(get_shipped_directory(name)).model
        return model if model.family.colors == self.model.family.colors else None

    def load_transitions(
        self, *, family: Family | None = None
    ) -> tuple[TransitionDataset, GroundTruthChanges | None]:
        """Segment the fixation log that the run trained on, with `family` or the model's own.

        Returns:
            The belief transitions in the log, and the true changes. The latter are known only if
            the run directory has no log, so that the simulator generates it again.
        """
        log_path = self.directory / LOG_FILE
        if log_path.exists():
            log = FixationLog.load(log_path)
            ground_truth = None
        else:
            log, ground_truth = generate_log(self.run_settings.log_settings, self.progress)
        dataset = extract_transitions(
            log,
            family=family or self.model.family,
            key=self.training_keys.segmentation,
            progress=self.progress,
        )
        return dataset, ground_truth

    def build_training_source(self, family: Family) -> SceneSource:
        """Rebuild the scenes that the run's M trained on, with beliefs of `family`."""
        if self.run_settings.grounded:
            return self._build_log_source(family)
        data = SimulatedData.from_settings(self.run_settings, family)
        return data.build_main_data(self.progress).scene_source

    def build_post_training_source(self) -> SceneSource:
        """Rebuild the scenes that the run's calibrator and proposal policy were fitted on."""
        if self.run_settings.grounded:
            return self._build_log_source(self.model.family)
        data = SimulatedData.from_settings(self.run_settings, self.model.family)
        return data.build_post_training_data(self.progress).scene_source

    def build_family_models(self, mlp_run: str | None) -> dict[str, Model]:
        """Build one model of the MLP family, to compare with the studied or shipped grid model.

        Args:
            mlp_run: The directory of a run of the MLP family. With None, an MLP adopts the grid
                model's M.

        Returns:
            The MLP model and then the grid model, by their labels in the table.

        Raises:
            InputError: If the studied model is an MLP, or the color counts differ.
        """
        if self.run_settings.model.family == "mlp":
            raise InputError("--run takes a grid or polytope run here, and --mlp one of the MLP")
        grid_model = self.load_model_of_family("grid")
        if grid_model is None:
            raise InputError(
                f"--run has {self.model.family.colors} colors, unlike the shipped grid model "
                "that this study compares it with"
            )
        grid_family = grid_model.family
        if not mlp_run:
            round_count = self.run_settings.experience.meta_learning_rounds
            mlp_family = fit_shared_initialization(MlpFamily(grid_family.colors), round_count)
            adopted_model = adopt_family(grid_model, mlp_family)
            return {"mlp, with the grid's M": adopted_model, "grid": grid_model}
        mlp_model = Mind.load(mlp_run).model
        if mlp_model.family.colors != grid_family.colors:
            raise InputError(
                f"--mlp {mlp_run} has {mlp_model.family.colors} colors, "
                f"but the grid model has {grid_family.colors}"
            )
        return {"mlp": mlp_model, "grid": grid_model}

    @cached_property
    def history_agent(self) -> HistoryAgent:
        """The first-order network, trained on the reviser's data for as many steps as M had."""
        settings = self.run_settings
        family = GridFamily(self.model.family.colors, settings.model.grid_size)
        unused_names = FAMILIES[settings.model.family].unused_settings
        step_count = settings.fine_tuning_steps + sum(
            training.steps
            for name, training in settings.training_by_network.items()
            if name not in unused_names
        )
        network = HistoryNetwork(
            family,
            width=settings.model.width,
            depth=settings.model.depth,
            rngs=nnx.Rngs(self.training_keys.initialization),
        )
        trained = train_network(
            network,
            HistoryExampleGenerator(self.build_training_source(family), HistoryAgent(family)),
            family=family,
            settings=settings.reviser.model_copy(update={"steps": step_count}),
            key=self.training_keys.reviser,
            description=f"the {HISTORY_AGENT_NAME}",
            settings_group="reviser",
            progress=self.progress,
        )
        return HistoryAgent(family, network=trained.network)

    def _build_log_source(self, family: Family) -> LogSceneSource:
        dataset, _ = self.load_transitions(family=family)
        return LogSceneSource(dataset)
