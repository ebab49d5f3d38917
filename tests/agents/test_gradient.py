"""The gradient baseline's refits."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from secondsight.agents.gradient import GradientRule
from secondsight.agents.state import AgentState
from secondsight.forward_models.grid import GridFamily

FAMILY = GridFamily()
revise_belief = jax.jit(GradientRule.revise_belief)


@pytest.mark.parametrize(("refit_interval", "is_refit"), [(1.0, True), (2.2, True), (3.0, False)])
def test_revise_belief_refits_only_at_interval(refit_interval, is_refit):
    state = AgentState.from_belief(FAMILY.blank())
    state = state.push_fixation(jnp.array([0.5, 0.5]), jnp.array(1))
    state = state.push_fixation(jnp.array([-0.5, 0.0]), jnp.array(2))
    state = state._replace(
        belief=jnp.zeros_like(state.belief),
        detector=state.detector._replace(steps_since_detection=jnp.array(2)),
    )
    rule = GradientRule(FAMILY, step_count=2.0, refit_interval=refit_interval, bandwidth_ratio=0.5)

    if is_refit:
        expected, fixations, factors = state.prior_belief, state.evidence, (1.0, 0.5)
    else:
        expected, fixations, factors = (
            state.belief,
            state.get_recent_fixations(jnp.array(1)),
            (1.0,),
        )
    for factor in factors:
        expected = FAMILY.apply_local_update(
            expected, fixations, step_size=rule.step_size, bandwidth=factor * rule.initial_bandwidth
        )
    np.testing.assert_allclose(revise_belief(rule, state).belief, expected, atol=1e-5)
