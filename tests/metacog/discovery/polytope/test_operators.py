"""Discovered operators of the polytope family, through `Mind`, on changes that have no name."""

from functools import partial

import jax
import numpy as np
import pytest

import secondsight as ss
from secondsight.core.fixation_log import FixationLog
from secondsight.experiments.operator_discovery import discover_operators
from secondsight.metacog.discovery.operators import NO_NAMED_KIND
from secondsight.metacog.discovery.polytope.changes import STRUCTURES, Structure

TRIANGLE = np.array([(-0.35, -0.2), (0.45, -0.15), (-0.1, 0.35)])
QUADRILATERAL = np.array([(-0.4, -0.1), (0.1, -0.3), (0.4, 0.1), (-0.1, 0.3)])
ROTATION_CODE = 8
DUPLICATION_CODE = 9
BYSTANDER = ss.Polygon("blue", [(0.5, -0.9), (0.9, -0.9), (0.9, -0.5), (0.5, -0.5)])


def build_scene(*outlines, color="red"):
    return ss.Scene([BYSTANDER, *(ss.Polygon(color, outline) for outline in outlines)])


def rotate_outline(outline, angle=0.7):
    cosine, sine = np.cos(angle), np.sin(angle)
    return outline @ np.array([[cosine, sine], [-sine, cosine]])


def measure_transfer(mind, points, change, *, outline=TRIANGLE):
    """Infer `change` from one outline, and return it with its changed accuracy on another."""

    def learn_scene(scene):
        return mind.learn(points, scene.sense(points))

    before, after = build_scene(outline), build_scene(*change(outline))
    operator = mind.explain(learn_scene(before), learn_scene(after))
    center = np.array([-0.4, 0.3])
    before = build_scene(QUADRILATERAL + center, color="green")
    after = build_scene(*(result + center for result in change(QUADRILATERAL)), color="green")
    predicted = mind.would_see(learn_scene(before), operator.moved_to(center), points).argmax(1)
    is_changed = before.sense(points) != after.sense(points)
    return operator, (predicted == after.sense(points))[is_changed].mean()


@pytest.fixture(scope="module")
def extended_mind(polytope_mind):
    """The shipped model with two more codes, so that it shares that model's compiled code."""
    operators = jax.tree.map(np.array, polytope_mind.model.operators)
    codes = [ROTATION_CODE, DUPLICATION_CODE]
    structures = [Structure(writes_copy=True), Structure(keeps_source=True, writes_copy=True)]
    operators.codebook.counts[codes] = 300
    operators.codebook.kinds[codes] = NO_NAMED_KIND
    operators.components.structure[codes] = list(map(STRUCTURES.index, structures))
    operators.components.loadings[ROTATION_CODE, 2, 0] = 1
    operators.components.loadings[DUPLICATION_CODE, :2, :2] = 0.5 * np.eye(2)
    model = polytope_mind.model._replace(operators=jax.device_put(operators))
    return ss.Mind(model, polytope_mind.palette)


@pytest.mark.parametrize(
    ("change", "expected_code"),
    [
        (lambda outline: [rotate_outline(outline)], ROTATION_CODE),
        (lambda outline: [outline, outline + np.array([0.1, -0.7])], DUPLICATION_CODE),
    ],
)
def test_explain_unnamed_change_transfers(extended_mind, sample_points, change, expected_code):
    operator, accuracy = measure_transfer(extended_mind, sample_points, change)
    assert (operator.code, operator.named) == (expected_code, None)
    assert accuracy > 0.8


@pytest.mark.parametrize(
    ("change", "expected_type"),
    [(lambda outline: [], ss.Remove), (lambda outline: [outline + np.array([0.4, 0.2])], ss.Move)],
)
def test_explain_named_change_transfers(polytope_mind, sample_points, change, expected_type):
    operator, accuracy = measure_transfer(polytope_mind, sample_points, change)
    assert type(operator.named) is expected_type
    assert accuracy > 0.85


@pytest.mark.parametrize("seed", range(4))
def test_explain_two_fits_of_one_scene_is_belief_only(polytope_mind, sample_points, seed):
    scene = ss.Scene.random(seed)
    beliefs = [
        polytope_mind.learn(points, scene.sense(points))
        for points in (sample_points, -sample_points)
    ]
    assert scene.apply(polytope_mind.explain(*beliefs)) is scene


def test_apply_ignores_arguments_outside_subspace(extended_mind, sample_points):
    belief = extended_mind.learn(sample_points, build_scene(TRIANGLE).sense(sample_points))
    apply_rotation = partial(ss.Discovered, ROTATION_CODE, (0.0, 0.0))
    expected = extended_mind.apply(belief, apply_rotation((*[0.0] * 4, 0.7, *[0.0] * 13)))
    actual = extended_mind.apply(belief, apply_rotation((0.5, 0.5, 1.0, 0.0, 0.7, *[0.3] * 13)))
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_unnamed_code_is_refused_by_scene_and_solve(extended_mind):
    summary = next(entry for entry in extended_mind.codes if entry.code == ROTATION_CODE)
    assert (summary.kind, summary.is_scene_change) == (None, True)
    operator = next(
        entry
        for entry in extended_mind.operators_at((0, 0))
        if isinstance(entry, ss.Discovered) and entry.code == ROTATION_CODE
    )
    with pytest.raises(ss.InputError, match=r"got operator 8 \(an unnamed change at"):
        build_scene(TRIANGLE).apply(operator)
    with pytest.raises(ss.InputError, match="the kind of code 8 is None"):
        extended_mind.solve(extended_mind.model.family.blank(), "red", using=summary)


def test_shipped_change_prior_is_normalized_over_named_codes(polytope_mind):
    changes, shapes = jax.device_get(polytope_mind.model.operators.change_prior)
    weights = np.bincount(
        np.append(changes.code, shapes.code), np.append(changes.weight, shapes.weight)
    )
    kinds = {entry.code: entry.kind for entry in polytope_mind.codes}
    assert weights.sum() == pytest.approx(1, abs=1e-4)
    actual = sorted(kinds[code] for code in np.flatnonzero(weights))
    assert actual == ["add", "move", "recolor", "remove"]


@pytest.mark.optimized
@pytest.mark.slow
def test_discover_operators_finds_shear_in_log(polytope_mind, sample_points):
    rng = np.random.default_rng(0)

    def shear_outline(outline, amount):
        return outline @ np.array([[1, 0], [amount, 1]])

    scenes = []
    for index in range(48):
        outline = rotate_outline(1.3 * TRIANGLE, rng.uniform(0, 2 * np.pi))
        amount = rng.choice([-1, 1]) * rng.uniform(0.7, 1.1)
        results = [shear_outline(outline, amount)] if index % 3 else []
        scenes += [build_scene(outline), build_scene(*results)]
    points = rng.uniform(-1, 1, (len(scenes), 1100, 2))
    sensations = np.concatenate(list(map(ss.Scene.sense, scenes, points, strict=True)))
    log = FixationLog(points.reshape(-1, 2), sensations, np.full(48, 2200), ss.Palette())
    model = polytope_mind.model
    discovery = discover_operators(
        type(model.operators).init_untrained(model.family, 16),
        log,
        strategy="weights",
        code_count=16,
        key=jax.random.key(0),
    )
    mind = ss.Mind(model._replace(operators=discovery.fitted.operators), polytope_mind.palette)
    assert [entry.kind for entry in mind.codes if entry.is_scene_change] == [None, "remove"]
    operator, accuracy = measure_transfer(
        mind, sample_points, lambda outline: [shear_outline(outline, 0.9)], outline=1.3 * TRIANGLE
    )
    assert (operator.is_unnamed_change, operator.named) == (True, None)
    assert accuracy > 0.75
