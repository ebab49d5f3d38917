"""`ss.RecordEpisodes`: a Gymnasium wrapper that records the episodes of any agent."""

from os import PathLike
from typing import Any, SupportsFloat

import gymnasium
import jax
import numpy as np
from gymnasium.utils import RecordConstructorArgs
from jaxtyping import Float

from secondsight.api.agent import StatefulAgent
from secondsight.api.external_agent import Predictor
from secondsight.api.mind import Mind
from secondsight.api.policy import check_palette
from secondsight.core.errors import InputError
from secondsight.core.outputs import create_numbered_file, remove_on_failure
from secondsight.core.validation import implements_protocol, validate_path
from secondsight.envs.adapter_checks import validate_actions
from secondsight.envs.rearrange import Rearrange, apply_operation
from secondsight.envs.single import TaskEnv
from secondsight.envs.step_summary import StepSummary, summarize_step
from secondsight.envs.task import EnvState, Observation
from secondsight.forward_models.family import Belief
from secondsight.sim.belief_tracking import BeliefHolder, BeliefTracker, SnapshotScorer
from secondsight.sim.episode import MAX_EPISODE_STEPS, Episode, EpisodeStep
from secondsight.sim.episode_schema import NO_INDEX
from secondsight.sim.rollouts import get_task_env
from secondsight.sim.think import Think


class RecordEpisodes(gymnasium.Wrapper, RecordConstructorArgs):
    """Saves each episode in a directory, as the next of episode-1.npz, episode-2.npz and so on.

    An episode is saved at its time limit, at the next `reset`, or at `close`. One that is longer
    than `MAX_EPISODE_STEPS` continues in a new file.
    """

    def __init__(
        self,
        env: object,
        folder: str | PathLike[str] | None,
        name: str = "agent",
        robot: object = None,
        mind: Mind | None = None,
    ) -> None:
        """Wrap `env`. If it has already been reset, recording starts at its current state.

        Args:
            env: One secondsight environment, which may have other wrappers.
            folder: The output directory, or None to keep only the latest `episode`, in memory.
            name: The agent's name, which replays show.
            robot: An agent with `expect(points)`, whose beliefs are then recorded. In Think it
                defaults to the task's own agent.
            mind: Explains the changes of `robot.belief`, which are then recorded too.

        Raises:
            InputError: If an argument lacks what it needs, or the palettes differ.
        """
        if not isinstance(env, gymnasium.Env) or not isinstance(env.unwrapped, TaskEnv):
            raise InputError(f"env must be one secondsight environment, got {env!r}")
        agent = _validate_agent(env, robot, mind)
        arguments: dict[str, Any] = {"folder": folder, "name": name, "robot": robot, "mind": mind}
        RecordConstructorArgs.__init__(self, _disable_deepcopy=True, **arguments)
        gymnasium.Wrapper.__init__(self, env)
        self._task_env = get_task_env(env)
        task = self._task_env.task
        if agent is None and isinstance(task, Think) and task.provenance is not None:
            mind = Mind.load(task.provenance.directory, env.get_wrapper_attr("palette"))
            agent = _ThinkAgentView(self._task_env, mind)
        self._agent_name = str(name)
        self._agent = agent
        self._mind = mind
        self._scorer = SnapshotScorer()

        self._output_directory = None
        if folder is not None:
            # The path is absolute so that a later change of working directory does not redirect it.
            self._output_directory = validate_path(folder, "folder").absolute()
            self._output_directory.mkdir(parents=True, exist_ok=True)

        self._steps: list[EpisodeStep] = []
        self._about: dict[str, object] = {}
        self._tracker: BeliefTracker | None = None
        self._has_unsaved_steps = False
        self._has_been_called = False  # whether `reset` or `step` has
        # The inner environment's state and step counter when they were last recorded.
        self._recorded_state: object = None
        self._recorded_step = 0
        self._final_step: int | None = None  # the step counter at the time limit, once reached
        if self._task_env.state is not None:
            self._start_episode(seed=None)

    @property
    def episode(self) -> Episode:
        """The latest episode so far. The agent has not yet observed its last fixation."""
        return Episode(list(self._steps), self._task_env.palette, self._about)

    def reset(
        self, *, seed: Any = None, options: Any = None
    ) -> tuple[Observation, dict[str, object]]:
        """Reset the inner environment, save any unsaved episode, and start recording a new one."""
        result = self.env.reset(seed=seed, options=options)
        self._has_been_called = True
        self._start_episode(seed=None if seed is None else int(seed))
        return result

    def step(
        self, action: object
    ) -> tuple[Observation, SupportsFloat, bool, bool, dict[str, object]]:
        """Step the inner environment, and record the fixation.

        Raises:
            InputError: If a wrapper inside this one took several steps.
        """
        if self._has_missed_start():
            self._start_episode(seed=None)
        target = self._get_target()
        previous_state = self._task_env.state
        result = self.env.step(action)
        _, reward, terminated, truncated, _ = result
        if self._env_state.step == 0:  # a wrapper inside this one has reset the environment
            self._start_episode(seed=None)
            return result

        self._recorded_step += 1
        if self._env_state.step != self._recorded_step:
            raise InputError(
                "RecordEpisodes must see every step: put it inside any wrapper that repeats actions"
            )
        self._recorded_state = self._task_env.state
        self._has_been_called = True
        summary = self._summarize_action(previous_state, action)
        step = self._build_step(target=target, reward=float(reward))
        self._append_step(step._replace(summary=summary))
        if self._env_state.changed:
            self._scene = jax.device_get(self._env_state.stage.scene)
        if (terminated or truncated) and self._final_step is None:
            self._final_step = self._recorded_step
            self._save_episode()
        return result

    def close(self) -> None:
        """Save any unsaved episode, and close the inner environment."""
        self._save_episode()
        super().close()

    @property
    def _env_state(self) -> EnvState:
        return self._task_env.state.now

    def _has_missed_start(self) -> bool:
        """Return whether the inner environment was reset directly, or stepped before first use."""
        if self._task_env.state is self._recorded_state:
            return False
        return bool(self._env_state.step == 0) or not self._has_been_called

    def _summarize_action(self, previous_state: Any, action: object) -> StepSummary | None:
        """Describe `action`, and record the scene that it has edited, if any."""
        task_env = self._task_env
        if self.env.action_space is not task_env.action_space:  # an inner wrapper converts actions
            if isinstance(task_env.task, Rearrange):
                raise InputError(
                    "RecordEpisodes must see the actions of Rearrange: put it inside any wrapper "
                    "that converts actions"
                )
            return None
        checked_action = np.asarray(validate_actions(action, task_env.action_space))
        summary = summarize_step(task_env.task, previous_state, checked_action)
        if summary is not None and summary.edits_scene:
            now = previous_state.now
            self._scene = apply_operation(now.stage, now.fixation, checked_action)
        return summary

    def _get_target(self) -> int:
        state = self._task_env.state
        # Before the first reset there is no state, and the inner `step` raises the error.
        target = None if state is None else self._task_env.task.get_target(state)
        return NO_INDEX if target is None else int(target)

    def _start_episode(self, *, seed: int | None) -> None:
        self._save_episode()
        self._about = {"agent": self._agent_name, "seed": seed, "explained": self._mind is not None}
        if isinstance(self._agent, _ThinkAgentView):
            self._about["task_robot"] = True
        if self._agent is not None:
            color_count = len(self._task_env.palette)
            self._tracker = BeliefTracker(self._agent, color_count=color_count, mind=self._mind)
        self._scene = jax.device_get(self._env_state.stage.scene)
        self._recorded_state = self._task_env.state
        self._recorded_step = int(self._env_state.step)
        self._final_step = None
        self._steps = []
        # After a change, the scene that the current fixation sensed is no longer available.
        if not self._env_state.changed:
            self._steps.append(self._build_step(target=NO_INDEX, reward=0.0))

    def _build_step(self, *, target: int, reward: float) -> EpisodeStep:
        """Describe the latest fixation. Of a larger fovea, only the center is recorded."""
        sensations = np.ravel(self._env_state.sensation)
        center_sensation = int(sensations[len(sensations) // 2])
        point = np.array(self._env_state.fixation)
        return EpisodeStep(self._scene, point, center_sensation, target, reward)

    def _append_step(self, step: EpisodeStep) -> None:
        if self._tracker is not None:
            # The agent observes a fixation after `step` returns, so this snapshot belongs to the
            # previous step. The new step has a copy of it until the next call replaces that.
            snapshot = self._tracker.take_snapshot()
            if self._steps:
                self._steps[-1] = self._scorer.attach_snapshot(self._steps[-1], snapshot)
            self._tracker.record_surprisal(step.point, step.sensation)
            snapshot = snapshot._replace(surprisal=self._tracker.surprisal)
            step = self._scorer.attach_snapshot(step, snapshot)
        # Any steps past the time limit go in a file of their own.
        is_first_after_limit = self._recorded_step - 1 == self._final_step
        if len(self._steps) == MAX_EPISODE_STEPS or is_first_after_limit:
            self._save_episode()
            self._steps = []
        self._steps.append(step)
        self._has_unsaved_steps = True

    def _save_episode(self) -> None:
        if self._has_unsaved_steps and self._output_directory is not None:
            path = create_numbered_file(self._output_directory, "episode", ".npz")
            with remove_on_failure([path]):
                self.episode.save(path)
        self._has_unsaved_steps = False


class _ThinkAgentView:
    """Presents the agent inside a Think environment as a `Predictor` and a `BeliefHolder`."""

    def __init__(self, env: TaskEnv, mind: Mind) -> None:
        self._env = env
        self._mind = mind

    @property
    def belief(self) -> Belief:
        return self._env.state.agent_state.belief

    def expect(self, points: object) -> Float[np.ndarray, "n colors"]:
        return self._mind.expect(self.belief, points)


def _validate_agent(env: gymnasium.Env, robot: object, mind: Mind | None) -> Predictor | None:
    """Return `robot`, or raise `InputError` if it and `mind` cannot be recorded in `env`."""
    agent = robot if implements_protocol(robot, Predictor) else None
    if robot is not None and agent is None:
        raise InputError(f"robot must have an expect(points) method, got {robot!r:.80}")
    if mind is not None and not implements_protocol(robot, BeliefHolder):
        raise InputError(f"mind= explains robot.belief, so robot must have one, got {robot!r:.80}")
    for palette_owner in robot, mind:
        if isinstance(palette_owner, StatefulAgent | Mind):
            check_palette(env, palette_owner.palette)
    return agent
