import numpy as np
import pytest

from secondsight import Add, Move, Recolor, Remove

# Points in `three_square_scene`.
ON_RED = (-0.5, 0.5)
ON_BLUE = (0.5, -0.5)
ON_BACKGROUND = (0.5, 0.5)


@pytest.mark.parametrize(
    ("change", "changed_point"),
    [
        (Remove(ON_RED), ON_RED),
        (Recolor(ON_BLUE, "orange"), ON_BLUE),
        (Move(ON_RED, (0.55, -0.1)), ON_RED),
        (Add([(0.15, 0.15), (0.85, 0.2), (0.8, 0.8), (0.3, 0.7)], "yellow"), ON_BACKGROUND),
    ],
)
def test_abduce_suggested_fixations_identify_kind(
    mind, belief, three_square_scene, change, changed_point
):
    scene = three_square_scene.apply(change)
    original_weights = np.array(belief)
    points = [changed_point]
    for _ in range(7):
        points.append(mind.abduce(belief, points, scene.sense(points)).point)

    explanations = mind.abduce(belief, points, scene.sense(points)).explanations
    assert type(explanations[0].operator.named) is type(change)
    probabilities = [explanation.probability for explanation in explanations]
    assert probabilities == sorted(probabilities, reverse=True)
    assert sum(probabilities) == pytest.approx(1, abs=1e-3)
    np.testing.assert_array_equal(belief, original_weights)


@pytest.mark.slow
def test_abduce_isolated_outlier_is_no_change(mind, belief, three_square_scene, sample_points):
    consistent_points = [(-0.45, 0.5), (-0.5, 0.45), *sample_points[:40]]
    sensations = [0, *three_square_scene.sense(consistent_points)]
    abduction = mind.abduce(belief, [ON_RED, *consistent_points], sensations)
    assert abduction.explanations[0].operator is None


@pytest.mark.slow
def test_abduce_outlier_does_not_mask_change(mind, belief, three_square_scene, sample_points):
    scene = three_square_scene.apply(Recolor(ON_BLUE, "orange"))
    sensations = [5, *scene.sense(sample_points[:63])]
    abduction = mind.abduce(belief, [ON_BACKGROUND, *sample_points[:63]], sensations)
    assert abduction.explanations[0].kind == "recolor"


@pytest.mark.slow
def test_given_contradicting_evidence_retracts_explanation(mind, belief):
    first = mind.abduce(belief, [ON_RED], ["background"])
    assert {"remove", "move"} <= {explanation.kind for explanation in first.held}
    assert not first.retracted
    assert 0.02 < first.expect([(0.0, 0.5)])[0, mind.palette.get_index("red")] < 0.6

    second = first.given((0.0, 0.5), "red")
    third = second.given((-0.05, 0.4), "red")
    assert third.explanations[0].kind == "move"
    assert "remove" in {explanation.kind for explanation in (*second.retracted, *third.retracted)}
