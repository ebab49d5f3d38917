"""`World`, a distribution of scenes and of their changes, and the samplers that draw from it."""

from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float

from secondsight.core.backend import AnyArray, lazy_select, select
from secondsight.core.constants import (
    CHANGE_KIND_NAMES,
    CHANGE_RULES,
    EDIT_KIND_NAMES,
    MIN_GROUP_COUNT,
    MIN_GROUPED_POLYGON_COUNT,
    validate_change_kinds,
)
from secondsight.core.edits import Edit
from secondsight.core.errors import InputError
from secondsight.core.palette import BACKGROUND
from secondsight.core.rng import (
    Rng,
    get_rng_namespace,
    sample_integers,
    sample_uniform,
    sample_uniform_rows,
    split_rng,
)
from secondsight.envs import color_groups
from secondsight.envs.drawn import MAX_DRAWN_OBJECT_COUNT, SCENE_DRAW_SHAPE, build_drawn_scene
from secondsight.envs.drawn_objects import (
    DRAWN_VERTEX_COUNT,
    OBJECT_DRAW_COUNT,
    build_drawn_outline,
)
from secondsight.envs.edit_targets import sample_target
from secondsight.envs.outlines import (
    MAX_IRREGULAR_VERTEX_COUNT,
    MAX_VERTEX_COUNT,
    build_outlines,
    get_draw_shape,
)
from secondsight.envs.polygons import Polygons, edit_slots, sample_other_color
from secondsight.envs.transforms import ChangeKind, build_multiplier, is_transform

SPARE_SLOT_COUNT = 3  # free slots in a new scene, for later additions
_MEAN_POLYGON_COVERAGE = 0.06  # as a fraction of the field
_MAX_SHORT_MOVE = 0.6  # along each axis
_TRAINING_IRREGULAR_SHAPE_FRACTION = 0.3
_TRAINING_LONG_MOVE_FRACTION = 0.25


@jax.tree_util.register_static
@dataclass(frozen=True)
class World:
    """A distribution of scenes and edits. The defaults are the standard world of all results.

    It is static under `jit`.

    Attributes:
        color_count: The size of the palette, including the background.
        polygon_count_range: The minimum and maximum number of polygons in a new scene. The "color"
            rule raises both to `MIN_GROUPED_POLYGON_COUNT`.
        polygon_size: The factor on the radius of new and added polygons, except drawn ones.
        irregular_shape_fraction: The fraction of polygons that may be thin, bent, concave,
            many-sided, small or large.
        long_move_fraction: The fraction of moves that may end anywhere in the field.
        drawn_fraction: The fraction of scenes, and of added outlines, that come from `drawn`.
            `polygon_count_range`, `irregular_shape_fraction` and `prior` describe the others.
        kinds: The kinds of random change, from `CHANGE_KIND_NAMES`. They are stored in that order.
        rule: How an episode's changes relate to each other, from `CHANGE_RULES`. See
            `change_rules` and `color_groups`.
    """

    color_count: int = 7
    _: KW_ONLY
    polygon_count_range: tuple[int, int] = (2, 5)
    polygon_size: float = 1.0
    irregular_shape_fraction: float = 0.0
    long_move_fraction: float = 0.0
    drawn_fraction: float = 0.0
    kinds: tuple[str, ...] = EDIT_KIND_NAMES
    rule: str = "independent"

    def __post_init__(self) -> None:
        object.__setattr__(self, "kinds", validate_change_kinds(self.kinds))
        if self.kinds == ("recolor",) and self.color_count <= 2:
            raise InputError(f"kinds {self.kinds} needs 3 or more colors, got {self.color_count}")
        if self.rule not in CHANGE_RULES:
            raise InputError(f"rule must be one of {', '.join(CHANGE_RULES)}, got {self.rule!r}")
        if self.rule == "drift" and "move" not in self.kinds:
            raise InputError(f"rule 'drift' needs move among the kinds, got {self.kinds}")
        if self.rule == "color":
            # With fewer, no group could be removed, or take an unused color.
            if self.color_count < (minimum := MIN_GROUP_COUNT + 2):
                raise InputError(
                    f"rule 'color' needs {minimum} or more colors, got {self.color_count}"
                )
            counts = [max(count, MIN_GROUPED_POLYGON_COUNT) for count in self.polygon_count_range]
            object.__setattr__(self, "polygon_count_range", tuple(counts))

    @cached_property
    def has_transforms(self) -> bool:
        """Whether `kinds` includes rotation or scaling."""
        return not set(self.kinds) <= set(EDIT_KIND_NAMES)

    @property
    def slot_count(self) -> int:
        """The maximum number of polygons in a scene as it changes."""
        drawn_count = MAX_DRAWN_OBJECT_COUNT if self.drawn_fraction else 0
        return max(*self.polygon_count_range, drawn_count) + SPARE_SLOT_COUNT

    @property
    def max_vertex_count(self) -> int:
        """The length to which sampled outlines are padded."""
        if self.drawn_fraction:
            return max(DRAWN_VERTEX_COUNT, MAX_IRREGULAR_VERTEX_COUNT)
        return MAX_IRREGULAR_VERTEX_COUNT if self.irregular_shape_fraction else MAX_VERTEX_COUNT

    @cached_property
    def prior(self) -> Float[np.ndarray, "colors"]:
        """The approximate mean fraction of the field that has each color."""
        min_count, max_count = self.polygon_count_range
        polygon_counts = np.maximum(np.arange(min_count, max_count + 1), 1)
        coverage = _MEAN_POLYGON_COVERAGE * self.polygon_size**2
        background_fraction = ((1 - coverage) ** polygon_counts).mean()
        color_fraction = (1 - background_fraction) / (self.color_count - 1)
        fractions = np.full(self.color_count, color_fraction, np.float32)
        fractions[BACKGROUND] = background_fraction
        return fractions

    def get_training_distribution(self) -> "World":
        """Return a broader world to train on, because users' scenes and moves are more varied."""
        return replace(
            self,
            polygon_count_range=(1, max(self.polygon_count_range) + 1),
            irregular_shape_fraction=_TRAINING_IRREGULAR_SHAPE_FRACTION,
            long_move_fraction=_TRAINING_LONG_MOVE_FRACTION,
        )


class SceneChange(NamedTuple):
    """A sampled edit, and the true scene after it."""

    edit: Edit
    edited_scene: Polygons


def sample_scene(rng: Rng, world: World) -> Polygons:
    """Sample a scene from `world`.

    Args:
        rng: A JAX key or a `CounterRng`, which also selects the array library.
        world: The distribution.

    Returns:
        A scene with `world.slot_count` slots of `world.max_vertex_count` vertices.
    """
    count_rng, color_rng, outline_rng = split_rng(rng, 3)
    min_count, max_count = world.polygon_count_range
    polygon_count = sample_integers(count_rng, (), min_count, max_count + 1)
    draw_shape = get_draw_shape(world.max_vertex_count)
    outline_draws = sample_uniform_rows(outline_rng, world.slot_count, draw_shape)
    scene = Polygons(
        vertices=_build_world_outlines(outline_draws, world),
        colors=sample_integers(color_rng, (world.slot_count,), 1, world.color_count),
        present=np.arange(world.slot_count) < polygon_count,
    )
    if world.rule == "color":
        paired_colors = color_groups.sample_paired_colors(
            color_rng, polygon_count, slot_count=world.slot_count, color_count=world.color_count
        )
        scene = scene._replace(colors=paired_colors)
    if not world.drawn_fraction:
        return scene
    *_, drawn_rng = split_rng(rng, 5)
    drawn = build_drawn_scene(sample_uniform(drawn_rng, SCENE_DRAW_SHAPE), world.color_count)
    slots = np.arange(world.slot_count)
    objects = np.minimum(slots, MAX_DRAWN_OBJECT_COUNT - 1)
    is_drawn = is_scene_drawn(rng, world)
    xp = get_rng_namespace(rng)
    return Polygons(
        vertices=xp.where(is_drawn, drawn.vertices[objects], scene.vertices),
        colors=xp.where(is_drawn, drawn.colors[objects], scene.colors),
        present=xp.where(is_drawn, slots < drawn.object_count, scene.present),
    )


def is_scene_drawn(rng: Rng, world: World) -> Bool[AnyArray, ""]:
    """Return whether `sample_scene(rng, world)` is a drawn scene."""
    *_, choice_rng = split_rng(rng, 4)
    return sample_uniform(choice_rng, (1,))[0] < world.drawn_fraction


def sample_edit(rng: Rng, scene: Polygons, world: World) -> SceneChange:
    """Sample an edit of `scene` and apply it.

    Those of `world.kinds` that are possible in this scene are equally likely. If none is, the scene
    is unchanged. The edited polygon is chosen in proportion to its visible area. Under the "color"
    rule, all polygons of its color change with it.

    Args:
        rng: A JAX key or a `CounterRng`, which also selects the array library.
        scene: One unbatched scene.
        world: The distribution of moves, colors and added outlines.

    Returns:
        The edit, whose `kind` is a `ChangeKind` value, and the edited scene.
    """
    xp = get_rng_namespace(rng)
    target_rng, kind_rng, color_rng, move_rng, outline_rng = split_rng(rng, 5)
    target = sample_target(target_rng, scene)
    scene = scene._replace(present=target.present)
    is_selected = target.is_selected

    has_target = target.color != BACKGROUND
    conditions = {"recolor": has_target & (world.color_count > 2), "add": ~scene.present.all()}
    if world.rule == "color":
        is_selected = scene.present & (scene.colors == target.color)
        group_sizes = color_groups.count_group_sizes(scene, world.color_count)
        conditions["remove"] = has_target & color_groups.can_remove_group(group_sizes)
        conditions["recolor"] = has_target & (group_sizes == 0).any()
    is_possible = xp.array([conditions.get(name, has_target) for name in world.kinds])
    kind_scores = xp.where(is_possible, sample_uniform(kind_rng, (len(world.kinds),)), -1)
    kind = kind_scores.argmax().astype(np.int32)
    if world.kinds != EDIT_KIND_NAMES:
        is_selected = is_selected & is_possible.any()
        kind = xp.array([CHANGE_KIND_NAMES.index(name) for name in world.kinds], np.int32)[kind]
    is_addition = kind == ChangeKind.ADD.value

    step_draw, destination_draw, (length_draw, _) = sample_uniform(move_rng, (3, 2))
    displacement = select(
        length_draw < world.long_move_fraction,
        2 * destination_draw - 1 - target.point,
        _MAX_SHORT_MOVE * (2 * step_draw - 1),
    )

    if world.rule == "color":
        displacement = color_groups.confine_displacement(scene, is_selected, displacement)
        color = color_groups.sample_group_color(color_rng, group_sizes, is_addition)
    else:
        # The offset of 1 excludes the background.
        other_color = 1 + sample_other_color(color_rng, target.color - 1, world.color_count - 1)
        added_color = sample_integers(color_rng, (), 1, world.color_count)
        color = xp.int32(select(is_addition, added_color, other_color))

    by = lazy_select(
        world.has_transforms and is_transform(kind),
        lambda: build_multiplier(kind, step_draw, scene.vertices, is_selected),
        displacement,
    )

    def sample_outline() -> AnyArray:
        draws = sample_uniform(outline_rng, get_draw_shape(scene.vertices.shape[1]))
        outline = _build_world_outlines(draws[None], world)[0]
        if not world.drawn_fraction:
            return outline
        *_, drawn_rng = split_rng(rng, 6)
        drawn_draws = sample_uniform(drawn_rng, (OBJECT_DRAW_COUNT + 1,))
        padded_indexes = np.minimum(np.arange(len(outline)), DRAWN_VERTEX_COUNT - 1)
        drawn_outline = build_drawn_outline(drawn_draws[1:])[padded_indexes]
        return xp.where(drawn_draws[0] < world.drawn_fraction, drawn_outline, outline)

    # JAX samples an outline for every kind, because training reads it.
    outline = lazy_select(xp is not np or is_addition, sample_outline, scene.vertices[0])
    edit = Edit(kind=kind, at=target.point, by=by, color=color, vertices=outline)
    edited_scene = edit_slots(scene, edit, is_selected, allow_transforms=world.has_transforms)
    return SceneChange(edit, edited_scene)


def _build_world_outlines(
    draws: Float[AnyArray, "n 2 draws"], world: World
) -> Float[AnyArray, "n v 2"]:
    return build_outlines(draws, world.irregular_shape_fraction, size=world.polygon_size)
