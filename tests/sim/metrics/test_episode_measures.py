"""Detection delay, static scenes and lifetime error, with agents whose scores are known."""

from types import SimpleNamespace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import secondsight as ss
from secondsight.core.geometry import lattice
from secondsight.core.pytrees import pytree_dataclass, tree_stack
from secondsight.envs.dynamics import Dynamics
from secondsight.envs.polygons import sense
from secondsight.envs.worlds import World
from secondsight.sim.cases import Case
from secondsight.sim.life import live
from secondsight.sim.metrics import static_scenes
from secondsight.sim.metrics.detection import (
    DETECTION_KIND_NAMES,
    REGION_NAMES,
    count_detection_delay,
    describe_changed_area,
    run_detection_trials,
)
from secondsight.sim.metrics.lifetime import measure_lifetime
from secondsight.sim.metrics.recovery import measure_recovery
from secondsight.sim.metrics.trials import SensorNoise, map_trials

KEY = jax.random.key(0)
RED_CENTER = (-0.5, 0.5)
NEVER = 10_000


class ScriptedState(NamedTuple):
    belief: jax.Array
    step: jax.Array


@pytree_dataclass
class ScriptedAgent:
    """Fixates the background for `switch_step` steps, and then `RED_CENTER`.

    It predicts its belief, which is a color for each cell of a lattice, and after the switch it
    predicts the background wherever `is_forgotten`.
    """

    switch_step: int = NEVER
    is_forgotten: jax.Array | bool = False

    def init(self, belief):
        return ScriptedState(jnp.asarray(belief), jnp.zeros((), int))

    def act(self, state, key, target):
        return state, jnp.where(state.step < self.switch_step, 0.5, jnp.array(RED_CENTER))

    def observe(self, state, point, sensation):
        return state._replace(step=state.step + 1)

    def expect(self, state, points):
        is_erased = (state.step >= self.switch_step) & self.is_forgotten
        colors = jnp.where(is_erased, 0, state.belief)
        return jax.nn.one_hot(jnp.broadcast_to(colors, len(points)), 7)


def stack_cases(scenes, belief=0):
    return tree_stack([Case(scene.to_arrays(xp=np), belief) for scene in scenes], xp=np)


def test_count_detection_delay_excludes_warmup_and_is_capped(three_square_scene):
    cases = stack_cases([three_square_scene] * 200)
    changed_scenes = stack_cases([three_square_scene.apply(ss.Remove(RED_CENTER))] * 200).scene
    rows = (jax.random.split(KEY, 200), cases, changed_scenes)

    def count_delays(switch_step):
        agent = ScriptedAgent(switch_step)
        return map_trials(count_detection_delay, agent, rows, noise=SensorNoise())

    assert set(count_delays(0).tolist()) == {1}
    assert set(count_delays(NEVER).tolist()) == {500}
    warmup_counts = 101 - count_delays(100)
    assert (warmup_counts.min(), warmup_counts.max()) == (30, 90)


@pytest.mark.parametrize(
    ("center", "half_side", "region"),
    [((0.2, -0.2), 0.2, "center"), ((0, 0.6), 0.1, "edge"), ((-0.5, 0.8), 0.05, "corner")],
)
def test_describe_changed_area_matches_closed_form(make_square, center, half_side, region):
    scene = ss.Scene([ss.Polygon("red", make_square(*center, half_side))])
    area = jax.jit(describe_changed_area)(ss.Scene().to_arrays(), scene.to_arrays())
    survival_probabilities = (1 - half_side**2) ** np.arange(500)
    assert area.uniform_delay == pytest.approx(survival_probabilities.sum(), rel=0.01)
    assert REGION_NAMES[area.region] == region


@pytest.mark.slow
def test_run_detection_trials_adds_small_squares_and_omits_invisible_changes(three_square_scene):
    cases = stack_cases([three_square_scene, ss.Scene(), ss.Scene(), ss.Scene()])
    trials = run_detection_trials({"blind": ScriptedAgent()}, World(kinds=("remove",)), cases, KEY)
    kind_names = [DETECTION_KIND_NAMES[kind] for kind in trials.kinds]
    assert kind_names == ["remove", "small square", "small square"]
    np.testing.assert_allclose(trials.uniform_delays, [1 / 0.09, 1 / 0.03, 1 / 0.03], rtol=0.01)
    assert trials.delays["blind"][0] == 500


@pytest.mark.slow
def test_measure_recovery_reports_kinds_of_world(three_square_scene):
    cases = stack_cases([three_square_scene] * 8)
    world = World(kinds=("remove", "rotate"))
    by_kind = measure_recovery({"blind": ScriptedAgent()}, world, cases, KEY)["blind"].by_kind
    assert {name: estimate.value for name, estimate in by_kind.items()} == {
        "remove": 1,
        "rotate": 65,
    }


def test_run_static_trials_matches_definition(three_square_scene, monkeypatch):
    def introspect_agent(agent, state):
        return SimpleNamespace(revision_count=state.step // 4)

    def is_change_reported(agent, state):
        return state.step % 200 < 5  # starts at steps 1, 200, 400 and 600

    monkeypatch.setattr(static_scenes, "introspect_agent", introspect_agent)
    true_colors = np.asarray(sense(three_square_scene.to_arrays(), lattice(64)))
    red_cells = np.flatnonzero(true_colors == 1)
    assert len(red_cells) == 400

    def run_trial(*, initial_errors, final_errors):
        cells = np.arange(len(true_colors))
        belief = np.where(np.isin(cells, red_cells[:initial_errors]), 0, true_colors)
        agent = ScriptedAgent(300, jnp.asarray(np.isin(cells, red_cells[:final_errors])))
        cases = stack_cases([three_square_scene], belief)
        return static_scenes.run_static_trials(
            agent, World(), cases, KEY, is_change_reported=is_change_reported
        )

    scores = run_trial(initial_errors=160, final_errors=281)
    np.testing.assert_allclose(np.ravel(scores), [160 / 4096, 281 / 4096, True, 0.25, 4])
    assert not run_trial(initial_errors=160, final_errors=280).is_object_lost.any()
    assert not run_trial(initial_errors=161, final_errors=400).is_object_lost.any()


@pytest.mark.slow
def test_measure_lifetime_matches_live_and_traces_agent_for_one_rule_only():
    traced_targets = []

    @pytree_dataclass
    class TraceCountingAgent(ScriptedAgent):
        def act(self, state, key, target):
            traced_targets.append(target)
            return super().act(state, key, target)

    def measure_error(dynamics):
        scores = measure_lifetime(
            TraceCountingAgent(), dynamics, 0, KEY[None], step_count=40, include_search=False
        )
        assert np.isnan(scores.search_return).all()
        return scores.error_rate[0]

    dynamics = Dynamics(World(rule="drift"), change_rate=0.5)
    life = live(ScriptedAgent(), dynamics, 0, KEY, 40, steps_per_row=20)
    assert measure_error(dynamics) == pytest.approx(life.error_rate.mean())
    trace_count = len(traced_targets)
    assert measure_error(Dynamics(World(rule="color"), noise=0.02)) > 0
    assert len(traced_targets) == trace_count
