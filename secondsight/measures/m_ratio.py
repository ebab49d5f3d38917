"""The maximum-likelihood fit of the meta-d' model (Maniscalco and Lau, 2012), by Fisher scoring.

Evidence is measured from the type-1 criterion, toward the response that was given. On that axis,
each stimulus's evidence is a unit normal whose mean is the M-ratio times the z-score of that
response's rate. Rating criteria divide the axis into confidence ratings.

A subject's parameter vector is the M-ratio, then the `ratings - 1` increasing criteria of response
S1, then those of response S2. Count arrays are indexed by subject, response, stimulus and rating,
from the least confident.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import log_ndtr, ndtri_exp

type RatingArray = Float[np.ndarray, "subjects 2 2 ratings"]
type ZScores = Float[np.ndarray, "subjects 2 2"]
type Parameters = Float[np.ndarray, "subjects parameters"]

_MAX_ITERATIONS = 200
_RIDGE = 1e-9  # keeps the Fisher information invertible
_ARMIJO_FRACTION = 0.1  # of the predicted gain in log-likelihood that a step must achieve
_MIN_PREDICTED_GAIN = 1e-9
_MIN_STEP_SIZE = 1e-9
_DIVERGED_M_RATIO = 1e3
_MIN_PROBABILITY = 1e-100


class _RatingModel(NamedTuple):
    """The model's predictions for one parameter vector per subject.

    Attributes:
        margins: The mean evidence minus each rating's lower criterion.
        log_response_probabilities: The log-probability of the response, given the stimulus.
        tail_probabilities: The probability of at least each rating, given response and stimulus.
        probabilities: The probability of exactly each rating, given response and stimulus.
    """

    margins: np.ndarray
    log_response_probabilities: np.ndarray
    tail_probabilities: np.ndarray
    probabilities: np.ndarray


def fit_m_ratios(counts: RatingArray, z_scores: ZScores) -> Float[np.ndarray, "subjects"]:
    """Fit all subjects at once, with a backtracking step size for each.

    Args:
        counts: Positive trial counts.
        z_scores: The z-score of each response's rate, given each stimulus.

    Returns:
        Each subject's M-ratio, or NaN if the fit has not stopped after `_MAX_ITERATIONS`.
    """
    parameters = _init_parameters(counts, z_scores)
    step_sizes = np.ones(len(counts))
    active = np.arange(len(counts))  # the indexes of the subjects that are still being fitted
    for _ in range(_MAX_ITERATIONS):
        if not len(active):
            break
        current = parameters[active]
        sizes = step_sizes[active]
        model = _predict_ratings(current, z_scores[active])
        direction, predicted_gain = _compute_scoring_step(model, counts[active], z_scores[active])

        candidate = current + sizes[:, None] * direction
        candidate_model = _predict_ratings(candidate, z_scores[active])
        log_ratios = np.log(candidate_model.probabilities / model.probabilities)
        gain = (counts[active] * log_ratios).sum(axis=(1, 2, 3))
        has_sufficient_gain = gain > _ARMIJO_FRACTION * sizes * predicted_gain
        is_accepted = _has_ordered_criteria(candidate) & has_sufficient_gain

        parameters[active[is_accepted]] = candidate[is_accepted]
        step_sizes[active] = np.where(is_accepted, np.minimum(2 * sizes, 1), sizes / 2)
        can_improve = (predicted_gain > _MIN_PREDICTED_GAIN) & (step_sizes[active] > _MIN_STEP_SIZE)
        active = active[can_improve & (abs(current[:, 0]) < _DIVERGED_M_RATIO)]
    parameters[active] = np.nan
    return parameters[:, 0]


def _init_parameters(counts: RatingArray, z_scores: ZScores) -> Parameters:
    """Start at an M-ratio of 1, with criteria that match the ratings pooled over both stimuli."""
    subject_count, _, _, rating_count = counts.shape
    response_counts = counts.sum(axis=3, keepdims=True)
    tail_counts = counts[..., ::-1].cumsum(axis=3).sum(axis=2)[..., ::-1]
    pooled_counts = tail_counts[..., :1]
    mean_evidence = (z_scores[..., None] * response_counts).sum(axis=2) / pooled_counts
    log_tail_fractions = np.log(tail_counts[..., 1:] / pooled_counts)
    criteria = mean_evidence - ndtri_exp(log_tail_fractions + log_ndtr(mean_evidence))
    flat_criteria = criteria.reshape(subject_count, 2 * rating_count - 2)
    return np.column_stack([np.ones(subject_count), flat_criteria])


def _predict_ratings(parameters: Parameters, z_scores: ZScores) -> _RatingModel:
    m_ratios = parameters[:, :1, None, None]
    upper_criteria = parameters[:, 1:].reshape(len(parameters), 2, 1, -1)
    # The lowest rating starts at the type-1 criterion, which is 0 on this axis.
    criteria = np.pad(upper_criteria, [(0, 0), (0, 0), (0, 0), (1, 0)])
    margins = m_ratios * z_scores[..., None] - criteria
    log_tails = log_ndtr(margins)
    log_response_probabilities = log_tails[..., :1]
    tail_probabilities = np.exp(np.minimum(log_tails - log_response_probabilities, 0))
    probabilities = np.maximum(-np.diff(tail_probabilities, append=0), _MIN_PROBABILITY)
    return _RatingModel(margins, log_response_probabilities, tail_probabilities, probabilities)


def _compute_scoring_step(
    model: _RatingModel, counts: RatingArray, z_scores: ZScores
) -> tuple[Parameters, Float[np.ndarray, "subjects"]]:
    """Return the Fisher scoring direction, and the log-likelihood's derivative along it."""
    subject_count, _, _, rating_count = counts.shape
    jacobian = _compute_jacobian(model, z_scores).reshape(subject_count, 4 * rating_count, -1)
    score = (counts / model.probabilities).reshape(subject_count, 1, -1) @ jacobian
    cell_weights = counts.sum(axis=3, keepdims=True) / model.probabilities
    weighted_jacobian = jacobian * cell_weights.reshape(subject_count, -1, 1)
    ridge = _RIDGE * np.eye(2 * rating_count - 1)
    information = weighted_jacobian.swapaxes(1, 2) @ jacobian + ridge
    direction = np.linalg.solve(information, score.swapaxes(1, 2))[..., 0]
    return direction, (score[:, 0] * direction).sum(axis=1)


def _compute_jacobian(
    model: _RatingModel, z_scores: ZScores
) -> Float[np.ndarray, "subjects 2 2 ratings parameters"]:
    """Differentiate `model.probabilities` with respect to each parameter."""
    criterion_count = model.margins.shape[3] - 1  # for each response
    exponents = -(model.margins**2) / 2 - model.log_response_probabilities
    densities = np.exp(exponents) / np.sqrt(2 * np.pi)
    tail_jacobian = np.zeros((*model.margins.shape, 1 + 2 * criterion_count))
    mean_derivatives = densities - model.tail_probabilities * densities[..., :1]
    tail_jacobian[..., 0] = mean_derivatives * z_scores[..., None]
    for response, criterion in np.ndindex(2, criterion_count):
        rating = criterion + 1
        parameter_index = 1 + response * criterion_count + criterion
        tail_jacobian[:, response, :, rating, parameter_index] = -densities[:, response, :, rating]
    return -np.diff(tail_jacobian, axis=3, append=0)


def _has_ordered_criteria(parameters: Parameters) -> Bool[np.ndarray, "subjects"]:
    criteria = parameters[:, 1:].reshape(len(parameters), 2, -1)
    is_increasing: np.ndarray = np.diff(criteria, prepend=0) > 0
    return is_increasing.all(axis=(1, 2))
