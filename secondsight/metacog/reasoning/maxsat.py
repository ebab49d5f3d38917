"""Weighted MaxSAT over named Boolean variables. It needs the optional `sat` extra."""

from collections.abc import Hashable, Iterable, Mapping

from secondsight.core.errors import import_optional

_WEIGHT_SCALE = 100  # the solver's weights are integers


def solve_weighted_maxsat[Variable: Hashable](
    literal_weights: Mapping[Variable, float], clauses: Iterable[Mapping[Variable, bool]]
) -> dict[Variable, bool]:
    """Find the assignment that satisfies every clause and violates the least total weight.

    Args:
        literal_weights: A weight for every variable: positive if it should be true, and negative
            if it should be false.
        clauses: Hard constraints. Each requires at least one variable to have its given value.

    Returns:
        The value of each variable, in the order of `literal_weights`.

    Raises:
        ValueError: If the clauses are unsatisfiable.
    """
    variable_ids = {variable: index + 1 for index, variable in enumerate(literal_weights)}

    def encode_literal(variable: Variable, *, value: bool) -> int:
        return variable_ids[variable] if value else -variable_ids[variable]

    formula = import_optional("pysat.formula", extra="sat").WCNF()
    for clause in clauses:
        formula.append([encode_literal(name, value=value) for name, value in clause.items()])
    for variable, weight in literal_weights.items():
        # RC2 mishandles a negative weight, and takes a weight of 0 to mean a hard clause.
        literal = encode_literal(variable, value=bool(weight > 0))
        formula.append([literal], weight=1 + round(_WEIGHT_SCALE * abs(weight)))
    with import_optional("pysat.examples.rc2", extra="sat").RC2(formula) as solver:
        true_literals = solver.compute()
    if true_literals is None:
        raise ValueError("the clauses contradict one another")
    return {
        variable: variable_id in true_literals for variable, variable_id in variable_ids.items()
    }
