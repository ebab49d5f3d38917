"""Finds the baselines of any task by name, and defines those of Search-v0 and Map-v0."""

import re
from collections.abc import Callable
from functools import partial

import numpy as np
from jaxtyping import Float, Int

from secondsight.agents import heuristics
from secondsight.agents.nearest_fixation import NearestFixationAgent, NearestFixationSettings
from secondsight.api.mind import Mind
from secondsight.api.policy import AgentPolicy, ResettableAgent
from secondsight.core.errors import InputError
from secondsight.core.geometry import lattice
from secondsight.envs.dynamics import PreparedScene
from secondsight.envs.map import Map
from secondsight.envs.polygons import survey
from secondsight.envs.sensor import Observation
from secondsight.sim import task_baselines, think_baselines
from secondsight.sim.baseline_types import Baseline, Category
from secondsight.sim.rollouts import GymEnv, PolicyFunction, get_task_env, is_think_env

ORACLE_NAME = "oracle"
MATCHED_RANDOM_NAME = "random, as often"
"""In Think, takes the actions of the evaluated policy as often as it does, but at random."""
FIRST_ORDER_PLANNER_NAME = "first-order planner"
METACOGNITIVE_PLANNER_NAME = "metacognitive planner"
DEFAULT_POLICY_NAMES = (METACOGNITIVE_PLANNER_NAME, "revise in inquiries")
"""The metacognitive agent's name in Search and Map, and in Think."""

# Each is called with the number of colors.
_GAZE_HEURISTICS: dict[str, Callable[[int], ResettableAgent]] = {
    "random": heuristics.RandomPolicy,
    "stay while rewarded": heuristics.WinStayPolicy,
    "grid scan": heuristics.GridScanPolicy,
    "last point per color": heuristics.LastSeenPolicy,
}
# In Map every heuristic predicts from its sensations, so none is blind.
_GAZE_CATEGORIES: dict[str, tuple[Category, ...]] = {
    "Search-v0": ("blind", "memoryless", "blind", "script"),
    "Map-v0": ("memoryless", "memoryless", "script", "script"),
}

_ORACLE_RESOLUTION = 96  # of the lattice on which `SceneOracle` searches for its target
_PROBABILITY_SPACING = 1e-4  # between colors, so that each gives a distinct reward in Map


class SceneOracle:
    """An agent for Search and Map that knows the current scene, so bounds the return."""

    def __init__(self, env: GymEnv) -> None:
        self._env = get_task_env(env)
        self._points = lattice(_ORACLE_RESOLUTION, np)
        self.reset()

    def reset(self) -> None:
        """Discard the cached colors."""
        self._cached_stage: PreparedScene | None = None
        self._cached_colors = np.zeros(0, np.int32)

    def reseed(self, seed: int) -> None:
        """Do nothing: the oracle is deterministic."""

    def observe(self, point: object, sensation: object) -> None:
        """Do nothing: the oracle reads the scene instead."""

    def act(self, target: object = None) -> Float[np.ndarray, "2"]:
        """Return the nearest point that shows `target`, or else the current fixation."""
        now = self._env.state.now
        if target is None or now.stage.layers.sense_point(now.fixation) == target:
            return now.fixation
        target_points = self._points[self._get_lattice_colors(now.stage) == target]
        if len(target_points) == 0:
            return now.fixation
        squared_distances = ((target_points - now.fixation) ** 2).sum(axis=1)
        return target_points[squared_distances.argmin()]

    def expect(self, points: object) -> Float[np.ndarray, "n colors"]:
        """Return the true color at each point, as a one-hot row."""
        colors = survey(self._env.state.now.stage.scene, np.asarray(points))
        return np.eye(len(self._env.palette))[colors]

    def _get_lattice_colors(self, stage: PreparedScene) -> Int[np.ndarray, " cells"]:
        if stage is not self._cached_stage:
            self._cached_stage = stage
            self._cached_colors = survey(stage.scene, self._points)
        return self._cached_colors


class FrozenGazePolicy:
    """A policy for Map that never moves its gaze, and learns each probe's color from the reward."""

    def __init__(self, env: GymEnv) -> None:
        task = get_task_env(env).task
        assert isinstance(task, Map)
        self._task = task
        self._colors = np.arange(len(task.palette))
        self._agent = NearestFixationAgent(len(task.palette), NearestFixationSettings())
        self.reset()

    def reset(self) -> None:
        """Forget the episode."""
        self._agent.reset()
        self._previous_prediction: tuple[np.ndarray, np.ndarray] | None = None

    def record_reward(self, reward: float) -> None:
        """Store the color at the previous probe for which the prediction earns `reward`."""
        if self._previous_prediction is None:
            return
        probe, probabilities = self._previous_prediction
        scores = [self._task.score_prediction(probabilities, color) for color in self._colors]
        self._agent.observe(probe, abs(np.array(scores) - reward).argmin())

    def __call__(self, observation: Observation) -> Float[np.ndarray, " size"]:
        (probabilities,) = self._agent.expect(observation["probe"][None])
        probabilities = np.float32(probabilities + _PROBABILITY_SPACING * self._colors)
        self._previous_prediction = observation["probe"], probabilities
        return np.concatenate([np.zeros(2, np.float32), probabilities])


def get_baselines(env: GymEnv, mind: Mind | None) -> dict[str, Baseline]:
    """Return the baselines of a task, by name, except `MATCHED_RANDOM_NAME`.

    Args:
        env: An environment of the task.
        mind: The model of the planners. If it is None, they are omitted. Think has its own.
    """
    task_name = get_task_env(env).task_name
    if is_think_env(env):
        return think_baselines.get_baselines(env, mind)
    if task_name not in _GAZE_CATEGORIES:
        return task_baselines.get_baselines(env, mind)
    baselines = {}
    if task_name == "Map-v0":
        baselines["prior"] = Baseline(_build_prior_policy, "idle")
        baselines["frozen gaze"] = Baseline(FrozenGazePolicy, "script")
    categories = _GAZE_CATEGORIES[task_name]
    for (name, build_agent), category in zip(_GAZE_HEURISTICS.items(), categories, strict=True):
        baselines[name] = Baseline(partial(_build_heuristic_policy, build_agent), category)
    if mind is not None:
        first_order_factory = partial(_build_first_order_policy, mind)
        baselines[FIRST_ORDER_PLANNER_NAME] = Baseline(first_order_factory, "first_order")
        baselines[METACOGNITIVE_PLANNER_NAME] = Baseline(mind.policy, "metacognitive")
    return baselines | {ORACLE_NAME: Baseline(_build_oracle_policy, "oracle")}


def build_baseline(name: str | None, env: GymEnv, mind: Mind | None) -> tuple[str, PolicyFunction]:
    """Build one of the baselines from `get_baselines(env, mind)`.

    Args:
        name: The baseline's name or a unique prefix of it, in any case. Hyphens, underscores and
            spaces are equivalent. None selects the metacognitive agent.
        env: The environment in which the policy will act.
        mind: The planners' model.

    Returns:
        The full name and the policy.

    Raises:
        InputError: If `name` matches no baseline, or several.
    """
    baselines = get_baselines(env, mind)
    if name:
        prefix = _normalize_name(name)
        matches = [known for known in baselines if _normalize_name(known).startswith(prefix)]
        matches = [known for known in matches if _normalize_name(known) == prefix] or matches
    else:
        matches = [known for known in baselines if baselines[known].category == "metacognitive"][:1]
    if len(matches) != 1:
        raise InputError(f"unknown baseline {name!r}: choose one of {'; '.join(baselines)}")
    (full_name,) = matches
    return full_name, baselines[full_name].factory(env)


def _normalize_name(name: str) -> str:
    return re.sub(r"[-_ ]+", " ", name.lower())


def _build_prior_policy(env: GymEnv) -> PolicyFunction:
    """Build the policy for Map whose action is all zeros, which predicts the prior."""
    return lambda _: np.zeros(env.action_space.shape or (), np.float32)


def _build_heuristic_policy(
    build_agent: Callable[[int], ResettableAgent], env: GymEnv
) -> AgentPolicy:
    task_env = get_task_env(env)
    return AgentPolicy(build_agent(len(task_env.palette)), task_env.task.sensor)


def _build_first_order_policy(mind: Mind, env: GymEnv) -> AgentPolicy:
    """Build the policy of an agent that updates F by gradient descent, without M."""
    return AgentPolicy(task_baselines.build_first_order_agent(mind), get_task_env(env).task.sensor)


def _build_oracle_policy(env: GymEnv) -> AgentPolicy:
    return AgentPolicy(SceneOracle(env), get_task_env(env).task.sensor)
