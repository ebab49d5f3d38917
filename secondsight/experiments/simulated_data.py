"""What training takes from the simulator: a fixation log and, unless grounded, ground truth."""

from dataclasses import dataclass
from pathlib import Path

from secondsight.core.fixation_log import FixationLog
from secondsight.core.outputs import reserve_file
from secondsight.core.progress import SILENT_PROGRESS, Progress
from secondsight.experiments.settings import ExperienceSettings, LogSettings, RunSettings
from secondsight.experiments.training_data import EditData, PlanVerifier
from secondsight.experiments.training_keys import TrainingKeys
from secondsight.forward_models.family import Family
from secondsight.metacog.training import ExampleGenerator, SceneSource
from secondsight.sim import teachers
from secondsight.sim.cases import verify_plans
from secondsight.sim.logs import GroundTruthChanges, generate_training_log


def generate_log(
    settings: LogSettings, progress: Progress = SILENT_PROGRESS
) -> tuple[FixationLog, GroundTruthChanges]:
    """Return a log of fixations in changing training scenes, and the changes that occurred."""
    return generate_training_log(
        seed=settings.seed,
        color_count=settings.color_count,
        change_count=settings.change_count,
        noise=settings.noise,
        kinds=settings.kinds,
        progress=progress,
    )


def write_log(settings: LogSettings, path: Path) -> FixationLog:
    """Generate the log that a run with these settings would train on, and save it as a new file."""
    with reserve_file(path):
        log, _ = generate_log(settings)
        log.save(path)
    return log


@dataclass(frozen=True)
class SimulatedData:
    """The `TrainingData` of a supervised run. `sim.teachers` defines each stage's distribution.

    Attributes:
        family: The F whose beliefs are fitted to the scenes.
        keys: Its `scenes` and `post_training` keys determine the scenes.
        experience: The number of training scenes, and how they are sensed.
        post_training_scene_count: The number of scenes for post-training.
    """

    family: Family
    keys: TrainingKeys
    experience: ExperienceSettings
    post_training_scene_count: int

    @classmethod
    def from_settings(cls, settings: RunSettings, family: Family) -> "SimulatedData":
        """Describe the data of the run that has `settings`. No scene is sampled yet."""
        return cls(
            family=family,
            keys=TrainingKeys.from_seed(settings.seed),
            experience=settings.experience,
            post_training_scene_count=settings.post_training.belief_count,
        )

    @property
    def plan_verifier(self) -> PlanVerifier:
        """Executes each plan on its true scene."""
        return verify_plans

    def build_main_data(self, progress: Progress = SILENT_PROGRESS) -> EditData:
        sources = teachers.build_training_sources(
            self.family,
            self.keys.scenes,
            scene_count=self.experience.scene_count,
            noise=self.experience.noise,
            sparse_fraction=self.experience.sparse_fraction,
            drawn_fraction=self.experience.drawn_fraction,
            concave_fraction=self.experience.concave_fraction,
            progress=progress,
        )
        return EditData(sources.edit_generator, sources.scene_source)

    def build_fine_tuning_generator(self, progress: Progress = SILENT_PROGRESS) -> ExampleGenerator:
        return teachers.build_fine_tuning_generator(
            self.family,
            self.keys.scenes,
            scene_count=self.experience.scene_count,
            noise=self.experience.noise,
            sparse_fraction=self.experience.sparse_fraction,
            drawn_fraction=self.experience.drawn_fraction,
            concave_fraction=self.experience.concave_fraction,
            progress=progress,
        )

    def build_completer_source(self) -> SceneSource:
        return teachers.build_completer_source(
            self.family,
            self.keys.scenes,
            scene_count=self.experience.scene_count,
            noise=self.experience.noise,
            drawn_fraction=self.experience.drawn_fraction,
        )

    def build_post_training_data(self, progress: Progress = SILENT_PROGRESS) -> EditData:
        sources = teachers.build_post_training_sources(
            self.family,
            self.keys.post_training,
            scene_count=self.post_training_scene_count,
            noise=self.experience.noise,
            sparse_fraction=self.experience.sparse_fraction,
            drawn_fraction=self.experience.drawn_fraction,
            progress=progress,
        )
        return EditData(sources.edit_generator, sources.scene_source)
