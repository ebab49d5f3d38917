"""The `Study` record, and the settings that several studies share."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Key
from numpy.typing import ArrayLike
from pydantic import Field

from secondsight.core.constants import Split
from secondsight.core.errors import InputError
from secondsight.core.rng import Stream, derive_split_key
from secondsight.core.settings import Settings
from secondsight.envs.worlds import World
from secondsight.experiments.agent_factories import load_agent_factory
from secondsight.experiments.results import Comparison, CurvePlot, JsonAttachment
from secondsight.experiments.studies.context import StudyContext
from secondsight.measures.bootstrap import Estimate, estimate_ratio
from secondsight.metacog.model_file import read_model_description

AGENT_FACTORY_PARAMETERS = ("mind", "belief")

Probability = Annotated[float, Field(ge=0, le=1)]
StudyResult = Comparison | CurvePlot | JsonAttachment
WorldName = Literal["standard", "drawn"]


class StudySettings(Settings):
    """The settings of every study."""

    split: Literal["test", "validation"] = "test"
    """The fixed, held-out scenes to score on. Tune on validation."""

    def check_inputs(self) -> None:
        """Check the files and modules that the settings name, before any model is trained.

        Raises:
            InputError: If one of them would make the study fail.
        """


class SceneSettings(StudySettings):
    """Settings of a study whose confidence intervals are over scenes."""

    scene_count: Annotated[int, Field(alias="scenes", ge=1, le=100_000)] = 1024
    """Scenes to score on."""


class WorldSettings(SceneSettings):
    """Settings of a study that runs on the standard world and on drawn scenes."""

    worlds: Annotated[tuple[WorldName, ...], Field(min_length=1)] = ("standard", "drawn")
    """The distributions of scenes to score on: standard, drawn or both."""


class SeedSettings(StudySettings):
    """Settings of a study whose confidence intervals are over seeds, each with its own scenes."""

    seed_count: Annotated[int, Field(alias="seeds", ge=1, le=1000)] = 20
    """Seeds to score on."""
    scene_count: Annotated[int, Field(alias="scenes", ge=1, le=1000)] = 16
    """Scenes per seed."""

    def derive_scene_keys(self, split: Split | None = None) -> Key[Array, "scenes"]:
        """Derive one key for each scene of each seed.

        Args:
            split: The split that the scenes belong to. The default is `self.split`.

        Returns:
            `seed_count * scene_count` keys. The keys of one seed are consecutive.
        """
        keys_by_seed = []
        for seed in range(self.seed_count):
            seed_key = derive_split_key(split or self.split, Stream.FIRST_STUDY_SEED + seed)
            keys_by_seed.append(jax.random.split(seed_key, self.scene_count))
        return jnp.concatenate(keys_by_seed)

    def derive_seed_keys(self, split: Split | None = None) -> Key[Array, "seeds"]:
        """Derive one key for each seed: the key of its first scene."""
        return self.derive_scene_keys(split)[:: self.scene_count]

    def estimate_mean(self, values: ArrayLike, *, where: ArrayLike = True) -> Estimate:
        """Estimate a mean, with a bootstrap interval that resamples whole seeds.

        Args:
            values: The same number of values for each seed, ordered by seed when flattened.
            where: A mask of the values to include. It is broadcast against `values`.

        Returns:
            The mean of the included values, pooled over all seeds.
        """
        full_values, full_mask = np.broadcast_arrays(values, where)
        values_by_seed = full_values.reshape(self.seed_count, -1)
        mask_by_seed = full_mask.reshape(self.seed_count, -1)
        included_values = np.where(mask_by_seed, values_by_seed, 0)
        return estimate_ratio(included_values.sum(axis=1), mask_by_seed.sum(axis=1))


class FamilySettings(WorldSettings):
    """Settings of a study of several families, one of which is the MLP."""

    mlp_run: Annotated[str | None, Field(alias="mlp")] = None
    """The directory of a run of the MLP family. By default, an MLP adopts the grid model's M."""

    def check_inputs(self) -> None:
        """Check that `mlp_run` holds a model of the MLP family."""
        if self.mlp_run and read_model_description(Path(self.mlp_run)).settings.family != "mlp":
            raise InputError(f"{self.mlp_run} is not a run of the MLP family")


class AgentSettings(StudySettings):
    """Settings of a study that can include a user's own agent."""

    agent: str | None = None
    """Your own agent, as module:factory. The module is imported, from here or from any package."""

    def check_inputs(self) -> None:
        """Check that `agent` can be imported and has the right signature."""
        if self.agent:
            load_agent_factory(self.agent, AGENT_FACTORY_PARAMETERS)


@dataclass(frozen=True, kw_only=True)
class Study[Options: StudySettings]:
    """An experiment that `secondsight study` can run.

    Attributes:
        settings_type: The study's settings. Each field becomes a command-line flag.
        compare: Runs the experiment. In each `Comparison` that it yields, the first method is the
            one under study.
        baseline_names: The methods that are baselines. The table pairs each of them with the first
            method, and every other method with the best of them.
        default_subject: The run directory to study if the user names none. With None, a model is
            trained first.
        training_mode: The label of the results. With None it is the studied run's own mode. A study
            that itself trains on ground truth is "supervised", even if the run is grounded.
    """

    settings_type: type[Options]
    compare: Callable[[StudyContext, Options], Iterable[StudyResult]]
    baseline_names: tuple[str, ...]
    default_subject: Path | None = None
    training_mode: Literal["supervised"] | None = None


def compare_in_each_world(
    context: StudyContext,
    settings: WorldSettings,
    compare: Callable[[World], Iterable[Comparison | CurvePlot]],
) -> Iterator[StudyResult]:
    """Yield the results of `compare` for each of `settings.worlds`, labeling the drawn ones."""
    if "standard" in settings.worlds:
        yield from compare(context.world)
    if "drawn" not in settings.worlds:
        return
    for result in compare(replace(context.world, drawn_fraction=1.0)):
        if isinstance(result, Comparison):
            yield replace(result, measure=f"drawn scenes: {result.measure}")
        else:
            yield replace(result, name=f"{result.name}-drawn")


def derive_episode_keys(split: Split, count: int) -> Key[Array, "episodes"]:
    """Derive the keys of the first `count` episodes of `split`, which all studies share."""
    root_key = derive_split_key(split, Stream.AGENT_EPISODES)
    return jax.vmap(jax.random.fold_in, in_axes=(None, 0))(root_key, jnp.arange(count))
