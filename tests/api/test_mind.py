import jax
import jax.numpy as jnp
import numpy as np
import pytest

import secondsight as ss
from secondsight.metacog.monitoring.gate import Gate

# Points in `three_square_scene`.
ON_RED = (-0.5, 0.5)
ON_BLUE = (0.5, -0.5)
ON_BACKGROUND = (0.5, 0.5)


def test_learn_lists_names_and_arrays_are_equivalent(
    mind, belief, three_square_scene, sample_points
):
    sensations = three_square_scene.sense(sample_points)
    color_names = [three_square_scene.palette.names[index] for index in sensations]
    np.testing.assert_array_equal(mind.learn(sample_points.tolist(), color_names), belief)
    from_jax_arrays = mind.learn(jnp.array(sample_points), jnp.array(sensations))
    np.testing.assert_array_equal(from_jax_arrays, belief)


@pytest.mark.parametrize("count", [0, 1, 40_000])
def test_learn_accepts_any_fixation_count(mind, three_square_scene, count):
    points = np.random.default_rng(0).uniform(-1, 1, (count, 2))
    sensations = three_square_scene.sense(points)
    probabilities = mind.expect(mind.learn(points, sensations), points)
    assert probabilities.shape == (count, 7)
    assert (probabilities.argmax(axis=1) != sensations).sum() <= 0.01 * count


def test_learn_and_expect_similar_counts_do_not_recompile(mind, sample_points, caplog):
    def learn_and_expect(count):
        mind.expect(mind.learn(sample_points[:count], [0] * count), sample_points[:count])

    learn_and_expect(70)
    with jax.log_compiles():
        for count in range(71, 90):
            learn_and_expect(count)
    assert not caplog.records


def test_learn_with_belief_updates_only_fixated_area(mind, belief):
    updated_belief = mind.learn([ON_BACKGROUND], ["yellow"], belief=belief)
    actual = mind.expect(updated_belief, [ON_BACKGROUND, ON_RED]).argmax(axis=1)
    assert [mind.palette.names[index] for index in actual] == ["yellow", "red"]


@pytest.mark.parametrize(
    "operator",
    [
        ss.Remove(at=ON_RED),
        ss.Recolor(at=ON_BLUE, color="orange"),
        ss.Move(at=ON_RED, by=(0.5, -0.1)),
        ss.Add(vertices=[(0.1, 0.1), (0.9, 0.1), (0.9, 0.9), (0.5, 0.45), (0.1, 0.9)], color="red"),
    ],
)
def test_would_see_matches_edited_scene(mind, belief, three_square_scene, grid_points, operator):
    original_probabilities = mind.expect(belief, grid_points)
    expected = three_square_scene.apply(operator).sense(grid_points)
    is_correct = mind.would_see(belief, operator, grid_points).argmax(axis=1) == expected
    is_changed = expected != three_square_scene.sense(grid_points)
    assert is_correct[is_changed].mean() > 0.85
    assert is_correct.mean() > 0.96
    np.testing.assert_array_equal(mind.expect(belief, grid_points), original_probabilities)


@pytest.mark.parametrize(
    "operator",
    [ss.Remove(ON_BACKGROUND), ss.Recolor(ON_BACKGROUND, "red"), ss.Move(ON_BACKGROUND, (0.3, 0))],
)
def test_apply_at_background_changes_nothing(mind, belief, operator):
    np.testing.assert_array_equal(mind.apply(belief, operator), belief)


def test_would_look_follows_operator(mind, belief, three_square_scene):
    move = ss.Move(ON_RED, (0.9, 0))
    location = mind.would_look(belief, move, "red")
    assert three_square_scene.apply(move).sense([location.point]) == mind.palette.get_index("red")
    assert mind.would_look(belief, ss.Remove(ON_RED), "red") is None
    assert mind.locate(belief, "red").confidence > 0.95


def test_load_with_palette_renames_colors(mind, belief):
    names = ["floor", "chair", "table", "door", "lamp", "rug", "bed"]
    renamed_mind = ss.Mind.load(palette=names, family="grid")
    actual = renamed_mind.locate(belief, "chair").point
    np.testing.assert_array_equal(actual, mind.locate(belief, "red").point)


def test_load_grid_rejects_palette_of_other_size():
    with pytest.raises(ss.InputError, match="has 7 colors"):
        ss.Mind.load(palette=ss.Palette.of_size(3), family="grid")


def test_agent_learned_gate_is_fitted_once_on_request(mind, tmp_path, monkeypatch):
    requested_directories = []

    def record_fit(model, run_directory):
        requested_directories.append(run_directory)
        return Gate.from_open_probability(0.5)

    monkeypatch.setattr("secondsight.api.mind.fit_gate_from_log", record_fit)
    mind.agent(gate="learned")  # the shipped model stores its gate
    mind_without_gate = ss.Mind(
        mind.model._replace(gate=None), mind.palette, run_directory=tmp_path
    )
    mind_without_gate.agent()
    assert requested_directories == []
    mind_without_gate.agent(gate="learned")
    mind_without_gate.agent(gate="learned")
    assert requested_directories == [tmp_path]


@pytest.mark.slow
def test_agent_forecast_increases_with_horizon_and_observed_changes(mind, belief):
    static_agent = mind.agent(belief)
    surprised_agent = mind.agent(belief)
    for step in range(60):
        static_agent.observe(ON_RED, "red")
        surprised_agent.observe(ON_RED, 1 + step // 15)

    forecasts = [static_agent.forecast(step_count) for step_count in (0, 1, 10, 1000)]
    assert forecasts == sorted(set(forecasts))
    assert forecasts[0] == 0
    assert forecasts[-1] < 1
    assert surprised_agent.forecast(10) > 3 * static_agent.forecast(10)
    assert static_agent.explain()[0].kind is None
    assert surprised_agent.explain()[0].kind is not None


@pytest.mark.parametrize(
    ("call_method", "expected_message"),
    [
        (lambda mind, _: mind.learn([(0, 0), (0, 1)], [1]), "as many sensations"),
        (lambda mind, _: mind.learn([(0, 0)], [9]), "unknown color 9"),
        (lambda mind, belief: mind.expect(belief, (0, 0)), r"shape \[n, 2\]"),
        (lambda mind, belief: mind.expect(belief, [(200, 100)]), "not in pixels"),
        (lambda mind, belief: mind.expect(belief[:3], [(0, 0)]), "not a belief"),
        (lambda mind, belief: mind.locate(belief * np.nan, "red"), "NaN"),
        (lambda mind, _: mind.locate(None, "red"), "not a belief"),
        (lambda mind, belief: mind.explain(belief, None), "not a belief"),
        (
            lambda mind, belief: mind.apply(belief, ss.Discovered(0, (0.0, 0.0), (1.0, 2.0))),
            "18 arguments",
        ),
        (
            lambda mind, belief: mind.apply(belief, ss.Discovered(-1, (0.0, 0.0), (0.0,) * 18)),
            "codes are",
        ),
        (lambda mind, belief: mind.abduce(belief, [], []), "1 to 1024 fixations"),
        (lambda mind, belief: mind.unlearn(ss.LeaveAlone(ON_RED), [belief]), "must be a KeepOut"),
        (lambda mind, _: mind.policy("secondsight/Search-v0"), "one secondsight"),
        (lambda mind, _: mind.agent(kind="clever"), "unknown agent"),
        (lambda mind, _: mind.agent().observe((0, np.nan), 1), "finite"),
    ],
)
def test_mind_rejects_invalid_arguments(mind, belief, call_method, expected_message):
    with pytest.raises(ss.InputError, match=expected_message):
        call_method(mind, belief)
