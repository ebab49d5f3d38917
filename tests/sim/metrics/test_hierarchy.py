import numpy as np

from secondsight.sim.metrics.hierarchy import compute_balanced_accuracy


def test_compute_balanced_accuracy_weights_classes_equally_and_skips_rare_ones():
    true_classes = np.array([[0] * 150 + [1] * 49 + [2]])
    actual = compute_balanced_accuracy(np.zeros_like(true_classes), true_classes)
    assert actual.value == 0.5
