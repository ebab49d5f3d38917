"""M for the polytope family: networks that read and write F's rows of weights.

Every network is equivariant to the order of the units and to the foreground colors. It treats all
rows alike, and sees a color only by whether it equals another. Its weights therefore serve a
palette of any size, and a belief of any number of units.

- `editor`: applies a named operator, in one forward pass.
- `completer`: completes a belief that was fitted to few fixations.
- `scripted`: the symbolic editor, which is the learned one's baseline.

The first two are built from `features` and `layers`. Both editors write their result with
`operations`.
"""
