"""Selects the components of the mixture, and their ranks, by description length (BIC).

Components are proposed from single transitions and from pairs, refined by EM, and added greedily.
After each addition all are refitted, and those that no longer repay their parameters are dropped.
Finally, components are split or replaced for as long as that shortens the description.
A broad component for each structure absorbs the transitions that no code describes.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import logsumexp, softmax

from secondsight.core.pytrees import tree_take
from secondsight.metacog.discovery.polytope.candidates import Candidates
from secondsight.metacog.discovery.polytope.changes import COORDINATE_COUNT, STRUCTURES
from secondsight.metacog.discovery.polytope.mixture import (
    MAX_RANK,
    Component,
    compute_posterior,
    simplify_component,
    update_component,
)

_MIN_MEMBER_FRACTION = 0.02
_MIN_MEMBER_COUNT = 3
# In nats, beyond BIC. The likelihood is approximate, so a large log would otherwise split a code by
# its density, and give codes to its systematic errors.
_MIN_GAIN_PER_MEMBER = 0.7
_MIN_GAIN_PER_TRANSITION = 0.04
_MAX_COST_MARGIN = 20.0  # a candidate that costs this much more than the best one is discarded
_DUPLICATE_SPACING = 0.12  # of the cells of coordinates in which only the best candidate is kept
_OUTLIER_SPREADS = np.array([0.6, 0.6, 1.5, 0.5, 0.4, 0.4])
_OUTLIER_COST = 2.0
_MIN_IMPROVEMENT = 5.0  # in nats
_PROPOSAL_COUNT = 96
_REFINED_PROPOSAL_COUNT = 4
_EM_STEP_COUNT = 6
_FREQUENCY_STEP_COUNT = 12
_MIN_RESPONSIBILITY = 1e-3
_NO_LIKELIHOOD = -1e3


class FittedComponent(NamedTuple):
    """A component, with each transition's best candidate under it and that one's log likelihood."""

    component: Component
    best_candidates: Int[np.ndarray, "transitions"]
    log_likelihoods: Float[np.ndarray, "transitions"]


class MixtureSearch:
    """Fits a mixture to the candidates of a batch of transitions.

    Args:
        candidates: NumPy arrays with the leading axes [transitions, candidates].
    """

    def __init__(self, candidates: Candidates) -> None:
        self._candidates = candidates
        self._transition_count = len(candidates.cost)
        is_kept = _select_distinct_candidates(candidates)
        self._indexes = [
            np.nonzero(is_kept & (candidates.structure == index))
            for index in range(len(STRUCTURES))
        ]
        self._candidates_by_structure = [tree_take(candidates, index) for index in self._indexes]
        broad_components = [
            self.evaluate(Component(index, np.zeros(COORDINATE_COUNT), np.diag(_OUTLIER_SPREADS)))
            for index in range(len(STRUCTURES))
        ]
        self._broad_components = broad_components
        broad_likelihoods = [fitted.log_likelihoods for fitted in broad_components]
        self._outlier_likelihoods = (
            logsumexp(broad_likelihoods, axis=0, b=1 / len(STRUCTURES)) - _OUTLIER_COST
        )

    def select_components(
        self, groups: Int[np.ndarray, "transitions"], *, max_count: int
    ) -> list[FittedComponent]:
        """Run the search.

        Args:
            groups: An initial clustering, from each group of which equally many proposals come.
            max_count: The maximum number of components.

        Returns:
            At least one component, the most frequent first.
        """
        proposals = [self.evaluate(proposal) for proposal in self._propose_components(groups)]
        mixture: list[FittedComponent] = []
        for _ in range(2 * max_count):
            index, fitted, gain = self._select_proposal(proposals, mixture)
            if mixture and gain <= 0:
                break
            del proposals[index]
            mixture = self._prune_mixture(self._refit_mixture([*mixture, fitted]), max_count)
        for _ in range(max_count):
            best = min(
                self._list_variants(mixture, proposals, max_count),
                key=self._compute_description_length,
                default=mixture,
            )
            length = self._compute_description_length(mixture)
            if self._compute_description_length(best) > length - _MIN_IMPROVEMENT:
                break
            mixture = self._prune_mixture(self._refit_mixture(best), max_count)
        frequencies = self.compute_responsibilities(mixture)[:-1].mean(axis=1)
        return [mixture[index] for index in np.argsort(-frequencies, kind="stable")]

    def evaluate(self, component: Component) -> FittedComponent:
        """Find each transition's best candidate under `component`."""
        table = np.full(self._candidates.cost.shape, _NO_LIKELIHOOD)
        candidates = self._candidates_by_structure[component.structure]
        posterior = compute_posterior(component, candidates)
        table[self._indexes[component.structure]] = posterior.log_likelihood
        return FittedComponent(component, table.argmax(axis=1), table.max(axis=1))

    def compute_responsibilities(
        self, mixture: list[FittedComponent]
    ) -> Float[np.ndarray, "rows transitions"]:
        """Return the posterior over the components of `mixture`, with a last row for outliers."""
        return softmax(self._compute_joint_likelihoods(mixture), axis=0)

    def _compute_joint_likelihoods(self, mixture: list[FittedComponent]) -> np.ndarray:
        rows = [*(fitted.log_likelihoods for fitted in mixture), self._outlier_likelihoods]
        return _weight_by_frequencies(np.array(rows))

    def _compute_mixture_likelihoods(self, mixture: list[FittedComponent]) -> np.ndarray:
        return logsumexp(self._compute_joint_likelihoods(mixture), axis=0)

    def _compute_gain(self, fitted: FittedComponent, others: np.ndarray) -> float:
        """Return the nats that a component saves beside a mixture with log likelihoods `others`."""
        joint = _weight_by_frequencies(np.array([fitted.log_likelihoods, others]))
        totals = np.logaddexp(*joint)
        member_count = np.exp(joint[0] - totals).sum()
        penalty = self._compute_penalty(fitted) + _MIN_GAIN_PER_MEMBER * member_count
        return (totals - others).sum() - penalty

    def _compute_penalty(self, fitted: FittedComponent) -> float:
        parameter_cost = fitted.component.count_parameters() * np.log(self._transition_count) / 2
        return parameter_cost + _MIN_GAIN_PER_TRANSITION * self._transition_count

    def _compute_description_length(self, mixture: list[FittedComponent]) -> float:
        penalty = sum(map(self._compute_penalty, mixture))
        return penalty - self._compute_mixture_likelihoods(mixture).sum()

    def _propose_components(self, groups: Int[np.ndarray, "transitions"]) -> Iterator[Component]:
        """Yield each structure's identity, and points, lines and planes through transitions."""
        origin = np.zeros(COORDINATE_COUNT)
        no_directions = np.zeros((COORDINATE_COUNT, 0))
        for structure in range(len(STRUCTURES)):
            yield Component(structure, origin, no_directions)
        likelihoods = np.array([fitted.log_likelihoods for fitted in self._broad_components])
        rng = np.random.default_rng(0)
        weights = 1 / np.bincount(groups)[groups]
        seed_count = min(_PROPOSAL_COUNT, len(groups))
        previous_by_structure: dict[int, np.ndarray] = {}
        for row in rng.choice(len(groups), seed_count, replace=False, p=weights / weights.sum()):
            structure = int(rng.choice(len(STRUCTURES), p=softmax(likelihoods[:, row])))
            if not STRUCTURES[structure].writes_copy:
                continue
            column = self._broad_components[structure].best_candidates[row]
            point = self._candidates.coordinates[row, column].astype(float)
            yield simplify_component(Component(structure, point, no_directions))
            yield simplify_component(Component(structure, origin, point[:, None]))
            if (previous := previous_by_structure.get(structure)) is not None:
                plane = np.column_stack([previous, point])
                yield simplify_component(Component(structure, origin, plane))
            previous_by_structure[structure] = point

    def _run_em(self, fitted: FittedComponent, others: np.ndarray) -> FittedComponent:
        for _ in range(_EM_STEP_COUNT):
            joint = _weight_by_frequencies(np.array([fitted.log_likelihoods, others]))
            responsibilities, _ = softmax(joint, axis=0)
            rows = np.flatnonzero(responsibilities > _MIN_RESPONSIBILITY)
            if len(rows) == 0:
                break
            members = tree_take(self._candidates, (rows, fitted.best_candidates[rows]))
            fitted = self.evaluate(
                update_component(fitted.component, members, responsibilities[rows])
            )
        return fitted

    def _refine_component(self, fitted: FittedComponent, others: np.ndarray) -> FittedComponent:
        """Run EM at the present rank and at the adjacent ones, and keep the best result."""
        if not STRUCTURES[fitted.component.structure].writes_copy:
            return fitted
        fitted = self._run_em(fitted, others)
        component = fitted.component
        variants = []
        if component.rank:
            variants.append(simplify_component(component, max_rank=component.rank - 1))
        if component.rank < MAX_RANK:
            variants.append(self._add_direction(fitted, others))
        results = [fitted, *(self._run_em(self.evaluate(variant), others) for variant in variants)]
        return max(
            results,
            key=lambda result: self._compute_gain(result, others),
        )

    def _add_direction(self, fitted: FittedComponent, others: np.ndarray) -> Component:
        """Add the principal direction of the members' deviations from the component's subspace."""
        component = fitted.component
        rows = np.arange(self._transition_count)
        members = tree_take(self._candidates, (rows, fitted.best_candidates))
        latents = compute_posterior(component, members).latents
        deviations = members.coordinates - component.mean - latents @ component.loadings.T
        weights, _ = softmax([fitted.log_likelihoods, others], axis=0)
        scaled = deviations * np.sqrt(weights / (weights.sum() + 1e-9))[:, None]
        _, (spread, *_), (direction, *_) = np.linalg.svd(scaled, full_matrices=False)
        loadings = np.column_stack([component.loadings, spread * direction])
        return component._replace(loadings=loadings)

    def _refit_mixture(
        self, mixture: list[FittedComponent], *, start: int = 0
    ) -> list[FittedComponent]:
        """Refine each component from index `start` on, given the others."""
        mixture = list(mixture)
        for index in range(start, len(mixture)):
            others = self._compute_mixture_likelihoods(mixture[:index] + mixture[index + 1 :])
            mixture[index] = self._refine_component(mixture[index], others)
        return mixture

    def _select_proposal(
        self, proposals: list[FittedComponent], mixture: list[FittedComponent]
    ) -> tuple[int, FittedComponent, float]:
        """Refine the most promising additions. Return the best one's index, result and gain."""
        others = self._compute_mixture_likelihoods(mixture)
        initial_gains = [self._compute_gain(proposal, others) for proposal in proposals]
        indexes = np.argsort(initial_gains)[-_REFINED_PROPOSAL_COUNT:].tolist()
        refined = [self._refine_component(proposals[index], others) for index in indexes]
        gains = [self._compute_gain(fitted, others) for fitted in refined]
        best = np.argmax(gains)
        return indexes[best], refined[best], gains[best]

    def _list_variants(
        self, mixture: list[FittedComponent], proposals: list[FittedComponent], max_count: int
    ) -> Iterator[list[FittedComponent]]:
        """Yield mixtures in which a subspace is split in two, or replaced by a proposal."""
        for index, fitted in enumerate(mixture):
            structure, mean, loadings = fitted.component
            rank = fitted.component.rank
            if rank == 0:
                continue
            others = mixture[:index] + mixture[index + 1 :]
            simpler = [proposal for proposal in proposals if proposal.component.rank <= 1]
            _, replacement, _ = self._select_proposal(simpler, others)
            yield [*others, replacement]
            if len(mixture) == max_count:
                continue
            for column in range(rank if rank > 2 else rank // 2):
                parts = loadings[:, [column]], np.delete(loadings, column, axis=1)
                halves = [self.evaluate(Component(structure, mean, part)) for part in parts]
                yield self._refit_mixture(others + halves, start=len(others))

    def _prune_mixture(
        self, mixture: list[FittedComponent], max_count: int
    ) -> list[FittedComponent]:
        """Drop the least useful component while one is rare, saves nothing or exceeds the count."""
        min_count = max(_MIN_MEMBER_FRACTION * self._transition_count, _MIN_MEMBER_COUNT)
        while len(mixture) > 1:
            remainders = [mixture[:index] + mixture[index + 1 :] for index in range(len(mixture))]
            gains = [
                self._compute_gain(fitted, self._compute_mixture_likelihoods(remainder))
                for fitted, remainder in zip(mixture, remainders, strict=True)
            ]
            is_rare = self.compute_responsibilities(mixture)[:-1].sum(axis=1) < min_count
            scores = np.where(is_rare, -np.inf, gains)
            if scores.min() > 0 and len(mixture) <= max_count:
                break
            mixture = remainders[scores.argmin()]
        return mixture


def _select_distinct_candidates(candidates: Candidates) -> Bool[np.ndarray, "transitions n"]:
    """Select the plausible candidates, and only the best of those that nearly coincide."""
    costs = candidates.cost
    rows, columns = np.nonzero(costs <= costs.min(axis=1, keepdims=True) + _MAX_COST_MARGIN)
    order = np.argsort(costs[rows, columns], kind="stable")
    indexes = rows[order], columns[order]
    cells = np.round(candidates.coordinates[indexes] / _DUPLICATE_SPACING)
    keys = np.column_stack([rows[order], candidates.structure[indexes], cells]).astype(int)
    _, first = np.unique(keys, axis=0, return_index=True)
    is_kept = np.zeros(costs.shape, bool)
    is_kept[tree_take(indexes, first)] = True
    return is_kept


def _weight_by_frequencies(
    log_likelihoods: Float[np.ndarray, "rows transitions"],
) -> Float[np.ndarray, "rows transitions"]:
    """Add to each row the log of its maximum-likelihood mixing weight, which EM finds."""
    likelihoods = softmax(log_likelihoods, axis=0)
    frequencies = np.full(len(likelihoods), 1 / len(likelihoods))
    for _ in range(_FREQUENCY_STEP_COUNT):
        frequencies *= likelihoods @ (1 / (frequencies @ likelihoods)) / likelihoods.shape[1]
    return log_likelihoods + np.log(frequencies + 1e-12)[:, None]
