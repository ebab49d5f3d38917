"""Evaluates a model on held-out scenes of the standard world, and writes a run's report."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from secondsight.agents.roster import AGENTS
from secondsight.api.mind import Mind
from secondsight.core.constants import Split
from secondsight.core.parallel import run_as_stage
from secondsight.core.progress import SILENT_PROGRESS, Progress
from secondsight.core.pytrees import tree_take
from secondsight.core.rng import Stream, derive_split_key
from secondsight.core.storage import write_atomically
from secondsight.envs.worlds import World
from secondsight.experiments.operator_discovery import CodeExamples
from secondsight.experiments.run_directory import REPORT_FILE
from secondsight.experiments.settings import EvaluationSettings
from secondsight.forward_models.family import Family
from secondsight.metacog.model import Editor, Model
from secondsight.sim.cases import Case, sample_cases
from secondsight.sim.demo import record_demo_episode, sample_scripted_scene
from secondsight.sim.metrics.abduction import measure_abduction
from secondsight.sim.metrics.calibration import measure_calibration
from secondsight.sim.metrics.editing import measure_edits
from secondsight.sim.metrics.operators import measure_operators
from secondsight.sim.metrics.planning import measure_discovered_plans, measure_solve
from secondsight.sim.metrics.recovery import measure_recovery
from secondsight.sim.metrics.schema import ModelMetrics, encode_metrics
from secondsight.viewer import video
from secondsight.viewer.report import render_report

# The position of a name is folded into its key, so new names go at the end.
MetricName = Literal["solve", "recovery", "edit", "abduction", "calibration", "acting"]
REPORT_CHANGE_INTERVAL = 40  # fixations between the scene changes of the report's episode


def evaluate_model(
    model: Model,
    settings: EvaluationSettings,
    progress: Progress = SILENT_PROGRESS,
    *,
    scripted_editor: Editor | None = None,
) -> dict[str, Any]:
    """Compute every metric except lifetime error, which is a study.

    Args:
        model: A trained model.
        settings: The split, and how many of its first scenes each metric uses.
        progress: Receives one stage, which counts the finished metrics.
        scripted_editor: The baseline of the edit metric, if the model's family has one.

    Returns:
        A `ModelMetrics` under its stored keys, as in `metrics.json`.
    """
    world = World(model.family.colors)
    agents = {name: build_agent(model) for name, build_agent in AGENTS.items()}
    scene_counts: dict[MetricName, int] = {
        "solve": settings.solve_scene_count,
        "recovery": settings.recovery_scene_count,
        "edit": settings.edit_scene_count,
        "abduction": settings.abduction_scene_count,
        "calibration": settings.calibration_scene_count,
    }
    cases = sample_evaluation_cases(model.family, settings.split, max(scene_counts.values()))

    def build_job(
        name: MetricName, measure: Callable[..., object], *arguments: object
    ) -> Callable[[], Any]:
        first_cases = tree_take(cases, slice(scene_counts[name]))
        return partial(measure, *arguments, first_cases, derive_metric_key(settings.split, name))

    jobs = {
        "solve_discovered": build_job("solve", measure_discovered_plans, model),
        "recovery": build_job("recovery", measure_recovery, agents, world),
        "solve": build_job("solve", measure_solve, model),
        "abduction": build_job("abduction", measure_abduction, model.operators, world),
        "edit": build_job(
            "edit", partial(measure_edits, scripted_editor=scripted_editor), model, world
        ),
        "calibration": build_job("calibration", measure_calibration, model, world),
        "operators": build_job("edit", measure_operators, model.operators, world),
    }
    results = run_as_stage(jobs, progress, "Scoring on unseen scenes")
    return encode_metrics(ModelMetrics(**results))


def derive_metric_key(split: Split, name: MetricName) -> PRNGKeyArray:
    """Return the key of a metric's edits and requests, so that runs and studies share them."""
    split_key = derive_split_key(split, Stream.EVALUATION_METRICS)
    return jax.random.fold_in(split_key, get_args(MetricName).index(name))


def sample_evaluation_cases(
    family: Family, split: Split, count: int, *, world: World | None = None
) -> Case:
    """Sample the first `count` scenes of a split, each with a belief fitted to 2,048 fixations.

    They come from `world`, which is the standard one by default.

    Returns:
        NumPy arrays with a leading axis of `count`. A scene depends only on its split and index.
    """
    split_key = derive_split_key(split, Stream.EVALUATION_SCENES)
    keys = jax.vmap(jax.random.fold_in, in_axes=(None, 0))(split_key, jnp.arange(count))
    return sample_cases(family, world or World(family.colors), keys)


def write_report(
    directory: Path,
    mind: Mind,
    *,
    split: Split,
    config: dict[str, Any],
    metrics: dict[str, Any],
    code_examples: CodeExamples,
    progress: Progress = SILENT_PROGRESS,
) -> None:
    """Record an episode in a held-out scene, and write it, its GIF and `report.html`.

    Args:
        directory: The run directory.
        mind: The model whose agent acts in the episode.
        split: The split that the scene is sampled from.
        config: The contents of `config.json`.
        metrics: The contents of `metrics.json`.
        code_examples: The transitions that illustrate each discovered operator.
        progress: Receives one stage.
    """
    stage = progress.start_stage("Drawing the report", total=2)
    scene = sample_scripted_scene(
        derive_split_key(split, Stream.REPORT_SCENE),
        mind.palette,
        change_interval=REPORT_CHANGE_INTERVAL,
    )
    episode = record_demo_episode(mind, scene)
    video.save_episode_and_replay(directory, episode)
    stage.advance()
    page = render_report(
        mind,
        config=config,
        metrics=metrics,
        scripted_scene=scene,
        episode=episode,
        replay_gif=(directory / video.REPLAY_FILE).read_bytes(),
        transitions_by_code=code_examples,
    )
    write_atomically(directory / REPORT_FILE, page.encode())
    stage.advance()
