"""The online update of a polytope network's units."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from secondsight.core.fixations import Fixations
from secondsight.core.geometry import lattice
from secondsight.forward_models.polytope.online import update_units
from secondsight.forward_models.polytope.online_planes import update_planes
from secondsight.forward_models.polytope.units import (
    PLANE_COUNT,
    REGULAR_ANGLES,
    Units,
    compute_probabilities,
    init_weights,
)

CAPACITY = 1024
UNIT_COUNT = 24
RED = 1
BLUE = 2
BLANK = init_weights(UNIT_COUNT, 3)
POINTS = np.random.default_rng(0).uniform(-1, 1, (CAPACITY, 2))

update_units_jit = jax.jit(update_units)
compute_probabilities_jit = jax.jit(compute_probabilities)


def update(weights, points, sensations, *, step_size=3.0):
    padding = CAPACITY - len(points)
    fixations = Fixations(
        points=jnp.array(np.pad(np.array(points, np.float32), ((0, padding), (0, 0)))),
        sensations=jnp.array(np.pad(sensations, (0, padding))),
        valid=jnp.array(np.arange(CAPACITY) < len(points)),
    )
    return update_units_jit(weights, fixations, step_size=step_size, bandwidth=0.11)


def predict(weights, point):
    return np.array(compute_probabilities_jit(weights, jnp.array([point])))[:, 0]


def sense_scene(points):
    """Return the colors of a red square that partly hides a blue triangle."""
    x, y = np.array(points).T
    is_red = np.maximum(abs(x + 0.3), abs(y + 0.3)) < 0.35
    is_blue = (x > -0.2) & (y > -0.2) & (x + y < 0.8)
    return np.where(is_red, RED, BLUE * is_blue)


def compute_error_rate(weights):
    points = lattice(32)
    return (compute_probabilities_jit(weights, points).argmax(axis=0) != sense_scene(points)).mean()


def build_disc(*, slope):
    return Units(
        center=jnp.zeros((1, 2)),
        angles=jnp.array(REGULAR_ANGLES[None]),
        offsets=jnp.full((1, PLANE_COUNT), 0.5),
        log_slopes=jnp.full((1, PLANE_COUNT), np.log(slope), jnp.float32),
        existence=jnp.ones(1),
        depth=jnp.ones(1),
        color=jnp.array([[0.0, 1.0, 0.0]]),
    )


@pytest.fixture(scope="module")
def disc_belief():
    return BLANK.at[3].set(build_disc(slope=100.0).to_weights()[0])


@pytest.mark.parametrize(("noise", "max_error_rate"), [(0.0, 0.04), (0.05, 0.06)])
def test_update_units_learns_scene_from_blank(noise, max_error_rate):
    rng = np.random.default_rng(1)
    offsets = (rng.random(CAPACITY) < noise) * rng.integers(1, 3, CAPACITY)
    weights = update(BLANK, POINTS, (sense_scene(POINTS) + offsets) % 3)
    assert compute_error_rate(weights) < max_error_rate
    assert (Units.from_weights(weights).existence > 0.9).sum() <= 8


def test_update_units_starts_unit_in_front_at_unexplained_sensation(disc_belief):
    weights = update(disc_belief, [(0.0, 0.0)], [BLUE])
    assert predict(weights, (0.0, 0.0)).argmax() == BLUE
    assert predict(weights, (0.4, 0.0)).argmax() == RED
    assert Units.from_weights(weights).color[3].argmax() == RED


def test_update_units_replaces_weakest_unit_when_rows_are_full(disc_belief):
    full = Units.from_weights(jnp.tile(disc_belief[3:4], (UNIT_COUNT, 1)))
    full = full._replace(existence=full.existence.at[7].set(0.3))
    units = Units.from_weights(update(full.to_weights(), [(0.9, 0.9)], [BLUE]))
    assert np.flatnonzero(units.color[:, BLUE] > 0.5).tolist() == [7]


def test_update_units_removes_unit_only_after_repeated_contradictions(disc_belief):
    once = update(disc_belief, [(0.0, 0.0)], [0])
    assert predict(once, (0.2, 0.2)).argmax() == RED
    repeatedly = update(disc_belief, 0.3 * POINTS[:8], [0] * 8)
    assert not Units.from_weights(repeatedly).is_object.any()


def test_update_units_extends_one_ground_unit_over_background():
    weights = update(BLANK, 0.3 * POINTS[:32] - 0.5, [0] * 32)
    assert (Units.from_weights(weights).existence > 0).sum() == 1
    assert predict(weights, (-0.5, -0.5))[0] > 0.95
    assert predict(weights, (0.5, 0.5))[0] == pytest.approx(0.75, abs=1e-3)


def test_update_units_with_zero_step_size_changes_nothing(disc_belief):
    weights = update(disc_belief, POINTS[:64], sense_scene(POINTS[:64]), step_size=0.0)
    np.testing.assert_allclose(weights, disc_belief, atol=1e-6)


def test_update_planes_moves_edge_to_mean_of_truncated_logistic():
    # Only the first half-plane is uncertain. A point on it is found to be inside the unit.
    slope = 20.0
    disc = build_disc(slope=200.0)
    disc = disc._replace(log_slopes=disc.log_slopes.at[0, 0].set(np.log(slope)))
    updated = jax.jit(update_planes)(
        disc,
        jnp.array([0.5, 0.0]),
        coverage_gain=jnp.array([2.0]),
        unexplained_gain=jnp.zeros(1),
        bandwidth=0.1,
    )
    assert updated.offsets[0, 0] == pytest.approx(0.5 + 2 * np.log(2) / slope, abs=1e-4)
    assert updated.log_slopes[0, 0] > disc.log_slopes[0, 0]
    # Its sharp neighbors follow slightly, and those that face away do not move.
    assert 0.5 < updated.offsets[0, 2] < updated.offsets[0, 1] < 0.505
    np.testing.assert_allclose(updated.offsets[0, 4:9], 0.5, atol=1e-4)


def test_update_units_keeps_confirmed_background_colored_object():
    red_disc = Units.from_weights(BLANK[0])._replace(
        angles=jnp.asarray(REGULAR_ANGLES),
        offsets=jnp.full(PLANE_COUNT, 0.5),
        log_slopes=jnp.full(PLANE_COUNT, 5.0),
        existence=jnp.ones(()),
        depth=jnp.ones(()),
        color=jax.nn.one_hot(RED, 3),
    )
    cover = red_disc._replace(depth=jnp.array(2.0), color=jax.nn.one_hot(0, 3))
    weights = BLANK.at[:2].set(jnp.stack([red_disc.to_weights(), cover.to_weights()]))
    assert predict(update(weights, [(0.0, 0.0)] * 4, [0] * 4), (0.0, 0.0))[0] > 0.9
