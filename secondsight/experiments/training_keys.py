"""The random keys of a run, one for each training stage."""

from typing import NamedTuple

import jax
from jaxtyping import PRNGKeyArray

from secondsight.core.rng import derive_split_key


class TrainingKeys(NamedTuple):
    """Independent keys, so that no stage's result depends on the order in which stages run.

    The order of the fields determines every seeded result.

    Attributes:
        initialization: M's initial weights.
        segmentation: The beliefs that are fitted to segments of the log.
        scenes: The simulated training scenes.
        post_training: The scenes, examples and fits that follow M's training.
        editor: The editor's batches.
        operators: The discovered operators' batches.
        reviser: The reviser's batches.
        completer: The completer's batches.
        fine_tuning: The batches of the editor's fine-tuning.
    """

    initialization: PRNGKeyArray
    segmentation: PRNGKeyArray
    scenes: PRNGKeyArray
    post_training: PRNGKeyArray
    editor: PRNGKeyArray
    operators: PRNGKeyArray
    reviser: PRNGKeyArray
    completer: PRNGKeyArray
    fine_tuning: PRNGKeyArray

    @classmethod
    def from_seed(cls, seed: int) -> "TrainingKeys":
        """Derive the keys of the run whose `RunSettings.seed` is `seed`."""
        return cls._make(jax.random.split(derive_split_key("train", seed), len(cls._fields)))
