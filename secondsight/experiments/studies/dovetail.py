"""Study `dovetail`: whether fitting beliefs to be easy to edit lowers the error of M's edits.

The polytope family has its own term for that, `unit_cost`, and is compared with the same F without
it. For the grid and the MLP, `metacog.dovetail` evolves a learning rule on the standard world.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, Key, PRNGKeyArray
from pydantic import Field

from secondsight.core.geometry import lattice
from secondsight.core.parallel import map_batched
from secondsight.core.rng import Stream, derive_split_key
from secondsight.envs.polygons import find_top_slots
from secondsight.envs.worlds import World
from secondsight.experiments.evaluation import derive_metric_key, sample_evaluation_cases
from secondsight.experiments.results import Comparison, JsonAttachment
from secondsight.experiments.studies.base import (
    FamilySettings,
    Study,
    StudyResult,
    compare_in_each_world,
)
from secondsight.experiments.studies.context import StudyContext
from secondsight.forward_models.polytope.family import PolytopeFamily
from secondsight.forward_models.polytope.units import Units
from secondsight.measures.bootstrap import Estimate, estimate_ratio
from secondsight.metacog.dovetail import DOVETAIL_FORMS, Dovetail, ErrorRates, evolve_dovetail
from secondsight.metacog.model import Editor, Model
from secondsight.metacog.model_file import SHIPPED_DIRECTORY
from secondsight.sim.cases import SCORING_RESOLUTION, Case, sample_transition
from secondsight.sim.metrics.editing import (
    CHAIN_LENGTH,
    EditOutcome,
    measure_editors,
    score_edit,
    summarize_edits,
)
from secondsight.sim.metrics.schema import EditMetrics

PLAIN = "plain"
FEW_UNITS = "few units"


class DovetailSettings(FamilySettings):
    """Settings of `dovetail`. Evolution is supervised, uses training scenes, and leaves M fixed."""

    trial_count: Annotated[int, Field(alias="trials", ge=1, le=100_000)] = 192
    """Scenes on which each candidate is scored."""
    generation_count: Annotated[int, Field(alias="generations", ge=0, le=10_000)] = 6
    """Generations of eight candidates."""


class DovetailResult(NamedTuple):
    """The results for one family.

    Attributes:
        evolved: The best candidate of each form.
        metrics: The held-out edit metrics of each form, and of plain fitting.
    """

    evolved: dict[str, Dovetail]
    metrics: dict[str, EditMetrics]


def compare_dovetails(context: StudyContext, settings: DovetailSettings) -> Iterator[StudyResult]:
    """Compare dovetailed fits with plain ones, for the studied family and for any MLP run."""
    family = context.model.family
    if isinstance(family, PolytopeFamily):
        compare = partial(_compare_unit_costs, family, context.build_editors(), settings)
        yield from compare_in_each_world(context, settings, compare)
    if settings.mlp_run or not isinstance(family, PolytopeFamily):
        yield from _compare_evolved_forms(context, settings)


def _compare_unit_costs(
    family: PolytopeFamily, editors: dict[str, Editor], settings: DovetailSettings, world: World
) -> Iterator[Comparison]:
    """Score the same editors and scenes on fits with the family's `unit_cost`, and with none."""
    split = settings.split
    results = {}
    units_per_object = {}
    for form, variant in {FEW_UNITS: family, PLAIN: replace(family, unit_cost=0.0)}.items():
        cases = sample_evaluation_cases(variant, split, settings.scene_count, world=world)
        edit_key = derive_metric_key(split, "edit")
        results[form] = measure_editors(variant, editors, world, cases, edit_key)
        unit_counts, object_counts = map_batched(_count_units_and_objects, batched=(cases,))
        units_per_object[form] = estimate_ratio(unit_counts, object_counts)

    fit_errors = {form: by_editor["M"].refitted.error_rate for form, by_editor in results.items()}
    yield Comparison("wrong after a fit", "polytope", fit_errors, lower_is_better=True)
    yield Comparison("units per visible object", "polytope", units_per_object, lower_is_better=True)
    for editor_name, length in product(editors, (1, CHAIN_LENGTH)):
        error_rates = {}
        for form, by_editor in results.items():
            by_length = by_editor[editor_name].error_rate_by_chain_length
            assert by_length is not None
            error_rates[form] = by_length[length]
        measure = "wrong after an edit" if length == 1 else f"wrong after {length} edits"
        yield Comparison(measure, f"polytope, {editor_name}", error_rates, lower_is_better=True)


def _count_units_and_objects(case: Case) -> tuple[Int[Array, ""], Int[Array, ""]]:
    """Count the belief's foreground units, and the polygons that show on the scoring lattice."""
    top_slots = find_top_slots(case.scene, lattice(SCORING_RESOLUTION))
    is_visible = (top_slots[:, None] == jnp.arange(len(case.scene.colors))[None]).any(axis=0)
    return Units.from_weights(case.belief).is_object.sum(), is_visible.sum()


def _compare_evolved_forms(
    context: StudyContext, settings: DovetailSettings
) -> Iterator[Comparison | JsonAttachment]:
    """Evolve both forms of dovetailing in both families, and compare them with plain fitting."""
    models = context.build_family_models(settings.mlp_run)
    results = context.run_jobs(
        {name: partial(_evolve_and_score, model, settings) for name, model in models.items()}
    )
    parameters = {}
    for family_name, result in results.items():
        yield from _compare_forms(family_name, result.metrics)
        parameters[family_name] = {
            form: {"objective": dovetail.objective.tolist(), "start": dovetail.start.tolist()}
            for form, dovetail in result.evolved.items()
        }
    yield JsonAttachment("genes", parameters)


def _evolve_and_score(model: Model, settings: DovetailSettings) -> DovetailResult:
    training_key = derive_split_key("train", Stream.DOVETAIL_STUDY)
    training_keys = jax.random.split(training_key, settings.trial_count)
    held_out_key = derive_split_key(settings.split, Stream.DOVETAIL_STUDY)
    held_out_keys = jax.random.split(held_out_key, settings.scene_count)

    def run_trials(dovetail: Dovetail, keys: Key[Array, "trials"]) -> EditOutcome:
        return map_batched(_run_edit_trial, constants=(model, dovetail), batched=(keys,))

    def compute_errors(dovetail: Dovetail) -> ErrorRates:
        outcomes = run_trials(dovetail, training_keys)
        return ErrorRates(
            after_edit=float(outcomes.predicted.compute_error_rate().mean()),
            after_fit=float(outcomes.refitted.compute_error_rate().mean()),
        )

    neutral = Dovetail.init_neutral(model.family)
    evolved = {
        form: evolve_dovetail(
            neutral, form, compute_errors, generation_count=settings.generation_count
        )
        for form in DOVETAIL_FORMS
    }
    metrics = {
        form: summarize_edits(run_trials(dovetail, held_out_keys))
        for form, dovetail in {**evolved, PLAIN: neutral}.items()
    }
    return DovetailResult(evolved, metrics)


def _run_edit_trial(model: Model, dovetail: Dovetail, key: PRNGKeyArray) -> EditOutcome:
    family = model.family
    transition = sample_transition(key, World(family.colors), partial(dovetail.learn, family))
    return score_edit(family, transition, model.edit(transition.before.belief, transition.edit))


def _compare_forms(family_name: str, metrics: dict[str, EditMetrics]) -> Iterator[Comparison]:
    excess_errors: dict[str, Estimate] = {}
    for form, result in metrics.items():
        assert result.overall.excess_error_rate is not None
        excess_errors[form] = result.overall.excess_error_rate
    edit_errors = {form: result.overall.error_rate for form, result in metrics.items()}
    estimates_by_measure = {
        "excess": excess_errors,
        "excess, as a share of plain's": {
            form: excess_errors[form] / excess_errors[PLAIN] for form in DOVETAIL_FORMS
        },
        "wrong after a fit": {form: result.refitted.error_rate for form, result in metrics.items()},
        "wrong after an edit": edit_errors | {"no edit": metrics[PLAIN].unedited.error_rate},
    }
    for measure, estimates in estimates_by_measure.items():
        yield Comparison(measure, family_name, estimates, lower_is_better=True)


STUDY = Study(
    settings_type=DovetailSettings,
    compare=compare_dovetails,
    baseline_names=(PLAIN,),
    default_subject=SHIPPED_DIRECTORY,
    training_mode="supervised",
)
