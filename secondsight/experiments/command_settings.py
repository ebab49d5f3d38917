"""The settings of distributed runs, and of `replay`, `dataset`, `sit` and `bench`."""

from typing import Annotated, Literal, get_args

from pydantic import Field, model_validator

from secondsight.core.constants import Split
from secondsight.core.settings import Settings

MAX_PORT = 65535
MAX_SPLIT_GIGABYTES = 4
_BYTES_PER_WEIGHT = 8  # a record has two MLPs, in float32

BenchJob = Literal[
    "functional", "single", "vector", "ppo", "meta-d", "mlp", "adapters",
    "training", "mind", "pure", "gymnasium", "commands",
]  # fmt: skip
_FixationCount = Annotated[int, Field(ge=1, le=256)]


class ClusterSettings(Settings):
    """Training in several processes, such as one on each machine."""

    coordinator: Annotated[str | None, Field(pattern=r"^\S+:\d{1,5}$")] = None
    """The HOST:PORT at which process 0 listens for the others."""
    process_count: Annotated[int, Field(alias="processes", ge=1)] = 1
    """Number of processes."""
    process_index: Annotated[int, Field(alias="process", ge=0)] = 0
    """Index of this process, from 0. Process 0 writes the files."""

    @model_validator(mode="after")
    def _check_consistency(self) -> "ClusterSettings":
        if self.process_index >= self.process_count:
            raise ValueError(
                f"process must be below --processes ({self.process_count}), "
                f"got {self.process_index}"
            )
        if self.process_count > 1 and not self.coordinator:
            raise ValueError(f"processes {self.process_count} needs --coordinator")
        if self.coordinator:
            _, _, port = self.coordinator.rpartition(":")
            if not 1 <= int(port) <= MAX_PORT:
                raise ValueError(f"coordinator must have a port from 1 to {MAX_PORT}, got {port}")
        return self


class ExportSettings(Settings):
    """The part of a replay to export."""

    first_fixation: Annotated[int, Field(alias="first", ge=1)] = 1
    """The first fixation to export."""
    last_fixation: Annotated[int | None, Field(alias="last", ge=1)] = None
    """The last fixation to export, which is the one that a PNG shows."""
    fps: Annotated[int, Field(ge=1, le=50)] = 10
    """Fixations per second."""


class DatasetSettings(Settings):
    """The contents of a data set of fitted sine MLPs."""

    train_count: Annotated[int, Field(alias="train", ge=1, le=1_000_000)] = 4000
    """Records in the training split. Each has two MLPs."""
    validation_count: Annotated[int, Field(alias="validation", ge=1, le=1_000_000)] = 500
    """Records in the validation split."""
    test_count: Annotated[int, Field(alias="test", ge=1, le=1_000_000)] = 500
    """Records in the test split."""
    starts: Literal["shared", "independent"] = "shared"
    """Whether all MLPs are fitted from the same initial weights, or each record from its own."""
    meta_learning_rounds: Annotated[int, Field(alias="rounds", ge=0, le=100_000)] = 256
    """Rounds of meta-learning the shared initial weights. With 0 they are random."""
    neuron_count: Annotated[int, Field(alias="neurons", ge=4, le=256)] = 32
    """Neurons in each of the two hidden layers."""
    color_count: Annotated[int, Field(alias="colors", ge=2, le=32)] = 7
    """Colors in the palette, including the background."""

    @property
    def record_counts(self) -> dict[Split, int]:
        """The number of records in each split."""
        return {
            "train": self.train_count,
            "validation": self.validation_count,
            "test": self.test_count,
        }

    @model_validator(mode="after")
    def _check_memory_size(self) -> "DatasetSettings":
        # Per neuron: a row of the hidden matrix, two input weights, two biases, and the outputs.
        weight_count = self.neuron_count * (self.neuron_count + 4 + self.color_count)
        gigabytes = _BYTES_PER_WEIGHT * weight_count * max(self.record_counts.values()) / 1e9
        if gigabytes > MAX_SPLIT_GIGABYTES:
            raise ValueError(
                f"train, validation and test may each take {MAX_SPLIT_GIGABYTES} GB, "
                f"got {gigabytes:.1f}"
            )
        return self


class SimulatedTrialSettings(Settings):
    """The two-alternative forced-choice task, with robots as subjects."""

    subject_count: Annotated[int, Field(alias="subjects", ge=1, le=1000)] = 20
    """Number of robots. Their fixation counts span the range of --fixations."""
    trial_count: Annotated[int, Field(alias="trials", ge=1, le=10_000)] = 200
    """Trials per robot, each with a new scene and one question."""
    fixation_range: Annotated[tuple[_FixationCount, _FixationCount], Field(alias="fixations")] = (
        4,
        64,
    )
    """Fixations per scene for the first robot and for the last."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """Random seed of the scenes, which are from the test split."""


class BenchSettings(Settings):
    """The benchmarks to run, and their duration."""

    jobs: Annotated[tuple[BenchJob, ...], Field(min_length=1)] = get_args(BenchJob)
    """Comparisons with other libraries, M's training, and interfaces whose features are timed."""
    seconds: Annotated[float, Field(ge=0, le=600)] = 1.0
    """Minimum time for each of a library's five repetitions, or for a feature."""
