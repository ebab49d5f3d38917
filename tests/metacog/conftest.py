"""Fixtures for tests of search logic, which do not need the trained M."""

import jax
import jax.numpy as jnp
import pytest

import secondsight as ss
from secondsight.core.constants import EditKind
from secondsight.core.geometry import (
    build_mesh_points,
    compute_signed_distance,
    interpolate_bilinear,
)
from secondsight.core.palette import BACKGROUND
from secondsight.forward_models.family import expect
from secondsight.metacog.monitoring.calibrator import Calibrator

ABSENT_MARGIN = -20.0
MARGIN_PER_UNIT_DISTANCE = 50.0


def apply_scripted_edit(belief, edit, **_):
    """Edit a grid belief in which each color is one object. It compiles much faster than M.

    An object is represented by its margin: its color's logit minus the best other logit.
    """
    _, size, _ = belief.shape
    nodes = build_mesh_points(jnp.linspace(-1, 1, size))
    is_addition = edit.kind == EditKind.ADD
    pointed_color = interpolate_bilinear(belief, edit.at[None])[:, 0].argmax()
    is_object_selected = (pointed_color != BACKGROUND) & ~is_addition

    other_logits = belief.at[pointed_color].set(-jnp.inf).max(axis=0)
    margin = belief[pointed_color] - other_logits
    erased = belief.at[BACKGROUND].max(belief[pointed_color])
    erased = erased.at[pointed_color].set(belief.max(axis=0) + ABSENT_MARGIN)
    erased = jnp.where(is_object_selected, erased, belief)

    is_move = edit.kind == EditKind.MOVE
    sources = nodes - (edit.by * is_move)[None]
    margin = jnp.where(
        is_addition,
        MARGIN_PER_UNIT_DISTANCE * compute_signed_distance(edit.vertices, nodes),
        interpolate_bilinear(margin[None], sources)[0],
    ).reshape(size, size)
    is_painted = is_addition | (is_object_selected & (edit.kind != EditKind.REMOVE))
    painted_color = jnp.where(is_move, pointed_color, edit.color)
    painted = erased.at[painted_color].max(erased.max(axis=0) + margin)
    return jnp.where(is_painted, painted, erased)


class IdentityCalibrator(Calibrator):
    """Returns F's own probabilities, which compiles much faster than the learned calibration."""

    def __init__(self, family):
        self.family = family

    def __call__(self, belief, points):
        return expect(self.family, belief, points)


@pytest.fixture(scope="session")
def scripted_mind(mind):
    """The shipped mind without calibration, and with `apply_scripted_edit` for every operator."""
    editor = jax.tree_util.Partial(apply_scripted_edit)
    model = mind.model._replace(
        edit=editor,
        operators=mind.model.operators._replace(editor=editor),
        monitor=IdentityCalibrator(mind.model.family),
    )
    return ss.Mind(model, mind.palette)
