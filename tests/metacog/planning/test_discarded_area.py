"""The cost of moving an object out of the field."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import secondsight as ss
from secondsight.core.discovered_operators import SPOKE_COUNT
from secondsight.core.edits import encode
from secondsight.core.geometry import lattice
from secondsight.metacog.planning.discarded_area import (
    compute_discarded_fraction,
    compute_exiting_fractions,
)
from secondsight.metacog.planning.energy import ConstraintEnergy, encode_constraints
from secondsight.metacog.planning.langevin import MaskedPlan, score_plan
from secondsight.metacog.planning.proposals import build_request
from secondsight.metacog.planning.scoring import PlanScorer

SQUARE_FRACTION = 1 / 16
RED = 1
ON_BLUE = (0.5, -0.5)  # in `three_square_scene`
# Both moves uncover `ON_BLUE`, and overlap no other square.
MOVE_OUT_OF_FIELD = ss.Move(ON_BLUE, (0.9, 0))
MOVE_WITHIN_FIELD = ss.Move(ON_BLUE, (0, 0.9))


@pytest.mark.parametrize(
    ("operator", "expected_square_count"),
    [
        (ss.Move((0.5, 0.5), (0.5, 0)), 0.5),
        (ss.Move((0.5, 0.5), (0.5, 0.5)), 0.75),
        (ss.Move((0.5, 0.5), (0, -1)), 0),  # under the blue square
        (ss.Move((-0.5, 0.5), (0.5, 0)), 0),  # only the other red square would leave
        (ss.Remove((0.5, 0.5)), 0),
    ],
)
def test_compute_discarded_fraction_counts_only_area_beyond_boundary(
    make_square, operator, expected_square_count
):
    squares = [("red", -0.5, 0.5), ("red", 0.5, 0.5), ("blue", 0.5, -0.5)]
    scene = ss.Scene([ss.Polygon(color, make_square(x, y, 0.25)) for color, x, y in squares])
    one_hot_rows = jnp.eye(len(scene.palette))
    before, after = (
        one_hot_rows[np.asarray(version.sense(lattice(32, np)))]
        for version in (scene, scene.apply(operator))
    )
    edit = jax.tree.map(jnp.asarray, encode(operator, scene.palette))
    exiting_fractions = compute_exiting_fractions(before, one_hot_rows[RED], edit)
    actual = compute_discarded_fraction(before, after, exiting_fractions)
    assert actual == pytest.approx(expected_square_count * SQUARE_FRACTION, abs=1e-6)


def test_extend_plan_prefers_move_within_field(scripted_mind, belief):
    @jax.jit
    def compute_value(edit):
        request = build_request(jnp.array(0), jnp.array(ON_BLUE))
        scorer = PlanScorer.from_request(scripted_mind.model, belief, request)
        edit = edit._replace(vertices=jnp.zeros((SPOKE_COUNT, 2)))
        return scorer.extend_plan(scorer.init_root(), edit).value

    outside, inside = (
        compute_value(encode(move, scripted_mind.palette))
        for move in (MOVE_OUT_OF_FIELD, MOVE_WITHIN_FIELD)
    )
    assert inside > outside


def test_score_plan_prefers_move_within_field(scripted_mind, belief):
    model = scripted_mind.model
    constraints = encode_constraints([ss.See("background", ON_BLUE)], scripted_mind.palette)

    @jax.jit
    def compute_energy(edit):
        energy = ConstraintEnergy.from_belief(model.family, belief, constraints)
        plan = MaskedPlan(jax.tree.map(lambda leaf: leaf[None], edit), jnp.ones(1, bool))
        return score_plan(model, belief, energy, plan).energy

    outside, inside = (
        compute_energy(encode(move, scripted_mind.palette))
        for move in (MOVE_OUT_OF_FIELD, MOVE_WITHIN_FIELD)
    )
    assert inside < outside
