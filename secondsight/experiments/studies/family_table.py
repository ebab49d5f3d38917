"""The table of the study `families`: each family's error rates, sizes and times."""

import statistics
from collections.abc import Callable, Iterator, Mapping
from functools import partial

import jax
from jaxtyping import PRNGKeyArray, PyTree

from secondsight.core.devices import time_call
from secondsight.core.edits import Edit
from secondsight.core.fixations import Fixations
from secondsight.core.geometry import lattice
from secondsight.core.parallel import map_batched
from secondsight.core.pytrees import count_elements, tree_take
from secondsight.core.rng import Stream, derive_split_key
from secondsight.envs.worlds import World, sample_edit
from secondsight.experiments.evaluation import derive_metric_key, sample_evaluation_cases
from secondsight.experiments.results import Comparison
from secondsight.experiments.studies.base import SceneSettings
from secondsight.forward_models.family import expect
from secondsight.measures.bootstrap import Estimate
from secondsight.metacog.model import Model
from secondsight.sim.cases import FULL_FIXATION_COUNT, SCORING_RESOLUTION, sample_observed_scene
from secondsight.sim.metrics.editing import CHAIN_LENGTH, measure_edits

MEASURE = "% wrong, thousands of weights, and ms"
TIMED_SCENE_COUNT = 16

_ONE_PERCENT = Estimate.from_constant(0.01)


def compare_family_columns(
    models: Mapping[str, Model], settings: SceneSettings, world: World
) -> Iterator[Comparison]:
    """Compare `models` on the scenes of `world`, with one condition for each column."""
    rows = {
        name: _measure_error_rates(model, settings, world) | _measure_costs(model, settings, world)
        for name, model in models.items()
    }
    for column in next(iter(rows.values())):
        estimates = {name: row[column] for name, row in rows.items()}
        yield Comparison(MEASURE, column, estimates, lower_is_better=True)


def _measure_error_rates(
    model: Model, settings: SceneSettings, world: World
) -> dict[str, Estimate]:
    cases = sample_evaluation_cases(model.family, settings.split, settings.scene_count, world=world)
    metrics = measure_edits(model, world, cases, derive_metric_key(settings.split, "edit"))
    assert metrics.error_rate_by_chain_length is not None
    error_rates = {
        "fit": metrics.refitted.error_rate,
        "1 edit": metrics.overall.error_rate,
        f"{CHAIN_LENGTH} edits": metrics.error_rate_by_chain_length[CHAIN_LENGTH],
    }
    return {f"{name} %": rate / _ONE_PERCENT for name, rate in error_rates.items()}


def _measure_costs(model: Model, settings: SceneSettings, world: World) -> dict[str, Estimate]:
    """Count the weights, and time warm calls on one belief each, as a user makes them."""
    family = model.family
    root_key = derive_split_key(settings.split, Stream.EVALUATION_SCENES)
    keys = jax.random.split(root_key, TIMED_SCENE_COUNT)
    inputs = map_batched(_sample_timed_inputs, constants=(world,), batched=(keys,))
    fixations, edits = (
        [tree_take(batch, row) for row in range(TIMED_SCENE_COUNT)] for batch in inputs
    )
    points = lattice(SCORING_RESOLUTION)
    beliefs, learn_time = _time_calls(family.learn, fixations)
    _, edit_time = _time_calls(lambda belief, edit: model.edit(belief, edit), beliefs, edits)
    _, expect_time = _time_calls(lambda belief: expect(family, belief, points), beliefs)
    costs = {
        "F weights": count_elements(family.blank()) / 1e3,
        "M weights": count_elements(model.edit) / 1e3,
        "learn ms": learn_time,
        "edit ms": edit_time,
        "expect ms": expect_time,
    }
    return {name: Estimate.from_constant(cost) for name, cost in costs.items()}


def _sample_timed_inputs(world: World, key: PRNGKeyArray) -> tuple[Fixations, Edit]:
    scene_key, edit_key = jax.random.split(key)
    scene, fixations = sample_observed_scene(scene_key, world, fixation_count=FULL_FIXATION_COUNT)
    return fixations, sample_edit(edit_key, scene, world).edit


def _time_calls(
    function: Callable[..., PyTree], *argument_lists: list[PyTree]
) -> tuple[list[PyTree], float]:
    """Compile `function`, and return its result for each call and the median milliseconds."""
    compiled = jax.jit(function)
    calls = [partial(compiled, *row) for row in zip(*jax.device_put(argument_lists), strict=True)]
    jax.block_until_ready(calls[0]())
    results, seconds = zip(*map(time_call, calls), strict=True)
    return list(results), 1e3 * statistics.median(seconds)
