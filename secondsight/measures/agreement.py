"""Confidence for any classifier: the stability of its answers under input noise."""

from collections.abc import Callable
from numbers import Integral

import numpy as np
from jaxtyping import Float, Shaped

from secondsight.measures.validation import is_integral, to_float_array

DEFAULT_NOISE_SCALE = 0.1
DEFAULT_SAMPLE_COUNT = 32

type Classifier = Callable[[np.ndarray], object]
"""Maps a batch of inputs to one discrete label for each."""


def agreement(
    answer: Classifier,
    inputs: object,
    spread: float = DEFAULT_NOISE_SCALE,
    samples: int = DEFAULT_SAMPLE_COUNT,
    bounds: tuple[float, float] = (-1, 1),
    seed: int = 0,
) -> Float[np.ndarray, "n"]:
    """Measure how often a classifier's label survives Gaussian noise on its input.

    Args:
        answer: The classifier. It is called `samples + 1` times, on the whole batch.
        inputs: A batch of `n` inputs of any shape, along the first axis.
        spread: The standard deviation of the noise.
        samples: The number of noisy copies of each input.
        bounds: The range of valid input values. Noisy copies are clipped to it.
        seed: The seed of the noise.

    Returns:
        For each input, the fraction of its noisy copies that receive the same label as it does.

    Raises:
        ValueError: If an argument is out of range, or `answer` does not return discrete labels.
    """
    clean_inputs = to_float_array(inputs, "inputs")
    if not clean_inputs.ndim:
        raise ValueError("inputs must be a batch along the first axis, got a scalar")
    if not 0 < spread < np.inf:
        raise ValueError(f"spread must be positive and finite, got {spread!r}")
    if not (isinstance(samples, Integral) and samples >= 1):
        raise ValueError(f"samples must be a positive integer, got {samples!r}")
    low, high = bounds
    if not ((low <= clean_inputs) & (clean_inputs <= high)).all():
        raise ValueError(f"inputs must lie within bounds={bounds}; pass their own range")

    rng = np.random.default_rng(seed)
    labels = _predict_labels(answer, clean_inputs.copy())  # `answer` may modify its argument
    match_counts = np.zeros(len(clean_inputs))
    for _ in range(samples):
        noisy_inputs = rng.normal(clean_inputs, spread).clip(low, high)
        match_counts += _predict_labels(answer, noisy_inputs) == labels
    return match_counts / samples


def _predict_labels(
    classifier: Classifier, inputs: Float[np.ndarray, "n ..."]
) -> Shaped[np.ndarray, "n"]:
    labels = np.asarray(classifier(inputs)).copy()  # it may reuse its output buffer
    if labels.shape != (len(inputs),):
        raise ValueError(
            f"answer must return one label for each of {len(inputs)} inputs, got shape "
            f"{labels.shape}"
        )
    if labels.dtype.kind == "f" and len(scores := labels[~is_integral(labels)]):
        raise ValueError(
            f"answer must return discrete labels, got {scores[0]:g}; threshold scores first"
        )
    return labels
