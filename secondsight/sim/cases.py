"""Samples scenes, fixations, beliefs and edits, and executes plans on true scenes."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, Key, PRNGKeyArray, Shaped

from secondsight.core.backend import AnyArray
from secondsight.core.discovered_operators import SPOKE_COUNT
from secondsight.core.edits import Edit
from secondsight.core.fixations import Fixations
from secondsight.core.geometry import lattice, sample_uniform_points
from secondsight.core.palette import BACKGROUND
from secondsight.core.parallel import map_batched
from secondsight.core.precision import use_32_bit
from secondsight.core.pytrees import tree_concatenate, tree_select, tree_take
from secondsight.core.rng import Stream
from secondsight.core.schema import stored_as
from secondsight.envs.polygons import Polygons, add_sensor_noise, apply_edit, sense
from secondsight.envs.shapes import sample_concave_outlines
from secondsight.envs.worlds import SceneChange, World, is_scene_drawn, sample_edit, sample_scene
from secondsight.forward_models.family import Belief, Family
from secondsight.metacog.solver import Solution

FULL_FIXATION_COUNT = 2048  # uniform fixations from which a scene is fully learned
SCORING_RESOLUTION = 64  # of the lattice that defines the error rate
RECOVERY_RESOLUTION = 48  # of the lattice that defines recovery
MIN_VISIBLE_FRACTION = 0.01  # of the field, that an edit or a color must cover to be scored
STALE_ERROR_RATE = 0.05  # above this, a belief counts as out of date

_MAX_FIT_SCENE_COUNT = 2048  # bounds the memory of the fixations in `fit_cases`
MAX_CHANGE_ATTEMPTS = 256


class _ChangeSearch(NamedTuple):
    attempt_count: Int[Array, ""]
    change: SceneChange
    is_visible: Bool[Array, ""]


@stored_as(scene="scene", belief="belief")
class Case(NamedTuple):
    """A ground-truth scene and a belief about it."""

    scene: Polygons
    belief: Belief


class ObservedScene(NamedTuple):
    """A ground-truth scene and noise-free fixations of it."""

    scene: Polygons
    fixations: Fixations


class CaseTransition(NamedTuple):
    """An edit, and the scenes before and after it, each with an independently learned belief."""

    before: Case
    edit: Edit
    after: Case


def sample_fixations(key: PRNGKeyArray, scene: Polygons, count: int) -> Fixations:
    """Sense `scene` without noise at `count` uniformly random points."""
    points = sample_uniform_points(key, count)
    return Fixations.from_arrays(points, sense(scene, points))


def sample_observed_scene(
    key: PRNGKeyArray, world: World, *, fixation_count: int, concave_fraction: float = 0.0
) -> ObservedScene:
    """Sample a scene and uniform fixations of it.

    Args:
        key: Is split in two, for the scene and for the fixations.
        world: The distribution of scenes.
        fixation_count: The number of fixations, which is static.
        concave_fraction: The probability that a polygon is replaced by a concave shape, unless its
            scene is a drawn one. Static.
    """
    scene_key, fixation_key = jax.random.split(key)
    scene = sample_scene(scene_key, world)
    if concave_fraction:
        shape_key = jax.random.fold_in(key, Stream.CONCAVE_SHAPES)
        concave_scene = sample_concave_outlines(shape_key, scene, fraction=concave_fraction)
        scene = tree_select(is_scene_drawn(scene_key, world), scene, concave_scene)
    return ObservedScene(scene, sample_fixations(fixation_key, scene, fixation_count))


@use_32_bit
def draw_case(
    key: PRNGKeyArray,
    family: Family,
    world: World,
    *,
    fixation_count: int = FULL_FIXATION_COUNT,
    noise: float = 0.0,
    sparse_fraction: float = 0.0,
    concave_fraction: float = 0.0,
) -> Case:
    """Sample a scene, and learn a belief about it from uniform fixations.

    Args:
        key: Determines the scene, the fixations and the noise.
        family: The family of F that learns the belief.
        world: The distribution of scenes.
        fixation_count: The number of fixations, which is static.
        noise: The probability that a sensation is wrong. Static.
        sparse_fraction: The probability that the belief is learned from only some of the
            fixations. Their number is then about log-uniform, from 0 to `fixation_count`.
        concave_fraction: The probability that a polygon is replaced by a concave shape, unless its
            scene is a drawn one. Static.

    Returns:
        One case. Apply `jax.vmap` over keys for a batch.
    """
    observed = sample_observed_scene(
        key, world, fixation_count=fixation_count, concave_fraction=concave_fraction
    )
    # `sample_observed_scene` has used the first two subkeys.
    _, _, count_key, noise_key = jax.random.split(key, 4)
    sparse_draw, exponent = jax.random.uniform(count_key, (2,))
    sparse_count = fixation_count**exponent - 2
    used_count = jnp.where(sparse_draw < sparse_fraction, sparse_count, fixation_count)
    sensations = observed.fixations.sensations
    if noise:
        sensations = add_sensor_noise(noise_key, sensations, noise, world.color_count)
    is_used = jnp.arange(fixation_count) < used_count
    belief = family.learn(Fixations(observed.fixations.points, sensations, is_used))
    return Case(observed.scene, belief)


def fit_beliefs(family: Family, fixations: Fixations) -> Belief:
    """Apply `family.learn` to each row of `fixations`, and return the beliefs as NumPy arrays.

    The compiled code depends on no scene, so all worlds and measures share it.
    """
    return map_batched(_fit_belief, constants=(family,), batched=(fixations,))


def fit_cases(family: Family, scenes: Polygons, keys: Key[Array, " scenes"]) -> Case:
    """Learn each of `scenes` from the `FULL_FIXATION_COUNT` fixations that its key determines."""
    beliefs = []
    for start in range(0, len(keys), _MAX_FIT_SCENE_COUNT):
        rows = tree_take((keys, scenes), slice(start, start + _MAX_FIT_SCENE_COUNT))
        beliefs.append(fit_beliefs(family, map_batched(_sample_full_fixations, batched=rows)))
    return Case(scenes, tree_concatenate(beliefs, xp=np))


def sample_cases(
    family: Family,
    world: World,
    keys: Key[Array, " scenes"],
    *,
    scene_sampler: Callable[[PRNGKeyArray, World], Polygons] = sample_scene,
) -> Case:
    """Sample and learn one scene for each of `keys`, which it splits as `draw_case` does."""
    scene_keys, fixation_keys = jax.vmap(jax.random.split)(keys).T
    constants = (jax.tree_util.Partial(scene_sampler), world)
    scenes = map_batched(_call_scene_sampler, constants=constants, batched=(scene_keys,))
    return fit_cases(family, scenes, fixation_keys)


def sample_transition(
    key: PRNGKeyArray, world: World, learn: Callable[[Fixations], Belief]
) -> CaseTransition:
    """Sample a scene and an edit, and learn the scene both before and after the edit.

    Args:
        key: Determines the scene, the edit and the fixations.
        world: The distribution of scenes and edits.
        learn: Fits a belief to `FULL_FIXATION_COUNT` uniform fixations.
    """
    scene_key, edit_key, before_key, after_key = jax.random.split(key, 4)
    scene = sample_scene(scene_key, world)
    edit, edited_scene = sample_edit(edit_key, scene, world)
    belief_before = learn(sample_fixations(before_key, scene, FULL_FIXATION_COUNT))
    belief_after = learn(sample_fixations(after_key, edited_scene, FULL_FIXATION_COUNT))
    return CaseTransition(Case(scene, belief_before), edit, Case(edited_scene, belief_after))


def sample_visible_change(
    key: PRNGKeyArray, scene: Polygons, sample_change: Callable[[PRNGKeyArray], SceneChange]
) -> tuple[SceneChange, Bool[Array, ""]]:
    """Call `sample_change` until it changes `MIN_VISIBLE_FRACTION` of the recovery lattice.

    Returns:
        The last change, and whether it is visible. With few kinds of change a scene may have no
        visible one, so the search ends after `MAX_CHANGE_ATTEMPTS`.
    """
    points = lattice(RECOVERY_RESOLUTION)
    original_colors = sense(scene, points)

    def should_continue(search: _ChangeSearch) -> Bool[Array, ""]:
        return ~search.is_visible & (search.attempt_count < MAX_CHANGE_ATTEMPTS)

    def resample_change(search: _ChangeSearch) -> _ChangeSearch:
        change = sample_change(jax.random.fold_in(key, search.attempt_count))
        is_changed = sense(change.edited_scene, points) != original_colors
        is_visible = is_changed.mean() >= MIN_VISIBLE_FRACTION
        return _ChangeSearch(search.attempt_count + 1, change, is_visible)

    # The loop starts from a placeholder, so that `sample_change` is compiled only once.
    placeholder = jax.tree.map(jnp.zeros_like, jax.eval_shape(sample_change, key))
    initial_search = _ChangeSearch(jnp.array(0), placeholder, jnp.array(False))
    search = jax.lax.while_loop(should_continue, resample_change, initial_search)
    return search.change, search.is_visible


def sample_visible_edit(key: PRNGKeyArray, scene: Polygons, world: World) -> SceneChange:
    """Apply `sample_visible_change` to the edits of `world`, and return the last of them."""
    change, _ = sample_visible_change(key, scene, lambda key: sample_edit(key, scene, world))
    return change


def sample_color(
    key: PRNGKeyArray,
    scene: Polygons,
    color_count: int,
    *,
    is_visible: bool | Bool[Array, ""] = True,
) -> tuple[Int[Array, ""], Bool[Array, ""]]:
    """Sample a foreground color that is visible in a scene, or one that is absent from it.

    Args:
        key: Selects among the eligible colors.
        scene: The ground-truth scene.
        color_count: The size of the palette.
        is_visible: Whether the color must cover `MIN_VISIBLE_FRACTION` of the field, or none of it.

    Returns:
        The color's index, and whether any color was eligible. If none was, the index is arbitrary.
    """
    cell_counts = jnp.bincount(sense(scene, lattice(SCORING_RESOLUTION)), length=color_count)
    fractions = cell_counts / SCORING_RESOLUTION**2
    is_eligible = jnp.where(is_visible, fractions >= MIN_VISIBLE_FRACTION, fractions == 0)
    is_eligible = is_eligible.at[BACKGROUND].set(False)
    return sample_index(key, is_eligible), is_eligible.any()


def sample_index(key: PRNGKeyArray, weights: Shaped[Array, " n"]) -> Int[Array, ""]:
    """Sample an index in proportion to non-negative `weights`, which may be a Boolean mask."""
    return jax.random.categorical(key, jnp.log(weights))


def apply_edits(scene: Polygons, edits: Edit, is_used: Bool[Array, " steps"]) -> Polygons:
    """Apply a sequence of edits to a true scene.

    Args:
        scene: The scene before the first edit.
        edits: One row per step. Their outlines have `SPOKE_COUNT` vertices.
        is_used: Which steps to apply. The others are padding.

    Returns:
        The edited scene, whose outlines are padded to `SPOKE_COUNT` vertices.
    """

    def apply_step(scene: Polygons, step: tuple[Edit, Array]) -> tuple[Polygons, None]:
        edit, is_step_used = step
        return tree_select(is_step_used, apply_edit(scene, edit), scene), None

    # `apply_edit` needs equal vertex counts in the scene and in an added outline.
    padding = ((0, 0), (0, SPOKE_COUNT - scene.vertices.shape[1]), (0, 0))
    padded_scene = scene._replace(vertices=jnp.pad(scene.vertices, padding, "edge"))
    edited_scene, _ = jax.lax.scan(apply_step, padded_scene, (edits, is_used))
    return edited_scene


def execute_plan(scene: Polygons, solution: Solution) -> Polygons:
    """Return the true scene after the edits of `solution`."""
    path = solution.path
    return apply_edits(scene, path.edits, jnp.arange(len(path.codes)) < path.length)


def verify_plans(
    scenes: Polygons, solutions: Solution, colors: Int[AnyArray, " n"]
) -> Bool[np.ndarray, " n"]:
    """Execute each plan on its true scene, and test whether its point then shows its color.

    Args:
        scenes: One scene per plan.
        solutions: The plans, stacked along the first axis.
        colors: The color that each plan was asked to show.
    """
    return map_batched(_verify_plan, batched=(scenes, solutions, colors))


def _call_scene_sampler(
    scene_sampler: Callable[[PRNGKeyArray, World], Polygons], world: World, key: PRNGKeyArray
) -> Polygons:
    return scene_sampler(key, world)


def _fit_belief(family: Family, fixations: Fixations) -> Belief:
    return family.learn(fixations)


def _sample_full_fixations(key: PRNGKeyArray, scene: Polygons) -> Fixations:
    return sample_fixations(key, scene, FULL_FIXATION_COUNT)


def _verify_plan(scene: Polygons, solution: Solution, color: Int[Array, ""]) -> Bool[Array, ""]:
    return sense(execute_plan(scene, solution), solution.point[None])[0] == color
