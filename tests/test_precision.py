"""Results depend neither on JAX's 64-bit mode nor on a device's default matmul precision.

The decorators that ensure this are tested in tests/core/test_precision.py.
"""

import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.distance import cdist

import secondsight as ss
from secondsight.agents.roster import AGENTS
from secondsight.core.fixations import Fixations
from secondsight.envs.worlds import SceneChange, World
from secondsight.forward_models.grid import GridFamily
from secondsight.forward_models.siren import MlpFamily
from secondsight.metacog.monitoring.estimators import ESTIMATORS, EstimatorInputs
from secondsight.sim import team_scenarios
from secondsight.sim.cases import draw_case


@pytest.fixture
def x64_mode():
    """Enable the mode globally, as users do, so that new threads have it too."""
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", False)


def test_mind_gives_the_same_results_in_x64_mode(mind, sample_points):
    def compute_results():
        scene = ss.Scene.random(seed=3)
        sensations = scene.sense(sample_points, noise=0.1, seed=0)
        agent = mind.agent(mind.learn(sample_points, sensations), kind="random")
        point = agent.act()
        agent.observe(point, scene.sense([point])[0])
        return sensations, point, mind.expect(jnp.asarray(agent.belief, float), sample_points)

    expected_results = compute_results()
    with jax.enable_x64(True):
        for actual, expected in zip(compute_results(), expected_results, strict=True):
            np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("kind", AGENTS)
def test_agent_state_keeps_its_dtypes_in_x64_mode(kind, mind, x64_mode):
    agent = AGENTS[kind](mind.model)
    state = jax.eval_shape(agent.init, mind.model.family.blank())
    next_state = jax.eval_shape(agent.observe, state, np.zeros(2), np.int64(1))
    dtype_names = {leaf.dtype.name for leaf in jax.tree.leaves(next_state)}
    assert dtype_names <= {"float32", "int32", "bool"}


def test_network_family_learns_from_float64_initial_weights(x64_mode):
    initial_weights = jnp.asarray(np.zeros((7, 2)))

    class LinearFamily(ss.NetworkFamily):
        def blank(self):
            return initial_weights

        def logits(self, belief, points):
            return belief @ points.T

    fit_belief = jax.jit(lambda: LinearFamily().learn(Fixations.init_empty(16)))
    assert jax.eval_shape(fit_belief).dtype == np.float32


def test_draw_case_keeps_its_dtypes_in_x64_mode():
    key = jax.random.key(0)

    def trace_case():
        return jax.eval_shape(partial(draw_case, family=GridFamily(), world=World()), key)

    expected = trace_case()
    with jax.enable_x64(True):
        assert trace_case() == expected


def test_distance_estimator_is_accurate_for_features_far_from_zero(mind, sample_points):
    """At features near 100, the expansion |a|^2 + |b|^2 - 2ab fails even in float32."""
    belief = np.random.default_rng(0).normal(100, 0.1, (7, 16, 16)).astype(np.float32)
    query_points = sample_points[:16]
    fixation_points = sample_points[16:32]
    sensations = np.arange(16, dtype=np.int32) % 7

    @jax.jit
    def estimate_confidence(belief, query_points, fixation_points, sensations):
        fixations = Fixations.from_arrays(fixation_points, sensations)
        inputs = EstimatorInputs(mind.model.monitor, belief, fixations)
        return (
            ESTIMATORS["distance"](inputs, jax.random.key(0), query_points),
            mind.model.family.compute_activations(belief, query_points).T,
            mind.model.family.compute_activations(belief, fixation_points).T,
        )

    actual, query_features, fixation_features = estimate_confidence(
        belief, query_points, fixation_points, sensations
    )
    distances = cdist(query_features, fixation_features)
    is_same_color = np.argmax(np.asarray(query_features), axis=1)[:, None] == sensations[None]
    same_color_distance = distances.min(axis=1, where=is_same_color, initial=np.inf)
    other_color_distance = distances.min(axis=1, where=~is_same_color, initial=np.inf)
    expected = other_color_distance / (same_color_distance + other_color_distance)
    np.testing.assert_allclose(actual, expected, atol=1e-3)


def compute_gaussian_process_acquisition(model, points):
    agent = AGENTS["gaussian-process"](model)
    return agent.update_rule.compute_acquisition(agent.init(model.family.blank()), points)


def compute_mlp_logits(model, points):
    return MlpFamily().logits(MlpFamily().blank(), points)


@pytest.mark.parametrize("function", [compute_gaussian_process_acquisition, compute_mlp_logits])
def test_use_float32_matmul_covers_every_product(function, mind, sample_points):
    jaxpr = str(jax.make_jaxpr(partial(function, mind.model))(sample_points[:16]))
    precisions = re.findall(r"precision=\(Precision\.HIGHEST", jaxpr)
    assert len(precisions) == jaxpr.count("dot_general") > 0


def test_sample_dispute_uses_each_key_once(mind, monkeypatch):
    def skip_edit(key, scene, world):
        return tuple.__new__(SceneChange, (None, scene))  # without the run-time type check

    # `sample_edit` reuses a key on purpose: its second set of points extends the first.
    monkeypatch.setattr(team_scenarios, "sample_visible_edit", skip_edit)
    with jax.debug_key_reuse(True):
        jax.eval_shape(jax.jit(team_scenarios.sample_dispute), mind.model, jax.random.key(0))
