"""Distills general rules about operators from M (after Bhagavatula et al., 2023).

1. `sample_statement_edits` binds the variables of every statement to objects in one belief.
2. `compute_gaps` applies the edits, and measures how much each statement's two sides differ.
3. `fit_critic` learns to predict a statement's truth from `compute_critic_features` of those gaps.
4. `select_consistent_statements` keeps the most probable set that has no contradiction.
"""

from collections.abc import Callable, Iterator
from itertools import combinations

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from secondsight.core.backend import AnyArray
from secondsight.core.constants import EditKind
from secondsight.core.discovered_operators import compute_unit_vectors
from secondsight.core.edits import Edit
from secondsight.core.geometry import lattice, sample_uniform_points
from secondsight.core.palette import BACKGROUND
from secondsight.core.precision import use_32_bit, use_float32_matmul
from secondsight.core.pytrees import tree_concatenate, tree_take
from secondsight.core.raster import gaussian_blur, label_components
from secondsight.forward_models.family import Belief, Family, predict_colors
from secondsight.metacog.networks.heads import MlpHead, fit_binary_classifier
from secondsight.metacog.reasoning.maxsat import solve_weighted_maxsat
from secondsight.metacog.reasoning.statements import (
    BACKGROUND_CHANGES,
    Statement,
    Steps,
    enumerate_statements,
)

STATEMENTS = enumerate_statements()
RULE_RESOLUTION = 48

MIN_TRUE_FRACTION = 0.75
"""A statement is a true rule if it holds in at least this fraction of scenes."""

EQUALITY_TOLERANCE = 0.003
"""The fraction of the field in which two scenes may differ and still count as equal."""

# The binding of variables.
_INTERIOR_BANDWIDTH = 0.05
_MIN_INTERIOR_SCORE = 0.95
_MAX_ADDED_COORDINATE = 0.6
_ADDED_RADIUS = 0.35
_ADDED_VERTEX_COUNT = 8
_MAX_SHIFT = 0.35

# A differing cell counts only if most of its neighborhood differs.
_SLIVER_BANDWIDTH = 0.04
_SLIVER_THRESHOLD = 0.6

_GAP_QUANTILES = np.array([0.1, 0.25, 0.5, 0.75, 0.9])
_MAX_LOGIT = 8


def _list_sequences() -> list[Steps]:
    """List the distinct sequences in all statements: the empty one, single steps, then pairs."""
    sequences = {statement.steps for statement in STATEMENTS}
    sequences |= {statement.reference_steps for statement in STATEMENTS}
    return sorted(sequences, key=lambda steps: (len(steps), steps))


_SEQUENCES = _list_sequences()
_SINGLE_STEPS = [steps for steps in _SEQUENCES if len(steps) == 1]
_STEP_PAIRS = [steps for steps in _SEQUENCES if len(steps) == 2]
# One row for each statement. It claims an equal scene, or more, as much or less background.
_FORM_MASKS = np.array(
    [
        [statement.background_change == form for form in (None, *BACKGROUND_CHANGES)]
        for statement in STATEMENTS
    ]
)


@use_32_bit
@use_float32_matmul
def sample_statement_edits(
    family: Family, belief: Belief, key: PRNGKeyArray
) -> tuple[Edit, Bool[Array, ""]]:
    """Bind the statements' variables to two believed objects, and to random colors and shifts.

    Args:
        family: Evaluates `belief`.
        belief: The belief from which the objects are selected.
        key: Seeds every choice.

    Returns:
        The last edit of each nonempty sequence, for `compute_gaps`, and whether the belief has two
        objects. If not, the edits are not usable.
    """
    first_key, second_key, center_key, shift_key, color_key = jax.random.split(key, 5)
    points = lattice(RULE_RESOLUTION)
    colors = predict_colors(family, belief, points)
    object_planes = jax.nn.one_hot(colors, family.colors, axis=0)[BACKGROUND + 1 :]
    blurred_planes = jax.vmap(gaussian_blur, (0, None))(object_planes, _INTERIOR_BANDWIDTH)
    is_interior = blurred_planes.max(axis=0) > _MIN_INTERIOR_SCORE
    labels = label_components(colors)
    first_cell = jax.random.categorical(first_key, jnp.log(is_interior))
    is_other_object = is_interior & (labels != labels[first_cell])
    second_cell = jax.random.categorical(second_key, jnp.log(is_other_object))
    cells = jnp.stack([first_cell, second_cell])

    added_center = _MAX_ADDED_COORDINATE * sample_uniform_points(center_key, 1)
    directions = compute_unit_vectors(jnp.arange(_ADDED_VERTEX_COUNT), _ADDED_VERTEX_COUNT)
    added_vertices = added_center + _ADDED_RADIUS * directions
    shifts = _MAX_SHIFT * sample_uniform_points(shift_key, 2)
    # Unused colors sort first, then the two objects' colors, then the background.
    color_ranks = jnp.zeros(family.colors).at[colors[cells]].set(1).at[BACKGROUND].set(2)
    unused_colors = (color_ranks + jax.random.uniform(color_key, color_ranks.shape)).argsort()[:2]

    point_by_variable = jnp.concatenate([points[cells], added_center])
    color_by_variable = jnp.append(unused_colors, colors[first_cell])
    sequences = _SINGLE_STEPS + _STEP_PAIRS
    last_steps = [steps[-1] for steps in sequences]
    original_points = point_by_variable[jnp.array([step.subject for step in last_steps])]
    earlier_shifts = jnp.array([_get_earlier_shift(steps) for steps in sequences])
    edits = Edit(
        kind=jnp.array([step.kind for step in last_steps]),
        at=original_points + earlier_shifts @ shifts,
        by=jnp.array([step.shift for step in last_steps]) @ shifts,
        color=color_by_variable[jnp.array([step.color for step in last_steps])],
        vertices=jnp.tile(added_vertices, (len(sequences), 1, 1)),
    )
    return edits, is_other_object.any()


@use_32_bit
def compute_gaps[State](
    apply_edit: Callable[[State, Edit], State],
    render_colors: Callable[[State], Int[Array, "cells"]],
    initial_state: State,
    edits: Edit,
) -> Float[Array, "statements 2"]:
    """Measure the difference between the two sides of each statement.

    The state is a belief when M is queried, and a scene when ground truth is computed. Thin slivers
    are ignored, because F's edges are imprecise.

    Args:
        apply_edit: Returns the state after an edit.
        render_colors: Returns a state's color at each cell of `lattice(RULE_RESOLUTION)`.
        initial_state: The state before any step.
        edits: The edits from `sample_statement_edits`.

    Returns:
        For each statement, the fraction of the field that differs, and the fraction by which its
        steps leave more background than its reference steps.
    """
    single_edits = tree_take(edits, slice(len(_SINGLE_STEPS)))
    second_edits = tree_take(edits, slice(len(_SINGLE_STEPS), None))
    after_singles = jax.vmap(apply_edit, (None, 0))(initial_state, single_edits)
    prefix_indexes = np.array([_SINGLE_STEPS.index(steps[:1]) for steps in _STEP_PAIRS])
    after_pairs = jax.vmap(apply_edit)(tree_take(after_singles, prefix_indexes), second_edits)
    states = tree_concatenate([tree_take(initial_state, None), after_singles, after_pairs])
    images = jax.vmap(render_colors)(states)

    result_indexes = [_SEQUENCES.index(statement.steps) for statement in STATEMENTS]
    reference_indexes = [_SEQUENCES.index(statement.reference_steps) for statement in STATEMENTS]
    results = images[np.array(result_indexes)]
    references = images[np.array(reference_indexes)]
    compute_areas = jax.vmap(_compute_area_without_slivers)
    uncovered_areas = compute_areas((results == BACKGROUND) & (references != BACKGROUND))
    covered_areas = compute_areas((references == BACKGROUND) & (results != BACKGROUND))
    changed_areas = compute_areas(results != references)
    return jnp.stack([changed_areas, uncovered_areas - covered_areas], axis=1)


def evaluate_statements(
    gaps: Float[AnyArray, "*batch statements 2"],
) -> Bool[np.ndarray, "*batch statements"]:
    """Return whether each statement holds in one scene, given the result of `compute_gaps`."""
    changed_areas, background_gains = np.moveaxis(np.asarray(gaps), -1, 0)
    truth_by_form = [
        changed_areas <= EQUALITY_TOLERANCE,
        background_gains > EQUALITY_TOLERANCE,
        abs(background_gains) <= EQUALITY_TOLERANCE,
        background_gains < -EQUALITY_TOLERANCE,
    ]
    return np.logical_and(np.stack(truth_by_form, axis=-1), _FORM_MASKS).any(axis=-1)


@use_32_bit
def compute_critic_features(
    gaps: Float[np.ndarray, "scenes statements 2"],
) -> Float[np.ndarray, "statements features"]:
    """Describe each statement by its form, and by quantiles of its violation over many beliefs."""
    changed_areas, background_gains = np.moveaxis(gaps, -1, 0)
    violation_by_form = [changed_areas, -background_gains, abs(background_gains), background_gains]
    violations = (np.stack(violation_by_form, axis=-1) * _FORM_MASKS).sum(axis=-1)
    scaled_violations = np.arcsinh(violations / EQUALITY_TOLERANCE)
    quantiles = np.quantile(scaled_violations, _GAP_QUANTILES, axis=0).T
    return np.concatenate([quantiles / 2, _FORM_MASKS], axis=1, dtype=np.float32)


@use_32_bit
@jax.jit
def fit_critic(
    features: Float[Array, "rows features"], is_true: Bool[Array, "rows"], key: PRNGKeyArray
) -> MlpHead:
    """Train a network that outputs the logit of a statement being true.

    Args:
        features: Rows from `compute_critic_features`.
        is_true: The ground truth of each row's statement.
        key: Seeds the initial weights and the minibatches.
    """
    critic = MlpHead(features.shape[1], 1, nnx.Rngs(key), width=16)
    return fit_binary_classifier(
        critic, features, is_true, key, step_count=300, batch_size=128, weight_decay=0.1
    )


def select_consistent_statements(
    logits: Float[np.ndarray, "statements"],
) -> Bool[np.ndarray, "statements"]:
    """Select the logically consistent set of statements that agrees best with the critic.

    Args:
        logits: The critic's output for each of `STATEMENTS`.

    Returns:
        A mask of the selected statements.
    """
    weights = np.clip(logits, -_MAX_LOGIT, _MAX_LOGIT).tolist()
    truth_values = solve_weighted_maxsat(
        dict(zip(STATEMENTS, weights, strict=True)), _iterate_logical_clauses()
    )
    return np.array([truth_values[statement] for statement in STATEMENTS])


def _iterate_logical_clauses() -> Iterator[dict[Statement, bool]]:
    """Yield the implications among the statements, as MaxSAT clauses."""
    for steps in dict.fromkeys(statement.steps for statement in STATEMENTS):
        # The claims about the background exclude each other.
        alternatives = [Statement(steps, background_change=change) for change in BACKGROUND_CHANGES]
        for first, second in combinations(alternatives, 2):
            yield {first: False, second: False}
        # An unchanged scene has as much background.
        yield {Statement(steps): False, Statement(steps, background_change="as much"): True}

    # A pair that is equivalent to one step changes the background as a step of that kind does.
    single_step_effects = [
        statement
        for statement in STATEMENTS
        if len(statement.steps) == 1 and statement.background_change
    ]
    for equivalence in STATEMENTS:
        if len(equivalence.reference_steps) != 1:
            continue
        (reference_step,) = equivalence.reference_steps
        for step_effect in single_step_effects:
            if step_effect.steps[0].kind == reference_step.kind:
                pair_effect = step_effect._replace(steps=equivalence.steps)
                yield {equivalence: False, step_effect: False, pair_effect: True}
                yield {equivalence: False, pair_effect: False, step_effect: True}


def _get_earlier_shift(steps: Steps) -> tuple[int, int]:
    """Return the shift by which a pair's first step has moved the subject of its last step."""
    first = steps[0]
    is_moved = len(steps) == 2 and first.kind == EditKind.MOVE and first.subject == steps[1].subject
    return first.shift if is_moved else (0, 0)


def _compute_area_without_slivers(mask: Bool[Array, "cells"]) -> Float[Array, ""]:
    return (gaussian_blur(1.0 * mask, _SLIVER_BANDWIDTH) > _SLIVER_THRESHOLD).mean()
