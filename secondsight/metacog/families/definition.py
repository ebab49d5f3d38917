"""`FamilyDefinition`: all that training and model files need to know about a family of F."""

from abc import ABC, abstractmethod

from jaxtyping import PRNGKeyArray

from secondsight.core.fixation_log import FixationLog
from secondsight.core.progress import SILENT_PROGRESS, Progress
from secondsight.forward_models.family import Family
from secondsight.metacog.model import Editor, Model
from secondsight.metacog.settings import ModelSettings


class FamilyDefinition[FamilyType: Family](ABC):
    """Builds F and M for one family.

    A family may have an *initialization*: numbers that determine its blank belief. They are fitted
    before M is trained, and stored in `model.json`. The default methods suit a family without one.
    """

    @abstractmethod
    def build_family(
        self, settings: ModelSettings, *, initialization: tuple[float, ...] = ()
    ) -> FamilyType:
        """Build F's family.

        Args:
            settings: The sizes of the model.
            initialization: A result of `get_initialization`, or empty for the family's default.

        Raises:
            InputError: If `initialization` does not fit `settings`.
        """

    @abstractmethod
    def build_model(self, settings: ModelSettings, family: FamilyType, key: PRNGKeyArray) -> Model:
        """Build an untrained model, usually by passing M's networks to `assemble_model`.

        Args:
            settings: The sizes of the model.
            family: A result of `build_family` or `fit_initialization`.
            key: Initializes the weights. The method must work under `jit` and `eval_shape`.
        """

    def build_scripted_editor(self, family: FamilyType) -> Editor | None:
        """Return a pytree that edits the weights by a script, as the baseline of the learned M.

        With None, a run's metrics have no scripted baseline, and studies use `FloodFillEditor`.
        """
        return None

    def fit_initialization(
        self,
        family: FamilyType,
        log: FixationLog,
        *,
        round_count: int,
        progress: Progress = SILENT_PROGRESS,
    ) -> FamilyType:
        """Pre-train the blank belief.

        Args:
            family: A result of `build_family`.
            log: The fixations to train on.
            round_count: The number of training rounds. With 0, nothing is fitted.
            progress: Receives a stage, if anything is fitted.

        Returns:
            The family with its new initialization, or `family` itself if nothing was fitted.
        """
        return family

    def get_initialization(self, family: FamilyType) -> tuple[float, ...]:
        """Return the numbers that `build_family` needs, besides settings, to rebuild `family`."""
        return ()
