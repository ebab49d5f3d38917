"""`AgentPolicy`: a stateful agent as a function from Gymnasium observations to actions.

It uses an environment only through protocols, so that a `Mind` does not import the simulator.
"""

from typing import Protocol, runtime_checkable

import gymnasium
import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from secondsight.api.external_agent import ExternalAgent
from secondsight.core.backend import AnyArray
from secondsight.core.errors import InputError
from secondsight.core.palette import BACKGROUND, Palette
from secondsight.core.validation import validate_point


@runtime_checkable
class ResettableAgent(ExternalAgent, Protocol):
    """A stateful agent that can be used for several episodes."""

    def reset(self) -> None:
        """Forget the episode."""

    def reseed(self, seed: int, /) -> None:
        """Make all later random choices depend only on `seed`."""


@runtime_checkable
class SensorCodec(Protocol):
    """The members of `envs.sensor.Sensor` that a policy uses. They reveal nothing of the scene."""

    @property
    def interface(self) -> dict[str, int | str]: ...

    def decode_observation(
        self, observation: dict[str, AnyArray], /
    ) -> tuple[AnyArray, AnyArray]: ...

    def encode_action(self, fixation: AnyArray, point: AnyArray, /) -> AnyArray: ...

    def apply_action(
        self, fixation: AnyArray, action: AnyArray, /
    ) -> tuple[AnyArray, AnyArray]: ...


@runtime_checkable
class HasPalette(Protocol):
    """An object whose color indexes refer to a palette, such as an environment or an agent."""

    @property
    def palette(self) -> Palette: ...


class AgentPolicy:
    """A policy that passes observations to an agent, and takes its fixations.

    This class plays Search-v0 and Map. The other tasks' policies override `select_action`.

    Attributes:
        robot: The agent.
        interface: The options of the sensor whose observations and actions it encodes.
    """

    def __init__(self, robot: ResettableAgent, sensor: SensorCodec) -> None:
        self.robot = robot
        self.interface = sensor.interface
        self._sensor = sensor
        self._fixation = np.zeros(2, np.float32)
        self._sensation = BACKGROUND
        self._next_fixation = np.zeros(2, np.float32)

    def __call__(self, observation: dict[str, AnyArray]) -> Float[np.ndarray, "size"]:
        """Pass the observation's sensations to the agent, and return the next action."""
        fixation = validate_point(observation["fixation"], "the observation's fixation")
        # An episode starts with a fixation at the center, which the policy did not request.
        if not fixation.any() and self._next_fixation.any():
            self.reset()
        self.record_observation(observation)
        requested_point, other_elements = self.select_action(observation)
        saccade = self._sensor.encode_action(fixation, np.array(requested_point, np.float32))
        self._next_fixation, _ = self._sensor.apply_action(fixation, saccade)
        return np.concatenate([saccade, other_elements], dtype=np.float32)

    def record_observation(self, observation: dict[str, AnyArray]) -> None:
        """Pass each sensed point to the agent."""
        points, sensations = self._sensor.decode_observation(observation)
        self._fixation = points[-1]
        self._sensation = int(sensations[-1])
        if self._is_observation_outdated():
            return
        for point, sensation in zip(points, sensations, strict=True):
            self.robot.observe(point, sensation)

    def select_action(self, observation: dict[str, AnyArray]) -> tuple[ArrayLike, ArrayLike]:
        """Return the point to fixate, and the rest of the action: in Map, the probabilities."""
        requested_point = self.robot.act(observation.get("target"))
        if "probe" not in observation:
            return requested_point, np.zeros(0, np.float32)
        (probabilities,) = np.asarray(self.robot.expect(np.array([observation["probe"]])))
        return requested_point, probabilities

    def reseed(self, seed: int) -> None:
        """Make the agent's later random choices depend only on `seed`."""
        self.robot.reseed(seed)

    def reset(self) -> None:
        """Start an episode."""
        self.robot.reset()
        self._next_fixation = np.zeros(2, np.float32)

    def _is_observation_outdated(self) -> bool:
        """Return whether the next action removes what was just sensed."""
        return False


def check_environment(env: object, palette: Palette) -> None:
    """Raise `InputError` unless `env` is one of our tasks, with its own spaces and `palette`."""
    if not isinstance(env, gymnasium.Env) or not _has_native_spaces(env):
        raise InputError(
            f"a policy needs one secondsight environment with its own spaces, got {env!r}"
        )
    check_palette(env, palette)


def check_palette(env: gymnasium.Env | gymnasium.vector.VectorEnv, palette: Palette) -> None:
    """Raise `InputError` unless `env` has `palette`, since its observations are bare indexes."""
    base_env = env.unwrapped
    assert isinstance(base_env, HasPalette)
    if base_env.palette == palette:
        return
    remedy = "Mind.load(folder, palette=...)"
    if len(base_env.palette) != len(palette):
        remedy += " or, for a grid or mlp model, run --model.colors"
    raise InputError(
        f"the environment's palette ({', '.join(base_env.palette.names)}) is not the mind's "
        f"({', '.join(palette.names)}); see {remedy}"
    )


def _has_native_spaces(env: gymnasium.Env) -> bool:
    base_env = env.unwrapped
    return (
        isinstance(base_env, HasPalette)
        and env.observation_space == base_env.observation_space
        and env.action_space == base_env.action_space
    )
