"""Settings of the model and its training. They load without JAX, so that `--help` is fast."""

from typing import Annotated

from pydantic import Field

from secondsight.core.settings import Settings
from secondsight.metacog.families import FamilyName


class ModelSettings(Settings):
    """The family and sizes of F and M."""

    family: FamilyName = "grid"
    """The family of F."""
    colors: Annotated[int, Field(ge=2, le=32)] = 7
    """Number of colors in the palette, including the background."""
    grid_size: Annotated[int, Field(alias="size", ge=4, le=128, multiple_of=4)] = 16
    """Nodes along each axis of F's grid, or of the grid on which M samples an MLP."""
    neuron_count: Annotated[int, Field(alias="neurons", ge=4, le=256)] = 32
    """Neurons in each of the MLP's two hidden layers."""
    unit_count: Annotated[int, Field(alias="units", ge=16, le=128)] = 40
    """Convex units that a belief of the polytope family can hold."""
    width: Annotated[int, Field(ge=8, le=512)] = 24
    """Channels in M's full-resolution layers."""
    depth: Annotated[int, Field(ge=1, le=8)] = 1
    """Blocks in each stage of M."""
    code_count: Annotated[int, Field(alias="codes", ge=4, le=32)] = 16
    """Maximum number of discovered operators. A quarter are for belief changes in static scenes."""


class TrainingSettings(Settings):
    """The training of one network of M."""

    steps: Annotated[int, Field(ge=1)]
    """Number of gradient steps."""
    batch_size: Annotated[int, Field(alias="batch", ge=1, le=65536)] = 32
    """Examples per step."""
    learning_rate: Annotated[float, Field(alias="rate", gt=0, le=1)] = 0.007
    """Muon's peak learning rate."""
