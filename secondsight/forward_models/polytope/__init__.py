"""The polytope family of F: a three-layer network whose hidden units are convex regions.

Layer 1 computes half-planes. Layer 2 is a soft AND over each unit's half-planes. Layer 3
composites the units by depth. The nearest published designs are CvxNet (Deng et al., 2020) and
BSP-Net (Chen et al., 2020).

- `family`: `PolytopeFamily`, which implements the `Family` protocol with the modules below.
- `units`: the layout of the weights, and the forward pass.
- `edges`: the edges of each unit, which its half-planes imply.
- `outline`: converts a polygon, convex or not, to units.
- `fitting`: fits all units to a batch of fixations.
- `segments`, `merging`: its stages that assign the fixations to units.
- `region`: fits one unit.
- `evidence`: estimates the density of fixations and the sensor's noise.
- `ground`: the units that mark where the robot has looked.
- `online`, `online_planes`: updates the units with a few fixations.
"""
