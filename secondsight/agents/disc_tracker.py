"""A script that keeps a list of objects as discs: it scans, centers each object, and checks it."""

from dataclasses import dataclass, field
from typing import SupportsInt

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike
from scipy.special import expit

from secondsight.agents.heuristics import GridScanPolicy, Point
from secondsight.core.edits import Move, Remove
from secondsight.core.palette import BACKGROUND

_OUTLIER_LIKELIHOOD = 0.005
_GOLDEN_ANGLE = 2.4  # consecutive multiples spread evenly around a circle
_SCAN_JITTER = 0.15
_PROBE_RADIUS = 0.85  # these three are in units of the disc's radius
_CORE_RADIUS = 0.3
_MEMBER_RADIUS = 1.7
_CENTER_OFFSETS = np.stack(np.meshgrid(*[np.linspace(-1, 1, 15)] * 2), axis=-1).reshape(-1, 2)
_EDGE_WIDTH = 0.15  # of a true outline around its disc, in the same units


@dataclass(frozen=True)
class DiscTrackerSettings:
    """The parameters of a `DiscTracker`.

    Attributes:
        radius: The radius that every object is assumed to have, in field coordinates.
        probe_count: The fixations with which a new object is centered.
        check_interval: The steps after which an object's center is fixated again.
    """

    radius: float = 0.28
    probe_count: int = 5
    check_interval: int = 6


@dataclass(eq=False)
class _Disc:
    """An object, with a posterior over a grid of candidates for its center."""

    color: int
    candidates: Float[np.ndarray, "candidates 2"]
    weights: Float[np.ndarray, " candidates"]
    probe_count: int = 0
    age: int = field(default=0, doc="The steps since it was last sensed.")

    @property
    def center(self) -> Point:
        return self.weights @ self.candidates


class DiscTracker(GridScanPolicy):
    """Probes around a new object, checks each object's center in turn, and otherwise scans.

    Another color at a center recolors the object, and the background there drops it.
    """

    def __init__(self, color_count: int, settings: DiscTrackerSettings) -> None:
        self._settings = settings
        super().__init__(color_count)

    def reset(self) -> None:
        """Forget the episode."""
        super().reset()
        self._discs: list[_Disc] = []

    def observe(self, point: ArrayLike, sensation: SupportsInt) -> None:
        """Update the objects near the fixation, or add one."""
        super().observe(point, sensation)
        location = np.asarray(point)
        color = int(sensation)
        is_explained = color == BACKGROUND
        for disc in list(self._discs):
            disc.age += 1
            distance = np.linalg.norm(location - disc.center) / self._settings.radius
            if distance < _CORE_RADIUS and color == BACKGROUND:
                self._discs.remove(disc)
            elif distance < _MEMBER_RADIUS:
                if distance < _CORE_RADIUS:
                    disc.color = color
                is_explained |= color == disc.color
                self._update_disc(disc, location, color)
        if not is_explained:
            candidates = location + self._settings.radius * _CENTER_OFFSETS
            self._discs.append(_Disc(color, candidates, np.ones(len(candidates))))
            self._update_disc(self._discs[-1], location, color)

    def act(self, target: SupportsInt | None = None) -> Point:
        """Return a probe, a check or the scan's next point, whatever the target."""
        settings = self._settings
        for disc in self._discs:
            if disc.probe_count < settings.probe_count:
                disc.probe_count += 1
                angle = _GOLDEN_ANGLE * disc.probe_count
                offset = _PROBE_RADIUS * settings.radius * np.array([np.cos(angle), np.sin(angle)])
                return (disc.center + offset).clip(-1, 1)
        oldest = max(self._discs, key=lambda disc: disc.age, default=None)
        if oldest is not None and oldest.age >= settings.check_interval:
            oldest.age = 0
            return oldest.center.clip(-1, 1)
        return super().act() + self._rng.uniform(-_SCAN_JITTER, _SCAN_JITTER, 2)

    def expect(self, points: ArrayLike) -> Float[np.ndarray, "n colors"]:
        """Draw the discs, with softer edges where their centers are uncertain."""
        locations = np.asarray(points)
        radius = self._settings.radius
        probabilities = np.zeros((len(locations), self.color_count))
        probabilities[:, BACKGROUND] = 1
        for disc in self._discs:
            variance = disc.weights @ ((disc.candidates - disc.center) ** 2).mean(axis=1)
            width = np.hypot(_EDGE_WIDTH * radius, variance**0.5 / 2)
            coverage = expit((radius - np.linalg.norm(locations - disc.center, axis=1)) / width)
            probabilities *= 1 - coverage[:, None]
            probabilities[:, disc.color] += coverage
        return probabilities

    def record_move(self, move: Move) -> None:
        """Translate the object whose center is nearest to `move.at`, and put it on top."""
        disc = self._pop_nearest_disc(np.array(move.at), self._latest.sensation)
        if disc is not None:
            disc.candidates = disc.candidates + move.by
            self._discs.append(disc)

    def record_removal(self, removal: Remove, color: int) -> None:
        """Drop the object of `color` whose center is nearest to `removal.at`."""
        self._pop_nearest_disc(np.array(removal.at), color)

    def _pop_nearest_disc(self, point: Point, color: int) -> _Disc | None:
        discs = [disc for disc in self._discs if disc.color == color]
        if not discs:
            return None
        nearest = min(discs, key=lambda disc: float(np.linalg.norm(disc.center - point)))
        self._discs.remove(nearest)
        return nearest

    def _update_disc(self, disc: _Disc, location: Point, color: int) -> None:
        distances = np.linalg.norm(disc.candidates - location, axis=1) / self._settings.radius
        coverage = expit((1 - distances) / _EDGE_WIDTH)
        if color == disc.color:
            disc.age = 0
        disc.weights *= _OUTLIER_LIKELIHOOD + (coverage if color == disc.color else 1 - coverage)
        disc.weights /= disc.weights.sum()
