import itertools

import numpy as np
import pytest

from secondsight.metacog.reasoning.maxsat import solve_weighted_maxsat

VARIABLE_COUNT = 6
CLAUSE_COUNT = 7


def sample_clause(rng):
    variables = rng.choice(VARIABLE_COUNT, 3, replace=False)
    return {int(variable): bool(rng.integers(2)) for variable in variables}


def score_assignment(assignment, weights, clauses):
    """Sum the satisfied weights, each with the solver's offset, or return -1 if a clause fails."""
    for clause in clauses:
        if not any(assignment[variable] == value for variable, value in clause.items()):
            return -1
    return sum(
        abs(weight) + 0.01
        for variable, weight in weights.items()
        if assignment[variable] == (weight > 0)
    )


@pytest.mark.parametrize("seed", range(20))
def test_solve_weighted_maxsat_matches_enumeration(seed):
    rng = np.random.default_rng(seed)
    weights = dict(enumerate(rng.integers(-100, 100, VARIABLE_COUNT) / 100))
    clauses = [sample_clause(rng) for _ in range(CLAUSE_COUNT)]

    assignments = itertools.product((False, True), repeat=VARIABLE_COUNT)
    expected = max(score_assignment(assignment, weights, clauses) for assignment in assignments)
    actual = score_assignment(solve_weighted_maxsat(weights, clauses), weights, clauses)
    assert actual == pytest.approx(expected)
