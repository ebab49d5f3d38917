"""The baselines of Think: schedules, scripts, rules over the agent's signals, and oracles."""

from collections.abc import Callable
from functools import partial

import jax
import numpy as np

from secondsight.agents import heuristics
from secondsight.agents.controlled import UpdateAction
from secondsight.agents.think_scripts import (
    PeriodicPolicy,
    RewardDropPolicy,
    learn_on_surprise,
)
from secondsight.api.mind import Mind
from secondsight.core.pytrees import FlatTree
from secondsight.envs.task import EnvState, Observation
from secondsight.forward_models.family import Belief
from secondsight.sim.baseline_types import Baseline, Category
from secondsight.sim.rollouts import GymEnv, PolicyFunction, get_task_env
from secondsight.sim.think import Think, ThinkV1

_LOOKAHEAD_STEPS = 20  # for which `LookaheadOracle` assumes that a lower error rate lasts
_MIN_LOOKAHEAD_SURPRISE = 0.1  # below this, simulating every action is not worth the time
_V1_PERIOD = 129  # once in an episode of the default length, where a blind update gains most
_MIN_REMAINING_STEPS = 21  # for which `RewardDropPolicy` starts an inquiry


class LookaheadOracle:
    """The oracle of Think-v0. After a surprise, it simulates each action and takes the best one."""

    def __init__(self, env: GymEnv) -> None:
        self._env = get_task_env(env)

    def __call__(self, observation: Observation) -> int:
        if observation["surprise"][0] < _MIN_LOOKAHEAD_SURPRISE:
            return UpdateAction.LEARN.value
        task = self._env.task
        assert isinstance(task, Think)
        next_states = [self._env.simulate_step(action.value).state for action in UpdateAction]
        error_rates = np.array([state.error_rate for state in next_states])
        return int((_LOOKAHEAD_STEPS * error_rates + task.costs).argmin())


class BeliefOracle:
    """The oracle of Think-v1. After each change, it gives the agent a belief of the new scene.

    That belief is learned as the initial one is, and costs nothing. The oracle writes it into the
    environment's state, so its actions, which are all `LOOK`, do not reproduce its rewards.
    """

    def __init__(self, env: GymEnv) -> None:
        self._env = get_task_env(env)
        task = self._env.task
        assert isinstance(task, Think)
        self._flat_task = FlatTree.from_tree(task)

    def __call__(self, observation: Observation) -> int:
        state = self._env.state
        if state.now.changed:
            belief = _learn_scene(self._flat_task, state.now)
            self._env.state = state._replace(agent_state=state.agent_state._replace(belief=belief))
        return UpdateAction.LOOK.value


def get_baselines(env: GymEnv, mind: Mind | None) -> dict[str, Baseline]:
    """Return the baselines of a version of Think, by name.

    Args:
        env: An environment of the task.
        mind: Unused, because the task contains its model.
    """
    task = get_task_env(env).task
    assert isinstance(task, Think)
    default_action = task.DEFAULT_ACTION
    baselines = {
        "random": _build_baseline("blind", heuristics.RandomThinkPolicy),
        "never think": _build_constant_baseline("idle", UpdateAction.LOOK),
        "always learn": _build_constant_baseline("first_order", UpdateAction.LEARN),
        "always revise": _build_constant_baseline("blind", UpdateAction.REVISE),
        "always apply": _build_constant_baseline("blind", UpdateAction.APPLY),
        "revise in inquiries": Baseline(
            lambda _: partial(heuristics.revise_after_detection, default_action=default_action),
            "metacognitive",
        ),
        "revise on surprise": Baseline(
            lambda _: partial(heuristics.revise_on_surprise, default_action=default_action),
            "memoryless",
        ),
    }
    if isinstance(task, ThinkV1):
        return baselines | _V1_BASELINES
    return baselines | _V0_BASELINES


def _build_baseline(
    category: Category, build_policy: Callable[..., PolicyFunction], *args: object, **kwargs: object
) -> Baseline:
    """Build a baseline whose policy, `build_policy(*args, **kwargs)`, needs no environment."""
    return Baseline(lambda _: build_policy(*args, **kwargs), category)


def _build_constant_baseline(category: Category, action: UpdateAction) -> Baseline:
    return _build_baseline(category, heuristics.build_constant_policy, action)


def _build_periodic_baseline(action: UpdateAction, *, length: int) -> Baseline:
    return _build_baseline("blind", PeriodicPolicy, action, period=_V1_PERIOD, length=length)


def _build_reward_drop_policy(env: GymEnv) -> RewardDropPolicy:
    task = get_task_env(env).task
    assert isinstance(task, ThinkV1)
    revision_cost = float(task.costs[UpdateAction.REVISE])
    return RewardDropPolicy(
        revision_cost=revision_cost,
        continuation_cost=revision_cost * task.continuation_factor,
        last_step=task.horizon - _MIN_REMAINING_STEPS,
    )


@jax.jit
def _learn_scene(flat_task: FlatTree, now: EnvState) -> Belief:
    return flat_task.unflatten().learn_scene(now)


_V0_BASELINES = {
    "periodic revise": _build_baseline(
        "blind", PeriodicPolicy, UpdateAction.REVISE, period=6, default_action=UpdateAction.LEARN
    ),
    "oracle": Baseline(LookaheadOracle, "oracle"),
}
# Each is the best of its family on validation seeds of the medium tier.
_V1_BASELINES = {
    "periodic learn": _build_periodic_baseline(UpdateAction.LEARN, length=8),
    "periodic revise": _build_periodic_baseline(UpdateAction.REVISE, length=12),
    "periodic apply": _build_periodic_baseline(UpdateAction.APPLY, length=1),
    "revise after a reward drop": Baseline(_build_reward_drop_policy, "script"),
    "learn on surprise": Baseline(lambda _: learn_on_surprise, "first_order"),
    "oracle": Baseline(BeliefOracle, "oracle"),
}
