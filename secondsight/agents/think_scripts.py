"""The schedules and short scripts that try to solve Think without the agent's own rule."""

from dataclasses import KW_ONLY, dataclass

import numpy as np

from secondsight.agents.controlled import UpdateAction
from secondsight.agents.heuristics import ThinkObservation

LEARNING_SURPRISE_THRESHOLD = 0.22  # on the observation `surprise`: a probability below 0.17


def learn_on_surprise(observation: ThinkObservation) -> int:
    """Learn a sensation that had a low probability, and otherwise only look."""
    is_surprised = np.asarray(observation["surprise"])[0] > LEARNING_SURPRISE_THRESHOLD
    return int(UpdateAction.LEARN if is_surprised else UpdateAction.LOOK)


@dataclass
class PeriodicPolicy:
    """A blind schedule: `action` in the last `length` steps of each `period`."""

    action: int
    _: KW_ONLY
    period: int
    length: int = 1
    default_action: int = UpdateAction.LOOK

    def __post_init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Return to the start of a period."""
        self._step = 0

    def __call__(self, observation: ThinkObservation) -> int:
        """Return the next action, whatever the observation."""
        is_due = self._step % self.period >= self.period - self.length
        self._step += 1
        return int(self.action if is_due else self.default_action)


@dataclass(kw_only=True)
class RewardDropPolicy:
    """Reads only the reward, from which it decodes the error rate and whether an inquiry is open.

    After a rise in the error rate it waits, revises until a revision has the lower cost of a
    continuation, and stops at the next one that has the full cost.

    Attributes:
        revision_cost: The task's cost of `REVISE`.
        continuation_cost: Its cost in an open inquiry.
        last_step: From this step on it starts no inquiry, which could no longer repay its cost.
        min_rise: The smallest rise in the error rate that is taken for a change.
        delay: The number of steps from that rise to the first revision.
        max_attempt_count: The most revisions at the full cost for one change.
    """

    revision_cost: float
    continuation_cost: float
    last_step: int
    min_rise: float = 0.05
    delay: int = 4
    max_attempt_count: int = 13

    def __post_init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Forget the episode."""
        self._step = 0
        self._due_step: int | None = None
        self._error_rate = np.inf
        self._has_revised = False
        self._is_continuing = False

    def record_reward(self, reward: float) -> None:
        """Decode the previous step, and schedule revisions if the error rate has risen."""
        if self._step == 0:
            return
        self._is_continuing = self._has_revised and reward > -self.revision_cost
        cost = self.continuation_cost if self._is_continuing else self.revision_cost
        error_rate = -reward - cost * self._has_revised
        if self._is_continuing:
            self._due_step = None
        elif self._due_step is None and error_rate - self._error_rate > self.min_rise:
            self._due_step = self._step + self.delay
        self._error_rate = error_rate

    def __call__(self, observation: ThinkObservation) -> int:
        """Return the next action, whatever the observation."""
        if self._due_step is not None and self._step >= self._due_step + self.max_attempt_count:
            self._due_step = None
        is_due = self._due_step is not None and self._due_step <= self._step < self.last_step
        self._has_revised = is_due or self._is_continuing
        self._step += 1
        return int(UpdateAction.REVISE if self._has_revised else UpdateAction.LOOK)
