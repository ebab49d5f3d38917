"""Examples for the parts of a model that are fitted once M is trained.

The calibrator learns from beliefs of varied quality. The proposal policy and the plan calibrator
learn from the solver's answers to random requests. Each function samples from one scene, and takes
its constant arguments first, for use with `map_batched`.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, PRNGKeyArray, PyTree

from secondsight.core.backend import AnyArray
from secondsight.core.constants import EditKind
from secondsight.core.fixations import Fixations
from secondsight.core.geometry import sample_uniform_points
from secondsight.core.palette import BACKGROUND
from secondsight.core.pytrees import tree_concatenate, tree_stack, tree_take
from secondsight.forward_models.family import Belief, predict_colors
from secondsight.metacog.model import Model
from secondsight.metacog.monitoring.calibrator import (
    CALIBRATION_POINT_COUNT,
    CalibrationExamples,
    sample_calibration_examples,
)
from secondsight.metacog.planning.policy import Demonstration
from secondsight.metacog.planning.proposals import Tactic, build_request, sample_believed_color
from secondsight.metacog.solver import Solution, solve
from secondsight.metacog.training.protocols import ExampleGenerator, SceneSource
from secondsight.metacog.training.sparse_examples import (
    sample_partial_view,
    sample_sparse_fixations,
)

_MAX_FIXATION_COUNT = 512  # of a sparse sample
_SPARSE_BELIEF_COUNT = 3
_COMPLETED_BELIEF_COUNT = 2  # of the sparse beliefs
_EDIT_CHAIN_LENGTH = 2
_GOAL_CANDIDATE_COUNT = 256
_DEMONSTRATED_STEP_COUNT = 2


class PlanAttempt(NamedTuple):
    """A random request and the solver's answer.

    Attributes:
        scene: The scene, in the representation of its source.
        color: The requested color.
        solution: The solver's answer.
        demonstrations: The first two steps of the plan.
        is_step_taken: Whether a plan was found and has each of those steps.
    """

    scene: PyTree
    color: Int[AnyArray, "*batch"]
    solution: Solution
    demonstrations: Demonstration
    is_step_taken: Bool[AnyArray, "*batch 2"]


def sample_fitted_belief_examples(
    model: Model, source: SceneSource, key: PRNGKeyArray
) -> CalibrationExamples:
    """Sample calibration examples for five beliefs about one scene of `source`.

    Returns:
        A row for each belief: two completed fits to sparse fixations, one such fit without
        completion, a fit to part of the scene, and a fit to all of it.
    """
    scene_key, *sparse_keys, target_key, example_key, partial_key = jax.random.split(
        key, 4 + _SPARSE_BELIEF_COUNT
    )
    scene, full_belief = source.sample_scene(scene_key)

    def sample_fixations(key: PRNGKeyArray) -> Fixations:
        return sample_sparse_fixations(source, key, scene, max_count=_MAX_FIXATION_COUNT)

    sparse_fixations = jax.vmap(sample_fixations)(jnp.stack(sparse_keys))
    sparse_beliefs = jax.vmap(model.family.learn)(sparse_fixations)
    completed_rows = slice(_COMPLETED_BELIEF_COUNT)
    completed_beliefs = jax.vmap(model.complete_belief)(
        tree_take(sparse_beliefs, completed_rows), tree_take(sparse_fixations, completed_rows)
    )
    partial_belief = model.family.learn(sample_partial_view(source, partial_key, scene))
    beliefs = tree_concatenate(
        [
            completed_beliefs,
            tree_take(sparse_beliefs, slice(_COMPLETED_BELIEF_COUNT, None)),
            tree_stack([partial_belief, full_belief]),
        ]
    )
    targets = source.sample_targets(target_key, scene, CALIBRATION_POINT_COUNT)
    example_keys = jax.random.split(example_key, _SPARSE_BELIEF_COUNT + 2)
    sample_examples = jax.vmap(sample_calibration_examples, (None, 0, 0, None))
    return sample_examples(model.family, example_keys, beliefs, targets)


def sample_edited_belief_examples(
    model: Model, generator: ExampleGenerator, key: PRNGKeyArray
) -> CalibrationExamples:
    """Sample calibration examples for the editor's first two outputs in a chain of `generator`.

    Returns:
        A row for each of the two beliefs.
    """

    def run_edit(state: PyTree, step_keys: Array) -> tuple[PyTree, CalibrationExamples]:
        sample_key, example_key, update_key = step_keys
        state, example = generator.sample_example(sample_key, state)
        edited = model.edit(example.belief, example.argument)
        examples = sample_calibration_examples(model.family, example_key, edited, example.targets)
        return generator.update_state(update_key, state, edited), examples

    init_key, *step_keys = jax.random.split(key, 1 + 3 * _EDIT_CHAIN_LENGTH)
    keys_by_step = jnp.stack(step_keys).reshape(_EDIT_CHAIN_LENGTH, 3)
    _, examples = jax.lax.scan(run_edit, generator.init_state(init_key), keys_by_step)
    return examples


def sample_plan_attempt(
    model: Model, source: SceneSource, key: PRNGKeyArray, use_policy_first: Bool[Array, ""]
) -> PlanAttempt:
    """Request a believed color at a point where it is not believed to be, and solve the request.

    Args:
        model: The model to plan with.
        source: Supplies the scene.
        key: Determines the scene, the request and the search.
        use_policy_first: See `solve`. If it is true, half of the beliefs are also fitted to
            sparse fixations, so that the plan calibrator sees plans that fail.

    Returns:
        The attempt.
    """
    scene_key, sparsity_key, fixation_key, point_key, color_key, solve_key = jax.random.split(
        key, 6
    )
    scene, full_belief = source.sample_scene(scene_key)

    def fit_sparse_belief() -> Belief:
        return model.learn(
            sample_sparse_fixations(source, fixation_key, scene, max_count=_MAX_FIXATION_COUNT)
        )

    is_sparse = use_policy_first & jax.random.bernoulli(sparsity_key)
    belief = jax.lax.cond(is_sparse, fit_sparse_belief, lambda: full_belief)
    points = sample_uniform_points(point_key, _GOAL_CANDIDATE_COUNT)
    predicted_colors = predict_colors(model.family, belief, points)
    color = sample_believed_color(color_key, predicted_colors, model.family.colors)
    # Goals on other objects are the hard ones. Preferring them among the first two candidates
    # makes them about twice as frequent.
    is_preferred = (predicted_colors != BACKGROUND) * (jnp.arange(_GOAL_CANDIDATE_COUNT) < 2)
    goal = points[jnp.argmax((predicted_colors != color) * (1 + is_preferred))]
    solution = solve(
        model, belief, solve_key, build_request(color, goal), use_policy_first=use_policy_first
    )
    has_step = jnp.arange(_DEMONSTRATED_STEP_COUNT) < solution.path.length
    return PlanAttempt(
        scene=scene,
        color=color,
        solution=solution,
        demonstrations=_extract_demonstrations(model, belief, color, goal, solution),
        is_step_taken=solution.is_found & has_step,
    )


def _extract_demonstrations(
    model: Model, belief: Belief, color: Int[Array, ""], goal: Array, solution: Solution
) -> Demonstration:
    """Express the first two steps of a plan as choices of the proposal policy."""
    edits = tree_take(solution.path.edits, slice(_DEMONSTRATED_STEP_COUNT))
    is_removal = edits.kind == EditKind.REMOVE
    is_last_step = jnp.arange(_DEMONSTRATED_STEP_COUNT) == solution.path.length - 1
    move_tactic = jnp.where(is_last_step, Tactic.MOVE_TO_GOAL, Tactic.MOVE_OBSTACLE)
    return Demonstration(
        belief=tree_stack([belief, model.edit(belief, tree_take(edits, 0))]),
        color=jnp.full(_DEMONSTRATED_STEP_COUNT, color),
        goal=jnp.tile(goal, (_DEMONSTRATED_STEP_COUNT, 1)),
        tactic=jnp.where(is_removal, Tactic.REMOVE_OBSTACLE, move_tactic),
        position=jnp.where(is_removal[:, None], edits.at, solution.point[None] - edits.by),
    )
