"""Tunes an agent's hyperparameters on validation scenes. Every agent gets the same search.

Run as `python -m secondsight.experiments.tuning RUN_DIRECTORY recovery|error|keep AGENT`.
"""

import argparse
import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from secondsight.agents.agent import Agent
from secondsight.agents.hyperparameters import (
    TuningObjective,
    get_hyperparameters,
    replace_hyperparameters,
)
from secondsight.core.rng import Stream, derive_split_key
from secondsight.envs.dynamics import Dynamics
from secondsight.envs.worlds import World
from secondsight.experiments.evaluation import sample_evaluation_cases
from secondsight.experiments.studies.agent_comparison import AGENT_NAMES, build_agent
from secondsight.experiments.studies.context import StudyContext
from secondsight.forward_models.family import Family
from secondsight.sim.life import record_dynamics
from secondsight.sim.metrics.lifetime import measure_lifetime
from secondsight.sim.metrics.recovery import run_recovery_trials

DEFAULT_TRIAL_COUNT = 120
LIFETIME_STEP_COUNT = 1000
ERROR_LOSS_NOISES = (0.0, 0.02)
# The standard deviation of a mutation's log factor falls linearly, from 0.5 to 0.1.
INITIAL_MUTATION_SCALE = 0.5
MUTATION_SCALE_DECREASE = 0.4
MUTATION_PROBABILITY = 0.5

AgentLoss = Callable[[Agent], float]


class TuningResult(NamedTuple):
    """A set of hyperparameters by name, and the agent's loss with them."""

    loss: float
    hyperparameters: dict[str, float]


def build_recovery_loss(family: Family, *, scene_count: int = 512) -> AgentLoss:
    """Return the loss that is an agent's mean number of fixations to recover from a change."""
    world = World(family.colors)
    cases = sample_evaluation_cases(family, "validation", scene_count)
    key = derive_split_key("validation", Stream.AGENT_EPISODES)

    def compute_loss(agent: Agent) -> float:
        trials = run_recovery_trials({"candidate": agent}, world, cases, key)
        return float(trials.fixation_counts["candidate"].mean())

    return compute_loss


def build_lifetime_loss(family: Family, *, episode_count: int = 16) -> AgentLoss:
    """Return the loss that is an agent's percentage error rate over its Search reward per step."""
    dynamics = Dynamics(World(family.colors))
    keys = jax.random.split(derive_split_key("validation", Stream.AGENT_EPISODES), episode_count)

    def compute_loss(agent: Agent) -> float:
        scores = measure_lifetime(
            agent, dynamics, family.blank(), keys, step_count=LIFETIME_STEP_COUNT
        )
        reward_per_step = scores.search_return.mean() / LIFETIME_STEP_COUNT
        return float(100 * scores.error_rate.mean() / reward_per_step)

    return compute_loss


def build_error_loss(
    family: Family, *, episode_count: int = 16, step_count: int = LIFETIME_STEP_COUNT
) -> AgentLoss:
    """Return the loss that is an agent's lifetime error in percent, without targets.

    The episodes cycle through `ERROR_LOSS_NOISES`, so that one setting suits all of them.
    """
    world = World(family.colors)
    keys = jax.random.split(derive_split_key("validation", Stream.AGENT_EPISODES), episode_count)
    episodes = [
        (record_dynamics(Dynamics(world, noise=noise), key, step_count), key[None])
        for key, noise in zip(keys, cycle(ERROR_LOSS_NOISES))
    ]

    def compute_loss(agent: Agent) -> float:
        measure = partial(measure_lifetime, agent, step_count=step_count, include_search=False)
        scores = [measure(dynamics, family.blank(), key) for dynamics, key in episodes]
        return float(100 * np.mean([score.error_rate for score in scores]))

    return compute_loss


LOSS_BUILDERS: dict[str, Callable[[Family], AgentLoss]] = {
    "recovery": build_recovery_loss,
    "error": build_error_loss,
    "keep": build_lifetime_loss,
}


def tune_agent(
    agent: Agent,
    compute_loss: AgentLoss,
    *,
    trial_count: int = DEFAULT_TRIAL_COUNT,
    paths: Iterable[str] | None = None,
) -> Iterator[TuningResult]:
    """Hill-climb from an agent's hyperparameters.

    Each trial multiplies a random subset of the best hyperparameters so far by log-normal factors,
    and rounds them to two significant digits.

    Args:
        agent: Gives the initial hyperparameters, which are the first trial.
        compute_loss: The objective to minimize.
        trial_count: The number of evaluations of `compute_loss`.
        paths: The hyperparameters to vary, as keys of `get_hyperparameters`. The default is all.

    Yields:
        Each result that improves on all earlier ones.
    """
    rng = np.random.default_rng(0)
    candidate = get_hyperparameters(agent)
    if paths is not None:
        candidate = {path: candidate[path] for path in paths}
    best = TuningResult(math.inf, candidate)
    for trial in range(trial_count):
        loss = compute_loss(replace_hyperparameters(agent, candidate))
        if loss < best.loss:
            best = TuningResult(loss, candidate)
            yield best
        scale = INITIAL_MUTATION_SCALE - MUTATION_SCALE_DECREASE * trial / trial_count
        candidate = _mutate_hyperparameters(rng, best.hyperparameters, scale)


def _mutate_hyperparameters(
    rng: np.random.Generator, values: dict[str, float], scale: float
) -> dict[str, float]:
    log_factors = rng.normal(0, scale, len(values))
    is_mutated = rng.random(len(values)) < MUTATION_PROBABILITY
    factors = np.exp(log_factors * is_mutated)
    return {
        name: float(f"{value * factor:.2g}")
        for (name, value), factor in zip(values.items(), factors, strict=True)
    }


def main() -> None:
    """Continue the search from an agent's tuned hyperparameters, and print each improvement."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run_directory", type=Path)
    parser.add_argument(
        "metric",
        choices=LOSS_BUILDERS,
        help="error is lifetime error, and keep divides that by the Search reward",
    )
    parser.add_argument("agent_name", choices=AGENT_NAMES)
    parser.add_argument("--trials", type=int, default=DEFAULT_TRIAL_COUNT, help="settings to try")
    parser.add_argument("--paths", nargs="+", help="what to vary, such as gaze.coverage_weight")
    arguments = parser.parse_args()

    context = StudyContext.from_directory(arguments.run_directory)
    objective: TuningObjective = "recovery" if arguments.metric == "recovery" else "lifetime"
    agent, family = build_agent(context, arguments.agent_name, objective)
    known_paths = get_hyperparameters(agent)
    if unknown_paths := sorted(set(arguments.paths or ()) - set(known_paths)):
        parser.error(f"--paths must be among {', '.join(known_paths)}, got {unknown_paths}")
    loss = LOSS_BUILDERS[arguments.metric](family)
    for result in tune_agent(agent, loss, trial_count=arguments.trials, paths=arguments.paths):
        print(f"{result.loss:.2f} with {result.hyperparameters}", flush=True)


if __name__ == "__main__":
    main()
