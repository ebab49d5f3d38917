"""Baseline policies in NumPy: gaze heuristics for Search and Map, and fixed rules for Think."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple, SupportsInt

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from secondsight.agents.controlled import UpdateAction
from secondsight.core.geometry import build_mesh_points
from secondsight.core.palette import BACKGROUND

Point = Float[np.ndarray, "2"]

SCAN_RESOLUTION = 5
SCAN_EXTENT = 0.68
SCAN_STRIDE = 7  # coprime to the number of points, and never moves between neighbors
JITTER_FRACTION = 0.99  # of half the distance between the scan's points
VOTE_BANDWIDTH = 0.14
PRIOR_VOTE_WEIGHT = 0.15  # relative to one fixation at the queried point
SAME_POINT_TOLERANCE = 1e-4
SURPRISE_THRESHOLD = 0.3  # on the observation `surprise`


def _build_scan_path() -> Float[np.ndarray, "n 2"]:
    coordinates = np.linspace(-SCAN_EXTENT, SCAN_EXTENT, SCAN_RESOLUTION, dtype=np.float32)
    points = build_mesh_points(coordinates)
    return points[np.arange(len(points)) * SCAN_STRIDE % len(points)]


_SCAN_PATH = _build_scan_path()


class _Fixation(NamedTuple):
    point: Point
    sensation: int


class RandomPolicy:
    """Fixates uniformly at random, and remembers only its latest fixation.

    The other gaze heuristics override `act`, and `get_memory_key` to remember more.

    Attributes:
        color_count: The size of the palette.
    """

    def __init__(self, color_count: int) -> None:
        self.color_count = color_count
        self.reseed(0)
        self.reset()

    def reset(self) -> None:
        """Forget the episode."""
        self._memory: dict[Hashable, _Fixation] = {}
        self._latest = _Fixation(np.zeros(2), BACKGROUND)

    def reseed(self, seed: int) -> None:
        """Make all later random choices depend only on `seed`."""
        self._rng = np.random.default_rng(seed)

    def get_memory_key(self, point: Point, sensation: int) -> Hashable:
        """Return the key of a fixation in the memory, where it replaces any with the same key."""
        return None

    def observe(self, point: ArrayLike, sensation: SupportsInt) -> None:
        """Store a fixation in the memory."""
        fixation = _Fixation(np.asarray(point), int(sensation))
        self._latest = fixation
        self._memory[self.get_memory_key(fixation.point, fixation.sensation)] = fixation

    def act(self, target: SupportsInt | None = None) -> Point:
        """Sample a point uniformly, whatever the color index `target`."""
        return self._rng.uniform(-1, 1, 2)

    def expect(self, points: ArrayLike) -> Float[np.ndarray, "n colors"]:
        """Return the nearby fixations' votes for each color. The rest of 1 stands for the prior."""
        memory_points = np.array([fixation.point for fixation in self._memory.values()])
        sensations = np.array([fixation.sensation for fixation in self._memory.values()])
        squared_distances = ((np.asarray(points)[:, None] - memory_points) ** 2).sum(axis=2)
        weights = np.exp(-0.5 * squared_distances / VOTE_BANDWIDTH**2)
        votes = weights @ np.eye(self.color_count)[sensations]
        return votes / (weights.sum(axis=1, keepdims=True) + PRIOR_VOTE_WEIGHT)


class WinStayPolicy(RandomPolicy):
    """Repeats a fixation that found the previous or the current target, and is otherwise random."""

    def reset(self) -> None:
        """Forget the episode."""
        super().reset()
        self._previous_target: SupportsInt | None = None

    def act(self, target: SupportsInt | None = None) -> Point:
        """Return the latest point or a random one."""
        should_stay = self._latest.sensation in (self._previous_target, target)
        self._previous_target = target
        return self._latest.point if should_stay else super().act()


class GridScanPolicy(RandomPolicy):
    """Cycles through a grid of points, and remembers one fixation for each of them."""

    def reset(self) -> None:
        """Forget the episode, and return to the start of the path."""
        super().reset()
        self._path_index = 0

    def get_memory_key(self, point: Point, sensation: int) -> int:
        """Return the index of the path's nearest point."""
        return _find_nearest_path_index(point)

    def act(self, target: SupportsInt | None = None) -> Point:
        """Return the path's next point, whatever the target."""
        # A limited saccade may not have reached the current point yet.
        if _find_nearest_path_index(self._latest.point) == self._path_index:
            self._path_index = (self._path_index + 1) % len(_SCAN_PATH)
        return _SCAN_PATH[self._path_index]


class LastSeenPolicy(RandomPolicy):
    """Returns to the point where it last sensed the target, and otherwise scans a grid."""

    def reset(self) -> None:
        """Forget the episode."""
        super().reset()
        self._scan_policy = GridScanPolicy(self.color_count)

    def get_memory_key(self, point: Point, sensation: int) -> int:
        """Return the color, so that the memory has one point for each."""
        return sensation

    def observe(self, point: ArrayLike, sensation: SupportsInt) -> None:
        """Store a fixation, and forget any other color that was sensed at the same point."""
        self._memory = {
            color: fixation
            for color, fixation in self._memory.items()
            if abs(fixation.point - np.asarray(point)).max() > SAME_POINT_TOLERANCE
        }
        super().observe(point, sensation)
        self._scan_policy.observe(point, sensation)

    def act(self, target: SupportsInt | None = None) -> Point:
        """Return the remembered point of the color index `target`, or the scan's next point."""
        if target is not None and int(target) in self._memory:
            return self._memory[int(target)].point
        # The jitter finds objects that lie between the scan's points.
        jitter = self._rng.uniform(-1, 1, 2) * JITTER_FRACTION * SCAN_EXTENT / (SCAN_RESOLUTION - 1)
        return self._scan_policy.act() + jitter


def _find_nearest_path_index(point: Point) -> int:
    return int(((_SCAN_PATH - point) ** 2).sum(axis=1).argmin())


ThinkObservation = Mapping[str, ArrayLike]
ThinkPolicy = Callable[[ThinkObservation], int]
"""A function from an observation of Think to the value of an `UpdateAction`."""


def build_constant_policy(action: int) -> ThinkPolicy:
    """Return the policy that always takes `action`."""
    return lambda _: int(action)


class RandomThinkPolicy:
    """A `ThinkPolicy` that samples each action with a fixed probability, by default the same."""

    def __init__(self, probabilities: Sequence[float] | np.ndarray | None = None) -> None:
        self._probabilities = probabilities
        self.reseed(0)

    def reseed(self, seed: int) -> None:
        """Make all later actions depend only on `seed`."""
        self._rng = np.random.default_rng(seed)

    def __call__(self, observation: ThinkObservation) -> int:
        """Sample an action, whatever the observation."""
        return int(self._rng.choice(len(UpdateAction), p=self._probabilities))


def revise_after_detection(
    observation: ThinkObservation, *, default_action: int = UpdateAction.LEARN
) -> int:
    """Revise in an open evidence window, as the default agent does, or take `default_action`."""
    is_window_open = np.asarray(observation["inquiry"])[0] > 0
    return int(UpdateAction.REVISE if is_window_open else default_action)


def revise_on_surprise(
    observation: ThinkObservation, *, default_action: int = UpdateAction.LEARN
) -> int:
    """Revise after a sensation that had a very low probability, or take `default_action`."""
    is_surprised = np.asarray(observation["surprise"])[0] > SURPRISE_THRESHOLD
    return int(UpdateAction.REVISE if is_surprised else default_action)
