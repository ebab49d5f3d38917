"""Study `recovery`: how many fixations each agent needs to correct its belief after a change."""

from collections.abc import Iterator
from functools import partial

from secondsight.experiments.evaluation import derive_metric_key
from secondsight.experiments.results import Comparison
from secondsight.experiments.studies.agent_comparison import (
    AGENT_NAMES,
    AgentComparisonSettings,
    build_agents,
    compare_with_ratios,
    sample_agent_cases,
)
from secondsight.experiments.studies.base import SceneSettings, Study
from secondsight.experiments.studies.context import StudyContext
from secondsight.sim.metrics.recovery import measure_recovery

MEASURE = "fixations to recover"


class RecoverySettings(SceneSettings, AgentComparisonSettings):
    """Settings of `recovery`. Each scene changes once."""


def compare_recovery(context: StudyContext, settings: RecoverySettings) -> Iterator[Comparison]:
    """Compare the recovery metric, overall and by kind of change."""
    key = derive_metric_key(settings.split, "recovery")
    agents = build_agents(context, settings, "recovery")
    cases = sample_agent_cases(agents, settings, context.world, settings.scene_count)
    jobs = {
        name: partial(measure_recovery, {name: agent}, context.world, cases[name], key)
        for name, (agent, _) in agents.items()
    }
    results = {name: by_agent[name] for name, by_agent in context.run_jobs(jobs).items()}
    counts = {name: metrics.fixation_count for name, metrics in results.items()}
    yield from compare_with_ratios(MEASURE, "all", counts)
    for kind in context.world.kinds:
        counts = {name: metrics.by_kind[kind] for name, metrics in results.items()}
        yield from compare_with_ratios(MEASURE, kind, counts)


STUDY = Study(settings_type=RecoverySettings, compare=compare_recovery, baseline_names=AGENT_NAMES)
