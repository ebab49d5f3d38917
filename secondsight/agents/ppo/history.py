"""A buffer of recent fixations, and the spatial features that PPO's network reads from it.

Like frame stacking, this has no weights and depends only on observations. It also lists the
*candidates*, among which the policy chooses each point of its action.
"""

from collections.abc import Mapping
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from pydantic import Field

from secondsight.agents.ppo.settings import MAX_HISTORY_LENGTH
from secondsight.core.backend import AnyArray
from secondsight.core.palette import BACKGROUND
from secondsight.core.schema import stored_as
from secondsight.core.settings import Settings

EMPTY_COLOR = -1  # of a history entry that precedes the episode

SAME_POINT_DISTANCE = 0.03
KERNEL_RADIUS = 0.2
RECENCY_DECAY = 0.98  # per entry
PRIOR_DENSITY = 0.02  # so that the color shares fall to 0 far from every fixation
# The R2 low-discrepancy sequence, which shifts the grid of candidates in each step.
_GRID_SHIFT_PER_STEP = np.float32([0.7548777, 0.5698403])


@stored_as(points="points", colors="colors", step="step")
class FixationHistory(NamedTuple):
    """The latest distinct fixations of an episode, newest first, and the count of all.

    Here and below, x and y precede the long axis, which XLA then vectorizes.
    """

    points: Float[Array, "*batch 2 length"]
    colors: Int[Array, "*batch length"]
    step: Int[Array, "*batch"]


class SpatialInputs(NamedTuple):
    """What the network reads from a history and from the observation that it ends with.

    Attributes:
        history: The fixations.
        points: The observation's points.
        colors: The latest sensation, then the observation's other colors.
        candidates: A shifted grid, then the history's points, then `points`.
        is_candidate: False for the history's empty entries.
        candidate_features: The evidence at each candidate, its distance from each of `points`, and
            which kind of candidate it is.
        summary: The evidence at `points`, its maximum over all candidates, and which of `colors`
            equal the sensation.
    """

    history: FixationHistory
    points: Float[Array, "*batch 2 points"]
    colors: Int[Array, "*batch observed_colors"]
    candidates: Float[Array, "*batch 2 candidates"]
    is_candidate: Bool[Array, "*batch candidates"]
    candidate_features: Float[Array, "*batch candidate_features candidates"]
    summary: Float[Array, "*batch summary"]


class HistoryCodec(Settings):
    """Maintains a `FixationHistory`, and encodes it. Its field names are stored in policy files."""

    length: Annotated[int, Field(ge=1, le=MAX_HISTORY_LENGTH)]
    """The number of fixations that are kept."""
    grid_size: Annotated[int, Field(ge=2, le=256)]
    """The number of candidates along each side of the field."""
    rgb_values: tuple[tuple[float, float, float], ...] | None
    """Each color's sensation, if sensations are RGB values instead of indexes."""
    point_keys: tuple[str, ...]
    """The observation's entries that hold points."""
    color_keys: tuple[str, ...]
    """The observation's entries that hold one color index, except `sensation`."""

    def init_history(self, env_count: int) -> FixationHistory:
        """Return a batch of empty histories."""
        return FixationHistory(
            points=jnp.zeros((env_count, 2, self.length), np.float32),
            colors=jnp.full((env_count, self.length), EMPTY_COLOR, np.int32),
            step=jnp.zeros(env_count, np.int32),
        )

    def encode_step(
        self,
        history: FixationHistory,
        observation: Mapping[str, AnyArray],
        is_episode_start: Bool[Array, "envs"],
    ) -> SpatialInputs:
        """Append a batch of observations to `history`, which is cleared at an episode's start."""
        return jax.vmap(self._encode_single_step)(history, observation, is_episode_start)

    def _encode_single_step(
        self,
        history: FixationHistory,
        observation: Mapping[str, Array],
        is_episode_start: Bool[Array, ""],
    ) -> SpatialInputs:
        sensation = self._decode_sensation(observation["sensation"])
        history = _append_fixation(history, observation["fixation"], sensation, is_episode_start)
        points = jnp.concatenate([observation[key].reshape(-1, 2) for key in self.point_keys]).T
        other_colors = [observation[key].reshape(()) for key in self.color_keys]
        colors = jnp.stack([sensation, *other_colors]).astype(np.int32)
        grid = _build_shifted_grid(self.grid_size, history.step)
        candidates = jnp.concatenate([grid, history.points, points], axis=1)

        evidence = _compute_evidence(history, colors, candidates)
        point_count = points.shape[1]
        is_filled = history.colors != EMPTY_COLOR
        candidate_features = [
            evidence,
            _compute_kernel(points, candidates),
            (candidates**2).sum(axis=0, keepdims=True),
            jnp.asarray(self._describe_candidate_kinds(point_count)),
        ]
        summary = [
            evidence[:, -point_count:].ravel(),
            evidence.max(axis=1),
            colors[1:] == sensation,
        ]
        return SpatialInputs(
            history=history,
            points=points,
            colors=colors,
            candidates=candidates,
            is_candidate=jnp.pad(is_filled, (grid.shape[1], point_count), constant_values=True),
            candidate_features=jnp.concatenate(candidate_features),
            summary=jnp.concatenate(summary),
        )

    def _decode_sensation(self, sensation: Array) -> Int[Array, ""]:
        """Return the color index at the center of the sensed patch."""
        if self.rgb_values is None:
            return sensation.ravel()[sensation.size // 2].astype(np.int32)
        rgb = sensation.reshape(-1, 1, 3)[sensation.size // 3 // 2]
        return jnp.abs(np.float32(self.rgb_values) - rgb).sum(axis=1).argmin().astype(np.int32)

    def _describe_candidate_kinds(self, point_count: int) -> Float[np.ndarray, "kinds candidates"]:
        """Return rows that mark the history entries, their recency, and each observed point."""
        grid_count = self.grid_size**2
        history_rows = np.stack([np.ones(self.length), _compute_recency(self.length)])
        history_rows = np.pad(history_rows, ((0, 0), (grid_count, point_count)))
        point_rows = np.pad(np.eye(point_count), ((0, 0), (grid_count + self.length, 0)))
        return np.concatenate([history_rows, point_rows]).astype(np.float32)


def compute_squared_distances(
    first: Float[Array, "*batch 2 n"], second: Float[Array, "*batch 2 m"]
) -> Float[Array, "*batch n m"]:
    """Compute the squared distance of each pair of points."""
    x_offsets = first[..., 0, :, None] - second[..., 0, None, :]
    y_offsets = first[..., 1, :, None] - second[..., 1, None, :]
    return x_offsets**2 + y_offsets**2


def _append_fixation(
    history: FixationHistory,
    point: Float[Array, "2"],
    color: Int[Array, ""],
    is_episode_start: Bool[Array, ""],
) -> FixationHistory:
    """Insert a fixation at the front, and drop any earlier one at that point, or else the oldest.

    Otherwise a gaze that rests would erase the history.
    """
    points = jnp.where(is_episode_start, 0, history.points)
    colors = jnp.where(is_episode_start, EMPTY_COLOR, history.colors)
    squared_distances = compute_squared_distances(point[:, None], points)[0]
    is_same_point = squared_distances < SAME_POINT_DISTANCE**2
    dropped_index = is_same_point.at[-1].set(True).argmax()
    is_shifted = np.arange(len(colors)) <= dropped_index
    shifted_points = jnp.concatenate([point[:, None], points[:, :-1]], axis=1)
    return FixationHistory(
        points=jnp.where(is_shifted[None], shifted_points, points),
        colors=jnp.where(is_shifted, jnp.concatenate([color[None], colors[:-1]]), colors),
        step=jnp.where(is_episode_start, 0, history.step) + 1,
    )


def _build_shifted_grid(size: int, step: Int[Array, ""]) -> Float[Array, "2 cells"]:
    """Return one point in each cell of the field, at an offset that differs in each step."""
    cell_indexes = jnp.indices((size, size), np.float32).reshape(2, -1)
    offset = step * _GRID_SHIFT_PER_STEP % 1
    return 2 * (cell_indexes + offset[:, None]) / size - 1


def _compute_evidence(
    history: FixationHistory, colors: Int[Array, "colors"], candidates: Float[Array, "2 candidates"]
) -> Float[Array, "evidence candidates"]:
    """Compute kernel estimates at each candidate, in which recent fixations count more.

    Returns:
        A row for the share of each of `colors`, one for the share of the foreground, and one for
        the density of fixations, on a logarithmic scale.
    """
    is_filled = history.colors != EMPTY_COLOR
    is_foreground = is_filled & (history.colors != BACKGROUND)
    masks = [colors[:, None] == history.colors[None], is_foreground[None], is_filled[None]]
    weights = jnp.concatenate(masks) * _compute_recency(len(is_filled))[None]
    densities = weights @ _compute_kernel(history.points, candidates)
    total_density = densities[-1:] + PRIOR_DENSITY
    return jnp.concatenate([densities[:-1] / total_density, jnp.log(total_density) / 2])


def _compute_kernel(first: Float[Array, "2 n"], second: Float[Array, "2 m"]) -> Float[Array, "n m"]:
    return 1 / (1 + compute_squared_distances(first, second) / KERNEL_RADIUS**2) ** 3


def _compute_recency(length: int) -> Float[np.ndarray, "length"]:
    return (RECENCY_DECAY ** np.arange(length)).astype(np.float32)
