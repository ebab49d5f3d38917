"""A grounded metacognitive robotics simulator.

A robot learns a forward model F of what it senses at each point of a scene, and a second network M
that predicts how an operator changes F's weights. `__init__.pyi` lists the public names. Importing
this package also registers the tasks with Gymnasium.
"""

import os

import gymnasium
import lazy_loader

from secondsight.core.constants import DEFAULT_HORIZON, TASK_ENTRY_POINTS

# Public names load on first use, so that a user of the environments alone never imports Flax.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

# By default each process that uses a GPU reserves 75% of it, so a second worker could not start.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

for _task_name in TASK_ENTRY_POINTS:
    gymnasium.register(
        f"secondsight/{_task_name}",
        entry_point="secondsight.envs.single:TaskEnv",
        vector_entry_point="secondsight.envs.vector:TaskVectorEnv",
        max_episode_steps=DEFAULT_HORIZON,
        kwargs={"task": _task_name},
    )
