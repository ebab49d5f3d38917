"""What the studies of agents share: the agents, and their paired ratios to the baselines."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Annotated, NamedTuple

from pydantic import Field, field_validator

from secondsight.agents.agent import Agent
from secondsight.agents.coverage import CoveragePolicy
from secondsight.agents.gaussian_process import build_gaussian_process_agent
from secondsight.agents.gradient import build_gradient_agent
from secondsight.agents.history_network import HISTORY_AGENT_NAME
from secondsight.agents.hyperparameters import TuningObjective, apply_tuned_hyperparameters
from secondsight.agents.roster import AGENTS
from secondsight.api.external_agent import ExternalAgentAdapter
from secondsight.api.mind import Mind
from secondsight.envs.worlds import World
from secondsight.experiments.agent_factories import load_agent_factory
from secondsight.experiments.evaluation import sample_evaluation_cases
from secondsight.experiments.results import Comparison
from secondsight.experiments.studies.base import AGENT_FACTORY_PARAMETERS, AgentSettings
from secondsight.experiments.studies.context import StudyContext
from secondsight.forward_models.family import Family
from secondsight.forward_models.grid import GridFamily
from secondsight.forward_models.polytope.family import PolytopeFamily
from secondsight.measures.bootstrap import Estimate
from secondsight.sim.cases import Case

FIXED_FAMILY_BASELINES = {
    "polytope-gaussian-process": (PolytopeFamily, build_gaussian_process_agent),
    "polytope-gradient": (PolytopeFamily, build_gradient_agent),
    "grid-gaussian-process": (GridFamily, build_gaussian_process_agent),
    "grid-gradient": (GridFamily, build_gradient_agent),
}
"""The baselines that have their own F, whatever the studied model's is, and the coverage gaze."""

COVERING_HISTORY_AGENT_NAME = f"{HISTORY_AGENT_NAME} with coverage"
AGENT_NAMES = (*AGENTS, *FIXED_FAMILY_BASELINES, HISTORY_AGENT_NAME, COVERING_HISTORY_AGENT_NAME)


class AgentComparisonSettings(AgentSettings):
    """Settings of a study that compares agents."""

    agent_names: Annotated[tuple[str, ...], Field(alias="agents", min_length=1)] = AGENT_NAMES
    """The agents to run. The first is under study. Only the first-order network needs training."""

    @field_validator("agent_names")
    @classmethod
    def _check_agent_names(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        for name in names:
            if name not in AGENT_NAMES:
                raise ValueError(f"choose from {', '.join(AGENT_NAMES)}, got {name!r:.80}")
        return names


class StudiedAgent(NamedTuple):
    """An agent, and the family of the beliefs that it starts from."""

    agent: Agent
    family: Family


def build_agent(context: StudyContext, name: str, objective: TuningObjective) -> StudiedAgent:
    """Build the agent `name` of `AGENT_NAMES`, with its hyperparameters for `objective`."""
    family = context.model.family
    agent: Agent
    if name in AGENTS:
        agent = AGENTS[name](context.model)
    elif name in FIXED_FAMILY_BASELINES:
        family_type, build_baseline = FIXED_FAMILY_BASELINES[name]
        family = family_type(family.colors)
        agent = replace(build_baseline(family), coverage=CoveragePolicy())
    else:
        coverage = CoveragePolicy() if name == COVERING_HISTORY_AGENT_NAME else None
        agent = replace(context.history_agent, coverage=coverage)
        family = agent.family
    return StudiedAgent(apply_tuned_hyperparameters(agent, objective), family)


def build_agents(
    context: StudyContext, settings: AgentComparisonSettings, objective: TuningObjective
) -> dict[str, StudiedAgent]:
    """Build the agents that `settings` names, with their hyperparameters for `objective`.

    Returns:
        The agents by name. The user's is first, which makes it the method under study. With a
        polytope model, "polytope-gradient" is omitted beside "gradient", which is the same agent,
        and likewise the Gaussian process.
    """
    family = context.model.family
    agents = {}
    if settings.agent:
        factory = load_agent_factory(settings.agent, AGENT_FACTORY_PARAMETERS)
        mind = Mind.load(context.directory)
        adapter = ExternalAgentAdapter(partial(factory, mind), family.colors)
        adapter.init(family.blank())  # a faulty factory fails here, before any training
        agents[settings.agent] = StudiedAgent(adapter, family)

    duplicate_names = set()
    if family == PolytopeFamily(family.colors):
        duplicate_names = {f"polytope-{name}" for name in settings.agent_names}
    for name in dict.fromkeys(settings.agent_names):
        if name not in duplicate_names:
            agents[name] = build_agent(context, name, objective)
    return agents


def sample_agent_cases(
    agents: Mapping[str, StudiedAgent], settings: AgentSettings, world: World, scene_count: int
) -> dict[str, Case]:
    """Return the same scenes of `world` for each agent, with beliefs of that agent's family."""
    cases_by_family = {
        family: sample_evaluation_cases(family, settings.split, scene_count, world=world)
        for family in {agent.family for agent in agents.values()}
    }
    return {name: cases_by_family[agent.family] for name, agent in agents.items()}


def compare_with_ratios(
    measure: str, condition: str, estimates: Mapping[str, Estimate]
) -> Iterator[Comparison]:
    """Yield the comparison of a measure that is better if lower, and then its paired ratios.

    The ratios are of the first method's value to the lowest of the others, and to each of them.
    """
    yield Comparison(measure, condition, estimates, lower_is_better=True)
    (subject_name, subject), *baselines = estimates.items()
    if not baselines:
        return
    strongest = min((estimate for _, estimate in baselines), key=lambda estimate: estimate.value)
    ratios = {
        f"to {name}": subject / estimate
        for name, estimate in [("the strongest", strongest), *baselines]
    }
    yield Comparison(f"{measure}: ratio of {subject_name}", condition, ratios, lower_is_better=True)
