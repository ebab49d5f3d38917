"""The contract that every confidence estimator must meet."""

import jax
import jax.numpy as jnp
import pytest
from flax import nnx

import secondsight as ss
from secondsight.core.fixations import Fixations
from secondsight.forward_models.family import predict_colors
from secondsight.forward_models.siren import MlpFamily
from secondsight.metacog.monitoring.calibrator import Calibrator
from secondsight.metacog.monitoring.estimators import ESTIMATORS, Estimator, EstimatorInputs

pytestmark = pytest.mark.optimized

MIN_AUROC = 0.55


@pytest.fixture(scope="module")
def observations(three_square_scene, sample_points):
    """128 points, and the sensations at them."""
    return sample_points[:128], three_square_scene.sense(sample_points[:128])


@pytest.fixture(scope="module")
def mlp_inputs(observations):
    family = MlpFamily()
    fixations = Fixations.from_arrays(*map(jnp.array, observations))
    belief = jax.jit(family.learn)(fixations)
    return EstimatorInputs(Calibrator(family, nnx.Rngs(0)), belief, fixations)


@pytest.mark.slow
@pytest.mark.parametrize("name", ESTIMATORS)
def test_estimator_discriminates_errors_of_grid(
    name, mind, observations, three_square_scene, grid_points
):
    points = grid_points[::4]
    belief = mind.learn(*observations)
    confidence = mind.confidence(belief, points, by=name, fixations=observations)
    is_correct = mind.expect(belief, points).argmax(axis=1) == three_square_scene.sense(points)
    assert ss.calibration(confidence, is_correct).auroc2["value"] > MIN_AUROC


@pytest.mark.slow
@pytest.mark.parametrize("name", ESTIMATORS)
def test_estimator_discriminates_errors_of_mlp(name, mlp_inputs, three_square_scene, grid_points):
    estimator = ESTIMATORS[name]
    assert isinstance(estimator, Estimator)
    points = grid_points[::4]
    confidence = jax.jit(estimator)(mlp_inputs, jax.random.key(0), points)
    predicted = predict_colors(mlp_inputs.family, mlp_inputs.belief, jnp.array(points))
    is_correct = predicted == three_square_scene.sense(points)
    assert ss.calibration(confidence, is_correct).auroc2["value"] > MIN_AUROC


@pytest.mark.parametrize(
    ("name", "expected_message"),
    [("unknown", "choose from learned"), ("distance", "needs fixations")],
)
def test_confidence_rejects_unusable_estimator(mind, name, expected_message):
    with pytest.raises(ss.InputError, match=expected_message):
        mind.confidence(mind.learn([], []), [(0, 0)], by=name)
