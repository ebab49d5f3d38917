"""Reading and writing scene files."""

import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from secondsight import InputError, Palette, Polygon, Scene
from secondsight.core.rng import CounterRng
from secondsight.envs.worlds import World, sample_scene

SAMPLE_PATH = Path(__file__).parents[1] / "data" / "scene-v1.json"
TRIANGLE = [[-0.5, -0.5], [0.5, -0.5], [0, 0.5]]
VALID_JSON = json.dumps({"polygons": [{"color": "red", "vertices": TRIANGLE}]})


def test_save_reproduces_loaded_file(tmp_path):
    Scene.load(SAMPLE_PATH).save(tmp_path / "copy.json")
    assert (tmp_path / "copy.json").read_text() == SAMPLE_PATH.read_text()


@settings(derandomize=True, deadline=None, max_examples=20)
@given(seed=st.integers(0, 2**32 - 1), color_count=st.sampled_from([2, 7, 32]))
def test_save_and_load_round_trip_random_scene(tmp_path_factory, seed, color_count):
    arrays = sample_scene(CounterRng.from_seed(seed), World(color_count))
    scene = Scene.from_arrays(arrays, Palette.of_size(color_count))
    path = tmp_path_factory.mktemp("scene") / "scene.json"
    scene.save(path)
    assert Scene.load(path) == scene


@pytest.mark.parametrize(
    "contents",
    [
        VALID_JSON.encode("utf-8-sig"),
        VALID_JSON.encode("utf-16"),
        VALID_JSON.replace(", ", ",\r\n").encode(),
        VALID_JSON.replace("red", "Red ").encode(),
        VALID_JSON.replace('"red"', "1").encode(),
        VALID_JSON.replace("color", "colour").encode(),
        VALID_JSON.replace("]]", "], [-0.5, -0.5]]").encode(),
    ],
)
def test_load_accepts_encoding_and_spelling_variants(tmp_path, contents):
    (tmp_path / "scene.json").write_bytes(contents)
    assert Scene.load(tmp_path / "scene.json") == Scene([Polygon("red", TRIANGLE)])


def encode_with_change(**change):
    return json.dumps({**json.loads(VALID_JSON), "changes": [{"step": 1, **change}]})


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        (VALID_JSON[:-5], "not valid JSON"),
        ("[]", "one object"),
        (VALID_JSON.replace("0.5]]", "NaN]]"), r"polygons\[0\]: vertices must be finite"),
        (VALID_JSON.replace(", [0, 0.5]", ""), r"polygons\[0\]: a polygon has 3 to"),
        (VALID_JSON.replace("red", "mauve"), r"polygons\[0\]: unknown color 'mauve'"),
        (VALID_JSON.replace("vertices", "points"), r"polygons\[0\].points: unknown key"),
        (VALID_JSON.replace("0.5", "320"), "not in pixels"),
        (VALID_JSON.replace(str(TRIANGLE), "[[2, 2], [5, 2], [3, 6]]"), "outside the field"),
        (VALID_JSON.replace("]}]}", ']}], "polygons": []}'), "appears twice"),
        (VALID_JSON.replace("{", '{"version": 2, ', 1), "version is 2"),
        (encode_with_change(kind="spin", at=[0, 0]), r"changes\[0\]: unknown kind"),
        (encode_with_change(kind="move", at=[0, 0]), r"changes\[0\]: move takes at and by"),
        (encode_with_change(kind="remove", at=[0, 0], step=-1), r"changes\[0\]: step must"),
    ],
)
def test_load_refuses_invalid_file(tmp_path, text, expected_message):
    (tmp_path / "scene.json").write_text(text)
    with pytest.raises(InputError, match=expected_message):
        Scene.load(tmp_path / "scene.json")


@pytest.mark.parametrize(
    "value",
    ["9" * 400, "9" * 5000, "1e999", "true", "null", "[[0]]"],
    ids=lambda value: f"{value:.5}-{len(value)}",
)
@pytest.mark.parametrize(
    "template",
    [
        VALID_JSON.replace("[0, 0.5]", '[0, "VALUE"]'),
        VALID_JSON.replace("red", "VALUE"),
        encode_with_change(kind="remove", at=[0, "VALUE"]),
        encode_with_change(kind="move", at=[0, 0], by=["VALUE", 0]),
        encode_with_change(kind="add", color=1, vertices=[*TRIANGLE, [0, "VALUE"]]),
        encode_with_change(kind="recolor", at=[0, 0], color="VALUE"),
        encode_with_change(kind="remove", at=[0, 0], step="VALUE"),
    ],
    ids=["vertex", "color", "at", "by", "added_vertex", "new_color", "step"],
)
def test_load_refuses_unusable_number(tmp_path, template, value):
    path = tmp_path / "scene.json"
    path.write_text(template.replace('"VALUE"', value))
    with pytest.raises(InputError, match=r"scene\.json: "):
        Scene.load(path)


POINTS = st.tuples(*[st.floats(-0.9375, 0.9375, width=32)] * 2)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(outline=st.lists(POINTS, min_size=3, max_size=20, unique=True), name=st.text(min_size=1))
def test_save_and_load_round_trip_any_outline_and_color_name(tmp_path_factory, outline, name):
    scene = Scene([Polygon(1, outline)], ["background", f"<{name}>"])
    path = tmp_path_factory.mktemp("scene") / "scene.json"
    scene.save(path)
    assert Scene.load(path) == scene
