"""The change detector, after Ron Chrisley's: a state machine over the probability of sensations.

A *surprise* is a sensation whose predicted probability is below a threshold. A surprise opens an
*evidence window*: the run of fixations that are attributed to one change of the scene. The window
closes after a timeout without further surprises, or when it is full.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from secondsight.core.pytrees import pytree_dataclass
from secondsight.core.schema import stored_as
from secondsight.forward_models.family import Scalar

MAX_WINDOW_LENGTH = 64


@pytree_dataclass
class DetectorParams:
    """The thresholds of the change detector.

    Attributes:
        detection_threshold: A sensation with a lower probability is a surprise.
        timeout_steps: The number of consecutive unsurprising fixations that closes a window.
        restart_threshold: A sensation with a lower probability, in an open window, is a further
            change and starts a new window. The default of 0 disables this, because a rule that is
            overconfident within a window would restart on the change that it is still learning.
    """

    detection_threshold: Scalar = 0.5
    timeout_steps: Scalar = 24.0
    restart_threshold: Scalar = 0.0


@stored_as(steps_since_detection="inquiry", steps_since_surprise="calm")
class DetectorState(NamedTuple):
    """The counters of the change detector.

    Attributes:
        steps_since_detection: The number of fixations in the evidence window, including the one
            that opened it. It is 0 if no window is open.
        steps_since_surprise: The number of consecutive unsurprising fixations.
    """

    steps_since_detection: Int[Array, "*batch"]
    steps_since_surprise: Int[Array, "*batch"]

    @classmethod
    def init_closed(cls) -> "DetectorState":
        """Create the state before any fixation."""
        return cls(jnp.zeros((), int), jnp.zeros((), int))

    @property
    def is_window_open(self) -> Bool[Array, "*batch"]:
        """Whether the detector attributes the latest fixation to a change."""
        return self.steps_since_detection > 0

    @property
    def is_window_full(self) -> Bool[Array, "*batch"]:
        """Whether the window has `MAX_WINDOW_LENGTH` fixations."""
        return self.steps_since_detection == MAX_WINDOW_LENGTH

    def is_timed_out(self, params: DetectorParams) -> Bool[Array, "*batch"]:
        """Return whether a window is open and has had no surprise for `params.timeout_steps`."""
        return self.is_window_open & (self.steps_since_surprise >= params.timeout_steps)

    def close_window(self) -> "DetectorState":
        """Return the state with no open window."""
        return self._replace(steps_since_detection=jnp.zeros((), int))


class DetectorInfo(NamedTuple):
    """How the detector classified one fixation.

    Attributes:
        is_surprise: Whether its probability was below the detection threshold.
        is_restart: Whether it ended the open window, as evidence of a further change.
        is_detection: Whether it is the first fixation of a new window.
    """

    is_surprise: Bool[Array, ""]
    is_restart: Bool[Array, ""]
    is_detection: Bool[Array, ""]


def update_detector(
    params: DetectorParams, state: DetectorState, probability: Float[Array, ""]
) -> tuple[DetectorState, DetectorInfo]:
    """Advance the detector by one fixation.

    A window that is full or has timed out stays open, so that the caller can still use its
    evidence. The caller then closes it.

    Args:
        params: The thresholds.
        state: The state before the fixation.
        probability: The probability that the belief gave to the observed sensation.

    Returns:
        The next state, and the classification of the fixation.
    """
    is_surprise = probability < params.detection_threshold
    is_restart = (probability < params.restart_threshold) & state.is_window_open
    window_length = jnp.where(is_restart, 0, state.steps_since_detection)
    is_detection = is_surprise & (window_length == 0)
    next_state = DetectorState(
        steps_since_detection=window_length + (is_surprise | (window_length > 0)),
        steps_since_surprise=(state.steps_since_surprise + 1) * ~is_surprise,
    )
    return next_state, DetectorInfo(is_surprise, is_restart, is_detection)
