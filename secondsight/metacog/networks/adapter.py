"""`GridAdapter`: applies a network that was built for the grid family to any `NetworkFamily`.

1. Read: sample F's logits on a grid (probing, as in Kofinas et al., 2024).
2. Edit: apply the grid network to those samples.
3. Write: fit F's weights to the difference, by backpropagation through F.

No step depends on the order of F's neurons, on their signs, or on their initialization.
"""

from typing import NamedTuple, Protocol, runtime_checkable

import jax
from jaxtyping import Array, Float, PyTree

from secondsight.core.geometry import build_mesh_points, interpolate_bilinear
from secondsight.core.precision import use_32_bit_methods
from secondsight.core.pytrees import pytree_dataclass
from secondsight.core.schema import stored_as
from secondsight.forward_models.family import Belief, Family, clip_logits
from secondsight.forward_models.grid import Grid, GridFamily
from secondsight.forward_models.network import NetworkFamily
from secondsight.metacog.networks.grid_features import normalize_logits


@runtime_checkable
class GridNetwork(Protocol):
    """A network from a grid belief and an argument to a grid belief, such as `GridEditor`."""

    family: GridFamily

    def __call__(self, belief: Grid, argument: PyTree, /) -> Grid: ...


class PendingEdit(NamedTuple):
    """An edit that has not been written to the weights yet.

    Attributes:
        family: Evaluates `belief`.
        belief: The weights before the edit.
        sampled_logits: The logits of `belief` on the grid.
        edited_logits: The grid network's output.
    """

    family: NetworkFamily
    belief: Belief
    sampled_logits: Grid
    edited_logits: Grid

    def compute_logits(self, points: Float[Array, "n 2"]) -> Float[Array, "colors n"]:
        """Return the logits that `fit_weights` approximates."""
        change = interpolate_bilinear(self.edited_logits - self.sampled_logits, points)
        return clip_logits(self.family.logits(self.belief, points)) + change

    def fit_weights(self) -> Belief:
        """Return the weights after the edit."""
        return self.family.fit_logit_change(self.belief, self.edited_logits - self.sampled_logits)


@stored_as(network="network")
@pytree_dataclass
@use_32_bit_methods
class GridAdapter:
    """A grid network, made callable on the beliefs of another family.

    Attributes:
        family: The family of the beliefs that the adapter takes and returns.
        network: An editor or a reviser.
    """

    family: NetworkFamily
    network: GridNetwork

    def __call__(self, belief: Belief, argument: PyTree, **options: PyTree) -> Belief:
        """Read, edit and write `belief`. The other arguments are passed to `network`."""
        return self.prepare_edit(belief, argument, **options).fit_weights()

    def prepare_edit(self, belief: Belief, argument: PyTree, **options: PyTree) -> PendingEdit:
        """Read and edit `belief`, without writing the result."""
        sampled_logits = sample_logit_grid(self.family, belief, self.network.family)
        edited_logits = self.network(sampled_logits, argument, **options)
        return PendingEdit(self.family, belief, sampled_logits, edited_logits)


def sample_logit_grid(family: Family, belief: Belief, grid: GridFamily) -> Grid:
    """Evaluate `belief` at the nodes of `grid`, and return its normalized logits."""
    logits = family.logits(belief, build_mesh_points(grid.node_coordinates))
    return normalize_logits(logits.reshape(-1, grid.size, grid.size))


def defer_weight_fitting(network: PyTree) -> PyTree:
    """Return a copy of `network` in which each `GridAdapter` returns a `PendingEdit`."""

    def is_adapter(node: PyTree) -> bool:
        return isinstance(node, GridAdapter)

    def defer_node(node: PyTree) -> object:
        return node.prepare_edit if is_adapter(node) else node

    return jax.tree.map(defer_node, network, is_leaf=is_adapter)
