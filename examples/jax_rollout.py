"""Compile whole episodes of Search, and sweep the saccade cost in that one compilation."""

import jax
import jax.numpy as jnp

import secondsight as ss

EPISODE_COUNT = 1024
STEP_COUNT = 256

base_task = ss.task("secondsight/Search-v0")


def compute_return(saccade_cost: jax.Array, key: jax.Array) -> jax.Array:
    """Return the total reward of one episode of uniformly random fixations."""
    task = base_task.replace(saccade_cost=saccade_cost)
    reset_key, action_key = jax.random.split(key)
    state, _ = task.reset(reset_key)
    actions = jax.random.uniform(action_key, (STEP_COUNT, 2), minval=-1)
    _, timesteps = jax.lax.scan(task.step, state, actions)
    return timesteps.reward.sum()


saccade_costs = jnp.array([0.0, 0.02, 0.05])
episode_keys = jax.random.split(jax.random.key(0), EPISODE_COUNT)
compute_returns = jax.vmap(compute_return, in_axes=(None, 0))
sweep_costs = jax.jit(jax.vmap(compute_returns, in_axes=(0, None)))
returns = sweep_costs(saccade_costs, episode_keys)  # [costs, episodes]
for cost, mean_return in zip(saccade_costs, returns.mean(axis=1), strict=True):
    print(f"saccade cost {cost:.2f}: mean return {mean_return:.1f}")
