"""How M is trained. `train_model` runs these stages in order:

1. Fit F's shared initial weights to the fixation log, if its family has any.
2. Choose the training data. A *grounded* run segments the log into belief transitions and learns
   from those alone (`LoggedData`). A *supervised* run also samples labeled edits from the
   simulator (`SimulatedData`).
3. Train M's networks, concurrently, each with `train_network`:
   - the reviser, which updates a belief from the fixations since a surprise, if there is one;
   - the discovered operators, which always come from the log, and are trained on it if they have
     networks;
   - the editor, which applies a named operator, and is then optionally fine-tuned;
   - the completer, which fills in a belief that has few fixations, if the family uses one.
4. With M fixed, fit the small heads that monitor and guide it (`post_training`).

Every network maps a belief w and an argument to a new belief w'. Its loss is the log loss of F
under w' at target fixations, never a distance between weights. `secondsight.metacog.training` has
that gradient step.

A grounded run that is given a log never imports `sim` or `envs`.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
from jaxtyping import PRNGKeyArray

from secondsight.agents.metacognitive import build_metacognitive_agent
from secondsight.agents.revision_examples import RevisionExampleGenerator
from secondsight.core.fixation_log import FixationLog
from secondsight.core.parallel import run_concurrently
from secondsight.core.progress import SILENT_PROGRESS, Progress
from secondsight.experiments.network_training import (
    LossCurve,
    TrainedNetwork,
    get_checkpoint_path,
    train_network,
)
from secondsight.experiments.operator_discovery import (
    CodeExamples,
    Discovery,
    LogSummary,
    discover_operators,
    train_operators,
)
from secondsight.experiments.post_training import fit_post_training_heads
from secondsight.experiments.settings import FINE_TUNING_NAME, RunSettings
from secondsight.experiments.training_data import LoggedData, TrainingData
from secondsight.experiments.training_keys import TrainingKeys
from secondsight.forward_models.family import Family
from secondsight.metacog.abstraction.hierarchy import Hierarchy
from secondsight.metacog.discovery.operators import DiscoveredOperators
from secondsight.metacog.families import load_family_definition
from secondsight.metacog.model import Model, build_model
from secondsight.metacog.settings import ModelSettings, TrainingSettings
from secondsight.metacog.training import ExampleGenerator, SceneSource
from secondsight.metacog.training.sparse_examples import CompletionGenerator

_build_model_compiled = jax.jit(build_model, static_argnums=0)


class TrainingResult(NamedTuple):
    """A trained model, and what a run reports about its training.

    Attributes:
        model: F, M and the post-training heads.
        loss_curves: The loss of each network, by its stored name.
        log_summary: What segmentation found in the log.
        code_examples: A few transitions of each discovered operator.
    """

    model: Model
    loss_curves: dict[str, LossCurve]
    log_summary: LogSummary
    code_examples: CodeExamples


class NetworkJob(NamedTuple):
    """How one network is trained: its settings, the key of its batches, and its checkpoint file."""

    settings: TrainingSettings
    key: PRNGKeyArray
    checkpoint_path: Path | None


class TrainedEditor(NamedTuple):
    """The editor after its main training, and after fine-tuning if that has any steps."""

    main: TrainedNetwork
    fine_tuned: TrainedNetwork | None


class _TrainedOperators(NamedTuple):
    """The trained operators, and the parts of `Discovery` that do not hold the whole log."""

    operators: DiscoveredOperators
    loss_curve: LossCurve | None
    hierarchy: Hierarchy
    log_summary: LogSummary
    code_examples: CodeExamples


def train_model(
    settings: RunSettings,
    log: FixationLog,
    *,
    checkpoint_directory: Path | None = None,
    progress: Progress = SILENT_PROGRESS,
) -> TrainingResult:
    """Train a model through the stages that this module's docstring lists.

    Args:
        settings: The run's settings. Each stage receives only its own part of them.
        log: The fixations from which operators are discovered, and a grounded run learns all of M.
        checkpoint_directory: Where each network saves its checkpoint, and resumes from it.
        progress: Receives the stages, and can cancel them.

    Returns:
        The model, with its loss curves and the results of operator discovery.
    """
    keys = TrainingKeys.from_seed(settings.seed)
    jobs = build_network_jobs(settings, keys, checkpoint_directory)

    # 1. F's initial weights, and an untrained M.
    definition = load_family_definition(settings.model.family)
    family = definition.fit_initialization(
        definition.build_family(settings.model),
        log,
        round_count=settings.experience.meta_learning_rounds,
        progress=progress,
    )
    model = init_model(settings.model, keys.initialization, family)

    # 2. The training data. Only a grounded run has to wait for discovery.
    run_discovery = partial(
        discover_operators,
        model.operators,
        log,
        strategy=settings.strategy,
        code_count=settings.model.code_count,
        key=keys.segmentation,
    )
    data: TrainingData
    if settings.grounded:
        discovery = run_discovery(progress=progress)
        data = LoggedData.from_generator(discovery.build_named_generator())
        operator_training = partial(_train_discovered, discovery, jobs["operators"])
    else:
        from secondsight.experiments.simulated_data import SimulatedData

        data = SimulatedData.from_settings(settings, family)
        operator_training = partial(_discover_and_train, run_discovery, jobs["operators"])

    # 3. M's networks.
    result = _train_networks(model, data, jobs, operator_training, progress)

    # 4. The post-training heads.
    model = fit_post_training_heads(
        result.model,
        data.build_post_training_data(progress),
        settings.post_training,
        keys.post_training,
        plan_verifier=data.plan_verifier,
        progress=progress,
    )
    return result._replace(model=model)


def init_model(settings: ModelSettings, key: PRNGKeyArray, family: Family) -> Model:
    """Return the untrained model that training starts from, given `TrainingKeys.initialization`."""
    return _build_model_compiled(settings, key, family)


def build_network_jobs(
    settings: RunSettings, keys: TrainingKeys, checkpoint_directory: Path | None = None
) -> dict[str, NetworkJob]:
    """Return the job of each name in `NETWORK_NAMES`, and of `FINE_TUNING_NAME`."""
    settings_and_keys = {
        "editor": (settings.editor, keys.editor),
        "operators": (settings.operators, keys.operators),
        "reviser": (settings.reviser, keys.reviser),
        "completer": (settings.completer, keys.completer),
        FINE_TUNING_NAME: (settings.fine_tuning, keys.fine_tuning),
    }
    jobs = {}
    for name, (training_settings, key) in settings_and_keys.items():
        path = get_checkpoint_path(checkpoint_directory, name) if checkpoint_directory else None
        jobs[name] = NetworkJob(training_settings, key, path)
    return jobs


def train_editor(
    model: Model,
    generator: ExampleGenerator,
    data: TrainingData,
    job: NetworkJob,
    fine_tuning_job: NetworkJob,
    progress: Progress = SILENT_PROGRESS,
) -> TrainedEditor:
    """Train `model.edit` on `generator`, and then fine-tune it on examples that `data` builds."""
    train_stage = partial(
        train_network, family=model.family, settings_group="editor", progress=progress
    )
    main = train_stage(model.edit, generator, description="the editor", **job._asdict())
    if not fine_tuning_job.settings.steps:
        return TrainedEditor(main, fine_tuned=None)
    fine_tuned = train_stage(
        main.network,
        data.build_fine_tuning_generator(progress),
        description="the editor further",
        **fine_tuning_job._asdict(),
    )
    return TrainedEditor(main, fine_tuned)


def _train_networks(
    model: Model,
    data: TrainingData,
    jobs: dict[str, NetworkJob],
    operator_training: Callable[[Progress], _TrainedOperators],
    progress: Progress,
) -> TrainingResult:
    """Train the networks of an untrained model concurrently. None of them needs another."""
    main_data = data.build_main_data(progress)
    trainings: dict[str, Callable[[Progress], Any]] = {}
    if model.revise is not None:
        source = main_data.scene_source
        trainings["reviser"] = partial(_train_reviser, model, source, jobs["reviser"])
    trainings |= {
        "operators": operator_training,
        "editor": partial(
            train_editor,
            model,
            main_data.edit_generator,
            data,
            jobs["editor"],
            jobs[FINE_TUNING_NAME],
        ),
    }
    if model.completer is not None:
        trainings["completer"] = partial(_train_completer, model, data, jobs["completer"])
    results = run_concurrently(trainings, progress)

    reviser: TrainedNetwork | None = results.get("reviser")
    discovered: _TrainedOperators = results["operators"]
    editor: TrainedEditor = results["editor"]
    completer: TrainedNetwork | None = results.get("completer")
    model = model._replace(
        edit=(editor.fine_tuned or editor.main).network,
        revise=reviser.network if reviser else model.revise,
        operators=discovered.operators,
        hierarchy=discovered.hierarchy,
        completer=completer.network if completer else None,
    )
    curves_by_name = {
        "completer": completer.loss_curve if completer else None,
        "editor": editor.main.loss_curve,
        FINE_TUNING_NAME: editor.fine_tuned.loss_curve if editor.fine_tuned else None,
        "operators": discovered.loss_curve,
        "reviser": reviser.loss_curve if reviser else None,
    }
    loss_curves = {name: curve for name, curve in curves_by_name.items() if curve is not None}
    return TrainingResult(model, loss_curves, discovered.log_summary, discovered.code_examples)


def _train_reviser(
    model: Model, source: SceneSource, job: NetworkJob, progress: Progress
) -> TrainedNetwork:
    """Train on the evidence that the agent's own gaze and change detector collect."""
    return train_network(
        model.revise,
        RevisionExampleGenerator(source, build_metacognitive_agent(model)),
        family=model.family,
        description="the reviser",
        settings_group="reviser",
        progress=progress,
        **job._asdict(),
    )


def _train_completer(
    model: Model, data: TrainingData, job: NetworkJob, progress: Progress
) -> TrainedNetwork:
    return train_network(
        model.completer,
        CompletionGenerator(model.family, data.build_completer_source()),
        family=model.family,
        description="the completer",
        settings_group="completer",
        progress=progress,
        **job._asdict(),
    )


def _discover_and_train(
    run_discovery: Callable[..., Discovery], job: NetworkJob, progress: Progress
) -> _TrainedOperators:
    return _train_discovered(run_discovery(progress=progress), job, progress)


def _train_discovered(
    discovery: Discovery, job: NetworkJob, progress: Progress
) -> _TrainedOperators:
    operators, _, generator = discovery.fitted
    loss_curve = None
    if generator is not None:
        trained = train_operators(
            generator, family=operators.family, progress=progress, **job._asdict()
        )
        operators = trained.network
        loss_curve = trained.loss_curve
    return _TrainedOperators(
        operators, loss_curve, discovery.hierarchy, discovery.log_summary, discovery.code_examples
    )
