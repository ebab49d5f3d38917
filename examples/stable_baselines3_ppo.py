"""Train Stable-Baselines3's PPO on Search, and compare it with random actions on test scenes.

Usage: python stable_baselines3_ppo.py [STEP_COUNT]
"""

import sys

import numpy as np
import torch
from stable_baselines3 import PPO

import secondsight as ss

TASK_ID = "secondsight/Search-v0"
# The policy has no memory, so it senses a 5x5 patch and moves relative to it.
OPTIONS = {"fovea": 5, "fovea_radius": 0.6, "saccades": "relative", "max_saccade": 0.8}

step_count = int(sys.argv[1]) if len(sys.argv) > 1 else 400_000
torch.set_num_threads(1)  # the networks are too small to gain from more
model = PPO(
    "MlpPolicy",
    ss.make_sb3_vec_env(TASK_ID, n_envs=256, **OPTIONS),
    n_steps=16,
    batch_size=512,
    n_epochs=3,
    learning_rate=3e-3,
    gamma=0.7,
    policy_kwargs={
        "net_arch": {"pi": [128], "vf": [32]},
        "activation_fn": torch.nn.ReLU,
        "log_std_init": -0.5,
    },
    seed=0,
    device="cpu",
)
model.learn(step_count)


def select_action(observation: np.ndarray) -> np.ndarray:
    action, _ = model.predict(observation)
    return action


evaluation = ss.evaluate(
    select_action, TASK_ID, range(30), wrappers=[ss.FlatObservation], baselines="random", **OPTIONS
)
print(evaluation)
