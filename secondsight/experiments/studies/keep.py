"""Study `keep`: each agent's lifetime error, Search return and compute, over whole episodes."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Annotated

from pydantic import Field

from secondsight.core.constants import DEFAULT_CHANGE_RATE, ChangeRule
from secondsight.envs.dynamics import Dynamics
from secondsight.envs.worlds import World
from secondsight.experiments.results import Comparison
from secondsight.experiments.studies.agent_comparison import (
    AGENT_NAMES,
    AgentComparisonSettings,
    build_agents,
    compare_with_ratios,
)
from secondsight.experiments.studies.base import Probability, Study, derive_episode_keys
from secondsight.experiments.studies.context import StudyContext
from secondsight.measures.bootstrap import estimate_mean
from secondsight.sim.metrics.lifetime import SCORING_INTERVAL, measure_lifetime

DEFAULT_CHANGE_RATES = (0.0, 0.005, DEFAULT_CHANGE_RATE, 0.05)


class LifetimeSettings(AgentComparisonSettings):
    """Settings of `keep`. Episodes start from a blank belief."""

    episode_count: Annotated[int, Field(alias="seeds", ge=1, le=100_000)] = 20
    """Episodes for each agent and condition. Every agent gets the same scenes and changes."""
    steps: Annotated[
        int, Field(ge=SCORING_INTERVAL, le=1_000_000, multiple_of=SCORING_INTERVAL)
    ] = 2000
    """Fixations per episode."""
    change_rates: Annotated[tuple[Probability, ...], Field(min_length=1)] = DEFAULT_CHANGE_RATES
    """Probabilities of a change after each fixation. These conditions have no noise."""
    noises: tuple[Probability, ...] = (0.01, 0.05)
    """Probabilities that a sensation is wrong. These conditions have the default change rate."""
    rules: Annotated[tuple[ChangeRule, ...], Field(min_length=1)] = ("independent",)
    """How changes relate: independent, alternate, color or drift. Each gets all conditions."""
    includes_search: Annotated[bool, Field(alias="search")] = True
    """Also play each episode with targets, for the Search return."""


def build_conditions(world: World, settings: LifetimeSettings) -> dict[str, Dynamics]:
    """Return the dynamics of each condition, by its label in the table."""
    conditions = {}
    for rule in settings.rules:
        prefix = "" if rule == "independent" else f"{rule}, "
        dynamics = Dynamics(replace(world, rule=rule))
        for rate in settings.change_rates:
            conditions[f"{prefix}change rate {rate:g}"] = replace(dynamics, change_rate=rate)
        for noise in settings.noises:
            conditions[f"{prefix}noise {noise:g}"] = replace(dynamics, noise=noise)
    return conditions


def compare_lifetimes(context: StudyContext, settings: LifetimeSettings) -> Iterator[Comparison]:
    """Compare the error rate without targets, the return in Search, and the time per step."""
    conditions = build_conditions(context.world, settings)
    agents = build_agents(context, settings, "lifetime")
    keys = derive_episode_keys(settings.split, settings.episode_count)
    measure = partial(
        measure_lifetime, step_count=settings.steps, include_search=settings.includes_search
    )
    results = context.run_jobs(
        {
            (condition, name): partial(measure, agent, dynamics, family.blank(), keys)
            for condition, dynamics in conditions.items()
            for name, (agent, family) in agents.items()
        }
    )
    for condition in conditions:
        scores = {name: results[condition, name] for name in agents}
        error_rates = {name: estimate_mean(scores[name].error_rate) for name in agents}
        yield from compare_with_ratios("mean wrong", condition, error_rates)
        if settings.includes_search:
            returns = {name: estimate_mean(scores[name].search_return) for name in agents}
            yield Comparison("Search return", condition, returns)
        durations = {name: estimate_mean(scores[name].milliseconds_per_step) for name in agents}
        yield Comparison("ms per step", condition, durations, lower_is_better=True)


STUDY = Study(settings_type=LifetimeSettings, compare=compare_lifetimes, baseline_names=AGENT_NAMES)
