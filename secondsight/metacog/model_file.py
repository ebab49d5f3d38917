"""Saves and loads a model as two files: a JSON header, and the weights as safetensors.

The tensor keys are the stored names that `Model` and its parts declare (see `core.schema`).
"""

import hashlib
from pathlib import Path
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from pydantic import Field

from secondsight.core.discovered_operators import COLOR_ARGUMENTS, compute_unit_vectors
from secondsight.core.errors import InputError, error_context
from secondsight.core.palette import BACKGROUND, Palette
from secondsight.core.schema import get_stored_name
from secondsight.core.settings import Settings, read_versioned
from secondsight.core.storage import compute_file_digest, write_json
from secondsight.core.tensors import check_finite, read_tensors, restore_tree, save_tree
from secondsight.core.validation import validate_path
from secondsight.forward_models.family import Family
from secondsight.metacog.discovery.operators import Codebook, NetworkOperators
from secondsight.metacog.families import DEFAULT_FAMILY, FAMILIES, load_family_definition
from secondsight.metacog.model import Model, build_model
from secondsight.metacog.monitoring.gate import Gate
from secondsight.metacog.settings import ModelSettings
from secondsight.metacog.shipped_models import (
    SHIPPED_ROOT,
    get_shipped_directory,
    parse_run_directory,
    validate_family_name,
)

FORMAT_VERSION = 2
HEADER_FILE = "model.json"
WEIGHTS_FILE = "model.safetensors"
SHIPPED_DIRECTORY = SHIPPED_ROOT / DEFAULT_FAMILY
"""The default model."""

_FIRST_VERSION_WITH_CHECKSUMS = 2
_INITIALIZATION_KEY = "start"


class _Header(Settings):
    """The schema of `HEADER_FILE`."""

    version: int
    settings: ModelSettings
    palette: tuple[str, ...]
    initialization: Annotated[tuple[float, ...], Field(alias=_INITIALIZATION_KEY)] = ()
    """See `FamilyDefinition`."""
    checksums: Annotated[dict[str, str] | None, Field(alias="sha256")] = None
    """SHA-256 digests of the weights file and of the initialization. Version 1 has none."""


class ModelDescription(NamedTuple):
    """What a model's header determines, without its weights."""

    settings: ModelSettings
    palette: Palette
    family: Family


class LoadedModel(NamedTuple):
    """A model, with its settings and its palette."""

    model: Model
    settings: ModelSettings
    palette: Palette


def save_model(
    directory: Path,
    model: Model,
    settings: ModelSettings,
    palette: Palette,
    *,
    half_precision: bool = False,
) -> None:
    """Write `HEADER_FILE` and `WEIGHTS_FILE`.

    Args:
        directory: The output directory, which is created if necessary.
        model: The model to save.
        settings: The settings that `model` was built from.
        palette: The names of its colors.
        half_precision: Whether to store the networks' weights as float16.

    Raises:
        InputError: If a weight is not finite.
    """
    if half_precision:
        operators = model.operators
        if isinstance(operators, NetworkOperators):
            # The codebook's counts may exceed the range of float16.
            operators = jax.tree.map(_to_half_precision, operators)._replace(
                codebook=operators.codebook
            )
        model = jax.tree.map(_to_half_precision, model)._replace(operators=operators)
    check_finite(model, "cannot save the model")
    directory.mkdir(parents=True, exist_ok=True)
    save_tree(directory / WEIGHTS_FILE, model)
    initialization = load_family_definition(settings.family).get_initialization(model.family)
    header = _Header(
        version=FORMAT_VERSION,
        settings=settings,
        palette=palette.names,
        initialization=initialization,
        checksums=_compute_checksums(directory, initialization),
    )
    write_json(directory / HEADER_FILE, header.model_dump())


def load_model(directory: Path, *, palette: object = None) -> LoadedModel:
    """Read a model that `save_model` wrote, in any format version.

    Args:
        directory: The directory that holds the two files.
        palette: A `Palette` or a list of names, in place of the saved palette. It may have another
            size only if the family has `supports_any_palette`.

    Returns:
        The model with float32 weights. Its gate is None if the file has no gate tensors.

    Raises:
        InputError: If a file is missing or corrupt, if the two files do not match, or if the model
            cannot have `palette`.
    """
    header = _read_header(directory)
    description = _build_description(directory, header)
    if palette is not None:
        description = _replace_palette(description, Palette(palette), header.initialization)
    _verify_checksums(directory, header)
    weights_path = directory / WEIGHTS_FILE
    tensors = read_tensors(weights_path)
    gate_prefix = get_stored_name(Model, "gate") + "."
    has_gate = any(key.startswith(gate_prefix) for key in tensors)

    def build_template() -> Model:
        model = build_model(description.settings, jax.random.key(0), description.family)
        return model._replace(gate=Gate.from_open_probability(1.0)) if has_gate else model

    model = restore_tree(
        jax.eval_shape(build_template),
        tensors,
        mismatch_message=f"{weights_path} does not hold the model that {HEADER_FILE} describes",
    )
    check_finite(model, str(weights_path))
    if description.settings.colors != header.settings.colors:
        codebook = _convert_codebook(
            model.operators.codebook, header.settings.colors, description.settings.colors
        )
        model = model._replace(operators=model.operators._replace(codebook=codebook))
    return LoadedModel(model, description.settings, description.palette)


def read_model_description(directory: Path) -> ModelDescription:
    """Read a model's header, without reading its weights.

    Raises:
        InputError: If either file is missing, or the header is invalid.
    """
    return _build_description(directory, _read_header(directory))


def resolve_model_directory(run: object, *, family: object = None) -> Path:
    """Validate a user's choice of model, and return its directory.

    Args:
        run: The path of a run directory, a name such as "shipped:grid", or None for the shipped
            model of `family`.
        family: The name of the family that the model must have. None accepts any run directory,
            and otherwise means `DEFAULT_FAMILY`.

    Raises:
        InputError: If `family` is unknown, has no shipped model, or is not the family of `run`.
    """
    if run is None:
        return get_shipped_directory(DEFAULT_FAMILY if family is None else family)
    if isinstance(run, str):
        directory = parse_run_directory(run)
    else:
        directory = validate_path(run, "the run folder")
    if family is not None:
        expected_family = validate_family_name(family)
        saved_family = _read_header(directory).settings.family
        if saved_family != expected_family:
            raise InputError(
                f"family is {family!r}, but the model in {directory} has family {saved_family!r}"
            )
    return directory


def check_palette_supported(settings: ModelSettings, palette: Palette) -> None:
    """Raise `InputError` unless a model that was saved with `settings` can load with `palette`."""
    if not FAMILIES[settings.family].supports_any_palette:
        check_palette_size(settings.colors, palette)


def check_palette_size(color_count: int, palette: Palette) -> None:
    """Raise `InputError` unless `palette` has the `color_count` colors that a model has."""
    if len(palette) != color_count:
        raise InputError(
            f"the model has {color_count} colors, but the palette has {len(palette)}; "
            "`secondsight run --model.colors` trains one for that many"
        )


def _read_header(directory: Path) -> _Header:
    for name in (HEADER_FILE, WEIGHTS_FILE):
        if not (directory / name).is_file():
            raise InputError(
                f"{directory} has no {name}; `secondsight run --out DIR` makes a model"
            )
    return read_versioned(directory / HEADER_FILE, _Header, newest_version=FORMAT_VERSION)


def _build_description(directory: Path, header: _Header) -> ModelDescription:
    settings = header.settings
    with error_context(directory / HEADER_FILE):
        palette = Palette(header.palette)
        if len(palette) != settings.colors:
            raise InputError(f"the palette must have {settings.colors} colors, got {len(palette)}")
        definition = load_family_definition(settings.family)
        family = definition.build_family(settings, initialization=header.initialization)
    return ModelDescription(settings, palette, family)


def _replace_palette(
    description: ModelDescription, palette: Palette, initialization: tuple[float, ...]
) -> ModelDescription:
    """Rename the colors or, for a palette of another size, build the family for that size."""
    if len(palette) == len(description.palette):
        return description._replace(palette=description.palette.with_names(palette))
    check_palette_supported(description.settings, palette)
    settings = description.settings.model_copy(update={"colors": len(palette)})
    definition = load_family_definition(settings.family)
    family = definition.build_family(settings, initialization=initialization)
    return ModelDescription(settings, palette, family)


def _convert_codebook(codebook: Codebook, saved_color_count: int, color_count: int) -> Codebook:
    """Re-encode the colors of the exemplars, which are the only tensor that depends on the palette.

    The foreground colors are assigned in rotation, so that each code proposes all of them.
    """
    exemplars = np.array(codebook.exemplars)
    color_vectors = exemplars[..., COLOR_ARGUMENTS]
    saved_vectors = compute_unit_vectors(jnp.arange(saved_color_count), saved_color_count)
    # An exemplar without a color has a zero vector, which also decodes to the background.
    is_foreground = (color_vectors @ np.asarray(saved_vectors).T).argmax(axis=2) != BACKGROUND
    colors = 1 + jnp.arange(is_foreground.sum()) % (color_count - 1)
    color_vectors[is_foreground] = compute_unit_vectors(colors, color_count)
    return codebook._replace(exemplars=jnp.asarray(exemplars))


def _verify_checksums(directory: Path, header: _Header) -> None:
    if header.version < _FIRST_VERSION_WITH_CHECKSUMS and header.checksums is None:
        return
    stored_checksums = header.checksums or {}
    for name, checksum in _compute_checksums(directory, header.initialization).items():
        if stored_checksums.get(name) != checksum:
            raise InputError(f"{directory}: {name} does not match its checksum in {HEADER_FILE}")


def _compute_checksums(directory: Path, initialization: tuple[float, ...]) -> dict[str, str]:
    initialization_bytes = np.array(initialization, "<f8").tobytes()
    return {
        WEIGHTS_FILE: compute_file_digest(directory / WEIGHTS_FILE),
        _INITIALIZATION_KEY: hashlib.sha256(initialization_bytes).hexdigest(),
    }


def _to_half_precision(leaf: ArrayLike) -> np.ndarray:
    """Convert to float16, unless a value would overflow to infinity."""
    array = np.asarray(leaf)
    return array if (np.abs(array) > np.finfo(np.float16).max).any() else array.astype(np.float16)
