"""Data sets of fitted sine MLPs and their edits: writing, reading, and scoring predictions."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from pydantic import Field

from secondsight.core import tensors
from secondsight.core.constants import SPLITS, Split
from secondsight.core.errors import InputError, error_context
from secondsight.core.outputs import remove_on_failure, reserve_directory
from secondsight.core.precision import use_32_bit_methods
from secondsight.core.progress import SILENT_PROGRESS, Progress
from secondsight.core.settings import Settings, read_versioned
from secondsight.core.storage import compute_file_digest, read_archive, write_json
from secondsight.core.validation import validate_path
from secondsight.experiments.command_settings import DatasetSettings
from secondsight.experiments.weight_records import (
    WeightRecord,
    build_record_template,
    fit_shared_initialization,
    generate_records,
    score_weights,
)
from secondsight.forward_models.siren import Layers, MlpFamily
from secondsight.sim.metrics.schema import encode_metrics

FORMAT_VERSION = 1
HEADER_FILE = "dataset.json"


class _Header(Settings):
    """The contents of `dataset.json`."""

    version: int
    settings: DatasetSettings
    checksums: Annotated[dict[Split, str], Field(alias="sha256")]
    initialization: Annotated[tuple[float, ...], Field(alias="start")]


@use_32_bit_methods
class WeightDataset(NamedTuple):
    """A directory with one safetensors file of records for each split.

    Attributes:
        directory: Holds the splits and `dataset.json`.
        settings: The settings that the data set was created with.
        family: The F that the weights are for.
        checksums: The SHA-256 digest of each split's file.
    """

    directory: Path
    settings: DatasetSettings
    family: MlpFamily
    checksums: dict[Split, str]

    @classmethod
    def create(
        cls,
        settings: DatasetSettings,
        directory: Path | None = None,
        progress: Progress = SILENT_PROGRESS,
    ) -> "WeightDataset":
        """Fit and write a data set. A failure leaves no files.

        Args:
            settings: The sizes of the splits and of the MLP.
            directory: A new or empty directory, or None for the next numbered one in `datasets`.
            progress: Receives a stage for each split.
        """
        with (
            reserve_directory(directory, default_root=Path("datasets")) as directory,
            remove_on_failure([_get_split_path(directory, split) for split in SPLITS]),
        ):
            family = MlpFamily(settings.color_count, settings.neuron_count)
            if settings.starts == "shared":
                family = fit_shared_initialization(family, settings.meta_learning_rounds)
            checksums = {}
            for split, count in settings.record_counts.items():
                records = generate_records(
                    family,
                    split,
                    count,
                    independent_starts=settings.starts == "independent",
                    progress=progress,
                )
                tensors.save_tree(_get_split_path(directory, split), records)
                checksums[split] = compute_file_digest(_get_split_path(directory, split))
            header = _Header(
                version=FORMAT_VERSION,
                settings=settings,
                checksums=checksums,
                initialization=family.initialization,
            )
            write_json(directory / HEADER_FILE, header.model_dump())
        return cls(directory, settings, family, checksums)

    @classmethod
    def load(cls, folder: str | PathLike[str]) -> "WeightDataset":
        """Open the directory `folder`, which `secondsight dataset` wrote.

        Raises:
            InputError: If its `dataset.json` is missing or invalid.
        """
        directory = validate_path(folder, "folder")
        header_path = directory / HEADER_FILE
        if not header_path.is_file():
            raise InputError(f"{folder} has no {HEADER_FILE}; `secondsight dataset` makes one")
        header = read_versioned(header_path, _Header, newest_version=FORMAT_VERSION)
        settings = header.settings
        with error_context(header_path):
            family = MlpFamily(settings.color_count, settings.neuron_count, header.initialization)
        return cls(directory, settings, family, header.checksums)

    def records(self, split: Split = "test") -> WeightRecord:
        """Read the records of a split, and verify their checksum.

        Returns:
            Arrays with a leading axis over the records.

        Raises:
            InputError: If `split` is unknown, or its file does not match `dataset.json`.
        """
        if split not in SPLITS:
            raise InputError(f"split must be one of {', '.join(SPLITS)}, got {split!r}")
        path = _get_split_path(self.directory, split)
        if compute_file_digest(path) != self.checksums.get(split):
            raise InputError(f"{path} does not match its checksum in {HEADER_FILE}")
        return tensors.restore_tree(
            build_record_template(self.family, self.settings.record_counts[split]),
            tensors.read_tensors(path),
            mismatch_message=f"{path} does not have the tensor shapes that {HEADER_FILE} implies",
        )

    def score(self, predicted: object, split: Split = "test") -> dict[str, Any]:
        """Score predictions of the weights after each record's edit, by the colors that they give.

        Args:
            predicted: A dictionary of arrays named `0.weight`, `0.bias` and so on, each with a
                leading axis over the records. Or the path of such a `.npz` or `.safetensors` file.
            split: The split that the predictions are for.

        Returns:
            The edit metrics, with the keys that they have in a run's `metrics.json`.

        Raises:
            InputError: If an array is missing, has the wrong shape, or is not finite.
        """
        records = self.records(split)
        if isinstance(predicted, dict):
            layers = _validate_layers(predicted, records.after)
        else:
            path = validate_path(predicted, "predicted, if it is not a dict,")
            arrays = _read_prediction_file(path)
            with error_context(path):
                layers = _validate_layers(arrays, records.after)
        return encode_metrics(score_weights(self.family, records, layers))


def _get_split_path(directory: Path, split: str) -> Path:
    return directory / f"{split}.safetensors"


def _read_prediction_file(path: Path) -> dict[str, np.ndarray]:
    suffix = path.suffix.lower()
    if suffix == ".safetensors":
        return tensors.read_tensors(path)
    if suffix != ".npz":
        raise InputError(f"{path} must be .npz or .safetensors, which need no unpickling")
    with error_context(path):
        return read_archive(path)


def _validate_layers(arrays: Mapping[Any, object], template: Layers) -> Layers:
    """Convert a user's arrays, whose names may start with `after.`, to layers like `template`."""
    arrays = {str(name).removeprefix("after."): array for name, array in arrays.items()}
    valid_arrays = {}
    for name, expected in tensors.flatten_by_stored_key(template).items():
        if name not in arrays:
            raise InputError(f"there is no array named {name}")
        try:
            array = np.asarray(arrays[name])
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"{name} must be a NumPy array: {error}") from None
        if array.shape != expected.shape:
            raise InputError(
                f"{name} must have shape {list(expected.shape)}, got {list(array.shape)}"
            )
        if not (jnp.issubdtype(array.dtype, jnp.floating) and np.isfinite(array).all()):
            raise InputError(f"{name} must hold finite floating-point numbers")
        valid_arrays[name] = array
    layers = tensors.restore_tree(template, valid_arrays, mismatch_message="the shapes differ")
    tensors.check_finite(layers, "predicted weights")  # float64 values may overflow float32
    return layers
