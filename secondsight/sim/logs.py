"""Generates fixation logs: uniformly random fixations of scenes that change without notice."""

import math
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, UInt8

from secondsight.core.backend import AnyArray
from secondsight.core.constants import EDIT_KIND_NAMES
from secondsight.core.fixation_log import FixationLog
from secondsight.core.geometry import sample_uniform_points
from secondsight.core.palette import Palette
from secondsight.core.parallel import iterate_batches
from secondsight.core.progress import SILENT_PROGRESS, Progress
from secondsight.core.pytrees import tree_concatenate
from secondsight.core.rng import Stream, derive_split_key
from secondsight.envs.change_rules import RuleState, apply_rule, init_rule_state
from secondsight.envs.polygons import Polygons, add_sensor_noise, sense
from secondsight.envs.worlds import World, sample_scene
from secondsight.metacog.discovery.transitions import TransitionDataset

CHANGES_PER_EPISODE = 6
# The range of the number of fixations between two changes.
MIN_SEGMENT_FIXATIONS = 640
MAX_SEGMENT_FIXATIONS = 1920
MAX_MATCH_DISTANCE = 200  # log rows between a detected change and the true one that it matches


class GroundTruthChanges(NamedTuple):
    """The true changes in a log, which are for scoring only.

    Attributes:
        log_rows: The ascending index of the first fixation after each change.
        kinds: The `ChangeKind` of each change.
    """

    log_rows: Int[np.ndarray, " changes"]
    kinds: Int[np.ndarray, " changes"]

    def match_transitions(
        self, dataset: TransitionDataset
    ) -> tuple[Int[np.ndarray, " n"], Int[np.ndarray, " n"]]:
        """Match the scene changes that were detected in the log to the true ones.

        Args:
            dataset: The segmentation of the same log.

        Returns:
            The indexes of the transitions within `MAX_MATCH_DISTANCE` of a true change, and the
            kind of each such change.
        """
        transition_indexes = np.flatnonzero(dataset.transitions.is_scene_change)
        start_rows = np.asarray(dataset.segments.start[dataset.transitions.after])
        detected_rows = start_rows[transition_indexes]
        candidates = np.searchsorted(self.log_rows, detected_rows - MAX_MATCH_DISTANCE)
        candidates = np.minimum(candidates, len(self.log_rows) - 1)
        is_match = abs(self.log_rows[candidates] - detected_rows) <= MAX_MATCH_DISTANCE
        return transition_indexes[is_match], self.kinds[candidates[is_match]]


class _SceneState(NamedTuple):
    scene: Polygons
    rule_state: RuleState


class _Segments(NamedTuple):
    """Runs of fixations of an unchanging scene, each of which is followed by an edit."""

    points: Float[AnyArray, "*fixations 2"]
    sensations: UInt8[AnyArray, "*fixations"]
    lengths: Int[AnyArray, "*segments"]
    edit_kinds: Int[AnyArray, "*segments"]
    is_changed: Bool[AnyArray, "*segments"]


def generate_training_log(
    *,
    seed: int,
    color_count: int,
    change_count: int,
    noise: float,
    kinds: tuple[str, ...] = EDIT_KIND_NAMES,
    progress: Progress = SILENT_PROGRESS,
) -> tuple[FixationLog, GroundTruthChanges]:
    """Generate the log that a run learns from, with more irregular scenes than the standard world.

    Args:
        seed: The run's seed, which selects scenes from the training split.
        color_count: The size of the palette.
        change_count: The minimum number of sampled changes.
        noise: The probability that a sensation is wrong.
        kinds: The kinds of change, from `CHANGE_KIND_NAMES`.
        progress: Receives one stage.

    Returns:
        The log and its true changes.
    """
    stage = progress.start_stage("Logging fixations")
    world = replace(
        World(color_count, kinds=kinds).get_training_distribution(),
        irregular_shape_fraction=0.2,
        long_move_fraction=0.15,
    )
    key = jax.random.fold_in(derive_split_key("train", seed), Stream.TRAINING_LOG)
    log, ground_truth = generate_log(key, world, change_count=change_count, noise=noise)
    stage.advance()
    return log, ground_truth


def generate_log(
    key: PRNGKeyArray, world: World, *, change_count: int, noise: float
) -> tuple[FixationLog, GroundTruthChanges]:
    """Generate a log of episodes that have `CHANGES_PER_EPISODE` changes each.

    Args:
        key: Determines the scenes, the changes, the fixations and the noise.
        world: The distribution of scenes and changes.
        change_count: The minimum total number of sampled changes. One for which none of
            `world.kinds` is possible leaves the scene as it is, and is not a true change.
        noise: The probability that a sensation is wrong.

    Returns:
        The log and its true changes.
    """
    episode_keys = jax.random.split(key, math.ceil(change_count / CHANGES_PER_EPISODE))
    batches = iterate_batches(
        _sample_episode, constants=(world, noise), batched=(episode_keys,), sequential=True
    )
    segments = tree_concatenate([_remove_padding(batch) for batch in batches], xp=np)
    lengths = segments.lengths  # [episodes, segments]
    log = FixationLog(
        segments.points,
        segments.sensations,
        lengths.sum(axis=1),
        Palette.of_size(world.color_count),
    )
    # The edit after an episode's last segment is never observed.
    end_rows = lengths.cumsum().reshape(lengths.shape)
    is_logged = segments.is_changed & (np.arange(lengths.shape[1]) < CHANGES_PER_EPISODE)
    return log, GroundTruthChanges(end_rows[is_logged], segments.edit_kinds[is_logged])


def _sample_episode(world: World, noise: Float[Array, ""], key: PRNGKeyArray) -> _Segments:
    """Sample the segments of one episode, each padded to `MAX_SEGMENT_FIXATIONS`."""

    def sample_segment(state: _SceneState, key: PRNGKeyArray) -> tuple[_SceneState, _Segments]:
        scene = state.scene
        point_key, noise_key, length_key, edit_key = jax.random.split(key, 4)
        # Half precision halves the file. The rounded point is the one that is sensed.
        points = sample_uniform_points(point_key, MAX_SEGMENT_FIXATIONS).astype(jnp.float16)
        true_colors = sense(scene, points.astype(float))
        sensations = add_sensor_noise(noise_key, true_colors, noise, world.color_count)
        length = jax.random.randint(
            length_key, (), MIN_SEGMENT_FIXATIONS, MAX_SEGMENT_FIXATIONS + 1
        )
        change = apply_rule(edit_key, scene, state.rule_state, world)
        is_changed = ~jnp.array(jax.tree.map(jnp.array_equal, scene, change.scene)).all()
        segment = _Segments(points, sensations.astype(jnp.uint8), length, change.kind, is_changed)
        return _SceneState(change.scene, change.rule_state), segment

    segment_count = CHANGES_PER_EPISODE + 1
    scene_key, *segment_keys, rule_key = jax.random.split(key, segment_count + 2)
    scene = sample_scene(scene_key, world)
    initial_state = _SceneState(scene, init_rule_state(rule_key, scene, world))
    _, segments = jax.lax.scan(sample_segment, initial_state, jnp.stack(segment_keys))
    return segments


def _remove_padding(segments: _Segments) -> _Segments:
    """Flatten the fixations of a batch of episodes, keeping only each segment's first `lengths`."""
    is_used = np.arange(MAX_SEGMENT_FIXATIONS) < segments.lengths[..., None]
    return segments._replace(
        points=segments.points[is_used], sensations=segments.sensations[is_used]
    )
