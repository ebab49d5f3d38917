import numpy as np
import pytest
from flax import nnx

from secondsight.core.tensors import flatten_by_stored_key
from secondsight.forward_models.grid import GridFamily
from secondsight.metacog.networks.editor import GridEditor
from secondsight.metacog.training.optimizer import compute_learning_rate_scale, get_muon_dimensions


def test_get_muon_dimensions_selects_randomly_initialized_matrices():
    editor = GridEditor(GridFamily(colors=2, size=4), nnx.Rngs(0), width=8, depth=1)
    for key, parameter in flatten_by_stored_key(editor).items():
        is_random_matrix = parameter.ndim >= 2 and np.asarray(parameter).any()
        uses_muon = get_muon_dimensions(key, parameter.ndim) is not None
        assert uses_muon == is_random_matrix, key


@pytest.mark.parametrize(("step", "expected"), [(0, 1 / 30), (29, 1), (300, 1), (650, 0.5)])
def test_compute_learning_rate_scale_warms_up_and_decays(step, expected):
    assert compute_learning_rate_scale(step, 1000) == pytest.approx(expected)
