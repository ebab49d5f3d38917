import jax.numpy as jnp
import numpy as np
import pytest

from secondsight import InputError, Palette


def test_palette_has_seven_default_names():
    assert Palette().names == ("background", "red", "green", "blue", "yellow", "purple", "orange")


def test_get_indexes_accepts_names_and_indexes():
    palette = Palette()
    assert palette.get_indexes(["Red", jnp.int32(3), " GREEN "]).tolist() == [1, 3, 2]
    assert [palette.get_index(color) for color in (np.int64(2), jnp.array(2), "green")] == [2, 2, 2]


@pytest.mark.parametrize("color", ["mauve", 7, -1, 1.5, True, None, float("nan"), "1"])
def test_get_index_rejects_an_unknown_color(color):
    with pytest.raises(InputError, match="unknown color"):
        Palette().get_index(color)


@pytest.mark.parametrize(
    ("names", "expected_message"),
    [
        ("red", "list of color names"),
        (("background",), "2 to 32"),
        (tuple(map(str, range(33))), "2 to 32"),
        (("background", "red", "RED"), "twice"),
        (("red", "background"), "must come first"),
    ],
)
def test_palette_rejects_invalid_names(names, expected_message):
    with pytest.raises(InputError, match=expected_message):
        Palette(names)


@pytest.mark.parametrize("palette", [Palette.of_size(32), Palette(("floor", "wall", "red"))])
def test_get_rgb_is_unique_for_each_color(palette):
    assert len(np.unique(palette.get_rgb(), axis=0)) == len(palette)


@pytest.mark.parametrize(
    "names",
    [
        ("white", "cat"),
        ("floor", "linen", "cat"),
        ("aqua", *(f"object {index}" for index in range(31))),
        ("background", "gray", "grey"),
    ],
)
def test_get_rgb_separates_names_that_have_no_css_value_of_their_own(names):
    rgb = Palette(names).get_rgb().astype(float)
    distances = np.linalg.norm(rgb[:, None] - rgb[None], axis=2)
    assert distances[np.triu_indices(len(names), 1)].min() >= 32


def test_get_rgb_reserves_the_background_value_for_index_zero():
    assert Palette(("black", "cat")).get_rgb().tolist() == [[0, 0, 0], [200, 64, 10]]
    assert Palette(("floor", "cat")).get_rgb().tolist() == [[244, 241, 234], [200, 64, 10]]
