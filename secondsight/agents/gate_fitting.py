"""Fits the revision gate, from episodes in which the agent tries both updates at every fixation.

The *gain* of a fixation is how much a revision through M lowers the log loss, compared with a
gradient step. The gate learns to predict a high gain from the state vector. The same episodes also
supply the calibrator with examples of the beliefs that an agent holds.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray, PyTree

from secondsight.agents.gaze import CANDIDATE_COUNT
from secondsight.agents.introspection import compute_state_vector
from secondsight.agents.metacognitive import MetacognitiveAgent, build_metacognitive_agent
from secondsight.agents.state import AgentState
from secondsight.core.backend import AnyArray
from secondsight.core.constants import DEFAULT_CHANGE_RATE
from secondsight.core.parallel import map_batched
from secondsight.core.precision import use_32_bit
from secondsight.core.progress import SILENT_PROGRESS, Progress
from secondsight.core.pytrees import tree_merge_axes, tree_select, tree_take
from secondsight.forward_models.family import compute_surprisal
from secondsight.metacog.model import Model
from secondsight.metacog.monitoring.calibrator import (
    CALIBRATION_POINT_COUNT,
    CalibrationExamples,
    sample_calibration_examples,
)
from secondsight.metacog.monitoring.gate import TARGET_OPEN_RATE, Gate, fit_gate, get_feature_mask
from secondsight.metacog.training import SceneSource

# An episode consists of blocks of fixations. Each block ends with one calibration belief.
BLOCK_COUNT = 16
BLOCK_LENGTH = 16
MIN_SCALED_EPISODE_COUNT = 32

# Each round of episodes folds its index into the episode key.
CALIBRATION_ROUND = 0
FITTING_ROUNDS = (1, 2)
OPEN_RATE_ROUND = 3


class GateExamples(NamedTuple):
    """The training data of a gate.

    Attributes:
        features: The values of `GATE_FEATURES` at each fixation.
        gains: The gain of revising there.
    """

    features: Float[AnyArray, "*batch features"]
    gains: Float[AnyArray, "*batch"]


class _EpisodeMixture(NamedTuple):
    """The kinds of episode in a round, which are used cyclically.

    Attributes:
        count_scale: The number of episodes, as a multiple of the requested count.
        is_static: For each kind, whether the belief starts blank and the scene never changes.
        reset_probabilities: For each kind, the probability of a new scene after each block.
    """

    count_scale: float
    is_static: tuple[bool, ...] = (False,)
    reset_probabilities: tuple[float, ...] = (0.0,)


_FITTING_MIXTURE = _EpisodeMixture(count_scale=1.0)
_OPEN_RATE_MIXTURE = _EpisodeMixture(count_scale=0.5)
_CALIBRATION_MIXTURE = _EpisodeMixture(
    count_scale=2.0, is_static=(False, True, True, True), reset_probabilities=(0.0, 0.03, 0.4, 0.8)
)


class _EpisodeState(NamedTuple):
    scene: PyTree
    agent_state: AgentState


class _EpisodeRecord(NamedTuple):
    """The outputs of an episode, by block. The first two fields also have an axis of fixations."""

    gate_examples: GateExamples
    is_revised: Bool[AnyArray, "*batch"]
    calibration_examples: CalibrationExamples


@use_32_bit
def fit_revision_gate(
    model: Model,
    source: SceneSource,
    *,
    episode_key: PRNGKeyArray,
    fit_key: PRNGKeyArray,
    episode_count: int,
    progress: Progress = SILENT_PROGRESS,
) -> Gate:
    """Fit a gate that opens at `TARGET_OPEN_RATE`, on the fixations with the highest gain.

    A gate changes the states that the agent reaches. So the first fit uses episodes under a random
    gate, the second uses episodes under the first fit, and further episodes set the threshold.

    Args:
        model: A model whose reviser and calibrator are trained. Its gate is ignored.
        source: The scenes and their changes.
        episode_key: Samples the episodes.
        fit_key: Samples the minibatches.
        episode_count: The number of episodes, of 256 fixations each, for one fit.
        progress: Receives one stage for each round of episodes.

    Returns:
        The fitted gate.
    """
    gate = Gate.from_open_probability(TARGET_OPEN_RATE)
    for round_index in FITTING_ROUNDS:
        examples = collect_gate_examples(
            model,
            source,
            gate,
            episode_key=episode_key,
            round_index=round_index,
            episode_count=episode_count,
            progress=progress,
        )
        gate = fit_gate(examples.features, examples.gains, get_feature_mask(), fit_key)

    def measure_open_rate(candidate: Gate) -> float:
        agent = build_metacognitive_agent(model, gate=candidate)
        key = jax.random.fold_in(episode_key, OPEN_RATE_ROUND)
        records = _run_episodes(agent, source, key, _OPEN_RATE_MIXTURE, episode_count, progress)
        return float(records.is_revised.mean())

    return gate.calibrate_open_rate(TARGET_OPEN_RATE, examples.features, measure_open_rate)


@use_32_bit
def collect_gate_examples(
    model: Model,
    source: SceneSource,
    gate: Gate,
    *,
    episode_key: PRNGKeyArray,
    round_index: int,
    episode_count: int,
    progress: Progress = SILENT_PROGRESS,
) -> GateExamples:
    """Record the features and the gain at each fixation of an agent that follows `gate`.

    Args:
        model: Supplies F and M.
        source: The scenes and their changes.
        gate: Selects the update that each episode continues from.
        episode_key: Samples the episodes.
        round_index: Is folded into `episode_key`. This module uses 0 to 3.
        episode_count: The number of episodes.
        progress: Receives one stage.

    Returns:
        One row for each fixation of each episode.
    """
    agent = build_metacognitive_agent(model, gate=gate)
    key = jax.random.fold_in(episode_key, round_index)
    records = _run_episodes(agent, source, key, _FITTING_MIXTURE, episode_count, progress)
    return tree_merge_axes(records.gate_examples, axis_count=3)


@use_32_bit
def collect_calibration_examples(
    model: Model,
    source: SceneSource,
    *,
    episode_key: PRNGKeyArray,
    episode_count: int,
    progress: Progress = SILENT_PROGRESS,
) -> CalibrationExamples:
    """Sample the calibrator's examples from beliefs that the default agent holds at all ages.

    Args:
        model: Supplies F and M.
        source: The scenes and their changes.
        episode_key: Samples the episodes.
        episode_count: Half the number of episodes to run.
        progress: Receives one stage.

    Returns:
        Examples whose leading axes are [episodes, blocks, points].
    """
    # An always-open gate, unlike None, shares its compiled episode with the gate's rounds.
    agent = build_metacognitive_agent(model, gate=Gate.from_open_probability(1.0))
    key = jax.random.fold_in(episode_key, CALIBRATION_ROUND)
    records = _run_episodes(agent, source, key, _CALIBRATION_MIXTURE, episode_count, progress)
    return records.calibration_examples


def _run_episodes(
    agent: MetacognitiveAgent,
    source: SceneSource,
    key: PRNGKeyArray,
    mixture: _EpisodeMixture,
    episode_count: int,
    progress: Progress,
) -> _EpisodeRecord:
    min_count = min(episode_count, MIN_SCALED_EPISODE_COUNT)
    count = max(int(episode_count * mixture.count_scale), min_count)
    return map_batched(
        _run_episode,
        constants=(agent, source),
        batched=(
            jax.random.split(key, count),
            np.resize(mixture.is_static, count),
            np.resize(mixture.reset_probabilities, count),
        ),
        sequential=True,
        progress=progress.start_stage("Running practice episodes", total=count),
    )


def _run_episode(
    agent: MetacognitiveAgent,
    source: SceneSource,
    key: PRNGKeyArray,
    is_static: Bool[Array, ""],
    reset_probability: Float[Array, ""],
) -> _EpisodeRecord:
    family = agent.family

    def init_episode(key: PRNGKeyArray) -> _EpisodeState:
        scene, belief = source.sample_scene(key)
        return _EpisodeState(scene, agent.init(tree_select(is_static, family.blank(), belief)))

    def run_block(episode: _EpisodeState, keys: Array) -> tuple[_EpisodeState, _EpisodeRecord]:
        calibration_key, target_key, reset_key, scene_key = keys[:-BLOCK_LENGTH]
        episode, outputs = jax.lax.scan(
            lambda episode, key: _compare_updates(agent, source, episode, key, is_static),
            episode,
            keys[-BLOCK_LENGTH:],
        )
        gate_examples, is_revised = outputs
        targets = source.sample_targets(target_key, episode.scene, CALIBRATION_POINT_COUNT)
        calibration_examples = sample_calibration_examples(
            family, calibration_key, episode.agent_state.belief, targets
        )
        is_reset = jax.random.bernoulli(reset_key, reset_probability)
        episode = tree_select(is_reset, init_episode(scene_key), episode)
        return episode, _EpisodeRecord(gate_examples, is_revised, calibration_examples)

    initial_key, blocks_key = jax.random.split(key)
    block_keys = jax.random.split(blocks_key, (BLOCK_COUNT, 4 + BLOCK_LENGTH))
    _, record = jax.lax.scan(run_block, init_episode(initial_key), block_keys)
    return record


def _compare_updates(
    agent: MetacognitiveAgent,
    source: SceneSource,
    episode: _EpisodeState,
    key: PRNGKeyArray,
    is_static: Bool[Array, ""],
) -> tuple[_EpisodeState, tuple[GateExamples, Bool[Array, ""]]]:
    """Make one fixation, compute both updates, and continue from the one that the gate selects.

    This is `agent.observe` with both branches evaluated. A source offers only sampled fixations,
    so the gaze selects among those.
    """
    rule = agent.update_rule
    event_key, change_key, fixation_key = jax.random.split(key, 3)
    is_changed = ~is_static & (jax.random.uniform(event_key) < DEFAULT_CHANGE_RATE)

    def change_scene() -> PyTree:
        changed_scene, _ = source.sample_change(change_key, episode.scene)
        return changed_scene

    scene = jax.lax.cond(is_changed, change_scene, lambda: episode.scene)
    candidates = source.sample_fixations(fixation_key, scene, CANDIDATE_COUNT)
    scores = agent.score_candidates(episode.agent_state, candidates.points)
    fixation = tree_take(candidates, scores.argmax())
    state = agent.record_observation(episode.agent_state, fixation.points, fixation.sensations)
    state = rule.monitor_fixation(state)

    revised = rule.revise_belief(state)
    stepped = rule.apply_gradient_step(state)
    # Log loss, unlike the error rate, also rewards the uncertainty that will direct the gaze.
    stepped_loss = compute_surprisal(agent.family, stepped.belief, candidates).mean()
    revised_loss = compute_surprisal(agent.family, revised.belief, candidates).mean()
    # A postponed gain has been lost at every step since, so it counts for more.
    monitor = state.rule_state
    delay = jnp.minimum(monitor.steps_since_revision, state.detector.steps_since_detection)
    example = GateExamples(
        features=compute_state_vector(agent.family, monitor, state),
        gains=(stepped_loss - revised_loss) * jnp.sqrt(delay),
    )

    is_revised = rule.should_revise(state)
    state = agent.close_expired_window(
        agent.replay_memory(tree_select(is_revised, revised, stepped))
    )
    return _EpisodeState(scene, state), (example, is_revised)
