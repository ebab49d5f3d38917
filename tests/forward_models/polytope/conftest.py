import jax
import jax.numpy as jnp
import numpy as np
import pytest

from secondsight.core.fixations import Fixations
from secondsight.forward_models.polytope.family import PolytopeFamily


@pytest.fixture(scope="session")
def learn_scene(sample_points):
    """A function that fits a belief to the selected rows of `sample_points`, compiled once."""
    learn = jax.jit(PolytopeFamily().learn)

    def fit_belief(scene, *, valid=True, noise=0.0):
        sensations = jnp.array(scene.sense(sample_points, noise=noise, seed=0))
        mask = jnp.array(np.broadcast_to(valid, len(sample_points)))
        return learn(Fixations(jnp.array(sample_points), sensations, mask))

    return fit_belief
