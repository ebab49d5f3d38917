"""`Mind.load`: the choice of a shipped model, and palettes of other sizes."""

from functools import reduce

import gymnasium
import jax
import numpy as np
import pytest

import secondsight as ss
from secondsight.api import gate as gate_module
from secondsight.api.gate import fit_gate_from_log
from secondsight.core.constants import EditKind
from secondsight.core.discovered_operators import COLOR_ARGUMENTS
from secondsight.core.fixation_log import FixationLog
from secondsight.forward_models.grid import GridFamily
from secondsight.forward_models.siren import MlpFamily
from secondsight.metacog.families import DEFAULT_FAMILY
from secondsight.metacog.model_file import (
    HEADER_FILE,
    WEIGHTS_FILE,
    read_model_description,
    resolve_model_directory,
)
from secondsight.metacog.shipped_models import get_shipped_directory

ON_SQUARE = (-0.5, 0.5)
ON_BACKGROUND = (0.5, 0.5)


@pytest.fixture(scope="module")
def twelve_color_mind():
    return ss.Mind.load(palette=ss.Palette.of_size(12), family="polytope")


def test_resolve_model_directory_selects_default_family():
    assert read_model_description(resolve_model_directory(None)).settings.family == DEFAULT_FAMILY


def test_resolve_model_directory_accepts_each_spelling_of_shipped_grid():
    expected = get_shipped_directory("grid")
    assert resolve_model_directory(None, family="grid") == expected
    assert resolve_model_directory("shipped:grid") == expected
    assert resolve_model_directory(str(expected), family="grid") == expected


@pytest.mark.parametrize(
    ("run", "family", "expected_message"),
    [
        (None, "cube", "unknown family 'cube': choose from grid, mlp, polytope"),
        (None, "mlp", "no model of the family 'mlp' is shipped"),
        ("shipped:grid", "polytope", "family is 'polytope', but the model in .* has family 'grid'"),
    ],
)
def test_load_rejects_unavailable_family(run, family, expected_message):
    with pytest.raises(ss.InputError, match=expected_message):
        ss.Mind.load(run, family=family)


def test_adopt_from_polytope_mind_uses_shipped_grid_model(mind, polytope_mind):
    palette = ss.Palette(["floor", "chair", "table", "door", "lamp", "rug", "bed"])
    adopted = ss.Mind(polytope_mind.model, palette).adopt(MlpFamily())
    assert adopted.palette == palette
    assert isinstance(adopted.model.edit.network.family, GridFamily)
    assert adopted.codes == mind.codes


def test_adopt_from_polytope_mind_of_other_palette_size_names_remedy(twelve_color_mind):
    with pytest.raises(ss.InputError, match=r"--family grid --model\.colors 12"):
        twelve_color_mind.adopt(MlpFamily())


@pytest.mark.parametrize("color_count", [2, 32])
def test_load_with_other_palette_size_spreads_exemplars_over_foreground(color_count):
    mind = ss.Mind.load(palette=ss.Palette.of_size(color_count), family="polytope")
    assert mind.model.family.colors == color_count
    codebook = jax.device_get(mind.model.operators.codebook)
    is_painting = codebook.get_codes_by_kind()[np.array([EditKind.RECOLOR, EditKind.ADD])]
    x, y = codebook.exemplars[np.any(is_painting, axis=0), :, COLOR_ARGUMENTS].reshape(-1, 2).T
    colors = np.arctan2(y, x) / (2 * np.pi) * color_count
    np.testing.assert_allclose(colors, colors.round(), atol=1e-3)
    assert set(colors.round() % color_count) >= set(range(1, color_count))


def test_load_with_other_palette_size_matches_sensations_by_name(three_square_scene):
    palette = ss.Mind.load(palette=["background", "red"], family="polytope").palette
    with pytest.raises(ss.InputError, match="cannot convert 'blue'"):
        palette.get_indexes(three_square_scene.sense([(0.5, -0.5)]))


def test_discovered_operator_keeps_color_in_other_palette_size(polytope_mind, twelve_color_mind):
    codec = twelve_color_mind._codec
    recolorings = [
        operator
        for operator in polytope_mind.operators_at(ON_SQUARE)
        if isinstance(operator, ss.Discovered) and isinstance(operator.named, ss.Recolor)
    ]
    assert recolorings
    for operator in recolorings:
        assert codec.decode(codec.encode(operator)).named == operator.named


def test_fit_gate_from_log_uses_palette_size_of_log(twelve_color_mind, tmp_path, monkeypatch):
    for name in HEADER_FILE, WEIGHTS_FILE:
        (tmp_path / name).symlink_to(get_shipped_directory("polytope") / name)
    points = np.zeros((2, 2), np.float32)
    FixationLog(points, np.zeros(2, int), np.array([2]), ss.Palette()).save(tmp_path / "log.npz")

    def raise_color_count(family, *_):
        raise LookupError(f"{family.colors} colors")

    monkeypatch.setattr(gate_module, "segment_log", raise_color_count)
    with pytest.raises(LookupError, match="7 colors"):
        fit_gate_from_log(twelve_color_mind.model, tmp_path)


@pytest.mark.long
@pytest.mark.slow
@pytest.mark.parametrize("color_count", [2, 32])
def test_mind_with_other_palette_size_answers_every_query(make_square, sample_points, color_count):
    palette = ss.Palette.of_size(color_count)
    color = color_count - 1
    mind = ss.Mind.load(palette=palette, family="polytope")
    scene = ss.Scene([ss.Polygon(color, make_square(*ON_SQUARE))], palette)
    fixations = (sample_points, scene.sense(sample_points))
    belief = mind.learn(*fixations)
    assert mind.expect(belief, [ON_SQUARE, ON_BACKGROUND]).argmax(axis=1).tolist() == [color, 0]
    assert palette.names[color] in {region.color for region in mind.abstract(belief).regions}

    removed = mind.apply(belief, ss.Remove(ON_SQUARE))
    assert mind.locate(removed, color) is None
    addition = mind.explain(removed, belief).named
    assert isinstance(addition, ss.Add)
    assert palette.get_index(addition.color) == color
    explanation = mind.abduce(belief, [ON_BACKGROUND], [color]).explanations[0]
    assert mind.would_see(belief, explanation.operator, [ON_BACKGROUND]).argmax() == color

    plan = mind.solve(belief, color, at=ON_BACKGROUND, using=(ss.Move, ss.Remove))
    assert reduce(ss.Scene.apply, plan.operators, scene).sense([plan.point]) == color
    assert mind.team([fixations] * 2).answer([ON_SQUARE]).colors == color

    agent = mind.agent(belief)
    agent.observe(ON_SQUARE, "background")
    assert agent.expect([ON_SQUARE]).argmax() == 0
    env = gymnasium.make("secondsight/Search-v0", colors=color_count)
    observation, _ = env.reset(seed=0)
    assert env.action_space.contains(mind.policy(env)(observation))
