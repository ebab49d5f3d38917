"""Discovery of operators on polytope weights. No kind of change is named in this package.

A change clears or keeps the rows of one object, and may write a copy of them under an affine map,
or a new unit. An operator is a low-dimensional subspace of such changes. In the order of the data
flow:

- `changes`: the structure and the coordinates of a change, and how it is written to the rows.
- `objects`: groups units into objects.
- `comparison`: compares beliefs by F's predictions.
- `registration`: fits affine maps of an object's half-planes to a region of another belief.
- `candidates`: lists the changes that could lead from one belief to another.
- `mixture`: the likelihood of candidates under a low-rank component, and its EM update.
- `search`: selects the number of components and their ranks by description length.
- `operators`: the result: M for the codes, and M's inverse.
- `sampling`: builds the `ChangePrior`.
- `fitting`: runs these stages on a data set of transitions.
"""
