"""Discovery of operators from a log of fixations, without labels.

In the order of the data flow:

- `segmentation`: splits the log at detected scene changes, and fits a belief to each segment.
- `transitions`: pairs those beliefs into a data set of transitions.
- `difference`: locates the difference between two beliefs.
- `signatures`: maps a transition to a vector for clustering, by one of three strategies.
- `features`: estimates a transition's arguments, such as a displacement or an outline.
- `clustering`: clusters the signatures into codes, and determines each code's kind.
- `operators`: the result: the codebook, M for its codes, and M's inverse.

The last three serve the grid and MLP families. The subpackage `polytope` replaces them for that
family, and also yields the prior that `change_prior` defines.

`baselines` clusters raw weight differences instead, for comparison.
"""
