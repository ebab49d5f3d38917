"""The fitted hierarchy and its labels, through `Mind`."""

import numpy as np

import secondsight as ss


def test_fit_hierarchy_clusters_match_their_labels(trained_run, sample_points):
    mind = trained_run.mind
    scene = ss.Scene([ss.Polygon("red", [(-1, -1), (0.1, -1), (-0.1, 1), (-1, 1)])])
    regions = mind.abstract(mind.learn(sample_points, scene.sense(sample_points))).regions

    def select_regions(min_x, max_x):
        return [region for region in regions if min_x < region.center[0] < max_x]

    left_labels = {(region.color, region.pattern) for region in select_regions(-1, -0.45)}
    assert left_labels == {("red", "interior")}
    right_labels = {
        (region.color, region.pattern, region.thing) for region in select_regions(0.45, 1)
    }
    assert right_labels == {("background", "bare", "nothing")}
    assert {"edge", "corner"} & {region.pattern for region in select_regions(-0.2, 0.2)}
    addition_families = {entry.family for entry in mind.codes if entry.kind == "add"}
    assert addition_families <= {"see more", "see other colors"}


def test_abstract_labels_only_sparse_belief_as_vague(
    mind, belief, three_square_scene, sample_points
):
    sparse_belief = mind.learn(sample_points[:8], three_square_scene.sense(sample_points[:8]))
    assert mind.abstract(sparse_belief).state == "vague"
    assert mind.abstract(belief).state != "vague"


def test_codes_belief_only_families_differ_in_uncertainty(mind):
    families = {entry.family for entry in mind.codes if entry.kind is None}
    assert {"become more cautious", "become surer"} <= families


def test_saccades_are_centered_and_varied(mind):
    assert np.abs(mind.saccades.mean(axis=0)).max() < 0.15
    assert mind.saccades.std() > 0.15
