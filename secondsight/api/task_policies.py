"""Selects the policy through which an agent plays a task whose actions move the gaze."""

from typing import TYPE_CHECKING, NamedTuple, cast

import gymnasium

from secondsight.api.operator_models import EditorModel, LookupModel, OperatorModel
from secondsight.api.policy import AgentPolicy, ResettableAgent
from secondsight.api.question_policies import SearchPolicy, WhatIfPolicy
from secondsight.api.rearrange_policy import RearrangePolicy, RearrangeSettings

if TYPE_CHECKING:
    from secondsight.envs.search_v1 import SearchV1
    from secondsight.envs.single import TaskEnv


class PolicySettings(NamedTuple):
    """How far a policy relies on its agent.

    Attributes:
        answer_exponent: In Search-v1, the lowest probability of the target on a disc, raised to
            this power, estimates the probability that the answer is correct.
        check_interval: In Search-v1, the steps after which a believed color is fixated again.
        trust: In WhatIf, the weight of the prediction against the prior.
        rearrange: The thresholds in Rearrange.
    """

    answer_exponent: float = 1.2
    check_interval: int = 6
    trust: float = 1.0
    rearrange: RearrangeSettings = RearrangeSettings()


def build_task_policy(
    env: gymnasium.Env,
    robot: ResettableAgent,
    operator_model: OperatorModel,
    settings: PolicySettings,
) -> AgentPolicy:
    """Build the policy of `robot` for the task of `env`, which its observation keys identify.

    Only the task's sensor and options are read, and never its state.
    """
    task_env = cast("TaskEnv", env.unwrapped)
    sensor = task_env.task.sensor
    keys = cast(gymnasium.spaces.Dict, task_env.observation_space).keys()
    if "goal" in keys:
        return RearrangePolicy(robot, sensor, operator_model, settings.rearrange)
    if "operator" in keys:
        models = [operator_model]
        if isinstance(operator_model, EditorModel):
            # M edits only the most probable belief. The lookup reads the whole posterior.
            models.append(LookupModel(robot))
        color_count = len(task_env.palette)
        return WhatIfPolicy(robot, sensor, models, color_count=color_count, trust=settings.trust)
    if "countdown" in keys:
        task = cast("SearchV1", task_env.task)
        break_even_probability = task.penalty / (1 + task.penalty)
        return SearchPolicy(
            robot,
            sensor,
            answer_radius=task.answer_radius,
            min_confidence=break_even_probability ** (1 / settings.answer_exponent),
            check_interval=settings.check_interval,
        )
    return AgentPolicy(robot, sensor)
