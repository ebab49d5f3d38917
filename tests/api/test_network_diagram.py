"""The diagram of a polytope belief, on weights that are written by hand."""

import jax.numpy as jnp
import numpy as np
import pytest

import secondsight as ss
from secondsight.api.network_diagram import MIN_SOLID_SLOPE, draw_network, list_object_units
from secondsight.forward_models.polytope.family import PolytopeFamily
from secondsight.forward_models.polytope.units import PLANE_COUNT, Units

FAMILY = PolytopeFamily()
SIDE = 400
SPARE_OFFSET = 5.0


def build_square_row(center, *, color, depth, half_side=0.3, slope=100.0):
    return Units(
        center=jnp.array(center),
        angles=jnp.arange(PLANE_COUNT) * jnp.pi / 2,
        offsets=jnp.full(PLANE_COUNT, SPARE_OFFSET).at[:4].set(half_side),
        log_slopes=jnp.full(PLANE_COUNT, np.log(slope)),
        existence=jnp.ones(()),
        depth=jnp.array(depth),
        color=jnp.eye(FAMILY.colors)[color],
    ).to_weights()


def build_belief(*rows):
    return FAMILY.blank().at[: len(rows)].set(jnp.stack(rows))


def get_column_opacities(image, x, y_range):
    """Return the largest opacity within two pixels of `x`, for each row in `y_range`."""
    column = round((1 + x) * SIDE / 2)
    bottom, top = (round((1 - y) * SIDE / 2) for y in y_range)
    return np.asarray(image)[top:bottom, column - 2 : column + 2, 3].max(axis=1)


def test_list_object_units_orders_by_depth_and_omits_ground():
    belief = build_belief(
        build_square_row((0.0, 0.0), color=1, depth=1.0),
        build_square_row((0.0, 0.0), color=0, depth=-2.0, half_side=0.9),
        build_square_row((0.9, 0.0), color=3, depth=2.0),
    )
    front, back = list_object_units(FAMILY, belief)
    assert (front.color, back.color) == (3, 1)
    np.testing.assert_allclose([edge.length for edge in back.edges], [0.6] * 4, atol=1e-5)
    # The field's boundary removes one edge of the front unit, and shortens two.
    np.testing.assert_allclose([edge.length for edge in front.edges], [0.4, 0.6, 0.4], atol=1e-5)


@pytest.mark.parametrize("is_certain", [True, False])
def test_draw_network_extends_edges_and_dashes_uncertain_ones(is_certain):
    slope = MIN_SOLID_SLOPE * (2 if is_certain else 0.5)
    belief = build_belief(build_square_row((0.2, 0.4), color=1, depth=1.0, slope=slope))
    image = draw_network(list_object_units(FAMILY, belief), ss.Palette(), SIDE)
    outline = get_column_opacities(image, 0.5, (0.12, 0.3))
    extension = get_column_opacities(image, 0.5, (-0.1, 0.05))
    assert 0 < extension.max() < outline.max()
    assert outline.all() == is_certain
    assert not get_column_opacities(image, 0.5, (-0.9, -0.3)).any()


def test_picture_with_network_changes_only_pixels_of_diagram(polytope_mind):
    belief = build_belief(build_square_row((0.2, 0.4), color=1, depth=1.0))
    plain = np.asarray(polytope_mind.picture(belief, SIDE))
    actual = np.asarray(polytope_mind.picture(belief, SIDE, network=True))
    assert 0.005 < (actual != plain).any(axis=2).mean() < 0.05


def test_picture_with_network_rejects_family_without_units(mind, belief):
    with pytest.raises(ss.InputError, match="a GridFamily belief has none"):
        mind.picture(belief, network=True)
