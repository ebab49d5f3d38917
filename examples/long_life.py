"""Run one agent for a long time in a changing scene, and report its error rate and peak memory.

Usage: python long_life.py [FIXATION_COUNT]
"""

import resource
import sys

import gymnasium
import numpy as np

import secondsight as ss
from secondsight.core.geometry import lattice
from secondsight.envs.polygons import survey

SCORING_INTERVAL = 50
REPORT_COUNT = 10

fixation_count = int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000
env = gymnasium.make("secondsight/Search-v0", max_episode_steps=fixation_count + 1)
agent = ss.Mind.load().agent()
grid_points = lattice(64, np)
error_rates = []

env.reset(seed=0)
for step in range(1, fixation_count + 1):
    observation, *_ = env.step(agent.act())
    agent.observe(observation["fixation"], observation["sensation"])
    if step % SCORING_INTERVAL == 0:
        # The scene is ground truth. It is read only for scoring, and the agent never receives it.
        true_colors = survey(env.unwrapped.state.now.stage.scene, grid_points)
        predicted_colors = agent.expect(grid_points).argmax(axis=1)
        error_rates.append(np.mean(predicted_colors != true_colors))
    if step % (fixation_count // REPORT_COUNT) == 0:
        peak_megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
        summary = f"error rate {np.mean(error_rates):.1%}, peak memory {peak_megabytes} MB"
        print(f"{step:>9,} fixations: {summary}", flush=True)
        error_rates.clear()
