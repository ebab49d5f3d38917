"""Calibration and discrimination of confidence: ECE, Brier score, type-2 AUROC and risk."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Integer, Shaped

from secondsight.measures.bootstrap import Estimate, compute_resampled_sums, divide_or_nan
from secondsight.measures.validation import to_float_array, to_group_indexes

BIN_COUNT = 15
# Answers are first counted in fine quantile levels, whose ties move the AUROC by under 0.001.
_LEVEL_COUNT = 100 * BIN_COUNT
_MAX_BLOCK_COUNT = 1024  # groups are merged into blocks, which bounds the cost of resampling
_PROBABILITY_SUM_TOLERANCE = 0.02


@dataclass(frozen=True)
class Calibration:
    """Measures of how well confidence predicts correctness.

    Attributes:
        accuracy: The fraction of answers that are correct.
        error: The expected calibration error: the mean gap between confidence and accuracy, over
            `BIN_COUNT` bins of equal mass.
        brier: The mean squared difference between confidence and correctness.
        skill: The fraction by which `brier` is below that of the best constant confidence.
        auroc2: The probability that a correct answer has higher confidence than an incorrect one.
        risk: The area under the risk-coverage curve.
        reliability: The mean confidence and the accuracy of each bin.
        risk_coverage: For each confidence threshold from the highest, the fraction of answers
            above it and their error rate.
    """

    accuracy: Estimate
    error: Estimate
    brier: Estimate
    skill: Estimate
    auroc2: Estimate
    risk: Estimate
    reliability: Float[np.ndarray, "bins 2"] = field(repr=False)
    risk_coverage: Float[np.ndarray, "levels 2"] = field(repr=False)


class _LevelSums(NamedTuple):
    """Sufficient statistics by confidence level, from the lowest. Draw 0 is the original sample."""

    answer_counts: Float[np.ndarray, "draws levels"]
    correct_counts: Float[np.ndarray, "draws levels"]
    confidence_sums: Float[np.ndarray, "draws levels"]
    squared_error_sums: Float[np.ndarray, "draws"]


def calibration(confidence: object, correct: object, groups: object = None) -> Calibration:
    """Measure the calibration and discrimination of confidence, with bootstrap intervals.

    Args:
        confidence: Each answer's stated probability of being correct, in an array of any shape.
        correct: Whether each answer was correct, as booleans or 0 and 1.
        groups: A label for each answer, such as its scene or subject. Answers with equal labels are
            resampled together.

    Raises:
        ValueError: If the shapes differ, a value is out of range, or `confidence` holds a
            distribution over classes for each answer.
    """
    confidences = to_float_array(confidence, "confidence")
    correctness = to_float_array(correct, "correct")
    _check_answers(confidences, correctness, is_grouped=groups is not None)
    group_indexes = to_group_indexes(groups, correctness.shape)
    sums = _compute_level_sums(
        confidences.ravel(), correctness.ravel().astype(bool), group_indexes.ravel()
    )
    sample_size = max(correctness.size, 1)
    total_counts = sums.answer_counts.sum(axis=1)
    error_counts = sums.answer_counts - sums.correct_counts

    accuracy = divide_or_nan(sums.correct_counts.sum(axis=1), total_counts)
    brier = divide_or_nan(sums.squared_error_sums, total_counts)
    skill = 1 - divide_or_nan(brier, accuracy * (1 - accuracy))

    # Equal confidences share a level, and so a bin: the order of the answers cannot matter.
    level_counts = sums.answer_counts[0]
    level_quantiles = (level_counts.cumsum() - level_counts / 2) / sample_size
    level_bins = (BIN_COUNT * level_quantiles).astype(int)
    is_level_in_bin = level_bins[:, None] == np.unique(level_bins)
    bin_gaps = abs((sums.correct_counts - sums.confidence_sums) @ is_level_in_bin)
    bin_sums = np.stack([sums.confidence_sums[0], sums.correct_counts[0]]) @ is_level_in_bin
    bin_means = bin_sums / np.maximum(level_counts @ is_level_in_bin, 1)

    # Coverage grows from the most confident level down.
    covered_counts = sums.answer_counts[:, ::-1].cumsum(axis=1)
    risks = error_counts[:, ::-1].cumsum(axis=1) / np.maximum(covered_counts, 1)
    risk_sums = (risks * sums.answer_counts[:, ::-1]).sum(axis=1)

    return Calibration(
        accuracy=Estimate.from_draws(accuracy),
        error=Estimate.from_draws(divide_or_nan(bin_gaps.sum(axis=1), total_counts)),
        brier=Estimate.from_draws(brier),
        skill=Estimate.from_draws(skill),
        auroc2=Estimate.from_draws(compute_type2_auroc(sums.correct_counts, error_counts)),
        risk=Estimate.from_draws(divide_or_nan(risk_sums, total_counts)),
        reliability=bin_means.T,
        risk_coverage=np.column_stack([covered_counts[0] / sample_size, risks[0]]),
    )


def compute_type2_auroc(
    correct_counts: Shaped[np.ndarray, "*batch levels"],
    error_counts: Shaped[np.ndarray, "*batch levels"],
) -> Any:
    """Compute the probability that a correct answer is more confident than an incorrect one.

    Args:
        correct_counts: The number of correct answers at each confidence level, from the lowest.
        error_counts: The number of incorrect answers at each level.

    Returns:
        Values of shape `batch`. Ties count as one half. NaN if either kind of answer is absent.
    """
    errors_below = error_counts.cumsum(axis=-1) - error_counts / 2
    ordered_pair_count = (correct_counts * errors_below).sum(axis=-1)
    pair_count = correct_counts.sum(axis=-1) * error_counts.sum(axis=-1)
    return divide_or_nan(ordered_pair_count, pair_count)


def assign_quantile_bins(
    values: Float[np.ndarray, "n"], bin_count: int
) -> Integer[np.ndarray, "n"]:
    """Assign `values` to bins of approximately equal mass.

    Returns:
        Each value's bin index, from 0 for the lowest. Equal values share a bin, so some of the
        `bin_count` bins can be empty.
    """
    _, unique_indexes, counts = np.unique(values, return_inverse=True, return_counts=True)
    midranks = counts.cumsum() - counts / 2
    return (bin_count * midranks / max(len(values), 1)).astype(int)[unique_indexes]


def _compute_level_sums(
    confidences: Float[np.ndarray, "n"],
    is_correct: Bool[np.ndarray, "n"],
    group_indexes: Integer[np.ndarray, "n"],
) -> _LevelSums:
    """Sum the answers by block and confidence level, and resample the blocks."""
    blocks = group_indexes % _MAX_BLOCK_COUNT
    quantile_bins = assign_quantile_bins(confidences, _LEVEL_COUNT)
    is_occupied = np.bincount(quantile_bins) > 0
    levels = is_occupied.cumsum()[quantile_bins] - 1
    block_count = blocks.max(initial=0) + 1
    level_count = levels.max(initial=0) + 1
    cells = np.ravel_multi_index((blocks, levels), (block_count, level_count))

    def sum_by_cell(weights: np.ndarray | None) -> np.ndarray:
        cell_sums = np.bincount(cells, weights, block_count * level_count)
        return cell_sums.reshape(block_count, level_count)

    squared_errors = np.bincount(blocks, (confidences - is_correct) ** 2, block_count)
    block_sums = np.column_stack(
        [sum_by_cell(None), sum_by_cell(is_correct), sum_by_cell(confidences), squared_errors]
    )
    sums = compute_resampled_sums(block_sums)
    answer_counts, correct_counts, confidence_sums = np.split(sums[:, :-1], 3, axis=1)
    return _LevelSums(answer_counts, correct_counts, confidence_sums, sums[:, -1])


def _check_answers(
    confidence: Float[np.ndarray, "..."], correct: Float[np.ndarray, "..."], *, is_grouped: bool
) -> None:
    if confidence.shape != correct.shape:
        raise ValueError(
            f"confidence and correct must have the same shape, got {confidence.shape} and "
            f"{correct.shape}"
        )
    if len(invalid := confidence[~((confidence >= 0) & (confidence <= 1))]):
        raise ValueError(
            f"confidence must be a probability from 0 to 1, and not NaN, got {invalid[0]:g}"
        )
    if len(invalid := correct[~np.isin(correct, (0, 1))]):
        raise ValueError(f"correct must be 0 or 1, or True or False, got {invalid[0]:g}")
    is_class_distribution = (
        not is_grouped
        and confidence.ndim > 1
        and min(confidence.shape[0], confidence.shape[-1]) > 1
        and (correct.sum(axis=-1) == 1).all()
        and np.allclose(confidence.sum(axis=-1), 1, atol=_PROBABILITY_SUM_TOLERANCE)
    )
    if is_class_distribution:
        raise ValueError(
            f"confidence of shape {confidence.shape} holds class probabilities; pass the chosen "
            "class's probability for each answer, or flatten both arguments to score every class"
        )
