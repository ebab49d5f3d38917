"""Supervised training data for M, which uses true edit labels and free access to the scene.

The classes implement the `ExampleGenerator` and `SceneSource` protocols of `metacog.training`. Each
samples from a `stock`: a batch of cases whose beliefs are learned once, in advance. The `build_*`
functions define the distribution of scenes and edits for each stage of training.
"""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Key, PRNGKeyArray

from secondsight.core.fixations import Fixations
from secondsight.core.parallel import map_batched
from secondsight.core.progress import SILENT_PROGRESS, Progress
from secondsight.core.pytrees import count_rows, pytree_dataclass, tree_select, tree_take
from secondsight.core.rng import Stream
from secondsight.core.schema import stored_as
from secondsight.envs.polygons import Polygons, add_sensor_noise, apply_edit, sense
from secondsight.envs.worlds import World, sample_edit, sample_scene
from secondsight.forward_models.family import Belief, Family
from secondsight.metacog.training import Example
from secondsight.sim.cases import Case, draw_case, sample_fixations

EDIT_TARGET_COUNT = 768  # points at which an edited belief is compared with the edited scene
FINE_TUNING_CONCAVE_FRACTION = 0.2


@stored_as(case="case", is_first_edit="fresh")
class EditChainState(NamedTuple):
    """The position in a chain of edits.

    Attributes:
        case: The true scene and M's belief after the edits so far.
        is_first_edit: Whether the belief was learned from fixations, and not yet edited by M.
    """

    case: Case
    is_first_edit: Bool[Array, "*batch"]


@pytree_dataclass
class EditTeacher:
    """Generates chains of edits, in which each example starts from M's output for the previous one.

    Attributes:
        stock: The cases from which chains start, stacked along the first axis.
        world: The distribution of edits.
        restart_probability: The probability that a chain ends after an edit.
        random_edit_fraction: The fraction of edits whose point and color are uniformly random, so
            that they may change nothing.
    """

    stock: Case
    world: World
    restart_probability: float = 0.27
    random_edit_fraction: float = 0.1

    def init_state(self, key: PRNGKeyArray) -> EditChainState:
        """Start a chain at a random case."""
        return EditChainState(_sample_stock_case(key, self.stock), jnp.array(True))

    def sample_example(
        self, key: PRNGKeyArray, state: EditChainState
    ) -> tuple[EditChainState, Example]:
        """Edit the chain's scene, and return the new state and the example of that edit."""
        edited_scene, example = self.sample_edit_example(key, state.case)
        # Extra weight on changed points biases M toward change, which accumulates along a chain.
        example = example._replace(weights=jnp.where(state.is_first_edit, example.weights, 1))
        return state._replace(case=Case(edited_scene, example.belief)), example

    def update_state(
        self, key: PRNGKeyArray, state: EditChainState, output: Belief
    ) -> EditChainState:
        """Continue the chain from M's `output`, or restart it: at random, or if no slot is free."""
        restart_key, case_key = jax.random.split(key)
        scene = state.case.scene
        is_restart_drawn = jax.random.uniform(restart_key) < self.restart_probability
        should_restart = is_restart_drawn | scene.present.all()
        continued_state = EditChainState(Case(scene, output), jnp.array(False))
        return tree_select(should_restart, self.init_state(case_key), continued_state)

    def sample_edit_example(self, key: PRNGKeyArray, case: Case) -> tuple[Polygons, Example]:
        """Sample one edit of `case`.

        Returns:
            The edited scene, and an example in which the changed points have twice the weight.
        """
        edit_key, random_edit_key, target_key = jax.random.split(key, 3)
        edit, _ = sample_edit(edit_key, case.scene, self.world)
        point_draw, (selection_draw, color_draw) = jax.random.uniform(random_edit_key, (2, 2))
        random_edit = edit._replace(
            at=2 * point_draw - 1, color=(color_draw * self.world.color_count).astype(int)
        )
        edit = tree_select(selection_draw < self.random_edit_fraction, random_edit, edit)
        edited_scene = apply_edit(case.scene, edit)
        targets = sample_fixations(target_key, edited_scene, EDIT_TARGET_COUNT)
        is_changed = targets.sensations != sense(case.scene, targets.points)
        return edited_scene, Example(case.belief, edit, targets, 1.0 + is_changed)


@pytree_dataclass
class SingleEditTeacher(EditTeacher):
    """Generates independent examples, each of one true edit to a case from the stock."""

    random_edit_fraction: float = 0.0

    def sample_example(
        self, key: PRNGKeyArray, state: EditChainState
    ) -> tuple[EditChainState, Example]:
        """Return the unchanged `state`, and the example of an edit to a random case."""
        case_key, edit_key = jax.random.split(key)
        _, example = self.sample_edit_example(edit_key, _sample_stock_case(case_key, self.stock))
        return state, example

    def update_state(
        self, key: PRNGKeyArray, state: EditChainState, output: Belief
    ) -> EditChainState:
        """Return `state`: M's output does not affect later examples."""
        return state


@pytree_dataclass
class SimulatorSceneSource:
    """Supplies changing scenes, with noisy fixations as inputs and noise-free ones as targets.

    Attributes:
        stock: The initial scenes and their beliefs, stacked along the first axis.
        world: The distribution of changes.
        noise: The probability that an input sensation is wrong.
    """

    stock: Case
    world: World
    noise: float = 0.0

    def sample_scene(self, key: PRNGKeyArray) -> Case:
        """Select a random scene and its belief."""
        return _sample_stock_case(key, self.stock)

    def sample_change(self, key: PRNGKeyArray, scene: Polygons) -> tuple[Polygons, Bool[Array, ""]]:
        """Return `scene` after a random edit, and False: the changes are never exhausted."""
        return sample_edit(key, scene, self.world).edited_scene, jnp.array(False)

    def sample_fixations(self, key: PRNGKeyArray, scene: Polygons, count: int) -> Fixations:
        """Sense `scene` with noise at `count` uniformly random points."""
        point_key, noise_key = jax.random.split(key)
        exact = sample_fixations(point_key, scene, count)
        color_count = self.world.color_count
        sensations = add_sensor_noise(noise_key, exact.sensations, self.noise, color_count)
        return Fixations.from_arrays(exact.points, sensations)

    def sample_targets(self, key: PRNGKeyArray, scene: Polygons, count: int) -> Fixations:
        """Sense `scene` without noise at `count` uniformly random points."""
        return sample_fixations(key, scene, count)


class SupervisedSources(NamedTuple):
    """Two sources of training data that share one stock.

    Attributes:
        edit_generator: Examples of edits.
        scene_source: Changing scenes for an agent to observe.
    """

    edit_generator: EditTeacher
    scene_source: SimulatorSceneSource


def build_training_sources(
    family: Family,
    key: PRNGKeyArray,
    *,
    scene_count: int,
    noise: float,
    sparse_fraction: float,
    drawn_fraction: float = 0.0,
    concave_fraction: float = 0.0,
    progress: Progress = SILENT_PROGRESS,
) -> SupervisedSources:
    """Build the data of the editor and the reviser, with more variety than the standard world.

    Args:
        family: The family of F that learns the stock's beliefs.
        key: Determines the stock.
        scene_count: The number of cases in the stock.
        noise: The probability that a sensation is wrong.
        sparse_fraction: The fraction of beliefs that are learned from few fixations.
        drawn_fraction: The fraction of scenes, and of added outlines, that are drawn ones.
        concave_fraction: The fraction of the other scenes' polygons that are bands and stars.
        progress: Receives one stage, which counts the learned scenes.
    """
    world = World(family.colors, drawn_fraction=drawn_fraction).get_training_distribution()
    stock = _build_stock(
        family,
        world,
        jax.random.split(key, scene_count),
        noise=noise,
        sparse_fraction=sparse_fraction,
        concave_fraction=concave_fraction,
        progress=progress,
        stage_name="Learning training scenes",
    )
    # The reviser learns its prior from these changes, so few of them are unusual.
    reviser_world = replace(world, irregular_shape_fraction=0.1, long_move_fraction=0.1)
    scene_source = SimulatorSceneSource(stock, reviser_world, noise)
    return SupervisedSources(EditTeacher(stock, world), scene_source)


def build_fine_tuning_generator(
    family: Family,
    key: PRNGKeyArray,
    *,
    scene_count: int,
    noise: float,
    sparse_fraction: float,
    drawn_fraction: float = 0.0,
    concave_fraction: float = 0.0,
    progress: Progress = SILENT_PROGRESS,
) -> EditTeacher:
    """Build the data of the editor's last stage: nearly standard scenes, with some concave shapes.

    It takes the arguments of `build_training_sources`, but its stock is a third of the size, and
    a `concave_fraction` of 0 stands for `FINE_TUNING_CONCAVE_FRACTION`.
    """
    world = World(
        family.colors,
        irregular_shape_fraction=0.05,
        long_move_fraction=0.15,
        drawn_fraction=drawn_fraction,
    )
    stock_key = jax.random.fold_in(key, Stream.FINE_TUNING_SCENES)
    stock = _build_stock(
        family,
        world,
        jax.random.split(stock_key, math.ceil(scene_count / 3)),
        noise=noise,
        sparse_fraction=sparse_fraction,
        concave_fraction=concave_fraction or FINE_TUNING_CONCAVE_FRACTION,
        progress=progress,
        stage_name="Learning finishing scenes",
    )
    return EditTeacher(stock, world)


def build_completer_source(
    family: Family,
    key: PRNGKeyArray,
    *,
    scene_count: int,
    noise: float,
    drawn_fraction: float = 0.0,
) -> SimulatorSceneSource:
    """Build the completer's scenes, which are nearly standard because it learns their base rates.

    `build_training_sources` documents the arguments. The stock's beliefs are None.
    """
    world = World(family.colors, irregular_shape_fraction=0.1, drawn_fraction=drawn_fraction)
    scene_keys = jax.random.split(jax.random.fold_in(key, Stream.COMPLETER_SCENES), scene_count)
    scenes = map_batched(
        lambda world, key: sample_scene(key, world), constants=(world,), batched=(scene_keys,)
    )
    return SimulatorSceneSource(Case(jax.device_put(scenes), None), world, noise)


def build_post_training_sources(
    family: Family,
    key: PRNGKeyArray,
    *,
    scene_count: int,
    noise: float,
    sparse_fraction: float,
    drawn_fraction: float = 0.0,
    progress: Progress = SILENT_PROGRESS,
) -> SupervisedSources:
    """Build the data of the calibrators, the gate and the proposal policy.

    The scenes are nearly standard, because calibration depends on base rates.
    `build_training_sources` documents the arguments.
    """
    world = World(
        family.colors,
        irregular_shape_fraction=0.03,
        long_move_fraction=0.1,
        drawn_fraction=drawn_fraction,
    )
    stock_key = jax.random.fold_in(key, Stream.POST_TRAINING_SCENES)
    stock = _build_stock(
        family,
        world,
        jax.random.split(stock_key, scene_count),
        noise=noise,
        sparse_fraction=sparse_fraction,
        progress=progress,
        stage_name="Learning practice scenes",
    )
    return SupervisedSources(EditTeacher(stock, world), SimulatorSceneSource(stock, world, noise))


def _build_stock(
    family: Family,
    world: World,
    case_keys: Key[Array, " cases"],
    *,
    noise: float,
    sparse_fraction: float,
    concave_fraction: float = 0.0,
    progress: Progress,
    stage_name: str,
) -> Case:
    """Apply `draw_case` to each key, and return the stacked cases as JAX arrays."""
    sample_case = partial(
        draw_case,
        family=family,
        world=world,
        noise=noise,
        sparse_fraction=sparse_fraction,
        concave_fraction=concave_fraction,
    )
    stage = progress.start_stage(stage_name, total=len(case_keys))
    cases = map_batched(sample_case, batched=(case_keys,), progress=stage)
    return jax.tree.map(jnp.asarray, cases)


def _sample_stock_case(key: PRNGKeyArray, stock: Case) -> Case:
    return tree_take(stock, jax.random.randint(key, (), 0, count_rows(stock)))
