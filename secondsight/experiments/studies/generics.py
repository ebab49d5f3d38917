"""Study `generics`: whether the rules that the robot distills from M are true of the world.

Each seed distills rules from its own training scenes. A statement is true if it holds in most of
the held-out scenes of all seeds.
"""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from secondsight.core.backend import AnyArray
from secondsight.core.edits import Edit
from secondsight.core.geometry import lattice
from secondsight.core.parallel import map_batched
from secondsight.envs.polygons import apply_edit, sense
from secondsight.envs.worlds import World
from secondsight.experiments.results import Comparison, JsonAttachment
from secondsight.experiments.studies.base import SeedSettings, Study
from secondsight.experiments.studies.context import StudyContext
from secondsight.forward_models.family import predict_colors
from secondsight.metacog.model import Model
from secondsight.metacog.model_file import SHIPPED_DIRECTORY
from secondsight.metacog.reasoning import rules
from secondsight.metacog.reasoning.rules import MIN_TRUE_FRACTION, STATEMENTS
from secondsight.sim.cases import Case, draw_case

FULL_METHOD = "critic and consistency"
FOLD_COUNT = 5


class TrueGaps(NamedTuple):
    """The ground truth of every statement in one scene.

    Attributes:
        gaps: The result of `rules.compute_gaps` when the edits are applied to the true scene.
        is_valid: Whether the scene has the objects that the statements refer to.
    """

    gaps: Float[AnyArray, "*batch statements 2"]
    is_valid: Bool[AnyArray, "*batch"]


def compare_rule_selection(
    context: StudyContext, settings: SeedSettings
) -> Iterator[Comparison | JsonAttachment]:
    """Compare the precision, the number and the recall of the rules that each method keeps."""
    constants = (context.model, context.world)
    training_keys = settings.derive_scene_keys("train")
    predicted_gaps, training = map_batched(
        _sample_predicted_gaps, constants=constants, batched=(training_keys,), sequential=True
    )
    held_out = map_batched(
        _sample_true_gaps,
        constants=constants,
        batched=(settings.derive_scene_keys(),),
        sequential=True,
    )
    true_fractions = _compute_true_fractions(held_out.gaps[held_out.is_valid])
    is_true = true_fractions >= MIN_TRUE_FRACTION
    training_labels = _compute_true_fractions(training.gaps[training.is_valid]) >= MIN_TRUE_FRACTION

    gaps_by_seed = []
    for gaps, is_valid in zip(
        np.split(predicted_gaps, settings.seed_count),
        np.split(training.is_valid, settings.seed_count),
        strict=True,
    ):
        gaps_by_seed.append(gaps[is_valid] if is_valid.any() else gaps)
    features = np.stack([rules.compute_critic_features(gaps) for gaps in gaps_by_seed])
    logits = _cross_validate_critic(features, training_labels, training_keys[0])
    predicted_fractions = np.stack([_compute_true_fractions(gaps) for gaps in gaps_by_seed])
    is_kept = {
        FULL_METHOD: np.stack([rules.select_consistent_statements(row) for row in logits]),
        "critic": logits > 0,
        "M alone": predicted_fractions >= MIN_TRUE_FRACTION,
        "all proposed": np.ones(logits.shape, bool),
    }
    yield from _compare_kept_rules(is_kept, is_true, settings)
    yield _list_kept_rules(is_kept[FULL_METHOD], true_fractions)


def _compute_true_fractions(
    gaps: Float[np.ndarray, "scenes statements 2"],
) -> Float[np.ndarray, "statements"]:
    """Return the fraction of the scenes in which each statement holds."""
    return rules.evaluate_statements(gaps).mean(axis=0)


def _cross_validate_critic(
    features: Float[np.ndarray, "seeds statements features"],
    labels: Bool[np.ndarray, "statements"],
    key: PRNGKeyArray,
) -> Float[np.ndarray, "seeds statements"]:
    """Score each fold of statements with a critic that is fitted to the other folds."""
    seed_count, statement_count, feature_count = features.shape
    folds = np.arange(statement_count) % FOLD_COUNT
    logits = np.zeros((seed_count, statement_count))
    for fold in range(FOLD_COUNT):
        is_held_out = folds == fold
        training_features = features[:, ~is_held_out].reshape(-1, feature_count)
        critic = rules.fit_critic(training_features, np.tile(labels[~is_held_out], seed_count), key)
        logits[:, is_held_out] = critic(jax.device_put(features[:, is_held_out]))[..., 0]
    return logits


def _compare_kept_rules(
    is_kept: dict[str, Bool[np.ndarray, "seeds statements"]],
    is_true: Bool[np.ndarray, "statements"],
    settings: SeedSettings,
) -> Iterator[Comparison]:
    is_equality = np.array([statement.background_change is None for statement in STATEMENTS])
    subsets = {"all": np.ones_like(is_equality), "that scenes are the same": is_equality}
    for condition, is_in_subset in subsets.items():
        precisions = {}
        counts = {}
        recalls = {}
        for method, mask in is_kept.items():
            is_selected = mask & is_in_subset
            precisions[method] = settings.estimate_mean(is_true, where=is_selected)
            counts[method] = settings.estimate_mean(is_selected.sum(axis=1))
            recalls[method] = settings.estimate_mean(is_selected, where=is_true & is_in_subset)
        yield Comparison("kept rules that are true", condition, precisions)
        yield Comparison("rules kept", condition, counts)
        yield Comparison("true rules that are kept", condition, recalls)


def _list_kept_rules(
    is_kept: Bool[np.ndarray, "seeds statements"], true_fractions: Float[np.ndarray, "statements"]
) -> JsonAttachment:
    """List each rule that any seed kept, with how often it was kept and how often it holds."""
    rows = zip(STATEMENTS, is_kept.mean(axis=0).tolist(), true_fractions.tolist(), strict=True)
    contents = [
        {"rule": str(statement), "kept": kept_fraction, "holds": true_fraction}
        for statement, kept_fraction, true_fraction in rows
        if kept_fraction
    ]
    return JsonAttachment("rules", contents)


def _sample_instance(model: Model, world: World, key: PRNGKeyArray) -> tuple[Case, Edit, TrueGaps]:
    """Sample a scene and the edits that instantiate each statement, and apply them to it."""
    case_key, edit_key = jax.random.split(key)
    case = draw_case(case_key, model.family, world)
    edits, is_valid = rules.sample_statement_edits(model.family, case.belief, edit_key)
    points = lattice(rules.RULE_RESOLUTION)
    gaps = rules.compute_gaps(apply_edit, lambda scene: sense(scene, points), case.scene, edits)
    return case, edits, TrueGaps(gaps, is_valid)


def _sample_true_gaps(model: Model, world: World, key: PRNGKeyArray) -> TrueGaps:
    _, _, true_gaps = _sample_instance(model, world, key)
    return true_gaps


def _sample_predicted_gaps(
    model: Model, world: World, key: PRNGKeyArray
) -> tuple[Float[Array, "statements 2"], TrueGaps]:
    """Return the gaps when M applies the edits to the belief, and the true ones."""
    case, edits, true_gaps = _sample_instance(model, world, key)
    points = lattice(rules.RULE_RESOLUTION)
    predicted_gaps = rules.compute_gaps(
        model.edit, lambda belief: predict_colors(model.family, belief, points), case.belief, edits
    )
    return predicted_gaps, true_gaps


STUDY = Study(
    settings_type=SeedSettings,
    compare=compare_rule_selection,
    baseline_names=("M alone", "all proposed"),
    default_subject=SHIPPED_DIRECTORY,
    training_mode="supervised",
)
