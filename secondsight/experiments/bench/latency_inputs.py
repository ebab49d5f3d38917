"""Random inputs for the latency cases. They are unseeded, so each process times new inputs."""

from functools import cache
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from secondsight.api.mind import Mind
from secondsight.core.edits import Move
from secondsight.core.validation import MAX_SEED
from secondsight.envs.scene import Polygon, Scene
from secondsight.forward_models.family import Belief

BELIEF_FIXATION_COUNT = 4000
MAX_MOVE_COORDINATE = 0.5
MAX_GOAL_COORDINATE = 0.8
SQUARE_HALF_SIDE = 0.1
FOREGROUND_COLOR_COUNT = 6

TRIALS_PER_SUBJECT = 500
TRIAL_ACCURACY = 0.75
TRIAL_CSV_HEADER = ("Subj_idx", "Stimulus", "Response", "Confidence")

_UNIT_SQUARE = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])
_rng = np.random.default_rng()


class SharedInputs(NamedTuple):
    """The inputs that all cases of a process share.

    Attributes:
        mind: The shipped model.
        scene: A random scene.
        belief: The mind's fit to that scene.
        move: A random move of the scene's front polygon.
    """

    mind: Mind
    scene: Scene
    belief: Belief
    move: Move


@cache
def get_shared_inputs() -> SharedInputs:
    """Return the shared inputs, which the first call loads and samples."""
    mind = Mind.load()
    scene = Scene.random(_rng.integers(MAX_SEED, endpoint=True))
    belief = mind.learn(*sample_observations(scene, BELIEF_FIXATION_COUNT))
    move = Move(compute_front_center(scene), MAX_MOVE_COORDINATE * sample_points(1)[0])
    return SharedInputs(mind, scene, belief, move)


def compute_front_center(scene: Scene) -> Float[np.ndarray, "2"]:
    """Return the mean vertex of the scene's front polygon, clipped to the field."""
    vertices = np.array(scene.polygons[-1].vertices)
    return vertices.mean(axis=0).clip(-1, 1)


def sample_points(count: int) -> Float[np.ndarray, "count 2"]:
    """Return points that are uniform over the field."""
    return _rng.uniform(-1, 1, (count, 2)).astype(np.float32)


def sample_goal() -> Float[np.ndarray, "2"]:
    """Return a point for `solve`, away from the field's border."""
    return MAX_GOAL_COORDINATE * sample_points(1)[0]


def sample_observations(scene: Scene, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return `count` uniform points and the scene's sensation at each."""
    points = sample_points(count)
    return points, scene.sense(points)


def sample_square_scene(polygon_count: int) -> Scene:
    """Return a scene of small squares at uniform positions, whose colors cycle."""
    polygons = [
        Polygon(1 + index % FOREGROUND_COLOR_COUNT, build_square(center, SQUARE_HALF_SIDE))
        for index, center in enumerate(sample_points(polygon_count))
    ]
    return Scene(polygons)


def build_square(center: Float[np.ndarray, "2"], half_side: float) -> Float[np.ndarray, "4 2"]:
    """Return the vertices of an axis-aligned square."""
    return center + half_side * _UNIT_SQUARE


def find_absent_color(scene: Scene) -> str:
    """Return the name of a foreground color that no polygon of the scene has."""
    _, *foreground_names = scene.palette.names
    return min(set(foreground_names) - {polygon.color for polygon in scene.polygons})


def sample_trial_rows(trial_count: int) -> list[list[int]]:
    """Return two-choice trials with ratings from 1 to 4, as rows under `TRIAL_CSV_HEADER`."""
    subjects = np.arange(trial_count) // TRIALS_PER_SUBJECT
    stimuli = _rng.integers(2, size=trial_count)
    is_correct = _rng.random(trial_count) < TRIAL_ACCURACY
    responses = np.where(is_correct, stimuli, 1 - stimuli)
    ratings = _rng.integers(1, 4, trial_count) + is_correct
    return np.column_stack([subjects, stimuli, responses, ratings]).tolist()
