"""Records of (w, operator, w') for sine MLPs, and the score of any prediction of w'."""

import math
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from secondsight.core.constants import EditKind, Split
from secondsight.core.edits import Edit
from secondsight.core.fixations import Fixations
from secondsight.core.parallel import (
    CPU_BATCH_SIZE,
    iterate_batches,
    map_batched,
    run_concurrently,
)
from secondsight.core.progress import SILENT_PROGRESS, Progress
from secondsight.core.pytrees import count_rows, tree_concatenate, tree_select, tree_take
from secondsight.core.rng import Stream, derive_split_key
from secondsight.core.schema import stored_as
from secondsight.envs.polygons import Polygons
from secondsight.envs.worlds import World
from secondsight.forward_models.siren import Layers, MlpFamily
from secondsight.sim.cases import (
    FULL_FIXATION_COUNT,
    Case,
    CaseTransition,
    sample_observed_scene,
    sample_transition,
)
from secondsight.sim.metrics.editing import score_edit, summarize_edits
from secondsight.sim.metrics.schema import EditMetrics

META_LEARNING_SCENE_COUNT = 1024
THREAD_COUNT = 2  # one batch of fits occupies about one core


@stored_as(before="before", operator="operator", after="after", scene="scene", edited="edited")
class WeightRecord(NamedTuple):
    """Two MLPs that were fitted from the same initial weights, each to 2,048 fixations.

    Attributes:
        before: The MLP that was fitted to `scene`.
        operator: The edit that turns `scene` into `edited`. Fields that its kind lacks are 0.
        after: The MLP that was fitted to `edited`.
        scene: The ground truth before the edit, from the standard world.
        edited: The ground truth after the edit.
    """

    before: Layers
    operator: Edit
    after: Layers
    scene: Polygons
    edited: Polygons


def generate_records(
    family: MlpFamily,
    split: Split,
    count: int,
    *,
    independent_starts: bool = False,
    progress: Progress = SILENT_PROGRESS,
) -> WeightRecord:
    """Fit the first `count` records of a split. A record depends on its index, but not on `count`.

    Args:
        family: The MLP, with the initial weights that the records share.
        split: Determines the scenes and edits.
        count: The number of records.
        independent_starts: Whether each record instead has random initial weights of its own. The
            scenes and edits are the same either way.
        progress: Receives one stage, counted in records.

    Returns:
        NumPy arrays with a leading axis of `count`.
    """
    stage = progress.start_stage(f"Fitting {split} records", total=count)
    constants = (family, derive_split_key(split, Stream.WEIGHT_DATASET), independent_starts)

    def fit_records(indexes: np.ndarray, job_progress: Progress) -> WeightRecord:
        batches = []
        for batch in iterate_batches(_sample_record, constants=constants, batched=(indexes,)):
            job_progress.raise_if_cancelled()
            batches.append(batch)
            stage.advance(count_rows(batch))
        return tree_concatenate(batches, xp=np)

    # With whole batches, one compilation serves all, and `count` cannot alter a record's rounding.
    multiple = THREAD_COUNT * CPU_BATCH_SIZE
    indexes_by_thread = np.arange(math.ceil(count / multiple) * multiple).reshape(THREAD_COUNT, -1)
    jobs = {
        thread: partial(fit_records, indexes) for thread, indexes in enumerate(indexes_by_thread)
    }
    parts = list(run_concurrently(jobs, progress).values())
    return tree_take(tree_concatenate(parts, xp=np), slice(count))


def build_record_template(family: MlpFamily, count: int) -> WeightRecord:
    """Return the shapes and dtypes of `count` records, without fitting any."""
    sample_record = partial(_sample_record, family, jax.random.key(0), jnp.array(False))
    return jax.eval_shape(jax.vmap(sample_record), np.arange(count))


def sample_meta_learning_fixations(color_count: int) -> Fixations:
    """Sample fixations of shape [1024, 2048] in training scenes that no record has."""
    key = derive_split_key("train", Stream.SHARED_INITIALIZATION)
    keys = jax.random.split(key, META_LEARNING_SCENE_COUNT)
    return map_batched(_sample_scene_fixations, constants=(World(color_count),), batched=(keys,))


def fit_shared_initialization(family: MlpFamily, round_count: int) -> MlpFamily:
    """Return `family` with initial weights meta-learned on `sample_meta_learning_fixations`."""
    fixations = jax.device_put(sample_meta_learning_fixations(family.colors))
    return family.fit_initialization(fixations, round_count=round_count)


def score_weights(family: MlpFamily, records: WeightRecord, predicted: Layers) -> EditMetrics:
    """Score a predicted w' for each record by the colors that F predicts with it.

    Args:
        family: The MLP that the weights are for.
        records: A batch of records.
        predicted: Weights with the shapes of `records.after`.

    Returns:
        The edit metrics, with `records.before` and `records.after` as the references.
    """
    transitions = CaseTransition(
        before=Case(records.scene, records.before),
        edit=records.operator,
        after=Case(records.edited, records.after),
    )
    outcomes = map_batched(score_edit, constants=(family,), batched=(transitions, predicted))
    return summarize_edits(outcomes)


def _sample_record(
    family: MlpFamily,
    split_key: PRNGKeyArray,
    has_own_start: Bool[Array, ""],
    index: Int[Array, ""],
) -> WeightRecord:
    key = jax.random.fold_in(split_key, index)
    start_key = jax.random.fold_in(key, Stream.INDEPENDENT_INITIALIZATION)
    initial_belief = tree_select(
        has_own_start, family.sample_initial_belief(start_key), family.blank()
    )
    fit_belief = partial(family.learn, initial_belief=initial_belief)
    transition = sample_transition(key, World(family.colors), fit_belief)
    return WeightRecord(
        before=transition.before.belief,
        operator=_clear_unused_fields(transition.edit),
        after=transition.after.belief,
        scene=transition.before.scene,
        edited=transition.after.scene,
    )


def _clear_unused_fields(edit: Edit) -> Edit:
    is_addition = edit.kind == EditKind.ADD
    has_color = is_addition | (edit.kind == EditKind.RECOLOR)
    return edit._replace(
        at=edit.at * ~is_addition,
        by=edit.by * (edit.kind == EditKind.MOVE),
        color=edit.color * has_color,
        vertices=edit.vertices * is_addition,
    )


def _sample_scene_fixations(world: World, key: PRNGKeyArray) -> Fixations:
    return sample_observed_scene(key, world, fixation_count=FULL_FIXATION_COUNT).fixations
