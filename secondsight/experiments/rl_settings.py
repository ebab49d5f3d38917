"""The settings of the commands that use a Gymnasium task: `rl` and `record`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from secondsight.agents.ppo.settings import NetworkSettings, PpoSettings
from secondsight.core.constants import DEFAULT_HORIZON, Split, resolve_task_name
from secondsight.core.settings import Settings
from secondsight.envs.options import Costs, GazeOptions
from secondsight.metacog.shipped_models import make_run_absolute

TaskName = Annotated[str, BeforeValidator(resolve_task_name)]
# Stored settings then mean the same from any working directory.
AbsolutePath = Annotated[str, AfterValidator(lambda path: str(Path(path).resolve()))]
RunName = Annotated[str, AfterValidator(make_run_absolute)]

_SPATIAL_DEFAULTS = {"seeds": 2, "network": {"memory": 0, "history": 64}}
_SPATIAL_PPO = {"steps": 1_000_000, "envs": 64, "window": 16, "minibatches": 4, "rate": 0.003}
_THINK_PPO = {"minibatches": 2, "epochs": 4, "rate": 0.003, "trace": 0.5}

TASK_DEFAULTS: dict[str, dict[str, object]] = {
    "Search-v0": {},
    "Map-v0": _SPATIAL_DEFAULTS | {"ppo": _SPATIAL_PPO | {"steps": 1_500_000, "label_weight": 1}},
    "Search-v1": _SPATIAL_DEFAULTS | {"ppo": _SPATIAL_PPO | {"discount": 0.85}},
    "WhatIf-v0": _SPATIAL_DEFAULTS | {"ppo": _SPATIAL_PPO | {"label_weight": 1}},
    "Rearrange-v0": _SPATIAL_DEFAULTS | {"ppo": _SPATIAL_PPO | {"discount": 0.85}},
    "Think-v0": {
        "seeds": 2,
        "network": {"width": 32, "memory": 16},
        "ppo": _THINK_PPO | {"steps": 1_500_000, "envs": 32, "discount": 0.95, "entropy": 0.015},
    },
    "Think-v1": {
        "seeds": 2,
        "network": {"width": 32, "memory": 0, "scales": 3},
        "ppo": {
            **_THINK_PPO,
            "steps": 120_000,
            "envs": 16,
            "discount": 0.98,
            "entropy": 0,
            "barrier": 0.3,
            "shaping": 50,  # 1 / (1 - discount): the discounted sum of a constant error rate
        },
    },
}
"""The defaults of `RlSettings` that each task overrides, by stored key."""


class EnvSettings(GazeOptions):
    """The task's options."""

    scene: AbsolutePath | None = None
    """A scene file that every episode starts from. Without one, each has a new scene."""
    costs: Costs | None = None
    """Think's costs of not updating, learning, revising and applying an operator."""
    # The task validates these. Its module cannot be imported here, because it imports JAX.
    period: int | None = None
    """The steps from one question or goal to the next, in Search-v1, WhatIf and Rearrange."""
    answer_radius: float | None = None
    """The radius of the disc around an answer that must show the target, in Search-v1."""
    penalty: float | None = None
    """The cost of a wrong answer, in Search-v1."""
    goal_points: int | None = None
    """The number of points that must show the target, in Rearrange."""
    operation_cost: float | None = None
    """The cost of a move or a removal, in Rearrange."""
    continuation_factor: float | None = None
    """The factor on the cost of a revision that continues an inquiry, in Think-v1."""
    max_episode_steps: Annotated[int, Field(ge=1, le=1_000_000)] = DEFAULT_HORIZON
    """Steps in an episode."""

    def get_task_options(self) -> dict[str, Any]:
        """Return only the changed options, so that a task can refuse those that it lacks."""
        return self.model_dump(exclude_defaults=True)


class RlSettings(Settings):
    """Everything that determines the results of an RL run."""

    task: TaskName = "Search-v0"
    """The task, such as map or search-v1. Each has its own defaults; these are Search-v0's."""
    run: RunName | None = None
    """A run directory, shipped:grid or shipped:polytope, for Think's agent or for the planners."""
    use_planners: Annotated[bool, Field(alias="planners")] = True
    """Also score the baselines that use a model, which are slow to compile."""
    baselines: tuple[str, ...] = ()
    """The names or categories of the baselines to score, such as memoryless. By default, all."""
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    """The first random seed."""
    seed_count: Annotated[int, Field(alias="seeds", ge=1, le=1000)] = 4
    """Policies to train, each with its own initial weights and scenes."""
    episode_count: Annotated[int, Field(alias="episodes", ge=1, le=100_000)] = 100
    """Episodes on which each policy and baseline is evaluated."""
    split: Literal["test", "validation"] = "test"
    """The held-out scenes of those episodes. Tune on validation."""
    tensorboard: bool = False
    """Also log the return curves for TensorBoard."""
    env: EnvSettings = EnvSettings()
    network: NetworkSettings = NetworkSettings()
    ppo: PpoSettings = PpoSettings()

    @model_validator(mode="after")
    def _check_shaping(self) -> "RlSettings":
        if self.ppo.shaping_weight and not self.task.startswith("Think-"):
            raise ValueError(f"ppo.shaping must be 0 in {self.task}, got {self.ppo.shaping_weight}")
        return self

    @property
    def seeds(self) -> range:
        """The seed of each policy."""
        return range(self.seed, self.seed + self.seed_count)

    @property
    def policy_label(self) -> str:
        """The name of the trained policies in a results table."""
        has_memory = self.network.lstm_size or self.network.history_length
        return "PPO" if has_memory else "memoryless PPO"


class RecordSettings(Settings):
    """The episode to record, and the policy that acts in it."""

    task: TaskName = "Search-v0"
    """The task, such as map or search-v1."""
    policy: str | None = None
    """A baseline's name, or its first words. The default is the metacognitive agent."""
    ppo: str | None = None
    """A seed's directory from `secondsight rl`, instead of --policy."""
    agent: str | None = None
    """Your own agent as module:factory, instead of --policy."""
    run: RunName | None = None
    """A run directory, shipped:grid or shipped:polytope, instead of the default model."""
    seed: Annotated[int, Field(ge=0, lt=2**64)] = 0
    """Random seed of the episode. Its scenes are the same for every agent."""
    split: Split = "test"
    """The split that the scenes are sampled from."""
    env: EnvSettings = EnvSettings()

    @model_validator(mode="after")
    def _check_single_policy(self) -> "RecordSettings":
        if sum(map(bool, (self.policy, self.ppo, self.agent))) > 1:
            raise ValueError("policy, --ppo and --agent each select a policy, so give only one")
        return self


def build_rl_settings(*layers: Mapping[str, object]) -> RlSettings:
    """Apply `layers`, which hold values by stored key, to the defaults of the task they name."""
    task_layers = [{"task": layer["task"]} for layer in layers if "task" in layer]
    task_name = RlSettings.from_layers(*task_layers).task
    defaults = [TASK_DEFAULTS[task_name]]
    # `memory` selects the LSTM in place of the default history, so that 0 means memoryless.
    if any("memory" in _get_group_keys(layer, "network") for layer in layers):
        defaults.append({"network": {"history": 0}})
    # A `config.json` that has all keys except these is from a release that used no labels.
    newer_keys = {"barrier", "label_weight", "shaping"}
    unlabelled_keys = PpoSettings().model_dump().keys() - newer_keys
    if any(_get_group_keys(layer, "ppo") == unlabelled_keys for layer in layers):
        defaults.append({"ppo": {"label_weight": 0.0}})
    return RlSettings.from_layers(*defaults, *layers)


def _get_group_keys(layer: Mapping[str, object], group: str) -> set[str]:
    values = layer.get(group)
    return set(values) if isinstance(values, dict) else set()
