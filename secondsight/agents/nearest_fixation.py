"""A script with memory and no model: it predicts by a vote of the nearest remembered fixations."""

from dataclasses import dataclass
from typing import SupportsInt

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from secondsight.core.edits import Move, Remove
from secondsight.core.geometry import lattice
from secondsight.core.palette import BACKGROUND

MEMORY_SIZE = 512

_CANDIDATE_RESOLUTION = 16
_CANDIDATES = lattice(_CANDIDATE_RESOLUTION, np)
_AGE_UNIT = 16
_INITIAL_AGE = 48.0
_COVERAGE_RADIUS = 0.2
_NOVELTY_DISTANCE = 0.1  # a candidate nearer than this to a fixation tells less about an edge
_INTERIOR_FRACTION = 0.9  # of the field, outside which few objects have their centers
_LINK_DISTANCE = 0.3  # fixations of one color that are nearer than this lie on one object
_OUTLINE_DISTANCE = 0.15  # background fixations this near to a moved object outline it


@dataclass(frozen=True)
class NearestFixationSettings:
    """The parameters of a `NearestFixationAgent`. Distances are in field coordinates.

    Attributes:
        bandwidth: The distance over which a vote falls by a factor of e.
        background_distance: The prior votes for the background as a fixation at this distance.
        surprise_probability: A sensation with a lower probability is taken for a change.
        forgetting_radius: Around a change, fixations of the contradicted color are dropped.
        edge_weight: The gaze's weight of uncertain points, relative to unvisited ones.
        object_weight: Its weight of believed objects.
    """

    bandwidth: float = 0.04
    background_distance: float = 0.3
    surprise_probability: float = 0.03
    forgetting_radius: float = 0.3
    edge_weight: float = 20.0
    object_weight: float = 2.0


class NearestFixationAgent:
    """Remembers its fixations, forgets those near a change, and looks at edges and stale regions.

    A surprise from one object color to another recolors the remembered object. The agent also
    applies its own moves and removals to its memory.
    """

    def __init__(self, color_count: int, settings: NearestFixationSettings) -> None:
        self._one_hot = np.eye(color_count, dtype=np.float32)
        self._settings = settings
        self.reseed(0)
        self.reset()

    def reset(self) -> None:
        """Forget the episode."""
        self._points = np.zeros((0, 2), np.float32)
        self._colors = np.zeros(0, int)
        self._ages = np.full(len(_CANDIDATES), _INITIAL_AGE)

    def reseed(self, seed: int) -> None:
        """Make all later random choices depend only on `seed`."""
        self._rng = np.random.default_rng(seed)

    def observe(self, point: ArrayLike, sensation: SupportsInt) -> None:
        """Store a fixation, after updating the memory if it is a surprise."""
        location = np.asarray(point, np.float32)[None]
        color = int(sensation)
        (probabilities,) = self.expect(location)
        expected_color = int(probabilities.argmax())
        distances = _compute_distances(location, self._points)[0]
        is_near = distances < self._settings.forgetting_radius
        if probabilities[color] < self._settings.surprise_probability and is_near.any():
            if BACKGROUND not in (color, expected_color):
                self._colors[self._select_object(location, expected_color)] = color
            else:
                self._keep_rows(~(is_near & (self._colors == expected_color)))
        self._points = np.concatenate([location, self._points])[:MEMORY_SIZE]
        self._colors = np.concatenate([[color], self._colors])[:MEMORY_SIZE]
        coverage = np.exp(-((_compute_distances(location, _CANDIDATES)[0] / _COVERAGE_RADIUS) ** 4))
        self._ages = self._ages * (1 - coverage) + 1

    def act(self, target: SupportsInt | None = None) -> Float[np.ndarray, "2"]:
        """Return the candidate that is most uncertain or stale, whatever the target."""
        shift = self._rng.uniform(-1, 1, 2).astype(np.float32) / _CANDIDATE_RESOLUTION
        candidates = _CANDIDATES + shift
        distances = _compute_distances(candidates, self._points)
        probabilities = self._compute_vote_shares(distances)
        novelty = np.minimum(distances.min(axis=1, initial=np.inf) / _NOVELTY_DISTANCE, 1)
        edge_scores = (1 - probabilities.max(axis=1)) * novelty
        values = 1 + self._settings.object_weight * (1 - probabilities[:, BACKGROUND])
        values *= np.where(abs(candidates).max(axis=1) < _INTERIOR_FRACTION, 1, 0.25)
        scores = values * (self._ages / _AGE_UNIT) ** 2 + self._settings.edge_weight * edge_scores
        return candidates[scores.argmax()]

    def expect(self, points: ArrayLike) -> Float[np.ndarray, "n colors"]:
        """Return each color's share of the votes at each point."""
        return self._compute_vote_shares(
            _compute_distances(np.asarray(points, np.float32), self._points)
        )

    def record_removal(self, removal: Remove, color: int) -> None:
        """Forget the fixations on the object of `color` at `removal.at`."""
        self._keep_rows(~self._select_object(np.array([removal.at], np.float32), color))

    def record_move(self, move: Move) -> None:
        """Translate the fixations on and around the object at `move.at`."""
        location = np.array([move.at], np.float32)
        is_object = self._select_object(location, int(self.expect(location).argmax()))
        if not is_object.any():
            return
        outline_distances = _compute_distances(self._points, self._points[is_object]).min(axis=1)
        is_near_outline = (self._colors == BACKGROUND) & (outline_distances < _OUTLINE_DISTANCE)
        points = self._points[is_object | is_near_outline]
        colors = self._colors[is_object | is_near_outline]
        self._colors[is_object] = BACKGROUND
        points = points + np.array(move.by, np.float32)
        # Other objects keep their fixations, since the order in depth is unknown.
        cover_distances = _compute_distances(self._points, points[colors != BACKGROUND]).min(axis=1)
        self._keep_rows((self._colors != BACKGROUND) | (cover_distances > _OUTLINE_DISTANCE))
        is_copied = (colors != BACKGROUND) | (self.expect(points).argmax(axis=1) == BACKGROUND)
        self._points = np.concatenate([points[is_copied], self._points])
        self._colors = np.concatenate([colors[is_copied], self._colors])

    def _compute_vote_shares(
        self, distances: Float[np.ndarray, "n fixations"]
    ) -> Float[np.ndarray, "n colors"]:
        settings = self._settings
        votes = np.exp(distances / -settings.bandwidth) @ self._one_hot[self._colors]
        votes[:, BACKGROUND] += np.exp(-settings.background_distance / settings.bandwidth)
        return votes / votes.sum(axis=1, keepdims=True)

    def _select_object(self, location: Float[np.ndarray, "1 2"], color: int) -> np.ndarray:
        """Return a mask of the fixations that chains of `color` link to `location`."""
        is_candidate = (self._colors == color) & (color != BACKGROUND)
        is_selected = np.zeros(len(self._colors), bool)
        frontier = location
        while len(frontier):
            is_linked = (_compute_distances(self._points, frontier) < _LINK_DISTANCE).any(axis=1)
            is_new = is_candidate & is_linked & ~is_selected
            is_selected |= is_new
            frontier = self._points[is_new]
        return is_selected

    def _keep_rows(self, is_kept: np.ndarray) -> None:
        self._points = self._points[is_kept]
        self._colors = self._colors[is_kept]


def _compute_distances(
    points: Float[np.ndarray, "n 2"], other_points: Float[np.ndarray, "m 2"]
) -> Float[np.ndarray, "n m"]:
    dx = points[:, :1] - other_points[None, :, 0]
    dy = points[:, 1:] - other_points[None, :, 1]
    return np.sqrt(dx * dx + dy * dy)
