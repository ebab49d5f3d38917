"""The data set of belief transitions that the robot extracts from a log of its own fixations.

A *scene change* leads from the belief of one segment to that of the next. A *belief-only*
transition links two beliefs about the same segment, such as an early fit and the final one.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from secondsight.core.errors import InputError
from secondsight.core.fixation_log import FixationLog
from secondsight.core.fixations import Fixations
from secondsight.core.geometry import lattice
from secondsight.core.palette import BACKGROUND
from secondsight.core.parallel import map_batched
from secondsight.core.progress import ProgressStage
from secondsight.core.pytrees import tree_concatenate, tree_select, tree_take
from secondsight.forward_models.family import (
    Belief,
    Family,
    compute_surprisal,
    expect,
    update_online,
)
from secondsight.metacog.discovery.segmentation import (
    MAX_FIT_FIXATIONS,
    MIN_SEGMENT_LENGTH,
    FixationStream,
    Segment,
    find_stationary_segments,
    fit_window,
)

NO_TRANSITION = -1
MIN_SCENE_CHANGE_COUNT = 16
CONFIDENT_ERROR_EXPONENT = 16  # suppresses the small errors along every edge

_BELIEF_ONLY_INTERVAL = 10  # one segment in this many yields belief-only transitions
_OBJECT_OUTLIER_PROBABILITY = 0.4
_SYNTHETIC_RESOLUTION = 32
# An error history has bins of 64 fixations, the first 6 of which precede the change.
_HISTORY_BIN_SIZE = 64
_HISTORY_BIN_COUNT = 22
_HISTORY_FIXATIONS_BEFORE = 6 * _HISTORY_BIN_SIZE


class BeliefTransition(NamedTuple):
    """A change from one belief to another.

    Attributes:
        before: The index of the earlier belief in `TransitionDataset.beliefs`.
        after: The index of the later belief.
        is_scene_change: True for a detected scene change, False for a belief-only transition.
    """

    before: Int[Array, "*batch"]
    after: Int[Array, "*batch"]
    is_scene_change: Bool[Array, "*batch"]


class SegmentIndex(NamedTuple):
    """The segment of the stream that a belief is about.

    Attributes:
        start: The index of its first fixation.
        length: The number of its fixations.
        next_transition: The scene change that ended it, or `NO_TRANSITION` if the episode ended.
    """

    start: Int[Array, "*batch"]
    length: Int[Array, "*batch"]
    next_transition: Int[Array, "*batch"]


class TransitionDetails(NamedTuple):
    """All that a discovery strategy may use of one transition.

    Attributes:
        before: The earlier belief.
        after: The later belief.
        fixations: The fixations of the later belief's segment.
        error_history: The error rates of `before` in time bins that span the change. The columns
            are a missing object, an unexpected object, and one color in place of another.
    """

    before: Belief
    after: Belief
    fixations: Fixations
    error_history: Float[Array, "*batch bins 3"]


class TransitionDataset(NamedTuple):
    """The beliefs that were fitted to a log, and the transitions between them.

    Attributes:
        stream: The log's fixations.
        beliefs: The beliefs, stacked along the first axis.
        segments: A row for each belief.
        transitions: The scene changes, followed by the belief-only transitions.
    """

    stream: FixationStream
    beliefs: Belief
    segments: SegmentIndex
    transitions: BeliefTransition

    def compute_details(self, family: Family, transition: BeliefTransition) -> TransitionDetails:
        """Gather the beliefs, fixations and errors of one row of `transitions`.

        The log has no trace of a belief-only transition, so its fixations are synthesized from
        what its two beliefs predict.
        """
        before = tree_take(self.beliefs, transition.before)
        after = tree_take(self.beliefs, transition.after)
        segment = tree_take(self.segments, transition.after)
        earlier = self.stream.get_window(
            segment.start - _HISTORY_FIXATIONS_BEFORE, MAX_FIT_FIXATIONS, capacity=MAX_FIT_FIXATIONS
        )
        later = self.stream.get_window(segment.start, segment.length, capacity=MAX_FIT_FIXATIONS)

        def build_details(earlier: Fixations, later: Fixations) -> TransitionDetails:
            error_history = _compute_error_history(family, before, earlier, later)
            return TransitionDetails(before, after, later, error_history)

        recorded = build_details(earlier, later)
        synthetic = build_details(
            _synthesize_fixations(family, before), _synthesize_fixations(family, after)
        )
        return tree_select(transition.is_scene_change, recorded, synthetic)

    def sample_fixations(
        self, key: PRNGKeyArray, belief_index: Int[Array, ""], count: int
    ) -> Fixations:
        """Sample `count` fixations, with replacement, from the segment of one belief."""
        segment = tree_take(self.segments, belief_index)
        offsets = jax.random.randint(key, (count,), 0, segment.length)
        return self.stream.get_rows(segment.start + offsets)


def segment_log(
    family: Family, log: FixationLog, key: PRNGKeyArray, *, progress: ProgressStage | None = None
) -> TransitionDataset:
    """Detect the scene changes in a log, and fit the beliefs before and after each.

    Every tenth segment also gives three belief-only transitions: from an early fit to the final
    one, from that to a belief perturbed by an outlying sensation, and back again.

    Args:
        family: Fits the beliefs.
        log: The fixations.
        key: Determines the belief-only transitions.
        progress: A stage whose total is the number of fixations in `log`.

    Returns:
        The data set.

    Raises:
        InputError: If fewer than `MIN_SCENE_CHANGE_COUNT` changes are detected.
    """
    stream = FixationStream(jnp.asarray(log.points), jnp.asarray(log.sensations, jnp.uint8))
    segments = find_stationary_segments(family, stream, log.episode_lengths, progress=progress)
    changed_rows = np.flatnonzero(segments.episode[:-1] == segments.episode[1:])
    if len(changed_rows) < MIN_SCENE_CHANGE_COUNT:
        raise InputError(
            f"the robot noticed {len(changed_rows)} changes in {len(log.points):,} fixations, and "
            f"needs {MIN_SCENE_CHANGE_COUNT}; a scene must be unchanged for {MIN_SEGMENT_LENGTH} "
            "fixations to be learned"
        )
    segment_count = len(segments.episode)
    next_transitions = np.full(segment_count, NO_TRANSITION)
    next_transitions[changed_rows] = np.arange(len(changed_rows))

    final_rows = np.arange(0, segment_count, _BELIEF_ONLY_INTERVAL)
    early_beliefs, perturbed_beliefs = map_batched(
        _sample_belief_variants,
        constants=(family, stream),
        batched=(jax.random.split(key, len(final_rows)), tree_take(segments, final_rows)),
    )
    early_rows = segment_count + np.arange(len(final_rows))
    perturbed_rows = early_rows + len(final_rows)
    before = np.append(changed_rows, np.stack([early_rows, final_rows, perturbed_rows], axis=1))
    after = np.append(changed_rows + 1, np.stack([final_rows, perturbed_rows, final_rows], axis=1))
    is_scene_change = np.arange(len(before)) < len(changed_rows)

    segment_rows = np.concatenate([np.arange(segment_count), final_rows, final_rows])
    return TransitionDataset(
        stream=stream,
        beliefs=tree_concatenate([segments.belief, early_beliefs, perturbed_beliefs]),
        segments=SegmentIndex(
            start=jnp.asarray(np.take(segments.start, segment_rows)),
            length=jnp.asarray(np.take(segments.length, segment_rows)),
            next_transition=jnp.asarray(next_transitions[segment_rows]),
        ),
        transitions=BeliefTransition(
            jnp.asarray(before), jnp.asarray(after), jnp.asarray(is_scene_change)
        ),
    )


def _sample_belief_variants(
    family: Family, stream: FixationStream, key: PRNGKeyArray, segment: Segment
) -> tuple[Belief, Belief]:
    """Return a fit to a segment's first few fixations, and its belief updated on its outlier."""
    count_quantile, preference_sample = jax.random.uniform(key, (2,))
    early_count = (MIN_SEGMENT_LENGTH ** (0.4 + 0.6 * count_quantile)).astype(int)
    start = jnp.asarray(segment.start)
    fixations = stream.get_window(start, jnp.asarray(segment.length), capacity=MAX_FIT_FIXATIONS)
    # Most of the field is background, so without this preference few outliers would contradict
    # an object.
    prefers_objects = preference_sample < _OBJECT_OUTLIER_PROBABILITY
    is_preferred = prefers_objects & (fixations.sensations == BACKGROUND)
    outlier_scores = compute_surprisal(family, segment.belief, fixations) * (1 + 2 * is_preferred)
    outlier = tree_take(fixations, outlier_scores.argmax()[None])
    early_belief = fit_window(family, stream, start, early_count)
    return early_belief, update_online(family, segment.belief, outlier)


def _synthesize_fixations(family: Family, belief: Belief) -> Fixations:
    """Return the colors that `belief` predicts at lattice points, in a fixed shuffled order."""
    cells = np.random.RandomState(0).permutation(MAX_FIT_FIXATIONS) % _SYNTHETIC_RESOLUTION**2
    points = lattice(_SYNTHETIC_RESOLUTION)[cells]
    return Fixations.from_arrays(points, expect(family, belief, points).argmax(axis=1))


def _compute_error_history(
    family: Family, belief: Belief, earlier: Fixations, later: Fixations
) -> Float[Array, "bins 3"]:
    """Return `TransitionDetails.error_history`, given the fixations on each side of a change."""
    fixations = tree_concatenate([tree_take(earlier, slice(_HISTORY_FIXATIONS_BEFORE)), later])
    fixations = tree_take(fixations, slice(_HISTORY_BIN_SIZE * _HISTORY_BIN_COUNT))
    probabilities = expect(family, belief, fixations.points)
    likelihoods = jnp.take_along_axis(probabilities, fixations.sensations[:, None], axis=1)[:, 0]
    errors = (1 - likelihoods) ** CONFIDENT_ERROR_EXPONENT
    is_missing = fixations.sensations == BACKGROUND
    is_unexpected = probabilities.argmax(axis=1) == BACKGROUND
    error_types = jnp.stack([is_missing, is_unexpected, ~is_missing & ~is_unexpected], axis=1)
    typed_errors = errors[:, None] * error_types
    return typed_errors.reshape(_HISTORY_BIN_COUNT, _HISTORY_BIN_SIZE, 3).mean(axis=1)
