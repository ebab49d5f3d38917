"""Study `consistency`: whether maieutic inference prevents contradictory same-object claims.

A claim says that two points are on one object. Each is asked in three forms: as it is, reversed,
and as a paraphrase, in which the first point is replaced by another on the same object.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, PRNGKeyArray

from secondsight.core.backend import AnyArray
from secondsight.core.geometry import lattice
from secondsight.core.palette import BACKGROUND
from secondsight.core.parallel import map_batched
from secondsight.core.pytrees import count_rows, tree_merge_axes, tree_take
from secondsight.core.raster import label_components
from secondsight.envs.polygons import SceneLayers
from secondsight.envs.worlds import World
from secondsight.experiments.results import Comparison
from secondsight.experiments.studies.base import SeedSettings, Study
from secondsight.experiments.studies.context import StudyContext
from secondsight.forward_models.family import predict_colors
from secondsight.metacog.model import Model
from secondsight.metacog.model_file import SHIPPED_DIRECTORY
from secondsight.metacog.reasoning.maieutic import (
    FIRST_ENDPOINT,
    SECOND_ENDPOINT,
    PairwiseClaims,
    compute_color_penalty,
    infer_same_object,
    query_pairwise_claims,
)
from secondsight.sim.cases import SCORING_RESOLUTION, draw_case, sample_index

PAIRS_PER_SCENE = 4  # the first is of any two objects, and the others are of one color
# The index of each form of a claim.
ORIGINAL = 0
REVERSED = 1
PARAPHRASED = 2


class PairTrial(NamedTuple):
    """The evidence about one pair of points.

    Attributes:
        is_same_object: The ground truth.
        is_same_color: Whether F predicts one foreground color at both points.
        is_connected: Whether, in addition, F's prediction connects them.
        claims: M's answers, with one row for each of the three forms.
    """

    is_same_object: Bool[AnyArray, "*batch"]
    is_same_color: Bool[AnyArray, "*batch"]
    is_connected: Bool[AnyArray, "*batch"]
    claims: PairwiseClaims


def compare_consistency(context: StudyContext, settings: SeedSettings) -> Iterator[Comparison]:
    """Compare contradiction rates and accuracy, on standard and on irregular shapes."""
    worlds = {
        "standard": context.world,
        "odd shapes": replace(context.world, irregular_shape_fraction=1.0),
    }
    keys = settings.derive_scene_keys()
    for condition, world in worlds.items():
        trials_by_scene = map_batched(
            _run_pair_trials, constants=(context.model, world), batched=(keys,), sequential=True
        )
        trials = tree_merge_axes(trials_by_scene)
        answers = _decide_claims(trials.claims)
        for form_name, form in {"its reverse": REVERSED, "a paraphrase": PARAPHRASED}.items():
            rates = {
                method: settings.estimate_mean(holds[:, ORIGINAL] != holds[:, form])
                for method, holds in answers.items()
            }
            yield Comparison(f"contradicts {form_name}", condition, rates, lower_is_better=True)

        original_answers = {method: holds[:, ORIGINAL] for method, holds in answers.items()}
        original_answers["F directly"] = trials.is_same_color
        original_answers["F, flood-filled"] = trials.is_connected
        accuracies = {
            method: settings.estimate_mean(holds == trials.is_same_object)
            for method, holds in original_answers.items()
        }
        yield Comparison("accuracy", condition, accuracies)


def _decide_claims(claims: PairwiseClaims) -> dict[str, Bool[np.ndarray, "pairs forms"]]:
    """Return whether each claim holds, according to each method that uses M."""
    rows = tree_merge_axes(claims)
    inferences = [infer_same_object(tree_take(rows, row)) for row in range(count_rows(rows))]
    affirmed = rows.affirmed[:, FIRST_ENDPOINT, SECOND_ENDPOINT]
    denied = rows.denied[:, FIRST_ENDPOINT, SECOND_ENDPOINT]
    same_color = rows.same_color[:, FIRST_ENDPOINT, SECOND_ENDPOINT]
    answers = {
        "maieutic": np.array([inference.holds for inference in inferences]),
        "M directly": affirmed > 0.5,
        "no tree": affirmed - denied > compute_color_penalty(same_color),
    }
    return {method: holds.reshape(count_rows(claims), -1) for method, holds in answers.items()}


def _run_pair_trials(model: Model, world: World, key: PRNGKeyArray) -> PairTrial:
    """Sample a scene and `PAIRS_PER_SCENE` pairs of points on its objects."""
    case_key, pairs_key = jax.random.split(key)
    case = draw_case(case_key, model.family, world)
    points = lattice(SCORING_RESOLUTION)
    surfaces = SceneLayers.from_scene(case.scene).sense_points(points)
    is_foreground = surfaces.colors != BACKGROUND
    predicted = predict_colors(model.family, case.belief, points)
    components = label_components(predicted)

    def run_trial(pair_key: PRNGKeyArray, allow_any_color: Bool[Array, ""]) -> PairTrial:
        first_key, second_key, paraphrase_key = jax.random.split(pair_key, 3)
        first = sample_index(first_key, is_foreground)
        has_allowed_color = (surfaces.colors == surfaces.colors[first]) | allow_any_color
        second = sample_index(second_key, is_foreground & has_allowed_color)
        substitute = sample_index(paraphrase_key, surfaces.slots == surfaces.slots[first])
        endpoints = points[jnp.array([[first, second], [second, first], [substitute, second]])]
        query_forms = jax.vmap(query_pairwise_claims, in_axes=(None, None, 0))
        is_same_color = (predicted[first] == predicted[second]) & (predicted[first] != BACKGROUND)
        return PairTrial(
            is_same_object=surfaces.slots[first] == surfaces.slots[second],
            is_same_color=is_same_color,
            is_connected=is_same_color & (components[first] == components[second]),
            claims=query_forms(model, case.belief, endpoints),
        )

    pair_keys = jax.random.split(pairs_key, PAIRS_PER_SCENE)
    is_first_pair = jnp.arange(PAIRS_PER_SCENE) == 0
    return jax.lax.map(lambda row: run_trial(*row), (pair_keys, is_first_pair))


STUDY = Study(
    settings_type=SeedSettings,
    compare=compare_consistency,
    baseline_names=("M directly", "no tree", "F directly", "F, flood-filled"),
    default_subject=SHIPPED_DIRECTORY,
)
