import copy
import pickle

import numpy as np
import pytest

from secondsight import InputError, Palette, Recolor
from secondsight.core.sensations import attach_color_names


def make_sensations(indexes, names=("background", "blue", "red")):
    return attach_color_names(np.array(indexes, np.int32), names)


@pytest.mark.parametrize(
    ("transform", "expected"),
    [
        (lambda sensations: sensations, [3, 0, 1]),
        (lambda sensations: sensations[0], 3),
        (lambda sensations: sensations[sensations > 0], [3, 1]),
        (lambda sensations: np.squeeze(sensations[:1]), 3),
        (lambda sensations: np.concatenate([sensations, sensations[:1]]), [3, 0, 1, 3]),
        (lambda sensations: np.append([], sensations), [3, 0, 1]),
        (lambda sensations: pickle.loads(pickle.dumps(sensations)), [3, 0, 1]),
        (lambda sensations: pickle.loads(pickle.dumps(list(sensations))), [3, 0, 1]),
        (lambda sensations: copy.deepcopy(list(sensations)), [3, 0, 1]),
        (lambda sensations: Recolor((0, 0), sensations[0]).color, 3),
        (list, [3, 0, 1]),
        (np.copy, [3, 0, 1]),
    ],
)
def test_get_indexes_converts_sensations_by_name(transform, expected):
    assert Palette().get_indexes(transform(make_sensations([1, 0, 2]))).tolist() == expected


@pytest.mark.parametrize("transform", [np.asarray, lambda sensations: sensations + 0])
def test_get_indexes_does_not_convert_plain_arrays(transform):
    assert Palette().get_indexes(transform(make_sensations([1, 0, 2]))).tolist() == [1, 0, 2]


def test_get_indexes_ignores_background_name_and_unsensed_colors():
    sensations = make_sensations([0, 2], ("floor", "cat", "red"))
    assert Palette().get_indexes(sensations).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("source_names", "target_names", "expected_message"),
    [
        (("background", "cat"), ("background", "red"), "'cat'.*no such color"),
        (("blue", "red"), ("background", "red", "blue"), "'blue'.*as the background"),
        (("background", "white"), ("white", "red"), "'white'.*as the background"),
    ],
)
def test_get_indexes_rejects_ambiguous_sensations(source_names, target_names, expected_message):
    with pytest.raises(InputError, match=expected_message):
        Palette(target_names).get_indexes(make_sensations([0, 1], source_names))


def test_concatenate_rejects_different_palettes():
    with pytest.raises(InputError, match="different palettes"):
        np.concatenate([make_sensations([1]), make_sensations([1], Palette().names)])
