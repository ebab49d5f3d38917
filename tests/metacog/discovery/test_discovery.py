"""Segmentation of a log, clustering, and the contract that every discovery strategy must meet."""

from typing import NamedTuple

import jax
import numpy as np
import pytest

from secondsight import InputError, Palette
from secondsight.core.constants import EditKind
from secondsight.core.fixation_log import FixationLog
from secondsight.core.parallel import map_batched
from secondsight.envs.worlds import World
from secondsight.forward_models.grid import GridFamily
from secondsight.measures.bootstrap import estimate_purity
from secondsight.metacog.discovery.clustering import fit_kmeans
from secondsight.metacog.discovery.segmentation import run_cusum
from secondsight.metacog.discovery.signatures import STRATEGIES
from secondsight.metacog.discovery.transitions import TransitionDataset, segment_log
from secondsight.sim.logs import generate_log

pytestmark = pytest.mark.optimized

FAMILY = GridFamily()


class SegmentedLog(NamedTuple):
    """A data set, and the rows and true kinds of its transitions that match true changes."""

    dataset: TransitionDataset
    matched_rows: np.ndarray
    true_kinds: np.ndarray
    true_change_count: int


@pytest.fixture(scope="module")
def segmented_log():
    log, ground_truth = generate_log(jax.random.key(0), World(), change_count=192, noise=0.002)
    dataset = segment_log(FAMILY, log, jax.random.key(0))
    matched_rows, true_kinds = ground_truth.match_transitions(dataset)
    return SegmentedLog(dataset, matched_rows, true_kinds, len(ground_truth.log_rows))


@pytest.mark.slow
def test_segment_log_has_high_recall_and_precision(segmented_log):
    matched_count = len(segmented_log.matched_rows)
    assert matched_count > 0.75 * segmented_log.true_change_count
    assert matched_count > 0.9 * segmented_log.dataset.transitions.is_scene_change.sum()
    assert set(segmented_log.true_kinds.tolist()) == set(EditKind)


@pytest.mark.slow
@pytest.mark.parametrize("noise", [0.0, 0.05])
def test_segment_log_rejects_static_scene(three_square_scene, noise):
    points = np.random.default_rng(0).uniform(-1, 1, (30_000, 2))
    sensations = three_square_scene.sense(points, noise, seed=0)
    log = FixationLog(points, sensations, np.array([30_000]), Palette())
    with pytest.raises(InputError, match=r"noticed \d changes in 30,000 fixations"):
        segment_log(FAMILY, log, jax.random.key(0))


@pytest.mark.slow
@pytest.mark.parametrize("name", STRATEGIES)
def test_strategy_separates_edit_kinds(segmented_log, name):
    def compute_signature(dataset, transition):
        return STRATEGIES[name](FAMILY, dataset.compute_details(FAMILY, transition))

    dataset = segmented_log.dataset
    signatures = map_batched(
        compute_signature, constants=(dataset,), batched=(dataset.transitions,)
    )
    assert np.isfinite(signatures).all()
    clustering = fit_kmeans(signatures[segmented_log.matched_rows], 8)
    assert estimate_purity(clustering.labels, segmented_log.true_kinds)["value"] > 0.8


def test_run_cusum_locates_change_at_cumulative_minimum():
    log_odds = np.array([-1, 3, -2, -2, -1, 2, -1, 4, 4, -9.0])
    assert run_cusum(log_odds, threshold=4.5) == (5, True)
    assert run_cusum(log_odds[:7], threshold=4.5) == (5, False)


def test_fit_kmeans_drops_rare_and_empty_clusters():
    rows = np.repeat([[0.0, 0], [1, 0], [50, 50]], [700, 298, 2], axis=0)
    clustering = fit_kmeans(rows + np.random.default_rng(0).normal(0, 1e-3, rows.shape), 8)
    assert np.bincount(clustering.labels, minlength=len(clustering.centers)).min() >= 10
