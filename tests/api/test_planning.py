"""The validation of `Mind.solve` arguments. The searches are tested in tests/metacog."""

import pytest

import secondsight as ss

POINT = (-0.5, 0.5)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"constraints": ["left"]}, "a constraint is"),
        ({"constraints": ss.LeaveAlone(POINT), "strategy": "coarse"}, "only the langevin"),
        ({"constraints": ss.LeaveAlone(POINT), "at": None}, "give `at`"),
        ({"constraints": [ss.See("red", POINT)] * 4}, "at most 4"),
        ({"strategy": "langevin", "using": ss.Add}, "only Move and Remove"),
        ({"strategy": "luck"}, "unknown strategy"),
        ({"using": ()}, "using takes codes, or classes"),
        ({"using": ["move"]}, "using takes codes, or classes"),
        ({"using": [99]}, "codes are 0, 1"),
        ({"max_steps": 99}, "max_steps"),
    ],
)
def test_solve_rejects_invalid_options(mind, belief, options, expected_message):
    with pytest.raises(ss.InputError, match=expected_message):
        mind.solve(belief, "red", **{"at": (0, 0), **options})


def test_solve_rejects_only_belief_only_codes(mind, belief):
    belief_only_codes = [entry for entry in mind.codes if entry.kind is None]
    with pytest.raises(ss.InputError, match="only codes that change no scene"):
        mind.solve(belief, "red", using=belief_only_codes)
