"""Same-step autoreset for the pure functions. `Task.step` resets in the next step instead."""

from typing import NamedTuple

from jaxtyping import Bool, Float

from secondsight.core.backend import AnyArray
from secondsight.envs.sensor import Observation
from secondsight.envs.task import Task, TaskState


class AutoresetTimestep(NamedTuple):
    """The output of `step_and_autoreset`. Unless `truncated`, the final values equal the others.

    Attributes:
        observation: The observation to act on. If `truncated`, it is the next episode's first.
        reward: The reward of the step.
        truncated: Whether the step reached the time limit.
        info: The ground truth that accompanies `observation`.
        final_observation: The observation that the action led to, for bootstrapping.
        final_info: The ground truth that accompanies `final_observation`.
    """

    observation: Observation
    reward: Float[AnyArray, "*batch"]
    truncated: Bool[AnyArray, "*batch"]
    info: dict[str, AnyArray]
    final_observation: Observation
    final_info: dict[str, AnyArray]


def step_and_autoreset[State: TaskState](
    task: Task, state: State, action: object
) -> tuple[State, AutoresetTimestep]:
    """Take an action and, if it reaches the time limit, start the next episode in the same call.

    The episodes are those of `task.step`, but no action is ignored. Under `vmap`, only the
    truncated environments are reset.

    Args:
        task: The result of `secondsight.task`.
        state: A state from `task.reset` or from this function.
        action: One action. Values outside a `Box` are clipped.

    Returns:
        The next state and its timestep. The reward is differentiable in `action`.

    Raises:
        InputError: If `action` does not have the shape of the action space.
    """
    state, reward = task.transition(state, task.convert_action(action))
    final = task.build_timestep(state, reward)
    state = task.start_next_episode(state, is_due=final.truncated)
    timestep = task.build_timestep(state, reward)
    return state, AutoresetTimestep(
        observation=timestep.observation,
        reward=reward,
        truncated=final.truncated,
        info=timestep.info,
        final_observation=final.observation,
        final_info=final.info,
    )
