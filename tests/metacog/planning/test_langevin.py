from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import secondsight as ss
from secondsight.core.edits import encode
from secondsight.core.geometry import lattice
from secondsight.core.pytrees import tree_stack, tree_take
from secondsight.metacog.networks.grid_features import build_shift_matrices
from secondsight.metacog.planning.energy import ConstraintEnergy, encode_constraints
from secondsight.metacog.planning.langevin import (
    CHAIN_COUNT,
    MaskedPlan,
    run_langevin_chains,
    score_plan,
)

# Points in `three_square_scene`.
ON_RED = (-0.5, 0.5)
ON_BLUE = (0.5, -0.5)


@pytest.mark.long
@pytest.mark.slow
def test_solve_with_constraints_meets_them_in_true_scene(
    mind, belief, three_square_scene, make_square
):
    zone_center = (0.25, 0.5)
    goal = (0.6, 0.5)
    constraints = [ss.KeepOut(make_square(*zone_center, 0.15)), ss.LeaveAlone(ON_BLUE)]
    zone_points = np.add(zone_center, 0.15 * lattice(8, np))
    expected_colors = [mind.palette.get_index(name) for name in ("red", "blue")]

    best_plan = mind.solve(belief, "red", at=goal, constraints=constraints)
    assert best_plan.alternatives
    assert best_plan.alternatives[0].operators != best_plan.operators
    for plan in (best_plan, *best_plan.alternatives):
        edited_scene = reduce(ss.Scene.apply, plan.operators, three_square_scene)
        assert edited_scene.sense([plan.point, ON_BLUE]).tolist() == expected_colors
        assert not edited_scene.sense(zone_points).any()

    assert mind.solve(belief, "red", at=zone_center, constraints=constraints) is None
    assert mind.solve(belief, "red", at=goal, constraints=ss.LeaveAlone(ON_RED)) is None
    assert mind.solve(belief, "red", at=goal, strategy="langevin", max_steps=0) is None
    assert mind.solve(belief, "red", at=ON_RED, constraints=constraints).operators == ()


def test_run_langevin_chains_follows_energy_gradient(mind, belief):
    def shift_belief(belief, edit):
        x_shift, y_shift = build_shift_matrices(mind.model.family.size, edit.by)
        return jnp.einsum("yv,kvu,xu->kyx", y_shift, belief, x_shift)

    model = mind.model._replace(edit=shift_belief)
    constraints = encode_constraints([ss.See("red", (0.3, 0.5))], mind.palette)

    @jax.jit
    def optimize_move(belief, move):
        energy = ConstraintEnergy.from_belief(model.family, belief, constraints)
        plan = MaskedPlan(tree_take(move, None), is_used=jnp.ones(1, bool))
        initial = score_plan(model, belief, energy, plan)
        initial_plans = tree_stack([initial] * CHAIN_COUNT)
        plans = run_langevin_chains(model, belief, jax.random.key(0), energy, initial_plans)
        return initial, tree_take(plans, 0)

    # The square's edge stops 0.1 short of the goal. The chains' noise alone moves it by about 0.03.
    initial, best = optimize_move(belief, encode(ss.Move(ON_RED, (0.4, 0)), mind.palette))
    assert initial.confidence < 0.2
    assert best.confidence > 0.8
    assert best.plan.edits.by[0, 0] > 0.52
