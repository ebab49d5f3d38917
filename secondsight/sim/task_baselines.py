"""The baselines of Search-v1, WhatIf and Rearrange, by name."""

from dataclasses import replace
from functools import partial

import jax
import numpy as np

from secondsight.agents.disc_tracker import DiscTracker, DiscTrackerSettings
from secondsight.agents.gradient import build_gradient_agent
from secondsight.agents.hyperparameters import apply_tuned_hyperparameters
from secondsight.agents.nearest_fixation import NearestFixationAgent, NearestFixationSettings
from secondsight.api.agent import StatefulAgent
from secondsight.api.mind import Mind
from secondsight.api.operator_models import EditorModel, LookupModel, PointedOperator
from secondsight.api.policy import AgentPolicy
from secondsight.api.task_policies import PolicySettings, build_task_policy
from secondsight.core.edits import encode
from secondsight.core.validation import create_key
from secondsight.envs.rearrange import Rearrange
from secondsight.envs.search_v1 import SearchV1
from secondsight.envs.what_if import WhatIf
from secondsight.forward_models.family import Belief
from secondsight.forward_models.polytope.family import PolytopeFamily
from secondsight.metacog.networks.polytope.scripted import ScriptedEditor
from secondsight.sim import task_oracles, task_scripts
from secondsight.sim.baseline_types import Baseline, PolicyFactory
from secondsight.sim.rollouts import GymEnv, get_task_env

# These are tuned for each task's medium tier, on validation scenes.
NEAREST_FIXATION_SETTINGS: dict[type, NearestFixationSettings] = {
    SearchV1: NearestFixationSettings(),
    WhatIf: NearestFixationSettings(surprise_probability=0.15, forgetting_radius=0.45),
    Rearrange: NearestFixationSettings(),
}
DISC_TRACKER_SETTINGS: dict[type, DiscTrackerSettings] = {
    SearchV1: DiscTrackerSettings(check_interval=4),
    WhatIf: DiscTrackerSettings(),
    Rearrange: DiscTrackerSettings(),
}

_apply_scripted_editor = jax.jit(ScriptedEditor.__call__)


def get_baselines(env: GymEnv, mind: Mind | None) -> dict[str, Baseline]:
    """Return the baselines of the task of `env`, by name.

    Args:
        env: An environment of Search-v1, WhatIf or Rearrange.
        mind: The model of the baselines that learn F. If it is None, they are omitted.
    """
    task_type = type(get_task_env(env).task)
    baselines = {"idle": Baseline(task_scripts.ScriptPolicy, "idle")}
    baselines |= _SCRIPTS[task_type]
    for name, factory in _MAPPING_SCRIPTS.items():
        baselines[name] = Baseline(factory, "script")
    if mind is not None:
        first_order_factory = partial(_build_first_order_policy, mind)
        baselines["first-order planner"] = Baseline(first_order_factory, "first_order")
        if task_type is not SearchV1 and isinstance(mind.model.family, PolytopeFamily):
            scripted_factory = partial(_build_scripted_editor_policy, mind)
            baselines["scripted editor"] = Baseline(scripted_factory, "first_order")
        baselines["metacognitive planner"] = Baseline(mind.policy, "metacognitive")
    return baselines | {"oracle": Baseline(_ORACLES[task_type], "oracle")}


def _build_nearest_fixation_policy(env: GymEnv) -> AgentPolicy:
    task = get_task_env(env).task
    agent = NearestFixationAgent(len(task.palette), NEAREST_FIXATION_SETTINGS[type(task)])
    return build_task_policy(env, agent, LookupModel(agent), PolicySettings())


def _build_disc_tracker_policy(
    env: GymEnv, *, model_type: type[LookupModel] = LookupModel
) -> AgentPolicy:
    task = get_task_env(env).task
    settings = DISC_TRACKER_SETTINGS[type(task)]
    settings = replace(settings, radius=settings.radius * task.dynamics.world.polygon_size)
    agent = DiscTracker(len(task.palette), settings)
    return build_task_policy(env, agent, model_type(agent), PolicySettings())


def _build_reward_decoder(env: GymEnv, *, is_gaze_frozen: bool) -> AgentPolicy:
    policy = _build_disc_tracker_policy(env)
    return task_scripts.RewardDecoder(env, policy, is_gaze_frozen=is_gaze_frozen)


def build_first_order_agent(mind: Mind) -> StatefulAgent:
    """Build the gradient agent, tuned for whole episodes, with a blank belief."""
    family = mind.model.family
    agent = apply_tuned_hyperparameters(build_gradient_agent(family), "lifetime")
    return StatefulAgent(agent, mind.palette, family.blank(), create_key(0))


def _build_first_order_policy(mind: Mind, env: GymEnv) -> AgentPolicy:
    agent = build_first_order_agent(mind)
    return build_task_policy(env, agent, LookupModel(agent), PolicySettings())


def _build_scripted_editor_policy(mind: Mind, env: GymEnv) -> AgentPolicy:
    """Give the first-order agent a hand-written editor of F's weights, in place of M."""
    family = mind.model.family
    assert isinstance(family, PolytopeFamily)

    def apply_operator(belief: Belief, operator: PointedOperator) -> Belief:
        edit = encode(operator, mind.palette, xp=np)
        return _apply_scripted_editor(ScriptedEditor(family), belief, edit)

    agent = build_first_order_agent(mind)
    model = EditorModel(agent, apply=apply_operator, expect=mind.expect)
    return build_task_policy(env, agent, model, PolicySettings())


_SCRIPTS: dict[type, dict[str, Baseline]] = {
    SearchV1: {
        "blind": Baseline(task_scripts.BlindSearch, "blind"),
        "periodic": Baseline(task_scripts.PeriodicSearch, "blind"),
        "memoryless": Baseline(task_scripts.MemorylessSearch, "memoryless"),
        "last point per color": Baseline(task_scripts.LastPointSearch, "script"),
    },
    WhatIf: {
        "blind": Baseline(task_scripts.BlindWhatIf, "blind"),
        "memoryless": Baseline(task_scripts.MemorylessWhatIf, "memoryless"),
        "last point per color": Baseline(task_scripts.LastPointWhatIf, "script"),
        "ignore the operator": Baseline(
            partial(_build_disc_tracker_policy, model_type=task_scripts.OperatorIgnoringModel),
            "script",
        ),
    },
    Rearrange: {
        "periodic": Baseline(task_scripts.PeriodicRearrange, "blind"),
        "memoryless": Baseline(task_scripts.MemorylessRearrange, "memoryless"),
        "last point per color": Baseline(task_scripts.LastPointRearrange, "script"),
    },
}
_MAPPING_SCRIPTS: dict[str, PolicyFactory] = {
    "frozen gaze": partial(_build_reward_decoder, is_gaze_frozen=True),
    "nearest fixation": _build_nearest_fixation_policy,
    "disc tracker": _build_disc_tracker_policy,
    "reward decoding": partial(_build_reward_decoder, is_gaze_frozen=False),
}
_ORACLES = {
    SearchV1: task_oracles.SearchOracle,
    WhatIf: task_oracles.WhatIfOracle,
    Rearrange: task_oracles.RearrangeOracle,
}
