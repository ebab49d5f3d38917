"""`Baseline`: a reference policy of a task, with the category of information that it uses."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, get_args

from secondsight.sim.rollouts import GymEnv, PolicyFunction

PolicyFactory = Callable[[GymEnv], PolicyFunction]
"""Builds a policy for an environment."""

Category = Literal[
    "idle", "blind", "memoryless", "script", "first_order", "metacognitive", "oracle"
]
CATEGORIES: tuple[Category, ...] = get_args(Category)


@dataclass(frozen=True)
class Baseline:
    """A reference policy.

    Attributes:
        factory: Builds the policy for an environment.
        category: One of the following.
            idle: Does nothing.
            blind: Reads no sensation, reward or signal. Periodic schedules are blind.
            memoryless: Reads only the latest observation.
            script: A short program with memory and no learned model.
            first_order: Learns F, without M.
            metacognitive: Uses F and M.
            oracle: Reads the ground truth.
    """

    factory: PolicyFactory
    category: Category
