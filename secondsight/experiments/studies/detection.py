"""Study `detection`: how soon an agent fixates a change, and what it does when there is none."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Annotated

import numpy as np
from pydantic import Field

from secondsight.agents.metacognitive import is_change_reported
from secondsight.core.constants import CHANGE_KIND_NAMES, ChangeKindName
from secondsight.core.errors import InputError
from secondsight.envs.worlds import World
from secondsight.experiments.results import Comparison
from secondsight.experiments.studies.agent_comparison import (
    AGENT_NAMES,
    AgentComparisonSettings,
    StudiedAgent,
    build_agents,
    compare_with_ratios,
    sample_agent_cases,
)
from secondsight.experiments.studies.base import (
    Probability,
    Study,
    StudyResult,
    WorldSettings,
    compare_in_each_world,
    derive_episode_keys,
)
from secondsight.experiments.studies.context import StudyContext
from secondsight.measures.bootstrap import estimate_mean
from secondsight.metacog.model_file import SHIPPED_DIRECTORY
from secondsight.sim.metrics.detection import (
    DETECTION_KIND_NAMES,
    REGION_NAMES,
    run_detection_trials,
)
from secondsight.sim.metrics.static_scenes import (
    STATIC_FIXATION_COUNT,
    StaticScores,
    run_static_trials,
)

UNIFORM_GAZE = "uniform gaze"
DEFAULT_AGENT_NAMES = ("metacognitive", "gradient", "polytope-gradient", "grid-gradient")
REPORT_RATE_FIXATIONS = 2000
STATIC_CONDITION = "static"
STATIC_MEASURES: dict[str, Callable[[StaticScores], np.ndarray]] = {
    "scenes that lose an object": lambda scores: np.asarray(scores.is_object_lost),
    "fraction of fixations that call M": lambda scores: np.asarray(scores.revision_fraction),
    f"reported changes per {REPORT_RATE_FIXATIONS:,} fixations": lambda scores: np.asarray(
        scores.reported_change_count * REPORT_RATE_FIXATIONS / STATIC_FIXATION_COUNT
    ),
}


class DetectionSettings(WorldSettings, AgentComparisonSettings):
    """Settings of `detection`. Agents start from a belief that is fitted to the scene."""

    agent_names: Annotated[tuple[str, ...], Field(alias="agents", min_length=1)] = (
        DEFAULT_AGENT_NAMES
    )
    """The agents to run, as in `keep`. The first is under study."""
    scene_count: Annotated[int, Field(alias="scenes", ge=0, le=100_000)] = 512
    """Standard scenes that change once, for the detection delay. 0 skips it."""
    static_scene_count: Annotated[int, Field(alias="static_scenes", ge=0, le=100_000)] = 32
    """Scenes that never change, in each of the worlds. 0 skips them."""
    kinds: Annotated[tuple[ChangeKindName, ...], Field(min_length=1)] = CHANGE_KIND_NAMES
    """The kinds of change to detect, besides an added small square."""
    noise: Probability = 0.0
    """The probability that a sensation is wrong."""

    def check_inputs(self) -> None:
        """Check `agent`, and that there are scenes to score on."""
        super().check_inputs()
        if not self.scene_count and not self.static_scene_count:
            raise InputError("--scenes or --static-scenes must be positive, got 0 for both")


def compare_detection(context: StudyContext, settings: DetectionSettings) -> Iterator[StudyResult]:
    """Compare the detection delay, and then the behavior in static scenes."""
    world = replace(context.world, kinds=settings.kinds)
    agents = build_agents(context, settings, "lifetime")
    if settings.scene_count:
        yield from _compare_delays(context, settings, agents, world)
    if settings.static_scene_count:
        compare = partial(_compare_static_scenes, context, settings, agents)
        yield from compare_in_each_world(context, settings, compare)


def _compare_delays(
    context: StudyContext,
    settings: DetectionSettings,
    agents: Mapping[str, StudiedAgent],
    world: World,
) -> Iterator[Comparison]:
    (key,) = derive_episode_keys(settings.split, 1)
    cases = sample_agent_cases(agents, settings, context.world, settings.scene_count)
    run_trials = partial(run_detection_trials, noise=settings.noise)
    results = context.run_jobs(
        {
            name: partial(run_trials, {name: agent}, world, cases[name], key)
            for name, (agent, _) in agents.items()
        }
    )
    trials = next(iter(results.values()))  # every agent has the same changes
    delays: dict[str, np.ndarray] = {name: results[name].delays[name] for name in agents}
    delays[UNIFORM_GAZE] = trials.uniform_delays
    masks = {
        "all": np.ones(len(trials.kinds), bool),
        **{name: trials.kinds == kind for kind, name in enumerate(DETECTION_KIND_NAMES)},
        **{name: trials.regions == region for region, name in enumerate(REGION_NAMES)},
    }
    for condition, mask in masks.items():
        if mask.any():
            estimates = {name: estimate_mean(values[mask]) for name, values in delays.items()}
            yield from compare_with_ratios("detection delay", condition, estimates)


def _compare_static_scenes(
    context: StudyContext,
    settings: DetectionSettings,
    agents: Mapping[str, StudiedAgent],
    world: World,
) -> Iterator[Comparison]:
    (key,) = derive_episode_keys(settings.split, 1)
    cases = sample_agent_cases(agents, settings, world, settings.static_scene_count)
    run_trials = partial(
        run_static_trials, is_change_reported=is_change_reported, noise=settings.noise
    )
    results = context.run_jobs(
        {
            name: partial(run_trials, agent, world, cases[name], key)
            for name, (agent, _) in agents.items()
        }
    )
    compare = partial(Comparison, condition=STATIC_CONDITION, lower_is_better=True)
    before = {name: estimate_mean(scores.initial_error_rate) for name, scores in results.items()}
    after = {name: estimate_mean(scores.final_error_rate) for name, scores in results.items()}
    ratios = {name: after[name] / before[name] for name in agents}
    yield compare("wrong before", estimates=before)
    yield from compare_with_ratios("wrong after", STATIC_CONDITION, after)
    yield compare("wrong after / wrong before", estimates=ratios)
    for measure, get_values in STATIC_MEASURES.items():
        estimates = {name: estimate_mean(get_values(scores)) for name, scores in results.items()}
        yield compare(measure, estimates=estimates)


STUDY = Study(
    settings_type=DetectionSettings,
    compare=compare_detection,
    baseline_names=(*AGENT_NAMES, UNIFORM_GAZE),
    default_subject=SHIPPED_DIRECTORY,
)
