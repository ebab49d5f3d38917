"""A first-order baseline: a network from the history of fixations directly to predictions.

It has the layers, width and training scenes of M's reviser, but no belief to revise and no built-in
hypotheses about changes. The history is a set of *traces*: per-color grids onto which each fixation
is splatted, and which decay at several rates. This baseline works only with the grid family.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from secondsight.agents.coverage import NODES, CoveragePolicy, CoverageState
from secondsight.agents.gaze import (
    CANDIDATE_COUNT,
    GazePolicy,
    Points,
    Probabilities,
    Scores,
    compute_novelty,
    compute_uncertainty,
    select_diverse_top_k,
)
from secondsight.agents.state import MEMORY_SIZE, Target, TargetSearchState
from secondsight.core.constants import DEFAULT_CHANGE_RATE
from secondsight.core.fixations import Fixations
from secondsight.core.geometry import FIELD_AREA
from secondsight.core.palette import BACKGROUND
from secondsight.core.precision import use_32_bit_methods
from secondsight.core.pytrees import pytree_dataclass, tree_select, tree_take
from secondsight.core.schema import stored_as
from secondsight.forward_models.family import Scalar, expect
from secondsight.forward_models.grid import Grid, GridFamily
from secondsight.metacog.networks.grid_features import (
    CONFIDENT_MARGIN,
    compute_boundary_plane,
    soft_argmax,
    stack_planes,
)
from secondsight.metacog.networks.layers import CONTEXT_SIZE, GatedResidual, UNet
from secondsight.metacog.training import Example, SceneSource

HISTORY_AGENT_NAME = "first-order network"

# Five time constants, in fixations, at each of two bandwidths.
TRACE_TIME_CONSTANTS = np.tile([4.0, 16.0, 64.0, 256.0, 2048.0], 2)
TRACE_BANDWIDTHS = np.repeat([0.07, 0.18], 5)
TRACE_COUNT = len(TRACE_TIME_CONSTANTS)
# Indexes of traces with the narrow bandwidth.
FASTEST_TRACE = 0
SLOW_TRACE = 3
SLOWEST_TRACE = 4
TRACE_MASS_FLOOR = 0.03
PLANE_COUNT = 6 * TRACE_COUNT + 1

# The initial traces go from empty to full over this range of a belief's mean confidence.
BLANK_CONFIDENCE = 0.76
CONFIDENCE_RANGE = 0.2
SLOWEST_UNCERTAINTY_DISCOUNT = 1.5
NOVELTY_AGE_RATE = 0.003

TARGET_POINT_COUNT = 1024
MAX_FIXATIONS_PER_EXAMPLE = 5

Traces = Float[Array, "*batch traces colors size size"]


@stored_as(
    belief="belief", traces="traces", memory="memory", target_search="hunt", coverage="coverage"
)
class HistoryState(NamedTuple):
    """The state of a `HistoryAgent`.

    Attributes:
        belief: The network's latest output.
        traces: The decayed sums of all fixations.
        memory: The latest fixations, for the gaze policy.
        target_search: The gaze policy's progress toward a requested color.
        coverage: How long ago each region was seen, or None if the gaze policy uses the memory.
    """

    belief: Grid
    traces: Traces
    memory: Fixations
    target_search: TargetSearchState
    coverage: PyTree = None

    def push_fixation(
        self, family: GridFamily, point: Float[Array, "2"], sensation: Int[Array, ""]
    ) -> "HistoryState":
        """Add a fixation to the memory and the traces, without running the network."""
        memory = self.memory.push_front(point, sensation)
        latest = tree_take(memory, slice(1))
        color = jax.nn.one_hot(sensation, family.colors)[:, None]
        splats = jax.vmap(lambda bandwidth: family.splat_values(color, latest, bandwidth))(
            TRACE_BANDWIDTHS
        )
        decay = 1 - 1 / TRACE_TIME_CONSTANTS
        traces = self.traces * decay[:, None, None, None] + splats
        coverage = self.coverage and self.coverage.record_fixation(point, sensation)
        return self._replace(traces=traces, memory=memory, coverage=coverage)


@stored_as(context_encoder="context", embedding="embed", unet="infer", residual="mix")
class HistoryNetwork(nnx.Module):
    """A U-Net from traces to logits. Like M's networks, it is equivariant to permuting colors.

    Attributes:
        family: The grid that the traces and the output lie on.
        context_encoder: Maps statistics of whole traces to the U-Net's conditioning.
        embedding: Maps the input planes to the U-Net's channels.
        unet: The spatial layers.
        residual: Adds a learned multiple of each trace and key color to the blank logits.
    """

    def __init__(self, family: GridFamily, *, width: int, depth: int, rngs: nnx.Rngs) -> None:
        self.family = family
        self.context_encoder = nnx.Linear(2 * TRACE_COUNT, CONTEXT_SIZE, rngs=rngs)
        self.embedding = nnx.Linear(PLANE_COUNT, width, rngs=rngs)
        self.unet = UNet(width, depth, rngs)
        self.residual = GatedResidual(width + PLANE_COUNT, TRACE_COUNT + 2, rngs)

    def __call__(self, blank_belief: Grid, traces: Traces) -> Grid:
        """Predict the scene's logits from `traces`, as a residual on `blank_belief`."""
        mass = traces.sum(axis=1)
        fractions = traces / (mass[:, None] + TRACE_MASS_FLOOR)
        slower_fractions = jnp.roll(fractions, -1, axis=0)
        conflicting_mass = mass - (traces * slower_fractions).sum(axis=1)

        # The key colors are background and the one that has most recently contradicted the past.
        contradictions = traces[FASTEST_TRACE] * (1 - fractions[SLOW_TRACE]) ** 2
        votes = contradictions.sum(axis=(1, 2)).at[BACKGROUND].set(0)
        key_colors = jnp.stack([jax.nn.one_hot(BACKGROUND, len(votes)), soft_argmax(votes)])

        # Each group has one plane per trace.
        plane_groups = [jnp.log(mass + TRACE_MASS_FLOOR) / 2]
        plane_groups.extend(jnp.einsum("tcyx,kc->ktyx", 2 * fractions, key_colors))
        for other_fractions in (fractions, slower_fractions, fractions[SLOW_TRACE][None]):
            plane_groups.append(2 * (fractions * other_fractions).sum(axis=1))
        planes = stack_planes([*jnp.concatenate(plane_groups), compute_boundary_plane(self.family)])

        statistics = jnp.concatenate([mass.mean(axis=(1, 2)), conflicting_mass.max(axis=(1, 2))])
        context = jax.nn.relu(self.context_encoder(jnp.log1p(statistics)))
        hidden = self.unet(self.embedding(planes), context)
        directions = [*fractions, *key_colors[:, :, None, None]]
        scaled_directions = [CONFIDENT_MARGIN * direction for direction in directions]
        return self.residual(blank_belief, [hidden, planes], scaled_directions)


@pytree_dataclass
@use_32_bit_methods
class HistoryAgent:
    """An `Agent` that runs its network after every fixation, and fixates where that is uncertain.

    Attributes:
        family: The grid family.
        network: The trained network. It is None in an agent that supplies only its gaze.
        gaze: Selects the fixations.
        spacing: The distance to keep between fixations.
        new_uncertainty_weight: The preference for uncertainty that the slowest trace lacks, which
            marks a change.
        coverage: Scores the coverage of the field. With None, `gaze` scores it from the memory.
    """

    family: GridFamily
    network: HistoryNetwork | None = None
    gaze: GazePolicy = GazePolicy(uncertainty_weight=1.0, coverage_weight=0.3)
    spacing: Scalar = 0.12
    new_uncertainty_weight: Scalar = 3.0
    coverage: CoveragePolicy | None = None

    def init(self, belief: Grid) -> HistoryState:
        """Create the traces that uniform fixations would leave of a scene that matches `belief`."""
        fractions = jax.nn.softmax(belief, axis=0)
        mean_confidence = fractions.max(axis=0).mean()
        fill_fraction = jnp.clip((mean_confidence - BLANK_CONFIDENCE) / CONFIDENCE_RANGE, 0, 1) ** 2
        steady_mass = TRACE_TIME_CONSTANTS * 2 * np.pi * TRACE_BANDWIDTHS**2 / FIELD_AREA
        return HistoryState(
            belief=belief,
            traces=fill_fraction * steady_mass[:, None, None, None] * fractions[None],
            memory=Fixations.init_empty(MEMORY_SIZE),
            target_search=TargetSearchState.init_idle(belief),
            coverage=self.coverage
            and CoverageState.init_stale(expect(self.family, belief, jnp.asarray(NODES))),
        )

    def act(
        self, state: HistoryState, key: PRNGKeyArray, target: Target
    ) -> tuple[HistoryState, Float[Array, "2"]]:
        """Record the request for `target`, and let the gaze policy select a point."""
        search = state.target_search.record_request(target, state.belief, state.memory)
        state = state._replace(target_search=search)
        return state, self.gaze.select_fixation(self, state, key, target)

    def observe(
        self, state: HistoryState, point: Float[Array, "2"], sensation: Int[Array, ""]
    ) -> HistoryState:
        """Add a fixation to the traces, and run the network on them."""
        assert self.network is not None
        state = state.push_fixation(self.family, point, sensation)
        return state._replace(belief=self.network(self.family.blank(), state.traces))

    def expect(self, state: HistoryState, points: Points) -> Probabilities:
        """Return the color probabilities of the network's latest output."""
        return expect(self.family, state.belief, points)

    def predict_uncalibrated(self, state: HistoryState, points: Points) -> Probabilities:
        """Return the result of `expect`, since this agent has no calibrator."""
        return self.expect(state, points)

    def score_candidates(self, state: HistoryState, points: Points) -> Scores:
        """Score unvisited points by their uncertainty, and all points by coverage."""
        probabilities = self.expect(state, points)
        uncertainty = compute_uncertainty(probabilities)
        slowest_logits = jnp.log(state.traces[SLOWEST_TRACE] + 1e-3)
        old_uncertainty = compute_uncertainty(expect(self.family, slowest_logits, points))
        increase = jnp.maximum(uncertainty - SLOWEST_UNCERTAINTY_DISCOUNT * old_uncertainty, 0)
        novelty = compute_novelty(
            points, state.memory, bandwidth=self.spacing, age_rate=NOVELTY_AGE_RATE
        )
        acquisition = (uncertainty + self.new_uncertainty_weight * increase) * novelty
        if self.coverage is None:
            coverage = self.gaze.compute_coverage_score(probabilities, points, state.memory)
        else:
            coverage = self.coverage.score_points(state.coverage, probabilities, points)
        return acquisition + self.gaze.coverage_weight * coverage

    def predict_target_location(
        self, state: HistoryState, key: PRNGKeyArray, points: Points
    ) -> Scores:
        """Return zeros, since this agent has no hypotheses about a missed target."""
        return jnp.zeros(len(points))


@stored_as(scene="0", agent_state="1")
class HistoryChainState(NamedTuple):
    """One training episode: the source's scene, and the agent's state in it."""

    scene: PyTree
    agent_state: HistoryState


@pytree_dataclass
class HistoryExampleGenerator:
    """An `ExampleGenerator` of episodes in which the network's own outputs direct the gaze.

    Attributes:
        source: The scenes and their changes.
        agent: Supplies the gaze policy. Its network is not used.
        change_rate: The probability of a change at each fixation.
        mean_episode_length: The expected number of fixations in an episode.
    """

    source: SceneSource
    agent: HistoryAgent
    change_rate: Scalar = DEFAULT_CHANGE_RATE
    mean_episode_length: Scalar = 300.0

    def init_state(self, key: PRNGKeyArray) -> HistoryChainState:
        """Start an episode in a new scene, from a belief that is fitted to it."""
        scene, belief = self.source.sample_scene(key)
        return HistoryChainState(scene, self.agent.init(belief))

    def sample_example(
        self, key: PRNGKeyArray, state: HistoryChainState
    ) -> tuple[HistoryChainState, Example]:
        """Pair the current traces with target fixations of the current scene."""
        example = Example(
            belief=self.agent.family.blank(),
            argument=state.agent_state.traces,
            targets=self.source.sample_targets(key, state.scene, TARGET_POINT_COUNT),
            weights=jnp.ones(TARGET_POINT_COUNT),
        )
        return state, example

    def update_state(
        self, key: PRNGKeyArray, state: HistoryChainState, output: Grid
    ) -> HistoryChainState:
        """Add a few fixations that `output` selects, after a possible change, or start anew."""
        event_key, change_key, fixation_key, restart_key = jax.random.split(key, 4)
        stop_draw, change_draw, count_draw = jax.random.uniform(event_key, (3,))
        fixation_count = 1 + (MAX_FIXATIONS_PER_EXAMPLE * count_draw).astype(int)

        changed_scene, is_exhausted = self.source.sample_change(change_key, state.scene)
        is_changed = change_draw < self.change_rate * fixation_count
        scene = tree_select(is_changed, changed_scene, state.scene)

        agent_state = state.agent_state._replace(belief=output)
        candidates = self.source.sample_fixations(fixation_key, scene, CANDIDATE_COUNT)
        scores = self.agent.score_candidates(agent_state, candidates.points)
        indexes = select_diverse_top_k(scores, candidates.points, count=MAX_FIXATIONS_PER_EXAMPLE)
        for rank, index in enumerate(indexes):
            extended = agent_state.push_fixation(
                self.agent.family, candidates.points[index], candidates.sensations[index]
            )
            agent_state = tree_select(rank < fixation_count, extended, agent_state)

        is_stopped = stop_draw < fixation_count / self.mean_episode_length
        is_done = is_stopped | (is_changed & is_exhausted)
        continued = HistoryChainState(scene, agent_state)
        return tree_select(is_done, self.init_state(restart_key), continued)
