"""An online estimate of how often the scene changes, from the robot's surprises."""

from typing import NamedTuple

import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from secondsight.core.backend import AnyArray
from secondsight.core.schema import stored_as

CHANGE_THRESHOLD = 0.02
REFRACTORY_STEPS = 10
COUNT_DECAY = 1 - 1e-3
# The shape and rate of the gamma prior.
_PRIOR_CHANGE_COUNT = 0.5
_PRIOR_EXPOSURE_STEPS = 25.0


@stored_as(change_count="changes", exposure_steps="fixations", steps_since_detection="since")
class ChangeRateEstimator(NamedTuple):
    """A gamma-Poisson model of scene changes. Its counts decay, so it follows a drifting rate.

    Attributes:
        change_count: The number of detected changes.
        exposure_steps: The number of fixations at which a change could have been counted.
        steps_since_detection: Fixations since the last detection, up to `REFRACTORY_STEPS`.
    """

    change_count: Float[Array, "*batch"]
    exposure_steps: Float[Array, "*batch"]
    steps_since_detection: Float[Array, "*batch"]

    @classmethod
    def init_empty(cls) -> "ChangeRateEstimator":
        """Create the estimator before any fixation."""
        return cls(jnp.zeros(()), jnp.zeros(()), jnp.float32(REFRACTORY_STEPS))

    def update_counts(self, observed_probability: Float[Array, ""]) -> "ChangeRateEstimator":
        """Add one fixation to the exponentially decayed change and exposure counts.

        Args:
            observed_probability: Predicted probability of the observed color. A value below
                `CHANGE_THRESHOLD` is a detection. Detections within `REFRACTORY_STEPS` of the
                previous one are not counted.
        """
        is_detection = observed_probability < CHANGE_THRESHOLD
        is_counted = self.steps_since_detection >= REFRACTORY_STEPS
        elapsed_steps = jnp.minimum(self.steps_since_detection + 1, REFRACTORY_STEPS)
        return ChangeRateEstimator(
            change_count=(self.change_count + (is_detection & is_counted)) * COUNT_DECAY,
            exposure_steps=(self.exposure_steps + is_counted) * COUNT_DECAY,
            steps_since_detection=elapsed_steps * ~is_detection,
        )

    def predict_change_probability(self, step_count: ArrayLike) -> AnyArray:
        """Return the probability of at least one change in the next `step_count` fixations."""
        posterior_rate = self.exposure_steps + _PRIOR_EXPOSURE_STEPS
        posterior_shape = self.change_count + _PRIOR_CHANGE_COUNT
        return 1 - (1 + step_count / posterior_rate) ** -posterior_shape
