"""The settings of `secondsight benchmark`."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from secondsight.core.constants import TIERS, Tier
from secondsight.core.settings import Settings
from secondsight.experiments.rl_settings import AbsolutePath, RunName, TaskName
from secondsight.sim.baseline_types import CATEGORIES, Category
from secondsight.sim.protocol import BENCHMARK_TASKS, STEP_BUDGET, TEST_SEED_COUNT

_WITHOUT_REPEATS = AfterValidator(lambda values: tuple(dict.fromkeys(values)))


class BenchmarkSettings(Settings):
    """The contents of the table. The defaults are the protocol."""

    tasks: Annotated[tuple[TaskName, ...], Field(min_length=1), _WITHOUT_REPEATS] = BENCHMARK_TASKS
    """The tasks to score."""
    tiers: Annotated[tuple[Tier, ...], Field(min_length=1), _WITHOUT_REPEATS] = TIERS
    """The tiers to score each task in."""
    fully_observable: bool = False
    """Score the fully observable twin of each task."""
    episode_count: Annotated[int, Field(alias="episodes", ge=2, le=100_000)] = TEST_SEED_COUNT
    """Episodes for each policy, which have the seeds from 0."""
    split: Literal["test", "validation"] = "test"
    """The held-out scenes of those episodes. Tune on validation."""
    categories: Annotated[tuple[Category, ...], Field(alias="baselines")] = CATEGORIES
    """The categories of baselines. Idle, blind and oracle define the score, so they always run."""
    run: RunName | None = None
    """A run directory, shipped:grid or shipped:polytope, for Think's agent and for the planners."""
    rl_directories: Annotated[tuple[AbsolutePath, ...], Field(alias="rl"), _WITHOUT_REPEATS] = ()
    """Finished directories of `secondsight rl`. Each supplies PPO for its task and tier."""
    trains_ppo: Annotated[bool, Field(alias="train_ppo")] = True
    """Train PPO, with the defaults of `secondsight rl`, wherever --rl does not supply it."""
    ppo_step_count: Annotated[int | None, Field(alias="ppo_steps", ge=1, le=STEP_BUDGET)] = None
    """Environment steps for each seed of that training, instead of the task's default."""

    def get_task_options(self, tier: str) -> dict[str, object]:
        """Return the options of every task in `tier`, apart from the split and the model."""
        return {"tier": tier} | ({"fully_observable": True} if self.fully_observable else {})
