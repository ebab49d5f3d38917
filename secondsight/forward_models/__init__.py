"""F, the first-order forward model: a network that predicts the color sensed at a point.

F's weights w are the robot's *belief* about one scene. A *family* is an architecture of F together
with its learning rules.

- `family`: the `Family` protocol, and the predictions, losses and updates that any family supports.
- `polytope`: the default family, whose units are convex regions.
- `grid`: the family whose weights are a grid of logits.
- `network`: the base class that makes a family of any differentiable network.
- `siren`: the sine MLP family.
- `inverse`: F's inverse, from a color to a point that shows it.
- `levels`: F at the level of regions and objects.
- `belief_origin`: validation and conversion of the beliefs that users pass in.

`metacog.families` registers the families that can be trained and saved.
"""
