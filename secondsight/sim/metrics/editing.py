"""The edit measure: the agreement of a belief that M has edited with the truly edited scene."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Key, PRNGKeyArray

from secondsight.core.backend import AnyArray
from secondsight.core.constants import EDIT_KIND_NAMES, EditKind
from secondsight.core.edits import Edit
from secondsight.core.geometry import lattice
from secondsight.core.parallel import map_batched
from secondsight.core.pytrees import count_rows, tree_take
from secondsight.envs.polygons import Polygons, find_top_slots, sense
from secondsight.envs.worlds import World, sample_edit
from secondsight.forward_models.family import Belief, Family, predict_colors
from secondsight.measures.bootstrap import Estimate, estimate_mean, estimate_ratio
from secondsight.metacog.model import Editor, Model
from secondsight.sim.cases import (
    SCORING_RESOLUTION,
    Case,
    CaseTransition,
    fit_cases,
)
from secondsight.sim.metrics.schema import EditAccuracy, EditMetrics, ScriptedEditMetrics

CHAIN_LENGTH = 8  # consecutive edits in a trial, each applied to M's previous output

# The columns of `CellCounts`. The first two partition the lattice; the last is part of the first.
CHANGED = 0
UNCHANGED = 1
UNCOVERED = 2


class CellCounts(NamedTuple):
    """Counts of lattice cells, in the columns `CHANGED`, `UNCHANGED` and optionally `UNCOVERED`.

    Attributes:
        total: The number of cells in each region.
        correct: The number of those whose color the belief predicts.
    """

    total: Int[AnyArray, "*batch regions"]
    correct: Int[AnyArray, "*batch regions"]

    @classmethod
    def from_masks(
        cls, region_masks: Bool[Array, "regions cells"], is_correct: Bool[Array, " cells"]
    ) -> "CellCounts":
        """Count the cells, and the correct ones, in each region."""
        return cls(region_masks.sum(axis=1), (region_masks & is_correct[None]).sum(axis=1))

    def compute_error_rate(self) -> Float[AnyArray, "*batch"]:
        """Return the fraction of the whole lattice that is wrong."""
        correct_count = self.correct[..., CHANGED] + self.correct[..., UNCHANGED]
        return 1 - correct_count / SCORING_RESOLUTION**2

    def summarize(self) -> EditAccuracy:
        """Pool NumPy counts that have one row per trial."""

        def estimate_accuracy(region: int) -> Estimate:
            return estimate_ratio(self.correct[:, region], self.total[:, region])

        has_uncovered = self.total.shape[1] > UNCOVERED
        return EditAccuracy(
            changed_accuracy=estimate_accuracy(CHANGED),
            unchanged_accuracy=estimate_accuracy(UNCHANGED),
            uncovered_accuracy=estimate_accuracy(UNCOVERED) if has_uncovered else None,
            error_rate=estimate_mean(self.compute_error_rate()),
        )


class EditOutcome(NamedTuple):
    """The scores of three beliefs on one truly edited scene.

    Attributes:
        kind: The edit's `EditKind`.
        predicted: Of the editor's output.
        unedited: Of the belief from before the edit.
        refitted: Of a belief fitted to fixations of the edited scene.
    """

    kind: Int[AnyArray, "*batch"]
    predicted: CellCounts
    unedited: CellCounts
    refitted: CellCounts


def measure_edits(
    model: Model,
    world: World,
    cases: Case,
    key: PRNGKeyArray,
    *,
    scripted_editor: Editor | None = None,
) -> EditMetrics:
    """Apply `measure_editors` to the editor of `model`, and to any `scripted_editor` beside it."""
    if scripted_editor is None:
        return measure_editors(model.family, {"M": model.edit}, world, cases, key)["M"]
    editors = {"M": model.edit, "scripted": scripted_editor}
    learned, scripted = measure_editors(model.family, editors, world, cases, key).values()
    scripted_metrics = ScriptedEditMetrics(
        overall=scripted.overall,
        by_kind=scripted.by_kind,
        error_rate_by_chain_length=scripted.error_rate_by_chain_length,
    )
    return replace(learned, scripted=scripted_metrics)


def measure_editors(
    family: Family, editors: Mapping[str, Editor], world: World, cases: Case, key: PRNGKeyArray
) -> dict[str, EditMetrics]:
    """Score editors on one chain of `CHAIN_LENGTH` random edits to each case.

    Args:
        family: The family of F, which learns the refitted beliefs.
        editors: The editors by name. All receive the same edits.
        world: The distribution of edits.
        cases: The scenes and their beliefs, stacked along the first axis.
        key: Determines the edits, and the fixations of the refitted beliefs.

    Returns:
        For each editor, the scores of each chain's first edit, and the error rate after every edit.
    """
    fixation_keys, edit_keys = jax.vmap(split_trial_key)(jax.random.split(key, count_rows(cases)))
    edited_scenes = map_batched(
        _sample_edited_scene, constants=(world,), batched=(edit_keys[:, 0], cases.scene)
    )
    refitted_cases = fit_cases(family, edited_scenes, fixation_keys)
    results = {}
    for name, editor in editors.items():
        outcomes, error_rates = map_batched(
            _run_edit_chain,
            constants=(family, editor, world),
            batched=(edit_keys, cases, refitted_cases),
        )
        by_length = {index + 1: estimate_mean(rates) for index, rates in enumerate(error_rates.T)}
        results[name] = replace(summarize_edits(outcomes), error_rate_by_chain_length=by_length)
    return results


def summarize_edits(outcomes: EditOutcome) -> EditMetrics:
    """Pool the results of `score_edit`, which are NumPy arrays with one row per trial."""

    def summarize_predictions(outcomes: EditOutcome) -> EditAccuracy:
        excess = outcomes.predicted.compute_error_rate() - outcomes.refitted.compute_error_rate()
        accuracy = outcomes.predicted.summarize()
        return replace(accuracy, excess_error_rate=estimate_mean(excess))

    return EditMetrics(
        overall=summarize_predictions(outcomes),
        by_kind={
            name: summarize_predictions(tree_take(outcomes, outcomes.kind == kind))
            for kind, name in enumerate(EDIT_KIND_NAMES)
        },
        unedited=outcomes.unedited.summarize(),
        refitted=outcomes.refitted.summarize(),
    )


def score_edit(family: Family, transition: CaseTransition, predicted_belief: Belief) -> EditOutcome:
    """Score an editor's output, and the two reference beliefs, on one edit.

    Args:
        family: The family of all three beliefs.
        transition: The edit and the true scenes. Its two beliefs are the references.
        predicted_belief: The editor's output for `transition.before.belief` and the edit.
    """

    def count_cells(belief: Belief) -> CellCounts:
        return count_correct_cells(
            family, transition.before.scene, transition.edit, transition.after.scene, belief
        )

    return EditOutcome(
        kind=transition.edit.kind,
        predicted=count_cells(predicted_belief),
        unedited=count_cells(transition.before.belief),
        refitted=count_cells(transition.after.belief),
    )


def count_correct_cells(
    family: Family, scene: Polygons, edit: Edit, edited_scene: Polygons, belief: Belief
) -> CellCounts:
    """Compare `belief` with `edited_scene`, which is `scene` after `edit`.

    Returns:
        The counts of the changed, unchanged and uncovered cells of the scoring lattice.
    """
    points = lattice(SCORING_RESOLUTION)
    true_colors = sense(edited_scene, points)
    is_changed = true_colors != sense(scene, points)
    visible_slots = find_top_slots(edited_scene, points)
    edited_slot = find_top_slots(scene, edit.at[None])[0]
    shows_other_object = (visible_slots >= 0) & (visible_slots != edited_slot)
    can_uncover = (edit.kind == EditKind.REMOVE) | (edit.kind == EditKind.MOVE)
    is_uncovered = is_changed & shows_other_object & can_uncover
    is_correct = predict_colors(family, belief, points) == true_colors
    return CellCounts.from_masks(jnp.stack([is_changed, ~is_changed, is_uncovered]), is_correct)


def split_trial_key(key: PRNGKeyArray) -> tuple[PRNGKeyArray, Key[Array, " chain"]]:
    """Return the keys of the refitted belief's fixations and of each edit in a chain."""
    keys = jax.random.split(key, 1 + CHAIN_LENGTH)
    return keys[0], keys[1:]


def _sample_edited_scene(world: World, key: PRNGKeyArray, scene: Polygons) -> Polygons:
    return sample_edit(key, scene, world).edited_scene


def _run_edit_chain(
    family: Family,
    editor: Editor,
    world: World,
    edit_keys: Key[Array, " chain"],
    case: Case,
    refitted_case: Case,
) -> tuple[EditOutcome, Float[Array, " chain"]]:
    """Return the outcome of a chain's first edit, and the error rate after each edit."""
    points = lattice(SCORING_RESOLUTION)

    def apply_random_edit(case: Case, key: PRNGKeyArray) -> tuple[Case, tuple[Edit, Case, Array]]:
        edit, edited_scene = sample_edit(key, case.scene, world)
        edited_case = Case(edited_scene, editor(case.belief, edit))
        is_error = predict_colors(family, edited_case.belief, points) != sense(edited_scene, points)
        return edited_case, (edit, edited_case, is_error.mean())

    _, chain = jax.lax.scan(apply_random_edit, case, edit_keys)
    edits, edited_cases, error_rates = chain
    first_case = tree_take(edited_cases, 0)
    transition = CaseTransition(case, tree_take(edits, 0), refitted_case)
    return score_edit(family, transition, first_case.belief), error_rates
