"""How an action moves the gaze, and how sensed colors or a fully visible scene are observed."""

from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property

import jax
import numpy as np
from gymnasium import spaces
from jaxtyping import Float, Int

from secondsight.core.backend import AnyArray, get_namespace, lazy_select
from secondsight.core.palette import DEFAULT_PALETTE, Palette
from secondsight.core.pytrees import pytree_dataclass
from secondsight.core.validation import MAX_COORDINATE
from secondsight.envs.options import GazeOptions
from secondsight.envs.polygons import Polygons

UNLIMITED_SACCADE = 3.0  # longer than the field's diagonal
DEFAULT_RELATIVE_SACCADE = 0.5
_FIELD_MIN = np.array(-1, np.float32)
_FIELD_MAX = np.array(1, np.float32)

Observation = dict[str, AnyArray]
"""What an agent receives, by key. Every task has `fixation` and `sensation`."""


def clip_to_unit_box(values: Float[AnyArray, "*shape"]) -> Float[AnyArray, "*shape"]:
    """Clip `values` to [-1, 1]. `np.clip` takes three times as long."""
    xp = get_namespace(values)
    return xp.minimum(xp.maximum(values, _FIELD_MIN), _FIELD_MAX)


@jax.tree_util.register_static
@dataclass(frozen=True)
class SensorConfig:
    """The options that determine the form of actions and observations. They are static under `jit`.

    Attributes:
        palette: The colors that can be sensed.
        is_relative: Whether an action is a displacement instead of a point.
        fovea_size: The number of points along each side of the sensed patch.
        fovea_radius: The distance from the patch's center to its sides.
        is_rgb: Whether colors are observed as RGB values instead of indexes.
        scene_shape: In a fully observable task, the scene's slot count and the vertex count of
            each slot. Otherwise None.
    """

    palette: Palette = DEFAULT_PALETTE
    _: KW_ONLY
    is_relative: bool = False
    fovea_size: int = 1
    fovea_radius: float = 0.1
    is_rgb: bool = False
    scene_shape: tuple[int, int] | None = None

    @cached_property
    def patch_offsets(self) -> Float[np.ndarray, "points 2"]:
        """The patch's points relative to the fixation, row by row from the top left."""
        steps = np.arange(self.fovea_size) - self.fovea_size // 2
        x_steps, y_steps = np.meshgrid(steps, -steps)
        offsets = np.stack([x_steps, y_steps], axis=-1).reshape(-1, 2).astype(np.float32)
        spacing = self.fovea_radius / max(self.fovea_size // 2, 1)
        return np.float32(spacing) * offsets

    @cached_property
    def rgb_values(self) -> Float[np.ndarray, "colors 3"]:
        """Each color's red, green and blue, from 0 to 1."""
        return self.palette.get_rgb().astype(np.float32) / 255


@pytree_dataclass
class Sensor:
    """Converts between a task's actions and observations, and points and colors in the field.

    Attributes:
        config: The static options.
        max_saccade: The maximum distance of one saccade. It is traced.
        saccade_cost: The reward penalty per unit of distance. It is traced.
    """

    config: SensorConfig = field(default_factory=SensorConfig)
    max_saccade: Float[AnyArray, "..."] = UNLIMITED_SACCADE
    saccade_cost: Float[AnyArray, "..."] = 0.0

    @classmethod
    def from_options(cls, options: GazeOptions, palette: Palette) -> "Sensor":
        """Create the sensor of a task with these `options` and this `palette`."""
        config = SensorConfig(
            palette,
            is_relative=options.saccades == "relative",
            fovea_size=options.fovea,
            fovea_radius=options.fovea_radius,
            is_rgb=options.sensation == "rgb",
        )
        default_limit = DEFAULT_RELATIVE_SACCADE if config.is_relative else UNLIMITED_SACCADE
        return cls(config, options.max_saccade or default_limit, options.saccade_cost)

    @property
    def interface(self) -> dict[str, int | str]:
        """The options that a policy must share with its environment. Policy files store them."""
        config = self.config
        saccades = f"relative, up to {self.max_saccade:g}" if config.is_relative else "absolute"
        patch = f"{config.fovea_size}, radius {config.fovea_radius:g}"
        return {
            "colors": len(config.palette),
            "saccades": saccades,
            "fovea": patch if config.fovea_size > 1 else 1,
            "sensation": "rgb" if config.is_rgb else "index",
        }

    def apply_action(
        self, fixation: Float[AnyArray, "2"], action: Float[AnyArray, "2"]
    ) -> tuple[Float[AnyArray, "2"], Float[AnyArray, ""]]:
        """Make a saccade.

        Args:
            fixation: The current point of gaze.
            action: The goal or, for relative saccades, a displacement in units of `max_saccade`.
                It is clipped to [-1, 1].

        Returns:
            The next fixation, and the cost of the saccade.
        """
        goal = clip_to_unit_box(action)
        if self.config.is_relative:
            goal = fixation + goal * self.max_saccade
        is_limited = self.config.is_relative | (self.max_saccade < UNLIMITED_SACCADE)
        point = lazy_select(is_limited, lambda: self._limit_saccade(fixation, goal), goal)
        unit_cost = self.saccade_cost
        cost = lazy_select(unit_cost > 0, lambda: unit_cost * _compute_norm(point - fixation), 0.0)
        return point, cost

    def encode_action(
        self, fixation: Float[AnyArray, "2"], point: Float[AnyArray, "2"]
    ) -> Float[AnyArray, "2"]:
        """Return the action that moves the gaze from `fixation` as far as it can toward `point`."""
        if not self.config.is_relative:
            return point
        displacement = point - fixation
        xp = get_namespace(displacement)
        return displacement / xp.maximum(_compute_norm(displacement), self.max_saccade)

    def get_patch_points(self, fixation: Float[AnyArray, "2"]) -> Float[AnyArray, "points 2"]:
        """Return the points that `fixation` senses, clipped to the field."""
        return clip_to_unit_box(fixation[None] + self.config.patch_offsets)

    def encode_observation(self, colors: Int[AnyArray, "..."]) -> AnyArray:
        """Convert sensed color indexes to the value of the observation key `sensation`."""
        if not self.config.is_rgb:
            return colors
        return get_namespace(colors).asarray(self.config.rgb_values)[colors].reshape(-1)

    def encode_scene(self, scene: Polygons) -> Observation:
        """Return the keys that a fully observable task adds to its observations, or else none.

        They list the slots from back to front. An unused slot has the background color, and zeros
        for its vertices.
        """
        if self.config.scene_shape is None:
            return {}
        vertices = scene.vertices * scene.present[:, None, None]
        return {
            "scene_colors": scene.colors * scene.present,
            "scene_vertices": vertices.clip(-MAX_COORDINATE, MAX_COORDINATE).reshape(-1),
        }

    def decode_observation(
        self, observation: Observation
    ) -> tuple[Float[np.ndarray, "points 2"], Int[np.ndarray, "points"]]:
        """Recover what one unbatched observation sensed.

        Returns:
            The points and their color indexes, rotated so that the fixation itself is last.
        """
        colors = np.ravel(observation["sensation"])
        if self.config.is_rgb:
            rgb_distances = abs(colors.reshape(-1, 1, 3) - self.config.rgb_values).sum(axis=2)
            colors = rgb_distances.argmin(axis=1)
        points = self.get_patch_points(np.float32(observation["fixation"]))
        order = np.arange(len(points)) - len(points) // 2
        return points[order], colors[order]

    def build_observation_spaces(self) -> dict[str, spaces.Space]:
        """Build the spaces of `fixation`, `sensation` and the keys of `encode_scene`."""
        color_count = len(self.config.palette)
        point_count = self.config.fovea_size**2
        sensation_space: spaces.Space
        if self.config.is_rgb:
            sensation_space = spaces.Box(0, 1, (3 * point_count,), np.float32)
        elif point_count > 1:
            sensation_space = spaces.MultiDiscrete([color_count] * point_count)
        else:
            sensation_space = spaces.Discrete(color_count)
        key_spaces: dict[str, spaces.Space] = {
            "fixation": build_point_space(),
            "sensation": sensation_space,
        }
        if self.config.scene_shape is not None:
            slot_count, vertex_count = self.config.scene_shape
            key_spaces["scene_colors"] = spaces.MultiDiscrete([color_count] * slot_count)
            key_spaces["scene_vertices"] = spaces.Box(
                -MAX_COORDINATE, MAX_COORDINATE, (2 * slot_count * vertex_count,), np.float32
            )
        return key_spaces

    def _limit_saccade(
        self, fixation: Float[AnyArray, "2"], goal: Float[AnyArray, "2"]
    ) -> Float[AnyArray, "2"]:
        """Shorten the saccade to `max_saccade`, keeping its direction, and clip it to the field."""
        xp = get_namespace(goal)
        length_ratio = xp.maximum(_compute_norm(goal - fixation) / self.max_saccade, 1)
        point = goal - (1 - 1 / length_ratio) * (goal - fixation)
        return clip_to_unit_box(point).astype(np.float32)


def build_point_space() -> spaces.Box:
    """Build the space of one point in the field."""
    return spaces.Box(-1, 1, (2,), np.float32)


def _compute_norm(vector: Float[AnyArray, "2"]) -> Float[AnyArray, ""]:
    return (vector[0] ** 2 + vector[1] ** 2) ** 0.5
