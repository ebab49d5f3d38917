import jax
import jax.numpy as jnp
import numpy as np
import pytest

from secondsight.core.fixations import Fixations
from secondsight.forward_models.grid import GridFamily
from secondsight.forward_models.siren import MlpFamily
from secondsight.metacog.dovetail import Dovetail, ErrorRates, compute_regularizers, evolve_dovetail


# Sampling a grid loses nothing, so the last regularizer does not apply to it.
@pytest.mark.slow
@pytest.mark.parametrize(("family", "regularizer_count"), [(GridFamily(), 3), (MlpFamily(), 4)])
def test_dovetail_objective_lowers_each_regularizer(
    family, regularizer_count, three_square_scene, sample_points
):
    sensations = three_square_scene.sense(sample_points)
    fixations = Fixations.from_arrays(jnp.array(sample_points), jnp.array(sensations))

    @jax.jit
    def measure_fit(dovetail):
        return compute_regularizers(family, dovetail.learn(family, fixations))

    neutral = Dovetail.init_neutral(family)
    neutral_values = measure_fit(neutral)
    expected = compute_regularizers(family, jax.jit(family.learn)(fixations))
    np.testing.assert_allclose(neutral_values, expected, rtol=0.05, atol=1e-6)
    for index in range(regularizer_count):
        values = measure_fit(neutral._replace(objective=jnp.eye(4)[index]))
        assert values[index] < 0.8 * neutral_values[index]


def test_evolve_dovetail_lowers_edit_error_without_raising_fit_error():
    def compute_errors(dovetail):
        """The first weight is best at 0.5. The second trades fit error for edit error."""
        first, second = dovetail.objective[:2].tolist()
        return ErrorRates(after_edit=(first - 0.5) ** 2 - second, after_fit=max(second, 0.0))

    neutral = Dovetail.init_neutral(GridFamily())
    best = evolve_dovetail(neutral, "objective", compute_errors, generation_count=40)
    np.testing.assert_allclose(best.objective[:2], [0.5, 0], atol=0.1)
    assert not best.start.any()
