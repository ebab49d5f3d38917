"""The scripted scenes of the demo and of reports, and the recording of an agent in them."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, PRNGKeyArray

from secondsight.api.mind import Mind
from secondsight.core.constants import EditKind
from secondsight.core.edits import Add, Move, Operator, Recolor, Remove, decode
from secondsight.core.errors import InputError
from secondsight.core.palette import Palette
from secondsight.envs.scene import Polygon, Scene
from secondsight.envs.worlds import World, sample_scene
from secondsight.forward_models.family import Belief
from secondsight.sim.cases import FULL_FIXATION_COUNT, sample_visible_edit
from secondsight.sim.episode import MAX_EPISODE_STEPS, Episode
from secondsight.sim.episode_schema import NO_INDEX
from secondsight.sim.recording import RecordEpisodes
from secondsight.sim.rollouts import make_episodic_env

_STEPS_AFTER_LAST_CHANGE = 40
_UNSCRIPTED_STEP_COUNT = 200

_sample_scene_jit = jax.jit(sample_scene)
_sample_visible_edit_jit = jax.jit(sample_visible_edit)


def build_demo_scene() -> Scene:
    """Build a scene of three separate polygons, scripted with one change of each kind."""
    polygons = [
        Polygon("red", [(-0.85, 0.2), (-0.1, 0.25), (-0.2, 0.8), (-0.75, 0.85)]),
        Polygon("green", [(0.2, 0.45), (0.5, 0.15), (0.85, 0.35), (0.8, 0.75), (0.4, 0.85)]),
        Polygon("yellow", [(-0.85, -0.8), (-0.1, -0.7), (-0.25, -0.2), (-0.7, -0.25)]),
    ]
    changes: list[tuple[int, Operator]] = [
        (8, Recolor((-0.5, 0.5), "blue")),
        (40, Remove((0.55, 0.5))),
        (72, Move((-0.5, -0.5), (0.55, 0.05))),
        (120, Add([(0.2, 0.2), (0.85, 0.15), (0.8, 0.8), (0.35, 0.7)], "purple")),
    ]
    return Scene(polygons, changes=changes)


def sample_scripted_scene(key: PRNGKeyArray, palette: Palette, *, change_interval: int) -> Scene:
    """Sample a scene of four polygons, scripted with one visible change of each kind.

    Args:
        key: Determines the scene and its changes.
        palette: The scene's colors. With only one foreground color, there is no recoloring.
        change_interval: The number of fixations before each change.
    """
    world = World(len(palette), polygon_count_range=(4, 4))
    foreground_color_count = len(palette) - 1
    # Polygons of one color merge into one shape, which would make the pictures hard to follow.
    distinct_colors = 1 + jnp.arange(world.slot_count) % foreground_color_count
    initial_scene = _sample_scene_jit(key, world)._replace(colors=distinct_colors)
    kinds = [EditKind.MOVE, EditKind.ADD, EditKind.REMOVE]
    if foreground_color_count > 1:
        kinds.insert(0, EditKind.RECOLOR)

    scene = initial_scene
    changes = []
    for change_number, kind in enumerate(kinds, start=1):
        while True:
            key, edit_key = jax.random.split(key)
            edit, edited_scene = _sample_visible_edit_jit(edit_key, scene, world)
            if edit.kind == kind:
                break
        scene = edited_scene
        changes.append((change_number * change_interval, decode(edit, palette)))
    return Scene(Scene.from_arrays(initial_scene, palette).polygons, palette, changes)


def sample_initial_points() -> Float[np.ndarray, "n 2"]:
    """Return the uniform points from which a scene is first learned. They are always the same."""
    return np.random.default_rng(0).uniform(-1, 1, (FULL_FIXATION_COUNT, 2))


def learn_scene(mind: Mind, scene: Scene) -> Belief:
    """Learn a belief about `scene` from its true colors at `sample_initial_points()`."""
    points = sample_initial_points()
    return mind.learn(points, scene.sense(points))


def count_demo_steps(scene: Scene) -> int:
    """Return the number of fixations in a demo of `scene`, which covers its whole script.

    Raises:
        InputError: If the script is longer than an episode file.
    """
    if not scene.changes:
        return _UNSCRIPTED_STEP_COUNT
    last_step, _ = scene.changes[-1]
    if last_step >= MAX_EPISODE_STEPS:
        raise InputError(
            f"the scene has a change at step {last_step:,}, but an episode file holds only "
            f"{MAX_EPISODE_STEPS:,} fixations"
        )
    return min(last_step + _STEPS_AFTER_LAST_CHANGE, MAX_EPISODE_STEPS)


def record_demo_episode(mind: Mind, scene: Scene, *, seed: int = 0) -> Episode:
    """Record the metacognitive agent, which first learns `scene` and then tracks its changes.

    Args:
        mind: Supplies the agent, and explains the changes of its belief.
        scene: The initial scene, with its script if it has one.
        seed: The seed of the agent and of the environment.

    Returns:
        The episode. The agent fixates to learn, so its steps have no targets or rewards.
    """
    step_count = count_demo_steps(scene)
    agent = mind.agent(learn_scene(mind, scene), seed)
    # RecordEpisodes starts a new episode at the time limit, so the limit must cover the script.
    task_env = make_episodic_env("Search-v0", scene=scene, max_episode_steps=step_count)
    env = RecordEpisodes(task_env, None, name="metacognitive", robot=agent, mind=mind)
    observation, _ = env.reset(seed=seed)
    for _ in range(step_count - 1):
        agent.observe(observation["fixation"], observation["sensation"])
        observation, *_ = env.step(agent.act())
    episode = env.episode
    steps = [step._replace(target=NO_INDEX, reward=0.0) for step in episode.steps]
    return episode._replace(steps=steps)
