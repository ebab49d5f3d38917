import minari
import numpy as np
import pytest

import secondsight as ss

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")


@pytest.fixture(autouse=True)
def _use_temporary_storage(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))


@pytest.mark.parametrize(
    ("task", "policy"),
    [(task, "random") for task in ("Search-v0", "Map-v0", "Think-v0")]
    + [(task, "oracle") for task in ("Search-v1", "WhatIf-v0", "Rearrange-v0")],
)
def test_export_replays_exactly_in_recovered_environment(task, policy, task_options):
    options = task_options[task] or {"fovea": 3, "sensation": "rgb", "polygons": (3, 4)}
    if policy == "oracle":
        options = {"tier": "easy", "fully_observable": True}
    ss.export(policy, task, "mine/test-v0", [4, 9], max_episode_steps=12, noise=0.1, **options)
    dataset = minari.load_dataset("mine/test-v0")
    env = dataset.recover_environment()
    episode_metadata = dataset.storage.get_episode_metadata([0, 1])
    for episode, metadata in zip(dataset, episode_metadata, strict=True):
        first_observation, _ = env.reset(seed=metadata["seed"])
        results = [env.step(action) for action in episode.actions]
        observations, rewards, terminations, truncations, infos = zip(*results, strict=True)
        for name, actual in episode.observations.items():
            expected = [observation[name] for observation in (first_observation, *observations)]
            assert actual.dtype == first_observation[name].dtype
            np.testing.assert_array_equal(actual, expected)
        np.testing.assert_array_equal(episode.rewards, rewards)
        np.testing.assert_array_equal(episode.terminations, terminations)
        np.testing.assert_array_equal(episode.truncations, truncations)
        for name in infos[0]:
            np.testing.assert_array_equal(episode.infos[name][1:], [info[name] for info in infos])
    assert dataset.total_steps == 24


def test_export_refuses_oracle_that_edits_state():
    with pytest.raises(ss.InputError, match="cannot be replayed"):
        ss.export("oracle", "Think-v1", "mine/test-v0", [0])


def test_export_with_invalid_arguments_leaves_storage_unchanged(three_square_scene):
    ss.export("oracle", "search", "first-v0", [0], max_episode_steps=3)
    for policy, dataset_id, options, expected_message in [
        ("random", "first-v0", {}, "exists"),
        ("random", "../up-v0", {}, "dataset_id must be"),
        ("random", "second", {}, "with a version"),
        ("random", "second-v0", {"about": {"author": 3}}, "about takes strings"),
        ("psychic", "second-v0", {}, "unknown baseline"),
        ("random", "second-v0", {"scene": three_square_scene}, "by path"),
        (len, "second-v0", {}, "must have shape"),
    ]:
        with pytest.raises(ss.InputError, match=expected_message):
            ss.export(policy, "search", dataset_id, **options)
    assert list(minari.list_local_datasets()) == ["first-v0"]
    assert minari.load_dataset("first-v0").total_steps == 3
