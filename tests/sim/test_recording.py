import gymnasium
import numpy as np
import pytest

import secondsight as ss
from secondsight.core.geometry import lattice
from secondsight.envs.polygons import sense
from secondsight.sim import recording


class LastColorAgent:
    """Predicts `color` everywhere, out of three colors."""

    color = 0

    def expect(self, points):
        return np.tile(0.8 * np.eye(3)[self.color] + 0.2 / 3, (len(points), 1))


def record_constant_action(directory, scene, *, step_count, **options):
    """Return the recorder, and the observations and rewards from its reset onward."""
    agent = LastColorAgent()
    env = gymnasium.make("secondsight/Search-v0", scene=scene, **options)
    recorder = ss.RecordEpisodes(env, directory, name="last color", robot=agent)
    observation, _ = recorder.reset(seed=0)
    observations = [observation]
    rewards = [0]
    for _ in range(step_count):
        agent.color = observation["sensation"]
        observation, reward, *_ = recorder.step((0.01, 0))
        observations.append(observation)
        rewards.append(reward)
    return recorder, observations, rewards


def test_record_episodes_aligns_snapshots_with_steps(tmp_path, scripted_scene_path):
    _, observations, rewards = record_constant_action(
        tmp_path, scripted_scene_path, step_count=8, max_episode_steps=8
    )
    episode = ss.Episode.load(tmp_path / "episode-1.npz")
    steps = episode.steps
    sensations = [observation["sensation"] for observation in observations]
    targets = [observation["target"] for observation in observations]
    surprising_steps = [index for index, step in enumerate(steps) if step.snapshot.surprisal > 2]
    assert episode.about == {"agent": "last color", "seed": 0, "explained": False}
    assert [step.sensation for step in steps] == sensations == [1, 1, 1, 2, 2, 0, 0, 1, 1]
    assert [step.reward for step in steps] == rewards
    assert [step.target for step in steps[1:]] == targets[:-1]
    assert episode.change_steps == surprising_steps == [3, 5, 7]
    for step in steps:
        true_colors = ss.Scene.from_arrays(step.scene, episode.palette).sense(lattice(64))
        assert (step.snapshot.belief_image.colors == step.sensation).all()
        assert step.error_rate == (true_colors != step.sensation).mean()


def test_record_episodes_splits_long_episode_without_overwriting(
    tmp_path, scripted_scene_path, monkeypatch
):
    monkeypatch.setattr(recording, "MAX_EPISODE_STEPS", 5)
    (tmp_path / "episode-2.npz").write_text("existing file")
    recorder, _, _ = record_constant_action(tmp_path, scripted_scene_path, step_count=7)
    recorder.reset()
    recorder.step((0, 0))
    recorder.close()
    assert (tmp_path / "episode-2.npz").read_text() == "existing file"
    episodes = [ss.Episode.load(tmp_path / f"episode-{number}.npz") for number in (3, 4, 5)]
    assert [len(episode.steps) for episode in episodes] == [5, 3, 2]


def test_record_episodes_follows_inner_autoreset(tmp_path):
    env = gymnasium.make("secondsight/Search-v0", max_episode_steps=3)
    recorder = ss.RecordEpisodes(gymnasium.wrappers.Autoreset(env), tmp_path)
    recorder.reset(seed=0)
    for _ in range(7):
        recorder.step((0, 0))
    first, second = (ss.Episode.load(path).steps for path in sorted(tmp_path.iterdir()))
    assert len(first) == len(second) == 4
    assert not np.array_equal(first[0].scene.vertices, second[0].scene.vertices)


def test_record_episodes_rejects_inner_action_repeat():
    class RepeatAction(gymnasium.Wrapper):
        def step(self, action):
            self.env.step(action)
            return self.env.step(action)

    env = gymnasium.make("secondsight/Search-v0", max_episode_steps=3)
    recorder = ss.RecordEpisodes(RepeatAction(env), None)
    recorder.reset(seed=0)
    with pytest.raises(ss.InputError, match="every step"):
        recorder.step((0, 0))


@pytest.mark.parametrize(
    ("prior_step_count", "expected_sensations"),
    [(0, [1, 1, 1, 2, 2, 0]), (3, [2, 2, 0]), (4, [0])],  # the scene changes after steps 2 and 4
)
def test_record_episodes_around_started_env(
    tmp_path, scripted_scene_path, prior_step_count, expected_sensations
):
    env = gymnasium.make("secondsight/Search-v0", scene=scripted_scene_path, max_episode_steps=5)
    env.reset(seed=0)
    for _ in range(prior_step_count):
        env.step((0, 0))
    recorder = ss.RecordEpisodes(env, tmp_path, robot=LastColorAgent())
    for _ in range(5 - prior_step_count):
        recorder.step((0, 0))
    steps = ss.Episode.load(tmp_path / "episode-1.npz").steps
    assert [step.sensation for step in steps] == expected_sensations
    assert [sense(step.scene, step.point[None])[0] for step in steps] == expected_sensations


def test_record_episodes_follows_direct_inner_reset():
    env = gymnasium.make("secondsight/Search-v0", change_rate=0)
    recorder = ss.RecordEpisodes(env, None)
    for seed in 0, 1:
        env.reset(seed=seed)
        recorder.step((0, 0))
        scenes = [ss.Scene.from_arrays(step.scene) for step in recorder.episode.steps]
        assert scenes == [env.unwrapped.scene] * 2


def test_record_episodes_keeps_directory_after_chdir(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    recorder = ss.RecordEpisodes(gymnasium.make("secondsight/Search-v0"), "episodes")
    monkeypatch.chdir(tmp_path / "episodes")
    recorder.reset(seed=0)
    recorder.step((0, 0))
    recorder.close()
    assert (tmp_path / "episodes" / "episode-1.npz").exists()


def test_record_episodes_in_think_uses_given_agent(task_options):
    class ConstantAgent:
        def expect(self, points):
            return np.tile(np.eye(7)[5], (len(points), 1))

    env = gymnasium.make("secondsight/Think-v0", **task_options["Think-v0"])
    recorder = ss.RecordEpisodes(env, None, robot=ConstantAgent())
    recorder.reset(seed=0)
    recorder.step(0)
    assert (recorder.episode.steps[0].snapshot.belief_image.colors == 5).all()


def test_record_episodes_in_think_defaults_to_task_agent(task_options):
    env = gymnasium.make("secondsight/Think-v0", **task_options["Think-v0"])
    recorder = ss.RecordEpisodes(env, None)
    recorder.reset(seed=0)
    expected = []
    for _ in range(4):
        *_, info = recorder.step(1)
        expected.append(info["wrong"])
    actual = [step.error_rate for step in recorder.episode.steps[:4]]
    np.testing.assert_allclose(actual, expected, atol=0.015)
