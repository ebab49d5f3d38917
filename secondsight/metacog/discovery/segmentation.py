"""Splits a log into segments in which the scene is stationary, using only prediction errors."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int, Integer

from secondsight.core.backend import AnyArray
from secondsight.core.devices import get_devices, replicate
from secondsight.core.fixations import Fixations
from secondsight.core.geometry import compute_squared_distances, lattice
from secondsight.core.parallel import map_batched
from secondsight.core.progress import ProgressStage
from secondsight.core.pytrees import tree_concatenate, tree_take
from secondsight.core.raster import gaussian_blur
from secondsight.forward_models.family import Belief, Family, compute_surprisal, expect
from secondsight.forward_models.polytope.family import PolytopeFamily

MAX_FIT_FIXATIONS = 1536
MIN_SEGMENT_LENGTH = 384  # changes that are closer together are treated as one
CUSUM_THRESHOLD = 8.0  # in log odds
_CHANGED_AREA_FRACTION = 0.04  # the fraction of the field that a change is assumed to alter
_LIKELIHOOD_FLOOR = 0.002
_NOISE_SAMPLE_COUNT = 32
_NOISE_SURPRISAL = 4  # in nats; a held-out sensation with more counts as noise

# The local tests for displaced edges: one in each of some overlapping discs.
_DISC_CENTERS = 0.875 * lattice(5, np)
_DISC_RADIUS = 0.55
_DISPLACEMENT_BANDWIDTH = 0.1
_DISPLACEMENT_RESOLUTION = 64
_DISPLACEMENT_FLOOR = 0.02
_LOCAL_ODDS_WEIGHT = 0.85  # raises their threshold, because there are many of them


class FixationStream(NamedTuple):
    """All fixations of a log, concatenated over episodes, on the device."""

    points: Float[Array, "n 2"]
    sensations: Integer[Array, "n"]

    def get_window(
        self, start: int | Int[Array, ""], count: int | Int[Array, ""], *, capacity: int
    ) -> Fixations:
        """Return `count` fixations from `start` on, repeated as invalid rows up to `capacity`."""
        rows = jnp.arange(capacity)
        return self.get_rows(start + rows % jnp.maximum(count, 1)).apply_mask(rows < count)

    def get_rows(self, rows: Int[Array, "m"]) -> Fixations:
        """Return the fixations at the indexes `rows`."""
        points = self.points[rows].astype(float)
        return Fixations.from_arrays(points, self.sensations[rows].astype(int))


class Segment(NamedTuple):
    """Consecutive fixations of one episode, among which no change was detected.

    Attributes:
        episode: The index of the episode.
        start: The index in the stream of the first fixation.
        length: The number of fixations.
        belief: The fit to the first `MAX_FIT_FIXATIONS` of them.
    """

    episode: Int[AnyArray, "*batch"]
    start: Int[AnyArray, "*batch"]
    length: Int[AnyArray, "*batch"]
    belief: Belief


def find_stationary_segments(
    family: Family,
    stream: FixationStream,
    episode_lengths: Int[np.ndarray, "episodes"],
    *,
    progress: ProgressStage | None = None,
) -> Segment:
    """Split every episode at its detected changes, and fit a belief to each segment.

    A segment starts with `MIN_SEGMENT_LENGTH` accepted fixations. Each round fits a belief to the
    latest accepted ones, and runs CUSUM tests on that belief's errors over the fixations that
    follow. Those before a suspected change are accepted, and an alarm closes the segment. A round
    advances all unfinished episodes together, so that a GPU fits many beliefs per dispatch.

    Args:
        family: Fits the beliefs.
        stream: The fixations.
        episode_lengths: The number of fixations in each episode of `stream`.
        progress: A stage that counts the fixations in closed segments.

    Returns:
        The segments in stream order, stacked along the first axis.
    """
    noise_rate = _estimate_noise_rate(family, stream) if len(stream.points) else 0.0
    family, stream, noise_rate = replicate((family, stream, noise_rate), get_devices())
    episode_ends = episode_lengths.cumsum()
    segment_starts = episode_ends - episode_lengths
    accepted_ends = segment_starts + MIN_SEGMENT_LENGTH
    segments = [_init_empty_segments(family)]
    while len(active := np.flatnonzero(episode_ends - segment_starts >= MIN_SEGMENT_LENGTH)):
        fit_starts = np.maximum(segment_starts, accepted_ends - MAX_FIT_FIXATIONS)
        log_odds = map_batched(
            _compute_change_log_odds,
            constants=(family, stream, noise_rate),
            batched=(fit_starts[active], accepted_ends[active]),
            fixed_batch_size=True,
        )
        newly_accepted, has_changed = _test_next_fixations(
            log_odds,
            accepted_counts=(accepted_ends - segment_starts)[active],
            remaining_counts=(episode_ends - accepted_ends)[active],
        )
        accepted_ends[active] += newly_accepted
        closed = active[has_changed | (accepted_ends == episode_ends)[active]]
        if len(closed) == 0:
            continue
        starts = segment_starts[closed]
        lengths = accepted_ends[closed] - starts
        beliefs = map_batched(
            fit_window, constants=(family, stream), batched=(starts, lengths), fixed_batch_size=True
        )
        segments.append(Segment(closed, starts, lengths, beliefs))
        segment_starts[closed] = accepted_ends[closed]
        accepted_ends[closed] += MIN_SEGMENT_LENGTH
        if progress is not None:
            progress.advance(int(lengths.sum()))
    if progress is not None:
        progress.advance_to(len(stream.points))
    stacked = tree_concatenate(segments, xp=np)
    return tree_take(stacked, stacked.start.argsort())


def run_cusum(
    log_odds: Float[np.ndarray, "*batch n"], threshold: float
) -> tuple[Int[AnyArray, "*batch"], Bool[AnyArray, "*batch"]]:
    """Run Page's (1954) CUSUM test along the last axis.

    Args:
        log_odds: The evidence of each step for a change. Trailing zeros do not alter the result.
        threshold: The rise of the cumulative sum above its minimum that raises an alarm.

    Returns:
        The number of steps before the suspected change, and whether there was an alarm.
    """
    totals, rises = _accumulate_log_odds(log_odds)
    has_alarmed = np.logical_or.accumulate(rises > threshold, axis=-1)
    return np.where(has_alarmed, np.inf, totals).argmin(axis=-1), has_alarmed[..., -1]


def fit_window(family: Family, stream: FixationStream, start: Array, count: Array) -> Belief:
    """Fit a belief to `count` fixations from `start` on, up to `MAX_FIT_FIXATIONS` of them."""
    return family.learn(stream.get_window(start, count, capacity=MAX_FIT_FIXATIONS))


def _accumulate_log_odds(log_odds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the cumulative sums from 0 on, and their rises above their running minimum."""
    totals = np.insert(log_odds.cumsum(axis=-1), 0, 0, axis=-1)
    return totals, totals - np.minimum.accumulate(totals, axis=-1)


def _select_test(
    log_odds: Float[np.ndarray, "episodes tests n"],
) -> Float[np.ndarray, "episodes n"]:
    """Select the test that alarms first, or else one that is halfway there, or else the first."""
    _, rises = _accumulate_log_odds(log_odds)
    steps_after_alarm = np.logical_or.accumulate(rises > CUSUM_THRESHOLD, axis=-1).sum(axis=-1)
    suspicions = rises[..., -1] / CUSUM_THRESHOLD
    scores = np.where(steps_after_alarm, 1 + steps_after_alarm, suspicions * (suspicions > 0.5))
    return log_odds[np.arange(len(log_odds)), scores.argmax(axis=1)]


def _init_empty_segments(family: Family) -> Segment:
    no_rows = np.zeros(0, int)
    no_beliefs = jax.tree.map(lambda leaf: np.asarray(leaf)[None][:0], family.blank())
    return Segment(episode=no_rows, start=no_rows, length=no_rows, belief=no_beliefs)


def _test_next_fixations(
    log_odds: np.ndarray, *, accepted_counts: np.ndarray, remaining_counts: np.ndarray
) -> tuple[AnyArray, AnyArray]:
    """Return for each episode how many more fixations to accept, and whether the scene changed."""
    tested_counts = np.minimum(2 * accepted_counts, remaining_counts).clip(max=MAX_FIT_FIXATIONS)
    is_tested = np.arange(MAX_FIT_FIXATIONS) < tested_counts[:, None]
    selected_odds = _select_test(log_odds * is_tested[:, None])
    stationary_counts, has_changed = run_cusum(selected_odds, CUSUM_THRESHOLD)
    # A suspect tail is tested again in the next round, by a belief that was not fitted to it.
    should_retest = (tested_counts < remaining_counts) & (2 * stationary_counts > tested_counts)
    return np.where(has_changed | should_retest, stationary_counts, tested_counts), has_changed


def _compute_change_log_odds(
    family: Family, stream: FixationStream, noise_rate: ArrayLike, fit_start: Array, fit_end: Array
) -> Float[Array, "tests fixations"]:
    """Return each later fixation's log likelihood ratios, of changed scenes to the fitted one.

    The first test is for a change anywhere. Only a polytope belief has edges that are sharp enough
    for the others, each of which is for a displacement of the edges in one disc.
    """
    belief = fit_window(family, stream, fit_start, fit_end - fit_start)
    later = stream.get_window(fit_end, MAX_FIT_FIXATIONS, capacity=MAX_FIT_FIXATIONS)
    probabilities = jnp.exp(-compute_surprisal(family, belief, later))
    # In the changed area, all colors are assumed to be equally probable.
    ratio_to_uniform = family.colors * probabilities + _LIKELIHOOD_FLOOR + noise_rate
    global_odds = jnp.log(1 - _CHANGED_AREA_FRACTION + _CHANGED_AREA_FRACTION / ratio_to_uniform)
    if not isinstance(family, PolytopeFamily):
        return global_odds[None]
    floor = _DISPLACEMENT_FLOOR + noise_rate
    displaced = _predict_with_displaced_edges(family, belief, later)
    local_odds = _LOCAL_ODDS_WEIGHT * jnp.log((displaced + floor) / (probabilities + floor))
    squared_distances = compute_squared_distances(jnp.asarray(_DISC_CENTERS), later.points)
    return jnp.vstack([global_odds, local_odds[None] * (squared_distances < _DISC_RADIUS**2)])


def _predict_with_displaced_edges(
    family: Family, belief: Belief, fixations: Fixations
) -> Float[Array, "fixations"]:
    """Return the probability of each sensation under a blur of F's predictions."""
    resolution = _DISPLACEMENT_RESOLUTION
    maps = expect(family, belief, lattice(resolution)).T
    blurred = jax.vmap(lambda values: gaussian_blur(values, _DISPLACEMENT_BANDWIDTH))(maps)
    columns, rows = jnp.clip((fixations.points.T + 1) * resolution / 2, 0, resolution - 1).astype(
        int
    )
    return blurred[fixations.sensations, rows * resolution + columns]


def _estimate_noise_rate(family: Family, stream: FixationStream) -> float:
    """Estimate the fraction of sensations that contradict a belief although nothing changed."""
    last_start = max(len(stream.points) - 2 * MIN_SEGMENT_LENGTH, 0)
    starts = np.linspace(0, last_start, _NOISE_SAMPLE_COUNT).astype(int)
    # The median ignores the windows that contain a change.
    return float(np.median([_compute_held_out_error(family, stream, start) for start in starts]))


@jax.jit
def _compute_held_out_error(
    family: Family, stream: FixationStream, start: Array
) -> Float[Array, ""]:
    """Fit every other fixation of a window, and return the rate of gross errors on the rest."""
    rows = start + 2 * jnp.arange(MIN_SEGMENT_LENGTH)
    belief = family.learn(stream.get_rows(rows))
    return (compute_surprisal(family, belief, stream.get_rows(rows + 1)) > _NOISE_SURPRISAL).mean()
