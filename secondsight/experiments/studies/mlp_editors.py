"""Editors of sine MLP weights for the `families` study: M and its baselines, and their tuning."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np
from flax import nnx
from jaxtyping import PRNGKeyArray

from secondsight.core.edits import Edit
from secondsight.core.parallel import map_batched
from secondsight.core.pytrees import count_elements, count_rows, tree_concatenate, tree_take
from secondsight.forward_models.grid import GridFamily
from secondsight.forward_models.siren import Layers, MlpFamily
from secondsight.metacog.model import Editor
from secondsight.metacog.networks.adapter import GridAdapter
from secondsight.metacog.networks.baselines import FlatEditor, FloodFillEditor
from secondsight.metacog.networks.editor import GridEditor
from secondsight.metacog.settings import TrainingSettings
from secondsight.metacog.training import iterate_example_batches, train
from secondsight.sim.teachers import SingleEditTeacher

NFN_PREDICTION_BATCH_SIZE = 32
# The keys of tuning.json that differ from the parameters' names.
STORED_HYPERPARAMETER_KEYS = {"learning_rate": "rate", "layer_type": "layer"}


class OptimizerChoice(NamedTuple):
    """An optimizer, "muon" or "adam", with its learning rate. The two are tuned together."""

    name: str
    learning_rate: float


HyperparameterValue = int | float | str | OptimizerChoice
Hyperparameters = dict[str, HyperparameterValue]


@dataclass(frozen=True)
class EditorTraining:
    """The data and the budget that every editor trains with.

    Attributes:
        family: The MLP architecture whose weights are edited.
        generator: The generator of supervised examples.
        step_count: The number of gradient steps.
        key: Determines the examples, so that every editor gets the same ones.
        learning_rate_scale: A factor on each editor's own learning rate.
    """

    family: MlpFamily
    generator: SingleEditTeacher
    step_count: int
    key: PRNGKeyArray
    learning_rate_scale: float = 1.0


class TrainedEditor(NamedTuple):
    """An editor, independent of the framework that it was trained in.

    Attributes:
        predict: Maps a batch of MLPs and a batch of edits to the edited MLPs.
        parameter_count: The size of the editor.
    """

    predict: Callable[[Layers, Edit], Layers]
    parameter_count: int


class EditorDefinition(NamedTuple):
    """One kind of editor.

    Attributes:
        train: Takes an `EditorTraining`, and each hyperparameter as a keyword argument.
        search_space: The values to try for each hyperparameter. The first is the default.
    """

    train: Callable[..., TrainedEditor]
    search_space: dict[str, tuple[HyperparameterValue, ...]]


def get_editor_definitions() -> dict[str, EditorDefinition]:
    """Return the editors by label. M is not tuned, and `nfn` is omitted unless it is installed."""
    definitions = {
        "M": EditorDefinition(_train_adapted_editor, {"learning_rate": (0.007,), "width": (24,)}),
        "scripted": EditorDefinition(_build_flood_fill_editor, {}),
        "flat MLP": EditorDefinition(
            _train_flat_editor,
            {"learning_rate": (0.002, 0.0006, 0.007), "width": (256, 512), "depth": (2, 4)},
        ),
    }
    if find_spec("nfn"):
        optimizers = (
            *(OptimizerChoice("muon", rate) for rate in (0.007, 0.002, 0.02)),
            *(OptimizerChoice("adam", rate) for rate in (0.001, 0.004, 0.012)),
        )
        definitions["nfn"] = EditorDefinition(
            _train_nfn_editor,
            {
                "optimizer": optimizers,
                "layer_type": ("NP", "HNP"),
                "width": (32, 64),
                "depth": (3, 5),
            },
        )
    return definitions


def tune_hyperparameters(
    definition: EditorDefinition,
    training: EditorTraining,
    compute_error: Callable[[TrainedEditor], float],
) -> Hyperparameters:
    """Run one pass of coordinate search: try each hyperparameter's values with the others fixed.

    Args:
        definition: The editor and its search space.
        training: The data and the budget of one trial. With no steps, nothing is tried.
        compute_error: Scores a trained editor on validation data.

    Returns:
        The hyperparameters with the lowest error.
    """
    best = {name: values[0] for name, values in definition.search_space.items()}
    if not training.step_count:
        return best
    cached_errors: dict[tuple[HyperparameterValue, ...], float] = {}

    def run_trial(hyperparameters: Hyperparameters) -> float:
        cache_key = tuple(hyperparameters.values())
        if cache_key not in cached_errors:
            cached_errors[cache_key] = compute_error(definition.train(training, **hyperparameters))
        return cached_errors[cache_key]

    for name, values in definition.search_space.items():
        if len(values) > 1:
            candidates = [best | {name: value} for value in values]
            best = min(candidates, key=run_trial)
    return best


def encode_hyperparameters(hyperparameters: Hyperparameters) -> Hyperparameters:
    """Rename `hyperparameters` to the keys that tuning.json uses."""
    return {
        STORED_HYPERPARAMETER_KEYS.get(name, name): value for name, value in hyperparameters.items()
    }


def _train_adapted_editor(
    training: EditorTraining, *, learning_rate: float, width: int
) -> TrainedEditor:
    """Train M: a grid editor, which an adapter applies to the MLP."""
    grid_editor = GridEditor(GridFamily(training.family.colors), nnx.Rngs(0), width=width, depth=1)
    return _train_jax_editor(training, GridAdapter(training.family, grid_editor), learning_rate)


def _train_flat_editor(
    training: EditorTraining, *, learning_rate: float, width: int, depth: int
) -> TrainedEditor:
    network = FlatEditor(training.family, nnx.Rngs(0), width=width, depth=depth)
    return _train_jax_editor(training, network, learning_rate)


def _build_flood_fill_editor(training: EditorTraining) -> TrainedEditor:
    return _wrap_jax_editor(FloodFillEditor(training.family))


def _train_jax_editor(
    training: EditorTraining, network: GridAdapter | FlatEditor, learning_rate: float
) -> TrainedEditor:
    settings = TrainingSettings(
        steps=training.step_count, learning_rate=learning_rate * training.learning_rate_scale
    )
    reports = train(training.family, network, training.generator, settings, training.key)
    (final_report,) = deque(reports, maxlen=1)
    return _wrap_jax_editor(final_report.network)


def _wrap_jax_editor(editor: Editor) -> TrainedEditor:
    return TrainedEditor(partial(_apply_to_batch, editor), count_elements(editor))


def _apply_to_batch(editor: Editor, beliefs: Layers, edits: Edit) -> Layers:
    return map_batched(_apply_editor, constants=(editor,), batched=(beliefs, edits))


def _apply_editor(editor: Editor, belief: Layers, edit: Edit) -> Layers:
    return editor(belief, edit)


def _train_nfn_editor(
    training: EditorTraining, *, optimizer: OptimizerChoice, layer_type: str, width: int, depth: int
) -> TrainedEditor:
    # PyTorch and nfn are optional dependencies.
    import torch

    from secondsight.experiments.studies.nfn_editor import NfnEditor, fit_nfn_editor

    settings = TrainingSettings(steps=training.step_count)
    iterate_batches = partial(iterate_example_batches, training.generator, settings, training.key)
    torch.manual_seed(0)
    editor = NfnEditor(
        training.family, next(iterate_batches()), layer_type=layer_type, width=width, depth=depth
    )
    fit_nfn_editor(
        editor,
        iterate_batches(),
        step_count=training.step_count,
        use_muon=optimizer.name == "muon",
        learning_rate=optimizer.learning_rate * training.learning_rate_scale,
    )

    def predict_in_batches(beliefs: Layers, edits: Edit) -> Layers:
        outputs = []
        for start in range(0, count_rows(edits), NFN_PREDICTION_BATCH_SIZE):
            rows = slice(start, start + NFN_PREDICTION_BATCH_SIZE)
            outputs.append(editor.predict_weights(tree_take(beliefs, rows), tree_take(edits, rows)))
        return tree_concatenate(outputs, xp=np)

    parameter_count = sum(parameter.numel() for parameter in editor.parameters())
    return TrainedEditor(predict_in_batches, parameter_count)
