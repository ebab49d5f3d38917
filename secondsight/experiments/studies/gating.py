"""Study `gating`: how much of the gain from revising a gate keeps, for how many calls of M."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Annotated, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, PRNGKeyArray
from pydantic import Field

from secondsight.agents.gate_fitting import GateExamples
from secondsight.agents.metacognitive import MetacognitiveAgent, build_metacognitive_agent
from secondsight.core.backend import AnyArray
from secondsight.core.constants import Split
from secondsight.core.pytrees import tree_stack
from secondsight.core.state_vector import PARTS_BY_DIMENSION, compute_part_weights
from secondsight.envs.dynamics import Dynamics
from secondsight.experiments import post_training
from secondsight.experiments.results import Comparison, CurvePlot
from secondsight.experiments.studies.base import Study, StudySettings, derive_episode_keys
from secondsight.experiments.studies.context import StudyContext
from secondsight.measures.bootstrap import estimate_mean
from secondsight.measures.calibration import calibration
from secondsight.metacog.model_file import SHIPPED_DIRECTORY
from secondsight.metacog.monitoring.gate import Gate, fit_gate, get_feature_mask
from secondsight.sim.cases import STALE_ERROR_RATE
from secondsight.sim.life import live
from secondsight.sim.metrics.lifetime import SCORING_INTERVAL

LEARNED = "state vector"
RANDOM = "random, as often"
ENTROPY = "entropy alone"
ALWAYS = "always"
NEVER = "never"
CONDITION = "whole lives"
# Post-training uses rounds 0 to 3, so this one has episodes that the learned gate was not fit on.
EXAMPLE_ROUND_INDEX = 4
EPISODES_PER_VALIDATION_EPISODE = 10

OpenRate = Annotated[float, Field(gt=0, lt=1)]


class GatingSettings(StudySettings):
    """Settings of `gating`. Episodes start from a blank belief, at the default change rate."""

    episode_count: Annotated[int, Field(alias="seeds", ge=1, le=100_000)] = 64
    """Episodes for each gate. All gates get the same scenes and changes."""
    steps: Annotated[
        int, Field(ge=SCORING_INTERVAL, le=1_000_000, multiple_of=SCORING_INTERVAL)
    ] = 1000
    """Fixations per episode."""
    open_rates: Annotated[tuple[OpenRate, ...], Field(alias="shares")] = (0.05, 0.6)
    """Further fractions of fixations to revise after, for the curves of error against compute."""


class GateEpisodes(NamedTuple):
    """The results of episodes under one gate.

    Attributes:
        error_rates: The belief's error rate after every `SCORING_INTERVAL` fixations.
        open_rates: The number of revisions per fixation.
        features: The gate's inputs at the times of `error_rates`.
    """

    error_rates: Float[AnyArray, "*episodes times"]
    open_rates: Float[AnyArray, "*episodes"]
    features: Float[AnyArray, "*episodes times features"]


def compare_gates(
    context: StudyContext, settings: GatingSettings
) -> Iterator[Comparison | CurvePlot]:
    """Compare the learned gate with others that open about as often on validation episodes."""
    learned_gate, examples = _get_gate_and_examples(context)
    run_episodes = partial(_run_episodes, context, step_count=settings.steps)
    score_gate = partial(run_episodes, split=settings.split, count=settings.episode_count)
    learned_episodes = score_gate(learned_gate)
    open_rate = float(learned_episodes.open_rates.mean())

    def measure_open_rate(gate: Gate) -> float:
        count = math.ceil(settings.episode_count / EPISODES_PER_VALIDATION_EPISODE)
        return float(run_episodes(gate, split="validation", count=count).open_rates.mean())

    def score_at_matched_rate(gate: Gate) -> GateEpisodes:
        return score_gate(gate.calibrate_open_rate(open_rate, examples.features, measure_open_rate))

    baselines = _build_baseline_gates(open_rate, examples, context.training_keys.post_training)
    jobs: dict[str | tuple[str, float], Callable[[], GateEpisodes]] = {
        ALWAYS: partial(score_gate, Gate.from_open_probability(1.0)),
        NEVER: partial(score_gate, Gate.from_open_probability(0.0)),
    }
    for name, gate in baselines.items():
        jobs[name] = partial(score_at_matched_rate, gate)
    plotted_gates = {LEARNED: learned_gate, RANDOM: baselines[RANDOM], ENTROPY: baselines[ENTROPY]}
    for name, gate in plotted_gates.items():
        for rate in settings.open_rates:
            adjusted_gate = gate.with_quantile_threshold(rate, examples.features)
            jobs[name, rate] = partial(score_gate, adjusted_gate)
    results = context.run_jobs(jobs)

    episodes = {LEARNED: learned_episodes}
    episodes |= {name: results[name] for name in (ALWAYS, NEVER, *baselines)}
    yield from _compare_errors_and_costs(episodes)
    yield _compare_staleness_detection(learned_episodes)
    curves = {}
    for name in plotted_gates:
        at_other_rates = [results[name, rate] for rate in settings.open_rates]
        curves[name] = _build_curve(
            [episodes[NEVER], episodes[name], *at_other_rates, episodes[ALWAYS]]
        )
    yield CurvePlot(
        "quality-compute",
        x_label="Calls of M per fixation",
        y_label="Mean wrong",
        panels={"": curves},
    )


def _get_gate_and_examples(context: StudyContext) -> tuple[Gate, GateExamples]:
    """Return the model's gate, which is fitted here if it has none, and examples under it."""
    model = context.model
    source = context.build_post_training_source()
    settings = context.run_settings.post_training
    key = context.training_keys.post_training
    gate = model.gate
    if gate is None:
        gate = post_training.fit_gate(model, source, settings, key, progress=context.progress)
    examples = post_training.sample_gate_examples(
        model,
        gate,
        source,
        settings,
        key,
        round_index=EXAMPLE_ROUND_INDEX,
        progress=context.progress,
    )
    return gate, examples


def _build_baseline_gates(
    open_rate: float, examples: GateExamples, key: PRNGKeyArray
) -> dict[str, Gate]:
    """Build three fixed gates, and fit one gate without each dimension of the state vector."""
    gates = {
        RANDOM: Gate.from_open_probability(open_rate),
        ENTROPY: Gate.from_feature_weights({"entropy": 1.0}, 0.0),
        "equal weights": Gate.from_dimension_weights(dict.fromkeys(PARTS_BY_DIMENSION, 1.0), 0.0),
    }
    for omitted in PARTS_BY_DIMENSION:
        mask = get_feature_mask([name for name in PARTS_BY_DIMENSION if name != omitted])
        gates[f"without {omitted}"] = fit_gate(examples.features, examples.gains, mask, key)
    return gates


def _run_episodes(
    context: StudyContext, gate: Gate, *, split: Split, count: int, step_count: int
) -> GateEpisodes:
    agent = build_metacognitive_agent(context.model, gate=gate)
    dynamics = Dynamics(context.world)
    keys = derive_episode_keys(split, count)
    episodes = [_run_episode(agent, dynamics, key, step_count=step_count) for key in keys]
    return tree_stack(episodes, xp=np)


@partial(jax.jit, static_argnames="step_count")
def _run_episode(
    agent: MetacognitiveAgent, dynamics: Dynamics, key: PRNGKeyArray, *, step_count: int
) -> GateEpisodes:
    belief = agent.family.blank()
    episode = live(agent, dynamics, belief, key, step_count, steps_per_row=SCORING_INTERVAL)
    assert episode.introspection is not None
    return GateEpisodes(
        error_rates=episode.error_rate,
        open_rates=episode.introspection.revision_count[-1] / step_count,
        features=episode.introspection.features,
    )


def _compare_errors_and_costs(episodes: dict[str, GateEpisodes]) -> Iterator[Comparison]:
    errors = {
        name: estimate_mean(result.error_rates.mean(axis=1)) for name, result in episodes.items()
    }
    yield Comparison("mean wrong", CONDITION, errors, lower_is_better=True)
    open_rates = {name: estimate_mean(result.open_rates) for name, result in episodes.items()}
    call_fractions = {name: rate / open_rates[ALWAYS] for name, rate in open_rates.items()}
    yield Comparison("share of the calls of M", CONDITION, call_fractions, lower_is_better=True)
    full_gain = errors[NEVER] - errors[ALWAYS]
    gain_fractions = {name: (errors[NEVER] - error) / full_gain for name, error in errors.items()}
    yield Comparison("share of the gain", CONDITION, gain_fractions)


def _compare_staleness_detection(episodes: GateEpisodes) -> Comparison:
    """Score how well each dimension of the state vector detects a belief that is truly stale."""
    is_stale = episodes.error_rates > STALE_ERROR_RATE
    episode_indexes, _ = np.indices(is_stale.shape)
    estimates = {}
    for dimension in PARTS_BY_DIMENSION:
        part_weights, offset = compute_part_weights({dimension: 1.0})
        weights = np.asarray(Gate.from_feature_weights(part_weights, 0.0).weights)
        scores = (episodes.features @ weights + offset).clip(0, 1)
        estimates[dimension] = calibration(scores, is_stale, episode_indexes).auroc2
    return Comparison("AUROC for an outdated belief", CONDITION, estimates)


def _build_curve(results: list[GateEpisodes]) -> Float[np.ndarray, "points 2"]:
    """Return the mean open rate and the mean error rate of each result, by increasing rate."""
    points = [(result.open_rates.mean(), result.error_rates.mean()) for result in results]
    return np.array(sorted(points))


STUDY = Study(
    settings_type=GatingSettings,
    compare=compare_gates,
    baseline_names=(RANDOM, ENTROPY),
    default_subject=SHIPPED_DIRECTORY,
)
