"""Abstraction hierarchies: clusters of beliefs and of discovered operators.

They extend the regions, patterns and object types of `forward_models.levels`.

    hierarchy  `Hierarchy`: belief states, code families, and the transitions between states.
    fitting    Fits every level by clustering the robot's experience.
    labels     Names for the clusters, for display.
    explicit   Higher-level F and M with their own weights, to compare with the virtual ones.
"""
