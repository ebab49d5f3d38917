"""The measures of abstraction: the agreement of the higher levels with the abstracted true scene.

Each level is computed by two methods. The "virtual" one runs F or M and abstracts the result. The
"explicit" one is a separate table of regions, with an editor of its own.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Integer, PRNGKeyArray

from secondsight.core.backend import AnyArray
from secondsight.core.edits import Edit
from secondsight.core.geometry import compute_squared_distances, lattice
from secondsight.envs.polygons import Polygons, sense
from secondsight.envs.worlds import World, sample_edit
from secondsight.forward_models.family import Belief
from secondsight.forward_models.levels import ABSTRACTION_RESOLUTION, Levels, Percept
from secondsight.measures.bootstrap import Estimate, compute_resampled_sums, divide_or_nan
from secondsight.metacog.abstraction import explicit
from secondsight.metacog.abstraction.explicit import TableEditor, TableTransition
from secondsight.metacog.model import Model
from secondsight.sim.cases import FULL_FIXATION_COUNT, Case, sample_fixations, sample_transition

MIN_CLASS_FRACTION = 0.01  # of the true regions, below which a class is not scored


class AbstractionComparison(NamedTuple):
    """The abstraction of a true scene, and its `predictions` by the name of the method."""

    ground_truth: Percept
    predictions: dict[str, Percept]


class HierarchyTrial(NamedTuple):
    """The abstract predictions about one scene and one edit of it.

    Attributes:
        before_edit: F's predictions of the scene: "virtual" and "explicit".
        after_edit: M's predictions of the edited scene: "virtual", "explicit" and "no edit".
        brier_scores: Of the predicted distribution of the next belief state: "virtual",
            "explicit", and "any change", which does not know the edit.
        edit: The true edit.
    """

    before_edit: AbstractionComparison
    after_edit: AbstractionComparison
    brier_scores: dict[str, Float[AnyArray, "*batch"]]
    edit: Edit


def sample_table_transition(levels: Levels, world: World, key: PRNGKeyArray) -> TableTransition:
    """Sample a supervised example for the explicit M: the tables before and after an edit."""
    learn_table = partial(explicit.learn, levels, color_count=world.color_count)
    transition = sample_transition(key, world, learn_table)
    return TableTransition(transition.before.belief, transition.edit, transition.after.belief)


def run_hierarchy_trial(
    model: Model, table_editor: TableEditor, world: World, key: PRNGKeyArray, case: Case
) -> HierarchyTrial:
    """Predict the abstractions of one scene, and of a random edit of it, by each method.

    Args:
        model: Supplies the levels and the virtual predictions.
        table_editor: The explicit M.
        world: The distribution of edits.
        key: Determines the edit, the fixations and the sampled operators.
        case: The scene and its belief.
    """
    edit_key, table_key, refit_key, outlook_key = jax.random.split(key, 4)
    family = model.family
    levels = model.hierarchy.levels
    edit, edited_scene = sample_edit(edit_key, case.scene, world)
    table_fixations = sample_fixations(table_key, case.scene, FULL_FIXATION_COUNT)
    table = explicit.learn(levels, table_fixations, world.color_count)
    abstracted_belief = levels.expect(family, case.belief)
    refitted_belief = family.learn(sample_fixations(refit_key, edited_scene, FULL_FIXATION_COUNT))
    return HierarchyTrial(
        before_edit=AbstractionComparison(
            ground_truth=_abstract_scene(levels, case.scene, world.color_count),
            predictions={"virtual": abstracted_belief, "explicit": table},
        ),
        after_edit=AbstractionComparison(
            ground_truth=_abstract_scene(levels, edited_scene, world.color_count),
            predictions={
                "virtual": levels.expect(family, model.edit(case.belief, edit)),
                "explicit": table_editor(levels, table, edit),
                "no edit": abstracted_belief,
            },
        ),
        brier_scores=_score_state_predictions(model, outlook_key, case.belief, refitted_belief),
        edit=edit,
    )


def find_common_classes(
    true_classes: Integer[np.ndarray, "scenes regions"],
) -> Integer[np.ndarray, " classes"]:
    """Return the classes that have at least `MIN_CLASS_FRACTION` of all regions."""
    class_counts = np.bincount(true_classes.ravel())
    return np.flatnonzero(class_counts >= MIN_CLASS_FRACTION * true_classes.size)


def compute_balanced_accuracy(
    predicted: Integer[np.ndarray, "scenes regions"],
    true_classes: Integer[np.ndarray, "scenes regions"],
) -> Estimate:
    """Estimate the mean recall of the common classes, with an interval from resampling scenes."""
    is_member = true_classes[..., None] == find_common_classes(true_classes)
    is_recalled = is_member & (predicted == true_classes)[..., None]
    counts = np.hstack([is_recalled.sum(axis=1), is_member.sum(axis=1)])
    recalled_counts, member_counts = np.hsplit(compute_resampled_sums(counts), 2)
    recalls = divide_or_nan(recalled_counts, member_counts)
    return Estimate.from_draws(np.nanmean(recalls, axis=1))


def compute_saccade_errors(
    saccades: Float[AnyArray, "saccades 2"], target_shifts: Float[AnyArray, "n 2"], step_count: int
) -> Float[np.ndarray, " n"]:
    """Compute the distance from each target shift to the nearest sum of saccades.

    Args:
        saccades: The available displacements of the gaze.
        target_shifts: The displacements to approximate.
        step_count: The maximum number of saccades in a sum.
    """
    reachable = jnp.zeros((1, 2))
    for _ in range(step_count):
        extended = (reachable[:, None] + saccades[None]).reshape(-1, 2)
        reachable = jnp.vstack([reachable, extended])
    return np.sqrt(compute_squared_distances(target_shifts, reachable).min(axis=1))


def _abstract_scene(levels: Levels, scene: Polygons, color_count: int) -> Percept:
    true_colors = sense(scene, lattice(ABSTRACTION_RESOLUTION))
    return levels.classify_regions(jax.nn.one_hot(true_colors, color_count))


def _score_state_predictions(
    model: Model, key: PRNGKeyArray, belief_before: Belief, belief_after: Belief
) -> dict[str, Float[Array, ""]]:
    """Return each method's Brier score for predicting the belief state of `belief_after`."""
    hierarchy = model.hierarchy
    operators = model.operators
    code_family = hierarchy.code_families[operators.explain(belief_before, belief_after).code]
    state = hierarchy.classify_belief(model.family, belief_before)
    change_frequencies = operators.codebook.frequencies * operators.codebook.is_scene_change
    predictions = {
        "virtual": hierarchy.outlook(operators, belief_before, code_family, key),
        "explicit": hierarchy.transitions[state, code_family],
        "any change": change_frequencies @ hierarchy.transitions[state, hierarchy.code_families],
    }
    next_state = hierarchy.classify_belief(model.family, belief_after)
    target = jax.nn.one_hot(next_state, len(hierarchy.state_centers))
    return {method: ((predicted - target) ** 2).sum() for method, predicted in predictions.items()}
