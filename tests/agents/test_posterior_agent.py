"""The default polytope agent and its posterior over operators, on beliefs of exact squares."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from secondsight.agents.metacognitive import build_metacognitive_agent, is_change_reported
from secondsight.core.geometry import lattice
from secondsight.core.pytrees import FlatTree
from secondsight.forward_models.polytope.units import PLANE_COUNT, Units
from secondsight.metacog.revision.history import Relation
from secondsight.metacog.revision.hypotheses import build_hypothesis_table

pytestmark = pytest.mark.slow  # the agent's step is the largest program to compile

HALF_SIDE = 0.27
RED, GREEN, BLUE = 1, 2, 3
RED_SQUARE = ((-0.5, -0.5), RED)
GREEN_SQUARE = ((0.5, 0.5), GREEN)
SCORING_POINTS = lattice(32)


def build_square(center, color, *, depth, half_side=HALF_SIDE):
    is_side = np.arange(PLANE_COUNT) < 4
    return Units(
        center=jnp.array(center),
        angles=jnp.arange(PLANE_COUNT) * np.pi / 2,
        offsets=jnp.where(is_side, half_side, 3.0),
        log_slopes=jnp.full(PLANE_COUNT, 5.0),
        existence=jnp.ones(()),
        depth=jnp.array(depth),
        color=jax.nn.one_hot(color, 7),
    ).to_weights()


def sense_squares(squares, points):
    colors = np.zeros(len(points), np.int32)
    for center, color in squares:
        colors[abs(np.array(points) - center).max(axis=1) < HALF_SIDE] = color
    return colors


@jax.jit
def observe_and_act(agent, state, point, sensation, step):
    agent = agent.unflatten()
    state = agent.observe(state, point, sensation)
    state, next_point = agent.act(state, jax.random.key(step), -1)
    return state, next_point, is_change_reported(agent, state)


@jax.jit
def predict_lattice(agent, state):
    return agent.unflatten().expect(state, SCORING_POINTS)


class Episode:
    def __init__(self, agent, squares):
        rows = [build_square((0.0, 0.0), 0, depth=-2.0, half_side=2.0)]
        rows += [build_square(*square, depth=1.0 + index) for index, square in enumerate(squares)]
        belief = agent.family.blank().at[: len(rows)].set(jnp.stack(rows))
        self.agent = FlatTree.from_tree(agent)
        self.state = jax.tree.map(np.asarray, agent.init(belief))
        self.next_point = np.zeros(2, np.float32)
        self.step_count = 0
        self.report_count = 0

    def observe(self, point, sensation):
        self.state, self.next_point, is_reported = jax.device_get(
            observe_and_act(
                self.agent, self.state, np.float32(point), np.int32(sensation), self.step_count
            )
        )
        self.step_count += 1
        self.report_count += int(is_reported)

    def fixate(self, squares, *, count=1, first_point=None):
        if first_point is not None:
            self.next_point = np.float32(first_point)
        for _ in range(count):
            self.observe(self.next_point, sense_squares(squares, [self.next_point])[0])

    def predict(self):
        return np.asarray(predict_lattice(self.agent, self.state))

    def compute_error_rate(self, squares):
        return (self.predict().argmax(axis=1) != sense_squares(squares, SCORING_POINTS)).mean()

    def count_objects(self):
        units = Units.from_weights(jnp.asarray(self.state.belief))
        return int((units.is_object & (units.existence > 0.5)).sum())


@pytest.fixture(scope="module")
def agent(polytope_mind):
    return build_metacognitive_agent(polytope_mind.model)


@pytest.mark.parametrize(
    "changed", [[GREEN_SQUARE], [((-0.5, -0.5), BLUE), GREEN_SQUARE]], ids=["remove", "recolor"]
)
def test_observe_changes_whole_object_from_one_fixation(agent, changed):
    episode = Episode(agent, [RED_SQUARE, GREEN_SQUARE])
    episode.fixate(changed, first_point=(-0.55, -0.55))
    assert episode.compute_error_rate(changed) < 0.015
    assert episode.report_count == 1


@pytest.mark.parametrize(
    ("changed", "first_point"),
    [
        ([((0.0, -0.25), RED), GREEN_SQUARE], (-0.5, -0.5)),
        ([RED_SQUARE, GREEN_SQUARE, ((-0.5, 0.5), BLUE)], (-0.5, 0.5)),
        ([((-0.5, -0.5), BLUE)], (0.5, 0.5)),
    ],
    ids=["move", "add", "remove_then_recolor"],
)
def test_agent_recovers_with_one_unit_per_object(agent, changed, first_point):
    episode = Episode(agent, [RED_SQUARE, GREEN_SQUARE])
    episode.fixate(changed, count=40, first_point=first_point)
    assert episode.compute_error_rate(changed) < 0.025
    assert episode.count_objects() == len(changed)


def test_observe_removes_touching_units_of_one_color_together(agent):
    remaining = [((0.5, 0.5), RED)]
    episode = Episode(agent, [RED_SQUARE, ((0.0, -0.5), RED), *remaining])
    episode.observe((-0.6, -0.6), 0)
    episode.observe((0.1, -0.4), 0)
    assert episode.compute_error_rate(remaining) < 0.015


def test_expect_keeps_move_hypotheses_after_missing_object(agent):
    episode = Episode(agent, [RED_SQUARE])
    episode.observe((-0.5, -0.5), 0)
    is_vacant = sense_squares([RED_SQUARE], SCORING_POINTS) == 0
    assert 0.02 < episode.predict()[is_vacant, RED].max() < 0.5


def test_agent_in_static_scene_rarely_calls_m_and_reports_no_change(agent):
    squares = [RED_SQUARE, GREEN_SQUARE]
    episode = Episode(agent, squares)
    episode.fixate(squares, count=100)
    assert episode.state.rule_state.revision_count <= 15
    assert episode.report_count == 0
    assert episode.compute_error_rate(squares) < 0.015


def test_agent_dismisses_wrong_sensation_and_raises_noise_rate(agent):
    squares = [RED_SQUARE]
    episode = Episode(agent, squares)
    episode.observe((0.5, 0.5), BLUE)
    episode.fixate(squares, count=30)
    assert episode.state.detector.steps_since_detection == 0
    assert episode.count_objects() == 1
    assert episode.state.inference.history.noise_count > 0.5


def test_agent_with_noisy_sensor_retests_surprise_at_once(agent):
    squares = [RED_SQUARE]
    episode = Episode(agent, squares)
    episode.observe((0.5, 0.5), BLUE)
    episode.fixate(squares, count=30)
    episode.observe((-0.5, 0.5), GREEN)
    np.testing.assert_array_equal(episode.next_point, np.float32((-0.5, 0.5)))
    episode.fixate(squares, count=3)
    assert GREEN not in episode.state.memory.sensations
    assert episode.count_objects() == 1


def test_observe_without_retests_dismisses_wrong_sensation(agent):
    squares = [RED_SQUARE]
    episode = Episode(agent, squares)
    episode.observe((0.5, 0.5), BLUE)
    for point in np.float32(0.5) + np.random.default_rng(0).uniform(-0.06, 0.06, (40, 2)):
        episode.observe(point, 0)
    remembered = episode.state.replay_buffer.fixations
    assert BLUE not in remembered.sensations[remembered.valid]
    assert episode.count_objects() == 1


def test_agent_anticipates_alternation_from_one_fixation(agent):
    states = [[RED_SQUARE, GREEN_SQUARE], [((0.0, -0.5), RED), GREEN_SQUARE]]
    vacated_points = [(0.1, -0.5), (-0.6, -0.5)]
    episode = Episode(agent, states[0])
    for index in (1, 0, 1, 0):
        episode.fixate(states[index], count=40, first_point=vacated_points[index])
    assert episode.state.inference.history.relation_counts.argmax() == Relation.REVERSED
    episode.fixate(states[1], first_point=vacated_points[1])
    assert episode.compute_error_rate(states[1]) < 0.025


def test_build_hypothesis_table_without_new_shapes_in_log_keeps_some(polytope_mind):
    prior = polytope_mind.model.operators.change_prior
    no_shapes = prior.new_shapes._replace(weight=0 * prior.new_shapes.weight)
    table = build_hypothesis_table(prior._replace(new_shapes=no_shapes))
    assert 0.01 < table.shapes.weight.sum() < 0.1
    assert (table.shapes.offsets > -1e-5).all()  # each shape contains its anchor
