"""The completer: M on the grid family, which fills in a belief that was fitted to few fixations."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array

from secondsight.core.fixations import Fixations
from secondsight.core.palette import BACKGROUND
from secondsight.core.schema import stored_as
from secondsight.forward_models.family import predict_colors
from secondsight.forward_models.grid import Grid, GridFamily
from secondsight.metacog.networks.grid_features import (
    Plane,
    compute_boundary_plane,
    normalize_logits,
    stack_planes,
)
from secondsight.metacog.networks.layers import CONTEXT_SIZE, GatedResidual, UNet

MAX_SPARSE_FIXATIONS = 384  # with more, F's own fit leaves little to complete
_BANDWIDTHS = (0.05, 0.12, 0.25)
_INPUT_PLANE_COUNT = 4 + 4 * len(_BANDWIDTHS)
_DIRECTION_COUNT = 3 + len(_BANDWIDTHS)
_WIDTH = 16


@stored_as(context_layer="context", input_layer="embed", unet="infer", output_layer="mix")
class GridCompleter(nnx.Module):
    """Adds a learned prior over object shapes to F's fit, whose own prior is only smoothness.

    Inputs: the fit, and the density and color votes of its fixations at three bandwidths. The key
    colors are the background and, at each node, the foreground color sensed most nearby. The
    context is the number of fixations.

    Architecture: a linear embedding and a U-Net.

    Output: a `GatedResidual` update, whose directions are the fit, the key colors and the votes.
    It is undone where fixations are dense, and where it contradicts a sensation.

    Args:
        family: The grid that beliefs lie on.
        rngs: Initializes the weights.
    """

    def __init__(self, family: GridFamily, rngs: nnx.Rngs) -> None:
        self.family = family
        self.context_layer = nnx.Linear(2, CONTEXT_SIZE, rngs=rngs)
        self.input_layer = nnx.Linear(_INPUT_PLANE_COUNT, _WIDTH, rngs=rngs)
        self.unet = UNet(_WIDTH, 1, rngs)
        self.output_layer = GatedResidual(_WIDTH + _INPUT_PLANE_COUNT, _DIRECTION_COUNT, rngs)

    @property
    def max_fixation_count(self) -> int:
        """The largest number of fixations for which a belief is completed."""
        return MAX_SPARSE_FIXATIONS

    def __call__(self, belief: Grid, fixations: Fixations) -> Grid:
        """Complete a belief.

        Args:
            belief: The result of `family.learn(fixations)`.
            fixations: The evidence. Invalid rows are ignored.

        Returns:
            The completed belief, or `belief` itself if there are no fixations or more than
            `max_fixation_count`.
        """
        family = self.family
        fixation_count = fixations.valid.sum()
        sensed = jax.nn.one_hot(fixations.sensations, family.colors, axis=0)
        color_counts = [family.splat_values(sensed, fixations, width) for width in _BANDWIDTHS]
        logits = normalize_logits(belief)
        planes, directions = _encode_fit(family, belief, logits, color_counts)

        context_inputs = jnp.stack([jnp.log1p(fixation_count) - 4, 1.0])
        context = jax.nn.relu(self.context_layer(context_inputs))
        inputs = stack_planes(planes)
        hidden = self.unet(self.input_layer(inputs), context)
        completed = self.output_layer(logits, [hidden, inputs], directions)

        # Training never has fixations much denser than MAX_SPARSE_FIXATIONS uniform ones.
        max_density = 2 * MAX_SPARSE_FIXATIONS * _BANDWIDTHS[-1] ** 2
        is_dense = color_counts[-1].sum(axis=0, keepdims=True) > max_density
        contradictions = _splat_contradictions(family, belief, completed, fixations)
        completed += jnp.minimum(is_dense + contradictions, 1) * (logits - completed)
        is_sparse = (fixation_count > 0) & (fixation_count <= MAX_SPARSE_FIXATIONS)
        return jnp.where(is_sparse, completed, belief)


def _encode_fit(
    family: GridFamily, belief: Grid, normalized_logits: Grid, color_counts: list[Grid]
) -> tuple[list[Plane], list[Array]]:
    """Return the input planes and the update directions, given the counts at each bandwidth."""
    background = jax.nn.one_hot(BACKGROUND, family.colors)[:, None, None]
    narrow_counts, medium_counts, wide_counts = color_counts
    nearby_counts = 8 * narrow_counts + medium_counts + wide_counts / 16 + 1e-6
    nearby_color = nearby_counts**2 * (1 - background)
    nearby_color /= nearby_color.sum(axis=0, keepdims=True)

    planes = [
        2 * jax.nn.softmax(belief, axis=0)[BACKGROUND] - 1,
        ((nearby_color - background) * normalized_logits).sum(axis=0) / 4,
        2 * (nearby_color**2).sum(axis=0) - 1,
        compute_boundary_plane(family),
    ]
    directions = [normalized_logits, 3 * background, 3 * nearby_color]
    for counts in color_counts:
        density = counts.sum(axis=0)
        votes = 3 * counts / (0.3 + density[None])
        nearby_votes = (votes * nearby_color).sum(axis=0)
        other_votes = (votes * (1 - background)).sum(axis=0) - nearby_votes
        planes += [jnp.log(density + 0.1) / 2, votes[BACKGROUND], nearby_votes, other_votes]
        directions.append(votes)
    return planes, directions


def _splat_contradictions(
    family: GridFamily, belief: Grid, completed: Grid, fixations: Fixations
) -> Array:
    """Mark the nodes around each sensation that `belief` predicts and `completed` does not."""
    was_correct = predict_colors(family, belief, fixations.points) == fixations.sensations
    is_correct = predict_colors(family, completed, fixations.points) == fixations.sensations
    bandwidth = 1.2 / (family.size - 1)  # 0.6 node spacings
    return family.splat_values(3.0 * (was_correct & ~is_correct)[None], fixations, bandwidth)
