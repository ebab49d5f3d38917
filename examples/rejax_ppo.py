"""Train rejax's PPO on Search through the gymnax adapter, and compare it with random actions.

rejax imports gymnax, which pins older versions of JAX and Gymnasium. Install both without pins:

    pip install distrax pyyaml seaborn
    pip install --no-deps rejax gymnax

Usage: python rejax_ppo.py [STEP_COUNT]
"""

import sys

import jax
from rejax import PPO
from rejax.evaluate import evaluate

import secondsight as ss

TASK_ID = "secondsight/Search-v0"
# The policy has no memory, so it senses a 5x5 patch and moves relative to it.
OPTIONS = {"fovea": 5, "fovea_radius": 0.6, "saccades": "relative", "max_saccade": 0.8}
EPISODE_COUNT = 256

step_count = int(sys.argv[1]) if len(sys.argv) > 1 else 400_000
# rejax expects the five values of gymnax 0.0.9 from `step`.
env, params = ss.make_gymnax_env(TASK_ID, legacy_step=True, **OPTIONS)
_, test_params = ss.make_gymnax_env(TASK_ID, split="test", **OPTIONS)
algorithm = PPO.create(
    env=env,
    env_params=params,
    agent_kwargs={"hidden_layer_sizes": (128,), "activation": "relu"},
    total_timesteps=step_count,
    num_envs=256,
    num_steps=16,
    num_epochs=3,
    num_minibatches=8,
    learning_rate=3e-3,
    gamma=0.7,
).replace(eval_callback=lambda *_: ())  # no evaluation during training
train_state, _ = jax.jit(algorithm.train)(jax.random.key(0))

policies = {
    "random": lambda observation, key: env.action_space(params).sample(key),
    "policy": algorithm.make_act(train_state),
}
print("Mean return on test scenes, with its 95% interval")
for name, policy in policies.items():
    _, returns = evaluate(policy, jax.random.key(1), env, test_params, EPISODE_COUNT)
    print(f"{name}  {returns.mean():.1f} ± {1.96 * returns.std() / EPISODE_COUNT**0.5:.1f}")
