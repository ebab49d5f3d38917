"""The metacognitive state vector (after Ricky Sethi's), computed from the agent's own signals.

The vector describes the latest fixation, before the belief was updated from it. The computation has
two stages. `update_monitor` runs at every fixation: it advances the running averages and saves the
values that the update is about to overwrite. `compute_state_vector` derives the rest, and runs only
when a gate or a user reads the vector.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from secondsight.agents.state import NO_TARGET, AgentState
from secondsight.core.fixations import Fixations
from secondsight.core.geometry import compute_squared_distances, lattice
from secondsight.core.palette import BACKGROUND
from secondsight.core.pytrees import tree_take
from secondsight.forward_models.family import Belief, Family, expect
from secondsight.metacog.monitoring.calibrator import CALIBRATOR_RESOLUTION, Calibrator
from secondsight.metacog.monitoring.change_rate import ChangeRateEstimator
from secondsight.metacog.monitoring.gate import GATE_FEATURES

MAX_SURPRISAL = 8  # in nats; arousal saturates here
AVERAGING_STEPS = 8  # the time constant of the moving averages
NEIGHBOR_BANDWIDTH = 0.15
NEIGHBOR_PRIOR_COUNT = 0.1  # the weight of the belief, beside the votes of nearby fixations
LARGE_REVISION_FRACTION = 0.05  # of the field
INITIAL_FEATURES = {"confidence": 0.75, "accuracy": 0.75, "valence": 0.5}  # the others are 0


class PredictionSnapshot(NamedTuple):
    """The agent's situation at its latest fixation, before the update.

    Attributes:
        belief: The belief that predicted the sensation.
        uncalibrated: F's color probabilities at the fixated point.
        calibrated: The calibrator's probabilities there.
        window_length: The length of the evidence window, including that fixation.
        target: The requested color, or `NO_TARGET`.
    """

    belief: Belief
    uncalibrated: Float[Array, "*batch colors"]
    calibrated: Float[Array, "*batch colors"]
    window_length: Int[Array, "*batch"]
    target: Int[Array, "*batch"]


class IntrospectionState(NamedTuple):
    """The recurrent part of the state vector: the metacognitive rule's `rule_state`.

    Attributes:
        snapshot: The inputs of the other parts.
        accuracy: The moving average of correct predictions.
        valence: The moving average of how much better than expected the fixations were.
        accumulated_error: The prediction error since the last revision, from 0 to 1.
        steps_since_revision: The number of fixations since then, including the latest one. It is 0
            only before the first fixation.
        is_revised: Whether the latest fixation led to a revision through M.
        revision_count: The number of fixations that have.
        change_rate: The estimate of how often the scene changes.
    """

    snapshot: PredictionSnapshot
    accuracy: Float[Array, "*batch"]
    valence: Float[Array, "*batch"]
    accumulated_error: Float[Array, "*batch"]
    steps_since_revision: Int[Array, "*batch"]
    is_revised: Bool[Array, "*batch"]
    revision_count: Int[Array, "*batch"]
    change_rate: ChangeRateEstimator

    def record_revision(self) -> "IntrospectionState":
        """Mark the latest fixation as having led to a revision through M."""
        return self._replace(is_revised=jnp.array(True), revision_count=self.revision_count + 1)


class Introspection(NamedTuple):
    """What a metacognitive agent reports about its latest fixation.

    Attributes:
        features: The result of `compute_state_vector`.
        is_revised: Whether that fixation led to a revision through M.
        revision_count: The number of fixations that have.
    """

    features: Float[Array, "*batch features"]
    is_revised: Bool[Array, "*batch"]
    revision_count: Int[Array, "*batch"]


def init_monitor(family: Family, belief: Belief) -> IntrospectionState:
    """Return the monitor of an agent that holds `belief` and has made no fixation."""
    placeholder = PredictionSnapshot(
        belief=belief,
        uncalibrated=jnp.zeros(family.colors),
        calibrated=jnp.zeros(family.colors),
        window_length=jnp.zeros((), int),
        target=jnp.full((), NO_TARGET, int),
    )
    return IntrospectionState(
        snapshot=placeholder,
        accuracy=jnp.float32(INITIAL_FEATURES["accuracy"]),
        valence=jnp.float32(INITIAL_FEATURES["valence"]),
        accumulated_error=jnp.zeros(()),
        steps_since_revision=jnp.zeros((), int),
        is_revised=jnp.array(False),
        revision_count=jnp.zeros((), int),
        change_rate=ChangeRateEstimator.init_empty(),
    )


def update_monitor(
    calibrator: Calibrator, monitor: IntrospectionState, state: AgentState
) -> IntrospectionState:
    """Advance the monitor by one fixation.

    Args:
        calibrator: Calibrates F's probabilities.
        monitor: The monitor after the previous fixation.
        state: A state whose latest fixation is in the memory, but not yet in the belief.

    Returns:
        The next monitor, with `is_revised` false.
    """
    points = state.memory.points[:1]
    sensation = state.memory.sensations[0]
    target = state.target_search.target
    uncalibrated = expect(calibrator.family, state.belief, points)[0]
    calibrated = calibrator(state.belief, points)[0]

    # `calibrated @ calibrated` is the expected probability of the sensation.
    satisfaction = calibrated[sensation] - calibrated @ calibrated + (sensation == target)
    error = 1 - uncalibrated[sensation]
    earlier_error = monitor.accumulated_error * ~monitor.is_revised
    window_length = state.detector.steps_since_detection
    return IntrospectionState(
        snapshot=PredictionSnapshot(state.belief, uncalibrated, calibrated, window_length, target),
        accuracy=_update_average(monitor.accuracy, uncalibrated.argmax() == sensation),
        valence=_update_average(monitor.valence, (1 + satisfaction.clip(-1, 1)) / 2),
        accumulated_error=(1 - (1 - earlier_error) * (1 - error**2)).clip(0, 1),
        steps_since_revision=monitor.steps_since_revision * ~monitor.is_revised + 1,
        is_revised=jnp.array(False),
        revision_count=monitor.revision_count,
        change_rate=monitor.change_rate.update_counts(calibrated[sensation]),
    )


def compute_state_vector(
    family: Family, monitor: IntrospectionState, state: AgentState
) -> Float[Array, "features"]:
    """Compute the state vector at the latest fixation, followed by the simpler gates' features.

    Args:
        family: F.
        monitor: The result of `update_monitor` for that fixation.
        state: The agent's state at any time before the next fixation. Only its memory and prior
            belief are read.

    Returns:
        A value from 0 to 1 for each name in `GATE_FEATURES`.
    """
    snapshot = monitor.snapshot
    uncalibrated = snapshot.uncalibrated
    calibrated = snapshot.calibrated
    point = state.memory.points[0]
    sensation = state.memory.sensations[0]

    earlier_fixations = tree_take(state.memory, slice(1, None))
    proximities = _compute_proximities(point, earlier_fixations)
    votes = proximities @ jax.nn.one_hot(earlier_fixations.sensations, family.colors)
    vote_total = votes.sum() + NEIGHBOR_PRIOR_COUNT
    from_memory = (votes + NEIGHBOR_PRIOR_COUNT * uncalibrated) / vote_total
    disagreement = abs(uncalibrated - from_memory).sum() + abs(uncalibrated - calibrated).sum()

    object_stake = jnp.maximum(sensation != BACKGROUND, 1 - uncalibrated[BACKGROUND])
    target_stake = (snapshot.target != NO_TARGET) * jnp.maximum(
        sensation == snapshot.target, uncalibrated[snapshot.target]
    )
    unrevised_steps = jnp.minimum(monitor.steps_since_revision, snapshot.window_length)
    revised_fraction = _compute_revised_fraction(family, snapshot, state.prior_belief)
    surprisal = -jnp.log(calibrated[sensation] + 1e-9)
    # The candidates are shifted at random, so the point's low bits serve as a random seed.
    point_key = jax.random.key(point.sum().view(jnp.uint32))

    features = {
        "confidence": calibrated.max(),
        "accuracy": monitor.accuracy,
        "place": proximities.max(),
        "sensation": votes[sensation] / vote_total,
        "estimates": disagreement / 4,
        "time": monitor.accumulated_error,
        "stakes": (object_stake + target_stake) / 2,
        "urgency": unrevised_steps / jnp.maximum(snapshot.window_length, 1),
        "extent": -jnp.expm1(-revised_fraction / LARGE_REVISION_FRACTION),
        "valence": monitor.valence,
        "arousal": surprisal / MAX_SURPRISAL,
        "entropy": jax.scipy.special.entr(uncalibrated).sum() / jnp.log(family.colors),
        "chance": jax.random.uniform(point_key),
    }
    values = jnp.stack([features[name] for name in GATE_FEATURES]).clip(0, 1)
    initial_values = jnp.array([INITIAL_FEATURES.get(name, 0.0) for name in GATE_FEATURES])
    return jnp.where(monitor.steps_since_revision > 0, values, initial_values)


def _update_average(average: Float[Array, ""], value: Array) -> Float[Array, ""]:
    return (average + (value - average) / AVERAGING_STEPS).clip(0, 1)


def _compute_proximities(point: Float[Array, "2"], fixations: Fixations) -> Float[Array, "n"]:
    squared_distances = compute_squared_distances(point[None], fixations.points)[0]
    return jnp.exp(-0.5 * squared_distances / NEIGHBOR_BANDWIDTH**2) * fixations.valid


def _compute_revised_fraction(
    family: Family, snapshot: PredictionSnapshot, prior_belief: Belief
) -> Float[Array, ""]:
    """Return the mean total variation distance from the prior belief, or 0 outside a window."""
    points = lattice(CALIBRATOR_RESOLUTION)
    difference = expect(family, snapshot.belief, points) - expect(family, prior_belief, points)
    return abs(difference).sum(axis=1).mean() / 2 * (snapshot.window_length > 0)
