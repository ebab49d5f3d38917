"""The jobs that produce or show single episodes: `demo`, `record`, `replay` and `play`."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Protocol, runtime_checkable

from secondsight.agents.ppo.policy import PpoPolicy
from secondsight.api.agent import StatefulAgent
from secondsight.api.external_agent import Predictor
from secondsight.api.mind import Mind
from secondsight.api.network_diagram import has_units
from secondsight.core.errors import InputError
from secondsight.core.outputs import remove_on_failure, reserve_directory, reserve_file
from secondsight.core.validation import MAX_SEED, implements_protocol, validate_integer
from secondsight.envs.scene import Scene
from secondsight.experiments.agent_factories import load_agent_factory
from secondsight.experiments.rl_settings import RecordSettings
from secondsight.metacog import model_file
from secondsight.sim import rollouts
from secondsight.sim.baselines import DEFAULT_POLICY_NAMES, build_baseline
from secondsight.sim.belief_tracking import add_observer_beliefs
from secondsight.sim.demo import build_demo_scene, record_demo_episode
from secondsight.sim.episode import MAX_EPISODE_STEPS, Episode
from secondsight.sim.recording import RecordEpisodes
from secondsight.viewer import video, window
from secondsight.viewer.agent_process import AgentClient
from secondsight.viewer.play import PlayWindow

MAX_REPLAY_EPISODES = 2


@runtime_checkable
class AgentWrapper(Protocol):
    """A policy that delegates to the agent `robot`, as the result of `Mind.policy` does."""

    @property
    def robot(self) -> object:
        """The agent whose belief a recording shows."""


def write_demo(
    directory: Path | None, *, run_directory: Path | None, scene_path: Path | None, seed: int
) -> tuple[Path, Episode]:
    """Record the metacognitive agent in a changing scene, and write the episode and its GIF.

    Args:
        directory: A new or empty directory, or None for the next numbered one in `demos`.
        run_directory: The agent's model, or None for the shipped model.
        scene_path: A scene file, or None for the built-in demo scene.
        seed: Determines the agent's fixations.

    Returns:
        The output directory and the episode.
    """
    scene = Scene.load(scene_path) if scene_path else build_demo_scene()
    mind = Mind.load(run_directory, scene.palette)
    seed = validate_integer(seed, "seed", maximum=MAX_SEED)
    with (
        reserve_directory(directory, default_root=Path("demos")) as directory,
        remove_on_failure([directory / video.EPISODE_FILE, directory / video.REPLAY_FILE]),
    ):
        episode = record_demo_episode(mind, scene, seed=seed)
        video.save_episode_and_replay(directory, episode)
    return directory, episode


def write_episode(path: Path, settings: RecordSettings) -> Episode:
    """Record one episode of a baseline, a PPO policy or a user's agent, as a new `.npz` file."""
    with reserve_file(path, ".npz"):
        episode = _record_episode(settings)
        episode.save(path)
    return episode


def load_replay_episodes(paths: Sequence[Path], run_directory: Path | None) -> list[Episode]:
    """Load episodes for display.

    An episode that was recorded without beliefs gets those of an observer who makes the same
    fixations, if the model can be loaded with the episode's palette.

    Args:
        paths: One or two episode files, or directories that hold `episode.npz`.
        run_directory: The observer's model, or None for the shipped model.

    Raises:
        InputError: If a file or the model is invalid, or `run_directory` would have no effect.
    """
    if len(paths) > MAX_REPLAY_EPISODES:
        raise InputError(f"replay shows one episode or two, got {len(paths)}")
    _read_model_description(run_directory)  # refuses an invalid directory even if it is unused
    episodes = [
        Episode.load(path / video.EPISODE_FILE if path.is_dir() else path) for path in paths
    ]
    if run_directory and all(map(_has_beliefs, episodes)):
        raise InputError("--run has no effect on episodes that were recorded with beliefs")
    return [_add_missing_beliefs(episode, run_directory) for episode in episodes]


def run_play_session(scene_path: Path | None, run_directory: Path | None) -> None:
    """Open the interactive window. The agent's subprocess ends when the window closes.

    Args:
        scene_path: The initial scene, or None for the demo's scene without its scripted changes.
        run_directory: The agent's model, or None for the shipped model.
    """
    scene = Scene.load(scene_path) if scene_path else Scene(build_demo_scene().polygons)
    description = _read_model_description(run_directory)
    model_file.check_palette_supported(description.settings, scene.palette)
    window.require_display()
    with closing(AgentClient(run_directory, scene)) as client:
        window.run_window(PlayWindow(scene, client, has_units=has_units(description.family)))


def _record_episode(settings: RecordSettings) -> Episode:
    # An episode file also holds the initial fixation, which is not a step.
    if settings.env.max_episode_steps >= MAX_EPISODE_STEPS:
        raise InputError(
            f"--env.max-episode-steps must be below {MAX_EPISODE_STEPS:,} for an episode file, "
            f"got {settings.env.max_episode_steps:,}"
        )
    env, mind = rollouts.make_env_and_mind(
        settings.task, run=settings.run, split=settings.split, **settings.env.get_task_options()
    )
    if settings.agent:
        name = settings.agent
        policy = load_agent_factory(settings.agent, parameters=("env",))(env)
    elif settings.ppo:
        name = settings.ppo
        policy = PpoPolicy.load(settings.ppo)
    else:
        name, policy = build_baseline(settings.policy, env, mind)

    agent = policy.robot if implements_protocol(policy, AgentWrapper) else policy
    # A scripted baseline also has `expect`, but its votes are not a belief.
    has_belief = isinstance(agent, StatefulAgent) or (
        settings.agent and implements_protocol(agent, Predictor)
    )
    # Only the metacognitive agent has an M with which to explain its belief's changes.
    explaining_mind = mind if has_belief and name in DEFAULT_POLICY_NAMES else None
    recorder = RecordEpisodes(
        env, None, name=name, robot=agent if has_belief else None, mind=explaining_mind
    )
    rollouts.run_episode(recorder, policy, settings.seed)
    return recorder.episode


def _add_missing_beliefs(episode: Episode, run_directory: Path | None) -> Episode:
    if _has_beliefs(episode):
        return episode
    mind = rollouts.load_compatible_mind(episode.palette, run_directory)
    return add_observer_beliefs(episode, mind) if mind else episode


def _has_beliefs(episode: Episode) -> bool:
    return episode.steps[0].snapshot is not None


def _read_model_description(run_directory: Path | None) -> model_file.ModelDescription:
    return model_file.read_model_description(model_file.resolve_model_directory(run_directory))
