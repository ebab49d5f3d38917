import numpy as np
import pytest

from secondsight import Add, InputError, Move, Palette, Recolor, Remove
from secondsight.core.constants import EDIT_KIND_NAMES, EditKind
from secondsight.core.edits import OPERATOR_TYPES, decode, encode

TRIANGLE = [(0, 0), (0.5, 0), (0, 0.5)]


@pytest.mark.parametrize(
    "operator",
    [
        Remove((0.2, 0.4)),
        Recolor((0, 1), "blue"),
        Move((0.1, 0), (-1.5, 0.3)),
        Add(TRIANGLE, "red"),
    ],
)
def test_decode_inverts_encode(operator):
    assert decode(encode(operator, Palette()), Palette()) == operator


def test_edit_kind_indexes_names_and_operator_types():
    for kind in EditKind:
        assert kind.name.lower() == EDIT_KIND_NAMES[kind] == OPERATOR_TYPES[kind].__name__.lower()


def test_operator_converts_arrays_to_hashable_tuples():
    assert {Remove(np.array([0.2, 0.4])), Remove([0.2, 0.4])} == {Remove(at=(0.2, 0.4))}
    assert Remove(np.float32([0.2, 0.4])).at == (0.2, 0.4)


@pytest.mark.parametrize(
    ("create_operator", "expected_message"),
    [
        (lambda: Remove((120, 80)), "not in pixels"),
        (lambda: Remove((0, float("nan"))), "finite"),
        (lambda: Move((0, 0), 0.5), "by must be one"),
        (lambda: Add([(0, 0), (1, 1), (0, 0)], "red"), "3 to 1024"),
        (lambda: encode(Remove, Palette()), "expected a Remove"),
    ],
)
def test_operator_rejects_invalid_arguments(create_operator, expected_message):
    with pytest.raises(InputError, match=expected_message):
        create_operator()
