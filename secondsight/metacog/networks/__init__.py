"""M's networks, which map a belief and an argument to a new belief.

`polytope` has those of the polytope family. The three for the grid family are:

- `editor`: applies a named or discovered operator.
- `reviser`: revises a belief from surprising fixations, starting from `change_posteriors`.
- `completer`: completes a belief that was fitted to few fixations.

They are built from `layers` and `grid_features`. They are equivariant to permutations of the
foreground colors, because they never receive a color's index. Their inputs say how much of a few
*key colors* each node holds (such as the background, or the color pointed at), and their outputs
are scalar coefficients of update directions in color space. One example therefore trains all
colors, in a palette of any size. The use of scalars that gate vectors follows Villar et al. (2021).

For any family:

- `adapter`: applies a grid network to the weights of a `NetworkFamily`.
- `heads`: small MLPs on feature vectors, and minibatch fitting.
- `baselines`: editors to compare M with.
"""
