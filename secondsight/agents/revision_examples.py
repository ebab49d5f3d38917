"""Training examples for M's reviser, which are on-policy: its own outputs direct the gaze.

Each chain simulates an evidence window. An example asks the reviser to predict the changed scene
from the prior belief and the evidence so far. The agent's gaze policy then adds a few fixations,
given that output. Most chains end with their first window. A *lifetime* chain goes on to further
windows, each of which starts from the reviser's own output.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from secondsight.agents.detector import MAX_WINDOW_LENGTH, update_detector
from secondsight.agents.gaze import CANDIDATE_COUNT, select_diverse_top_k
from secondsight.agents.metacognitive import MetacognitiveAgent
from secondsight.agents.state import AgentState
from secondsight.core.constants import DEFAULT_CHANGE_RATE
from secondsight.core.fixations import Fixations
from secondsight.core.pytrees import pytree_dataclass, tree_select
from secondsight.core.schema import stored_as
from secondsight.forward_models.family import Belief, Scalar, compute_surprisal
from secondsight.metacog.training import Example, SceneSource

TARGET_POINT_COUNT = 512
MAX_FIXATIONS_PER_EXAMPLE = 6

# The first fixation of a chain is the most surprising of some candidates, in these classes (nats).
INITIAL_CANDIDATE_COUNT = 256
MILD_SURPRISAL = 1
STRONG_SURPRISAL = 4

# A single window ends sooner once the output gives few candidates a low probability.
ERROR_PROBABILITY_THRESHOLD = 0.5
RECOVERED_ERROR_RATE = 0.02
RECOVERED_STOP_PROBABILITY = 0.4
UNRECOVERED_STOP_PROBABILITY = 0.04


@stored_as(scene="scene", agent_state="state", is_lifetime="living")
class RevisionChainState(NamedTuple):
    """One chain of examples.

    Attributes:
        scene: The source's current scene.
        agent_state: The agent's state, in which a window is always open.
        is_lifetime: Whether the chain continues past its first window.
    """

    scene: PyTree
    agent_state: AgentState
    is_lifetime: Bool[Array, "*batch"]


@pytree_dataclass
class RevisionExampleGenerator:
    """The `ExampleGenerator` of the reviser.

    Attributes:
        source: The scenes and their changes.
        agent: Supplies the detector and the gaze policy. Its own reviser is not used.
        false_alarm_fraction: The fraction of chains that open on an error of the belief or of the
            sensor, without a change.
        lifetime_fraction: The fraction of new chains that are lifetime chains.
        change_rate: In a lifetime chain, the probability of a change at each fixation. Changes do
            not wait for a window to close.
        mean_window_count: The expected number of windows in a lifetime chain.
    """

    source: SceneSource
    agent: MetacognitiveAgent
    false_alarm_fraction: Scalar = 0.05
    lifetime_fraction: Scalar = 0.03
    change_rate: Scalar = DEFAULT_CHANGE_RATE
    mean_window_count: Scalar = 8.0

    def init_state(self, key: PRNGKeyArray) -> RevisionChainState:
        """Start a chain: change a new scene, and open a window with one surprising fixation."""
        scene_key, event_key, change_key, fixation_key = jax.random.split(key, 4)
        scene, belief = self.source.sample_scene(scene_key)
        false_alarm_draw, lifetime_draw = jax.random.uniform(event_key, (2,))
        changed_scene, _ = self.source.sample_change(change_key, scene)
        scene = tree_select(false_alarm_draw < self.false_alarm_fraction, scene, changed_scene)

        # Mild surprises are mostly at edges and uninformative, so strong ones take precedence.
        candidates = self.source.sample_fixations(fixation_key, scene, INITIAL_CANDIDATE_COUNT)
        surprisal = compute_surprisal(self.agent.family, belief, candidates)
        index = jnp.argmax((surprisal > MILD_SURPRISAL) + 2 * (surprisal > STRONG_SURPRISAL))
        state = AgentState.from_belief(belief)
        state = state.push_fixation(candidates.points[index], candidates.sensations[index])
        detector = state.detector._replace(steps_since_detection=jnp.ones((), int))
        is_lifetime = lifetime_draw < self.lifetime_fraction
        return RevisionChainState(scene, state._replace(detector=detector), is_lifetime)

    def sample_example(
        self, key: PRNGKeyArray, state: RevisionChainState
    ) -> tuple[RevisionChainState, Example]:
        """Pair the prior belief and the evidence with target fixations of the current scene."""
        example = Example(
            belief=state.agent_state.prior_belief,
            argument=state.agent_state.evidence,
            targets=self.source.sample_targets(key, state.scene, TARGET_POINT_COUNT),
            weights=jnp.ones(TARGET_POINT_COUNT),
        )
        return state, example

    def update_state(
        self, key: PRNGKeyArray, state: RevisionChainState, output: Belief
    ) -> RevisionChainState:
        """Add a few fixations that the revised belief `output` selects, or start a new chain."""
        event_key, change_key, fixation_key, restart_key = jax.random.split(key, 4)
        stop_draw, change_draw, count_draw = jax.random.uniform(event_key, (3,))
        agent_state = state.agent_state._replace(belief=output)
        # Late fixations are less informative, so more of them are added at a time.
        max_extra_count = 1 + agent_state.detector.steps_since_detection / 2
        fixation_count = jnp.minimum(1 + count_draw * max_extra_count, MAX_FIXATIONS_PER_EXAMPLE)
        fixation_count = fixation_count.astype(int)

        changed_scene, is_exhausted = self.source.sample_change(change_key, state.scene)
        is_changed = state.is_lifetime & (change_draw < self.change_rate * fixation_count)
        scene = tree_select(is_changed, changed_scene, state.scene)

        candidates = self.source.sample_fixations(fixation_key, scene, CANDIDATE_COUNT)
        probabilities = jnp.exp(-compute_surprisal(self.agent.family, output, candidates))
        agent_state, is_new_window = self._add_fixations(
            agent_state, candidates, probabilities, fixation_count, state.is_lifetime
        )

        error_rate = (probabilities < ERROR_PROBABILITY_THRESHOLD).mean()
        stop_probability = jnp.where(
            error_rate < RECOVERED_ERROR_RATE,
            RECOVERED_STOP_PROBABILITY,
            UNRECOVERED_STOP_PROBABILITY,
        )
        is_overfull = agent_state.detector.steps_since_detection > MAX_WINDOW_LENGTH
        is_window_done = is_overfull | (stop_draw < stop_probability)
        is_last_window = is_new_window & (stop_draw < 1 / self.mean_window_count)
        is_lifetime_done = is_last_window | (is_changed & is_exhausted)
        is_done = jnp.where(state.is_lifetime, is_lifetime_done, is_window_done)
        continued = RevisionChainState(scene, agent_state, state.is_lifetime)
        return tree_select(is_done, self.init_state(restart_key), continued)

    def _add_fixations(
        self,
        state: AgentState,
        candidates: Fixations,
        probabilities: Float[Array, "n"],
        count: Int[Array, ""],
        is_lifetime: Bool[Array, ""],
    ) -> tuple[AgentState, Bool[Array, ""]]:
        """Add the best `count` candidates, but stop after one that starts a new window.

        Returns:
            The state, and whether a new window has started.
        """
        scores = self.agent.score_candidates(state, candidates.points)
        indexes = select_diverse_top_k(scores, candidates.points, count=MAX_FIXATIONS_PER_EXAMPLE)

        def add_fixation(rank: Array, carry: tuple[AgentState, Array]) -> tuple[AgentState, Array]:
            state, has_new_window = carry
            index = indexes[rank]
            extended, is_new_window = self._advance_window(state, probabilities[index], is_lifetime)
            extended = extended.push_fixation(
                candidates.points[index], candidates.sensations[index]
            )
            is_added = (rank < count) & ~has_new_window
            has_new_window |= is_added & is_new_window
            return tree_select(is_added, extended, state), has_new_window

        initial_carry = (state, jnp.array(False))
        return jax.lax.fori_loop(0, MAX_FIXATIONS_PER_EXAMPLE, add_fixation, initial_carry)

    def _advance_window(
        self, state: AgentState, probability: Float[Array, ""], is_lifetime: Bool[Array, ""]
    ) -> tuple[AgentState, Bool[Array, ""]]:
        """Advance the detector by one fixation, and return whether that starts a new window.

        A chain needs an open window for its next example. So a window that the agent would close
        lasts until the next surprise, and a full one is followed by a new one immediately.
        """
        params = self.agent.detector
        detector, info = update_detector(params, state.detector, probability)
        is_surprise_after_timeout = state.detector.is_timed_out(params) & info.is_surprise
        is_new_window = is_lifetime & (
            info.is_restart | is_surprise_after_timeout | state.detector.is_window_full
        )
        window_length = jnp.where(is_new_window, 1, state.detector.steps_since_detection + 1)
        state = state._replace(
            prior_belief=tree_select(is_new_window, state.belief, state.prior_belief),
            detector=detector._replace(steps_since_detection=window_length),
        )
        return state, is_new_window
