"""Discovers `PolytopeOperators` in a data set of transitions, without gradient training."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from secondsight.core.discovered_operators import EncodedOperator
from secondsight.core.errors import InputError
from secondsight.core.parallel import map_batched
from secondsight.core.progress import SILENT_PROGRESS, Progress
from secondsight.core.pytrees import tree_take
from secondsight.metacog.discovery.clustering import fit_kmeans
from secondsight.metacog.discovery.operators import EXEMPLAR_COUNT, NO_NAMED_KIND
from secondsight.metacog.discovery.polytope.candidates import (
    Candidates,
    NewRegion,
    list_candidates,
)
from secondsight.metacog.discovery.polytope.changes import STRUCTURES, DepthRule
from secondsight.metacog.discovery.polytope.comparison import (
    compute_color_maps,
    compute_sharpening,
)
from secondsight.metacog.discovery.polytope.operators import (
    COORDINATE_ARGUMENTS,
    Explanation,
    PolytopeOperators,
)
from secondsight.metacog.discovery.polytope.sampling import CodeMembers, build_change_prior
from secondsight.metacog.discovery.polytope.search import MixtureSearch
from secondsight.metacog.discovery.signatures import Signature, Strategy
from secondsight.metacog.discovery.transitions import BeliefTransition, TransitionDataset

_MAX_SEARCHED_TRANSITIONS = 2048
_MIN_CODE_FRACTION = 0.03  # false alarms and merged changes can support a rarer code
_DEPTH_TRIAL_COUNT = 32
_MIN_DEPTH_GAIN = 0.2  # the further fraction of the differing area that another rule must explain
_MAX_WELL_FITTED_ERROR = 0.35  # the fraction of its differing area that a typical member leaves


class SceneChanges:
    """The scene changes of a data set, with their candidates, which no strategy affects.

    Attributes:
        before: The earlier belief of each.
        after: The later belief.
        candidates: The changes that could explain each.
        regions: The new unit that could explain each.
    """

    def __init__(self, dataset: TransitionDataset, progress: Progress = SILENT_PROGRESS) -> None:
        beliefs, transitions = jax.device_get((dataset.beliefs, dataset.transitions))
        self.before: np.ndarray = beliefs[transitions.before[transitions.is_scene_change]]
        self.after: np.ndarray = beliefs[transitions.after[transitions.is_scene_change]]
        stage = progress.start_stage("Comparing weights", total=len(self.before))
        results: tuple[Candidates, NewRegion] = map_batched(
            list_candidates, batched=(self.before, self.after), sequential=True, progress=stage
        )
        self.candidates, self.regions = results

    def explain_rows(
        self,
        operators: PolytopeOperators,
        rows: Int[np.ndarray, "n"],
        allowed_codes: Bool[np.ndarray, "codes"],
    ) -> Explanation:
        """Apply `PolytopeOperators.select_candidate` to some of the changes."""
        inputs = tree_take((self.before, self.after, self.candidates, self.regions), rows)
        return map_batched(
            PolytopeOperators.select_candidate,
            constants=(operators,),
            batched=(*inputs, np.tile(allowed_codes, (len(rows), 1))),
            sequential=True,
            fixed_batch_size=True,
        )


def fit_operators(
    untrained: PolytopeOperators,
    dataset: TransitionDataset,
    changes: SceneChanges,
    strategy: Strategy,
) -> tuple[PolytopeOperators, EncodedOperator]:
    """Fit a mixture to the scene changes, and cluster the belief-only transitions by k-means.

    Args:
        untrained: Gives the family and the number of codes, the last quarter of which are
            belief-only.
        dataset: The transitions.
        changes: `SceneChanges(dataset)`.
        strategy: Computes the signatures. Their clusters seed the mixture's search, and are the
            belief-only codes.

    Returns:
        The operators, none of which has a named kind, and the operator of each transition. A
        detected change that no code explains has a belief-only operator.

    Raises:
        InputError: If no code explains any change.
    """
    code_count = len(untrained.codebook.counts)
    scene_code_count = code_count - code_count // 4
    change_count = len(changes.before)

    def measure_transition(
        dataset: TransitionDataset, transition: BeliefTransition
    ) -> tuple[Signature, Float[Array, ""]]:
        details = dataset.compute_details(untrained.family, transition)
        maps = compute_color_maps(details.before), compute_color_maps(details.after)
        return strategy(untrained.family, details), compute_sharpening(*maps)

    signatures, sharpenings = map_batched(
        measure_transition, constants=(dataset,), batched=(dataset.transitions,), sequential=True
    )
    searched = slice(min(change_count, _MAX_SEARCHED_TRANSITIONS))
    search = MixtureSearch(tree_take(changes.candidates, searched))
    groups = fit_kmeans(signatures[searched], scene_code_count).labels
    mixture = search.select_components(groups, max_count=scene_code_count)
    responsibilities = search.compute_responsibilities(mixture)[:-1]
    components = [fitted.component for fitted in mixture]
    belief_labels = fit_kmeans(signatures[change_count:], code_count - scene_code_count).labels
    belief_codes = scene_code_count + belief_labels

    operators = jax.tree.map(np.array, untrained)
    counts = np.bincount(belief_codes, minlength=code_count).astype(np.float32)
    sharpening_sums = np.bincount(belief_codes, sharpenings[change_count:], code_count)
    operators.sharpenings[:] = sharpening_sums / np.maximum(counts, 1)
    counts[: len(mixture)] = responsibilities.sum(axis=1) + 1e-3
    operators.codebook.counts[:] = counts
    operators.codebook.is_scene_change[scene_code_count:] = False
    operators.codebook.kinds[:] = NO_NAMED_KIND
    for code, component in enumerate(components):
        operators.components.structure[code] = component.structure
        operators.components.mean[code] = component.mean
        operators.components.loadings[code, :, : component.rank] = component.loadings
        if STRUCTURES[component.structure].writes_copy:
            rows = np.argsort(responsibilities[code] < 0.5, kind="stable")[:_DEPTH_TRIAL_COUNT]
            operators.depth_rules[code] = _select_depth_rule(operators, changes, code, rows)

    explanations = _explain_with_useful_codes(jax.device_put(operators), changes)
    scene_operators = explanations.operator
    is_well_fitted = np.asarray(
        explanations.remaining_error < _MAX_WELL_FITTED_ERROR * explanations.initial_error
    )
    codes = np.concatenate([scene_operators.code, belief_codes]).astype(np.int32)
    operators.codebook.counts[:] = np.bincount(codes, minlength=code_count)
    scene_counts = np.asarray(operators.codebook.counts[:scene_code_count])
    members = []
    for code in np.flatnonzero(scene_counts).tolist():
        rows = _prefer_rows(np.flatnonzero(scene_operators.code == code), is_well_fitted)
        arguments = np.asarray(scene_operators.arguments[rows])
        exemplar_rows = np.arange(EXEMPLAR_COUNT) * len(rows) // EXEMPLAR_COUNT
        operators.codebook.exemplars[code] = arguments[exemplar_rows]
        new_rows = changes.regions.row[_prefer_rows(rows, changes.regions.is_complete)]
        coordinates = arguments[:, COORDINATE_ARGUMENTS]
        frequency = float(scene_counts[code] / scene_counts.sum())
        members.append(CodeMembers(code, frequency, components[code], coordinates, new_rows))

    padding = ((0, len(belief_codes)), (0, 0))
    return jax.device_put(
        (
            operators._replace(change_prior=build_change_prior(members)),
            EncodedOperator(
                jnp.asarray(codes),
                jnp.pad(scene_operators.at, padding),
                jnp.pad(scene_operators.arguments, padding),
            ),
        )
    )


def _select_depth_rule(
    operators: PolytopeOperators, changes: SceneChanges, code: int, rows: Int[np.ndarray, "n"]
) -> DepthRule:
    """Return the rule under which `code` best rebuilds the changes in `rows`."""
    allowed_codes = np.arange(len(operators.depth_rules)) == code

    def compute_error(rule: DepthRule) -> float:
        variant = operators._replace(depth_rules=jnp.full_like(operators.depth_rules, rule))
        result = changes.explain_rows(jax.device_put(variant), rows, allowed_codes)
        error = np.mean(result.remaining_error / (result.initial_error + 1e-3))
        return float(error) + _MIN_DEPTH_GAIN * (rule != DepthRule.SOURCE)

    return min(DepthRule, key=compute_error)


def _explain_with_useful_codes(operators: PolytopeOperators, changes: SceneChanges) -> Explanation:
    """Explain every change, without the codes whose operators explain too few of them."""
    is_scene_change = np.asarray(operators.codebook.is_scene_change)
    rows = np.arange(len(changes.before))
    explanations = changes.explain_rows(operators, rows, np.ones_like(is_scene_change))
    codes = explanations.operator.code
    counts = np.bincount(codes, minlength=len(is_scene_change)) * is_scene_change
    if not counts.any():
        raise InputError(f"no operator explains any of the {len(rows)} changes found in the log")
    is_allowed = ~is_scene_change | (counts >= _MIN_CODE_FRACTION * counts.sum())
    if len(rows := np.flatnonzero(~is_allowed[codes])):
        replacements = changes.explain_rows(operators, rows, is_allowed)
        jax.tree.map(lambda old, new: old.__setitem__(rows, new), explanations, replacements)
    return explanations


def _prefer_rows(
    rows: Int[np.ndarray, "n"], is_preferred: Bool[np.ndarray, "changes"]
) -> Int[np.ndarray, "m"]:
    """Return the preferred ones of `rows`, or all of them if none is."""
    return rows[is_preferred[rows]] if is_preferred[rows].any() else rows
