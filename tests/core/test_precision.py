import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from secondsight.core.discovered_operators import EncodedOperator, convert_to_edit
from secondsight.core.parallel import run_concurrently
from secondsight.core.precision import use_32_bit, use_32_bit_methods
from secondsight.core.raster import gaussian_blur


def is_x64_enabled():
    return jax.enable_x64.value


@pytest.fixture
def x64_mode():
    """Enable the mode globally, as users do, so that new threads have it too."""
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", False)


def test_use_32_bit_casts_traced_arguments(x64_mode):
    @use_32_bit
    def add_values(first, *, second):
        return first["values"] + second + jnp.zeros(2)

    output = jax.eval_shape(lambda row: add_values({"values": row}, second=row), np.zeros(2))
    assert output.dtype == np.float32


def test_use_32_bit_restores_the_mode_between_items(x64_mode):
    @use_32_bit
    def generate_modes():
        yield is_x64_enabled()
        yield is_x64_enabled()

    assert [(inside, is_x64_enabled()) for inside in generate_modes()] == [(False, True)] * 2


def test_use_32_bit_methods_covers_each_kind_of_member(x64_mode):
    @use_32_bit_methods
    class Probe:
        def __init__(self):
            self.initial_mode = is_x64_enabled()

        def get_mode(self):
            return is_x64_enabled()

        mode = property(get_mode)
        get_class_mode = classmethod(get_mode)

    probe = Probe()
    assert [probe.initial_mode, probe.get_mode(), probe.mode, Probe.get_class_mode()] == [False] * 4


def test_run_concurrently_disables_x64_in_its_threads(x64_mode):
    assert run_concurrently({"job": lambda progress: is_x64_enabled()}) == {"job": False}


def blur_x_coordinates(points):
    return gaussian_blur(points[:, 0], 0.1)


def convert_operator_at_first_point(points):
    operator = EncodedOperator(jnp.array(0), points[0], jnp.ones(18))
    return convert_to_edit(operator, jnp.array(1), 7)


@pytest.mark.parametrize("function", [blur_x_coordinates, convert_operator_at_first_point])
def test_use_float32_matmul_covers_every_product(function, sample_points):
    jaxpr = str(jax.make_jaxpr(function)(sample_points[:16]))
    precisions = re.findall(r"precision=\(Precision\.HIGHEST", jaxpr)
    assert len(precisions) == jaxpr.count("dot_general") > 0
