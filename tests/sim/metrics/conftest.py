"""A stub model whose scores are known in advance, and cases to score it on."""

import jax
import jax.numpy as jnp
import pytest

from secondsight.core.parallel import map_batched
from secondsight.core.rng import derive_split_key
from secondsight.envs.worlds import World
from secondsight.metacog.model import build_model
from secondsight.metacog.settings import ModelSettings
from secondsight.sim.cases import draw_case


@pytest.fixture(scope="package")
def identity_model():
    """A model whose editor and reviser return the belief unchanged."""
    identity = jax.tree_util.Partial(lambda belief, argument: belief)
    model = build_model(ModelSettings(width=8), jax.random.key(0))
    return model._replace(edit=identity, revise=identity)


@pytest.fixture(scope="package")
def validation_cases(identity_model):
    """The first 64 scenes of the validation split, with fully learned beliefs."""

    def sample_case(index):
        key = jax.random.fold_in(derive_split_key("validation"), index)
        return draw_case(key, identity_model.family, World())

    return map_batched(sample_case, batched=(jnp.arange(64),))
