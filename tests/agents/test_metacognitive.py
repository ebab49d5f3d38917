"""How the default agent revises its belief and searches for a target."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from secondsight import Recolor, Remove
from secondsight.agents.metacognitive import build_metacognitive_agent, introspect_agent
from secondsight.agents.random_agent import RandomAgent

pytestmark = pytest.mark.optimized

RED_CENTER = (-0.5, 0.5)


@pytest.mark.parametrize(
    ("operator", "expected_color"), [(Remove(RED_CENTER), 0), (Recolor(RED_CENTER, "purple"), 5)]
)
def test_observe_revises_whole_object_after_four_fixations(
    mind, belief, three_square_scene, grid_points, operator, expected_color
):
    scene = three_square_scene.apply(operator)
    agent = mind.agent(belief)
    point = operator.at
    for _ in range(4):
        agent.observe(point, scene.sense([point])[0])
        point = agent.act()
    actual_colors = agent.expect(grid_points).argmax(axis=1)
    is_changed = three_square_scene.sense(grid_points) == 1
    assert (actual_colors[is_changed] == expected_color).mean() > 0.75
    assert (actual_colors == scene.sense(grid_points))[~is_changed].mean() > 0.95


def test_observe_retracts_false_alarm(mind, belief, three_square_scene, grid_points):
    agent = mind.agent(belief)
    agent.observe(RED_CENTER, "yellow")
    for _ in range(30):
        point = agent.act()
        agent.observe(point, three_square_scene.sense([point])[0])
    actual_colors = agent.expect(grid_points).argmax(axis=1)
    assert (actual_colors != three_square_scene.sense(grid_points)).mean() < 0.035


@pytest.mark.slow
def test_act_fixates_believed_location_of_target(mind, belief, three_square_scene):
    agent = mind.agent(belief)
    points = [agent.act(color) for color in ("red", "green", "blue")]
    assert three_square_scene.sense(points).tolist() == [1, 2, 3]


def test_act_depends_only_on_seed(mind):
    first, repeated, other = (mind.agent(seed=seed).act().tolist() for seed in (0, 0, 1))
    assert first == repeated != other


@pytest.mark.long
@pytest.mark.slow
def test_predict_target_location_after_miss_keeps_belief(
    mind, belief, three_square_scene, grid_points
):
    agent = build_metacognitive_agent(mind.model)

    @jax.jit
    def predict_after_miss(target):
        """Request `target`, and sense background on the red square."""
        state, _ = agent.act(agent.init(belief), jax.random.key(0), target)
        state = agent.observe(state, jnp.array(RED_CENTER), jnp.array(0))
        state, _ = agent.act(state, jax.random.key(1), target)
        return agent.predict_target_location(state, jax.random.key(2), jnp.array(grid_points))

    # Red has moved, but not far.
    red_scores = predict_after_miss(jnp.array(1))
    distances = np.linalg.norm(grid_points - RED_CENTER, axis=1)
    is_nearby = (distances > 0.35) & (distances < 0.7)
    assert red_scores[is_nearby].mean() > 5 * red_scores[distances > 1.4].mean()

    # The belief has no yellow, so blue or green may have been recolored.
    yellow_scores = predict_after_miss(jnp.array(4))
    colors = three_square_scene.sense(grid_points)
    assert yellow_scores[colors > 1].mean() > 5 * yellow_scores[colors <= 1].mean()

    stateful_agent = mind.agent(belief)
    stateful_agent.observe(RED_CENTER, "background")
    expected_belief = np.array(stateful_agent.belief)
    stateful_agent.act("red")
    np.testing.assert_array_equal(stateful_agent.belief, expected_belief)


def test_introspect_agent_returns_none_for_baseline(mind):
    agent = RandomAgent(mind.model.family)
    assert introspect_agent(agent, agent.init(agent.family.blank())) is None
