"""Run a policy of your own on Search, and compare it with the baselines."""

import gymnasium
import numpy as np

import secondsight as ss


class LastSeenPolicy:
    """Fixates where the target color was last seen, or at a random point if it was not."""

    def __init__(self) -> None:
        self.rng = np.random.default_rng(0)
        self.last_point_by_color = {}

    def reset(self) -> None:
        self.last_point_by_color.clear()

    def __call__(self, observation: dict) -> np.ndarray:
        self.last_point_by_color[observation["sensation"]] = observation["fixation"]
        random_point = self.rng.uniform(-1, 1, 2)
        # Remove the entry, so that a point whose color has changed is not tried twice.
        return self.last_point_by_color.pop(observation["target"], random_point)


env = gymnasium.make("secondsight/Search-v0")
policy = LastSeenPolicy()
observation, info = env.reset(seed=0)
episode_return = 0.0
truncated = False
while not truncated:
    observation, reward, terminated, truncated, info = env.step(policy(observation))
    episode_return += reward
print(f"One episode returned {episode_return:.0f}. On test scenes:")
print(ss.evaluate(policy, "secondsight/Search-v0", seeds=range(4), baselines=["random", "oracle"]))
