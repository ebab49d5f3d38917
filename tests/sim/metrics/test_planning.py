import jax
import pytest

from secondsight.sim.metrics.planning import measure_solve


@pytest.mark.long
@pytest.mark.slow
def test_measure_solve_with_identity_editor_rarely_succeeds(identity_model, validation_cases):
    metrics = measure_solve(identity_model, validation_cases, jax.random.key(0))
    assert metrics.plans.success_rate.value < 0.1
    assert metrics.baseline.success_rate.value > 0.8
    assert metrics.rejection_rate.value == 1
