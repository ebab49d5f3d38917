"""The rules of Map-v0."""

from typing import NamedTuple

import numpy as np
from gymnasium import spaces
from jaxtyping import Float, Int

from secondsight.core.backend import AnyArray, get_namespace
from secondsight.core.constants import NO_LABEL
from secondsight.core.pytrees import pytree_dataclass
from secondsight.core.rng import CounterRng, get_rng_namespace
from secondsight.core.schema import stored_as
from secondsight.envs.sensor import Observation, build_point_space, clip_to_unit_box
from secondsight.envs.task import EnvState, Task

_SACCADE_SIZE = 2  # the leading elements of an action; the rest are probabilities


@stored_as(now="now", probe="probe", label="label")
class MapState(NamedTuple):
    """The ground-truth state of Map, for scoring only.

    Attributes:
        now: The state that all tasks share.
        probe: The point whose color the next action predicts.
        label: The true color at the previous probe, or `NO_LABEL` before the first action.
    """

    now: EnvState
    probe: Float[AnyArray, "*batch 2"]
    label: Int[AnyArray, "*batch"]


@pytree_dataclass
class Map(Task[MapState]):
    """Predict the color at a new random point in each step, and choose informative fixations.

    Action: The point to fixate, then the probability of each color at the probe. The prediction is
        scored before the fixation is sensed.
    Observation: `fixation`, `sensation`, and the next `probe`.
    Reward: The Brier skill relative to `prior`, which is a strictly proper score, minus the
        saccade's cost.
    Info: `label`, the true color at the probe that the action predicted.
    """

    PREDICTION_START = _SACCADE_SIZE

    @property
    def prior(self) -> Float[np.ndarray, "colors"]:
        """The prediction that earns 0."""
        return self.dynamics.world.prior

    def init_state(self, rng: CounterRng) -> MapState:
        env_state = self.init_env_state(rng)
        label = get_rng_namespace(rng).int32(NO_LABEL)
        return MapState(env_state, _sample_probe(env_state), label)

    def transition(
        self, state: MapState, action: Float[AnyArray, "size"]
    ) -> tuple[MapState, Float[AnyArray, ""]]:
        true_color = state.now.stage.layers.sense_point(state.probe)
        score = self.score_prediction(action[_SACCADE_SIZE:], true_color)
        point, saccade_cost = self.sensor.apply_action(state.now.fixation, action[:_SACCADE_SIZE])
        env_state, _ = self.fixate(state.now, point)
        return MapState(env_state, _sample_probe(env_state), true_color), score - saccade_cost

    def score_prediction(
        self, probabilities: Float[AnyArray, "colors"], true_color: Int[AnyArray, ""]
    ) -> Float[AnyArray, ""]:
        """Compute the Brier skill of one prediction.

        Args:
            probabilities: Each is clipped to [0, 1]. If their sum is below 1, the remainder is
                distributed as `prior`. If it is above 1, they are normalized.
            true_color: The color index at the probe.

        Returns:
            A score that is 0 for `prior` at any color, and averages 1 for certain, correct answers.
        """
        prior = self.prior
        error_reduction = compute_error_reduction(probabilities, prior, true_color)
        return error_reduction / (1 - prior @ prior)

    def get_observation(self, state: MapState) -> Observation:
        observation = super().get_observation(state)
        observation["probe"] = state.probe
        return observation

    def get_info(self, state: MapState) -> dict[str, AnyArray]:
        info = super().get_info(state)
        info["label"] = state.label
        return info

    def get_probe(self, state: MapState) -> Float[AnyArray, "... 2"]:
        return state.probe

    def build_observation_space(self) -> spaces.Dict:
        return spaces.Dict(self.sensor.build_observation_spaces() | {"probe": build_point_space()})

    def build_action_space(self) -> spaces.Space:
        return spaces.Box(-1, 1, (_SACCADE_SIZE + len(self.prior),), np.float32)


def compute_error_reduction(
    probabilities: Float[AnyArray, "colors"],
    prior: Float[AnyArray, "colors"],
    true_color: Int[AnyArray, ""],
) -> Float[AnyArray, ""]:
    """Return the squared error of `prior` minus that of a prediction, completed as in `Map`."""
    xp = get_namespace(probabilities, true_color)
    probabilities = xp.maximum(clip_to_unit_box(probabilities), 0)
    total = probabilities.sum()
    normalizer = xp.maximum(total, 1)
    # The completed prediction minus the prior.
    deviation = (probabilities - prior * xp.minimum(total, 1) * normalizer) / normalizer
    # This form is exactly 0 at no deviation.
    return 2 * deviation[true_color] - (deviation * (deviation + 2 * prior)).sum()


def _sample_probe(env_state: EnvState) -> Float[AnyArray, "2"]:
    rng = env_state.rngs.task
    x = 2 * rng.sample_uniform(2 * env_state.step) - 1
    y = 2 * rng.sample_uniform(2 * env_state.step + 1) - 1
    return get_rng_namespace(rng).array([x, y], np.float32)
