import jax
import numpy as np
from scipy import ndimage

from secondsight.core.geometry import lattice
from secondsight.core.raster import (
    REGION_RESOLUTION,
    dilate,
    find_object_centers,
    find_uncertain_regions,
    gaussian_blur,
    label_components,
    sample_stratified,
)

POINTS = lattice(REGION_RESOLUTION, np)


def build_disc_mask(center, radius):
    return np.linalg.norm(POINTS - center, axis=1) < radius


def test_gaussian_blur_preserves_a_constant():
    actual = jax.jit(lambda values: gaussian_blur(values, 0.3))(np.full(64, 2.0))
    np.testing.assert_allclose(actual, 2, rtol=1e-6)


def test_sample_stratified_selects_cells_in_proportion_to_weights():
    actual = jax.jit(lambda weights: sample_stratified(weights, 4))(np.float32([0, 3, 0, 1]))
    assert actual.tolist() == [1, 1, 1, 3]


def test_label_components_matches_scipy():
    colors = np.random.default_rng(0).integers(2, size=(8, 8))
    expected = np.zeros(64, int)
    for color in 0, 1:
        labels, label_count = ndimage.label(colors == color)
        for label in range(1, label_count + 1):
            cells = np.flatnonzero(labels == label)
            expected[cells] = cells.min()
    np.testing.assert_array_equal(jax.jit(label_components)(colors.ravel()), expected)


def test_dilate_matches_scipy():
    mask = np.random.default_rng(0).random((8, 8)) < 0.1
    expected = ndimage.binary_dilation(mask).ravel()
    np.testing.assert_array_equal(jax.jit(dilate)(mask.ravel()), expected)


def test_find_object_centers_sorts_by_size_and_skips_tiny_components():
    mask = build_disc_mask((-0.5, -0.5), 0.2) | build_disc_mask((0.5, 0.5), 0.4)
    mask |= build_disc_mask((0.5, -0.5), 0.04)
    actual = POINTS[find_object_centers(mask)]
    np.testing.assert_allclose(actual, [(0.5, 0.5), (-0.5, -0.5)], atol=0.04)


def test_find_uncertain_regions_returns_the_most_uncertain_first():
    uncertainty = 0.4 * build_disc_mask((-0.5, 0), 0.25) + 0.8 * build_disc_mask((0.5, 0), 0.25)
    peaks = find_uncertain_regions(uncertainty, 2)
    np.testing.assert_allclose([peak.center for peak in peaks], [(0.5, 0), (-0.5, 0)], atol=0.04)
    np.testing.assert_allclose([peak.mean_uncertainty for peak in peaks], [0.8, 0.4], atol=0.08)
