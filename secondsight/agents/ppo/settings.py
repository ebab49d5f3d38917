"""The hyperparameters of PPO and of its network."""

from typing import Annotated

from pydantic import Field, model_validator

from secondsight.core.settings import Settings

MAX_HISTORY_LENGTH = 1024
MAX_SCALE_COUNT = 8


class NetworkSettings(Settings):
    """The actor and the critic, which share all but their last layers."""

    width: Annotated[int, Field(ge=1, le=4096)] = 64
    """Units in each layer."""
    lstm_size: Annotated[int, Field(alias="memory", ge=0, le=4096)] = 64
    """Units in the LSTM. With 0 and no history, the policy is memoryless."""
    history_length: Annotated[int, Field(alias="history", ge=0, le=MAX_HISTORY_LENGTH)] = 0
    """Recent fixations that the policy can attend to and point at."""
    bin_count: Annotated[int, Field(alias="bins", ge=2, le=256)] = 7
    """Bins into which each component of a continuous action is discretized."""
    scale_count: Annotated[int, Field(alias="scales", ge=0, le=MAX_SCALE_COUNT)] = 0
    """Extra inputs for each scalar x in an observation: tanh(4x), tanh(16x), and so on."""


class PpoSettings(Settings):
    """Proximal policy optimization (Schulman et al., 2017)."""

    total_steps: Annotated[int, Field(alias="steps", ge=1, le=10**12)] = 30_000_000
    """Environment steps for each seed."""
    env_count: Annotated[int, Field(alias="envs", ge=1, le=1 << 20)] = 256
    """Environments that run in parallel."""
    rollout_length: Annotated[int, Field(alias="window", ge=1, le=4096)] = 32
    """Steps in each environment between updates, which also limits backpropagation through time."""
    minibatch_count: Annotated[int, Field(alias="minibatches", ge=1)] = 8
    """Groups of environments, each of which gives one gradient step."""
    epoch_count: Annotated[int, Field(alias="epochs", ge=1, le=100)] = 1
    """Passes over each rollout."""
    learning_rate: Annotated[float, Field(alias="rate", gt=0, le=1)] = 0.006
    """Adam's learning rate, which decays linearly to 0."""
    discount: Annotated[float, Field(ge=0, le=1)] = 0.6
    """The discount factor, gamma."""
    gae_lambda: Annotated[float, Field(alias="trace", ge=0, le=1)] = 0.8
    """Lambda of generalized advantage estimation."""
    clip_range: Annotated[float, Field(alias="clip", gt=0)] = 0.2
    """The distance from 1 at which the ratio of new to old probability is clipped."""
    entropy_weight: Annotated[float, Field(alias="entropy", ge=0)] = 0.01
    """The weight of the entropy bonus."""
    barrier_weight: Annotated[float, Field(alias="barrier", ge=0)] = 0.0
    """The initial weight of a log barrier, which keeps every action in use. It decays to 0."""
    label_weight: Annotated[float, Field(ge=0)] = 0.0
    """The weight of a prediction's cross-entropy. With 0, predictions are learned from rewards."""
    shaping_weight: Annotated[float, Field(alias="shaping", ge=0)] = 0.0
    """In Think, the weight of the error rate in a potential that shapes the training reward."""

    @property
    def update_count(self) -> int:
        """The number of rollouts that it takes to reach `total_steps`."""
        steps_per_update = self.env_count * self.rollout_length
        return (self.total_steps + steps_per_update - 1) // steps_per_update

    @model_validator(mode="after")
    def _check_minibatch_count(self) -> "PpoSettings":
        if self.env_count % self.minibatch_count:
            raise ValueError(
                f"{self.env_count} envs do not divide into {self.minibatch_count} minibatches"
            )
        return self
