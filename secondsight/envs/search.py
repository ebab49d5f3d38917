"""The rules of Search-v0."""

from typing import NamedTuple

import numpy as np
from gymnasium import spaces
from jaxtyping import Float, Int

from secondsight.core.backend import AnyArray, get_namespace, lazy_select, select
from secondsight.core.palette import BACKGROUND, MAX_COLORS
from secondsight.core.pytrees import pytree_dataclass
from secondsight.core.rng import CounterRng
from secondsight.core.schema import stored_as
from secondsight.envs.sensor import Observation, build_point_space
from secondsight.envs.task import EnvState, Task

TARGET_TIMEOUT_STEPS = 32
_HIT_REWARD = np.float32(1)
_MISS_REWARD = np.float32(0)
_BACKGROUND_TARGET = np.int32(BACKGROUND)
# Entry `c` selects the bits of colors 1 to `c` in a color bitmask.
_CUMULATIVE_COLOR_MASKS = (2 ** np.arange(MAX_COLORS) - 1).astype(np.int32)


@stored_as(now="now", target="target", deadline="deadline")
class SearchState(NamedTuple):
    """The ground-truth state of Search, for scoring only.

    Attributes:
        now: The state that all tasks share.
        target: The color index to find.
        deadline: The step at which the target is replaced if it has not been found.
    """

    now: EnvState
    target: Int[AnyArray, "*batch"]
    deadline: Int[AnyArray, "*batch"]


@pytree_dataclass
class Search(Task[SearchState]):
    """Find a target color in a scene that changes without notice.

    Action: The point to fixate.
    Observation: `fixation`, `sensation`, and the `target` to find next.
    Reward: 1 if the point's true color is the target, minus the saccade's cost. The target is
        replaced after a hit, or after `TARGET_TIMEOUT_STEPS` misses.
    """

    def init_state(self, rng: CounterRng) -> SearchState:
        env_state = self.init_env_state(rng)
        target = self._sample_target(env_state, previous_target=BACKGROUND)
        return SearchState(env_state, target, deadline=env_state.step + TARGET_TIMEOUT_STEPS)

    def transition(
        self, state: SearchState, action: Float[AnyArray, "2"]
    ) -> tuple[SearchState, Float[AnyArray, ""]]:
        point, saccade_cost = self.sensor.apply_action(state.now.fixation, action)
        env_state, true_color = self.fixate(state.now, point)
        is_hit = true_color == state.target
        needs_target = select(is_hit, True, env_state.step >= state.deadline)
        target = lazy_select(
            needs_target, lambda: self._sample_target(env_state, state.target), state.target
        )
        deadline = select(needs_target, env_state.step + TARGET_TIMEOUT_STEPS, state.deadline)
        reward = select(is_hit, _HIT_REWARD, _MISS_REWARD) - saccade_cost
        return SearchState(env_state, target, deadline), reward

    def get_observation(self, state: SearchState) -> Observation:
        observation = super().get_observation(state)
        observation["target"] = state.target
        return observation

    def get_target(self, state: SearchState) -> Int[AnyArray, "..."]:
        return state.target

    def build_observation_space(self) -> spaces.Dict:
        target_space = spaces.Discrete(self.dynamics.world.color_count)
        return spaces.Dict(self.sensor.build_observation_spaces() | {"target": target_space})

    def build_action_space(self) -> spaces.Space:
        return build_point_space()

    def _sample_target(
        self, env_state: EnvState, previous_target: Int[AnyArray, ""]
    ) -> Int[AnyArray, ""]:
        """Sample uniformly from the polygons' colors, excluding `previous_target`.

        The result is the background if no other color remains.
        """
        previous_bit = select(previous_target > 0, 1 << (previous_target - 1) % MAX_COLORS, 0)
        allowed_bits = env_state.stage.color_bitmask & ~previous_bit
        xp = get_namespace(allowed_bits)
        # Invert the cumulative count of allowed colors at a uniform draw.
        cumulative_masks = _CUMULATIVE_COLOR_MASKS[: self.dynamics.world.color_count]
        cumulative_counts = xp.bitwise_count(allowed_bits & cumulative_masks)
        draw = env_state.rngs.task.sample_uniform(env_state.step)
        rank = draw * xp.bitwise_count(allowed_bits).astype(np.float32)
        color = xp.add.reduce(cumulative_counts <= rank, dtype=np.int32)
        return select(allowed_bits != 0, color, _BACKGROUND_TARGET)
