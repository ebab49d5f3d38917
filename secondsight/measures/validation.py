"""Converts the arguments of the public measures to arrays without losing information."""

import numpy as np
from jaxtyping import Bool, Float, Integer


def to_float_array(value: object, name: str) -> Float[np.ndarray, "..."]:
    """Convert a user's argument to `float64`.

    Args:
        value: An array or nested sequence of real numbers.
        name: The argument's name in error messages.

    Raises:
        ValueError: If `value` is masked, complex, ragged or not numeric.
    """
    if np.ma.is_masked(value):
        raise ValueError(f"{name} has masked entries; remove those trials from every argument")
    try:
        if np.iscomplexobj(np.asarray(value)):
            raise TypeError("got complex values")
        return np.asarray(value, np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a rectangular array of real numbers: {error}") from None


def to_group_indexes(
    groups: object, shape: tuple[int, ...], *, sort_as_text: bool = False
) -> Integer[np.ndarray, "..."]:
    """Convert a user's group labels to consecutive indexes, in the sorted order of the labels.

    Args:
        groups: One label of any type for each trial. None puts each trial in its own group.
        shape: The shape of the trials.
        sort_as_text: Whether to sort numeric labels as strings too.

    Returns:
        The group index of each trial, in an array of `shape`.

    Raises:
        ValueError: If `groups` has another shape, or contains NaN or masked labels.
    """
    if groups is None:
        groups = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    # An array of any library keeps its dtype. A list of strings would be padded to the longest.
    labels = np.asarray(groups, None if hasattr(groups, "dtype") else object)
    if labels.shape != shape:
        raise ValueError(
            f"groups must have the same shape as the data, {shape}, got {labels.shape}"
        )
    if np.ma.is_masked(groups) or np.any(labels != labels):
        raise ValueError("groups must not contain NaN or masked labels")
    if sort_as_text or _has_mixed_types(labels):  # mixed types cannot be sorted
        labels = labels.astype(np.dtypes.StringDType())
    _, indexes = np.unique(labels, return_inverse=True)
    return np.asarray(indexes).reshape(shape)


def is_integral(values: Float[np.ndarray, "..."]) -> Bool[np.ndarray, "..."]:
    """Return, per element, whether it is an integer within `float32` rounding error."""
    return np.asarray(np.isclose(values, values.round(), rtol=1e-6, atol=1e-9))


def _has_mixed_types(labels: np.ndarray) -> bool:
    return labels.dtype == object and len(set(map(type, labels.flat))) > 1
