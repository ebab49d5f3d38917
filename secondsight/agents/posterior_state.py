"""The posterior agent's inference state, and its transitions that need no hypothesis table."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from secondsight.agents.state import AgentState
from secondsight.core.fixations import is_same_point
from secondsight.core.pytrees import tree_select
from secondsight.metacog.revision.commitment import Commitment
from secondsight.metacog.revision.history import ChangeHistory
from secondsight.metacog.revision.particles import Particles
from secondsight.metacog.revision.posterior import ChangePosterior


class Inference(NamedTuple):
    """`AgentState.inference`. Only `history` is meaningful outside a window.

    Attributes:
        history: The adapted prior.
        posterior: The posterior over the window's change.
        particles: Its sample.
        commitment: Its leading change.
        explained: The probability that it gives to each sensation in the memory, or 1 for noise.
        processed_count: The fixations of the window that the posterior includes.
        is_suspect: Whether the last of those may have been noise, and is to be fixated again.
        is_anchor_suspect: The same for the window's first fixation.
        is_latest_included: Whether the posterior includes the latest fixation. It then stays
            readable until the next one, even if that fixation closed the window.
    """

    history: ChangeHistory
    posterior: ChangePosterior
    particles: Particles
    commitment: Commitment
    explained: Float[Array, "*batch memory"]
    processed_count: Int[Array, "*batch"]
    is_suspect: Bool[Array, "*batch"]
    is_anchor_suspect: Bool[Array, "*batch"]
    is_latest_included: Bool[Array, "*batch"]

    @property
    def needs_retest(self) -> Bool[Array, "*batch"]:
        """Whether the next fixation should repeat the latest one or the anchor."""
        return (self.is_suspect | self.is_anchor_suspect) & self.is_latest_included


def is_posterior_current(state: AgentState) -> Bool[Array, ""]:
    """Return whether a window is open, and a gate has kept none of it from the posterior."""
    return state.detector.is_window_open & state.inference.is_latest_included


def record_commitment(inference: Inference) -> Inference:
    """End the window, and add what its posterior inferred to the history."""
    commitment = inference.commitment
    posterior = inference.posterior
    history = inference.history.count_change(commitment.code_shares, commitment.relation_shares)
    is_change = commitment.relation_shares.sum() > 0.5
    history = history._replace(
        latest=tree_select(is_change, commitment.change, history.latest),
        noise_count=history.noise_count + posterior.noise_probability,
    )
    return inference._replace(
        history=tree_select(inference.processed_count > 0, history, inference.history),
        processed_count=jnp.zeros((), int),
        is_suspect=jnp.array(False),
        is_anchor_suspect=jnp.array(False),
    )


def record_retest(
    state: AgentState, point: Float[Array, "2"], sensation: Int[Array, ""]
) -> AgentState:
    """Correct the window's earlier sensations at `point`. One that differs was noise.

    The fixation must not be in the memory yet.
    """
    inference = state.inference
    evidence = state.evidence
    is_repeated = evidence.valid & is_same_point(evidence.points, point[None])
    is_noise = (is_repeated & (evidence.sensations != sensation)).any() & inference.needs_retest
    sensations = jnp.where(is_repeated & is_noise, sensation, state.memory.sensations)
    # A retested anchor is counted here, and not again when the window closes.
    is_anchor = inference.needs_retest & is_same_point(inference.posterior.anchor, point)
    return state._replace(
        memory=state.memory._replace(sensations=sensations),
        inference=inference._replace(
            history=inference.history._replace(
                noise_count=inference.history.noise_count + is_noise
            ),
            posterior=inference.posterior._replace(
                noise_share=inference.posterior.noise_share * ~is_anchor
            ),
            is_suspect=inference.is_suspect & is_repeated[0],
            is_anchor_suspect=jnp.array(False),
        ),
    )


def compute_change_probability(state: AgentState) -> Float[Array, ""]:
    """Return the probability that the latest fixation was of a change, and no first sighting."""
    return state.inference.is_latest_included * state.inference.commitment.relation_shares.sum()
