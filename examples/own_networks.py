"""Use your own Flax network as F, and then train your own M for it.

Usage: python own_networks.py [TRAINING_STEPS]
"""

import sys

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.flatten_util import ravel_pytree

import secondsight as ss
from secondsight.core.edits import Edit
from secondsight.envs.worlds import World
from secondsight.metacog.settings import TrainingSettings
from secondsight.metacog.training import train
from secondsight.sim.cases import draw_case
from secondsight.sim.teachers import SingleEditTeacher

COLOR_COUNT = 7
EDIT_KIND_COUNT = 4
EDIT_FEATURE_COUNT = EDIT_KIND_COUNT + 2 + 2 + COLOR_COUNT  # kind, at, by and color
FREQUENCY_COUNT = 24
FORWARD_WIDTH = 32
EDITOR_WIDTH = 64
EDITOR_INPUT_SCALE = 1 / 4
EDITOR_OUTPUT_SCALE = 1 / 8


class FourierMlp(nnx.Module):
    """F: an MLP with one hidden layer, on fixed random Fourier features of a point."""

    def __init__(self, rngs: nnx.Rngs) -> None:
        self.hidden = nnx.Linear(2 * FREQUENCY_COUNT, FORWARD_WIDTH, rngs=rngs)
        self.output = nnx.Linear(
            FORWARD_WIDTH, COLOR_COUNT, kernel_init=nnx.initializers.zeros, rngs=rngs
        )

    def __call__(self, points: jax.Array) -> jax.Array:
        """Map [points, 2] coordinates to [points, colors] logits."""
        frequencies = np.random.default_rng(0).normal(0, 4, (2, FREQUENCY_COUNT))
        angles = points @ frequencies
        features = jnp.hstack([jnp.sin(angles), jnp.cos(angles)])
        return self.output(nnx.gelu(self.hidden(features)))


class FourierFamily(ss.NetworkFamily):
    """A family whose belief is the Flax module itself."""

    def blank(self) -> FourierMlp:
        """Return the belief before any fixation."""
        return FourierMlp(nnx.Rngs(0))

    def logits(self, belief: FourierMlp, points: jax.Array) -> jax.Array:
        """Return logits of shape [colors, points]."""
        return belief(points).T


class Hypernetwork(nnx.Module):
    """M: maps F's weights and an edit to a change in F's output layer."""

    def __init__(self, weight_count: int, rngs: nnx.Rngs) -> None:
        self.hidden = nnx.Linear(weight_count + EDIT_FEATURE_COUNT, EDITOR_WIDTH, rngs=rngs)
        # `train` optimizes a layer named `amounts` with Adam, and other matrices with Muon.
        self.amounts = nnx.Linear(
            EDITOR_WIDTH, FORWARD_WIDTH * COLOR_COUNT, kernel_init=nnx.initializers.zeros, rngs=rngs
        )

    def __call__(self, belief: FourierMlp, edit: Edit) -> FourierMlp:
        weights, _ = ravel_pytree(belief)
        kind = jax.nn.one_hot(edit.kind, EDIT_KIND_COUNT)
        color = jax.nn.one_hot(edit.color, COLOR_COUNT)
        inputs = jnp.concatenate([EDITOR_INPUT_SCALE * weights, kind, edit.at, edit.by, color])
        kernel_change = EDITOR_OUTPUT_SCALE * self.amounts(nnx.gelu(self.hidden(inputs)))
        edited_belief = nnx.clone(belief)
        edited_belief.output.kernel[...] += kernel_change.reshape(FORWARD_WIDTH, COLOR_COUNT)
        return edited_belief


family = FourierFamily()
scene = ss.Scene([ss.Polygon("red", [(-0.8, -0.3), (-0.2, -0.3), (-0.2, 0.3), (-0.8, 0.3)])])
points = np.random.default_rng(0).uniform(-1, 1, (2048, 2))
move = ss.Move(at=(-0.5, 0), by=(1, 0))

# The shipped grid model's M edits any F by sampling it on a grid, so this needs no training.
mind = ss.Mind.load().adopt(family)
belief = mind.learn(points, scene.sense(points))
print("With the shipped M, red would be at", mind.would_look(belief, move, "red").point)

# Your own M uses the same training loop as the shipped one. Here the simulator supervises it.
case_keys = jax.random.split(jax.random.key(0), 256)
cases = jax.jit(jax.vmap(lambda key: draw_case(key, family, World())))(case_keys)
teacher = SingleEditTeacher(cases, World())
flat_weights, _ = ravel_pytree(belief)
editor = Hypernetwork(flat_weights.size, nnx.Rngs(0))
settings = TrainingSettings(steps=int(sys.argv[1]) if len(sys.argv) > 1 else 500)
for report in train(family, editor, teacher, settings, jax.random.key(1)):
    print(f"step {report.step}: loss {report.loss:.3f}")

custom_mind = mind.adopt(family, editor=report.network)
(probabilities,) = custom_mind.would_see(belief, move, [(0.5, 0)])
red_probability = probabilities[mind.palette.names.index("red")]
print("With the trained M, the probability of red at (0.5, 0) is", red_probability)
