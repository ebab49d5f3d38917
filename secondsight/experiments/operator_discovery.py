"""Discovers operators in a fixation log, and trains M to apply and to infer them.

These stages read only the log, in supervised runs as well as in grounded ones.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray

from secondsight.core.discovered_operators import EncodedOperator
from secondsight.core.fixation_log import FixationLog
from secondsight.core.progress import SILENT_PROGRESS, Progress
from secondsight.core.pytrees import tree_take
from secondsight.experiments.network_training import TrainedNetwork, train_network
from secondsight.forward_models.family import Belief, Family
from secondsight.metacog.abstraction.fitting import fit_hierarchy
from secondsight.metacog.abstraction.hierarchy import Hierarchy
from secondsight.metacog.discovery.clustering import cluster_transitions
from secondsight.metacog.discovery.operators import DiscoveredOperators, NetworkOperators
from secondsight.metacog.discovery.polytope.fitting import SceneChanges, fit_operators
from secondsight.metacog.discovery.polytope.operators import PolytopeOperators
from secondsight.metacog.discovery.signatures import STRATEGIES
from secondsight.metacog.discovery.transitions import TransitionDataset, segment_log
from secondsight.metacog.likeness import label_codes
from secondsight.metacog.settings import TrainingSettings
from secondsight.metacog.training.log_examples import (
    DiscoveredEditGenerator,
    NamedEditGenerator,
    OperatorAutoencoder,
)

EXAMPLES_PER_CODE = 3

CodeExamples = dict[int, list[tuple[Belief, Belief]]]
"""For each code, the beliefs before and after a few of its transitions."""


class LogSummary(NamedTuple):
    """What segmentation found in a log.

    Attributes:
        fixation_count: The length of the log.
        scene_change_count: Transitions that follow a detected change of the scene.
        belief_only_count: Transitions between two beliefs about one unchanged scene.
    """

    fixation_count: int
    scene_change_count: int
    belief_only_count: int

    def to_json(self) -> dict[str, int]:
        """Return the counts under their keys in `metrics.json`."""
        return {
            "fixations": self.fixation_count,
            "changes_noticed": self.scene_change_count,
            "second_thoughts": self.belief_only_count,
        }


class FittedCodes(NamedTuple):
    """The codes that one strategy found in a data set of transitions.

    Attributes:
        operators: The operators. Any networks that they have are still untrained.
        inferred: Equivalent operators for each transition, with axes [transitions, anchors].
        generator: Generates the examples for those networks, or is None if there are none.
    """

    operators: DiscoveredOperators
    inferred: EncodedOperator
    generator: DiscoveredEditGenerator | None

    @property
    def codes(self) -> Int[Array, "transitions"]:
        """The code of each transition."""
        return self.inferred.code[:, 0]


class Discovery(NamedTuple):
    """The results of `discover_operators`.

    Attributes:
        dataset: The transitions.
        fitted: Their codes, and the operators.
        hierarchy: The abstractions that were fitted to the same transitions.
        log_summary: Counts for `metrics.json`.
        code_examples: Transitions for the report to show.
    """

    dataset: TransitionDataset
    fitted: FittedCodes
    hierarchy: Hierarchy
    log_summary: LogSummary
    code_examples: CodeExamples

    def build_named_generator(self) -> NamedEditGenerator:
        """Return the examples from which a grounded run learns the named operators."""
        return NamedEditGenerator(self.dataset, self.fitted.operators, self.fitted.inferred)


def discover_operators(
    operators: DiscoveredOperators,
    log: FixationLog,
    *,
    strategy: str,
    code_count: int,
    key: PRNGKeyArray,
    progress: Progress = SILENT_PROGRESS,
) -> Discovery:
    """Segment a log into belief transitions, and cluster them into operator codes.

    Args:
        operators: The untrained operators of a model, which also give its F.
        log: The fixations and sensations.
        strategy: The key in `STRATEGIES` of the features to cluster.
        code_count: The maximum number of codes.
        key: `TrainingKeys.segmentation`.
        progress: Receives the stages.

    Returns:
        The training data of the operators, and everything else that is derived from the codes.
    """
    dataset = extract_transitions(log, family=operators.family, key=key, progress=progress)
    fitted = fit_codes(operators, dataset, [strategy], progress=progress)[strategy]
    is_scene_change = np.asarray(dataset.transitions.is_scene_change)
    return Discovery(
        dataset=dataset,
        fitted=fitted,
        hierarchy=fit_hierarchy(operators.family, dataset, fitted.codes, code_count=code_count),
        log_summary=LogSummary(
            fixation_count=len(log.points),
            scene_change_count=int(is_scene_change.sum()),
            belief_only_count=int((~is_scene_change).sum()),
        ),
        code_examples=_select_code_examples(dataset, np.asarray(fitted.codes)),
    )


def fit_codes(
    untrained: DiscoveredOperators,
    dataset: TransitionDataset,
    strategies: Iterable[str],
    *,
    progress: Progress = SILENT_PROGRESS,
) -> dict[str, FittedCodes]:
    """Find codes with each of some keys of `STRATEGIES`, by the method that suits `untrained`."""
    results = {}
    if isinstance(untrained, PolytopeOperators):
        changes = SceneChanges(dataset, progress)
        for name in strategies:
            unlabeled, inferred = fit_operators(untrained, dataset, changes, STRATEGIES[name])
            labeled = label_codes(unlabeled, dataset, inferred)
            results[name] = FittedCodes(labeled, tree_take(inferred, np.s_[:, None]), None)
        return results
    assert isinstance(untrained, NetworkOperators)
    for name in strategies:
        operators, labels = cluster_transitions(untrained, dataset, STRATEGIES[name])
        generator = DiscoveredEditGenerator(dataset, labels, operators)
        inferred = jax.device_put(generator.encode_transitions())
        results[name] = FittedCodes(operators, inferred, generator)
    return results


def extract_transitions(
    log: FixationLog, *, family: Family, key: PRNGKeyArray, progress: Progress = SILENT_PROGRESS
) -> TransitionDataset:
    """Run `segment_log` as one stage of `progress`, counted in fixations."""
    stage = progress.start_stage("Finding changes in the log", total=len(log.points))
    return segment_log(family, log, key, progress=stage)


def train_operators(
    generator: DiscoveredEditGenerator,
    *,
    family: Family,
    settings: TrainingSettings,
    key: PRNGKeyArray,
    description: str = "the operators",
    checkpoint_path: Path | None = None,
    progress: Progress = SILENT_PROGRESS,
) -> TrainedNetwork:
    """Train the editor and the argument regressor of `generator.operators` together.

    They form an autoencoder: the regressor infers an operator's arguments from a transition, and
    the editor must reproduce that transition from them. `train_network` documents the arguments.

    Returns:
        A result whose `network` is the trained `NetworkOperators`.
    """
    trained = train_network(
        OperatorAutoencoder.from_operators(generator.operators),
        generator,
        family=family,
        settings=settings,
        key=key,
        description=description,
        settings_group="operators",
        checkpoint_path=checkpoint_path,
        progress=progress,
    )
    return trained._replace(network=trained.network.merge_into(generator.operators))


def _select_code_examples(dataset: TransitionDataset, codes: np.ndarray) -> CodeExamples:
    beliefs = jax.device_get(dataset.beliefs)
    transitions = jax.device_get(dataset.transitions)

    def copy_belief(index: int) -> Belief:
        # A view would keep all of the log's beliefs in memory.
        return jax.tree.map(np.array, tree_take(beliefs, index))

    return {
        int(code): [
            (copy_belief(int(transitions.before[row])), copy_belief(int(transitions.after[row])))
            for row in np.flatnonzero(codes == code)[:EXAMPLES_PER_CODE]
        ]
        for code in np.unique(codes)
    }
